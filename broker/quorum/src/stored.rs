//! The quorum's persistent state, and the writes that change it. The raft crate's types are converted to these, both on
//! disk and on the wire, so that its protobuf parser never reads outside input.

use std::collections::BTreeSet;

use bytes::Bytes;
use raft::eraftpb::{self, ConfState, EntryType, HardState};
use ringlog_protocol::{BrokerEpoch, Message, NodeId, message, wire_structs};
use uuid::Uuid;

use super::MemberId;

wire_structs! {
    /// Everything that survives a crash.
    pub struct Stored {
        node_id: NodeId,
        /// A random id, chosen when the disk was empty.
        disk: Uuid,
        /// At index 0 until the node has bootstrapped or joined a cluster.
        snapshot: Snapshot,
        /// Those after the snapshot.
        entries: Vec<Entry>,
        hard_state: StoredHardState,
        /// The last broker epoch that ended in a clean shutdown. It has no meaning once there is a later epoch.
        stopped_epoch: BrokerEpoch = BrokerEpoch::NONE,
        /// The number of writes that have led to this state.
        sequence: i64 [0.., tag 0],
        peer_sequences: Vec<PeerSequence> [0.., tag 1],
        /// The journal was found in files that had been copied, and so may be older than the node's last.
        is_copy: bool [0.., tag 2],
        /// This journal replaces one that was lost, and the node still has its partitions.
        has_kept_logs: bool [0.., tag 3],
        /// The cluster that the node belongs to while it has no snapshot, if it has ever been in one.
        cluster_id: Uuid [0.., tag 4],
        /// Topics whose directories may be left over, unless the cluster still has them.
        deleted: Vec<Uuid> [0.., tag 5],
    }

    /// The highest number of stored writes that another member has reported.
    pub struct PeerSequence {
        member: MemberId,
        sequence: i64,
    }

    /// One step from one [`Stored`] to the next. It is stored whole or not at all.
    pub struct Write {
        /// Replaces the snapshot and all entries.
        snapshot: Option<Snapshot>,
        /// They replace any from the first one's index on.
        entries: Vec<Entry>,
        hard_state: Option<StoredHardState>,
        stopped_epoch: BrokerEpoch = BrokerEpoch::NONE,
        peer_sequences: Vec<PeerSequence> [0.., tag 0],
        /// Clears `is_copy` and `has_kept_logs`.
        is_admitted: bool [0.., tag 1],
        /// Replaces everything, since the node has become a new member.
        successor: Option<Stored> [0.., tag 2],
    }

    pub struct Snapshot {
        index: i64,
        term: i64,
        voters: Vec<MemberId>,
        learners: Vec<MemberId>,
        /// The metadata records that build the image.
        records: Bytes,
    }

    pub struct Entry {
        index: i64,
        term: i64,
        /// Whether `data` is a [`MemberChange`] instead of metadata records.
        is_member_change: bool,
        data: Bytes,
    }

    /// Raft's hard state.
    pub struct StoredHardState {
        term: i64,
        vote: MemberId,
        commit: i64,
    }

    /// A change of one member's role. A member that is neither a voter nor a learner is removed.
    pub struct MemberChange {
        member: MemberId,
        is_voter: bool,
        is_learner: bool,
    }
}

message!(Stored, versions 0..=0, flexible 0..);
message!(Write, versions 0..=0, flexible 0..);
message!(MemberChange, versions 0..=0, flexible 0..);

impl Stored {
    /// An empty disk.
    pub fn new(node_id: NodeId, disk: Uuid) -> Self {
        Self { node_id, disk, ..Self::default() }
    }

    pub fn member(&self) -> MemberId {
        MemberId::new(self.node_id, self.disk)
    }

    /// The nodes that vote once all the entries are applied, in order.
    pub fn voters(&self) -> Vec<NodeId> {
        let mut voters = BTreeSet::from_iter(self.snapshot.voters.iter().copied());
        for entry in self.entries.iter().filter(|entry| entry.is_member_change) {
            if let Ok((_, change)) = MemberChange::from_versioned_bytes(&entry.data) {
                voters.remove(&change.member);
                voters.extend(change.is_voter.then_some(change.member));
            }
        }
        voters.into_iter().map(MemberId::node_id).collect()
    }

    /// Every run of encoded metadata records.
    pub(crate) fn records_mut(&mut self) -> impl Iterator<Item = &mut Bytes> {
        records_mut(Some(&mut self.snapshot), &mut self.entries)
    }

    pub fn apply(&mut self, write: Write) {
        if let Some(successor) = write.successor {
            *self = Self { sequence: self.sequence, ..successor };
        }
        self.sequence += 1;
        for peer in write.peer_sequences {
            self.peer_sequences.retain(|earlier| earlier.member != peer.member);
            self.peer_sequences.push(peer);
        }
        if write.is_admitted {
            (self.is_copy, self.has_kept_logs) = (false, false);
        }
        if let Some(snapshot) = write.snapshot {
            self.snapshot = snapshot;
            self.entries.clear();
        }
        if let Some(first) = write.entries.first() {
            self.entries.truncate(self.entries.partition_point(|kept| kept.index < first.index));
            self.entries.extend(write.entries);
        }
        if let Some(hard_state) = write.hard_state {
            self.hard_state = hard_state;
        }
        self.stopped_epoch = self.stopped_epoch.max(write.stopped_epoch);
    }
}

impl Write {
    /// Every run of encoded metadata records.
    pub(crate) fn records_mut(&mut self) -> impl Iterator<Item = &mut Bytes> {
        let inherited = self.successor.iter_mut().flat_map(Stored::records_mut);
        records_mut(self.snapshot.as_mut(), &mut self.entries).chain(inherited)
    }
}

fn records_mut<'a>(
    snapshot: Option<&'a mut Snapshot>,
    entries: &'a mut [Entry],
) -> impl Iterator<Item = &'a mut Bytes> {
    let entries = entries.iter_mut().filter(|entry| !entry.is_member_change);
    snapshot.map(|it| &mut it.records).into_iter().chain(entries.map(|entry| &mut entry.data))
}

impl From<&eraftpb::Entry> for Entry {
    fn from(entry: &eraftpb::Entry) -> Self {
        // Raft puts its own encoding of a change in `data`. Ringlog's is in `context`, and is the only one read.
        let is_member_change = entry.entry_type != EntryType::EntryNormal;
        Self {
            index: entry.index.cast_signed(),
            term: entry.term.cast_signed(),
            is_member_change,
            data: if is_member_change { &entry.context } else { &entry.data }.clone(),
        }
    }
}

impl From<Entry> for eraftpb::Entry {
    fn from(entry: Entry) -> Self {
        let (index, term) = (entry.index.cast_unsigned(), entry.term.cast_unsigned());
        let empty = Self { index, term, ..Self::default() };
        match entry.is_member_change {
            true => Self { entry_type: EntryType::EntryConfChange, context: entry.data, ..empty },
            false => Self { data: entry.data, ..empty },
        }
    }
}

impl Snapshot {
    pub(super) fn members(&self) -> ConfState {
        let ids = |members: &[MemberId]| members.iter().map(|member| member.0).collect();
        ConfState { voters: ids(&self.voters), learners: ids(&self.learners), ..Default::default() }
    }
}

impl From<&eraftpb::Snapshot> for Snapshot {
    fn from(snapshot: &eraftpb::Snapshot) -> Self {
        let members = |ids: &[u64]| ids.iter().copied().map(MemberId).collect();
        let metadata = snapshot.get_metadata();
        Self {
            index: metadata.index.cast_signed(),
            term: metadata.term.cast_signed(),
            voters: members(&metadata.get_conf_state().voters),
            learners: members(&metadata.get_conf_state().learners),
            records: snapshot.data.clone(),
        }
    }
}

impl From<Snapshot> for eraftpb::Snapshot {
    fn from(snapshot: Snapshot) -> Self {
        let mut converted = Self::default();
        let metadata = converted.mut_metadata();
        metadata.index = snapshot.index.cast_unsigned();
        metadata.term = snapshot.term.cast_unsigned();
        metadata.set_conf_state(snapshot.members());
        converted.data = snapshot.records;
        converted
    }
}

impl From<&HardState> for StoredHardState {
    fn from(state: &HardState) -> Self {
        Self {
            term: state.term.cast_signed(),
            vote: MemberId(state.vote),
            commit: state.commit.cast_signed(),
        }
    }
}

impl From<&StoredHardState> for HardState {
    fn from(hard_state: &StoredHardState) -> Self {
        Self {
            term: hard_state.term.cast_unsigned(),
            vote: hard_state.vote.0,
            commit: hard_state.commit.cast_unsigned(),
            ..Self::default()
        }
    }
}
