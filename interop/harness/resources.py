"""What a process holds, sampled over time."""

import re
import time
from pathlib import Path
from typing import NamedTuple


class Holding(NamedTuple):
    time_s: float
    heap_mb: float
    resident_mb: float
    descriptors: int


def holding(pid: int) -> Holding:
    status = Path(f"/proc/{pid}/status").read_text()
    kilobytes = {name: int(size) for name, size in re.findall(r"(\w+):\s+(\d+) kB", status)}
    descriptors = sum(1 for _ in Path(f"/proc/{pid}/fd").iterdir())
    return Holding(time.time(), kilobytes["RssAnon"] / 1e3, kilobytes["VmRSS"] / 1e3, descriptors)
