//! Rack-aware placement of new partitions' replicas. Leaders are taken in turn from a ring of brokers in which racks
//! alternate. Followers come from the racks after the leader's, one from each before any has two. They start one rack
//! further on with every lap, so that the load of a failed broker spreads over all the others.

use std::collections::BTreeMap;

use ringlog_metadata::Broker;
use ringlog_protocol::NodeId;

/// Produces the replica list of one new partition after another.
pub(super) struct ReplicaPlacer {
    racks: Vec<Rack>,
    /// Each active broker, with the index of its rack.
    ring: Vec<(NodeId, usize)>,
    /// Brokers that are down, which are used only if the others are too few.
    absent: Vec<NodeId>,
    turn: usize,
}

struct Rack {
    nodes: Vec<NodeId>,
    turn: usize,
}

impl ReplicaPlacer {
    /// `None` if no broker is active. Starting at the `turn` where the last topic left off keeps small topics even.
    pub(super) fn new<'a>(brokers: impl Iterator<Item = &'a Broker>, turn: usize) -> Option<Self> {
        let (active, absent): (Vec<_>, Vec<_>) = brokers.partition(|broker| broker.is_active());
        let mut by_rack: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for broker in active {
            // A broker without a rack counts as a rack of its own.
            by_rack.entry(broker.rack.as_ref().ok_or(broker.id)).or_default().push(broker.id);
        }
        let racks: Vec<_> = by_rack.into_values().map(|nodes| Rack { nodes, turn }).collect();
        let deepest = racks.iter().map(|rack| rack.nodes.len()).max()?;
        let at_depth = |depth| {
            let racks = racks.iter().enumerate();
            racks.filter_map(move |(rack_index, rack): (_, &Rack)| {
                Some((*rack.nodes.get(depth)?, rack_index))
            })
        };
        let ring = (0..deepest).flat_map(at_depth).collect();
        Some(Self { racks, ring, absent: absent.iter().map(|broker| broker.id).collect(), turn })
    }

    /// The replicas of the next partition, its leader first. There must be at least `count` brokers.
    pub(super) fn place(&mut self, count: usize) -> Vec<NodeId> {
        let ((leader, home), lap) =
            (self.ring[self.turn % self.ring.len()], self.turn / self.ring.len());
        let (rack_count, others) = (self.racks.len(), self.racks.len() - 1);
        let tour = (0..others).map(|step| (home + 1 + (lap + step) % others) % rack_count);
        let mut tour = tour.chain([home]).cycle();
        let mut replicas = Vec::with_capacity(count);
        replicas.push(leader);
        while replicas.len() < count.min(self.ring.len()) {
            let rack = &mut self.racks[tour.next().expect("it cycles")];
            replicas.extend(rack.next_not_among(&replicas));
        }
        let absent = self.absent.iter().cycle().skip(self.turn % self.absent.len().max(1));
        replicas.extend(absent.take(count - replicas.len()));
        self.turn += 1;
        replicas
    }
}

impl Rack {
    fn next_not_among(&mut self, taken: &[NodeId]) -> Option<NodeId> {
        (0..self.nodes.len()).find_map(|_| {
            self.turn += 1;
            Some(self.nodes[self.turn % self.nodes.len()]).filter(|node| !taken.contains(node))
        })
    }
}
