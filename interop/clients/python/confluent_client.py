"""confluent-kafka, and so librdkafka, behind the command line that interop/README.md describes."""

import sys
import time
from functools import partial
from typing import Any, cast

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)

import lines
from visits import Visit


class Confluent:
    def __init__(self, bootstrap: str, topic: str) -> None:
        self.settings: dict[str, Any] = {"bootstrap.servers": bootstrap}
        self.topic = topic

    def produce(self, codec: str, records: list[lines.Record]) -> None:
        producer = Producer(self.settings | {"compression.type": codec})
        places: dict[int, tuple[int, int]] = {}

        def delivered(index: int, error: KafkaError | None, message: Message) -> None:
            if error:
                raise KafkaException(error)
            places[index] = place_of(message)

        for index, record in enumerate(records):
            producer.produce(
                self.topic,
                key=record.key,
                value=record.value,
                headers=[*record.headers],
                timestamp=record.timestamp_ms,
                on_delivery=partial(delivered, index),
            )
        producer.flush()
        for index in range(len(records)):
            lines.print_acked(*places[index])

    def consume(self, count: int) -> None:
        # The library demands a group id even of a consumer that never joins.
        consumer = Consumer(self.settings | {"group.id": "unused", "enable.auto.commit": False})
        partitions = consumer.list_topics(self.topic).topics[self.topic].partitions
        consumer.assign([TopicPartition(self.topic, each, OFFSET_BEGINNING) for each in partitions])
        while count > 0:
            count -= poll_and_print(consumer)
        consumer.close()

    def member(self, group: str, protocol: str) -> None:
        settings = self.settings | {"group.id": group, "auto.offset.reset": "earliest"}
        if protocol == "consumer":
            settings["group.protocol"] = protocol
        else:
            settings["heartbeat.interval.ms"] = 200
        consumer = Consumer(settings)
        consumer.subscribe(
            [self.topic],
            on_assign=partial(announce, "assigned"),
            on_revoke=partial(announce, "revoked"),
        )
        while not lines.input_has_ended():
            poll_and_print(consumer)
        consumer.close()

    def visit(self, visit: Visit) -> str:
        given = {
            "bootstrap.servers": visit.address,
            "security.protocol": visit.protocol,
            "ssl.ca.location": visit.authority,
            "ssl.certificate.location": visit.identity,
            "ssl.key.location": visit.identity,
            "sasl.mechanism": visit.mechanism,
            "sasl.username": visit.user,
            "sasl.password": visit.password,
        }
        settings: dict[str, Any] = {name: value for name, value in given.items() if value}
        errors: list[KafkaError] = []
        sent: list[Message] = []
        producer = Producer(settings | {"error_cb": errors.append})
        producer.produce(self.topic, visit.value, on_delivery=lambda _, it: sent.append(it))
        deadline = time.monotonic() + visit.patience_s
        while not sent:
            producer.poll(0.1)
            # The library would go on trying the same password.
            refusals = [each for each in errors if each.code() == KafkaError._AUTHENTICATION]
            if refusals or time.monotonic() > deadline:
                raise KafkaException(*(refusals or errors)[:1])
        if error := sent[0].error():
            raise KafkaException(error)
        consumer = Consumer(settings | {"group.id": "unused", "enable.auto.commit": False})
        consumer.assign([TopicPartition(self.topic, *place_of(sent[0]))])
        [message] = consumer.consume(1, visit.patience_s)
        consumer.close()
        if error := message.error():
            raise KafkaException(error)
        return cast(bytes, message.value()).decode()

    def copy(self, count: int) -> None:
        producer = Producer(self.settings | {"transactional.id": self.topic})
        producer.init_transactions()
        member = {"group.id": self.topic, "auto.offset.reset": "earliest"}
        consumer = Consumer(self.settings | member | {"enable.auto.commit": False})
        consumer.subscribe([self.topic])
        transactions = 0
        while count > 0:
            if not (messages := consumer.consume(10, 0.1)):
                continue
            producer.begin_transaction()
            for message in messages:
                if error := message.error():
                    raise KafkaException(error)
                partition, _ = place_of(message)
                producer.produce(f"{self.topic}-copy", value=message.value(), partition=partition)
            places = [place_of(message) for message in messages]
            ends = [TopicPartition(self.topic, n, last + 1) for n, last in dict(places).items()]
            producer.send_offsets_to_transaction(ends, consumer.consumer_group_metadata())
            producer.flush()
            transactions += 1
            if transactions % 3 == 0:
                producer.abort_transaction()
                for partition, first in dict(reversed(places)).items():
                    consumer.seek(TopicPartition(self.topic, partition, first))
            else:
                producer.commit_transaction()
                count -= len(messages)
        consumer.close()


def announce(change: str, _consumer: Consumer, partitions: list[TopicPartition]) -> None:
    lines.print_ownership(change, (each.partition for each in partitions))


def place_of(message: Message) -> tuple[int, int]:
    return cast("tuple[int, int]", (message.partition(), message.offset()))


def poll_and_print(consumer: Consumer) -> int:
    message = consumer.poll(0.1)
    if message is None:
        return 0
    if error := message.error():
        raise KafkaException(error)
    _, timestamp_ms = message.timestamp()
    headers = cast("list[tuple[str, bytes]]", message.headers() or [])
    record = lines.Record(timestamp_ms, message.key(), message.value(), headers)
    lines.print_record(*place_of(message), record)
    return 1


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["copy", address, topic, count]:
            Confluent(address, topic).copy(int(count))
        case _:
            lines.main(Confluent)
