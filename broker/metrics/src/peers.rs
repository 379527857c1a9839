//! Asks other nodes where their partitions end. A shard does the talking, since connections need an executor; the
//! requests are made and the responses read by the thread that wants to know.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use ringlog_metadata::{Image, PartitionKey};
use ringlog_protocol::messages::list_offsets::{
    LATEST_TIMESTAMP, ListOffsetsPartition, ListOffsetsRequest, ListOffsetsResponse,
    ListOffsetsTopic,
};
use ringlog_protocol::{NodeId, Offset};
use ringlog_runtime::{spawn, timeout_at};
use ringlog_shard::{Mailbox, PeerPool};

use super::collector::Collector;

/// A node that is silent for this long must not cost a scrape all else that it has.
const TIMEOUT: Duration = Duration::from_secs(3);

/// A leader answers a request in one turn.
const PARTITIONS_PER_REQUEST: usize = 256;

/// What a consumer sends as its replica id, and so it is told the high watermark.
const CONSUMER: i32 = -1;

/// Blocks until each leader has answered for its partitions, and leaves out what is not answered in time.
pub(super) fn end_offsets(
    wanted: HashMap<NodeId, BTreeSet<PartitionKey>>,
    image: &Image,
    mailbox: &Mailbox<Collector>,
) -> Vec<(PartitionKey, Offset)> {
    let (sender, responses) = flume::unbounded();
    let deadline = Instant::now() + TIMEOUT;
    for (node_id, keys) in wanted {
        let keys = Vec::from_iter(keys);
        let requests =
            keys.chunks(PARTITIONS_PER_REQUEST).map(|keys| request(keys, image)).collect();
        let sender = sender.clone();
        mailbox.post(move |collector| {
            let collector = collector.clone();
            spawn(async move {
                let asked = ask(&collector.peers, node_id, requests, sender);
                if !matches!(timeout_at(deadline, asked).await, Ok(Some(()))) {
                    collector.peers.remove(node_id);
                }
            });
        });
    }
    drop(sender);

    let mut ends = Vec::new();
    while let Ok(response) = responses.recv_deadline(deadline) {
        for listed in response.topics {
            let Some(topic) = image.topic(&listed.name) else { continue };
            let found =
                listed.partitions.iter().filter(|it| it.error_code.is_ok() && it.offset >= 0);
            ends.extend(found.map(|it| (topic.key(it.partition_index), Offset(it.offset))));
        }
    }
    ends
}

fn request(keys: &[PartitionKey], image: &Image) -> ListOffsetsRequest {
    let partition = |key: &PartitionKey| ListOffsetsPartition {
        partition_index: key.index,
        timestamp: LATEST_TIMESTAMP,
        ..Default::default()
    };
    let topics = keys.chunk_by(|a, b| a.topic_id == b.topic_id).filter_map(|keys| {
        let name = image.topic_by_id(keys[0].topic_id)?.name.to_string();
        Some(ListOffsetsTopic { name, partitions: keys.iter().map(partition).collect() })
    });
    ListOffsetsRequest { replica_id: CONSUMER, topics: topics.collect(), ..Default::default() }
}

async fn ask(
    peers: &PeerPool,
    node_id: NodeId,
    requests: Vec<ListOffsetsRequest>,
    responses: flume::Sender<ListOffsetsResponse>,
) -> Option<()> {
    let connection = peers.get(node_id).await?;
    for request in requests {
        responses.send(connection.send(&request).await.ok()?).ok()?;
    }
    Some(())
}
