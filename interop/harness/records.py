"""Records as lines of text, and samples that hold what a broker could mangle."""

import struct
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

NULL = "<null>"
# In the order of their numbers in a batch's attributes.
CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]


class Record(NamedTuple):
    timestamp_ms: int
    key: str
    value: str
    headers: tuple[str, ...] = ()

    def line(self) -> str:
        return "\t".join([str(self.timestamp_ms), self.key, self.value, *self.headers]) + "\n"


class Place(NamedTuple):
    partition: int
    offset: int


Placed = tuple[Place, Record]


def parse_placed(fields: Sequence[str]) -> Placed:
    partition, offset, timestamp_ms, key, value, *headers = fields
    return Place(int(partition), int(offset)), Record(int(timestamp_ms), key, value, tuple(headers))


def samples(count: int) -> list[Record]:
    """Compressible records with distinct keys, and timestamps that go back and forth."""
    start_ms = time.time_ns() // 1_000_000 - 3_600_000
    return [
        Record(
            start_ms + number + (number % 7) * 1_000,
            f"key-{number}",
            f"value {number} " + "größe 大小 " * (number % 20),
            (f"number={number}", "twice=a", "twice=b")[: number % 4],
        )
        for number in range(count)
    ]


def awkward_samples() -> list[Record]:
    """Ordinary records, null and empty fields, and a value beyond a codec's block size."""
    ordinary = samples(200)
    last = ordinary[-1]
    # kafka-python refuses to send a record whose key and value are both null.
    mixes = [(NULL, ""), ("", NULL), ("", "")]
    blanks = [last._replace(key=key, value=value) for key, value in mixes]
    return [*ordinary, *blanks, last._replace(value="0123456789" * 10_000)]


class Batch(NamedTuple):
    first_offset: int
    codec: str
    # As stored, and so still compressed.
    records: bytes


def batches_in(segments: Iterable[Path]) -> Iterator[Batch]:
    """The batches in these .log files."""
    header = struct.Struct(">qi9xh38x")
    length_ends_at = 12
    for segment in segments:
        content, position = segment.read_bytes(), 0
        while position < len(content):
            first_offset, length, attributes = header.unpack_from(content, position)
            end = position + length_ends_at + length
            records = content[position + header.size : end]
            yield Batch(first_offset, CODECS[attributes & 0b111], records)
            position = end


def codecs_in(segments: Iterable[Path]) -> set[str]:
    return {batch.codec for batch in batches_in(segments)}
