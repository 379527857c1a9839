//! One node of the metadata quorum, as a state machine without I/O. It combines Raft, the controller while this node
//! leads, and the node's lifecycle. Time, messages and confirmed writes go in, and [`Output`]s come out of
//! [`QuorumNode::poll`]. The same seed and inputs give the same outputs.

mod active_controller;
mod discovery;
mod features;
mod forwarding;
mod health;
mod lifecycle;
mod membership;
mod peers;
mod rollback;
mod status;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashSet;
use ringlog_authorizer::Acls;
use ringlog_config::BrokerConfig;
use ringlog_controller::{CommandHandler, ControllerError};
use ringlog_metadata::records::Record;
use ringlog_metadata::{Endpoint, FeatureLevel, Image, ImageDelta, report};
use ringlog_protocol::NodeId;
use tracing::info;
use uuid::Uuid;

use super::consensus::{Consensus, Effect, ImageUpdate, TICK_MS};
use super::message::{Body, Duplicate, Envelope};
use super::{FatalError, MemberId, Stored, Write};
use active_controller::ActiveController;
use discovery::Discovery;
use forwarding::Calls;
use health::Health;
use lifecycle::LifecycleManager;
use peers::{Admission, Peers};
use rollback::WriteHistory;

pub use active_controller::JournalSpace;
pub use forwarding::CallId;
pub use status::QuorumStatus;

/// The most that the node's clock advances at once, so that a node that was paused or starved does not time its peers
/// out when it resumes.
const MAX_CLOCK_STEP_MS: u64 = 4 * TICK_MS;

#[derive(Clone)]
pub struct Setup {
    pub config: Arc<BrokerConfig>,
    /// The commands that this node can run while it is the active controller.
    pub rules: &'static [CommandHandler],
    /// Where clients and followers reach this broker.
    pub endpoints: Vec<Endpoint>,
    /// Must differ from one start to the next.
    pub seed: u64,
}

/// What the node wants done. Images and replies must reach their readers in this order.
pub enum Output {
    /// For the node `to.node_id()`.
    Send(Envelope),
    /// To be made durable after all earlier ones, and then confirmed by [`QuorumNode::persisted`].
    Write(Write),
    /// The node has caught up. Bring the data directories in line, then call [`QuorumNode::open`].
    Current {
        image: Arc<Image>,
        /// Topics whose directories may be left over.
        deleted: HashSet<Uuid>,
    },
    /// The first image for the shards. It has this incarnation's registration, unfenced.
    Serving(Arc<Image>),
    Image(Arc<Image>, ImageDelta),
    Reply(CallId, Result<Bytes, ControllerError>),
    /// The last output. The write is the clean-shutdown mark, to be stored only once every log is synced.
    Stopped(Write),
    /// The last output.
    Fatal(FatalError),
}

pub struct QuorumNode {
    setup: Setup,
    member: MemberId,
    disk: Uuid,
    incarnation: Uuid,
    /// Nil until the node bootstraps a cluster, or first hears from the leader of one.
    cluster_id: Uuid,
    consensus: Consensus,
    known_leader: Option<(MemberId, i64)>,
    peers: Peers,
    discovery: Discovery,
    calls: Calls,
    lifecycle: LifecycleManager,
    /// Present while this node is the active controller.
    active: Option<ActiveController>,
    journal_space: JournalSpace,
    health: Health,
    writes: WriteHistory,
    random: fastrand::Rng,
    /// Starts at 0, and does not advance while the process is paused.
    clock_ms: u64,
    last_now_ms: u64,
    next_tick_ms: u64,
    /// Converts the node's clock to the `Instant` that the controller takes. Only differences from it matter.
    origin: Instant,
    /// Messages to this node itself.
    looped: VecDeque<Envelope>,
    outputs: VecDeque<Output>,
    has_ended: bool,
}

impl QuorumNode {
    pub fn new(setup: Setup, stored: Stored, now_ms: u64) -> Result<Self, FatalError> {
        let mut random = fastrand::Rng::with_seed(setup.seed);
        let (member, disk, last_cluster_id) = (stored.member(), stored.disk, stored.cluster_id);
        let (lifecycle, writes) = (LifecycleManager::new(&stored), WriteHistory::new(&stored));
        let consensus = Consensus::new(&setup.config, stored, random.u64(..))?;
        let cluster_id = consensus.applied().image.cluster_id();
        Ok(Self {
            member,
            disk,
            incarnation: Uuid::from_u128(random.u128(1..)),
            cluster_id: if cluster_id.is_nil() { last_cluster_id } else { cluster_id },
            consensus,
            known_leader: None,
            peers: Peers::new(&setup.config.quorum),
            discovery: Discovery::default(),
            calls: Calls::default(),
            lifecycle,
            active: None,
            journal_space: JournalSpace::unlimited(),
            health: Health::default(),
            writes,
            random,
            clock_ms: 0,
            last_now_ms: now_ms,
            next_tick_ms: TICK_MS,
            origin: Instant::now(),
            looped: VecDeque::new(),
            outputs: VecDeque::new(),
            has_ended: false,
            setup,
        })
    }

    /// Sets the time, measured from any fixed start. Call it at least every [`TICK_MS`], unless the node
    /// [is idle](Self::is_idle).
    pub fn tick(&mut self, now_ms: u64) {
        self.clock_ms += now_ms.saturating_sub(self.last_now_ms).min(MAX_CLOCK_STEP_MS);
        self.last_now_ms = now_ms;
        if self.clock_ms >= self.next_tick_ms {
            self.next_tick_ms = (self.next_tick_ms + TICK_MS).max(self.clock_ms + 1);
            self.consensus.tick();
            self.peers.remove_expired(self.clock_ms);
            self.tick_controller();
        }
    }

    /// The ACLs, as far as this node has applied the log.
    pub fn acls(&self) -> &Acls {
        self.consensus.applied().image.acls()
    }

    /// Whether time can change nothing, as on a single node between requests.
    pub fn is_idle(&self) -> bool {
        self.lifecycle.is_serving()
            && self.active.is_some()
            && self.calls.is_empty()
            && !self.is_on_probation()
            && self.is_alone()
            && !self.setup.config.quorum.expects_peers()
    }

    pub fn receive(&mut self, envelope: Envelope) {
        if self.writes.is_retired || !self.check_sender(&envelope) {
            return;
        }
        if self.is_shown_stale_by(&envelope) {
            return self.give_up_stale_journal(envelope.from);
        }
        let Envelope { from, from_incarnation, to, to_incarnation, cluster_id, body, .. } =
            envelope;
        let (sender, is_for_this_start) =
            ((from, from_incarnation), to_incarnation == self.incarnation);
        match body {
            Body::Raft(_) if self.awaits_voters() => {}
            Body::Raft(vote_request)
                if vote_request.candidacy().is_some_and(|end| !self.may_vote_for(&end)) => {}
            // Messages for this node's earlier disk are addressed to another member, and are ignored.
            Body::Raft(message) if to == self.member && !cluster_id.is_nil() => {
                self.cluster_id = cluster_id;
                match self.consensus.receive(from, message) {
                    Ok(()) => {}
                    Err(FatalError::Stale) => self.give_up_stale_journal(from),
                    Err(fatal) => self.end(Output::Fatal(fatal)),
                }
            }
            Body::Probe(_) => self.answer_probe(sender),
            Body::ProbeResponse(response) if is_for_this_start => {
                self.handle_probe_response(from, cluster_id, response)
            }
            Body::Duplicate(_) if is_for_this_start => {
                self.end(Output::Fatal(FatalError::DuplicateId(self.member.node_id())))
            }
            Body::Call(call) => self.serve(sender, call),
            Body::Answer(answer) if is_for_this_start => self.calls.answered(answer, self.clock_ms),
            _ => {}
        }
    }

    /// Whether the sender belongs to this cluster, and is the process that holds its node id.
    fn check_sender(&mut self, envelope: &Envelope) -> bool {
        if envelope.from_incarnation == self.incarnation {
            return true;
        }
        if !self.is_of_this_cluster(envelope) {
            return false;
        }
        let (applied, id) = (self.consensus.applied(), envelope.from.node_id());
        let holder = self.peers.get(id).map(|peer| peer.incarnation);
        let admission = match id == self.member.node_id() {
            true => Admission::Withheld,
            false => self.peers.admit(envelope, |member| applied.is_member(member), self.clock_ms),
        };
        if admission == Admission::Duplicate {
            self.reply((envelope.from, envelope.from_incarnation), Body::Duplicate(Duplicate {}));
        }
        let is_admitted = admission == Admission::Admitted;
        if is_admitted && holder.is_some_and(|holder| holder != envelope.from_incarnation) {
            self.report_connection_lost(id);
        }
        is_admitted
    }

    /// A connection to the node has been made.
    pub(crate) fn connection_opened(&mut self, node_id: NodeId) {
        self.probe(node_id);
        self.lifecycle.make_due();
    }

    /// The last connection with the node was closed from its side, which usually means that its process is gone.
    pub fn connection_closed(&mut self, node_id: NodeId) {
        if let Some(member) = self.peers.lose(node_id) {
            self.consensus.lose_contact(member);
            self.calls.lose_contact(member);
        }
        self.report_connection_lost(node_id);
    }

    /// Tells the controller that the process which it knew as this node has probably gone.
    fn report_connection_lost(&mut self, node_id: NodeId) {
        let now = self.now();
        if let Some(active) = &mut self.active {
            active.controller.connection_lost(node_id, now);
        }
    }

    /// The active controller, as far as this node knows.
    pub fn leader(&self) -> Option<NodeId> {
        self.consensus.leader().map(MemberId::node_id)
    }

    /// The ids of the nodes that vote, as far as this node has applied the log.
    pub fn voters(&self) -> Vec<NodeId> {
        let mut ids: Vec<_> = self.consensus.applied().voters().map(MemberId::node_id).collect();
        ids.sort();
        ids
    }

    /// The term in which this node is the active controller, if it is.
    pub fn active_term(&self) -> Option<i64> {
        self.consensus.is_established().then(|| self.consensus.term())
    }

    /// Call it after any input, until it returns `None`.
    pub fn poll(&mut self) -> Option<Output> {
        while self.outputs.is_empty() && !self.has_ended && !self.writes.is_retired {
            self.consensus.must_not_campaign = self.must_not_campaign();
            match self.consensus.poll() {
                Err(fatal) => self.end(Output::Fatal(fatal)),
                Ok(Some(Effect::Send(to, message))) => self.send(to, Body::Raft(*message)),
                Ok(Some(Effect::Write(write))) => self.store(*write, true),
                Ok(Some(Effect::Applied(update))) => self.publish(*update),
                Ok(None) if !self.looped.is_empty() => {
                    std::mem::take(&mut self.looped).into_iter().for_each(|own| self.receive(own));
                }
                Ok(None) if self.react() => {}
                Ok(None) => break,
            }
        }
        self.outputs.pop_front()
    }

    /// A voter that may be stale must not lead. One whose disk has stopped would only have to transfer the leadership
    /// again.
    fn must_not_campaign(&self) -> bool {
        let has_other_voters = self.consensus.applied().voters().len() > 1;
        self.awaits_voters()
            || !self.may_vote_for(&self.consensus.end())
            || !self.has_checked_cluster_id()
            || (has_other_voters && self.health.observed.stops_service())
    }

    /// Does whatever the present state calls for. Returns whether that may have given raft or this node more to do.
    fn react(&mut self) -> bool {
        let state = |node: &Self| {
            (
                node.consensus.end(),
                node.consensus.is_transferring_leadership(),
                node.active.is_some(),
            )
        };
        let before = state(self);
        self.check_leader_change();
        self.discover();
        self.announce_writes();
        self.transfer_leadership_if_disk_is_bad();
        self.update_active_controller();
        self.complete_calls();
        self.advance_lifecycle();
        self.send_calls();
        before != state(self) || !self.looped.is_empty()
    }

    fn check_leader_change(&mut self) {
        let leader = self.consensus.leader().map(|leader| (leader, self.consensus.term()));
        if let Some((member, term)) = leader.filter(|_| leader != self.known_leader) {
            if self.setup.config.quorum.expects_peers() {
                info!("node {} is the active controller, in term {term}", member.node_id());
            }
            self.known_leader = leader;
            self.lifecycle.make_due();
            self.discovery.make_due();
        }
    }

    fn publish(&mut self, update: ImageUpdate) {
        let records = update.records.as_deref().unwrap_or_default();
        if !self.lifecycle.has_served() {
            self.lifecycle.deleted.extend(records.iter().filter_map(|record| match record {
                Record::RemoveTopic(topic) => Some(topic.id),
                _ => None,
            }));
        } else if records.is_empty()
            || !records.iter().all(|record| matches!(record, Record::ProducerIds(_)))
        {
            records.iter().for_each(|record| report(record, &update.before, &update.after));
            let changes = update.changes();
            if changes.brokers {
                // A broker that is shutting down waits until the others report that they have this version.
                self.lifecycle.make_due();
            }
            self.outputs.push_back(Output::Image(Arc::new(update.after), changes));
        }
    }

    fn send(&mut self, to: MemberId, body: Body) {
        let incarnation = match to == self.member {
            true => self.incarnation,
            false => self.peers.get(to.node_id()).map_or(Uuid::nil(), |peer| peer.incarnation),
        };
        self.reply((to, incarnation), body);
    }

    fn reply(&mut self, (to, to_incarnation): Sender, body: Body) {
        let envelope = Envelope {
            from: self.member,
            from_incarnation: self.incarnation,
            cluster_id: self.cluster_id,
            is_controller: self.setup.config.quorum.is_controller(),
            to,
            to_incarnation,
            body,
            from_sequence: self.writes.stored,
            to_sequence: self.writes.sequence_of(to),
            disk: self.disk_state(),
            feature_level: FeatureLevel::SUPPORTED,
        };
        match to_incarnation == self.incarnation {
            true => self.looped.push_back(envelope),
            false => self.outputs.push_back(Output::Send(envelope)),
        }
    }

    fn end(&mut self, last: Output) {
        if !std::mem::replace(&mut self.has_ended, true) {
            self.abandon_calls();
            self.outputs.push_back(last);
        }
    }

    fn is_alone(&self) -> bool {
        self.consensus.applied().members().eq([self.member])
    }

    /// Whether this node's `controller.quorum.voters` names the node.
    fn lists(&self, node_id: NodeId) -> bool {
        match &self.setup.config.quorum.voters[..] {
            [] => node_id == self.member.node_id(),
            voters => voters.iter().any(|voter| voter.id == node_id),
        }
    }

    fn now(&self) -> Instant {
        self.origin + Duration::from_millis(self.clock_ms)
    }
}

/// A member and its incarnation.
type Sender = (MemberId, Uuid);
