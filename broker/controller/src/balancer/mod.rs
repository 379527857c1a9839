//! Works out where replicas should be, without I/O. It starts from where they are, and changes only what makes things
//! strictly better: first how each partition is spread over racks, then how each topic is spread over nodes, and then
//! how all topics together are. So it moves little, and finds nothing to do in its own result.

#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ringlog_config::Quoted;
use ringlog_metadata::PartitionState;
use ringlog_protocol::NodeId;

use crate::reassignment::without;

/// What the balancer needs to know of a cluster. It can be made from the metadata image, or from what a client is told.
pub struct ClusterModel<'a> {
    /// The registered brokers.
    pub brokers: BTreeMap<NodeId, BrokerModel<'a>>,
    /// The partitions of each topic, in order.
    pub topics: BTreeMap<&'a str, Vec<&'a PartitionState>>,
}

pub struct BrokerModel<'a> {
    pub rack: Option<&'a str>,
    pub is_up: bool,
}

impl<'a> ClusterModel<'a> {
    fn partitions(&self) -> impl Iterator<Item = (&'a str, i32, &'a PartitionState)> {
        self.topics.iter().flat_map(|(&topic, partitions)| {
            (0..).zip(partitions).map(move |(index, &partition)| (topic, index, partition))
        })
    }

    fn is_up(&self, id: NodeId) -> bool {
        self.brokers.get(&id).is_some_and(|broker| broker.is_up)
    }
}

pub enum Goal {
    /// Of these topics, or all if there are none.
    Balance {
        topics: Vec<String>,
        replicas: Option<usize>,
    },
    Drain(NodeId),
}

impl Goal {
    pub fn covers(&self, topic: &str) -> bool {
        match self {
            Self::Balance { topics, .. } => {
                topics.is_empty() || topics.iter().any(|it| it == topic)
            }
            Self::Drain(_) => true,
        }
    }
}

pub struct Move<'a> {
    pub topic: &'a str,
    pub index: i32,
    pub from: &'a PartitionState,
    pub to: Vec<NodeId>,
}

impl Move<'_> {
    /// The replicas that have to be copied, including those that an earlier move has begun.
    pub fn added_replicas(&self) -> Vec<NodeId> {
        without(&self.to, &without(&self.from.replicas, &self.from.adding))
    }
}

/// The replicas of each partition of a topic.
type Assignment = Vec<Vec<NodeId>>;

/// Every partition that is to change, with those that are already on their way.
pub fn plan<'a>(cluster: &ClusterModel<'a>, goal: &Goal) -> Result<Vec<Move<'a>>, String> {
    check(cluster, goal)?;
    let target = |partition: &&PartitionState| without(&partition.replicas, &partition.removing);
    let mut assignments: BTreeMap<&str, Assignment> = cluster
        .topics
        .iter()
        .map(|(name, all)| (*name, all.iter().map(target).collect()))
        .collect();
    let mut planner = Planner::new(cluster, goal);

    planner.each_topic(&mut assignments, all_of, |planner, name, replicas| {
        planner.fix_replica_set(name, replicas)
    })?;
    if matches!(goal, Goal::Balance { .. }) {
        while planner.each_topic(&mut assignments, all_of, |it, _, replicas| {
            Ok(it.move_one_replica(replicas))
        })? {}
        while planner.each_topic(&mut assignments, leader_of, |it, _, replicas| {
            Ok(it.choose_leader(replicas))
        })? {}
    }

    let moves = cluster.partitions().zip(assignments.into_values().flatten());
    let moves = moves.map(|((topic, index, from), to)| Move { topic, index, from, to });
    Ok(moves
        .filter(|it| {
            goal.covers(it.topic) && (it.to != it.from.replicas || it.from.is_reassigning())
        })
        .collect())
}

fn check(cluster: &ClusterModel<'_>, goal: &Goal) -> Result<(), String> {
    let holds_any = |id: NodeId| {
        cluster.partitions().any(|(topic, _, it)| goal.covers(topic) && it.replicas.contains(&id))
    };
    match goal {
        Goal::Drain(id) if !cluster.brokers.contains_key(id) && !holds_any(*id) => {
            Err(format!("the cluster has no node {id}"))
        }
        Goal::Drain(_) => Ok(()),
        Goal::Balance { topics, .. } => {
            if let Some(name) =
                topics.iter().find(|name| !cluster.topics.contains_key(name.as_str()))
            {
                return Err(format!("the topic {} does not exist", Quoted(name)));
            }
            match cluster.brokers.keys().find(|&&id| !cluster.is_up(id) && holds_any(id)) {
                Some(id) => Err(format!(
                    "node {id} is down. Start it, or if it is gone for good, run: ringlog cluster drain {id}"
                )),
                None => Ok(()),
            }
        }
    }
}

struct Planner<'a> {
    cluster: &'a ClusterModel<'a>,
    goal: &'a Goal,
    /// The nodes that may be given replicas.
    candidates: Vec<NodeId>,
    /// How many replicas, or leaders, each node has: of the topic at hand, and of all topics.
    of_topic: BTreeMap<NodeId, usize>,
    of_all: BTreeMap<NodeId, usize>,
}

impl<'a> Planner<'a> {
    fn new(cluster: &'a ClusterModel<'a>, goal: &'a Goal) -> Self {
        let mut planner = Self {
            cluster,
            goal,
            candidates: Vec::new(),
            of_topic: BTreeMap::new(),
            of_all: BTreeMap::new(),
        };
        planner.candidates = cluster
            .brokers
            .keys()
            .copied()
            .filter(|&id| cluster.is_up(id) && !planner.must_leave(id))
            .collect();
        planner
    }

    /// Runs `step` on each partition within the goal, with the loads counting what `counted` picks. Returns whether any
    /// step changed anything.
    fn each_topic(
        &mut self,
        assignments: &mut BTreeMap<&str, Assignment>,
        counted: fn(&[NodeId]) -> &[NodeId],
        step: impl Fn(&mut Self, &str, &mut Vec<NodeId>) -> Result<bool, String>,
    ) -> Result<bool, String> {
        self.of_all =
            count_by_broker(assignments.values().flatten().flat_map(|replicas| counted(replicas)));
        let mut has_changed = false;
        for (name, assignment) in assignments {
            if self.goal.covers(name) {
                self.of_topic =
                    count_by_broker(assignment.iter().flat_map(|replicas| counted(replicas)));
                for replicas in assignment {
                    has_changed |= step(self, name, replicas)?;
                }
            }
        }
        Ok(has_changed)
    }

    /// Gives a partition the right number of replicas, on nodes that are to keep theirs.
    fn fix_replica_set(&mut self, topic: &str, replicas: &mut Vec<NodeId>) -> Result<bool, String> {
        let before = replicas.clone();
        let wanted = match self.goal {
            Goal::Balance { replicas: Some(wanted), .. } => *wanted,
            _ => replicas.len(),
        };
        while let Some(&worst) = (replicas.iter().find(|&&id| self.must_leave(id))).or_else(|| {
            replicas
                .iter()
                .filter(|_| replicas.len() > wanted)
                .max_by_key(|&&id| self.cost(id, replicas))
        }) {
            replicas.retain(|&id| id != worst);
            self.count(worst, -1);
        }
        while replicas.len() < wanted {
            let best = self.best_candidate(replicas, replicas).ok_or_else(|| match replicas.len() {
                0 => format!("no other node can take the topic {}. Add one first", Quoted(topic)),
                able => format!(
                    "the topic {} needs {wanted} nodes for its replicas, and only {able} can take them. Add a node, or \
                     ask for fewer with: ringlog cluster rebalance --replication-factor {able}",
                    Quoted(topic),
                ),
            })?;
            replicas.push(best);
            self.count(best, 1);
        }
        Ok(*replicas != before)
    }

    /// Moves one replica, if there is a better place for it.
    fn move_one_replica(&mut self, replicas: &mut [NodeId]) -> bool {
        let mut slots: Vec<_> = (0..replicas.len()).collect();
        slots.sort_by_key(|&slot| Reverse(self.cost(replicas[slot], replicas)));
        slots.into_iter().any(|slot| {
            let (old, others) = (replicas[slot], without(replicas, &replicas[slot..=slot]));
            self.count(old, -1);
            let is_better = |&new: &NodeId| self.cost(new, &others) < self.cost(old, &others);
            replicas[slot] =
                self.best_candidate(replicas, &others).filter(is_better).unwrap_or(old);
            self.count(replicas[slot], 1);
            replicas[slot] != old
        })
    }

    /// Puts first the replica whose node leads least.
    fn choose_leader(&mut self, replicas: &mut [NodeId]) -> bool {
        self.count(replicas[0], -1);
        let best =
            (0..replicas.len()).min_by_key(|&slot| self.cost(replicas[slot], &[])).unwrap_or(0);
        replicas[..=best].rotate_right(1);
        self.count(replicas[0], 1);
        best != 0
    }

    fn best_candidate(&self, taken: &[NodeId], beside: &[NodeId]) -> Option<NodeId> {
        let free = self.candidates.iter().copied().filter(|id| !taken.contains(id));
        free.min_by_key(|&id| self.cost(id, beside))
    }

    /// How bad it is to have a replica on node `id`, with others on the nodes `beside`.
    fn cost(&self, id: NodeId, beside: &[NodeId]) -> [usize; 3] {
        let rack_of = |id| self.cluster.brokers.get(&id).and_then(|broker| broker.rack);
        let shares_rack = |&&other: &&NodeId| {
            other != id && rack_of(id).is_some() && rack_of(other) == rack_of(id)
        };
        let load = |loads: &BTreeMap<NodeId, usize>| loads.get(&id).copied().unwrap_or(0);
        [beside.iter().filter(shares_rack).count(), load(&self.of_topic), load(&self.of_all)]
    }

    fn count(&mut self, id: NodeId, change: isize) {
        for loads in [&mut self.of_topic, &mut self.of_all] {
            let load = loads.entry(id).or_default();
            *load = load.saturating_add_signed(change);
        }
    }

    fn must_leave(&self, id: NodeId) -> bool {
        !self.cluster.brokers.contains_key(&id)
            || matches!(self.goal, Goal::Drain(drained) if *drained == id)
    }
}

fn all_of(replicas: &[NodeId]) -> &[NodeId] {
    replicas
}

fn leader_of(replicas: &[NodeId]) -> &[NodeId] {
    &replicas[..1]
}

fn count_by_broker<'a>(brokers: impl Iterator<Item = &'a NodeId>) -> BTreeMap<NodeId, usize> {
    let mut loads = BTreeMap::new();
    brokers.for_each(|&id| *loads.entry(id).or_default() += 1);
    loads
}
