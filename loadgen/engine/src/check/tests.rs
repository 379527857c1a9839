use super::*;

fn intact(sequence: u64) -> StampCheck {
    StampCheck::Intact(Stamp { producer: 0, sequence, due_ns: 0, sent_ns: 0 })
}

fn sent(count: u64, failed: &[u64]) -> SentStream {
    let mut stream = SentStream { next_sequence: count, ..SentStream::default() };
    (0..count).for_each(|sequence| stream.answer(!failed.contains(&sequence)));
    stream
}

/// Reads `(offset, sequence)` pairs with a fresh cursor, as a partition's new owner does.
fn read(check: &mut PartitionCheck, records: impl IntoIterator<Item = (i64, u64)>) {
    let mut cursor = Cursor::default();
    for (offset, sequence) in records {
        check.observe(&mut cursor, offset, intact(sequence));
    }
}

fn bounds(start_offset: i64, end_offset: i64) -> Option<LogBounds> {
    Some(LogBounds { start_offset, end_offset })
}

/// The findings for a log that holds these sequence numbers and was read to its end.
fn findings(log: &[u64], sent: &SentStream) -> Findings {
    let mut check = PartitionCheck::new(1, 0);
    read(&mut check, (0..).zip(log.iter().copied()));
    check.conclude([sent].into_iter(), bounds(0, log.len() as i64))
}

#[test]
fn a_failed_send_may_be_in_the_log_or_not() {
    assert_eq!(
        findings(&[0, 2, 3], &sent(5, &[1, 2, 4])),
        Findings { verified: 3, ..Findings::default() }
    );
}

#[test]
fn a_missing_tail_is_lost_only_if_the_log_has_no_more() {
    assert_eq!(findings(&[0, 1], &sent(5, &[])).lost, 3);
    for bounds in [bounds(0, 5), None] {
        let mut check = PartitionCheck::new(1, 0);
        read(&mut check, [(0, 0), (1, 1)]);
        let findings = check.conclude([&sent(5, &[])].into_iter(), bounds);
        assert_eq!((findings.lost, findings.unread), (0, 3));
    }
}

#[test]
fn redelivery_to_a_new_owner_is_told_from_duplication() {
    let mut check = PartitionCheck::new(1, 0);
    read(&mut check, [(0, 0), (1, 1), (2, 2)]);
    read(&mut check, [(1, 1), (2, 2), (3, 3), (3, 3), (4, 3)]);
    assert_eq!(
        check.conclude([&sent(4, &[])].into_iter(), bounds(0, 5)),
        Findings { verified: 4, redelivered: 2, duplicated: 2, ..Findings::default() }
    );
}

#[test]
fn skipped_offsets_have_expired_only_if_the_log_now_starts_after_them() {
    for (start_offset, expected) in [(3, (0, 2)), (0, (2, 0))] {
        let mut check = PartitionCheck::new(1, 0);
        read(&mut check, [(0, 0), (3, 3)]);
        let findings = check.conclude([&sent(4, &[])].into_iter(), bounds(start_offset, 4));
        assert_eq!((findings.lost, findings.expired), expected);
    }
}

#[test]
fn records_removed_ahead_of_the_consumer_have_expired() {
    let mut check = PartitionCheck::new(1, 0);
    read(&mut check, [(0, 0)]);
    let findings = check.conclude([&sent(6, &[])].into_iter(), bounds(4, 6));
    assert_eq!((findings.lost, findings.expired, findings.unread), (0, 3, 2));
}

#[test]
fn endless_holes_take_bounded_memory_and_are_all_counted() {
    let count = 3 * MAX_OPEN_GAPS as u64;
    let mut check = PartitionCheck::new(1, 0);
    read(&mut check, (0..).zip((0..count).map(|index| 2 * index + 1)));
    assert_eq!(check.streams[0].gaps.range_count(), MAX_OPEN_GAPS);
    assert_eq!(check.conclude([&sent(2 * count, &[0])].into_iter(), None).lost, count - 1);
}

#[test]
fn any_log_gets_the_findings_of_a_checker_that_remembers_everything() {
    for seed in 0..500 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let log: Vec<u64> = (0..rng.usize(..40)).map(|_| rng.u64(..30)).collect();
        let failed: Vec<u64> = (0..rng.usize(..6)).map(|_| rng.u64(..30)).collect();
        let mut expected = Findings::default();
        for (index, sequence) in log.iter().enumerate() {
            let is_repeat = log[..index].contains(sequence);
            expected.duplicated += u64::from(is_repeat);
            expected.verified += u64::from(!is_repeat);
            expected.reordered +=
                u64::from(!is_repeat && log[..index].iter().any(|earlier| earlier > sequence));
        }
        expected.lost = (0..30)
            .filter(|sequence| !log.contains(sequence) && !failed.contains(sequence))
            .count() as u64;
        assert_eq!(findings(&log, &sent(30, &failed)), expected, "seed {seed}");
    }
}
