"""Starts Ringlog or Apache Kafka on loopback, with the same settings."""

import os
import random
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.admin._group import ConsumerGroupDescription
from confluent_kafka.cimpl import NewTopic

from . import paths
from .processes import PATIENCE_S, Background, Command, wait_until
from .retries import retrying

LISTENING = "Listening on PLAINTEXT://"
# More than one by default, so that requests cross between shards on any machine.
SHARDS = int(os.environ.get("RINGLOG_SHARDS", "2"))
SHORT_TIMERS = [
    "group.initial.rebalance.delay.ms=0",
    "group.consumer.heartbeat.interval.ms=200",
    "group.consumer.min.heartbeat.interval.ms=200",
]

_topic_numbers = count()
# No pair is given out twice, since it looks free until its server starts, and after each kill.
_port_pairs = iter(random.sample(range(20_000, 32_000, 2), 6000))


@dataclass
class Broker:
    address: str
    directory: Path
    # Kafka 2.2.1 cannot be asked for its default.
    replicas: int = -1

    def __post_init__(self) -> None:
        eager = {"reconnect.backoff.max.ms": 200, "log_level": 2}
        self.admin = AdminClient({"bootstrap.servers": self.address, **eager})
        self._deleted_topics: set[str] = set()

    def create_topic(
        self, partitions: int = 1, settings: dict[str, str] | None = None, name: str = ""
    ) -> str:
        name = name or unused_topic_name()
        request = NewTopic(name, partitions, self.replicas, config=settings or {})
        retrying(
            lambda: self.admin.create_topics([request])[name].result(PATIENCE_S),
            f"{name} is created",
            # Kafka 2.2.1 confirms a deletion before it has freed the name.
            also=[KafkaError.TOPIC_ALREADY_EXISTS] if name in self._deleted_topics else [],
        )
        wait_until(lambda: self.partition_count(name) == partitions, f"{name} is listed")
        return name

    def partition_count(self, topic: str) -> int:
        """Zero if the broker that answers knows of no such topic."""
        # Asking for one topic by name could create it.
        metadata = retrying(lambda: self.admin.list_topics(timeout=PATIENCE_S), "topics are listed")
        return len(metadata.topics[topic].partitions) if topic in metadata.topics else 0

    def partitions(self, topic: str) -> range:
        """Waits for the topic, which a broker may not list when it or the topic is new."""
        return range(wait_until(lambda: self.partition_count(topic), f"{topic} is listed"))

    def recreate_topic(self, topic: str) -> None:
        self.admin.delete_topics([topic])[topic].result(PATIENCE_S)
        self._deleted_topics.add(topic)
        wait_until(lambda: self.partition_count(topic) == 0, f"{topic} is gone")
        self.create_topic(name=topic)

    def commit(self, group: str, topic: str, *offsets: int) -> None:
        """Stores a group's offsets for the first partitions of a topic."""
        places = [TopicPartition(topic, index, offset) for index, offset in enumerate(offsets)]
        request = [ConsumerGroupTopicPartitions(group, places)]
        _group_offsets(lambda: self.admin.alter_consumer_group_offsets(request)[group])

    def committed(self, group: str) -> dict[tuple[str, int], int]:
        """A group's offsets, by topic and partition."""
        request = [ConsumerGroupTopicPartitions(group)]
        return _group_offsets(lambda: self.admin.list_consumer_group_offsets(request)[group])

    def describe_group(self, group: str) -> ConsumerGroupDescription:
        described: ConsumerGroupDescription = retrying(
            lambda: self.admin.describe_consumer_groups([group])[group].result(PATIENCE_S),
            f"{group} is described",
        )
        return described

    def files(self, topic: str, suffix: str) -> list[Path]:
        """By partition and offset, whichever log directory holds them."""
        found = self.directory.glob(f"*/{topic}-*/*{suffix}")
        return sorted(found, key=lambda path: path.parts[-2:])


def unused_topic_name() -> str:
    return f"topic{next(_topic_numbers)}"


@contextmanager
def serving(command: Command, directory: Path) -> Iterator[Broker]:
    """Runs a `ringlog serve` command, which must stop cleanly at the end."""
    with Background(command) as process:
        line = wait_until(
            lambda: next((line for line in process.lines() if line.startswith(LISTENING)), None),
            "Ringlog listens",
        )
        yield Broker(line.removeprefix(LISTENING).split()[0], directory)
        assert process.terminate() == 0


@contextmanager
def ringlog(directory: Path, port: int = 0, wrapper: Command = ()) -> Iterator[Broker]:
    settings = [
        f"listeners=PLAINTEXT://127.0.0.1:{port}",
        f"shards={SHARDS}",
        *_settings(directory),
    ]
    overrides = (word for setting in settings for word in ("--override", setting))
    with serving([*wrapper, paths.RINGLOG, "serve", *overrides], directory) as broker:
        yield broker


@contextmanager
def kafka(directory: Path) -> Iterator[Broker]:
    port = free_port_pair()
    command: Command = [paths.KAFKA, "broker", directory, port, *_settings(directory)]
    with Background(command, KAFKA_OPTS="-XX:TieredStopAtLevel=1") as process:
        process.await_listening(port)
        yield Broker(f"127.0.0.1:{port}", directory)


def free_port_pair() -> int:
    """The first of two free ports, below those that the kernel gives to outgoing connections."""

    def attempt() -> int | None:
        port = next(_port_pairs)
        try:
            with (
                socket.create_server(("127.0.0.1", port)),
                socket.create_server(("127.0.0.1", port + 1)),
            ):
                return port
        except OSError:
            return None

    return wait_until(attempt, "two ports are free")


def _group_offsets(
    send: Callable[[], Future[ConsumerGroupTopicPartitions]],
) -> dict[tuple[str, int], int]:
    def ask() -> dict[tuple[str, int], int]:
        places = send().result(PATIENCE_S).topic_partitions or []
        for place in places:
            if place.error:
                raise KafkaException(place.error)
        return {(place.topic, place.partition): place.offset for place in places}

    return retrying(ask, "the group's coordinator answers")


def _settings(directory: Path) -> list[str]:
    return [
        f"log.dirs={directory}/data,{directory}/more-data",
        "node.id=1",
        "offsets.topic.num.partitions=3",
        "transaction.state.log.num.partitions=3",
        *SHORT_TIMERS,
    ]
