//! Settings that are fine alone, but idle or impossible together.

use std::time::Duration;

use anyhow::{Result, ensure};
use ringlog_format::units::{self, GIB, MIB};

use super::{Acks, Arrivals, Burst, Driver, Keys, MAX_CLIENTS, PayloadSplit, Workload};

/// The checker keeps a few words for each producer, partition and subscription.
const MAX_CHECKED_STREAMS: u64 = 8_000_000;
/// The pool of random payloads is held in memory.
const MAX_POOL_BYTES: u64 = GIB;

/// An automatic warm-up takes at least four periods, and about a minute at most.
const MAX_SETTLING_PERIOD: Duration = Duration::from_secs(15);

/// The default of `max.request.size`.
const DEFAULT_REQUEST_BYTES: u64 = MIB;

/// The default of `transaction.timeout.ms`.
const DEFAULT_TRANSACTION_TIMEOUT_MS: u64 = 60_000;

impl Workload {
    /// Settings that were changed, but depend on another that is not in use.
    pub fn idle_settings(&self) -> impl Iterator<Item = &'static str> {
        let defaults = Self::default();
        [
            ("rate", self.rate != defaults.rate && self.only_consumes()),
            ("warmup", !self.settles && !self.warmup.is_zero() && self.only_consumes()),
            (
                "duration",
                self.duration != defaults.duration && self.count.is_some() && !self.only_consumes(),
            ),
            (
                "partitions-per-request",
                self.partitions_per_request != 1 && self.driver == Driver::Client,
            ),
            ("key-count", self.key_count != defaults.key_count && self.keys == Keys::None),
            (
                "zipf-exponent",
                self.zipf_exponent != defaults.zipf_exponent && self.keys != Keys::Zipf,
            ),
            ("abort-share", self.abort_share.is_some() && !self.is_transactional()),
            ("backlog-drain", self.backlog_drain != defaults.backlog_drain && self.backlog == 0),
            (
                "payload-split",
                self.payload_split != defaults.payload_split && self.payload_file.is_none(),
            ),
            (
                "record-size",
                self.record_size != defaults.record_size
                    && self.payload_file.is_some()
                    && self.payload_split == PayloadSplit::Lines,
            ),
            (
                "compressibility",
                self.compressibility != defaults.compressibility && self.payload_file.is_some(),
            ),
        ]
        .into_iter()
        .filter_map(|(name, is_idle)| is_idle.then_some(name))
    }

    /// Whether its counts are such as settings can give, which those in a damaged result need not be.
    pub fn is_plausible(&self) -> bool {
        const MOST: u32 = 1 << 24;
        let positive = [self.topics, self.partitions, self.topics_per_client.unwrap_or(1)];
        let any = [self.producers, self.consumers, self.groups, self.fan_out.unwrap_or(0)];
        positive.iter().all(|count| (1..=MOST).contains(count))
            && any.iter().all(|count| *count <= MOST)
            && u64::from(self.topics).checked_mul(self.clients_per_set()).is_some()
    }

    /// Refuses settings that are fine alone but impossible together.
    pub fn validate(&self) -> Result<()> {
        ensure!(
            self.topic.is_none() || self.topics == 1,
            "topic names a single topic, but topics is {}; leave one of them out",
            self.topics
        );
        ensure!(
            self.idempotence != Some(true) || self.acks == Acks::All,
            "idempotence needs acks=all; turn it off, or leave acks alone"
        );
        ensure!(
            !self.is_transactional() || self.is_idempotent(),
            "transactions need idempotence, and so acks=all"
        );
        let records = u64::from(self.transaction_size)
            .saturating_mul(u64::from(self.topic_sets()) * u64::from(self.producers));
        let filling_ms = self.rate.map_or(0, |rate| records.saturating_mul(1_000) / rate);
        ensure!(
            filling_ms
                < self
                    .producer_number("transaction.timeout.ms")
                    .unwrap_or(DEFAULT_TRANSACTION_TIMEOUT_MS),
            "at this rate a transaction takes {} to fill, which is longer than transaction.timeout.ms",
            units::duration(Duration::from_millis(filling_ms))
        );
        self.validate_schedule()?;
        ensure!(self.groups == 0 || self.consumers > 0, "groups need at least one consumer");
        ensure!(self.churn.is_zero() || self.groups > 0, "churn needs groups; add --groups 1");
        ensure!(
            self.backlog == 0 || self.subscriptions() > 0,
            "a backlog needs consumers to drain it"
        );
        ensure!(
            self.backlog == 0 || self.rate.is_some(),
            "a backlog needs a fixed rate: consumers might never catch up with producers that run flat out"
        );
        ensure!(
            self.clients() <= MAX_CLIENTS,
            "this workload has {} producers and consumers, and one generator runs at most {}; share it out with --worker",
            units::count(self.clients()),
            units::count(MAX_CLIENTS)
        );
        let factors =
            [self.topics, self.partitions, self.producers.max(1), self.subscriptions().max(1)];
        let streams = factors.into_iter().map(u64::from).fold(1, u64::saturating_mul);
        ensure!(
            streams <= MAX_CHECKED_STREAMS,
            "topics × partitions × producers × subscriptions is {}, and one generator checks at most {}",
            units::count(streams),
            units::count(MAX_CHECKED_STREAMS)
        );
        let pool_bytes = u64::from(self.payload_pool.unwrap_or(1)) * self.record_size.max_bytes;
        ensure!(
            pool_bytes <= MAX_POOL_BYTES,
            "payload-pool × record-size is {}, above the limit of {}",
            units::size(pool_bytes as f64),
            units::exact_size(MAX_POOL_BYTES)
        );
        // The client would cut batches down to it without a word, and refuse such records.
        let request_bytes =
            self.producer_number("max.request.size").unwrap_or(DEFAULT_REQUEST_BYTES);
        for (setting, bytes) in
            [("batch-size", self.batch_size), ("record-size", self.record_size.max_bytes)]
        {
            ensure!(
                bytes <= request_bytes,
                "{setting} {} does not fit in a request of {}; raise that with --producer-property \
                 max.request.size=BYTES, and the topic's limit with --topic-config max.message.bytes=BYTES",
                units::exact_size(bytes),
                units::exact_size(request_bytes)
            );
        }
        Ok(())
    }

    fn validate_schedule(&self) -> Result<()> {
        let shapes = [
            ("ramp-to", self.ramp_to.is_some()),
            ("burst", self.burst.is_some()),
            ("arrivals", self.arrivals != Arrivals::Even),
        ];
        for (name, _) in shapes.into_iter().filter(|(_, is_used)| *is_used) {
            ensure!(
                self.rate.is_some() || self.seeks_rate && name != "ramp-to",
                "{name} needs a fixed rate"
            );
            ensure!(!self.only_consumes(), "{name} needs producers");
        }
        ensure!(
            self.ramp_to.is_none() || self.count.is_none() && self.backlog == 0,
            "a ramp lasts for the duration, so it goes with neither count nor backlog"
        );
        ensure!(
            self.count.is_none() || self.backlog == 0,
            "count and backlog each decide when the run ends; give only one"
        );
        if let Some(Burst { period, .. }) = self.burst {
            ensure!(
                self.count.is_some() || self.duration.as_nanos().is_multiple_of(period.as_nanos()),
                "the duration must be a whole number of the burst's periods of {}",
                units::duration(period)
            );
            ensure!(
                !self.awaits_settling() || period <= MAX_SETTLING_PERIOD,
                "with bursts more than {} apart, give a fixed warmup",
                units::duration(MAX_SETTLING_PERIOD)
            );
        }
        if self.only_consumes() {
            ensure!(self.subscriptions() > 0, "there are neither producers nor consumers");
            ensure!(
                self.backlog == 0 && !self.seeks_rate && !self.is_transactional(),
                "a backlog, a sustainable rate and transactions need producers"
            );
        }
        Ok(())
    }
}
