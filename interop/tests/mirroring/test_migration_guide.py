"""Runs the commands of docs/guides/migrating.md as written, apart from the two addresses."""

import os
import re
from contextlib import ExitStack

import pytest

from harness import logs, paths
from harness.brokers import Broker, free_port_pair
from harness.clients import WITNESS
from harness.processes import QUICK_JVM, Background, run
from harness.records import samples

GUIDE = paths.INTEROP.parent / "docs/guides/migrating.md"
RECORDS, ALREADY_READ = 100, 60


@pytest.mark.parametrize("release", ["oldest_kafka", "kafka"])
def test_the_guide_moves_topics_and_a_group(release, request, tmp_path, monkeypatch):
    kafka, port = request.getfixturevalue(release).broker, free_port_pair()
    orders, payments = (
        WITNESS.produce(kafka, kafka.create_topic(partitions, name=topic), samples(RECORDS))
        for topic, partitions in [("orders", 1), ("payments", 3)]
    )
    kafka.commit("billing", "orders", ALREADY_READ)

    guide = GUIDE.read_text().replace("kafka:9092", kafka.address)
    guide = guide.replace("ringlog:9092", f"127.0.0.1:{port}")
    install_tools(tmp_path, guide, "--oldest" if release == "oldest_kafka" else "")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}:{paths.RINGLOG.parent}", prepend=os.pathsep)
    monkeypatch.setenv("KAFKA_OPTS", " ".join(QUICK_JVM))

    with ExitStack() as running:
        printed = ""
        for block in re.findall(r"^```sh\n(.*?)^```", guide, re.MULTILINE | re.DOTALL):
            if block.startswith("ringlog serve"):
                server = running.enter_context(Background(["bash", "-c", f"exec {block}"]))
                server.await_listening(port)
            else:
                printed += run(["bash", "-e", "-o", "pipefail", "-c", block])

        ringlog = Broker(f"127.0.0.1:{port}", tmp_path)
        *copied, (_, first_new) = logs.contents(ringlog, "orders")
        assert copied == orders
        assert first_new.value == "first order on Ringlog"
        assert logs.contents(ringlog, "payments") == sorted(payments)
        assert ringlog.committed("billing") == {("orders", 0): ALREADY_READ + 1}
        assert re.findall(r"^value (\d+)", printed, re.MULTILINE) == [str(ALREADY_READ)]
        # Described once at each end.
        row = rf"orders +0 +{ALREADY_READ} +{RECORDS} +{RECORDS - ALREADY_READ} "
        assert len(re.findall(row, printed)) == 2


def install_tools(directory, guide, release_flag):
    """Under the names that they have in a Kafka download."""
    for name in re.findall(r"\bkafka-([a-z-]+)\.sh\b", guide):
        script = directory / f"kafka-{name}.sh"
        script.write_text(f'#!/bin/sh\nexec "{paths.KAFKA}" {release_flag} tool {name} "$@"\n')
        script.chmod(0o755)
