//! TLS, as the client library and the nodes of a cluster meet it.

mod cluster;
mod listeners;
mod metrics;
mod mirror;
mod revocation;
mod stores;

use std::time::Duration;

use ringlog_client::runtime::block_on;
use ringlog_client::{
    Admin, AdminConfig, Consumer, ConsumerConfig, Error, NewTopic, Producer, ProducerConfig,
    ProducerRecord, Properties, TopicPartition,
};
use ringlog_testkit::certificates::{Authority, Identity};

use crate::support::*;

/// Not yet started. Its listener keeps the name by which the harness finds it, and speaks TLS.
fn secured(authority: &Authority, settings: &[(&str, &str)]) -> Broker {
    let mut broker = Broker::unstarted(&[
        ("listener.security.protocol.map", "PLAINTEXT:SSL"),
        ("ssl.keystore.type", "PEM"),
        ("ssl.truststore.location", &authority.truststore()),
    ]);
    let identity = authority.issue("broker", &[&broker.address().ip().to_string()]);
    broker.set("ssl.keystore.location", &authority.save("broker.pem", identity.both()));
    settings.iter().for_each(|(name, value)| broker.set(name, value));
    broker
}

fn serving(authority: &Authority, settings: &[(&str, &str)]) -> Broker {
    let mut broker = secured(authority, settings);
    broker.launch();
    broker
}

/// A client's view of a broker.
#[derive(Clone)]
struct TlsClient {
    address: String,
    settings: Vec<(String, String)>,
}

impl TlsClient {
    fn of(broker: &Broker, authority: &Authority) -> Self {
        Self { address: broker.address().to_string(), settings: Vec::new() }
            .with("security.protocol", "SSL")
            .with("ssl.truststore.location", &authority.truststore())
            .with("socket.connection.setup.timeout.ms", &TIMEOUT.as_millis().to_string())
    }

    fn with(&self, name: &str, value: &str) -> Self {
        let mut changed = self.clone();
        changed.settings.push((name.to_owned(), value.to_owned()));
        changed
    }

    fn with_identity(&self, identity: &Identity) -> Self {
        self.with("ssl.keystore.key", &identity.key)
            .with("ssl.keystore.certificate.chain", &identity.certificate)
    }

    fn properties(&self) -> Properties {
        self.settings.iter().cloned().collect()
    }

    fn administer<T>(&self, work: impl AsyncFnOnce(Admin) -> Result<T, Error>) -> Result<T, Error> {
        let config = AdminConfig::new(&self.address)?.set_all(&self.properties())?.clone();
        block_on(async { work(Admin::connect(config).await?).await }).unwrap()
    }

    fn connect(&self) -> Result<(), Error> {
        self.administer(async |_| Ok(()))
    }

    /// Expects to be turned away for good, and returns why.
    #[track_caller]
    fn refusal(&self) -> String {
        match self.connect() {
            Err(Error::Authentication(reason)) => reason,
            other => panic!("{other:?}"),
        }
    }

    fn create(&self, topic: &NewTopic) -> Result<(), Error> {
        self.administer(async |admin| admin.create_topic(topic).await)
    }

    fn produce(&self, topic: &str, partition: i32, values: &[Vec<u8>]) {
        let mut config = ProducerConfig::new(&self.address).unwrap();
        config.set_all(&self.properties()).unwrap();
        let is_transactional = self.properties().get("transactional.id").is_some();
        let produce = async {
            let producer = Producer::connect(config).await?;
            if is_transactional {
                producer.begin_transaction()?;
            }
            for value in values {
                producer.send(ProducerRecord::new(topic, &value[..]).partition(partition)).await?;
            }
            if is_transactional {
                producer.commit_transaction().await?;
            }
            producer.close().await
        };
        block_on(produce).unwrap().unwrap();
    }

    fn consume(&self, topic: &str, partition: i32, count: usize) -> Vec<Vec<u8>> {
        let mut config = ConsumerConfig::new(&self.address).unwrap();
        config.set_all(&self.properties()).unwrap().set("auto.offset.reset", "earliest").unwrap();
        config.set("isolation.level", "read_committed").unwrap();
        let consume = async {
            let (mut consumer, mut values) = (Consumer::connect(config).await?, Vec::new());
            consumer.assign([TopicPartition::new(topic, partition)])?;
            while values.len() < count {
                let records = consumer.poll(Duration::from_millis(100)).await?;
                values.extend(records.iter().map(|record| record.value().unwrap().to_vec()));
            }
            Ok::<_, Error>(values)
        };
        block_on(ringlog_client::runtime::timeout(TIMEOUT, consume)).unwrap().unwrap().unwrap()
    }
}

fn random_values(sizes: impl IntoIterator<Item = usize>) -> Vec<Vec<u8>> {
    (0..).zip(sizes).map(|(seed, size)| noise(seed, size)).collect()
}
