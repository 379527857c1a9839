use uuid::Uuid;

use super::*;

type Assignment = Vec<BTreeSet<TopicIdPartition>>;

/// Topic `n` has the id `n`. Members beyond the end of `previous` are new.
fn run(
    assignor: Assignor,
    partition_counts: &[i32],
    subscriptions: &[Vec<usize>],
    previous: &[BTreeSet<TopicIdPartition>],
) -> Assignment {
    let nothing = BTreeSet::new();
    let mut distinct = subscriptions.to_vec();
    distinct.sort();
    distinct.dedup();
    let topic =
        |(id, &partition_count)| Topic { id: Uuid::from_u128(id), name: "", partition_count };
    let candidate = |(member, topics)| MemberSpec {
        subscription: distinct.binary_search(topics).unwrap(),
        previous: previous.get(member).unwrap_or(&nothing),
    };
    let members = subscriptions.iter().enumerate().map(candidate).collect();
    let topics = (0..).zip(partition_counts).map(topic).collect();
    let assignment = assign(assignor, &GroupSpec { topics, subscriptions: distinct, members });

    let mut seen = BTreeSet::new();
    for (partitions, topics) in assignment.iter().zip(subscriptions) {
        for partition in partitions {
            assert!(topics.contains(&topic_of(partition)), "{partition:?} was not asked for");
            assert!(partition.index < partition_counts[topic_of(partition)]);
            assert!(seen.insert(*partition), "{partition:?} has two owners");
        }
    }
    let wanted: BTreeSet<_> = subscriptions.iter().flatten().collect();
    let total: i32 = wanted.into_iter().map(|&topic| partition_counts[topic]).sum();
    assert_eq!(seen.len(), total as usize, "every partition has an owner");
    assignment.into_iter().map(BTreeSet::from_iter).collect()
}

fn topic_of(partition: &TopicIdPartition) -> usize {
    partition.topic_id.as_u128() as usize
}

fn moved(before: &[BTreeSet<TopicIdPartition>], after: &[BTreeSet<TopicIdPartition>]) -> usize {
    before.iter().zip(after).map(|(before, after)| before.difference(after).count()).sum()
}

#[test]
fn uniform_moves_only_the_share_of_a_member_that_joins_or_leaves() {
    for (members, topics) in [(100, 10), (1000, 100)] {
        let counts = vec![100; topics];
        let alike = |members| vec![Vec::from_iter(0..topics); members];
        let before = run(Assignor::Uniform, &counts, &alike(members - 1), &[]);

        let joined = run(Assignor::Uniform, &counts, &alike(members), &before);
        assert!(joined.iter().all(|partitions| partitions.len() == 10));
        assert_eq!(moved(&before, &joined), 10);

        let left = run(Assignor::Uniform, &counts, &alike(members - 1), &joined[1..]);
        assert!(left.iter().all(|partitions| (10..=11).contains(&partitions.len())));
        assert_eq!(moved(&joined[1..], &left), 0);
    }
}

#[test]
fn uniform_leaves_no_move_that_would_even_the_load_and_then_stays_put() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut assignment = Vec::new();
        for _ in 0..3 {
            let counts: Vec<i32> = (0..5).map(|_| random.i32(1..20)).collect();
            let subscriptions: Vec<Vec<usize>> = (0..random.usize(1..9))
                .map(|_| (0..5).filter(|_| random.bool()).collect())
                .collect();
            assignment = run(Assignor::Uniform, &counts, &subscriptions, &assignment);

            for giver in &assignment {
                for (taker, topics) in assignment.iter().zip(&subscriptions) {
                    let movable = giver.iter().any(|held| topics.contains(&topic_of(held)));
                    assert!(!movable || giver.len() <= taker.len() + 1, "seed {seed}");
                }
            }
            let again = run(Assignor::Uniform, &counts, &subscriptions, &assignment);
            assert_eq!(again, assignment, "seed {seed}");
        }
    }
}

#[test]
fn range_gives_a_member_the_same_run_of_each_equally_sized_topic() {
    let subscriptions = [vec![0, 1], vec![0, 1, 2], vec![0, 1]];
    let assignment = run(Assignor::Range, &[5, 5, 2], &subscriptions, &[]);
    let runs = |topic| -> Vec<Vec<i32>> {
        let run = |held: &BTreeSet<TopicIdPartition>| {
            held.iter().filter(|held| topic_of(held) == topic).map(|held| held.index).collect()
        };
        assignment.iter().map(run).collect()
    };
    assert_eq!(runs(0), [vec![0, 1], vec![2, 3], vec![4]]);
    assert_eq!(runs(1), runs(0));
    assert_eq!(runs(2), [vec![], vec![0, 1], vec![]]);
}
