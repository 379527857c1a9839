"""Kafka's command-line tools for consumers and their groups."""

import csv
import json
import re

import pytest

from harness.clients import CONFLUENT
from harness.groups import PARTITIONS
from harness.tools import table, tool, tool_on

both_releases = pytest.mark.parametrize("oldest", [False, True], ids=["4", "2.2.1"])


@both_releases
def test_console_consumer_resumes_what_console_producer_wrote(broker, oldest):
    topic = broker.create_topic()
    address_flag = "--broker-list" if oldest else "--bootstrap-server"
    produce = ["console-producer", address_flag, broker.address, "--topic", topic]
    tool(*produce, stdin="one\ntwo\nthree\n", oldest=oldest)

    consume = f"console-consumer --topic {topic} --group {topic} --from-beginning --max-messages"
    assert tool_on(broker, f"{consume} 2", oldest=oldest) == "one\ntwo\n"
    assert tool_on(broker, f"{consume} 1", oldest=oldest) == "three\n"


def test_consumer_perf_test_reads_every_record(broker, group):
    count = len(group.write())
    words = f"consumer-perf-test --topic {group.name} --num-records {count} --timeout 100000"
    [report] = csv.DictReader(tool_on(broker, words).splitlines(), skipinitialspace=True)
    assert int(report["data.consumed.in.nMsg"]) == count


@both_releases
def test_consumer_groups_lists_describes_resets_and_deletes(broker, group, oldest):
    def consumer_groups(words):
        return tool_on(broker, f"consumer-groups {words}", oldest=oldest)

    group.join(CONFLUENT)
    group.check_delivery()
    group.leave(*group.members)
    read_up_to = group.end_offsets()
    group.write()

    assert group.name in consumer_groups("--list").split()

    output = consumer_groups(f"--describe --group {group.name}")
    rows = table(output, "TOPIC" if oldest else "GROUP")
    assert {int(row["PARTITION"]): int(row["LAG"]) for row in rows} == {
        partition: end - read_up_to[partition] for partition, end in group.end_offsets().items()
    }

    consumer_groups(f"--reset-offsets --group {group.name} --all-topics --to-offset 2 --execute")
    assert group.committed() == dict.fromkeys(range(PARTITIONS), 2)

    assert "successful" in consumer_groups(f"--delete --group {group.name}")
    assert group.committed() == {}


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_consumer_groups_shows_the_members_of_a_live_group(broker, group, protocol):
    group.join(CONFLUENT, protocol)
    group.join(CONFLUENT, protocol)
    output = tool_on(broker, f"consumer-groups --describe --group {group.name} --members")
    assert [row["#PARTITIONS"] for row in table(output, "GROUP")] == ["3", "3"]


def test_consumer_groups_deletes_the_offsets_of_one_partition(broker, group):
    group.join(CONFLUENT)
    group.check_delivery()
    group.leave(*group.members)
    tool_on(broker, f"consumer-groups --delete-offsets --group {group.name} --topic {group.name}:0")
    assert set(group.committed()) == set(range(1, PARTITIONS))


def test_dump_log_decodes_the_offsets_topic(broker, group):
    for protocol in ("classic", "consumer"):
        group.join(CONFLUENT, protocol)
        group.check_delivery()
        group.leave(*group.members)

    segments = ",".join(map(str, broker.files("__consumer_offsets", ".log")))
    output = tool("dump-log", "--offsets-decoder", "--files", segments)
    assert "Error at offset" not in output
    assert "Unknown record type" not in output

    kinds, commits = set(), {}
    for key, value in re.findall(r" key: (\{.*\}) payload: (\{.*\})$", output, re.MULTILINE):
        key, value = json.loads(key), json.loads(value)
        if group.name in key["data"].values():
            kinds.add(int(key["type"]))
            if "offset" in value["data"]:
                commits[key["data"]["partition"]] = value["data"]["offset"]
    assert commits == group.end_offsets()
    # A commit, a classic group, and a consumer group with its members and their assignments.
    assert kinds >= {1, 2, 3, 5, 6, 7, 8}
