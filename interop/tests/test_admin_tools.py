"""Kafka's command-line tools for topics, settings and logs."""

import json
import re

import pytest

from harness.brokers import unused_topic_name
from harness.clients import WITNESS
from harness.processes import wait_until
from harness.records import samples
from harness.tools import tool, tool_on


@pytest.mark.parametrize("oldest", [False, True], ids=["4", "2.2.1"])
def test_topics_creates_grows_describes_lists_and_deletes(broker, oldest):
    def topics(words):
        return tool_on(broker, f"topics {words}", oldest=oldest)

    topic = unused_topic_name()
    shape = "--partitions 2 --replication-factor 1"
    topics(f"--create --topic {topic} {shape} --config retention.ms=86400000")
    topics(f"--alter --topic {topic} --partitions 3")

    description = topics(f"--describe --topic {topic}")
    assert "retention.ms=86400000" in description
    partitions = re.findall(r"Partition: (\d+)\s+Leader: 1\s+Replicas: 1\s+Isr: 1", description)
    assert partitions == ["0", "1", "2"]
    assert topic in topics("--list").split()

    topics(f"--delete --topic {topic}")
    wait_until(lambda: broker.partition_count(topic) == 0, "the topic is gone")


def test_configs_changes_a_live_topic(broker):
    topic = broker.create_topic(settings={"segment.ms": "600000"})
    change = "--add-config cleanup.policy=[compact,delete] --delete-config segment.ms"
    tool_on(broker, f"configs --alter --topic {topic} {change}")

    _, setting = tool_on(broker, f"configs --describe --topic {topic}").splitlines()
    assert setting.split()[0] == "cleanup.policy=compact,delete"
    assert "DYNAMIC_TOPIC_CONFIG:cleanup.policy=compact,delete" in setting
    assert "DEFAULT_CONFIG:log.cleanup.policy=delete" in setting


def test_configs_shows_where_a_brokers_settings_come_from(broker):
    output = tool_on(broker, "configs --describe --broker 1 --all")
    assert "STATIC_BROKER_CONFIG:offsets.topic.num.partitions=3" in output
    assert "DEFAULT_CONFIG:log.segment.bytes=1073741824" in output


def test_log_dirs_gives_the_size_on_disk(broker):
    topic = broker.create_topic()
    WITNESS.produce(broker, topic, samples(100))
    output = tool_on(broker, f"log-dirs --describe --topic-list {topic}")

    [described] = json.loads(output.splitlines()[-1])["brokers"]
    sizes = {
        (directory["logDir"], partition["partition"]): partition["size"]
        for directory in described["logDirs"]
        for partition in directory["partitions"]
    }
    [segment] = broker.files(topic, ".log")
    assert sizes == {(str(segment.parent.parent), f"{topic}-0"): segment.stat().st_size}


def test_get_offsets_sees_what_delete_records_left(broker, tmp_path):
    topic = broker.create_topic()
    written = WITNESS.produce(broker, topic, samples(100))
    plan = tmp_path / "plan.json"
    cut = {"topic": topic, "partition": 0, "offset": 40}
    plan.write_text(json.dumps({"version": 1, "partitions": [cut]}))
    assert "low_watermark: 40" in tool_on(broker, f"delete-records --offset-json-file {plan}")

    newest, _ = max(written, key=lambda placed: placed[1].timestamp_ms)
    for time, offset in [("earliest", 40), ("latest", 100), ("max-timestamp", newest.offset)]:
        output = tool_on(broker, f"get-offsets --topic {topic} --time {time}")
        assert output == f"{topic}:0:{offset}\n"
    assert WITNESS.consume(broker, topic, 60) == written[40:]


def test_cluster_gives_the_id_that_metadata_gives(broker):
    cluster_id = broker.admin.list_topics().cluster_id
    assert tool_on(broker, "cluster cluster-id") == f"Cluster ID: {cluster_id}\n"


def test_features_lists_the_finalized_levels(broker, request):
    output = tool("features", "--bootstrap-server", broker.address, "describe")
    levels = dict(re.findall(r"Feature: (\S+).*FinalizedVersionLevel: (\S+)", output))
    assert levels["transaction.version"] == "2"
    is_kafka = request.config.getoption("broker") == "kafka"
    assert levels.get("ringlog.version") == (None if is_kafka else "1")


def test_broker_api_versions_finds_produce_and_fetch_usable(broker):
    output = tool_on(broker, "broker-api-versions")
    assert re.search(r"Produce\(0\): 0 to \d+ \[usable: 1\d\]", output)
    assert re.search(r"Fetch\(1\): 4 to \d+ \[usable: 1\d\]", output)
