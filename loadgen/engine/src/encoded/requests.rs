//! One producer's requests. They are built once, and only their batches are swapped before each is
//! sent. Every answer is matched against the request that it belongs to.

use std::collections::VecDeque;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use ringlog_loadgen_model::workload::{Acks, Workload};
use ringlog_protocol::messages::produce::{
    PartitionProduceData, PartitionProduceResponse, ProduceRequest, ProduceResponse,
    TopicProduceData,
};

use super::batches::{Batch, Batches};
use super::routes::Route;
use super::settings;

/// A batch on its way to a partition.
#[derive(Clone, Copy)]
pub struct SentBatch {
    pub partition: i32,
    pub records: u32,
    pub payload_bytes: u64,
}

pub struct Requests {
    batches: Rc<Batches>,
    requests: Vec<ProduceRequest>,
    /// Keeps the latest request that was cut short.
    short: ProduceRequest,
    request_turn: usize,
    batch_turn: usize,
    /// The batches of each unanswered request, in the order of their partitions.
    in_flight: VecDeque<Vec<SentBatch>>,
}

impl Requests {
    /// The partitions of each request in `route` must be in order.
    pub fn new(workload: &Workload, batches: Rc<Batches>, topic: &str, route: &Route) -> Self {
        let request = |partitions: &Vec<i32>| {
            let data = |&index| PartitionProduceData { index, ..Default::default() };
            let (name, partition_data) = (topic.to_owned(), partitions.iter().map(data).collect());
            ProduceRequest {
                transactional_id: None,
                acks: if workload.acks == Acks::All { -1 } else { 1 },
                timeout_ms: settings::request_timeout_ms(workload),
                topic_data: vec![TopicProduceData { name, partition_data, ..Default::default() }],
            }
        };
        Self {
            batches,
            requests: route.iter().map(request).collect(),
            short: ProduceRequest::default(),
            request_turn: 0,
            batch_turn: 0,
            in_flight: VecDeque::new(),
        }
    }

    /// How many records the next request holds.
    pub fn records_in_next(&self) -> u64 {
        let partitions = self.requests[self.request_turn].topic_data[0].partition_data.len();
        partitions as u64 * u64::from(self.batches.get(0).records)
    }

    /// The next request, which is in flight from now on, and its batches.
    pub fn advance(&mut self) -> (&ProduceRequest, &[SentBatch]) {
        let (turn, count) = (self.request_turn, self.requests.len());
        self.request_turn = (turn + 1) % count;
        let request = &mut self.requests[turn];
        let sent = request.topic_data[0].partition_data.iter_mut().map(|partition| {
            self.batch_turn += 1;
            put(self.batches.get(self.batch_turn), partition)
        });
        self.in_flight.push_back(sent.collect());
        (request, self.in_flight.back().expect("it was just added"))
    }

    /// The same with fewer `records` than it holds, to end on an exact count. `encode` makes a batch
    /// of so many records.
    pub(crate) fn advance_by(
        &mut self,
        records: u64,
        encode: impl Fn(u32) -> Batch,
    ) -> (&ProduceRequest, &[SentBatch]) {
        let (whole, mut left) = (self.batches.get(0), records);
        self.short = self.requests[self.request_turn].clone();
        let partitions = &mut self.short.topic_data[0].partition_data;
        partitions.truncate(records.div_ceil(whole.records.into()) as usize);
        let sent = partitions.iter_mut().map(|partition| {
            let records = left.min(whole.records.into()) as u32;
            left -= u64::from(records);
            put(&if records == whole.records { whole.clone() } else { encode(records) }, partition)
        });
        self.in_flight.push_back(sent.collect());
        (&self.short, self.in_flight.back().expect("it was just added"))
    }

    /// Pairs each batch of the oldest request with what the broker says of it. An answer that is not
    /// about exactly those batches is an error.
    pub fn answer<'a>(
        &mut self,
        response: &'a mut ProduceResponse,
    ) -> Result<impl Iterator<Item = (SentBatch, &'a PartitionProduceResponse)> + use<'a>> {
        let sent = self.in_flight.front().context("the broker answered no request")?;
        let topic = response.responses.first_mut().context("an answer names no topic")?;
        let answers = &mut topic.partition_responses;
        // Kafka lists them in any order.
        answers.sort_unstable_by_key(|answer| answer.index);
        ensure!(
            answers.iter().map(|answer| answer.index).eq(sent.iter().map(|batch| batch.partition)),
            "an answer is about other partitions than its request"
        );
        Ok(self.in_flight.pop_front().unwrap_or_default().into_iter().zip(answers.iter()))
    }
}

fn put(batch: &Batch, partition: &mut PartitionProduceData) -> SentBatch {
    partition.records = batch.bytes.clone().into();
    SentBatch {
        partition: partition.index,
        records: batch.records,
        payload_bytes: batch.payload_bytes,
    }
}
