//! Broker registration, heartbeats and fencing, as in Kafka's ClusterControlManager. A broker registers once for each
//! run of its process, and is fenced until it has caught up with the metadata. It is fenced again when its session
//! expires, or at the end of a controlled shutdown.

use std::time::Instant;

use ringlog_common::safeguard::Safeguard;
use ringlog_datadir::DiskState;
use ringlog_metadata::records::{Record, RemoveBrokerRecord};
use ringlog_metadata::{Broker, Endpoint, NO_LEADER, PartitionState};
use ringlog_protocol::{BrokerEpoch, NodeId, wire_structs};
use uuid::Uuid;

use super::Controller;
use crate::ControllerError;

/// Every node holds every broker in memory, and every Metadata response lists them.
const MAX_BROKERS: usize = 4096;

wire_structs! {
    pub struct Registration {
        node_id: NodeId,
        incarnation: Uuid,
        /// Nil if the node has never been in a cluster.
        cluster_id: Uuid,
        directory: Uuid,
        endpoints: Vec<Endpoint>,
        rack: Option<String>,
        min_insync_replicas: i32 = 1,
        /// The broker's previous epoch, if it is sure to have lost nothing that it wrote in that epoch.
        previous_epoch: BrokerEpoch = BrokerEpoch::NONE,
        /// The node has kept its logs, although `directory` is new.
        has_kept_logs: bool [0.., tag 0],
        /// Its file has no `min.insync.replicas`, so each topic's own default holds.
        min_insync_replicas_is_unset: bool [0.., tag 7],
    }

    pub struct Heartbeat {
        node_id: NodeId,
        epoch: BrokerEpoch,
        /// The version of the image that the node has.
        applied: i64,
        wants_shutdown: bool,
        disk: DiskState [0.., tag 0],
        /// The node's disk stopped recently. If it was fenced for that, it must stay fenced for now.
        is_on_probation: bool [0.., tag 1],
    }

    /// The answer to a heartbeat.
    pub struct HeartbeatOutcome {
        fenced: bool,
        may_stop: bool,
    }
}

impl Controller {
    /// Returns the broker's epoch, which is the same however often one incarnation asks.
    pub fn register(
        &mut self,
        request: &Registration,
        now: Instant,
    ) -> Result<BrokerEpoch, ControllerError> {
        self.set_clock(now);
        let id = request.node_id;
        let known = self.image.broker(id).cloned();
        self.check_registration(request, known.as_ref())?;
        if let Some(known) = known.as_ref().filter(|known| known.incarnation == request.incarnation)
        {
            self.sessions.renew(id, self.age).is_connected = true;
            return Ok(known.epoch);
        }
        if self.image.brokers().all(|broker| self.is_alone(broker.id)) {
            self.start_all_sessions();
        }

        let (epoch, is_alone) = (BrokerEpoch(self.image.version() + 1), self.is_alone(id));
        let min_isr_before = self.image.default_min_isr();
        self.emit(Record::Broker(Broker {
            id,
            epoch,
            incarnation: request.incarnation,
            directory: request.directory,
            endpoints: request.endpoints.clone(),
            rack: request.rack.clone(),
            min_insync_replicas: request.min_insync_replicas.max(1),
            fenced: !is_alone,
            shutting_down: false,
            disk: DiskState::Healthy,
            min_insync_replicas_is_unset: request.min_insync_replicas_is_unset,
        }));
        self.sessions.end(id);
        self.sessions.renew(id, self.age).is_connected = true;
        let has_kept_logs = request.has_kept_logs && Safeguard::KeepLogsWithoutJournal.is_enabled();
        match known {
            // No other node can have more records, so even an unclean restart leaves it the leader.
            _ if is_alone => self.elect_where_leaderless(),
            None => self.add_missing_replicas_on(id),
            Some(known)
                if known.epoch == request.previous_epoch
                    && known.directory == request.directory =>
            {
                self.change_all_on(id, PartitionState::move_to_eligible)
            }
            Some(_) if !Safeguard::DistrustUncleanRestart.is_enabled() => {
                self.change_all_on(id, PartitionState::move_to_eligible)
            }
            Some(known) if known.directory == request.directory || has_kept_logs => {
                self.change_all_on(id, PartitionState::move_to_last_known)
            }
            Some(_) => self.change_all_on(id, PartitionState::clear_eligibility),
        }
        self.follow_default_min_isr(min_isr_before);
        Ok(epoch)
    }

    pub fn heartbeat(
        &mut self,
        heartbeat: &Heartbeat,
        now: Instant,
    ) -> Result<HeartbeatOutcome, ControllerError> {
        self.set_clock(now);
        let broker = self.incarnation(heartbeat.node_id, heartbeat.epoch)?;
        let (id, mut fenced) = (broker.id, broker.fenced);
        let is_leaving = heartbeat.wants_shutdown || broker.shutting_down;
        let session = self.sessions.renew(id, self.age);
        session.is_connected = true;
        session.applied = session.applied.max(heartbeat.applied);
        if is_leaving {
            return Ok(self.shut_down(id));
        }
        if self.update_disk_state(heartbeat) {
            fenced = self.image.broker(id).is_some_and(|broker| broker.fenced);
        } else if fenced && heartbeat.applied >= heartbeat.epoch.0 {
            fenced = false;
            self.change_broker(id, |broker| broker.fenced = false);
            let is_leaderless =
                |&key: &_| self.image.partition(key).is_some_and(|it| it.leader == NO_LEADER);
            self.change_all(self.image.partitions_on(id).filter(is_leaderless).collect(), |_| {});
        }
        Ok(HeartbeatOutcome { fenced, may_stop: false })
    }

    /// Takes a hint that a broker has died. It is then fenced sooner, unless it sends another heartbeat.
    pub fn connection_lost(&mut self, id: NodeId, now: Instant) {
        self.set_clock(now);
        self.sessions.shorten(id, self.age);
    }

    /// Forgets a broker that is gone for good. Partitions keep it among their replicas, but no longer wait for it.
    pub fn unregister(&mut self, id: NodeId) -> Result<(), ControllerError> {
        if !self.image.broker(id).ok_or(ControllerError::UnknownNode(id))?.fenced {
            return Err(ControllerError::Request(format!("node {id} is running; stop it first")));
        }
        let min_isr_before = self.image.default_min_isr();
        self.emit(Record::RemoveBroker(RemoveBrokerRecord { id }));
        self.sessions.end(id);
        self.change_all_on(id, PartitionState::clear_eligibility);
        self.follow_default_min_isr(min_isr_before);
        Ok(())
    }

    /// The broker, if `epoch` is that of its latest registration.
    pub(super) fn incarnation(
        &self,
        id: NodeId,
        epoch: BrokerEpoch,
    ) -> Result<&Broker, ControllerError> {
        let broker = self.image.broker(id).ok_or(ControllerError::UnknownNode(id))?;
        if broker.epoch == epoch { Ok(broker) } else { Err(ControllerError::StaleNode(id)) }
    }

    pub(super) fn start_all_sessions(&mut self) {
        for broker in self.image.brokers().filter(|broker| !broker.fenced) {
            self.sessions.renew(broker.id, self.age);
        }
    }

    /// Fences all expired brokers before electing any leader, so that none of them is elected.
    pub(super) fn fence_expired_brokers(&mut self) {
        let expired = self.image.brokers().filter(|broker| {
            !broker.fenced
                && self.sessions.live(broker.id, self.age).is_none()
                && !self.is_alone(broker.id)
        });
        let expired: Vec<_> = expired.map(|broker| broker.id).collect();
        expired.iter().for_each(|&id| self.change_broker(id, |broker| broker.fenced = true));
        for &id in &expired {
            self.change_all_on(id, |partition, _| {
                expired.iter().for_each(|&id| partition.move_to_eligible(id));
            });
        }
    }

    fn check_registration(
        &self,
        request: &Registration,
        known: Option<&Broker>,
    ) -> Result<(), ControllerError> {
        let (id, ours) = (request.node_id, self.image.cluster_id());
        if !request.cluster_id.is_nil() && request.cluster_id != ours {
            return Err(ControllerError::OtherCluster { id, theirs: request.cluster_id, ours });
        }
        let Some(known) = known else {
            return match id.is_known() && self.image.brokers().count() < MAX_BROKERS {
                true => Ok(()),
                false => Err(ControllerError::Request(format!(
                    "node {id} cannot join: ids start at 0, and a cluster has at most {MAX_BROKERS} brokers"
                ))),
            };
        };
        // A session without a connection does not delay the node's own restart. It does delay a node with another
        // directory, whose registration would remove the broker from every ISR.
        let has_stopped = known.fenced && known.shutting_down;
        let is_taken = self.sessions.live(id, self.age).is_some_and(|session| {
            !has_stopped && (session.is_connected || known.directory != request.directory)
        });
        if is_taken && known.incarnation != request.incarnation {
            let address = known.endpoints.first().map(Endpoint::address).unwrap_or_default();
            return Err(ControllerError::DuplicateNode { id, address });
        }
        Ok(())
    }

    /// Takes one step of a controlled shutdown. The broker's leaderships are transferred, and it may stop once the
    /// other brokers know, so that none sends a client back to it. Until then it leads the partitions that have no
    /// other in-sync replica.
    fn shut_down(&mut self, id: NodeId) -> HeartbeatOutcome {
        if self.is_alone(id) {
            return HeartbeatOutcome { fenced: false, may_stop: true };
        }
        self.change_broker(id, |broker| broker.shutting_down = true);
        let session = self.sessions.renew(id, self.age);
        if session.handover.is_none() {
            let deadline = self.age + self.config.session_timeout / 2;
            let may_wait = self.age < *session.catch_up_deadline.get_or_insert(deadline);
            self.change_all_on(id, |partition, id| match partition.isr == [id] {
                true => {}
                false if may_wait && partition.leader == id => partition.start_leader_transfer(),
                false => partition.move_to_eligible(id),
            });
            let is_handing_over =
                |it: &PartitionState| it.leader == id && it.successor != NO_LEADER;
            if self
                .image
                .partitions_on(id)
                .filter_map(|key| self.image.partition(key))
                .any(is_handing_over)
            {
                return HeartbeatOutcome { fenced: false, may_stop: false };
            }
        }
        let handover = (self.image.version(), self.age + self.config.session_timeout);
        let (version, deadline) =
            *self.sessions.renew(id, self.age).handover.get_or_insert(handover);
        let is_known = self.image.brokers().filter(|other| other.is_active()).all(|other| {
            self.sessions.live(other.id, self.age).is_none_or(|session| session.applied >= version)
        });
        let is_fenced = self.image.broker(id).is_none_or(|broker| broker.fenced);
        let may_stop = is_fenced || is_known || self.age >= deadline;
        if may_stop && !is_fenced {
            self.change_broker(id, |broker| broker.fenced = true);
            self.change_all_on(id, PartitionState::move_to_eligible);
        }
        HeartbeatOutcome { fenced: may_stop, may_stop }
    }

    /// Whether this node is the whole cluster, with nobody to take over from it.
    fn is_alone(&self, id: NodeId) -> bool {
        self.config.voters <= 1
            && id == self.image.node().node_id
            && self.image.brokers().all(|broker| broker.id == id)
    }

    pub(super) fn change_broker(&mut self, id: NodeId, change: impl FnOnce(&mut Broker)) {
        let mut broker = self.image.broker(id).expect("it was looked up before").clone();
        change(&mut broker);
        if self.image.broker(id) != Some(&broker) {
            self.emit(Record::Broker(broker));
        }
    }
}
