//! The end of a tap whose link is promoted or removed. No marker will come for the transactions that are still open, so
//! they are aborted, and the partition counts as sealed once that is on its disk and on its in-sync replicas. Whoever
//! leads it meanwhile does the same, and finds nothing to abort if a predecessor's markers have survived.

use std::rc::Rc;
use std::time::Duration;

use ringlog_common::clock::now_ms;
use ringlog_metadata::{Notice, NoticeKind};
use ringlog_protocol::Offset;
use ringlog_runtime::{sleep, spawn};
use ringlog_shard::Shard;

use super::exact::{OFFSET_LIMIT, Restamper};
use super::ledger::save_bookmarks;
use super::orphans::{Fate, Orphans};
use super::tap::{Phase, Tap};

/// What sealing can wait for, a controller, replicas or room on the disk, takes longer than this to come.
const RETRY_INTERVAL: Duration = Duration::from_millis(200);

/// Stops the tap's copying at once, and starts sealing it unless that has been done.
pub(super) fn begin(shard: &Rc<Shard>, tap: &Rc<Tap>) {
    if !tap.enter(Phase::Sealing) {
        return;
    }
    let (shard, tap) = (shard.clone(), tap.clone());
    spawn(async move {
        while tap.phase() == Phase::Sealing && !shard.is_stopping() {
            match seal(&shard, &tap).await {
                Ok(()) => _ = tap.enter(Phase::Sealed),
                Err(setback) => {
                    tap.suffer(setback);
                    sleep(RETRY_INTERVAL).await;
                }
            }
        }
    });
}

/// Where the log ended before any leader added markers to it, at offsets that mean other records at the source. The
/// notice that is stored before them tells a successor; those of transactions that expired span no offsets.
fn copied_end(shard: &Shard, tap: &Tap) -> Result<Offset, Notice> {
    let notices = shard.image().links().notices(tap.link_id).kept;
    let own = (NoticeKind::Aborted, &*tap.partition.topic_name, tap.index());
    let sealings = (notices.iter())
        .filter(|it| (it.kind, &*it.topic, it.partition) == own && it.first_offset < it.end_offset);
    Ok(sealings.map(|notice| notice.end_offset).fold(tap.end_offset()?, Offset::min))
}

async fn seal(shard: &Rc<Shard>, tap: &Tap) -> Result<(), Notice> {
    if tap.merging.is_some() {
        tap.load(shard).await?;
    }
    let mut open = tap.with_log(Orphans::open_in)?;
    let end_offset = copied_end(shard, tap)?;
    tap.state().sealed_offset = Some(end_offset);
    if let Some(first_offset) = open.first_offset() {
        let count = open.iter().len();
        let detail = format!(
            "open transactions are aborted in the copy ({count}): the link ended before they did"
        );
        let notice = tap.notice_of(NoticeKind::Aborted, first_offset..end_offset, detail);
        tap.file(shard, vec![notice], false).await?;
        open.retain(|orphan| {
            orphan.fate = Fate::Aborted;
            true
        });
        let mut markers = Vec::new();
        Restamper::new(&mut markers, tap.end_offset()?, tap.leader_epoch, &mut open, now_ms())
            .end_orphans(OFFSET_LIMIT, &[])
            .map_err(|cause| tap.notice(NoticeKind::Undecided, cause.to_string()))?;
        let appended = shard.append_mirrored(&tap.partition, tap.leader_epoch, &markers);
        appended.map_err(|cause| tap.refusal_here(cause))?;
    }
    let end_offset = tap.end_offset()?;
    let settled = async {
        shard.sync(&tap.partition).await?;
        shard.await_replication(&tap.partition).await
    };
    settled.await.map_err(|cause| tap.refusal_here(cause))?;

    // The topic's other links may not feed this partition, and then nobody would release its last records.
    while let Some(ledger) = tap.ledger()
        && ledger.saved_offset() < end_offset
        && tap.phase() == Phase::Sealing
    {
        save_bookmarks(shard, std::slice::from_ref(ledger)).await;
        sleep(RETRY_INTERVAL).await;
    }
    Ok(())
}
