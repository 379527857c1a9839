//! The task that serves one broker's queue: it keeps a connection to the broker, fills it with up to
//! `max.in.flight.requests.per.connection` requests, and hands back the answers.

use std::collections::VecDeque;
use std::future::pending;
use std::rc::Rc;
use std::time::Instant;

use futures_lite::FutureExt;
use ringlog_protocol::messages::produce::{
    PartitionProduceData, PartitionProduceResponse, ProduceRequest, ProduceResponse,
    TopicProduceData,
};
use ringlog_runtime::{sleep, sleep_until};

use super::accumulator::ReadyBatch;
use super::broker_queue::BrokerQueue;
use super::shared::Shared;
use crate::TopicPartition;
use crate::config::Acks;
use crate::error::{Error, Result};
use crate::net::{Connection, Reply};
use crate::types::by_topic;

/// A request that has not been answered.
struct InFlightProduce {
    reply: Reply<ProduceResponse>,
    batches: Vec<ReadyBatch>,
}

pub struct Sender {
    shared: Rc<Shared>,
    broker: Rc<BrokerQueue>,
    connection: Option<Connection>,
    connection_failures: u32,
    in_flight: VecDeque<InFlightProduce>,
}

impl Sender {
    pub fn new(shared: Rc<Shared>, broker: Rc<BrokerQueue>) -> Self {
        Self {
            shared,
            broker,
            connection: None,
            connection_failures: 0,
            in_flight: VecDeque::new(),
        }
    }

    pub async fn run(mut self) {
        while !(self.broker.is_retired.get() && self.in_flight.is_empty()) {
            let is_open = self.connection.as_ref().is_some_and(|open| !open.is_closed());
            // What was on a broken connection is settled before anything newer leaves.
            let has_room = self.in_flight.len() < self.shared.config.max_in_flight
                && (is_open || self.in_flight.is_empty());
            let now = Instant::now();
            match self.broker.due.get().filter(|_| has_room) {
                Some(_) if !is_open => self.connect().await,
                Some(due) if due <= now => self.send(now),
                due => self.wait(due).await,
            }
        }
    }

    async fn connect(&mut self) {
        match self.shared.cluster.open(&self.broker.address).await {
            Ok(connection) => {
                self.connection = Some(connection);
                self.connection_failures = 0;
            }
            Err(failure) => {
                self.shared.request_metadata_update(&failure);
                self.shared.accumulator.borrow_mut().drop_expired(&self.broker);
                self.connection_failures = self.connection_failures.saturating_add(1);
                sleep(self.shared.config.client.backoff(self.connection_failures)).await;
            }
        }
    }

    fn send(&mut self, now: Instant) {
        let connection = self.connection.as_ref().expect("the connection is open");
        let mut batches = self.shared.accumulator.borrow_mut().drain(&self.broker, now);
        if batches.is_empty() {
            return;
        }
        let partitions = batches.iter_mut().map(|ReadyBatch { partition, bytes, .. }| {
            let records = std::mem::take(bytes).into();
            (&*partition, PartitionProduceData { index: partition.partition(), records })
        });
        let topics = by_topic(partitions).map(|(name, partition_data)| TopicProduceData {
            name,
            partition_data,
            ..Default::default()
        });
        let config = &self.shared.config;
        let request = ProduceRequest {
            transactional_id: config.transactional_id.clone(),
            acks: config.acks as i16,
            timeout_ms: config.client.connection.request_timeout.duration.as_millis() as i32,
            topic_data: topics.collect(),
        };
        let reply = match (&self.shared.transactions, config.acks) {
            (Some(transactions), _) => {
                transactions.mark_started();
                transactions.coordinator.send(connection, &request)
            }
            (None, Acks::None) => connection.send_unanswered(&request),
            (None, Acks::Leader | Acks::All) => connection.send(&request),
        };
        self.in_flight.push_back(InFlightProduce { reply, batches });
    }

    /// Waits for the oldest answer, for news from the accumulator, or until `due`.
    async fn wait(&mut self, due: Option<Instant>) {
        let answer = async {
            let Some(oldest) = self.in_flight.front_mut() else { return pending().await };
            Some((&mut oldest.reply).await)
        };
        let timer = async {
            let Some(due) = due else { return pending().await };
            sleep_until(due).await;
        };
        let news = self.broker.wake.notified().or(timer);
        let interruption = async {
            news.await;
            None
        };
        if let Some(response) = answer.or(interruption).await {
            let request = self.in_flight.pop_front().expect("it was just answered");
            self.complete(request, response);
        }
    }

    fn complete(&self, request: InFlightProduce, response: Result<ProduceResponse>) {
        let answers = response.as_ref().map(PartitionResponses::new);
        let (now, written_at) = (Instant::now(), request.reply.written_at());
        let mut finished = Vec::with_capacity(request.batches.len());
        for ReadyBatch { slot, partition, attempt, .. } in request.batches {
            let result = match &answers {
                Ok(_) if self.shared.config.acks == Acks::None => Ok(None),
                Ok(answers) => answers.base_offset(&partition),
                Err(failure) => Err((*failure).clone()),
            };
            match &result {
                Ok(_) => drop(self.shared.last_error.take()),
                Err(failure) if failure.is_retriable() => {
                    self.shared.request_metadata_update(failure)
                }
                Err(_) => {}
            }
            let accumulator = &mut self.shared.accumulator.borrow_mut();
            finished.extend(accumulator.complete((slot, attempt), result, written_at, now));
        }
        self.shared.report(finished);
    }
}

/// A response's partitions, sorted, since brokers answer in an order of their own.
struct PartitionResponses<'a>(Vec<(i32, &'a str, &'a PartitionProduceResponse)>);

impl<'a> PartitionResponses<'a> {
    fn new(response: &'a ProduceResponse) -> Self {
        let answers = response.responses.iter().flat_map(|topic| {
            topic.partition_responses.iter().map(|answer| (answer.index, &*topic.name, answer))
        });
        let mut answers: Vec<_> = answers.collect();
        answers.sort_unstable_by_key(|&(index, topic, _)| (index, topic));
        Self(answers)
    }

    fn base_offset(&self, partition: &TopicPartition) -> Result<Option<i64>> {
        let key = (partition.partition(), partition.topic());
        let Ok(found) = self.0.binary_search_by_key(&key, |&(index, topic, _)| (index, topic))
        else {
            return Err(Error::Protocol(format!("the broker's response left out {partition}")));
        };
        let answer = self.0[found].2;
        if answer.error_code.is_error() {
            let action = format_args!("produce to {partition}");
            return Err(Error::broker(action, answer.error_code, answer.error_message.as_deref()));
        }
        Ok((answer.base_offset >= 0).then_some(answer.base_offset))
    }
}
