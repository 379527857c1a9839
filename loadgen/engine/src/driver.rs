//! Takes a run through its stages: connecting, load, and the wait for what is still under way.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use ringlog_format::units;

use super::backlog::{BacklogPlan, Stage};
use super::meter::Counts;
use super::progress::Progress;
use super::shared::{Phase, Shared, TICK, lock, nanoseconds};
use super::target::Target;
use super::topics::Topics;
use crate::check::LogBounds;
use crate::interrupt;
use ringlog_loadgen_model::result::Backlog;

/// Kafka's first group has to wait for its offsets topic, and then for a few rebalances.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(90);
/// After Ctrl-C, records under way get this long.
const INTERRUPTED_DRAIN: Duration = Duration::from_secs(2);
/// A record may reach the end of its log this long after an acknowledgement of `acks` 0 or 1.
const SETTLING_TIME: Duration = Duration::from_secs(2);

/// What the driver knows of a run that the workers do not.
#[derive(Default)]
pub struct DriverReport {
    pub interrupted: bool,
    pub backlog: Option<Backlog>,
    /// By topic, then partition; unset if the broker did not tell.
    pub bounds: Option<Vec<LogBounds>>,
    pub warnings: Vec<String>,
}

struct Driver<'a, F> {
    shared: &'a Shared,
    has_dead_worker: F,
    progress: Progress,
    counts: Counts,
    last_progress: Instant,
    report: DriverReport,
}

pub async fn drive(
    shared: &Shared,
    topics: &Topics<'_>,
    target: &Target,
    has_dead_worker: impl Fn() -> bool,
) -> Result<DriverReport> {
    let mut driver = Driver {
        shared,
        has_dead_worker,
        progress: Progress::new(shared),
        counts: shared.counts(),
        last_progress: Instant::now(),
        report: DriverReport::default(),
    };
    driver.await_clients().await?;
    shared.enter(Phase::Running);
    driver.load(target).await?;
    driver.drain(topics).await?;
    Ok(driver.report)
}

impl<F: Fn() -> bool> Driver<'_, F> {
    async fn tick(&mut self) -> Result<()> {
        ringlog_runtime::sleep(TICK).await;
        ensure!(!(self.has_dead_worker)(), "a generator thread has stopped");
        let counts = self.shared.counts();
        if (counts.acknowledged, &counts.consumed)
            != (self.counts.acknowledged, &self.counts.consumed)
        {
            self.last_progress = Instant::now();
        }
        self.counts = counts;
        Ok(())
    }

    fn is_stalled(&self) -> bool {
        self.last_progress.elapsed() >= self.shared.workload.drain_timeout
    }

    async fn await_clients(&mut self) -> Result<()> {
        let shared = self.shared;
        loop {
            self.tick().await?;
            if let Some(error) =
                shared.worker_statuses.iter().find_map(|status| lock(status).connect_error.take())
            {
                bail!("a client could not start: {error}");
            }
            let are_connected = shared
                .worker_statuses
                .iter()
                .all(|status| lock(status).clients_connecting == Some(0));
            if are_connected
                && shared
                    .groups
                    .iter()
                    .all(|group| lock(group).is_settled(shared.workload.consumers))
            {
                self.last_progress = Instant::now();
                return Ok(());
            }
            ensure!(!interrupt::is_requested(), interrupt::Interrupted);
            ensure!(
                self.last_progress.elapsed() < CONNECT_TIMEOUT,
                "{} within {}",
                if are_connected {
                    "the consumer groups did not settle"
                } else {
                    "the clients did not all connect"
                },
                units::duration(CONNECT_TIMEOUT)
            );
        }
    }

    async fn load(&mut self, target: &Target) -> Result<()> {
        let shared = self.shared;
        let planned_end_ns = shared.warmup_ns + nanoseconds(shared.workload.duration);
        let mut backlog = BacklogPlan::new(&shared.workload);
        while shared.now_ns() < shared.end_ns() {
            backlog.advance(shared.now_ns(), self.counts.highest_lag());
            shared.consumers_paused.store(backlog.stage == Stage::Building, Ordering::Relaxed);
            // Workers go by the end that they last saw, so it is never put in their past.
            let soon_ns = shared.now_ns() + nanoseconds(Duration::from_millis(1));
            if backlog.stage == Stage::Over || self.is_stalled() {
                shared.end_by(planned_end_ns.max(soon_ns));
            }
            if interrupt::is_requested() {
                self.report.interrupted = true;
                shared.end_by(soon_ns);
            }
            let stage = match backlog.stage {
                _ if shared.now_ns() < shared.warmup_ns => "warm-up",
                Stage::Building => "backlog",
                Stage::Draining => "catch-up",
                _ => "measuring",
            };
            if self.progress.show(shared, stage, &self.counts) && target.is_short_of_space() {
                self.report.warnings.push(
                    "The run was cut short, as the temporary broker's disk was nearly full."
                        .to_owned(),
                );
                shared.end_by(soon_ns);
            }
            self.tick().await?;
            if self.counts.acknowledged == 0 && self.counts.failed > 0 {
                self.fail_if_nothing_is_acknowledged().await?;
            }
        }
        shared.consumers_paused.store(false, Ordering::Relaxed);
        self.report.backlog = backlog.outcome;
        Ok(())
    }

    /// The first answers were all failures. Unless some record gets through soon, none ever will.
    async fn fail_if_nothing_is_acknowledged(&mut self) -> Result<()> {
        let deadline = Instant::now() + SETTLING_TIME;
        while self.counts.acknowledged == 0 {
            let error = self
                .shared
                .worker_statuses
                .iter()
                .find_map(|status| lock(status).send_error.clone());
            ensure!(
                Instant::now() < deadline,
                "no record can be sent: {}",
                error.unwrap_or_default()
            );
            self.tick().await?;
        }
        Ok(())
    }

    /// Waits until every record has its answer and the consumers have read each log to its end.
    async fn drain(&mut self, topics: &Topics<'_>) -> Result<()> {
        let shared = self.shared;
        let mut give_up_at = None;
        let mut asked_at: Option<Instant> = None;
        self.last_progress = Instant::now();
        loop {
            self.progress.show(shared, "finishing", &self.counts);
            if interrupt::is_requested() {
                self.report.interrupted = true;
                give_up_at.get_or_insert(Instant::now() + INTERRUPTED_DRAIN);
            }
            let have_producers_finished =
                shared.worker_statuses.iter().all(|status| lock(status).producers_running == 0);
            self.tick().await?;
            let must_give_up =
                self.is_stalled() || give_up_at.is_some_and(|time| Instant::now() >= time);
            let is_all_read = have_producers_finished && self.counts.highest_lag() == 0;
            let is_quiet = have_producers_finished && self.last_progress.elapsed() >= SETTLING_TIME;
            if must_give_up
                || (is_all_read || is_quiet)
                    && asked_at.is_none_or(|time| time.elapsed() >= SETTLING_TIME)
            {
                let answer = ringlog_runtime::timeout(SETTLING_TIME, topics.bounds()).await;
                self.report.bounds = answer.ok().and_then(Result::ok);
                asked_at = Some(Instant::now());
            }
            if must_give_up
                || is_all_read && is_quiet
                || (is_all_read || is_quiet) && self.has_reached_the_ends()
            {
                return Ok(());
            }
        }
    }

    fn has_reached_the_ends(&self) -> bool {
        let Some(bounds) = &self.report.bounds else { return false };
        (0..self.shared.workload.subscriptions() as usize).all(|subscription| {
            let checks = (0..self.shared.topics.len())
                .flat_map(|topic| self.shared.checks(subscription, topic));
            checks.zip(bounds).all(|(check, log)| {
                lock(check).next_offset().max(log.start_offset) >= log.end_offset
            })
        })
    }
}
