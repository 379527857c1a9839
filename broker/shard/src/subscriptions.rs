//! How a follower's fetch learns what has changed. Each of its partitions reports the first change
//! since it was last read to the one [`FollowerSession`]. So a round trip costs what has changed,
//! however many partitions are followed.

use std::sync::{Arc, Mutex, MutexGuard, Weak};

use ringlog_metadata::PartitionKey;
use ringlog_protocol::{BrokerEpoch, NodeId};

use super::mailbox::{Answer, Reply};

/// One follower's session, as the partitions that it follows see it.
pub struct FollowerSession {
    /// Its node id and broker epoch.
    pub(super) follower: (NodeId, BrokerEpoch),
    /// Contended only where the two nodes have different numbers of shards.
    news: Mutex<News>,
}

#[derive(Default)]
struct News {
    changed: Vec<PartitionKey>,
    is_urgent: bool,
    waiter: Option<Reply<()>>,
}

impl FollowerSession {
    pub fn new(node_id: NodeId, broker_epoch: BrokerEpoch) -> Arc<Self> {
        Arc::new(Self { follower: (node_id, broker_epoch), news: Mutex::default() })
    }

    /// Hands over the partitions that have changed since they were read.
    pub fn drain(&self, each: impl FnMut(PartitionKey)) {
        let mut news = self.news();
        news.is_urgent = false;
        news.changed.drain(..).for_each(each);
    }

    /// Comes once a change is worth a response of its own; `None` if one already is.
    pub fn urgency(&self) -> Option<Answer<()>> {
        let mut news = self.news();
        (!news.is_urgent).then(|| {
            let (reply, answer) = Reply::new();
            news.waiter = Some(reply);
            answer
        })
    }

    fn news(&self) -> MutexGuard<'_, News> {
        self.news.lock().expect("never poisoned")
    }
}

/// The most that a feed has been told of a partition since it last read it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Told {
    Nothing,
    Noted,
    Roused,
}

/// The feeds that read one partition.
#[derive(Default)]
pub(super) struct Subscriptions(Vec<(Weak<FollowerSession>, Told)>);

impl Subscriptions {
    pub(super) fn renew(&mut self, feed: &Arc<FollowerSession>) {
        match self.0.iter_mut().find(|(known, _)| known.as_ptr() == Arc::as_ptr(feed)) {
            Some((_, told)) => *told = Told::Nothing,
            None => {
                self.0.retain(|(known, _)| known.strong_count() > 0);
                self.0.push((Arc::downgrade(feed), Told::Nothing));
            }
        }
    }

    /// The high watermark has moved. Followers need it for nothing pressing, so it goes with the
    /// next response instead of doubling the round trips.
    #[inline]
    pub(super) fn note(&mut self, key: PartitionKey) {
        self.tell(key, Told::Noted);
    }

    /// There are new records, or the log's start or the leadership has changed.
    #[inline]
    pub(super) fn rouse(&mut self, key: PartitionKey) {
        self.tell(key, Told::Roused);
    }

    #[inline]
    fn tell(&mut self, key: PartitionKey, level: Told) {
        for (feed, told) in self.0.iter_mut().filter(|(_, told)| *told < level) {
            *told = level;
            let Some(feed) = feed.upgrade() else { continue };
            let mut news = feed.news();
            news.changed.push(key);
            if level == Told::Roused {
                news.is_urgent = true;
                news.waiter.take().into_iter().for_each(|waiter| waiter.send(()));
            }
        }
    }
}
