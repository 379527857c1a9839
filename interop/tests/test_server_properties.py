"""Files with the settings that Kafka's downloads come with start Ringlog."""

from pathlib import Path

import pytest

from harness import brokers, paths
from harness.clients import WITNESS
from harness.records import samples

FILES = sorted(Path(__file__).with_name("properties").glob("*.properties"))


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")], ids=["unix", "windows"]
)
@pytest.mark.parametrize("original", FILES, ids=lambda path: path.stem)
def test_kafkas_file_starts_a_working_broker(original, encoding, newline, tmp_path):
    # A test may not take the well-known ports or folders, nor listen beyond loopback.
    port = brokers.free_port_pair()
    text = original.read_text().replace("://:", "://127.0.0.1:").replace("/tmp/", f"{tmp_path}/")
    text = text.replace(":9092", f":{port}").replace(":9093", f":{port + 1}")
    file = tmp_path / "server.properties"
    file.write_text(text, encoding=encoding, newline=newline)

    with brokers.serving([paths.RINGLOG, "serve", file], tmp_path) as broker:
        assert broker.address.endswith(f":{port}")
        topic = broker.create_topic()
        written = WITNESS.produce(broker, topic, samples(10))
        assert WITNESS.consume(broker, topic, 10) == written
        assert broker.files(topic, ".log")
