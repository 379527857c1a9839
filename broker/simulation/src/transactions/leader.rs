//! What the parties to the transactions ask of a partition's leader.

use bytes::Bytes;
use ringlog_partition::Acks;
use ringlog_protocol::batch::{self, BatchBuilder, Compression, Marker, ProducerStamp, Scratch};
use ringlog_protocol::{ErrorCode, LeaderEpoch, NodeId, Offset};
use ringlog_storage::{Log, Origin};

use super::context::{Context, Write};
use crate::driver::read_unchecked;

const NOT_LEADER: ErrorCode = ErrorCode::NOT_LEADER_OR_FOLLOWER;

/// A node's replica of a partition, in one epoch in which it leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leader {
    node: NodeId,
    index: i32,
    pub epoch: LeaderEpoch,
}

/// What an answer waits for.
pub enum Awaited {
    /// The replication of a leader's log up to this offset.
    Log(Leader, Offset),
    /// The writes with these numbers.
    Writes(Vec<u32>),
}

impl Leader {
    pub fn find(context: &Context, node: NodeId, index: i32) -> Result<Self, ErrorCode> {
        let replica = context.cluster.replica(node, context.key(index)).filter(|it| it.is_leader());
        Ok(Self { node, index, epoch: replica.ok_or(NOT_LEADER)?.leader_epoch() })
    }

    fn log<'a>(self, context: &'a Context) -> &'a Log {
        context.cluster.log(self.node, context.key(self.index)).expect("it leads")
    }

    pub fn whole_log(self, context: &Context) -> Awaited {
        Awaited::Log(self, self.log(context).end_offset())
    }

    /// Without the writes that show a cluster to have recovered. Those have empty keys.
    pub fn coordinator_batches(self, context: &mut Context) -> Bytes {
        let key = context.key(self.index);
        let driver = context.cluster.working_driver(self.node).expect("it leads");
        let bytes = driver.inspect(key, |log, workspace| {
            read_unchecked(log, workspace, log.start_offset()..log.end_offset())
        });
        let (bytes, scratch) = (bytes.expect("a leader's log can be read"), &mut Scratch::new());
        let batches = batch::batches(&bytes).map(Result::unwrap);
        let keyed = batches
            .filter(|it| it.records(scratch).unwrap().all(|it| it.unwrap().key != Some(&[])));
        keyed.map(|batch| batch.as_bytes()).collect::<Vec<_>>().concat().into()
    }

    /// Returns the number of the write.
    pub fn append(self, context: &mut Context, batch: Bytes, origin: Origin) -> u32 {
        let (key, cluster) = (context.key(self.index), &mut *context.cluster);
        let number = cluster.append(self.node, key, (batch, origin), Acks::INTERNAL);
        cluster.fetch_at_once(key);
        number
    }

    pub fn continues(self, context: &Context, Write { producer, .. }: Write) -> bool {
        self.log(context).has_open_transaction(producer.id, producer.epoch)
    }

    /// A transaction has one record in a partition, whose value is the transaction's number.
    pub fn produce(self, context: &mut Context, write: Write) -> u32 {
        let mut batch = BatchBuilder::new();
        batch.set_transactional();
        batch.push(0, None, Some(&write.transaction.to_be_bytes()), []);
        let (id, epoch) = (write.producer.id, write.producer.epoch);
        let stamp = ProducerStamp { id, epoch, base_sequence: 0 };
        let batch = batch.finish(Compression::None, stamp, &mut Scratch::new());
        self.append(context, batch.into(), Origin::Producer)
    }

    pub fn write_marker(self, context: &mut Context, marker: Marker, ends_epoch: bool) -> u32 {
        let ends_epoch = ends_epoch && !context.shared.trusts_late_markers;
        self.append(context, marker.to_batch(context.now()).into(), Origin::Marker { ends_epoch })
    }
}

impl Awaited {
    /// How it has ended, once that is known.
    pub fn result(&self, context: &Context) -> Option<Result<(), ErrorCode>> {
        match *self {
            Self::Log(leader @ Leader { node, index, .. }, end_offset) => {
                if Leader::find(context, node, index) != Ok(leader) {
                    return Some(Err(NOT_LEADER));
                }
                let replica = context.cluster.replica(node, context.key(index))?;
                Some(replica.replication_result(end_offset)?.or(Err(NOT_LEADER)))
            }
            Self::Writes(ref numbers) => {
                numbers.iter().map(|it| context.cluster.env.answers.get(it).copied()).collect()
            }
        }
    }
}
