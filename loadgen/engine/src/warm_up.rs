//! Ends a warm-up that lasts until the figures settle. A worker does not decide alone: it reports
//! that it has settled, and its coordinator names the time once all have.

use std::time::Duration;

use ringlog_format::units;

use crate::clock::{START_LEAD, nanoseconds};
use crate::settling::{Settling, Totals, Verdict};
use crate::shared::Shared;
use crate::target::Target;

pub struct WarmUp {
    /// Unset once it has given its verdict, or if the length is fixed.
    settling: Option<Settling>,
    pub warning: Option<String>,
}

impl WarmUp {
    pub fn new(shared: &Shared) -> Self {
        let workload = &shared.workload;
        // Each stretch that is compared must hold whole bursts.
        let least = workload.burst.map_or(workload.warmup, |burst| {
            4 * burst.period.mul_f64((workload.warmup / 4).div_duration_f64(burst.period).ceil())
        });
        let settling = Settling::new(least, workload.rate.is_some());
        Self { settling: workload.awaits_settling().then_some(settling), warning: None }
    }

    pub async fn advance(&mut self, shared: &Shared, target: &Target) {
        if let Some(from_ns) = target.uplink.as_ref().and_then(|it| it.measure_from_ns()) {
            return shared.end_warmup(from_ns.max(shared.now_ns() + nanoseconds(START_LEAD)));
        }
        let time = Duration::from_nanos(shared.now_ns());
        let Some(settling) = self.settling.as_mut().filter(|it| time >= it.next_reading()) else {
            return;
        };
        let (counts, watched) = (shared.counts(), target.watched.clone());
        let Some(verdict) = settling.read(Totals {
            time,
            records: counts.acknowledged,
            timed: counts.timed,
            log_latency: counts.log_latency,
            cpu_time: ringlog_runtime::unblock(move || watched.cpu_time()).await.ok().flatten(),
        }) else {
            return;
        };
        self.settling = None;
        self.warning = (verdict == Verdict::StillImproving).then(|| {
            format!(
                "The figures were still improving after a warm-up of {} s. Give a longer --warmup.",
                units::figure(time.as_secs_f64())
            )
        });
        match &target.uplink {
            Some(uplink) => uplink.report_settled(),
            None => shared.end_warmup(shared.now_ns() + nanoseconds(START_LEAD)),
        }
    }
}
