//! Whole groups at work: each record reaches one member of each group, through every rebalance.

use std::ops::Range;

use super::reader::{Group, Style};
use super::*;

fn write(connection: &mut Connection, topic: &Topic, partition_count: i32, offsets: Range<i64>) {
    for partition in 0..partition_count {
        connection.append(topic, partition, &numbered(offsets.clone()));
    }
}

#[test]
fn a_second_consumer_gets_its_share_without_waiting_for_any_timeout() {
    let (broker, mut connection) = start(&[]);
    let topic = connection.create_topic("events", 3, &[]);
    let mut group = Group::new(&broker, "group", &[(&topic, 3)]);
    for _ in 0..2 {
        group.add(Style::Range);
        group.settle();
    }
    write(&mut connection, &topic, 3, 0..10);
    group.assert_read_once(10);
}

#[test]
fn cooperative_consumers_never_share_a_partition_however_close_together_they_start() {
    let (broker, mut connection) = start(&[]);
    let topic = connection.create_topic("events", 6, &[]);
    let mut groups = ["in turn", "at once"].map(|id| Group::new(&broker, id, &[(&topic, 6)]));
    for _ in 0..3 {
        groups[0].add(Style::Cooperative);
        groups[0].settle();
    }
    (0..3).for_each(|_| groups[1].add(Style::Cooperative));
    groups[1].settle();
    write(&mut connection, &topic, 6, 0..5);
    groups.iter().for_each(|group| group.assert_read_once(5));
}

#[test]
fn every_group_reads_every_record_once() {
    let (broker, mut connection) = start(&[]);
    let (four, three) =
        (connection.create_topic("four", 4, &[]), connection.create_topic("three", 3, &[]));
    let groups = [("range", Style::Range), ("roundrobin", Style::RoundRobin)].map(|(id, style)| {
        let mut group = Group::new(&broker, id, &[(&four, 4), (&three, 3)]);
        (0..3).for_each(|_| group.add(style));
        (id, group)
    });
    write(&mut connection, &four, 4, 0..50);
    write(&mut connection, &three, 3, 0..50);
    for (id, group) in &groups {
        group.settle();
        group.assert_read_once(50);
        let described = connection.describe_classic(id);
        assert_eq!((&*described.group_state, &*described.protocol_data), ("Stable", *id));
        assert_eq!(described.members.len(), 3);
    }
}

#[test]
fn members_on_the_consumer_protocol_come_and_go_while_records_are_written() {
    let (broker, mut connection) = start(&[]);
    let topic = connection.create_topic("events", 6, &[]);
    let mut group = Group::new(&broker, "group", &[(&topic, 6)]);
    let mut end = 0;
    for (step, member_count) in [1, 2, 3, 2].into_iter().enumerate() {
        if step < 3 {
            group.add(Style::Consumer)
        } else {
            group.remove_oldest()
        }
        eventually("the group is stable", || {
            write(&mut connection, &topic, 6, end..end + 1);
            end += 1;
            let described = connection.describe_consumer("group");
            described.group_state == "Stable" && described.members.len() == member_count
        });
        group.settle();
    }
    group.assert_read_once(end);
}

#[test]
fn a_live_group_moves_to_the_consumer_protocol_and_back_member_by_member() {
    let (broker, mut connection) = start(&[]);
    for classic in [Style::Range, Style::Cooperative] {
        let id = format!("{classic:?}");
        let topic = connection.create_topic(&id, 6, &[]);
        let mut group = Group::new(&broker, &id, &[(&topic, 6)]);
        (0..2).for_each(|_| group.add(classic));
        group.settle();
        let steps = [
            (Style::Consumer, "consumer"),
            (Style::Consumer, "consumer"),
            (classic, "consumer"),
            (classic, "classic"),
        ];
        for (end, (style, group_type)) in (1..).zip(steps) {
            group.add(style);
            write(&mut connection, &topic, 6, end - 1..end);
            group.settle();
            group.remove_oldest();
            group.settle();
            assert_eq!(connection.list_groups(&[], &[group_type]), [&*id]);
        }
        group.assert_read_once(4);
        drop(group);
        assert_eq!(connection.delete_group(&id), ErrorCode::NONE);
    }
}

#[test]
fn a_topic_that_is_created_again_is_read_from_its_start() {
    let (broker, mut connection) = start(&[]);
    for (style, count) in [(Style::Range, 10), (Style::Range, 15), (Style::Consumer, 20)] {
        let topic = connection.create_topic("events", 1, &[]);
        assert_eq!(connection.committed("group", &topic, 0), -1);
        write(&mut connection, &topic, 1, 0..count);
        let mut group = Group::new(&broker, "group", &[(&topic, 1)]);
        group.add(style);
        group.assert_read_once(count);
        drop(group);
        connection.delete_topic(&topic);
    }
}
