//! Copying goes on from a source that grants no fetch session, and from one whose leader has been replaced unawares.

use super::old_source::OldSource;
use super::*;
use crate::metrics::Endpoint;
use crate::placement::{SHUFFLED, hand_overs};

#[test]
fn a_source_that_grants_no_fetch_session_is_copied_all_the_same() {
    let mut pair = Pair::from(start(&[("max.incremental.fetch.session.cache.slots", "0")]));
    let topics = ["orders", "payments"].map(|name| pair.there.create_topic(name, 3, &[]));
    let link = Link::add("link", pair.front, pair.destination.address(), "--topics .*");
    let partitions = || topics.iter().flat_map(|topic| (0..3).map(move |index| (topic, index)));
    // Those that stood still in one round have to be asked for in the next too.
    for (topic, index) in partitions() {
        pair.there.append(topic, index, &numbered(0..3));
        link.await_caught_up();
    }
    for (topic, index) in partitions() {
        let copy = await_topic(&mut pair.here, &topic.name);
        assert_eq!(pair.here.read_all(&copy, index), pair.there.read_all(topic, index));
    }
}

#[test]
fn a_source_whose_partition_moves_between_shards_is_copied_exactly() {
    let mut pair = Pair::from(start(SHUFFLED));
    let topic = pair.there.create_topic("orders", 1, &[]);
    let (link, copy) = pair.link(&topic, "");
    eventually("there have been many hand-overs", || {
        pair.there.append(&topic, 0, &numbered(0..3));
        hand_overs(Endpoint::of(&pair.source)) >= 50
    });
    pair.await_copied(&topic, &copy);
    assert_eq!(pair.here.read_all(&copy, 0), pair.there.read_all(&topic, 0));
    assert_eq!(link.status()["problems"], serde_json::json!([]));
}

#[test]
fn a_leader_that_goes_on_answering_after_it_was_replaced_is_left() {
    let (faults, mut pair) = OldSource::start();
    let topic = pair.there.create_topic("orders", 1, &[]);
    pair.there.append(&topic, 0, &numbered(0..3));
    let (_, copy) = pair.link(&topic, "");
    await_end(&mut pair.here, &copy, 3);

    faults.cut_off();
    pair.source.set("advertised.listeners", &format!("PLAINTEXT://{}", pair.source.address()));
    pair.source.crash().append(&topic, 0, &numbered(3..6));
    await_end(&mut pair.here, &copy, 6);
}
