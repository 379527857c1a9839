#!/usr/bin/env python3
"""Checks the verdicts of `ringlog-loadgen` by experiment. See docs/reference/performance.md.

Identical brokers must seldom be called worse, and one that is a fifth slower nearly always.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from signal import SIGCONT, SIGSTOP
from typing import Any

GATE = ["--max-regression", "10%"]
SLOWDOWN = 0.2
LOADS = {
    "a fixed rate": "--rate 5000 --record-size 100",
    "flat out": "--rate max --record-size 100 --consumers 0",
}
# The broker's core sets the pace of this load.
SATURATING = "--driver pre-encoded --rate max --record-size 100 --batch-size 0 --consumers 0 \
--producers 16 --partitions 16 --broker-setting log.write.caching=true"
# Beside a process of the usual priority, the scheduler gives this niceness 21% of a core.
THIEF_NICENESS = 6


class Experiment:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder = options, folder
        self.tally: dict[str, Counter[str]] = {}

    def command(self, load: str, output: Path) -> list[str]:
        options = self.options
        times = ["--warmup", options.warmup, "--duration", options.duration]
        repeat = ["--repeat", str(options.repeat)]
        targets = ["--target", "a=temporary", "--target", "b=temporary"]
        return [options.loadgen, "run", *load.split(), *times, *repeat, *targets, "-o", str(output)]

    def judge(self, case: str, first: Path, second: Path, gate: list[str] = GATE) -> None:
        command = [self.options.loadgen, "compare", first, second, "--json", *gate]
        finished = subprocess.run(command, capture_output=True, text=True, check=False)
        if finished.returncode > 1:
            sys.exit(finished.stderr)
        self.tally.setdefault(case, Counter())[json.loads(finished.stdout)["verdict"]] += 1

    def changed(self, result: Path, *, slow: bool = False, single: bool = False) -> Path:
        """A copy of a result that is a fifth slower in every round, or that has only its first."""
        document = json.loads((result / "result.json").read_text())
        if single:
            document |= document.pop("rounds")[0]
        for run in document["rounds"] if slow else []:
            slow_down(run)
        copy = self.folder / f"changed-{result.name}.json"
        copy.write_text(json.dumps(document))
        return copy

    def identical(self, name: str, load: str, count: int) -> None:
        outputs = [self.folder / f"{name}-{trial}" for trial in range(count)]
        for output in outputs:
            if not output.exists():
                subprocess.run(self.command(load, output), capture_output=True, check=True)
            a, b = output / "a", output / "b"
            self.judge(f"{name}, identical, in turns", a, b)
            self.judge(f"{name}, scaled by a fifth, in turns", a, self.changed(b, slow=True))
            singles = [self.changed(side, single=True) for side in (a, b)]
            self.judge(f"{name}, identical, single runs", singles[0], singles[1])
        for earlier, later in pairwise(outputs):
            a, b = earlier / "a", later / "b"
            self.judge(f"{name}, identical, one after the other", a, b)
            slower = self.changed(b, slow=True)
            self.judge(f"{name}, scaled by a fifth, one after the other", a, slower)

    def robbed(self, count: int) -> None:
        """The second broker has its core to itself for four fifths of the time."""
        for trial in range(count):
            output = self.folder / f"robbed-{trial}"
            if not output.exists():
                self.rob(self.command(SATURATING, output))
            gate = ["--max-regression", "produced=10%"]
            self.judge("a fifth of the core taken, in turns", output / "a", output / "b", gate)

    def rob(self, command: list[str]) -> None:
        streams: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        with thief() as process, subprocess.Popen(command, text=True, **streams) as generator:
            for line in generator.stderr or []:
                if line.startswith("== "):
                    process.send_signal(SIGCONT if line.startswith("== b") else SIGSTOP)
        if generator.returncode != 0:
            sys.exit(f"{command} failed")


def slow_down(run: dict[str, Any]) -> None:
    """Flat out, a slower broker takes fewer records. At a fixed rate, each takes longer."""
    if run["workload"]["rate"] is None:
        run["throughput"]["produced_records_per_second"] *= 1 - SLOWDOWN
        run["usage"]["records_per_cpu_second"] *= 1 - SLOWDOWN
    for latency in run["latency"].values():
        for percentile in ("p50_us", "p99_us"):
            latency[percentile] *= 1 + SLOWDOWN


@contextmanager
def thief() -> Iterator[subprocess.Popen[bytes]]:
    """A busy process on the first CPU, which is a temporary broker's."""
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            os.sched_setaffinity(process.pid, {min(os.sched_getaffinity(0))})
            os.setpriority(os.PRIO_PROCESS, process.pid, THIEF_NICENESS)
            yield process
        finally:
            process.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loadgen", default="target/release/ringlog-loadgen")
    parser.add_argument("--trials", type=int, default=50, help="for each of the two loads")
    parser.add_argument("--robbed", type=int, default=20, help="trials with a real slowdown")
    parser.add_argument("--repeat", type=int, default=10, help="rounds, as a gate has by default")
    parser.add_argument("--warmup", default="100ms")
    parser.add_argument("--duration", default="300ms")
    parser.add_argument("--keep", type=Path, help="keep the results here, and use those that are")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        experiment = Experiment(options, options.keep or Path(scratch))
        for name, load in LOADS.items():
            experiment.identical(name, load, options.trials)
        experiment.robbed(options.robbed)
    print("| Case | Worse | Better | Inconclusive |\n|---|--:|--:|--:|")
    for case, verdicts in experiment.tally.items():
        counts = " | ".join(str(verdicts[it]) for it in ("worse", "better", "inconclusive"))
        print(f"| {case.capitalize()} | {counts} |")


if __name__ == "__main__":
    main()
