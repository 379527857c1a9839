//! The raft crate's view of the metadata log: the recent entries in memory, and the state built by the applied ones,
//! from which snapshots are made on demand.

use std::collections::VecDeque;
use std::sync::Arc;

use raft::eraftpb::{self, ConfState, Entry, HardState};
use raft::{GetEntriesContext, RaftState, StorageError};
use ringlog_config::BrokerConfig;
use ringlog_metadata::{Image, records};

use super::stored::Snapshot;
use super::{FatalError, MemberId};

/// The result of all entries up to `index`.
pub(super) struct Applied {
    pub index: u64,
    pub term: u64,
    pub members: ConfState,
    pub image: Image,
}

impl Applied {
    pub fn restore(config: &Arc<BrokerConfig>, snapshot: &Snapshot) -> Result<Self, FatalError> {
        let mut image = Image::empty(Arc::clone(config));
        for record in records::decode(&snapshot.records).map_err(FatalError::unreadable)? {
            image.apply(&record).map_err(FatalError::unreadable)?;
        }
        let (index, term) = (snapshot.index.cast_unsigned(), snapshot.term.cast_unsigned());
        Ok(Self { index, term, members: snapshot.members(), image })
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot {
            index: self.index.cast_signed(),
            term: self.term.cast_signed(),
            voters: self.voters().collect(),
            learners: self.learners().collect(),
            records: records::encode(&self.image.snapshot()).into(),
        }
    }

    pub fn voters(&self) -> impl ExactSizeIterator<Item = MemberId> {
        self.members.voters.iter().copied().map(MemberId)
    }

    pub fn learners(&self) -> impl Iterator<Item = MemberId> {
        self.members.learners.iter().copied().map(MemberId)
    }

    pub fn members(&self) -> impl Iterator<Item = MemberId> {
        self.voters().chain(self.learners())
    }

    pub fn is_voter(&self, member: MemberId) -> bool {
        self.members.voters.contains(&member.0)
    }

    pub fn is_member(&self, member: MemberId) -> bool {
        self.members().any(|other| other == member)
    }
}

pub(super) struct Log {
    pub applied: Applied,
    initial_state: HardState,
    /// The index and term of the entry before the first that is kept.
    base: (u64, u64),
    entries: VecDeque<Entry>,
}

impl Log {
    pub fn new(applied: Applied, initial_state: HardState, entries: VecDeque<Entry>) -> Self {
        Self { base: (applied.index, applied.term), applied, initial_state, entries }
    }

    /// Replaces any entries from the first one's index on.
    pub fn append(&mut self, entries: Vec<Entry>) {
        if let Some(first) = entries.first() {
            self.entries.truncate(self.position(first.index));
            self.entries.extend(entries);
        }
    }

    /// Drops every entry, for a snapshot that `applied` will follow once it is stored.
    pub fn restart_after(&mut self, index: u64, term: u64) {
        self.base = (index, term);
        self.entries.clear();
    }

    pub fn forget_through(&mut self, index: u64) {
        while self.base.0 < index {
            let entry = self.entries.pop_front().expect("only applied entries are forgotten");
            self.base = (entry.index, entry.term);
        }
    }

    /// `None` while a snapshot is on its way to the disk.
    pub fn unapplied(&self) -> Option<impl Iterator<Item = &Entry>> {
        (self.applied.index >= self.base.0)
            .then(|| self.entries.range(self.position(self.applied.index + 1)..))
    }

    fn position(&self, index: u64) -> usize {
        (index - self.base.0 - 1) as usize
    }
}

impl raft::Storage for Log {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(RaftState::new(self.initial_state.clone(), self.applied.members.clone()))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_bytes: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        if low <= self.base.0 {
            return Err(StorageError::Compacted.into());
        }
        let (max_bytes, mut bytes) = (max_bytes.into().unwrap_or(u64::MAX), 0);
        let wanted = self.entries.range(self.position(low)..self.position(high));
        let fitting = wanted.take_while(|entry| {
            bytes += entry.data.len() as u64;
            entry.index == low || bytes <= max_bytes
        });
        Ok(fitting.cloned().collect())
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        match self.base {
            (base, term) if index == base => Ok(term),
            (base, _) if index < base => Err(StorageError::Compacted.into()),
            _ => Ok(self.entries.get(self.position(index)).ok_or(StorageError::Unavailable)?.term),
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.base.0 + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.base.0 + self.entries.len() as u64)
    }

    fn snapshot(&self, _at_least: u64, _to: u64) -> raft::Result<eraftpb::Snapshot> {
        Ok(self.applied.snapshot().into())
    }
}
