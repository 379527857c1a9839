//! The node's lifecycle, as in Kafka's BrokerLifecycleManager: catching up, registering, sending heartbeats, and
//! controlled shutdown. The node reads its own state from the image, so a lost response does no harm.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashSet;
use ringlog_controller::{Heartbeat, Registration};
use ringlog_metadata::{Broker, IsrProposal};
use ringlog_protocol::{BrokerEpoch, Message};
use tracing::warn;
use uuid::Uuid;

use super::forwarding::Caller;
use super::{Output, QuorumNode};
use crate::message::{Body, Call};
use crate::requests::{
    ALTER_PARTITIONS, AlterPartitions, LIFECYCLE, LifecycleRequest, LifecycleResponse,
    encode_request,
};
use crate::{Stored, Write};

/// The heartbeat interval during start-up and shutdown, when each step waits for the next heartbeat.
const EAGER_INTERVAL_MS: u64 = 100;

/// How many heartbeats may be unanswered before the oldest is dropped.
const MAX_OPEN_HEARTBEATS: usize = 64;

/// How long a stopping leader waits for its successor. The others elect one anyway once its connections close.
const LEADER_TRANSFER_MS: u64 = 1000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    CatchingUp,
    /// Waits for [`QuorumNode::open`].
    Current,
    Registering,
    Serving,
    /// Its partitions are getting other leaders.
    Leaving {
        deadline_ms: u64,
    },
    /// The quorum is getting another leader.
    TransferringLeadership {
        deadline_ms: u64,
    },
}

pub(super) struct LifecycleManager {
    phase: Phase,
    pub stopped_epoch: BrokerEpoch,
    /// The broker epoch of which the logs still have every record, or -1 if there is none.
    intact_epoch: BrokerEpoch,
    /// The topics that were deleted before the node caught up.
    pub deleted: HashSet<Uuid>,
    next_call_ms: u64,
    /// The epoch for which a heartbeat was last sent.
    announced_epoch: BrokerEpoch,
    /// When the controller last accepted a registration or a heartbeat.
    accepted_at_ms: u64,
    open_calls: VecDeque<i64>,
    last_error: Option<String>,
}

impl LifecycleManager {
    pub fn new(stored: &Stored) -> Self {
        Self {
            phase: Phase::CatchingUp,
            stopped_epoch: stored.stopped_epoch,
            intact_epoch: BrokerEpoch::NONE,
            deleted: stored.deleted.iter().copied().collect(),
            next_call_ms: 0,
            announced_epoch: BrokerEpoch::NONE,
            accepted_at_ms: 0,
            open_calls: VecDeque::new(),
            last_error: None,
        }
    }

    pub fn is_serving(&self) -> bool {
        self.phase == Phase::Serving
    }

    pub fn has_served(&self) -> bool {
        self.phase >= Phase::Serving
    }

    /// Makes the next heartbeat due at once, for when the controller may be new or may think this node lost.
    pub fn make_due(&mut self) {
        self.next_call_ms = 0;
    }
}

impl QuorumNode {
    /// Answers [`Output::Current`]. Unless the logs are `all_there`, the last shutdown does not count as clean.
    pub fn open(&mut self, all_there: bool) {
        if self.lifecycle.phase == Phase::Current {
            self.lifecycle.phase = Phase::Registering;
            self.lifecycle.intact_epoch =
                if all_there { self.lifecycle.stopped_epoch } else { BrokerEpoch::NONE };
        }
    }

    /// Forwards replicas' proposals to the controller. They may be lost, and their result shows only in the image.
    pub fn alter_partitions(&mut self, proposals: Vec<IsrProposal>) {
        if let (Some(broker), Some(leader)) = (self.registered(), self.consensus.leader()) {
            let request = AlterPartitions { broker_epoch: broker.epoch, proposals };
            self.send(
                leader,
                Body::Call(Call { id: None, command: encode_request(ALTER_PARTITIONS, &request) }),
            );
        }
    }

    /// [`Output::Stopped`] follows, in at most a session's time.
    pub fn begin_shutdown(&mut self) {
        let quorum = &self.setup.config.quorum;
        let deadline_ms = self.clock_ms + quorum.session_timeout_ms;
        match self.lifecycle.phase {
            Phase::Leaving { .. } | Phase::TransferringLeadership { .. } => {}
            Phase::Serving if !self.is_alone() => {
                match quorum.is_broker() && quorum.controlled_shutdown {
                    true => self.lifecycle.phase = Phase::Leaving { deadline_ms },
                    false => self.leave_the_quorum(),
                }
            }
            _ => self.stop(),
        }
        self.lifecycle.make_due();
    }

    /// Whether this broker's session is still valid. An isolated broker is fenced without ever learning of it.
    pub(super) fn has_session(&self) -> bool {
        let silence_ms = self.clock_ms - self.lifecycle.accepted_at_ms;
        self.is_alone() || silence_ms < self.setup.config.quorum.session_timeout_ms
    }

    pub(super) fn advance_lifecycle(&mut self) {
        if let Some(broker) = self.registered() {
            self.lifecycle.intact_epoch = broker.epoch;
        }
        match self.lifecycle.phase {
            Phase::CatchingUp if self.is_current() => {
                self.lifecycle.phase = Phase::Current;
                let image = Arc::new(self.consensus.applied().image.clone());
                let deleted = std::mem::take(&mut self.lifecycle.deleted);
                self.outputs.push_back(Output::Current { image, deleted });
            }
            Phase::CatchingUp | Phase::Current => {}
            Phase::Registering if self.is_admitted() => {
                self.lifecycle.phase = Phase::Serving;
                let image = Arc::new(self.consensus.applied().image.clone());
                self.outputs.push_back(Output::Serving(image));
                self.lifecycle.deleted.clear();
                self.note_admission();
            }
            Phase::Leaving { deadline_ms }
                if self.clock_ms >= deadline_ms || self.lacks_a_majority() =>
            {
                warn!(
                    "stopping without a hand-over: no controller could give this node's partitions other leaders"
                );
                self.leave_the_quorum();
                self.advance_lifecycle();
            }
            Phase::TransferringLeadership { deadline_ms } => {
                let is_waiting = match self.consensus.leader() {
                    Some(leader) if leader == self.member => self.transfer_leadership(),
                    Some(_) => false,
                    // Its vote may be needed.
                    None => {
                        self.consensus.applied().is_voter(self.member) && !self.lacks_a_majority()
                    }
                };
                if !is_waiting || self.clock_ms >= deadline_ms {
                    self.stop();
                }
            }
            Phase::Registering | Phase::Serving | Phase::Leaving { .. } => {
                self.register_or_heartbeat()
            }
        }
    }

    /// The registration of this incarnation, if the image has it.
    fn registered(&self) -> Option<&Broker> {
        let broker = self.consensus.applied().image.broker(self.member.node_id());
        broker.filter(|broker| broker.incarnation == self.incarnation)
    }

    /// A voter also waits until it has been promoted, so that once all nodes serve, any one of them may fail.
    fn is_admitted(&self) -> bool {
        let quorum = &self.setup.config.quorum;
        let awaits_vote = quorum.is_controller()
            && self.discovery.is_to_vote
            && !self.consensus.applied().is_voter(self.member);
        !awaits_vote
            && (!quorum.is_broker() || self.registered().is_some_and(|broker| !broker.fenced))
    }

    fn lacks_a_majority(&self) -> bool {
        let voters = self.consensus.applied().voters();
        let count = voters.len();
        let is_gone = |voter| self.peers.of(voter).is_some_and(|peer| peer.is_lost);
        2 * voters.filter(|&voter| !is_gone(voter)).count() <= count
    }

    /// Registers, or sends a heartbeat, if it is time.
    fn register_or_heartbeat(&mut self) {
        let config = Arc::clone(&self.setup.config);
        let epoch = self.registered().map_or(BrokerEpoch::NONE, |broker| broker.epoch);
        let is_due =
            self.clock_ms >= self.lifecycle.next_call_ms || epoch != self.lifecycle.announced_epoch;
        if !(config.quorum.is_broker() && is_due && self.consensus.leader().is_some()) {
            return;
        }
        let (node_id, image) = (config.node_id, &self.consensus.applied().image);
        let heartbeat = epoch.is_known().then(|| Heartbeat {
            node_id,
            epoch,
            applied: image.version(),
            wants_shutdown: self.lifecycle.phase > Phase::Serving,
            disk: self.disk_state(),
            is_on_probation: self.is_on_probation(),
        });
        let min_isr = config.properties.get("min.insync.replicas").and_then(|it| it.parse().ok());
        let registration = heartbeat.is_none().then(|| Registration {
            node_id,
            incarnation: self.incarnation,
            cluster_id: self.cluster_id,
            directory: self.disk,
            endpoints: self.setup.endpoints.clone(),
            rack: config.rack.clone(),
            min_insync_replicas: min_isr.unwrap_or(1),
            min_insync_replicas_is_unset: min_isr.is_none(),
            previous_epoch: self.lifecycle.intact_epoch,
            has_kept_logs: self.writes.has_kept_logs,
        });
        let interval_ms = match self.lifecycle.phase {
            Phase::Serving => config.quorum.heartbeat_interval_ms,
            _ => config.quorum.heartbeat_interval_ms.min(EAGER_INTERVAL_MS),
        };
        (self.lifecycle.next_call_ms, self.lifecycle.announced_epoch) =
            (self.clock_ms + interval_ms, epoch);
        let request =
            LifecycleRequest { registration, heartbeat, space: self.journal_space.space.clone() };
        let id = self.call(Caller::Lifecycle, encode_request(LIFECYCLE, &request));
        self.lifecycle.open_calls.push_back(id);
        if self.lifecycle.open_calls.len() > MAX_OPEN_HEARTBEATS
            && let Some(oldest) = self.lifecycle.open_calls.pop_front()
        {
            self.close_call(oldest, false);
        }
    }

    /// Drops the heartbeats that still wait for a controller, since they are out of date.
    pub(super) fn restart_heartbeats(&mut self) {
        std::mem::take(&mut self.lifecycle.open_calls)
            .into_iter()
            .for_each(|id| self.close_call(id, false));
        self.lifecycle.make_due();
    }

    /// Takes the answer to a registration or a heartbeat, whose effects the image already shows.
    pub(super) fn handle_lifecycle_response(&mut self, outcome: &[u8]) {
        let Ok(outcome) = LifecycleResponse::read_from(outcome, 0) else { return };
        if outcome.may_stop && matches!(self.lifecycle.phase, Phase::Leaving { .. }) {
            self.leave_the_quorum();
        }
        if outcome.error.is_none() {
            self.lifecycle.accepted_at_ms = self.clock_ms;
        }
        if let Some(error) = &outcome.error
            && outcome.error != self.lifecycle.last_error
        {
            warn!("the controller does not accept this broker yet: {}", error.escape_debug());
        }
        self.lifecycle.last_error = outcome.error;
    }

    fn leave_the_quorum(&mut self) {
        self.lifecycle.phase =
            Phase::TransferringLeadership { deadline_ms: self.clock_ms + LEADER_TRANSFER_MS };
    }

    fn stop(&mut self) {
        let stopped_epoch = self.registered().map_or(BrokerEpoch::NONE, |broker| broker.epoch);
        let peer_sequences = self.writes.peer_sequences();
        self.end(Output::Stopped(Write { stopped_epoch, peer_sequences, ..Default::default() }));
    }
}
