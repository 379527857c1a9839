//! Finds the cluster, or bootstraps a new one. Only the voter with the lowest id bootstraps, and only when every other
//! voter has reported that it is empty too. So a majority of empty nodes cannot outvote one that has data, and disks
//! need no formatting step.

use std::collections::{BTreeMap, BTreeSet};

use ringlog_metadata::{Image, id_text};
use ringlog_protocol::NodeId;
use tracing::{info, warn};
use uuid::Uuid;

use super::{Output, QuorumNode, Sender};
use crate::message::{Body, Envelope, Position, Probe, ProbeResponse};
use crate::{FatalError, MemberId, Stored};

const PROBE_INTERVAL_MS: u64 = 100;

/// How long a node that could run alone waits to hear whether the voters that it was given are of another cluster.
const CLUSTER_ID_CHECK_MS: u64 = 1000;

/// When a waiting node first says why, and how often afterwards.
const FIRST_WARNING_MS: u64 = 3000;
const WARNING_INTERVAL_MS: u64 = 15_000;

#[derive(Default)]
pub(super) struct Discovery {
    next_probe_ms: u64,
    next_warning_ms: u64,
    /// The voters that have answered since this node started.
    answered: BTreeSet<NodeId>,
    /// Those of them that have no metadata, and the same list of voters.
    empty: BTreeSet<NodeId>,
    has_seen_a_cluster: bool,
    /// The voters that belong to another cluster.
    foreign_voters: BTreeMap<NodeId, Uuid>,
    /// What the active controller had committed at some moment after this start.
    target: Option<Position>,
    /// Whether that controller will make this node a voter.
    pub is_to_vote: bool,
}

impl Discovery {
    pub fn make_due(&mut self) {
        self.next_probe_ms = 0;
    }
}

impl QuorumNode {
    pub(super) fn discover(&mut self) {
        let is_lost = self.consensus.leader().is_none();
        let is_looking = is_lost || !self.lifecycle.has_served();
        if is_looking && self.clock_ms >= self.discovery.next_probe_ms {
            self.discovery.next_probe_ms = self.clock_ms + PROBE_INTERVAL_MS;
            let mut ids = BTreeSet::from_iter(self.other_voters());
            ids.extend(self.leader().filter(|_| !self.consensus.is_leader()));
            ids.into_iter().for_each(|id| self.probe(id));
        }
        if self.should_bootstrap() {
            self.bootstrap();
        }
        if self.discovery.target.is_none() && self.active.is_some() {
            self.discovery.target = Some(self.consensus.committed());
        }
        if !is_looking {
            self.discovery.next_warning_ms = self.clock_ms + FIRST_WARNING_MS;
        } else if self.clock_ms >= FIRST_WARNING_MS && is_lost && self.may_warn() {
            self.explain_the_wait();
        }
    }

    /// Whether the image holds all that was committed when this node started.
    pub(super) fn is_current(&self) -> bool {
        let applied = self.consensus.applied().index.cast_signed();
        self.has_checked_cluster_id()
            && !self.awaits_voters()
            && self.discovery.target.as_ref().is_some_and(|target| applied >= target.index)
    }

    /// Whether a node that could run alone has given the other voters time to report another cluster id.
    pub(super) fn has_checked_cluster_id(&self) -> bool {
        self.consensus.applied().voters().len() > 1
            || self.clock_ms >= CLUSTER_ID_CHECK_MS
            || self.have_all_voters_answered()
    }

    pub(super) fn have_all_voters_answered(&self) -> bool {
        self.other_voters().all(|id| self.discovery.answered.contains(&id))
    }

    pub(super) fn probe(&mut self, node_id: NodeId) {
        self.send(MemberId::any_disk(node_id), Body::Probe(Probe {}));
    }

    pub(super) fn answer_probe(&mut self, sender: Sender) {
        let response = ProbeResponse {
            voters: self.listed_voters(),
            committed: self.active.as_ref().map(|_| self.consensus.committed()),
            end: self.consensus.end(),
        };
        self.reply(sender, Body::ProbeResponse(response));
    }

    pub(super) fn handle_probe_response(
        &mut self,
        from: MemberId,
        cluster_id: Uuid,
        response: ProbeResponse,
    ) {
        let (id, has_same_voters) = (from.node_id(), response.voters == self.listed_voters());
        self.discovery.answered.insert(id);
        self.note_log_of_voter(&response.end);
        if cluster_id.is_nil() && has_same_voters {
            self.discovery.empty.insert(id);
        } else if cluster_id.is_nil() && self.cluster_id.is_nil() && self.may_warn() {
            let voters = &response.voters;
            warn!(
                "controller.quorum.voters differs on node {id}, where it names the nodes {voters:?}"
            );
        }
        // A former leader may lack entries that this node has already applied.
        let committed = response.committed.filter(|found| found.term >= self.consensus.term());
        if committed.is_some() {
            self.discovery.is_to_vote = response.voters.contains(&self.member.node_id());
            self.discovery.target = self.discovery.target.take().or(committed);
            self.note_a_leader();
        }
    }

    /// Messages from another cluster or for another node are dropped. If most of the voters belong to another cluster,
    /// this node is the misconfigured one, and stops.
    pub(super) fn is_of_this_cluster(&mut self, envelope: &Envelope) -> bool {
        let (id, theirs, ours) = (envelope.from.node_id(), envelope.cluster_id, self.cluster_id);
        if envelope.to.node_id() != self.member.node_id() {
            if self.may_warn() {
                let meant = envelope.to.node_id();
                warn!(
                    "controller.quorum.voters on node {id} gives this node's address for node {meant}"
                );
            }
            return false;
        }
        self.discovery.has_seen_a_cluster |= !theirs.is_nil();
        if theirs.is_nil() || ours.is_nil() || theirs == ours {
            self.discovery.foreign_voters.remove(&id);
            return true;
        }
        if matches!(envelope.body, Body::Probe(_)) {
            self.answer_probe((envelope.from, envelope.from_incarnation));
        }
        if self.may_warn() {
            warn!("node {id} belongs to another cluster, {}, and is refused", id_text(theirs));
        }
        // A message that came unasked may be from any process that claims the id.
        if self.lists(id) && matches!(envelope.body, Body::ProbeResponse(_)) {
            self.discovery.foreign_voters.insert(id, theirs);
            let agreeing = self.discovery.foreign_voters.values().filter(|other| **other == theirs);
            if 2 * agreeing.count() > self.setup.config.quorum.voters.len().max(1) {
                let (ours, theirs) = (id_text(ours), id_text(theirs));
                self.end(Output::Fatal(FatalError::OtherCluster { ours, theirs }));
            }
        }
        false
    }

    fn is_new(&self) -> bool {
        self.cluster_id.is_nil() && !self.discovery.has_seen_a_cluster && !self.writes.has_kept_logs
    }

    fn should_bootstrap(&self) -> bool {
        let own = self.member.node_id();
        self.is_new()
            && self.lists(own)
            && self.other_voters().all(|id| id > own && self.discovery.empty.contains(&id))
    }

    fn bootstrap(&mut self) {
        let mut controller = self.new_controller(Image::empty(self.setup.config.clone()));
        self.set_first_feature_level(&mut controller);
        self.cluster_id = controller.image().cluster_id();
        if self.setup.config.quorum.expects_peers() {
            info!("founded the cluster {}", id_text(self.cluster_id));
        }
        let blank = Stored::new(self.member.node_id(), self.disk);
        if let Err(fatal) = self.consensus.bootstrap(blank, controller.image()) {
            self.end(Output::Fatal(fatal));
        }
    }

    fn explain_the_wait(&self) {
        let silent: Vec<_> = (self.setup.config.quorum.voters.iter())
            .filter(|voter| voter.id != self.member.node_id())
            .filter(|voter| {
                let peer = self.peers.get(voter.id);
                !peer.is_some_and(|peer| self.peers.is_alive(peer.member, self.clock_ms))
            })
            .map(ToString::to_string)
            .collect();
        let need = match self.is_new() {
            true => {
                "this node is empty, and a new cluster is founded only once all its voters are running"
            }
            false if self.awaits_voters() => {
                "this node's files are a copy, and only once every voter has answered can it know that they are not old"
            }
            false => {
                "that takes a majority of the voters, with their data. If they have lost it, see `ringlog recover --help`"
            }
        };
        let hint = match self.setup.config.quorum.voters.len() {
            1 => ". A broker that is the only controller needs controller.accept.brokers=true",
            _ => "",
        };
        match silent.is_empty() {
            true => warn!("waiting for an active controller: {need}"),
            false => warn!(
                "waiting for an active controller: {need}. No answer from {}{hint}",
                silent.join(", ")
            ),
        }
    }

    fn may_warn(&mut self) -> bool {
        let is_due = self.clock_ms >= self.discovery.next_warning_ms;
        if is_due {
            self.discovery.next_warning_ms = self.clock_ms + WARNING_INTERVAL_MS;
        }
        is_due
    }

    fn listed_voters(&self) -> Vec<NodeId> {
        self.setup.config.quorum.voters.iter().map(|voter| voter.id).collect()
    }

    pub(super) fn other_voters(&self) -> impl Iterator<Item = NodeId> {
        let ids = self.setup.config.quorum.voters.iter().map(|voter| voter.id);
        ids.filter(|&id| id != self.member.node_id())
    }
}
