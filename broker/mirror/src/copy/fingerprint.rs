//! Recognises a log by one of its records. Old sources have no topic ids, and no source reports
//! that it has lost records, so the only way to tell that a log is still the one that was copied is
//! to fetch a record again. Compaction on either side may rewrite a batch, but it does not change
//! the records that it keeps.

use bytes::Bytes;
use ringlog_metadata::MergePosition;
use ringlog_protocol::Offset;
use ringlog_protocol::batch::{self, Batch, Record, Scratch, checksum};
use ringlog_shard::{Partition, PartitionError, Shard};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Fingerprint {
    /// The record's offset at the source.
    pub(super) offset: Offset,
    pub(super) checksum: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Comparison {
    Same,
    Different,
    /// The record has been compacted away or deleted.
    Absent,
}

impl Fingerprint {
    /// Headers are left out, since merging adds one.
    pub(super) fn of(record: &Record<'_>) -> Self {
        let (key, value) = (record.key.unwrap_or_default(), record.value.unwrap_or_default());
        let checksum = checksum(&[&record.timestamp.to_be_bytes(), key, value]).cast_signed();
        Self { offset: record.offset, checksum }
    }

    pub(super) fn of_position(position: &MergePosition) -> Option<Self> {
        let fingerprint = Self { offset: position.last_offset, checksum: position.last_checksum };
        fingerprint.offset.is_known().then_some(fingerprint)
    }

    /// The last record of the batch that holds `offset`, or of the next, and its timestamp.
    pub(super) async fn in_log(
        shard: &Shard,
        partition: &Partition,
        offset: Offset,
    ) -> Result<Option<(Self, i64)>, PartitionError> {
        Ok(shard.read_verified(partition, offset, 1, Self::last_in).await?.flatten())
    }

    /// The last record of the first of `batches`, and its timestamp.
    pub(super) fn last_in(batches: &[u8]) -> Option<(Self, i64)> {
        let scratch = &mut Scratch::new();
        let batch = Batch::parse(batches).ok().filter(|it| it.verify_checksum().is_ok())?;
        let record = batch.records(scratch).ok()?.last()?.ok()?;
        Some((Self::of(&record), record.timestamp))
    }

    /// Compares a record of the source with the record at its offset in the local log.
    pub(super) async fn compare_with_log(
        self,
        shard: &Shard,
        partition: &Partition,
    ) -> Result<Comparison, PartitionError> {
        let found =
            shard.read_verified(partition, self.offset, 1, move |bytes| self.compare(bytes));
        Ok(found.await?.unwrap_or(Comparison::Absent))
    }

    /// Compares the fingerprint with the `records` that the source returned for its offset.
    pub(super) async fn compare_with_fetched(self, shard: &Shard, records: Bytes) -> Comparison {
        shard.blocking(move || self.compare(&records)).await
    }

    fn compare(self, records: &[u8]) -> Comparison {
        let scratch = &mut Scratch::new();
        let first = batch::batches(records).next().and_then(Result::ok);
        let valid = first.filter(|batch| batch.verify_checksum().is_ok());
        let records = valid.and_then(|batch| batch.records(scratch).ok()).into_iter().flatten();
        match records.flatten().find(|record| record.offset == self.offset) {
            Some(record) if Self::of(&record) == self => Comparison::Same,
            Some(_) => Comparison::Different,
            None => Comparison::Absent,
        }
    }
}
