//! Committed offsets: storing, reading back and losing them only when that is due.

use std::{fs, thread};

use ringlog_protocol::messages::offset_delete::*;

use super::*;

fn offsets_topic(connection: &mut Connection) -> Topic {
    let name = "__consumer_offsets";
    Topic {
        name: name.into(),
        id: only(connection.ask(&metadata_request(&[name])).topics).topic_id,
    }
}

fn with_metadata(mut request: OffsetCommitRequest, metadata: &str) -> OffsetCommitRequest {
    request.topics[0].partitions[0].committed_metadata = Some(metadata.into());
    request
}

#[test]
fn what_any_version_commits_every_version_fetches() {
    let (_broker, mut connection) = start(&[]);
    let topic = connection.create_topic("events", 1, &[]);
    for commit_version in 0..=10 {
        let offset = 100 + i64::from(commit_version);
        let mut request =
            with_metadata(non_member("group").commit_request(&topic, 0, offset), "note");
        request.topics[0].partitions[0].committed_leader_epoch = 4;
        assert_eq!(commit_outcome(connection.call(commit_version, &request)), ErrorCode::NONE);
        for version in 0..=10 {
            let response = connection.call(version, &fetch_request("group", &topic, 0));
            let found = if version < 8 {
                let found = only(only(response.topics).partitions);
                (found.committed_offset, found.committed_leader_epoch, found.metadata)
            } else {
                let found = only(only(only(response.groups).topics).partitions);
                (found.committed_offset, found.committed_leader_epoch, found.metadata)
            };
            let epoch = if commit_version >= 6 && version >= 5 { 4 } else { -1 };
            assert_eq!(found, (offset, epoch, Some("note".into())), "{commit_version}, {version}");
        }
    }
    let all = connection.call(
        7,
        &OffsetFetchRequest { group_id: "group".into(), topics: None, ..Default::default() },
    );
    assert_eq!(only(all.topics).name, "events");
    assert_eq!(connection.committed("nowhere", &topic, 0), -1);
}

#[test]
fn after_a_crash_the_first_answer_without_an_error_is_the_last_commit() {
    let (mut broker, mut connection) = start(&[]);
    let topic = connection.create_topic("events", 1, &[]);
    // Enough for the load to take several reads.
    let filler = with_metadata(non_member("group").commit_request(&topic, 0, 0), &"x".repeat(4096));
    (0..600).for_each(|_| assert_eq!(commit_outcome(connection.ask(&filler)), ErrorCode::NONE));
    for offset in 0..=10 {
        assert_eq!(connection.commit(&non_member("group"), &topic, 0, offset), ErrorCode::NONE);
    }
    broker.kill();

    let address = broker.address();
    let eager = thread::spawn(move || {
        let mut answer = None;
        eventually("an offset is fetched", || {
            let Ok(mut connection) = Connection::open(address) else { return false };
            let group = only(connection.call(8, &fetch_request("group", &topic, 0)).groups);
            assert!(
                [ErrorCode::NONE, ErrorCode::COORDINATOR_LOAD_IN_PROGRESS]
                    .contains(&group.error_code)
            );
            answer = group.topics.first().map(|topic| topic.partitions[0].committed_offset);
            group.error_code.is_ok()
        });
        answer
    });
    broker.launch();
    assert_eq!(eager.join().unwrap(), Some(10));
}

#[test]
fn pipelined_commits_keep_their_order_and_share_batches_and_survive_another_shard_count() {
    let (mut broker, mut connection) = start(&[]);
    let topic = connection.create_topic("events", 1, &[]);
    let (groups, mut bytes, mut pending) = (["a", "b", "c", "d"], Vec::new(), Vec::new());
    for offset in 0..100 {
        for group_id in groups {
            pending.push(connection.encode(
                &mut bytes,
                8,
                &non_member(group_id).commit_request(&topic, 0, offset),
            ));
        }
    }
    std::io::Write::write_all(&mut connection.stream(), &bytes).unwrap();
    for pending in pending {
        assert_eq!(commit_outcome(connection.receive(pending)), ErrorCode::NONE);
    }

    broker.set("shards", "3");
    let mut connection = crash(&mut broker);
    let log = offsets_topic(&mut connection);
    let mut batch_count = 0;
    for group_id in groups {
        assert_eq!(connection.committed(group_id, &topic, 0), 99);
        // Java's hash code of a single letter is its code.
        let stored = connection.fetch(&log, i32::from(group_id.as_bytes()[0]) % 4, 0, 1 << 20);
        assert_eq!(records_of(stored.records.as_slice()).len(), 100);
        batch_count += headers_of(stored.records.as_slice()).len();
    }
    assert!(batch_count < 400);
}

#[test]
fn a_commit_that_cannot_be_stored_is_refused_and_never_seen() {
    let (broker, mut connection) = start(&[]);
    let topic = connection.create_topic("events", 1, &[]);
    let member = connection.join_alone(&non_member("group"), &["events"]);
    assert_eq!(connection.commit(&member, &topic, 0, 1), ErrorCode::NONE);
    let mut waiting = broker.connect();
    let pending = waiting.start_join(non_member("group").join_request(&["events"]));
    connection.await_rebalance(&member);

    let log = offsets_topic(&mut connection);
    connection.alter_topic(&log, "segment.bytes", "1024");
    let large = with_metadata(member.commit_request(&topic, 0, 2), &"x".repeat(2000));
    assert_eq!(commit_outcome(connection.ask(&large)), ErrorCode::NOT_COORDINATOR);
    assert_eq!(waiting.receive(pending).error_code, ErrorCode::NOT_COORDINATOR);

    eventually("the group is loaded again", || {
        connection.describe_classic("group").group_state == "Stable"
    });
    assert_eq!(connection.committed("group", &topic, 0), 1);
    assert_eq!(connection.commit(&member, &topic, 0, 3), ErrorCode::NONE);
    assert!(broker.log().contains("cannot write to it"));
}

#[test]
fn a_log_that_has_lost_commits_refuses_its_own_groups_until_that_is_acknowledged() {
    let (mut broker, mut connection) = start(&[]);
    let topic = connection.create_topic("events", 3, &[]);
    for (group_id, index) in [("a", 0), ("a", 1), ("a", 2), ("b", 0)] {
        assert_eq!(connection.commit(&non_member(group_id), &topic, index, 7), ErrorCode::NONE);
    }
    broker.stop();
    let file = only(broker.partition_files("__consumer_offsets", i32::from(b'a') % 4, ".log"));
    let (mut bytes, written) = (fs::read(&file).unwrap(), fs::metadata(&file).unwrap().modified());
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;

    // Bit rot leaves the file's time alone, so it is the coordinator that finds it.
    fs::write(&file, &bytes).unwrap();
    fs::File::open(&file).unwrap().set_modified(written.unwrap()).unwrap();
    broker.launch();
    broker.await_log("__consumer_offsets-1 has lost offsets 1 to 1");
    let mut connection = broker.connect();
    let refusal = ErrorCode::COORDINATOR_NOT_AVAILABLE;
    eventually("the group is refused", || {
        let code = only(connection.ask(&fetch_request("a", &topic, 0)).groups).error_code;
        assert!(code.is_error(), "an answer of no offset would move consumers");
        code == refusal
    });
    assert_eq!(connection.commit(&non_member("a"), &topic, 0, 9), refusal);
    assert_eq!(connection.committed("b", &topic, 0), 7);

    broker.run("cluster acknowledge --yes").exits(0);
    let mut connection = crash(&mut broker);
    assert_eq!([0, 1, 2].map(|index| connection.committed("a", &topic, index)), [7, -1, 7]);
}

#[test]
fn offsets_survive_the_compaction_of_their_topic() {
    let (mut broker, mut connection) =
        start(&[EAGER_MAINTENANCE, &[("offsets.topic.num.partitions", "1")]].concat());
    let topic = connection.create_topic("events", 2, &[]);
    let log = offsets_topic(&mut connection);
    connection.alter_topic(&log, "segment.ms", "1");
    connection.alter_topic(&log, "min.cleanable.dirty.ratio", "0");
    connection.commit(&non_member("deleted"), &topic, 0, 1);
    let member = connection.join_alone(&non_member("group"), &["events"]);
    connection.commit(&member, &topic, 1, 42);
    assert_eq!(connection.delete_group("deleted"), ErrorCode::NONE);
    let mut offset = 0;
    eventually("the first record has been compacted away", || {
        offset += 1;
        assert_eq!(connection.commit(&member, &topic, 0, offset), ErrorCode::NONE);
        connection.read_all(&log, 0)[0].offset > 0
    });

    let mut connection = crash(&mut broker);
    assert_eq!([0, 1].map(|index| connection.committed("group", &topic, index)), [offset, 42]);
    assert_eq!(connection.list_groups(&[], &[]), ["group"]);
    assert_eq!(connection.heartbeat(&member), ErrorCode::NONE);
}

#[test]
fn each_partition_of_a_commit_succeeds_or_fails_by_itself() {
    let (_broker, mut connection) = start(&[("offset.metadata.max.bytes", "10")]);
    let topic = connection.create_topic("events", 2, &[]);
    let commit = |topic, partition| non_member("group").commit_request(topic, partition, 5);
    let missing = Topic::missing();
    let parts = [
        commit(&topic, 0),
        with_metadata(commit(&topic, 1), "eleven long"),
        commit(&topic, 2),
        commit(&missing, 0),
    ];
    let request = OffsetCommitRequest {
        topics: parts.into_iter().flat_map(|part| part.topics).collect(),
        ..commit(&topic, 0)
    };
    for (version, for_missing) in
        [(9, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION), (10, ErrorCode::UNKNOWN_TOPIC_ID)]
    {
        let topics = connection.call(version, &request).topics;
        let codes: Vec<_> =
            topics.into_iter().map(|topic| only(topic.partitions).error_code).collect();
        assert_eq!(
            codes,
            [
                ErrorCode::NONE,
                ErrorCode::OFFSET_METADATA_TOO_LARGE,
                ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
                for_missing
            ]
        );
    }
    assert_eq!([0, 1].map(|index| connection.committed("group", &topic, index)), [5, -1]);

    let ghost = Member { member_id: "ghost".into(), generation: 1, ..non_member("nowhere") };
    assert_eq!(connection.commit(&ghost, &topic, 0, 1), ErrorCode::GROUP_ID_NOT_FOUND);
    assert_eq!(
        commit_outcome(connection.call(8, &ghost.commit_request(&topic, 0, 1))),
        ErrorCode::ILLEGAL_GENERATION
    );
    assert_eq!(
        connection.commit(&non_member(&"x".repeat(1025)), &topic, 0, 1),
        ErrorCode::INVALID_GROUP_ID
    );
    assert_eq!(connection.list_groups(&[], &[]), ["group"]);
}

#[test]
fn a_small_request_cannot_make_a_huge_write_or_a_huge_answer() {
    let (_broker, mut connection) = start(&[]);
    let topic = connection.create_topic("events", 1, &[]);
    let mut commit = non_member(&"x".repeat(1024)).commit_request(&topic, 0, 1);
    commit.topics[0].partitions = vec![commit.topics[0].partitions[0].clone(); 20_000];
    let refused = only(connection.ask(&commit).topics).partitions;
    assert!(
        refused
            .iter()
            .all(|partition| partition.error_code == ErrorCode::INVALID_COMMIT_OFFSET_SIZE)
    );

    connection
        .ask(&with_metadata(non_member("group").commit_request(&topic, 0, 1), &"x".repeat(4096)));
    let mut fetch = fetch_request("group", &topic, 0);
    fetch.groups[0].topics.as_mut().unwrap()[0].partition_indexes = vec![0; 100];
    fetch.groups = vec![fetch.groups[0].clone(); 100];
    assert_eq!(
        only(only(only(connection.ask(&fetch).groups).topics).partitions).committed_offset,
        1
    );
}

#[test]
fn an_offset_expires_and_takes_its_group_along_unless_a_member_subscribes() {
    let (mut broker, mut connection) = start(&[("offsets.retention.check.interval.ms", "20")]);
    let topic = connection.create_topic("events", 1, &[]);
    let member = connection.join_alone(&non_member("live"), &["events"]);
    // The broker's own retention is at least a minute. This version can ask for less.
    for committer in [&member, &non_member("standalone")] {
        let request = OffsetCommitRequest {
            retention_time_ms: 100,
            ..committer.commit_request(&topic, 0, 3)
        };
        assert_eq!(commit_outcome(connection.call(4, &request)), ErrorCode::NONE);
    }
    eventually("the standalone offset expires", || {
        connection.committed("standalone", &topic, 0) == -1
    });
    let mut connection = crash(&mut broker);
    assert_eq!(connection.committed("live", &topic, 0), 3);
    assert_eq!(connection.list_groups(&[], &[]), ["live"]);

    connection.leave(&member);
    eventually("the member's offset expires", || connection.committed("live", &topic, 0) == -1);
    assert_eq!(connection.list_groups(&[], &[]), [""; 0]);
}

#[test]
fn offsets_can_be_deleted_unless_a_member_subscribes_to_their_topic() {
    let (mut broker, mut connection) = start(&[]);
    let topics = ["read", "unread", "deleted"].map(|name| connection.create_topic(name, 1, &[]));
    let member = connection.join_alone(&non_member("group"), &["read"]);
    topics
        .iter()
        .for_each(|topic| assert_eq!(connection.commit(&member, topic, 0, 3), ErrorCode::NONE));
    connection.delete_topic(&topics[2]);

    let partitions = vec![OffsetDeleteRequestPartition { partition_index: 0 }];
    let named = topics.iter().map(|topic| OffsetDeleteRequestTopic {
        name: topic.name.clone(),
        partitions: partitions.clone(),
    });
    let request = OffsetDeleteRequest { group_id: "group".into(), topics: named.collect() };
    let codes: Vec<_> = connection
        .ask(&request)
        .topics
        .into_iter()
        .map(|topic| only(topic.partitions).error_code)
        .collect();
    assert_eq!(
        codes,
        [
            ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC,
            ErrorCode::NONE,
            ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
        ]
    );
    let elsewhere = OffsetDeleteRequest { group_id: "nowhere".into(), ..request };
    assert_eq!(connection.ask(&elsewhere).error_code, ErrorCode::GROUP_ID_NOT_FOUND);

    connection.create_topic("deleted", 1, &[]);
    let mut connection = crash(&mut broker);
    assert_eq!(topics.map(|topic| connection.committed("group", &topic, 0)), [3, -1, -1]);
}
