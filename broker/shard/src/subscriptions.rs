//! How a follower's fetch learns what has changed. Each of its partitions reports the first change
//! since it was last read to the one [`FollowerSubscriber`]. So a round trip costs what has changed,
//! however many partitions are followed.

use std::sync::{Arc, Mutex, MutexGuard, Weak};

use ringlog_metadata::PartitionKey;
use ringlog_protocol::{BrokerEpoch, NodeId};

use super::mailbox::{Answer, Reply};

/// One follower's fetch session, as the partitions that it follows see it.
pub struct FollowerSubscriber {
    /// Its node id and broker epoch.
    pub(super) follower: (NodeId, BrokerEpoch),
    /// Contended only where the two nodes have different numbers of shards.
    changes: Mutex<Changes>,
}

#[derive(Default)]
struct Changes {
    changed: Vec<PartitionKey>,
    is_urgent: bool,
    waiter: Option<Reply<()>>,
}

impl FollowerSubscriber {
    pub fn new(node_id: NodeId, broker_epoch: BrokerEpoch) -> Arc<Self> {
        Arc::new(Self { follower: (node_id, broker_epoch), changes: Mutex::default() })
    }

    /// Hands over the partitions that have changed since they were read.
    pub fn drain(&self, each: impl FnMut(PartitionKey)) {
        let mut changes = self.changes();
        changes.is_urgent = false;
        changes.changed.drain(..).for_each(each);
    }

    /// Comes once a change is worth a response of its own; `None` if one already is.
    pub fn urgency(&self) -> Option<Answer<()>> {
        let mut changes = self.changes();
        (!changes.is_urgent).then(|| {
            let (reply, answer) = Reply::new();
            changes.waiter = Some(reply);
            answer
        })
    }

    fn changes(&self) -> MutexGuard<'_, Changes> {
        self.changes.lock().expect("never poisoned")
    }
}

/// The most that a subscriber has been told of a partition since it last read it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Notified {
    Nothing,
    Changed,
    Urgent,
}

/// The subscribers that read one partition.
#[derive(Default)]
pub(super) struct Subscriptions(Vec<(Weak<FollowerSubscriber>, Notified)>);

impl Subscriptions {
    pub(super) fn renew(&mut self, subscriber: &Arc<FollowerSubscriber>) {
        match self.0.iter_mut().find(|(known, _)| known.as_ptr() == Arc::as_ptr(subscriber)) {
            Some((_, notified)) => *notified = Notified::Nothing,
            None => {
                self.0.retain(|(known, _)| known.strong_count() > 0);
                self.0.push((Arc::downgrade(subscriber), Notified::Nothing));
            }
        }
    }

    /// The high watermark has moved. Followers need it for nothing pressing, so it goes with the
    /// next response instead of doubling the round trips.
    #[inline]
    pub(super) fn note(&mut self, key: PartitionKey) {
        self.notify(key, Notified::Changed);
    }

    /// There are new records, or the log's start or the leadership has changed.
    #[inline]
    pub(super) fn wake(&mut self, key: PartitionKey) {
        self.notify(key, Notified::Urgent);
    }

    #[inline]
    fn notify(&mut self, key: PartitionKey, level: Notified) {
        for (subscriber, notified) in self.0.iter_mut().filter(|(_, notified)| *notified < level) {
            *notified = level;
            let Some(subscriber) = subscriber.upgrade() else { continue };
            let mut changes = subscriber.changes();
            changes.changed.push(key);
            if level == Notified::Urgent {
                changes.is_urgent = true;
                changes.waiter.take().into_iter().for_each(|waiter| waiter.send(()));
            }
        }
    }
}
