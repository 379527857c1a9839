"""Child processes. They share our standard error, which pytest shows when a test fails."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self, TypeVar

Command = Sequence[str | int | Path]
Outcome = TypeVar("Outcome")

# Only a failing test waits this long, so it can allow for a JVM starting on a loaded machine.
PATIENCE_S = 120
# Every JVM here is short-lived, so start-up time matters more than peak speed.
QUICK_JVM = ["-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-XX:+UseSerialGC"]


def wait_until(
    probe: Callable[[], Outcome | None], wanted: str, found: Callable[[], object] | None = None
) -> Outcome:
    """Returns the first true result of `probe`. If none comes, `found` tells what is amiss."""
    deadline = time.monotonic() + PATIENCE_S
    while not (outcome := probe()):
        if time.monotonic() > deadline:
            detail = f", and found {found()}" if found else ""
            raise TimeoutError(f"gave up waiting until {wanted}{detail}")
        time.sleep(0.02)
    return outcome


def await_value(probe: Callable[[], object], expected: object, subject: str) -> None:
    """Asserts what becomes true only after a while, such as a change that must reach a broker."""
    wait_until(lambda: probe() == expected, f"{subject} is {expected}", found=probe)


def run(command: Command, stdin: str = "", **variables: str) -> str:
    """Runs a command that must succeed, and returns its output."""
    words = [str(word) for word in command]
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as errors:
        try:
            finished = subprocess.run(
                words,
                input=stdin,
                stdout=subprocess.PIPE,
                stderr=errors,
                encoding="utf-8",
                env=os.environ | variables,
                timeout=PATIENCE_S,
            )
        finally:
            errors.seek(0)
            sys.stderr.write(complaints := errors.read())
    if finished.returncode != 0:
        # A JVM follows its reason with a stack trace, whose lines are indented.
        reasons = [line for line in complaints.splitlines() if line[:1].strip()][-3:]
        failure = f"{Path(words[0]).name} gave {finished.returncode}: {' '.join(reasons)}"
        raise ChildProcessError(f"{failure}\n{words}\n{finished.stdout}")
    return finished.stdout


class Background:
    """A process that runs beside a test, and never outlives its `with` block."""

    def __init__(self, command: Command, **variables: str) -> None:
        # A file, unlike a pipe, cannot fill up and stall the process.
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.PIPE,
            stdout=self._output,
            env=os.environ | variables,
        )
        self.pid = self._process.pid
        self._may_exit = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._process, self._output:
            self._process.kill()

    def lines(self) -> list[str]:
        """The whole lines printed so far. Fails at once if the process has died."""
        if not self._may_exit and self._process.poll() is not None:
            raise ChildProcessError(f"{self._process.args!r} gave {self._process.returncode}")
        descriptor = self._output.fileno()
        printed = os.pread(descriptor, os.fstat(descriptor).st_size, 0)
        return [line.decode() for line in printed.split(b"\n")[:-1]]

    def await_listening(self, port: int) -> None:
        def accepts() -> bool:
            self.lines()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        wait_until(accepts, f"something listens on port {port}")

    def end_input(self) -> int:
        """Closes standard input, and returns the exit status."""
        self._may_exit = True
        self._process.communicate(timeout=PATIENCE_S)
        return self._process.returncode

    def terminate(self) -> int:
        """Sends SIGTERM, and returns the exit status."""
        self._process.terminate()
        return self.end_input()
