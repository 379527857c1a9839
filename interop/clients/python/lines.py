"""The command line and output that interop/README.md describes, for the Python clients."""

import select
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from visits import Visit, visit_all

NULL = "<null>"


@dataclass
class Record:
    timestamp_ms: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes]]


class Library(Protocol):
    def __init__(self, bootstrap: str, topic: str) -> None: ...
    def produce(self, codec: str, records: list[Record]) -> None: ...
    def consume(self, count: int) -> None: ...
    def member(self, group: str, protocol: str) -> None: ...
    def visit(self, visit: Visit) -> str: ...


def main(library: type[Library]) -> None:
    match sys.argv[1:]:
        case ["produce", bootstrap, topic, codec]:
            library(bootstrap, topic).produce(codec, [_parse(line) for line in sys.stdin])
        case ["consume", bootstrap, topic, count]:
            library(bootstrap, topic).consume(int(count))
        case ["member", bootstrap, topic, group, protocol]:
            library(bootstrap, topic).member(group, protocol)
        case ["visit", bootstrap, topic, folder]:
            visit_all(folder, library(bootstrap, topic).visit)
        case unknown:
            sys.exit(f"unknown command {unknown}")


def input_has_ended() -> bool:
    """Nothing is written to a member, so its input turns readable only by ending."""
    return bool(select.select([sys.stdin], [], [], 0)[0])


def print_acked(partition: int, offset: int) -> None:
    _print("acked", partition, offset)


def print_record(partition: int, offset: int, record: Record) -> None:
    key, value = (NULL if field is None else field.decode() for field in (record.key, record.value))
    headers = (f"{name}={content.decode()}" for name, content in record.headers)
    _print("record", partition, offset, record.timestamp_ms, key, value, *headers)


def print_ownership(change: str, partitions: Iterable[int]) -> None:
    for partition in partitions:
        _print(change, partition)


def _parse(line: str) -> Record:
    timestamp, key, value, *headers = line.removesuffix("\n").split("\t")
    pairs = (header.split("=", 1) for header in headers)
    return Record(
        int(timestamp),
        None if key == NULL else key.encode(),
        None if value == NULL else value.encode(),
        [(name, content.encode()) for name, content in pairs],
    )


def _print(*fields: object) -> None:
    print("\t".join(map(str, fields)), flush=True)
