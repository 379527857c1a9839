//! Offsets that are committed with a transaction.

use ringlog_protocol::messages::{delete_groups::*, join_group::*, offset_commit::*};

use super::*;

const UNSTABLE: Result<i64, ErrorCode> = Err(ErrorCode::UNSTABLE_OFFSET_COMMIT);

fn send(producer: &Producer, client: &mut Connection, at: (&Topic, i32), offset: i64) {
    assert_eq!(producer.send_offset(client, &producer.offset_request("group", at, offset)), Ok(()));
}

#[test]
fn an_offset_counts_once_its_transaction_commits_and_waits_through_a_crash() {
    let (mut broker, mut client) = start(&[]);
    for kind in KINDS {
        let topic = client.create_topic(&format!("{kind:?}"), 2, &[]);
        let at = (&topic, 0);
        let mut producer = Producer::start(&mut client, &topic.name, kind);
        send(&producer, &mut client, at, 10);
        assert_eq!(client.group_offset("group", at, false), Ok(-1));
        assert_eq!(client.group_offset("group", at, true), UNSTABLE);
        assert_eq!(client.group_offset("group", (&topic, 1), true), Ok(-1));
        producer.finish(&mut client, true);
        send(&producer, &mut client, at, 20);
        producer.finish(&mut client, false);
        assert_eq!(client.group_offset("group", at, true), Ok(10));
        send(&producer, &mut client, at, 30);

        client = broker.crash();
        assert_eq!(client.group_offset("group", at, false), Ok(10));
        assert_eq!(client.group_offset("group", at, true), UNSTABLE);
        producer.finish(&mut client, true);
        assert_eq!(client.group_offset("group", at, true), Ok(30));
    }
}

#[test]
fn the_offset_that_was_written_last_wins_in_whatever_order_transactions_end() {
    let (mut broker, mut client) = start(&[]);
    let topic = client.create_topic("input", 3, &[]);
    let [mut first, mut second] =
        ["first", "second"].map(|name| Producer::start(&mut client, name, Kind::New));
    send(&first, &mut client, (&topic, 0), 1);
    send(&second, &mut client, (&topic, 0), 2);
    send(&first, &mut client, (&topic, 1), 1);
    let commit = OffsetCommitRequestPartition {
        partition_index: 1,
        committed_offset: 3,
        ..Default::default()
    };
    let plain = OffsetCommitRequest {
        group_id: "group".into(),
        topics: vec![OffsetCommitRequestTopic {
            topic_id: topic.id,
            partitions: vec![commit],
            ..Default::default()
        }],
        ..Default::default()
    };
    assert_eq!(only(only(client.ask(&plain).topics).partitions).error_code, ErrorCode::NONE);
    send(&second, &mut client, (&topic, 2), 2);
    send(&first, &mut client, (&topic, 2), 1);
    second.finish(&mut client, true);
    first.finish(&mut client, true);

    let all = |client: &mut Connection| {
        [0, 1, 2].map(|index| client.group_offset("group", (&topic, index), true))
    };
    assert_eq!(all(&mut client), [Ok(2), Ok(3), Ok(1)]);
    assert_eq!(all(&mut broker.crash()), [Ok(2), Ok(3), Ok(1)]);
}

#[test]
fn a_pending_offset_goes_with_its_topic_or_its_group() {
    let (mut broker, mut client) = start(&[]);
    let (topic, other) =
        (client.create_topic("input", 1, &[]), client.create_topic("other", 1, &[]));
    let mut producer = Producer::start(&mut client, "copier", Kind::New);
    send(&producer, &mut client, (&other, 0), 5);
    let deletion = client.ask(&DeleteGroupsRequest { groups_names: vec!["group".into()] });
    assert_eq!(only(deletion.results).error_code, ErrorCode::NONE);
    send(&producer, &mut client, (&topic, 0), 5);
    client.delete_topic(&topic);
    let topic = client.create_topic("input", 1, &[]);
    producer.finish(&mut client, true);

    let both = |client: &mut Connection| {
        [&topic, &other].map(|topic| client.group_offset("group", (topic, 0), true))
    };
    assert_eq!(both(&mut client), [Ok(-1); 2]);
    assert_eq!(both(&mut broker.crash()), [Ok(-1); 2]);
}

/// Joins as the group's static member, in the place of whoever was that before.
fn join(client: &mut Connection) -> JoinGroupResponse {
    let request = JoinGroupRequest {
        group_id: "group".into(),
        session_timeout_ms: LONG_MS,
        rebalance_timeout_ms: LONG_MS,
        group_instance_id: Some("copier".into()),
        protocol_type: "copy".into(),
        protocols: vec![JoinGroupRequestProtocol { name: "all".into(), ..Default::default() }],
        ..Default::default()
    };
    let attempt = || {
        let response = client.ask(&request);
        response.error_code.into_result().map(|()| response)
    };
    persist(attempt).unwrap()
}

fn on_behalf(
    member: &JoinGroupResponse,
    request: TxnOffsetCommitRequest,
) -> TxnOffsetCommitRequest {
    TxnOffsetCommitRequest {
        generation_id: member.generation_id,
        member_id: member.member_id.clone(),
        group_instance_id: Some("copier".into()),
        ..request
    }
}

const AT_ONCE: &[(&str, &str)] = &[("group.initial.rebalance.delay.ms", "0")];

#[test]
fn offsets_are_refused_outside_a_transaction_and_from_fenced_producers_and_members() {
    let (_broker, mut client) = start(AT_ONCE);
    let topic = client.create_topic("input", 1, &[]);
    let producer = Producer::start(&mut client, "copier", Kind::Old);
    let request = producer.offset_request("group", (&topic, 0), 1);
    assert_eq!(client.commit_in_transaction(3, &request), Err(ErrorCode::INVALID_TXN_STATE));
    assert_eq!(client.commit_in_transaction(4, &request), Err(ErrorCode::TRANSACTION_ABORTABLE));

    let replaced = on_behalf(&join(&mut client), request.clone());
    let current = on_behalf(&join(&mut client), request.clone());
    let stale = TxnOffsetCommitRequest { generation_id: 0, ..current.clone() };
    assert_eq!(producer.send_offset(&mut client, &replaced), Err(ErrorCode::FENCED_INSTANCE_ID));
    assert_eq!(producer.send_offset(&mut client, &stale), Err(ErrorCode::ILLEGAL_GENERATION));
    assert_eq!(producer.send_offset(&mut client, &current), Ok(()));
    // A client of Kafka 2.2 names no member.
    assert_eq!(client.commit_in_transaction(2, &request), Ok(()));

    Producer::start(&mut client, "copier", Kind::Old);
    assert_eq!(client.commit_in_transaction(3, &current), Err(ErrorCode::INVALID_PRODUCER_EPOCH));
    assert_eq!(client.group_offset("group", (&topic, 0), true), Ok(-1));
}

#[test]
fn a_copy_is_exact_through_an_abort_and_crashes_before_and_during_a_commit() {
    for kind in KINDS {
        let (mut broker, mut client) = start(AT_ONCE);
        let (input, output) =
            (client.create_topic("in", 3, &[]), client.create_topic("out", 3, &[]));
        for partition in 0..3 {
            client.append(&input, partition, &numbered(0..100));
        }
        let mut round = 0;
        'afresh: loop {
            let mut producer = Producer::start(&mut client, "copier", kind);
            let member = join(&mut client);
            for partition in 0..3 {
                let at = (&input, partition);
                let position = client.group_offset("group", at, true).unwrap().max(0);
                for records in client.read_all(&input, partition)[position as usize..].chunks(10) {
                    for record in records {
                        producer.write_record(&mut client, (&output, partition), record);
                    }
                    let next = producer.offset_request("group", at, records[9].offset + 1);
                    assert_eq!(
                        producer.send_offset(&mut client, &on_behalf(&member, next)),
                        Ok(())
                    );
                    round += 1;
                    match round {
                        4 => assert_eq!(producer.end(&mut client, false), Ok(())),
                        13 => client = broker.crash(),
                        24 => {
                            client.send(producer.version(3, 5), &producer.end_request(true));
                            client = broker.crash();
                        }
                        _ => {
                            assert_eq!(producer.end(&mut client, true), Ok(()));
                            continue;
                        }
                    }
                    continue 'afresh;
                }
            }
            client.await_state("copier", "CompleteCommit");
            break;
        }
        let mut stored = 0;
        for partition in 0..3 {
            assert_eq!(
                values(&client.read_committed(&output, partition)),
                values(&numbered(0..100))
            );
            stored += client.read_uncommitted(&output, partition).len();
        }
        assert!([320, 330].contains(&stored), "{stored} records");
    }
}
