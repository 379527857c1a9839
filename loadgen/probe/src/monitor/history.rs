//! One source's readings over a run, in bounded memory, and what its counters did between any two moments.

use std::ops::Range;
use std::time::{Duration, Instant};

use crate::source::{Reading, Source};
use crate::stages::StageTimes;

/// A look at a process takes microseconds, and the process no part. A scrape is work for the broker.
const PROCESS_PERIOD: Duration = Duration::from_millis(100);
const PAGE_PERIOD: Duration = Duration::from_millis(500);
/// Beyond this every other reading goes, which loses detail but nothing of a total.
const MAX_READINGS: usize = 1024;
/// A reading this close to a moment stands for it when there is none on its other side.
const NEAR: Duration = Duration::from_millis(50);

struct Entry {
    reading: Reading,
    /// The most that was resident since the entry before.
    peak_memory_bytes: Option<u64>,
    /// How many restarts, and how many failed readings, came before it.
    restarts: u64,
    failures: u64,
    is_marked: bool,
}

pub struct History {
    pub name: String,
    pub tells_resources: bool,
    /// Whether it is a page of metrics, which is where stages and stalls are taken from.
    pub is_page: bool,
    /// The time that is wanted between readings.
    pub period: Duration,
    /// In the order of time, and never empty.
    entries: Vec<Entry>,
    failures: u64,
    /// When a reading first failed, and why.
    pub first_failure: Option<(Instant, String)>,
    pub first_restart: Option<Instant>,
}

/// A moment, as a share of the way from one entry to the next.
#[derive(Clone, Copy)]
struct Moment {
    before: usize,
    after: usize,
    share: f64,
    /// The last entry that had been read by then, or was just after.
    known: usize,
}

impl Moment {
    fn nearest(self) -> usize {
        if self.share < 0.5 { self.before } else { self.after }
    }
}

/// A stretch of time with readings at both ends, and no restart in between.
pub struct Stretch<'a> {
    entries: &'a [Entry],
    is_process: bool,
    start: Moment,
    end: Moment,
}

impl History {
    pub fn new(source: &Source, first: Reading) -> Self {
        let is_page = matches!(source, Source::Metrics { .. });
        let mut history = Self {
            name: source.to_string(),
            tells_resources: source.tells_resources(),
            is_page,
            period: if is_page { PAGE_PERIOD } else { PROCESS_PERIOD },
            entries: Vec::new(),
            failures: 0,
            first_failure: None,
            first_restart: None,
        };
        history.push(first, false);
        history
    }

    pub fn push(&mut self, reading: Reading, is_marked: bool) {
        let last = self.entries.last();
        let has_restarted = last.is_some_and(|last| reading.follows_restart(&last.reading));
        let restarts = last.map_or(0, |last| last.restarts) + u64::from(has_restarted);
        if has_restarted {
            self.first_restart.get_or_insert(reading.at);
        }
        let (peak_memory_bytes, failures) = (reading.memory_bytes, self.failures);
        self.entries.push(Entry { reading, peak_memory_bytes, restarts, failures, is_marked });
        if self.entries.len() > MAX_READINGS {
            self.thin();
        }
    }

    pub fn note_failure(&mut self, at: Instant, reason: String) {
        self.failures += 1;
        self.first_failure.get_or_insert((at, reason));
    }

    fn thin(&mut self) {
        let marks = self.entries.iter().filter(|entry| entry.is_marked).count();
        let (keeps_marks, last) = (marks < MAX_READINGS / 8, self.entries.len() - 1);
        let (mut index, mut peak) = (0, None);
        self.entries.retain_mut(|entry| {
            let is_kept = index % 2 == 0 || index == last || (entry.is_marked && keeps_marks);
            index += 1;
            peak = peak.max(entry.peak_memory_bytes);
            if is_kept {
                entry.peak_memory_bytes = peak.take();
            }
            is_kept
        });
        self.period = self.period.saturating_mul(2);
    }

    pub fn latest(&self) -> &Reading {
        &self.entries[self.entries.len() - 1].reading
    }

    /// The usual time between readings.
    pub fn spacing(&self) -> Duration {
        let span = self.latest().at - self.entries[0].reading.at;
        self.period.max(span / (self.entries.len() as u64 + self.failures) as u32)
    }

    /// How far `at` is from the nearest reading.
    pub fn distance(&self, at: Instant) -> Duration {
        self.entries.iter().map(|entry| apart(entry.reading.at, at)).min().unwrap_or_default()
    }

    pub fn stretch(&self, time: Range<Instant>) -> Option<Stretch<'_>> {
        let (start, end) = (self.moment(time.start)?, self.moment(time.end)?);
        let entries = &self.entries;
        let is_unbroken = entries[start.before].restarts == entries[end.after].restarts;
        is_unbroken.then_some(Stretch { entries, is_process: !self.is_page, start, end })
    }

    fn moment(&self, at: Instant) -> Option<Moment> {
        let after = self.entries.partition_point(|entry| entry.reading.at < at);
        let before = after.saturating_sub(1);
        let (earlier, later) = (&self.entries[before], self.entries.get(after));
        if let Some(later) = later.filter(|later| {
            after > 0 && (later.restarts, later.failures) == (earlier.restarts, earlier.failures)
        }) {
            let share =
                (at - earlier.reading.at).div_duration_f64(later.reading.at - earlier.reading.at);
            let known = if later.reading.at - at <= NEAR { after } else { before };
            return Some(Moment { before, after, share, known });
        }
        let is_near = |index: &usize| {
            self.entries.get(*index).is_some_and(|entry| apart(entry.reading.at, at) <= NEAR)
        };
        let index = [before, after].into_iter().find(is_near)?;
        Some(Moment { before: index, after: index, share: 0.0, known: index })
    }
}

fn apart(one: Instant, other: Instant) -> Duration {
    one.max(other) - one.min(other)
}

impl Stretch<'_> {
    /// How much a counter rose, taking it to rise evenly between readings.
    pub fn rise(&self, counter: impl Fn(&Reading) -> Option<f64>) -> Option<f64> {
        let value = |moment: Moment| {
            let before = counter(&self.entries[moment.before].reading)?;
            Some(before + (counter(&self.entries[moment.after].reading)? - before) * moment.share)
        };
        Some((value(self.end)? - value(self.start)?).max(0.0))
    }

    /// The readings nearest to its ends, for what comes in whole events.
    pub fn ends(&self) -> (&Reading, &Reading) {
        (&self.entries[self.start.nearest()].reading, &self.entries[self.end.nearest()].reading)
    }

    /// The last readings by its ends. A scrape waits for a stalled shard, so the reading that first
    /// shows a stall marks its end, and may be the nearest one long before that.
    pub fn known_ends(&self) -> (&Reading, &Reading) {
        (&self.entries[self.start.known].reading, &self.entries[self.end.known].reading)
    }

    /// What each of the node's devices took, unless that cannot be told.
    pub fn written_bytes(&self) -> Option<Vec<(&str, f64)>> {
        let devices = self.entries[self.end.after].reading.written_bytes.keys();
        let rise = |device| {
            self.rise(|reading| match reading.written_bytes.get(device) {
                // A process's devices count from when they are first seen.
                None if self.is_process => Some(0.0),
                bytes => bytes.copied(),
            })
        };
        let rises = devices.map(|device: &String| Some((device.as_str(), rise(device)?)));
        rises.collect::<Option<Vec<_>>>().filter(|rises| !rises.is_empty())
    }

    pub fn add_stages_to(&self, times: &mut StageTimes) {
        let (first, last) = self.ends();
        times.add(&first.stages, &last.stages);
    }

    pub fn peak_memory_bytes(&self) -> Option<u64> {
        let later = self.entries.iter().take(self.end.nearest() + 1).skip(self.start.nearest() + 1);
        later.map(|entry| entry.peak_memory_bytes).fold(self.ends().0.memory_bytes, Option::max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_is_not_known_before_the_reading_that_waited_for_it() {
        let origin = Instant::now();
        let at = |ms: u64| origin + Duration::from_millis(ms);
        let reading = |ms, stalls| Reading { stalls, ..Reading::empty(at(ms)) };
        let source = Source::of_process(std::process::id()).unwrap();
        let mut history = History::new(&source, reading(0, 0.0));
        for (ms, stalls) in [(1_501, 0.0), (3_100, 1.0), (3_501, 2.0)] {
            history.push(reading(ms, stalls), false);
        }
        let known = |ms| history.stretch(at(0)..at(ms)).unwrap().known_ends().1.stalls;
        assert_eq!([2_500, 3_000, 3_200, 3_500].map(known), [0.0, 0.0, 1.0, 2.0]);
    }

    #[test]
    fn a_run_of_days_keeps_few_readings_and_exact_totals() {
        const READINGS: u32 = 1_000_000;
        let origin = Instant::now();
        let at = |second: u32| origin + Duration::from_secs(second.into());
        // A counter that does not rise evenly, and memory that peaks before and between the marks.
        let reading = |second: u32| Reading {
            cpu_seconds: Some(f64::from(second).powi(2)),
            memory_bytes: Some(
                [(5, 900), (333, 500)].iter().find(|it| it.0 == second).map_or(1, |it| it.1),
            ),
            ..Reading::empty(at(second))
        };
        let source = Source::of_process(std::process::id()).unwrap();
        let mut history = History::new(&source, reading(0));
        history.period = Duration::from_secs(1);
        let mut due = 1;
        for second in 1..READINGS {
            let is_marked = [7, 900_001].contains(&second);
            if is_marked || second >= due {
                history.push(reading(second), is_marked);
                due = second + history.period.as_secs() as u32;
            }
        }
        assert!((MAX_READINGS / 2..=MAX_READINGS).contains(&history.entries.len()));
        let measured = history.stretch(at(7)..at(900_001)).unwrap();
        assert_eq!(measured.rise(|it| it.cpu_seconds), Some(900_001f64.powi(2) - 49.0));
        assert_eq!(measured.peak_memory_bytes(), Some(500));
    }
}
