//! Runs coordinators: each on the shard that leads its partition, so that a request is decided,
//! stored and answered without leaving a core. Handlers on any shard reach one through a [`CoordinatorRoute`].

mod load;
mod station;
mod writer;

use std::cell::RefCell;
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use ringlog_metadata::{Image, ImageDelta, Topic};
use ringlog_protocol::{ErrorCode, LeaderEpoch};
use ringlog_shard::{Answer, Partition, PartitionError, PartitionKey, Shard};

use super::{Now, RequestToken, StateMachine, partition_of};
use station::Station;

pub use station::ActiveCoordinator;

/// What ties a kind of coordinator to the broker around it.
pub trait HostedCoordinator: StateMachine {
    /// The topic whose partitions' leaders are such coordinators.
    const TOPIC: &str;

    fn take_over(replay: Self::Replay, shard: &Shard, leader_epoch: LeaderEpoch, now: Now) -> Self;

    /// Topics have been created, changed or deleted, or who may see them has changed.
    fn follow_topics(&mut self, _image: &Arc<Image>, _now: Now) {}

    /// Starts an effect, which may report back through `tenure`, but not before this returns.
    fn run_errand(shard: &Rc<Shard>, effect: Self::Effect, tenure: ActiveCoordinator<Self>);
}

/// One shard's stations for one kind of coordinator: one for each partition that it has ever led.
struct Stations<M: HostedCoordinator>(RefCell<HashMap<i32, Rc<Station<M>>>>);

/// Makes the shard run an `M` for each partition of its topic, while it leads it.
pub fn start<M: HostedCoordinator>(shard: &Rc<Shard>) {
    shard.install(Stations::<M>(RefCell::default()));
    shard.on_role(follow_role::<M>);
    shard.on_image(follow_image::<M>);
}

fn follow_role<M: HostedCoordinator>(shard: &Rc<Shard>, partition: &Rc<Partition>) {
    if *partition.topic_name != *M::TOPIC {
        return;
    }
    let key = partition.key;
    let leader_epoch = shard.led_partition(key).ok().map(|led| led.leader_epoch());
    let stations = shard.service::<Stations<M>>();
    let known = stations.0.borrow().get(&key.index).cloned();
    if let Some(station) = known.or_else(|| leader_epoch.map(|_| Station::start(shard, key))) {
        station.follow_role(leader_epoch);
        stations.0.borrow_mut().insert(key.index, station);
    }
}

fn follow_image<M: HostedCoordinator>(shard: &Rc<Shard>, changes: &ImageDelta) {
    let topics = [&changes.created, &changes.changed, &changes.deleted];
    if !changes.acls && topics.iter().all(|ids| ids.is_empty()) {
        return;
    }
    let image = shard.image();
    // A coordinator that is still loading takes the image of the moment at which it is done.
    for station in shard.service::<Stations<M>>().0.borrow().values() {
        station.if_serving(|machine, now| machine.follow_topics(&image, now));
    }
}

/// Where one coordinator of this node runs.
pub struct CoordinatorRoute<M> {
    pub owner: usize,
    pub key: PartitionKey,
    machine: PhantomData<fn(M)>,
}

impl<M> Clone for CoordinatorRoute<M> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<M> Copy for CoordinatorRoute<M> {}

impl<M: HostedCoordinator> CoordinatorRoute<M> {
    /// To the coordinator of a group or a transactional id. The error sends the client to
    /// FindCoordinator, which creates the topic if that is what is missing.
    pub fn to(shard: &Shard, id: &str) -> Result<Self, ErrorCode> {
        let image = shard.image();
        let topic = image.topic(M::TOPIC).ok_or(ErrorCode::NOT_COORDINATOR)?;
        Self::within(shard, topic, partition_of(id, topic.partitions.len()))
    }

    pub fn to_partition(shard: &Shard, index: i32) -> Result<Self, ErrorCode> {
        Self::within(shard, shard.image().topic(M::TOPIC).ok_or(ErrorCode::NOT_COORDINATOR)?, index)
    }

    pub fn all(shard: &Shard) -> Vec<Self> {
        let image = shard.image();
        let Some(topic) = image.topic(M::TOPIC) else { return Vec::new() };
        let indexes = 0..topic.partitions.len() as i32;
        indexes.filter_map(|index| Self::within(shard, topic, index).ok()).collect()
    }

    fn within(shard: &Shard, topic: &Topic, index: i32) -> Result<Self, ErrorCode> {
        if topic.partition(index).is_none_or(|state| state.leader != shard.config().node_id) {
            return Err(ErrorCode::NOT_COORDINATOR);
        }
        let key = PartitionKey { topic_id: topic.id, index };
        Ok(Self { owner: shard.owner(topic, index), key, machine: PhantomData })
    }

    /// Runs `work` on the coordinator, after all that this shard has sent it before. The answer
    /// comes once everything that `work` wrote or saw is stored.
    pub fn run<T: Send + 'static>(
        self,
        shard: &Rc<Shard>,
        work: impl FnOnce(&mut M, Now) -> T + Send + 'static,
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
        work: impl FnOnce(&mut M, Now, RequestToken) + Send + 'static,
    ) -> Answer<Result<M::Reply, ErrorCode>> {
        shard.ask(self.owner, move |shard, reply| match self.station(shard) {
            Ok(station) => station.park(work, reply),
            Err(code) => reply.send(Err(code)),
        })
    }

    /// Looks at a coordinator of this very shard, if it is loaded. What it sees may not be stored yet.
    pub fn peek<T>(self, shard: &Shard, look: impl FnOnce(&M) -> T) -> Option<T> {
        self.station(shard).ok()?.if_serving(|machine, _| look(machine))
    }

    /// It is missing if the log is out of service, and for the instant in which one shard knows of
    /// the new leader and the next does not.
    fn station(self, shard: &Shard) -> Result<Rc<Station<M>>, ErrorCode> {
        let stations = shard.service::<Stations<M>>();
        let station = stations.0.borrow().get(&self.key.index).cloned();
        station.ok_or_else(|| match shard.partition(self.key) {
            // No load is under way for a log that could not be opened.
            Err(PartitionError::Storage(_)) => ErrorCode::COORDINATOR_NOT_AVAILABLE,
            _ => ErrorCode::COORDINATOR_LOAD_IN_PROGRESS,
        })
    }
}
