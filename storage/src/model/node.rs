//! One seed's run of a node whose [followers](super::follower) share a disk and its journals. The faults are either drawn
//! at random, or a single death is swept over every operation of the disk.

use std::sync::Arc;

use super::expected::Verdict;
use super::follower::{Follower, NOW_MS};
use super::process::{Ending, Process, change_durability};
use crate::simulated::{Bug, Disk};
use crate::{Log, LogConfig};

const STEPS: usize = 150;
const SWEPT_STEPS: usize = 30;

/// Enough to write where records were lost, so that an entry that has stayed behind would show.
const STEPS_AFTER_DEATH: usize = 4;

struct Node<'a> {
    process: Process<'a>,
    followers: Vec<Follower>,
}

pub(super) fn run(seed: u64, bug: Option<Bug>) -> Verdict {
    let disk = Disk::mount(seed, bug);
    let mut node = Node::new(Process::new(&disk, seed, seed % 6 < 5), 1 + seed as usize % 3);
    for step in 0..STEPS {
        node.inject_fault()
            .and_then(|()| node.step())
            .map_err(|it| format!("step {step}: {it}"))?;
    }
    node.restart(Ending::PowerCut)
}

/// Runs the seed's steps once for each operation of the disk, and has `ending` strike there. Returns how many there are.
pub(super) fn sweep(seed: u64, ending: Ending, bug: Option<Bug>) -> Verdict<u32> {
    let mut operations = 0;
    loop {
        let disk = Disk::mount(seed << 32 | u64::from(operations), bug);
        let mut node = Node::new(Process::new(&disk, seed, true), 2 + seed as usize % 2);
        node.process.planned_ending = Some(ending);
        disk.faults(|faults| faults.dies_after = Some(operations));
        match node.run_until_death() {
            Ok(true) => operations += 1,
            Ok(false) => return Ok(operations),
            Err(why) => return Err(format!("{ending:?} at operation {operations}: {why}")),
        }
    }
}

impl<'a> Node<'a> {
    fn new(mut process: Process<'a>, count: usize) -> Self {
        let mut followers = Vec::new();
        for number in 0..count {
            let config = Arc::new(LogConfig {
                segment_bytes: process.random.choice([1_000, 4_000]).unwrap(),
                retention_bytes: process.random.choice([None, Some(0)]).unwrap(),
                ..LogConfig::default()
            });
            let dir = process.disk.root().join(format!("log-{number}"));
            let mut log = process.open(&dir, config, NOW_MS).unwrap();
            if number > 0 {
                change_durability(&mut log, &mut process.random);
            }
            followers.push(Follower::new(log));
        }
        Self { process, followers }
    }

    /// Says whether the death has come. Two planned restarts put the replay of journals in its way too.
    fn run_until_death(&mut self) -> Verdict<bool> {
        for step in 0..SWEPT_STEPS {
            match step {
                _ if step == SWEPT_STEPS / 2 => self.restart(Ending::Kill)?,
                _ if step == SWEPT_STEPS - 3 => self.restart(Ending::Reopen)?,
                _ => self.step()?,
            }
            if self.process.is_immortal() {
                (0..STEPS_AFTER_DEATH).try_for_each(|_| self.step())?;
                return self.restart(Ending::PowerCut).map(|()| true);
            }
        }
        Ok(false)
    }

    fn inject_fault(&mut self) -> Verdict {
        let (disk, number) = (self.process.disk, self.process.random.u32(..1000));
        match self.process.random.u8(..100) {
            0..3 => disk.faults(|faults| faults.dies_after = Some(number % 25)),
            3 => disk.faults(|faults| faults.free_bytes = Some(number as usize)),
            4..12 => disk.faults(|faults| faults.free_bytes = None),
            12..14 => disk.faults(|faults| faults.next_sync_fails = true),
            14 => self.restart(Ending::Reopen)?,
            15..17 => self.crash()?,
            _ => {}
        }
        Ok(())
    }

    fn step(&mut self) -> Verdict {
        let number = self.process.random.usize(..self.followers.len());
        self.followers[number].step(&mut self.process)?;
        if self.followers[number].has_failed_to_truncate() {
            return self.crash();
        }
        self.process.tend(logs(&mut self.followers));
        self.followers.iter_mut().for_each(Follower::note_synced_offset);
        let is_poisoned = self.followers.iter().any(|it| it.log.is_poisoned());
        if !self.process.is_dead() && !is_poisoned && self.process.random.u8(..4) == 0 {
            self.followers[number].check(&mut self.process)?;
        }
        if self.process.is_dead() || is_poisoned && self.process.random.bool() {
            self.crash()
        } else if is_poisoned {
            self.restart(Ending::Reopen)
        } else {
            Ok(())
        }
    }

    fn crash(&mut self) -> Verdict {
        let ending = self.process.some_death();
        self.restart(ending)
    }

    fn restart(&mut self, ending: Ending) -> Verdict {
        // A truncation that a kill has interrupted may have cut a file, and has promised nothing about a power cut.
        let doubtful = self.followers.iter().find(|it| it.has_failed_to_truncate());
        let (disk, mut doubtful) = (self.process.disk, doubtful.map(|it| it.log.dir().to_owned()));
        let write_back =
            || doubtful.take().iter().for_each(|it| disk.restore(it, &disk.back_up(it)));
        let (logs, ending) =
            self.process.restart(logs(&mut self.followers), (ending, NOW_MS), write_back)?;
        for (number, (follower, log)) in self.followers.iter_mut().zip(logs).enumerate() {
            let checked =
                follower.resume(log, ending).and_then(|()| follower.check(&mut self.process));
            checked.map_err(|why| format!("log {number} after {ending:?}: {why}"))?;
        }
        Ok(())
    }
}

fn logs(followers: &mut [Follower]) -> Vec<&mut Log> {
    followers.iter_mut().map(|follower| &mut follower.log).collect()
}
