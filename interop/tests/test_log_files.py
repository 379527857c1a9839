"""What is on disk is in Kafka's formats, and leaves the disk without being copied."""

import re

from harness import brokers
from harness.clients import WITNESS
from harness.processes import wait_until
from harness.records import CODECS, samples
from harness.tools import tool, tool_on


def dump_log(files, *flags):
    return tool("dump-log", *flags, "--files", ",".join(map(str, files)))


def test_dump_log_accepts_the_segments_and_indexes_of_a_perf_test(broker, capfd):
    topic = broker.create_topic(settings={"segment.bytes": str(1 << 20)})
    load = "--num-records 5000 --record-size 1000 --throughput -1"
    assert "5000 records sent" in tool_on(broker, f"producer-perf-test --topic {topic} {load}")
    segments = broker.files(topic, ".log")
    assert len(segments) >= 5

    batches = re.findall(
        r"^baseOffset: .* count: (\d+) .* isvalid: (\w+)", dump_log(segments), re.M
    )
    assert sum(int(count) for count, _ in batches) == 5000
    assert {is_valid for _, is_valid in batches} == {"true"}

    closed = segments[:-1]
    indexes = [path.with_suffix(suffix) for path in closed for suffix in (".index", ".timeindex")]
    assert dump_log(indexes, "--index-sanity-check").count("passed sanity check") == len(indexes)

    # The tool compares each entry with the log, and complains on standard error only.
    capfd.readouterr()
    entries = dump_log(indexes)
    assert not re.search(r"(?i)mismatch|out of order|not found|exception", capfd.readouterr().err)
    assert len(re.findall(r"^offset: \d+ position: \d+$", entries, re.M)) >= len(closed)
    assert len(re.findall(r"^timestamp: \d+ offset: \d+$", entries, re.M)) >= len(closed)


def test_dump_log_opens_batches_of_every_codec(broker, every_codec):
    topic, written = every_codec
    output = dump_log(broker.files(topic, ".log"), "--deep-iteration")
    assert set(re.findall(r"compresscodec: (\w+)", output)) == set(CODECS)
    records = re.findall(r"^\| offset: (\d+) CreateTime: (\d+)", output, re.M)
    assert records == [(str(place.offset), str(record.timestamp_ms)) for place, record in written]


def test_large_fetches_leave_by_sendfile(tmp_path):
    def bytes_sent():
        return sum(map(int, re.findall(r"sendfile.* = (\d+)$", trace.read_text(), re.M)))

    trace = tmp_path / "trace"
    # With --daemonize the broker stays our own child, and so gets our signals.
    strace = ["strace", "--daemonize", "--follow-forks", "--trace=sendfile", "--output", trace]
    with brokers.ringlog(tmp_path, wrapper=strace) as broker:
        topic = broker.create_topic()
        records = [record._replace(value="x" * 50_000) for record in samples(100)]
        written = WITNESS.produce(broker, topic, records)
        assert bytes_sent() == 0
        assert WITNESS.consume(broker, topic, len(written)) == written

    # When a socket is full, a byte is written the ordinary way to learn when there is room again.
    stored = sum(segment.stat().st_size for segment in broker.files(topic, ".log"))
    wait_until(lambda: bytes_sent() > 0.99 * stored, "the trace shows the log being sent")
