//! Checks that a subscription sees each transaction whole or not at all, across partitions, and
//! nothing of one that was aborted. It remembers only the transactions that it has seen a part of.

use std::collections::BTreeMap;

use super::Findings;
use super::ranges::RangeSet;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TransactionOutcome {
    Committed,
    Aborted,
    /// Its producer never learned.
    Unknown,
}

/// One producer's transactions, except those that were committed at their full size: by number,
/// each with its outcome and its count of records.
pub type IrregularTransactions = BTreeMap<u64, (TransactionOutcome, u32)>;

#[derive(Clone, Default)]
struct Seen {
    /// Those of which a full count of records has been read.
    whole: RangeSet,
    counts: BTreeMap<u64, u32>,
}

/// One subscription's view of the transactions of one topic's producers.
pub struct TransactionCheck {
    full_size: u32,
    producers: Vec<Seen>,
}

impl TransactionCheck {
    pub fn new(producers: u32, full_size: u32) -> Self {
        Self { full_size, producers: vec![Seen::default(); producers as usize] }
    }

    /// Takes in the first delivery of a record.
    pub fn observe(&mut self, producer: u32, transaction: u64) {
        let Some(seen) = self.producers.get_mut(producer as usize) else { return };
        let count = seen.counts.entry(transaction).or_default();
        *count += 1;
        if *count == self.full_size {
            seen.counts.remove(&transaction);
            seen.whole.insert(transaction..transaction.saturating_add(1));
        }
    }

    /// Unless the subscription `has_read_all`, the rest of a transaction may simply be unread.
    pub fn conclude<'a>(
        &self,
        sent: impl Iterator<Item = &'a IrregularTransactions>,
        has_read_all: bool,
    ) -> Findings {
        let mut findings = Findings::default();
        for (seen, irregular) in self.producers.iter().zip(sent) {
            for (&number, _) in
                irregular.iter().filter(|(_, (outcome, _))| *outcome == TransactionOutcome::Aborted)
            {
                let of_whole = seen.whole.overlap(number..number + 1) * u64::from(self.full_size);
                findings.aborted += of_whole + seen.counts.get(&number).map_or(0, |&n| n.into());
            }
            let size = |number| irregular.get(number).map_or(self.full_size, |(_, size)| *size);
            let partial = seen.counts.iter().filter(|&(number, &count)| count < size(number));
            findings.torn += if has_read_all { partial.count() as u64 } else { 0 };
        }
        findings
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The aborted records and torn transactions, if transactions have three records.
    fn aborted_and_torn(
        read: &[u64],
        irregular: &[(u64, (TransactionOutcome, u32))],
        has_read_all: bool,
    ) -> (u64, u64) {
        let mut check = TransactionCheck::new(1, 3);
        read.iter().for_each(|&transaction| check.observe(0, transaction));
        let sent = IrregularTransactions::from_iter(irregular.iter().copied());
        let findings = check.conclude([&sent].into_iter(), has_read_all);
        (findings.aborted, findings.torn)
    }

    #[test]
    fn whole_transactions_pass_in_any_order_and_leave_one_range_behind() {
        let mut check = TransactionCheck::new(1, 2);
        [1, 0, 2, 2, 1, 0].into_iter().for_each(|transaction| check.observe(0, transaction));
        let Seen { whole, counts } = &check.producers[0];
        assert_eq!((whole.range_count(), counts.len()), (1, 0));
        assert_eq!(
            aborted_and_torn(&[0, 1, 0, 0, 1], &[(1, (TransactionOutcome::Committed, 2))], true),
            (0, 0)
        );
    }

    #[test]
    fn a_transaction_of_unknown_outcome_may_be_there_or_not_but_only_whole() {
        let unknown = [(0, (TransactionOutcome::Unknown, 3))];
        assert_eq!(aborted_and_torn(&[], &unknown, true), (0, 0));
        assert_eq!(aborted_and_torn(&[0, 0, 0], &unknown, true), (0, 0));
        assert_eq!(aborted_and_torn(&[0, 0], &unknown, true), (0, 1));
        assert_eq!(aborted_and_torn(&[0, 0], &unknown, false), (0, 0));
    }

    #[test]
    fn nothing_may_be_read_of_a_transaction_that_a_failure_aborted() {
        let aborted = [(0, (TransactionOutcome::Aborted, 3))];
        assert_eq!(aborted_and_torn(&[0, 0, 0], &aborted, true), (3, 0));
        assert_eq!(aborted_and_torn(&[0], &aborted, true), (1, 1));
    }
}
