//! Forced recovery of a cluster that has lost the journals of most of its voters. One survivor becomes the only voter,
//! and the others join it as they would a single node. Its log may lack the last committed changes, so only an operator
//! can ask for this. Every counter jumps past the values that those changes can have used.

use std::sync::Arc;

use ringlog_config::BrokerConfig;
use ringlog_metadata::records::Record;
use ringlog_metadata::{Image, records};

use super::log::Applied;
use super::stored::{Snapshot, StoredHardState};
use super::{FatalError, Stored};

/// The jump of terms, leader epochs and partition epochs.
const EPOCH_JUMP: i32 = 10_000;

/// The jump of the log's index, broker epochs and producer ids.
const COUNT_JUMP: i64 = 1 << 32;

pub(super) fn has_happened(image: &Image) -> bool {
    image.version() >= COUNT_JUMP
}

/// The result has no clean shutdown, so that the node's replicas are compared with the others before they lead.
pub(super) fn as_only_voter(
    config: &Arc<BrokerConfig>,
    stored: &Stored,
) -> Result<Stored, FatalError> {
    let mut image = Applied::restore(config, &stored.snapshot)?.image;
    for entry in stored.entries.iter().filter(|entry| !entry.is_member_change) {
        for record in records::decode(&entry.data).map_err(FatalError::unreadable)? {
            image.apply(&record).map_err(FatalError::unreadable)?;
        }
    }
    let mut all = image.snapshot();
    for record in &mut all {
        match record {
            Record::Cluster(cluster) => cluster.version += COUNT_JUMP,
            Record::ProducerIds(ids) => ids.limit += COUNT_JUMP,
            Record::Broker(broker) => broker.epoch += COUNT_JUMP,
            Record::Topic(topic) => {
                for partition in &mut topic.partitions {
                    partition.leader_epoch += EPOCH_JUMP;
                    partition.partition_epoch += EPOCH_JUMP;
                }
            }
            _ => {}
        }
    }
    let (index, term) =
        (stored.snapshot.index + COUNT_JUMP, stored.hard_state.term + i64::from(EPOCH_JUMP));
    let (voters, records) = (vec![stored.member()], records::encode(&all).into());
    Ok(Stored {
        snapshot: Snapshot { index, term, voters, learners: Vec::new(), records },
        hard_state: StoredHardState { term, commit: index, ..StoredHardState::default() },
        peer_sequences: stored.peer_sequences.clone(),
        ..Stored::new(stored.node_id, stored.disk)
    })
}
