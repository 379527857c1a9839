//! Takes a run through its stages: connecting, load, and the wait for what is still under way.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, bail, ensure};
use ringlog_format::units;

use super::backlog::{BacklogPlan, Stage};
use super::meter::Counts;
use super::progress::Progress;
use super::shared::{Shared, lock};
use super::target::Target;
use super::topics::Topics;
use crate::check::LogBounds;
use crate::clock::{TICK, nanoseconds};
use crate::encoded;
use crate::interrupt;
use crate::refusal;
use crate::remote::Uplink;
use crate::space::{self, SpaceWatch};
use crate::warm_up::WarmUp;
use ringlog_loadgen_model::result::Backlog;
use ringlog_loadgen_probe::Monitor;

/// Kafka's first group has to wait for its offsets topic, and then for a few rebalances.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(90);
/// Clients that take longer than this may have been turned away.
const SLOW_CONNECT: Duration = Duration::from_millis(500);
/// By then every client has tried to reach its partitions' leaders.
const FIRST_SENDS_NS: u64 = 300_000_000;
/// How closely a run's end is followed when it comes with the last record.
const SHORT_TICK: Duration = Duration::from_millis(2);
/// After Ctrl-C, records under way get this long.
const INTERRUPTED_DRAIN: Duration = Duration::from_secs(2);
/// A record may reach the end of its log this long after an acknowledgement of `acks` 0 or 1.
const SETTLING_TIME: Duration = Duration::from_secs(2);

/// What the driver knows of a run that the workers do not.
#[derive(Default)]
pub struct DriverReport {
    pub interrupted: bool,
    /// Whether nothing was getting through when the measured time ended.
    pub has_stalled: bool,
    pub backlog: Option<Backlog>,
    /// By topic, then partition; unset if the broker did not tell.
    pub bounds: Option<Vec<LogBounds>>,
    pub warnings: Vec<String>,
}

struct Driver<'a, F> {
    shared: &'a Shared,
    target: &'a Target,
    uplink: Option<&'a Uplink>,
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
    uplink: Option<&Uplink>,
    monitor: Option<&Monitor>,
    has_dead_worker: impl Fn() -> bool,
) -> Result<DriverReport> {
    let mut driver = Driver {
        shared,
        target,
        uplink,
        has_dead_worker,
        progress: Progress::new(shared),
        counts: shared.counts(),
        last_progress: Instant::now(),
        report: DriverReport::default(),
    };
    driver.await_clients().await?;
    let (signalled, date) = driver.await_start().await?;
    shared.begin(signalled, date);
    driver.load(monitor).await?;
    match shared.workload.only_consumes() {
        true => driver.report.bounds = Some(shared.bounds.clone()),
        false => driver.drain(topics).await?,
    }
    Ok(driver.report)
}

impl<F: Fn() -> bool> Driver<'_, F> {
    async fn tick(&mut self) -> Result<()> {
        self.wait(TICK).await
    }

    async fn wait(&mut self, time: Duration) -> Result<()> {
        ringlog_runtime::sleep(time).await;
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
        let workload = &self.shared.workload;
        let pause = workload.burst.map_or(Duration::ZERO, |burst| burst.period - burst.length);
        self.last_progress.elapsed() >= workload.drain_timeout + pause
    }

    async fn fail_if_turned_away(&self) -> Result<()> {
        match refusal::explain(self.target, self.shared.workload.clients()).await {
            Some(cause) => bail!(cause),
            None => Ok(()),
        }
    }

    async fn await_clients(&mut self) -> Result<()> {
        let shared = self.shared;
        let (start, mut next_probe) = (Instant::now(), SLOW_CONNECT);
        loop {
            self.tick().await?;
            let error =
                shared.worker_statuses.iter().find_map(|status| lock(status).connect_error.take());
            if error.is_some() || start.elapsed() >= next_probe {
                self.fail_if_turned_away().await?;
                next_probe = 2 * start.elapsed();
            }
            if let Some(error) = error {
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

    /// A worker waits until all are ready.
    async fn await_start(&mut self) -> Result<(Instant, SystemTime)> {
        let Some(uplink) = self.uplink else {
            return Ok((Instant::now(), SystemTime::now()));
        };
        uplink.report_ready();
        loop {
            if let Some(start) = uplink.start() {
                self.last_progress = Instant::now();
                return Ok(start);
            }
            ensure!(!interrupt::is_requested(), interrupt::Interrupted);
            self.wait(SHORT_TICK).await?;
        }
    }

    async fn load(&mut self, monitor: Option<&Monitor>) -> Result<()> {
        let (shared, target) = (self.shared, self.target);
        let workload = &shared.workload;
        let (origin, _) = shared.origin().expect("the run has begun");
        let ends_with_records = workload.count.is_some() || workload.only_consumes();
        // A worker does not know how much the others write.
        let may_write_much = space::may_write_much(workload) || self.uplink.is_some();
        let space = match may_write_much && !workload.only_consumes() {
            true => SpaceWatch::start(&target.broker, &target.bootstrap.connection()?),
            false => SpaceWatch::default(),
        };
        let (mut backlog, mut warm_up) = (BacklogPlan::new(workload), WarmUp::new(shared));
        let mut must_probe = !refusal::known_limits(target).is_empty();
        let mut is_measuring = false;
        ringlog_runtime::sleep_until(origin).await;
        while shared.now_ns() < shared.end_ns() {
            if !is_measuring {
                warm_up.advance(shared, target).await;
                is_measuring = shared.now_ns() >= shared.warmup_ns();
                monitor.filter(|_| is_measuring).inspect(|monitor| monitor.mark());
            }
            if is_measuring {
                backlog.advance(shared.now_ns(), self.counts.highest_lag());
            }
            shared.consumers_paused.store(backlog.stage == Stage::Building, Ordering::Relaxed);
            // Workers go by the end that they last saw, so it is never put in their past.
            let soon_ns = shared.now_ns() + nanoseconds(Duration::from_millis(1));
            if workload.backlog > 0 && (backlog.stage == Stage::Over || self.is_stalled()) {
                shared.end_by(shared.planned_end_ns().max(soon_ns));
            }
            if ends_with_records && (self.is_stalled() || self.has_read_enough()) {
                shared.end_by(soon_ns);
            }
            if interrupt::is_requested() {
                self.report.interrupted = true;
                shared.end_by(soon_ns);
            }
            if let Some(shortage) = space.shortage().filter(|_| soon_ns < shared.end_ns()) {
                ensure!(is_measuring, "the run was stopped in its warm-up, as {shortage}");
                self.report.warnings.push(format!("The run was cut short, as {shortage}."));
                shared.end_by(soon_ns);
            }
            let stage = match backlog.stage {
                _ if !is_measuring => "warm-up",
                Stage::Building => "backlog",
                Stage::Draining => "catch-up",
                _ => "measuring",
            };
            self.progress.show(shared, stage, &self.counts);
            let edge_ns = if is_measuring { shared.end_ns() } else { shared.warmup_ns() };
            let until_edge = Duration::from_nanos(edge_ns.saturating_sub(shared.now_ns()));
            self.wait(until_edge.min(if ends_with_records { SHORT_TICK } else { TICK })).await?;
            if must_probe && shared.now_ns() >= FIRST_SENDS_NS {
                must_probe = false;
                self.fail_if_turned_away().await?;
            }
            if self.counts.acknowledged == 0 && self.counts.failed > 0 {
                self.fail_if_nothing_is_acknowledged().await?;
            }
        }
        monitor.inspect(|monitor| monitor.mark());
        shared.consumers_paused.store(false, Ordering::Relaxed);
        self.report.backlog = backlog.outcome;
        self.report.warnings.extend(warm_up.warning);
        self.report.has_stalled = self.is_stalled();
        Ok(())
    }

    /// Whether a run that only consumes has read its count, or all that was there.
    fn has_read_enough(&self) -> bool {
        let workload = &self.shared.workload;
        let has_count = |count| self.counts.consumed.iter().all(|consumed| *consumed >= count);
        workload.only_consumes()
            && (workload.count.is_some_and(has_count) || self.has_reached(&self.shared.bounds))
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
        // The pre-encoded driver's check rests on the last answer, which must be a fresh one.
        let asking_interval = if shared.plan.is_some() { TICK } else { SETTLING_TIME };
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
                    && asked_at.is_none_or(|time| time.elapsed() >= asking_interval)
            {
                let answer = ringlog_runtime::timeout(SETTLING_TIME, topics.bounds()).await;
                self.report.bounds = answer.ok().and_then(Result::ok);
                asked_at = Some(Instant::now());
            }
            let holds_all = |bounds| encoded::holds_all(shared, bounds, self.counts.acknowledged);
            let is_all_stored =
                shared.plan.is_none() || self.report.bounds.as_deref().is_some_and(holds_all);
            if must_give_up
                || is_all_read && is_quiet
                || (is_all_read && is_all_stored || is_quiet)
                    && self.report.bounds.as_ref().is_some_and(|it| self.has_reached(it))
            {
                return Ok(());
            }
        }
    }

    fn has_reached(&self, bounds: &[LogBounds]) -> bool {
        (0..self.shared.workload.subscriptions() as usize).all(|subscription| {
            self.shared.all_checks(subscription).iter().zip(bounds).all(|(check, log)| {
                lock(check).next_offset().max(log.start_offset) >= log.end_offset
            })
        })
    }
}
