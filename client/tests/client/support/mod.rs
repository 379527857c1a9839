//! A broker for one test, and short ways to make clients of it.

mod proxy;

use std::ops::Range;
use std::sync::LazyLock;
use std::time::Duration;

use proxy::Faults;
use ringlog::{Broker, Config};
use ringlog_client::{
    Admin, AdminConfig, Consumer, ConsumerConfig, NewTopic, Producer, ProducerConfig,
    ProducerRecord, Record, TopicPartition, runtime,
};
use ringlog_testkit::Proxy;
use ringlog_testkit::batches::now_ms;
use tempfile::TempDir;

/// Only a test that has hung waits this long.
pub const TIMEOUT: Duration = Duration::from_secs(90);
pub const MOMENT: Duration = Duration::from_millis(20);

pub type Settings<'a> = &'a [(&'a str, &'a str)];

pub fn run(test: impl Future<Output = ()>) {
    runtime::block_on(runtime::timeout(TIMEOUT, test)).unwrap().expect("the test hung");
}

/// Names differ between runs, since an outside broker remembers earlier ones.
pub fn unique_name() -> String {
    format!("test-{:x}", fastrand::u64(..))
}

pub struct TestEnv {
    pub address: String,
    pub broker: Option<Broker>,
    proxy: Option<Proxy<Faults>>,
    data: TempDir,
}

impl TestEnv {
    /// A new Ringlog, or the broker that `RINGLOG_CLIENT_TEST_BROKER` names.
    pub fn new() -> Self {
        if let Ok(address) = std::env::var("RINGLOG_CLIENT_TEST_BROKER") {
            return Self { address, broker: None, proxy: None, data: TempDir::new().unwrap() };
        }
        Self::with_settings(&[])
    }

    /// A new Ringlog with these settings.
    pub fn with_settings(settings: Settings<'_>) -> Self {
        let data = TempDir::new().unwrap();
        let broker = start_broker(&data, settings);
        Self { address: broker.address().to_string(), broker: Some(broker), proxy: None, data }
    }

    /// A new Ringlog that clients reach only through a proxy.
    pub fn behind_proxy() -> Self {
        let proxy = Proxy::start([127, 0, 0, 1], Faults::default());
        let (address, data) = (proxy.address.to_string(), TempDir::new().unwrap());
        let mut env = Self { address, broker: None, proxy: Some(proxy), data };
        env.restart();
        env
    }

    pub fn faults(&self) -> &Faults {
        &self.proxy().faults
    }

    fn proxy(&self) -> &Proxy<Faults> {
        self.proxy.as_ref().unwrap()
    }

    pub fn restart(&mut self) {
        self.stop();
        let advertised = format!("PLAINTEXT://{}", self.address);
        let broker = start_broker(&self.data, &[("advertised.listeners", &advertised)]);
        self.proxy().forward_to(Some(broker.address()));
        self.broker = Some(broker);
    }

    pub fn stop(&mut self) {
        self.proxy().forward_to(None);
        self.broker = None;
    }

    pub async fn admin(&self) -> Admin {
        Admin::connect(AdminConfig::new(&self.address).unwrap()).await.unwrap()
    }

    pub async fn topic(&self, partitions: i32) -> String {
        self.topic_with(partitions, &[]).await
    }

    pub async fn topic_with(&self, partitions: i32, settings: Settings<'_>) -> String {
        let name = unique_name();
        let topic = NewTopic::new(&name, partitions);
        let topic = settings.iter().fold(topic, |topic, (name, value)| topic.config(name, value));
        let admin = self.admin().await;
        admin.create_topic(&topic).await.unwrap();
        // Apache Kafka names leaders a moment before they are ready.
        let all = partitions_of(&name, partitions);
        admin.list_offsets(&all, ringlog_client::Position::End).await.unwrap();
        name
    }

    pub fn producer_config(&self, settings: Settings<'_>) -> ProducerConfig {
        let mut config = ProducerConfig::new(&self.address).unwrap();
        for (name, value) in [("retry.backoff.ms", "5")].iter().chain(settings) {
            config.set(name, value).unwrap();
        }
        config
    }

    pub async fn producer(&self, settings: Settings<'_>) -> Producer {
        Producer::connect(self.producer_config(settings)).await.unwrap()
    }

    pub async fn consumer(&self, settings: Settings<'_>) -> Consumer {
        let defaults = [
            ("auto.offset.reset", "earliest"),
            ("fetch.max.wait.ms", "50"),
            ("heartbeat.interval.ms", "50"),
            ("retry.backoff.ms", "5"),
        ];
        let mut config = ConsumerConfig::new(&self.address).unwrap();
        for (name, value) in defaults.iter().chain(settings) {
            config.set(name, value).unwrap();
        }
        Consumer::connect(config).await.unwrap()
    }

    /// A consumer at the beginning of the first `partitions` partitions.
    pub async fn reader(&self, topic: &str, partitions: i32) -> Consumer {
        let mut consumer = self.consumer(&[]).await;
        consumer.assign(partitions_of(topic, partitions)).unwrap();
        consumer
    }

    /// Writes each number to partition `number % partitions`, stamped by `stamp_of`.
    pub async fn fill(&self, topic: &str, partitions: i32, numbers: Range<i32>) {
        let producer = self.producer(&[]).await;
        for number in numbers {
            let record = ProducerRecord::new(topic, &number).partition(number % partitions);
            producer.send(record.timestamp_ms(stamp_of(number))).await.unwrap();
        }
        producer.close().await.unwrap();
    }
}

/// Recent enough that retention leaves the records alone.
pub fn stamp_of(number: i32) -> i64 {
    static START_MS: LazyLock<i64> = LazyLock::new(|| now_ms() - 3_600_000);
    *START_MS + i64::from(number) * 10
}

fn start_broker(data: &TempDir, extra: Settings<'_>) -> Broker {
    let mut settings = vec![
        ("listeners", "PLAINTEXT://127.0.0.1:0".to_owned()),
        ("log.dirs", data.path().to_str().unwrap().to_owned()),
        ("shards", "1".to_owned()),
        ("group.initial.rebalance.delay.ms", "0".to_owned()),
        ("offsets.topic.num.partitions", "1".to_owned()),
        ("transaction.state.log.num.partitions", "1".to_owned()),
    ];
    settings.extend(extra.iter().map(|&(name, value)| (name, value.to_owned())));
    Broker::start(Config::from_settings(settings).unwrap()).unwrap()
}

pub fn partitions_of(topic: &str, count: i32) -> Vec<TopicPartition> {
    (0..count).map(|partition| TopicPartition::new(topic, partition)).collect()
}

pub fn number(record: Record<'_>) -> i32 {
    i32::from_be_bytes(*record.value().unwrap().first_chunk().unwrap())
}

/// Polls until at least `count` records have come.
pub async fn read<T>(
    consumer: &mut Consumer,
    count: usize,
    mut keep: impl FnMut(Record<'_>) -> T,
) -> Vec<T> {
    let mut kept = Vec::new();
    while kept.len() < count {
        kept.extend(consumer.poll(TIMEOUT).await.unwrap().iter().map(&mut keep));
    }
    kept
}

pub async fn until(mut condition: impl AsyncFnMut() -> bool) {
    while !condition().await {
        runtime::sleep(MOMENT / 4).await;
    }
}

#[track_caller]
pub fn assert_mentions(error: &ringlog_client::Error, words: &[&str]) {
    let text = error.to_string();
    assert!(words.iter().all(|word| text.contains(word)), "{text:?} lacks one of {words:?}");
}
