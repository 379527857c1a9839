//! What a broker's process does around its logs: it has two shards, drives their journals with the work done late and out
//! of order, dies, and starts again from what the journals have.

use std::iter;
use std::mem;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fastrand::Rng;
use ringlog_protocol::{Offset, batch};
use uuid::Uuid;

use super::expected::{Verdict, require};
use crate::simulated::{Disk, Faults, Loss};
use crate::{
    Error, Expectations, Found, Journal, JournalJob, JournalOutcome, JournalSizes, JournalSync,
    Leftovers, Log, LogConfig, Workspace,
};

const TOPIC_ID: Uuid = Uuid::from_u128(7);

/// How the logs come to be opened again, from the mildest way to the harshest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ending {
    /// The process goes on.
    Reopen,
    Kill,
    PowerCut,
}

/// A job has the number of the shard whose journal it is for.
enum Work {
    Sync(JournalSync),
    Job(usize, JournalJob),
    Outcome(usize, JournalOutcome),
}

pub(super) struct Process<'a> {
    pub(super) disk: &'a Disk,
    pub(super) random: Rng,
    /// `None` for a process without journals.
    sizes: Option<JournalSizes>,
    /// What a death of the disk stands for, if it is the only fault of the run.
    pub(super) planned_ending: Option<Ending>,
    /// That of the shard which has the logs.
    pub(super) workspace: Workspace,
    shard: usize,
    other_workspace: Workspace,
    work: Vec<Work>,
    leftovers: Option<Leftovers>,
}

impl<'a> Process<'a> {
    pub(super) fn new(disk: &'a Disk, seed: u64, has_journals: bool) -> Self {
        let mut random = Rng::with_seed(seed).fork();
        let mut process = Self {
            disk,
            sizes: has_journals.then(|| JournalSizes::tiny(&mut random)),
            random,
            planned_ending: None,
            workspace: Workspace::new(1),
            shard: 0,
            other_workspace: Workspace::new(1),
            work: Vec::new(),
            leftovers: None,
        };
        process.start().expect("the disk is empty");
        process
    }

    /// Forgets all that was in memory, and reads the journals.
    pub(super) fn start(&mut self) -> Result<(), Error> {
        (self.work, self.leftovers) = (Vec::new(), None);
        for workspace in [&mut self.workspace, &mut self.other_workspace] {
            *workspace = Workspace::new(self.random.usize(1..4));
            let journal = |sizes| Journal::new(self.disk.root(), sizes, self.random.u64(..));
            workspace.journals().extend(self.sizes.map(journal));
        }
        self.leftovers = Leftovers::read(iter::once(self.disk.root()))?;
        Ok(())
    }

    pub(super) fn damaged_journals(&self) -> Vec<PathBuf> {
        self.leftovers.iter().flat_map(Leftovers::damaged).collect()
    }

    /// Opens a log for the first time in this process.
    pub(super) fn open(
        &self,
        dir: &Path,
        config: Arc<LogConfig>,
        now_ms: i64,
    ) -> Result<Log, Error> {
        let redo = self.leftovers.as_ref().map(Leftovers::redo).unwrap_or_default();
        let expected = Expectations { redo, ..Default::default() };
        Log::open_expecting(dir, TOPIC_ID, config, &expected, now_ms)
    }

    pub(super) fn is_dead(&self) -> bool {
        self.disk.faults(|faults| faults.is_dead)
    }

    /// Whether the disk has a reason to refuse a write.
    pub(super) fn is_troubled(&self) -> bool {
        self.disk.faults(|faults| faults.is_dead || faults.free_bytes.is_some())
    }

    pub(super) fn some_death(&mut self) -> Ending {
        let drawn = self.random.choice([Ending::Kill, Ending::PowerCut]).unwrap();
        self.planned_ending.unwrap_or(drawn)
    }

    /// Opens `logs` again, as often as it takes, and returns them with the harshest ending that they have been through.
    /// `before_opening` is called before each attempt.
    pub(super) fn restart(
        &mut self,
        mut logs: Vec<&mut Log>,
        (mut ending, now_ms): (Ending, i64),
        mut before_opening: impl FnMut(),
    ) -> Verdict<(Vec<Log>, Ending)> {
        let mut closed = Vec::new();
        for log in logs.iter_mut().filter(|_| ending == Ending::Reopen) {
            let (end_offset, is_poisoned) = (log.end_offset(), log.is_poisoned());
            closed.push(Expectations {
                end_offset,
                is_poisoned,
                redo: log.redo(),
                damaged_file: None,
            });
            log.close_files(&mut self.workspace);
        }
        let mut harshest = ending;
        loop {
            if self.is_dead() && ending == Ending::Reopen {
                ending = self.some_death();
            }
            if ending == Ending::PowerCut {
                self.disk.cut_power(Loss::Random);
            }
            harshest = harshest.max(ending);
            self.draw_faults_of_a_start();
            before_opening();
            let opened = if ending == Ending::Reopen {
                let reopen = |(log, expected): (&&mut Log, _)| {
                    Log::open_expecting(log.dir(), TOPIC_ID, log.config().clone(), expected, now_ms)
                };
                logs.iter().zip(&closed).map(reopen).collect()
            } else {
                self.start().and_then(|()| {
                    if self.random.u8(..16) == 0 {
                        self.retire_leftovers();
                    }
                    logs.iter()
                        .map(|log| self.open(log.dir(), log.config().clone(), now_ms))
                        .collect()
                })
            };
            let damaged = self.damaged_journals();
            require!(damaged.is_empty(), "a crash has damaged {damaged:?}");
            // A power cut gives back the blocks that were reserved for what the journals have.
            let may_need_space = harshest == Ending::PowerCut && self.leftovers.is_some();
            match opened {
                _ if self.is_dead() => ending = self.some_death(),
                Err(_) if may_need_space && self.is_troubled() => ending = Ending::Kill,
                Err(error) => return Err(format!("cannot open: {error}")),
                Ok(logs) if self.planned_ending.is_some() => return Ok((logs, harshest)),
                Ok(logs) => {
                    self.disk.faults(|faults| faults.dies_after = None);
                    return Ok((logs, harshest));
                }
            }
        }
    }

    /// Recovery may itself be interrupted, and must manage on a full disk.
    fn draw_faults_of_a_start(&mut self) {
        if self.planned_ending.is_none() {
            let dies_after = Some(self.random.u32(..60)).filter(|&count| count < 20);
            let free_bytes = (self.random.u8(..8) == 0).then_some(0);
            self.disk.faults(|it| *it = Faults { dies_after, free_bytes, ..Faults::default() });
        } else if self.is_dead() {
            self.disk.faults(|it| *it = Faults::default());
        }
    }

    pub(super) fn retire_leftovers(&mut self) {
        self.leftovers.take_if(|leftovers| leftovers.retire(self.disk.root()).is_ok());
    }

    /// Does a few of the things that a shard and its maintenance do for the journals. A failure is left to show in what
    /// the logs then promise.
    pub(super) fn tend(&mut self, mut logs: Vec<&mut Log>) {
        for _ in 0..self.random.usize(..6) {
            let number = self.random.usize(..logs.len());
            let (log, workspace) = (&mut *logs[number], &mut self.workspace);
            match self.random.u8(..100) {
                0..28 => self.write_journals(),
                28..62 => self.advance_work(),
                62..84 => logs.iter_mut().for_each(|log| _ = log.poll_journal(workspace)),
                84..87 => _ = log.write_behind(workspace),
                87..93 => self.release_journal(log),
                93..96 => {
                    let count = self.random.choice([1, 1, 1, 6, 70]).unwrap();
                    (0..count).for_each(|_| self.tick());
                }
                96..98 => self.retire_leftovers(),
                _ => {
                    logs.iter_mut().for_each(|log| log.close_files(workspace));
                    mem::swap(&mut self.workspace, &mut self.other_workspace);
                    self.shard = 1 - self.shard;
                }
            }
        }
    }

    pub(super) fn release_journal(&mut self, log: &mut Log) {
        if log.release_journal(&mut self.workspace).is_ok_and(|needs_sync| needs_sync) {
            _ = log.begin_sync().map(|job| log.finish_sync(job.run()));
        }
    }

    fn journal(&mut self, shard: usize) -> Option<&mut Journal> {
        let is_own = shard == self.shard;
        if is_own { &mut self.workspace } else { &mut self.other_workspace }.journals().first_mut()
    }

    pub(super) fn tick(&mut self) {
        (0..2).for_each(|shard| self.journal(shard).into_iter().for_each(Journal::tick));
    }

    pub(super) fn write_journals(&mut self) {
        for shard in 0..2 {
            let Some(journal) = self.journal(shard) else { return };
            journal.write();
            let mut work = Vec::from_iter(iter::from_fn(|| journal.begin_sync().map(Work::Sync)));
            work.extend(journal.begin_job().map(|job| Work::Job(shard, job)));
            self.work.append(&mut work);
        }
    }

    fn advance_work(&mut self) {
        if self.work.is_empty() {
            return;
        }
        match self.work.swap_remove(self.random.usize(..self.work.len())) {
            Work::Sync(sync) => sync.run(),
            Work::Job(shard, job) => self.work.push(Work::Outcome(shard, job.run())),
            Work::Outcome(shard, it) => self.journal(shard).unwrap().finish_job(Some(it)),
        }
    }

    /// Writes the journals, and does all that they ask for.
    pub(super) fn finish_work(&mut self) {
        self.write_journals();
        while !self.work.is_empty() {
            self.advance_work();
            self.write_journals();
        }
    }

    /// Does just what a partition asks for after an append, which must make the whole log committable.
    pub(super) fn settle(&mut self, log: &mut Log) -> Verdict {
        self.finish_work();
        log.poll_journal(&mut self.workspace).map_err(|error| error.to_string())?;
        if log.needs_sync() && !log.is_synced_by_journal() {
            let synced = log.begin_sync().map_or(Ok(()), |job| log.finish_sync(job.run()));
            synced.map_err(|error| error.to_string())?;
        }
        let (offset, end_offset) = (log.committable_offset(), log.end_offset());
        require!(offset == end_offset, "only {offset} of {end_offset} becomes committable");
        Ok(())
    }

    /// [Settles](Self::settle) the log if nothing is wrong with it or with the disk.
    pub(super) fn settle_if_sound(&mut self, log: &mut Log) -> Verdict {
        let is_sound = self.disk.faults(|faults| !faults.next_sync_fails) && !log.is_poisoned();
        if is_sound && !self.is_troubled() {
            self.settle(log).or_else(|why| if self.is_dead() { Ok(()) } else { Err(why) })?;
        }
        Ok(())
    }

    /// The first batches within `offsets`, or `None` if there are none. Unless it `may_write` the tail, which would hide
    /// what only a journal has, it reads one batch.
    pub(super) fn read(
        &mut self,
        log: &mut Log,
        offsets: Range<Offset>,
        may_write: bool,
    ) -> Verdict<Option<Vec<u8>>> {
        let mut sizes = [0, usize::MAX];
        if may_write {
            sizes = sizes.map(|_| self.random.choice([0, 300, 5000]).unwrap());
        }
        let ([max_bytes, copied_max_bytes], offset) = (sizes, offsets.start);
        let found = if may_write && self.random.bool() && self.is_immortal() {
            let range = log.read(&mut self.workspace, offset, offsets.end, max_bytes, true);
            range.map(|range| range.map(Found::InFile))
        } else {
            log.fetch(&mut self.workspace, offsets, (max_bytes, copied_max_bytes), true)
        };
        let bytes = match found.map_err(|error| error.to_string())? {
            None => return Ok(None),
            Some(Found::Recent(bytes)) => bytes,
            Some(Found::InFile(range)) => range.to_vec().map_err(|error| error.to_string())?,
        };
        let is_one_batch = batch::batches(&bytes).nth(1).is_none();
        require!(!bytes.is_empty(), "a read at {offset} is empty");
        require!(is_one_batch || bytes.len() <= max_bytes, "a read at {offset} is too long");
        Ok(Some(bytes))
    }

    /// Whether no death of the disk is coming, so that whatever writes a tail has to succeed.
    pub(super) fn is_immortal(&self) -> bool {
        self.disk.faults(|faults| faults.dies_after.is_none())
    }
}

/// Turns write caching on or off, and draws `flush.messages`.
pub(super) fn change_durability(log: &mut Log, random: &mut Rng) {
    let flush_messages = random.choice([None, None, None, Some(1), Some(9)]).unwrap();
    let config =
        LogConfig { write_caching: random.bool(), flush_messages, ..(**log.config()).clone() };
    log.set_config(Arc::new(config));
}
