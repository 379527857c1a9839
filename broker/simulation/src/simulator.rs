//! A seeded run. Clients write while random faults overlap, and afterwards the cluster must recover.

mod disks;

use std::collections::BTreeSet;

use ringlog_datadir::DiskState;
use ringlog_metadata::PartitionKey;
use ringlog_partition::Acks;
use ringlog_protocol::NodeId;
use ringlog_replica::Millis;
use ringlog_storage::simulated::Loss;

use super::admin::{CreateTopic, Reassign, Replicas};
use super::cluster::{ACKS_ALL, Cluster, ClusterConfig, Outcome};
use super::damage::Backups;
use super::environment::{Environment, FaultRates, Path};
use super::host::Death;

const FAULT_PERIOD_MS: Millis = 8000;
const PARTITIONS: usize = 2;
/// About twice the timeouts below, so that some faults are noticed and some are not.
const LONGEST_FAULT_MS: Millis = 2000;

/// Short timers put more failovers into a run.
pub const SHORT_TIMERS: &[(&str, &str)] = &[
    ("controller.quorum.fetch.timeout.ms", "800"),
    ("controller.quorum.election.timeout.ms", "400"),
    ("broker.heartbeat.interval.ms", "250"),
    ("broker.session.timeout.ms", "1000"),
    ("leader.imbalance.check.interval.seconds", "2"),
];

enum Recovery {
    Start(NodeId),
    /// For a node that may not have met its doom.
    SpareAndStart(NodeId),
    Resume(NodeId),
    Heal(Vec<Path>),
    HealDisk(NodeId),
}

pub struct Simulator {
    pub cluster: Cluster,
    /// Whether the topic is spared from being deleted and created again.
    pub keeps_topic: bool,
    /// Whether all that is committed is synced, so that power cuts count as no loss of data.
    pub is_durable: bool,
    min_isr: usize,
    replication_factor: usize,
    /// The nodes that have lost data since the cluster was last healthy. They must stay fewer than
    /// `min.insync.replicas`, or no guarantee holds.
    damaged: BTreeSet<NodeId>,
    /// Whether logs are damaged on all replicas but one at once. Nothing else then loses data, and
    /// no replica is taken away.
    pub spares_one_copy: bool,
    backups: Backups,
    recoveries: Vec<(Millis, Recovery)>,
}

impl Simulator {
    pub fn new(mut env: Environment) -> Self {
        let random = &mut env.random;
        let (voters, brokers) = match random.u8(..4) {
            0 => (vec![9], vec![1, 2, 3]),
            1 => (vec![1, 2, 3], vec![1, 2, 3, 4]),
            _ => (vec![1, 2, 3], vec![1, 2, 3]),
        };
        let min_isr = random.choice([1, 2, 2, 2, 2, 3]).unwrap();
        let mut settings: Vec<_> =
            SHORT_TIMERS.iter().map(|&(name, it)| (name, it.into())).collect();
        settings.push(("min.insync.replicas", min_isr.to_string()));
        settings.push(("log.roll.ms", random.choice([700, 3000, 60_000]).unwrap().to_string()));
        let is_durable = random.u8(..5) < 3;
        if !is_durable {
            settings.push(("log.write.caching", "true".into()));
        }
        if random.u8(..5) == 0 {
            settings.push(("log.flush.interval.messages", random.u8(1..4).to_string()));
        }
        let replication_factor = if min_isr == 1 && random.bool() { 1 } else { 3 };
        let spares_one_copy = random.u8(..3) == 0;
        let (voters, brokers) = (NodeId::from_wire(&voters), NodeId::from_wire(&brokers));
        let cluster = Cluster::new(ClusterConfig { voters, brokers, settings }, env);
        Self {
            cluster,
            keeps_topic: false,
            is_durable,
            min_isr,
            replication_factor,
            damaged: BTreeSet::new(),
            spares_one_copy,
            backups: Backups::new(),
            recoveries: Vec::new(),
        }
    }

    pub fn run(&mut self) -> Outcome {
        let partitions = [(); PARTITIONS].map(|()| self.some_replicas());
        self.cluster.create_topic(&partitions)?;
        // Some runs have a fault every other second, and some have several at all times.
        let fault_percent = self.random().u8(3..20);
        let end = self.cluster.env.now + FAULT_PERIOD_MS;
        while self.cluster.env.now < end {
            self.end_due_faults();
            if self.cluster.env.happens(fault_percent) {
                self.inject_fault();
            }
            if self.cluster.env.happens(fault_percent) {
                self.damage_a_log();
            }
            if let Some(key) = self.some_partition() {
                self.serve_clients(key);
                self.run_background_work(key);
            }
            let step_ms = self.random().i64(1..100);
            self.cluster.run_for(step_ms)?;
        }
        self.cluster.recover()
    }

    /// Clients may be out of date, so they write to every node that believes that it leads.
    fn serve_clients(&mut self, key: PartitionKey) {
        let acks = if self.cluster.env.happens(20) { Acks::Leader } else { ACKS_ALL };
        let count = self.random().choice([1, 1, 1, 3]).unwrap();
        for id in self.cluster.ids() {
            self.cluster.write(id, key, count, acks);
        }
    }

    /// What goes on in the background: syncs, retention, scrubbing, snapshots and backups.
    fn run_background_work(&mut self, key: PartitionKey) {
        let (id, task) = (self.some_node(), self.random().u8(..20));
        if task == 0 {
            self.cluster.compact_metadata(id);
        } else if task == 19 {
            self.cluster.back_up(id);
        }
        if task == 6 {
            self.cluster.scrub(id, key);
        }
        let host = self.cluster.hosts.get_mut(&id).expect("there is such a node");
        if task == 7 {
            self.backups.insert((id, key), host.back_up_log(key));
        }
        let (Some(driver), env) = (host.working_driver(), &mut self.cluster.env) else { return };
        match task {
            1 => driver.delete_some_records(key, env),
            2..5 => driver.flush(key, true, env),
            10..14 => driver.flush(key, false, env),
            _ => {}
        }
    }

    pub fn inject_fault(&mut self) {
        if !self.damaged.is_empty() && self.cluster.is_healthy() {
            self.damaged.clear();
        }
        let id = self.some_victim();
        let recovery = match self.random().u8(..32) {
            31 if self.is_durable => return self.cut_all_power(),
            28.. => {
                let is_cut = self.is_durable && self.cluster.env.happens(75);
                let death = if is_cut { Death::PowerCut(self.some_loss()) } else { Death::Kill };
                let operations = self.random().u32(..30);
                self.cluster.doom(id, operations, death);
                Recovery::SpareAndStart(id)
            }
            26.. => return self.cluster.fail_next_sync(id),
            20.. => {
                let Some(recovery) = self.inject_disk_fault(id) else { return };
                recovery
            }
            0..4 => {
                self.cluster.kill(id);
                Recovery::Start(id)
            }
            4..7 if self.is_durable || self.may_damage(id) => {
                let loss = self.some_loss();
                self.cluster.cut_power(id, loss);
                Recovery::Start(id)
            }
            // A majority of the voters must keep their disks, whatever the topic's settings.
            7 if self.damaged.is_empty()
                && self.cluster.config.voters != [id]
                && self.may_damage(id) =>
            {
                self.cluster.replace_disk(id);
                Recovery::Start(id)
            }
            4..9 => {
                self.cluster.stop(id);
                Recovery::Start(id)
            }
            9..11 => {
                self.cluster.pause(id);
                Recovery::Resume(id)
            }
            11..16 => Recovery::Heal(self.break_paths(id)),
            16 => return self.change_fault_rates(),
            _ if self.spares_one_copy => return,
            _ => return self.administer(),
        };
        self.plan(recovery);
    }

    fn plan(&mut self, recovery: Recovery) {
        let due = self.cluster.env.now + self.random().i64(0..LONGEST_FAULT_MS);
        self.recoveries.push((due, recovery));
    }

    fn cut_all_power(&mut self) {
        for id in self.cluster.ids() {
            let loss = self.some_loss();
            self.cluster.cut_power(id, loss);
            self.plan(Recovery::Start(id));
        }
    }

    fn damage_a_log(&mut self) {
        let (id, Some(key)) = (self.some_victim(), self.some_partition()) else { return };
        let may = match self.spares_one_copy {
            true => self.cluster.has_intact_copy_beside(id, key),
            false => self.random().u8(..4) == 0 && self.may_damage(id),
        };
        if may {
            self.cluster.damage(id, key, &self.backups);
        }
    }

    fn may_damage(&mut self, id: NodeId) -> bool {
        let may = self.damaged.contains(&id) || self.damaged.len() + 1 < self.min_isr;
        let may = may && !self.spares_one_copy;
        self.damaged.extend(may.then_some(id));
        may
    }

    /// Breaks all of a node's paths, or a random share of them.
    fn break_paths(&mut self, id: NodeId) -> Vec<Path> {
        let mut paths = self.cluster.paths_of(id);
        let env = &mut self.cluster.env;
        let (share, is_stall) = (env.random.choice([25, 50, 100]).unwrap(), env.happens(40));
        paths.retain(|_| env.happens(share));
        paths.iter().for_each(|&path| if is_stall { env.stall(path) } else { env.cut(path) });
        paths
    }

    fn change_fault_rates(&mut self) {
        let [lost, repeated, late] = [20, 20, 8].map(|most| self.random().u8(..most));
        let fault_rates = FaultRates { lost, repeated, late };
        self.cluster.env.trace_line(format_args!("FAULT: {fault_rates:?}"));
        self.cluster.env.fault_rates = fault_rates;
    }

    fn administer(&mut self) {
        let Some(PartitionKey { topic_id, index }) = self.some_partition() else { return };
        let count =
            self.cluster.env.random.usize(self.min_isr.max(2)..=self.cluster.config.brokers.len());
        let (id, nodes) = (self.some_node(), self.some_brokers(count));
        match self.random().u8(..12) {
            0 if !self.keeps_topic => {
                let partitions = vec![Replicas { nodes }; PARTITIONS];
                self.cluster.submit(
                    id,
                    &CreateTopic { replaces: topic_id, partitions, is_internal: false },
                );
            }
            1..3 => self.cluster.submit(id, &Reassign { topic_id, index, target: Vec::new() }),
            _ => self.cluster.submit(id, &Reassign { topic_id, index, target: nodes }),
        }
    }

    pub fn end_due_faults(&mut self) {
        let cluster = &mut self.cluster;
        self.recoveries.retain(|(due, recovery)| {
            match recovery {
                _ if *due > cluster.env.now => return true,
                // It has yet to finish stopping.
                Recovery::Start(id)
                    if cluster.hosts[id].is_up() && cluster.hosts[id].image().is_none() =>
                {
                    return true;
                }
                Recovery::Start(id) => cluster.start(*id),
                Recovery::SpareAndStart(id) => {
                    cluster.spare(*id);
                    cluster.start(*id);
                }
                Recovery::Resume(id) => cluster.resume(*id),
                Recovery::HealDisk(id) => cluster.set_disk(*id, DiskState::Healthy, 0),
                Recovery::Heal(paths) => paths.iter().for_each(|&path| cluster.env.heal(path)),
            }
            false
        });
    }

    /// Picks a leader half of the time, since that is where most can go wrong.
    fn some_victim(&mut self) -> NodeId {
        let state = self.some_partition().and_then(|key| self.cluster.state(key));
        match state.map(|state| state.leader) {
            Some(leader) if leader.is_known() && self.random().bool() => leader,
            _ => self.some_node(),
        }
    }

    fn some_node(&mut self) -> NodeId {
        let ids = self.cluster.ids();
        self.random().choice(ids).unwrap()
    }

    fn some_partition(&mut self) -> Option<PartitionKey> {
        let keys = self.cluster.keys();
        self.random().choice(keys)
    }

    fn some_loss(&mut self) -> Loss {
        self.random().choice([Loss::All, Loss::Random, Loss::Random]).unwrap()
    }

    pub fn some_replicas(&mut self) -> Vec<NodeId> {
        self.some_brokers(self.replication_factor)
    }

    fn some_brokers(&mut self, count: usize) -> Vec<NodeId> {
        let mut brokers = self.cluster.config.brokers.clone();
        self.random().shuffle(&mut brokers);
        brokers.truncate(count);
        brokers
    }

    fn random(&mut self) -> &mut fastrand::Rng {
        &mut self.cluster.env.random
    }
}
