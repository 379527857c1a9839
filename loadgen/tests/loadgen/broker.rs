//! A broker that the generator knows only by its address.

use std::sync::Mutex;

use ringlog_client::unstable::{Connection, ConnectionConfig};
use ringlog_client::{Admin, AdminConfig, Position, TopicPartition};
use ringlog_protocol::messages::metadata::MetadataRequest;
use ringlog_testkit::Proxy;
use tempfile::TempDir;

use crate::proxy::Tamper;

pub struct Broker {
    pub address: String,
    _proxy: Option<Proxy<Tamper>>,
    _broker: ringlog::Broker,
    _directory: TempDir,
}

impl Broker {
    pub fn start() -> Self {
        Self::with_settings(&[])
    }

    /// A broker whose clients go through a proxy, where `change` is a [`Tamper`].
    pub fn tampered(change: impl FnMut(&mut Vec<Vec<u8>>) -> bool + Send + 'static) -> Self {
        let proxy = Proxy::start([127, 0, 0, 1], Tamper(Mutex::new(Some(Box::new(change)))));
        let broker = Self::with_settings(&[("advertised.listeners", &proxy.listener())]);
        proxy.forward_to(broker.address.parse().ok());
        Self { address: proxy.address.to_string(), _proxy: Some(proxy), ..broker }
    }

    pub fn with_settings(extra: &[(&str, &str)]) -> Self {
        let directory = TempDir::new().unwrap();
        let settings = [
            ("listeners", "PLAINTEXT://127.0.0.1:0"),
            ("log.dirs", directory.path().to_str().unwrap()),
            ("shards", "1"),
        ];
        let config = ringlog::Config::from_settings(settings.iter().chain(extra).copied()).unwrap();
        let broker = ringlog::Broker::start(config).unwrap();
        let address = broker.address().to_string();
        Self { address, _proxy: None, _broker: broker, _directory: directory }
    }

    pub fn administer<T>(&self, work: impl AsyncFnOnce(Admin) -> T) -> T {
        let config = AdminConfig::new(&self.address).unwrap();
        ringlog_runtime::block_on(async { work(Admin::connect(config).await.unwrap()).await })
            .unwrap()
    }

    /// The sum of a topic's end offsets.
    pub fn records_in(&self, topic: &str) -> i64 {
        self.administer(async |admin| {
            let partitions = admin.describe_topic(topic).await.unwrap().partitions;
            let all = partitions.iter().map(|it| TopicPartition::new(topic, it.partition));
            admin.list_offsets(&Vec::from_iter(all), Position::End).await.unwrap().values().sum()
        })
    }

    pub fn topics(&self) -> Vec<String> {
        let ask = async {
            let connection = Connection::open(&self.address, &ConnectionConfig::default()).await?;
            connection.send(&MetadataRequest::default()).await
        };
        let topics = ringlog_runtime::block_on(ask).unwrap().unwrap().topics;
        topics.into_iter().filter_map(|topic| topic.name).collect()
    }
}
