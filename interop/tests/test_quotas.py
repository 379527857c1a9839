"""Clients under a quota, and under logins that run out while they are throttled."""

import time

import pytest

from harness import clients, paths
from harness.brokers import SHARDS, free_port_pair, serving
from harness.records import samples
from harness.tools import tool, tool_on

RATE = 400_000
RECORD_BYTES = 10_000
# Half as much again as may be used at once.
RECORDS = [
    each._replace(value="x" * RECORD_BYTES) for each in samples(3 * RATE // 2 // RECORD_BYTES)
]


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    """A broker, its SASL listener, and a topic that was filled before the quota was set."""
    directory, sasl = tmp_path_factory.mktemp("quotas"), f"127.0.0.1:{free_port_pair()}"
    settings = [
        f"listeners=PLAINTEXT://127.0.0.1:0,SASL_PLAINTEXT://{sasl}",
        "sasl.scram.initial.users=SCRAM-SHA-256=[name=alice,password=secret]",
        "connections.max.reauth.ms=2000",
        "quota.window.num=2",
        f"log.dirs={directory}/data",
        f"shards={SHARDS}",
    ]
    overrides = (word for setting in settings for word in ("--override", setting))
    with serving([paths.RINGLOG, "serve", *overrides], directory) as broker:
        topic = broker.create_topic()
        # Several batches, so that reading takes several fetches.
        parts = (RECORDS[start : start + 10] for start in range(0, len(RECORDS), 10))
        written = [each for part in parts for each in clients.WITNESS.produce(broker, topic, part)]
        rates = f"producer_byte_rate={RATE},consumer_byte_rate={RATE}"
        tool_on(broker, f"configs --alter --user-defaults --add-config {rates}")
        yield broker, sasl, topic, written


@pytest.mark.parametrize("client", clients.ALL, ids=str)
def test_a_throttled_consumer_reads_everything(limited, client):
    """Another client has overdrawn the quota, so the first fetch is likely to be turned down."""
    broker, _, topic, written = limited
    began = time.monotonic()
    for each in (clients.WITNESS, client):
        assert each.consume(broker, topic, len(written)) == written
    # Three seconds' worth, of which one may be saved up and one owed for the last fetch.
    assert time.monotonic() - began > 1


@pytest.mark.parametrize("oldest", [False, True], ids=["java-4", "java-2.2.1"])
def test_a_throttled_producer_logs_in_again_and_loses_nothing(limited, oldest, tmp_path):
    broker, sasl, _, _ = limited
    topic, count, settings = broker.create_topic(), 4 * RATE // RECORD_BYTES, tmp_path / "settings"
    settings.write_text(
        f"bootstrap.servers={sasl}\nsecurity.protocol=SASL_PLAINTEXT\nsasl.mechanism=SCRAM-SHA-256\n"
        "sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required "
        'username="alice" password="secret";\n'
    )
    load = f"--topic {topic} --num-records {count} --record-size {RECORD_BYTES} --throughput -1"
    options = [*load.split(), "--print-metrics", "--producer.config", settings]
    report = tool("producer-perf-test", *options, oldest=oldest).splitlines()

    def metric(name):
        line = next(each for each in report if each.startswith(f"producer-metrics:{name}:"))
        return float(line.split()[-1])

    assert metric("produce-throttle-time-max") > 0
    assert metric("successful-reauthentication-total") > 0
    assert metric("record-send-total") >= count
    assert metric("record-error-total") == 0
