//! One worker's counters and histograms. Latencies count towards the result if their record was
//! *due* after the warm-up, however late it completed; throughput and the timeline count what was
//! *completed*, when it was.

use std::ops::Range;

use hdrhistogram::serialization::{Deserializer, Serializer, V2Serializer};

use crate::slowest::{Place, Slow, Slowest};
use ringlog_loadgen_model::result::{Histogram, Latencies, Sends, new_histogram};
use ringlog_loadgen_model::workload::Workload;

/// A client that is free to write a batch does so within this time.
const WRITE_TIME_NS: u64 = 1_000_000;
/// A tick that is later than this was held up.
const LATE_TICK_NS: u64 = 1_000_000;

/// Running totals, warm-up included.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counts {
    pub acknowledged: u64,
    pub failed: u64,
    /// First deliveries, for each subscription.
    pub consumed: Vec<u64>,
    /// How many batches were timed, and the sum of the logarithms of their latencies.
    pub timed: u64,
    pub log_latency: f64,
}

impl Counts {
    pub fn new(workload: &Workload) -> Self {
        Self { consumed: vec![0; workload.subscriptions() as usize], ..Self::default() }
    }

    pub fn add(&mut self, other: &Self) {
        self.acknowledged += other.acknowledged;
        self.failed += other.failed;
        self.timed += other.timed;
        self.log_latency += other.log_latency;
        self.consumed.iter_mut().zip(&other.consumed).for_each(|(sum, term)| *sum += term);
    }

    pub fn total_consumed(&self) -> u64 {
        self.consumed.iter().sum()
    }

    /// For each subscription. A record may be read before its acknowledgement arrives.
    pub fn lags(&self) -> impl Iterator<Item = u64> {
        self.consumed.iter().map(|consumed| self.acknowledged.saturating_sub(*consumed))
    }

    pub fn highest_lag(&self) -> u64 {
        self.lags().max().unwrap_or(0)
    }
}

/// An interval's histogram in a few kilobytes. It is made in microseconds, so as not to disturb the run.
pub struct EncodedHistogram {
    bytes: Vec<u8>,
    pub p99_ns: u64,
}

impl EncodedHistogram {
    fn take(histogram: &mut Histogram) -> Self {
        let mut bytes = Vec::new();
        V2Serializer::new().serialize(histogram, &mut bytes).expect("writing to memory succeeds");
        let p99_ns = if histogram.is_empty() { 0 } else { histogram.value_at_quantile(0.99) };
        histogram.reset();
        Self { bytes, p99_ns }
    }

    pub fn decode(&self) -> Histogram {
        Deserializer::new()
            .deserialize(&mut self.bytes.as_slice())
            .expect("it was encoded in this process")
    }
}

/// A worker's state at the end of an interval.
pub struct Sample {
    pub counts: Counts,
    pub ack: EncodedHistogram,
    pub end_to_end: EncodedHistogram,
}

/// Records and their bytes, completed in the measured time.
#[derive(Clone, Copy, Default)]
pub struct Volume {
    pub records: u64,
    pub bytes: u64,
}

impl Volume {
    fn add(&mut self, records: u64, bytes: u64) {
        self.records += records;
        self.bytes += bytes;
    }
}

/// The times and size of one record.
#[derive(Clone, Copy)]
pub struct Timing {
    pub due_ns: u64,
    pub sent_ns: u64,
    pub bytes: u32,
    /// How late it was sent with nothing but the generator holding it up, in microseconds.
    pub own_delay_us: u32,
}

/// What is known of a batch's way to the broker and back.
#[derive(Clone, Copy, Default)]
pub struct Flight {
    /// When it was first written to a socket.
    pub written_ns: Option<u64>,
    /// How long it lay stored before its producer asked for the commit.
    pub uncommitted_ns: u64,
}

impl Flight {
    pub fn written_at(written_ns: Option<u64>) -> Self {
        Self { written_ns, uncommitted_ns: 0 }
    }
}

pub struct Meter {
    pub counts: Counts,
    pub sends: Sends,
    pub produced: Volume,
    pub consumed: Volume,
    pub latencies: Latencies<Histogram>,
    pub slowest_acks: Slowest,
    pub slowest_deliveries: Slowest,
    /// When the thread should next wake for its tick. From then until it does, it is held up.
    pub tick_due_ns: u64,
    /// The latest time for which it was.
    held_up_ns: Range<u64>,
    /// Ended intervals that have not been published yet.
    pub samples: Vec<Sample>,
    /// Flat out a record is sent when it is due, and one histogram serves for both.
    is_paced: bool,
    /// The longest that a client keeps a record by its own choice. After that, it is waiting for the
    /// broker: for answers to earlier requests, or for a leader.
    client_wait_ns: u64,
    now_ns: u64,
    measured_ns: Range<u64>,
    interval_ns: u64,
    interval_end_ns: u64,
    interval_ack: Histogram,
    interval_end_to_end: Histogram,
}

impl Meter {
    pub fn new(workload: &Workload, interval_ns: u64) -> Self {
        Self {
            counts: Counts::new(workload),
            sends: Sends::default(),
            produced: Volume::default(),
            consumed: Volume::default(),
            latencies: Latencies::from_fn(new_histogram),
            slowest_acks: Slowest::default(),
            slowest_deliveries: Slowest::default(),
            tick_due_ns: u64::MAX,
            held_up_ns: 0..0,
            samples: Vec::new(),
            client_wait_ns: workload.linger.as_nanos() as u64 + WRITE_TIME_NS,
            is_paced: workload.rate.is_some(),
            now_ns: 0,
            measured_ns: 0..0,
            interval_ns,
            interval_end_ns: interval_ns,
            interval_ack: new_histogram(),
            interval_end_to_end: new_histogram(),
        }
    }

    /// Sets the time of the events that follow, and the measured time as it now stands.
    pub fn advance(&mut self, now_ns: u64, measured_ns: Range<u64>) {
        (self.now_ns, self.measured_ns) = (now_ns, measured_ns);
        if now_ns > self.tick_due_ns.saturating_add(LATE_TICK_NS) {
            self.held_up_ns = self.tick_due_ns..now_ns;
        }
        while now_ns >= self.interval_end_ns {
            self.end_interval();
        }
    }

    /// Completes the figures, after the last record.
    pub fn finish(&mut self) {
        self.end_interval();
        if !self.is_paced {
            self.latencies.ack_from_send = self.latencies.ack.clone();
            self.latencies.end_to_end_from_send = self.latencies.end_to_end.clone();
        }
    }

    fn end_interval(&mut self) {
        self.interval_end_ns += self.interval_ns;
        self.samples.push(Sample {
            counts: self.counts.clone(),
            ack: EncodedHistogram::take(&mut self.interval_ack),
            end_to_end: EncodedHistogram::take(&mut self.interval_end_to_end),
        });
    }

    fn since(&self, time_ns: u64) -> u64 {
        self.now_ns.saturating_sub(time_ns)
    }

    fn is_measured(&self, record: Timing) -> bool {
        record.due_ns >= self.measured_ns.start
    }

    /// Takes in a record of a schedule. `free_since_ns` is when the client last made its producer wait.
    pub fn sent(&mut self, record: &mut Timing, free_since_ns: u64) {
        let delay_ns = record.sent_ns - record.due_ns.max(free_since_ns);
        record.own_delay_us = u32::try_from(delay_ns / 1_000).unwrap_or(u32::MAX);
        if self.is_measured(*record) {
            self.latencies.generator_delay.saturating_record(delay_ns);
        }
    }

    /// Takes in the records of one batch, oldest first.
    pub fn acknowledged(
        &mut self,
        place: Place,
        batch: impl Iterator<Item = Timing>,
        flight: Flight,
    ) {
        self.acknowledged_alike(place, batch.map(|record| (record, 1)), flight);
    }

    /// The same, where each timing stands for so many records, and has the bytes of them all.
    pub fn acknowledged_alike(
        &mut self,
        place: Place,
        batch: impl Iterator<Item = (Timing, u64)>,
        Flight { written_ns, uncommitted_ns }: Flight,
    ) {
        let mut batch = batch.peekable();
        if let Some((oldest, _)) = batch.peek().copied() {
            let parts_ns = written_ns.map(|written_ns| {
                // Whatever waits for a thread that is held up is no fault of the client or the broker.
                let held_up_ns = |from: u64, to: u64| {
                    self.held_up_ns.end.min(to).saturating_sub(self.held_up_ns.start.max(from))
                };
                let own_ns = u64::from(oldest.own_delay_us) * 1_000
                    + held_up_ns(oldest.sent_ns, self.now_ns);
                let unwritten_ns = written_ns
                    .saturating_sub(oldest.sent_ns + held_up_ns(oldest.sent_ns, written_ns));
                [own_ns, unwritten_ns.min(self.client_wait_ns) + uncommitted_ns]
            });
            if let Some(slow) = self.time_batch(place, oldest) {
                self.slowest_acks.offer(Slow { parts_ns, ..slow });
            }
        }
        let (mut volume, mut measured) = (Volume::default(), 0);
        for (record, count) in batch {
            volume.add(count, record.bytes.into());
            let [from_due, from_send] = [record.due_ns, record.sent_ns].map(|at| self.since(at));
            self.interval_ack.saturating_record_n(from_due, count);
            if self.is_measured(record) {
                measured += count;
                self.latencies.ack.saturating_record_n(from_due, count);
                if let Some(written_ns) = written_ns {
                    let waited_ns = written_ns.saturating_sub(record.sent_ns);
                    self.latencies.client_delay.saturating_record_n(waited_ns, count);
                }
                if self.is_paced {
                    self.latencies.ack_from_send.saturating_record_n(from_send, count);
                }
            }
        }
        if let Some(written_ns) = written_ns.filter(|_| measured > 0) {
            self.latencies.ack_from_write.saturating_record_n(self.since(written_ns), measured);
        }
        self.counts.acknowledged += volume.records;
        self.sends.acknowledged += volume.records;
        self.sends.batches += 1;
        if self.measured_ns.contains(&self.now_ns) {
            self.produced.add(volume.records, volume.bytes);
        }
    }

    /// Notes the oldest record of a batch for the warm-up, and returns it if it is measured.
    fn time_batch(&mut self, place: Place, oldest: Timing) -> Option<Slow> {
        let (due_ns, latency_ns) = (oldest.due_ns, self.since(oldest.due_ns));
        self.counts.timed += 1;
        self.counts.log_latency += (latency_ns as f64).ln_1p();
        self.is_measured(oldest).then_some(Slow { latency_ns, due_ns, place, parts_ns: None })
    }

    pub fn failed(&mut self, record: Timing, is_timeout: bool, error: &dyn std::fmt::Display) {
        self.failed_alike(record, 1, is_timeout, error);
    }

    /// The same for `count` records that share their times.
    pub fn failed_alike(
        &mut self,
        record: Timing,
        count: u64,
        is_timeout: bool,
        error: &dyn std::fmt::Display,
    ) {
        self.counts.failed += count;
        *(if is_timeout { &mut self.sends.timed_out } else { &mut self.sends.failed }) += count;
        self.sends.first_error.get_or_insert_with(|| error.to_string());
        if self.is_measured(record) {
            self.latencies.failed.saturating_record_n(self.since(record.due_ns), count);
        }
    }

    pub fn delivered(&mut self, subscription: usize, record: Timing) {
        let [from_due, from_send] = [record.due_ns, record.sent_ns].map(|time| self.since(time));
        self.interval_end_to_end.saturating_record(from_due);
        if self.is_measured(record) {
            self.latencies.end_to_end.saturating_record(from_due);
            if self.is_paced {
                self.latencies.end_to_end_from_send.saturating_record(from_send);
            }
        }
        self.read(subscription, 1, record.bytes.into());
    }

    /// Takes in the oldest of the records that were [delivered](Self::delivered) together.
    pub fn delivered_together(&mut self, place: Place, oldest: Timing) {
        if let Some(slow) = self.time_batch(place, oldest) {
            self.slowest_deliveries.offer(slow);
        }
    }

    /// Counts records that a subscription has read, without timing them.
    pub fn read(&mut self, subscription: usize, records: u64, bytes: u64) {
        self.counts.consumed[subscription] += records;
        if self.measured_ns.contains(&self.now_ns) {
            self.consumed.add(records, bytes);
        }
    }
}
