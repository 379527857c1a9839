"""Consumer groups, in the classic protocol and in Kafka 4's."""

from contextlib import ExitStack

import pytest

from harness import brokers, clients, scenarios
from harness.clients import CONFLUENT, JAVA, KAFKA_PYTHON, OLD_JAVA, RINGLOG, SARAMA
from harness.groups import Group


@pytest.mark.parametrize("client", clients.ALL, ids=str)
def test_classic_members_share_rebalance_and_resume(broker, client):
    scenarios.check_group_life(broker, client, client, "classic")


@pytest.mark.parametrize("client", [JAVA, CONFLUENT], ids=str)
def test_consumer_protocol_members_share_rebalance_and_resume(broker, client):
    scenarios.check_group_life(broker, client, client, "consumer")


@pytest.mark.parametrize(("leader", "follower"), [(RINGLOG, JAVA), (JAVA, RINGLOG)], ids=str)
def test_ringlogs_client_shares_a_group_with_javas(broker, leader, follower):
    scenarios.check_group_life(broker, leader, follower, "classic")


def test_five_libraries_share_one_group(group):
    for client in (OLD_JAVA, CONFLUENT, KAFKA_PYTHON, SARAMA, RINGLOG):
        group.join(client)
        group.check_delivery()


def test_a_live_group_moves_to_the_consumer_protocol_and_back(group):
    group.join(JAVA, "classic")
    group.check_delivery()
    for protocol in ("consumer", "classic"):
        [veteran] = group.members
        group.join(JAVA, protocol)
        group.check_delivery()
        group.leave(veteran)
        group.check_delivery()
        assert group.protocol() == protocol

    group.leave(*group.members)
    assert group.committed() == group.end_offsets()


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_members_carry_on_through_a_restart_of_the_broker(tmp_path, protocol):
    port = brokers.free_port_pair()
    with ExitStack() as outliving_the_broker:
        with brokers.ringlog(tmp_path, port) as broker:
            group = outliving_the_broker.enter_context(Group(broker))
            first = group.join(JAVA, protocol)
            group.join(CONFLUENT, protocol)
            group.check_delivery()

        with brokers.ringlog(tmp_path, port):
            group.check_delivery()
            group.leave(first)
            group.check_delivery()
