//! Records without stamps cannot be told apart, so they are checked by their number: each log must
//! have grown by what was acknowledged, and each subscription must have read all of its offsets.

use ringlog_loadgen_model::result::Findings;

use crate::check::LogBounds;
use crate::producer::Sent;
use crate::shared::{Shared, lock};

/// Whether the logs have grown by `acknowledged` records. With `acks=1`, they do so only after the answers.
pub fn holds_all(shared: &Shared, bounds: &[LogBounds], acknowledged: u64) -> bool {
    shared.bounds.iter().zip(bounds).map(|(before, after)| growth(before, after)).sum::<u64>()
        >= acknowledged
}

fn growth(before: &LogBounds, after: &LogBounds) -> u64 {
    after.end_offset.saturating_sub(before.end_offset).max(0) as u64
}

/// `bounds` are those of the logs after the run.
pub fn findings(shared: &Shared, bounds: &[LogBounds], sent: &[Sent]) -> Findings {
    let mut findings = Findings::default();
    for subscription in 0..shared.workload.subscriptions() as usize {
        for (check, log) in shared.all_checks(subscription).iter().zip(bounds) {
            findings += lock(check).conclude_batches(*log);
        }
    }
    if shared.workload.only_consumes() {
        return findings;
    }
    for producers in sent.chunk_by(|one, other| one.set == other.set) {
        for (slot, index) in shared.slots_in_all(producers[0].set).enumerate() {
            let streams = || producers.iter().map(|producer| &producer.streams[slot]);
            let acknowledged: u64 = streams().map(|it| it.acknowledged_in(0..u64::MAX)).sum();
            // A batch that failed may be in the log or not.
            let attempted: u64 = streams().map(|it| it.next_sequence).sum();
            let stored = growth(&shared.bounds[index], &bounds[index]);
            findings.lost += acknowledged.saturating_sub(stored);
            if shared.workload.subscriptions() == 0 {
                findings.verified += acknowledged.min(stored);
            }
            // Others may write to a topic that has a name.
            let surplus = if shared.workload.topic.is_some() {
                &mut findings.foreign
            } else {
                &mut findings.duplicated
            };
            *surplus += stored.saturating_sub(attempted);
        }
    }
    findings
}
