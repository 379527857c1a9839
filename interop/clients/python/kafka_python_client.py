"""kafka-python behind the command line that interop/README.md describes."""

from collections.abc import Iterable
from contextlib import closing

from kafka import ConsumerRebalanceListener, KafkaConsumer, KafkaProducer, TopicPartition

import lines
from visits import Visit


class KafkaPython:
    def __init__(self, bootstrap: str, topic: str) -> None:
        self.bootstrap = bootstrap
        self.topic = topic

    def produce(self, codec: str, records: list[lines.Record]) -> None:
        producer = KafkaProducer(
            bootstrap_servers=self.bootstrap, compression_type=None if codec == "none" else codec
        )
        sends = [
            producer.send(
                self.topic,
                key=record.key,
                value=record.value,
                headers=record.headers,
                timestamp_ms=record.timestamp_ms,
            )
            for record in records
        ]
        for send in sends:
            place = send.get()
            lines.print_acked(place.partition, place.offset)
        producer.close()

    def consume(self, count: int) -> None:
        consumer = KafkaConsumer(bootstrap_servers=self.bootstrap)
        partitions = consumer.partitions_for_topic(self.topic)
        consumer.assign([TopicPartition(self.topic, each) for each in partitions])
        consumer.seek_to_beginning()
        while count > 0:
            count -= poll_and_print(consumer)
        consumer.close()

    def member(self, group: str, protocol: str) -> None:
        if protocol != "classic":
            raise ValueError("kafka-python speaks only the classic group protocol")
        consumer = KafkaConsumer(
            bootstrap_servers=self.bootstrap,
            group_id=group,
            auto_offset_reset="earliest",
            heartbeat_interval_ms=200,
        )
        consumer.subscribe([self.topic], listener=Announcer())
        # Without the topic's metadata it joins twice, the second time just as a poll runs out. The
        # library never applies an assignment that arrives between two polls.
        consumer.partitions_for_topic(self.topic)
        while not lines.input_has_ended():
            poll_and_print(consumer)
        consumer.close()

    def visit(self, visit: Visit) -> str:
        given = {
            "bootstrap_servers": visit.address,
            "bootstrap_timeout_ms": 1000 * visit.patience_s,
            "security_protocol": visit.protocol,
            "ssl_cafile": visit.authority,
            "ssl_certfile": visit.identity,
            "sasl_mechanism": visit.mechanism,
            "sasl_plain_username": visit.user,
            "sasl_plain_password": visit.password,
        }
        settings = {name: value for name, value in given.items() if value}
        with closing(KafkaProducer(max_block_ms=1000 * visit.patience_s, **settings)) as producer:
            place = producer.send(self.topic, visit.value.encode()).get(visit.patience_s)
        with closing(KafkaConsumer(**settings)) as consumer:
            partition = TopicPartition(self.topic, place.partition)
            consumer.assign([partition])
            consumer.seek(partition, place.offset)
            return str(next(consumer).value.decode())


class Announcer(ConsumerRebalanceListener):  # type: ignore[misc]  # The library has no types.
    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        lines.print_ownership("assigned", (each.partition for each in assigned))

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        lines.print_ownership("revoked", (each.partition for each in revoked))


def poll_and_print(consumer: KafkaConsumer) -> int:
    messages = [message for batch in consumer.poll(100).values() for message in batch]
    for message in messages:
        record = lines.Record(message.timestamp, message.key, message.value, message.headers)
        lines.print_record(message.partition, message.offset, record)
    return len(messages)


if __name__ == "__main__":
    lines.main(KafkaPython)
