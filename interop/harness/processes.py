"""Child processes. They share our standard error, which pytest shows when a test fails."""

import os
import socket
import subprocess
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


def wait_until(probe: Callable[[], Outcome | None], wanted: str) -> Outcome:
    """Returns the first true result of `probe`."""
    deadline = time.monotonic() + PATIENCE_S
    while not (outcome := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting until {wanted}")
        time.sleep(0.02)
    return outcome


def run(command: Command, stdin: str = "", **variables: str) -> str:
    """Runs a command that must succeed, and returns its output."""
    finished = subprocess.run(
        [str(word) for word in command],
        input=stdin,
        stdout=subprocess.PIPE,
        encoding="utf-8",
        env=os.environ | variables,
        timeout=PATIENCE_S,
    )
    if finished.returncode != 0:
        raise ChildProcessError(f"{finished.args} gave {finished.returncode}:\n{finished.stdout}")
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
