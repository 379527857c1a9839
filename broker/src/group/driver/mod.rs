//! Runs the coordinators: each on the shard that owns its partition of `__consumer_offsets`, so
//! that a commit is decided, stored and answered without leaving a core. Handlers on any shard
//! reach a group's coordinator through a [`Route`].

mod load;
mod station;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use ringlog_protocol::ErrorCode;
use station::Station;
use uuid::Uuid;

use super::coordinator::Coordinator;
use super::step::{Reply, Ticket};
use super::time::Now;
use super::topics::{Topic, Topics};
use crate::metadata::{self, Changes, Image, OFFSETS_TOPIC};
use crate::shard::{Answer, PartitionKey, Shard};

/// One shard's coordinators, by partition.
#[derive(Default)]
struct Stations(RefCell<HashMap<i32, Rc<Station>>>);

/// Makes the shard coordinate the groups of its partitions, as soon as it has any.
pub fn start(shard: &Rc<Shard>) {
    shard.install(Stations::default());
    shard.on_image(follow_image);
}

fn follow_image(shard: &Rc<Shard>, changes: &Changes) {
    let image = shard.image();
    let Some(topic) = image.topic(OFFSETS_TOPIC) else { return };
    let stations = shard.service::<Stations>();
    let mut stations = stations.0.borrow_mut();
    if *changes != Changes::default() {
        stations.values().for_each(|station| station.set_topics(&image));
    }
    for index in (0..topic.partitions.len() as i32)
        .filter(|&index| shard.owner(topic, index) == shard.index())
    {
        let key = PartitionKey { topic_id: topic.id, index };
        stations.entry(index).or_insert_with(|| Station::start(shard, key));
    }
}

/// The partition of the offsets topic that holds a group: Java's `hashCode` of its id, as in Kafka.
pub fn partition_of(group_id: &str, partition_count: usize) -> i32 {
    let hash = group_id
        .encode_utf16()
        .fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) % partition_count as i32
}

/// Where one coordinator runs.
#[derive(Clone, Copy)]
pub struct Route {
    pub owner: usize,
    partition: i32,
}

impl Route {
    /// The error sends the client to FindCoordinator, which creates the offsets topic.
    pub fn to_group(shard: &Shard, group_id: &str) -> Result<Self, ErrorCode> {
        let image = shard.image();
        let topic = image.topic(OFFSETS_TOPIC).ok_or(ErrorCode::NOT_COORDINATOR)?;
        let partition = partition_of(group_id, topic.partitions.len());
        Ok(Self { owner: shard.owner(topic, partition), partition })
    }

    pub fn all(shard: &Shard) -> Vec<Self> {
        let image = shard.image();
        let Some(topic) = image.topic(OFFSETS_TOPIC) else { return Vec::new() };
        let route = |partition| Self { owner: shard.owner(topic, partition), partition };
        (0..topic.partitions.len() as i32).map(route).collect()
    }

    /// Runs `work` on the coordinator, after all that this shard has sent it before. The answer
    /// comes once everything that `work` wrote or saw is stored.
    pub fn run<T: Send + 'static>(
        self,
        shard: &Rc<Shard>,
        work: impl FnOnce(&mut Coordinator, Now) -> T + Send + 'static,
    ) -> Answer<Result<T, ErrorCode>> {
        shard.ask(self.owner, move |shard, reply| match self.station(shard) {
            Ok(station) => station.run(work, reply),
            Err(code) => reply.send(Err(code)),
        })
    }

    /// [`run`](Self::run), for a request that the coordinator answers through a ticket.
    pub fn park(
        self,
        shard: &Rc<Shard>,
        work: impl FnOnce(&mut Coordinator, Now, Ticket) + Send + 'static,
    ) -> Answer<Result<Reply, ErrorCode>> {
        shard.ask(self.owner, move |shard, reply| match self.station(shard) {
            Ok(station) => station.park(work, reply),
            Err(code) => reply.send(Err(code)),
        })
    }

    /// It is missing for the instant in which one shard knows of the topic and the next does not.
    fn station(self, shard: &Shard) -> Result<Rc<Station>, ErrorCode> {
        let stations = shard.service::<Stations>();
        let station = stations.0.borrow().get(&self.partition).cloned();
        station.ok_or(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS)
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
}

fn outline(topic: &Arc<metadata::Topic>) -> Topic<'_> {
    Topic { id: topic.id, name: &topic.name, partition_count: topic.partitions.len() as i32 }
}

#[cfg(test)]
mod tests {
    use super::partition_of;

    #[test]
    fn a_group_is_on_the_partition_that_kafka_would_choose() {
        // The hash code of "Hello World" is -862545276, and that of the last name is i32::MIN.
        assert_eq!(partition_of("hello", 50), 22);
        assert_eq!(partition_of("\u{1F600}", 1_000_000_000), 0xD83D * 31 + 0xDE00);
        assert_eq!(partition_of("Hello World", 1000), 276);
        assert_eq!(partition_of("polygenelubricants", 50), 0);
    }
}
