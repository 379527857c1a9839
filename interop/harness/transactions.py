"""Writing transactions and reading what they left, for tests that are about another client."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, cast

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)

from .brokers import Broker
from .processes import PATIENCE_S, wait_until


class Entry(NamedTuple):
    partition: int
    key: str
    value: str


def transactional_producer(broker: Broker, transactional_id: str) -> Producer:
    settings = {"bootstrap.servers": broker.address, "transactional.id": transactional_id}
    producer = Producer(settings | {"transaction.timeout.ms": "600000", "log_level": "2"})
    producer.init_transactions(PATIENCE_S)
    return producer


def begin_and_write(producer: Producer, topic: str, partitions: int, values: list[str]) -> None:
    """Deals the values out to the partitions, and leaves the transaction open."""
    producer.begin_transaction()
    for index, value in enumerate(values):
        producer.produce(topic, value=value, partition=index % partitions)
    assert producer.flush(PATIENCE_S) == 0


class Reader:
    """Reads all partitions of a topic from the start."""

    def __init__(self, consumer: Consumer, partitions: int) -> None:
        self.entries: list[Entry] = []
        self._consumer = consumer
        self._partitions = partitions
        self._ended: set[int] = set()

    def poll(self) -> list[Entry]:
        """All that has been read so far."""
        for message in self._consumer.consume(1000, 0.1):
            partition, error = cast("int", message.partition()), message.error()
            if not error:
                key, value = message.key() or b"", message.value() or b""
                self.entries.append(Entry(partition, key.decode(), value.decode()))
            elif error.code() == KafkaError._PARTITION_EOF:
                self._ended.add(partition)
            elif error.fatal():
                raise KafkaException(error)
        return self.entries

    def await_count(self, count: int) -> list[Entry]:
        wait_until(lambda: len(self.poll()) >= count, f"{count} records have been read")
        return self.entries

    def await_end(self) -> list[Entry]:
        """Until the end of each partition has been met once."""

        def has_ended() -> bool:
            self.poll()
            return len(self._ended) == self._partitions

        wait_until(has_ended, "every partition has been read to its end")
        return self.entries


@contextmanager
def reading(broker: Broker, topic: str, isolation: str = "read_committed") -> Iterator[Reader]:
    partitions = len(broker.partitions(topic))
    consumer = Consumer(
        {
            "bootstrap.servers": broker.address,
            "group.id": "unused",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "isolation.level": isolation,
            "fetch.wait.max.ms": 100,
            "log_level": 2,
        }
    )
    try:
        consumer.assign([TopicPartition(topic, n, OFFSET_BEGINNING) for n in range(partitions)])
        yield Reader(consumer, partitions)
    finally:
        consumer.close()
