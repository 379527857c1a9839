//! Moving a partition to another data directory. It is copied while it stays in use; for the last
//! stretch its appends wait in their queue, so clients see a short delay and no error. They resume
//! when the original is durably gone, or when its disk hangs. A move is given up if either disk hangs, unless the copy may
//! already have taken the original's place.

use std::cell::Cell;
use std::io;
use std::path::Path;
use std::rc::Rc;

use ringlog_datadir::FutureDirectory;
use ringlog_protocol::Offset;
use ringlog_runtime::spawn;
use ringlog_runtime::sync::oneshot;
use ringlog_shard::{Anchors, Mover, Partition, PartitionError, PartitionKey};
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

/// A job that is given up keeps both, so that the copy is deleted only once nothing writes to it.
struct Draft {
    job: MoveJob,
    dir: FutureDirectory,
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
        self.spawn(self.clone().run_moves(partition, state, self.shard.anchor([key])));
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

    async fn run_moves(
        self: Rc<Self>,
        partition: Rc<Partition>,
        state: Rc<Move>,
        _anchor: Anchors,
    ) {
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
        self: &Rc<Self>,
        root: usize,
        partition: &Rc<Partition>,
        state: &Move,
    ) -> Result<(), PartitionError> {
        let (image, PartitionKey { topic_id, index }) = (self.shard.image(), partition.key);
        let topic = image.topic_by_id(topic_id).ok_or(PartitionError::Unknown)?.clone();
        let (dirs, source) = (self.shard.dirs().clone(), partition.log()?.dir().to_owned());
        let source_root = dirs.root_of(topic_id, index).ok_or(PartitionError::Unknown)?;
        let mover = &self.shard.node().movers[source_root][root];
        let prepare = move || FutureDirectory::prepare(dirs, topic.identity(), index, root);
        let dir = mover.unless_hung(mover.step(prepare)).await?.map_err(failed_move(&source))?;
        let is_wanted = || match state.wanted_root.get() == root && !self.is_stopping() {
            true => Ok(()),
            false => Err(PartitionError::from(Error::Cancelled)),
        };
        let begin = || {
            is_wanted().and_then(|()| Ok(partition.log()?.begin_move(dir.draft().to_owned())?))
        };
        let job = when_free(begin).await?;
        let mut copy = Draft { job, dir };

        let copied = async {
            // Producers that outrun the copy are held back sooner, or it would never end.
            let mut last_round_bytes = u64::MAX;
            while (FINAL_STRETCH_BYTES..last_round_bytes).contains(&copy.job.remaining_bytes()) {
                last_round_bytes = copy.job.remaining_bytes();
                while copy.job.remaining_bytes() > 0 {
                    is_wanted()?;
                    copy = self.copy_some(copy, state, mover).await?;
                }
                partition.log()?.extend_move(&mut copy.job);
            }
            is_wanted()?;
            let pause = self.shard.pause_appends(partition);
            partition.log()?.freeze_for_move(&mut copy.job)?;
            let complete = mover.step(move || copy.job.run_to_end().map(|()| copy));
            let completed = mover.unless_hung(complete).await.flatten();
            Ok::<_, PartitionError>((completed, pause))
        };
        // The pause ends last, since a frozen log would refuse the appends.
        let (completed, _pause) = match copied.await {
            Ok((completed, pause)) => (completed.map_err(PartitionError::from), Some(pause)),
            Err(error) => (Err(error), None),
        };
        let mut copy = {
            // Had the log been closed meanwhile, it might have been opened again and written to.
            let mut log = partition.log()?;
            completed.inspect_err(|_| log.abandon_move())?
        };
        copy.dir.begin_switch();

        // A switch cannot be given up, so it goes on by itself. If a disk hangs, the log is closed until it has ended.
        let (maintenance, own, (sender, switched)) =
            (self.clone(), partition.clone(), oneshot::channel());
        spawn(async move {
            let mover = &maintenance.shard.node().movers[source_root][root];
            let switched = maintenance.switch(&own, copy, mover, &source).await;
            own.log().iter_mut().for_each(|log| log.abandon_move());
            drop(sender.send(switched));
        });
        match mover.unless_hung(switched).await {
            Ok(switched) => Ok(switched.unwrap_or(Err(Error::Cancelled))?),
            Err(hung) => Err(self.shard.abandon_log(partition, hung)),
        }
    }

    async fn copy_some(
        &self,
        mut copy: Draft,
        state: &Move,
        mover: &Mover,
    ) -> Result<Draft, Error> {
        let stopping = self.stopping.clone();
        let run = move || copy.job.run(&mut throttler(None, stopping)).map(|()| copy);
        let copy = mover.copy(run).await??;
        state.copied_bytes.set(copy.job.copied_bytes());
        state.copied_offset.set(copy.job.copied_offset());
        Ok(copy)
    }

    /// Puts the complete copy of a frozen log in the original's place.
    async fn switch(
        &self,
        partition: &Partition,
        Draft { job, mut dir }: Draft,
        mover: &Mover,
        source: &Path,
    ) -> Result<(), Error> {
        let committed = mover.step(move || dir.commit().map(|path| (dir, path))).await;
        let (dir, path) = committed.map_err(failed_move(source))?;
        tracing::info!("{partition} is now in {path:?}");
        if let Ok(mut log) = partition.log() {
            log.finish_move(&mut self.shard.workspace(), job, path);
        }
        self.shard.announce_new_files(partition);
        self.report("flush", partition, self.flush(partition, Flush::Checkpoint).await);
        if let Err(error) = self.shard.blocking(|| dir.remove_original()).await {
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
