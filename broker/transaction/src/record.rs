//! The records of `__transaction_state`, in Kafka's format. The key is the transactional id, and
//! the value all that is known about it, so compaction loses nothing.

use ringlog_protocol::{DecodeError, Message, ProducerEpoch, message, wire_structs};

use super::state::{Phase, Producer, Transaction};

const KEY_VERSION: i16 = 0;
const VALUE_VERSION: i16 = 1;

/// Kafka's `transaction.version` for an ending that raises the epoch.
pub const ENDS_EPOCH_VERSION: i8 = 2;

wire_structs! {
    struct Key {
        transactional_id: String,
    }

    struct Value {
        producer_id: i64,
        producer_epoch: ProducerEpoch,
        timeout_ms: i32,
        status: i8,
        topics: Option<Vec<Topic>>,
        updated_ms: i64,
        started_ms: i64,
        previous_producer_id: i64 [1.., tag 0] = -1,
        next_producer_id: i64 [1.., tag 1] = -1,
        client_transaction_version: i16 [1.., tag 2],
        /// Ringlog's own, under a tag far from Kafka's, whose tools skip it. With it a request that
        /// is repeated after a failover is still recognised.
        previous_producer_epoch: ProducerEpoch [1.., tag 100] = ProducerEpoch::NONE,
    }

    struct Topic {
        name: String,
        indexes: Vec<i32>,
    }
}

message!(Key, versions 0..=0);
message!(Value, versions 0..=1, flexible 1..);

pub fn encode_key(transactional_id: &str, output: &mut Vec<u8>) {
    output.extend(KEY_VERSION.to_be_bytes());
    Key { transactional_id: transactional_id.to_owned() }.write_to(output, KEY_VERSION);
}

pub fn decode_key(key: &[u8]) -> Result<String, DecodeError> {
    Ok(Key::from_versioned_bytes(key)?.1.transactional_id)
}

pub fn encode_value(transaction: &Transaction, output: &mut Vec<u8>) {
    let Transaction { producer, predecessor, phase, partitions, .. } = transaction;
    let topics = partitions.topics().map(|(name, indexes)| Topic { name, indexes });
    let value = Value {
        producer_id: producer.id,
        producer_epoch: producer.epoch,
        timeout_ms: transaction.timeout_ms,
        status: phase.index() as i8,
        topics: (*phase != Phase::Empty).then(|| topics.collect()),
        updated_ms: transaction.updated_ms,
        started_ms: transaction.started_ms,
        previous_producer_id: predecessor.map_or(-1, |previous| previous.id),
        next_producer_id: transaction.successor_id.unwrap_or(-1),
        client_transaction_version: if transaction.ends_epoch {
            ENDS_EPOCH_VERSION.into()
        } else {
            0
        },
        previous_producer_epoch: predecessor.map_or(ProducerEpoch::NONE, |previous| previous.epoch),
    };
    output.extend(VALUE_VERSION.to_be_bytes());
    value.write_to(output, VALUE_VERSION);
}

/// `None` for a status that says that the id is gone.
pub fn decode_value(value: &[u8]) -> Result<Option<Transaction>, DecodeError> {
    let (_, value) = Value::from_versioned_bytes(value)?;
    let Some(&phase) = Phase::ALL.get(value.status as usize) else { return Ok(None) };
    let topics = value.topics.iter().flatten();
    let previous =
        Producer { id: value.previous_producer_id, epoch: value.previous_producer_epoch };
    Ok(Some(Transaction {
        producer: Producer { id: value.producer_id, epoch: value.producer_epoch },
        predecessor: (previous.epoch >= ProducerEpoch(0)).then_some(previous),
        successor_id: (value.next_producer_id >= 0).then_some(value.next_producer_id),
        ends_epoch: value.client_transaction_version >= ENDS_EPOCH_VERSION.into(),
        phase,
        partitions: topics
            .flat_map(|topic| topic.indexes.iter().map(|&index| (topic.name.as_str(), index)))
            .collect(),
        timeout_ms: value.timeout_ms,
        started_ms: value.started_ms,
        updated_ms: value.updated_ms,
    }))
}
