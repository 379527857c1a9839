//! Asks other nodes where their partitions end. A shard does the talking, since connections need an executor; the
//! requests are made and the responses read by the thread that wants to know.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use ringlog_client::unstable::Connection;
use ringlog_metadata::{Image, PartitionKey};
use ringlog_protocol::messages::list_offsets::{
    LATEST_TIMESTAMP, ListOffsetsPartition, ListOffsetsRequest, ListOffsetsResponse,
    ListOffsetsTopic,
};
use ringlog_protocol::{NodeId, Offset};
use ringlog_runtime::{spawn, timeout_at};
use ringlog_shard::{Mailbox, Shard};

/// A node that is silent for this long must not cost a scrape all else that it has.
const PATIENCE: Duration = Duration::from_secs(3);

/// A leader answers a request in one turn.
const PARTITIONS_PER_REQUEST: usize = 256;

/// What a consumer sends as its replica id, and so it is told the high watermark.
const CONSUMER: i32 = -1;

/// Connections that are not in use, by node id. They are kept, since a login costs more than the questions.
#[derive(Default)]
pub(super) struct Peers(RefCell<HashMap<NodeId, Connection>>);

/// Blocks until each leader has answered for its partitions, and leaves out what is not answered in time.
pub(super) fn end_offsets(
    wanted: HashMap<NodeId, BTreeSet<PartitionKey>>,
    image: &Image,
    mailbox: &Mailbox,
) -> Vec<(PartitionKey, Offset)> {
    let (sender, responses) = flume::unbounded();
    let deadline = Instant::now() + PATIENCE;
    for (node_id, keys) in wanted {
        let keys = Vec::from_iter(keys);
        let requests =
            keys.chunks(PARTITIONS_PER_REQUEST).map(|keys| request(keys, image)).collect();
        let sender = sender.clone();
        mailbox.post(move |shard| {
            let shard = shard.clone();
            spawn(async move {
                let _ = timeout_at(deadline, ask(&shard, node_id, requests, sender)).await;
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
    shard: &Shard,
    node_id: NodeId,
    requests: Vec<ListOffsetsRequest>,
    responses: flume::Sender<ListOffsetsResponse>,
) -> Option<()> {
    let peers = shard.service::<Peers>();
    let kept = peers.0.borrow_mut().remove(&node_id).filter(|open| !open.is_closed());
    let connection = match kept {
        Some(open) => open,
        None => connect(shard, node_id).await?,
    };
    for request in requests {
        responses.send(connection.send(&request).await.ok()?).ok()?;
    }
    peers.0.borrow_mut().insert(node_id, connection);
    Some(())
}

async fn connect(shard: &Shard, node_id: NodeId) -> Option<Connection> {
    let (image, config) = (shard.image(), shard.config());
    let address = image.broker(node_id)?.endpoint(&config.inter_broker_listener)?.address();
    let settings = config.peers.broker(format!("metrics-{}", config.node_id));
    let opened = Connection::open(&address, &settings).await;
    opened.inspect_err(|error| tracing::debug!("cannot reach node {node_id}: {error}")).ok()
}
