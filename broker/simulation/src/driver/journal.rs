//! Drives the node's journal, as a shard and its maintenance do. Its writes, syncs and jobs each run at an event of their
//! own.

use std::collections::BTreeSet;
use std::{iter, mem};

use ringlog_metadata::PartitionKey;
use ringlog_partition::JournalEvent;
use ringlog_storage::{
    Journal, JournalJob, JournalSizes, JournalSync, Leftovers, Redo, remove_journals,
};

use super::Driver;
use super::jobs::Job;
use crate::checker::Violation;
use crate::environment::Environment;

#[derive(Default)]
pub(super) struct Journaling {
    /// By [`JournalEvent`].
    waiting: [BTreeSet<PartitionKey>; 2],
    is_write_due: bool,
    /// Until the segments have all their records on disk.
    leftovers: Option<Leftovers>,
}

pub(super) enum JournalWork {
    Write,
    Sync(JournalSync),
    Job(JournalJob),
}

impl Driver {
    /// Returns false if the disk has died meanwhile.
    pub(super) fn read_leftovers(&mut self, env: &mut Environment) -> bool {
        let Ok(leftovers) = Leftovers::read(iter::once(self.disk.root())) else {
            assert!(self.disk.faults(|faults| faults.is_dead), "the journals cannot be read");
            return false;
        };
        if leftovers.iter().flat_map(Leftovers::damaged).next().is_some() {
            env.checker.report(Violation::DamagedJournal { node: self.config.node_id });
        }
        self.journaling.leftovers = leftovers;
        true
    }

    /// For the first opening of a log.
    pub(super) fn redo(&self) -> Redo {
        self.journaling.leftovers.as_ref().map(Leftovers::redo).unwrap_or_default()
    }

    pub(super) fn start_journal(&mut self, env: &mut Environment) {
        if self.workspace.journals().is_empty() && self.image.agreed_features().has_journal() {
            let (sizes, seed) = (JournalSizes::tiny(&mut env.random), env.random.u64(..));
            self.workspace.journals().push(Journal::new(self.disk.root(), sizes, seed));
        }
    }

    /// For when every log has been flushed and closed.
    pub(super) fn remove_journal(&self) {
        if self.journaling.leftovers.is_none() {
            let _next_start_reads_it = remove_journals(self.disk.root());
        }
    }

    pub(super) fn await_journal(
        &mut self,
        key: PartitionKey,
        event: JournalEvent,
        env: &mut Environment,
    ) {
        self.journaling.waiting[event as usize].insert(key);
        self.end_round(env);
    }

    /// Must follow each append.
    pub(super) fn end_round(&mut self, env: &mut Environment) {
        if !mem::replace(&mut self.journaling.is_write_due, true) {
            self.start_journal_work(JournalWork::Write, env);
        }
    }

    fn start_journal_work(&mut self, work: JournalWork, env: &mut Environment) {
        let number = self.schedule_job(env);
        self.journal_work.insert(number, work);
    }

    pub(super) fn run_journal_work(&mut self, work: JournalWork, env: &mut Environment) {
        let mut journals = self.workspace.journals().iter_mut();
        let events: &[_] = match work {
            JournalWork::Write => {
                self.journaling.is_write_due = false;
                match journals.all(Journal::write) {
                    true => &[JournalEvent::Write],
                    false => &[JournalEvent::Write, JournalEvent::Sync],
                }
            }
            JournalWork::Sync(sync) => {
                sync.run();
                &[JournalEvent::Sync]
            }
            JournalWork::Job(job) => {
                journals.next().expect("it has given the job").finish_job(Some(job.run()));
                &[]
            }
        };
        events.iter().for_each(|&event| self.tell_waiting(event, env));

        let Some(journal) = self.workspace.journals().first_mut() else { return };
        let mut due = Vec::from_iter(iter::from_fn(|| journal.begin_sync().map(JournalWork::Sync)));
        due.extend(journal.begin_job().map(JournalWork::Job));
        let is_short = journal.take_shortage();
        due.into_iter().for_each(|work| self.start_journal_work(work, env));
        if is_short {
            self.release_journal(env);
        }
    }

    fn tell_waiting(&mut self, event: JournalEvent, env: &mut Environment) {
        let now = env.now;
        for key in mem::take(&mut self.journaling.waiting[event as usize]) {
            self.step(key, env, |it, workspace, effects| {
                it.poll_journal(event, workspace, now, effects);
            });
            self.fetch(key, env);
        }
    }

    fn release_journal(&mut self, env: &mut Environment) {
        for key in self.keys() {
            let job = self.inspect(key, |log, workspace| {
                Ok(log.release_journal(workspace)?.then(|| log.begin_sync()).flatten())
            });
            job.flatten().into_iter().for_each(|job| self.start_job(key, Job::Flush(job), env));
        }
    }

    /// Does now and then what maintenance does at intervals.
    pub(super) fn tend_journal(&mut self, env: &mut Environment) {
        match env.random.u8(..20) {
            0..2 => {
                for key in self.keys() {
                    self.inspect(key, |log, workspace| log.write_behind(workspace));
                }
            }
            2 => {
                self.release_journal(env);
                self.workspace.journals().iter_mut().for_each(Journal::tick);
                self.end_round(env);
            }
            3 => _ = self.journaling.leftovers.take_if(|it| it.retire(self.disk.root()).is_ok()),
            _ => {}
        }
    }
}
