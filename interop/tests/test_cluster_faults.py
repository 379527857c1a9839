"""Three nodes under steady writes, while their leaders are killed, paused and cut off."""

import json
import time
from itertools import cycle

import pytest

from harness import cluster as clusters
from harness import faults, network, paths
from harness.clients import WITNESS
from harness.cluster import NODES
from harness.processes import Background
from harness.traffic import Traffic

PARTITIONS = 6
EVERY_FAULT = [
    faults.kill,
    faults.cut_off_from_peers,
    faults.pause_until_replaced,
    faults.restart_all_in_turn,
    faults.cut_off_from_all,
    faults.kill_and_start_at_once,
    faults.cut_one_link,
    faults.pause_briefly,
]


@pytest.fixture
def separable_cluster(request, tmp_path):
    if reason := network.why_no_namespaces():
        pytest.skip(reason)
    is_kafka = request.config.getoption("broker") == "kafka"
    with network.namespaces(NODES) as made, clusters.running(tmp_path, made, is_kafka) as started:
        yield started


def test_librdkafka_loses_and_repeats_nothing_through_kills_and_pauses(cluster, capsys):
    topic = cluster.broker.create_topic(PARTITIONS)
    traffic = Traffic(cluster.bootstrap, topic, PARTITIONS)
    with traffic.flowing():
        kinds = [faults.kill, faults.pause_until_replaced, faults.pause_briefly, faults.kill]
        blows = [faults.strike_leader(cluster, topic, fault) for fault in kinds]

    stored = WITNESS.consume(cluster.broker, topic, len(traffic.read))
    traffic.check([(place, record.value) for place, record in stored])
    with capsys.disabled():
        print(f"\n{len(stored)} records\n{faults.summary(blows, traffic.gaps())}")


def test_the_load_generator_finds_no_fault_through_every_kind_of_failure(
    separable_cluster, request, tmp_path, capsys
):
    cluster, topic = separable_cluster, "checked"
    seconds = request.config.getoption("fault_seconds")
    load = f"""--bootstrap-server {cluster.bootstrap} --topic {topic} --keep-topics
        --partitions {PARTITIONS} --replication-factor 3 --producers 3 --fan-out 1 --groups 1
        --rate 600 --record-size 100 --linger 50ms --threads 1 --warmup 0s --duration {seconds}s
        --producer-property request.timeout.ms=6000 --consumer-property request.timeout.ms=6000
        --consumer-property fetch.min.bytes=10000 --drain-timeout 60s --output {tmp_path}/load"""
    command = [*cluster.network.enter(network.CLIENTS), paths.LOAD_GENERATOR, "run", *load.split()]

    with Background(command) as generator:
        # It starts to write once its group has settled.
        wanted = {topic, "__consumer_offsets"}
        cluster.await_view("the load begins", lambda view: wanted <= view.topics.keys())
        time.sleep(2)
        blows, kinds, end = [], cycle(EVERY_FAULT), time.monotonic() + seconds - 5
        while time.monotonic() < end:
            blows.append(faults.strike_leader(cluster, topic, next(kinds)))
        assert generator.end_input() == 0

    result = json.loads((tmp_path / "load/result.json").read_text())
    sends, check = result["sends"], result["check"]
    assert (sends["failed"], sends["timed_out"], sends["first_error"]) == (0, 0, None)
    assert check["verified"] == 2 * sends["acknowledged"] > 0
    with capsys.disabled():
        print(f"\n{sends['acknowledged']} records\n{faults.summary(blows, slowest_writes(result))}")


def slowest_writes(result):
    """About when the slowest write of each interval was due, and how long it took."""
    for interval in result["timeline"]:
        length_s = interval["ack"]["max_us"] / 1e6
        end_s = result["started_at_unix_ms"] / 1e3 + interval["start_seconds"] + interval["seconds"]
        yield end_s - length_s, length_s
