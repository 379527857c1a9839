//! Promotion hands over a whole copy, or says why not.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use super::*;

#[test]
fn promote_catches_up_brings_offsets_over_and_outlasts_a_crash_half_way() {
    let (source, mut destination) = (start(&[]), start(&[]));
    let (from, to) = (source.address(), destination.address());
    let mut writer = source.connect();
    let original = writer.create_topic("orders", 2, &[]);
    let link = Link::add("a", from, to, "--topics orders|late --groups g");
    link.succeed("pause");
    writer.append(&original, 0, &numbered(0..30));
    commit(from, "g", &original, 0, 25);
    let late = writer.create_topic("late", 1, &[]);
    writer.append(&late, 0, &numbered(0..3));

    let mut command =
        link.command("promote").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    link.await_status("it has begun", |status| status["state"] != "paused");
    command.kill().unwrap();
    command.wait().unwrap();
    destination.crash();
    let status = link.await_status("it is promoted", |status| status["state"] == "promoted");
    assert_eq!(status["problems"], Value::Array(Vec::new()));

    let mut reader = destination.crash();
    assert_eq!(committed(to, "g", "orders", 0).committed_offset, 25);
    for (original, end) in [(original, 30), (late, 3)] {
        let copy = await_topic(&mut reader, &original.name);
        assert_eq!(reader.read_all(&copy, 0), writer.read_all(&original, 0));
        assert_eq!(reader.append(&copy, 0, &numbered(0..1)), end);
    }
    link.succeed("promote");
    link.fail("resume", "is promoted");
    link.succeed("remove");
}

#[test]
fn promote_is_given_up_while_the_source_is_written_and_the_link_goes_on() {
    let (source, destination) = (start(&[]), start(&[]));
    let mut writer = source.connect();
    let original = writer.create_topic("orders", 1, &[]);
    let link = Link::add("a", source.address(), destination.address(), "--topics orders");
    let is_done = AtomicBool::new(false);
    let output = thread::scope(|scope| {
        scope.spawn(|| {
            eventually("the command ends", || {
                writer.append(&original, 0, &numbered(0..1));
                is_done.load(Ordering::Relaxed)
            })
        });
        let output = link.command("promote --timeout 1").output().unwrap();
        is_done.store(true, Ordering::Relaxed);
        output
    });
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && said.contains("still being written"), "{said}");

    assert_eq!(link.await_caught_up()["state"], "running");
    let mut reader = destination.connect();
    let copy = await_topic(&mut reader, "orders");
    assert_eq!(reader.produce(&copy, 0, batch(&numbered(0..1))), Err(ErrorCode::POLICY_VIOLATION));
}

#[test]
fn only_force_promotes_without_the_source_and_it_says_what_may_be_missing() {
    let (mut source, destination) = (start(&[]), start(&[]));
    let mut writer = source.connect();
    let original = writer.create_topic("orders", 2, &[]);
    writer.append(&original, 0, &numbered(0..10));
    let link =
        Link::add("a", source.address(), destination.address(), "--topics orders --groups g");
    link.await_caught_up();
    link.succeed("pause");
    writer.append(&original, 0, &numbered(10..15));
    link.await_status("the lag is seen", |status| status["lag_records"] == 5);
    source.kill();

    link.fail("promote --timeout 0", "is paused again: unreachable");
    let said = link.succeed("promote --force");
    assert!(said.contains("missing: orders partition 0, offsets 10 to 14"), "{said}");
    assert!(said.contains("missing: orders partition 1, from offset 0"), "{said}");
    assert!(said.contains("consumers may read some records again"), "{said}");
    assert_eq!(link.await_problem("missing")["last_offset"], 14);
    assert_eq!(link.status()["lag_records"], Value::Null);
    assert!(!destination.log().contains("reached its source again"));
    let copy = await_topic(&mut destination.connect(), "orders");
    assert_eq!(destination.connect().append(&copy, 0, &numbered(0..1)), 10);
}

#[test]
fn only_force_leaves_behind_the_records_of_a_topic_that_the_source_no_longer_shows() {
    let (source, destination) = (start(&[]), start(&[]));
    let mut writer = source.connect();
    let original = writer.create_topic("orders", 1, &[]);
    writer.append(&original, 0, &numbered(0..10));
    let link = Link::add("a", source.address(), destination.address(), "--topics orders");
    link.await_caught_up();
    link.succeed("pause");
    writer.append(&original, 0, &numbered(10..15));
    link.await_status("the lag is seen", |status| status["lag_records"] == 5);
    writer.delete_topic(&original);
    link.await_problem("gone");

    link.fail("promote --timeout 0", "orders partition 0: the source does not tell where it ends");
    let said = link.succeed("promote --force");
    assert!(said.contains("missing: orders partition 0, offsets 10 to 14"), "{said}");
}

#[test]
fn promote_names_the_groups_that_still_read_at_the_source() {
    let (source, destination) = (start(&[]), start(&[]));
    let from = source.address();
    let original = source.connect().create_topic("orders", 1, &[]);
    for group_id in ["g", "lone", "stopped"] {
        commit(from, group_id, &original, 0, 0);
    }
    groups::heartbeat(from, 0);
    let link = Link::add("a", from, destination.address(), "--topics orders --groups .*");
    let said = thread::scope(|scope| {
        let (command, mut offset) = (scope.spawn(|| link.succeed("promote")), 0);
        eventually("the command ends", || {
            offset += 1;
            commit(from, "lone", &original, 0, offset);
            command.is_finished()
        });
        command.join().unwrap()
    });
    assert!(said.contains("group \"g\" still has members at the source"), "{said}");
    assert!(said.contains("group \"lone\" still commits at the source"), "{said}");
    assert_eq!(problems(&link.status(), "group").len(), 2);
}

#[test]
fn promote_outwaits_a_producer_that_writes_only_now_and_then() {
    let (source, destination) = (start(&[]), start(&[]));
    let mut writer = source.connect();
    let original = writer.create_topic("orders", 1, &[]);
    for age_ms in [10_000, 5000, 0] {
        writer.append(&original, 0, &[Record::of("beat").at(now_ms() - age_ms)]);
    }
    let link = Link::add("a", source.address(), destination.address(), "--topics orders");
    link.await_caught_up();
    let said = thread::scope(|scope| {
        let command = scope.spawn(|| link.expect("promote --timeout 1", 1));
        link.await_problem("behind");
        // Longer than the least time for which a promotion waits.
        for _ in 0..2 {
            thread::sleep(std::time::Duration::from_secs(3));
            writer.append(&original, 0, &[Record::of("beat")]);
        }
        command.join().unwrap()
    });
    assert!(said.contains("between two writes") && said.contains("still being written"), "{said}");
}

#[test]
fn what_the_source_takes_after_a_promotion_is_reported_even_after_a_restart() {
    let (source, mut destination) = (start(&[]), start(&[]));
    let mut writer = source.connect();
    let original = writer.create_topic("orders", 1, &[]);
    writer.append(&original, 0, &numbered(0..3));
    let link = Link::add("a", source.address(), destination.address(), "--topics orders.*");
    link.succeed("promote");
    let mut here = destination.crash();
    let copy = await_topic(&mut here, "orders");
    here.append(&copy, 0, &numbered(0..20));
    link.succeed("status --check");

    writer.append(&original, 0, &numbered(3..7));
    let new = writer.create_topic("orders2", 1, &[]);
    writer.append(&new, 0, &numbered(0..2));
    link.await_status("both are seen", |status| problems(status, "missing").len() == 2);
    let said = link.expect("status --check", 2);
    assert!(said.contains("missing: orders partition 0, offsets 3 to 6"), "{said}");
    assert!(link.succeed("remove").contains("missing: orders2 partition 0, offsets 0 to 1"));
}
