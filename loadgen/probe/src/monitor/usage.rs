//! Turns the histories of all sources into a run's totals, its timeline and its warnings.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use ringlog_format::units;
use ringlog_loadgen_model::result::{BrokerStage, Latency, StageSample, Usage, UsageSample};

use super::history::{History, Stretch};
use crate::source::Reading;
use crate::stages::StageTimes;

const MAX_SAMPLES: u32 = 1024;
/// The totals are called rough if no reading is as near to an end of the measured time as this, and as a
/// twentieth of its length.
const ROUGH: Duration = Duration::from_millis(500);
/// A process that uses less than this share of a CPU serves no load, given this long to show it.
const IDLE_SHARE: f64 = 1e-4;
const IDLE_TIME: Duration = Duration::from_millis(250);

/// What all the sources tell of one stretch of time. A sum that lacks a part is left out.
struct Stretches<'a> {
    resources: Vec<Option<Stretch<'a>>>,
    /// Those of the sources that tell of stages and stalls, unless one of them is missing.
    pages: Vec<Stretch<'a>>,
}

impl<'a> Stretches<'a> {
    fn new(histories: &'a [History], time: Range<Instant>) -> Self {
        let stretch = |history: &'a History| history.stretch(time.clone());
        let pages = histories.iter().filter(|it| it.is_page).map(stretch);
        Self {
            resources: histories.iter().filter(|it| it.tells_resources).map(stretch).collect(),
            pages: pages.collect::<Option<_>>().unwrap_or_default(),
        }
    }

    fn sum(&self, figure: impl Fn(&Stretch) -> Option<f64>) -> Option<f64> {
        let parts = self.resources.iter().map(|stretch| figure(stretch.as_ref()?));
        parts.sum::<Option<f64>>().filter(|_| !self.resources.is_empty())
    }

    fn cpu_seconds(&self) -> Option<f64> {
        self.sum(|stretch| stretch.rise(|it| it.cpu_seconds))
    }

    /// A device that several nodes share counts once.
    fn written_bytes(&self) -> Option<u64> {
        let mut devices = BTreeMap::<_, f64>::new();
        for stretch in &self.resources {
            for (device, bytes) in stretch.as_ref()?.written_bytes()? {
                let most = devices.entry(device).or_default();
                *most = most.max(bytes);
            }
        }
        (!devices.is_empty()).then(|| devices.values().sum::<f64>().round() as u64)
    }

    fn memory_bytes(&self, of: impl Fn(&Stretch) -> Option<u64>) -> Option<u64> {
        self.sum(|stretch| Some(of(stretch)? as f64)).map(|bytes| bytes as u64)
    }

    fn stages(&self) -> StageTimes {
        let mut times = StageTimes::default();
        self.pages.iter().for_each(|stretch| stretch.add_stages_to(&mut times));
        times
    }
}

/// How many stalls lie between each node's two readings, and how long each shard was held up.
fn stalls<'a>(ends: impl Iterator<Item = (&'a Reading, &'a Reading)>) -> (u64, Vec<f64>) {
    let (mut count, mut seconds) = (0.0, Vec::new());
    for (first, last) in ends {
        count += (last.stalls - first.stalls).max(0.0);
        let shards = first.stall_seconds.iter().zip(&last.stall_seconds);
        seconds.extend(shards.map(|(first, last)| (last - first).max(0.0)));
    }
    (count as u64, seconds)
}

pub fn usage(
    histories: &[History],
    origin: Instant,
    measured: &Range<Duration>,
    interval: Duration,
) -> Usage {
    let all = Stretches::new(histories, origin + measured.start..origin + measured.end);
    let stage = |(name, times)| BrokerStage { name, latency: Latency::of(times) };
    let (stalls, stalled) = stalls(all.pages.iter().map(Stretch::ends));
    Usage {
        source: Vec::from_iter(histories.iter().map(|it| it.name.as_str())).join(", "),
        processes: all.resources.len(),
        cpu_seconds: all.cpu_seconds(),
        peak_memory_bytes: all.memory_bytes(|stretch| stretch.peak_memory_bytes()),
        disk_written_bytes: all.written_bytes(),
        stages: all.stages().named().map(stage).collect(),
        stalls,
        stall_seconds: stalled.iter().fold(0.0, |sum, seconds| sum + seconds),
        samples: samples(histories, origin, measured.end, interval),
        ..Usage::default()
    }
}

/// Each covers a whole number of the timeline's intervals, and at least the time between readings.
fn samples(
    histories: &[History],
    origin: Instant,
    end: Duration,
    interval: Duration,
) -> Vec<UsageSample> {
    let interval = interval.max(Duration::from_millis(1));
    let least = histories.iter().map(History::spacing).fold(end / MAX_SAMPLES, Duration::max);
    // Readings come a little later than they are due, which is no reason to double the step.
    let step = interval * (least.div_duration_f64(interval) - 0.1).ceil().max(1.0) as u32;
    let starts = (0..).map(|index| step * index).take_while(|start| *start < end);
    let sample = |start: Duration| {
        let end = end.min(start + step);
        let all = Stretches::new(histories, origin + start..origin + end);
        let stages = all.stages();
        let stages = stages.named().map(|(name, times)| {
            let at = |quantile| times.value_at_quantile(quantile) as f64 / 1e3;
            (name, StageSample { p99_us: at(0.99), max_us: at(1.0) })
        });
        let (stalls, stalled) = stalls(all.pages.iter().map(Stretch::known_ends));
        UsageSample {
            start_seconds: start.as_secs_f64(),
            seconds: (end - start).as_secs_f64(),
            cpu_seconds: all.cpu_seconds(),
            memory_bytes: all.memory_bytes(|stretch| stretch.ends().1.memory_bytes),
            disk_written_bytes: all.written_bytes(),
            stages: stages.collect(),
            stalls,
            stall_seconds: stalled.into_iter().fold(0.0, f64::max),
        }
    };
    starts.map(sample).collect()
}

/// Only processes are judged, since a page may count CPU time in coarse ticks.
pub fn idleness(history: &History, origin: Instant, measured: &Range<Duration>) -> Option<String> {
    let stretch = history.stretch(origin + measured.start..origin + measured.end)?;
    let (used, time) = (stretch.rise(|it| it.cpu_seconds)?, measured.end - measured.start);
    (!history.is_page && time >= IDLE_TIME && used < time.as_secs_f64() * IDLE_SHARE).then(|| {
        format!("The watched {} used next to no CPU, so it served none of the load.", history.name)
    })
}

pub fn warning(history: &History, origin: Instant, measured: &Range<Duration>) -> Option<String> {
    let name = &history.name;
    let when = |at: Instant| format!("{:.1} s", at.saturating_duration_since(origin).as_secs_f64());
    let trouble = match (history.first_restart, &history.first_failure) {
        (Some(at), _) => Some(format!("The broker at {name} had restarted by {}.", when(at))),
        (None, Some((at, why))) => Some(format!("Watching failed at {}: {why}.", when(*at))),
        (None, None) => None,
    };
    let (start, end) = (origin + measured.start, origin + measured.end);
    let distance = history.distance(start).max(history.distance(end));
    let consequence = if history.stretch(start..end).is_none() {
        let lost = match (history.tells_resources, history.is_page) {
            (true, true) => "CPU time, memory, disk writes, stages and stalls",
            (true, false) => "CPU time, memory and disk writes",
            (false, _) => "stages and stalls",
        };
        format!("The totals of the brokers' {lost} are left out.")
    } else if distance > ROUGH.max((end - start) / 20) {
        let seconds = distance.as_secs_f64();
        format!(
            "The totals from {name} are rough: its nearest reading to an end of the measured time is {} s off.",
            units::figure(seconds)
        )
    } else {
        trouble.as_ref()?;
        "The timeline of what the brokers used may have a gap, but the totals are whole.".to_owned()
    };
    Some(trouble.map_or(consequence.clone(), |trouble| format!("{trouble} {consequence}")))
}
