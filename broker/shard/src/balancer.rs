//! Decides when a busy shard gives a partition away, which one, and to whom. It has no I/O: a measurement goes in each
//! round, and now and then a move comes out.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use ringlog_metadata::PartitionKey;

/// A shard is much less busy than another at this fraction of its load.
const MUCH_LESS: f64 = 2.0 / 3.0;

/// For how many rounds in a row it has to be so, at first. That doubles whenever this shard's moves seem to be in vain.
const SUSTAINED_ROUNDS: u32 = 5;
const SUSTAINED_MAX_ROUNDS: u32 = 640;

/// A shard that has had no part in an attempt for this many rounds starts afresh.
const FORGETTING_ROUNDS: u32 = 3600;

/// A move leaves its target at this fraction of what its source had, at most. So the move back is never allowed.
const TARGET_MAX: f64 = 0.9;

/// A partition with less than this fraction of its shard's work is not worth moving.
const WORK_MIN: f64 = 0.02;

/// For how many rounds a partition stays put after an attempt, in case its load was misjudged.
const RESTING_ROUNDS: u32 = 60;

/// What one of the shard's partitions has done in a round.
#[derive(Clone, Copy)]
pub(crate) struct PartitionLoad {
    pub(crate) key: PartitionKey,
    /// In any unit, since only its share counts.
    pub(crate) work: u64,
    pub(crate) home: usize,
    pub(crate) is_movable: bool,
}

/// How an attempt to hand a partition over has ended.
#[derive(Clone, Copy)]
pub(crate) struct Attempt {
    pub(crate) key: PartitionKey,
    pub(crate) source: usize,
    /// The source again, if it was called off.
    pub(crate) owner: usize,
}

/// What a shard remembers of the attempts that it had a part in.
#[derive(Clone, Copy)]
struct BackOff {
    sustained_rounds: u32,
    has_last_received: bool,
    until: Instant,
}

pub(crate) struct Balancer {
    own: usize,
    round: Duration,
    /// For how many rounds each shard has been much less busy than this one.
    streaks: Vec<u32>,
    resting_until: HashMap<PartitionKey, Instant>,
    back_off: Option<BackOff>,
}

impl Balancer {
    pub(crate) fn new(own: usize, round: Duration) -> Self {
        Self { own, round, streaks: Vec::new(), resting_until: HashMap::default(), back_off: None }
    }

    /// For a round in which this shard was not busy.
    pub(crate) fn start_over(&mut self) {
        self.streaks.clear();
    }

    /// For every attempt on this node, since it outdates what has been measured.
    pub(crate) fn note_hand_over(&mut self, Attempt { key, source, owner }: Attempt, now: Instant) {
        self.start_over();
        self.resting_until.retain(|_, until| *until > now);
        self.resting_until.insert(key, now + self.round * RESTING_ROUNDS);
        if self.own != source && self.own != owner {
            return;
        }
        // Load that belongs to a connection follows the partitions, and would drive them back and forth. Every such
        // circle has a shard that gives after it has received, which merely spreading a load seldom needs.
        let turns = self.own == source && self.back_off(now).is_some_and(|it| it.has_last_received);
        let factor = if turns || owner == source { 2 } else { 1 };
        self.back_off = Some(BackOff {
            sustained_rounds: (self.sustained_rounds(now) * factor).min(SUSTAINED_MAX_ROUNDS),
            has_last_received: self.own != source,
            until: now + self.round * FORGETTING_ROUNDS,
        });
    }

    fn back_off(&self, now: Instant) -> Option<BackOff> {
        self.back_off.filter(|it| it.until > now)
    }

    fn sustained_rounds(&self, now: Instant) -> u32 {
        self.back_off(now).map_or(SUSTAINED_ROUNDS, |it| it.sustained_rounds)
    }

    /// `busy` has the fraction of the round that each shard has worked for. Returns a partition and its new owner.
    pub(crate) fn decide(
        &mut self,
        busy: &[f64],
        partitions: &[PartitionLoad],
        now: Instant,
    ) -> Option<(PartitionKey, usize)> {
        let own_busy = busy[self.own];
        self.streaks.resize(busy.len(), 0);
        for (streak, &busy) in self.streaks.iter_mut().zip(busy) {
            *streak = if busy < own_busy * MUCH_LESS { streak.saturating_add(1) } else { 0 };
        }
        let sustained_rounds = self.sustained_rounds(now);
        let is_target = |shard: &usize| self.streaks[*shard] >= sustained_rounds;
        let idlest =
            (0..busy.len()).filter(is_target).min_by(|&a, &b| busy[a].total_cmp(&busy[b]))?;
        let all_work = partitions.iter().map(|it| it.work).sum::<u64>() as f64;

        let mut moves = Vec::new();
        for &PartitionLoad { key, work, home, is_movable } in partitions {
            let share = work as f64 / all_work;
            let is_resting = self.resting_until.get(&key).is_some_and(|&until| until > now);
            if !is_movable || is_resting || share < WORK_MIN {
                continue;
            }
            for target in [home, idlest].into_iter().filter(is_target) {
                let (source_after, target_after) =
                    (own_busy * (1.0 - share), busy[target] + own_busy * share);
                if target_after <= own_busy * TARGET_MAX {
                    moves.push((target != home, source_after.max(target_after), (key, target)));
                }
            }
        }
        // A move home comes first, since the other nodes most likely have the partition there.
        let best = moves.into_iter().min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        best.map(|(_, _, chosen)| chosen)
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;

    const ROUND: Duration = Duration::from_secs(1);

    fn key(index: usize) -> PartitionKey {
        PartitionKey { topic_id: Uuid::nil(), index: index as i32 }
    }

    fn load(index: usize, work: u64) -> PartitionLoad {
        PartitionLoad { key: key(index), work, home: 0, is_movable: true }
    }

    fn loads(works: &[u64]) -> Vec<PartitionLoad> {
        works.iter().enumerate().map(|(index, &work)| load(index, work)).collect()
    }

    /// The round of shard 0's first move under a steady load, with the partition and its target.
    fn first_move(
        balancer: &mut Balancer,
        busy: &[f64],
        partitions: &[PartitionLoad],
    ) -> Option<(u32, i32, usize)> {
        let start = Instant::now();
        (1..200).find_map(|round| {
            let (key, target) = balancer.decide(busy, partitions, start + ROUND * round)?;
            Some((round, key.index, target))
        })
    }

    fn decision(busy: &[f64], partitions: &[PartitionLoad]) -> Option<(i32, usize)> {
        first_move(&mut Balancer::new(0, ROUND), busy, partitions).map(|(_, index, to)| (index, to))
    }

    #[test]
    fn the_partition_that_evens_the_load_best_goes_to_the_idlest_shard() {
        assert_eq!(decision(&[1.0, 0.4, 0.1], &loads(&[10, 45, 25, 20])), Some((1, 2)));
        assert_eq!(decision(&[1.0, 0.6], &loads(&[10, 45, 25, 20])), Some((3, 1)));
    }

    #[test]
    fn nothing_moves_unless_that_helps() {
        assert_eq!(decision(&[1.0, 0.7], &loads(&[10; 10])), None, "nearly even");
        assert_eq!(decision(&[1.0, 0.0], &loads(&[1000, 1])), None, "one hot partition");
        assert_eq!(decision(&[1.0, 0.5], &loads(&[1, 1])), None, "the target would be as busy");
        assert_eq!(decision(&[1.0, 0.0], &[]), None, "no partition causes the load");
        let fixed = [0, 1].map(|index| PartitionLoad { is_movable: false, ..load(index, 1) });
        assert_eq!(decision(&[1.0, 0.0], &fixed), None);
    }

    #[test]
    fn the_same_shard_has_to_be_less_busy_for_five_rounds_in_a_row() {
        let (mut balancer, pair, now) = (Balancer::new(0, ROUND), loads(&[1, 1]), Instant::now());
        for round in 0..40 {
            let busy = if round / 4 % 2 == 0 { [1.0, 0.0, 1.0] } else { [1.0, 1.0, 0.0] };
            assert_eq!(balancer.decide(&busy, &pair, now), None);
        }
        balancer.start_over();
        assert_eq!(first_move(&mut balancer, &[1.0, 1.0, 0.0], &pair), Some((5, 0, 2)));
    }

    #[test]
    fn after_a_hand_over_the_count_starts_again_and_its_partition_rests() {
        let (mut balancer, busy) = (Balancer::new(0, ROUND), [1.0, 0.0]);
        assert_eq!(first_move(&mut balancer, &busy, &loads(&[1, 1])), Some((5, 0, 1)));
        balancer.note_hand_over(Attempt { key: key(0), source: 0, owner: 1 }, Instant::now());
        assert_eq!(first_move(&mut balancer, &busy, &loads(&[1, 1])), Some((5, 1, 1)));
        balancer.note_hand_over(Attempt { key: key(1), source: 0, owner: 1 }, Instant::now());
        assert_eq!(first_move(&mut balancer, &busy, &loads(&[1, 1])), Some((60, 0, 1)));
    }

    #[test]
    fn a_partition_goes_home_if_there_is_room() {
        let partitions = [load(0, 50), PartitionLoad { home: 2, ..load(1, 30) }, load(2, 20)];
        assert_eq!(decision(&[1.0, 0.0, 0.3], &partitions), Some((1, 2)));
        assert_eq!(decision(&[1.0, 0.0, 0.65], &partitions), Some((0, 1)));
    }

    #[test]
    fn a_steady_load_with_noise_spreads_out_and_then_stays_put() {
        const SHARDS: usize = 4;
        let works = [30, 25, 20, 20, 15, 10, 10, 5, 5, 3];
        let (mut owners, start) = ([0; 10], Instant::now());
        let mut balancers: Vec<_> = (0..SHARDS).map(|own| Balancer::new(own, ROUND)).collect();
        let on = |owners: [usize; 10], shard| (0..10).filter(move |&index| owners[index] == shard);
        let work_on = |owners, shard| on(owners, shard).map(|index| works[index]).sum::<u64>();
        for round in 0..2000 {
            let now = start + ROUND * round;
            let noise = |shard| 0.95 + f64::from((round * 7 + shard as u32 * 5) % 11) / 100.0;
            let busy: Vec<_> =
                (0..SHARDS).map(|it| work_on(owners, it) as f64 / 150.0 * noise(it)).collect();
            for shard in 0..SHARDS {
                let own: Vec<_> = on(owners, shard).map(|it| load(it, works[it])).collect();
                if let Some((key, target)) = balancers[shard].decide(&busy, &own, now) {
                    assert!(round < 200, "still moving in round {round}");
                    owners[key.index as usize] = target;
                    let attempt = Attempt { key, source: shard, owner: target };
                    balancers.iter_mut().for_each(|it| it.note_hand_over(attempt, now));
                }
            }
        }
        assert!((0..SHARDS).all(|shard| work_on(owners, shard) <= 45), "{owners:?}");
    }

    #[test]
    fn a_connection_that_follows_its_partitions_is_chased_ever_more_rarely() {
        let (mut owners, mut connection_at) = (Vec::from_iter((0..20).map(|it| it % 2)), 0);
        let mut balancers = [0, 1].map(|own| Balancer::new(own, ROUND));
        let (start, mut moves_by_hour) = (Instant::now(), [0; 6]);
        for round in 0..6 * 3600 {
            let now = start + ROUND * round;
            let own = [0, 1].map(|shard| {
                Vec::from_iter((0..20).filter(|&it| owners[it] == shard).map(|it| load(it, 1)))
            });
            if own[connection_at].len() < 10 {
                connection_at = 1 - connection_at;
            }
            let mut busy = own.each_ref().map(|it| it.len() as f64 * 0.03);
            busy[connection_at] += 0.5;
            for source in [0, 1] {
                if let Some((key, owner)) = balancers[source].decide(&busy, &own[source], now) {
                    owners[key.index as usize] = owner;
                    moves_by_hour[round as usize / 3600] += 1;
                    let attempt = Attempt { key, source, owner };
                    balancers.iter_mut().for_each(|it| it.note_hand_over(attempt, now));
                }
            }
        }
        assert!((10..40).contains(&moves_by_hour[0]), "{moves_by_hour:?}");
        assert!(moves_by_hour[1..].iter().all(|&moves| moves <= 6), "{moves_by_hour:?}");
    }

    #[test]
    fn only_its_own_turns_and_failures_slow_a_shard_down_and_only_for_a_time() {
        let (mut balancer, now) = (Balancer::new(0, ROUND), Instant::now());
        let attempts = [(0, 1), (0, 2), (1, 2), (2, 2), (1, 0), (2, 0), (0, 1), (0, 1), (0, 0)];
        let rounds = attempts.map(|(source, owner)| {
            balancer.note_hand_over(Attempt { key: key(0), source, owner }, now);
            balancer.sustained_rounds(now)
        });
        assert_eq!(rounds, [5, 5, 5, 5, 5, 5, 10, 10, 20]);
        assert_eq!(balancer.sustained_rounds(now + ROUND * FORGETTING_ROUNDS), 5);
    }
}
