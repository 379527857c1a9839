//! A seeded run: clients write while faults come at random and overlap, and then all must recover.

mod disks;

use std::collections::BTreeSet;

use ringlog_datadir::DiskState;
use ringlog_metadata::PartitionKey;
use ringlog_protocol::{NodeId, Offset};
use ringlog_replica::Millis;

use super::admin::{CreateTopic, Reassign, Replicas};
use super::damage::Backups;
use super::shard::Acks;
use super::surroundings::{Link, Surroundings, Weather};
use super::world::{Outcome, Shape, World};

const STORM_MS: Millis = 8000;
const PARTITIONS: usize = 2;
/// About twice the timeouts below, so that some faults are noticed and some are not.
const LONGEST_FAULT_MS: Millis = 2000;

/// Short timers put more failovers into a run.
const SETTINGS: &[(&str, &str)] = &[
    ("controller.quorum.fetch.timeout.ms", "800"),
    ("controller.quorum.election.timeout.ms", "400"),
    ("broker.heartbeat.interval.ms", "250"),
    ("broker.session.timeout.ms", "1000"),
    ("leader.imbalance.check.interval.seconds", "2"),
];

enum Remedy {
    Start(NodeId),
    Resume(NodeId),
    Mend(Vec<Link>),
    MendDisk(NodeId),
}

pub struct Storm {
    pub world: World,
    /// Whether the topic is spared from being deleted and created again.
    pub keeps_topic: bool,
    min_isr: usize,
    /// Nodes that have lost data since the cluster was last whole. Nothing is promised once as many
    /// have as `min.insync.replicas` asks for.
    damaged: BTreeSet<NodeId>,
    /// Whether logs are damaged on all replicas but one at once. Nothing else then loses data, and
    /// no replica is taken away.
    pub spares_one_copy: bool,
    backups: Backups,
    remedies: Vec<(Millis, Remedy)>,
}

impl Storm {
    pub fn new(mut around: Surroundings) -> Self {
        let random = &mut around.random;
        let (voters, brokers) = match random.u8(..4) {
            0 => (vec![9], vec![1, 2, 3]),
            1 => (vec![1, 2, 3], vec![1, 2, 3, 4]),
            _ => (vec![1, 2, 3], vec![1, 2, 3]),
        };
        let min_isr = random.choice([1, 2, 2, 2, 2, 3]).unwrap();
        let mut settings: Vec<_> = SETTINGS.iter().map(|&(name, it)| (name, it.into())).collect();
        settings.push(("min.insync.replicas", min_isr.to_string()));
        let spares_one_copy = random.u8(..3) == 0;
        let (voters, brokers) = (NodeId::from_wire(&voters), NodeId::from_wire(&brokers));
        let world = World::new(Shape { voters, brokers, settings }, around);
        Self {
            world,
            keeps_topic: false,
            min_isr,
            damaged: BTreeSet::new(),
            spares_one_copy,
            backups: Backups::new(),
            remedies: Vec::new(),
        }
    }

    pub fn run(&mut self) -> Outcome {
        let partitions = [(); PARTITIONS].map(|()| self.some_brokers(3));
        self.world.create_topic(&partitions)?;
        // Some runs have a fault every other second, and some have several at all times.
        let fault_percent = self.random().u8(3..20);
        let end = self.world.around.now + STORM_MS;
        while self.world.around.now < end {
            self.apply_remedies();
            if self.world.around.happens(fault_percent) {
                self.strike();
            }
            if self.world.around.happens(fault_percent) {
                self.damage_a_log();
            }
            if let Some(key) = self.some_partition() {
                self.serve_clients(key);
                self.keep_up(key);
            }
            let step_ms = self.random().i64(1..100);
            self.world.run_for(step_ms)?;
        }
        self.world.recover()
    }

    /// Clients may be out of date, so they write to every node that believes that it leads.
    fn serve_clients(&mut self, key: PartitionKey) {
        let acks = if self.world.around.happens(20) { Acks::One } else { Acks::All };
        for id in self.world.ids() {
            self.world.write(id, key, acks);
        }
    }

    /// What goes on in the background: syncs, retention, snapshots, and replicas whose logs fail.
    fn keep_up(&mut self, key: PartitionKey) {
        let (id, chore) = (self.some_node(), self.random().u8(..20));
        if chore == 0 {
            self.world.compact_metadata(id);
        } else if chore == 19 {
            self.world.back_up(id);
        }
        if chore == 6 {
            self.world.scrub(id, key);
        }
        let shard = self.world.hosts.get_mut(&id).and_then(|host| host.working_shard());
        let Some(shard) = shard else { return };
        if chore == 5 {
            shard.withdraw(key);
        }
        let Some(hosted) = shard.partitions.get_mut(&key) else { return };
        let (log, high_watermark) = (&mut hosted.log, hosted.replica.high_watermark());
        match chore {
            1 => log.forget_before(Offset(
                self.world.around.random.i64(log.start_offset().0..=high_watermark.0),
            )),
            2..5 | 10..14 => log.sync(high_watermark),
            7 => _ = self.backups.insert((id, key), log.clone()),
            _ => {}
        }
    }

    pub fn strike(&mut self) {
        if !self.damaged.is_empty() && self.world.is_whole() {
            self.damaged.clear();
        }
        let id = self.some_victim();
        let remedy = match self.random().u8(..26) {
            20.. => {
                let Some(remedy) = self.strike_disk(id) else { return };
                remedy
            }
            0..4 => {
                self.world.kill(id);
                Remedy::Start(id)
            }
            4..7 if self.may_damage(id) => {
                self.world.cut_power(id);
                Remedy::Start(id)
            }
            // A majority of the voters must keep their disks, whatever the topic's settings.
            7 if self.damaged.is_empty()
                && self.world.shape.voters != [id]
                && self.may_damage(id) =>
            {
                self.world.replace_disk(id);
                Remedy::Start(id)
            }
            4..9 => {
                self.world.stop(id);
                Remedy::Start(id)
            }
            9..11 => {
                self.world.pause(id);
                Remedy::Resume(id)
            }
            11..16 => Remedy::Mend(self.break_links(id)),
            16 => return self.change_weather(),
            _ if self.spares_one_copy => return,
            _ => return self.administer(),
        };
        let due = self.world.around.now + self.random().i64(0..LONGEST_FAULT_MS);
        self.remedies.push((due, remedy));
    }

    fn damage_a_log(&mut self) {
        let (id, Some(key)) = (self.some_victim(), self.some_partition()) else { return };
        let may = match self.spares_one_copy {
            true => self.world.has_sound_copy_beside(id, key),
            false => self.random().u8(..4) == 0 && self.may_damage(id),
        };
        if may {
            self.world.damage(id, key, &self.backups);
        }
    }

    fn may_damage(&mut self, id: NodeId) -> bool {
        let may = self.damaged.contains(&id) || self.damaged.len() + 1 < self.min_isr;
        let may = may && !self.spares_one_copy;
        self.damaged.extend(may.then_some(id));
        may
    }

    /// All of a node's links, or just some of them.
    fn break_links(&mut self, id: NodeId) -> Vec<Link> {
        let mut links = self.world.links_of(id);
        let around = &mut self.world.around;
        let (share, is_stall) = (around.random.choice([25, 50, 100]).unwrap(), around.happens(40));
        links.retain(|_| around.happens(share));
        links.iter().for_each(|&link| if is_stall { around.stall(link) } else { around.cut(link) });
        links
    }

    fn change_weather(&mut self) {
        let [lost, repeated, late] = [20, 20, 8].map(|most| self.random().u8(..most));
        let weather = Weather { lost, repeated, late };
        self.world.around.note(format_args!("FAULT: {weather:?}"));
        self.world.around.weather = weather;
    }

    fn administer(&mut self) {
        let Some(PartitionKey { topic_id, index }) = self.some_partition() else { return };
        let count =
            self.world.around.random.usize(self.min_isr.max(2)..=self.world.shape.brokers.len());
        let (id, nodes) = (self.some_node(), self.some_brokers(count));
        match self.random().u8(..12) {
            0 if !self.keeps_topic => {
                let partitions = vec![Replicas { nodes }; PARTITIONS];
                self.world.submit(id, &CreateTopic { replaces: topic_id, partitions });
            }
            1..3 => self.world.submit(id, &Reassign { topic_id, index, target: Vec::new() }),
            _ => self.world.submit(id, &Reassign { topic_id, index, target: nodes }),
        }
    }

    pub fn apply_remedies(&mut self) {
        let world = &mut self.world;
        self.remedies.retain(|(due, remedy)| {
            match remedy {
                _ if *due > world.around.now => return true,
                // It has yet to finish stopping.
                Remedy::Start(id)
                    if world.hosts[id].is_up() && world.hosts[id].image().is_none() =>
                {
                    return true;
                }
                Remedy::Start(id) => world.start(*id),
                Remedy::Resume(id) => world.resume(*id),
                Remedy::MendDisk(id) => world.set_disk(*id, DiskState::Sound, 0),
                Remedy::Mend(links) => links.iter().for_each(|&link| world.around.mend(link)),
            }
            false
        });
    }

    /// Half of the time a leader, since that is where most can go wrong.
    fn some_victim(&mut self) -> NodeId {
        let state = self.some_partition().and_then(|key| self.world.state(key));
        match state.map(|state| state.leader) {
            Some(leader) if leader.is_known() && self.random().bool() => leader,
            _ => self.some_node(),
        }
    }

    fn some_node(&mut self) -> NodeId {
        let ids = self.world.ids();
        self.random().choice(ids).unwrap()
    }

    fn some_partition(&mut self) -> Option<PartitionKey> {
        let keys = self.world.keys();
        self.random().choice(keys)
    }

    pub fn some_brokers(&mut self, count: usize) -> Vec<NodeId> {
        let mut brokers = self.world.shape.brokers.clone();
        self.random().shuffle(&mut brokers);
        brokers.truncate(count);
        brokers
    }

    fn random(&mut self) -> &mut fastrand::Rng {
        &mut self.world.around.random
    }
}
