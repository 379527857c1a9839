//! Consumers in groups.

use std::cell::RefCell;
use std::rc::Rc;

use ringlog_client::RebalanceKind::{self, Assigned, Lost, Revoked};
use ringlog_client::{Consumer, ErrorCode, NewTopic, Position, TopicPartition};

use crate::support::{
    MOMENT, Settings, TIMEOUT, TestEnv, assert_mentions, number, partitions_of, read, run,
    unique_name, until,
};

const MANUAL: (&str, &str) = ("enable.auto.commit", "false");

/// Each test's group has the name of its topic.
async fn member(env: &TestEnv, topic: &str, settings: Settings<'_>) -> Consumer {
    let mut consumer = env.consumer(&[&[("group.id", topic)], settings].concat()).await;
    consumer.subscribe([topic]).unwrap();
    consumer
}

async fn committed(env: &TestEnv, topic: &str) -> Vec<i64> {
    env.admin().await.committed_offsets(topic).await.unwrap().into_values().collect()
}

fn owned(consumer: &Consumer) -> Vec<i32> {
    consumer.assignment().iter().map(TopicPartition::partition).collect()
}

fn record_rebalances(consumer: &mut Consumer) -> Rc<RefCell<Vec<(RebalanceKind, usize)>>> {
    let events = Rc::new(RefCell::new(Vec::new()));
    let sink = events.clone();
    consumer.on_rebalance(move |r| sink.borrow_mut().push((r.kind(), r.partitions().len())));
    events
}

/// Polls all members in turn, gathering values, until `is_done`.
async fn poll_until(
    members: &mut [&mut Consumer],
    values: &mut Vec<i32>,
    is_done: impl Fn(&[&mut Consumer], &[i32]) -> bool,
) {
    while !is_done(members, values) {
        for member in &mut *members {
            values.extend(member.poll(MOMENT).await.unwrap().iter().map(number));
        }
    }
}

fn all_own_some(members: &[&mut Consumer], _: &[i32]) -> bool {
    members.iter().all(|member| !member.assignment().is_empty())
}

#[test]
fn each_record_goes_to_one_member_as_members_join_and_leave() {
    let env = TestEnv::new();
    run(async {
        let topic = env.topic(4).await;
        env.fill(&topic, 4, 0..40).await;
        let mut first = member(&env, &topic, &[("max.poll.records", "7")]).await;
        let events = record_rebalances(&mut first);
        let mut values = read(&mut first, 1, number).await;

        let mut second = member(&env, &topic, &[]).await;
        poll_until(&mut [&mut first, &mut second], &mut values, all_own_some).await;
        env.fill(&topic, 4, 40..80).await;
        poll_until(&mut [&mut first, &mut second], &mut values, |_, seen| seen.len() >= 80).await;

        second.close().await.unwrap();
        env.fill(&topic, 4, 80..120).await;
        poll_until(&mut [&mut first], &mut values, |_, seen| seen.len() >= 120).await;
        first.close().await.unwrap();

        values.sort_unstable();
        assert_eq!(values, Vec::from_iter(0..120));
        assert_eq!(committed(&env, &topic).await, [30; 4]);
        let expected = [4, 2, 4].map(|count| [(Assigned, count), (Revoked, count)]).concat();
        assert_eq!(*events.borrow(), expected);
    });
}

#[test]
fn the_group_uses_the_assignor_that_all_members_offer() {
    let env = TestEnv::new();
    run(async {
        for (offer, expected) in
            [("range", [vec![0, 1, 2], vec![3, 4]]), ("roundrobin", [vec![0, 2, 4], vec![1, 3]])]
        {
            let (topic, setting) = (env.topic(5).await, "partition.assignment.strategy");
            let mut first = member(&env, &topic, &[(setting, "range,roundrobin")]).await;
            let mut second = member(&env, &topic, &[(setting, offer)]).await;
            let is_shared = |members: &[&mut Consumer], _: &[i32]| {
                members.iter().all(|member| (1..5).contains(&member.assignment().len()))
            };
            poll_until(&mut [&mut first, &mut second], &mut Vec::new(), is_shared).await;
            let mut shares = [owned(&first), owned(&second)];
            shares.sort();
            assert_eq!(shares, expected);
        }
    });
}

#[test]
fn a_new_member_resumes_from_the_last_manual_commit() {
    let env = TestEnv::new();
    run(async {
        let topic = env.topic(1).await;
        env.fill(&topic, 1, 0..9).await;
        let settings = [MANUAL, ("max.poll.records", "3")];
        let mut first = member(&env, &topic, &settings).await;
        assert_eq!(read(&mut first, 1, number).await, [0, 1, 2]);
        first.commit().await.unwrap();
        assert_eq!(read(&mut first, 1, number).await, [3, 4, 5]);
        first.close().await.unwrap();

        let mut second = member(&env, &topic, &settings).await;
        assert_eq!(read(&mut second, 1, number).await, [3, 4, 5]);
        second.commit_offsets([(TopicPartition::new(&topic, 0), 4)]).await.unwrap();
        assert_eq!(committed(&env, &topic).await, [4]);
    });
}

#[test]
fn automatic_commits_cover_only_what_earlier_polls_returned() {
    let env = TestEnv::new();
    run(async {
        let topic = env.topic(1).await;
        env.fill(&topic, 1, 0..9).await;
        let settings = [("auto.commit.interval.ms", "1"), ("max.poll.records", "3")];
        let mut consumer = member(&env, &topic, &settings).await;
        read(&mut consumer, 9, number).await;
        assert!(committed(&env, &topic).await.iter().all(|&offset| offset <= 6));
        until(async || {
            consumer.poll(MOMENT).await.unwrap();
            committed(&env, &topic).await == [9]
        })
        .await;
    });
}

#[test]
fn a_callback_can_choose_where_to_start_and_what_to_commit() {
    let env = TestEnv::new();
    run(async {
        let topic = env.topic(1).await;
        env.fill(&topic, 1, 0..9).await;
        let mut consumer = member(&env, &topic, &[MANUAL]).await;
        consumer.on_rebalance(|rebalance| {
            let partition = &rebalance.partitions()[0];
            match rebalance.kind() {
                Assigned => rebalance.seek(partition, Position::Offset(7)).unwrap(),
                _ => rebalance.commit(partition, rebalance.position(partition).unwrap() - 1),
            }
        });
        assert_eq!(read(&mut consumer, 2, number).await, [7, 8]);
        consumer.close().await.unwrap();
        assert_eq!(committed(&env, &topic).await, [8]);
    });
}

#[test]
fn a_member_that_stops_polling_loses_its_partitions_and_cannot_commit() {
    let env = TestEnv::new();
    run(async {
        let topic = env.topic(1).await;
        env.fill(&topic, 1, 0..3).await;
        let mut slow = member(&env, &topic, &[MANUAL, ("max.poll.interval.ms", "500")]).await;
        let events = record_rebalances(&mut slow);
        read(&mut slow, 3, number).await;

        let mut other = member(&env, &topic, &[MANUAL]).await;
        assert_eq!(read(&mut other, 3, number).await, [0, 1, 2]);
        assert_eq!(slow.commit().await.unwrap_err().code(), Some(ErrorCode::UNKNOWN_MEMBER_ID));
        other.close().await.unwrap();

        assert_eq!(read(&mut slow, 3, number).await, [0, 1, 2]);
        assert!(events.borrow().ends_with(&[(Lost, 1), (Assigned, 1)]), "{events:?}");
    });
}

#[test]
fn a_topic_that_appears_later_or_is_subscribed_later_is_picked_up() {
    let env = TestEnv::new();
    run(async {
        let (late, other) = (unique_name(), env.topic(1).await);
        let mut consumer = member(&env, &late, &[("allow.auto.create.topics", "false")]).await;
        let events = record_rebalances(&mut consumer);
        poll_until(&mut [&mut consumer], &mut Vec::new(), |_, _| !events.borrow().is_empty()).await;
        env.admin().await.create_topic(&NewTopic::new(&late, 1)).await.unwrap();
        env.fill(&late, 1, 0..1).await;
        assert_eq!(read(&mut consumer, 1, number).await, [0]);

        env.fill(&other, 1, 1..2).await;
        consumer.subscribe([&late, &other]).unwrap();
        assert_eq!(read(&mut consumer, 1, number).await, [1]);
    });
}

#[test]
fn a_join_that_the_broker_refuses_is_reported_by_poll() {
    let env = TestEnv::new();
    run(async {
        let topic = env.topic(1).await;
        let mut consumer = member(&env, &topic, &[("session.timeout.ms", "100")]).await;
        assert_mentions(&consumer.poll(TIMEOUT).await.unwrap_err(), &["INVALID_SESSION_TIMEOUT"]);
    });
}

#[test]
fn an_assigned_consumer_keeps_offsets_under_a_group_that_can_be_deleted() {
    let env = TestEnv::new();
    run(async {
        let (admin, topic) = (env.admin().await, env.topic(1).await);
        for round in 0..2 {
            env.fill(&topic, 1, round..round + 1).await;
            let mut consumer = env.consumer(&[("group.id", &topic)]).await;
            consumer.assign(partitions_of(&topic, 1)).unwrap();
            assert_eq!(read(&mut consumer, 1, number).await, [round]);
            consumer.close().await.unwrap();
        }
        admin.delete_group(&topic).await.unwrap();
        assert!(committed(&env, &topic).await.is_empty());
        let error = admin.delete_group(&topic).await.unwrap_err();
        assert_eq!(error.code(), Some(ErrorCode::GROUP_ID_NOT_FOUND));
    });
}
