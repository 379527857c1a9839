//! Shares a workload out among several workers. Each gets topics of its own, and reads what it
//! writes, so that every latency is timed by one clock.

use anyhow::{Result, ensure};

use super::Workload;

impl Workload {
    /// Whether there are too few topics to go round, so that each becomes one for each worker.
    pub fn splits_topics(&self, workers: u32) -> bool {
        self.topics < workers
    }

    /// One workload for each of `workers`.
    pub fn shares(&self, workers: u32) -> Result<Vec<Self>> {
        ensure!(
            self.topic.is_none() || workers == 1,
            "each worker needs topics of its own, so topic cannot name one"
        );
        let whole = if self.splits_topics(workers) { self.partitions } else { self.topics };
        ensure!(
            whole >= workers,
            "{workers} workers need at least that many topics, or partitions in each topic"
        );
        let slowest = self.rate.into_iter().chain(self.ramp_to).chain(self.count).min();
        ensure!(
            slowest.is_none_or(|least| least >= 2 * u64::from(workers)),
            "the rate or the count is too low to share out among {workers} workers"
        );
        let share = |index: u32| {
            let [from, to] = [index, index + 1].map(|it| portion(whole.into(), it, workers) as u32);
            let of = |total: u64| portion(total, to, whole) - portion(total, from, whole);
            let clients = |total: u32| (of(total.into()) as u32).max(total.min(1));
            let mut share = Self {
                rate: self.rate.map(|rate| of(rate).max(1)),
                ramp_to: self.ramp_to.map(|rate| of(rate).max(1)),
                count: self.count.map(|count| of(count).max(1)),
                backlog: of(self.backlog).max(self.backlog.min(1)),
                ..self.clone()
            };
            match self.splits_topics(workers) {
                true => {
                    share.partitions = to - from;
                    share.producers = clients(self.producers);
                    share.consumers = clients(self.consumers);
                }
                false => share.topics = to - from,
            }
            share
        };
        Ok((0..workers).map(share).collect())
    }

    /// What the workers ran in all, given what each says that it ran.
    pub fn joined(&self, shares: &[&Self]) -> Self {
        let sum = |of: fn(&Self) -> u32| shares.iter().map(|share| of(share)).sum();
        let mut whole = Self {
            replication_factor: shares[0].replication_factor,
            record_size: shares[0].record_size,
            warmup: shares[0].warmup,
            topics_per_client: Some(shares[0].topics_per_set()),
            threads: Some(sum(|share| share.threads.unwrap_or(1))),
            ..self.clone()
        };
        if self.splits_topics(shares.len() as u32) {
            whole.producers = sum(|share| share.producers);
            whole.consumers = sum(|share| share.consumers);
        }
        whole
    }
}

fn portion(total: u64, part: u32, whole: u32) -> u64 {
    (u128::from(total) * u128::from(part) / u128::from(whole)) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_add_up_to_the_whole() {
        let whole =
            Workload { topics: 7, rate: Some(1_000), count: Some(99), ..Default::default() };
        let shares = whole.shares(3).unwrap();
        let each = |of: fn(&Workload) -> u64| Vec::from_iter(shares.iter().map(of));
        assert_eq!(each(|it| it.topics.into()), [2, 2, 3]);
        assert_eq!(each(|it| it.rate.unwrap()), [285, 286, 429]);
        assert_eq!(each(|it| it.count.unwrap()).iter().sum::<u64>(), 99);
    }

    #[test]
    fn a_lone_topic_is_split_and_every_worker_gets_clients() {
        let whole = Workload { partitions: 10, producers: 4, ..Workload::default() };
        let shares = whole.shares(2).unwrap();
        assert!(shares.iter().all(|it| (it.partitions, it.producers, it.consumers) == (5, 2, 1)));
        let joined = whole.joined(&Vec::from_iter(&shares));
        assert_eq!((joined.partitions, joined.producers, joined.consumers), (10, 4, 2));
        assert!(whole.shares(11).is_err());
    }
}
