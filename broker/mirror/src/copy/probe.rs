//! Single questions to a broker of the source, outside its fetch session.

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
use super::tap::Tap;

/// Whatever the limit, a fetch returns one whole batch.
pub(super) const ONE_BATCH: i32 = 1;

#[derive(Clone, Copy)]
pub(super) struct Probe<'a>(pub(super) &'a Connection);

impl Probe<'_> {
    /// The offsets that can be read of each tap's partition.
    pub(super) async fn extents(
        self,
        taps: &[Rc<Tap>],
    ) -> Result<Vec<Result<Range<Offset>, Notice>>, String> {
        let starts = self.0.send(&Self::list(taps, EARLIEST_TIMESTAMP));
        let ends = self.0.send(&Self::list(taps, LATEST_TIMESTAMP));
        let starts = starts.await.map_err(|error| error.to_string())?;
        let ends = ends.await.map_err(|error| error.to_string())?;
        let (starts, ends) = (by_partition(&starts), by_partition(&ends));
        let extent = |tap: &Rc<Tap>| {
            let offset = |listed: &Listed| match listed.get(&(&*tap.topic, tap.index())) {
                Some(&(ErrorCode::NONE, offset)) if (Offset(0)..OFFSET_LIMIT).contains(&offset) => {
                    Ok(offset)
                }
                Some(&(code, _)) if code != ErrorCode::NONE => tap.check(code).map(|()| Offset(0)),
                _ => Err(tap.unreachable("the source does not tell the partition's offsets")),
            };
            let (start, end) = (offset(&starts)?, offset(&ends)?);
            Ok(start..end.max(start))
        };
        Ok(taps.iter().map(extent).collect())
    }

    fn list(taps: &[Rc<Tap>], timestamp: i64) -> ListOffsetsRequest {
        let mut topics = BTreeMap::<&str, BTreeMap<_, _>>::new();
        for tap in taps {
            let partition_index = tap.index();
            let asked = ListOffsetsPartition { partition_index, timestamp, ..Default::default() };
            // Kafka refuses a partition that is named twice, as by a retired tap and its successor.
            topics.entry(&tap.topic).or_default().insert(partition_index, asked);
        }
        let topics = topics.into_iter().map(|(name, partitions)| ListOffsetsTopic {
            name: name.to_owned(),
            partitions: partitions.into_values().collect(),
        });
        ListOffsetsRequest { replica_id: -1, topics: topics.collect(), ..Default::default() }
    }

    /// The partition's own code is left to the caller.
    pub(super) async fn fetch(
        self,
        tap: &Tap,
        fetch_offset: Offset,
        max_bytes: i32,
    ) -> Result<PartitionData, Notice> {
        let partitions = vec![FetchPartition {
            partition: tap.index(),
            fetch_offset: fetch_offset.0,
            partition_max_bytes: max_bytes,
            ..Default::default()
        }];
        let topics =
            vec![FetchTopic { topic: tap.topic.clone(), partitions, ..Default::default() }];
        let request = FetchRequest { max_bytes, topics, ..Default::default() };
        let response = self.0.send(&request).await;
        let response = response.map_err(|error| tap.unreachable(error))?;
        tap.check(response.error_code)?;
        let data = response.responses.into_iter().flat_map(|topic| topic.partitions).next();
        data.ok_or_else(|| tap.unreachable("the source left the partition out of its answer"))
    }

    /// The producer id and first offset of each transaction that is open, as far as the source tells. Kafka does from 2.8.
    pub(super) async fn open_transactions(self, tap: &Tap) -> Vec<(i64, Offset)> {
        if !self.0.offers::<DescribeProducersRequest>() {
            return Vec::new();
        }
        let topics =
            vec![TopicRequest { name: tap.topic.clone(), partition_indexes: vec![tap.index()] }];
        let response = self.0.send(&DescribeProducersRequest { topics }).await.unwrap_or_default();
        let partitions = response.topics.into_iter().flat_map(|topic| topic.partitions);
        let producers = partitions.flat_map(|partition| partition.active_producers);
        producers.map(|it| (it.producer_id, Offset(it.current_txn_start_offset))).collect()
    }

    /// The batches from the one that holds `offset`, or the next, which must exist.
    pub(super) async fn read(
        self,
        tap: &Tap,
        offset: Offset,
        max_bytes: i32,
    ) -> Result<bytes::Bytes, Notice> {
        let data = self.fetch(tap, offset, max_bytes).await?;
        tap.check(data.error_code)?;
        let records = Some(data.records.into_bytes()).filter(|records| !records.is_empty());
        records
            .ok_or_else(|| tap.unreachable(format!("the source sends nothing for offset {offset}")))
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
