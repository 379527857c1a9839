//! The admin client and the command line, in a cluster where one broker hears late of changes to topics.

use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI16};

use bytes::Bytes;
use ringlog_client::{Admin, AdminConfig, NewTopic, runtime};
use ringlog_protocol::ApiKey;
use ringlog_protocol::frame::{RequestHeader, SIZE_BYTES, decode_request, encode_response};
use ringlog_protocol::messages::create_topics::CreateTopicsRequest;
use ringlog_protocol::messages::metadata::{MetadataRequest, MetadataResponse};

use crate::support::*;

const TOPIC: &str = "late";

/// More than a client would use up by chance.
const STALE_ANSWERS: usize = 7;

/// What a broker says when it is asked about the topic.
#[derive(Default)]
struct Lag {
    stale_answers: Mutex<Vec<MetadataResponse>>,
    hangs: AtomicBool,
    has_hung: AtomicBool,
}

impl Interceptor for Lag {
    fn on_request(&self, key: ApiKey, frame: &mut Vec<u8>) -> Action {
        let request = Bytes::copy_from_slice(&frame[SIZE_BYTES..]);
        let is_about_topic = key == ApiKey::METADATA && {
            let topics = decode_request::<MetadataRequest>(&request).unwrap().topics;
            topics.iter().flatten().any(|topic| topic.name.as_deref() == Some(TOPIC))
        };
        if !is_about_topic {
            return Action::Forward;
        }
        self.has_hung.fetch_or(self.hangs.load(SeqCst), SeqCst);
        eventually("the broker stops hanging", || !self.hangs.load(SeqCst));
        let Some(stale) = self.stale_answers.lock().unwrap().pop() else { return Action::Forward };
        let (header, mut response) = (RequestHeader::decode(&request).unwrap(), Vec::new());
        encode_response(&mut response, header.correlation_id, header.api_version, &stale);
        Action::Respond(response)
    }
}

/// Clients reach node 3 through the proxy.
struct Site {
    cluster: Cluster,
    proxy: Proxy<Lag>,
}

impl Site {
    fn start() -> Self {
        let mut cluster = Cluster::unstarted(&[]);
        let proxy = Proxy::start(private_loopback_address(), Lag::default());
        cluster.node(3).set("advertised.listeners", &proxy.listener());
        cluster.launch(&VOTERS);
        proxy.forward_to(Some(cluster.node(3).address()));
        cluster.await_brokers(&VOTERS);
        Self { cluster, proxy }
    }

    /// Has node 3 go on describing the topic as it is now, and expects `change` to wait until that has ended.
    #[track_caller]
    fn assert_waits(&mut self, change: impl FnOnce(&Broker)) {
        let stale = self.cluster.connect(1).ask(&metadata_request(&[TOPIC]));
        self.assert_waits_past(stale, change);
    }

    #[track_caller]
    fn assert_waits_past(&mut self, stale: MetadataResponse, change: impl FnOnce(&Broker)) {
        let stale_answers = &self.proxy.faults.stale_answers;
        *stale_answers.lock().unwrap() = vec![stale; STALE_ANSWERS];
        change(self.cluster.node(1));
        assert_eq!(stale_answers.lock().unwrap().len(), 0, "node 3 is still behind");
    }
}

fn with_admin<T>(bootstrap: impl ToString, work: impl AsyncFnOnce(Admin) -> T) -> T {
    let config = AdminConfig::new(&bootstrap.to_string()).unwrap();
    runtime::block_on(async { work(Admin::connect(config).await.unwrap()).await }).unwrap()
}

fn create(broker: &Broker) -> ringlog_client::Result<()> {
    let topic = NewTopic::new(TOPIC, 3).default_replication_factor();
    with_admin(broker.address(), async |admin| admin.create_topic(&topic).await)
}

#[test]
fn creating_and_deleting_wait_for_a_broker_that_hears_late() {
    let mut site = Site::start();
    let view = |site: &Site| site.cluster.connect(1).ask(&metadata_request(&[TOPIC]));
    let unknown = view(&site);
    site.assert_waits(|broker| create(broker).unwrap());
    let first = view(&site);
    assert_eq!(first.topics[0].partitions[0].replica_nodes.len(), 3, "the cluster's default");

    site.assert_waits_past(unknown, |broker| {
        let code = create(broker).unwrap_err().code();
        assert_eq!(code, Some(ringlog_client::ErrorCode::TOPIC_ALREADY_EXISTS));
    });
    site.assert_waits(|broker| {
        with_admin(broker.address(), async |admin| admin.delete_topic(TOPIC).await).unwrap();
    });
    // The earlier topic of that name does not pass for the new one.
    site.assert_waits_past(first, |broker| create(broker).unwrap());
}

#[test]
fn the_command_line_waits_for_a_broker_that_hears_late() {
    let mut site = Site::start();
    for command in ["topic create late --partitions 1", "topic alter late --partitions 2"] {
        site.assert_waits(|broker| drop(broker.run(command).exits(0)));
    }
}

#[test]
fn a_broker_that_hangs_does_not_fail_a_creation() {
    let mut site = Site::start();
    site.proxy.faults.hangs.store(true, SeqCst);
    create(site.cluster.node(1)).unwrap();
    eventually("it was asked", || site.proxy.faults.has_hung.load(SeqCst));
    site.proxy.faults.hangs.store(false, SeqCst);
}

/// Offers no more of CreateTopics than Kafka 2.2 does, and notes how many replicas are asked for.
#[derive(Default)]
struct OldBroker(AtomicI16);

impl Interceptor for OldBroker {
    fn on_request(&self, key: ApiKey, frame: &mut Vec<u8>) -> Action {
        if key == ApiKey::CREATE_TOPICS {
            let request = Bytes::copy_from_slice(&frame[SIZE_BYTES..]);
            let topics = decode_request::<CreateTopicsRequest>(&request).unwrap().topics;
            self.0.store(only(topics).replication_factor, SeqCst);
        }
        Action::Forward
    }

    fn on_response(&self, key: ApiKey, frame: &mut [u8]) {
        /// The size, the correlation id, the error code and the count, in version 0.
        const LIST_START: usize = 14;
        if key == ApiKey::API_VERSIONS {
            let mut offers = frame[LIST_START..].chunks_exact_mut(6);
            let offer = offers.find(|it| it[..2] == ApiKey::CREATE_TOPICS.0.to_be_bytes()).unwrap();
            offer[5] = 3;
        }
    }
}

#[test]
fn the_default_replication_factor_is_spelled_out_for_an_old_broker() {
    let proxy = Proxy::start(private_loopback_address(), OldBroker::default());
    let broker = Broker::with(&[("advertised.listeners", &proxy.listener())]);
    proxy.forward_to(Some(broker.address()));
    let topic = NewTopic::new(TOPIC, 1).default_replication_factor();
    with_admin(proxy.address, async |admin| admin.create_topic(&topic).await).unwrap();
    assert_eq!(proxy.faults.0.load(SeqCst), 1);
}
