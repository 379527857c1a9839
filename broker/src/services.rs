//! What runs on each shard: its services, each built from those before it, and the queues by
//! which other threads reach all of them.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use ringlog_group::driver::GroupRuntime;
use ringlog_maintenance::Maintenance;
use ringlog_metadata::Image;
use ringlog_metrics::Collector;
use ringlog_mirror::{LinkThrottles, MirrorRegistry, Mirroring, PlannerScheduler};
use ringlog_network::{MemoryPool, Network};
use ringlog_runtime::Mesh;
use ringlog_shard::{Mailbox, Mailboxes, Message, Node, Shard};
use ringlog_transaction::driver::{MarkerWriter, TransactionRuntime, Transactions, Verifier};

/// A message in a shard's queue, with the service that it is for.
pub(super) enum Envelope {
    Shard(Message<Shard>),
    Groups(Message<GroupRuntime>),
    Markers(Message<MarkerWriter>),
    Transactions(Message<TransactionRuntime>),
    Verifier(Message<Verifier>),
    Mirrors(Message<MirrorRegistry>),
    Planners(Message<PlannerScheduler>),
    Maintenance(Message<Maintenance>),
    Collector(Message<Collector>),
    Network(Message<Network>),
    /// For the steps of starting and stopping.
    All(Message<ShardServices>),
    /// When the messages that follow left their shard, if stages are timed.
    Departure(Instant),
}

/// The queues into every shard.
#[derive(Clone)]
pub(super) struct Queues(pub(super) Mesh<Envelope>);

impl Queues {
    /// The way to one service on each shard.
    pub(super) fn to<S: 'static>(&self, wrap: fn(Message<S>) -> Envelope) -> Vec<Mailbox<S>> {
        (0..self.0.count()).map(|shard| Mailbox::new(self.0.clone(), shard, wrap)).collect()
    }
}

pub(super) struct ShardServices {
    pub(super) api: Rc<ringlog_api::Services>,
    pub(super) network: Rc<Network>,
    collector: Rc<Collector>,
}

impl ShardServices {
    /// Starts the services of shard `index` on the current executor.
    pub(super) fn start(
        index: usize,
        node: Arc<Node>,
        image: &Image,
        queues: &Queues,
        throttles: LinkThrottles,
        memory: Arc<MemoryPool>,
    ) -> Rc<Self> {
        let outbox = queues.0.outbox(index);
        let shard = Shard::start(node, image, Mailboxes::new(outbox.clone(), Envelope::Shard));
        if shard.times_stages() {
            outbox.stamp_batches(Envelope::Departure);
        }
        let groups =
            ringlog_group::driver::start(&shard, Mailboxes::new(outbox.clone(), Envelope::Groups));
        let transactions = Transactions::start(
            &shard,
            groups.clone(),
            Mailboxes::new(outbox.clone(), Envelope::Markers),
            Mailboxes::new(outbox.clone(), Envelope::Transactions),
            Mailboxes::new(outbox.clone(), Envelope::Verifier),
        );
        ringlog_replication::start(&shard);
        let mirroring = Mirroring::start(
            &shard,
            groups.clone(),
            throttles,
            Mailboxes::new(outbox.clone(), Envelope::Mirrors),
            Mailboxes::new(outbox.clone(), Envelope::Planners),
        );
        let maintenance =
            Maintenance::start(&shard, Mailboxes::new(outbox.clone(), Envelope::Maintenance));
        let collector = Collector::start(&shard, groups.clone(), mirroring.registry.clone());
        let api = Rc::new(ringlog_api::Services {
            shard,
            groups,
            transactions,
            mirroring,
            maintenance,
            collectors: queues.to(Envelope::Collector),
            blocking_login: Default::default(),
            metadata_cache: Default::default(),
            validator: Default::default(),
        });
        let network =
            Network::start(&api, memory, Mailboxes::new(outbox.clone(), Envelope::Network));
        Rc::new(Self { api, network, collector })
    }

    pub(super) fn run(self: &Rc<Self>, envelope: Envelope) {
        match envelope {
            Envelope::Shard(work) => work(&self.api.shard),
            Envelope::Groups(work) => work(&self.api.groups),
            Envelope::Markers(work) => work(&self.api.transactions.markers),
            Envelope::Transactions(work) => work(&self.api.transactions.coordinators),
            Envelope::Verifier(work) => work(&self.api.transactions.verifier),
            Envelope::Mirrors(work) => work(&self.api.mirroring.registry),
            Envelope::Planners(work) => work(&self.api.mirroring.planners),
            Envelope::Maintenance(work) => work(&self.api.maintenance),
            Envelope::Collector(work) => work(&self.collector),
            Envelope::Network(work) => work(&self.network),
            Envelope::All(work) => work(self),
            Envelope::Departure(left_at) => self.api.shard.note_arrival(left_at),
        }
    }
}
