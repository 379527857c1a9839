//! What follows from a step of the replica: the high watermark reaches the log and its readers, and the writes that
//! waited for it are answered. What follows from time alone, timeouts and lagging followers, is left to visits, which
//! a partition asks for only while it is not at rest.

use ringlog_metadata::Image;
use ringlog_protocol::{BrokerEpoch, NodeId};
use ringlog_replica::{FetchOutcome, FetchPosition, Millis};

use super::{Effect, Effects, PartitionError, PartitionMachine, log_view};

impl<T> PartitionMachine<T> {
    /// Takes in where a follower's log ends, and says what to answer it.
    #[inline]
    pub fn fetched_by(
        &mut self,
        follower: (NodeId, BrokerEpoch),
        position: FetchPosition,
        image: &Image,
        now: Millis,
        effects: &mut Effects<T>,
    ) -> Result<FetchOutcome, PartitionError> {
        self.check_sound()?;
        let log = self.log.as_ref().ok_or(PartitionError::Unknown)?;
        let outcome = self.replica.fetched_by(follower, position, log_view(log), now)?;
        if outcome == (FetchOutcome::Records { is_in_sync: false }) {
            self.propose(image, now, effects);
        }
        self.follow_up(effects);
        Ok(outcome)
    }

    /// Those of the batches that wait only for the high watermark, the latest to begin first.
    pub fn tickets_awaiting_replicas(&mut self) -> impl Iterator<Item = &mut T> {
        self.purgatory.newest_first()
    }

    /// The answer to [`Effect::NeedsVisit`].
    pub fn visit(&mut self, image: &Image, now: Millis, effects: &mut Effects<T>) {
        self.awaits_visit = false;
        self.propose(image, now, effects);
        // A proposal may raise the high watermark, and a write that this completes must not time out first.
        self.publish_watermark(effects);
        self.purgatory.expire(now, effects);
        self.settle(now, effects);
    }

    fn propose(&mut self, image: &Image, now: Millis, effects: &mut Effects<T>) {
        if let Some(log) = &self.log
            && let Some(proposal) = self.replica.propose(image, log_view(log), now)
        {
            effects.push(Effect::Propose(Box::new(proposal)));
        }
    }

    /// Must come after every step of the replica.
    #[inline]
    pub(super) fn follow_up(&mut self, effects: &mut Effects<T>) {
        self.publish_watermark(effects);
        self.ask_for_visit(effects);
    }

    #[inline]
    fn publish_watermark(&mut self, effects: &mut Effects<T>) {
        let Some(log) = &mut self.log else { return };
        let offsets = log.high_watermark()..self.replica.high_watermark();
        let stable_before = log.last_stable_offset(offsets.start);
        log.set_high_watermark(offsets.end);
        if !offsets.is_empty() {
            let stable_offsets = stable_before..log.last_stable_offset(offsets.end);
            effects.push(Effect::Readable { offsets, stable_offsets });
        }
        self.purgatory.release(&self.replica, effects);
    }

    #[inline]
    fn ask_for_visit(&mut self, effects: &mut Effects<T>) {
        if !self.awaits_visit
            && let Some(log) = &self.log
            && (self.unsynced.has_failed()
                || !(self.purgatory.is_empty() && self.replica.is_idle(log.end_offset())))
        {
            self.awaits_visit = true;
            effects.push(Effect::NeedsVisit);
        }
    }
}
