//! The simulated logs as transactions see them: what a leader accepts, which stands for the rules
//! of the real log, and what a reader of committed records finds in the end.

use std::collections::BTreeMap;

use ringlog_protocol::batch::Marker;
use ringlog_protocol::{ErrorCode, LeaderEpoch, NodeId, Offset};

use super::context::{Content, DATA, Intent, Stage, Write};
use crate::host::Host;
use crate::offsets::counting_from;
use crate::shard::{Acks, Hosted};

const NOT_LEADER: ErrorCode = ErrorCode::NOT_LEADER_OR_FOLLOWER;

/// A node's replica of a partition, in one epoch in which it leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leader {
    node: NodeId,
    index: i32,
    pub epoch: LeaderEpoch,
}

/// All that a leader's log held at some moment, on its way to the other replicas.
#[derive(Clone, Copy)]
pub struct Tail(Leader, Offset);

/// What a log says about one producer id.
#[derive(Default)]
struct Standing {
    epoch: i16,
    coordinator_epoch: LeaderEpoch,
    open: Vec<usize>,
}

impl Leader {
    pub fn find(stage: &Stage, node: NodeId, index: i32) -> Result<Self, ErrorCode> {
        let hosted = stage.world.hosted(node, stage.key(index)).filter(|it| it.replica.is_leader());
        Ok(Self { node, index, epoch: hosted.ok_or(NOT_LEADER)?.replica.leader_epoch() })
    }

    fn hosted<'a>(self, stage: &'a Stage) -> &'a Hosted {
        stage.world.hosted(self.node, stage.key(self.index)).expect("it leads")
    }

    pub fn contents<'a>(self, stage: &'a Stage) -> impl Iterator<Item = &'a Content> {
        let log = &self.hosted(stage).log;
        counting_from(Offset(0))
            .map_while(|offset| log.get(offset))
            .filter_map(|it| stage.shared.contents.get(&it.id))
    }

    pub fn tail(self, stage: &Stage) -> Tail {
        Tail(self, self.hosted(stage).log.end_offset())
    }

    pub fn append(self, stage: &mut Stage, content: Content) -> Result<Tail, ErrorCode> {
        let offset = self.tail(stage).1;
        if !stage.world.write(self.node, stage.key(self.index), Acks::All) {
            return Err(ErrorCode::NOT_ENOUGH_REPLICAS);
        }
        let entry = self.hosted(stage).log.get(offset).expect("it was just appended");
        stage.shared.contents.insert(entry.id, content);
        let key = stage.key(self.index);
        for shard in stage.world.hosts.values_mut().filter_map(Host::working_shard) {
            shard.rouse(key, &mut stage.world.around);
        }
        Ok(self.tail(stage))
    }

    pub fn continues(self, stage: &Stage, write: Write) -> bool {
        let standing = self.standing(stage, write.producer.id);
        standing.epoch == write.producer.epoch && !standing.open.is_empty()
    }

    pub fn produce(self, stage: &mut Stage, write: Write) -> Result<Tail, ErrorCode> {
        let Write { producer, transaction, .. } = write;
        let standing = self.standing(stage, producer.id);
        if producer.epoch < standing.epoch {
            Err(ErrorCode::INVALID_PRODUCER_EPOCH)
        } else if standing.open.contains(&transaction) {
            Ok(self.tail(stage))
        } else if producer.epoch > standing.epoch && !standing.open.is_empty() {
            Err(ErrorCode::INVALID_TXN_STATE)
        } else {
            self.append(stage, Content::Record { producer, transaction })
        }
    }

    pub fn mark(
        self,
        stage: &mut Stage,
        marker: Marker,
        ends_epoch: bool,
    ) -> Result<Tail, ErrorCode> {
        let standing = self.standing(stage, marker.producer_id);
        let is_late =
            ends_epoch && marker.producer_epoch == standing.epoch && !standing.open.is_empty();
        if marker.producer_epoch < standing.epoch || is_late && !stage.shared.trusts_late_markers {
            Err(ErrorCode::INVALID_PRODUCER_EPOCH)
        } else if marker.coordinator_epoch < standing.coordinator_epoch {
            Err(ErrorCode::TRANSACTION_COORDINATOR_FENCED)
        } else {
            self.append(stage, Content::Marker(marker))
        }
    }

    fn standing(self, stage: &Stage, producer_id: i64) -> Standing {
        self.read(stage).0.remove(&producer_id).unwrap_or_default()
    }

    /// How each producer stands, and the transactions whose record is committed.
    fn read(self, stage: &Stage) -> (BTreeMap<i64, Standing>, Vec<usize>) {
        let (mut producers, mut committed) = (BTreeMap::<_, Standing>::new(), Vec::new());
        for content in self.contents(stage) {
            match *content {
                Content::Record { producer, transaction } => {
                    let standing = producers.entry(producer.id).or_default();
                    standing.epoch = producer.epoch;
                    standing.open.push(transaction);
                }
                Content::Marker(marker) => {
                    let standing = producers.entry(marker.producer_id).or_default();
                    standing.epoch = marker.producer_epoch;
                    standing.coordinator_epoch = marker.coordinator_epoch;
                    committed.extend(standing.open.drain(..).filter(|_| marker.committed));
                }
                Content::State(_) => unreachable!("they have a partition of their own"),
            }
        }
        (producers, committed)
    }
}

impl Tail {
    /// Whether it may be acknowledged, once that is known.
    pub fn verdict(self, stage: &Stage) -> Option<Result<(), ErrorCode>> {
        let Self(leader, end_offset) = self;
        if Leader::find(stage, leader.node, leader.index) != Ok(leader) {
            return Some(Err(NOT_LEADER));
        }
        Some(leader.hosted(stage).replica.verdict(end_offset)?.or(Err(NOT_LEADER)))
    }
}

/// Compares the partitions with what the producers were told, and counts the acknowledged commits.
pub fn audit(stage: &Stage) -> Result<usize, String> {
    let mut visible = BTreeMap::<usize, Vec<i32>>::new();
    for index in DATA {
        let node = stage.world.state(stage.key(index)).expect("the topic is kept").leader;
        let leader = Leader::find(stage, node, index).map_err(|code| code.to_string())?;
        let (producers, committed) = leader.read(stage);
        if let Some(open) = producers.values().find_map(|standing| standing.open.first()) {
            return Err(format!("transaction {open} hangs in partition {index}"));
        }
        committed.into_iter().for_each(|number| visible.entry(number).or_default().push(index));
    }
    let mut acknowledged = 0;
    for (number, (partitions, intent)) in stage.shared.transactions.iter().enumerate() {
        let found = visible.remove(&number).unwrap_or_default();
        let is_whole =
            found.len() == partitions.len() && partitions.iter().all(|it| found.contains(it));
        let holds = match intent {
            Intent::Abandoned => found.is_empty(),
            Intent::CommitRequested => found.is_empty() || is_whole,
            Intent::CommitAcknowledged => is_whole,
        };
        if !holds {
            return Err(format!(
                "transaction {number}, {intent:?} in {partitions:?}, is in {found:?}"
            ));
        }
        acknowledged += usize::from(*intent == Intent::CommitAcknowledged);
    }
    Ok(acknowledged)
}
