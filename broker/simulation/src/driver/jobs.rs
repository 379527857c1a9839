//! The work that a real node gives to its disk threads. Here a job runs at an event of its own.

use ringlog_metadata::PartitionKey;
use ringlog_partition::{PlannedTruncation, TruncationJob};
use ringlog_protocol::LeaderEpoch;
use ringlog_protocol::messages::fetch::PartitionData;
use ringlog_storage::{DeletionJob, SyncJob};

use super::{Driver, Machine};
use crate::environment::Environment;
use crate::event::{Delivery, Event};

pub(super) enum Job {
    /// A sync that acknowledgements wait for.
    AwaitedSync(SyncJob),
    /// A sync that a follower's next fetch waits for, and the epoch in which that may join it to the in-sync set.
    FollowerSync(SyncJob, LeaderEpoch),
    /// A sync or a checkpoint in the background.
    Flush(SyncJob),
    Deletion(DeletionJob),
    /// With the response that has asked for it, if one has.
    Truncation(Box<TruncationJob>, Option<PartitionData>),
}

impl Driver {
    pub(super) fn start_job(&mut self, key: PartitionKey, job: Job, env: &mut Environment) {
        let number = self.schedule_job(env);
        self.jobs.insert(number, (key, job));
    }

    /// Returns the number with which [`run_job`](Self::run_job) will be called.
    pub(super) fn schedule_job(&mut self, env: &mut Environment) -> u32 {
        let (number, node, run) = (self.next_number(), self.config.node_id, Some(self.run));
        env.soon(Delivery { node, run, event: Event::RunJob(number) });
        number
    }

    pub fn run_job(&mut self, number: u32, env: &mut Environment) {
        if let Some(work) = self.journal_work.remove(&number) {
            return self.run_journal_work(work, env);
        }
        let (Some((key, job)), now) = (self.jobs.remove(&number), env.now) else { return };
        match job {
            Job::AwaitedSync(job) => {
                self.step(key, env, |it, _, effects| {
                    it.finish_awaited_sync(job.run(), now, effects)
                });
                self.fetch(key, env);
            }
            Job::FollowerSync(job, joins_in) => {
                let synced = self.step(key, env, |machine, _, _| {
                    machine.finish_sync(job.run())?;
                    machine.synced_for_joining(joins_in, now);
                    Ok(())
                });
                self.fetch_after(key, synced, env);
            }
            Job::Flush(job) => _ = self.step(key, env, |it, _, _| it.finish_sync(job.run())),
            // If it fails, the next start removes the files.
            Job::Deletion(job) => _ = job.run(),
            Job::Truncation(job, data) => {
                let stored = self.step(key, env, |machine, workspace, effects| {
                    machine.finish_truncation(job.run(), effects)?;
                    let data = data.filter(|data| !data.records.is_empty());
                    data.map_or(Ok(()), |data| machine.copy(workspace, &data, now, effects))
                });
                self.fetch_after(key, stored, env);
            }
        }
    }

    /// Says whether the truncation has begun. If the log is busy, the other replica is simply asked again.
    pub(super) fn truncate(
        &mut self,
        key: PartitionKey,
        (plan, data): (PlannedTruncation, Option<PartitionData>),
        env: &mut Environment,
    ) -> bool {
        let begun = self
            .step(key, env, |it, workspace, effects| it.begin_truncation(workspace, plan, effects));
        let Some(Ok(Some(job))) = begun else { return false };
        env.trace_line(format_args!("node {} truncates {key:?}: {plan:?}", self.config.node_id));
        self.start_job(key, Job::Truncation(job.into(), data), env);
        true
    }

    /// Where a shard would wait for a truncation to give the log back, that is run at once.
    pub(super) fn await_log(&mut self, key: PartitionKey, env: &mut Environment) {
        if self.machine(key).is_some_and(Machine::is_truncating) {
            let is_truncation = |job: &Job| matches!(job, Job::Truncation(..));
            let found = self.jobs.iter().find(|(_, (own, job))| *own == key && is_truncation(job));
            self.run_job(*found.expect("a job has the log").0, env);
        }
    }

    pub(super) fn is_syncing_for_fetch(&self, key: PartitionKey) -> bool {
        self.jobs.values().any(|(own, job)| *own == key && matches!(job, Job::FollowerSync(..)))
    }
}
