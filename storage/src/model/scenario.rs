//! One seed's run: the actions, and what each must leave true.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use ringlog_protocol::batch::{self, BatchBuilder, Compression, Marker, ProducerStamp, Scratch};
use ringlog_protocol::{LeaderEpoch, Offset, ProducerEpoch};

use super::expected::{Expected, Item, Items, Part, Verdict, require};
use super::pick::pick;
use super::process::{Ending, Process, change_durability};
use crate::simulated::{Bug, Disk};
use crate::{
    AppendError, CleanupPolicy, CompactionJob, DeletionJob, Log, LogConfig, SyncJob, SyncOutcome,
    ValidatedBatch, inspect,
};

const STEPS: usize = 250;

enum Job {
    Sync(SyncJob),
    Synced(SyncOutcome),
    /// With the start offset that it makes durable.
    Deletion(DeletionJob, Offset),
    Compaction(Box<CompactionJob>),
}

#[derive(Default)]
pub(super) struct Producer {
    pub(super) epoch: i16,
    next_sequence: i32,
    /// Base offset, next offset and bytes of each batch acknowledged in this epoch.
    sent: Vec<(Offset, Offset, Vec<u8>)>,
}

impl Producer {
    pub(super) fn start_afresh(&mut self) {
        *self = Self { epoch: self.epoch + 1, ..Self::default() };
    }
}

pub(super) struct Scenario<'a> {
    pub(super) process: Process<'a>,
    dir: &'a Path,
    pub(super) random: Rng,
    pub(super) now_ms: i64,
    pub(super) log: Log,
    pub(super) scratch: Scratch,
    jobs: Vec<Job>,
    pub(super) producers: [Producer; 3],
    /// So many of the first producers write in transactions.
    pub(super) transactional_producers: usize,
    pub(super) expected: Expected,
}

pub(super) fn run(seed: u64, bug: Option<Bug>) -> Verdict {
    let disk = Disk::mount(seed, bug);
    let dir = &disk.root().join("log");
    let mut random = Rng::with_seed(seed);
    let policy = CleanupPolicy { delete: random.bool(), compact: random.bool() };
    let config = Arc::new(LogConfig {
        segment_bytes: random.choice([4_000, 6_000, 30_000]).unwrap(),
        segment_ms: random.choice([100, 100_000]).unwrap(),
        retention_ms: random.choice([None, Some(600)]).unwrap(),
        retention_bytes: random.choice([None, Some(20_000)]).unwrap(),
        cleanup_policy: policy,
        delete_retention_ms: random.i64(0..100),
        min_cleanable_dirty_ratio: 0.0,
        compression: random.choice([None, None, Some(Compression::Snappy)]).unwrap(),
        ..LogConfig::default()
    });
    let now_ms = 1000;
    let process = Process::new(&disk, seed, random.u8(..6) > 0);
    let mut log = process.open(dir, config, now_ms).unwrap();
    change_durability(&mut log, &mut random);
    let mut scenario = Scenario {
        process,
        dir,
        now_ms,
        log,
        scratch: Scratch::new(),
        jobs: Vec::new(),
        producers: Default::default(),
        transactional_producers: random.choice([0, 2, 3]).unwrap(),
        expected: Expected { is_compacted: policy.compact, ..Expected::default() },
        random,
    };
    (0..STEPS).try_for_each(|step| scenario.step().map_err(|why| format!("step {step}: {why}")))
}

impl Scenario<'_> {
    fn step(&mut self) -> Verdict {
        self.now_ms += self.random.i64(0..20);
        let number = self.random.u32(..1000);
        if self.transactional_producers > 0 {
            self.raise_high_watermark();
        }
        match self.random.u8(..100) {
            0..12 if self.transactional_producers > 0 => self.end_transaction()?,
            0..30 => self.append()?,
            30..34 => self.resend()?,
            34..38 => self.jobs.extend(self.log.begin_sync().map(Job::Sync)),
            38..45 => self.jobs.extend(self.log.begin_checkpoint().map(Job::Sync)),
            45..50 => {
                // The smaller map holds fewer keys than there are.
                let memory_bytes = if self.random.bool() { 0 } else { 1 << 20 };
                let job = self.log.begin_compaction(memory_bytes, self.now_ms);
                self.jobs.extend(job.map(|job| Job::Compaction(Box::new(job))));
            }
            50..74 => self.advance_a_job()?,
            74..78 => self.process.settle_if_sound(&mut self.log)?,
            78 => change_durability(&mut self.log, &mut self.random),
            79 => self.restart(Ending::Reopen)?,
            80..83 => self.enforce_retention()?,
            83 => self.delete_records(),
            84 => self.truncate()?,
            85..89 => drop(self.check()?),
            89..92 => self.process.disk.faults(|faults| faults.dies_after = Some(number % 25)),
            92 => self.process.disk.faults(|faults| faults.free_bytes = Some(number as usize)),
            93..96 => self.process.disk.faults(|faults| faults.free_bytes = None),
            96 => self.process.disk.faults(|faults| faults.next_sync_fails = true),
            97 => _ = self.log.roll_if_old(self.now_ms),
            _ => self.crash()?,
        }
        self.process.tend(vec![&mut self.log]);
        let expected = &mut self.expected;
        expected.durable_end_offset = expected.durable_end_offset.max(self.log.synced_offset());
        if self.process.is_dead() || self.log.is_poisoned() && number < 100 {
            self.crash()?;
        } else if self.log.is_poisoned() && number < 200 {
            self.restart(Ending::Reopen)?;
        }
        Ok(())
    }

    /// Whether the disk gives the log a reason to refuse a write.
    pub(super) fn is_troubled(&self) -> bool {
        self.log.is_poisoned() || self.process.is_troubled()
    }

    fn new_batch(&mut self, producer: Option<usize>) -> (Vec<u8>, Vec<Item>) {
        let random = &mut self.random;
        let mut builder = BatchBuilder::new();
        let mut items = Vec::new();
        let mut part = Part::Plain;
        if let Some(id) = producer.filter(|&id| id < self.transactional_producers) {
            builder.set_transactional();
            part = Part::Transactional { producer_id: id as i64 };
        }
        for number in 0..random.usize(1..5) {
            let length =
                if number == 0 && random.u8(..25) == 0 { 2500 } else { random.usize(..20) };
            let value = (random.u8(..6) > 0).then(|| (0..length).map(|_| random.u8(..)).collect());
            let timestamp = self.now_ms - random.i64(0..50);
            let item = Item { key: random.u8(..16), value, timestamp, part };
            builder.push(timestamp, Some(&[item.key]), item.value.as_deref(), []);
            items.push(item);
        }
        let stamp = producer.map_or(ProducerStamp::NONE, |id| {
            let Producer { epoch, next_sequence, .. } = &mut self.producers[id];
            let stamp = ProducerStamp {
                id: id as i64,
                epoch: ProducerEpoch(*epoch),
                base_sequence: *next_sequence,
            };
            *next_sequence += items.len() as i32;
            stamp
        });
        let codec =
            random.choice([Compression::None, Compression::None, Compression::Lz4]).unwrap();
        (builder.finish(codec, stamp, &mut self.scratch), items)
    }

    fn validated(&self, batch: &[u8]) -> ValidatedBatch {
        let (bytes, scratch) = (batch.to_vec().into(), &mut Scratch::new());
        ValidatedBatch::from_producer(bytes, self.log.config(), self.now_ms, scratch)
    }

    fn append(&mut self) -> Verdict {
        let producer = Some(self.random.usize(..6)).filter(|&id| id < self.producers.len());
        let (payloads, items): (Vec<_>, Vec<_>) =
            (0..self.random.usize(1..5)).map(|_| self.new_batch(producer)).unzip();
        let mut results = Vec::new();
        let batches: Vec<_> = payloads.iter().map(|payload| self.validated(payload)).collect();
        self.log.append(
            &mut self.process.workspace,
            &batches,
            LeaderEpoch(0),
            self.now_ms,
            &mut results,
        );

        let mut failed = false;
        for ((payload, items), result) in payloads.into_iter().zip(items).zip(results) {
            match result {
                Ok(appended) => {
                    let offsets = appended.base_offset..appended.next_offset;
                    require!(offsets.start == self.expected.end_offset, "appended at {offsets:?}");
                    require!(!failed || producer.is_none(), "{offsets:?} overtook a failed batch");
                    self.expected.end_offset += items.len() as i64;
                    self.expected
                        .items
                        .extend((offsets.start.0..offsets.end.0).map(Offset).zip(items));
                    if let Some(id) = producer {
                        self.producers[id].sent.push((offsets.start, offsets.end, payload));
                    }
                }
                Err(error) => {
                    let is_explained = match error {
                        AppendError::Storage(_) => self.is_troubled(),
                        AppendError::OutOfOrderSequence { .. } => failed,
                        // A fault has made the producer start afresh before its marker came.
                        AppendError::TransactionIsOpen { producer_id }
                        | AppendError::MarkerIsMissing { producer_id } => {
                            let epoch = self.producers[producer_id as usize].epoch;
                            !self.log.has_open_transaction(producer_id, ProducerEpoch(epoch))
                        }
                        _ => false,
                    };
                    require!(is_explained, "an append failed: {error}");
                    self.expected.refused.extend(items);
                    failed = true;
                }
            }
        }
        if let Some(id) = producer.filter(|_| failed) {
            self.producers[id].start_afresh();
        }
        require!(self.log.end_offset() == self.expected.end_offset, "the end has moved wrongly");
        Ok(())
    }

    fn resend(&mut self) -> Verdict {
        // Rebuilt from a compacted log, a producer is sure to have only its last batch.
        let back = if self.expected.is_compacted { 0 } else { self.random.usize(..5) };
        let sent = self.producers[self.random.usize(..3)].sent.iter().nth_back(back);
        let Some((base_offset, _, payload)) = sent else { return Ok(()) };
        if *base_offset < self.log.start_offset() || self.log.is_poisoned() {
            return Ok(());
        }
        let mut results = Vec::new();
        let batch = self.validated(payload);
        self.log.append(
            &mut self.process.workspace,
            &[batch],
            LeaderEpoch(0),
            self.now_ms,
            &mut results,
        );
        let is_recognised = matches!(results[0], Ok(first) if first.base_offset == *base_offset);
        require!(is_recognised, "a repeat of offset {base_offset} gave {results:?}");
        Ok(())
    }

    fn advance_a_job(&mut self) -> Verdict {
        if self.jobs.is_empty() {
            return Ok(());
        }
        let sync_was_to_fail = self.process.disk.faults(|faults| faults.next_sync_fails);
        let result = match self.jobs.swap_remove(self.random.usize(..self.jobs.len())) {
            Job::Sync(job) => {
                self.jobs.push(Job::Synced(job.run()));
                Ok(())
            }
            // What went wrong may have been long ago; the log's promises are what is checked.
            Job::Synced(outcome) => self.log.finish_sync(outcome).or(Ok(())),
            Job::Deletion(job, offset) => job.run().map(|()| {
                self.expected.durable_start_offset = self.expected.durable_start_offset.max(offset);
            }),
            Job::Compaction(job) => {
                let outcome = job.run(&mut |_| ControlFlow::Continue(()));
                let next = self.log.finish_compaction(&mut self.process.workspace, outcome);
                next.map(|job| self.jobs.extend(job.map(|job| Job::Compaction(Box::new(job)))))
            }
        };
        require!(result.is_ok() || sync_was_to_fail || self.is_troubled(), "a job: {result:?}");
        Ok(())
    }

    fn enforce_retention(&mut self) -> Verdict {
        let found = self.check()?;
        let job = self.log.enforce_retention(&mut self.process.workspace, self.now_ms);
        let (config, start_offset) = (self.log.config(), self.log.start_offset());
        let is_by_size = config.retention_bytes.is_some_and(|limit| self.log.size_bytes() >= limit);
        for (offset, item) in found.range(..start_offset) {
            let is_old = config.retention_ms.is_some_and(|ms| self.now_ms - item.timestamp > ms);
            let was_due = config.cleanup_policy.delete && (is_old || is_by_size);
            // Size retention may take old segments that age retention then leaves below the limit.
            let may_be_both = config.retention_ms.is_some() && config.retention_bytes.is_some();
            require!(was_due || may_be_both, "retention took offset {offset} early");
        }
        self.expected.start_offset = start_offset;
        self.jobs.extend(job.ok().flatten().map(|job| Job::Deletion(job, start_offset)));
        Ok(())
    }

    fn delete_records(&mut self) {
        let (start_offset, end_offset) = (self.log.start_offset(), self.log.end_offset());
        let offset = pick(&mut self.random, start_offset..=end_offset + 20).min(end_offset);
        if let Ok(job) = self.log.delete_records_before(&mut self.process.workspace, offset) {
            self.expected.start_offset = offset;
            self.jobs.push(Job::Deletion(job, offset));
        }
    }

    fn truncate(&mut self) -> Verdict {
        while !self.jobs.is_empty() {
            self.advance_a_job()?;
        }
        let found = self.check()?;
        let offset = pick(&mut self.random, self.log.start_offset()..=self.log.end_offset());
        // The batch that holds the offset goes whole, and has four records at most.
        let kept_end_offset =
            found.range(..offset - 3).next_back().map_or(Offset(0), |(&last, _)| last + 1);
        if self.log.truncate(&mut self.process.workspace, offset).is_err() {
            self.expected.durable_end_offset =
                self.expected.durable_end_offset.min(kept_end_offset);
            return self.restart(Ending::PowerCut);
        }
        let end_offset = self.log.end_offset();
        require!((kept_end_offset..=offset).contains(&end_offset), "cut to {end_offset}");
        self.forget_from(end_offset);
        self.check().map(drop)
    }

    fn forget_from(&mut self, end_offset: Offset) {
        self.expected.end_at(end_offset);
        for producer in &mut self.producers {
            if producer.sent.last().is_some_and(|(_, next_offset, _)| *next_offset > end_offset) {
                producer.start_afresh();
            }
        }
    }

    fn crash(&mut self) -> Verdict {
        let ending = self.process.some_death();
        self.restart(ending)
    }

    fn restart(&mut self, ending: Ending) -> Verdict {
        self.jobs.clear();
        let (stored_offset, mut had_checkpoint) = (self.log.stored_offset(), true);
        let look = || had_checkpoint &= self.dir.join("ringlog.checkpoint").exists();
        let (mut logs, ending) =
            self.process.restart(vec![&mut self.log], (ending, self.now_ms), look)?;
        self.log = logs.remove(0);
        let power_was_cut = ending == Ending::PowerCut;
        let holes = self.log.holes();
        let is_tail = holes.first().is_none_or(|hole| hole.start == self.log.end_offset());
        require!(is_tail, "a crash has left the holes {holes:?}");
        require!(holes.is_empty() || power_was_cut, "a kill has lost {holes:?}");
        self.log.forget_holes().map_err(|error| error.to_string())?;

        let (start_offset, end_offset) = (self.log.start_offset(), self.log.end_offset());
        let found = self.read_all(false)?;
        let expected = &mut self.expected;
        let (least_start, least_end) = match ending {
            Ending::PowerCut => (expected.durable_start_offset, expected.durable_end_offset),
            Ending::Kill => (expected.start_offset, stored_offset.max(expected.durable_end_offset)),
            Ending::Reopen => (expected.start_offset, expected.end_offset),
        };
        let allowed_start = least_start..=expected.start_offset;
        require!(allowed_start.contains(&start_offset), "the log starts at {start_offset}");
        require!(end_offset >= least_end, "the log ends at {end_offset}, before {least_end}");
        for (offset, item) in found.range(expected.end_offset..) {
            require!(expected.refused.contains(item), "offset {offset} was never written");
            expected.items.insert(*offset, item.clone());
        }
        expected.start_offset = start_offset;
        if power_was_cut && !had_checkpoint && expected.is_compacted {
            // Here unsynced writes that are lost cannot be told from a gap that compaction left.
            let unsynced = expected.items.split_off(&least_end).into_iter();
            let may_be_left = |offset: Offset| offset < start_offset || found.contains_key(&offset);
            expected.items.extend(unsynced.filter(|(offset, _)| may_be_left(*offset)));
            self.producers.iter_mut().for_each(Producer::start_afresh);
        }
        if start_offset > least_end {
            // The start was durable, but the records before it may not have been.
            self.producers.iter_mut().for_each(Producer::start_afresh);
        }
        self.forget_from(end_offset);
        self.check()?;
        let report = inspect::verify(self.dir, &mut |_, _, _| {}).map_err(|e| e.to_string())?;
        require!(report.losses().next().is_none(), "recovery has left damage: {report:?}");
        Ok(())
    }

    /// Reads as a consumer would, in fetches of random sizes if it `may_write` the tail.
    fn read_all(&mut self, may_write: bool) -> Verdict<Items> {
        let (mut found, mut offset) = (Items::new(), self.log.start_offset());
        loop {
            let read = self.process.read(&mut self.log, offset..Offset::MAX, may_write)?;
            let Some(bytes) = read else { return Ok(found) };
            let mut batches = batch::batches(&bytes);
            for batch in batches.by_ref() {
                let batch = batch.and_then(|batch| batch.verify_checksum().map(|()| batch));
                let batch = batch.map_err(|error| format!("at offset {offset}: {error}"))?;
                require!(batch.header().last_offset() >= offset, "a read at {offset} went back");
                for record in batch.records(&mut self.scratch).unwrap().map(Result::unwrap) {
                    let (key, value) = (record.key.unwrap()[0], record.value.map(Vec::from));
                    let part = match batch.header() {
                        it if it.is_transactional() => {
                            Part::Transactional { producer_id: it.producer_id() }
                        }
                        _ => Part::Plain,
                    };
                    let item = match Marker::parse(&batch) {
                        Some(marker) => Item::of_marker(marker, record.timestamp),
                        None => Item { key, value, timestamp: record.timestamp, part },
                    };
                    found.extend((record.offset >= offset).then_some((record.offset, item)));
                }
                offset = batch.header().next_offset();
            }
            require!(batches.remainder().is_empty(), "a read ends inside the batch at {offset}");
        }
    }

    fn check(&mut self) -> Verdict<Items> {
        if self.process.is_dead() {
            self.crash()?;
        }
        let may_write = self.log.flushed_offset() == self.log.end_offset() || self.random.bool();
        let found = self.read_all(may_write)?;
        self.expected.compare(&found)?;
        self.check_isolation(&found, may_write)?;
        if !may_write || !self.process.is_immortal() {
            return Ok(found);
        }

        let timestamp = self.random.i64(900..=self.now_ms);
        let highest = found.values().map(|item| item.timestamp).max().unwrap_or(0);
        let by_time = self.log.find_by_time(&mut self.process.workspace, timestamp);
        let by_highest = self.log.find_max_timestamp(&mut self.process.workspace);
        for (lookup, timestamp) in [(by_time, timestamp), (by_highest, highest)] {
            let mut lookup = lookup.map_err(|e| e.to_string())?;
            if self.random.bool() {
                self.log.search_page_cache(&mut lookup);
            }
            let answer = lookup.run().and_then(|step| step.finish()).map_err(|e| e.to_string())?;
            let answer = answer.map(|record| (record.offset, record.timestamp));
            let first = found.iter().find(|(_, item)| item.timestamp >= timestamp);
            let first = first.map(|(offset, item)| (*offset, item.timestamp));
            require!(answer == first, "time {timestamp} gave {answer:?}, not {first:?}");
        }
        Ok(found)
    }
}
