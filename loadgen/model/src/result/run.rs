//! The result of one run.

use ringlog_format::units;
use serde::{Deserialize, Serialize};

use super::{Durability, Findings, Latency, Tail, Usage};
use crate::workload::{Properties, Workload};

/// Below this share of a rate, the rate was not reached.
const KEPT_UP_SHARE: f64 = 0.95;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    /// When the warm-up began. Every other time counts from here.
    pub started_at_unix_ms: u64,
    pub workload: Workload,
    pub interrupted: bool,
    pub measured_seconds: f64,
    pub throughput: Throughput,
    pub sends: Sends,
    pub check: Findings,
    pub latency: Latencies<Latency>,
    pub generator: Generator,
    pub warnings: Vec<String>,
    pub backlog: Option<Backlog>,
    pub rebalances: Vec<Rebalance>,
    /// The names of the subscriptions, in the order of each interval's `lag`.
    pub subscriptions: Vec<String>,
    pub timeline: Vec<Interval>,
    /// Unset in results of the first release, and if nothing was produced.
    #[serde(default)]
    pub durability: Option<Durability>,
    /// Those of its topics' settings that bear on speed and durability, as the broker told them.
    #[serde(default)]
    pub topic_settings: Properties,
    /// Unset unless the brokers were watched.
    #[serde(default)]
    pub usage: Option<Usage>,
    #[serde(default)]
    pub tail: Tail,
    /// What the figures above were [pooled](Run::pool) from; empty if there was one round.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rounds: Vec<Run>,
    /// Why no more rounds could be run, if none could.
    #[serde(default)]
    pub error: Option<String>,
}

/// Over the measured time. Bytes are those of keys and values, before compression.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Throughput {
    pub produced_records_per_second: f64,
    pub produced_bytes_per_second: f64,
    pub consumed_records_per_second: f64,
    pub consumed_bytes_per_second: f64,
}

/// What became of every record that was due, warm-up included.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sends {
    pub acknowledged: u64,
    /// Refused by the broker or the client.
    pub failed: u64,
    pub timed_out: u64,
    /// Those of `timed_out` that were still waiting for the broker when the run gave up on it.
    #[serde(default)]
    pub abandoned: u64,
    /// Due, but still waiting behind earlier records when the run ended.
    pub unsent: u64,
    /// The batches that carried the acknowledged records.
    pub batches: u64,
    #[serde(default)]
    pub transactions_committed: u64,
    /// On purpose, or after a failure.
    #[serde(default)]
    pub transactions_aborted: u64,
    pub first_error: Option<String>,
}

/// One `T` for each latency that is kept, over the records due in the measured time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Latencies<T> {
    pub ack: T,
    pub end_to_end: T,
    pub ack_from_send: T,
    pub end_to_end_from_send: T,
    pub ack_from_write: T,
    /// From the due time until a send failed or timed out.
    pub failed: T,
    /// How late records were sent when nothing but the generator held them up.
    pub generator_delay: T,
    /// From the send until the record's batch was first written to a socket.
    #[serde(default)]
    pub client_delay: T,
}

impl<T> Latencies<T> {
    pub fn from_fn(mut make: impl FnMut() -> T) -> Self {
        Self {
            ack: make(),
            end_to_end: make(),
            ack_from_send: make(),
            end_to_end_from_send: make(),
            ack_from_write: make(),
            failed: make(),
            generator_delay: make(),
            client_delay: make(),
        }
    }

    /// In the order that [`Latencies::from_fn`] makes them.
    pub fn each(&self) -> [&T; 8] {
        let Self {
            ack,
            end_to_end,
            ack_from_send,
            end_to_end_from_send,
            ack_from_write,
            failed,
            generator_delay,
            client_delay,
        } = self;
        [
            ack,
            end_to_end,
            ack_from_send,
            end_to_end_from_send,
            ack_from_write,
            failed,
            generator_delay,
            client_delay,
        ]
    }

    /// Makes each latency from its counterparts in `parts`.
    pub fn combine<'a, U>(
        parts: &[&'a Latencies<U>],
        mut combine: impl FnMut(Vec<&'a U>) -> T,
    ) -> Self {
        let mut index = 0;
        Self::from_fn(|| {
            index += 1;
            combine(parts.iter().map(|part| part.each()[index - 1]).collect())
        })
    }
}

impl<T, E> Latencies<Result<T, E>> {
    pub fn transpose(self) -> Result<Latencies<T>, E> {
        Ok(Latencies {
            ack: self.ack?,
            end_to_end: self.end_to_end?,
            ack_from_send: self.ack_from_send?,
            end_to_end_from_send: self.end_to_end_from_send?,
            ack_from_write: self.ack_from_write?,
            failed: self.failed?,
            generator_delay: self.generator_delay?,
            client_delay: self.client_delay?,
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Generator {
    /// For each thread, the share of the measured time that it worked or waited for a CPU.
    pub thread_load: Vec<f64>,
    pub was_the_limit: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Backlog {
    /// Records that each subscription had waiting when its consumers resumed.
    pub records: u64,
    pub build_seconds: f64,
    /// Unset if the consumers never caught up.
    pub drain_seconds: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rebalance {
    pub group: String,
    pub at_seconds: f64,
    pub cause: Cause,
    /// From the first partition being given up until every partition had an owner again.
    pub pause_us: f64,
    /// False if the run ended first, so that the pause was at least this long.
    pub settled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    Join,
    Leave,
    /// Nothing that the generator did.
    Other,
}

/// What was completed in one stretch of the run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Interval {
    pub start_seconds: f64,
    pub seconds: f64,
    pub produced: u64,
    pub consumed: u64,
    pub failed: u64,
    /// For each subscription, records acknowledged but not yet read at the interval's end.
    pub lag: Vec<u64>,
    pub ack: Latency,
    pub end_to_end: Latency,
}

impl Run {
    /// Why this run counts as a failure, if it does.
    pub fn failure(&self) -> Option<String> {
        let Findings { lost, duplicated, reordered, corrupt, aborted, torn, unread, .. } =
            self.check;
        let unread = if self.interrupted { 0 } else { unread };
        let faults = [
            (lost, "lost"),
            (duplicated, "duplicated"),
            (reordered, "out of order"),
            (corrupt, "corrupt"),
            (aborted, "aborted, yet read"),
            (torn, "transactions partly visible"),
            (unread, "never read"),
        ];
        let faults: Vec<_> = faults
            .into_iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, fault)| format!("{} {fault}", units::count(count)))
            .collect();
        match &self.sends.first_error {
            _ if !faults.is_empty() => {
                Some(format!("records failed the check: {}", faults.join(", ")))
            }
            _ if self.sends.abandoned > 0 && !self.interrupted => Some(format!(
                "the broker stopped answering, with {} sends outstanding",
                units::count(self.sends.abandoned)
            )),
            Some(error) if self.sends.acknowledged == 0 && !self.interrupted => {
                Some(format!("no record was acknowledged: {error}"))
            }
            _ => self.error.clone(),
        }
    }

    /// What its acknowledgements promised, as far as is known, if it had any.
    pub fn promise(&self) -> Option<Durability> {
        let Workload { acks, replication_factor: replicas, producers, .. } = self.workload;
        let unknown = Durability { acks, replicas, min_in_sync: None, synced: None };
        (producers > 0).then(|| self.durability.unwrap_or(unknown))
    }

    /// Whether `reached` is less than `wanted`, both a second, by more than the odd record at the
    /// edges of a short, slow run.
    fn falls_short(&self, reached: f64, wanted: f64) -> bool {
        (wanted * KEPT_UP_SHARE - reached) * self.measured_seconds > 2.0
    }

    /// The records that fell due in each second of the measured time, if there was a schedule.
    /// Random gaps and bursts make that differ from the rate.
    pub fn offered_per_second(&self) -> Option<f64> {
        let due = [self.latency.ack.count, self.latency.failed.count, self.sends.unsent];
        let due: f64 = due.into_iter().map(|records| records as f64).sum();
        self.workload.mean_rate().map(|_| due / self.measured_seconds.max(1e-9))
    }

    /// Whether fewer records were acknowledged than a fixed rate asked for.
    pub fn producers_fell_behind(&self) -> bool {
        let wanted = self.offered_per_second().unwrap_or(0.0);
        self.falls_short(self.throughput.produced_records_per_second, wanted)
    }

    /// Whether the average subscription read fewer records than were acknowledged.
    pub fn consumers_fell_behind(&self) -> bool {
        !self.subscriptions.is_empty()
            && self.falls_short(self.read_per_second(), self.throughput.produced_records_per_second)
    }

    /// The records that the average subscription read in a second.
    pub fn read_per_second(&self) -> f64 {
        self.throughput.consumed_records_per_second / self.subscriptions.len().max(1) as f64
    }

    /// Whether the whole load came through in the measured time, and within a p99.
    pub fn holds(&self, p99_us: Option<f64>) -> bool {
        let latency = self.headline_latency();
        self.failure().is_none()
            && !self.interrupted
            && self.sends.unacknowledged() == 0
            && !self.producers_fell_behind()
            && !self.consumers_fell_behind()
            && p99_us.is_none_or(|most| latency.count > 0 && latency.p99_us <= most)
    }

    /// Those acknowledged in the measured time, or those read in it if none were produced.
    pub fn measured_records(&self) -> f64 {
        self.measured_seconds
            * match self.workload.producers {
                0 => self.throughput.consumed_records_per_second,
                _ => self.throughput.produced_records_per_second,
            }
    }

    /// The bytes of those records.
    pub fn measured_bytes_per_second(&self) -> f64 {
        match self.workload.producers {
            0 => self.throughput.consumed_bytes_per_second,
            _ => self.throughput.produced_bytes_per_second,
        }
    }

    pub fn records_per_cpu_second(&self) -> Option<f64> {
        self.usage.as_ref()?.records_per_cpu_second
    }

    /// The furthest that any subscription was behind at the end of an interval.
    pub fn highest_lag(&self) -> u64 {
        self.timeline.iter().flat_map(|interval| &interval.lag).copied().max().unwrap_or(0)
    }

    /// The latency that a user of this workload waits for.
    pub fn headline_latency(&self) -> &Latency {
        if self.subscriptions.is_empty() { &self.latency.ack } else { &self.latency.end_to_end }
    }
}

impl Sends {
    pub fn add(&mut self, other: &Self) {
        self.acknowledged = self.acknowledged.saturating_add(other.acknowledged);
        self.failed = self.failed.saturating_add(other.failed);
        self.timed_out = self.timed_out.saturating_add(other.timed_out);
        self.abandoned = self.abandoned.saturating_add(other.abandoned);
        self.unsent = self.unsent.saturating_add(other.unsent);
        self.batches = self.batches.saturating_add(other.batches);
        self.transactions_committed =
            self.transactions_committed.saturating_add(other.transactions_committed);
        self.transactions_aborted =
            self.transactions_aborted.saturating_add(other.transactions_aborted);
        self.first_error = self.first_error.take().or_else(|| other.first_error.clone());
    }

    pub fn unacknowledged(&self) -> u64 {
        self.failed.saturating_add(self.timed_out).saturating_add(self.unsent)
    }

    /// The share of the records given to the client that failed or timed out.
    pub fn failed_share(&self) -> f64 {
        let failed = self.failed as f64 + self.timed_out as f64;
        failed / (failed + self.acknowledged as f64).max(1.0)
    }

    pub fn records_per_batch(&self) -> f64 {
        self.acknowledged as f64 / self.batches.max(1) as f64
    }
}
