//! Runs the controller while this node is the Raft leader. The controller's image is ahead of the committed log, so
//! that each decision sees the earlier ones. It is discarded, with any uncommitted decisions, when the leadership ends.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use ringlog_common::log_limited;
use ringlog_controller::{CommandHandler, Controller, ControllerConfig, EncodedCommand};
use ringlog_datadir::DiskSpace;
use ringlog_metadata::records::Record;
use ringlog_metadata::{Image, records};
use ringlog_protocol::{Message, NodeId};

use super::{QuorumNode, Sender};
use crate::MemberId;
use crate::message::{Answer, Body, Call, Position};
use crate::requests::{
    ALTER_PARTITIONS, AllocateProducerIds, AlterPartitions, DESCRIBE, LIFECYCLE, LifecycleRequest,
    LifecycleResponse, MemberDescription, QuorumDescription, encode,
};

/// Beyond this many entries in flight, callers wait their turn.
const MAX_UNAPPLIED_ENTRIES: i64 = 16_384;

/// The most that one request may add to the log. It holds up every other while it is sent and stored.
const MAX_COMMAND_BYTES: u64 = 128 << 20;

/// An upper estimate of what an entry takes on disk besides its records.
const ENTRY_OVERHEAD_BYTES: u64 = 256;

/// The space that the metadata log has left. Raft cannot withdraw an entry, so space is checked beforehand.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JournalSpace {
    /// The space for records that add partitions.
    pub growth_bytes: u64,
    /// The space for all other records. They may use the reserve, since they are how a full disk is emptied.
    pub any_bytes: u64,
    /// Why writes are failing, if they are.
    pub failure: Option<String>,
    /// What the data directories have for new partitions.
    pub space: DiskSpace,
}

impl JournalSpace {
    pub fn unlimited() -> Self {
        Self {
            growth_bytes: u64::MAX,
            any_bytes: u64::MAX,
            failure: None,
            space: DiskSpace::default(),
        }
    }

    fn take(&mut self, records: &[Record], bytes: u64) -> Result<(), String> {
        let grows = records.iter().any(Record::adds_partitions);
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        } else if bytes > MAX_COMMAND_BYTES {
            return Err(format!(
                "one request may change at most {MAX_COMMAND_BYTES} bytes of metadata"
            ));
        } else if bytes > if grows { self.growth_bytes } else { self.any_bytes } {
            return Err("no space is left on the active controller's disk".to_owned());
        }
        self.growth_bytes = self.growth_bytes.saturating_sub(bytes);
        self.any_bytes -= bytes;
        Ok(())
    }
}

pub(super) struct ActiveController {
    pub controller: Controller,
    term: i64,
    pub since_ms: u64,
    /// When each member last had all that was committed.
    caught_up_ms: BTreeMap<MemberId, u64>,
    /// The free space that each broker last reported.
    spaces: BTreeMap<NodeId, DiskSpace>,
}

impl QuorumNode {
    pub(crate) fn set_journal_space(&mut self, journal_space: JournalSpace) {
        self.journal_space = journal_space;
    }

    pub(super) fn update_active_controller(&mut self) {
        let (term, is_established) = (self.consensus.term(), self.consensus.is_established());
        self.active.take_if(|active| !is_established || active.term != term);
        if self.active.is_none() && is_established && !self.consensus.is_transferring_leadership() {
            let mut controller = self.new_controller(self.consensus.applied().image.clone());
            for peer in self.peers.iter().filter(|peer| peer.is_lost) {
                controller.connection_lost(peer.member.node_id(), self.now());
            }
            let (since_ms, caught_up_ms) = (self.clock_ms, BTreeMap::new());
            self.active = Some(ActiveController {
                controller,
                term,
                since_ms,
                caught_up_ms,
                spaces: BTreeMap::new(),
            });
            self.update_feature_level();
            self.propose_decisions();
        }
        if self.can_decide() {
            self.update_members();
        }
    }

    pub(super) fn new_controller(&mut self, image: Image) -> Controller {
        let quorum = &self.setup.config.quorum;
        let config = ControllerConfig {
            session_timeout: Duration::from_millis(quorum.session_timeout_ms),
            voters: quorum.voters.len().max(1),
        };
        let mut controller = Controller::new(image, config, self.random.u64(..));
        controller.activate(self.now());
        controller
    }

    pub(super) fn can_decide(&self) -> bool {
        let unapplied = self.consensus.end().index - self.consensus.applied().index.cast_signed();
        self.active.as_ref().is_some_and(|active| active.term == self.consensus.term())
            && self.consensus.is_leader()
            && !self.consensus.is_transferring_leadership()
            && unapplied < MAX_UNAPPLIED_ENTRIES
    }

    pub(super) fn tick_controller(&mut self) {
        let (now, can_decide) = (self.now(), self.can_decide());
        let Some(active) = self.active.as_mut().filter(|_| can_decide) else { return };
        let committed = self.consensus.committed().index;
        let members = self.consensus.applied().members();
        for member in members.filter(|&member| self.consensus.stored_by(member) >= committed) {
            let heard_ms = self.peers.of(member).map_or(self.clock_ms, |peer| peer.heard_ms);
            active.caught_up_ms.insert(member, heard_ms);
        }
        active.controller.tick(now);
        self.update_feature_level();
        self.propose_decisions();
    }

    /// Proposes records that the cluster cannot do without, and so does not check for space.
    fn propose_decisions(&mut self) {
        let records = self.controller().take_records();
        if !records.is_empty() {
            self.consensus.propose(records::encode(&records));
        }
    }

    fn controller(&mut self) -> &mut Controller {
        &mut self.active.as_mut().expect("this node is the active controller").controller
    }

    pub(super) fn serve(&mut self, sender: Sender, call: Call) {
        let outcome = self.can_decide().then(|| self.decide(sender.0, &call.command));
        let Some(id) = call.id else { return };
        let answer = match outcome {
            None => Answer { id, ..Default::default() },
            Some(Ok(outcome)) => {
                Answer { id, decided: Some(self.consensus.end()), outcome, storage_error: None }
            }
            Some(Err(error)) => {
                // It depends on no entry, and with a failing disk none would be applied.
                let decided = Some(Position::default());
                Answer { id, decided, outcome: Bytes::new(), storage_error: Some(error) }
            }
        };
        self.reply(sender, Body::Answer(answer));
    }

    fn decide(&mut self, from: MemberId, command: &EncodedCommand) -> Result<Bytes, String> {
        let unreadable = |_| unknown(command);
        let outcome = match command.kind {
            LIFECYCLE => {
                let request = LifecycleRequest::read_from(&command.body, command.version)
                    .map_err(unreadable)?;
                encode(&self.handle_lifecycle_request(from.node_id(), request))
            }
            ALTER_PARTITIONS => {
                let AlterPartitions { broker_epoch, proposals } =
                    Message::read_from(&command.body, command.version).map_err(unreadable)?;
                self.controller().alter_partitions(from.node_id(), broker_epoch, proposals);
                Bytes::new()
            }
            DESCRIBE => encode(&self.describe()),
            _ => return self.run_command(command),
        };
        self.propose_decisions();
        Ok(outcome)
    }

    /// If there is no space for its records, only this command is refused.
    fn run_command(&mut self, command: &EncodedCommand) -> Result<Bytes, String> {
        const OWN: &[CommandHandler] = &[CommandHandler::of::<AllocateProducerIds>()];
        let mut rules = OWN.iter().chain(self.setup.rules);
        let ActiveController { controller, spaces, .. } =
            self.active.as_mut().expect("this node is the active controller");
        spaces.insert(self.member.node_id(), self.journal_space.space.clone());
        let before = controller.image().clone();
        let outcome = rules
            .find_map(|rule| rule.apply(controller, command))
            .ok_or_else(|| unknown(command))?;
        let space =
            controller.check_new_partitions(|id| spaces.get(&id).cloned().unwrap_or_default());
        let records = controller.take_records();
        if !records.is_empty() {
            let bytes = records::encode(&records);
            let journal_space = space.and_then(|()| {
                self.journal_space.take(&records, bytes.len() as u64 + ENTRY_OVERHEAD_BYTES)
            });
            journal_space.inspect_err(|_| self.controller().revert_to(before))?;
            self.consensus.propose(bytes);
        }
        Ok(outcome)
    }

    fn handle_lifecycle_request(
        &mut self,
        node_id: NodeId,
        request: LifecycleRequest,
    ) -> LifecycleResponse {
        let (now, is_stopped) = (self.now(), self.disk_state().stops_service());
        let is_supported = self.check_feature_level(node_id);
        let ActiveController { controller, spaces, .. } =
            self.active.as_mut().expect("this node is the active controller");
        spaces.insert(node_id, request.space);
        let may_stop = match (request.registration, request.heartbeat) {
            (Some(registration), _) => {
                is_supported.and_then(|()| controller.register(&registration, now)).map(|_| false)
            }
            (_, Some(mut heartbeat)) => {
                // No voter with a better disk has taken over, so the disks have stopped together, as on a shared
                // volume. Fencing a broker now would only take effect after its disk has recovered.
                if is_stopped && let Some(known) = controller.image().broker(node_id) {
                    heartbeat.disk = known.disk;
                }
                controller.heartbeat(&heartbeat, now).map(|found| found.may_stop)
            }
            _ => Ok(false),
        };
        match may_stop {
            Ok(may_stop) => LifecycleResponse { error: None, may_stop },
            Err(error) => LifecycleResponse { error: Some(error.to_string()), may_stop: false },
        }
    }

    fn describe(&self) -> QuorumDescription {
        let (applied, active) = (self.consensus.applied(), self.active.as_ref());
        let describe = |member: MemberId| {
            let ago = |then_ms: Option<u64>| match member == self.member {
                true => 0,
                false => then_ms.map_or(-1, |then_ms| (self.clock_ms - then_ms).cast_signed()),
            };
            let registered = applied.image.broker(member.node_id()).map(|broker| broker.directory);
            let mut disks = registered.into_iter().chain([self.disk]);
            MemberDescription {
                node_id: member.node_id(),
                disk: disks
                    .find(|&disk| MemberId::new(member.node_id(), disk) == member)
                    .unwrap_or_default(),
                is_voter: applied.is_voter(member),
                stored: self.consensus.stored_by(member),
                heard_ms_ago: ago(self.peers.of(member).map(|peer| peer.heard_ms)),
                caught_up_ms_ago: ago(
                    active.and_then(|active| active.caught_up_ms.get(&member).copied())
                ),
            }
        };
        let mut members: Vec<_> = applied.members().map(describe).collect();
        members.sort_by_key(|member| member.node_id);
        QuorumDescription {
            leader_id: self.member.node_id(),
            term: self.consensus.term(),
            committed: self.consensus.committed().index,
            members,
        }
    }
}

fn unknown(command: &EncodedCommand) -> String {
    let EncodedCommand { kind, version, .. } = command;
    log_limited!(warn, "cannot read a forwarded request of kind {kind} and version {version}");
    "the active controller cannot read this request, perhaps because it runs an older Ringlog"
        .to_owned()
}
