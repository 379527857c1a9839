"""Transactional producers, read_committed consumers and kafka-transactions."""

import pytest
from confluent_kafka import Consumer, KafkaException, TopicPartition

from harness.clients import CONFLUENT, FRANZ, JAVA, OLD_JAVA
from harness.processes import PATIENCE_S, run, wait_until
from harness.tools import table, tool
from harness.transactions import begin_and_write, reading, transactional_producer

PARTITIONS = 2


def by_partition(entries):
    return sorted(entries, key=lambda entry: entry.partition)


def committed_offsets(broker, group, topic):
    consumer = Consumer({"bootstrap.servers": broker.address, "group.id": group})
    partitions = [TopicPartition(topic, number) for number in range(PARTITIONS)]
    offsets = [each.offset for each in consumer.committed(partitions, PATIENCE_S)]
    consumer.close()
    return offsets


@pytest.mark.parametrize("client", [JAVA, OLD_JAVA, CONFLUENT, FRANZ], ids=str)
def test_a_copy_in_transactions_is_exact_despite_aborts_and_a_predecessor(broker, client):
    source = broker.create_topic(PARTITIONS)
    target = broker.create_topic(PARTITIONS, name=f"{source}-copy")
    predecessor = transactional_producer(broker, source)
    for number in range(5):
        begin_and_write(predecessor, source, PARTITIONS, [f"{number}.{n}" for n in range(20)])
        end = predecessor.abort_transaction if number % 2 else predecessor.commit_transaction
        end(PATIENCE_S)
    begin_and_write(predecessor, target, PARTITIONS, ["left", "open"])

    run([*client.command(), "copy", broker.address, source, 60])

    with reading(broker, source) as originals, reading(broker, target) as copies:
        assert by_partition(copies.await_count(60)) == by_partition(originals.await_count(60))
        assert len(copies.await_end()) == 60
    with reading(broker, target, "read_uncommitted") as everything:
        assert len(everything.await_end()) > 62
    # Each partition has five times ten records and a marker. The last marker may be passed or not.
    assert set(committed_offsets(broker, source, source)) <= {54, 55}
    with pytest.raises(KafkaException, match=r"(?i)fenced"):
        predecessor.commit_transaction(PATIENCE_S)


def test_kafka_transactions_shows_and_ends_open_transactions(broker):
    def transactions(words):
        return tool("transactions", "--bootstrap-server", broker.address, *words.split())

    topic = broker.create_topic()
    producers = [transactional_producer(broker, f"{topic}-{name}") for name in ("a", "b")]
    for producer in producers:
        begin_and_write(producer, topic, 1, ["one", "two"])

    listed = {row["TransactionalId"]: row for row in table(transactions("list"), "TransactionalId")}
    assert listed[f"{topic}-a"]["TransactionState"] == "Ongoing"
    [described] = table(transactions(f"describe --transactional-id {topic}-a"), "CoordinatorId")
    assert described["TopicPartitions"] == f"{topic}-0"
    rows = table(transactions(f"describe-producers --topic {topic} --partition 0"), "ProducerId")
    assert {row["ProducerId"]: row["CurrentTransactionStartOffset"] for row in rows} == {
        listed[f"{topic}-a"]["ProducerId"]: "0",
        listed[f"{topic}-b"]["ProducerId"]: "2",
    }
    hanging = transactions(f"find-hanging --topic {topic} --max-transaction-timeout 0")
    assert table(hanging, "Topic") == []

    transactions(f"abort --topic {topic} --partition 0 --start-offset 0")
    transactions(f"forceTerminateTransaction --transactionalId {topic}-b")
    successor = transactional_producer(broker, f"{topic}-c")
    begin_and_write(successor, topic, 1, ["three"])
    successor.commit_transaction(PATIENCE_S)
    with reading(broker, topic) as reader:
        assert [entry.value for entry in reader.await_count(1)] == ["three"]


def test_dump_log_reads_markers_and_the_index_of_aborted_transactions(broker):
    topic = broker.create_topic(settings={"segment.ms": "500"})
    producer = transactional_producer(broker, topic)
    begin_and_write(producer, topic, 1, ["one", "two"])
    producer.abort_transaction(PATIENCE_S)

    def written():
        # The index is on disk at the latest once a write has closed its segment.
        begin_and_write(producer, topic, 1, ["later"])
        producer.commit_transaction(PATIENCE_S)
        return [file for file in broker.files(topic, ".txnindex") if file.stat().st_size]

    [index] = wait_until(written, "the abort is indexed")
    files = f"{index},{index.with_suffix('.log')}"
    dump = tool("dump-log", "--deep-iteration", "--files", files)
    assert "firstOffset: 0 lastOffset: 2 lastStableOffset: 3" in dump
    assert "endTxnMarker: ABORT" in dump
