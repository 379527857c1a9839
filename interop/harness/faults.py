"""Ways to hurt one node of a cluster. Each returns once it has undone what it did."""

import random
import signal
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from .cluster import NODES, Cluster
from .network import CLIENTS, Namespaces

Fault = Callable[[Cluster, int], None]

# Around the time that it takes to be declared dead, so that both outcomes occur.
LONGEST_HICCUP_S = 4
# Lets clients find their way back, so that their wait is put down to the right fault.
CALM_S = 1


def kill(cluster: Cluster, node: int) -> None:
    cluster.kill(node)
    cluster.await_replacement(node)
    cluster.start(node)


def kill_and_start_at_once(cluster: Cluster, node: int) -> None:
    cluster.kill(node)
    cluster.start(node)


def pause_until_replaced(cluster: Cluster, node: int) -> None:
    cluster.send(node, signal.SIGSTOP)
    cluster.await_replacement(node)
    cluster.send(node, signal.SIGCONT)


def pause_briefly(cluster: Cluster, node: int) -> None:
    cluster.send(node, signal.SIGSTOP)
    time.sleep(random.uniform(0, LONGEST_HICCUP_S))
    cluster.send(node, signal.SIGCONT)


def restart(cluster: Cluster, node: int) -> None:
    cluster.stop(node)
    cluster.start(node)


def restart_all_in_turn(cluster: Cluster, first: int) -> None:
    for node in [first, *_others(first)]:
        restart(cluster, node)
        cluster.await_whole()


def cut_off_from_peers(cluster: Cluster, node: int) -> None:
    """Clients still reach it, so it is asked to lead after it has been replaced."""
    with _namespaces(cluster).separate(node, _others(node)):
        cluster.await_replacement(node)


def cut_off_from_all(cluster: Cluster, node: int) -> None:
    with _namespaces(cluster).separate(node, [*_others(node), CLIENTS]):
        cluster.await_replacement(node)


def cut_one_link(cluster: Cluster, node: int) -> None:
    with _namespaces(cluster).separate(node, [random.choice(_others(node))]):
        time.sleep(LONGEST_HICCUP_S)


class Blow(NamedTuple):
    """A fault, from its start until the cluster was whole again, in seconds of Unix time."""

    name: str
    start_s: float
    end_s: float


def strike_leader(cluster: Cluster, topic: str, fault: Fault) -> Blow:
    leader = random.choice(cluster.await_topic(topic)).leader
    start_s = time.time()
    print(f"{time.strftime('%X')} {fault.__name__} of node {leader}")
    fault(cluster, leader)
    cluster.await_whole()
    time.sleep(CALM_S)
    return Blow(fault.__name__, start_s, time.time())


def summary(blows: Sequence[Blow], stalls: Iterable[tuple[float, float]]) -> str:
    """How long each kind of fault held writes up. A stall is a start and a length, in seconds."""
    longest = dict.fromkeys(blows, 0.0)
    for start_s, length_s in stalls:
        # The write that waits longest began just before its fault, at the end of the one before.
        blow = next((blow for blow in blows if start_s < blow.end_s - CALM_S / 2), None)
        if blow and start_s + length_s > blow.start_s:
            longest[blow] = max(longest[blow], length_s)
    lines = [f"{'Longest wait for an acknowledgement':36} faults  least  median    most"]
    for name in dict.fromkeys(blow.name for blow in blows):
        waits = [wait for blow, wait in longest.items() if blow.name == name]
        figures = f"{min(waits):5.2f}s {statistics.median(waits):6.2f}s {max(waits):6.2f}s"
        lines.append(f"{name:36} {len(waits):6} {figures}")
    return "\n".join(lines)


def _others(node: int) -> list[int]:
    return [other for other in NODES if other != node]


def _namespaces(cluster: Cluster) -> Namespaces:
    assert isinstance(cluster.network, Namespaces)
    return cluster.network
