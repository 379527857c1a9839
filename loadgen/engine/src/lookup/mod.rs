//! Measures what a fetch at a random offset costs in logs of several sizes. The logs exist side by
//! side and take turns, as the targets do: if one log grew instead, a broker that warms up or a
//! machine that slows down would pass for an effect of its size.

mod cache;
mod files;
mod log;
mod placement;
mod plan;
mod subject;
mod tally;

use std::time::SystemTime;

use anyhow::Result;
use ringlog_loadgen_model::result::Lookup;

use crate::records::RunId;
use crate::rounds::{Turn, turns};
use crate::target::Target;
use crate::topics::Topics;
pub use plan::Plan;
use subject::{Subject, Temperature};

/// Returns a result for each target, and removes what it created on them.
pub async fn run(targets: &[Target], plan: &Plan) -> Result<Vec<Lookup>> {
    let topics = targets.iter().map(|target| Topics::new(target, RunId(fastrand::u32(..))));
    let mut topics: Vec<_> = topics.collect();
    let outcome = measure(targets, &mut topics, plan).await;
    for topics in topics {
        topics.remove().await;
    }
    outcome
}

async fn measure(
    targets: &[Target],
    topics: &mut [Topics<'_>],
    plan: &Plan,
) -> Result<Vec<Lookup>> {
    let started_at_unix_ms = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as u64;
    let mut subjects = Vec::new();
    for (target, topics) in targets.iter().zip(topics) {
        let prepared = Subject::prepare(target, plan, topics).await;
        subjects.push(prepared.map_err(|error| target.spec.blame(error))?);
    }
    let take_turns = async |subjects: &mut [Subject<'_>], temperature| {
        for (target, subject) in targets.iter().zip(&mut *subjects) {
            subject.warm_up(temperature).await.map_err(|error| target.spec.blame(error))?;
        }
        for Turn { round, target } in turns(plan.rounds, targets.len()) {
            let measured = subjects[target].measure_round(round, temperature).await;
            measured.map_err(|error| targets[target].spec.blame(error))?;
        }
        anyhow::Ok(())
    };
    take_turns(&mut subjects, Temperature::Cached).await?;
    if plan.measures_cold {
        subjects.iter_mut().for_each(Subject::cool);
        take_turns(&mut subjects, Temperature::Cold).await?;
    }
    subjects.into_iter().map(|subject| subject.finish(started_at_unix_ms)).collect()
}
