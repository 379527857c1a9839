//! What a step of the state machine leaves for its driver to do.

use std::ops::Range;

use ringlog_metadata::IsrProposal;
use ringlog_protocol::Offset;
use ringlog_replica::Millis;
use ringlog_storage::{AppendError, Appended, DeletionJob, SyncJob};

use super::error::PartitionError;

/// What an acknowledgement waits for, besides a sync that `flush.messages` or a transaction asks for.
#[derive(Clone, Copy, Debug)]
pub enum Acks {
    /// The leader's own write.
    Leader,
    /// The high watermark, for so long at most.
    All { timeout_ms: Millis },
}

impl Acks {
    /// For what coordinators write. The time is Kafka's default for `offsets.commit.timeout.ms`.
    pub const INTERNAL: Self = Self::All { timeout_ms: 5000 };
}

/// Where a batch was stored.
#[derive(Clone, Copy, Debug)]
pub struct AppendInfo {
    pub base_offset: Offset,
    /// -1 unless the topic stamps records with the broker's time.
    pub log_append_time_ms: i64,
    pub log_start_offset: Offset,
}

pub type AppendResult = Result<AppendInfo, PartitionError>;

/// What a journal does for the partitions that have entries in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JournalEvent {
    Write,
    /// A sync has ended, or a write has failed so that none will follow.
    Sync,
}

pub enum Effect<T> {
    /// The batch with this ticket has its result.
    Answer(T, AppendResult),
    /// Batches are queued. Call [`write`](crate::PartitionMachine::write) when no more are about to arrive.
    NeedsWrite,
    /// The leader's log has grown, so followers have more to fetch.
    Appended { bytes: u64, records: u64 },
    /// A follower's log has grown.
    Copied { bytes: u64 },
    /// The high watermark has passed `offsets`, and the last stable offset has passed `stable_offsets`, which may be
    /// empty.
    Readable { offsets: Range<Offset>, stable_offsets: Range<Offset> },
    /// The leader has to hear from its followers again, since one of them may have left the in-sync set.
    NeedsFetches,
    /// The leader epoch or the role has changed, or the partition has retired. No reader may go on waiting.
    RoleChanged,
    /// Have the journals written and synced, and call [`poll_journal`](crate::PartitionMachine::poll_journal) once, after
    /// the next such event.
    AwaitsJournal(JournalEvent),
    /// More batches need nothing further from the disk, and [wait](crate::PartitionMachine::tickets_awaiting_replicas)
    /// for the high watermark.
    AwaitsReplicas,
    /// Run the job, and pass its outcome to [`finish_awaited_sync`](crate::PartitionMachine::finish_awaited_sync).
    Sync(Box<SyncJob>),
    /// Run the job. Nothing waits for it.
    Delete(Box<DeletionJob>),
    /// For the controller.
    Propose(Box<IsrProposal>),
    /// Time alone may change something. Call [`visit`](crate::PartitionMachine::visit) once, soon.
    NeedsVisit,
    /// Retire the partition, and open its log again.
    NeedsReopen,
}

/// The effects of one partition. A driver uses one buffer for all its partitions, so steps allocate nothing.
pub struct Effects<T> {
    effects: Vec<Effect<T>>,
    answers: Vec<(T, AppendResult)>,
    /// What the log has said of each batch of a write. It is empty between steps.
    pub(super) verdicts: Vec<Result<Appended, AppendError>>,
}

impl<T> Default for Effects<T> {
    fn default() -> Self {
        Self { effects: Vec::new(), answers: Vec::new(), verdicts: Vec::new() }
    }
}

impl<T> Effects<T> {
    #[inline]
    pub(super) fn push(&mut self, effect: Effect<T>) {
        self.effects.push(effect);
    }

    #[inline]
    pub(super) fn answer(&mut self, ticket: T, result: AppendResult) {
        self.answers.push((ticket, result));
    }

    /// In order, except that answers come last. Readers must know of a record before its acknowledgement can leave,
    /// or a fetch that follows the acknowledgement could miss it.
    #[inline]
    pub fn drain(&mut self) -> impl Iterator<Item = Effect<T>> {
        let answers = self.answers.drain(..).map(|(ticket, result)| Effect::Answer(ticket, result));
        self.effects.drain(..).chain(answers)
    }
}
