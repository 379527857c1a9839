//! Joins the rounds of one workload into one result, which keeps them all.

use anyhow::Result;

use super::{BrokerStage, Latencies, Latency, Run, SlowRecord, Tail, Throughput, Usage};
use crate::statistics::Estimate;

impl Run {
    /// Its rounds, or itself if it was the only one.
    pub fn each_round(&self) -> &[Self] {
        if self.rounds.is_empty() { std::slice::from_ref(self) } else { &self.rounds }
    }

    /// A figure's value in each round that has it. A round that was cut short is no fair sample,
    /// and counts only if there is no other.
    pub fn samples(&self, figure: impl Fn(&Self) -> Option<f64>) -> Vec<f64> {
        let has_whole = self.each_round().iter().any(|round| !round.interrupted);
        let fair = self.each_round().iter().filter(|round| !has_whole || !round.interrupted);
        fair.filter_map(figure).collect()
    }

    /// What the rounds say about a figure, unless none has it.
    pub fn estimate(&self, figure: impl Fn(&Self) -> Option<f64>) -> Option<Estimate> {
        Some(self.samples(figure)).filter(|it| !it.is_empty()).map(|it| Estimate::of(&it))
    }

    /// Counts and histograms are added, and rates averaged. The timeline and whatever else is told
    /// by the clock are those of the first round. There must be a round.
    pub fn pool(mut rounds: Vec<Self>) -> Result<Self> {
        if rounds.len() == 1 {
            return Ok(rounds.remove(0));
        }
        let all: Vec<_> = rounds.iter().collect();
        let measured_seconds = all.iter().map(|round| round.measured_seconds).sum();
        let mut pooled = Self::add_up(&all, measured_seconds)?;
        pooled.usage = pool_usage(&all)?;
        for (round, run) in all.iter().enumerate() {
            pooled.tail.add(&run.tail, |record| SlowRecord { round, ..record });
            for warning in &run.warnings {
                match all.iter().all(|other| other.warnings.contains(warning)) {
                    true if round > 0 => {}
                    true => pooled.warnings.push(warning.clone()),
                    false => pooled.warnings.push(format!("Round {}: {warning}", round + 1)),
                }
            }
        }
        pooled.trim_tail();
        Ok(Self { rounds, ..pooled })
    }

    /// The first of `runs`, with the counts and histograms of them all, rates over
    /// `measured_seconds`, and no warnings or slow records.
    pub(super) fn add_up(runs: &[&Self], measured_seconds: f64) -> Result<Self> {
        let mut sum = runs[0].clone();
        let latencies: Vec<_> = runs.iter().map(|run| &run.latency).collect();
        sum.latency = Latencies::combine(&latencies, Latency::pool).transpose()?;
        let rate = |of: fn(&Throughput) -> f64| {
            let total: f64 = runs.iter().map(|it| of(&it.throughput) * it.measured_seconds).sum();
            total / measured_seconds.max(f64::MIN_POSITIVE)
        };
        sum.throughput = Throughput {
            produced_records_per_second: rate(|it| it.produced_records_per_second),
            produced_bytes_per_second: rate(|it| it.produced_bytes_per_second),
            consumed_records_per_second: rate(|it| it.consumed_records_per_second),
            consumed_bytes_per_second: rate(|it| it.consumed_bytes_per_second),
        };
        for run in &runs[1..] {
            sum.sends.add(&run.sends);
            sum.check += run.check;
            sum.generator.thread_load.extend(&run.generator.thread_load);
            sum.generator.was_the_limit |= run.generator.was_the_limit;
        }
        // An interruption excuses unread records, and one run's must not excuse another's.
        sum.interrupted = runs.iter().any(|run| run.interrupted)
            && runs.iter().all(|run| run.failure().is_none());
        Ok(Self { measured_seconds, warnings: Vec::new(), tail: Tail::default(), ..sum })
    }

    pub fn trim_tail(&mut self) {
        self.tail.trim(self.latency.ack.p99_us, self.latency.end_to_end.p99_us);
    }
}

fn pool_usage(rounds: &[&Run]) -> Result<Option<Usage>> {
    let Some(all) = rounds.iter().map(|it| it.usage.as_ref()).collect::<Option<Vec<_>>>() else {
        return Ok(None);
    };
    let stage = |BrokerStage { name, .. }: &BrokerStage| {
        let same = all.iter().flat_map(|it| &it.stages).filter(|it| it.name == *name);
        Ok(BrokerStage { name: name.clone(), latency: Latency::pool(same.map(|it| &it.latency))? })
    };
    // A round leaves out a stage that all its requests skipped.
    let fullest = all.iter().map(|it| &it.stages).max_by_key(|stages| stages.len());
    let mut pooled = Usage {
        cpu_seconds: all.iter().map(|it| it.cpu_seconds).sum(),
        peak_memory_bytes: all.iter().filter_map(|it| it.peak_memory_bytes).max(),
        disk_written_bytes: all.iter().map(|it| it.disk_written_bytes).sum(),
        stages: fullest.into_iter().flatten().map(stage).collect::<Result<_>>()?,
        stalls: all.iter().map(|it| it.stalls).sum(),
        stall_seconds: all.iter().map(|it| it.stall_seconds).sum(),
        ..all[0].clone()
    };
    pooled.count_records(rounds.iter().map(|round| round.measured_records()).sum());
    Ok(Some(pooled))
}
