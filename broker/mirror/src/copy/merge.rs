//! Turns a source's committed records into batches for a merged partition, without I/O. Each record
//! gets a header that names its origin, and each batch gets a producer id that identifies its
//! source. So a source's last batch records how far that source has been merged, and that position
//! is stored, replicated and truncated together with the records.

use std::io::Write;

use ringlog_client::unstable::AbortedTransactions;
use ringlog_controller::FIRST_MIRRORED_PRODUCER_ID;
use ringlog_metadata::MergePosition;
use ringlog_protocol::batch::{
    self, Batch, BatchBuilder, BatchHeader, Header, NO_TIMESTAMP, ProducerStamp, Record, Scratch,
    checksum,
};
use ringlog_protocol::messages::fetch::AbortedTransaction;
use ringlog_protocol::{Compression, LeaderEpoch, Offset, ProducerEpoch};

use super::exact::{Cause, RejectedBatch, check_offsets};
use super::fingerprint::Fingerprint;

/// Its value is `CLUSTER/TOPIC/PARTITION/OFFSET`.
const ORIGIN_HEADER: &[u8] = b"ringlog.origin";

/// One run stops at this many uncompressed bytes. The rest is fetched again.
const PLAIN_MAX_BYTES: usize = 16 << 20;

/// Identifies one source partition in the records and batches that are merged from it.
#[derive(Clone)]
pub(super) struct OriginLabel {
    pub(super) source_id: i64,
    /// The header's value without the offset.
    prefix: String,
}

impl OriginLabel {
    /// The id does not depend on the link, so a link that is removed and added again resumes where
    /// it stopped.
    pub(super) fn new(cluster_id: &str, topic: &str, partition: i32) -> Self {
        let [high, low] = [cluster_id, topic].map(|name| i64::from(checksum(&[name.as_bytes()])));
        Self {
            source_id: FIRST_MIRRORED_PRODUCER_ID | (high >> 2) << 32 | low,
            prefix: format!("{cluster_id}/{topic}/{partition}/"),
        }
    }
}

/// The position of the batch's source after this batch of a merged partition.
pub(super) fn position_after(batch: Batch<'_>, scratch: &mut Scratch) -> Option<MergePosition> {
    let last = batch.records(scratch).ok()?.last()?.ok()?;
    let origin = last.headers.iter().last().filter(|header| header.key == ORIGIN_HEADER)?.value?;
    let offset = str::from_utf8(origin).ok()?.rsplit('/').next()?.parse().ok()?;
    Some(position_at(batch.header().producer_id(), &Record { offset, ..last }))
}

fn position_at(source_id: i64, last: &Record<'_>) -> MergePosition {
    let Fingerprint { offset, checksum } = Fingerprint::of(last);
    MergePosition {
        source_id,
        next_offset: offset + 1,
        last_offset: offset,
        last_checksum: checksum,
    }
}

pub(super) struct Merger {
    label: OriginLabel,
    position: MergePosition,
    max_batch_bytes: usize,
    plain_bytes: usize,
    merged: MergedBatches,
}

#[derive(Default)]
pub(super) struct MergedBatches {
    pub(super) batches: Vec<u8>,
    /// Ascending record counts, each with the source position after that many records are stored.
    positions: Vec<(i64, MergePosition)>,
    pub(super) newest_ms: i64,
    pub(super) rejected: Option<RejectedBatch>,
}

impl Merger {
    pub(super) fn new(label: OriginLabel, position: MergePosition, max_batch_bytes: usize) -> Self {
        let merged = MergedBatches { newest_ms: NO_TIMESTAMP, ..MergedBatches::default() };
        Self { label, position, max_batch_bytes, plain_bytes: 0, merged }
    }

    /// Merges the records of a `read_committed` fetch from the position, up to the first invalid
    /// batch.
    pub(super) fn run(
        mut self,
        records: &[u8],
        aborted: Vec<AbortedTransaction>,
        scratch: &mut Scratch,
    ) -> MergedBatches {
        let (mut aborted, mut byte_offset) = (AbortedTransactions::new(aborted), 0);
        for batch in batch::batches(records) {
            let taken = batch.map_err(Cause::from).and_then(|batch| {
                self.take(batch, aborted.hides(&batch), scratch)?;
                Ok(batch.as_bytes().len())
            });
            match taken {
                Ok(_) if self.plain_bytes >= PLAIN_MAX_BYTES => break,
                Ok(size_bytes) => byte_offset += size_bytes,
                Err(cause) => {
                    self.merged.rejected = Some(RejectedBatch { byte_offset, cause });
                    break;
                }
            }
        }
        scratch.trim();
        self.merged.positions.push((self.merged.record_count(), self.position));
        self.merged
    }

    fn take(
        &mut self,
        batch: Batch<'_>,
        is_hidden: bool,
        scratch: &mut Scratch,
    ) -> Result<(), Cause> {
        let header = batch.header();
        check_offsets(header, Offset(0))?;
        batch.verify_checksum()?;
        let mut is_finished = true;
        if !is_hidden {
            let (pieces, is_whole) = self.relabel(batch, scratch)?;
            let compression = header.compression()?;
            pieces.into_iter().for_each(|piece| self.add(piece, compression, scratch));
            is_finished = is_whole;
        }
        if is_finished {
            self.position.next_offset = self.position.next_offset.max(header.next_offset());
        }
        self.merged.newest_ms = self.merged.newest_ms.max(header.max_timestamp());
        Ok(())
    }

    /// Adds the origin header to the batch's new records, and splits them where they outgrow the
    /// batch size limit. Also returns whether it reached the end of the batch.
    fn relabel(
        &mut self,
        batch: Batch<'_>,
        scratch: &mut Scratch,
    ) -> Result<(Vec<(BatchBuilder, MergePosition)>, bool), Cause> {
        let (header, source_id) = (batch.header(), self.label.source_id);
        let (mut pieces, mut builder, mut last) = (Vec::new(), BatchBuilder::new(), None);
        let (mut origin, mut is_whole) = (self.label.prefix.clone().into_bytes(), true);
        let mut lowest_offset = header.base_offset();
        for record in batch.records(scratch)? {
            let record @ Record { offset, timestamp, key, value, headers } = record?;
            if !(lowest_offset..header.next_offset()).contains(&offset) {
                return Err(Cause::Offsets { first: offset, last: offset });
            }
            lowest_offset = offset + 1;
            if offset < self.position.next_offset {
                continue;
            }
            if self.plain_bytes >= PLAIN_MAX_BYTES {
                is_whole = false;
                break;
            }
            origin.truncate(self.label.prefix.len());
            write!(origin, "{offset}").expect("a vector takes everything");
            let headers =
                headers.iter().chain([Header { key: ORIGIN_HEADER, value: Some(&origin) }]);
            let size_bytes = builder.record_size_bytes(timestamp, key, value, headers.clone());
            if let Some(last) = &last
                && builder.size_bytes() + size_bytes > self.max_batch_bytes
            {
                pieces.push((std::mem::take(&mut builder), position_at(source_id, last)));
            }
            builder.push(timestamp, key, value, headers);
            self.plain_bytes += size_bytes;
            last = Some(record);
        }
        pieces.extend(last.map(|last| (builder, position_at(source_id, &last))));
        Ok((pieces, is_whole))
    }

    fn add(
        &mut self,
        piece: (BatchBuilder, MergePosition),
        codec: Compression,
        scratch: &mut Scratch,
    ) {
        let (builder, position) = piece;
        let record_count = self.merged.record_count() + builder.record_count() as i64;
        let stamp =
            ProducerStamp { id: self.label.source_id, epoch: ProducerEpoch(0), base_sequence: 0 };
        self.merged.batches.extend(builder.finish(codec, stamp, scratch));
        self.merged.positions.push((record_count, position.clone()));
        self.position = position;
    }
}

impl MergedBatches {
    fn record_count(&self) -> i64 {
        self.positions.last().map_or(0, |(count, _)| *count)
    }

    /// Assigns offsets to the batches, for a log that ends at `offset`.
    pub(super) fn stamp(&mut self, mut offset: Offset, leader_epoch: LeaderEpoch) {
        let mut byte_offset = 0;
        while let Some((header, _)) = BatchHeader::split_mut(&mut self.batches[byte_offset..]) {
            header.set_base_offset(offset);
            header.set_partition_leader_epoch(leader_epoch);
            (offset, byte_offset) = (header.next_offset(), byte_offset + header.size_bytes());
        }
    }

    /// The source position after `record_count` of the records are stored, or `None` if that does
    /// not move it.
    pub(super) fn position_after(&self, record_count: i64) -> Option<MergePosition> {
        self.positions.iter().rfind(|(count, _)| *count <= record_count).map(|(_, it)| it.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One batch of `count` records from offset 0.
    fn source(count: usize, value_bytes: usize) -> Vec<u8> {
        let (mut builder, value) = (BatchBuilder::new(), vec![7; value_bytes]);
        (0..count).for_each(|number| builder.push(number as i64, None, Some(&value), []));
        builder.finish(Compression::Zstd, ProducerStamp::NONE, &mut Scratch::new())
    }

    fn merge(records: &[u8], next_offset: Offset, max_batch_bytes: usize) -> MergedBatches {
        let label = OriginLabel::new("cluster", "orders", 0);
        let position =
            MergePosition { source_id: label.source_id, next_offset, ..MergePosition::default() };
        Merger::new(label, position, max_batch_bytes).run(records, Vec::new(), &mut Scratch::new())
    }

    #[test]
    fn each_batch_records_the_source_position_after_it() {
        let (merged, mut stored) = (merge(&source(50, 100), Offset(5), 1000), 0);
        for batch in batch::batches(&merged.batches).map(Result::unwrap) {
            assert_eq!(batch.header().compression(), Ok(Compression::Zstd));
            assert!(batch.decompress(&mut Scratch::new()).unwrap().len() <= 1000);
            stored += i64::from(batch.header().record_count());
            let position = position_after(batch, &mut Scratch::new()).unwrap();
            assert_eq!(position.next_offset, Offset(5 + stored));
            assert_eq!(merged.position_after(stored), Some(position));
        }
        assert_eq!((stored, merged.position_after(0)), (45, None));
    }

    #[test]
    fn a_batch_that_inflates_hugely_is_taken_in_several_runs() {
        let records = source(20, 1 << 20);
        let first =
            merge(&records, Offset(0), 1 << 20).position_after(i64::MAX).unwrap().next_offset;
        let rest = merge(&records, first, 1 << 20);
        assert_eq!((first, rest.record_count()), (Offset(16), 4));
        assert_eq!(rest.position_after(4).unwrap().next_offset, Offset(20));
    }
}
