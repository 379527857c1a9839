"""Kafka's own MirrorMaker, in both its versions, with Ringlog at either end."""

from contextlib import ExitStack

from confluent_kafka.admin import ConfigResource

from harness import logs, paths
from harness.clients import WITNESS
from harness.groups import Member
from harness.processes import PATIENCE_S, QUICK_JVM, Background, await_value, wait_until
from harness.records import awkward_samples
from harness.servers import QUICK_SERVER_JVM

PARTITIONS = 3


def records_of(placed):
    return sorted(record for _, record in placed)


def test_version_1_copies_in_both_directions(oldest_kafka, ringlog, tmp_path):
    def mirror_maker(topic, source, target):
        consumer, producer = tmp_path / f"{topic}.consumer", tmp_path / f"{topic}.producer"
        group = f"group.id={topic}\nauto.offset.reset=earliest"
        consumer.write_text(f"bootstrap.servers={source.address}\n{group}")
        producer.write_text(f"bootstrap.servers={target.address}\ncompression.type=gzip")
        files = ["--consumer.config", consumer, "--producer.config", producer]
        tool = [paths.KAFKA, "--oldest", "tool", "mirror-maker", "--whitelist", topic, *files]
        return Background(tool, KAFKA_OPTS=" ".join(QUICK_JVM))

    with ExitStack() as running:
        flows = []
        for source, target in both_ways(oldest_kafka.broker, ringlog.broker):
            topic = target.create_topic(PARTITIONS, name=source.create_topic(PARTITIONS))
            written = WITNESS.produce(source, topic, awkward_samples(), "lz4")
            process = running.enter_context(mirror_maker(topic, source, target))
            flows.append((source, target, topic, written, process))

        for source, target, topic, written, process in flows:
            copied = logs.await_contents(target, topic, len(written))
            assert records_of(copied) == records_of(written)
            process.terminate()
            assert sum(source.committed(topic).values()) == len(written)


def test_version_2_copies_records_settings_and_offsets_in_both_directions(kafka, ringlog, tmp_path):
    clusters = {"kafka": kafka.broker, "ringlog": ringlog.broker}
    settings = [
        "clusters=kafka,ringlog",
        "sync.group.offsets.enabled=true",
        # A translated offset is then exact.
        "offset.lag.max=0",
        "offset.flush.interval.ms=500",
        "offset.storage.partitions=1",
        "status.storage.partitions=1",
        "replication.factor=1",
    ]
    for store in ("offset.storage", "status.storage", "config.storage"):
        settings.append(f"{store}.replication.factor=1")
    for topic in ("checkpoints", "heartbeats", "offset-syncs"):
        settings.append(f"{topic}.topic.replication.factor=1")
    for chore in ("emit.checkpoints", "sync.group.offsets", "sync.topic.configs"):
        settings.append(f"{chore}.interval.seconds=1")

    flows = []
    for origin, destination in both_ways(*clusters):
        source = clusters[origin]
        topic = source.create_topic(PARTITIONS, {"retention.ms": "86400001"})
        written = WITNESS.produce(source, topic, awkward_samples(), "zstd")
        consume_and_leave(source, topic, len(written))
        settings.append(f"{origin}.bootstrap.servers={source.address}")
        for name, value in {"enabled": "true", "topics": topic, "groups": topic}.items():
            settings.append(f"{origin}->{destination}.{name}={value}")
        flows.append((source, clusters[destination], topic, f"{origin}.{topic}", written))
    properties = tmp_path / "mm2.properties"
    properties.write_text("\n".join(settings))

    with Background([paths.KAFKA, "mirror-maker", properties], KAFKA_OPTS=QUICK_SERVER_JVM):
        for source, target, topic, copy, written in flows:
            # Both logs start at zero and have no gaps, so even the offsets agree.
            assert logs.await_contents(target, copy, len(written)) == sorted(written)
            await_retention(target, copy, "86400001")
            offsets = {(copy, each): at for (_, each), at in source.committed(topic).items()}
            assert sum(offsets.values()) == len(written)
            await_offsets(target, topic, offsets)


def both_ways(first, second):
    return [(first, second), (second, first)]


def consume_and_leave(broker, topic, count):
    """As the only member of a group that is named after the topic."""
    with Member([*WITNESS.command(), "member", broker.address, topic, topic, "classic"]) as member:
        wait_until(lambda: len(member.records()) == count, "the group has read everything")
        assert member.end_input() == 0


def await_retention(broker, topic, retention_ms):
    resource = ConfigResource("topic", topic)

    def described():
        settings = broker.admin.describe_configs([resource])[resource].result(PATIENCE_S)
        return settings["retention.ms"].value

    await_value(described, retention_ms, f"retention.ms of {topic}")


def await_offsets(broker, group, offsets):
    await_value(lambda: broker.committed(group), offsets, f"what {group} has committed")
