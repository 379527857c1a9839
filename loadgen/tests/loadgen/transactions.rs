//! Transactional workloads, and brokers that break what transactions promise.

use crate::broker::Broker;
use crate::generator::{BRIEF, Generator, number};

#[test]
fn every_committed_record_is_read_and_no_aborted_one() {
    // Values of 10 bytes have their stamp in a header.
    for size in [100, 10] {
        let flags = "--transaction-size 7 --abort-share 50% --producers 2 --groups 1 --fan-out 1";
        let result =
            Generator::new().measure("out", &format!("run {BRIEF} {flags} --record-size {size}"));
        assert_eq!(result["sends"]["acknowledged"], 200);
        assert_eq!(result["sends"]["transactions_committed"], 30);
        assert!(number(&result, "sends/transactions_aborted") > 0.0);
        assert_eq!(result["check"]["verified"], 400);
    }
}

#[test]
fn reading_an_aborted_record_fails_the_run() {
    let generator = Generator::new();
    let flags = "--transaction-size 5 --abort-share 50% --consumer-property isolation.level=read_uncommitted";
    generator.run(&format!("run {BRIEF} {flags} --output out")).exits(1).says("aborted, yet read");
    let result = generator.result("out");
    assert_eq!(
        number(&result, "check/aborted"),
        5.0 * number(&result, "sends/transactions_aborted")
    );
    assert_eq!(result["check"]["verified"], 200);
}

#[test]
fn a_partly_visible_transaction_fails_the_run() {
    // Each transaction has one batch for each partition, and one of those never arrives.
    let broker = Broker::tampered(|values| {
        values.fill(b"something else".to_vec());
        true
    });
    let generator = Generator::new();
    let flags = "--transaction-size 4 --abort-share 0 --partitions 2 --linger 10s --output out";
    let finished = generator.run(&format!("run -b {} {BRIEF} {flags}", broker.address));
    finished.exits(1).says("1 transactions partly visible");
    assert_eq!(generator.result("out")["check"]["lost"], 2);
}

#[test]
fn settings_that_rule_transactions_out_are_refused() {
    for (flags, complaint) in [
        ("--transaction-size 5 --acks 1", "transactions need idempotence"),
        ("--transaction-size 1000 --rate 10", "transaction.timeout.ms"),
        ("--transaction-size 5 --abort-share 100%", "90%"),
        ("--producer-property transactional.id=mine", "--transaction-size"),
    ] {
        Generator::new().run(&format!("run {flags}")).exits(2).says(complaint);
    }
}
