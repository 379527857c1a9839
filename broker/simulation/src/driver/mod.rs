//! What drives the real [`PartitionMachine`]s of a simulated node, as a shard does on a real one. It gives them their
//! inputs, carries out their effects, and runs their jobs, late and in any order. It makes no decisions of its own.

mod audit;
mod fetch;
mod jobs;
mod journal;
mod logs;
mod repair;

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use ringlog_config::BrokerConfig;
use ringlog_metadata::{Image, IsrProposal, PartitionKey};
use ringlog_partition::{Acks, Effect, Effects, Now, OfflineLog, PartitionError, PartitionMachine};
use ringlog_protocol::batch::Scratch;
use ringlog_protocol::{ErrorCode, LeaderEpoch, Offset};
use ringlog_replica::Millis;
use ringlog_storage::simulated::Disk;
use ringlog_storage::{Found, Origin, ValidatedBatch, Workspace};

pub use self::audit::read_unchecked;
use self::jobs::Job;
use self::journal::{JournalWork, Journaling};
pub use self::logs::LogEnds;
use crate::environment::Environment;
use crate::records::fingerprint;

/// This is small, so that files are closed and opened again.
const OPEN_FILES_MAX: usize = 6;

pub type Machine = PartitionMachine<Ticket>;

/// A client's write.
#[derive(Clone, Copy)]
pub struct Ticket {
    number: u32,
    fingerprint: u32,
    acks: Acks,
}

pub struct Driver {
    config: Arc<BrokerConfig>,
    /// Which run of its process this is. An answer goes only to the run that asked.
    run: u32,
    disk: Rc<Disk>,
    image: Arc<Image>,
    workspace: Workspace,
    partitions: BTreeMap<PartitionKey, Partition>,
    /// Each with what has served the log before in this process.
    offline: BTreeMap<PartitionKey, (OfflineLog, Option<Machine>)>,
    next_reopen_at: Millis,
    jobs: BTreeMap<u32, (PartitionKey, Job)>,
    journaling: Journaling,
    journal_work: BTreeMap<u32, JournalWork>,
    /// Numbers jobs, and the openings of logs.
    counter: u32,
    /// For the controller.
    pub proposals: Vec<IsrProposal>,
}

struct Partition {
    machine: Machine,
    /// Distinguishes this machine from those that had the log before it was reopened.
    opening: u32,
    needs_visit: bool,
    fetches: u32,
    next_fetch_at: Millis,
    /// Whether its log has been read in full since it was opened or damaged.
    is_scrubbed: bool,
    /// The checker has seen every record below this offset.
    audited_offset: Offset,
    /// The last epoch in which the checker has seen it lead.
    audited_epoch: LeaderEpoch,
}

impl Driver {
    pub fn image(&self) -> &Image {
        &self.image
    }

    pub fn machine(&self, key: PartitionKey) -> Option<&Machine> {
        Some(&self.partitions.get(&key)?.machine)
    }

    /// The result goes to the [answers](Environment::answers), under `number`.
    pub fn append(
        &mut self,
        key: PartitionKey,
        (bytes, origin): (Bytes, Origin),
        (number, acks): (u32, Acks),
        env: &mut Environment,
    ) {
        let Some(log) = self.machine(key).and_then(|machine| machine.log().ok()) else {
            env.answers.insert(number, Err(ErrorCode::NOT_LEADER_OR_FOLLOWER));
            return;
        };
        let ticket = Ticket { number, fingerprint: fingerprint(&bytes), acks };
        let batch = match origin {
            Origin::Producer => {
                ValidatedBatch::from_producer(bytes, log.config(), env.now, &mut Scratch::new())
            }
            _ => ValidatedBatch::from_broker(bytes, origin),
        };
        self.step(key, env, |machine, _, effects| machine.enqueue(batch, acks, ticket, effects));
    }

    pub fn tick(&mut self, env: &mut Environment) {
        self.reopen_offline_logs(env);
        self.tend_journal(env);
        let (image, now) = (self.image.clone(), env.now);
        for key in self.keys() {
            if self.partitions.get_mut(&key).is_some_and(|it| std::mem::take(&mut it.needs_visit)) {
                self.step(key, env, |machine, _, effects| machine.visit(&image, now, effects));
            }
            self.check_poison(key, env);
            if self.partitions.get(&key).is_some_and(|it| now >= it.next_fetch_at) {
                self.fetch(key, env);
                self.request_repair(key, env);
            }
        }
    }

    /// Gives a partition's state machine an input, shows the checker what has come of it, and carries out the effects.
    /// `None` if the partition is not in service, which any step may bring about.
    fn step<R>(
        &mut self,
        key: PartitionKey,
        env: &mut Environment,
        input: impl FnOnce(&mut Machine, &mut Workspace, &mut Effects<Ticket>) -> R,
    ) -> Option<R> {
        let (partition, mut effects) = (self.partitions.get_mut(&key)?, Effects::default());
        let result = input(&mut partition.machine, &mut self.workspace, &mut effects);
        let replica_id = self.audit(key, env, &mut effects);
        let (mut needs_write, mut needs_reopen) = (false, false);
        for effect in effects.drain() {
            match effect {
                Effect::Answer(ticket, result) => audit::answer(replica_id, ticket, result, env),
                Effect::NeedsWrite => needs_write = true,
                Effect::NeedsReopen => needs_reopen = true,
                Effect::Sync(job) => self.start_job(key, Job::AwaitedSync(*job), env),
                Effect::Delete(job) => self.start_job(key, Job::Deletion(*job), env),
                Effect::Propose(proposal) => self.proposals.push(*proposal),
                Effect::NeedsVisit => self.partitions.get_mut(&key)?.needs_visit = true,
                Effect::AwaitsJournal(event) => self.await_journal(key, event, env),
                Effect::Appended { .. } | Effect::Copied { .. } => self.end_round(env),
                // This only serves the metrics.
                Effect::AwaitsReplicas => {}
                // These wake readers, and here every reader polls.
                Effect::Readable { .. } | Effect::NeedsFetches | Effect::RoleChanged => {}
            }
        }
        if needs_write {
            self.write(key, env);
        }
        if needs_reopen {
            self.take_offline(key, env);
        }
        Some(result)
    }

    fn write(&mut self, key: PartitionKey, env: &mut Environment) {
        let now = now(env);
        self.step(key, env, |it, workspace, effects| it.write(workspace, now, effects));
    }

    /// The first batches within `offsets`, checked, as they are sent to another replica.
    fn read_checked(
        &mut self,
        key: PartitionKey,
        (offsets, max_bytes): (Range<Offset>, usize),
        env: &mut Environment,
    ) -> Result<Option<Vec<u8>>, PartitionError> {
        self.step_on_log(key, env, |machine, workspace| {
            let (log, start) = (machine.log_mut()?, offsets.start);
            Ok(match log.fetch(workspace, offsets, (max_bytes, max_bytes), true)? {
                None => None,
                Some(Found::Recent(bytes)) => Some(bytes),
                Some(Found::InFile(range)) => {
                    Some(log.begin_check(workspace, start, &range)?.read()?)
                }
            })
        })
    }

    /// A step that uses the log directly. If that shows it to be damaged, the machine is told.
    fn step_on_log<R>(
        &mut self,
        key: PartitionKey,
        env: &mut Environment,
        input: impl FnOnce(&mut Machine, &mut Workspace) -> Result<R, PartitionError>,
    ) -> Result<R, PartitionError> {
        let result = self.step(key, env, |machine, workspace, effects| {
            input(machine, workspace).inspect_err(|error| {
                if let PartitionError::Storage(error) = error {
                    machine.check_for_damage(error, effects);
                }
            })
        });
        result.unwrap_or(Err(PartitionError::Unknown))
    }

    /// Those of the partitions that are in service.
    fn keys(&self) -> Vec<PartitionKey> {
        self.partitions.keys().copied().collect()
    }

    fn next_number(&mut self) -> u32 {
        self.counter += 1;
        self.counter
    }
}

fn now(env: &Environment) -> Now {
    Now { steady_ms: env.now, wall_ms: env.now }
}
