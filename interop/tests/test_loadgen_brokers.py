"""What the load generator finds out about the newest and the oldest Kafka that it supports."""

import json
import os

import pytest

from harness import paths, servers
from harness.processes import run

BRIEF = "run --rate 200 --warmup 0s --duration 1s"
LOOKUP = "lookup --min-size 1MiB --max-size 4MiB --duration 30ms --repeat 2"


@pytest.fixture(scope="module", params=["4.4", "2.2"])
def version(request):
    return request.param


@pytest.fixture(scope="module")
def kafka(version, tmp_path_factory):
    start = servers.oldest_kafka if version == "2.2" else servers.kafka
    with start(tmp_path_factory.mktemp("kafka")) as started:
        yield started


def measure(kafka, directory, line):
    target = ["--bootstrap-server", kafka.broker.address, "--output", directory]
    run([paths.LOAD_GENERATOR, *line.split(), *target])
    return json.loads((directory / "result.json").read_text())


def test_kafka_is_named_and_watched_and_does_not_sync(kafka, version, tmp_path):
    result = measure(kafka, tmp_path, f"{BRIEF} --broker-pid {kafka.pid}")
    broker = result["broker"]
    assert (broker["product"], broker["version"]) == ("Apache Kafka", version)
    assert [node["address"] for node in broker["members"]] == [kafka.broker.address]
    assert broker["settings"]["num.io.threads"] == "8"
    assert "max.connections.per.ip" in broker["settings"]
    assert result["durability"]["synced"] is False
    assert result["usage"]["records_per_cpu_second"] > 0
    assert result["usage"]["peak_memory_bytes"] > 50 << 20
    assert not [it for it in result["warnings"] if "cluster" in it or "no CPU" in it]


def test_kafka_syncs_if_it_flushes_every_message(kafka, tmp_path):
    result = measure(kafka, tmp_path, f"{BRIEF} --topic-config flush.messages=1")
    assert result["durability"]["synced"] is True


def test_lookups_in_kafka_are_measured_cached_and_cold(kafka, version, tmp_path):
    result = measure(kafka, tmp_path, f"{LOOKUP} --broker-pid {kafka.pid}")
    assert [point["segments"] for point in result["points"]] == [1, 5]
    for point in result["points"]:
        assert point["cpu_us"] > 0
        assert point["cold"], result["warnings"]
        assert point["cold"]["cpu_us"] > 0
    # Kafka 2.2.1 may have a rolled index mapped twice, and the kernel pages out no such page.
    if version != "2.2":
        assert result["cold_indexes_cached"] == (os.geteuid() != 0)


def test_without_its_process_kafkas_mapped_indexes_are_known_to_stay_cached(kafka, tmp_path):
    result = measure(kafka, tmp_path, f"{LOOKUP} --log-dir {kafka.broker.directory}/data")
    assert result["cold_indexes_cached"]
    assert any("only the log was cold" in warning for warning in result["warnings"])
