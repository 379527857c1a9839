"""Three nodes go from the first release to this build, one at a time and under load."""

import json
import shutil
import subprocess
import time
from contextlib import AbstractContextManager, ExitStack, closing
from pathlib import Path

import pytest
from confluent_kafka import Consumer, TopicPartition

from harness import cluster as clusters
from harness import faults, history, logs, network, paths
from harness.clients import CONFLUENT, JAVA, WITNESS, Client
from harness.cluster import NODES, Cluster
from harness.groups import Group
from harness.processes import PATIENCE_S, Background, await_value, wait_until
from harness.records import samples
from harness.retries import retrying
from harness.traffic import Traffic
from harness.transactions import transactional_producer

pytestmark = pytest.mark.upgrade

PARTITIONS = 2
STUCK_AFTER_S = 20
# The first release has other defaults.
SETTINGS = [
    "default.replication.factor=3",
    "min.insync.replicas=2",
    "transaction.state.log.replication.factor=3",
    "transaction.state.log.num.partitions=3",
]


class Pipeline:
    """Idempotent producers write to a topic, and a client copies it in transactions."""

    def __init__(self, cluster: Cluster, client: Client, stack: ExitStack) -> None:
        self._broker = cluster.broker
        self._topic = self._broker.create_topic(PARTITIONS)
        self._copy = self._broker.create_topic(PARTITIONS, name=f"{self._topic}-copy")
        self._traffic = Traffic(cluster.bootstrap, self._topic, PARTITIONS)
        stack.enter_context(self._traffic.flowing())
        command = [*client.command(), "copy", cluster.bootstrap, self._topic, 10**9]
        self._start_copier = lambda: stack.enter_context(Background(command))
        self._copier = self._start_copier()
        self._may_stick = client is CONFLUENT

    def await_progress(self) -> None:
        def progress() -> tuple[int, int]:
            self._copier.lines()
            return len(self._traffic.read), sum(self._copied_offsets("read_uncommitted"))

        read, copied = progress()
        wait_until(lambda: progress()[0] > read + 100, f"more of {self._topic} is read")
        # librdkafka's producer can wait for ever for a group coordinator that it has itself
        # decommissioned, without asking for another. Its application then has to start again.
        deadline = time.monotonic() + STUCK_AFTER_S
        wait_until(
            lambda: progress()[1] > copied + 100 or time.monotonic() > deadline, "time is up"
        )
        if self._may_stick and progress()[1] <= copied + 100:
            self._copier.terminate()
            self._copier = self._start_copier()
        wait_until(lambda: progress()[1] > copied + 100, f"more of {self._topic} is copied")

    def check(self) -> None:
        """Call it once the load has stopped."""
        stored = [(place, it.value) for place, it in logs.contents(self._broker, self._topic)]
        self._traffic.check(stored)

        # This ends the transaction in which the copier was killed.
        transactional_producer(self._broker, self._topic)
        wait_until(lambda: logs.is_stable(self._broker, self._copy), "no transaction is open")
        ends = self._copied_offsets("read_committed")
        copies = logs.contents(self._broker, self._copy)
        assert [(place.partition, record.value) for place, record in copies] == [
            (place.partition, value)
            for place, value in stored
            if place.offset < ends[place.partition]
        ]

    def _copied_offsets(self, isolation: str) -> list[int]:
        """With `read_committed`, it waits for the offsets of a transaction that is ending."""
        # librdkafka's admin client crashes if it asks for offsets while their coordinator moves.
        settings = {"bootstrap.servers": self._broker.address, "group.id": self._topic}
        settings |= {"isolation.level": isolation, "log_level": "2"}
        partitions = [TopicPartition(self._topic, each) for each in range(PARTITIONS)]
        with closing(Consumer(settings)) as consumer:
            places = retrying(lambda: consumer.committed(partitions, 5), "the offsets are known")
        return [max(place.offset, 0) for place in places]


class Load(ExitStack):
    """Both versions of transactions, and a group in each protocol."""

    def start(self, cluster: Cluster) -> None:
        self.pipelines = [Pipeline(cluster, client, self) for client in (JAVA, CONFLUENT)]
        self._groups = [self.enter_context(Group(cluster.broker)) for _ in range(2)]
        for group, protocol in zip(self._groups, ["classic", "consumer"], strict=True):
            group.join(CONFLUENT, protocol)

    def await_progress(self) -> None:
        for pipeline in self.pipelines:
            pipeline.await_progress()
        for group in self._groups:
            group.check_delivery()


@pytest.fixture(scope="module")
def old_program(request: pytest.FixtureRequest) -> Path:
    given = request.config.getoption("upgrade_from")
    return Path(given).resolve() if Path(given).is_file() else history.program_of(given)


def old_cluster(directory: Path, program: Path) -> AbstractContextManager[Cluster]:
    return clusters.running(directory, network.Loopback(NODES), False, SETTINGS, program)


def ringlog(cluster: Cluster, node: int, line: str) -> subprocess.CompletedProcess[str]:
    command = [paths.RINGLOG, *line.split(), "-b", cluster.address(node)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)


def status(cluster: Cluster, node: int, field: str) -> int | None:
    return json.loads(ringlog(cluster, node, "cluster status --json").stdout or "{}").get(field)


def active_controller(cluster: Cluster) -> int:
    return wait_until(lambda: status(cluster, NODES[0], "controller"), "a controller is active")


def check_nothing_new_is_used(cluster: Cluster, nodes: list[int]) -> None:
    for node in nodes:
        assert status(cluster, node, "feature_level") == 0
        refusal = ringlog(cluster, node, "topic create cached --config write.caching=true")
        assert refusal.returncode == 1
        assert "write.caching" in refusal.stderr
    assert list(cluster.directory.glob("node*/data/journal/*")) == []


def make_an_upgraded_node_the_controller(cluster: Cluster) -> None:
    def is_done() -> bool:
        node = active_controller(cluster)
        if cluster.programs[node] == paths.RINGLOG:
            return True
        faults.kill(cluster, node)
        cluster.await_whole()
        return False

    wait_until(is_done, "an upgraded node is the active controller")


def check_is_refused(cluster: Cluster, node: int, reason: str) -> None:
    command = [str(word) for word in cluster.command(node)]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)
    assert finished.returncode == 1
    assert reason in finished.stderr


@pytest.mark.parametrize("controller", ["first", "last"])
def test_a_cluster_is_upgraded_node_by_node_and_loses_nothing(
    controller: str, old_program: Path, tmp_path: Path
) -> None:
    with old_cluster(tmp_path, old_program) as cluster:
        with Load() as load:
            load.start(cluster)
            load.await_progress()
            while old := [node for node in NODES if cluster.programs[node] == old_program]:
                active = active_controller(cluster)
                node = min(old, key=lambda node: (node == active) == (controller == "last"))
                print(f"upgrading node {node}, while node {active} is the active controller")
                cluster.stop(node)
                load.await_progress()
                check_nothing_new_is_used(cluster, [other for other in NODES if other != node])
                cluster.programs[node] = paths.RINGLOG
                cluster.start(node)
                cluster.await_whole()
                if controller == "first":
                    make_an_upgraded_node_the_controller(cluster)
                cluster.await_topic(cluster.broker.create_topic(3))
                load.await_progress()

            for node in NODES:
                await_value(lambda n=node: status(cluster, n, "feature_level"), 1, "the level")
            cluster.broker.create_topic(settings={"write.caching": "true"})
            # Each node must start again from what it has written in the new format.
            for node in NODES:
                load.await_progress()
                faults.kill(cluster, node)
                cluster.await_whole()
        for pipeline in load.pipelines:
            pipeline.check()


def test_an_emptied_node_goes_back_to_the_first_release_until_the_level_rises(
    old_program: Path, tmp_path: Path
) -> None:
    with old_cluster(tmp_path, old_program) as cluster:
        topic = cluster.broker.create_topic(3)
        written = WITNESS.produce(cluster.broker, topic, samples(60))
        for node in [1, 2]:
            cluster.programs[node] = paths.RINGLOG
            faults.restart(cluster, node)
            cluster.await_whole()
        make_an_upgraded_node_the_controller(cluster)

        cluster.stop(2)
        shutil.rmtree(cluster.directory / "node2")
        cluster.programs[2] = old_program
        cluster.start(2)
        cluster.await_whole()
        cluster.programs[3] = paths.RINGLOG
        faults.restart(cluster, 3)
        cluster.await_whole()
        # A new controller waits a second before it raises the level.
        time.sleep(2)
        check_nothing_new_is_used(cluster, NODES)
        assert logs.contents(cluster.broker, topic) == sorted(written)


def test_the_first_release_is_refused_by_an_upgraded_directory_and_by_the_cluster(
    cluster: Cluster, old_program: Path
) -> None:
    cluster.stop(3)
    cluster.programs[3] = old_program
    check_is_refused(cluster, 3, "format version 4")
    shutil.rmtree(cluster.directory / "node3")
    check_is_refused(cluster, 3, "If a newer Ringlog wrote it, run that version")

    shutil.rmtree(cluster.directory / "node3")
    cluster.programs[3] = paths.RINGLOG
    cluster.start(3)
    cluster.await_whole()
