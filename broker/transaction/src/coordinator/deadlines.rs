//! Transactions that time out and ids that expire. Both are found by a sweep, at most once in an
//! interval, so a transaction that ends in time costs no timer.

use ringlog_common::log_limited;
use ringlog_coordinator::{Moment, Now};

use super::Coordinator;
use crate::state::Phase;

impl Coordinator {
    pub(super) fn check_timeouts_by(&mut self, deadline: Moment) {
        let check_at = deadline.max(self.earliest_timeout_check);
        self.timeout_check_at = self.timeout_check_at.min(check_at);
    }

    pub(super) fn abort_timed_out(&mut self, now: Now) {
        let mut timed_out = Vec::new();
        let mut next_deadline = Moment::NEVER;
        for slot in self.slots.values().filter(|slot| slot.transaction.phase == Phase::Ongoing) {
            if slot.deadline <= now.steady {
                timed_out.push((slot.id.clone(), slot.transaction.producer));
            } else {
                next_deadline = next_deadline.min(slot.deadline);
            }
        }
        for (id, producer) in timed_out {
            log_limited!(info, "aborting the transaction of {id:?}, which has timed out");
            self.abort_unasked(now, &id, Some(producer));
        }
        self.earliest_timeout_check = now.steady.after(self.config.timeout_check_interval_ms);
        self.timeout_check_at = Moment::NEVER;
        self.check_timeouts_by(next_deadline);
    }

    pub(super) fn forget_expired(&mut self, now: Now) {
        let idle_since_ms = now.wall_ms - self.config.id_expiration_ms;
        self.slots.retain(|id, slot| {
            let transaction = &slot.transaction;
            let has_expired =
                transaction.phase.is_idle() && transaction.updated_ms <= idle_since_ms;
            if has_expired {
                self.unwritten.push(id.clone());
                self.must_write = true;
            }
            !has_expired
        });
        self.expiry_check_at = now.steady.after(self.config.id_expiration_check_interval_ms);
    }
}
