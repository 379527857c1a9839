//! Passing a partition to another driver in the same process. Tickets and jobs belong to the driver that has them, so
//! the partition has to be at rest.

use std::mem;

use ringlog_replica::Millis;

use super::{Effect, Effects, PartitionMachine};

impl<T> PartitionMachine<T> {
    /// Whether it would soon be [at rest](Self::is_at_rest) if no more batches came.
    pub fn can_come_to_rest(&self) -> bool {
        self.log.as_ref().is_some_and(|log| !log.is_busy() && log.holes().is_empty())
            && self.reopen_for.is_none()
    }

    /// Since when its oldest unanswered batch has been waiting for followers.
    pub fn awaits_followers_since(&self) -> Option<Millis> {
        self.purgatory.waiting_since()
    }

    /// Whether every ticket has been answered, and no job is out whose outcome it needs.
    pub fn is_at_rest(&self) -> bool {
        self.can_come_to_rest()
            && self.queue.is_idle()
            && self.unsynced.is_idle()
            && self.purgatory.is_empty()
    }

    /// Takes out a partition that is [at rest](Self::is_at_rest), and leaves one that has retired.
    pub fn leave(&mut self, effects: &mut Effects<T>) -> Self {
        let retired = Self::around(self.name.clone(), None, self.replica.without_role());
        effects.push(Effect::RoleChanged);
        mem::replace(self, retired)
    }

    /// The first step with the new driver, which has yet to hear of the role and of any visit that is due.
    pub fn arrive(&mut self, effects: &mut Effects<T>) {
        self.awaits_visit = false;
        effects.push(Effect::RoleChanged);
        self.follow_up(effects);
    }
}
