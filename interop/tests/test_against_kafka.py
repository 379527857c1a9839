"""Ringlog's client, load generator and command line, with Apache Kafka as the broker."""

import json

import pytest

from harness import brokers, logs, paths, scenarios
from harness.brokers import unused_topic_name
from harness.clients import JAVA, RINGLOG
from harness.processes import await_value, run, wait_until
from harness.records import CODECS


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    with brokers.kafka(tmp_path_factory.mktemp("kafka")) as started:
        yield started


@pytest.mark.parametrize("codec", CODECS)
def test_the_client_produces(kafka, codec):
    scenarios.check_producing(kafka, RINGLOG, codec)


def test_the_client_reads_every_codec_in_order(kafka):
    topic, written = scenarios.write_every_codec(kafka)
    assert RINGLOG.consume(kafka, topic, len(written)) == written


def test_the_client_shares_a_group_with_javas(kafka):
    scenarios.check_group_life(kafka, RINGLOG, JAVA, "classic")


@pytest.mark.parametrize(
    ("consumers", "reads_of_each_record"),
    [("--fan-out 1", 1), ("--groups 2 --consumers 2", 2)],
    ids=["assigned", "groups"],
)
def test_the_load_generator_verifies_every_record(kafka, tmp_path, consumers, reads_of_each_record):
    topic = unused_topic_name()
    load = f"--topic {topic} --rate 1000 --warmup 0s --duration 2s {consumers}".split()
    target = ["--bootstrap-server", kafka.address, "--output", tmp_path]
    run([paths.LOAD_GENERATOR, "run", *load, *target])

    result = json.loads((tmp_path / "result.json").read_text())
    assert result["check"]["verified"] == reads_of_each_record * result["sends"]["acknowledged"] > 0
    wait_until(lambda: kafka.partition_count(topic) == 0, "the generator's topic is gone")


def command(kafka, line, stdin=""):
    return run([paths.RINGLOG, *line.split(), "--bootstrap-server", kafka.address], stdin)


def report(kafka, line):
    return json.loads(command(kafka, f"{line} --json"))


def test_the_command_line_manages_a_topic_and_its_group(kafka):
    topic = unused_topic_name()
    command(kafka, f"topic create {topic} --partitions 1")
    command(kafka, f"produce {topic} --key-separator :", "a:1\nb:2\nc:3\n")
    command(kafka, f"topic alter {topic} --partitions 2 --config retention.ms=-1")
    # Kafka's controller answers before its broker has heard of the change.
    wait_until(lambda: len(logs.end_offsets(kafka, topic)) == 2, "both partitions have a leader")

    def description():
        (described,) = report(kafka, f"topic describe {topic}")
        retention = described["settings"].get("retention.ms", {}).get("value")
        return retention, described["partitions"][0]["end_offset"]

    await_value(description, ("-1", 3), "the retention, with the end offset,")

    consume = f"consume {topic} --group {topic} --until-end --print key,value"
    assert command(kafka, f"{consume} --count 2") == "a\t1\nb\t2\n"
    assert report(kafka, f"group describe {topic}")[0]["lag"] == 1
    command(kafka, f"group reset {topic} --topic {topic}:0 --shift-by -1 --yes")
    assert command(kafka, consume) == "b\t2\nc\t3\n"
    assert topic in [group["name"] for group in report(kafka, "group list")]

    command(kafka, f"group delete {topic} --yes")
    assert kafka.committed(topic) == {}
    command(kafka, f"topic delete {topic} --yes")
    wait_until(lambda: kafka.partition_count(topic) == 0, "the topic is gone")


def test_the_command_line_manages_a_user_and_a_quota(kafka):
    def mechanism_counts():
        return [len(user["credentials"]) for user in report(kafka, "user list")]

    command(kafka, "user create ada --password-stdin", "secret\n")
    command(kafka, "user quota set ada --produce 1M")
    quota = {"entity": {"user": "ada"}, "limits": {"producer_byte_rate": 1 << 20}}
    wait_until(lambda: report(kafka, "user quota list") == [quota], "the quota is listed")
    assert mechanism_counts() == [2]
    command(kafka, "user delete ada --yes")
    wait_until(lambda: mechanism_counts() == [], "the user is gone")
