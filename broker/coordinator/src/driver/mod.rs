//! Runs coordinators: each on the shard that leads its partition, so that a request is decided,
//! stored and answered without leaving a core. Handlers on any shard reach one through a [`CoordinatorRoute`].

mod context;
mod hosted;
mod load;
mod writer;

use std::cell::RefCell;
use std::marker::PhantomData;
use std::rc::Rc;

use foldhash::HashMap;
use ringlog_metadata::{ImageDelta, Topic};
use ringlog_protocol::ErrorCode;
use ringlog_shard::{Answer, Mailboxes, Partition, PartitionError, PartitionKey, Shard, Sharded};

use super::{Now, RequestToken, partition_of};
use context::{CoordinatorContext, RunEffect};

pub use context::ActiveCoordinator;
pub use hosted::HostedCoordinator;

/// One shard's coordinators of one kind: one for each partition that the shard has ever led.
pub struct CoordinatorRuntime<M: HostedCoordinator> {
    shard: Rc<Shard>,
    mailboxes: Mailboxes<Self>,
    contexts: RefCell<HashMap<i32, Rc<CoordinatorContext<M>>>>,
    run_effect: RunEffect<M>,
}

impl<M: HostedCoordinator> Sharded for CoordinatorRuntime<M> {
    fn mailboxes(&self) -> &Mailboxes<Self> {
        &self.mailboxes
    }
}

impl<M: HostedCoordinator> CoordinatorRuntime<M> {
    /// Makes the shard run an `M` for each partition of its topic, while it leads it. `run_effect`
    /// starts an effect, which may report back to its coordinator, but not before the call returns.
    pub fn start(
        shard: &Rc<Shard>,
        mailboxes: Mailboxes<Self>,
        run_effect: impl Fn(M::Effect, ActiveCoordinator<M>) + 'static,
    ) -> Rc<Self> {
        let (contexts, run_effect) = (RefCell::default(), Rc::new(run_effect));
        let runtime = Rc::new(Self { shard: shard.clone(), mailboxes, contexts, run_effect });
        let (for_roles, for_images) = (runtime.clone(), runtime.clone());
        shard.on_role(move |_, partition| for_roles.follow_role(partition));
        shard.on_image(move |_, changes| for_images.follow_image(changes));
        runtime
    }

    pub fn shard(&self) -> &Shard {
        &self.shard
    }

    /// Runs `work` on a coordinator, after all that this shard has sent it before. The answer
    /// comes once everything that `work` wrote or saw is stored.
    pub fn run<T: Send + 'static>(
        self: &Rc<Self>,
        route: CoordinatorRoute<M>,
        work: impl FnOnce(&mut M, Now) -> T + Send + 'static,
    ) -> Answer<Result<T, ErrorCode>> {
        self.ask(route.owner, move |runtime, reply| match runtime.context(route.key) {
            Ok(context) => context.run(work, reply),
            Err(code) => reply.send(Err(code)),
        })
    }

    /// [`run`](Self::run), for a request that the coordinator answers through a token.
    pub fn park(
        self: &Rc<Self>,
        route: CoordinatorRoute<M>,
        work: impl FnOnce(&mut M, Now, RequestToken) + Send + 'static,
    ) -> Answer<Result<M::Reply, ErrorCode>> {
        self.ask(route.owner, move |runtime, reply| match runtime.context(route.key) {
            Ok(context) => context.park(work, reply),
            Err(code) => reply.send(Err(code)),
        })
    }

    /// Looks at a coordinator of this very shard, if it is loaded. What it sees may not be stored yet.
    pub fn peek<T>(&self, route: CoordinatorRoute<M>, look: impl FnOnce(&M) -> T) -> Option<T> {
        self.context(route.key).ok()?.if_serving(|machine, _| look(machine))
    }

    /// It is missing if the log is out of service, and for the instant in which one shard knows of
    /// the new leader and the next does not.
    fn context(&self, key: PartitionKey) -> Result<Rc<CoordinatorContext<M>>, ErrorCode> {
        let context = self.contexts.borrow().get(&key.index).cloned();
        context.ok_or_else(|| match self.shard.partition(key) {
            // No load is under way for a log that could not be opened.
            Err(PartitionError::Storage(_)) => ErrorCode::COORDINATOR_NOT_AVAILABLE,
            _ => ErrorCode::COORDINATOR_LOAD_IN_PROGRESS,
        })
    }

    fn follow_role(&self, partition: &Partition) {
        if *partition.topic_name != *M::TOPIC {
            return;
        }
        let key = partition.key;
        let leader_epoch = self.shard.led_partition(key).ok().map(|led| led.leader_epoch());
        let known = self.contexts.borrow().get(&key.index).cloned();
        let start = |_| CoordinatorContext::start(&self.shard, key, self.run_effect.clone());
        if let Some(context) = known.or_else(|| leader_epoch.map(start)) {
            context.follow_role(leader_epoch);
            self.contexts.borrow_mut().insert(key.index, context);
        }
    }

    fn follow_image(&self, changes: &ImageDelta) {
        let topics = [&changes.created, &changes.changed, &changes.deleted];
        if !changes.acls && topics.iter().all(|ids| ids.is_empty()) {
            return;
        }
        let image = self.shard.image();
        // A coordinator that is still loading takes the image of the moment at which it is done.
        for context in self.contexts.borrow().values() {
            context.if_serving(|machine, now| machine.follow_topics(&image, now));
        }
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
}
