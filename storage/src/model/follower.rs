//! A follower's or a mirror's log against a list of batches. The batches come with gaps of any width, emptied, larger
//! than a segment and with rising epochs, and are cut off and replaced.

use fastrand::Rng;
use ringlog_protocol::batch::{
    self, BatchBuilder, BatchHeader, Compression, ProducerStamp, Scratch,
};
use ringlog_protocol::{LeaderEpoch, Offset};

use super::expected::{Verdict, require};
use super::pick::pick;
use super::process::{Ending, Process, change_durability};
use crate::{Log, SyncOutcome, inspect};

pub(super) const NOW_MS: i64 = 1000;

type Batches = Vec<Vec<u8>>;

fn header(batch: &[u8]) -> &BatchHeader {
    BatchHeader::parse(batch).unwrap()
}

pub(super) struct Follower {
    pub(super) log: Log,
    leader_epoch: LeaderEpoch,
    /// What the log has been given and not told to drop, some of it perhaps before its start.
    held: Batches,
    /// No power cut may take batches below this offset.
    durable_offset: Offset,
    /// From where on a truncation that has failed may have dropped batches.
    doubtful_offset: Offset,
    /// A sync that has run, and that the log has yet to hear of.
    late_sync: Option<SyncOutcome>,
}

impl Follower {
    pub(super) fn new(mut log: Log) -> Self {
        log.set_high_watermark(Offset(0));
        Self {
            log,
            leader_epoch: LeaderEpoch(0),
            held: Vec::new(),
            durable_offset: Offset(0),
            doubtful_offset: Offset::MAX,
            late_sync: None,
        }
    }

    pub(super) fn step(&mut self, process: &mut Process) -> Verdict {
        let (high_watermark, end_offset) = (self.log.high_watermark(), self.log.end_offset());
        let random = &mut process.random;
        match random.u8(..100) {
            0..48 => self.copy(process)?,
            48..50 => self.log.keep_from(random.bool().then_some(high_watermark)),
            50..58 => self.log.set_high_watermark(pick(random, high_watermark..=end_offset)),
            58..63 => self.late_sync = self.log.begin_sync().map(|job| job.run()),
            63..68 => _ = self.late_sync.take().map(|outcome| self.log.finish_sync(outcome)),
            68..71 => _ = self.log.checkpoint(),
            71..75 => self.enforce_retention(process)?,
            75..80 => self.truncate(process)?,
            80..82 => self.restart_log(process)?,
            82..85 => {
                self.leader_epoch += 1;
                self.log.begin_epoch(self.leader_epoch);
            }
            85..88 => self.leader_epoch += 1,
            88..90 => change_durability(&mut self.log, random),
            _ => process.settle_if_sound(&mut self.log)?,
        }
        Ok(())
    }

    /// The log then has to be opened again.
    pub(super) fn has_failed_to_truncate(&self) -> bool {
        self.doubtful_offset < Offset::MAX
    }

    fn copy(&mut self, process: &mut Process) -> Verdict {
        let (mut offset, random) = (self.log.end_offset(), &mut process.random);
        let count = random.usize(1..8).min(random.usize(1..8));
        let sent: Batches = (0..count).map(|_| self.batch(&mut offset, random)).collect();
        let sync_was_to_fail = process.disk.faults(|faults| faults.next_sync_fails);
        let copied = self.log.append_copies(
            &mut process.workspace,
            &sent.concat(),
            self.leader_epoch,
            NOW_MS,
        );
        let is_troubled = process.is_troubled() || sync_was_to_fail && self.log.is_poisoned();
        require!(copied.is_ok() || is_troubled, "a copy failed: {copied:?}");
        require!(copied.is_err() || self.log.end_offset() == offset, "a copy stopped short");
        // What a dying disk has taken may turn up after the crash.
        let end_offset = if process.is_dead() { offset } else { self.log.end_offset() };
        self.held.extend(sent.into_iter().filter(|it| header(it).next_offset() <= end_offset));
        Ok(())
    }

    fn batch(&self, offset: &mut Offset, random: &mut Rng) -> Vec<u8> {
        let mut builder = BatchBuilder::new();
        for _ in 0..random.usize(1..4) {
            builder.push(NOW_MS, None, Some(&random.u64(..).to_be_bytes()), []);
        }
        if random.u8(..64) == 0 {
            builder.push(NOW_MS, None, Some(&[0; 1500]), []);
        }
        let mut batch = builder.finish(Compression::None, ProducerStamp::NONE, &mut Scratch::new());
        if random.u8(..16) == 0 {
            let full = std::mem::take(&mut batch);
            let full = batch::Batch::parse(&full).unwrap();
            batch::retain(full, None, &mut Scratch::new(), &mut batch, |_| false).unwrap();
        }
        let gap = match random.u8(..64) {
            0 => random.i64((1 << 31) - 4..1 << 34),
            1..8 => random.i64(1..50),
            _ => 0,
        };
        let (header, _) = BatchHeader::split_mut(&mut batch).unwrap();
        header.set_base_offset(*offset + gap);
        header.set_partition_leader_epoch(self.leader_epoch);
        *offset = header.next_offset();
        batch
    }

    fn enforce_retention(&mut self, process: &mut Process) -> Verdict {
        let released = self.log.high_watermark().min(self.log.kept_offset().unwrap_or(Offset::MAX));
        let offset = released.max(self.log.start_offset());
        // The start may move over a gap, but over no batch.
        let mut needed =
            self.held.iter().map(|it| header(it)).filter(|it| it.next_offset() > offset);
        let limit = needed.next().map_or(self.log.end_offset(), |it| it.base_offset().max(offset));
        let job = self.log.enforce_retention(&mut process.workspace, NOW_MS);
        let _ = job.ok().flatten().map(|job| job.run());
        require!(self.log.start_offset() <= limit, "retention passed {limit}");
        Ok(())
    }

    /// Mostly above the high watermark, where it is done in place.
    fn truncate(&mut self, process: &mut Process) -> Verdict {
        let (start_offset, high_watermark) = (self.log.start_offset(), self.log.high_watermark());
        let lowest = if process.random.u8(..4) == 0 { start_offset } else { high_watermark };
        let offset = pick(&mut process.random, lowest..=self.log.end_offset());
        let kept = self.held.partition_point(|batch| header(batch).next_offset() <= offset);
        let kept_offset =
            self.held[..kept].last().map_or(Offset(0), |last| header(last).next_offset());
        self.durable_offset = self.durable_offset.min(kept_offset);
        if self.log.truncate(&mut process.workspace, offset).is_err() {
            self.doubtful_offset = kept_offset;
            return Ok(());
        }
        self.held.truncate(kept);
        require!(self.log.end_offset() <= offset, "cut to {}", self.log.end_offset());
        Ok(())
    }

    fn restart_log(&mut self, process: &mut Process) -> Verdict {
        let offset = pick(&mut process.random, Offset(0)..=self.log.end_offset() + 99);
        self.durable_offset = Offset(0);
        if self.log.restart_at(&mut process.workspace, offset).is_err() {
            self.doubtful_offset = Offset(0);
            return Ok(());
        }
        self.held.clear();
        let offsets = (self.log.start_offset(), self.log.end_offset());
        require!(offsets == (offset, offset), "restarted at {offsets:?}, not {offset}");
        Ok(())
    }

    pub(super) fn note_synced_offset(&mut self) {
        let synced_offset = self.log.synced_offset().min(self.doubtful_offset);
        self.durable_offset = self.durable_offset.max(synced_offset);
    }

    /// Goes on with `log`, which has been opened in the place of the last.
    pub(super) fn resume(&mut self, log: Log, ending: Ending) -> Verdict {
        let least_offset = match ending {
            Ending::Reopen => self.log.end_offset(),
            Ending::Kill => self.log.stored_offset().max(self.durable_offset),
            Ending::PowerCut => self.durable_offset,
        };
        let least_offset = least_offset.min(self.doubtful_offset);
        // A copy that fails at a wide gap moves the end without storing anything.
        let stored =
            self.held.iter().map(|it| header(it).next_offset()).rfind(|&it| it <= least_offset);
        let least_offset =
            stored.unwrap_or(Offset(0)).max(self.log.start_offset().min(least_offset));
        let high_watermark = self.log.high_watermark();
        (self.log, self.late_sync, self.doubtful_offset) = (log, None, Offset::MAX);

        let (end_offset, stored) = (self.log.end_offset(), self.log.high_watermark());
        require!(end_offset >= least_offset, "the log ends at {end_offset}, not {least_offset}");
        require!(stored <= high_watermark.max(self.log.start_offset()), "committed {stored}");
        self.log.set_high_watermark(stored);
        self.held.retain(|batch| header(batch).next_offset() <= end_offset);
        self.durable_offset = self.durable_offset.min(end_offset);
        let report =
            inspect::verify(self.log.dir(), &mut |_, _, _| {}).map_err(|e| e.to_string())?;
        require!(report.losses().next().is_none(), "recovery has left damage: {report:?}");
        Ok(())
    }

    pub(super) fn check(&mut self, process: &mut Process) -> Verdict {
        let (mut offset, may_write) = (self.log.start_offset(), process.random.u8(..8) == 0);
        let mut expected = self.held.iter().filter(move |it| header(it).next_offset() > offset);
        while let Some(bytes) = process.read(&mut self.log, offset..Offset::MAX, may_write)? {
            for batch in batch::batches(&bytes) {
                let batch = batch.map_err(|error| format!("at offset {offset}: {error}"))?;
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
