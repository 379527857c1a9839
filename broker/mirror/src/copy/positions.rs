//! The position of each source of a merged partition. A new leader recovers them from the
//! partition's checkpoint in the metadata, and from the batches after the checkpoint's offset.
//! Saving checkpoints periodically keeps that recovery short, and releases the earlier batches to
//! retention and compaction.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use ringlog_common::clock::now_ms;
use ringlog_controller::{AddNotices, NewMergeCheckpoint, SaveMergeCheckpoints};
use ringlog_metadata::{
    MergeCheckpoint, MergeCheckpointRecord, MergePosition, Notice, NoticeKind, Topic,
};
use ringlog_protocol::batch::{self, Scratch};
use ringlog_protocol::{LeaderEpoch, Offset};
use ringlog_replica::ReplicaError;
use ringlog_shard::{Partition, PartitionError, Shard};

use super::merge;

/// Each round costs a sync for every merged partition that has grown, and one of the metadata for
/// the shard.
pub(super) const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(5);

/// How much of the log is in memory at a time while it is being read.
const READ_BYTES: usize = 4 << 20;

/// This bounds the size of a command to the controller, and the number of syncs queued for the disk
/// threads.
const CHECKPOINTS_AT_ONCE: usize = 256;

pub(super) struct MergePositions {
    partition: Rc<Partition>,
    leader_epoch: LeaderEpoch,
    saved: RefCell<Option<MergeCheckpoint>>,
    /// The next checkpoint, which is saved once the log is durable up to its offset.
    draft: RefCell<Option<MergeCheckpoint>>,
    /// The positions at the end of the log, by source id.
    current: RefCell<BTreeMap<i64, MergePosition>>,
    loading: async_lock::Mutex<()>,
    is_loaded: Cell<bool>,
}

impl MergePositions {
    pub(super) fn new(partition: Rc<Partition>, topic: &Topic) -> Self {
        Self {
            leader_epoch: partition.leader_epoch(),
            saved: RefCell::new(topic.merge_checkpoints.get(&partition.key.index).cloned()),
            draft: RefCell::default(),
            current: RefCell::default(),
            loading: async_lock::Mutex::new(()),
            is_loaded: Cell::new(false),
            partition,
        }
    }

    /// The positions must have been loaded.
    pub(super) fn get(&self, source_id: i64) -> MergePosition {
        let position = self.current.borrow().get(&source_id).cloned();
        position.unwrap_or(MergePosition { source_id, ..MergePosition::default() })
    }

    pub(super) fn saved(&self, source_id: i64) -> MergePosition {
        let saved = self.saved.borrow();
        let mut places = saved.iter().flat_map(|checkpoint| &checkpoint.places);
        places.find(|position| position.source_id == source_id).cloned().unwrap_or_default()
    }

    pub(super) fn saved_offset(&self) -> Offset {
        self.saved.borrow().as_ref().map_or(Offset(0), |checkpoint| checkpoint.offset)
    }

    /// This must be called with every append, before any wait.
    pub(super) fn set(&self, position: MergePosition) {
        self.current.borrow_mut().insert(position.source_id, position);
    }

    /// This must succeed before anything is appended.
    pub(super) async fn load(&self, shard: &Shard) -> Result<(), PartitionError> {
        let _loading = self.loading.lock().await;
        if self.is_loaded.get() {
            return Ok(());
        }
        let saved = self.saved.borrow().clone();
        let MergeCheckpoint { offset, places } = saved.clone().unwrap_or_default();
        places.into_iter().for_each(|position| self.set(position));
        let mut offset = offset.max(self.partition.log()?.start_offset());
        while let Some((places, next_offset)) =
            shard.read_verified(&self.partition, offset, READ_BYTES, read_positions).await?
        {
            places.into_iter().for_each(|position| self.set(position));
            offset = next_offset.max(offset + 1);
        }

        // A checkpoint must be saved first in two cases. Without one, retention does not keep the
        // batches that recovery needs. If an unclean election has left one beyond the log's end,
        // recovery would skip the new batches below it.
        let current = self.checkpoint()?;
        let lost = current.offset..self.saved_offset();
        if saved.is_none() || !lost.is_empty() {
            self.report_loss(shard, lost).await?;
            save(shard, vec![(self, current.clone())]).await;
            if *self.saved.borrow() != Some(current) {
                return Err(ReplicaError::NotLeader.into());
            }
        }
        self.is_loaded.set(true);
        Ok(())
    }

    /// Stores a notice for each link that the log has lost `offsets`, if there are any. It is not
    /// known which source the records came from, so they cannot be merged again without duplicating
    /// others.
    async fn report_loss(
        &self,
        shard: &Shard,
        offsets: Range<Offset>,
    ) -> Result<(), PartitionError> {
        let (image, key) = (shard.image(), self.partition.key);
        let topic = image.topic_by_id(key.topic_id).filter(|_| !offsets.is_empty());
        let Some(topic) = topic else { return Ok(()) };
        let detail = "this cluster has lost the merged records that had these offsets here, as after an \
                      unclean election. They are not merged again";
        let notice = Notice {
            partition: key.index,
            first_offset: offsets.start,
            end_offset: offsets.end,
            time_ms: now_ms(),
            ..Notice::new(NoticeKind::Lost, &topic.name, detail)
        };
        for origin in topic.source_topics.iter().filter(|origin| key.index < origin.partitions) {
            let (link_id, notices) = (origin.link_id, vec![notice.clone()]);
            if shard.command(&AddNotices { link_id, notices, halts: None }, 0).await.is_err() {
                return Err(ReplicaError::NotLeader.into());
            }
        }
        Ok(())
    }

    fn checkpoint(&self) -> Result<MergeCheckpoint, PartitionError> {
        let offset = self.partition.log()?.end_offset();
        Ok(MergeCheckpoint { offset, places: self.current.borrow().values().cloned().collect() })
    }

    /// Returns whether there is anything to save. A waiting draft is kept, since a busy log would
    /// otherwise never have a durable one.
    fn prepare_draft(&self) -> bool {
        let is_changed = |current: &MergeCheckpoint| self.saved.borrow().as_ref() != Some(current);
        let draft = self.draft.take().or_else(|| self.checkpoint().ok().filter(is_changed));
        self.draft.replace(draft);
        self.draft.borrow().is_some()
    }

    /// Takes the draft, if neither a change of leader nor a power cut can lose the records that it
    /// covers.
    fn take_durable_draft(&self) -> Option<MergeCheckpoint> {
        let log = self.partition.log().ok()?;
        let durable_offset = log.synced_offset().min(log.high_watermark());
        self.draft.borrow_mut().take_if(|draft| draft.offset <= durable_offset)
    }
}

/// The position of each source after these batches, and the offset that follows them.
fn read_positions(bytes: &[u8]) -> (Vec<MergePosition>, Offset) {
    let (mut last_batches, mut next_offset) = (BTreeMap::new(), Offset(0));
    for batch in batch::batches(bytes).map_while(Result::ok) {
        last_batches.insert(batch.header().producer_id(), batch);
        next_offset = batch.header().next_offset();
    }
    let scratch = &mut Scratch::new();
    let places =
        last_batches.into_values().filter_map(|batch| merge::position_after(batch, scratch));
    (places.collect(), next_offset)
}

/// Saves new checkpoints as far as that is safe. Those that fail are left to the next round.
pub(super) async fn save_checkpoints(shard: &Shard, partitions: &[Rc<MergePositions>]) {
    for chunk in partitions.chunks(CHECKPOINTS_AT_ONCE) {
        let mut due = Vec::new();
        for positions in chunk {
            if positions.load(shard).await.is_ok() && positions.prepare_draft() {
                due.push(&**positions);
            }
        }
        for sync in due.iter().map(|positions| shard.sync(&positions.partition)).collect::<Vec<_>>()
        {
            let _found_unsynced_below = sync.await;
        }
        let checkpoints = due.into_iter().filter_map(|it| Some((it, it.take_durable_draft()?)));
        save(shard, checkpoints.collect()).await;
    }
}

async fn save(shard: &Shard, checkpoints: Vec<(&MergePositions, MergeCheckpoint)>) {
    if checkpoints.is_empty() {
        return;
    }
    let draft = |(positions, checkpoint): &(&MergePositions, MergeCheckpoint)| {
        let (key, checkpoint) = (positions.partition.key, checkpoint.clone());
        let record = MergeCheckpointRecord { topic_id: key.topic_id, index: key.index, checkpoint };
        NewMergeCheckpoint { leader_epoch: positions.leader_epoch, record }
    };
    let outcome = shard
        .command(&SaveMergeCheckpoints { checkpoints: checkpoints.iter().map(draft).collect() }, 0);
    let are_saved = outcome.await.map(|outcome| outcome.are_saved).unwrap_or_default();
    for ((positions, checkpoint), _) in checkpoints.into_iter().zip(are_saved).filter(|(_, is)| *is)
    {
        positions.saved.replace(Some(checkpoint));
    }
}
