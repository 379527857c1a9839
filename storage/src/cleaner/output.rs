//! The segment that compaction is writing, under names that start-up discards.

use ringlog_protocol::Offset;
use ringlog_protocol::batch::Batch;

use crate::batch_info::BatchInfo;
use crate::disk::{CHUNK_BYTES, Dir, DiskFile, Name};
use crate::error::Result;
use crate::segment::Segment;
use crate::transactions::Transactions;

/// Syncing as it goes keeps the disk's queue short for the syncs that producers wait for.
const SYNC_INTERVAL_BYTES: u64 = 8 << 20;

pub(super) struct Output {
    pub(super) segment: Segment,
    log: DiskFile,
    index: DiskFile,
    buffer: Vec<u8>,
    synced_bytes: u64,
}

impl Output {
    pub(super) fn create(
        dir: &Dir,
        base_offset: Offset,
        transactions: &Transactions,
    ) -> Result<Self> {
        let [index, times, log] = Name::of_new_segment(base_offset).map(|name| dir.create(name));
        let (index, _, log) = (index?, times?, log?);
        let segment = Segment::following(transactions, base_offset);
        Ok(Self { segment, log, index, buffer: Vec::new(), synced_bytes: 0 })
    }

    /// Adds a whole batch that was first appended at about `appended_ms`.
    pub(super) fn push(
        &mut self,
        batch: &[u8],
        transactions: &mut Transactions,
        appended_ms: i64,
    ) -> Result<()> {
        let parsed = Batch::parse(batch).expect("compaction writes only whole batches");
        self.segment.push(&BatchInfo::of_batch(parsed), transactions, appended_ms);
        self.buffer.extend_from_slice(batch);
        if self.buffer.len() >= CHUNK_BYTES { self.write() } else { Ok(()) }
    }

    fn write(&mut self) -> Result<()> {
        let size_bytes = self.segment.size_bytes;
        self.log.write_at(&self.buffer, size_bytes - self.buffer.len() as u64)?;
        self.buffer.clear();
        if size_bytes - self.synced_bytes >= SYNC_INTERVAL_BYTES {
            self.log.sync_data()?;
            self.synced_bytes = size_bytes;
        }
        self.segment.write_offset_index(&self.index)
    }

    /// The segment, with its files complete and synced.
    pub(super) fn finish(mut self, dir: &Dir) -> Result<Segment> {
        self.write()?;
        let names = Name::of_new_segment(self.segment.base_offset);
        self.segment.close();
        self.segment.write_indexes_as(dir, names)?;
        self.index.sync_data()?;
        dir.open(names[1])?.sync_data()?;
        if !self.segment.aborts.is_empty() {
            let name = Name::NewAbortIndex(self.segment.base_offset);
            let file = dir.create(name)?;
            self.segment.aborts.write(dir, name)?;
            file.sync_data()?;
        }
        self.log.sync_all()?;
        self.segment.sealed_ns = Some(self.log.modified_ns()?);
        Ok(self.segment)
    }
}

pub(super) fn discard(dir: &Dir, base_offset: Offset) -> Result<()> {
    dir.remove(Name::NewAbortIndex(base_offset))?;
    Name::of_new_segment(base_offset).into_iter().try_for_each(|name| dir.remove(name))
}
