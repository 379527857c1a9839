"""Kafka's own tools and consumer groups, with three nodes."""

import json
import re

import pytest

from harness import faults, paths
from harness.clients import CONFLUENT, JAVA, RINGLOG, WITNESS
from harness.cluster import NODES
from harness.groups import Group
from harness.processes import QUICK_JVM, Background, await_value, wait_until
from harness.records import samples
from harness.tools import table, tool, tool_on


def placements(cluster, topic, wanted, holds):
    view = cluster.await_view(wanted, lambda view: holds(view.topics.get(topic, [])))
    return view.topics[topic]


def test_topics_shows_replicas_and_which_of_them_lag(cluster):
    broker = cluster.broker
    tool_on(broker, "topics --create --topic placed --replica-assignment 1:2:3,2:3:1,3:1:2")
    cluster.await_topic("placed")
    pattern = r"Leader: (\d)\s+Replicas: (\S+)\s+Isr: (\S+)"

    def described(words=""):
        rows = re.findall(pattern, tool_on(broker, f"topics --describe --topic placed {words}"))
        return [(leader, replicas, set(isr.split(","))) for leader, replicas, isr in rows]

    everyone, survivors = {"1", "2", "3"}, {"1", "2"}
    assert described() == [(order[0], order, everyone) for order in ("1,2,3", "2,3,1", "3,1,2")]
    cluster.stop(3)
    cluster.await_replacement(3)
    lagging = [("1", "1,2,3", survivors), ("2", "2,3,1", survivors), ("1", "3,1,2", survivors)]
    await_value(lambda: described("--under-replicated-partitions"), lagging, "the description")


def test_reassign_partitions_moves_a_partition_under_a_throttle(cluster, tmp_path):
    broker = cluster.broker
    tool_on(broker, "topics --create --topic moved --replica-assignment 1:2")
    cluster.await_topic("moved")
    large = [each._replace(value="0123456789" * 1000) for each in samples(400)]
    written = WITNESS.produce(broker, "moved", large)
    plan = tmp_path / "plan.json"
    move = {"topic": "moved", "partition": 0, "replicas": [3, 2]}
    plan.write_text(json.dumps({"version": 1, "partitions": [move]}))
    reassign = f"reassign-partitions --reassignment-json-file {plan}"

    # At this rate the move would take an hour.
    assert "Successfully started" in tool_on(broker, f"{reassign} --execute --throttle 1024")
    placements(cluster, "moved", "the move has begun", lambda all: 3 in all[0].replicas)
    listed = tool_on(broker, "reassign-partitions --list")
    assert re.search(r"moved-0: replicas: \S+ adding: 3\. removing: 1\.", listed)
    tool_on(broker, f"{reassign} --execute --additional --throttle 100000000")
    placements(cluster, "moved", "the move is done", lambda all: all[0].replicas == [3, 2])

    verified = tool_on(broker, f"{reassign} --verify")
    assert "moved-0 is completed" in verified
    assert "Clearing topic-level throttles on topic moved" in verified
    settings = "configs --describe --topic moved"
    wait_until(lambda: "throttled" not in tool_on(broker, settings), "the throttles are gone")
    assert WITNESS.consume(broker, "moved", len(written)) == written
    old_copy = cluster.directory / "node1/data/moved-0"
    wait_until(lambda: not old_copy.exists(), "node 1 has removed its copy")


@pytest.mark.parametrize("cluster", [["auto.leader.rebalance.enable=false"]], indirect=True)
def test_leader_election_gives_a_partition_back_to_its_first_replica(cluster):
    broker = cluster.broker
    tool_on(broker, "topics --create --topic elected --replica-assignment 1:2:3")
    cluster.await_topic("elected")
    faults.kill(cluster, 1)
    assert cluster.await_topic("elected")[0].leader != 1

    election = "leader-election --election-type preferred --topic elected --partition 0"
    assert "Successfully completed leader election" in tool_on(broker, election)
    placements(cluster, "elected", "node 1 leads", lambda all: all[0].leader == 1)
    assert "Valid replica already elected" in tool_on(broker, election)


def test_metadata_quorum_describes_the_voters(cluster):
    def describe(option):
        return tool("metadata-quorum", "--bootstrap-server", cluster.bootstrap, "describe", option)

    status = dict(line.split(":", 1) for line in describe("--status").splitlines())
    assert [voter["id"] for voter in json.loads(status["CurrentVoters"])] == NODES
    roles = {row["NodeId"]: row["Status"] for row in table(describe("--replication"), "NodeId")}
    leader = status["LeaderId"].strip()
    assert roles == {str(id): "Leader" if str(id) == leader else "Follower" for id in NODES}


def test_the_verifiable_producer_and_consumer_agree_across_a_failover(cluster):
    topic = cluster.broker.create_topic(partitions=6)

    def verifiable(role, words):
        target = ["--bootstrap-server", cluster.bootstrap, "--topic", topic]
        command = [paths.KAFKA, "tool", f"verifiable-{role}", *target, *words.split()]
        return Background(command, KAFKA_OPTS=" ".join(QUICK_JVM))

    def events(process, name):
        printed = (json.loads(line) for line in process.lines() if line.startswith("{"))
        return [each for each in printed if each["name"] == name]

    def records(process, name):
        return [
            (each["partition"], each["offset"], each["value"]) for each in events(process, name)
        ]

    def await_more_writes():
        before = len(producer.lines())
        wait_until(lambda: len(producer.lines()) > before + 200, "writes are acknowledged")

    # Left alone, this producer never retries.
    writing = "--throughput 200 --repeating-keys 60 --command-config " + str(retrying(cluster))
    with (
        verifiable("consumer", f"--group-id {topic} --verbose") as consumer,
        verifiable("producer", writing) as producer,
    ):
        wait_until(lambda: events(consumer, "record_data"), "the consumer reads")
        faults.strike_leader(cluster, topic, faults.kill)
        await_more_writes()
        producer.terminate()
        assert events(producer, "producer_send_error") == []
        acknowledged = set(records(producer, "producer_send_success"))
        wait_until(lambda: set(records(consumer, "record_data")) >= acknowledged, "all is read")
        assert set(records(consumer, "record_data")) == acknowledged
        assert len({value for *_, value in acknowledged}) == len(acknowledged)


def retrying(cluster):
    settings = cluster.directory / "producer.properties"
    settings.write_text("retries=2147483647\nenable.idempotence=true\n")
    return settings


@pytest.mark.parametrize(
    ("first", "second", "protocol"),
    [(JAVA, RINGLOG, "classic"), (JAVA, CONFLUENT, "consumer")],
    ids=str,
)
def test_a_group_outlives_its_coordinator(cluster, first, second, protocol):
    with Group(cluster.broker) as group:
        members = [group.join(first, protocol), group.join(second, protocol)]
        group.check_delivery()
        coordinator = cluster.broker.describe_group(group.name).coordinator.id

        cluster.kill(coordinator)
        cluster.await_replacement(coordinator)
        group.check_delivery()
        for member in members:
            group.leave(member)
            if group.members:
                group.check_delivery()
        assert group.committed() == group.end_offsets()
