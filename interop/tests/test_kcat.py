"""kcat, which brings an older librdkafka than confluent-kafka does."""

import json

import pytest

from harness.clients import WITNESS
from harness.processes import run
from harness.records import CODECS, NULL, codecs_in, samples


def kcat(broker, *arguments, stdin=""):
    return run(["kcat", "-b", broker.address, *arguments], stdin)


def test_it_lists_the_broker_and_partitions(broker):
    topic = broker.create_topic(partitions=2)
    listing = json.loads(kcat(broker, "-L", "-J", "-t", topic))
    assert listing["brokers"] == [{"id": 1, "name": broker.address}]
    assert [each["leader"] for each in listing["topics"][0]["partitions"]] == [1, 1]


@pytest.mark.parametrize("codec", CODECS)
def test_it_produces_keys_and_headers(broker, codec):
    topic = broker.create_topic()
    records = samples(200)
    lines = "".join(f"{record.key}:{record.value}\n" for record in records)
    kcat(broker, "-P", "-t", topic, "-K:", "-H", "from=kcat", "-z", codec, stdin=lines)

    read = [record[1:] for _, record in WITNESS.consume(broker, topic, len(records))]
    assert read == [(record.key, record.value, ("from=kcat",)) for record in records]
    assert codec in codecs_in(broker.files(topic, ".log"))


def test_it_reads_every_codec_to_the_end(broker, every_codec):
    topic, written = every_codec
    output = kcat(broker, "-C", "-t", topic, "-e", "-f", r"%p %o %T %k %s\n")
    assert sorted(output.splitlines()) == sorted(
        f"{place.partition} {place.offset} {timestamp_ms} {key} {value}".replace(NULL, "")
        for place, (timestamp_ms, key, value, _) in written
    )


def test_it_finds_an_offset_by_time(broker):
    topic = broker.create_topic()
    written = WITNESS.produce(broker, topic, samples(100), "lz4")
    target_ms = written[41][1].timestamp_ms
    first = next(place.offset for place, record in written if record.timestamp_ms >= target_ms)
    assert kcat(broker, "-Q", "-t", f"{topic}:0:{target_ms}") == f"{topic} [0] offset {first}\n"


def test_it_resumes_in_a_group(broker, group):
    for _ in range(2):
        written = group.write()
        options = ["-X", "auto.offset.reset=earliest", "-e", "-f", r"%p %o\n"]
        output = kcat(broker, *options, "-G", group.name, group.name)
        assert sorted(output.splitlines()) == sorted(f"{p} {offset}" for (p, offset), _ in written)
