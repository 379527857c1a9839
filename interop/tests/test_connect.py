"""Kafka Connect in distributed mode, with its exactly-once source support."""

import json
from http.client import HTTPConnection

from harness.brokers import free_port_pair
from harness.clients import CONNECT_WORKER
from harness.processes import PATIENCE_S, Background, wait_until

CONVERTER = "org.apache.kafka.connect.storage.StringConverter"


def test_a_worker_copies_a_growing_file_through_a_topic(broker, tmp_path):
    topic, port = broker.create_topic(), free_port_pair()
    settings = [
        f"bootstrap.servers={broker.address}",
        f"group.id={topic}-workers",
        f"listeners=http://127.0.0.1:{port}",
        "rest.advertised.host.name=127.0.0.1",
        f"key.converter={CONVERTER}",
        f"value.converter={CONVERTER}",
        "exactly.once.source.support=enabled",
        "plugin.discovery=service_load",
        "offset.storage.partitions=2",
        "status.storage.partitions=2",
        "offset.flush.interval.ms=200",
    ]
    for store in ("config", "offset", "status"):
        settings.append(f"{store}.storage.topic={topic}-{store}")
        settings.append(f"{store}.storage.replication.factor=1")
    properties, source, copy = (tmp_path / name for name in ("worker.properties", "in", "out"))
    properties.write_text("\n".join(settings))
    source.write_text("".join(f"line {number}\n" for number in range(1000)))

    def ask(method, path, body=None):
        """None unless the worker is ready for it."""
        worker.lines()
        connection = HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)
        try:
            text = body and json.dumps(body)
            connection.request(method, path, text, {"Content-Type": "application/json"})
            response = connection.getresponse()
            return json.load(response) if response.status < 300 else None
        except ConnectionError:
            return None
        finally:
            connection.close()

    def create(name, config):
        wait_until(lambda: ask("PUT", f"/connectors/{name}/config", config), f"{name} is created")

    def is_copied():
        worker.lines()
        return copy.exists() and copy.read_text() == source.read_text()

    def has_stored_its_place():
        stored = ask("GET", "/connectors/source/offsets") or {"offsets": []}
        return [each["offset"]["position"] for each in stored["offsets"]] == [source.stat().st_size]

    with Background([*CONNECT_WORKER.command(), properties]) as worker:
        create("source", {"connector.class": "LineSource", "file": str(source), "topic": topic})
        create("sink", {"connector.class": "LineSink", "file": str(copy), "topics": topic})
        wait_until(is_copied, "the file is copied")
        with source.open("a") as file:
            file.write("one more\n")
        wait_until(is_copied, "the new line is copied")
        wait_until(has_stored_its_place, "the source's offset is committed")
