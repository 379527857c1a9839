//! Compares what the nodes hold with what they promised. What it reads is a promise from then on.

use ringlog_protocol::messages::list_offsets::LATEST_TIMESTAMP;
use ringlog_protocol::messages::losses::DescribeLossesRequest;
use ringlog_protocol::messages::offset_fetch::*;

use super::promises::*;
use super::routes::{Leader, Routes, succeeded};
use crate::support::*;

/// A line for each partition that has lost a promised batch.
pub fn lost_batches(routes: &Routes, promises: &mut Promises) -> Vec<String> {
    let mut stored = Logs::default();
    for topic in DURABLE_TOPICS {
        wait_for(&format!("{topic} is read to its end"), || read(routes, topic, &mut stored));
    }
    let lost = promises.logs.missing_from(&stored);
    promises.logs = stored;
    lost
}

fn read(routes: &Routes, topic: &'static str, stored: &mut Logs) -> Option<()> {
    for mut leader in routes.leaders(topic)? {
        let ends = ends(&mut leader)?;
        while ends.iter().any(|&(index, end)| stored.end((topic, index)) < end) {
            let answers = leader.fetch(|index| stored.end((topic, index)), 0)?;
            answers.iter().find(|(_, batches)| !batches.is_empty())?;
            answers.iter().for_each(|(index, batches)| stored.extend((topic, *index), batches));
        }
    }
    Some(())
}

/// A new leader gives no end offset until it is sure of its high watermark.
fn ends(Leader { connection, topic, partitions }: &mut Leader) -> Option<Vec<(i32, i64)>> {
    let end = |&index: &i32| {
        let answer = connection.list_offset(7, topic, index, LATEST_TIMESTAMP);
        succeeded(answer.error_code).map(|()| (index, answer.offset))
    };
    partitions.iter().map(end).collect()
}

pub fn assert_transactions_hold(routes: &Routes, promises: &mut Promises) {
    for name in PRODUCERS {
        wait_for("the last transaction is ended", || routes.start_producer(name));
    }
    let mut found = vec![Vec::new(); promises.transactions.len()];
    for name in TRANSACTION_TOPICS {
        let leaders = wait_for(&format!("no transaction hangs in {name}"), || {
            let mut leaders = routes.leaders(name)?;
            leaders.iter_mut().try_for_each(is_stable).map(|()| leaders)
        });
        for Leader { mut connection, topic, partitions } in leaders {
            for index in partitions {
                let records = connection.read_committed(&topic, index);
                for number in records.iter().filter_map(transaction_number) {
                    found[number].push((name, index));
                }
            }
        }
    }
    for (number, (transaction, mut found)) in
        promises.transactions.iter_mut().zip(found).enumerate()
    {
        if transaction.outcome == Outcome::Either {
            transaction.outcome = if found.is_empty() { Outcome::Absent } else { Outcome::Whole };
        }
        found.sort();
        transaction.places.sort();
        let expected =
            if transaction.outcome == Outcome::Whole { &*transaction.places } else { &[] };
        assert_eq!(found, expected, "number {number}, {transaction:?}");
    }
}

fn is_stable(leader: &mut Leader) -> Option<()> {
    ends(leader)?.into_iter().try_for_each(|(index, end)| {
        let data = leader.connection.fetch(&leader.topic, index, end, 1);
        (data.last_stable_offset >= end).then_some(())
    })
}

fn transaction_number(record: &Record) -> Option<usize> {
    let digits = record.value.as_ref()?.strip_prefix(TRANSACTION_PREFIX.as_bytes())?;
    str::from_utf8(digits).ok()?.parse().ok()
}

pub fn assert_commits_hold(routes: &Routes, promises: &mut Promises) {
    for (&group, promised) in &mut promises.commits {
        let topic = OffsetFetchRequestTopic { name: WIDE.into(), partition_indexes: vec![0] };
        let topics = Some(vec![topic]);
        let request = OffsetFetchRequest { group_id: group.into(), topics, ..Default::default() };
        let stored = wait_for("the group's offsets are loaded", || {
            let response = routes.coordinator(GROUP_KEY, group)?.call(7, &request);
            succeeded(response.error_code)?;
            let answer = only(only(response.topics).partitions);
            succeeded(answer.error_code).map(|()| answer.committed_offset)
        });
        // One more commit may have been on its way.
        assert!((0..=1).contains(&(stored - *promised)), "{group} has {stored}, not {promised}");
        *promised = stored;
    }
}

pub fn assert_no_loss_is_reported(routes: &Routes) {
    let mut reported = wait_for("the losses are listed", || {
        let response = routes.ask_any(&DescribeLossesRequest::default())?;
        succeeded(response.error_code).map(|()| response.partitions)
    });
    reported.retain(|partition| partition.topic != CACHED);
    assert!(reported.is_empty(), "{reported:?}");
}
