//! Runs the rounds of the planners that are [placed](super::plan::placement) on one shard. Without
//! links there is no task, timer or connection.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use ringlog_common::clock::now_ms;
use ringlog_common::log_limited;
use ringlog_metadata::{Link, LinkState, Notice, NoticeKind};
use ringlog_runtime::sync::Notify;
use ringlog_runtime::{sleep, spawn, timeout};
use ringlog_shard::{Mailboxes, Shard, Sharded};
use tracing::info;
use uuid::Uuid;

use super::copy::MirrorRegistry;
use super::group_offsets::OffsetSync;
use super::plan::placement::{planning_node, planning_shard};
use super::planner::Planner;
use super::requests::together;
use super::wire::PlannerReport;

/// The pause between rounds, for a source that answers quickly.
const PERIOD: Duration = Duration::from_secs(1);

/// The pause once the link is promoted, and only watches for later writes.
const PROMOTED_PERIOD: Duration = Duration::from_secs(5);

/// The pause while a promotion or removal is under way, and the first after a failure.
const SHORT_PAUSE: Duration = Duration::from_millis(200);
const MAX_PAUSE: Duration = Duration::from_secs(10);

/// The pause is never shorter than this, however often the status is requested.
const MIN_PAUSE: Duration = Duration::from_millis(50);

/// After a slow round, as with very many topics or groups, the pause is this many times as long as
/// the round.
const PAUSE_FACTOR: u32 = 4;

/// How long a status request waits for a new round before it uses the last one.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(3);

/// A source that refuses every one of its topics must not make a status too long to send.
const MAX_PROBLEMS: usize = 1000;

/// The planners of one shard.
pub struct PlannerScheduler {
    shard: Rc<Shard>,
    registry: Rc<MirrorRegistry>,
    offset_sync: Rc<OffsetSync>,
    mailboxes: Mailboxes<Self>,
    /// The running planners, by link id.
    tasks: RefCell<HashMap<Uuid, Rc<PlannerTask>>>,
}

#[derive(Default)]
struct PlannerTask {
    report: RefCell<Option<PlannerReport>>,
    rounds_begun: Cell<u64>,
    rounds_ended: Cell<u64>,
    /// Whether the next round is wanted now.
    is_woken: Cell<bool>,
    /// Whether a status request is waiting for the next round.
    is_status_wanted: Cell<bool>,
    changed: Notify,
}

/// The link, if this shard is to run its planner.
fn assigned_link(shard: &Shard, link_id: Uuid) -> Option<Arc<Link>> {
    let image = shard.image();
    let is_here = planning_node(&image) == Some(shard.config().node_id)
        && planning_shard(link_id, shard.count()) == shard.index()
        && !shard.is_stopping();
    let has_work =
        |link: &Link| link.state != LinkState::Promoted || link.promoted_topics.is_some();
    image.links().get(link_id).filter(|link| is_here && has_work(link)).cloned()
}

impl Sharded for PlannerScheduler {
    fn mailboxes(&self) -> &Mailboxes<Self> {
        &self.mailboxes
    }
}

impl PlannerScheduler {
    pub(super) fn start(
        registry: Rc<MirrorRegistry>,
        offset_sync: Rc<OffsetSync>,
        mailboxes: Mailboxes<Self>,
    ) -> Rc<Self> {
        let (shard, tasks) = (registry.shard.clone(), RefCell::default());
        let scheduler = Rc::new(Self { shard, registry, offset_sync, mailboxes, tasks });
        let listener = scheduler.clone();
        scheduler.shard.on_image(move |_, changes| {
            if changes.links || changes.brokers {
                listener.reconcile();
            }
        });
        scheduler
    }

    /// Starts the planners that this shard lacks, and wakes the others to read their links again.
    fn reconcile(self: &Rc<Self>) {
        let image = self.shard.image();
        for link in image.links().iter().filter(|it| assigned_link(&self.shard, it.id).is_some()) {
            self.tasks.borrow_mut().entry(link.id).or_insert_with(|| {
                let task = Rc::new(PlannerTask::default());
                spawn(task.clone().run(self.clone(), link.id));
                task
            });
        }
        self.tasks.borrow().values().for_each(|task| task.wake());
    }

    /// Fresh reports from this node's planners. A link is left out if its planner is elsewhere or
    /// has not finished a round.
    pub(super) async fn reports(self: &Rc<Self>, link_ids: &[Uuid]) -> Vec<PlannerReport> {
        let image = self.shard.image();
        let links = image.links().iter().filter(|link| link_ids.contains(&link.id));
        let answers = together(links.map(|link| link.id).map(|link_id| {
            self.ask(planning_shard(link_id, self.shard.count()), move |scheduler, reply| {
                let task = scheduler.tasks.borrow().get(&link_id).cloned();
                match task {
                    Some(task) => spawn(async move { reply.send(task.refresh().await) }),
                    None => reply.send(None),
                }
            })
        }));
        answers.await.into_iter().flatten().collect()
    }
}

impl PlannerTask {
    fn wake(&self) {
        self.is_woken.set(true);
        self.changed.notify();
    }

    async fn refresh(&self) -> Option<PlannerReport> {
        let next = self.rounds_begun.get() + 1;
        self.is_status_wanted.set(true);
        self.wake();
        let ended = self.changed.until(|| self.rounds_ended.get() >= next);
        let _ = timeout(REFRESH_TIMEOUT, ended).await;
        self.report.borrow().clone()
    }

    async fn run(self: Rc<Self>, scheduler: Rc<PlannerScheduler>, link_id: Uuid) {
        let PlannerScheduler { shard, registry, offset_sync, tasks, .. } = &*scheduler;
        let mut planner = Planner::new(registry.clone(), offset_sync.clone(), link_id);
        let mut failures = 0_u32;
        while let Some(link) = assigned_link(shard, link_id) {
            self.is_woken.set(false);
            self.rounds_begun.set(self.rounds_begun.get() + 1);
            let began = Instant::now();
            let is_reached = planner.round(&link, self.is_status_wanted.take()).await;
            if is_reached
                && failures > 0
                && (link.state.copies() || link.state == LinkState::Paused)
            {
                info!("link {} has reached its source again", link.name);
            }
            failures = if is_reached { 0 } else { failures.saturating_add(1) };
            self.publish(&link, planner.report.clone());

            let pause = match (link.state, failures) {
                (LinkState::Running | LinkState::Paused, 0) => {
                    PERIOD.max(began.elapsed() * PAUSE_FACTOR)
                }
                (LinkState::Running | LinkState::Paused, _) => {
                    SHORT_PAUSE.saturating_mul(2_u32.saturating_pow(failures - 1))
                }
                (LinkState::Promoted, _) => PROMOTED_PERIOD,
                _ => SHORT_PAUSE,
            };
            sleep(MIN_PAUSE).await;
            let _ = timeout(pause.min(MAX_PAUSE), self.changed.until(|| self.is_woken.get())).await;
        }
        tasks.borrow_mut().remove(&link_id);
        self.rounds_ended.set(u64::MAX);
        self.changed.notify();
    }

    /// Each problem is logged when it appears, and keeps that time for as long as it lasts.
    fn publish(&self, link: &Link, mut report: PlannerReport) {
        let before = self.report.take().unwrap_or_default().problems;
        let identity = |it: &Notice| (it.kind, it.topic.clone(), it.detail.clone());
        let since: HashMap<_, _> = before.iter().map(|it| (identity(it), it.time_ms)).collect();
        report.problems.sort_by_cached_key(identity);
        report.problems.dedup();
        report.problems.truncate(MAX_PROBLEMS);
        for problem in &mut report.problems {
            problem.time_ms = since.get(&identity(problem)).copied().unwrap_or_else(|| {
                if problem.kind != NoticeKind::Behind {
                    log_limited!(warn, "link {}: {problem}", link.name);
                }
                now_ms()
            });
        }
        self.report.replace(Some(report));
        self.rounds_ended.set(self.rounds_begun.get());
        self.changed.notify();
    }
}
