//! One target's part in a lookup test: its logs, one of each size, and what has been measured in them.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use ringlog_format::units;
use ringlog_loadgen_model::console;
use ringlog_loadgen_model::result::{Fetches, Lookup, LookupPoint};
use ringlog_loadgen_model::workload::{Acks, Properties};
use ringlog_loadgen_probe::{Process, Watched};

use super::cache::Cache;
use super::log::Log;
use super::placement::Placement;
use super::plan::Plan;
use super::tally::Tally;
use crate::interrupt::{self, Interrupted};
use crate::space::SpaceWatch;
use crate::target::Target;
use crate::topics::Topics;

/// A broker is warm when a pass over the logs is no more than this much faster than the best before it.
const WARM_GAIN: f64 = 1.03;
/// And when compiling takes less than this share of the pass.
const WARM_COMPILING: f64 = 0.02;
const MAX_WARM_UP_PASSES: usize = 20;
/// Lets the broker's threads go to sleep, which is when the kernel brings their CPU time up to date.
const REST: Duration = Duration::from_micros(500);
/// A log counts as cached if this much of it is.
const CACHED_SHARE: f64 = 0.99;
/// No broker serves a fetch in less CPU time.
const MIN_CPU_US: f64 = 0.5;

#[derive(Clone, Copy, PartialEq)]
pub enum Temperature {
    Cached,
    Cold,
}

pub struct Subject<'a> {
    target: &'a Target,
    plan: &'a Plan,
    topic_settings: Properties,
    logs: Vec<Log>,
    /// Or why the page cache cannot be controlled.
    cache: Result<Cache>,
    /// Whole rounds, each with an entry for every log.
    cached: Vec<Vec<Fetches>>,
    cold: Vec<Vec<Fetches>>,
    /// Answers that were wrong outside those rounds.
    wrong_unmeasured: u64,
    /// Of any log, at the end of a cached measurement.
    least_cached_share: f64,
    /// Why the CPU time that is watched may not be that of the fetches.
    doubts: Vec<String>,
}

impl<'a> Subject<'a> {
    /// Creates and fills the logs.
    pub async fn prepare(
        target: &'a Target,
        plan: &'a Plan,
        topics: &mut Topics<'_>,
    ) -> Result<Self> {
        let (sizes, config) = (plan.log_sizes(), target.bootstrap.connection()?);
        // What cannot be watched must show before the logs are written.
        target.watched.cpu_time()?;
        let placement = Placement::create(target, plan, topics).await?;
        let (topic, space) = (&topics.names[0], SpaceWatch::start(&target.broker, &config));
        let may_go_on = || match space.shortage() {
            Some(shortage) => bail!("{shortage}"),
            None if interrupt::is_requested() => bail!(Interrupted),
            None => Ok(()),
        };
        let mut logs = Vec::new();
        for (&size, &partition) in sizes.iter().zip(&placement.partitions) {
            let name = units::size(size as f64);
            say(target, &format!("Writing a log of {name}."));
            let leader = (placement.address.clone(), config.clone());
            let mut log = Log::open(leader, topic, partition, plan.records(size)).await?;
            log.fill(plan.record_bytes, may_go_on).await.context("cannot fill the log")?;
            logs.push(log);
        }
        drop(space);
        await_visible(topics, &logs).await?;

        let mut directories: Vec<PathBuf> = plan.log_directories.clone();
        directories.extend(placement.directories);
        let cache =
            Cache::prepare(&logs, plan.stored_bytes(), &directories, &target.watched.pids).await;
        let admin = target.bootstrap.admin()?;
        let (_, topic_settings) =
            ringlog_loadgen_probe::describe_topic(&admin, &target.broker, topic, Acks::Leader, 1)
                .await;
        Ok(Self {
            target,
            plan,
            topic_settings,
            logs,
            cache,
            cached: Vec::new(),
            cold: Vec::new(),
            wrong_unmeasured: 0,
            least_cached_share: 1.0,
            doubts: target.watched.doubts(&target.broker),
        })
    }

    /// Fetches until the broker gains no more speed and, if it is a JVM, has compiled what it runs.
    pub async fn warm_up(&mut self, temperature: Temperature) -> Result<()> {
        let mut best = 0.0;
        for pass in 0..MAX_WARM_UP_PASSES {
            if self.must_stop(temperature) {
                break;
            } else if pass == 0 {
                say(self.target, "Warming up.");
            }
            let (mut rate, began, compiled) = (0.0, Instant::now(), self.compiler_time()?);
            for log in 0..self.logs.len() {
                rate += self.rehearse(log, temperature, self.plan.duration / 2).await?;
            }
            let compiling = self.compiler_time()?.saturating_sub(compiled);
            if rate <= best * WARM_GAIN && compiling < began.elapsed().mul_f64(WARM_COMPILING) {
                break;
            }
            best = rate.max(best);
        }
        Ok(())
    }

    fn compiler_time(&self) -> Result<Duration> {
        self.target.watched.pids.iter().map(|&pid| Process::new(pid)?.compiler_time()).sum()
    }

    /// Turns from cached logs to cold ones.
    pub fn cool(&mut self) {
        self.with_cache(Cache::evict_all);
    }

    /// A failure ends the control of the page cache, and nothing else.
    fn with_cache<T>(&mut self, act: impl FnOnce(&Cache) -> Result<T>) -> Option<T> {
        act(self.cache.as_ref().ok()?).map_err(|error| self.cache = Err(error)).ok()
    }

    /// Measures every log once. A round that is cut short is dropped.
    pub async fn measure_round(&mut self, round: u32, temperature: Temperature) -> Result<()> {
        let mut measured = vec![Fetches::default(); self.logs.len()];
        // As with targets, a drift in the machine's speed must not fall on one end.
        for log in crate::rounds::order(round, self.logs.len()) {
            if temperature == Temperature::Cached {
                self.with_cache(|cache| cache.load(log));
                self.touch_segments(log).await?;
            }
            self.rehearse(log, temperature, self.plan.duration / 4).await?;
            measured[log] = self.measure(log, temperature, self.plan.duration).await?;
            if temperature == Temperature::Cached {
                let share = self.with_cache(|cache| cache.cached_share(log));
                self.least_cached_share = self.least_cached_share.min(share.unwrap_or(1.0));
            }
        }
        if self.must_stop(temperature) {
            self.wrong_unmeasured += measured.iter().map(|it| it.wrong).sum::<u64>();
            return Ok(());
        }
        let (rounds, name) = match temperature {
            Temperature::Cached => (&mut self.cached, "cached"),
            Temperature::Cold => (&mut self.cold, "cold"),
        };
        let medians = measured.iter().map(|it| units::microseconds(it.latency.p50_us));
        let (medians, all) = (Vec::from_iter(medians).join(", "), self.plan.rounds);
        say(self.target, &format!("Round {} of {all}, {name}: p50 {medians}", round + 1));
        rounds.push(measured);
        Ok(())
    }

    /// A broker may have closed the files that were idle since the last round, and opening them is
    /// no part of a cached lookup.
    async fn touch_segments(&mut self, log: usize) -> Result<()> {
        let Some(stride) = self.segment_bytes().map(|it| self.plan.records(it)) else {
            return Ok(());
        };
        let log = &mut self.logs[log];
        let offsets = (0..log.records).step_by(stride as usize);
        for offset in offsets.take_while(|_| !interrupt::is_requested()) {
            self.wrong_unmeasured += u64::from(!log.fetch(offset).await?.is_right);
        }
        Ok(())
    }

    /// Returns the fetches a second.
    async fn rehearse(
        &mut self,
        log: usize,
        temperature: Temperature,
        duration: Duration,
    ) -> Result<f64> {
        let fetches = self.measure(log, temperature, duration).await?;
        self.wrong_unmeasured += fetches.wrong;
        Ok(fetches.fetches_per_second)
    }

    async fn measure(
        &mut self,
        log: usize,
        temperature: Temperature,
        duration: Duration,
    ) -> Result<Fetches> {
        match temperature {
            Temperature::Cached => self.measure_cached(log, duration).await,
            Temperature::Cold => self.measure_cold(log, duration).await,
        }
    }

    async fn measure_cached(&mut self, log: usize, duration: Duration) -> Result<Fetches> {
        let (log, watched, mut tally) = (&mut self.logs[log], &self.target.watched, Tally::new());
        let (cpu_before, start) = (watched.cpu_time()?, Instant::now());
        while tally.wants_more(start, duration) {
            tally.add(log.fetch(fastrand::u64(..log.records)).await?);
        }
        let took = start.elapsed();
        Ok(tally.finish(took, cpu_since(cpu_before, watched)?))
    }

    /// Times are taken around each fetch, to leave out the evictions between them. If one of those
    /// fails, that ends the cold measurements, and nothing else.
    async fn measure_cold(&mut self, index: usize, duration: Duration) -> Result<Fetches> {
        // A scrape would cost the broker more than the fetch.
        let watched = &Watched { metrics: Vec::new(), ..self.target.watched.clone() };
        let (log, mut tally, start) = (&mut self.logs[index], Tally::new(), Instant::now());
        let (mut took, mut cpu) = (Duration::ZERO, Some(Duration::ZERO));
        while let Ok(cache) = &mut self.cache
            && tally.wants_more(start, duration)
        {
            let offset = fastrand::u64(..log.records);
            log.acknowledge().await?;
            let evicted = cache.evict(index, offset);
            std::thread::sleep(REST);
            let cpu_before = watched.cpu_time()?;
            let fetched = log.fetch(offset).await?;
            std::thread::sleep(REST);
            let used = cpu_since(cpu_before, watched)?;
            match evicted.and_then(|()| cache.was_read(index, offset)) {
                Ok(true) => {
                    cpu = cpu.zip(used).map(|(sum, used)| sum + used);
                    took += fetched.took;
                    tally.add(fetched);
                }
                Ok(false) => self.wrong_unmeasured += u64::from(!fetched.is_right),
                Err(error) => self.cache = Err(error),
            }
        }
        Ok(tally.finish(took, cpu))
    }

    fn must_stop(&self, temperature: Temperature) -> bool {
        interrupt::is_requested() || (temperature == Temperature::Cold && self.cache.is_err())
    }

    fn segment_bytes(&self) -> Option<u64> {
        let told = self.topic_settings.get("segment.bytes")?.parse().ok()?;
        Some(told).filter(|bytes| *bytes > 0)
    }

    pub fn finish(mut self, started_at_unix_ms: u64) -> Result<Lookup> {
        ensure!(!self.cached.is_empty(), Interrupted);
        let cold_indexes_cached = self.cache.as_ref().is_ok_and(|cache| !cache.evicts_indexes);
        let mut warnings = Vec::new();
        let mut warn = |warning: &str| warnings.push(warning.to_owned());
        if self.least_cached_share < CACHED_SHARE {
            warn(&format!(
                "Only {} of a log stayed in the page cache, so some cached fetches read the disk.",
                units::percent(self.least_cached_share)
            ));
        }
        if self.target.watched.is_empty() {
            warn("The broker's CPU time was not measured: that takes --broker-pid or --metrics.");
        }
        let cpu_us = self.cached.iter().flatten().filter_map(|it| it.cpu_us).reduce(f64::max);
        if cpu_us.is_some_and(|most| most < MIN_CPU_US) {
            self.doubts.push("What was watched used next to no CPU.".to_owned());
        }
        if !self.doubts.is_empty() {
            warn(&format!("The broker's CPU time is left out. {}", self.doubts.join(" ")));
            self.cached.iter_mut().chain(&mut self.cold).flatten().for_each(|it| it.cpu_us = None);
        }
        if let (Err(why), true) = (&self.cache, self.plan.measures_cold) {
            warn(&format!("Cold lookups could not be measured: {why:#}."));
            self.cold.clear();
        }
        if cold_indexes_cached {
            warn(
                "In the cold lookups only the log was cold. Indexes that the broker has mapped stayed in memory; evicting those takes root, and the broker's process ID.",
            );
        }
        if interrupt::is_requested() {
            warn("Interrupted before every round was measured.");
        }
        let pool = |rounds: &[Vec<Fetches>], log: usize| {
            Fetches::pool(rounds.iter().map(|round| round[log].clone()).collect())
        };
        let point = |(log, log_bytes): (usize, u64)| {
            Ok(LookupPoint {
                log_bytes,
                records: self.logs[log].records,
                segments: self.segment_bytes().map(|it| self.plan.segments(log_bytes, it)),
                cached: pool(&self.cached, log)?,
                cold: (!self.cold.is_empty()).then(|| pool(&self.cold, log)).transpose()?,
            })
        };
        let sizes = self.plan.log_sizes().into_iter();
        let mut points = sizes.enumerate().map(point).collect::<Result<Vec<_>>>()?;
        points[0].cached.wrong += self.wrong_unmeasured;
        Ok(Lookup {
            started_at_unix_ms,
            record_bytes: self.plan.record_bytes,
            topic_settings: self.topic_settings,
            cold_indexes_cached,
            points,
            warnings,
        })
    }
}

fn cpu_since(before: Option<Duration>, watched: &Watched) -> Result<Option<Duration>> {
    Ok(watched.cpu_time()?.zip(before).and_then(|(now, before)| now.checked_sub(before)))
}

fn say(target: &Target, progress: &str) {
    match target.spec.name.as_str() {
        "" => console::eprint_line(progress),
        name => console::eprint_line(&format!("{name}: {progress}")),
    }
}

/// What was written with `acks=1` may be read only once the broker has synced it.
async fn await_visible(topics: &Topics<'_>, logs: &[Log]) -> Result<()> {
    const PATIENCE: Duration = Duration::from_secs(120);
    let began = Instant::now();
    loop {
        let bounds = topics.bounds().await?;
        let end_of = |log: &Log| bounds.get(log.partition as usize).map(|it| it.end_offset);
        if logs.iter().all(|log| end_of(log) >= Some(log.records as i64)) {
            return Ok(());
        }
        ensure!(!interrupt::is_requested(), Interrupted);
        ensure!(began.elapsed() < PATIENCE, "the records that were written cannot all be read");
        ringlog_runtime::sleep(Duration::from_millis(50)).await;
    }
}
