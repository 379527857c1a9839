"""Mirror links, through the `ringlog mirror` command."""

import json
from dataclasses import dataclass
from typing import Any, Self

from . import logs, paths
from .brokers import Broker
from .processes import PATIENCE_S, await_value, run, wait_until


@dataclass(frozen=True)
class Link:
    name: str
    source: Broker
    destination: Broker

    def add(self, topics: str, *flags: str) -> Self:
        self.command("add", "--from", self.source.address, "--topics", topics, *flags)
        return self

    def promote(self, *flags: str) -> str:
        # The command must give up, and say why, before it is killed.
        return self.command("promote", "--timeout", str(PATIENCE_S - 20), *flags)

    def command(self, verb: str, *flags: str) -> str:
        target = ["--bootstrap-server", self.destination.address]
        return run([paths.RINGLOG, "mirror", verb, self.name, *target, *flags])

    def status(self) -> dict[str, Any]:
        status: dict[str, Any] = json.loads(self.command("status", "--json"))
        return status

    def await_problem(self, kind: str) -> dict[str, Any]:
        def found() -> dict[str, Any] | None:
            return next((each for each in self.status()["problems"] if each["kind"] == kind), None)

        return wait_until(found, f"{self.name} reports the problem {kind!r}", self._problems)

    def await_rest(self) -> None:
        """Until the link has neither lag nor a problem. A loss is a problem that never passes."""
        await_value(
            lambda: (self.status()["lag_records"], self._problems()),
            (0, []),
            f"the lag of {self.name}, with its problems,",
        )

    def await_copy(self, topic: str) -> None:
        """Until an exact copy has reached where the source's topic ends now."""
        ends = logs.end_offsets(self.source, topic)

        def has_caught_up() -> bool:
            copied = logs.end_offsets(self.destination, topic)
            return len(copied) == len(ends) and all(map(int.__ge__, copied, ends))

        wait_until(has_caught_up, f"the copy of {topic} has reached {ends}", self._problems)

    def _problems(self) -> list[str]:
        return [
            "{kind} in {topic}-{partition}: {detail}".format(**each)
            for each in self.status()["problems"]
        ]
