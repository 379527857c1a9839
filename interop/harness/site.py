"""A source cluster's topics, and a steady load on them that carries on through its deaths."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count, islice

from confluent_kafka import KafkaError, KafkaException, Producer

from .brokers import Broker
from .processes import PATIENCE_S
from .records import CODECS, NULL, Record, samples

PARTITIONS = 3
ACCOUNTS = 30
# Every site has this topic, so that links can merge them.
EVENTS = "events"
EAGER_COMPACTION = {
    "cleanup.policy": "compact",
    "segment.ms": "1000",
    "min.cleanable.dirty.ratio": "0",
}
# About 500 records a second, which leaves two cores enough for three clusters.
ROUND_S = 0.2


def producer(broker: Broker, codec: str = "none", transactional_id: str = "") -> Producer:
    settings: dict[str, str | int | bool] = {
        "bootstrap.servers": broker.address,
        "enable.idempotence": True,
        "compression.type": codec,
        "reconnect.backoff.max.ms": 200,
        "topic.metadata.refresh.interval.ms": 1000,
        "log_level": 2,
    }
    if not transactional_id:
        return Producer(settings)
    transactions = {"transactional.id": transactional_id, "transaction.timeout.ms": 600_000}
    transactional = Producer({**settings, **transactions})
    transactional.init_transactions(PATIENCE_S)
    return transactional


def send(through: Producer, topic: str, partition: int, record: Record) -> None:
    def field(text: str) -> bytes | None:
        return None if text == NULL else text.encode()

    pairs = (header.split("=", 1) for header in record.headers)
    through.produce(
        topic,
        key=field(record.key),
        value=field(record.value),
        headers=[(name, value.encode()) for name, value in pairs],
        timestamp=record.timestamp_ms,
        partition=partition,
    )


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def seal(broker: Broker, topic: str) -> None:
    """Ends the segments of an eagerly compacted topic, so that all before can be compacted."""
    _write_everywhere(broker, topic, Record(now_ms() + 60_000, "seal", "seal"))


def _write_everywhere(broker: Broker, topic: str, record: Record) -> None:
    writer = producer(broker)
    for partition in broker.partitions(topic):
        send(writer, topic, partition, record)
    assert writer.flush(PATIENCE_S) == 0


class Site:
    """Each value starts with the site's name and the record's partition, and is unique."""

    def __init__(self, name: str, broker: Broker) -> None:
        self.name = name
        self.broker = broker
        self.codecs = broker.create_topic(PARTITIONS, name=f"{name}.codecs")
        self.payments = broker.create_topic(PARTITIONS, name=f"{name}.payments")
        self.balances = broker.create_topic(PARTITIONS, EAGER_COMPACTION, f"{name}.balances")
        self.orders = broker.create_topic(PARTITIONS, name=f"{name}.orders")
        broker.create_topic(PARTITIONS, name=EVENTS)
        self._numbers = count()
        # Compaction can remove every other balance that a link has copied, even in a short outage.
        # A link from Kafka 2.2.1 then cannot tell that the topic is the same, and waits to be told.
        _write_everywhere(broker, self.balances, Record(now_ms(), "dormant", "balance 0"))

    @contextmanager
    def loaded(self) -> Iterator[None]:
        """Writes meanwhile, and leaves no transaction open."""
        stop = threading.Event()
        with ThreadPoolExecutor(2) as threads:
            writers = [threads.submit(write, stop) for write in (self._write, self._transact)]
            try:
                yield
            finally:
                stop.set()
                # A writer that has failed is the reason for whatever else has.
                for writer in writers:
                    writer.result()

    def write(self, through: Producer, topic: str, records: int = 4 * PARTITIONS) -> None:
        for index, sample in enumerate(samples(records)):
            partition = index % PARTITIONS
            value = f"{self.name} {partition} {next(self._numbers)} {sample.value}"
            send(through, topic, partition, sample._replace(value=value))

    def _write(self, stop: threading.Event) -> None:
        producers = [producer(self.broker, codec) for codec in CODECS]
        updates = count()
        while not stop.wait(ROUND_S):
            with _unless_restarting():
                for each in producers:
                    self.write(each, self.codecs)
                self.write(producers[0], self.orders)
            for number in islice(updates, 10):
                account = number % ACCOUNTS
                value = NULL if number % 7 == 0 else f"balance {number}"
                record = Record(now_ms(), f"account-{account}", value)
                with _unless_restarting():
                    send(producers[-1], self.balances, account % PARTITIONS, record)
        assert [each.flush(PATIENCE_S) for each in producers] == [0] * len(producers)

    def _transact(self, stop: threading.Event) -> None:
        """Two producers, whose transactions overlap. Every third is aborted."""
        pair = [producer(self.broker, "lz4", f"{self.name}-{index}") for index in range(2)]
        transactions = count()
        while not stop.wait(ROUND_S):
            for each in pair:
                each.begin_transaction()
                with _unless_restarting():
                    self.write(each, self.payments)
                    self.write(each, EVENTS)
                each.flush(PATIENCE_S)
            for each in pair:
                if next(transactions) % 3 == 0 or not _ends(each.commit_transaction):
                    assert _ends(each.abort_transaction)


@contextmanager
def _unless_restarting() -> Iterator[None]:
    """A Kafka 2.2.1 that has just started says that it has no topics, which fails records and
    their transaction."""
    passing = {KafkaError._UNKNOWN_TOPIC, KafkaError._UNKNOWN_PARTITION, KafkaError._STATE}
    try:
        yield
    except KafkaException as exception:
        if exception.args[0].code() not in passing:
            raise


def _ends(end_transaction: Callable[[float], None]) -> bool:
    """False if the transaction can now only be aborted."""
    try:
        end_transaction(PATIENCE_S)
    except KafkaException as exception:
        if not exception.args[0].txn_requires_abort():
            raise
        return False
    return True
