//! The `uniform` assignor: members keep what they had, free partitions go to the least loaded
//! subscriber, and then partitions move from the most to the least loaded until no move would help.
//! When all members subscribe alike, loads differ by at most one and the fewest possible partitions
//! move, in O(partitions · log members).

use std::collections::BTreeSet;

use foldhash::HashMap;
use uuid::Uuid;

use super::{GroupSpec, Pool};
use crate::topics::TopicIdPartition;

/// A move in one pool can make room for a move in another, so pools are revisited. This bounds the
/// work for contrived chains of subscriptions, whose result is then valid but may be less even.
const MAX_ROUNDS: usize = 32;

/// One pool's partitions.
struct Shares {
    /// Parallel to [`Pool::members`].
    held: Vec<Vec<TopicIdPartition>>,
    free: Vec<TopicIdPartition>,
}

pub fn assign(spec: &GroupSpec) -> Vec<Vec<TopicIdPartition>> {
    let pools = spec.pools();
    let mut loads = vec![0; spec.members.len()];
    let mut shares = keep_previous(spec, &pools, &mut loads);
    for _ in 0..MAX_ROUNDS {
        let mut changed = false;
        for (pool, shares) in pools.iter().zip(&mut shares) {
            changed |= level(pool, shares, &mut loads);
        }
        if !changed {
            break;
        }
    }

    let mut assignment: Vec<_> = loads.into_iter().map(Vec::with_capacity).collect();
    for (pool, shares) in pools.iter().zip(shares) {
        for (&member, held) in pool.members.iter().zip(shares.held) {
            assignment[member].extend(held);
        }
    }
    assignment
}

/// Leaves each partition with its previous owner, if both still exist and the owner still wants it.
fn keep_previous(spec: &GroupSpec, pools: &[Pool], loads: &mut [usize]) -> Vec<Shares> {
    let mut kept: HashMap<Uuid, (usize, Vec<bool>)> = HashMap::default();
    let mut shares = Vec::with_capacity(pools.len());
    for (position, pool) in pools.iter().enumerate() {
        shares.push(Shares { held: vec![Vec::new(); pool.members.len()], free: Vec::new() });
        for topic in pool.topics.iter().map(|&topic| spec.topics[topic]) {
            kept.insert(topic.id, (position, vec![false; topic.partition_count as usize]));
        }
    }

    for (member, candidate) in spec.members.iter().enumerate() {
        for &partition in candidate.previous {
            if let Some((pool, flags)) = kept.get_mut(&partition.topic_id)
                && let Some(flag @ false) = flags.get_mut(partition.index as usize)
                && let Ok(slot) = pools[*pool].members.binary_search(&member)
            {
                *flag = true;
                shares[*pool].held[slot].push(partition);
                loads[member] += 1;
            }
        }
    }

    for topic in &spec.topics {
        let Some((pool, flags)) = kept.get(&topic.id) else { continue };
        let free = (0..).zip(flags).filter(|(_, kept)| !**kept);
        shares[*pool]
            .free
            .extend(free.map(|(index, _)| TopicIdPartition { topic_id: topic.id, index }));
    }
    shares
}

/// Hands out a pool's free partitions and evens its members' loads. Says whether anything changed.
fn level(pool: &Pool, shares: &mut Shares, loads: &mut [usize]) -> bool {
    let mut changed = !shares.free.is_empty();
    let mut takers: BTreeSet<(usize, usize)> =
        pool.members.iter().enumerate().map(|(slot, &member)| (loads[member], slot)).collect();
    for partition in shares.free.drain(..) {
        let (load, slot) = takers.pop_first().expect("a pool has members");
        shares.held[slot].push(partition);
        takers.insert((load + 1, slot));
    }

    // A member that takes is within one of the lightest from then on, so it never has to give.
    let mut givers: BTreeSet<(usize, usize)> =
        takers.iter().copied().filter(|&(_, slot)| !shares.held[slot].is_empty()).collect();
    while let Some((most, giver)) = givers.pop_last()
        && let Some(&(least, taker)) = takers.first()
        && most > least + 1
    {
        let partition = shares.held[giver].pop().expect("a giver holds partitions");
        shares.held[taker].push(partition);
        takers.pop_first();
        takers.remove(&(most, giver));
        takers.extend([(least + 1, taker), (most - 1, giver)]);
        givers.remove(&(least, taker));
        if !shares.held[giver].is_empty() {
            givers.insert((most - 1, giver));
        }
        changed = true;
    }

    for (load, slot) in takers {
        loads[pool.members[slot]] = load;
    }
    changed
}
