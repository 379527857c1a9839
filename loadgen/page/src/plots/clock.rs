//! The time axis that a page's charts share. It starts where each round's warm-up ends, and is cut
//! into slots, few enough that a long run makes no larger a page than a short one.

use ringlog_loadgen_model::result::{Interval, Latency, Run, UsageSample};

use super::results::{Named, Side};
use crate::chart::{Axis, Chart, Point, Span};
use crate::style::Event;

const MAX_LINE_SLOTS: usize = 240;
/// A stretch that has more than this share of its time in the warm-up is left out with it.
const MAX_WARMUP_SHARE: f64 = 0.1;

/// Something that was sampled again and again during a round.
pub trait Stretch: Sized {
    /// Its start, counted from the start of the warm-up, and its length.
    fn seconds(&self) -> (f64, f64);
    /// Those of a round that are worth drawing, but for the warm-up.
    fn of(round: &Run) -> &[Self];

    fn middle_seconds(&self, round: &Run) -> f64 {
        let (start, length) = self.seconds();
        start + length / 2.0 - round.workload.warmup.as_secs_f64()
    }

    fn is_past_the_end(&self, round: &Run) -> bool {
        self.middle_seconds(round) > round.measured_seconds
    }

    fn measured(round: &Run) -> &[Self] {
        let all = Self::of(round);
        let is_early =
            |it: &Self| it.middle_seconds(round) < it.seconds().1 * (0.5 - MAX_WARMUP_SHARE);
        &all[all.partition_point(is_early)..]
    }
}

impl Stretch for Interval {
    fn seconds(&self) -> (f64, f64) {
        (self.start_seconds, self.seconds)
    }

    /// Every run ends with a few stragglers, which would draw a dip that never was. Records that
    /// were waited for longer than an interval are part of the story.
    fn of(round: &Run) -> &[Self] {
        let matters = |it: &Self| {
            !it.is_past_the_end(round) || it.ack.max_us.max(it.end_to_end.max_us) > it.seconds * 1e6
        };
        &round.timeline[..round.timeline.iter().rposition(matters).map_or(0, |last| last + 1)]
    }
}

impl Stretch for UsageSample {
    fn seconds(&self) -> (f64, f64) {
        (self.start_seconds, self.seconds)
    }

    fn of(round: &Run) -> &[Self] {
        let all = round.usage.as_ref().map_or(&[][..], |usage| &usage.samples);
        &all[..all.partition_point(|it| !it.is_past_the_end(round))]
    }
}

#[derive(Clone, Copy)]
pub struct Clock {
    end_seconds: f64,
    pub slot_seconds: f64,
}

impl Clock {
    /// With slots as fine as the samples of kind `T` allow.
    pub fn new<T: Stretch>(runs: &[Named<Run>]) -> Self {
        let rounds = || runs.iter().flat_map(|run| run.result.each_round());
        let end = |round: &Run| match Interval::measured(round).last() {
            Some(last) if last.is_past_the_end(round) => {
                last.middle_seconds(round) + last.seconds / 2.0
            }
            _ => round.measured_seconds,
        };
        let longest = |of: fn(&Run) -> f64| rounds().map(of).fold(1e-3, f64::max);
        let interval = longest(usual_seconds::<Interval>);
        let slot_seconds = (longest(usual_seconds::<T>) / interval).round().max(1.0) * interval;
        let end_seconds = rounds().map(end).fold(1e-3, f64::max);
        Self { end_seconds, slot_seconds }.with_at_most(MAX_LINE_SLOTS)
    }

    pub fn with_at_most(self, slots: usize) -> Self {
        let joined = (self.end_seconds / self.slot_seconds / slots as f64 - 1e-6).ceil().max(1.0);
        Self { slot_seconds: self.slot_seconds * joined, ..self }
    }

    /// The middle of each slot.
    pub fn slots(self) -> impl Iterator<Item = f64> {
        let count = (self.end_seconds / self.slot_seconds).round().max(1.0) as usize;
        (0..count).map(move |slot| (slot as f64 + 0.5) * self.slot_seconds)
    }

    /// The stretches of `round` whose middles lie in the slot around `middle`.
    pub fn within<T: Stretch>(self, round: &Run, middle: f64) -> &[T] {
        let all = T::measured(round);
        // A middle that falls on an edge must always go the same way, whatever its rounding.
        let [first, end] = [-0.5, 0.5].map(|side| {
            let edge = middle + side * self.slot_seconds - 1e-6;
            all.partition_point(|it| it.middle_seconds(round) < edge)
        });
        all.get(first..end).unwrap_or_default()
    }

    /// In each slot, what the rounds say about `figure`, which is never given an empty slot.
    pub fn curve<T: Stretch>(
        self,
        run: &Run,
        figure: impl Fn(&Run, &[T]) -> Option<f64>,
    ) -> Vec<Point> {
        let of_round = |round: &Run, middle| {
            figure(round, Some(self.within(round, middle)).filter(|it| !it.is_empty())?)
        };
        self.slots().map(|x| Point::new(x, run.estimate(|round| of_round(round, x)))).collect()
    }

    /// A percentile of the records that were completed in each slot.
    pub fn latency_curve(self, run: &Run, side: Side, percentile: &str) -> Vec<Point> {
        self.curve(run, |_, intervals: &[Interval]| match intervals {
            [only] => side.latency_in(only).percentile_us(percentile),
            _ => Latency::pool(intervals.iter().map(|it| side.latency_in(it)))
                .ok()?
                .percentile_us(percentile),
        })
    }

    /// The axis for marks that stand for a moment, not a slot.
    pub fn instants(self) -> Axis {
        Axis::time(self.end_seconds, 0.0)
    }

    /// An empty chart over this time. If it is of one run, that run's events are marked.
    pub fn chart(self, runs: &[Named<Run>], title: &str, caption: &str, y: Axis) -> Chart {
        let spans = if let [only] = runs { self.spans(only.result) } else { Vec::new() };
        let x = Axis::time(self.end_seconds, self.slot_seconds);
        Chart { spans, ..Chart::new(title, caption, x, y) }
    }

    /// The events of all rounds. Those that touch are joined, which bounds their number.
    fn spans(self, run: &Run) -> Vec<Span> {
        let mut spans: Vec<_> = run.each_round().iter().flat_map(events).collect();
        let measured = run.each_round().iter().map(|it| it.measured_seconds).fold(0.0, f64::max);
        if run.each_round().iter().any(has_drain) {
            spans.push(Span { event: Event::Drain, from: measured, to: self.end_seconds });
        }
        spans.retain(|span| span.to > 0.0 && span.from < self.end_seconds);
        spans.sort_by(|a, b| a.event.cmp(&b.event).then(a.from.total_cmp(&b.from)));
        spans.dedup_by(|next, span| {
            let gap = self.end_seconds / MAX_LINE_SLOTS as f64;
            let touches = next.event == span.event && next.from <= span.to + gap;
            if touches {
                span.to = span.to.max(next.to);
            }
            touches
        });
        spans
    }
}

fn has_drain(round: &Run) -> bool {
    Interval::measured(round).last().is_some_and(|last| last.is_past_the_end(round))
}

/// The median length of a round's stretches.
fn usual_seconds<T: Stretch>(round: &Run) -> f64 {
    let mut lengths: Vec<_> = T::measured(round).iter().map(|it| it.seconds().1).collect();
    lengths.sort_by(f64::total_cmp);
    lengths.get(lengths.len() / 2).copied().unwrap_or(0.0)
}

fn events(round: &Run) -> Vec<Span> {
    let warmup = round.workload.warmup.as_secs_f64();
    let span = |event, start: f64, seconds: f64| Span {
        event,
        from: start - warmup,
        to: start - warmup + seconds,
    };
    let backlog = round.backlog.map(|it| span(Event::Backlog, warmup, it.build_seconds));
    let rebalances =
        round.rebalances.iter().map(|it| span(Event::Rebalance, it.at_seconds, it.pause_us / 1e6));
    let stalled = UsageSample::measured(round).iter().filter_map(UsageSample::stalled);
    let stalls = stalled.map(|it| span(Event::Stall, it.start, it.end - it.start));
    backlog.into_iter().chain(rebalances).chain(stalls).collect()
}
