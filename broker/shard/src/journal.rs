//! Driving a shard's journals, one for each disk. After a round of appends each gets one write, and one sync unless the last
//! is still under way. The partitions that wait are told of both.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use ringlog_metadata::Image;
use ringlog_partition::JournalEvent;
use ringlog_protocol::Offset;
use ringlog_runtime::sync::Notify;
use ringlog_runtime::{spawn, sync_data, timeout};
use ringlog_storage::{Journal, JournalJob, JournalSizes, JournalSync};
use uuid::Uuid;

use super::{Partition, PartitionKey, Shard};

/// Far longer than a sync, and far shorter than a client waits.
const ANSWERED_WAIT_MAX: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Journals {
    /// By [`JournalEvent`].
    waiting: [RefCell<Vec<Rc<Partition>>>; 2],
    /// An empty list whose memory is used again.
    spare: Cell<Vec<Rc<Partition>>>,
    /// Notified when a partition has heard from a journal or from a sync of its own.
    pub(super) progressed: Notify,
    has_tails: Notify,
    has_shortage: Notify,
}

impl Shard {
    /// Journals are a layout that the first release cannot read, so they wait until no node runs that.
    pub(super) fn start_journals(&self, image: &Image) {
        let mut workspace = self.workspace();
        if workspace.journals().is_empty() && image.agreed_features().has_journal() {
            let seed = || Uuid::new_v4().as_u64_pair().1;
            let journal = |path| Journal::new(path, JournalSizes::default(), seed());
            *workspace.journals() = self.dirs().paths().map(journal).collect();
        }
    }

    #[inline]
    pub(super) fn await_journal(&self, partition: Rc<Partition>, event: JournalEvent) {
        self.journals.waiting[event as usize].borrow_mut().push(partition);
        self.appends.wake();
    }

    /// Must follow each round of appends.
    pub(super) fn write_journals(&self) {
        let (mut has_failed, count) = (false, self.workspace().journals().len());
        for disk in 0..count {
            has_failed |= !self.workspace().journals()[disk].write();
            self.start_journal_work(disk);
        }
        self.appends.produces.borrow_mut().note_written(|| self.read_clock());
        self.tell_waiting(JournalEvent::Write);
        if has_failed {
            self.tell_waiting(JournalEvent::Sync);
        }
        if self.workspace().tail_bytes() > 0 {
            self.journals.has_tails.notify();
        }
    }

    fn start_journal_work(&self, disk: usize) {
        let mut workspace = self.workspace();
        let journal = &mut workspace.journals()[disk];
        while let Some(sync) = journal.begin_sync() {
            self.run_journal_sync(disk, sync);
        }
        // A log that cannot be flushed at a stop is dropped, and its entries have to stay.
        if let Some(job) = (!self.is_stopping()).then(|| journal.begin_job()).flatten() {
            self.run_journal_job(disk, job);
        }
        if journal.take_shortage() {
            self.journals.has_shortage.notify();
        }
    }

    /// If the disk hangs, the partitions that wait are closed meanwhile.
    fn run_journal_sync(&self, disk: usize, sync: JournalSync) {
        let (shard, began, running) = (self.shared(), Instant::now(), sync_data(sync.file()));
        spawn(async move {
            sync.finish(running.await);
            shard.node.disks[disk].note_sync(began);
            shard.metrics.journal_syncs.update(|(count, took)| (count + 1, took + began.elapsed()));
            shard.tell_waiting(JournalEvent::Sync);
            shard.start_journal_work(disk);
        });
    }

    #[inline(never)]
    fn run_journal_job(&self, disk: usize, job: JournalJob) {
        let (shard, running) = (self.shared(), self.node.disks[disk].change(|| job.run()));
        spawn(async move {
            let outcome = running.await.ok();
            shard.workspace().journals()[disk].finish_job(outcome);
            shard.start_journal_work(disk);
        });
    }

    fn tell_waiting(&self, event: JournalEvent) {
        let Journals { waiting, spare, progressed, .. } = &self.journals;
        if waiting[event as usize].borrow().is_empty() {
            return;
        }
        let (mut partitions, now) =
            (waiting[event as usize].replace(spare.take()), self.steady_ms());
        for partition in partitions.drain(..) {
            self.step(&partition, |machine, effects| {
                machine.poll_journal(event, &mut self.workspace(), now, effects);
            });
        }
        spare.set(partitions);
        progressed.notify();
    }

    /// Lets the journal of the disk with this number take back the files that logs have released. About once a second
    /// it also has to `tick`.
    pub fn tend_journal(&self, disk: usize, tick: bool) {
        if tick && let Some(journal) = self.workspace().journals().get_mut(disk) {
            journal.tick();
        }
        self.write_journals();
    }

    /// The size of its journals' files.
    pub fn journal_bytes(&self) -> u64 {
        self.workspace().journals().iter().map(Journal::size_bytes).sum()
    }

    /// Waits until some log has a tail in memory.
    pub async fn until_logs_have_tails(&self) {
        self.journals.has_tails.until(|| self.workspace().tail_bytes() > 0).await;
    }

    /// Waits until a journal next asks for files back.
    pub async fn until_journal_is_short(&self) {
        self.journals.has_shortage.notified().await;
    }

    /// Waits briefly for the sync of what has been acknowledged with `acks=1`. As in Kafka, a client of a single replica
    /// then finds its own record when it asks for an offset.
    pub async fn await_answered(&self, keys: impl Iterator<Item = PartitionKey>) {
        let answered = |key| {
            let partition = self.partition(key).ok()?;
            let offset = partition.machine().answered_offset();
            let is_storing = partition.machine().is_storing_below(offset);
            is_storing.then_some((partition, offset))
        };
        let storing = Vec::from_iter(keys.filter_map(answered));
        if !storing.is_empty() {
            let _too_slow = timeout(ANSWERED_WAIT_MAX, self.until_stored_below(storing)).await;
        }
    }

    /// Waits until none of these partitions has a write or a sync under way that it needs.
    pub async fn until_stored(&self, partitions: Vec<Rc<Partition>>) {
        self.until_stored_below(partitions.into_iter().map(|it| (it, Offset::MAX)).collect()).await;
    }

    async fn until_stored_below(&self, mut awaited: Vec<(Rc<Partition>, Offset)>) {
        let are_stored = || {
            while awaited.pop_if(|(it, offset)| !it.machine().is_storing_below(*offset)).is_some() {
            }
            awaited.is_empty()
        };
        self.journals.progressed.until(are_stored).await;
    }
}
