//! A source that compacts keeps a tombstone for `delete.retention.ms`. A copy that is further
//! behind than that may find a gap in its place, and then keeps the key's older value for ever.
//! Nothing tells which records a gap held, so all that can be done is to say so, before the gap is
//! passed.

use ringlog_metadata::{Notice, NoticeKind};
use ringlog_protocol::{Offset, batch};
use ringlog_shard::Shard;

use super::partition::MirrorPartition;

/// Stores a notice if the fetched `records` have a gap that may have held tombstones. One notice
/// covers everything up to the source's end offset.
pub(super) async fn report_missed(
    shard: &Shard,
    mirror: &MirrorPartition,
    records: &[u8],
) -> Result<(), Notice> {
    if !mirror.is_behind_tombstones() || mirror.position()? == Offset(0) {
        return Ok(());
    }
    let (from_offset, end_offset) = {
        let state = mirror.state();
        (state.fetch_offset.max(state.warned_offset), state.lag.source_end_offset())
    };
    let Some(offset) = first_gap(records, from_offset).filter(|&it| it < end_offset) else {
        return Ok(());
    };
    let detail = "the link was behind by more than delete.retention.ms while the source compacted these \
                  records, so keys that were deleted among them may live on in the copy";
    let notice = mirror.notice_for_offsets(NoticeKind::Tombstones, offset..end_offset, detail);
    mirror.store_notices(shard, vec![notice], false).await?;
    mirror.state().warned_offset = end_offset;
    Ok(())
}

/// The first offset from `offset` on that is between two batches, or in one that has lost records.
fn first_gap(records: &[u8], mut offset: Offset) -> Option<Offset> {
    for header in batch::batches(records).map_while(Result::ok).map(|batch| batch.header()) {
        let is_compacted = header.record_count() <= header.last_offset_delta();
        if header.base_offset() > offset || is_compacted && header.next_offset() > offset {
            return Some(offset);
        }
        offset = offset.max(header.next_offset());
    }
    None
}

#[cfg(test)]
mod tests {
    use ringlog_protocol::Compression;
    use ringlog_protocol::batch::{Batch, BatchBuilder, BatchHeader, ProducerStamp, Scratch};

    use super::*;

    /// A batch of three records from `offset`, without the one at `removed`.
    fn three(offset: Offset, removed: i64) -> Vec<u8> {
        let (mut builder, scratch, mut kept) = (BatchBuilder::new(), &mut Scratch::new(), vec![]);
        (0..3).for_each(|_| builder.push(0, Some(b"key"), None, []));
        let mut full = builder.finish(Compression::None, ProducerStamp::NONE, scratch);
        BatchHeader::split_mut(&mut full).unwrap().0.set_base_offset(offset);
        let full = Batch::parse(&full).unwrap();
        batch::retain(full, None, scratch, &mut kept, |it| it.offset != Offset(removed)).unwrap();
        kept
    }

    #[test]
    fn a_gap_is_found_before_between_and_within_batches() {
        let records = [
            three(Offset(5), -1),
            three(Offset(10), -1),
            three(Offset(13), 14),
            three(Offset(16), -1),
        ]
        .concat();
        let found = [0, 5, 10, 16].map(|offset| first_gap(&records, Offset(offset)));
        assert_eq!(found, [Some(Offset(0)), Some(Offset(8)), Some(Offset(13)), None]);
    }
}
