//! Where each source of a merged partition stands. The truth is the partition's bookmark in the metadata, and the
//! batches from the bookmark's offset on, which a new leader reads. Saving a new bookmark now and then keeps that short,
//! and lets retention and compaction have the batches before it.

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

/// Each round costs a sync for every merged partition that has grown, and one of the metadata for the shard.
pub(super) const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(5);

/// How much of the log is in memory at a time while it is being read.
const READ_BYTES: usize = 4 << 20;

/// Keeps a command to the controller, and the syncs that wait for the disk threads, within bounds.
const CHECKPOINTS_AT_ONCE: usize = 256;

pub(super) struct MergePositions {
    partition: Rc<Partition>,
    leader_epoch: LeaderEpoch,
    saved: RefCell<Option<MergeCheckpoint>>,
    /// The next to be saved, once the log is durable as far as it says.
    draft: RefCell<Option<MergeCheckpoint>>,
    /// By source, as of the log's end.
    current: RefCell<BTreeMap<i64, MergePosition>>,
    loading: async_lock::Mutex<()>,
    is_loaded: Cell<bool>,
}

impl MergePositions {
    pub(super) fn new(partition: Rc<Partition>, topic: &Topic) -> Self {
        Self {
            leader_epoch: partition.leader_epoch(),
            saved: RefCell::new(topic.bookmarks.get(&partition.key.index).cloned()),
            draft: RefCell::default(),
            current: RefCell::default(),
            loading: async_lock::Mutex::new(()),
            is_loaded: Cell::new(false),
            partition,
        }
    }

    /// The ledger must be loaded.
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

    /// Must come with every append, before any wait.
    pub(super) fn set(&self, position: MergePosition) {
        self.current.borrow_mut().insert(position.source_id, position);
    }

    /// Must have succeeded before anything is appended.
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
            shard.examine(&self.partition, offset, READ_BYTES, read_positions).await?
        {
            places.into_iter().for_each(|position| self.set(position));
            offset = next_offset.max(offset + 1);
        }

        // Nothing is kept for a partition without a bookmark, nor read below one that an unclean election has left
        // beyond the end.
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

    /// Tells each link that the log no longer has these `offsets`, if there are any. Whose records they were is not
    /// known, so they cannot be merged again without repeating others.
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
        for origin in topic.origins.iter().filter(|origin| key.index < origin.partitions) {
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

    /// Says whether there is anything to save. A draft that is waiting stays, or a busy log would never get one saved.
    fn prepare_draft(&self) -> bool {
        let is_changed = |current: &MergeCheckpoint| self.saved.borrow().as_ref() != Some(current);
        let draft = self.draft.take().or_else(|| self.checkpoint().ok().filter(is_changed));
        self.draft.replace(draft);
        self.draft.borrow().is_some()
    }

    /// The draft, if neither a change of leader nor a power cut can take the records that it counts.
    fn take_durable_draft(&self) -> Option<MergeCheckpoint> {
        let log = self.partition.log().ok()?;
        let durable_offset = log.synced_offset().min(log.high_watermark());
        self.draft.borrow_mut().take_if(|draft| draft.offset <= durable_offset)
    }
}

/// The place of each source after these batches, and the offset that follows them.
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

/// Moves the bookmarks on, as far as that is safe. What fails is left to the next round.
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
        let drafts = due.into_iter().filter_map(|it| Some((it, it.take_durable_draft()?)));
        save(shard, drafts.collect()).await;
    }
}

async fn save(shard: &Shard, checkpoints: Vec<(&MergePositions, MergeCheckpoint)>) {
    if checkpoints.is_empty() {
        return;
    }
    let draft = |(positions, checkpoint): &(&MergePositions, MergeCheckpoint)| {
        let (key, checkpoint) = (positions.partition.key, checkpoint.clone());
        let record = MergeCheckpointRecord {
            topic_id: key.topic_id,
            index: key.index,
            bookmark: checkpoint,
        };
        NewMergeCheckpoint { leader_epoch: positions.leader_epoch, record }
    };
    let outcome =
        shard.command(&SaveMergeCheckpoints { drafts: checkpoints.iter().map(draft).collect() }, 0);
    let are_saved = outcome.await.map(|outcome| outcome.are_saved).unwrap_or_default();
    for ((positions, checkpoint), _) in checkpoints.into_iter().zip(are_saved).filter(|(_, is)| *is)
    {
        positions.saved.replace(Some(checkpoint));
    }
}
