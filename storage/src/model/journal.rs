//! Journals that are damaged, find the disk full, or fail a sync, under logs that take one batch at a time.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use ringlog_protocol::batch::{BatchBuilder, BatchHeader, Compression, ProducerStamp, Scratch};
use ringlog_protocol::{LeaderEpoch, Offset};
use ringlog_testkit::seeds;

use super::process::{Ending, Process};
use crate::disk::SECTOR_BYTES;
use crate::simulated::{Disk, Loss};
use crate::{Error, Log};

const NOW_MS: i64 = 1000;

struct Rig<'a> {
    process: Process<'a>,
    logs: [Log; 2],
    /// Each with the number of its log. A batch has one record.
    acknowledged: Vec<(usize, Offset, Vec<u8>)>,
}

impl<'a> Rig<'a> {
    fn new(disk: &'a Disk, seed: u64) -> Self {
        let process = Process::new(disk, seed, true);
        Self { logs: open_logs(&process), process, acknowledged: Vec::new() }
    }

    fn append(&mut self, number: usize) -> Result<(), Error> {
        let (log, mut builder) = (&mut self.logs[number], BatchBuilder::new());
        builder.push(NOW_MS, None, Some(&self.process.random.u64(..).to_be_bytes()), []);
        let mut batch = builder.finish(Compression::None, ProducerStamp::NONE, &mut Scratch::new());
        let (offset, (header, _)) = (log.end_offset(), BatchHeader::split_mut(&mut batch).unwrap());
        header.set_base_offset(offset);
        header.set_partition_leader_epoch(LeaderEpoch(0));
        log.append_copies(&mut self.process.workspace, &batch, LeaderEpoch(0), NOW_MS)?;
        self.acknowledged.push((number, offset, batch));
        Ok(())
    }

    fn commit(&mut self, count: usize) -> Result<(), Error> {
        for _ in 0..count {
            let number = self.process.random.usize(..2);
            self.append(number)?;
            self.process.settle(&mut self.logs[number]).unwrap();
            self.process.finish_work();
            self.logs.iter_mut().for_each(|log| self.process.release_journal(log));
        }
        Ok(())
    }

    fn journal_files(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.process.disk.root().join("journal")).unwrap();
        BTreeSet::from_iter(entries.map(|entry| entry.unwrap().path())).into_iter().collect()
    }

    fn start_again(&mut self) {
        self.process.start().unwrap();
        self.logs = open_logs(&self.process);
    }

    /// The acknowledged batches that cannot be read, by their places in that list.
    fn missing(&mut self) -> Vec<usize> {
        let mut missing = Vec::new();
        for (place, (number, offset, batch)) in self.acknowledged.iter().enumerate() {
            let (log, mut found) = (&mut self.logs[*number], None);
            if *offset < log.end_offset() {
                found = self.process.read(log, *offset..*offset + 1, false).unwrap();
            }
            assert!(found.as_ref().is_none_or(|it| it == batch), "{offset} has another batch");
            missing.extend(found.is_none().then_some(place));
        }
        missing
    }

    #[track_caller]
    fn assert_power_cut_loses_nothing(&mut self, seed: u64) {
        self.process.disk.cut_power(Loss::All);
        self.start_again();
        assert_eq!(
            (self.missing(), self.process.damaged_journals()),
            (vec![], vec![]),
            "seed {seed}"
        );
    }
}

fn open_logs(process: &Process) -> [Log; 2] {
    let open = |name| process.open(&process.disk.root().join(name), Arc::default(), NOW_MS);
    ["a", "b"].map(|name| open(name).unwrap())
}

#[test]
fn a_damaged_journal_loses_nothing_in_silence_but_its_last_block() {
    let (seeds, mut named, mut reported) = (seeds(0..120), 0, 0);
    let is_replay = seeds.is_replay();
    for seed in seeds {
        let disk = Disk::mount(seed, None);
        let mut rig = Rig::new(&disk, seed);
        rig.commit(8 + seed as usize % 13).unwrap();
        let has_last_receipt = rig.process.random.bool();
        if has_last_receipt {
            rig.process.tick();
            rig.process.finish_work();
        }
        disk.cut_power(Loss::All);

        let files = rig.journal_files();
        let file = rig.process.random.choice(files).unwrap();
        let bytes = fs::read(&file).unwrap();
        let position = rig.process.random.usize(..=bytes.iter().rposition(|&it| it != 0).unwrap());
        // Each batch has had a block of its own, and the next block has its receipt.
        let mut unnoticed_max = 0;
        match seed % 3 {
            0 => disk.damage(&file, |bytes| bytes[position] ^= 0x10),
            1 => disk.damage(&file, |bytes| bytes.truncate(position)),
            _ => {
                let sector = position / SECTOR_BYTES;
                disk.damage(&file, |it| it.chunks_mut(SECTOR_BYTES).nth(sector).unwrap().fill(0));
                // It may take the end of one block and the start of the file's last.
                let last_block = memchr::memmem::rfind(&bytes, b"RINGJNL").unwrap();
                unnoticed_max = usize::from(sector == last_block / SECTOR_BYTES);
            }
        }
        rig.start_again();

        let (is_reported, mut unnoticed) = (rig.process.damaged_journals() == [file], Vec::new());
        for place in rig.missing() {
            let (number, offset, _) = rig.acknowledged[place];
            let is_named = rig.logs[number].holes().iter().any(|hole| hole.contains(&offset));
            let has_receipt = has_last_receipt || place + 1 < rig.acknowledged.len();
            unnoticed.extend((has_receipt && !is_named && !is_reported).then_some(offset));
            (named, reported) = (named + u32::from(is_named), reported + u32::from(is_reported));
        }
        assert!(unnoticed.len() <= unnoticed_max, "seed {seed}: {unnoticed:?} are lost in silence");
    }
    assert!(is_replay || named > 0 && reported > 0, "the damage has missed the records");
}

#[test]
fn what_a_full_disk_has_taken_is_committed_and_kept() {
    for seed in seeds(0..12) {
        let disk = Disk::mount(seed, None);
        let mut rig = Rig::new(&disk, seed);
        for number in 0..2 {
            rig.append(number).unwrap();
            rig.logs[number].checkpoint().unwrap();
        }
        rig.commit(seed as usize % 6).unwrap();
        disk.faults(|faults| faults.free_bytes = Some(seed as usize % 2 * 300));
        let error = rig.commit(1000).expect_err("the disk is full");
        assert!(error.is_disk_failure(), "seed {seed}: {error}");
        assert!(rig.logs.iter().all(|log| !log.is_poisoned()), "seed {seed}");
        assert_eq!(rig.missing(), [], "seed {seed}");

        disk.faults(|faults| faults.free_bytes = None);
        rig.commit(seed as usize % 3).unwrap();
        rig.assert_power_cut_loses_nothing(seed);
    }
}

#[test]
fn the_segments_take_over_from_a_journal_that_fails_a_sync() {
    for seed in seeds(0..12) {
        let disk = Disk::mount(seed, None);
        let mut rig = Rig::new(&disk, seed);
        for number in [0, 1, 0, 1] {
            rig.append(number).unwrap();
            rig.process.settle(&mut rig.logs[number]).unwrap();
        }
        (0..2).for_each(|number| rig.append(number).unwrap());
        assert!(rig.logs.iter().all(Log::awaits_journal_sync), "seed {seed}");
        let journal = &mut rig.process.workspace.journals()[0];
        journal.write();
        disk.faults(|faults| faults.next_sync_fails = true);
        journal.begin_sync().unwrap().run();

        rig.logs.iter_mut().for_each(|log| rig.process.settle(log).unwrap());
        assert!(rig.logs.iter().any(|log| log.flushed_offset() == log.end_offset()), "seed {seed}");
        rig.commit(seed as usize % 4).unwrap();
        rig.assert_power_cut_loses_nothing(seed);
    }
}

#[test]
fn replayed_records_outlive_a_failed_sync_and_a_power_cut_while_their_log_is_opened_again() {
    for operation in 0.. {
        let disk = Disk::mount(operation.into(), None);
        let mut rig = Rig::new(&disk, 0);
        rig.commit(8).unwrap();
        rig.start_again();
        disk.faults(|faults| faults.next_sync_fails = true);
        rig.process.retire_leftovers();
        assert!(rig.logs.iter().any(Log::is_poisoned), "no log has heard of the failure");
        rig.process.retire_leftovers();

        rig.process.planned_ending = Some(Ending::PowerCut);
        disk.faults(|faults| faults.dies_after = Some(operation));
        let logs = rig.logs.iter_mut().collect();
        let (_, ending) = rig.process.restart(logs, (Ending::Reopen, NOW_MS), || {}).unwrap();
        disk.faults(|faults| faults.dies_after = None);
        rig.assert_power_cut_loses_nothing(0);
        if ending == Ending::Reopen {
            return;
        }
    }
}
