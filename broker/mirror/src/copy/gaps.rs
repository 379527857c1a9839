//! Finds out how the transactions that are open in an exact copy ended, when the source's log
//! continues with a gap. The source is asked after the gap was seen, so any batch that it still has
//! also existed when it returned the gap.

use ringlog_metadata::{Notice, NoticeKind};
use ringlog_protocol::messages::link::Finding;
use ringlog_protocol::{Offset, batch};

use super::context::LinkContext;
use super::endpoint::LeaderEndpoint;
use super::open_transactions::{OpenTransactions, Outcome, Undecided, has_open, mirrored_id};
use super::outcomes::{may_be_of, proves_commit};
use super::partition::MirrorPartition;

/// How much is fetched at a time to look for the batches of open transactions.
const SEARCH_BYTES: i32 = 256 << 10;

/// Whether the fetched `records` may lack the marker of a transaction that is open here.
pub(super) fn may_hide_marker(mirror: &MirrorPartition, records: &[u8]) -> Result<bool, Notice> {
    let (is_open, mut offset) = mirror.with_log(|log| (has_open(log), log.end_offset()))?;
    let mut headers = batch::batches(records).map_while(Result::ok).map(|batch| batch.header());
    Ok(is_open
        && headers.any(|header| {
            std::mem::replace(&mut offset, header.next_offset()) < header.base_offset()
                || header.is_control() && header.record_count() == 0
        }))
}

/// The open transactions whose markers the source may have deleted, each with its outcome if that
/// is known. The source's log starts at `start_offset`.
pub(super) async fn open_transactions(
    context: &LinkContext,
    endpoint: LeaderEndpoint<'_>,
    mirror: &MirrorPartition,
    start_offset: Offset,
) -> Result<OpenTransactions, Notice> {
    let mut transactions = mirror.with_log(OpenTransactions::open_in)?;
    transactions.markers_are_kept = !mirror.is_behind_tombstones();
    forget_those_with_batches(&mut transactions, endpoint, mirror, start_offset).await?;
    // A topic that is not compacted has a gap only where its cluster has lost records.
    let is_compacted = mirror.state().delete_retention_ms.is_some();
    transactions.retain(|transaction| {
        let mut findings =
            mirror.resolutions(&context.link, transaction.first_offset).map(|it| it.finding);
        transaction.outcome = match findings.rfind(|&finding| finding != Finding::SameTopic) {
            Some(Finding::Committed) => Outcome::Committed,
            Some(Finding::Aborted) => Outcome::Aborted,
            Some(_) => return false,
            None if is_compacted && transaction.first_offset >= start_offset => Outcome::Compacted,
            None => Outcome::Unknown,
        };
        true
    });
    if transactions.has_unknown() {
        let open_there = endpoint.open_transactions(mirror).await;
        let other_partitions = context.other_partitions().await;
        transactions.retain(|transaction| {
            if other_partitions.outcomes().any(|outcome| proves_commit(outcome, transaction)) {
                transaction.outcome = Outcome::Committed;
            }
            let own = (transaction.producer_id, transaction.first_offset);
            !open_there.iter().any(|&(id, first_offset)| (mirrored_id(id), first_offset) == own)
        });
    }
    Ok(transactions)
}

/// Drops the transactions that still have a batch at the source. Compaction removes a marker only
/// after all of its transaction's batches, so their markers are not lost.
async fn forget_those_with_batches(
    transactions: &mut OpenTransactions,
    endpoint: LeaderEndpoint<'_>,
    mirror: &MirrorPartition,
    mut offset: Offset,
) -> Result<(), Notice> {
    let position = mirror.position()?;
    while let Some(first_offset) = transactions.first_offset()
        && offset < position
    {
        offset = offset.max(first_offset);
        let records = endpoint.read(mirror, offset, SEARCH_BYTES).await?;
        offset += 1;
        for batch in batch::batches(&records).map_while(Result::ok) {
            offset = offset.max(batch.header().next_offset());
            if batch.header().base_offset() < position {
                transactions.take_for(batch.header());
            }
        }
    }
    Ok(())
}

/// Makes the notice that says which transaction blocks the partition, and what other partitions
/// suggest about its outcome.
pub(super) async fn explain(
    context: &LinkContext,
    mirror: &MirrorPartition,
    undecided: &Undecided,
) -> Notice {
    let (transaction, other_partitions) =
        (undecided.transaction(), context.other_partitions().await);
    let mut outcomes =
        other_partitions.outcomes().filter(|outcome| may_be_of(outcome, transaction));
    let first = outcomes.next().map(|outcome| outcome.committed);
    let hint = match first.filter(|&first| outcomes.all(|outcome| outcome.committed == first)) {
        Some(true) => ". In other partitions, a transaction that may be the same was committed",
        Some(false) => ". In other partitions, a transaction that may be the same was aborted",
        None => "",
    };
    let detail = format!(
        "{undecided}{hint}. The partition waits until `ringlog mirror resolve` is given --commit, --abort \
         or --still-open"
    );
    let position = mirror.position().unwrap_or(Offset::NONE);
    let notice = mirror.notice_for_offsets(NoticeKind::Undecided, position..position, detail);
    Notice { transaction_offset: transaction.first_offset, ..notice }
}
