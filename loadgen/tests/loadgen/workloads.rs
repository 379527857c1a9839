//! Workloads as users write them, in flags and in files.

use serde_json::json;

use crate::broker::Broker;
use crate::generator::{BRIEF, Generator};

const OWN: &str = "# Orders at peak\nrate: 5k\nrecord-size: 100..2KiB\nkeys: zipf\nlinger: 5ms\nduration: 2m\nproducer-properties:\n  retries: 3\n";

const OPEN_MESSAGING: &str = "name: two groups / small backlog
topics: 2
partitionsPerTopic: 6
keyDistributor: \"KEY_ROUND_ROBIN\"
messageSize: 64
payloadFile: \"payload/small.data\"
subscriptionsPerTopic: 2
consumerPerSubscription: 3
producersPerTopic: 5
producerRate: 7000
consumerBacklogSizeGB: 4
testDurationMinutes: 9
";

fn dry_run(generator: &Generator, contents: &str, flags: &str) -> String {
    generator.write("workloads/w.yaml", contents);
    generator.run(&format!("run --dry-run --workload workloads/w.yaml {flags}")).exits(0).text
}

#[track_caller]
fn assert_lines(text: &str, lines: &[&str]) {
    for expected in lines {
        assert!(text.lines().any(|line| line == *expected), "{expected:?} is not in:\n{text}");
    }
}

#[test]
fn flags_override_the_file() {
    let text = dry_run(&Generator::new(), OWN, "--linger 7 --batch-size 64k");
    assert_lines(
        &text,
        &[
            "rate: 5,000/s",
            "record-size: 100 B to 2 KiB",
            "duration: 2 min",
            "producer-property: retries=3",
        ],
    );
    assert_lines(&text, &["linger: 7 ms", "batch-size: 64 KiB"]);
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let generator = Generator::new();
    for clean in [OWN, OPEN_MESSAGING] {
        let expected = dry_run(&generator, clean, "");
        for saved in [
            format!("\u{feff}{}", clean.replace('\n', "\r\n")),
            format!("---\n{}", clean.replace('\n', "  \n\n").replace(": ", " :   ")),
            clean
                .replace("zipf", "Zipf")
                .replace("record-size", "record_size")
                .replace("KEY_ROUND", "key_round")
                .trim_end()
                .to_owned(),
        ] {
            assert_eq!(dry_run(&generator, &saved, ""), expected, "{saved:?}");
        }
    }
}

#[test]
fn an_open_messaging_workload_is_read_as_it_is() {
    let generator = Generator::new();
    generator.write("payload/small.data", [7; 64]);
    let text = dry_run(&generator, OPEN_MESSAGING, "");
    assert_lines(
        &text,
        &[
            "topics: 2",
            "partitions: 6",
            "keys: round-robin",
            "groups: 2",
            "fan-out: 0",
            "consumers: 3",
            "producers: 5",
        ],
    );
    assert_lines(
        &text,
        &[
            "rate: 7,000/s",
            "backlog: 2 GiB",
            "warmup: 1 min",
            "duration: 9 min",
            "payload-file: payload/small.data",
        ],
    );
    assert!(!text.contains("not honoured"), "{text}");

    let randomized = format!(
        "{OPEN_MESSAGING}useRandomizedPayloads: true\nrandomBytesRatio: 0.25\nrandomizedPayloadPoolSize: 50\n"
    );
    assert_lines(
        &dry_run(&generator, &randomized, ""),
        &["record-size: 64 B", "compressibility: 75%", "payload-pool: 50"],
    );
}

#[test]
fn open_messaging_fields_that_cannot_be_honoured_are_named() {
    let contents = OPEN_MESSAGING.replace("consumerBacklogSizeGB", "producerPauseBeforeDrain");
    let text = dry_run(&Generator::new(), &contents, "");
    for field in ["producerPauseBeforeDrain (line 11)", "payloadFile"] {
        assert!(
            text.lines().any(|line| line.contains(field) && line.contains("not honoured")),
            "{field}: {text}"
        );
    }
}

#[test]
fn an_open_messaging_rate_of_zero_is_the_sustainable_one_unless_a_flag_gives_another() {
    let (generator, contents) = (Generator::new(), "partitionsPerTopic: 2\nproducerRate: 0");
    assert_lines(&dry_run(&generator, contents, ""), &["rate: sustainable"]);
    assert_lines(&dry_run(&generator, contents, "--rate max"), &["rate: max"]);
}

#[test]
fn idempotence_is_reported_as_off_where_other_properties_rule_it_out() {
    for property in ["retries=0", "max.in.flight.requests.per.connection=6", "acks=1"] {
        let text = dry_run(&Generator::new(), OWN, &format!("--producer-property {property}"));
        assert_lines(&text, &["idempotence: false"]);
    }
}

#[test]
fn a_setting_that_has_no_effect_is_pointed_out() {
    let generator = Generator::new();
    generator.run("run --dry-run --key-count 5").exits(0).says("key-count has no effect");
    generator.run("sweep key-count 5,50").exits(2).says("key-count has no effect");
    assert!(!generator.run("run --dry-run --key-count 5 --keys zipf").text.contains("no effect"));
}

#[test]
fn a_bad_file_is_refused_with_its_line() {
    let generator = Generator::new();
    for (contents, message) in [
        ("rate: 5k\npartitons: 3", "line 2: \"partitons\" is not a setting"),
        ("rate: 5k\nlinger: soon", "line 2: linger: \"soon\" is not a duration"),
        ("rate: 5k\nrate: 6k", "line 2: \"rate\" is given twice"),
        ("fan-out: 1\nrate: 5k\nfan_out: 2", "line 3: fan_out takes one value"),
        ("rate: [1, 2]", "line 1: rate takes one value"),
        ("name: &a x\ntopic: *a", "line 2: expected a plain value"),
        ("rate=5k", "line 1: expected settings"),
        ("", "it has no settings"),
        ("r\0a\0t\0e\0", "not UTF-8"),
    ] {
        generator.write("w.yaml", contents);
        generator.run("run --workload w.yaml").exits(2).says("w.yaml").says(message);
    }
}

#[test]
fn an_impossible_workload_is_refused_before_any_broker_is_started() {
    for (arguments, message) in [
        ("run --partitions 0", "partitions: 0 is outside the range"),
        ("run --record-size 2k..1k", "from small to large"),
        ("run --record-size 1TiB", "above the limit"),
        ("run --record-size 100..2m", "record-size 2 MiB does not fit in a request"),
        ("sweep batch-size 1m,4m", "batch-size 4 MiB does not fit in a request"),
        ("run --topic __consumer_offsets", "the broker's own topics"),
        ("--partitions 0", "partitions: 0 is outside the range"),
        ("run --acks 1 --idempotence", "idempotence needs acks=all"),
        ("run --backlog 1g --rate max", "needs a fixed rate"),
        ("run --burst 1s/1s", "shorter than its period"),
        ("run --burst 1s/3s", "a whole number of the burst's periods"),
        ("run --burst 1s/1m --duration 2m", "give a fixed warmup"),
        ("run --rate max --arrivals poisson", "arrivals needs a fixed rate"),
        ("run --ramp-to 5k --count 100", "a ramp lasts for the duration"),
        ("run --producers 0 --consumers 0", "neither producers nor consumers"),
        ("run --max ack.p98=1ms", "no metric"),
        ("run --max-regression 5%", "needs several --target"),
        ("run --target ../up=temporary", "a name has up to 64 letters"),
        ("run --target a=temporary --target a=temporary", "two targets are called a"),
        ("run --broker-pid 1", "--broker-pid is for a broker that"),
        ("run --worker far", "workers cannot reach a"),
        ("run --churn 1s", "churn needs groups"),
        ("run --topics 1M --producers 1M", "one generator runs at most"),
        ("run --producer-property lingr.ms=1", "lingr.ms"),
        ("run --payload-file absent.txt", "absent.txt"),
        ("sweep batch-size 1k,lots", "\"lots\" is not a size"),
        ("sweep linger --max-p99 5ms", "needs `sweep rate`"),
        ("lookup --max-size 100", "room for at least one record"),
    ] {
        let finished = Generator::new().run(arguments).exits(2).says(message);
        assert!(!finished.text.contains("Started a temporary"));
    }
}

#[test]
fn topics_share_their_clients_only_where_there_would_be_too_many() {
    let generator = Generator::new();
    let workload = |topics| {
        let clients = "subscriptionsPerTopic: 1\nconsumerPerSubscription: 4\nproducersPerTopic: 4";
        dry_run(&generator, &format!("topics: {topics}\npartitionsPerTopic: 1\n{clients}"), "")
    };
    assert!(!workload(2_500).contains("topics-per-client"));
    assert_lines(&workload(1_000_000), &["topics-per-client: 1,600"]);
}

const DRIVER: &str = "name: Careful
driverClass: io.openmessaging.benchmark.driver.kafka.KafkaBenchmarkDriver
producerConfig: |
  # Its own settings win.
  request.timeout.ms=7000
  acks=1
  linger.ms = 3
  interceptor.classes=org.example.Audit
replicationFactor: 1
topicConfig: |
  flush.messages=1
commonConfig: |
  bootstrap.servers=ADDRESS
  request.timeout.ms=9000
  security.protocol=PLAINTEXT
  ssl.key.password=hunter2
consumerConfig: |
  enable.auto.commit=false
  max.partition.fetch.bytes=2000000
";

#[test]
fn an_open_messaging_driver_file_names_the_broker_and_sets_up_its_topics_and_clients() {
    let (broker, generator) = (Broker::start(), Generator::new());
    let saved = format!("\u{feff}{}", DRIVER.replace('\n', "\r\n"));
    generator.write("d.yaml", saved.replace("ADDRESS", &broker.address));
    let run = format!("run --driver-file d.yaml {BRIEF} --groups 1 --linger 2 --output out");
    generator.run(&run).exits(0).says("interceptor.classes is not honoured");
    let result = generator.result("out");
    assert_eq!(result["broker"]["address"], broker.address);
    assert_eq!(result["topic_settings"]["flush.messages"], "1");
    let workload = &result["workload"];
    assert_eq!((&workload["acks"], &workload["linger_seconds"]), (&json!("1"), &json!(0.002)));
    assert_eq!(workload["producer_properties"], json!({"request.timeout.ms": "7000"}));
    assert_eq!(workload["consumer_properties"]["request.timeout.ms"], "9000");
    assert_eq!(workload["consumer_properties"]["max.partition.fetch.bytes"], "2000000");
    assert!(!generator.read("out/result.json").contains("hunter2"));

    for (from, to, message) in [
        (".kafka.Kafka", ".pulsar.Pulsar", "neither Kafka nor Redpanda"),
        ("acks=1", "acks=most", "line 3: producerConfig"),
    ] {
        generator.write("d.yaml", DRIVER.replace(from, to));
        generator.run("run --dry-run --driver-file d.yaml").exits(2).says("d.yaml").says(message);
    }
}
