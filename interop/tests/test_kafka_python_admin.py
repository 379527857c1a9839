"""kafka-python's admin client."""

import pytest
from kafka import KafkaAdminClient, TopicPartition
from kafka.admin import ConfigResource, OffsetSpec
from kafka.errors import NoError, TopicAlreadyExistsError

from harness.brokers import unused_topic_name
from harness.clients import KAFKA_PYTHON, WITNESS
from harness.processes import await_value, wait_until
from harness.records import samples


@pytest.fixture(scope="module")
def admin(broker):
    client = KafkaAdminClient(bootstrap_servers=broker.address)
    yield client
    client.close()


def test_it_describes_the_cluster(broker, admin):
    nodes = admin.describe_cluster()["brokers"]
    assert [f"{node['host']}:{node['port']}" for node in nodes] == [broker.address]


def test_it_creates_grows_pages_through_and_deletes_a_topic(broker, admin):
    topic = unused_topic_name()
    request = {topic: {"num_partitions": 2, "replication_factor": 1}}
    admin.create_topics(request)
    with pytest.raises(TopicAlreadyExistsError):
        admin.create_topics(request)
    admin.create_partitions({topic: 3})
    wait_until(lambda: broker.partition_count(topic) == 3, "the topic has grown")

    first = admin.describe_topic_partitions([topic], response_partition_limit=2)
    second = admin.describe_topic_partitions([topic], cursor=first["next_cursor"])
    assert [
        [partition["partition_index"] for partition in page["topics"][0]["partitions"]]
        for page in (first, second)
    ] == [[0, 1], [2]]
    assert second["next_cursor"] is None

    admin.delete_topics([topic])
    wait_until(lambda: topic not in admin.list_topics(), "the topic is gone")


@pytest.mark.parametrize("incremental", [False, True], ids=["whole", "incremental"])
def test_it_changes_a_setting(broker, admin, incremental):
    def setting(name):
        described = admin.describe_configs([ConfigResource("topic", topic)], config_filter="all")
        return described["topic"][topic][name]["value"]

    topic = broker.create_topic(settings={"segment.ms": "600000"})
    change = ConfigResource("topic", topic, {"retention.bytes": "1073741824"})
    assert admin.alter_configs([change], incremental=incremental) == {"topic": {topic: "OK"}}
    wait_until(lambda: setting("retention.bytes") == "1073741824", "the change shows")
    assert setting("segment.ms") == "600000"


def test_it_deletes_records_and_sees_their_producer(broker, admin):
    partition = TopicPartition(broker.create_topic(), 0)
    WITNESS.produce(broker, partition.topic, samples(10))
    admin.delete_records({partition: 4})
    assert admin.list_partition_offsets({partition: OffsetSpec.EARLIEST})[partition].offset == 4
    [producer] = admin.describe_producers([partition])[partition].active_producers
    assert producer.last_sequence == 9


def test_it_moves_a_partition_to_another_log_directory(broker, admin):
    def holders():
        [described] = admin.describe_log_dirs({topic: [0]})
        return [each["log_dir"] for each in described["log_dirs"] if each["topics"]]

    topic = broker.create_topic()
    written = WITNESS.produce(broker, topic, samples(100))
    [other] = {str(broker.directory / name) for name in ("data", "more-data")} - set(holders())
    assert list(admin.alter_replica_log_dirs({(topic, 0, 1): other}).values()) == [NoError]
    wait_until(lambda: holders() == [other], "the partition has moved")

    written += WITNESS.produce(broker, topic, samples(100))
    assert WITNESS.consume(broker, topic, 200) == written


def test_it_describes_a_group_and_reads_its_offsets(admin, group):
    member = group.join(KAFKA_PYTHON)
    group.check_delivery()

    def state():
        described = admin.describe_groups([group.name])[group.name]
        return described["group_state"], described["protocol_data"]

    await_value(state, ("Stable", "range"), "the group's state")
    assert group.name in [each["group_id"] for each in admin.list_groups()]

    group.leave(member)
    offsets = admin.list_group_offsets(group.name)[group.name]
    assert {key.partition: commit.offset for key, commit in offsets.items()} == group.end_offsets()
