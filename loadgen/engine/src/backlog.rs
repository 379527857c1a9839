//! Decides when consumers stop for a backlog, when they resume, and when it is drained.

use crate::clock::nanoseconds;
use ringlog_loadgen_model::result::Backlog;
use ringlog_loadgen_model::workload::Workload;

/// Consumers that are less than this many seconds of production behind have caught up.
const CAUGHT_UP_SECONDS: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    WarmingUp,
    Building,
    Draining,
    Over,
}

pub struct BacklogPlan {
    pub stage: Stage,
    pub outcome: Option<Backlog>,
    wanted_records: u64,
    drained_records: u64,
    paused_ns: u64,
    resumed_ns: u64,
    /// The lowest lag since the consumers resumed, and when it was reached.
    lowest: (u64, u64),
    drain_timeout_ns: u64,
}

impl BacklogPlan {
    pub fn new(workload: &Workload) -> Self {
        let wanted_records = workload.backlog.div_ceil(workload.record_size.mean_bytes().max(1));
        let caught_up = workload.rate.unwrap_or(0) as f64 * CAUGHT_UP_SECONDS;
        let may_remain = wanted_records as f64 * (1.0 - workload.backlog_drain);
        Self {
            stage: if workload.backlog == 0 { Stage::Over } else { Stage::WarmingUp },
            outcome: None,
            wanted_records,
            drained_records: caught_up.max(may_remain) as u64,
            paused_ns: 0,
            resumed_ns: 0,
            lowest: (u64::MAX, 0),
            drain_timeout_ns: nanoseconds(workload.drain_timeout),
        }
    }

    /// Follows the run from the end of its warm-up. `lag` is that of the subscription furthest behind.
    pub fn advance(&mut self, now_ns: u64, lag: u64) {
        let seconds_since = |time_ns| (now_ns - time_ns) as f64 / 1e9;
        match (self.stage, &mut self.outcome) {
            (Stage::WarmingUp, _) => (self.stage, self.paused_ns) = (Stage::Building, now_ns),
            (Stage::Building, _) if lag >= self.wanted_records => {
                self.outcome = Some(Backlog {
                    records: lag,
                    build_seconds: seconds_since(self.paused_ns),
                    drain_seconds: None,
                });
                (self.stage, self.resumed_ns) = (Stage::Draining, now_ns);
            }
            (Stage::Draining, Some(backlog)) if lag <= self.drained_records => {
                backlog.drain_seconds = Some(seconds_since(self.resumed_ns));
                self.stage = Stage::Over;
            }
            (Stage::Draining, _) if lag < self.lowest.0 => self.lowest = (lag, now_ns),
            // Consumers that gain no ground would keep the run going until the disk is full.
            (Stage::Draining, _) if now_ns - self.lowest.1 >= self.drain_timeout_ns => {
                self.stage = Stage::Over
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn outcome(lags: &[u64]) -> (Stage, Option<f64>) {
        let workload = Workload {
            backlog: 1_000 * 1024,
            rate: Some(100),
            drain_timeout: Duration::from_secs(2),
            ..Workload::default()
        };
        let mut plan = BacklogPlan::new(&workload);
        (0..).zip(lags).for_each(|(second, lag)| plan.advance(second * 1_000_000_000, *lag));
        (plan.stage, plan.outcome.and_then(|backlog| backlog.drain_seconds))
    }

    #[test]
    fn a_backlog_ends_when_consumers_catch_up_or_clearly_never_will() {
        assert_eq!(outcome(&[0, 999]), (Stage::Building, None));
        assert_eq!(outcome(&[0, 1_000, 1_100, 11]), (Stage::Draining, None));
        assert_eq!(outcome(&[0, 1_000, 1_100, 10]), (Stage::Over, Some(2.0)));
        assert_eq!(outcome(&[0, 1_000, 500, 400, 400, 400]), (Stage::Over, None));
    }
}
