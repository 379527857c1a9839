"""Kafka's command-line tools."""

from pathlib import Path

from . import paths
from .brokers import Broker
from .processes import QUICK_JVM, Command, run


def tool(name: str, *arguments: str | int | Path, stdin: str = "", oldest: bool = False) -> str:
    """Runs kafka-NAME, which must succeed, and returns its output."""
    release = ["--oldest"] if oldest else []
    command: Command = [paths.KAFKA, *release, "tool", name, *arguments]
    return run(command, stdin, KAFKA_OPTS=" ".join(QUICK_JVM))


def tool_on(broker: Broker, words: str, stdin: str = "", oldest: bool = False) -> str:
    """Runs a tool against a broker. `words` holds its name and arguments, as typed in a shell."""
    name, *arguments = words.split()
    return tool(name, *arguments, "--bootstrap-server", broker.address, stdin=stdin, oldest=oldest)


def table(output: str, first_heading: str) -> list[dict[str, str]]:
    """The rows of a table whose cells hold no spaces."""
    rows = [line.split() for line in output.splitlines() if line.strip()]
    start = next(number for number, row in enumerate(rows) if row[0] == first_heading)
    return [dict(zip(rows[start], row, strict=True)) for row in rows[start + 1 :]]
