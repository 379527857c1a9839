//! Requests to a partition's leader at the source, outside the fetch session.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;
use ringlog_client::unstable::Connection;
use ringlog_metadata::Notice;
use ringlog_protocol::messages::describe_producers::{DescribeProducersRequest, TopicRequest};
use ringlog_protocol::messages::fetch::{FetchPartition, FetchRequest, FetchTopic, PartitionData};
use ringlog_protocol::messages::list_offsets::{
    EARLIEST_TIMESTAMP, LATEST_TIMESTAMP, ListOffsetsPartition, ListOffsetsRequest,
    ListOffsetsResponse, ListOffsetsTopic,
};
use ringlog_protocol::{ErrorCode, Offset};

use super::exact::OFFSET_LIMIT;
use super::partition::MirrorPartition;

/// Whatever the limit, a fetch returns one whole batch.
pub(super) const ONE_BATCH: i32 = 1;

#[derive(Clone, Copy)]
pub(super) struct LeaderEndpoint<'a>(pub(super) &'a Connection);

impl LeaderEndpoint<'_> {
    /// The range of offsets that the source has for each of `mirrors`.
    pub(super) async fn offset_ranges(
        self,
        mirrors: &[Rc<MirrorPartition>],
    ) -> Result<Vec<Result<Range<Offset>, Notice>>, String> {
        let starts = self.0.send(&Self::list(mirrors, EARLIEST_TIMESTAMP));
        let ends = self.0.send(&Self::list(mirrors, LATEST_TIMESTAMP));
        let starts = starts.await.map_err(|error| error.to_string())?;
        let ends = ends.await.map_err(|error| error.to_string())?;
        let (starts, ends) = (by_partition(&starts), by_partition(&ends));
        let range = |mirror: &Rc<MirrorPartition>| {
            let offset = |listed: &Listed| match listed.get(&(&*mirror.topic, mirror.index())) {
                Some(&(ErrorCode::NONE, offset)) if (Offset(0)..OFFSET_LIMIT).contains(&offset) => {
                    Ok(offset)
                }
                Some(&(code, _)) if code != ErrorCode::NONE => {
                    mirror.check(code).map(|()| Offset(0))
                }
                _ => Err(mirror.unreachable("the source does not tell the partition's offsets")),
            };
            let (start, end) = (offset(&starts)?, offset(&ends)?);
            Ok(start..end.max(start))
        };
        Ok(mirrors.iter().map(range).collect())
    }

    fn list(mirrors: &[Rc<MirrorPartition>], timestamp: i64) -> ListOffsetsRequest {
        let mut topics = BTreeMap::<&str, BTreeMap<_, _>>::new();
        for mirror in mirrors {
            let partition_index = mirror.index();
            let asked = ListOffsetsPartition { partition_index, timestamp, ..Default::default() };
            // Kafka rejects a request that names a partition twice, and a closed mirror partition
            // can be pending together with its replacement.
            topics.entry(&mirror.topic).or_default().insert(partition_index, asked);
        }
        let topics = topics.into_iter().map(|(name, partitions)| ListOffsetsTopic {
            name: name.to_owned(),
            partitions: partitions.into_values().collect(),
        });
        ListOffsetsRequest { replica_id: -1, topics: topics.collect(), ..Default::default() }
    }

    /// The caller must check the partition's error code.
    pub(super) async fn fetch(
        self,
        mirror: &MirrorPartition,
        fetch_offset: Offset,
        max_bytes: i32,
    ) -> Result<PartitionData, Notice> {
        let partitions = vec![FetchPartition {
            partition: mirror.index(),
            fetch_offset: fetch_offset.0,
            partition_max_bytes: max_bytes,
            ..Default::default()
        }];
        let topics =
            vec![FetchTopic { topic: mirror.topic.clone(), partitions, ..Default::default() }];
        let request = FetchRequest { max_bytes, topics, ..Default::default() };
        let response = self.0.send(&request).await;
        let response = response.map_err(|error| mirror.unreachable(error))?;
        mirror.check(response.error_code)?;
        let data = response.responses.into_iter().flat_map(|topic| topic.partitions).next();
        data.ok_or_else(|| mirror.unreachable("the source left the partition out of its answer"))
    }

    /// The producer id and first offset of each transaction that is open at the source. It is empty
    /// for a source that cannot list them, such as Kafka before 2.8.
    pub(super) async fn open_transactions(self, mirror: &MirrorPartition) -> Vec<(i64, Offset)> {
        if !self.0.offers::<DescribeProducersRequest>() {
            return Vec::new();
        }
        let topics = vec![TopicRequest {
            name: mirror.topic.clone(),
            partition_indexes: vec![mirror.index()],
        }];
        let response = self.0.send(&DescribeProducersRequest { topics }).await.unwrap_or_default();
        let partitions = response.topics.into_iter().flat_map(|topic| topic.partitions);
        let producers = partitions.flat_map(|partition| partition.active_producers);
        producers.map(|it| (it.producer_id, Offset(it.current_txn_start_offset))).collect()
    }

    /// Reads from the batch that holds `offset`, or from the next one. It is an error if there is
    /// none.
    pub(super) async fn read(
        self,
        mirror: &MirrorPartition,
        offset: Offset,
        max_bytes: i32,
    ) -> Result<bytes::Bytes, Notice> {
        let data = self.fetch(mirror, offset, max_bytes).await?;
        mirror.check(data.error_code)?;
        let records = Some(data.records.into_bytes()).filter(|records| !records.is_empty());
        records.ok_or_else(|| {
            mirror.unreachable(format!("the source sends nothing for offset {offset}"))
        })
    }
}

type Listed<'a> = HashMap<(&'a str, i32), (ErrorCode, Offset)>;

fn by_partition(response: &ListOffsetsResponse) -> Listed<'_> {
    let listed = response.topics.iter().flat_map(|topic| {
        let partitions = topic.partitions.iter();
        partitions
            .map(|it| ((&*topic.name, it.partition_index), (it.error_code, Offset(it.offset))))
    });
    listed.collect()
}
