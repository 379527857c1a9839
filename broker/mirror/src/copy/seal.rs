//! Seals a mirror partition whose link is promoted or removed. No marker will come for the
//! transactions that are still open, so they are aborted. The partition is sealed once those
//! markers are on its disk and on its in-sync replicas. A new leader repeats the steps, and finds
//! nothing to abort if the earlier markers have survived.

use std::rc::Rc;
use std::time::Duration;

use ringlog_common::clock::now_ms;
use ringlog_metadata::{Notice, NoticeKind};
use ringlog_protocol::Offset;
use ringlog_runtime::{sleep, spawn};
use ringlog_shard::Shard;

use super::exact::{BatchRewriter, OFFSET_LIMIT};
use super::open_transactions::{OpenTransactions, Outcome};
use super::partition::{MirrorPartition, Phase};
use super::positions::save_checkpoints;

/// Sealing waits for a controller, for replicas or for disk space, and none of them returns sooner
/// than this.
const RETRY_INTERVAL: Duration = Duration::from_millis(200);

/// Stops copying at once, and starts sealing unless that has already begun.
pub(super) fn begin(shard: &Rc<Shard>, mirror: &Rc<MirrorPartition>) {
    if !mirror.enter(Phase::Sealing) {
        return;
    }
    let (shard, mirror) = (shard.clone(), mirror.clone());
    spawn(async move {
        while mirror.phase() == Phase::Sealing && !shard.is_stopping() {
            match seal(&shard, &mirror).await {
                Ok(()) => _ = mirror.enter(Phase::Sealed),
                Err(failure) => {
                    mirror.record_failure(failure);
                    sleep(RETRY_INTERVAL).await;
                }
            }
        }
    });
}

/// Where the log ended before any leader added abort markers, whose offsets hold other records at
/// the source. A new leader learns this from the notice that is stored before the markers. Notices
/// about expired transactions cover no offsets, and are ignored.
fn copied_end(shard: &Shard, mirror: &MirrorPartition) -> Result<Offset, Notice> {
    let notices = shard.image().links().notices(mirror.link_id).kept;
    let own = (NoticeKind::Aborted, &*mirror.partition.topic_name, mirror.index());
    let sealings = (notices.iter())
        .filter(|it| (it.kind, &*it.topic, it.partition) == own && it.first_offset < it.end_offset);
    Ok(sealings.map(|notice| notice.end_offset).fold(mirror.end_offset()?, Offset::min))
}

async fn seal(shard: &Rc<Shard>, mirror: &MirrorPartition) -> Result<(), Notice> {
    if mirror.merge.is_some() {
        mirror.load(shard).await?;
    }
    let mut open = mirror.with_log(OpenTransactions::open_in)?;
    let end_offset = copied_end(shard, mirror)?;
    mirror.state().sealed_offset = Some(end_offset);
    if let Some(first_offset) = open.first_offset() {
        let count = open.iter().len();
        let detail = format!(
            "open transactions are aborted in the copy ({count}): the link ended before they did"
        );
        let notice =
            mirror.notice_for_offsets(NoticeKind::Aborted, first_offset..end_offset, detail);
        mirror.store_notices(shard, vec![notice], false).await?;
        open.retain(|transaction| {
            transaction.outcome = Outcome::Aborted;
            true
        });
        let mut markers = Vec::new();
        BatchRewriter::new(
            &mut markers,
            mirror.end_offset()?,
            mirror.leader_epoch,
            &mut open,
            now_ms(),
        )
        .end_transactions(OFFSET_LIMIT, &[])
        .map_err(|cause| mirror.notice(NoticeKind::Undecided, cause.to_string()))?;
        let appended = shard.append_mirrored(&mirror.partition, mirror.leader_epoch, &markers);
        appended.map_err(|cause| mirror.local_error(cause))?;
    }
    let end_offset = mirror.end_offset()?;
    let settled = async {
        shard.sync(&mirror.partition).await?;
        shard.await_replication(&mirror.partition).await
    };
    settled.await.map_err(|cause| mirror.local_error(cause))?;

    // The topic's other links may not write to this partition, and then no later checkpoint would
    // release its last records.
    while let Some(positions) = mirror.positions()
        && positions.saved_offset() < end_offset
        && mirror.phase() == Phase::Sealing
    {
        save_checkpoints(shard, std::slice::from_ref(positions)).await;
        sleep(RETRY_INTERVAL).await;
    }
    Ok(())
}
