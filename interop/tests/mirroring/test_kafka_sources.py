"""What only a real Kafka can do to a link: its cleaner, its old formats, its lack of topic ids."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import TopicPartition

from harness import logs
from harness.brokers import unused_topic_name
from harness.clients import WITNESS
from harness.links import Link
from harness.processes import PATIENCE_S, await_value, run, wait_until
from harness.records import NULL, Record, samples
from harness.site import EAGER_COMPACTION, now_ms, producer, seal, send


@pytest.fixture(params=["oldest_kafka", "kafka"])
def link(request, ringlog):
    """Not yet added."""
    return Link("link", request.getfixturevalue(request.param).broker, ringlog.broker)


@pytest.fixture
def oldest_link(oldest_kafka, ringlog):
    return Link("link", oldest_kafka.broker, ringlog.broker)


def transact(through, topic, records, end=None):
    through.begin_transaction()
    for record in records:
        send(through, topic, 0, record)
    assert through.flush(PATIENCE_S) == 0
    if end:
        end(PATIENCE_S)


def test_the_gaps_that_kafkas_cleaner_left_in_transactions_are_kept(link):
    topic = link.source.create_topic(settings=EAGER_COMPACTION)
    writer = producer(link.source, "snappy", topic)
    for number, keys in enumerate(["abcd", "abcd", "abcd", "bd", "ac", "e", "d"]):
        values = (NULL if key == "e" else f"{key * 50} {number}" for key in keys)
        records = [Record(now_ms(), key, value) for key, value in zip(keys, values, strict=True)]
        end = writer.abort_transaction if number % 3 == 1 else writer.commit_transaction
        transact(writer, topic, records, end)
    wait_until(lambda: logs.is_stable(link.source, topic), "the last marker is written")
    seal(link.source, topic)

    def keys_left():
        return [record.key for _, record in logs.contents(link.source, topic, "read_uncommitted")]

    wait_until(lambda: keys_left() == [*"acbed", "seal"], "Kafka has compacted the topic")
    link.add(topic).await_copy(topic)
    for isolation in logs.ISOLATIONS:
        original = logs.contents(link.source, topic, isolation)
        assert logs.contents(link.destination, topic, isolation) == original


def test_promotion_aborts_an_open_transaction_and_leaves_room_for_new_producers(link):
    topic = link.source.create_topic()
    committed, left_open, later = ([Record(now_ms(), "key", value)] for value in "123")
    writer = producer(link.source, transactional_id=topic)
    transact(writer, topic, committed, writer.commit_transaction)
    transact(writer, topic, left_open)
    link.add(topic).promote()

    # The same application, which has moved.
    moved = producer(link.destination, transactional_id=topic)
    transact(moved, topic, later, moved.commit_transaction)
    assert [it for _, it in logs.await_contents(link.destination, topic, 2)] == committed + later
    written = logs.contents(link.destination, topic, "read_uncommitted")
    assert [record for _, record in written] == committed + left_open + later


@pytest.mark.parametrize("new_count", [5, 500], ids=["shorter", "longer"])
def test_a_topic_recreated_unseen_is_reported_and_its_copy_left_alone(link, new_count):
    topic = link.source.create_topic()
    written = WITNESS.produce(link.source, topic, samples(50))
    link.add(topic).await_copy(topic)
    link.command("pause")
    link.source.recreate_topic(topic)
    WITNESS.produce(link.source, topic, samples(new_count))
    link.command("resume")

    assert link.await_problem("recreated")["topic"] == topic
    assert logs.contents(link.destination, topic) == written


def test_a_topic_recreated_under_a_running_link_is_reported(oldest_link):
    link, source = oldest_link, oldest_link.source
    topic = source.create_topic()
    written = WITNESS.produce(source, topic, samples(50))
    link.add(topic).await_copy(topic)
    source.recreate_topic(topic)
    WITNESS.produce(source, topic, samples(500))

    assert link.await_problem("recreated")["topic"] == topic
    assert logs.contents(link.destination, topic) == written


def test_a_recreated_topic_with_nothing_left_to_compare_is_not_spliced_on(oldest_link):
    link, source = oldest_link, oldest_link.source
    topic = source.create_topic()
    written = WITNESS.produce(source, topic, samples(50))
    link.add(topic).await_copy(topic)
    link.command("pause")
    source.recreate_topic(topic)
    WITNESS.produce(source, topic, samples(80))
    for deletion in source.admin.delete_records([TopicPartition(topic, 0, 50)]).values():
        deletion.result(PATIENCE_S)
    link.command("resume")

    assert link.await_problem("recreated")["first_offset"] == 50
    assert logs.contents(link.destination, topic) == written


def test_a_topic_compacted_beyond_recognition_is_copied_on_at_the_operators_word(oldest_link):
    link, source = oldest_link, oldest_link.source
    topic = source.create_topic(settings=EAGER_COMPACTION)

    def values(broker):
        return [record.value for _, record in logs.contents(broker, topic)]

    WITNESS.produce(source, topic, [Record(now_ms(), "key", "old")])
    link.add(topic).await_copy(topic)
    link.command("pause")
    WITNESS.produce(source, topic, [Record(now_ms(), "key", "new")])
    seal(source, topic)
    await_value(lambda: values(source), ["new", "seal"], "what Kafka keeps")
    link.command("resume")

    assert "--same-topic" in link.await_problem("recreated")["detail"]
    assert values(link.destination) == ["old"]
    link.command("resolve", "--topic", topic, "--same-topic", "--yes")
    link.await_rest()
    assert values(link.destination)[-2:] == ["new", "seal"]


def test_promotion_outwaits_a_slow_producer_and_names_what_it_leaves_behind(oldest_link):
    link, source = oldest_link, oldest_link.source
    topic = source.create_topic()
    writer, group = producer(source), f"fraud-{topic}"

    def write(age_ms=0):
        send(writer, topic, 0, Record(now_ms() - age_ms, "key", "value"))
        assert writer.flush(PATIENCE_S) == 0

    source.commit(group, topic, 0)
    for age_ms in [10_000, 5000, 0]:
        write(age_ms)
    next_write_s = time.monotonic() + 5
    link.add(topic)
    with ThreadPoolExecutor() as pool:
        promotion = pool.submit(link.promote)
        time.sleep(max(0, next_write_s - time.monotonic()))
        write()
        assert group in promotion.result()
    assert logs.end_offsets(link.destination, topic) == [4]

    write()
    missing = link.await_problem("missing")
    assert (missing["first_offset"], missing["last_offset"]) == (4, 4)


@pytest.mark.parametrize(
    ("version", "codec"), [("0.9.0", "none"), ("0.10.2", "none"), ("0.10.2", "gzip")]
)
def test_an_old_message_format_is_reported_and_holds_up_no_other_topic(oldest_link, version, codec):
    link, source, family = oldest_link, oldest_link.source, unused_topic_name()
    old = source.create_topic(settings={"message.format.version": version}, name=f"{family}-old")
    new = source.create_topic(name=f"{family}-new")
    # These formats have neither headers nor producer ids.
    lines = "".join(f"{record.value}\n" for record in samples(40))
    run(["kcat", "-P", "-b", source.address, "-t", old, "-z", codec], lines)
    written = WITNESS.produce(source, new, samples(40))
    link.add(f"{family}-.*")

    problem = link.await_problem("old-format")
    assert (problem["topic"], problem["partition"], problem["first_offset"]) == (old, 0, 0)
    assert old in link.command("status")
    assert logs.await_contents(link.destination, new, len(written)) == written
