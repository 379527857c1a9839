//! The pre-encoded driver: what it writes, what it reads, and what it notices.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use ringlog_client::{Consumer, ConsumerConfig, Position, TopicPartition};
use ringlog_loadgen_launcher::free_ports;
use ringlog_protocol::ApiKey;
use ringlog_testkit::certificates::{Identity, params};
use ringlog_testkit::{Action, Interceptor, Proxy};
use serde_json::Value;

use crate::broker::Broker;
use crate::generator::{Generator, list, number};

const DRIVER: &str = "run --driver pre-encoded --rate max --record-size 100";
/// One connection, whose batches hold five records each.
const FIVE_AT_A_TIME: &str = "--partitions 1 --batch-size 650 --count 100";

#[track_caller]
fn assert_all_checked(result: &Value, sent: f64, subscriptions: f64) {
    assert_eq!(number(result, "sends/acknowledged"), sent);
    assert_eq!(number(result, "latency/ack/count"), sent);
    assert_eq!(number(result, "check/verified"), sent * subscriptions);
}

#[test]
fn threads_share_an_exact_count_and_every_subscription_reads_it() {
    let flags = "--threads 3 --topics 2 --partitions 8 --partitions-per-request 3 --producers 2 \
        --consumers 2 --fan-out 2 --batch-size 1200 --count 5003";
    let result = Generator::new().measure("out", &format!("{DRIVER} {flags}"));
    assert_all_checked(&result, 5003.0, 2.0);
    assert_eq!(list(&result["generator"], "thread_load").len(), 3);
    let produced = list(&result, "timeline").iter().map(|interval| number(interval, "produced"));
    assert_eq!(produced.sum::<f64>(), 5003.0);
    assert!(number(&result, "usage/records_per_cpu_second") > 0.0);
    assert!(!list(&result["tail"], "ack").is_empty());
}

#[test]
fn a_rate_is_counted_in_records_however_many_a_request_holds() {
    let flags = "--rate 1000 --producers 2 --batch-size 1200 --warmup 0s --duration 500ms";
    let result = Generator::new().measure("out", &format!("{DRIVER} {flags}"));
    assert_all_checked(&result, 500.0, 1.0);
    assert_eq!(number(&result, "sends/batches"), 50.0);
}

#[test]
fn the_log_holds_the_given_values_and_keys_in_the_given_codec() {
    let (broker, generator) = (Broker::start(), Generator::new());
    generator.write("values", ["one", "two", "six"].map(|word| word.repeat(500) + "\n").concat());
    let flags = "--payload-file values --keys round-robin --key-count 6 --compression zstd \
        --batch-size 3200 --count 12 --partitions 1 --topic kept --keep-topics --consumers 0";
    let run = format!("run --driver pre-encoded -b {} {flags}", broker.address);
    assert_eq!(number(&generator.measure("out", &run), "sends/batches"), 6.0);

    let mut read = broker.administer(async |_| {
        let mut consumer =
            Consumer::connect(ConsumerConfig::new(&broker.address).unwrap()).await.unwrap();
        let (partition, mut read) = (TopicPartition::new("kept", 0), Vec::new());
        consumer.assign([partition.clone()]).unwrap();
        consumer.seek(&partition, Position::Beginning).unwrap();
        while read.len() < 12 {
            for record in &consumer.poll(Duration::from_secs(60)).await.unwrap() {
                let bytes = [&record.key().unwrap()[7..], &record.value().unwrap()[..3]].concat();
                read.push(String::from_utf8(bytes).unwrap());
            }
        }
        read
    });
    read.sort();
    read.dedup();
    assert_eq!(read, ["0one", "1two", "2six", "3one", "4two", "5six"]);

    // The records of an earlier run count with their size as it is stored.
    let run = format!("run --driver pre-encoded -b {} --topic kept --producers 0", broker.address);
    let result = generator.measure("again", &run);
    assert_eq!(number(&result, "check/verified"), 12.0);
    let per_second = |what| number(&result, &format!("throughput/consumed_{what}_per_second"));
    assert!(per_second("bytes") / per_second("records") < 200.0);
}

#[test]
fn every_leader_of_a_cluster_gets_a_producer() {
    let first = free_ports(3).unwrap().port();
    let voters = [0, 1, 2].map(|id| format!("{id}@127.0.0.1:{}", first + id)).join(",");
    let start = |id: u16| {
        Broker::with_settings(&[
            ("node.id", &id.to_string()),
            ("process.roles", "broker,controller"),
            (
                "listeners",
                &format!("PLAINTEXT://127.0.0.1:0,CONTROLLER://127.0.0.1:{}", first + id),
            ),
            ("controller.listener.names", "CONTROLLER"),
            ("controller.quorum.voters", &voters),
        ])
    };
    let nodes = std::thread::scope(|scope| {
        [0, 1, 2].map(|id| scope.spawn(move || start(id))).map(|node| node.join().unwrap())
    });
    let cluster = format!(
        "{DRIVER} -b {} --partitions 6 --replication-factor 3 --count 3000",
        nodes[0].address
    );
    // With acks=1 the logs reach their ends only after the answers.
    for flags in ["--threads 2", "--acks 1 --consumers 0"] {
        let result = Generator::new().measure("out", &format!("{cluster} {flags}"));
        assert_eq!(result["workload"]["producers"], 3);
        assert_all_checked(&result, 3000.0, 1.0);
    }
}

#[test]
fn it_logs_in_over_tls() {
    let Identity { key, certificate, .. } = Identity::new(params("own", &["127.0.0.1"]), None);
    let broker = Broker::with_settings(&[
        ("listeners", "SASL_SSL://127.0.0.1:0"),
        ("ssl.keystore.key", &key),
        ("ssl.keystore.certificate.chain", &certificate),
        ("sasl.enabled.mechanisms", "SCRAM-SHA-256"),
        ("sasl.scram.initial.users", "SCRAM-SHA-256=[name=ada,password=secret]"),
    ]);
    let generator = Generator::new();
    generator.write("ca.pem", certificate);
    generator.write(
        "client.properties",
        "security.protocol=SASL_SSL\nssl.ca.location=ca.pem\nsasl.mechanism=SCRAM-SHA-256\n\
         sasl.username=ada\nsasl.password=secret\n",
    );
    let flags = "--command-config client.properties --batch-size 1MB --count 30000";
    let result = generator.measure("out", &format!("{DRIVER} -b {} {flags}", broker.address));
    assert_all_checked(&result, 30_000.0, 1.0);
}

#[test]
fn a_log_that_holds_less_or_more_than_was_acknowledged_fails_the_run() {
    type Fault = fn(&mut Vec<Vec<u8>>);
    let faults: [(_, Fault); 2] =
        [("2 lost", |values| values.truncate(3)), ("1 duplicated", |values| values.push(vec![1]))];
    for (finding, fault) in faults {
        let broker = Broker::tampered(move |values| {
            fault(values);
            true
        });
        let run = format!("{DRIVER} -b {} {FIVE_AT_A_TIME}", broker.address);
        Generator::new().run(&run).exits(1).says(finding);
    }
}

#[test]
fn a_refused_batch_is_counted_and_the_run_goes_on() {
    let broker = Broker::tampered(|values| {
        values[0] = vec![0; 2 << 20];
        true
    });
    let generator = Generator::new();
    let run = format!("{DRIVER} -b {} {FIVE_AT_A_TIME} -o out", broker.address);
    generator.run(&run).exits(1).says("MESSAGE_TOO_LARGE");
    let result = generator.result("out");
    assert_eq!(number(&result, "sends/failed"), 5.0);
    assert_all_checked(&result, 95.0, 1.0);
}

/// Loses the answer to the third produce request, and with it the connection.
struct LoseThird(AtomicU32);

impl Interceptor for LoseThird {
    fn on_request(&self, key: ApiKey, _: &mut Vec<u8>) -> Action {
        match key == ApiKey::PRODUCE && self.0.fetch_add(1, Ordering::Relaxed) == 2 {
            true => Action::LoseResponse,
            false => Action::Forward,
        }
    }
}

#[test]
fn a_batch_that_is_stored_but_not_answered_has_failed_and_is_no_duplicate() {
    let proxy = Proxy::start([127, 0, 0, 1], LoseThird(AtomicU32::new(0)));
    let broker = Broker::with_settings(&[("advertised.listeners", &proxy.listener())]);
    proxy.forward_to(broker.address.parse().ok());
    let generator = Generator::new();
    let flags = "--consumers 0 --producer-property max.in.flight.requests.per.connection=1 -o out";
    generator.run(&format!("{DRIVER} -b {} {FIVE_AT_A_TIME} {flags}", proxy.address)).exits(1);
    let result = generator.result("out");
    assert_eq!([number(&result, "sends/failed"), number(&result, "check/duplicated")], [5.0, 0.0]);
    assert_all_checked(&result, 95.0, 1.0);
}

#[test]
fn what_it_cannot_follow_is_refused_by_name() {
    for (flags, name) in [
        ("--acks 0", "acks=0"),
        ("--groups 1", "groups"),
        ("--transaction-size 5", "transaction-size"),
        ("--idempotence true", "idempotence"),
        ("--linger 5ms", "linger"),
        ("--producer-property retries=3", "producer-property retries"),
        ("--consumer-property max.poll.records=3", "consumer-property max.poll.records"),
        (
            "--partitions 200 --partitions-per-request 200 --batch-size 1MB",
            "partitions-per-request",
        ),
    ] {
        Generator::new().run(&format!("{DRIVER} {flags}")).exits(2).says(name);
    }
}
