//! The stand-in shard's repair of a log with holes: it reopens the log, asks other replicas for the missing records,
//! and answers their requests.

use ringlog_metadata::PartitionKey;
use ringlog_protocol::{LeaderEpoch, Offset};
use ringlog_replica::{Millis, RepairOffer};

use super::environment::{Environment, Plane};
use super::event::{Delivery, Event, RepairRequest, RepairResponse};
use super::log::Unreadable;
use super::shard::{LocalPartition, Shard};

const ROUND_INTERVAL_MS: Millis = 150;

/// This is small, so that a hole takes several responses.
const RECORDS_PER_PATCH: i64 = 3;

impl Shard {
    /// Opens a log again and reads it in full, as when a read or the scrubber has found it damaged.
    pub fn reopen(&mut self, key: PartitionKey, env: &mut Environment) {
        let Some(local) = self.partitions.get_mut(&key) else { return };
        local.log.scan(local.log.end_offset());
        env.trace_line(format_args!(
            "node {} finds the holes {:?} in {key:?}",
            self.node_id,
            local.log.log_view().holes
        ));
        local.replace_replica(env);
        self.assign(key, env);
    }

    pub(super) fn request_repair(&mut self, key: PartitionKey, env: &mut Environment) {
        let (Some(local), Some(state)) = (self.partitions.get_mut(&key), self.image.partition(key))
        else {
            return;
        };
        local.next_fetch_at = env.now + ROUND_INTERVAL_MS;
        if local.log.log_view().inner_holes().is_empty() {
            return self.reopen(key, env);
        }
        let LocalPartition { log, replica, opening, .. } = local;
        let request = |hole: &std::ops::Range<Offset>| {
            replica.request_for(hole.clone(), log.log_view(), Offset::MAX)
        };
        let requests = log.log_view().inner_holes().iter().map(request).collect();
        let request =
            RepairRequest { key, from: (self.node_id, self.run), opening: *opening, requests };
        for node in replica.repair_sources(state) {
            env.send(
                Plane::Data,
                self.node_id,
                Delivery { node, run: None, event: Event::RepairRequest(request.clone()) },
            );
        }
    }

    pub fn handle_repair_request(&mut self, request: RepairRequest, env: &mut Environment) {
        let Some(LocalPartition { log, replica, .. }) = self.partitions.get(&request.key) else {
            return;
        };
        let mut offers =
            request.requests.iter().map(|request| replica.offer(request, log.log_view()));
        let offer =
            offers.find(|offer| *offer != RepairOffer::Nothing).unwrap_or(RepairOffer::Nothing);
        let entries = match &offer {
            RepairOffer::Records(offsets) => {
                log.read(offsets.start..offsets.end.min(offsets.start + RECORDS_PER_PATCH))
            }
            _ => Ok(Vec::new()),
        };
        let entries = match entries {
            Ok(entries) => entries,
            Err(Unreadable) => return self.reopen(request.key, env),
        };
        let leader_epoch =
            if replica.is_leader() { replica.leader_epoch() } else { LeaderEpoch::NONE };
        let (node, run) = request.from;
        let event = Event::RepairResponse(RepairResponse {
            to: request,
            source: self.node_id,
            leader_epoch,
            offer,
            entries,
        });
        env.send(Plane::Data, self.node_id, Delivery { node, run: Some(run), event });
    }

    pub fn handle_repair_response(&mut self, response: RepairResponse, env: &mut Environment) {
        let RepairResponse {
            to: RepairRequest { key, opening, .. },
            source,
            leader_epoch,
            offer,
            entries,
        } = response;
        let local = self.partitions.get_mut(&key);
        let Some(local) = local.filter(|it| it.opening == opening && it.replica.is_repairing())
        else {
            return;
        };
        let LocalPartition { log, replica, .. } = local;
        match offer {
            RepairOffer::Deleted(offset) => log.forget_before(offset.max(log.start_offset())),
            RepairOffer::Records(offsets) if offsets.start < log.start_offset() => return,
            RepairOffer::Records(offsets) => log.patch(offsets.start, &entries),
            RepairOffer::Nothing => match replica.lacked_by(source, leader_epoch, log.log_view()) {
                Some(truncation) if replica.allows(truncation, Offset::NONE, log.log_view()) => {
                    log.apply_truncation(truncation)
                }
                _ => return,
            },
        }
        local.replace_replica(env);
        self.assign(key, env);
    }
}
