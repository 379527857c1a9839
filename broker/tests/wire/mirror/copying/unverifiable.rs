//! A source without topic ids that has none of the copied records left may be another topic, and is not copied from.

use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::Signal;

use super::old_source::OldSource;
use super::*;

/// The first partition of a topic has had ten records copied, and the link is paused.
fn paused_copy(partitions: i32, mode: &str) -> (Pair, Link, Topic, Topic) {
    let (_, mut pair) = OldSource::start();
    let topic = pair.there.create_topic("orders", partitions, &[]);
    pair.there.append(&topic, 0, &numbered(0..10));
    let (link, copy) = pair.link(&topic, mode);
    await_end(&mut pair.here, &copy, 10);
    link.await_caught_up();
    link.succeed("pause");
    (pair, link, topic, copy)
}

#[test]
fn a_recreated_topic_that_is_trimmed_to_the_end_of_its_copy_is_not_spliced_onto_it() {
    for (partitions, mode) in [(2, ""), (1, "--merge")] {
        let (mut pair, link, topic, copy) = paused_copy(partitions, mode);
        pair.there.delete_topic(&topic);
        let topic = pair.there.create_topic("orders", 2, &[]);
        pair.there.append(&topic, 0, &vec![Record::of("new"); 10]);
        pair.there.append(&topic, 0, &[Record::of("new")]);
        pair.there.append(&topic, 1, &[Record::of("new")]);
        pair.there.delete_records(&topic, 0, 10).unwrap();

        link.succeed("resume");
        assert_eq!(span(&link.await_problem("recreated")), [Some(10), None]);
        link.expect("status --check", 2);
        assert_eq!([0, 1].map(|index| pair.here.offset_range(&copy, index).1), [10, 0]);
    }
}

#[test]
fn a_source_that_cannot_be_verified_is_copied_on_the_operators_word() {
    let (mut pair, link, topic, copy) = paused_copy(1, "");
    pair.there.append(&topic, 0, &numbered(10..12));
    pair.there.delete_records(&topic, 0, 10).unwrap();
    link.succeed("resume");
    link.await_problem("recreated");
    link.succeed("resolve --topic orders --same-topic --yes");
    await_end(&mut pair.here, &copy, 12);
    link.succeed("status --check");
}

#[test]
fn a_partition_with_nothing_to_compare_goes_on_when_another_recognises_the_topic() {
    let (mut pair, link, topic, copy) = paused_copy(2, "");
    pair.there.append(&topic, 1, &numbered(0..1));
    link.succeed("resume");
    link.await_caught_up();
    link.succeed("pause");
    pair.there.append(&topic, 0, &numbered(10..12));
    pair.there.delete_records(&topic, 0, 10).unwrap();
    link.succeed("resume");
    await_end(&mut pair.here, &copy, 12);
}

#[test]
fn a_copy_whose_records_have_all_expired_too_has_nothing_to_splice_onto() {
    let (mut pair, link, topic, copy) = paused_copy(1, "");
    pair.there.append(&topic, 0, &numbered(10..12));
    pair.there.delete_records(&topic, 0, 10).unwrap();
    pair.here.delete_records(&copy, 0, 10).unwrap();
    link.succeed("resume");
    await_end(&mut pair.here, &copy, 12);
}

#[test]
fn a_topic_that_is_recreated_while_the_destination_is_frozen_is_not_spliced_on() {
    let (mut pair, link, topic, copy) = paused_copy(1, "");
    link.succeed("resume");
    pair.there.append(&topic, 0, &numbered(10..11));
    await_end(&mut pair.here, &copy, 11);
    pair.destination.signal(Signal::SIGSTOP);
    // The fetch that was waiting is answered with nothing, and the answer is read much later.
    sleep(Duration::from_secs(1));
    pair.there.delete_topic(&topic);
    let topic = pair.there.create_topic("orders", 1, &[]);
    (0..15).for_each(|_| _ = pair.there.append(&topic, 0, &[Record::of("new")]));
    pair.there.delete_records(&topic, 0, 11).unwrap();
    sleep(Duration::from_secs(1));
    pair.destination.signal(Signal::SIGCONT);
    link.await_problem("recreated");
    assert_eq!(pair.here.offset_range(&copy, 0).1, 11);
}
