"""Everything at once on three nodes, for as long as --soak-seconds says.

The first node is paused and cut off, but never restarted, so that a leak has the whole run to show.
"""

import json
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count, cycle

import pytest

from harness import cluster as clusters
from harness import faults, network, paths
from harness.cluster import NODES
from harness.processes import Background, await_value, run, wait_until
from harness.resources import holding

SURVIVOR, *MORTALS = NODES
SOURCE = f"10.0.0.{network.CLIENTS}:9092"
FAULTS = [
    (faults.kill, cycle(MORTALS)),
    (faults.cut_off_from_peers, cycle(NODES)),
    (faults.pause_until_replaced, cycle(NODES)),
    (faults.restart, cycle(MORTALS)),
    (faults.cut_off_from_all, cycle(NODES)),
    (faults.kill_and_start_at_once, cycle(MORTALS)),
    (faults.cut_one_link, cycle(NODES)),
    (faults.pause_briefly, cycle(NODES)),
]
CALM_S = 16
SETTINGS = [
    "log.retention.check.interval.ms=5000",
    "log.cleaner.backoff.ms=5000",
    "leader.imbalance.check.interval.seconds=5",
    "offsets.topic.segment.bytes=1048576",
    "transaction.state.log.segment.bytes=1048576",
]
LOAD = """--keep-topics --partitions 6 --record-size 200 --threads 1 --warmup 0s --drain-timeout 60s
    --topic-config segment.bytes=1048576
    --producer-property request.timeout.ms=6000 --consumer-property request.timeout.ms=6000"""
# Readers are never this far behind, so whatever they miss is a loss.
RETAINED = "--replication-factor 3 --topic-config retention.ms=120000"
LOADS = {
    "grouped": f"{RETAINED} --rate 1000 --linger 5ms --producers 2 --fan-out 1 --groups 2"
    # A member that could not say goodbye holds its group up until its session ends, and each new
    # coordinator starts that session afresh. The default 45 s would outlast fault after fault.
    " --consumers 2 --churn 7s --consumer-property session.timeout.ms=8000"
    " --consumer-property heartbeat.interval.ms=500",
    "transacted": f"{RETAINED} --rate 300 --producers 2 --transaction-size 10",
    "compacted": "--replication-factor 3 --rate 500 --linger 50ms --keys uniform --key-count 1000"
    " --topic-config cleanup.policy=compact --topic-config min.compaction.lag.ms=120000",
    "mirrored": "--rate 300 --linger 50ms --compression lz4",
}


@pytest.fixture
def seconds(request):
    if reason := network.why_no_namespaces():
        pytest.skip(reason)
    return request.config.getoption("soak_seconds")


@pytest.mark.soak
def test_nothing_is_lost_while_everything_happens_at_once(seconds, tmp_path, capsys):
    with ExitStack() as stack:
        made = stack.enter_context(network.namespaces(NODES))
        cluster = stack.enter_context(clusters.running(tmp_path, made, False, SETTINGS))
        client = made.enter(network.CLIENTS)
        link = [*client, paths.RINGLOG, "mirror"]
        destination = ["--bootstrap-server", cluster.bootstrap]

        def start(*command):
            return stack.enter_context(Background([*client, *command]))

        source = start(
            *(paths.RINGLOG, "serve", "--override", f"listeners=PLAINTEXT://{SOURCE}"),
            *("--override", f"log.dirs={tmp_path}/source", "--override", "shards=1"),
        )
        wait_until(source.lines, "the source serves")
        run([*link, "add", "feed", *destination, "--from", SOURCE, "--topics", "mirrored"])
        generators = [
            start(
                *(paths.LOAD_GENERATOR, "run", "--topic", topic, *LOAD.split(), *load.split()),
                *("--bootstrap-server", SOURCE if topic == "mirrored" else cluster.bootstrap),
                *("--duration", f"{seconds}s", "--output", tmp_path / topic),
            )
            for topic, load in LOADS.items()
        ]
        end = time.monotonic() + seconds - CALM_S
        cluster.await_view("the loads begin", lambda view: LOADS.keys() <= view.topics.keys())

        calms, stop = [], threading.Event()
        with ThreadPoolExecutor(1) as threads:
            visitors = threads.submit(come_and_go, client, cluster.bootstrap, stop)
            try:
                for fault, victims in cycle(FAULTS):
                    time.sleep(CALM_S)
                    calms.append(holding(cluster.pid(SURVIVOR)))
                    if time.monotonic() > end - CALM_S:
                        break
                    fault(cluster, next(victims))
                    cluster.await_whole()
            finally:
                stop.set()
        assert [generator.end_input() for generator in generators] == [0] * len(LOADS)

        def status():
            report = json.loads(run([*link, "status", "feed", *destination, "--json"]))
            return report["lag_records"], report["problems"]

        await_value(status, (0, []), "the link's lag, with its problems,")
        original = listing(client, SOURCE, "mirrored")
        assert listing(client, cluster.bootstrap, "mirrored") == original
        kept = {topic: len(listing(client, cluster.bootstrap, topic)) for topic in LOADS}

    results = {each: json.loads((tmp_path / each / "result.json").read_text()) for each in LOADS}
    with capsys.disabled():
        print(f"\n{len(calms) - 1} faults, {visitors.result()} clients that came and went")
        for topic, result in results.items():
            print(f"{topic}: {result['sends']['acknowledged']} acknowledged, {kept[topic]} kept")
        print(trend(calms, results["grouped"]))
    for topic, result in results.items():
        sends, check = result["sends"], result["check"]
        assert check["verified"] >= sends["acknowledged"] > 0
        assert (sends["failed"], check["expired"]) == (0, 0), sends["first_error"]
        if topic == "mirrored":
            assert kept[topic] == sends["acknowledged"]
        elif seconds >= 600:
            assert kept[topic] < sends["acknowledged"] * 0.75, f"{topic} was never trimmed"


def come_and_go(client, bootstrap, stop):
    """Members of new groups, each killed after a moment. Returns how many there were."""
    for number in count():
        if stop.is_set():
            return number
        group = ["-G", f"visitors{number % 50}", "-X", "session.timeout.ms=6000", "grouped"]
        with Background([*client, "kcat", "-q", "-X", "log_level=0", "-b", bootstrap, *group]):
            stop.wait(1)


def listing(client, bootstrap, topic):
    kcat = ["kcat", "-C", "-q", "-e", "-b", bootstrap, "-t", topic, "-X", "check.crcs=true"]
    return sorted(run([*client, *kcat, "-f", "%p %o %T %S\n"]).splitlines())


def trend(calms, result):
    """For each sixth of the run, median holdings between faults, and the p99 of calm intervals.

    Most intervals hold a fault or a rebalance, so the lowest tenth stands for the calm ones.
    """
    lines = ["minute  heap MB  resident MB  descriptors  ack p99 ms  end-to-end p99 ms"]
    timeline = [each for each in result["timeline"] if each["end_to_end"]["count"]]
    parts = min(6, len(calms))
    for samples, intervals in zip(split(calms, parts), split(timeline, parts), strict=True):
        _, heap, resident, descriptors = map(statistics.median, zip(*samples, strict=True))
        ack, whole = (
            sorted(each[name]["p99_us"] for each in intervals)[len(intervals) // 10] / 1e3
            for name in ("ack", "end_to_end")
        )
        minute = (intervals[-1]["start_seconds"] + intervals[-1]["seconds"]) / 60
        held = f"{heap:8.1f} {resident:12.1f} {descriptors:12.0f}"
        lines.append(f"{minute:6.0f} {held} {ack:11.2f} {whole:18.2f}")
    return "\n".join(lines)


def split(items, parts):
    return [items[len(items) * n // parts : len(items) * (n + 1) // parts] for n in range(parts)]
