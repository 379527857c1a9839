//! When each record is due. A schedule never looks at the broker, so a slow broker makes records
//! late rather than fewer.

use fastrand::Rng;
use ringlog_loadgen_model::workload::{Arrivals, Burst, Workload};

const NS_PER_SECOND: f64 = 1e9;

/// One producer's share of the run's records. The producers take turns in one stream, in which each
/// record has a position. The rate, the ramp and the bursts then turn a position into a time.
#[derive(Clone)]
pub struct Schedule {
    rate: f64,
    final_rate: f64,
    ramp_seconds: f64,
    burst: Option<Burst>,
    producers: f64,
    /// That of this producer's next record.
    position: f64,
    random: Option<Rng>,
}

impl Schedule {
    /// For the producer that has this `turn` among so many; none if they run flat out.
    pub fn new(workload: &Workload, producers: u64, turn: u64, rng: Rng) -> Option<Self> {
        let rate = workload.rate?;
        let mut schedule = Self {
            rate: rate as f64,
            final_rate: workload.ramp_to.unwrap_or(rate) as f64,
            ramp_seconds: workload.duration.as_secs_f64(),
            burst: workload.burst,
            producers: producers as f64,
            position: turn as f64,
            random: (workload.arrivals == Arrivals::Poisson).then_some(rng),
        };
        if schedule.random.is_some() {
            schedule.position = 0.0;
            schedule.advance();
        }
        Some(schedule)
    }

    pub fn advance(&mut self) {
        self.advance_by(1);
    }

    /// Past so many records that are due together.
    pub fn advance_by(&mut self, records: u64) {
        let gap = self.random.as_mut().map_or(1.0, |rng| -(1.0 - rng.f64()).ln());
        self.position += self.producers * records as f64 * gap;
    }

    /// Before the first record: spreads the producers' turns out for requests of so many records.
    pub fn stagger(&mut self, records: u64) {
        self.position *= records as f64;
    }

    /// When the next record is due, if a ramp begins at `warmup_ns`.
    pub fn due_ns(&self, warmup_ns: u64) -> u64 {
        self.time_ns(self.position, warmup_ns)
    }

    /// How many more records are due before `end_ns`; with random gaps, on average.
    pub fn due_before(&self, end_ns: u64, warmup_ns: u64) -> u64 {
        let (mut low, mut high) = (0, 1 << 53);
        while low < high {
            let middle = u64::midpoint(low, high);
            match self.time_ns(self.position + middle as f64 * self.producers, warmup_ns) < end_ns {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        low
    }

    fn time_ns(&self, position: f64, warmup_ns: u64) -> u64 {
        let steady_ns = position * NS_PER_SECOND / self.rate;
        let even_ns = match position - self.rate * warmup_ns as f64 / NS_PER_SECOND {
            records if records > 0.0 && self.final_rate != self.rate => {
                (warmup_ns as f64 + self.seconds_into_ramp(records) * NS_PER_SECOND) as u64
            }
            _ => steady_ns as u64,
        };
        self.burst.map_or(even_ns, |Burst { length, period }| {
            let into_period_ns = even_ns % period.as_nanos() as u64;
            let squeezed_ns = u128::from(into_period_ns) * length.as_nanos() / period.as_nanos();
            even_ns - into_period_ns + squeezed_ns as u64
        })
    }

    /// The time in which the area under the ramp reaches `records`.
    fn seconds_into_ramp(&self, records: f64) -> f64 {
        let whole = self.rate.midpoint(self.final_rate) * self.ramp_seconds;
        if records >= whole {
            return self.ramp_seconds + (records - whole) / self.final_rate;
        }
        let slope = (self.final_rate - self.rate) / self.ramp_seconds;
        2.0 * records / (self.rate + (self.rate.powi(2) + 2.0 * slope * records).max(0.0).sqrt())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND_NS: u64 = 1_000_000_000;

    fn schedules(settings: &[(&str, &str)]) -> [Schedule; 3] {
        let mut workload = Workload::default();
        settings.iter().for_each(|(name, value)| workload.set(name, value).unwrap());
        [0, 1, 2].map(|turn| Schedule::new(&workload, 3, turn, Rng::with_seed(turn)).unwrap())
    }

    /// The records of three producers in each of `count` windows, after a warm-up of one second.
    fn per_window(settings: &[(&str, &str)], window_ns: u64, count: usize) -> Vec<u64> {
        let mut windows = vec![0; count];
        for mut schedule in schedules(settings) {
            while let Some(window) =
                windows.get_mut((schedule.due_ns(SECOND_NS) / window_ns) as usize)
            {
                *window += 1;
                schedule.advance();
            }
        }
        windows
    }

    #[test]
    fn producers_interleave_to_the_exact_rate_without_drift() {
        let due = schedules(&[("rate", "7")]).map(|it| it.due_before(86_400 * SECOND_NS, 0));
        assert_eq!(due.iter().sum::<u64>(), 7 * 86_400);
        assert_eq!(per_window(&[("rate", "7")], SECOND_NS, 4), [7; 4]);
    }

    #[test]
    fn a_ramp_holds_its_first_rate_through_the_warm_up_and_its_last_after_the_end() {
        for (from, to, expected) in [
            ("100", "900", [100, 200, 400, 600, 800, 900]),
            ("900", "100", [900, 800, 600, 400, 200, 100]),
        ] {
            let ramp = [("rate", from), ("ramp-to", to), ("duration", "4s")];
            let found = per_window(&ramp, SECOND_NS, 6);
            assert!(found.iter().zip(expected).all(|(a, b)| a.abs_diff(b) <= 1), "{found:?}");
        }
    }

    #[test]
    fn a_burst_has_all_the_records_of_its_period() {
        let found = per_window(&[("rate", "1000"), ("burst", "100ms/400ms")], SECOND_NS / 10, 8);
        assert_eq!(found, [400, 0, 0, 0, 400, 0, 0, 0]);
    }

    #[test]
    fn poisson_counts_vary_as_much_as_their_mean() {
        let found = per_window(&[("rate", "20"), ("arrivals", "poisson")], SECOND_NS, 5_000);
        let average = |of: &dyn Fn(f64) -> f64| {
            found.iter().map(|count| of(*count as f64)).sum::<f64>() / 5_000.0
        };
        let (mean, variance) = (average(&|it| it), average(&|it| (it - 20.0).powi(2)));
        assert!((mean - 20.0).abs() < 0.3 && (variance - 20.0).abs() < 1.5, "{mean} {variance}");
    }
}
