//! Nodes joined by a network that loses nothing unless a test says so. Every message goes through its encoding.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use ringlog_config::Config;
use ringlog_controller::{ControllerError, EncodedCommand};
use ringlog_metadata::{FeatureLevel, Image, ImageDelta};
use ringlog_protocol::{Message, NodeId};
use uuid::Uuid;

use super::{Change, HANDLERS};
use crate::{Envelope, FatalError, Output, QuorumNode, Setup, Stored, TICK_MS, Write};

pub struct Process {
    pub node: QuorumNode,
    pub image: Option<Arc<Image>>,
    /// Whether the image with which it caught up had the journal's feature level.
    pub has_journal_at_first: bool,
    pub changes: Vec<ImageDelta>,
    pub replies: Vec<Result<(), ControllerError>>,
    pub fatal: Option<FatalError>,
    pub is_paused: bool,
    pub is_disk_stalled: bool,
    inbox: VecDeque<Envelope>,
    writes: VecDeque<Write>,
}

#[derive(Default)]
pub struct Rig {
    pub disks: BTreeMap<i32, Stored>,
    /// The nodes whose messages state no feature level.
    pub outdated: BTreeSet<i32>,
    running: BTreeMap<i32, Process>,
    now_ms: u64,
    seed: u64,
}

impl Rig {
    /// Three voters that all serve, led by node 1.
    pub fn formed() -> Self {
        let mut rig = Self::default();
        (1..=3).for_each(|id| rig.start(id, &[1, 2, 3]));
        rig.run(2000);
        assert!(
            (1..=3).all(|id| rig.at(id).image.is_some() && rig.at(id).node.leader() == Some(NodeId(1)))
        );
        rig
    }

    pub fn start(&mut self, id: i32, voters: &[i32]) {
        self.seed += 1;
        let roles = if voters.contains(&id) { "broker,controller" } else { "broker" };
        let voters: Vec<_> = voters.iter().map(|id| format!("{id}@127.0.0.1:{id}")).collect();
        let config = Config::from_settings([
            ("node.id", &*id.to_string()),
            ("process.roles", roles),
            ("controller.quorum.voters", &*voters.join(",")),
            ("listeners", "PLAINTEXT://127.0.0.1:0,CONTROLLER://127.0.0.1:0"),
        ]);
        let (config, seed) = (config.unwrap().broker, self.seed);
        let disk = Uuid::from_u128(fastrand::Rng::with_seed(!seed).u128(..));
        let stored = self.disks.entry(id).or_insert_with(|| Stored::new(NodeId(id), disk)).clone();
        let setup = Setup { config, rules: HANDLERS, endpoints: Vec::new(), seed };
        let process = Process {
            node: QuorumNode::new(setup, stored, self.now_ms).unwrap(),
            image: None,
            has_journal_at_first: false,
            changes: Vec::new(),
            replies: Vec::new(),
            fatal: None,
            is_paused: false,
            is_disk_stalled: false,
            inbox: VecDeque::new(),
            writes: VecDeque::new(),
        };
        self.running.values_mut().for_each(|other| other.node.connection_opened(NodeId(id)));
        self.running.insert(id, process);
    }

    pub fn kill(&mut self, id: i32) {
        self.running.remove(&id);
        self.running.values_mut().for_each(|other| other.node.connection_closed(NodeId(id)));
    }

    pub fn at(&mut self, id: i32) -> &mut Process {
        self.running.get_mut(&id).expect("it is running")
    }

    pub fn submit(&mut self, id: i32, change: &Change) {
        self.at(id).node.submit(EncodedCommand::new(change, 0));
        self.run(TICK_MS);
    }

    pub fn compact(&mut self, id: i32) {
        let stored = self.at(id).node.compact().unwrap();
        self.disks.insert(id, stored);
    }

    /// The names of the topics that the node shows, sorted.
    pub fn topics(&mut self, id: i32) -> Vec<String> {
        let image = self.at(id).image.as_ref().expect("it serves");
        let mut names: Vec<_> = image.topics().map(|topic| topic.name.to_string()).collect();
        names.sort();
        names
    }

    pub fn run(&mut self, duration_ms: u64) {
        for _ in 0..duration_ms / TICK_MS {
            self.now_ms += TICK_MS;
            let awake = self.running.iter().filter(|(_, process)| !process.is_paused);
            let awake: Vec<_> = awake.map(|(id, _)| *id).collect();
            awake.iter().for_each(|id| self.running.get_mut(id).unwrap().node.tick(self.now_ms));
            while awake.iter().filter(|&&id| self.step(id)).count() > 0 {}
        }
    }

    /// Returns whether the node did anything.
    fn step(&mut self, id: i32) -> bool {
        let process = self.running.get_mut(&id).unwrap();
        process.inbox.drain(..).for_each(|envelope| process.node.receive(envelope));
        while !process.is_disk_stalled
            && let Some(write) = process.writes.pop_front()
        {
            self.disks.get_mut(&id).unwrap().apply(write);
            process.node.persisted();
        }
        let outputs: Vec<_> = std::iter::from_fn(|| process.node.poll()).collect();
        let has_acted = !outputs.is_empty();
        for output in outputs {
            let process = self.at(id);
            match output {
                Output::Send(mut envelope) => {
                    if self.outdated.contains(&id) {
                        envelope.feature_level = FeatureLevel::default();
                    }
                    let bytes = envelope.to_versioned_bytes(0);
                    if let Some(receiver) = self.running.get_mut(&envelope.to.node_id().0) {
                        receiver.inbox.push_back(Envelope::from_versioned_bytes(&bytes).unwrap().1);
                    }
                }
                Output::Write(write) => process.writes.push_back(write),
                Output::Current { image, .. } => {
                    process.has_journal_at_first = image.agreed_features().has_journal();
                    process.node.open(true);
                }
                Output::Serving(image) => process.image = Some(image),
                Output::Image(image, changes) => {
                    process.image = Some(image);
                    process.changes.push(changes);
                }
                Output::Reply(_, outcome) => process.replies.push(outcome.map(drop)),
                Output::Stopped(mark) => self.disks.get_mut(&id).unwrap().apply(mark),
                Output::Fatal(fatal) => process.fatal = Some(fatal),
            }
        }
        has_acted
    }
}
