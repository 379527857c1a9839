//! Kafka's settings that Ringlog ignores. Most are accepted with a warning, so that files and tools made for Kafka
//! work. Unsupported security settings are refused, since ignoring one would leave data exposed.

use super::setting::Setting;
use super::value::ConfigType::{self, Boolean, Int, Long, OneOf, Text};
use super::value::at_least;

const fn ignored(name: &'static str, kind: ConfigType) -> Setting {
    Setting::new(name, kind)
        .on_topic(name)
        .documented("Accepted for Kafka's tools, but has no effect in Ringlog.")
}

/// Accepted on a topic, and reported back, because Kafka Streams and admin tools send them.
pub(super) const IGNORED_TOPIC_SETTINGS: &[Setting] = &[
    ignored("compression.gzip.level", Int(-1, 9)),
    ignored("compression.lz4.level", Int(1, 17)),
    ignored("compression.zstd.level", Int(-131_072, 22)),
    ignored("file.delete.delay.ms", Long(0)),
    ignored("index.interval.bytes", at_least(0)),
    ignored("local.retention.bytes", Long(-2)),
    ignored("local.retention.ms", Long(-2)),
    ignored("message.downconversion.enable", Boolean),
    ignored("message.format.version", Text),
    ignored("message.timestamp.difference.max.ms", Long(0)),
    ignored("preallocate", Boolean),
    ignored("remote.log.copy.disable", Boolean),
    ignored("remote.log.delete.on.disable", Boolean),
    // Whoever asks for tiered storage counts on a copy elsewhere, so `true` is refused.
    ignored("remote.storage.enable", OneOf(&["false"])),
    ignored("segment.index.bytes", at_least(4)),
    ignored("segment.jitter.ms", Long(0)),
];

/// Broker settings of Kafka 2.2 to 4 without effect here. A name that ends in a dot stands for all that start so.
const IGNORED_BROKER_SETTINGS: &str = "
    add.partitions.to.txn. alter.log.dirs.replication.quota. auto.include.jmx.reporter
    background.threads broker.id.generation.enable
    client.quota.callback.class compression.gzip.level compression.lz4.level compression.zstd.level
    control.plane.listener.name
    controlled.shutdown.max.retries controlled.shutdown.retry.backoff.ms
    controller.performance. controller.quorum.append.linger.ms controller.quorum.auto.join.enable
    controller.quorum.election.backoff.max.ms controller.quorum.fetch.max.bytes
    controller.quorum.fetch.snapshot.max.bytes controller.quorum.request.timeout.ms
    controller.quorum.retry.backoff.ms controller.quota. controller.socket.timeout.ms cordoned.log.dirs
    delete.records.purgatory.purge.interval.requests early.start.listeners errors.deadletterqueue.
    fetch.purgatory.purge.interval.requests follower.fetch.last.tiered.offset.enable
    group.consumer.assignment.interval.ms group.consumer.assignor.offload.enable
    group.consumer.max.assignment.interval.ms group.consumer.min.assignment.interval.ms
    group.consumer.regex.refresh.interval.ms group.coordinator. group.share. group.streams.
    inter.broker.protocol.version internal.metadata.
    kafka.metrics. leader.imbalance.per.broker.percentage listener.name. log.cleaner.io.buffer.load.factor log.cleaner.io.buffer.size
    log.cleaner.threads log.dir.failure.timeout.ms log.flush.offset.checkpoint.interval.ms
    log.flush.start.offset.checkpoint.interval.ms log.index.interval.bytes log.index.size.max.bytes
    log.local.retention. log.message.downconversion.enable log.message.format.version log.preallocate log.remote.
    log.roll.jitter.hours log.roll.jitter.ms
    max.decompressed.message.bytes metadata.log. metadata.max.
    metric.reporters metrics.num.samples metrics.recording.level metrics.sample.window.ms
    num.io.threads num.network.threads num.recovery.threads.per.data.dir
    num.replica.alter.log.dirs.threads num.replica.fetchers offsets.commit.required.acks offsets.commit.timeout.ms
    offsets.load.buffer.size offsets.topic.compression.codec
    password.encoder.cipher.algorithm password.encoder.iterations password.encoder.key.length
    password.encoder.keyfactory.algorithm
    producer.purgatory.purge.interval.requests queued.max.requests quota.consumer.default quota.producer.default
    remote. replica.fetch.min.bytes
    replica.high.watermark.checkpoint.interval.ms replica.selector.class replica.socket. replication.quota.
    request.timeout.ms reserved.broker.max.id security.providers
    server.max.startup.time.ms share. socket.connection.setup. socket.listen.backlog.size telemetry.max.bytes
    transaction.state.log.load.buffer.size transaction.two.phase.commit.enable unclean.leader.election.interval.ms
    unstable. zookeeper.";

const SECURITY_SETTINGS: &str = "
    alter.config.policy.class.name authorizer. create.topic.policy.class.name
    delegation.token. principal.builder.class sasl. security.protocol ssl.";

/// Java's TLS settings that are safe to ignore: the passwords of stores, which PEM does not have, and class names.
const JAVA_TLS_SETTINGS: &str = "
    ssl.allow.dn.changes ssl.allow.san.changes ssl.keymanager.algorithm ssl.keystore.password ssl.protocol ssl.provider
    ssl.secure.random.implementation ssl.trustmanager.algorithm ssl.truststore.password";

/// Values of security settings that turn the feature off, or that ask for what Ringlog does anyway.
const HARMLESS_VALUES: &[(&str, &str)] = &[
    ("security.protocol", "PLAINTEXT"),
    (
        "principal.builder.class",
        "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder",
    ),
];

/// Whether giving a topic this setting, which Kafka would act on, does nothing here.
pub fn is_ignored_on_topic(name: &str) -> bool {
    IGNORED_TOPIC_SETTINGS.iter().any(|setting| setting.name == name)
}

pub(super) fn is_ignored_on_broker(name: &str) -> bool {
    lists(IGNORED_BROKER_SETTINGS, name) || lists(SECURITY_SETTINGS, name)
}

/// The whole names among these settings, for suggestions.
pub(super) fn broker_names() -> impl Iterator<Item = &'static str> {
    [IGNORED_BROKER_SETTINGS, SECURITY_SETTINGS]
        .into_iter()
        .flat_map(str::split_whitespace)
        .filter(|name| !name.ends_with('.'))
}

pub(super) fn is_unsupported_security_setting(name: &str, value: &str) -> bool {
    let name = name.to_ascii_lowercase();
    // `listener.name.<listener>.<setting>` and `listener.name.<listener>.<mechanism>.<setting>` narrow a setting.
    let is_security = match name.strip_prefix("listener.name.") {
        Some(rest) => {
            rest.match_indices('.').any(|(dot, _)| lists(SECURITY_SETTINGS, &rest[dot + 1..]))
        }
        None => lists(SECURITY_SETTINGS, &name),
    };
    let is_open = |(open_name, open): &(&str, &str)| {
        name.ends_with(open_name) && value.eq_ignore_ascii_case(open)
    };
    is_security && !is_java_tls(&name) && !value.is_empty() && !HARMLESS_VALUES.iter().any(is_open)
}

pub(super) fn is_java_tls(name: &str) -> bool {
    JAVA_TLS_SETTINGS.split_whitespace().any(|java| name.ends_with(java))
}

fn lists(table: &str, name: &str) -> bool {
    table
        .split_whitespace()
        .any(|entry| if entry.ends_with('.') { name.starts_with(entry) } else { name == entry })
}
