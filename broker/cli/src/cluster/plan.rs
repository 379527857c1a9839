//! Works out where replicas should be, without I/O. It starts from where they are, and changes only what makes things
//! strictly better: first how each partition is spread over racks, then how each topic is spread over nodes, and then
//! how all topics together are. So it moves little, and finds nothing to do in its own result.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ringlog_config::Quoted;
use ringlog_metadata::Partition;
use ringlog_protocol::NodeId;

use super::state::ClusterState;

pub(super) enum Goal {
    /// Of these topics, or all if there are none.
    Balance {
        topics: Vec<String>,
        replicas: Option<usize>,
    },
    Drain(NodeId),
}

impl Goal {
    pub(super) fn covers(&self, topic: &str) -> bool {
        match self {
            Self::Balance { topics, .. } => {
                topics.is_empty() || topics.iter().any(|it| it == topic)
            }
            Self::Drain(_) => true,
        }
    }
}

pub(super) struct Move<'a> {
    pub(super) topic: &'a str,
    pub(super) index: i32,
    pub(super) from: &'a Partition,
    pub(super) to: Vec<NodeId>,
}

/// The replicas of each partition of a topic.
type Layout = Vec<Vec<NodeId>>;

/// Every partition that is to change, with those that are already on their way.
pub(super) fn plan<'a>(
    cluster_state: &'a ClusterState,
    goal: &Goal,
) -> Result<Vec<Move<'a>>, String> {
    check(cluster_state, goal)?;
    let target = |partition: &Partition| without(&partition.replicas, &partition.removing);
    let mut layouts: BTreeMap<&str, Layout> = cluster_state
        .topics
        .iter()
        .map(|(name, all)| (&**name, all.iter().map(target).collect()))
        .collect();
    let mut planner = Planner::new(cluster_state, goal);

    planner.each_topic(&mut layouts, all_of, |planner, name, replicas| {
        planner.fix_replica_set(name, replicas)
    })?;
    if matches!(goal, Goal::Balance { .. }) {
        while planner.each_topic(
            &mut layouts,
            all_of,
            |it, _, replicas| Ok(it.improve(replicas)),
        )? {}
        while planner.each_topic(
            &mut layouts,
            leader_of,
            |it, _, replicas| Ok(it.lead(replicas)),
        )? {}
    }

    let moves = cluster_state.partitions().zip(layouts.into_values().flatten());
    let moves = moves.map(|((topic, index, from), to)| Move { topic, index, from, to });
    Ok(moves
        .filter(|it| goal.covers(it.topic) && (it.to != it.from.replicas || it.from.is_moving()))
        .collect())
}

fn check(cluster_state: &ClusterState, goal: &Goal) -> Result<(), String> {
    let holds_any = |id: NodeId| {
        cluster_state
            .partitions()
            .any(|(topic, _, it)| goal.covers(topic) && it.replicas.contains(&id))
    };
    match goal {
        Goal::Drain(id) if !cluster_state.nodes.contains_key(id) && !holds_any(*id) => {
            Err(format!("the cluster has no node {id}"))
        }
        Goal::Drain(_) => Ok(()),
        Goal::Balance { topics, .. } => {
            if let Some(name) = topics.iter().find(|name| !cluster_state.topics.contains_key(*name))
            {
                return Err(format!("the topic {} does not exist", Quoted(name)));
            }
            match cluster_state.nodes.keys().find(|&&id| !cluster_state.is_up(id) && holds_any(id))
            {
                Some(id) => Err(format!(
                    "node {id} is down. Start it, or if it is gone for good, run: ringlog cluster drain {id}"
                )),
                None => Ok(()),
            }
        }
    }
}

struct Planner<'a> {
    cluster_state: &'a ClusterState,
    goal: &'a Goal,
    /// The nodes that may be given replicas.
    open: Vec<NodeId>,
    /// How many replicas, or leaders, each node has: of the topic at hand, and of all topics.
    of_topic: BTreeMap<NodeId, usize>,
    of_all: BTreeMap<NodeId, usize>,
}

impl<'a> Planner<'a> {
    fn new(cluster_state: &'a ClusterState, goal: &'a Goal) -> Self {
        let mut planner = Self {
            cluster_state,
            goal,
            open: Vec::new(),
            of_topic: BTreeMap::new(),
            of_all: BTreeMap::new(),
        };
        planner.open = cluster_state
            .nodes
            .keys()
            .copied()
            .filter(|&id| cluster_state.is_up(id) && !planner.must_leave(id))
            .collect();
        planner
    }

    /// Runs `step` on each partition within the goal, with the loads counting what `counted` picks. Returns whether any
    /// step changed anything.
    fn each_topic(
        &mut self,
        layouts: &mut BTreeMap<&str, Layout>,
        counted: fn(&[NodeId]) -> &[NodeId],
        step: impl Fn(&mut Self, &str, &mut Vec<NodeId>) -> Result<bool, String>,
    ) -> Result<bool, String> {
        self.of_all = tally(layouts.values().flatten().flat_map(|replicas| counted(replicas)));
        let mut has_changed = false;
        for (name, layout) in layouts {
            if self.goal.covers(name) {
                self.of_topic = tally(layout.iter().flat_map(|replicas| counted(replicas)));
                for replicas in layout {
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
            let best = self.best_newcomer(replicas, replicas).ok_or_else(|| match replicas.len() {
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
    fn improve(&mut self, replicas: &mut [NodeId]) -> bool {
        let mut places: Vec<_> = (0..replicas.len()).collect();
        places.sort_by_key(|&place| Reverse(self.cost(replicas[place], replicas)));
        places.into_iter().any(|place| {
            let (old, others) = (replicas[place], without(replicas, &replicas[place..=place]));
            self.count(old, -1);
            let is_better = |&new: &NodeId| self.cost(new, &others) < self.cost(old, &others);
            replicas[place] =
                self.best_newcomer(replicas, &others).filter(is_better).unwrap_or(old);
            self.count(replicas[place], 1);
            replicas[place] != old
        })
    }

    /// Puts first the replica whose node leads least.
    fn lead(&mut self, replicas: &mut [NodeId]) -> bool {
        self.count(replicas[0], -1);
        let best =
            (0..replicas.len()).min_by_key(|&place| self.cost(replicas[place], &[])).unwrap_or(0);
        replicas[..=best].rotate_right(1);
        self.count(replicas[0], 1);
        best != 0
    }

    fn best_newcomer(&self, taken: &[NodeId], beside: &[NodeId]) -> Option<NodeId> {
        let free = self.open.iter().copied().filter(|id| !taken.contains(id));
        free.min_by_key(|&id| self.cost(id, beside))
    }

    /// How bad it is to have a replica on node `id`, with others on the nodes `beside`.
    fn cost(&self, id: NodeId, beside: &[NodeId]) -> [usize; 3] {
        let rack_of = |id| self.cluster_state.nodes.get(&id).and_then(|node| node.rack.as_ref());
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
        !self.cluster_state.nodes.contains_key(&id)
            || matches!(self.goal, Goal::Drain(drained) if *drained == id)
    }
}

fn all_of(replicas: &[NodeId]) -> &[NodeId] {
    replicas
}

fn leader_of(replicas: &[NodeId]) -> &[NodeId] {
    &replicas[..1]
}

fn tally<'a>(nodes: impl Iterator<Item = &'a NodeId>) -> BTreeMap<NodeId, usize> {
    let mut loads = BTreeMap::new();
    nodes.for_each(|&id| *loads.entry(id).or_default() += 1);
    loads
}

pub(super) fn without(nodes: &[NodeId], others: &[NodeId]) -> Vec<NodeId> {
    nodes.iter().copied().filter(|node| !others.contains(node)).collect()
}

#[cfg(test)]
mod tests {
    use super::super::state::Node;
    use super::*;

    const EVEN: Goal = Goal::Balance { topics: Vec::new(), replicas: None };

    /// Nodes count from 1, and each letter is a node's rack; a space is none.
    fn cluster_state(racks: &str, topics: &[Layout]) -> ClusterState {
        let node = |rack: char| Node {
            disk_fault: None,
            address: String::new(),
            rack: (rack != ' ').then(|| rack.into()),
            is_up: true,
        };
        let partition = |replicas: &Vec<NodeId>| Partition {
            replicas: replicas.clone(),
            ..Partition::default()
        };
        let topics = topics
            .iter()
            .enumerate()
            .map(|(n, all)| (format!("t{n}"), all.iter().map(partition).collect()));
        ClusterState {
            nodes: (1..).map(NodeId).zip(racks.chars().map(node)).collect(),
            topics: topics.collect(),
            ..ClusterState::default()
        }
    }

    /// Returns how many replicas were copied.
    fn carry_out(cluster_state: &mut ClusterState, goal: &Goal) -> usize {
        let moves = plan(cluster_state, goal).unwrap();
        let copied = moves.iter().map(|it| without(&it.to, &it.from.replicas).len()).sum();
        let moves: Vec<_> =
            moves.into_iter().map(|it| (it.topic.to_owned(), it.index, it.to)).collect();
        for (topic, index, to) in moves {
            cluster_state.topics.get_mut(&topic).unwrap()[index as usize].replicas = to;
        }
        copied
    }

    fn loads(cluster_state: &ClusterState, counted: fn(&[NodeId]) -> &[NodeId]) -> Vec<usize> {
        tally(cluster_state.partitions().flat_map(|(_, _, it)| counted(&it.replicas)))
            .into_values()
            .collect()
    }

    #[test]
    fn a_new_node_gets_its_share_and_nothing_else_is_copied() {
        let mut cluster_state =
            cluster_state("    ", &[vec![vec![NodeId(1), NodeId(2), NodeId(3)]; 12]]);
        assert_eq!(carry_out(&mut cluster_state, &EVEN), 9);
        assert_eq!(
            (loads(&cluster_state, all_of), loads(&cluster_state, leader_of)),
            (vec![9; 4], vec![3; 4])
        );
    }

    #[test]
    fn topics_of_one_partition_are_spread_as_a_whole() {
        let mut cluster_state = cluster_state("   ", &vec![vec![vec![NodeId(1)]]; 9]);
        assert_eq!(carry_out(&mut cluster_state, &EVEN), 6);
        assert_eq!(loads(&cluster_state, all_of), [3; 3]);
    }

    #[test]
    fn draining_copies_only_that_nodes_replicas_and_needs_room_for_them() {
        let mut cluster_state = cluster_state(
            "    ",
            &[vec![
                vec![NodeId(1), NodeId(2), NodeId(4)],
                vec![NodeId(4), NodeId(3), NodeId(1)],
                vec![NodeId(1), NodeId(2), NodeId(3)],
            ]],
        );
        assert_eq!(carry_out(&mut cluster_state, &Goal::Drain(NodeId(4))), 2);
        assert_eq!(loads(&cluster_state, all_of), [3; 3]);
        cluster_state.nodes.get_mut(&NodeId(4)).unwrap().is_up = false;
        assert!(
            plan(&cluster_state, &Goal::Drain(NodeId(3)))
                .err()
                .unwrap()
                .contains("--replication-factor 2")
        );
        assert!(plan(&cluster_state, &Goal::Drain(NodeId(9))).err().unwrap().contains("no node 9"));
        cluster_state.nodes.get_mut(&NodeId(3)).unwrap().is_up = false;
        assert!(plan(&cluster_state, &EVEN).err().unwrap().contains("node 3 is down"));
    }

    #[test]
    fn any_layout_ends_with_racks_apart_and_with_nothing_more_to_do() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut layout = || -> Layout {
                let (count, replicas) = (random.usize(1..20), random.usize(1..5));
                (0..count).map(|_| random.choose_multiple((1..=7).map(NodeId), replicas)).collect()
            };
            let mut cluster_state = cluster_state("aabbccc", &[layout(), layout(), layout()]);
            let goal = Goal::Balance { topics: Vec::new(), replicas: Some(3) };
            carry_out(&mut cluster_state, &goal);
            for (_, _, partition) in cluster_state.partitions() {
                let mut racks: Vec<_> = partition
                    .replicas
                    .iter()
                    .map(|id| cluster_state.nodes[id].rack.as_deref())
                    .collect();
                racks.sort();
                assert_eq!(racks, ["a", "b", "c"].map(Some), "seed {seed}");
            }
            assert!(plan(&cluster_state, &goal).unwrap().is_empty(), "seed {seed}");
        }
    }
}
