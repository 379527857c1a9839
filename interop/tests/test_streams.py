"""The Kafka Streams application of docs/guides/streams.md, while it and brokers are killed."""

import re
import textwrap
import threading
import time
from collections import defaultdict
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import count, pairwise

import pytest
from confluent_kafka import Producer

from harness import faults, paths
from harness.clients import PAYMENT_TOTALS
from harness.processes import PATIENCE_S, Background
from harness.transactions import reading

PARTITIONS = 3
ACCOUNTS = 7
MINUTE_MS = 60_000
# Enough new totals to show that the application is at work again.
PROGRESS = 50


@contextmanager
def paying(bootstrap):
    """Keeps payments coming, no two alike. Yields their amounts, by account and minute."""
    producer = Producer(
        {"bootstrap.servers": bootstrap, "enable.idempotence": True, "log_level": 2}
    )
    paid, failures, stop = defaultdict(list), [], threading.Event()
    start_ms = time.time_ns() // 1_000_000 - 10 * MINUTE_MS

    def pay():
        for cents in count(1):
            account, timestamp_ms = f"account-{cents % ACCOUNTS}", start_ms + cents % 200 * 1_000
            minute = datetime.fromtimestamp(timestamp_ms // MINUTE_MS * 60, UTC)
            paid[f"{account}@{minute:%Y-%m-%dT%H:%M:%SZ}"].append(cents)
            producer.produce(
                "payments",
                key=f"payment-{cents}",
                value=f"{account},{cents}",
                timestamp=timestamp_ms,
                on_delivery=lambda error, _: error and failures.append(error),
            )
            producer.poll(0)
            if stop.wait(0.01):
                return

    payer = threading.Thread(target=pay)
    payer.start()
    try:
        yield paid
    finally:
        stop.set()
        payer.join()
    assert (producer.flush(PATIENCE_S), failures) == (0, [])


@pytest.mark.parametrize(
    "cluster", [["transaction.state.log.num.partitions=3"]], indirect=True, ids=[""]
)
def test_totals_are_exact_although_the_application_and_every_broker_are_killed(cluster, tmp_path):
    broker = cluster.broker
    for topic in ("payments", "totals"):
        broker.create_topic(PARTITIONS, name=topic)
    command = [
        *PAYMENT_TOTALS.command(),
        f"bootstrap.servers={cluster.bootstrap}",
        f"state.dir={tmp_path}/state",
        # Without a cache each payment makes one new total, so that each can be accounted for.
        "statestore.cache.max.bytes=0",
        # A static member takes its own place again without waiting for its session to end.
        "group.instance.id=only",
        # A kill is then all but sure to find a transaction open.
        "commit.interval.ms=500",
    ]

    with reading(broker, "totals") as totals:

        def await_progress():
            totals.await_count(len(totals.poll()) + PROGRESS)

        with paying(cluster.bootstrap) as paid:
            for nodes in ([1], [2, 3]):
                # The end of the block kills the application.
                with Background(command):
                    await_progress()
                    for node in nodes:
                        faults.kill(cluster, node)
                        cluster.await_whole()
                        await_progress()
        with Background(command) as application:
            totals.await_count(sum(map(len, paid.values())))
            application.terminate()

    with reading(broker, "totals") as totals:
        running = defaultdict(lambda: [0])
        for entry in totals.await_end():
            running[entry.key].append(int(entry.value))
    added = {key: sorted(b - a for a, b in pairwise(each)) for key, each in running.items()}
    assert added == paid
    assert broker.partition_count("payment-totals-by-account-repartition") == PARTITIONS
    assert broker.partition_count("payment-totals-totals-changelog") == PARTITIONS


def test_the_manual_shows_the_topology_that_is_tested():
    manual = (paths.INTEROP.parent / "docs/guides/streams.md").read_text()
    [shown] = re.findall(r"```java\n(.*?)```", manual, re.DOTALL)
    source = (paths.INTEROP / "clients/java/PaymentTotals.java").read_text()
    assert textwrap.indent(shown, " " * 8) in source
