"""Ringlog's client and load generator, with Apache Kafka as the broker."""

import json

import pytest

from harness import brokers, paths, scenarios
from harness.brokers import unused_topic_name
from harness.clients import JAVA, RINGLOG
from harness.processes import run, wait_until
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
