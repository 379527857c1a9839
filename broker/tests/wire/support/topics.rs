//! Shorthands for creating, writing and reading topics. Requests carry both the topic's name and
//! its id, so that they work in every version.

use std::ops::RangeInclusive;

use ringlog_protocol::batch::ProducerStamp;
use ringlog_protocol::messages::create_partitions::*;
use ringlog_protocol::messages::create_topics::*;
use ringlog_protocol::messages::delete_records::*;
use ringlog_protocol::messages::delete_topics::*;
use ringlog_protocol::messages::fetch::*;
use ringlog_protocol::messages::incremental_alter_configs::*;
use ringlog_protocol::messages::init_producer_id::*;
use ringlog_protocol::messages::list_offsets::*;
use ringlog_protocol::messages::metadata::*;
use ringlog_protocol::messages::produce::*;
use ringlog_protocol::{ErrorCode, Offset, ProducerEpoch};
use ringlog_testkit::batches::{Record, batch, headers_of, records_of};
use uuid::Uuid;

use super::admin::{TOPIC_RESOURCE, describe_configs};
use super::connection::Connection;

/// The versions that can be used, as opposed to those that are advertised.
pub const PRODUCE_VERSIONS: RangeInclusive<i16> = 3..=13;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    pub name: String,
    pub id: Uuid,
}

impl Topic {
    /// A topic that no broker has.
    pub fn missing() -> Self {
        Self { name: "missing".into(), id: Uuid::from_u128(0xdead_beef) }
    }

    /// A request with acks=all that gives each of these partitions a batch.
    pub fn produce_request(
        &self,
        batches: impl IntoIterator<Item = (i32, Vec<u8>)>,
    ) -> ProduceRequest {
        let data =
            |(index, batch): (i32, Vec<u8>)| PartitionProduceData { index, records: batch.into() };
        let partition_data = batches.into_iter().map(data).collect();
        let topic = TopicProduceData { name: self.name.clone(), topic_id: self.id, partition_data };
        ProduceRequest {
            acks: -1,
            timeout_ms: 30_000,
            topic_data: vec![topic],
            ..Default::default()
        }
    }

    /// A request that does not wait, for up to `max_bytes` from each partition and offset.
    pub fn fetch_request(
        &self,
        positions: impl IntoIterator<Item = (i32, i64)>,
        max_bytes: i32,
    ) -> FetchRequest {
        let wanted = |(partition, fetch_offset)| FetchPartition {
            partition,
            fetch_offset,
            partition_max_bytes: max_bytes,
            ..Default::default()
        };
        let partitions = positions.into_iter().map(wanted).collect();
        let topic = FetchTopic { topic: self.name.clone(), topic_id: self.id, partitions };
        FetchRequest { min_bytes: 1, topics: vec![topic], ..Default::default() }
    }
}

pub fn creatable(name: &str, partitions: i32, settings: &[(&str, &str)]) -> CreatableTopic {
    let setting = |&(name, value): &(&str, &str)| CreatableTopicConfig {
        name: name.into(),
        value: Some(value.into()),
    };
    CreatableTopic {
        name: name.into(),
        num_partitions: partitions,
        replication_factor: 1,
        assignments: vec![],
        configs: settings.iter().map(setting).collect(),
    }
}

/// A topic with one partition on these nodes, led by the first.
pub fn creatable_on(name: &str, ids: &[i32], settings: &[(&str, &str)]) -> CreatableTopic {
    let assignments =
        vec![CreatableReplicaAssignment { partition_index: 0, broker_ids: ids.to_vec() }];
    CreatableTopic { replication_factor: -1, assignments, ..creatable(name, -1, settings) }
}

/// A request for these topics that does not ask for them to be created.
pub fn metadata_request(names: &[&str]) -> MetadataRequest {
    let topic =
        |&name: &&str| MetadataRequestTopic { name: Some(name.into()), ..Default::default() };
    let topics = Some(names.iter().map(topic).collect());
    MetadataRequest { topics, allow_auto_topic_creation: false, ..Default::default() }
}

/// The answers of a Produce response, in order.
pub fn produced(response: ProduceResponse) -> Vec<PartitionProduceResponse> {
    response.responses.into_iter().flat_map(|topic| topic.partition_responses).collect()
}

/// The answers of a Fetch response that succeeded as a whole, in order.
#[track_caller]
pub fn fetched(response: FetchResponse) -> Vec<PartitionData> {
    assert_eq!(response.error_code, ErrorCode::NONE);
    response.responses.into_iter().flat_map(|topic| topic.partitions).collect()
}

/// The one element of a list.
#[track_caller]
pub fn only<T>(mut list: Vec<T>) -> T {
    assert_eq!(list.len(), 1, "expected exactly one element");
    list.remove(0)
}

impl Connection {
    #[track_caller]
    pub fn create_topic(
        &mut self,
        name: &str,
        partitions: i32,
        settings: &[(&str, &str)],
    ) -> Topic {
        self.create(creatable(name, partitions, settings))
    }

    #[track_caller]
    pub fn create(&mut self, topic: CreatableTopic) -> Topic {
        let topics = vec![topic];
        let result = only(self.ask(&CreateTopicsRequest { topics, ..Default::default() }).topics);
        assert_eq!(result.error_code, ErrorCode::NONE, "{:?}", result.error_message);
        Topic { name: result.name, id: result.topic_id }
    }

    #[track_caller]
    pub fn delete_topic(&mut self, topic: &Topic) {
        let topics = vec![DeleteTopicState { name: None, topic_id: topic.id }];
        let request = DeleteTopicsRequest { topics, timeout_ms: 30_000, ..Default::default() };
        assert_eq!(only(self.ask(&request).responses).error_code, ErrorCode::NONE);
    }

    #[track_caller]
    pub fn create_partitions(&mut self, name: &str, count: i32, validate_only: bool) -> ErrorCode {
        let topics = vec![CreatePartitionsTopic { name: name.into(), count, assignments: None }];
        let request = CreatePartitionsRequest { topics, validate_only, ..Default::default() };
        only(self.ask(&request).results).error_code
    }

    /// Whether the broker answers a Metadata request, and does not close the connection.
    pub fn is_served(&mut self) -> bool {
        self.try_send(1, &metadata_request(&[])).and_then(|sent| self.try_receive(sent)).is_ok()
    }

    /// The value of one setting, as DescribeConfigs gives it.
    #[track_caller]
    pub fn setting(&mut self, resource_type: i8, resource: &str, name: &str) -> String {
        let response = self.ask(&describe_configs(resource_type, resource, Some(name)));
        only(only(response.results).configs).value.unwrap()
    }

    /// The names of all topics, sorted.
    #[track_caller]
    pub fn topic_names(&mut self) -> Vec<String> {
        let topics = self.ask(&MetadataRequest::default()).topics;
        let mut names: Vec<_> = topics.into_iter().filter_map(|topic| topic.name).collect();
        names.sort();
        names
    }

    /// Changes one setting of a live topic.
    #[track_caller]
    pub fn alter_topic(&mut self, topic: &Topic, name: &str, value: &str) {
        let set =
            AlterableConfig { name: name.into(), config_operation: 0, value: Some(value.into()) };
        let resource = AlterConfigsResource {
            resource_type: TOPIC_RESOURCE,
            resource_name: topic.name.clone(),
            configs: vec![set],
        };
        let request =
            IncrementalAlterConfigsRequest { resources: vec![resource], validate_only: false };
        let result = only(self.ask(&request).responses);
        assert_eq!(result.error_code, ErrorCode::NONE, "{:?}", result.error_message);
    }

    /// The stamp for an idempotent producer's first batch.
    #[track_caller]
    pub fn init_producer(&mut self) -> ProducerStamp {
        let response = self.ask(&InitProducerIdRequest::default());
        assert_eq!(response.error_code, ErrorCode::NONE);
        ProducerStamp {
            id: response.producer_id,
            epoch: ProducerEpoch(response.producer_epoch),
            base_sequence: 0,
        }
    }

    /// Writes a batch, and returns its base offset or why it was refused.
    #[track_caller]
    pub fn produce(
        &mut self,
        topic: &Topic,
        partition: i32,
        batch: Vec<u8>,
    ) -> Result<i64, ErrorCode> {
        self.produce_in(*PRODUCE_VERSIONS.end(), topic, partition, batch)
    }

    #[track_caller]
    pub fn produce_in(
        &mut self,
        version: i16,
        topic: &Topic,
        partition: i32,
        batch: Vec<u8>,
    ) -> Result<i64, ErrorCode> {
        let answer =
            only(produced(self.call(version, &topic.produce_request([(partition, batch)]))));
        answer.error_code.into_result().map(|()| answer.base_offset)
    }

    /// Writes `records` as one plain batch, which must be accepted, and returns its base offset.
    #[track_caller]
    pub fn append(&mut self, topic: &Topic, partition: i32, records: &[Record]) -> i64 {
        self.produce(topic, partition, batch(records)).expect("the batch is accepted")
    }

    /// One fetch that does not wait.
    #[track_caller]
    pub fn fetch(
        &mut self,
        topic: &Topic,
        partition: i32,
        offset: i64,
        max_bytes: i32,
    ) -> PartitionData {
        only(fetched(self.ask(&topic.fetch_request([(partition, offset)], max_bytes))))
    }

    /// Every record from the start of the log to its end, as a consumer would get them.
    #[track_caller]
    pub fn read_all(&mut self, topic: &Topic, partition: i32) -> Vec<Record> {
        let mut position = self.offset_range(topic, partition).0;
        let mut records = Vec::new();
        loop {
            let data = self.fetch(topic, partition, position, 1 << 20);
            assert_eq!(data.error_code, ErrorCode::NONE, "at offset {position}");
            if position == data.high_watermark {
                return records;
            }
            let bytes = data.records.as_slice();
            records
                .extend(records_of(bytes).into_iter().filter(|record| record.offset >= position));
            let next = headers_of(bytes).last().map(|header| header.next_offset());
            position = next
                .filter(|&next| next > Offset(position))
                .expect("each fetch lets a reader advance")
                .0;
        }
    }

    #[track_caller]
    pub fn list_offset(
        &mut self,
        version: i16,
        topic: &Topic,
        partition: i32,
        timestamp: i64,
    ) -> ListOffsetsPartitionResponse {
        let partitions = vec![ListOffsetsPartition {
            partition_index: partition,
            timestamp,
            ..Default::default()
        }];
        let topics = vec![ListOffsetsTopic { name: topic.name.clone(), partitions }];
        let request =
            ListOffsetsRequest { replica_id: -1, topics, timeout_ms: 30_000, ..Default::default() };
        only(only(self.call(version, &request).topics).partitions)
    }

    /// The offset that ListOffsets gives for `timestamp`.
    #[track_caller]
    pub fn offset_at(&mut self, topic: &Topic, partition: i32, timestamp: i64) -> i64 {
        let answer = self.list_offset(7, topic, partition, timestamp);
        assert_eq!(answer.error_code, ErrorCode::NONE);
        answer.offset
    }

    /// The earliest and the latest offset.
    #[track_caller]
    pub fn offset_range(&mut self, topic: &Topic, partition: i32) -> (i64, i64) {
        let earliest = self.offset_at(topic, partition, EARLIEST_TIMESTAMP);
        (earliest, self.offset_at(topic, partition, LATEST_TIMESTAMP))
    }

    /// Deletes the records before `offset`, and returns the new start of the log.
    #[track_caller]
    pub fn delete_records(
        &mut self,
        topic: &Topic,
        partition: i32,
        offset: i64,
    ) -> Result<i64, ErrorCode> {
        let partitions = vec![DeleteRecordsPartition { partition_index: partition, offset }];
        let topics = vec![DeleteRecordsTopic { name: topic.name.clone(), partitions }];
        let response = self.ask(&DeleteRecordsRequest { topics, timeout_ms: 30_000 });
        let answer = only(only(response.topics).partitions);
        answer.error_code.into_result().map(|()| answer.low_watermark)
    }
}
