//! The partitions that a consumer reads, where it stands in each, and what has been fetched but
//! not yet handed out. No I/O: the lookup task and the fetchers feed it, and `poll` drains it.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::rc::Rc;

use bytes::{Buf, Bytes};
use ringlog_protocol::Offset;
use ringlog_protocol::batch::{Batch, BatchError, Scratch, batches};

use super::aborted::AbortedTransactions;
use super::records::{ParsedBatch, Records};
use crate::config::OffsetReset;
use crate::error::{Error, Result};
use crate::group::Offsets;
use crate::net::Address;
use crate::{ConsumerConfig, Position, TopicPartition};

/// A poll stops gathering batches at this many decompressed bytes, however few records they hold.
const MAX_POLL_BYTES: usize = 64 << 20;

/// A consumer's position in a partition, or why it has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FetchState {
    /// At the group's committed offset, which is not known yet.
    Committed,
    /// At a position whose offset is not known yet.
    Seeking(Position),
    /// The next offset to hand out, and the next to fetch.
    At { position: i64, fetch_offset: i64 },
    /// No position, since `auto.offset.reset` is `none`. It has the offset that was out of range, if there was one.
    NoOffset(Option<i64>),
}

pub struct Partition {
    pub fetch_state: FetchState,
    pub leader: Option<Address>,
    pub high_watermark: Option<i64>,
    /// How far the isolation level let the last fetch read.
    pub readable_end: Option<i64>,
    /// The leader epoch of the batch that ends at the fetch offset, if that has been seen.
    pub last_epoch: Option<i32>,
    /// The assignment's version at the last seek or reset.
    repositioned_at: Version,
}

impl Partition {
    pub fn is_led_by(&self, address: &Address) -> bool {
        self.leader.as_ref() == Some(address)
    }
}

/// Counts seeks and resets, so that the response to a request from before one is recognised.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(u64);

/// One partition's part of a fetch response.
struct CompletedFetch {
    partition: TopicPartition,
    requested_at: Version,
    /// Batches that have not been parsed.
    bytes: Bytes,
    aborted: AbortedTransactions,
    /// A batch of which so many records have been handed out.
    begun: Option<(Rc<ParsedBatch>, usize)>,
    /// Lives as long as any part of the response does, which tells its fetcher when to go on.
    _response: Rc<()>,
}

pub struct Assignment {
    config: Rc<ConsumerConfig>,
    pub partitions: BTreeMap<TopicPartition, Partition>,
    pub version: Version,
    fetched: VecDeque<CompletedFetch>,
    /// Partitions that cannot go on until they are told to seek.
    failed: BTreeMap<TopicPartition, Error>,
    scratch: Scratch,
}

impl Assignment {
    pub fn new(config: Rc<ConsumerConfig>) -> Self {
        Self {
            config,
            partitions: BTreeMap::new(),
            version: Version::default(),
            fetched: VecDeque::new(),
            failed: BTreeMap::new(),
            scratch: Scratch::new(),
        }
    }

    /// Partitions that were assigned before keep their positions.
    pub fn assign(&mut self, partitions: impl IntoIterator<Item = TopicPartition>) {
        let mut previous = mem::take(&mut self.partitions);
        for name in partitions {
            if let Some(kept) = previous.remove(&name) {
                self.partitions.insert(name, kept);
            } else if !self.partitions.contains_key(&name) {
                self.version.0 += 1;
                let (fetch_state, repositioned_at) = (FetchState::Committed, self.version);
                let partition = Partition {
                    fetch_state,
                    leader: None,
                    high_watermark: None,
                    readable_end: None,
                    last_epoch: None,
                    repositioned_at,
                };
                self.partitions.insert(name.clone(), partition);
                if self.config.group_id.is_none() {
                    self.reset(&name);
                }
            }
        }
        self.failed.retain(|name, _| self.partitions.contains_key(name));
        self.fetched.retain(|fetched| self.partitions.contains_key(&fetched.partition));
    }

    pub fn get(&self, name: &TopicPartition) -> Result<&Partition> {
        let missing = || Error::Usage(format!("{name} is not assigned to this consumer"));
        self.partitions.get(name).ok_or_else(missing)
    }

    /// The partition, unless it was dropped or repositioned since `version`.
    pub fn unchanged_since(
        &mut self,
        name: &TopicPartition,
        version: Version,
    ) -> Option<&mut Partition> {
        self.partitions.get_mut(name).filter(|partition| partition.repositioned_at <= version)
    }

    pub fn seek(&mut self, name: &TopicPartition, to: Position) -> Result<()> {
        self.get(name)?;
        match to {
            Position::Offset(..0) | Position::Timestamp(..0) => {
                return Err(Error::Usage(format!("cannot seek to {to:?}, which is negative")));
            }
            Position::Offset(offset) => self.reposition(name, FetchState::at(offset)),
            _ => self.reposition(name, FetchState::Seeking(to)),
        }
        Ok(())
    }

    /// Applies `auto.offset.reset`.
    pub fn reset(&mut self, name: &TopicPartition) {
        match self.config.offset_reset {
            OffsetReset::Earliest => {
                self.reposition(name, FetchState::Seeking(Position::Beginning))
            }
            OffsetReset::Latest => self.reposition(name, FetchState::Seeking(Position::End)),
            OffsetReset::Fail => {
                let lost = self.partitions.get(name).and_then(|it| it.fetch_state.position());
                self.reposition(name, FetchState::NoOffset(lost));
                self.failed.insert(name.clone(), Error::NoOffset(name.clone()));
            }
        }
    }

    fn reposition(&mut self, name: &TopicPartition, fetch_state: FetchState) {
        if let Some(partition) = self.partitions.get_mut(name) {
            self.version.0 += 1;
            (partition.fetch_state, partition.repositioned_at) = (fetch_state, self.version);
            partition.last_epoch = None;
            self.failed.remove(name);
        }
    }

    /// The partition's log has been truncated to `end_offset`, so what was fetched beyond that is another history's.
    pub fn truncate(&mut self, name: &TopicPartition, end_offset: i64) {
        let Some(position) = self.partitions.get(name).and_then(|it| it.fetch_state.position())
        else {
            return;
        };
        if position <= end_offset {
            self.reposition(name, FetchState::at(position));
        } else if self.config.offset_reset == OffsetReset::Fail {
            self.reset(name);
        } else {
            tracing::warn!(
                "{name} has lost the records that were read from offset {end_offset} on, so it is read again from there"
            );
            self.reposition(name, FetchState::at(end_offset));
        }
    }

    /// The offset to fetch from, if the partition is ready for that.
    pub fn fetch_offset(&self, name: &TopicPartition, partition: &Partition) -> Option<i64> {
        let FetchState::At { fetch_offset, .. } = partition.fetch_state else { return None };
        (!self.failed.contains_key(name)).then_some(fetch_offset)
    }

    /// The positions that are known.
    pub fn positions(&self) -> Offsets {
        let known = self.partitions.iter();
        known.filter_map(|(name, p)| Some((name.clone(), p.fetch_state.position()?))).collect()
    }

    /// Takes in fetched batches. Only their headers are read here, to learn where to fetch next.
    pub fn store(
        &mut self,
        name: TopicPartition,
        requested_at: Version,
        bytes: Bytes,
        aborted: AbortedTransactions,
        token: &Rc<()>,
    ) {
        let Some(partition) = self.unchanged_since(&name, requested_at) else { return };
        let FetchState::At { fetch_offset, .. } = &mut partition.fetch_state else { return };
        let mut holds_any = false;
        for batch in batches(&bytes) {
            holds_any = true;
            if let Ok(batch) = batch {
                *fetch_offset = batch.header().next_offset().max(Offset(*fetch_offset)).0;
                partition.last_epoch = Some(batch.header().partition_leader_epoch().0);
            }
        }
        if holds_any {
            let _response = token.clone();
            self.fetched.push_back(CompletedFetch {
                partition: name,
                requested_at,
                bytes,
                aborted,
                begun: None,
                _response,
            });
        }
    }

    /// Hands out up to `max.poll.records` records, and moves the positions past them. The records
    /// in front of a damaged batch come first, and its error with the next call.
    pub fn take(&mut self) -> Result<Records> {
        if let Some(failure) = self.failed.values().next() {
            return Err(failure.clone());
        }
        let mut records = Records::default();
        let mut parsed_bytes = 0;
        while records.len() < self.config.max_poll_records && parsed_bytes < MAX_POLL_BYTES {
            let Some(fetched) = self.fetched.front_mut() else { break };
            let partition = self.partitions.get_mut(&fetched.partition);
            let Some(Partition { fetch_state: FetchState::At { position, .. }, .. }) =
                partition.filter(|partition| partition.repositioned_at <= fetched.requested_at)
            else {
                self.fetched.pop_front();
                continue;
            };
            if let Some((batch, start)) = fetched.begun.take() {
                let room = self.config.max_poll_records - records.len();
                let end = batch.record_count().min(start + room);
                records.push(&batch, start..end);
                *position = batch.position_after(end).max(*position);
                fetched.begun = (end < batch.record_count()).then_some((batch, end));
                if fetched.begun.is_none() && fetched.bytes.is_empty() {
                    self.fetched.pop_front();
                }
                continue;
            }
            match fetched.begin_batch(position, self.config.check_crcs, &mut self.scratch) {
                Ok(size_bytes) => parsed_bytes += size_bytes,
                Err(BatchError::Truncated) => drop(self.fetched.pop_front()),
                Err(cause) => {
                    let (partition, offset) = (fetched.partition.clone(), *position);
                    self.reposition(&partition, FetchState::at(offset));
                    let cause = cause.to_string();
                    let failure =
                        Error::CorruptRecords { partition: partition.clone(), offset, cause };
                    self.failed.insert(partition, failure.clone());
                    return if records.is_empty() { Err(failure) } else { Ok(records) };
                }
            }
        }
        Ok(records)
    }

    /// Whether `take` has anything to look at.
    pub fn has_data(&self) -> bool {
        !self.fetched.is_empty() || !self.failed.is_empty()
    }
}

impl FetchState {
    pub fn at(offset: i64) -> Self {
        Self::At { position: offset, fetch_offset: offset }
    }

    pub fn position(self) -> Option<i64> {
        if let Self::At { position, .. } = self { Some(position) } else { None }
    }
}

impl CompletedFetch {
    /// Parses the next batch and gives its size, or steps over a marker or an aborted batch.
    fn begin_batch(
        &mut self,
        position: &mut i64,
        check_crc: bool,
        scratch: &mut Scratch,
    ) -> Result<usize, BatchError> {
        let batch = Batch::parse(&self.bytes)?;
        if check_crc {
            batch.verify_checksum()?;
        }
        let mut size_bytes = 0;
        if self.aborted.hides(&batch) {
            *position = batch.header().next_offset().max(Offset(*position)).0;
        } else {
            let parsed = ParsedBatch::new(&self.partition, &self.bytes, batch, *position, scratch)?;
            size_bytes = parsed.size_bytes();
            self.begun = Some((Rc::new(parsed), 0));
        }
        self.bytes.advance(batch.as_bytes().len());
        Ok(size_bytes)
    }
}

#[cfg(test)]
mod tests;
