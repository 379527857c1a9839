//! Reading and changing the settings of topics and brokers.

use ringlog_protocol::messages::alter_configs::{self, AlterConfigsRequest};
use ringlog_protocol::messages::describe_configs::{
    DescribeConfigsResourceResult, DescribeConfigsResult,
};
use ringlog_protocol::messages::incremental_alter_configs::{
    AlterConfigsResource, AlterableConfig, IncrementalAlterConfigsRequest,
};

use crate::support::*;

type Resource = (i8, &'static str);
const TOPIC: Resource = (2, "t");
const NODE: Resource = (4, "1");
const CLUSTER: Resource = (4, "");

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

const FROM_TOPIC: i8 = 1;
const FROM_NODE: i8 = 2;
const FROM_CLUSTER: i8 = 3;
const FROM_FILE: i8 = 4;
const FROM_DEFAULT: i8 = 5;

fn describe(
    client: &mut Connection,
    version: i16,
    resource: Resource,
    keys: Option<&str>,
) -> DescribeConfigsResult {
    only(client.call(version, &describe_configs(resource.0, resource.1, keys)).results)
}

fn entry(client: &mut Connection, resource: Resource, name: &str) -> DescribeConfigsResourceResult {
    only(describe(client, 4, resource, Some(name)).configs)
}

#[track_caller]
fn assert_value(client: &mut Connection, resource: Resource, name: &str, value: &str, source: i8) {
    let entry = entry(client, resource, name);
    assert_eq!((entry.value.as_deref(), entry.config_source), (Some(value), source), "{name}");
}

fn edit(
    client: &mut Connection,
    resource: Resource,
    edits: &[(i8, &str, &str)],
) -> (ErrorCode, String) {
    let configs = edits.iter().map(|&(config_operation, name, value)| AlterableConfig {
        name: name.into(),
        config_operation,
        value: Some(value.into()),
    });
    let (resource_type, resource_name) = (resource.0, resource.1.into());
    let resources =
        vec![AlterConfigsResource { resource_type, resource_name, configs: configs.collect() }];
    let result = only(
        client.ask(&IncrementalAlterConfigsRequest { resources, validate_only: false }).responses,
    );
    (result.error_code, result.error_message.unwrap_or_default())
}

#[test]
fn synonyms_list_every_layer_in_order_and_survive_a_crash() {
    let mut broker = Broker::with(&[("log.retention.hours", "2")]);
    let mut client = broker.connect();
    client.create_topic("t", 1, &[]);
    assert_value(&mut client, TOPIC, "retention.ms", "7200000", FROM_FILE);
    edit(&mut client, CLUSTER, &[(SET, "log.retention.ms", "30")]);
    edit(&mut client, NODE, &[(SET, "log.retention.ms", "20")]);
    edit(&mut client, TOPIC, &[(SET, "retention.ms", "10")]);

    let mut client = broker.crash();
    let entry = entry(&mut client, TOPIC, "retention.ms");
    let synonyms: Vec<_> = entry
        .synonyms
        .iter()
        .map(|one| (&*one.name, one.value.as_deref().unwrap(), one.source))
        .collect();
    let expected = [
        ("retention.ms", "10", FROM_TOPIC),
        ("log.retention.ms", "20", FROM_NODE),
        ("log.retention.ms", "30", FROM_CLUSTER),
        ("log.retention.hours", "2", FROM_FILE),
        ("log.retention.ms", "604800000", FROM_DEFAULT),
    ];
    assert_eq!(synonyms, expected);
    assert!(entry.documentation.unwrap().starts_with("How long"));
    assert_value(&mut client, NODE, "log.retention.ms", "20", FROM_NODE);
    assert_value(&mut client, NODE, "log.retention.hours", "2", FROM_FILE);
    assert_eq!(only(describe(&mut client, 4, CLUSTER, None).configs).value.unwrap(), "30");
}

#[test]
fn old_clients_see_which_values_are_defaults_and_which_are_read_only() {
    let broker = Broker::with(&[("num.partitions", "3"), ("log.segment.bytes", "2000000")]);
    let mut client = broker.connect();
    client.create_topic("t", 1, &[("cleanup.policy", "Compact")]);
    let mut changed = describe(&mut client, 0, TOPIC, None).configs;
    changed.retain(|entry| !entry.is_default || entry.read_only);
    assert_eq!(only(changed).value.unwrap(), "compact");
    for (name, flags) in [
        ("num.partitions", (false, true)),
        ("log.segment.bytes", (false, false)),
        ("broker.id", (true, true)),
    ] {
        let entry = only(describe(&mut client, 0, NODE, Some(name)).configs);
        assert_eq!((entry.is_default, entry.read_only), flags, "{name}");
    }
}

#[test]
fn a_live_default_reaches_the_logs_of_topics_that_have_no_value_of_their_own() {
    let broker = Broker::start();
    let mut client = broker.connect();
    let (plain, own) = (
        client.create_topic("t", 2, &[]),
        client.create_topic("own", 1, &[("max.message.bytes", "9999")]),
    );
    let large = batch(&[Record::of(noise(0, 2000))]);
    edit(&mut client, CLUSTER, &[(SET, "message.max.bytes", "1000")]);
    for partition in 0..2 {
        assert_eq!(
            client.produce(&plain, partition, large.clone()),
            Err(ErrorCode::MESSAGE_TOO_LARGE)
        );
    }
    assert_eq!(client.produce(&own, 0, large.clone()), Ok(0));
    edit(&mut client, CLUSTER, &[(DELETE, "message.max.bytes", "")]);
    assert_eq!(client.produce(&plain, 0, large), Ok(0));
}

#[test]
fn lists_are_appended_to_and_subtracted_from_starting_with_the_default() {
    let broker = Broker::start();
    let mut client = broker.connect();
    client.create_topic("t", 1, &[]);
    for (operation, item, expected) in [
        (APPEND, "compact", "delete,compact"),
        (APPEND, "COMPACT", "delete,compact"),
        (SUBTRACT, "delete", "compact"),
    ] {
        edit(&mut client, TOPIC, &[(operation, "cleanup.policy", item)]);
        assert_value(&mut client, TOPIC, "cleanup.policy", expected, FROM_TOPIC);
    }
}

#[test]
fn one_bad_change_undoes_its_resource_and_is_explained() {
    let broker = Broker::start();
    let mut client = broker.connect();
    client.create_topic("t", 1, &[("max.compaction.lag.ms", "5")]);
    let (config, request) = (ErrorCode::INVALID_CONFIG, ErrorCode::INVALID_REQUEST);
    for (resource, bad, code, phrase) in [
        (TOPIC, (SET, "retention.ms", "soon"), config, "whole number"),
        (TOPIC, (SET, "retension.ms", "1"), config, "did you mean retention.ms?"),
        (TOPIC, (SET, "log.retention.hours", "1"), config, "did you mean retention.ms?"),
        (TOPIC, (SET, "min.compaction.lag.ms", "6"), config, "max.compaction.lag.ms"),
        (TOPIC, (SET, "remote.storage.enable", "true"), config, "must be false"),
        (TOPIC, (APPEND, "retention.ms", "1"), config, "a list"),
        (TOPIC, (SET, "compression.type", "lz4"), request, "twice"),
        (TOPIC, (9, "retention.ms", "1"), request, "operation"),
        (NODE, (SET, "num.partitions", "2"), request, "running broker"),
        ((4, "2"), (SET, "log.roll.ms", "2"), request, "no node 2"),
        ((8, "1"), (SET, "root", "DEBUG"), request, "only topics and brokers"),
        (
            (2, "missing"),
            (SET, "retention.ms", "1"),
            ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
            "missing",
        ),
    ] {
        let (found, message) =
            edit(&mut client, resource, &[(SET, "compression.type", "gzip"), bad]);
        assert!(found == code && message.contains(phrase), "{bad:?}: {found} {message}");
    }
    assert_value(&mut client, TOPIC, "compression.type", "producer", FROM_DEFAULT);
    assert_eq!(
        describe(&mut client, 4, (2, "missing"), None).error_code,
        ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
    );
}

#[test]
fn the_older_api_replaces_all_settings_unless_it_only_validates() {
    let broker = Broker::start();
    let mut client = broker.connect();
    client.create_topic("t", 1, &[("retention.bytes", "7")]);
    let configs =
        vec![alter_configs::AlterableConfig { name: "segment.ms".into(), value: Some("9".into()) }];
    let resource = alter_configs::AlterConfigsResource {
        resource_type: TOPIC.0,
        resource_name: "t".into(),
        configs,
    };
    for (validate_only, value, source) in [(true, "7", FROM_TOPIC), (false, "-1", FROM_DEFAULT)] {
        let request = AlterConfigsRequest { resources: vec![resource.clone()], validate_only };
        assert_eq!(only(client.ask(&request).responses).error_code, ErrorCode::NONE);
        assert_value(&mut client, TOPIC, "retention.bytes", value, source);
    }
    assert_value(&mut client, TOPIC, "segment.ms", "9", FROM_TOPIC);
}

#[test]
fn a_setting_without_effect_is_accepted_and_said_to_be_so() {
    let broker = Broker::with(&[("num.io.threads", "8"), ("num.partitons", "2")]);
    let mut client = broker.connect();
    client.create_topic("t", 1, &[("segment.index.bytes", "52428800")]);
    assert!(
        entry(&mut client, TOPIC, "segment.index.bytes")
            .documentation
            .unwrap()
            .contains("no effect")
    );
    for phrase in [
        "segment.index.bytes of topic t has no effect",
        "num.io.threads",
        "did you mean num.partitions?",
    ] {
        assert!(broker.log().contains(phrase), "{phrase}");
    }
}

#[test]
fn a_client_can_tell_the_version_the_shards_and_the_durability() {
    let mut broker = Broker::unstarted(&[("log.write.caching", "true")]);
    broker.unset("shards");
    broker.launch();
    let (broker, mut client, _) = broker.with_topic(1, &[("write.caching", "false")]);
    for version in 0..=4 {
        let all = describe(&mut client, version, NODE, None).configs;
        let listed = all.into_iter().find(|entry| entry.name == "ringlog.version").unwrap();
        assert_eq!(
            (listed.value.as_deref(), listed.read_only),
            (Some(env!("CARGO_PKG_VERSION")), true)
        );
    }
    let threads = std::fs::read_dir(format!("/proc/{}/task", broker.pid())).unwrap().flatten();
    let names = threads.filter_map(|it| std::fs::read_to_string(it.path().join("comm")).ok());
    let shards = std::collections::BTreeSet::from_iter(names.filter(|it| it.starts_with("shard-")));
    assert_eq!(client.setting(NODE.0, NODE.1, "shards"), shards.len().to_string());
    assert_value(&mut client, NODE, "log.write.caching", "true", FROM_FILE);
    assert_value(&mut client, TOPIC, "write.caching", "false", FROM_TOPIC);
    client.create_topic("u", 1, &[]);
    assert_value(&mut client, (TOPIC.0, "u"), "write.caching", "true", FROM_FILE);
}

#[test]
fn the_version_cannot_be_set() {
    let (_broker, mut client, _) = Broker::with(&[("ringlog.version", "9")]).with_topic(1, &[]);
    for resource in [NODE, CLUSTER, TOPIC] {
        let (code, message) = edit(&mut client, resource, &[(SET, "ringlog.version", "9")]);
        assert!(code.is_error() && message.contains("ringlog.version"), "{code:?} {message}");
    }
    assert_value(&mut client, NODE, "ringlog.version", env!("CARGO_PKG_VERSION"), FROM_DEFAULT);
}
