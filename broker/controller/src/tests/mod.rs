//! Tests of the controller, on a rig that simulates the brokers and the clock.

mod acls;
mod balancer;
mod brokers;
mod clients;
mod defaults;
mod features;
mod leaders;
mod links;
mod placement;
mod reassignment;
mod topics;

use ringlog_config::Config;
use ringlog_metadata::{IsrMember, IsrProposal, PartitionKey, PartitionState};
use ringlog_protocol::{BrokerEpoch, ErrorCode, LeaderEpoch, NodeId, Offset};
use uuid::Uuid;

use super::brokers::HeartbeatOutcome;
use super::*;
use crate::ControllerError;

const SESSION: Duration = Duration::from_secs(5);

fn empty_image(settings: &[(&str, &str)]) -> Image {
    Image::empty(Config::from_settings(settings.iter().copied()).unwrap().broker)
}

fn code<T>(outcome: Result<T, ControllerError>) -> ErrorCode {
    outcome.map_or_else(|error| error.code(), |_| ErrorCode::NONE)
}

fn set(name: &str, value: impl ToString) -> Vec<(String, ConfigEdit)> {
    vec![(name.to_owned(), ConfigEdit::Set(value.to_string()))]
}

fn spread(name: &str, partitions: i32, replicas: i16) -> NewTopic {
    let layout = Layout::Spread { partitions: Some(partitions), replicas: Some(replicas) };
    NewTopic { name: name.to_owned(), layout, settings: Vec::new() }
}

/// A controller of three voters, whose brokers all have `min.insync.replicas=2`.
struct Rig {
    controller: Controller,
    now: Instant,
    incarnations: u128,
}

impl Rig {
    fn new(brokers: i32) -> Self {
        Self::with(brokers, &[])
    }

    fn with(brokers: i32, settings: &[(&str, &str)]) -> Self {
        let config = ControllerConfig { session_timeout: SESSION, voters: 3 };
        let controller = Controller::new(empty_image(settings), config, 0);
        let mut rig = Self { controller, now: Instant::now(), incarnations: 0 };
        rig.controller.activate(rig.now);
        (1..=brokers).for_each(|id| rig.start(id, |_| {}));
        rig
    }

    /// Fails over to a controller that has only the image.
    fn fail_over(&mut self) {
        self.controller = Controller::new(self.image().clone(), self.controller.config, 1);
        self.controller.activate(self.now);
    }

    fn image(&self) -> &Image {
        self.controller.image()
    }

    fn epoch(&self, id: i32) -> BrokerEpoch {
        self.image().broker(NodeId(id)).unwrap().epoch
    }

    /// Of a new process, on the node's old disk, after a crash.
    fn registration(&mut self, id: i32) -> Registration {
        self.incarnations += 1;
        Registration {
            node_id: NodeId(id),
            incarnation: Uuid::from_u128(self.incarnations),
            directory: self
                .image()
                .broker(NodeId(id))
                .map_or(Uuid::nil(), |broker| broker.directory),
            min_insync_replicas: 2,
            ..Registration::default()
        }
    }

    fn start(&mut self, id: i32, edit: impl FnOnce(&mut Registration)) {
        let mut registration = self.registration(id);
        edit(&mut registration);
        self.controller.connection_lost(NodeId(id), self.now);
        self.controller.register(&registration, self.now).unwrap();
        assert!(!self.beat(id, false).fenced);
    }

    fn restart_uncleanly(&mut self, id: i32) {
        self.start(id, |_| {});
    }

    fn restart_cleanly(&mut self, id: i32) {
        let epoch = self.epoch(id);
        self.start(id, |registration| registration.previous_epoch = epoch);
    }

    fn beat(&mut self, id: i32, wants_shutdown: bool) -> HeartbeatOutcome {
        let (epoch, applied) = (self.epoch(id), self.image().version());
        let heartbeat =
            Heartbeat { node_id: NodeId(id), epoch, applied, wants_shutdown, ..Default::default() };
        self.controller.heartbeat(&heartbeat, self.now).unwrap()
    }

    /// Advances the time, and then sends a heartbeat from every active broker except the `silent` ones.
    fn wait(&mut self, time: Duration, silent: &[i32]) {
        self.now += time;
        let active =
            self.image().brokers().filter(|it| it.is_active() && !silent.contains(&it.id.0));
        for id in active.map(|broker| broker.id).collect::<Vec<_>>() {
            self.beat(id.0, false);
        }
        self.controller.tick(self.now);
    }

    fn lose(&mut self, ids: &[i32]) {
        self.wait(SESSION, ids);
    }

    /// The one partition of a new topic, `t`.
    fn create(&mut self, replicas: &[i32]) -> PartitionKey {
        let topic = NewTopic {
            layout: Layout::Assigned(vec![NodeId::from_wire(replicas)]),
            ..spread("t", 1, 1)
        };
        self.controller.create_topic(topic).unwrap().key(0)
    }

    fn configure(&mut self, name: &str, value: impl ToString) {
        self.controller
            .edit_settings(&ConfigResource::Topic("t".into()), set(name, value))
            .unwrap();
    }

    fn state(&self, key: PartitionKey) -> &PartitionState {
        self.image().partition(key).unwrap()
    }

    /// The leader, and the in-sync, eligible and last known replicas.
    fn replica_sets(&self, key: PartitionKey) -> String {
        let PartitionState { leader, isr, eligible, last_known, .. } = self.state(key);
        format!("{leader} {isr:?} {eligible:?} {last_known:?}")
    }

    fn proposal(&self, key: PartitionKey, isr: &[i32]) -> IsrProposal {
        let PartitionState { leader_epoch, partition_epoch, .. } = *self.state(key);
        let member = |&node_id: &i32| IsrMember {
            node_id: NodeId(node_id),
            broker_epoch: self.epoch(node_id),
        };
        let (PartitionKey { topic_id, index }, isr) = (key, isr.iter().map(member).collect());
        IsrProposal { topic_id, index, leader_epoch, partition_epoch, isr, ..Default::default() }
    }

    fn submit(&mut self, from: i32, proposal: IsrProposal) -> ErrorCode {
        self.controller.alter_partitions(NodeId(from), self.epoch(from), vec![proposal])[0]
    }

    #[track_caller]
    fn set_isr(&mut self, key: PartitionKey, isr: &[i32]) {
        assert_eq!(self.submit(self.state(key).leader.0, self.proposal(key, isr)), ErrorCode::NONE);
    }

    /// The leader says that its successor has caught up.
    #[track_caller]
    fn complete_transfer(&mut self, key: PartitionKey) {
        let proposal = IsrProposal {
            yields: true,
            ..self.proposal(key, &NodeId::to_wire(&self.state(key).isr))
        };
        assert_eq!(self.submit(self.state(key).leader.0, proposal), ErrorCode::NONE);
    }

    #[track_caller]
    fn report_log(&mut self, key: PartitionKey, id: i32, log_epoch: i32, log_end_offset: i64) {
        let proposal = IsrProposal {
            log_epoch: LeaderEpoch(log_epoch),
            log_end_offset: Offset(log_end_offset),
            ..self.proposal(key, &[])
        };
        assert_eq!(self.submit(id, proposal), ErrorCode::NONE);
    }
}
