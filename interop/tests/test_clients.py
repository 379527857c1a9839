"""Producers and consumers with their default settings."""

import pytest

from harness import clients, scenarios
from harness.brokers import unused_topic_name
from harness.records import CODECS, awkward_samples, codecs_in, samples


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("client", clients.ALL, ids=str)
def test_records_are_stored_as_sent_and_where_acknowledged(broker, client, codec):
    scenarios.check_producing(broker, client, codec)


@pytest.mark.parametrize("client", clients.ALL, ids=str)
def test_a_consumer_reads_every_codec_in_order(broker, client, every_codec):
    topic, written = every_codec
    assert client.consume(broker, topic, len(written)) == written


# franz-go asks for topics to be created only when it is told to.
@pytest.mark.parametrize("client", [each for each in clients.ALL if each != clients.FRANZ], ids=str)
def test_a_topic_is_created_on_first_use(broker, client):
    topic = unused_topic_name()
    written = client.produce(broker, topic, samples(10))
    assert clients.WITNESS.consume(broker, topic, 10) == sorted(written)


@pytest.mark.parametrize("codec", CODECS[1:])
def test_java_reads_what_the_broker_compressed(broker, codec):
    topic = broker.create_topic(settings={"compression.type": codec})
    written = clients.WITNESS.produce(broker, topic, awkward_samples())
    assert codecs_in(broker.files(topic, ".log")) == {codec}
    assert clients.OLD_JAVA.consume(broker, topic, len(written)) == written


def test_ringlogs_client_puts_a_key_where_javas_does(broker):
    topic = broker.create_topic(partitions=7)
    records = samples(500)
    ours, javas = (
        [place.partition for place, _ in client.produce(broker, topic, records)]
        for client in (clients.RINGLOG, clients.JAVA)
    )
    assert ours == javas
