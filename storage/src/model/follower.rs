//! One seed's run of a follower's or a mirror's log against a list of batches. The batches come with
//! gaps of any width, emptied, larger than a segment and with rising epochs, are cut off and replaced,
//! and the same disk fails under them.

use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use ringlog_protocol::batch::{
    self, BatchBuilder, BatchHeader, Compression, ProducerStamp, Scratch,
};
use ringlog_protocol::{LeaderEpoch, Offset};
use uuid::Uuid;

use super::expected::{Verdict, require};
use super::pick::pick;
use crate::simulated::{Bug, Disk, Faults, Loss};
use crate::{CleanupPolicy, Log, LogConfig, SyncOutcome, Workspace, inspect};

const STEPS: usize = 150;
const TOPIC_ID: Uuid = Uuid::from_u128(7);
const NOW_MS: i64 = 1000;

type Batches = Vec<Vec<u8>>;

fn header(batch: &[u8]) -> &BatchHeader {
    BatchHeader::parse(batch).unwrap()
}

struct Follower<'a> {
    disk: &'a Disk,
    dir: &'a Path,
    random: Rng,
    log: Log,
    workspace: Workspace,
    leader_epoch: LeaderEpoch,
    /// What the log has been given and not told to drop, some of it perhaps before its start.
    held: Batches,
    /// No power cut may take batches below this offset.
    durable_offset: Offset,
    /// A sync that has run, and that the log has yet to hear of.
    late_sync: Option<SyncOutcome>,
}

pub(super) fn run(seed: u64, bug: Option<Bug>) -> Verdict {
    let disk = Disk::mount(seed, bug);
    let dir = &disk.root().join("log");
    let mut random = Rng::with_seed(seed);
    let config = Arc::new(LogConfig {
        segment_bytes: random.choice([1_000, 4_000]).unwrap(),
        retention_bytes: random.choice([None, Some(0)]).unwrap(),
        cleanup_policy: CleanupPolicy { delete: true, compact: false },
        ..LogConfig::default()
    });
    let mut log = Log::open(dir, TOPIC_ID, config, NOW_MS).unwrap();
    log.set_high_watermark(Offset(0));
    let mut follower = Follower {
        disk: &disk,
        dir,
        random,
        log,
        workspace: Workspace::new(2),
        leader_epoch: LeaderEpoch(0),
        held: Vec::new(),
        durable_offset: Offset(0),
        late_sync: None,
    };
    (0..STEPS).try_for_each(|step| follower.step().map_err(|why| format!("step {step}: {why}")))
}

impl Follower<'_> {
    fn step(&mut self) -> Verdict {
        let number = self.random.u32(..1000);
        let (high_watermark, end_offset) = (self.log.high_watermark(), self.log.end_offset());
        match self.random.u8(..100) {
            0..38 => self.copy()?,
            38..40 => self.log.keep_from(self.random.bool().then_some(high_watermark)),
            40..50 => {
                self.log.set_high_watermark(pick(&mut self.random, high_watermark..=end_offset))
            }
            50..58 => self.late_sync = self.log.begin_sync().map(|job| job.run()),
            58..64 => _ = self.late_sync.take().map(|outcome| self.log.finish_sync(outcome)),
            64..68 => _ = self.log.checkpoint(),
            68..72 => self.enforce_retention()?,
            72..78 => self.truncate()?,
            78..80 => self.restart_log()?,
            80..84 => {
                self.leader_epoch += 1;
                self.log.begin_epoch(self.leader_epoch);
            }
            84..88 => self.leader_epoch += 1,
            88..92 => self.disk.faults(|faults| faults.dies_after = Some(number % 25)),
            92 => self.disk.faults(|faults| faults.free_bytes = Some(number as usize)),
            93..96 => self.disk.faults(|faults| faults.free_bytes = None),
            _ => self.crash(number.is_multiple_of(2))?,
        }
        self.durable_offset = self.durable_offset.max(self.log.synced_offset());
        if self.disk.faults(|faults| faults.is_dead) || self.log.is_poisoned() {
            self.crash(number.is_multiple_of(2))?;
        }
        self.check()
    }

    fn copy(&mut self) -> Verdict {
        let mut offset = self.log.end_offset();
        let sent: Batches = (0..self.random.usize(1..8)).map(|_| self.batch(&mut offset)).collect();
        let copied =
            self.log.append_copies(&mut self.workspace, &sent.concat(), self.leader_epoch, NOW_MS);
        let is_troubled = self.disk.faults(|faults| faults.is_dead || faults.free_bytes.is_some());
        require!(copied.is_ok() || is_troubled, "a copy failed: {copied:?}");
        require!(copied.is_err() || self.log.end_offset() == offset, "a copy stopped short");
        // What a dying disk has taken may turn up after the crash.
        let is_dead = self.disk.faults(|faults| faults.is_dead);
        let end_offset = if is_dead { offset } else { self.log.end_offset() };
        self.held.extend(sent.into_iter().filter(|it| header(it).next_offset() <= end_offset));
        Ok(())
    }

    fn batch(&mut self, offset: &mut Offset) -> Vec<u8> {
        let mut builder = BatchBuilder::new();
        for _ in 0..self.random.usize(1..4) {
            builder.push(NOW_MS, None, Some(&self.random.u64(..).to_be_bytes()), []);
        }
        if self.random.u8(..64) == 0 {
            builder.push(NOW_MS, None, Some(&[0; 1500]), []);
        }
        let mut batch = builder.finish(Compression::None, ProducerStamp::NONE, &mut Scratch::new());
        if self.random.u8(..16) == 0 {
            let full = std::mem::take(&mut batch);
            let full = batch::Batch::parse(&full).unwrap();
            batch::retain(full, None, &mut Scratch::new(), &mut batch, |_| false).unwrap();
        }
        let gap = match self.random.u8(..64) {
            0 => self.random.i64((1 << 31) - 4..1 << 34),
            1..8 => self.random.i64(1..50),
            _ => 0,
        };
        let (header, _) = BatchHeader::split_mut(&mut batch).unwrap();
        header.set_base_offset(*offset + gap);
        header.set_partition_leader_epoch(self.leader_epoch);
        *offset = header.next_offset();
        batch
    }

    fn enforce_retention(&mut self) -> Verdict {
        let released = self.log.high_watermark().min(self.log.kept_offset().unwrap_or(Offset::MAX));
        let offset = released.max(self.log.start_offset());
        // The start may move over a gap, but over no batch.
        let mut needed =
            self.held.iter().map(|it| header(it)).filter(|it| it.next_offset() > offset);
        let limit = needed.next().map_or(self.log.end_offset(), |it| it.base_offset().max(offset));
        let job = self.log.enforce_retention(&mut self.workspace, NOW_MS);
        let _ = job.ok().flatten().map(|job| job.run());
        require!(self.log.start_offset() <= limit, "retention passed {limit}");
        Ok(())
    }

    /// Mostly above the high watermark, where it is done in place.
    fn truncate(&mut self) -> Verdict {
        let (start_offset, high_watermark) = (self.log.start_offset(), self.log.high_watermark());
        let lowest = if self.random.u8(..4) == 0 { start_offset } else { high_watermark };
        let offset = pick(&mut self.random, lowest..=self.log.end_offset());
        let kept = self.held.partition_point(|batch| header(batch).next_offset() <= offset);
        let kept_offset =
            self.held[..kept].last().map_or(Offset(0), |last| header(last).next_offset());
        self.durable_offset = self.durable_offset.min(kept_offset);
        if self.log.truncate(&mut self.workspace, offset).is_err() {
            return self.crash(true);
        }
        self.held.truncate(kept);
        require!(self.log.end_offset() <= offset, "cut to {}", self.log.end_offset());
        Ok(())
    }

    fn restart_log(&mut self) -> Verdict {
        let offset = pick(&mut self.random, Offset(0)..=self.log.end_offset() + 99);
        self.durable_offset = Offset(0);
        if self.log.restart_at(&mut self.workspace, offset).is_err() {
            return self.crash(true);
        }
        self.held.clear();
        let offsets = (self.log.start_offset(), self.log.end_offset());
        require!(offsets == (offset, offset), "restarted at {offsets:?}, not {offset}");
        Ok(())
    }

    fn crash(&mut self, power_is_cut: bool) -> Verdict {
        let least_offset = if power_is_cut { self.durable_offset } else { self.log.end_offset() };
        // A copy that fails at a wide gap moves the end without storing anything.
        let stored =
            self.held.iter().map(|it| header(it).next_offset()).rfind(|&it| it <= least_offset);
        let least_offset =
            stored.unwrap_or(Offset(0)).max(self.log.start_offset().min(least_offset));
        let high_watermark = self.log.high_watermark();
        self.late_sync = None;
        if power_is_cut {
            self.disk.cut_power(Loss::Random);
        }
        self.disk.faults(|faults| *faults = Faults::default());
        let opened = Log::open(self.dir, TOPIC_ID, self.log.config().clone(), NOW_MS);
        self.log = opened.map_err(|error| format!("cannot open: {error}"))?;

        let (end_offset, stored) = (self.log.end_offset(), self.log.high_watermark());
        require!(end_offset >= least_offset, "the log ends at {end_offset}, not {least_offset}");
        require!(stored <= high_watermark.max(self.log.start_offset()), "committed {stored}");
        self.log.set_high_watermark(stored);
        self.held.retain(|batch| header(batch).next_offset() <= end_offset);
        self.durable_offset = self.durable_offset.min(end_offset);
        let report = inspect::verify(self.dir, &mut |_, _, _| {}).map_err(|e| e.to_string())?;
        require!(report.losses().next().is_none(), "recovery has left damage: {report:?}");
        Ok(())
    }

    fn check(&mut self) -> Verdict {
        let mut offset = self.log.start_offset();
        let mut expected = self.held.iter().filter(move |it| header(it).next_offset() > offset);
        loop {
            let range = self.log.read(&mut self.workspace, offset, Offset::MAX, 1 << 20, true);
            let Some(range) = range.map_err(|error| error.to_string())? else { break };
            for batch in batch::batches(&range.to_vec().unwrap()).map(Result::unwrap) {
                let is_expected = expected.next().is_some_and(|it| it == batch.as_bytes());
                require!(is_expected, "another batch follows offset {offset}");
                offset = batch.header().next_offset();
                let epoch = self.log.epochs().at(offset - 1);
                require!(epoch == batch.header().partition_leader_epoch(), "{epoch} at {offset}");
            }
        }
        require!(expected.next().is_none(), "the batches from offset {offset} on are lost");
        Ok(())
    }
}
