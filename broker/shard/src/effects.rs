//! Driving a partition's state machine. Every change to a partition is a [step](Shard::step), and this is the one place
//! where its effects are carried out.

use ringlog_partition::{Effect, Effects};
use ringlog_runtime::spawn;
use ringlog_storage::{DeletionJob, Error, SyncJob};

use super::Shard;
use super::delayed_produce::Ticket;
use super::notify::URGENT;
use super::partition::{Machine, Partition};

impl Shard {
    /// Gives the partition's state machine an input, and then carries out the effects.
    #[inline]
    pub fn step<R>(
        &self,
        partition: &Partition,
        input: impl FnOnce(&mut Machine, &mut Effects<Ticket>) -> R,
    ) -> R {
        // The buffer is taken rather than borrowed, since an effect may lead to another step.
        let mut effects = self.effects.take();
        let result = input(&mut partition.machine.borrow_mut(), &mut effects);
        effects.drain().for_each(|effect| self.carry_out(partition, effect));
        self.effects.set(effects);
        result
    }

    /// The state machine is not borrowed meanwhile.
    #[inline]
    fn carry_out(&self, partition: &Partition, effect: Effect<Ticket>) {
        let key = &partition.key;
        match effect {
            Effect::Answer(ticket, result) => self.answer(ticket, result),
            Effect::NeedsWrite => self.appends.schedule(partition.shared()),
            Effect::Appended { bytes, records } => {
                self.metrics.count(|it| it.topic(key.topic_id).appended.add(bytes, records));
                self.load.note_traffic(partition, bytes);
                self.notify_followers(partition, URGENT);
            }
            Effect::Copied { bytes } => {
                self.metrics.count(|it| it.replicated_in_bytes += bytes);
                self.load.note_traffic(partition, bytes);
            }
            Effect::Readable { offsets, stable_offsets } => {
                self.announce_readable(partition, offsets, stable_offsets);
            }
            Effect::NeedsFetches => self.notify_followers(partition, URGENT),
            Effect::RoleChanged => {
                self.notify_consumers(partition, |_| URGENT);
                self.notify_followers(partition, URGENT);
                self.replicas.note_role_change(partition.shared());
                self.journals.progressed.notify();
            }
            Effect::AwaitsJournal(event) => self.await_journal(partition.shared(), event),
            Effect::AwaitsReplicas if self.stage_clock.is_on => {
                let (mut machine, now) =
                    (partition.machine.borrow_mut(), self.stage_clock.latest.get());
                let tickets = machine.tickets_awaiting_replicas();
                self.appends.produces.borrow_mut().note_stored(tickets, now);
            }
            Effect::AwaitsReplicas => {}
            Effect::Sync(job) => self.run_awaited_sync(partition, *job),
            Effect::Delete(job) => self.run_deletion(partition, *job),
            Effect::Propose(proposal) => self.active.propose(*proposal),
            Effect::NeedsVisit => self.active.add(partition.shared()),
            Effect::NeedsReopen => self.replicas.schedule_reopen(*key),
        }
    }

    #[inline(never)]
    fn run_awaited_sync(&self, partition: &Partition, job: SyncJob) {
        let (shard, partition) = (self.shared(), partition.shared());
        let running = self.disk_of(partition.key).sync(|| job.run());
        spawn(async move {
            // Closing the log answers the writes that wait.
            let outcome = running.await.map_err(|hung| shard.abandon_log(&partition, hung));
            let (Ok(outcome), now) = (outcome, shard.steady_ms()) else { return };
            shard.step(&partition, |it, effects| it.finish_awaited_sync(outcome, now, effects));
            shard.journals.progressed.notify();
        });
    }

    #[inline(never)]
    fn run_deletion(&self, partition: &Partition, job: DeletionJob) {
        let running = self.disk_of(partition.key).change(|| job.run());
        let partition = partition.shared();
        spawn(async move {
            match running.await.flatten() {
                Ok(()) | Err(Error::Cancelled) => {}
                Err(error) => tracing::error!("cannot delete from {partition}: {error}"),
            }
        });
    }
}
