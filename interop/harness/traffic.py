"""Steady traffic from librdkafka, with a record of all that was acknowledged and read."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count, pairwise
from typing import NamedTuple

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Message, Producer
from confluent_kafka.cimpl import TopicPartition

from .processes import PATIENCE_S, wait_until
from .records import Place

PRODUCERS = 3
# Each producer writes to every partition this often: 900 records a second with six partitions.
ROUND_S = 0.02
# When a later batch is acknowledged first, librdkafka infers that the earlier ones are stored too.
UNKNOWN_OFFSET = -1


class Write(NamedTuple):
    producer: int
    number: int


class Traffic:
    def __init__(self, bootstrap: str, topic: str, partitions: int) -> None:
        self._common: dict[str, str | int | bool] = {
            "bootstrap.servers": bootstrap,
            "retry.backoff.ms": 100,
            "reconnect.backoff.max.ms": 100,
            "log_level": 2,
        }
        self._topic = topic
        self._partitions = range(partitions)
        self._acknowledged_at: dict[int, list[float]] = defaultdict(list)
        self.sent: list[Write] = []
        self.failures: list[KafkaError] = []
        self.acknowledged: list[tuple[Place, Write]] = []
        self.read: list[tuple[Place, Write]] = []

    @contextmanager
    def flowing(self) -> Iterator[None]:
        """Writes and reads meanwhile, and at the end waits for both to finish."""
        stop_writing, stop_reading = threading.Event(), threading.Event()
        with ThreadPoolExecutor(PRODUCERS + 1) as threads:
            writers = [threads.submit(self._write, id, stop_writing) for id in range(PRODUCERS)]
            reader = threads.submit(self._read, stop_reading)
            try:
                wait_until(lambda: self.read or reader.done(), "records flow")
                yield
                stop_writing.set()
                for writer in writers:
                    writer.result()
                wanted = len(self.acknowledged)
                wait_until(lambda: len(self.read) >= wanted or reader.done(), "all is read")
            finally:
                stop_writing.set()
                stop_reading.set()
            reader.result()

    def check(self, stored: list[tuple[Place, str]]) -> None:
        """Each write was acknowledged, read and `stored` once, in its producer's order."""
        assert self.failures == []
        read, sent = sorted(self.read), sorted(self.sent)
        assert sorted(write for _, write in self.acknowledged) == sent
        assert sorted(write for _, write in read) == sent
        assert {it for it in self.acknowledged if it[0].offset != UNKNOWN_OFFSET} <= set(read)
        numbers = defaultdict(list)
        for place, write in read:
            numbers[place.partition, write.producer].append(write.number)
        assert all(each == sorted(each) for each in numbers.values())
        assert stored == [(place, f"{write.producer} {write.number}") for place, write in read]

    def gaps(self) -> Iterator[tuple[float, float]]:
        """The start and length of each wait between acknowledgements on a partition."""
        for times in self._acknowledged_at.values():
            yield from ((start, end - start) for start, end in pairwise(sorted(times)))

    def _write(self, id: int, stop: threading.Event) -> None:
        def report(error: KafkaError | None, message: Message) -> None:
            if error:
                self.failures.append(error)
            else:
                place, write = _parse(message)
                self.acknowledged.append((place, write))
                self._acknowledged_at[place.partition].append(time.time())

        patience = {"request.timeout.ms": 5000, "socket.timeout.ms": 6000}
        producer = Producer({**self._common, **patience, "enable.idempotence": True})
        numbers = count()
        while not stop.wait(ROUND_S):
            for partition in self._partitions:
                number = next(numbers)
                self.sent.append(Write(id, number))
                value = f"{id} {number}".encode()
                producer.produce(self._topic, value, partition=partition, on_delivery=report)
            producer.poll(0)
        producer.flush(PATIENCE_S)

    def _read(self, stop: threading.Event) -> None:
        # A reset would hide that the log had lost what was already read.
        strict = {
            "group.id": self._topic,
            "enable.auto.commit": False,
            "auto.offset.reset": "error",
        }
        consumer = Consumer({**self._common, **strict, "socket.timeout.ms": 6000})
        start = (TopicPartition(self._topic, each, OFFSET_BEGINNING) for each in self._partitions)
        consumer.assign(list(start))
        while not stop.is_set():
            for message in consumer.consume(1000, timeout=0.1):
                if error := message.error():
                    self.failures.append(error)
                else:
                    self.read.append(_parse(message))
        consumer.close()


def _parse(message: Message) -> tuple[Place, Write]:
    partition, offset, value = message.partition(), message.offset(), message.value()
    assert partition is not None
    assert value is not None
    return Place(partition, UNKNOWN_OFFSET if offset is None else offset), Write(
        *map(int, value.split())
    )
