//! The way on for a cluster that has lost the journals of most of its voters: one survivor becomes the only voter, and
//! the others join it as they would a single node. Its log may lack the last changes that were committed, which only an
//! operator can accept. So every counter leaps past what those changes can have used.

use std::sync::Arc;

use ringlog_config::BrokerConfig;
use ringlog_metadata::records::Record;
use ringlog_metadata::{Image, records};

use super::log::Applied;
use super::stored::{Ballot, Snapshot};
use super::{FatalError, Stored};

/// For terms, and for the epochs of one partition.
const EPOCH_LEAP: i32 = 10_000;

/// For the log's index, the brokers' epochs and the producers' ids.
const COUNT_LEAP: i64 = 1 << 32;

pub(super) fn has_happened(image: &Image) -> bool {
    image.version() >= COUNT_LEAP
}

/// It has no clean stop, so that its replicas are compared with the others before they lead.
pub(super) fn as_only_voter(
    config: &Arc<BrokerConfig>,
    stored: &Stored,
) -> Result<Stored, FatalError> {
    let mut image = Applied::restore(config, &stored.snapshot)?.image;
    for entry in stored.entries.iter().filter(|entry| !entry.is_appointment) {
        for record in records::decode(&entry.data).map_err(FatalError::unreadable)? {
            image.apply(&record).map_err(FatalError::unreadable)?;
        }
    }
    let mut all = image.snapshot();
    for record in &mut all {
        match record {
            Record::Cluster(cluster) => cluster.version += COUNT_LEAP,
            Record::ProducerIds(ids) => ids.limit += COUNT_LEAP,
            Record::Broker(broker) => broker.epoch += COUNT_LEAP,
            Record::Topic(topic) => {
                for partition in &mut topic.partitions {
                    partition.leader_epoch += EPOCH_LEAP;
                    partition.partition_epoch += EPOCH_LEAP;
                }
            }
            _ => {}
        }
    }
    let (index, term) =
        (stored.snapshot.index + COUNT_LEAP, stored.ballot.term + i64::from(EPOCH_LEAP));
    let (voters, records) = (vec![stored.member()], records::encode(&all).into());
    Ok(Stored {
        snapshot: Snapshot { index, term, voters, learners: Vec::new(), records },
        ballot: Ballot { term, commit: index, ..Ballot::default() },
        heard: stored.heard.clone(),
        ..Stored::new(stored.node_id, stored.disk)
    })
}
