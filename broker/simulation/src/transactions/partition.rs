//! A stand-in for the real log's transaction rules, and the final check of what a `read_committed` consumer would see.

use std::collections::BTreeMap;

use ringlog_protocol::batch::Marker;
use ringlog_protocol::{ErrorCode, LeaderEpoch, NodeId, Offset, ProducerEpoch};

use super::context::{Content, Context, DATA, Intent, Write};
use crate::host::Host;
use crate::offsets::counting_from;
use crate::shard::{Acks, LocalPartition};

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
struct ProducerState {
    epoch: ProducerEpoch,
    coordinator_epoch: LeaderEpoch,
    open: Vec<usize>,
}

impl Leader {
    pub fn find(context: &Context, node: NodeId, index: i32) -> Result<Self, ErrorCode> {
        let local =
            context.cluster.local(node, context.key(index)).filter(|it| it.replica.is_leader());
        Ok(Self { node, index, epoch: local.ok_or(NOT_LEADER)?.replica.leader_epoch() })
    }

    fn local<'a>(self, context: &'a Context) -> &'a LocalPartition {
        context.cluster.local(self.node, context.key(self.index)).expect("it leads")
    }

    pub fn contents<'a>(self, context: &'a Context) -> impl Iterator<Item = &'a Content> {
        let log = &self.local(context).log;
        counting_from(Offset(0))
            .map_while(|offset| log.get(offset))
            .filter_map(|it| context.shared.contents.get(&it.id))
    }

    pub fn tail(self, context: &Context) -> Tail {
        Tail(self, self.local(context).log.end_offset())
    }

    pub fn append(self, context: &mut Context, content: Content) -> Result<Tail, ErrorCode> {
        let offset = self.tail(context).1;
        if !context.cluster.write(self.node, context.key(self.index), Acks::All) {
            return Err(ErrorCode::NOT_ENOUGH_REPLICAS);
        }
        let entry = self.local(context).log.get(offset).expect("it was just appended");
        context.shared.contents.insert(entry.id, content);
        let key = context.key(self.index);
        for shard in context.cluster.hosts.values_mut().filter_map(Host::working_shard) {
            shard.wake_fetch(key, &mut context.cluster.env);
        }
        Ok(self.tail(context))
    }

    pub fn continues(self, context: &Context, write: Write) -> bool {
        let producer_state = self.producer_state(context, write.producer.id);
        producer_state.epoch == write.producer.epoch && !producer_state.open.is_empty()
    }

    pub fn produce(self, context: &mut Context, write: Write) -> Result<Tail, ErrorCode> {
        let Write { producer, transaction, .. } = write;
        let producer_state = self.producer_state(context, producer.id);
        if producer.epoch < producer_state.epoch {
            Err(ErrorCode::INVALID_PRODUCER_EPOCH)
        } else if producer_state.open.contains(&transaction) {
            Ok(self.tail(context))
        } else if producer.epoch > producer_state.epoch && !producer_state.open.is_empty() {
            Err(ErrorCode::INVALID_TXN_STATE)
        } else {
            self.append(context, Content::Record { producer, transaction })
        }
    }

    pub fn write_marker(
        self,
        context: &mut Context,
        marker: Marker,
        ends_epoch: bool,
    ) -> Result<Tail, ErrorCode> {
        let producer_state = self.producer_state(context, marker.producer_id);
        let is_late = ends_epoch
            && marker.producer_epoch == producer_state.epoch
            && !producer_state.open.is_empty();
        if marker.producer_epoch < producer_state.epoch
            || is_late && !context.shared.trusts_late_markers
        {
            Err(ErrorCode::INVALID_PRODUCER_EPOCH)
        } else if marker.coordinator_epoch < producer_state.coordinator_epoch {
            Err(ErrorCode::TRANSACTION_COORDINATOR_FENCED)
        } else {
            self.append(context, Content::Marker(marker))
        }
    }

    fn producer_state(self, context: &Context, producer_id: i64) -> ProducerState {
        self.read(context).0.remove(&producer_id).unwrap_or_default()
    }

    /// Returns each producer's state, and the transactions whose record is committed.
    fn read(self, context: &Context) -> (BTreeMap<i64, ProducerState>, Vec<usize>) {
        let (mut producers, mut committed) = (BTreeMap::<_, ProducerState>::new(), Vec::new());
        for content in self.contents(context) {
            match *content {
                Content::Record { producer, transaction } => {
                    let producer_state = producers.entry(producer.id).or_default();
                    producer_state.epoch = producer.epoch;
                    producer_state.open.push(transaction);
                }
                Content::Marker(marker) => {
                    let producer_state = producers.entry(marker.producer_id).or_default();
                    producer_state.epoch = marker.producer_epoch;
                    producer_state.coordinator_epoch = marker.coordinator_epoch;
                    committed.extend(producer_state.open.drain(..).filter(|_| marker.committed));
                }
                Content::State(_) => unreachable!("they have a partition of their own"),
            }
        }
        (producers, committed)
    }
}

impl Tail {
    /// Whether it may be acknowledged, once that is known.
    pub fn ack_status(self, context: &Context) -> Option<Result<(), ErrorCode>> {
        let Self(leader, end_offset) = self;
        if Leader::find(context, leader.node, leader.index) != Ok(leader) {
            return Some(Err(NOT_LEADER));
        }
        Some(leader.local(context).replica.replication_result(end_offset)?.or(Err(NOT_LEADER)))
    }
}

/// Compares the partitions with what the producers were told, and counts the acknowledged commits.
pub fn audit(context: &Context) -> Result<usize, String> {
    let mut visible = BTreeMap::<usize, Vec<i32>>::new();
    for index in DATA {
        let node = context.cluster.state(context.key(index)).expect("the topic is kept").leader;
        let leader = Leader::find(context, node, index).map_err(|code| code.to_string())?;
        let (producers, committed) = leader.read(context);
        if let Some(open) =
            producers.values().find_map(|producer_state| producer_state.open.first())
        {
            return Err(format!("transaction {open} hangs in partition {index}"));
        }
        committed.into_iter().for_each(|number| visible.entry(number).or_default().push(index));
    }
    let mut acknowledged = 0;
    for (number, (partitions, intent)) in context.shared.transactions.iter().enumerate() {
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
