//! The table of a lookup, and what its rounds say about whether the cost grows with the log.

use ringlog_format::units::{self, figure};
use ringlog_loadgen_model::result::{Document, Fetches, Lookup, LookupPoint, Measurement};
use ringlog_loadgen_model::statistics::{Estimate, Ratio};

use crate::cells::{with_interval, with_margin};
use crate::table::Table;

#[derive(Clone, Copy, PartialEq)]
enum Cache {
    Cached,
    Cold,
    /// The log was cold, but not its indexes.
    ColdLog,
}

impl Cache {
    fn all_of(lookup: &Lookup) -> [Self; 2] {
        [Self::Cached, if lookup.cold_indexes_cached { Self::ColdLog } else { Self::Cold }]
    }

    fn fetches(self, point: &LookupPoint) -> Option<&Fetches> {
        if self == Self::Cached { Some(&point.cached) } else { point.cold.as_ref() }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Cached => "cached",
            Self::Cold => "cold",
            Self::ColdLog => "half-cold",
        }
    }
}

/// What a lookup's cost is measured by. CPU time leaves out the client and the network.
#[derive(Clone, Copy)]
enum Cost {
    Cpu,
    Median,
}

impl Cost {
    const BEST_FIRST: [Self; 2] = [Self::Cpu, Self::Median];

    fn rounds(self, fetches: &Fetches) -> Option<Vec<f64>> {
        let of = |round: &Fetches| match self {
            Self::Cpu => round.cpu_us,
            Self::Median => round.latency.percentile_us("p50"),
        };
        fetches.each_round().iter().map(of).collect()
    }

    fn name(self, cache: Cache) -> String {
        match self {
            Self::Cpu => format!("CPU time of a {} lookup", cache.name()),
            Self::Median => format!("median time of a {} lookup", cache.name()),
        }
    }
}

/// The cost in two logs, round by round.
struct Growth {
    log_bytes: [u64; 2],
    rounds: [Vec<f64>; 2],
    ratio: Ratio,
}

impl Growth {
    fn between(points: [&LookupPoint; 2], cache: Cache, cost: Cost) -> Option<Self> {
        let [small, large] = points.map(|point| cost.rounds(cache.fetches(point)?));
        let rounds = [small?, large?];
        let ratio = Ratio::of_pairs(&rounds[0], &rounds[1])?;
        Some(Self { log_bytes: points.map(|point| point.log_bytes), rounds, ratio })
    }

    /// From the smallest log to the largest.
    fn of(lookup: &Lookup, cache: Cache, cost: Cost) -> Option<Self> {
        let [first, .., last] = lookup.points.as_slice() else { return None };
        Self::between([first, last], cache, cost)
    }

    fn factors(&self) -> Vec<f64> {
        self.rounds[0].iter().zip(&self.rounds[1]).map(|(small, large)| large / small).collect()
    }
}

fn times(ratio: Ratio) -> String {
    with_interval(ratio.estimate(), |factor| format!("{factor:.2}×"))
}

pub fn table(lookup: &Lookup) -> Table {
    let columns =
        ["records", "segments", "fetches/s", "p50 µs", "p99 µs", "CPU µs", "against the first"];
    let mut table = Table::new("Log size", columns);
    for cache in Cache::all_of(lookup) {
        for (index, point) in lookup.points.iter().enumerate() {
            let Some(fetches) = cache.fetches(point) else { continue };
            let estimated = |of: fn(&Fetches) -> Option<f64>| {
                let rounds: Option<Vec<_>> = fetches.each_round().iter().map(of).collect();
                Some(with_margin(Estimate::of(&rounds?), figure))
            };
            let growth = |cost| Growth::between([&lookup.points[0], point], cache, cost);
            let growth = Cost::BEST_FIRST.into_iter().find_map(growth).filter(|_| index > 0);
            let values = [
                Some(units::count(point.records)),
                point.segments.map(units::count),
                estimated(|it| Some(it.fetches_per_second)),
                estimated(|it| it.latency.percentile_us("p50")),
                estimated(|it| it.latency.percentile_us("p99")),
                estimated(|it| it.cpu_us),
                growth.map(|growth| times(growth.ratio)),
            ];
            let name = format!("{}, {}", units::size(point.log_bytes as f64), cache.name());
            table.push(name, values.map(|value| value.unwrap_or_else(|| "-".to_owned())));
        }
    }
    table
}

/// Whether the cost grows with the log, cached and cold.
pub fn notes(lookup: &Lookup) -> Vec<String> {
    let note = |cache| {
        let growth = |cost| Some((cost, Growth::of(lookup, cache, cost)?));
        let (cost, growth) = Cost::BEST_FIRST.into_iter().find_map(growth)?;
        let verdict = match growth.ratio.estimate().interval {
            None => "may or may not grow with the log, which one round cannot tell",
            Some([low, _]) if low > 1.0 => "grows with the log",
            Some([_, high]) if high < 1.0 => "falls as the log grows",
            Some(_) => "shows no growth beyond the noise",
        };
        let [small, large] = [0, 1].map(|end| {
            let cost = units::microseconds(Estimate::of(&growth.rounds[end]).value);
            format!("{cost} in {}", units::size(growth.log_bytes[end] as f64))
        });
        let (name, times) = (cost.name(cache), times(growth.ratio));
        Some(format!("The {name} {verdict}: {small} and {large}, or {times}."))
    };
    Cache::all_of(lookup).into_iter().filter_map(note).collect()
}

/// The notes of each result that is a lookup, and whether its growth can be told from the first one's.
pub fn compare_growth(results: &[(String, Document)]) -> Vec<String> {
    let lookups = results.iter().filter_map(|(name, document)| match &document.measurement {
        Measurement::Lookup(lookup) => Some((name.as_str(), lookup, &document.turns)),
        _ => None,
    });
    let lookups: Vec<_> = lookups.collect();
    let Some((&(baseline_name, baseline, turns), others)) = lookups.split_first() else {
        return Vec::new();
    };
    let mut sentences = Vec::new();
    for (name, lookup, _) in &lookups {
        sentences.extend(notes(lookup).iter().map(|note| format!("{name}: {note}")));
    }
    for &(name, other, own_turns) in others {
        let took_turns = turns.is_some() && turns == own_turns;
        let shared =
            Cache::all_of(baseline).into_iter().filter(|it| Cache::all_of(other).contains(it));
        let contrast =
            |cache| contrast([(baseline_name, baseline), (name, other)], cache, took_turns);
        sentences.extend(shared.filter_map(contrast));
    }
    sentences
}

fn contrast(sides: [(&str, &Lookup); 2], cache: Cache, took_turns: bool) -> Option<String> {
    let [(baseline, first), (other, second)] = sides;
    let both =
        |cost| Some((cost, Growth::of(first, cache, cost)?, Growth::of(second, cache, cost)?));
    let (cost, first, second) = Cost::BEST_FIRST.into_iter().find_map(both)?;
    let name = cost.name(cache);
    if first.log_bytes != second.log_bytes {
        return Some(format!(
            "The growth in the {name} cannot be compared: {other} and {baseline} have logs of other sizes."
        ));
    }
    let ratio = Ratio::of(&first.factors(), &second.factors(), took_turns)?;
    let verdict = match ratio.estimate().interval {
        None => format!("One round cannot tell {other} from {baseline} by how the {name} grows"),
        Some([low, _]) if low > 1.0 => {
            format!("The {name} grows more for {other} than for {baseline}")
        }
        Some([_, high]) if high < 1.0 => {
            format!("The {name} grows less for {other} than for {baseline}")
        }
        Some(_) => format!("{other} and {baseline} cannot be told apart by how the {name} grows"),
    };
    Some(format!("{verdict}: {other}'s factor is {} that of {baseline}.", times(ratio)))
}

#[cfg(test)]
mod tests {
    use ringlog_loadgen_model::result::Broker;

    use super::*;

    /// The CPU time of each round in a small log, and in a large one.
    fn lookup(small: &[f64], large: &[f64]) -> Lookup {
        let point = |log_bytes, rounds: &[f64]| {
            let round = |cpu_us: &f64| Fetches { cpu_us: Some(*cpu_us), ..Fetches::default() };
            let cached = Fetches::pool(rounds.iter().map(round).collect()).unwrap();
            LookupPoint { log_bytes, cached, ..LookupPoint::default() }
        };
        Lookup { points: vec![point(1 << 20, small), point(1 << 30, large)], ..Lookup::default() }
    }

    #[test]
    fn growth_is_claimed_only_where_the_rounds_bear_it_out() {
        let cases: [(&[f64], &[f64], &str); 4] = [
            (
                &[10.0, 20.0, 40.0],
                &[12.0, 24.1, 47.9],
                "grows with the log: 20 µs in 1 MiB and 24 µs",
            ),
            (&[10.0, 10.0, 10.0], &[9.0, 12.0, 16.0], "shows no growth beyond the noise"),
            (&[10.0, 10.0, 10.0], &[8.0, 8.1, 7.9], "falls as the log grows"),
            (&[10.0], &[30.0], "one round cannot tell"),
        ];
        for (small, large, phrase) in cases {
            let [note] = &notes(&lookup(small, large))[..] else { panic!("no one note") };
            assert!(note.contains(phrase), "{note}");
        }
    }

    #[test]
    fn targets_are_told_apart_by_their_growth_and_not_by_their_cost() {
        let compared = |other: Lookup| {
            let results = [("a", lookup(&[10.0; 3], &[10.0, 10.2, 9.8])), ("b", other)];
            let results = results.map(|(name, it)| {
                (name.to_owned(), Document::new(Broker::default(), Measurement::Lookup(it)))
            });
            compare_growth(&results).pop().unwrap()
        };
        let costly = lookup(&[90.0; 3], &[88.0, 90.0, 93.0]);
        assert!(compared(costly.clone()).starts_with("b and a cannot be told apart"));
        assert!(
            compared(lookup(&[5.0; 3], &[7.0, 7.1, 6.9])).contains("grows more for b than for a")
        );
        let mut larger = costly;
        larger.points[1].log_bytes *= 2;
        assert!(compared(larger).contains("cannot be compared"));
    }
}
