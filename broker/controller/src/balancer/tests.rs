use super::*;

const EVEN: Goal = Goal::Balance { topics: Vec::new(), replicas: None };

struct TestCluster {
    /// Brokers count from 1, and each letter is a broker's rack; a space is none.
    racks: &'static str,
    down: Vec<i32>,
    topics: BTreeMap<String, Vec<PartitionState>>,
}

impl TestCluster {
    fn new(racks: &'static str, topics: &[Vec<Vec<i32>>]) -> Self {
        let partition = |ids: &Vec<i32>| PartitionState {
            replicas: NodeId::from_wire(ids),
            ..PartitionState::default()
        };
        let topics = topics.iter().enumerate();
        let topics = topics.map(|(n, all)| (format!("t{n}"), all.iter().map(partition).collect()));
        Self { racks, down: Vec::new(), topics: topics.collect() }
    }

    fn model(&self) -> ClusterModel<'_> {
        let brokers = (1..).zip(0..self.racks.len()).map(|(id, at)| {
            let rack = Some(&self.racks[at..=at]).filter(|&rack| rack != " ");
            (NodeId(id), BrokerModel { rack, is_up: !self.down.contains(&id) })
        });
        let topics = self.topics.iter().map(|(name, all)| (name.as_str(), all.iter().collect()));
        ClusterModel { brokers: brokers.collect(), topics: topics.collect() }
    }

    /// Returns how many replicas were copied.
    fn apply(&mut self, goal: &Goal) -> usize {
        let moves = plan(&self.model(), goal).unwrap();
        let copied = moves.iter().map(|it| it.added_replicas().len()).sum();
        let moves =
            Vec::from_iter(moves.into_iter().map(|it| (it.topic.to_owned(), it.index, it.to)));
        for (topic, index, to) in moves {
            self.topics.get_mut(&topic).unwrap()[index as usize].replicas = to;
        }
        copied
    }

    fn error(&self, goal: &Goal) -> String {
        plan(&self.model(), goal).err().unwrap()
    }

    fn loads(&self, counted: fn(&[NodeId]) -> &[NodeId]) -> Vec<usize> {
        let replicas = self.topics.values().flatten().flat_map(|it| counted(&it.replicas));
        count_by_broker(replicas).into_values().collect()
    }
}

#[test]
fn a_new_node_gets_its_share_and_nothing_else_is_copied() {
    let mut cluster = TestCluster::new("    ", &[vec![vec![1, 2, 3]; 12]]);
    assert_eq!(cluster.apply(&EVEN), 9);
    assert_eq!((cluster.loads(all_of), cluster.loads(leader_of)), (vec![9; 4], vec![3; 4]));
}

#[test]
fn topics_of_one_partition_are_spread_as_a_whole() {
    let mut cluster = TestCluster::new("   ", &vec![vec![vec![1]]; 9]);
    assert_eq!(cluster.apply(&EVEN), 6);
    assert_eq!(cluster.loads(all_of), [3; 3]);
}

#[test]
fn draining_copies_only_that_nodes_replicas_and_needs_room_for_them() {
    let mut cluster =
        TestCluster::new("    ", &[vec![vec![1, 2, 4], vec![4, 3, 1], vec![1, 2, 3]]]);
    assert_eq!(cluster.apply(&Goal::Drain(NodeId(4))), 2);
    assert_eq!(cluster.loads(all_of), [3; 3]);
    cluster.down.push(4);
    assert!(cluster.error(&Goal::Drain(NodeId(3))).contains("--replication-factor 2"));
    assert!(cluster.error(&Goal::Drain(NodeId(9))).contains("no node 9"));
    cluster.down.push(3);
    assert!(cluster.error(&EVEN).contains("node 3 is down"));
}

#[test]
fn any_assignment_ends_with_racks_apart_and_with_nothing_more_to_do() {
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut topic = || {
            let (count, replicas) = (random.usize(1..20), random.usize(1..5));
            Vec::from_iter((0..count).map(|_| random.choose_multiple(1..=7, replicas)))
        };
        let mut cluster = TestCluster::new("aabbccc", &[topic(), topic(), topic()]);
        let goal = Goal::Balance { topics: Vec::new(), replicas: Some(3) };
        cluster.apply(&goal);
        let model = cluster.model();
        for (_, _, partition) in model.partitions() {
            let mut racks =
                Vec::from_iter(partition.replicas.iter().map(|id| model.brokers[id].rack));
            racks.sort();
            assert_eq!(racks, ["a", "b", "c"].map(Some), "seed {seed}");
        }
        assert!(plan(&model, &goal).unwrap().is_empty(), "seed {seed}");
    }
}
