//! What the shared [driver](ringlog_coordinator::driver) needs in order to run group coordinators.

use std::rc::Rc;
use std::sync::Arc;

use ringlog_authorizer::{Operation, Requester, Resource};
use ringlog_coordinator::driver::{CoordinatorRuntime, HostedCoordinator};
use ringlog_coordinator::{Now, driver};
use ringlog_metadata::{Image, OFFSETS_TOPIC};
use ringlog_protocol::LeaderEpoch;
use ringlog_shard::{Mailboxes, Shard};
use uuid::Uuid;

use super::coordinator::Coordinator;
use super::topics::{Topic, Topics};

pub type Route = driver::CoordinatorRoute<Coordinator>;
pub type GroupRuntime = CoordinatorRuntime<Coordinator>;

/// Makes the shard coordinate the groups of the partitions that it leads, once it has any.
pub fn start(shard: &Rc<Shard>, mailboxes: Mailboxes<GroupRuntime>) -> Rc<GroupRuntime> {
    CoordinatorRuntime::start(shard, mailboxes, |effect, _| match effect {})
}

impl HostedCoordinator for Coordinator {
    const TOPIC: &str = OFFSETS_TOPIC;

    fn take_over(replay: Self::Replay, shard: &Shard, _: LeaderEpoch, now: Now) -> Self {
        let (seed, _) = Uuid::new_v4().as_u64_pair();
        Self::new(replay, Arc::new(shard.config().groups.clone()), shard.image(), seed, now)
    }

    fn follow_topics(&mut self, image: &Arc<Image>, now: Now) {
        self.set_topics(image.clone(), now);
    }
}

impl Topics for Image {
    fn by_name(&self, name: &str) -> Option<Topic<'_>> {
        self.topic(name).map(outline)
    }

    fn by_id(&self, id: Uuid) -> Option<Topic<'_>> {
        self.topic_by_id(id).map(outline)
    }

    fn all(&self) -> Box<dyn Iterator<Item = Topic<'_>> + '_> {
        Box::new(self.topics().map(outline))
    }

    fn may_describe(&self, requester: Requester<'_>, name: &str) -> bool {
        self.rights(requester, Resource::Topic(name)).contains(Operation::Describe)
    }
}

fn outline(topic: &Arc<ringlog_metadata::Topic>) -> Topic<'_> {
    Topic { id: topic.id, name: &topic.name, partition_count: topic.partitions.len() as i32 }
}
