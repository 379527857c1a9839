"""Single brokers that keep their port and data, so that a test can kill and restart them."""

import json
import socket
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from . import paths
from .brokers import SHARDS, SHORT_TIMERS, Broker, free_port_pair
from .processes import PATIENCE_S, Background, Command, wait_until

# The servers' own collector stays, so this is less than QUICK_JVM.
QUICK_SERVER_JVM = "-XX:TieredStopAtLevel=1 -XX:-UsePerfData"
SETTINGS = [
    "offsets.topic.num.partitions=3",
    "transaction.state.log.num.partitions=3",
    "auto.create.topics.enable=false",
    "log.cleaner.backoff.ms=200",
    *SHORT_TIMERS,
]


class Server(ExitStack):
    """`is_forgotten` tells when a killed broker's place in its cluster is free again."""

    def __init__(
        self,
        command: Command,
        port: int,
        directory: Path,
        is_forgotten: Callable[[], bool] = lambda: True,
    ) -> None:
        super().__init__()
        self._command = command
        self._port = port
        self._is_forgotten = is_forgotten
        self.start()
        self.broker = Broker(f"127.0.0.1:{port}", directory, replicas=1)

    def start(self) -> None:
        wait_until(self._is_forgotten, "the killed broker's session has ended")
        with ExitStack() as on_failure:
            process = Background(self._command, KAFKA_OPTS=QUICK_SERVER_JVM)
            on_failure.enter_context(process).await_listening(self._port)
            wait_until(lambda: self._has_controller(process), "the broker names its controller")
            self.enter_context(on_failure.pop_all())
        self.pid = process.pid

    def kill(self) -> None:
        self.close()

    def _has_controller(self, process: Background) -> bool:
        """An admin client that hears of none does not ask again."""
        process.lines()
        kcat = ["kcat", "-L", "-J", "-m", "1", "-b", f"127.0.0.1:{self._port}"]
        finished = subprocess.run(kcat, capture_output=True, timeout=PATIENCE_S)
        return finished.returncode == 0 and json.loads(finished.stdout)["controllerid"] >= 0


def ringlog(directory: Path) -> Server:
    port = free_port_pair()
    settings = [
        f"listeners=PLAINTEXT://127.0.0.1:{port}",
        f"log.dirs={directory}/data",
        f"shards={SHARDS}",
    ]
    overrides = (word for each in [*settings, *SETTINGS] for word in ("--override", each))
    return Server([paths.RINGLOG, "serve", *overrides], port, directory)


def kafka(directory: Path) -> Server:
    port = free_port_pair()
    # A restarted node is refused until the session of the killed one has ended.
    session = ["broker.session.timeout.ms=4000", "broker.heartbeat.interval.ms=500"]
    return Server([paths.KAFKA, "broker", directory, port, *SETTINGS, *session], port, directory)


@contextmanager
def oldest_kafka(directory: Path) -> Iterator[Server]:
    """Kafka 2.2.1, with a ZooKeeper that outlives the broker's deaths."""
    port = free_port_pair()

    def is_forgotten() -> bool:
        # A ZooKeeper that is still starting may leave the question unanswered.
        try:
            with socket.create_connection(("127.0.0.1", port + 1), timeout=2) as connection:
                connection.sendall(b"dump")
                sessions = connection.makefile().read()
        except OSError:
            return False
        return "ephemeral nodes dump" in sessions and "/brokers/ids/" not in sessions

    oldest: Command = [paths.KAFKA, "--oldest"]
    command: Command = [*oldest, "zookeeper", directory, port + 1]
    with Background(command, KAFKA_OPTS=QUICK_SERVER_JVM) as zookeeper:
        zookeeper.await_listening(port + 1)
        command = [*oldest, "broker", directory, port, *SETTINGS]
        with Server(command, port, directory, is_forgotten) as server:
            yield server
