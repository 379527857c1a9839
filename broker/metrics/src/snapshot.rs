//! One look at all of a node's shards. Each copies out what it has, a slice in a turn, and the thread that asked puts
//! the parts together.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use nix::time::{ClockId, clock_gettime};
use ringlog_group::Progress;
use ringlog_group::driver::Route;
use ringlog_metadata::{Image, PartitionKey, PartitionState};
use ringlog_protocol::Offset;
use ringlog_runtime::{spawn, yield_now};
use ringlog_shard::{Counts, Mailbox, Partition, Shard, Traffic};
use uuid::Uuid;

use super::collector::Collector;
use super::lag::{self, GroupLag};

/// With the wait for other nodes, this fits the ten seconds that Prometheus gives a scrape.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Each of these takes a shard some tens of microseconds.
const REPLICAS_PER_TURN: usize = 256;
const OFFSETS_PER_TURN: usize = 2048;

/// What looking up a group or one of its topics costs, counted in offsets.
const LOOKUP_COST: usize = 16;

pub struct Snapshot {
    pub(crate) image: Arc<Image>,
    pub uptime_ms: i64,
    pub shards: Vec<ShardSnapshot>,
    /// Those that this node has a replica of, by name.
    pub topics: BTreeMap<Arc<str>, TopicSnapshot>,
    /// Those that this node coordinates.
    pub groups: Vec<GroupLag>,
    pub(super) unloaded_coordinators: usize,
}

pub struct ShardSnapshot {
    pub totals: ShardTotals,
    pub(super) replicas: Vec<ReplicaSnapshot>,
    pub(super) failed_replicas: usize,
    copies: Vec<ringlog_mirror::MirrorProgress>,
}

/// What a shard can say without looking at its partitions.
pub struct ShardTotals {
    pub cpu: Duration,
    pub activity: ringlog_runtime::Activity,
    pub counts: Counts,
    pub connections: usize,
    pub(super) hand_overs: u64,
    pub(super) hand_overs_called_off: u64,
    pub(super) journal_syncs: (u64, Duration),
    pub(super) journal_bytes: u64,
}

pub(super) struct ReplicaSnapshot {
    pub(super) key: PartitionKey,
    pub(super) size_bytes: u64,
    pub(super) start_offset: Offset,
    pub(super) is_leader: bool,
    /// Where consumers see it end. Only a leader can say, and a new one not at once.
    pub(super) end_offset: Option<Offset>,
    pub(super) stable_offset: Offset,
    pub(super) is_poisoned: bool,
}

/// All but the traffic is of the partitions that this node leads.
#[derive(Default)]
pub struct TopicSnapshot {
    pub traffic: Traffic,
    pub leaders: usize,
    pub under_replicated: usize,
    pub(super) under_min_isr: usize,
    pub size_bytes: u64,
}

impl Snapshot {
    /// Blocks, so no shard may call it. `None` if a shard does not answer: sums without it would seem to have fallen.
    pub fn take(mailboxes: &[Mailbox<Collector>]) -> Option<Self> {
        let deadline = Instant::now() + TIMEOUT;
        // Offsets are read before the ends of the logs, which therefore are never behind them.
        let coordinated = on_each(mailboxes, deadline, read_groups)?;
        // A partition that moved meanwhile would be counted twice, or not at all.
        let hold = |it: Rc<Collector>| async move { it.shard.node().placement_lock.hold().await };
        let placement = on_each(&mailboxes[..1], deadline, hold)?;
        let shards = on_each(mailboxes, deadline, read_shard)?;
        drop(placement);
        let clock = |collector: Rc<Collector>| async move {
            let shard = &collector.shard;
            (shard.image(), shard.steady_ms(), shard.config().node_id)
        };
        let (image, uptime_ms, node_id) = on_each(&mailboxes[..1], deadline, clock)?.pop()?;

        let unloaded_coordinators = coordinated.iter().map(|(_, unloaded)| unloaded).sum();
        let progress = coordinated.into_iter().flat_map(|(groups, _)| groups).collect();
        let replicas = shards.iter().flat_map(|shard| &shard.replicas);
        let ends = replicas.filter_map(|it| Some((it.key, it.end_offset?))).collect();
        let groups = lag::work_out(progress, ends, &image, node_id, &mailboxes[0]);
        let topics = sum_topics(&shards, &image);
        Some(Self { image, uptime_ms, shards, topics, groups, unloaded_coordinators })
    }

    /// The mirrored partitions that this node leads, each with the name of its link.
    pub fn copies(&self) -> impl Iterator<Item = (&str, &ringlog_mirror::MirrorProgress)> {
        let copies = self.shards.iter().flat_map(|shard| &shard.copies);
        copies.filter_map(|copy| Some((&*self.image.links().get(copy.link_id)?.name, copy)))
    }
}

impl ShardTotals {
    /// Like [`Snapshot::take`], for one short turn of each shard. The counts have no topics.
    pub(super) fn take(mailboxes: &[Mailbox<Collector>]) -> Option<Vec<Self>> {
        on_each(mailboxes, Instant::now() + TIMEOUT, |collector| async move {
            Self::read(&collector.shard, collector.shard.metrics().read_without_topics())
        })
    }

    fn read(shard: &Shard, counts: Counts) -> Self {
        let (metrics, cpu) = (shard.metrics(), clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID));
        Self {
            activity: ringlog_runtime::activity(),
            cpu: cpu.map_or(Duration::ZERO, Duration::from),
            counts,
            connections: metrics.connections.get(),
            hand_overs: metrics.hand_overs.get(),
            hand_overs_called_off: metrics.hand_overs_called_off.get(),
            journal_syncs: metrics.journal_syncs.get(),
            journal_bytes: shard.journal_bytes(),
        }
    }
}

impl ShardSnapshot {
    pub fn leaders(&self) -> usize {
        self.replicas.iter().filter(|replica| replica.is_leader).count()
    }
}

fn on_each<T: Send + 'static, F: Future<Output = T> + 'static>(
    mailboxes: &[Mailbox<Collector>],
    deadline: Instant,
    work: fn(Rc<Collector>) -> F,
) -> Option<Vec<T>> {
    let ask = |mailbox: &Mailbox<Collector>| {
        let (sender, answer) = flume::bounded(1);
        mailbox.post(move |collector| {
            let work = work(collector.clone());
            spawn(async move { drop(sender.send(work.await)) });
        });
        answer
    };
    let answers: Vec<_> = mailboxes.iter().map(ask).collect();
    answers.into_iter().map(|answer| answer.recv_deadline(deadline).ok()).collect()
}

/// Also says how many of the shard's coordinators have not loaded their groups.
async fn read_groups(collector: Rc<Collector>) -> (Vec<Progress>, usize) {
    let (shard, runtime) = (&collector.shard, &collector.groups);
    let (mut groups, mut unloaded) = (Vec::new(), 0);
    for route in Route::all(shard).into_iter().filter(|route| route.owner == shard.index()) {
        let Some(group_ids) = runtime.peek(route, |coordinator| coordinator.group_ids()) else {
            unloaded += 1;
            continue;
        };
        let mut cost = 0;
        for group_id in group_ids {
            let progress =
                runtime.peek(route, |coordinator| coordinator.progress(group_id)).flatten();
            let topics = progress.iter().flat_map(|progress| &progress.topics);
            cost +=
                LOOKUP_COST + topics.map(|(_, offsets)| LOOKUP_COST + offsets.len()).sum::<usize>();
            groups.extend(progress);
            if cost >= OFFSETS_PER_TURN {
                cost = 0;
                yield_now().await;
            }
        }
        yield_now().await;
    }
    (groups, unloaded)
}

async fn read_shard(collector: Rc<Collector>) -> ShardSnapshot {
    let shard = &collector.shard;
    let partitions = shard.partitions();
    let mut replicas = Vec::with_capacity(partitions.len());
    for (index, partition) in partitions.into_iter().enumerate() {
        if index % REPLICAS_PER_TURN == 0 {
            yield_now().await;
        }
        replicas.extend(read_replica(&partition));
    }
    let copies = collector.mirrors.progress();
    let metrics = shard.metrics();
    metrics.switch_on();
    ShardSnapshot {
        totals: ShardTotals::read(shard, metrics.read()),
        replicas,
        failed_replicas: shard.failed_replica_count(),
        copies,
    }
}

fn read_replica(partition: &Partition) -> Option<ReplicaSnapshot> {
    let machine = partition.machine();
    let (log, replica) = (machine.log().ok()?, machine.replica());
    Some(ReplicaSnapshot {
        key: partition.key,
        size_bytes: log.size_bytes(),
        start_offset: log.start_offset(),
        is_leader: replica.is_leader(),
        end_offset: replica.latest_offset().ok(),
        stable_offset: log.last_stable_offset(log.high_watermark()),
        is_poisoned: log.is_poisoned(),
    })
}

fn sum_topics(shards: &[ShardSnapshot], image: &Image) -> BTreeMap<Arc<str>, TopicSnapshot> {
    let mut topics: HashMap<Uuid, TopicSnapshot> = HashMap::default();
    for shard in shards {
        for (&id, Traffic { appended, fetched }) in &shard.totals.counts.topics {
            let traffic = &mut topics.entry(id).or_default().traffic;
            traffic.appended.add(appended.bytes, appended.records);
            traffic.fetched.add(fetched.bytes, fetched.records);
        }
        for replica in &shard.replicas {
            let topic = topics.entry(replica.key.topic_id).or_default();
            if let Some(assignment) = image.partition(replica.key).filter(|_| replica.is_leader) {
                topic.leaders += 1;
                topic.size_bytes += replica.size_bytes;
                topic.under_replicated += usize::from(is_under_replicated(assignment));
                topic.under_min_isr +=
                    usize::from(assignment.isr.len() < assignment.min_isr as usize);
            }
        }
    }
    let named = |(id, topic)| Some((image.topic_by_id(id)?.name.clone(), topic));
    topics.into_iter().filter_map(named).collect()
}

/// The replicas that a move is still filling are not expected to be in sync.
fn is_under_replicated(assignment: &PartitionState) -> bool {
    assignment
        .replicas
        .iter()
        .any(|id| !assignment.isr.contains(id) && !assignment.adding.contains(id))
}
