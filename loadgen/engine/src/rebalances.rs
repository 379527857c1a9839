//! Follows who owns each partition of a group, to time its rebalances. A pause lasts from the moment
//! one partition has no owner until all have one again.

use std::collections::BTreeSet;

use ringlog_loadgen_model::result::Cause;

/// A group that rebalances without end must not fill the memory.
const MAX_PAUSES: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pause {
    pub start_ns: u64,
    pub end_ns: Option<u64>,
    pub cause: Cause,
}

pub struct RebalanceTracker {
    owners: Vec<Option<u32>>,
    unowned: usize,
    /// Members that hold an assignment, if only an empty one.
    settled_members: BTreeSet<u32>,
    expected: Option<Cause>,
    pub pauses: Vec<Pause>,
}

impl RebalanceTracker {
    pub fn new(partitions: u32) -> Self {
        let partitions = partitions as usize;
        Self {
            owners: vec![None; partitions],
            unowned: partitions,
            settled_members: BTreeSet::new(),
            expected: None,
            pauses: Vec::new(),
        }
    }

    /// Says what the next rebalance will have been caused by.
    pub fn expect(&mut self, cause: Cause) {
        self.expected = Some(cause);
    }

    pub fn is_settled(&self, members: u32) -> bool {
        self.unowned == 0 && self.settled_members.len() >= members as usize
    }

    pub fn assigned(&mut self, member: u32, partitions: &[usize], now_ns: u64) {
        self.settled_members.insert(member);
        for partition in partitions {
            if let Some(owner) = self.owners.get_mut(*partition) {
                self.unowned -= usize::from(owner.replace(member).is_none());
            }
        }
        if let Some(pause) = self.pauses.last_mut().filter(|_| self.unowned == 0) {
            pause.end_ns.get_or_insert(now_ns);
        }
    }

    /// At time zero the run has not begun, and the group is still forming.
    pub fn revoked(&mut self, member: u32, partitions: &[usize], now_ns: u64) {
        self.settled_members.remove(&member);
        let was_whole = self.unowned == 0;
        for partition in partitions {
            // An expelled member may hear of its loss after its successor has taken over.
            if let Some(owner) = self.owners.get_mut(*partition) {
                self.unowned += usize::from(owner.take_if(|owner| *owner == member).is_some());
            }
        }
        if was_whole && self.unowned > 0 && now_ns > 0 && self.pauses.len() < MAX_PAUSES {
            self.pauses.push(Pause {
                start_ns: now_ns,
                end_ns: None,
                cause: self.expected.take().unwrap_or(Cause::Other),
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_runs_from_the_first_revocation_to_the_last_assignment() {
        let mut tracker = RebalanceTracker::new(3);
        tracker.assigned(0, &[0, 1], 0);
        assert!(!tracker.is_settled(2));
        tracker.assigned(1, &[2], 0);
        assert!(tracker.is_settled(2));

        tracker.expect(Cause::Join);
        tracker.revoked(0, &[0, 1], 10);
        tracker.revoked(1, &[2], 15);
        tracker.assigned(0, &[0], 20);
        tracker.assigned(2, &[2], 21);
        tracker.assigned(1, &[1], 25);
        tracker.revoked(1, &[2], 30);
        assert_eq!(tracker.pauses, [Pause { start_ns: 10, end_ns: Some(25), cause: Cause::Join }]);
    }
}
