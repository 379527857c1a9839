"""Where the nodes of a cluster live: on loopback, or each in a network namespace of its own."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count

from .brokers import free_port_pair
from .processes import Command, run

CLIENTS = 254

_network_numbers = count()


class Loopback:
    """Nodes that differ only in their ports, so that this process can be their client."""

    def __init__(self, nodes: Iterable[int]) -> None:
        self._ports = {node: free_port_pair() for node in nodes}

    def place(self, node: int) -> tuple[str, int]:
        """A node's host and its port for clients. Its controller takes the next port."""
        return "127.0.0.1", self._ports[node]

    def enter(self, node: int) -> Command:
        """What to put before a command to run it where `node` is."""
        return []


class Namespaces:
    """Nodes joined by a bridge in the clients' namespace. Nothing leads in or out."""

    def __init__(self) -> None:
        self._prefix = f"ringlog-{os.getpid()}-{next(_network_numbers)}"

    def name(self, node: int) -> str:
        return f"{self._prefix}-{node}"

    def place(self, node: int) -> tuple[str, int]:
        return f"10.0.0.{node}", 9092

    def enter(self, node: int) -> Command:
        return ["ip", "netns", "exec", self.name(node)]

    @contextmanager
    def deafen(self, node: int, senders: Iterable[int]) -> Iterator[None]:
        """Has `node` silently drop every packet from these senders."""
        hosts = ", ".join(self.place(sender)[0] for sender in senders)
        rules = f"type filter hook input priority 0; ip saddr {{ {hosts} }} drop;"
        nft = [*self.enter(node), "nft"]
        run([*nft, "-f", "-"], f"table ip fault {{ chain input {{ {rules} }}; }}\n")
        yield
        run([*nft, "delete", "table", "ip", "fault"])

    @contextmanager
    def separate(self, node: int, others: list[int]) -> Iterator[None]:
        """Drops every packet between `node` and these others."""
        with ExitStack() as rules:
            rules.enter_context(self.deafen(node, others))
            for other in others:
                rules.enter_context(self.deafen(other, [node]))
            yield


def why_no_namespaces() -> str | None:
    if os.geteuid() != 0:
        return "making network namespaces needs root"
    if not (shutil.which("ip") and shutil.which("nft")):
        return "network partitions need ip (iproute2) and nft (nftables)"
    return None


@contextmanager
def namespaces(nodes: list[int]) -> Iterator[Namespaces]:
    network = Namespaces()

    def ip(node: int, *lines: str) -> None:
        run(["ip", "-netns", network.name(node), "-batch", "-"], "\n".join(lines) + "\n")

    def bring_up(node: int, device: str) -> None:
        address = f"address add {network.place(node)[0]}/24 dev {device}"
        ip(node, address, f"link set {device} up", "link set lo up")

    with ExitStack() as cleanup:
        for node in [CLIENTS, *nodes]:
            run(["ip", "netns", "add", network.name(node)])
            cleanup.callback(run, ["ip", "netns", "delete", network.name(node)])
        ip(CLIENTS, "link add switch type bridge")
        bring_up(CLIENTS, "switch")
        for node in nodes:
            cable = f"link add port{node} type veth peer name eth0 netns {network.name(node)}"
            ip(CLIENTS, cable, f"link set port{node} master switch up")
            bring_up(node, "eth0")
        yield network
