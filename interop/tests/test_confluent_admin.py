"""confluent-kafka's admin client."""

import pytest
from confluent_kafka import (
    ConsumerGroupState,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import (
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ConfigSource,
    NewPartitions,
    NewTopic,
    OffsetSpec,
)

from harness.clients import CONFLUENT, WITNESS
from harness.groups import PARTITIONS
from harness.processes import PATIENCE_S, await_value, wait_until
from harness.records import samples


def outcome(futures):
    [future] = futures.values()
    return future.result(PATIENCE_S)


def test_it_describes_the_cluster(broker):
    cluster = broker.admin.describe_cluster().result(PATIENCE_S)
    assert [f"{node.host}:{node.port}" for node in cluster.nodes] == [broker.address]
    assert cluster.controller.id == 1


def test_it_grows_describes_and_deletes_a_topic(broker):
    topic = broker.create_topic(partitions=2)
    outcome(broker.admin.create_partitions([NewPartitions(topic, 5)]))
    wait_until(lambda: broker.partition_count(topic) == 5, "the topic has grown")
    described = outcome(broker.admin.describe_topics(TopicCollection([topic])))
    assert [partition.leader.id for partition in described.partitions] == [1] * 5

    outcome(broker.admin.delete_topics([topic]))
    wait_until(lambda: broker.partition_count(topic) == 0, "the topic is gone")


def test_it_is_told_which_setting_is_wrong(broker):
    with pytest.raises(KafkaException, match=r"retention\.ms") as refusal:
        outcome(broker.admin.create_topics([NewTopic("bad", 1, config={"retention.ms": "soon"})]))
    assert refusal.value.args[0].code() == KafkaError.INVALID_CONFIG


def test_it_changes_one_setting_and_keeps_the_others(broker):
    topic = broker.create_topic(settings={"segment.ms": "600000"})
    append = ConfigEntry(
        "cleanup.policy", "compact", incremental_operation=AlterConfigOpType.APPEND
    )
    change = ConfigResource("topic", topic, incremental_configs=[append])
    outcome(broker.admin.incremental_alter_configs([change]))

    def overrides():
        entries = outcome(broker.admin.describe_configs([ConfigResource("topic", topic)])).values()
        source = ConfigSource.DYNAMIC_TOPIC_CONFIG.value
        return {entry.name: entry.value for entry in entries if entry.source == source}

    wait_until(lambda: "cleanup.policy" in overrides(), "the change shows")
    assert overrides() == {"segment.ms": "600000", "cleanup.policy": "delete,compact"}


def test_it_deletes_records_and_lists_offsets(broker):
    topic = broker.create_topic()
    WITNESS.produce(broker, topic, samples(10))
    assert outcome(broker.admin.delete_records([TopicPartition(topic, 0, 4)])).low_watermark == 4
    for spec, offset in [(OffsetSpec.earliest(), 4), (OffsetSpec.latest(), 10)]:
        assert outcome(broker.admin.list_offsets({TopicPartition(topic, 0): spec})).offset == offset


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_it_describes_a_group_and_deletes_it_only_when_empty(broker, group, protocol):
    def listed():
        listing = broker.admin.list_consumer_groups().result(PATIENCE_S)
        return {each.group_id: each.state for each in listing.valid}

    member = group.join(CONFLUENT, protocol)
    group.check_delivery()
    # A member reads its partitions before its next heartbeat says that it has taken them.
    await_value(lambda: listed()[group.name], ConsumerGroupState.STABLE, "the group's state")
    [described] = outcome(broker.admin.describe_consumer_groups([group.name])).members
    assert len(described.assignment.topic_partitions) == PARTITIONS
    with pytest.raises(KafkaException, match="NON_EMPTY_GROUP"):
        outcome(broker.admin.delete_consumer_groups([group.name]))

    group.leave(member)
    wait_until(lambda: listed()[group.name] == ConsumerGroupState.EMPTY, "the group is empty")
    outcome(broker.admin.delete_consumer_groups([group.name]))
    assert group.name not in listed()
