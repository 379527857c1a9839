//! What cannot be copied is reported with its topic and offsets, and a log that is no longer the source is left alone.

use std::fs::File;

use super::old_source::OldSource;
use super::*;

#[test]
fn records_that_expire_during_a_pause_are_reported_for_good_and_copying_goes_on() {
    for mode in ["", "--merge"] {
        let mut pair = Pair::start();
        let topic = pair.there.create_topic("orders", 2, &[]);
        pair.there.append(&topic, 0, &numbered(0..10));
        let (link, copy) = pair.link(&topic, mode);
        await_end(&mut pair.here, &copy, 10);
        link.succeed("pause");
        pair.there.append(&topic, 0, &numbered(10..30));
        pair.there.append(&topic, 1, &numbered(0..5));
        link.await_status("the lag shows", |status| {
            status["lag_records"] == 25 && status["lag_seconds"].as_f64() > Some(0.0)
        });
        pair.there.delete_records(&topic, 0, 25).unwrap();
        pair.there.delete_records(&topic, 1, 5).unwrap();

        link.succeed("resume");
        eventually("the rest is copied", || pair.here.read_all(&copy, 0).len() == 15);
        link.await_caught_up();
        let copied = pair.destination.crash().read_all(&copy, 0);
        let expected = [numbered(0..10), numbered(25..30)].concat();
        assert!(copied.iter().map(|it| &it.value).eq(expected.iter().map(|it| &it.value)));
        let mut spans: Vec<_> = problems(&link.status(), "expired").iter().map(span).collect();
        spans.sort();
        assert_eq!(spans, [[Some(0), Some(4)], [Some(10), Some(24)]], "{mode}");
    }
}

#[test]
fn records_are_owed_from_the_start_of_a_topic_that_appears_while_the_link_is_down() {
    let mut pair = Pair::start();
    let trim = |there: &mut Connection, name| {
        let topic = there.create_topic(name, 1, &[]);
        there.append(&topic, 0, &numbered(0..10));
        there.delete_records(&topic, 0, 4).unwrap();
    };
    trim(&mut pair.there, "early");
    let link = Link::add("link", pair.front, pair.destination.address(), "--topics .*");
    link.await_caught_up();
    pair.destination.kill();
    trim(&mut pair.there, "late");
    pair.destination.launch();
    link.await_problem("expired");
    let expired = only(problems(&link.await_caught_up(), "expired"));
    assert_eq!((&expired["topic"], span(&expired)), (&"late".into(), [Some(0), Some(3)]));
}

/// Without topic ids, and with nothing to see of the time in between.
fn assert_recreation_is_noticed(mode: &str, new_count: i64) {
    let (_, mut pair) = OldSource::start();
    let topic = pair.there.create_topic("orders", 2, &[]);
    pair.there.append(&topic, 0, &numbered(0..10));
    let (link, copy) = pair.link(&topic, mode);
    await_end(&mut pair.here, &copy, 10);
    let before = pair.here.read_all(&copy, 0);
    link.succeed("pause");
    pair.there.delete_topic(&topic);
    let topic = pair.there.create_topic("orders", 2, &[]);
    pair.there.append(&topic, 1, &[Record::of("new")]);
    (0..new_count).for_each(|_| _ = pair.there.append(&topic, 0, &[Record::of("new")]));

    link.succeed("resume");
    link.await_status("it is stored that the topic was recreated", |status| {
        problems(status, "recreated")
            .iter()
            .any(|it| it["stored"] == true && it["topic"] == "orders")
    });
    assert_eq!(pair.here.read_all(&copy, 0), before);
    assert_eq!(pair.here.offset_range(&copy, 1), (0, 0));
}

#[test]
fn a_recreated_topic_that_is_shorter_than_the_copy_is_not_copied() {
    assert_recreation_is_noticed("", 3);
}

#[test]
fn a_recreated_topic_that_has_grown_past_the_copy_is_not_copied() {
    assert_recreation_is_noticed("", 15);
}

#[test]
fn a_recreated_topic_is_not_merged() {
    assert_recreation_is_noticed("--merge", 15);
}

#[test]
fn a_source_that_has_lost_records_is_reported_and_what_replaces_them_is_not_copied() {
    let (_, mut pair) = OldSource::start();
    let topic = pair.there.create_topic("orders", 1, &[("write.caching", "true")]);
    pair.there.append(&topic, 0, &numbered(0..4));
    pair.source.await_segments("orders", 0, 4);
    let segment = only(pair.source.partition_files("orders", 0, ".log"));
    let kept_bytes = segment.metadata().unwrap().len();
    pair.there.append(&topic, 0, &numbered(4..10));
    let (link, copy) = pair.link(&topic, "");
    await_end(&mut pair.here, &copy, 10);
    let before = pair.here.read_all(&copy, 0);

    pair.source.kill();
    pair.source.lose_journals();
    File::options().write(true).open(segment).unwrap().set_len(kept_bytes).unwrap();
    pair.source.launch();
    assert_eq!(span(&link.await_problem("truncated")), [Some(4), Some(9)]);
    pair.source.connect().append(&topic, 0, &vec![Record::of("other"); 10]);
    link.await_status("copying has ended for good", |status| {
        problems(status, "truncated").iter().any(|problem| problem["stored"] == true)
    });
    assert_eq!(pair.here.read_all(&copy, 0), before);
}

#[test]
fn messages_of_an_old_format_hold_the_copy_up_until_the_source_deletes_them() {
    for mode in ["", "--merge"] {
        let (faults, mut pair) = OldSource::start();
        let topic = pair.there.create_topic("orders", 1, &[]);
        for offsets in [0..2, 2..7, 7..9] {
            pair.there.append(&topic, 0, &numbered(offsets));
        }
        faults.age(only(headers_of(pair.there.fetch(&topic, 0, 2, 1).records.as_slice())));
        let (link, copy) = pair.link(&topic, mode);
        let problem = link.await_problem("old-format");
        assert_eq!(
            (problem["topic"].as_str(), span(&problem)),
            (Some("orders"), [Some(2), Some(6)])
        );
        await_end(&mut pair.here, &copy, 2);

        pair.there.delete_records(&topic, 0, 7).unwrap();
        eventually("the rest is copied", || pair.here.read_all(&copy, 0).len() == 4);
        assert_eq!(span(&link.await_problem("expired")), [Some(2), Some(6)]);
    }
}

#[test]
fn a_damaged_batch_holds_the_copy_up_until_it_arrives_sound() {
    for mode in ["", "--merge"] {
        let (faults, mut pair) = OldSource::start();
        let topic = pair.there.create_topic("orders", 1, &[]);
        for offsets in [0..2, 2..7, 7..9] {
            pair.there.append(&topic, 0, &numbered(offsets));
        }
        faults.damage(headers_of(pair.there.fetch(&topic, 0, 2, 1).records.as_slice()).pop());
        let (link, copy) = pair.link(&topic, mode);
        let problem = link.await_problem("corrupt");
        assert_eq!((problem["topic"].as_str(), span(&problem)[0]), (Some("orders"), Some(2)));
        await_end(&mut pair.here, &copy, 2);

        faults.damage(None);
        await_end(&mut pair.here, &copy, 9);
        let (copied, expected) = (pair.here.read_all(&copy, 0), numbered(0..9));
        assert!(copied.iter().map(|it| &it.value).eq(expected.iter().map(|it| &it.value)));
        link.await_status("the problem is over", |status| problems(status, "corrupt").is_empty());
    }
}

#[test]
fn offsets_in_a_recreated_topic_are_not_taken_for_offsets_in_the_copy() {
    let (_, mut pair) = OldSource::start();
    let (from, to) = (pair.front, pair.destination.address());
    let topic = pair.there.create_topic("orders", 1, &[]);
    pair.there.append(&topic, 0, &numbered(0..10));
    commit(from, "g", &topic, 0, 8);
    let (link, _) = pair.link(&topic, "--groups g");
    await_committed(to, "g", "orders", 0, 8);
    link.succeed("pause");
    pair.there.delete_topic(&topic);
    let topic = pair.there.create_topic("orders", 1, &[]);
    pair.there.append(&topic, 0, &vec![Record::of("new"); 15]);
    commit(from, "g", &topic, 0, 3);

    link.succeed("resume");
    link.await_problem("recreated");
    assert_eq!(committed(to, "g", "orders", 0).committed_offset, 8);
}

#[test]
fn merged_records_that_the_destination_has_lost_are_reported() {
    let mut pair = Pair::start();
    let topic = pair.there.create_topic("orders", 1, &[]);
    pair.there.append(&topic, 0, &numbered(0..4));
    let (link, copy) = pair.link(&topic, "--merge");
    await_end(&mut pair.here, &copy, 4);
    // This waits for the bookmark.
    assert_eq!(pair.here.delete_records(&copy, 0, 1), Ok(1));

    pair.destination.kill();
    let segment = pair.destination.partition_files("orders", 0, ".log").remove(0);
    std::fs::remove_dir_all(segment.parent().unwrap()).unwrap();
    pair.destination.launch();
    assert_eq!(span(&link.await_problem("lost")), [Some(0), Some(3)]);
    pair.there.append(&topic, 0, &numbered(4..6));
    await_end(&mut pair.destination.connect(), &copy, 2);
}

#[test]
fn a_topic_that_the_link_may_not_read_is_reported_until_it_may() {
    let mut pair = Pair::from(start(&[AUTHORIZER, ("allow.everyone.if.no.acl.found", "true")]));
    let topic = pair.there.create_topic("orders", 1, &[]);
    pair.there.append(&topic, 0, &numbered(0..3));
    let allow = |there: &mut Connection, operation| {
        let request = create_acl("User:*", operation, (TOPIC_RESOURCE, "orders"));
        assert!(only(there.ask(&request).results).error_code.is_ok());
    };
    let (read, describe, describe_configs) = (3, 8, 10);
    allow(&mut pair.there, describe);
    allow(&mut pair.there, describe_configs);
    let (link, copy) = pair.link(&topic, "");
    let problem = link.await_problem("refused");
    assert!(
        problem["detail"].as_str().unwrap().contains("TOPIC_AUTHORIZATION_FAILED"),
        "{problem}"
    );

    allow(&mut pair.there, read);
    await_end(&mut pair.here, &copy, 3);
    link.await_status("the problem is over", |status| problems(status, "refused").is_empty());
}
