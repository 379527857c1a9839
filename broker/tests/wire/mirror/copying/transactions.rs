//! Readers of committed records see in an exact copy what they would see at its source.

use ringlog_protocol::Offset;

use super::*;
use crate::transactions::{Kind, Producer, values};

pub(super) fn producer(connection: &mut Connection, name: &str, kind: Kind) -> Producer {
    connection.coordinator(TRANSACTION_KEY, name);
    Producer::start(connection, name, kind)
}

#[test]
fn outcomes_are_the_sources_and_a_promotion_aborts_what_is_open() {
    let mut pair = Pair::start();
    let there = &mut pair.there;
    let topic = there.create_topic("orders", 1, &[]);
    let (mut old, mut new) = (producer(there, "old", Kind::Old), producer(there, "new", Kind::New));
    old.write(there, &topic, "committed");
    new.write(there, &topic, "aborted");
    old.finish(there, true);
    new.finish(there, false);
    let open_offset = old.write(there, &topic, "open");
    new.write(there, &topic, "behind");
    new.finish(there, true);

    let (link, copy) = pair.link(&topic, "");
    pair.await_copied(&topic, &copy);
    let here = &mut pair.here;
    assert_eq!(values(&here.read_committed(&copy, 0)), ["committed"]);
    let mut local = producer(here, "local", Kind::Old);
    assert_eq!(local.add(here, &copy, 0), Err(ErrorCode::POLICY_VIOLATION));

    link.succeed("promote");
    assert_eq!(span(&link.await_problem("aborted"))[0], Some(open_offset));
    let here = &mut pair.destination.crash();
    assert_eq!(values(&here.read_committed(&copy, 0)), ["committed", "behind"]);
    local.write(here, &copy, "local");
    local.finish(here, true);
    assert_eq!(values(&here.read_committed(&copy, 0)), ["committed", "behind", "local"]);
}

#[test]
fn the_markers_that_a_promotion_adds_do_not_count_as_copied_records() {
    let mut pair = Pair::start();
    let topic = pair.there.create_topic("orders", 1, &[]);
    for name in ["one", "two"] {
        producer(&mut pair.there, name, Kind::New).write(&mut pair.there, &topic, "open");
    }
    let (link, copy) = pair.link(&topic, "");
    pair.await_copied(&topic, &copy);
    link.succeed("pause");
    pair.there.append(&topic, 0, &numbered(2..4));
    link.await_status("the lag is seen", |status| status["lag_records"] == 2);
    pair.source.kill();
    link.succeed("promote --force");
    assert_eq!(span(&link.await_problem("missing")), [Some(2), Some(3)]);
}

/// The link is paused within a transaction, which is aborted, and whose marker `lose` removes from the source. The next
/// marker of its producer commits. `waits` says that the link needs to be told the outcome.
fn assert_lost_marker_commits_nothing(
    settings: &[(&str, &str)],
    waits: bool,
    lose: impl FnOnce(&mut Connection, &Topic, &mut Producer),
) {
    let mut pair = Pair::start();
    let topic = pair.there.create_topic("orders", 1, settings);
    let mut writer = producer(&mut pair.there, "writer", Kind::Old);
    writer.write_record(&mut pair.there, (&topic, 0), &Record::keyed("aborted", "aborted"));
    let (link, copy) = pair.link(&topic, "");
    pair.await_copied(&topic, &copy);
    link.succeed("pause");
    writer.finish(&mut pair.there, false);
    lose(&mut pair.there, &topic, &mut writer);
    writer.write_record(&mut pair.there, (&topic, 0), &Record::keyed("last", "last"));
    writer.finish(&mut pair.there, true);

    link.succeed("resume");
    if waits {
        link.await_problem("undecided");
        link.succeed("resolve --topic orders --abort --yes");
    }
    pair.await_copied(&topic, &copy);
    assert_eq!(pair.here.stable_offset(&copy), pair.here.offset_range(&copy, 0).1);
    let seen = values(&pair.here.read_committed(&copy, 0));
    assert!(seen.contains(&"last".into()) && !seen.contains(&"aborted".into()), "{seen:?}");
}

#[test]
fn a_marker_that_expired_during_a_pause_leaves_nothing_open_or_wrongly_committed() {
    assert_lost_marker_commits_nothing(&[], true, |there, topic, _| {
        there.delete_records(topic, 0, 2).unwrap();
    });
}

#[test]
fn a_marker_that_was_compacted_away_during_a_pause_leaves_nothing_open_or_wrongly_committed() {
    assert_lost_marker_commits_nothing(QUICKLY_COMPACTED, false, |there, topic, writer| {
        // A producer's last batch and marker stay.
        writer.write_record(there, (topic, 0), &Record::keyed("next", "next"));
        writer.finish(there, true);
        compact_away(there, topic, 2);
    });
}

#[test]
fn a_marker_that_was_compacted_away_after_its_records_expired_commits_nothing() {
    let settings = [&[("cleanup.policy", "compact,delete")], &QUICKLY_COMPACTED[1..]].concat();
    assert_lost_marker_commits_nothing(&settings, true, |there, topic, writer| {
        there.delete_records(topic, 0, 1).unwrap();
        writer.write_record(there, (topic, 0), &Record::keyed("next", "next"));
        writer.finish(there, true);
        eventually("the marker is gone", || {
            there.append(topic, 0, &[Record::keyed("filler", "")]);
            let batches = headers_of(there.fetch(topic, 0, 1, 1).records.as_slice());
            batches[0].base_offset() > Offset(1) || batches[0].record_count() == 0
        });
    });
}

#[test]
fn a_transaction_that_spans_a_pause_and_a_gap_keeps_its_outcome() {
    let mut pair = Pair::start();
    let topic = pair.there.create_topic("orders", 1, QUICKLY_COMPACTED);
    let mut writer = producer(&mut pair.there, "writer", Kind::Old);
    writer.write_record(&mut pair.there, (&topic, 0), &Record::keyed("kept", "kept"));
    let (link, copy) = pair.link(&topic, "");
    pair.await_copied(&topic, &copy);
    link.succeed("pause");
    pair.there.append(&topic, 0, &[Record::keyed("filler", "")]);
    writer.finish(&mut pair.there, true);
    eventually("there is a gap before the marker", || {
        pair.there.append(&topic, 0, &[Record::keyed("filler", "")]);
        offsets(&pair.there.read_all(&topic, 0)).starts_with(&[0, 2])
    });
    link.succeed("resume");
    pair.await_copied(&topic, &copy);
    assert_eq!(values(&pair.here.read_committed(&copy, 0))[0], "kept");
}

#[test]
fn an_expiry_of_fewer_offsets_than_transactions_are_open_holds_the_copy_up() {
    let mut pair = Pair::start();
    let topic = pair.there.create_topic("orders", 1, &[]);
    let [mut older, mut newer] = ["older", "newer"].map(|name| {
        let mut writer = producer(&mut pair.there, name, Kind::Old);
        writer.write(&mut pair.there, &topic, name);
        writer
    });
    let (link, copy) = pair.link(&topic, "");
    pair.await_copied(&topic, &copy);
    link.succeed("pause");
    let there = &mut pair.there;
    newer.finish(there, false);
    for value in ["spare", "next"] {
        newer.write(there, &topic, value);
    }
    newer.finish(there, true);
    older.finish(there, true);
    there.delete_records(&topic, 0, 3).unwrap();

    link.succeed("resume");
    assert_eq!(span(&link.await_problem("undecided")), [Some(2), None]);
    assert!(problems(&link.status(), "aborted").is_empty());
    assert_eq!(pair.here.offset_range(&copy, 0), (0, 2));

    link.succeed("resolve --topic orders --still-open --yes");
    link.await_problem("undecided");
    link.succeed("resolve --topic orders --abort --yes");
    pair.await_copied(&topic, &copy);
    assert_eq!(values(&pair.here.read_committed(&copy, 0)), ["older", "spare", "next"]);
}

#[test]
fn an_expiry_within_one_batch_takes_no_marker_and_aborts_nothing() {
    let mut pair = Pair::start();
    let topic = pair.there.create_topic("orders", 1, &[]);
    let mut writer = producer(&mut pair.there, "writer", Kind::Old);
    writer.write(&mut pair.there, &topic, "committed");
    let (link, copy) = pair.link(&topic, "");
    pair.await_copied(&topic, &copy);
    link.succeed("pause");
    pair.there.append(&topic, 0, &numbered(1..4));
    writer.finish(&mut pair.there, true);
    pair.there.delete_records(&topic, 0, 3).unwrap();

    link.succeed("resume");
    pair.await_copied(&topic, &copy);
    assert_eq!(values(&pair.here.read_committed(&copy, 0))[0], "committed");
    assert!(problems(&link.status(), "aborted").is_empty());
}

/// One transaction writes to two partitions, and is committed while the destination is down. Its marker in the first
/// expires.
fn lose_one_of_two_markers(kind: Kind) -> (Pair, Link, Topic) {
    let mut pair = Pair::start();
    let topic = pair.there.create_topic("orders", 2, &[]);
    let mut writer = producer(&mut pair.there, "writer", kind);
    for (partition, value) in [(0, "debit"), (1, "credit")] {
        writer.write_record(&mut pair.there, (&topic, partition), &Record::of(value));
    }
    let (link, copy) = pair.link(&topic, "");
    link.await_caught_up();
    pair.destination.kill();
    writer.finish(&mut pair.there, true);
    pair.there.delete_records(&topic, 0, 2).unwrap();
    pair.destination.launch();
    pair.here = pair.destination.connect();
    (pair, link, copy)
}

#[test]
fn a_transaction_whose_marker_expired_takes_its_outcome_from_another_partition() {
    let (mut pair, link, copy) = lose_one_of_two_markers(Kind::New);
    link.await_caught_up();
    assert_eq!(values(&pair.here.read_committed(&copy, 0)), ["debit"]);
    assert_eq!(values(&pair.here.read_committed(&copy, 1)), ["credit"]);
}

#[test]
fn a_transaction_that_other_partitions_cannot_prove_waits_for_the_operator() {
    let (mut pair, link, copy) = lose_one_of_two_markers(Kind::Old);
    link.await_status("the other partition is quoted", |status| {
        let undecided = problems(status, "undecided");
        undecided.iter().any(|it| it["detail"].as_str().unwrap().contains("was committed"))
    });
    link.expect("status --check", 2);
    link.fail("promote --timeout 0", "orders partition 0");
    link.fail("resolve --topic orders --commit", "--yes");
    link.fail("resolve --topic orders --same-topic --yes", "nothing of topic");
    assert_eq!((pair.here.offset_range(&copy, 0).1, pair.here.stable_offset(&copy)), (1, 0));

    link.succeed("resolve --topic orders --commit --yes");
    link.await_caught_up();
    assert_eq!(values(&pair.here.read_committed(&copy, 0)), ["debit"]);
}

#[test]
fn a_transaction_that_is_still_open_at_the_source_outlasts_an_expiry() {
    let mut pair = Pair::start();
    let topic = pair.there.create_topic("orders", 1, &[]);
    let mut writer = producer(&mut pair.there, "writer", Kind::Old);
    writer.write(&mut pair.there, &topic, "first");
    let (link, copy) = pair.link(&topic, "");
    pair.await_copied(&topic, &copy);
    link.succeed("pause");
    pair.there.append(&topic, 0, &[Record::of("expired")]);
    writer.write(&mut pair.there, &topic, "second");
    pair.there.delete_records(&topic, 0, 2).unwrap();

    link.succeed("resume");
    pair.await_copied(&topic, &copy);
    writer.finish(&mut pair.there, true);
    pair.await_copied(&topic, &copy);
    assert_eq!(values(&pair.here.read_committed(&copy, 0)), ["first", "second"]);
}

#[test]
fn remove_asks_before_it_aborts_open_transactions() {
    let mut pair = Pair::start();
    let topic = pair.there.create_topic("orders", 1, &[]);
    producer(&mut pair.there, "writer", Kind::New).write(&mut pair.there, &topic, "open");
    let (link, copy) = pair.link(&topic, "");
    pair.await_copied(&topic, &copy);
    link.fail("remove", "orders partition 0: 1 open transaction");
    assert_eq!((&link.status()["state"], pair.here.stable_offset(&copy)), (&"running".into(), 0));
    link.succeed("remove --yes");
    assert_eq!(pair.here.stable_offset(&copy), 2);
}

#[test]
fn a_producers_next_commit_does_not_decide_a_transaction_whose_markers_expired() {
    let mut pair = Pair::start();
    let topic = pair.there.create_topic("orders", 2, &[]);
    let mut writer = producer(&mut pair.there, "writer", Kind::New);
    (0..2).for_each(|index| {
        _ = writer.write_record(&mut pair.there, (&topic, index), &Record::of("aborted"))
    });
    let (link, copy) = pair.link(&topic, "");
    link.await_caught_up();
    link.succeed("pause");
    writer.finish(&mut pair.there, false);
    for index in 0..2 {
        eventually("the marker has expired", || {
            pair.there.delete_records(&topic, index, 2).is_ok()
        });
    }
    link.succeed("resume");
    link.await_status("both wait", |status| problems(status, "undecided").len() == 2);

    link.succeed("resolve --topic orders --partition 0 --abort --yes");
    link.await_status("one waits", |status| problems(status, "undecided").len() == 1);
    writer.write_record(&mut pair.there, (&topic, 0), &Record::of("committed"));
    writer.finish(&mut pair.there, true);
    eventually("the commit is copied", || {
        values(&pair.here.read_committed(&copy, 0)) == ["committed"]
    });
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert_eq!(problems(&link.status(), "undecided").len(), 1);
    assert!(pair.here.read_committed(&copy, 1).is_empty());
}
