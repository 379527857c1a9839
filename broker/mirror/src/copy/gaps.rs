//! Finds out what became of the transactions that are open in an exact copy, when the source's log has a gap after it.
//! The source is asked after the gap was seen, so what it still has then was there when it sent the gap.

use ringlog_metadata::{Notice, NoticeKind};
use ringlog_protocol::messages::link::Finding;
use ringlog_protocol::{Offset, batch};

use super::orphans::{Fate, Orphans, Undecided, has_open, mirrored_id};
use super::outcomes::{may_be_of, proves_commit};
use super::probe::Probe;
use super::puller::Puller;
use super::tap::Tap;

/// How much is fetched at a time to look for the batches of open transactions.
const SEARCH_BYTES: i32 = 256 << 10;

/// Whether the source's answer to the tap's fetch may lack the marker of a transaction that is open here.
pub(super) fn may_hide_marker(tap: &Tap, records: &[u8]) -> Result<bool, Notice> {
    let (is_open, mut offset) = tap.with_log(|log| (has_open(log), log.end_offset()))?;
    let mut headers = batch::batches(records).map_while(Result::ok).map(|batch| batch.header());
    Ok(is_open
        && headers.any(|header| {
            std::mem::replace(&mut offset, header.next_offset()) < header.base_offset()
                || header.is_control() && header.record_count() == 0
        }))
}

/// The open transactions whose markers may be gone from a source that starts at `start_offset`, with what is known of them.
pub(super) async fn orphans(
    puller: &Puller,
    probe: Probe<'_>,
    tap: &Tap,
    start_offset: Offset,
) -> Result<Orphans, Notice> {
    let mut orphans = tap.with_log(Orphans::open_in)?;
    orphans.markers_are_kept = !tap.is_overdue();
    forget_those_with_batches(&mut orphans, probe, tap, start_offset).await?;
    // Any other topic has a gap only where its cluster has lost records.
    let is_compacted = tap.state().delete_retention_ms.is_some();
    orphans.retain(|orphan| {
        let mut findings = tap.resolutions(&puller.link, orphan.first_offset).map(|it| it.finding);
        orphan.fate = match findings.rfind(|&finding| finding != Finding::SameTopic) {
            Some(Finding::Committed) => Fate::Committed,
            Some(Finding::Aborted) => Fate::Aborted,
            Some(_) => return false,
            None if is_compacted && orphan.first_offset >= start_offset => Fate::Compacted,
            None => Fate::Unknown,
        };
        true
    });
    if orphans.has_unknown() {
        let open_there = probe.open_transactions(tap).await;
        let siblings = puller.siblings().await;
        orphans.retain(|orphan| {
            if siblings.outcomes().any(|outcome| proves_commit(outcome, orphan)) {
                orphan.fate = Fate::Committed;
            }
            let own = (orphan.producer_id, orphan.first_offset);
            !open_there.iter().any(|&(id, first_offset)| (mirrored_id(id), first_offset) == own)
        });
    }
    Ok(orphans)
}

/// Compaction removes a marker only after all of the transaction's batches.
async fn forget_those_with_batches(
    orphans: &mut Orphans,
    probe: Probe<'_>,
    tap: &Tap,
    mut offset: Offset,
) -> Result<(), Notice> {
    let position = tap.position()?;
    while let Some(first_offset) = orphans.first_offset()
        && offset < position
    {
        offset = offset.max(first_offset);
        let records = probe.read(tap, offset, SEARCH_BYTES).await?;
        offset += 1;
        for batch in batch::batches(&records).map_while(Result::ok) {
            offset = offset.max(batch.header().next_offset());
            if batch.header().base_offset() < position {
                orphans.take_for(batch.header());
            }
        }
    }
    Ok(())
}

/// Tells the operator what the partition waits for, and what the other partitions suggest.
pub(super) async fn explain(puller: &Puller, tap: &Tap, undecided: &Undecided) -> Notice {
    let (orphan, siblings) = (undecided.orphan(), puller.siblings().await);
    let mut outcomes = siblings.outcomes().filter(|outcome| may_be_of(outcome, orphan));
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
    let position = tap.position().unwrap_or(Offset::NONE);
    let notice = tap.notice_of(NoticeKind::Undecided, position..position, detail);
    Notice { transaction_offset: orphan.first_offset, ..notice }
}
