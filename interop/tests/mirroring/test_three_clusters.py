"""Production and IT feed a big-data cluster under load, and each of the three is killed in turn.

Production is Kafka 2.2.1, and then Kafka 4. The tests examine what one such ordeal leaves."""

import re
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass

import pytest

from harness import logs, servers
from harness.brokers import Broker
from harness.clients import WITNESS
from harness.groups import Member
from harness.links import Link
from harness.processes import PATIENCE_S, wait_until
from harness.records import CODECS, NULL, batches_in
from harness.site import ACCOUNTS, EVENTS, PARTITIONS, Site, producer, seal

GROUP = "shipping"
SITES = ["production", "it"]


@dataclass
class Layout:
    sites: dict[str, Site]
    big_data: Broker
    links: dict[str, Link]


@pytest.fixture(scope="module", params=["oldest_kafka", "kafka"])
def layout(request, tmp_path_factory):
    production = request.getfixturevalue(request.param)
    with (
        servers.ringlog(tmp_path_factory.mktemp("it")) as it,
        servers.ringlog(tmp_path_factory.mktemp("big-data")) as big_data,
    ):
        sites = {"production": Site("production", production.broker), "it": Site("it", it.broker)}
        layout = Layout(sites, big_data.broker, add_links(sites, big_data.broker))
        with ExitStack() as load:
            for site in sites.values():
                load.enter_context(site.loaded())
            for victim in (big_data, production, big_data, it, big_data):
                await_flow(layout)
                victim.kill()
                victim.start()
            await_flow(layout)
        yield layout


def add_links(sites, big_data):
    links = []
    for name, site in sites.items():
        exact = "|".join(map(re.escape, [site.codecs, site.payments, site.balances]))
        links.append(Link(name, site.broker, big_data).add(exact))
        links.append(Link(f"{name}-events", site.broker, big_data).add(EVENTS, "--merge"))
    production = sites["production"]
    # A link whose pattern matches no group has a problem.
    production.broker.commit(GROUP, production.orders, 0)
    moving = Link("moving", production.broker, big_data)
    links.append(moving.add(re.escape(production.orders), "--groups", GROUP))
    return {link.name: link for link in links}


def await_flow(layout):
    """Until every source has taken new transactions, and links of both modes have copied more."""

    def await_growth(broker, topic):
        before = sum(logs.end_offsets(broker, topic))
        wait_until(lambda: sum(logs.end_offsets(broker, topic)) > before + 120, f"{topic} grows")

    for name, site in layout.sites.items():
        await_growth(site.broker, site.payments)
        layout.links[name].await_copy(site.payments)
    await_growth(layout.big_data, EVENTS)


def same_in_both(layout, site, topic, isolation="read_committed"):
    layout.links[site.name].await_copy(topic)
    original = logs.contents(site.broker, topic, isolation)
    assert logs.contents(layout.big_data, topic, isolation) == original
    assert logs.end_offsets(layout.big_data, topic) == logs.end_offsets(site.broker, topic)
    return original


@pytest.mark.parametrize("name", SITES)
def test_every_codec_is_copied_without_recompressing(layout, name):
    site = layout.sites[name]
    assert same_in_both(layout, site, site.codecs)
    original = list(batches_in(site.broker.files(site.codecs, ".log")))
    assert {batch.codec for batch in original} == set(CODECS)
    assert list(batches_in(layout.big_data.files(site.codecs, ".log"))) == original


@pytest.mark.parametrize("name", SITES)
def test_transactions_keep_their_outcomes(layout, name):
    site = layout.sites[name]
    await_last_markers(site.broker, site.payments)
    committed, written = (same_in_both(layout, site, site.payments, it) for it in logs.ISOLATIONS)
    assert 0 < len(committed) < len(written)


@pytest.mark.parametrize("name", SITES)
def test_a_topic_that_both_ends_compact_comes_to_the_same_records(layout, name):
    site = layout.sites[name]
    seal(site.broker, site.balances)
    layout.links[name].await_copy(site.balances)

    def await_compaction(broker):
        def is_compacted():
            keys = [(at.partition, it.key) for at, it in logs.contents(broker, site.balances)]
            return len(keys) == len(set(keys))

        wait_until(is_compacted, f"{site.balances} is compacted at {broker.address}")

    await_compaction(site.broker)
    await_compaction(layout.big_data)
    kept = same_in_both(layout, site, site.balances)
    # Each partition also has its dormant account and its seal.
    written = sum(logs.end_offsets(site.broker, site.balances))
    assert len(kept) == ACCOUNTS + 2 * PARTITIONS < written
    assert NULL in {record.value for _, record in kept}


def test_a_merged_topic_has_each_committed_record_once_and_in_order(layout):
    expected = defaultdict(list)
    for name, site in layout.sites.items():
        await_last_markers(site.broker, EVENTS)
        for place, record in logs.contents(site.broker, EVENTS):
            expected[name, place.partition].append(record)
    logs.await_contents(layout.big_data, EVENTS, sum(map(len, expected.values())))

    merged, origins = defaultdict(list), defaultdict(set)
    for _, record in logs.contents(layout.big_data, EVENTS, "read_uncommitted"):
        name, partition, *_ = record.value.split()
        *own_headers, origin = record.headers
        merged[name, int(partition)].append(record._replace(headers=tuple(own_headers)))
        origins[name].add(origin)
    assert merged == expected
    assert len(merged) == len(SITES) * PARTITIONS
    assert origins["production"].isdisjoint(origins["it"])


def test_the_links_end_with_no_lag_and_no_loss(layout):
    for link in layout.links.values():
        link.await_rest()


def test_a_group_moves_from_kafka_without_a_repeat_or_a_gap(layout):
    site, big_data, link = layout.sites["production"], layout.big_data, layout.links["moving"]
    topic = site.orders

    def write(through):
        site.write(through, topic, 30)
        assert through.flush(PATIENCE_S) == 0

    def read_to_the_end(broker, already_read):
        count = len(logs.contents(broker, topic, "read_uncommitted")) - already_read
        with Member([*WITNESS.command(), "member", broker.address, topic, GROUP, "classic"]) as it:
            wait_until(lambda: len(it.records()) >= count, f"the group has read {count} records")
            assert it.end_input() == 0
            return it.records()

    read_at_kafka = read_to_the_end(site.broker, 0)
    # The group leaves a backlog behind, which the link may not have seen yet.
    write(producer(site.broker))
    link.promote()
    write(producer(big_data))
    read_at_ringlog = read_to_the_end(big_data, len(read_at_kafka))

    whole = logs.contents(big_data, topic)
    assert len(read_at_ringlog) == 60
    assert sorted(read_at_kafka + read_at_ringlog) == whole
    assert set(logs.contents(site.broker, topic)) < set(whole)


def await_last_markers(broker, topic):
    """A transaction's end is acknowledged before its markers are written."""
    wait_until(lambda: logs.is_stable(broker, topic), f"{topic} has no open transaction")
