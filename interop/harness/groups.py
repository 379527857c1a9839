"""A consumer group whose members are client processes, and what must hold of it."""

from contextlib import ExitStack

from .brokers import Broker
from .clients import WITNESS, Client
from .processes import Background, wait_until
from .records import Placed, parse_placed, samples

PARTITIONS = 6


class Member(Background):
    def partitions(self) -> set[int]:
        owned = set()
        for event, partition, *_ in self._events():
            if event == "assigned":
                owned.add(int(partition))
            elif event == "revoked":
                owned.discard(int(partition))
        return owned

    def records(self) -> list[Placed]:
        return [parse_placed(fields) for event, *fields in self._events() if event == "record"]

    def _events(self) -> list[list[str]]:
        return [line.split("\t") for line in self.lines()]


class Group(ExitStack):
    """A new group on a new topic of the same name."""

    def __init__(self, broker: Broker) -> None:
        super().__init__()
        self.broker = broker
        self.name = broker.create_topic(PARTITIONS)
        self.members: list[Member] = []
        self._former_members: list[Member] = []
        self._written: list[Placed] = []

    def join(self, client: Client, protocol: str = "classic") -> Member:
        """Adds a member, and waits for the rebalance."""
        arguments = ["member", self.broker.address, self.name, self.name, protocol]
        member = self.enter_context(Member([*client.command(), *arguments]))
        self.members.append(member)
        self._settle()
        return member

    def leave(self, member: Member) -> None:
        """Has a member commit and leave, and waits for the rebalance."""
        assert member.end_input() == 0
        self.members.remove(member)
        self._former_members.append(member)
        if self.members:
            self._settle()

    def write(self) -> list[Placed]:
        """Writes to every partition."""
        written = WITNESS.produce(self.broker, self.name, samples(60))
        assert len({place.partition for place, _ in written}) == PARTITIONS
        self._written += written
        return written

    def check_delivery(self) -> None:
        """New records reach their partition's owner, and no record so far was read twice."""
        written = self.write()
        wait_until(lambda: set(self._read()) >= set(self._written), "every record is read")
        assert sorted(self._read()) == sorted(self._written)
        for member in self.members:
            share = {each for each in written if each[0].partition in member.partitions()}
            assert share <= set(member.records())

    def protocol(self) -> str:
        """The protocol that the broker runs the group with."""
        return str(self.broker.describe_group(self.name).type.name).lower()

    def committed(self) -> dict[int, int]:
        offsets = self.broker.committed(self.name)
        return {partition: offset for (_, partition), offset in offsets.items()}

    def end_offsets(self) -> dict[int, int]:
        return {place.partition: place.offset + 1 for place, _ in sorted(self._written)}

    def _read(self) -> list[Placed]:
        return [each for member in self.members + self._former_members for each in member.records()]

    def _settle(self) -> None:
        def is_shared_evenly() -> bool:
            shares = [member.partitions() for member in self.members]
            owned = sorted(partition for share in shares for partition in share)
            sizes = [len(share) for share in shares]
            return owned == list(range(PARTITIONS)) and max(sizes) - min(sizes) <= 1

        wanted = f"{len(self.members)} members share the partitions evenly"
        wait_until(is_shared_evenly, wanted, lambda: [each.partitions() for each in self.members])
