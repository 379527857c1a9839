//! Copying goes on from a source that grants no fetch session, and from one whose leader has been replaced unawares.

use super::old_source::OldSource;
use super::*;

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
