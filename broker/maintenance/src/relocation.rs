//! Moving a partition to another data directory. It is copied while it stays in use; for the last
//! stretch its appends wait in their queue, so clients see a short delay and no error. They resume
//! only when the original is durably gone, so a crash never leaves two copies that differ.

use std::cell::Cell;
use std::io;
use std::path::Path;
use std::rc::Rc;

use ringlog_datadir::FutureDirectory;
use ringlog_protocol::Offset;
use ringlog_shard::{Disk, Partition, PartitionError, PartitionKey};
use ringlog_storage::{Error, MoveJob};

use super::flush::Flush;
use super::throttler::throttler;
use super::{Maintenance, when_free};

/// Appends are held back once no more than this is left to copy.
const FINAL_STRETCH_BYTES: u64 = 4 << 20;

pub(super) struct Move {
    /// The data directory last asked for, by its position in `log.dirs`.
    wanted_root: Cell<usize>,
    copied_bytes: Cell<u64>,
    copied_offset: Cell<Offset>,
}

/// A copy that is yet to take the place of its partition.
pub struct FutureReplica {
    pub root: usize,
    pub size_bytes: u64,
    pub offset_lag: i64,
}

impl Maintenance {
    /// Starts moving one of this shard's partitions to `root`. Asking again redirects the move, and
    /// asking for the directory that it is in calls it off.
    pub fn move_partition(
        self: &Rc<Self>,
        key: PartitionKey,
        root: usize,
    ) -> Result<(), PartitionError> {
        let partition = self.shard.partition(key)?;
        if partition.log()?.is_poisoned() {
            return Err(Error::Poisoned { dir: partition.log()?.dir().to_owned() }.into());
        }
        let mut moves = self.moves.borrow_mut();
        if let Some(under_way) = moves.get(&key) {
            under_way.wanted_root.set(root);
            return Ok(());
        }
        let (copied_bytes, copied_offset) = Default::default();
        let state = Rc::new(Move { wanted_root: Cell::new(root), copied_bytes, copied_offset });
        moves.insert(key, state.clone());
        drop(moves);
        self.spawn(self.clone().run_moves(partition, state));
        Ok(())
    }

    pub fn future_replica(&self, partition: &Partition) -> Option<FutureReplica> {
        let state = self.moves.borrow().get(&partition.key)?.clone();
        let log = partition.log().ok()?;
        self.destination(partition, &state).map(|root| FutureReplica {
            root,
            size_bytes: state.copied_bytes.get(),
            offset_lag: log.end_offset() - state.copied_offset.get().max(log.start_offset()),
        })
    }

    /// Where the partition is wanted, unless it is there or is gone.
    fn destination(&self, partition: &Partition, state: &Move) -> Option<usize> {
        let root = self.shard.dirs().root_of(partition.key.topic_id, partition.key.index)?;
        Some(state.wanted_root.get()).filter(|&wanted| wanted != root)
    }

    async fn run_moves(self: Rc<Self>, partition: Rc<Partition>, state: Rc<Move>) {
        while let Some(root) = self.destination(&partition, &state) {
            match self.move_to(root, &partition, &state).await {
                Ok(()) => {}
                Err(_) if state.wanted_root.get() != root => {}
                Err(error) => {
                    tracing::error!("{partition} was not moved: {error}");
                    break;
                }
            }
        }
        self.moves.borrow_mut().remove(&partition.key);
    }

    async fn move_to(
        &self,
        root: usize,
        partition: &Rc<Partition>,
        state: &Move,
    ) -> Result<(), PartitionError> {
        let image = self.shard.image();
        let topic =
            image.topic_by_id(partition.key.topic_id).ok_or(PartitionError::Unknown)?.clone();
        let (dirs, index, source) =
            (self.shard.dirs().clone(), partition.key.index, partition.log()?.dir().to_owned());
        let destination = &self.shard.node().disks[root];
        let prepared = destination
            .change_surely(move || FutureDirectory::prepare(dirs, topic.identity(), index, root));
        let future_dir = prepared.await.map_err(failed_move(&source))?;
        let is_wanted = || match state.wanted_root.get() == root && !self.is_stopping() {
            true => Ok(()),
            false => Err(PartitionError::from(Error::Cancelled)),
        };
        let begin = || {
            is_wanted()
                .and_then(|()| Ok(partition.log()?.begin_move(future_dir.draft().to_owned())?))
        };
        let mut job = when_free(begin).await?;

        let moved = async {
            // Producers that outrun the copy are held back sooner, or it would never end.
            let mut last_round_bytes = u64::MAX;
            while (FINAL_STRETCH_BYTES..last_round_bytes).contains(&job.remaining_bytes()) {
                last_round_bytes = job.remaining_bytes();
                while job.remaining_bytes() > 0 {
                    is_wanted()?;
                    job = self.copy_some(job, state, destination).await?;
                }
                partition.log()?.extend_move(&mut job);
            }
            is_wanted()?;
            let _pause = self.shard.pause_appends(partition);
            partition.log()?.freeze_for_move(&mut job);
            let switched = self.switch(partition, job, (future_dir, destination), &source).await;
            // Before the appends resume, which a frozen log would refuse.
            partition.log()?.abandon_move();
            switched
        };
        let moved = moved.await;
        partition.log()?.abandon_move();
        moved
    }

    async fn copy_some(
        &self,
        mut job: MoveJob,
        state: &Move,
        destination: &Disk,
    ) -> Result<MoveJob, Error> {
        let stopping = self.stopping.clone();
        let job = destination
            .background(move || job.run(&mut throttler(None, stopping)).map(|()| job))
            .await?;
        state.copied_bytes.set(job.copied_bytes());
        state.copied_offset.set(job.copied_offset());
        Ok(job)
    }

    /// Completes the copy of a frozen log, and puts it in the original's place.
    async fn switch(
        &self,
        partition: &Partition,
        mut job: MoveJob,
        (mut future_dir, destination): (FutureDirectory, &Disk),
        source: &Path,
    ) -> Result<(), PartitionError> {
        let failed = failed_move(source);
        let (job, future_dir, dir) = (destination.change_surely(move || {
            job.run_to_end()?;
            let dir = future_dir.commit().map_err(failed)?;
            Ok::<_, Error>((job, future_dir, dir))
        }))
        .await?;
        if let Ok(mut log) = partition.log() {
            log.finish_move(&mut self.shard.workspace(), job, dir);
            tracing::info!("{partition} is now in {:?}", log.dir());
        }
        self.report("flush", partition, self.flush(partition, Flush::Checkpoint).await);
        let removed = self.shard.disk_at(source).change_surely(|| future_dir.remove_original());
        if let Err(error) = removed.await {
            tracing::error!(
                "cannot remove {source:?}, which will be tried again at the next start: {error}"
            );
        }
        Ok(())
    }
}

fn failed_move(dir: &Path) -> impl FnOnce(io::Error) -> Error + use<> {
    let path = dir.to_owned();
    |source| Error::Io { action: "move", path, source }
}
