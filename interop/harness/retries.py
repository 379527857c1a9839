"""Asking again after an error that only means that a broker is starting or a leader has moved."""

from collections.abc import Callable, Collection
from typing import TypeVar

from confluent_kafka import KafkaError, KafkaException

from .processes import wait_until

Answer = TypeVar("Answer")

# librdkafka's own `retriable` flag is set only by its transactional calls.
RETRIABLE = {
    # The broker is away.
    KafkaError._ALL_BROKERS_DOWN,
    KafkaError._TIMED_OUT,
    KafkaError._TIMED_OUT_QUEUE,
    KafkaError._TRANSPORT,
    KafkaError.BROKER_NOT_AVAILABLE,
    KafkaError.NETWORK_EXCEPTION,
    KafkaError.REQUEST_TIMED_OUT,
    # The client's metadata is older or newer than the broker's.
    KafkaError._UNKNOWN_PARTITION,
    KafkaError._UNKNOWN_TOPIC,
    KafkaError.FENCED_LEADER_EPOCH,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NOT_CONTROLLER,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.REPLICA_NOT_AVAILABLE,
    KafkaError.UNKNOWN_LEADER_EPOCH,
    KafkaError.UNKNOWN_TOPIC_ID,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    # The coordinator has moved, or is loading.
    KafkaError._WAIT_COORD,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.NOT_COORDINATOR,
}


def retrying(ask: Callable[[], Answer], wanted: str, also: Collection[int] = ()) -> Answer:
    """The first answer of `ask`. It is asked again after a retriable error, or one of `also`."""
    errors: list[KafkaError] = []

    def attempt() -> tuple[Answer] | None:
        try:
            return (ask(),)
        except KafkaException as exception:
            errors[:] = [error := exception.args[0]]
            if error.code() not in RETRIABLE and error.code() not in also:
                raise
            return None

    return wait_until(attempt, wanted, found=errors.pop)[0]
