"""What every client must be able to do, with either broker."""

from .brokers import Broker
from .clients import JAVA, WITNESS, Client
from .groups import Group
from .records import CODECS, Placed, awkward_samples, codecs_in


def check_producing(broker: Broker, client: Client, codec: str) -> None:
    topic = broker.create_topic(partitions=3)
    written = client.produce(broker, topic, awkward_samples(), codec)
    assert WITNESS.consume(broker, topic, len(written)) == sorted(written)
    # A client that doubts the broker may fall back to no compression without a word.
    assert codec in codecs_in(broker.files(topic, ".log"))


def write_every_codec(broker: Broker) -> tuple[str, list[Placed]]:
    """Returns a new topic and what it holds. Java frames snappy in blocks; the witness does not."""
    topic = broker.create_topic(partitions=3)
    writers = [(WITNESS, codec) for codec in CODECS] + [(JAVA, "snappy")]
    written = []
    for client, codec in writers:
        written += client.produce(broker, topic, awkward_samples(), codec)
    return topic, sorted(written)


def check_group_life(broker: Broker, first: Client, second: Client, protocol: str) -> None:
    """Members share a topic, take over from one another, and resume after all have left."""
    with Group(broker) as group:
        founder = group.join(first, protocol)
        group.check_delivery()
        newcomer = group.join(second, protocol)
        group.check_delivery()
        assert group.protocol() == protocol
        group.leave(founder)
        group.check_delivery()
        group.leave(newcomer)
        assert group.committed() == group.end_offsets()

        group.write()
        group.join(first, protocol)
        group.check_delivery()
