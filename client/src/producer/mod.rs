//! The producer. A record passes through its serializer, the partitioner and the accumulator within
//! [`Producer::send`]; background tasks take it from there.

mod accumulator;
mod background;
mod batch;
mod broker_queue;
mod delivery;
mod partitioner;
mod queue;
mod record;
mod sender;
mod shared;
mod topics;
mod transaction;
mod transactional;

use std::cell::{Cell, RefCell};
use std::fmt;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use ringlog_protocol::ErrorCode;
use ringlog_protocol::batch::ProducerStamp;
use ringlog_runtime::sync::Notify;
use ringlog_runtime::{spawn, timeout_at, yield_now};

use self::accumulator::Accumulator;
use self::batch::Payload;
use self::broker_queue::Slot;
pub use self::delivery::{BatchReport, Delivery, RecordMetadata};
pub use self::record::{ProducerRecord, Serialize, SerializeError};
use self::shared::{Reporter, Shared};
use self::transaction::{Coordinator, TransactionManager};
use crate::ProducerConfig;
use crate::error::{Error, Result};
use crate::net::Cluster;
use crate::wakeup::Wakeup;

/// A caller that sends in a tight loop shares its thread with the senders, and must let them run.
/// This much is a few default batches, which then leave in one system call.
const BYTES_BETWEEN_YIELDS: usize = 64 << 10;

/// Sends records, in batches, to the leaders of their partitions.
///
/// By default each record is stored exactly once and in the order of the calls to
/// [`send`](Self::send) within its partition, also through lost connections and broker restarts.
/// The tasks of one executor can share a producer. If it is dropped, it goes on delivering for as
/// long as the executor runs, but only [`close`](Self::close) waits for that.
///
/// ```
/// use ringlog_client::{Producer, ProducerConfig, ProducerRecord, runtime};
/// # let data = tempfile::tempdir()?;
/// # let settings = [("listeners", "PLAINTEXT://127.0.0.1:0"), ("log.dirs", data.path().to_str().unwrap())];
/// # let broker = ringlog::Broker::start(ringlog::Config::from_settings(settings)?)?;
/// # let bootstrap_servers = &broker.address().to_string();
///
/// let mut config = ProducerConfig::new(bootstrap_servers)?;
/// config.set("linger.ms", "10")?.set("compression.type", "lz4")?;
///
/// runtime::block_on(async {
///     let producer = Producer::connect(config).await?;
///
///     // The first await puts the record in a batch. The second is optional.
///     let delivery = producer.send(ProducerRecord::new("orders", "2 lamps").key("ada")).await?;
///     assert_eq!(delivery.await?.offset, Some(0));
///
///     for quantity in 1..=1000_i32 {
///         producer.send(ProducerRecord::new("quantities", &quantity)).await?;
///     }
///     producer.close().await // Fails if any record did.
/// })??;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Producer {
    shared: Rc<Shared>,
    /// For the serializers of the key and the value.
    scratch: RefCell<(Vec<u8>, Vec<u8>)>,
    bytes_since_yield: Cell<usize>,
    time_blocked: Cell<Duration>,
}

/// Why a record cannot be taken yet.
enum WaitReason {
    UnknownTopicOrPartition,
    FullBuffer,
}

impl Producer {
    /// Connects to a bootstrap server. Fails without retrying if none can be reached.
    ///
    /// With a `transactional.id`, it also fences every earlier producer of that id, and waits for at
    /// most `max.block.ms` until the transaction that one left open has ended.
    pub async fn connect(config: ProducerConfig) -> Result<Self> {
        Self::start(config, None).await
    }

    /// Like [`connect`](Self::connect), and calls `report` once for each batch as it is acknowledged
    /// or fails for good. For a high rate of records that is cheaper than awaiting each.
    pub async fn connect_with_reports(
        config: ProducerConfig,
        report: impl FnMut(&BatchReport<'_>) + 'static,
    ) -> Result<Self> {
        Self::start(config, Some(Box::new(report))).await
    }

    async fn start(config: ProducerConfig, reporter: Option<Reporter>) -> Result<Self> {
        config.validate()?;
        let cluster = Cluster::connect(&config.client).await?;
        let config = Rc::new(config);
        let coordinator = match &config.transactional_id {
            Some(id) => Some(Coordinator::init(cluster.clone(), config.clone(), id).await?),
            None => None,
        };
        let producer = if let Some(coordinator) = &coordinator {
            coordinator.producer()
        } else if config.is_idempotent() {
            let ask = async || background::new_producer_id(&cluster).await;
            cluster.retry(config.client.connection.request_timeout, "a producer id", ask).await?
        } else {
            ProducerStamp::NONE
        };
        let mut accumulator = Accumulator::new(config.clone(), producer, reporter.is_some());
        if coordinator.as_ref().is_some_and(|coordinator| !coordinator.is_transaction_v2) {
            accumulator.require_adding_partitions();
        }
        let shared = Rc::new(Shared {
            accumulator: RefCell::new(accumulator),
            transactions: coordinator.map(TransactionManager::new),
            config,
            cluster,
            lookups: RefCell::default(),
            new_lookup: Wakeup::default(),
            lookup_done: Notify::new(),
            progress: Notify::new(),
            last_error: RefCell::default(),
            unflushed_failure: RefCell::default(),
            reporter: RefCell::new(reporter),
            is_dropped: Cell::new(false),
        });
        spawn(background::run(shared.clone()));
        Ok(Self {
            shared,
            scratch: RefCell::default(),
            bytes_since_yield: Cell::new(0),
            time_blocked: Cell::default(),
        })
    }

    /// Copies a record into a batch, and gives a future of its delivery.
    ///
    /// It waits, for at most `max.block.ms`, only to look up a new topic or for room in
    /// `buffer.memory`. If it fails, or is dropped before it returns, the record is not sent.
    #[inline]
    pub async fn send<K, V>(&self, record: ProducerRecord<'_, K, V>) -> Result<Delivery>
    where
        K: Serialize + ?Sized,
        V: Serialize + ?Sized,
    {
        if self.bytes_since_yield.get() >= BYTES_BETWEEN_YIELDS {
            self.bytes_since_yield.set(0);
            yield_now().await;
        }
        match self.try_send(&record)? {
            Ok(delivery) => Ok(delivery),
            // Boxed, so that the future of the usual case stays small.
            Err(reason) => Box::pin(self.send_after(reason, &record)).await,
        }
    }

    #[inline]
    fn try_send<K, V>(
        &self,
        record: &ProducerRecord<'_, K, V>,
    ) -> Result<Result<Delivery, WaitReason>>
    where
        K: Serialize + ?Sized,
        V: Serialize + ?Sized,
    {
        if let Some(transactions) = &self.shared.transactions {
            transactions.check_open()?;
        }
        let envelope = &record.envelope;
        let (key_scratch, value_scratch) = &mut *self.scratch.borrow_mut();
        let payload = Payload {
            timestamp_ms: match envelope.timestamp_ms {
                Some(..0) => return Err(Error::Usage("a timestamp cannot be negative".to_owned())),
                given => given.unwrap_or_else(now_ms),
            },
            key: serialize(record.key, key_scratch)?,
            value: serialize(record.value, value_scratch)?,
            headers: envelope.headers,
        };
        let accumulator = &mut *self.shared.accumulator.borrow_mut();
        let Some(topic) = accumulator.topics.find(envelope.topic) else {
            return Ok(Err(WaitReason::UnknownTopicOrPartition));
        };
        let partitioner = accumulator.topics.partitioner(topic);
        let partition = match envelope.partition {
            None => partitioner.choose(payload.key),
            Some(given) if (given as usize) < partitioner.partition_count() => given as usize,
            Some(_) => return Ok(Err(WaitReason::UnknownTopicOrPartition)),
        };
        let appended = accumulator.append(Slot { topic, partition }, &payload, envelope.token)?;
        let Some((delivery, size_bytes)) = appended else { return Ok(Err(WaitReason::FullBuffer)) };
        self.bytes_since_yield.set(self.bytes_since_yield.get() + size_bytes);
        Ok(Ok(delivery))
    }

    async fn send_after<K, V>(
        &self,
        mut reason: WaitReason,
        record: &ProducerRecord<'_, K, V>,
    ) -> Result<Delivery>
    where
        K: Serialize + ?Sized,
        V: Serialize + ?Sized,
    {
        let deadline = Instant::now() + self.shared.config.max_block.duration;
        let topic = record.envelope.topic;
        loop {
            match reason {
                WaitReason::FullBuffer => self.wait_for_room(deadline).await?,
                WaitReason::UnknownTopicOrPartition => {
                    let index = self.shared.look_up(topic, deadline).await?;
                    let count = self.count_partitions(index);
                    if let Some(given) =
                        record.envelope.partition.filter(|p| !(0..count).contains(p))
                    {
                        return Err(Error::broker(
                            format_args!("produce to partition {given} of topic {topic:?}"),
                            ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
                            Some(&format!("the topic has partitions 0 to {}", count - 1)),
                        ));
                    }
                }
            }
            match self.try_send(record)? {
                Ok(delivery) => return Ok(delivery),
                Err(next) => reason = next,
            }
        }
    }

    async fn wait_for_room(&self, deadline: Instant) -> Result<()> {
        let Shared { accumulator, config, progress, last_error, .. } = &*self.shared;
        accumulator.borrow_mut().end_linger(Instant::now());
        self.bytes_since_yield.set(0);
        let start = Instant::now();
        let is_woken = timeout_at(deadline, progress.notified()).await.is_ok();
        self.time_blocked.set(self.time_blocked.get() + start.elapsed());
        if is_woken && start < deadline {
            return Ok(());
        }
        let room = format_args!("room in buffer.memory ({} bytes)", config.buffer_bytes);
        Err(config.max_block.exceeded(room, last_error.borrow().clone()))
    }

    /// How long calls to [`send`](Self::send) have waited for room in `buffer.memory`, in all. It
    /// grows only while the brokers take records more slowly than they are sent.
    pub fn time_blocked(&self) -> Duration {
        self.time_blocked.get()
    }

    /// The number of partitions of a topic, which is looked up if the producer has not met it.
    pub async fn partition_count(&self, topic: &str) -> Result<i32> {
        Ok(self.count_partitions(self.find(topic).await?))
    }

    /// The partition that the next record with this key would go to. Sending a record there,
    /// by [naming](ProducerRecord::partition) it, moves the partitioner on as usual.
    #[inline]
    pub async fn partition_for(&self, topic: &str, key: Option<&[u8]>) -> Result<i32> {
        let index = self.find(topic).await?;
        Ok(self.shared.accumulator.borrow_mut().topics.partitioner(index).choose(key) as i32)
    }

    #[inline]
    async fn find(&self, topic: &str) -> Result<usize> {
        if let Some(index) = self.shared.accumulator.borrow_mut().topics.find(topic) {
            return Ok(index);
        }
        let deadline = Instant::now() + self.shared.config.max_block.duration;
        Box::pin(self.shared.look_up(topic, deadline)).await
    }

    fn count_partitions(&self, topic: usize) -> i32 {
        self.shared.accumulator.borrow_mut().topics.partitioner(topic).partition_count() as i32
    }

    /// Ends all lingering, and waits until every record sent so far is acknowledged or has failed.
    /// The error is the first failure of a delivery since the last flush.
    pub async fn flush(&self) -> Result<()> {
        self.shared.accumulator.borrow_mut().end_linger(Instant::now());
        let unfinished = self.shared.accumulator.borrow().unfinished();
        for delivery in unfinished {
            let _ = delivery.await;
        }
        self.shared.unflushed_failure.take().map_or(Ok(()), Err)
    }

    /// [Flushes](Self::flush), then closes the connections. An open transaction is aborted.
    pub async fn close(self) -> Result<()> {
        if self.has_undecided_transaction() {
            return self.abort_transaction().await;
        }
        self.flush().await
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.shared.accumulator.borrow_mut().end_linger(Instant::now());
        self.shared.is_dropped.set(true);
        self.shared.progress.notify();
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Producer").finish_non_exhaustive()
    }
}

#[inline]
fn serialize<'a, T: Serialize + ?Sized>(
    item: Option<&'a T>,
    scratch: &'a mut Vec<u8>,
) -> Result<Option<&'a [u8]>> {
    scratch.clear();
    let bytes = item.map(|item| item.serialize(scratch)).transpose();
    bytes.map_err(|cause| Error::Serialization(cause.into()))
}

fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_millis() as i64)
}
