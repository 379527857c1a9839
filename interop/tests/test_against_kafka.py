"""Ringlog's client and load generator, with Apache Kafka as the broker."""

import pytest

from harness import brokers, paths, scenarios
from harness.clients import JAVA, RINGLOG
from harness.processes import run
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


def test_the_load_generator_verifies_a_run(kafka, tmp_path):
    load = ["--rate", 1000, "--warmup", "0s", "--duration", "2s"]
    target = ["--bootstrap-server", kafka.address, "--output", tmp_path]
    run([paths.LOAD_GENERATOR, "run", *load, *target])
    assert (tmp_path / "result.json").exists()
