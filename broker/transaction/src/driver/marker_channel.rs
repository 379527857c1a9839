//! One attempt to get a transaction's marker to the leader of each of its partitions.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use ringlog_coordinator::partition_of;
use ringlog_metadata::{Image, TRANSACTIONS_TOPIC};
use ringlog_protocol::messages::write_txn_markers::*;
use ringlog_protocol::{LeaderEpoch, NodeId};
use ringlog_shard::Shard;

use super::markers::{MarkerWrite, MarkerWriter};
use super::sender::{InterBrokerSender, RequestItem};
use crate::{ENDS_EPOCH_VERSION, Partitions, PendingMarkers};

/// Takes the markers of one shard's coordinators to their partitions.
pub struct MarkerChannel {
    shard: Rc<Shard>,
    local: Rc<MarkerWriter>,
    remote: InterBrokerSender<WritableTxnMarker>,
    /// The number of the last [attempt](super::attempts). A coordinator stays on one shard for as
    /// long as its epoch lasts, so its numbers rise.
    last_attempt: Cell<i64>,
}

impl MarkerChannel {
    pub fn new(shard: &Rc<Shard>, local: Rc<MarkerWriter>) -> Self {
        Self {
            shard: shard.clone(),
            local,
            remote: InterBrokerSender::new(shard),
            last_attempt: Cell::new(0),
        }
    }

    /// Returns the partitions that may still lack the marker. Those of deleted topics need none, even
    /// if a mirror has taken the name.
    pub async fn deliver(&self, pending: &PendingMarkers) -> Partitions {
        let image = self.shard.image();
        let &PendingMarkers { marker, ends_epoch, .. } = pending;
        let (mut here, mut elsewhere) = (Vec::new(), BTreeMap::<NodeId, Partitions>::new());
        for (topic, index) in pending.partitions.iter() {
            let writable = image.topic(topic).filter(|topic| !topic.is_read_only());
            match writable.and_then(|topic| topic.partition(index)) {
                Some(partition) if partition.leader == self.shard.config().node_id => {
                    here.push(MarkerWrite { topic, index, marker, ends_epoch, attempt_id: None });
                }
                Some(partition) => {
                    elsewhere.entry(partition.leader).or_default().insert(topic, index)
                }
                None => {}
            }
        }
        let send = |(node_id, partitions)| {
            (self.remote.send(node_id, self.writable(&image, pending, &partitions)), partitions)
        };
        let sent: Vec<_> = elsewhere.into_iter().map(send).collect();

        let mut unmarked = Partitions::default();
        for (write, code) in here.iter().zip(self.local.write(&here).await) {
            if !PendingMarkers::is_settled_by(code) {
                unmarked.insert(write.topic, write.index);
            }
        }
        for (outcome, partitions) in sent {
            let topics = outcome.await.map(|outcome| outcome.topics).unwrap_or_default();
            let settled = topics.iter().flat_map(|topic| {
                let settled = topic
                    .partitions
                    .iter()
                    .filter(|result| PendingMarkers::is_settled_by(result.error_code));
                settled.map(|result| (topic.name.as_str(), result.partition_index))
            });
            let settled: Partitions = settled.collect();
            unmarked.extend(
                partitions.iter().filter(|&(topic, index)| !settled.contains(topic, index)),
            );
        }
        unmarked
    }

    fn writable(
        &self,
        image: &Image,
        pending: &PendingMarkers,
        partitions: &Partitions,
    ) -> WritableTxnMarker {
        let topic = |(name, partition_indexes)| WritableTxnMarkerTopic { name, partition_indexes };
        let leader_epoch =
            |(topic, index)| Some(image.topic(topic)?.partition(index)?.leader_epoch);
        let coordinators = image.topic(TRANSACTIONS_TOPIC).filter(|_| !pending.ends_epoch);
        self.last_attempt.update(|number| number + i64::from(coordinators.is_some()));
        let attempt = coordinators.map(|coordinators| MarkerAttempt {
            coordinator_partition: partition_of(&pending.id, coordinators.partitions.len()),
            number: self.last_attempt.get(),
            leader_epochs: partitions
                .iter()
                .map(|it| leader_epoch(it).unwrap_or(LeaderEpoch::NONE).0)
                .collect(),
        });
        WritableTxnMarker {
            producer_id: pending.marker.producer_id,
            producer_epoch: pending.marker.producer_epoch.0,
            transaction_result: pending.marker.committed,
            topics: partitions.topics().map(topic).collect(),
            coordinator_epoch: pending.marker.coordinator_epoch.0,
            transaction_version: if pending.ends_epoch { ENDS_EPOCH_VERSION } else { 0 },
            attempt,
        }
    }
}

impl RequestItem for WritableTxnMarker {
    type Request = WriteTxnMarkersRequest;
    type ItemResult = WritableTxnMarkerResult;

    fn to_request(markers: Vec<Self>) -> WriteTxnMarkersRequest {
        WriteTxnMarkersRequest { markers }
    }

    fn results(response: WriteTxnMarkersResponse) -> Vec<WritableTxnMarkerResult> {
        response.markers
    }
}
