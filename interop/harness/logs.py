"""All that a topic holds at this moment, as a consumer sees it."""

from typing import cast

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)
from confluent_kafka.admin._listoffsets import OffsetSpec

from .brokers import Broker
from .processes import PATIENCE_S, wait_until
from .records import NULL, Place, Placed, Record
from .retries import RETRIABLE, retrying

ISOLATIONS = ["read_committed", "read_uncommitted"]
LATEST: OffsetSpec = OffsetSpec.latest()  # type: ignore[no-untyped-call]


def contents(broker: Broker, topic: str, isolation: str = "read_committed") -> list[Placed]:
    """By partition, and within each in the order of arrival."""
    unfinished = set(broker.partitions(topic))
    found: list[Placed] = []

    def has_ended() -> bool:
        for message in consumer.consume(100_000, 0.02):
            if not (error := message.error()):
                found.append(_placed(message))
            elif error.code() == KafkaError._PARTITION_EOF:
                unfinished.discard(cast("int", message.partition()))
            elif error.code() not in RETRIABLE:
                raise KafkaException(error)
        return not unfinished

    consumer = _consumer(broker, isolation)
    try:
        consumer.assign([TopicPartition(topic, each, OFFSET_BEGINNING) for each in unfinished])
        wait_until(has_ended, f"{topic} has been read to its end")
    finally:
        consumer.close()
    return sorted(found, key=lambda each: each[0].partition)


def await_contents(broker: Broker, topic: str, count: int) -> list[Placed]:
    """What the topic holds once that is at least `count` committed records."""

    def enough() -> list[Placed] | None:
        found = contents(broker, topic)
        return found if len(found) >= count else None

    return wait_until(enough, f"{topic} has {count} records", lambda: len(contents(broker, topic)))


def end_offsets(
    broker: Broker, topic: str, isolation: IsolationLevel = IsolationLevel.READ_UNCOMMITTED
) -> list[int]:
    """By partition, once the topic exists."""

    def ask() -> list[int]:
        # Listing the partitions also renews the leader epochs that the client sends.
        partitions = [TopicPartition(topic, each) for each in broker.partitions(topic)]
        request = dict.fromkeys(partitions, LATEST)
        answers = broker.admin.list_offsets(request, isolation_level=isolation)
        return [answers[each].result(PATIENCE_S).offset for each in partitions]

    return retrying(ask, f"{topic} has leaders")


def is_stable(broker: Broker, topic: str) -> bool:
    """Whether every transaction in the topic has its marker."""
    return end_offsets(broker, topic, IsolationLevel.READ_COMMITTED) == end_offsets(broker, topic)


def _consumer(broker: Broker, isolation: str) -> Consumer:
    return Consumer(
        {
            "bootstrap.servers": broker.address,
            "group.id": "unused",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "check.crcs": True,
            "isolation.level": isolation,
            "fetch.wait.max.ms": 20,
            "log_level": 2,
        }
    )


def _placed(message: Message) -> Placed:
    def text(field: bytes | None) -> str:
        return NULL if field is None else field.decode()

    place = Place(cast("int", message.partition()), cast("int", message.offset()))
    pairs = cast("list[tuple[str, bytes]]", message.headers() or [])
    headers = tuple(f"{name}={text(value)}" for name, value in pairs)
    _, timestamp_ms = message.timestamp()
    return place, Record(timestamp_ms, text(message.key()), text(message.value()), headers)
