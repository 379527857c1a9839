"""The `visit` command that interop/README.md describes, for the Python clients."""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass


@dataclass
class Visit:
    value: str
    address: str
    patience_s: int
    protocol: str
    # Paths of PEM files, or empty.
    authority: str
    identity: str
    mechanism: str
    user: str
    password: str


def visit_all(folder: str, visit: Callable[[Visit], str]) -> None:
    def outcome(line: str) -> str:
        value, address, patience_s, protocol, *rest = line.removesuffix("\n").split("\t")
        files = [f"{folder}/{name}.pem" if name else "" for name in rest[:2]]
        try:
            wanted = Visit(value, address, int(patience_s), protocol, *files, *rest[2:])
            return f"read\t{visit(wanted)}"
        except Exception as error:
            return f"refused\t{error!r}"

    given = list(sys.stdin)
    with ThreadPoolExecutor(len(given)) as threads:
        print(*threads.map(outcome, given), sep="\n")
