"""Three nodes of Ringlog or Apache Kafka, each both broker and controller."""

import json
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from . import paths
from .brokers import SHARDS, SHORT_TIMERS, Broker
from .network import CLIENTS, Loopback, Namespaces
from .processes import PATIENCE_S, Command, wait_until

NODES = [1, 2, 3]
SETTINGS = [
    "process.roles=broker,controller",
    "controller.listener.names=CONTROLLER",
    "offsets.topic.replication.factor=3",
    "offsets.topic.num.partitions=3",
    *SHORT_TIMERS,
]
# Each look at the cluster starts a process, which must leave the CPU to the nodes.
LOOK_INTERVAL_S = 0.15


class Placement(NamedTuple):
    leader: int
    replicas: list[int]
    in_sync: set[int]


class View(NamedTuple):
    """What one node says of the cluster."""

    brokers: set[int]
    topics: dict[str, list[Placement]]

    def partitions(self) -> list[Placement]:
        return [placement for topic in self.topics.values() for placement in topic]

    def is_whole(self) -> bool:
        return self.brokers == set(NODES) and all(
            each.leader in NODES and each.in_sync == set(each.replicas)
            for each in self.partitions()
        )


class Cluster:
    def __init__(
        self,
        directory: Path,
        network: Loopback | Namespaces,
        kafka: bool,
        settings: Sequence[str],
        program: Path,
    ) -> None:
        self.directory = directory
        self.network = network
        # What each node runs from its next start, unless the cluster is Kafka's.
        self.programs = dict.fromkeys(NODES, program)
        self._is_kafka = kafka
        self._settings = [*SETTINGS, *settings]
        self._processes: dict[int, subprocess.Popen[bytes]] = {}

    def address(self, node: int) -> str:
        return "{}:{}".format(*self.network.place(node))

    @property
    def bootstrap(self) -> str:
        return ",".join(self.address(node) for node in NODES)

    @cached_property
    def broker(self) -> Broker:
        """The cluster, for helpers that take a broker. It must be on loopback."""
        return Broker(self.bootstrap, self.directory)

    def start(self, node: int) -> None:
        # Its log goes to our standard error, which pytest shows when a test fails.
        command = [str(word) for word in (*self.network.enter(node), *self.command(node))]
        self._processes[node] = subprocess.Popen(command, stdout=subprocess.DEVNULL)

    def pid(self, node: int) -> int:
        return self._processes[node].pid

    def kill(self, node: int) -> None:
        self.send(node, signal.SIGKILL)
        self._processes.pop(node).wait()

    def stop(self, node: int) -> None:
        self.send(node, signal.SIGTERM)
        status = self._processes[node].wait(PATIENCE_S)
        del self._processes[node]
        assert status == (128 + signal.SIGTERM if self._is_kafka else 0)

    def send(self, node: int, number: signal.Signals) -> None:
        self._check_alive()
        self._processes[node].send_signal(number)

    def look(self, node: int) -> View | None:
        """None if the node does not answer within a second."""
        self._check_alive()
        kcat = ["kcat", "-L", "-J", "-m", "1", "-b", self.address(node)]
        command = [str(word) for word in (*self.network.enter(CLIENTS), *kcat)]
        finished = subprocess.run(command, capture_output=True, timeout=PATIENCE_S)
        if finished.returncode != 0:
            return None
        listing = json.loads(finished.stdout)
        topics = {
            topic["topic"]: [
                Placement(
                    each["leader"],
                    [replica["id"] for replica in each["replicas"]],
                    {replica["id"] for replica in each["isrs"]},
                )
                for each in sorted(topic["partitions"], key=lambda each: each["partition"])
            ]
            for topic in listing["topics"]
        }
        return View({broker["id"] for broker in listing["brokers"]}, topics)

    def await_view(self, wanted: str, holds: Callable[[View], bool], without: int = 0) -> View:
        """Waits until something holds in the eyes of every node, `without` apart."""
        asked = [node for node in NODES if node != without]

        def probe() -> View | None:
            for node in asked:
                view = self.look(node)
                if view is None or not holds(view):
                    time.sleep(LOOK_INTERVAL_S)
                    return None
            return view

        return wait_until(probe, wanted, found=lambda: [self.look(node) for node in asked])

    def await_whole(self) -> View:
        return self.await_view("every replica is in sync", View.is_whole)

    def await_topic(self, topic: str) -> list[Placement]:
        """Waits until every node knows of the topic, and the cluster is whole."""
        wanted = f"{topic} is listed, and every replica is in sync"
        return self.await_view(wanted, lambda it: topic in it.topics and it.is_whole()).topics[
            topic
        ]

    def await_replacement(self, node: int) -> None:
        def is_replaced(view: View) -> bool:
            return all(each.leader not in (node, -1) for each in view.partitions())

        self.await_view(f"node {node} is replaced", is_replaced, without=node)

    def close(self) -> None:
        for process in self._processes.values():
            process.kill()
            process.wait()

    def command(self, node: int) -> Command:
        def controller(node: int) -> str:
            host, port = self.network.place(node)
            return f"{host}:{port + 1}"

        home = self.directory / f"node{node}"
        settings = [
            f"node.id={node}",
            f"log.dirs={home}/data",
            f"listeners=PLAINTEXT://{self.address(node)},CONTROLLER://{controller(node)}",
            "controller.quorum.voters=" + ",".join(f"{id}@{controller(id)}" for id in NODES),
            *self._settings,
        ]
        if self._is_kafka:
            return [paths.KAFKA, "broker", home, self.network.place(node)[1], *settings]
        overrides = (
            word for each in [*settings, f"shards={SHARDS}"] for word in ("--override", each)
        )
        return [self.programs[node], "serve", *overrides]

    def _check_alive(self) -> None:
        for node, process in self._processes.items():
            if process.poll() is not None:
                raise ChildProcessError(f"node {node} exited by itself with {process.returncode}")


@contextmanager
def running(
    directory: Path,
    network: Loopback | Namespaces,
    kafka: bool,
    settings: Sequence[str] = (),
    program: Path = paths.RINGLOG,
) -> Iterator[Cluster]:
    cluster = Cluster(directory, network, kafka, settings, program)
    try:
        for node in NODES:
            cluster.start(node)
        cluster.await_whole()
        yield cluster
    finally:
        cluster.close()
