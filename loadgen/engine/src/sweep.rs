//! Runs that differ in one setting, or searches for the highest rate that holds. Each round goes
//! through all the values, so that a drift of the machine does not pass for their effect.

use anyhow::Result;
use ringlog_loadgen_model::result::{RateSearch, Run, Sweep, SweepPoint};
use ringlog_loadgen_model::workload::Workload;
use ringlog_loadgen_model::workload::settings::Setting;

use crate::target::{Target, TargetSpec};
use crate::{interrupt, rounds, search};

pub struct Plan {
    pub setting: &'static Setting,
    pub base: Workload,
    /// One for each value. With none, the rate doubles until it is not held.
    pub variants: Vec<Workload>,
    /// The p99 that a rate must hold.
    pub p99_us: Option<f64>,
    pub rounds: u32,
}

/// One target's sweep so far.
#[derive(Default)]
struct Progress {
    /// Each value with its rounds.
    points: Vec<(String, Vec<Run>)>,
    highest_rates: Vec<Option<u64>>,
    warnings: Vec<String>,
}

/// Returns a sweep for each target. What was measured before an error is worth keeping.
pub async fn run(targets: &mut [Target], plan: &Plan) -> Result<Vec<Sweep>> {
    if ["shards", "broker-setting"].contains(&plan.setting.name) {
        for Target { spec, .. } in &*targets {
            let is_overridden = |variant: &Workload| {
                let asked = TargetSpec::default().broker_settings(variant);
                spec.settings.keys().any(|name| asked.contains_key(name))
            };
            anyhow::ensure!(
                spec.address.is_none() && !plan.variants.iter().any(is_overridden),
                "a sweep of {} cannot change {}",
                plan.setting.name,
                spec.name
            );
        }
    }
    let mut all: Vec<_> = targets.iter().map(|_| Progress::default()).collect();
    let outcome = measure(targets, plan, &mut all).await;
    if interrupt::is_requested() {
        // Only the last targets can be without a point.
        all.retain(|progress| !progress.points.is_empty());
    }
    let error = match outcome {
        Err(error) if all.is_empty() || all.iter().any(|it| it.points.is_empty()) => {
            return Err(error);
        }
        outcome => outcome.err().filter(|_| !interrupt::is_requested()),
    };
    let conclude = |(target, progress): (&mut Target, Progress)| {
        let each: Vec<_> = plan.variants.iter().map(|it| target.spec.broker_settings(it)).collect();
        for name in each.iter().flat_map(|settings| settings.keys()) {
            if each.iter().any(|settings| settings.get(name) != each[0].get(name)) {
                target.broker.settings.insert(name.clone(), "varied".to_owned());
            }
        }
        progress.conclude(plan, error.as_ref().map(|error| format!("{error:#}")))
    };
    targets.iter_mut().zip(all).map(conclude).collect()
}

async fn measure(targets: &mut [Target], plan: &Plan, all: &mut [Progress]) -> Result<()> {
    for round in 0..plan.rounds {
        let mut highest = vec![None; targets.len()];
        for workload in &plan.variants {
            for index in rounds::order(round, targets.len()) {
                let held = all[index].add(&mut targets[index], plan, round, workload).await?;
                highest[index] = highest[index].max(workload.rate.filter(|_| held));
            }
        }
        for index in rounds::order(round, targets.len()) {
            if plan.variants.is_empty() {
                highest[index] = all[index].search(&mut targets[index], plan, round).await?;
            }
            all[index].highest_rates.push(highest[index]);
        }
    }
    Ok(())
}

impl Progress {
    /// Measures one more run, and returns whether it held.
    async fn add(
        &mut self,
        target: &mut Target,
        plan: &Plan,
        round: u32,
        workload: &Workload,
    ) -> Result<bool> {
        anyhow::ensure!(!interrupt::is_requested(), interrupt::Interrupted);
        let Setting { name, show, .. } = plan.setting;
        let value = show(workload).unwrap_or_else(|| "unset".to_owned());
        rounds::announce(target, round, plan.rounds, &format!("{name} {value}"));
        let outcome = async {
            target.adapt(workload).await?;
            crate::run(target, workload).await
        };
        let run = outcome.await.map_err(|error| error.context(format!("at {name} {value}")))?;
        // A topic that exists keeps its partitions, and threads never outnumber clients.
        let used =
            show(&run.workload).filter(|_| !workload.seeks_rate).unwrap_or_else(|| value.clone());
        if used != value && round == 0 {
            self.warnings.push(format!("{name} was {used}, not {value} as asked."));
        }
        if let Some(crowding) = target.crowding().filter(|it| !self.warnings.contains(it)) {
            self.warnings.push(crowding);
        }
        let (held, is_whole) = (run.holds(plan.p99_us), !run.interrupted);
        match self.points.iter_mut().find(|(value, _)| *value == used) {
            Some((_, rounds)) => rounds.push(run),
            None => self.points.push((used, vec![run])),
        }
        anyhow::ensure!(is_whole, interrupt::Interrupted);
        Ok(held)
    }

    /// One search, which knows nothing of the earlier ones. Returns the highest rate that held.
    async fn search(
        &mut self,
        target: &mut Target,
        plan: &Plan,
        round: u32,
    ) -> Result<Option<u64>> {
        let (mut held, mut failed) = (None, None);
        let mut next = plan.base.rate.or(search::next_rate(None, None));
        while let Some(rate) = next {
            let trial = Workload { rate: Some(rate), seeks_rate: false, ..plan.base.clone() };
            let has_held = self.add(target, plan, round, &trial).await?;
            *(if has_held { &mut held } else { &mut failed }) = Some(rate);
            // With no p99 to hold, the curve is complete once it has reached saturation.
            let is_complete = plan.p99_us.is_none() && held.is_some() && failed.is_some();
            next = search::next_rate(held, failed).filter(|_| !is_complete);
        }
        Ok(held)
    }

    fn conclude(self, plan: &Plan, error: Option<String>) -> Result<Sweep> {
        let Self { points, highest_rates, mut warnings } = self;
        let pool = |(value, rounds)| anyhow::Ok(SweepPoint { value, run: Run::pool(rounds)? });
        let mut points = points.into_iter().map(pool).collect::<Result<Vec<_>>>()?;
        if plan.setting.name == "rate" {
            points.sort_by_key(|point| point.run.workload.rate.unwrap_or(u64::MAX));
        }
        let target = plan.p99_us.map(|p99_us| {
            let mut search = RateSearch { p99_us, highest_rate: None, highest_rates: Vec::new() };
            highest_rates.iter().for_each(|rate| search.add(*rate));
            if highest_rates.is_empty() {
                // No search came to its end, so this is only how far the first one got.
                let held = points.iter().filter(|point| point.run.holds(Some(p99_us)));
                search.highest_rate = held.filter_map(|point| point.run.workload.rate).max();
            }
            search
        });
        let limited = points.iter().filter(|point| point.run.generator.was_the_limit);
        let limited: Vec<_> = limited.map(|point| point.value.as_str()).collect();
        if !limited.is_empty() {
            warnings.push(format!(
                "The generator, not the broker, was the limit at {}.",
                limited.join(", ")
            ));
        }
        if interrupt::is_requested() {
            warnings.push("Interrupted before the sweep was complete.".to_owned());
        }
        Ok(Sweep { setting: plan.setting.name.to_owned(), points, target, error, warnings })
    }
}
