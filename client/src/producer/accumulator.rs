//! Gathers records into batches within `buffer.memory`, and decides what leaves for which broker
//! when. It does no I/O; the senders and the background task do.

mod transaction;

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Instant;

use bytes::Bytes;
use ringlog_protocol::batch::{BatchBuilder, HEADER_BYTES, ProducerStamp, Scratch};

use super::batch::{Batch, Body, Payload};
use super::broker_queue::{BrokerQueue, Slot};
use super::delivery::Delivery;
use super::queue::Attempt;
use super::topics::Topics;
use crate::error::{Error, Result};
use crate::net::Address;
use crate::wakeup::Wakeup;
use crate::{ProducerConfig, TopicPartition};

/// A batch on its way into a request.
pub struct ReadyBatch {
    pub slot: Slot,
    pub partition: TopicPartition,
    pub attempt: Attempt,
    pub bytes: Bytes,
}

/// A batch whose caller has yet to be told.
pub struct Finished {
    pub partition: TopicPartition,
    pub batch: Batch,
    pub result: Result<Option<i64>>,
}

pub struct Accumulator {
    pub topics: Topics,
    /// Requested when the background task must find leaders or a new producer id.
    pub metadata_update: Rc<Wakeup>,
    /// Requested when there are new partitions.
    pub add_partitions: Rc<Wakeup>,
    /// The partitions that wait to be added to the transaction; `None` if none ever has to.
    new_partitions: Option<Vec<Slot>>,
    config: Rc<ProducerConfig>,
    idempotent: bool,
    keeps_tokens: bool,
    /// `batch.size`, unless another limit is lower.
    batch_limit_bytes: usize,
    free_bytes: usize,
    next_batch_id: u64,
    /// Batches with lower ids do not linger.
    linger_from_id: u64,
    /// The first stamp of the producer's id; `None` while a new id is needed.
    producer: Option<ProducerStamp>,
    brokers: HashMap<Address, Rc<BrokerQueue>>,
    /// Measures a record as the first of a batch.
    empty_batch: BatchBuilder,
    scratch: Scratch,
}

impl Accumulator {
    pub fn new(config: Rc<ProducerConfig>, producer: ProducerStamp, keeps_tokens: bool) -> Self {
        let batch_limit_bytes =
            config.batch_bytes.min(config.max_request_bytes).min(config.buffer_bytes);
        Self {
            topics: Topics::new(config.partitioning, batch_limit_bytes),
            metadata_update: Rc::default(),
            add_partitions: Rc::default(),
            new_partitions: None,
            idempotent: config.is_idempotent(),
            keeps_tokens,
            batch_limit_bytes,
            free_bytes: config.buffer_bytes,
            next_batch_id: 0,
            linger_from_id: 0,
            producer: Some(producer),
            brokers: HashMap::new(),
            empty_batch: BatchBuilder::new(),
            scratch: Scratch::new(),
            config,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.free_bytes == self.config.buffer_bytes
    }

    /// Copies a record into a batch, and gives its size there; `None` if the buffer has no room.
    #[inline]
    pub fn append(
        &mut self,
        slot: Slot,
        payload: &Payload<'_>,
        token: u64,
    ) -> Result<Option<(Delivery, usize)>> {
        let room = self.topics.partition(slot).queue.batches.back().and_then(|batch| {
            let Body::Open(builder) = &batch.body else { return None };
            let record_bytes = payload.size_in(builder);
            (builder.size_bytes() + record_bytes <= self.batch_limit_bytes).then_some(record_bytes)
        });
        let record_bytes = match room {
            Some(record_bytes) => record_bytes,
            None => match self.open_batch(slot, payload)? {
                Some(record_bytes) => record_bytes,
                None => return Ok(None),
            },
        };

        let batch = self.topics.partition(slot).queue.batches.back_mut().expect("a batch is open");
        let Body::Open(builder) = &mut batch.body else { unreachable!("the last batch is open") };
        let size_bytes = builder.size_bytes() + record_bytes;
        let growth_bytes = size_bytes.saturating_sub(batch.reserved_bytes);
        if growth_bytes > self.free_bytes {
            return Ok(None);
        }
        self.free_bytes -= growth_bytes;
        batch.reserved_bytes += growth_bytes;
        payload.push_to(builder);
        if self.keeps_tokens {
            batch.tokens.push(token);
        }
        let delivery = batch.outcome.delivery(batch.record_count);
        batch.record_count += 1;
        // Another record like this one would not fit, so there is nothing to linger for.
        let just_filled = !batch.is_full && size_bytes + record_bytes > self.batch_limit_bytes;
        batch.is_full |= just_filled;
        if just_filled || batch.record_count == 1 {
            self.schedule(slot);
        }
        self.topics.partitioner(slot.topic).accepted(slot.partition, record_bytes);
        Ok(Some((delivery, record_bytes)))
    }

    /// Starts a batch with room for `payload`, and gives the size that it will have there.
    fn open_batch(&mut self, slot: Slot, payload: &Payload<'_>) -> Result<Option<usize>> {
        let record_bytes = payload.size_in(&self.empty_batch);
        let size_bytes = HEADER_BYTES + record_bytes;
        for (setting, limit_bytes) in [
            ("max.request.size", self.config.max_request_bytes),
            ("buffer.memory", self.config.buffer_bytes),
        ] {
            if size_bytes > limit_bytes {
                return Err(Error::RecordTooLarge { size_bytes, setting, limit_bytes });
            }
        }
        if size_bytes > self.free_bytes {
            return Ok(None);
        }
        self.topics.mark_used(slot.topic);
        let partition = self.topics.partition(slot);
        if let Some(previous) = partition.queue.batches.back_mut() {
            previous.is_full = true;
            if let Body::Open(builder) = &previous.body {
                partition.usual_batch_bytes = builder.size_bytes();
            }
        }
        // Sizing a batch like the last one spares busy partitions the growing, and keeps thousands
        // of quiet ones from holding `batch.size` each.
        let guess_bytes = partition.usual_batch_bytes.next_power_of_two();
        let reserved_bytes =
            guess_bytes.min(self.batch_limit_bytes.min(self.free_bytes)).max(size_bytes);
        let number = partition.name.partition();
        let mut batch = Batch::new(self.next_batch_id, number, reserved_bytes, Instant::now());
        if self.keeps_tokens {
            batch.tokens.reserve_exact(reserved_bytes / record_bytes);
        }
        if let (Body::Open(builder), Some(_)) = (&mut batch.body, &self.config.transactional_id) {
            builder.set_transactional();
        }
        partition.queue.batches.push_back(batch);
        self.note_new_batch(slot);
        self.next_batch_id += 1;
        self.free_bytes -= reserved_bytes;
        Ok(Some(record_bytes))
    }

    /// Tells the partition's broker queue when its next batch is due, if it has one that may leave.
    fn schedule(&mut self, slot: Slot) {
        let partition = self.topics.partition(slot);
        let Some((batch, not_before)) = partition.queue.next_to_send(self.idempotent) else {
            return;
        };
        let Some(broker) = &partition.broker else { return self.metadata_update.request() };
        let lingers = !batch.is_full && batch.id >= self.linger_from_id;
        let due = if lingers { batch.created_at + self.config.linger } else { batch.created_at };
        broker.bring_forward(not_before.map_or(due, |time| time.max(due)));
        if !partition.is_listed {
            partition.is_listed = true;
            broker.waiting.borrow_mut().push_back(slot);
        }
    }

    /// Ends the lingering of every batch that exists now.
    pub fn end_linger(&mut self, now: Instant) {
        self.linger_from_id = self.next_batch_id;
        for broker in self.brokers.values().filter(|broker| broker.due.get().is_some()) {
            broker.bring_forward(now);
        }
    }

    /// The batches for one request. Once anything is due, lingering batches ride along.
    pub fn drain(&mut self, broker: &BrokerQueue, now: Instant) -> Vec<ReadyBatch> {
        broker.due.set(None);
        let Some(producer) = self.producer else { return Vec::new() };
        let mut batches = Vec::new();
        let mut request_bytes = 0;
        let waiting_count = broker.waiting.borrow().len();
        for _ in 0..waiting_count {
            let slot = broker.waiting.borrow()[0];
            let partition = self.topics.partition(slot);
            if let Some((batch, not_before)) = partition.queue.next_to_send(self.idempotent)
                && not_before.is_none_or(|time| time <= now)
            {
                request_bytes += batch.size_bytes();
                if request_bytes > self.config.max_request_bytes && !batches.is_empty() {
                    broker.due.set(Some(now));
                    break;
                }
                if batch.attempts == 0 {
                    partition.usual_batch_bytes = batch.size_bytes();
                }
                let (attempt, bytes) =
                    partition.queue.send(producer, self.config.compression, &mut self.scratch);
                batches.push(ReadyBatch {
                    slot,
                    partition: partition.name.clone(),
                    attempt,
                    bytes,
                });
            }
            partition.is_listed = false;
            broker.waiting.borrow_mut().pop_front();
            self.schedule(slot);
        }
        batches.sort_unstable_by_key(|ready| ready.slot);
        batches
    }

    /// Drops from a broker's queue the partitions whose batches have expired, so that its sender does not go
    /// on connecting for nothing.
    pub fn drop_expired(&mut self, broker: &BrokerQueue) {
        broker.due.set(None);
        for slot in broker.waiting.take() {
            self.topics.partition(slot).is_listed = false;
            self.schedule(slot);
        }
    }

    /// Takes in how an attempt went.
    pub fn complete(
        &mut self,
        (slot, attempt): (Slot, Attempt),
        result: Result<Option<i64>>,
        written_at: Option<Instant>,
        now: Instant,
    ) -> Option<Finished> {
        let queue = &mut self.topics.partition(slot).queue;
        let finished = queue.complete(attempt, result, written_at, &self.config, now);
        if let Some(spent_id) = queue.spent_producer_id.take() {
            self.producer.take_if(|producer| producer.id == spent_id);
            self.metadata_update.request();
        }
        self.schedule(slot);
        finished.map(|(batch, result)| self.finish(slot, batch, result))
    }

    /// Gives up the batches that are older than `delivery.timeout.ms`, and says when to look again.
    pub fn expire(&mut self, now: Instant, cause: Option<&Error>) -> (Vec<Finished>, Instant) {
        let limit = self.config.delivery_timeout();
        let mut expired = Vec::new();
        let mut next_check = now + limit.duration;
        for slot in self.topics.slots() {
            while let Some(oldest) = self.topics.partition(slot).queue.batches.front() {
                let deadline = oldest.created_at + limit.duration;
                if deadline > now {
                    next_check = next_check.min(deadline);
                    break;
                }
                let partition = self.topics.partition(slot);
                let mut batch = partition.queue.batches.pop_front().expect("it was just seen");
                let cause = batch.last_failure.take().or_else(|| cause.cloned());
                let failure = limit.exceeded(format_args!("delivery to {}", partition.name), cause);
                expired.push(self.finish(slot, batch, Err(failure)));
                self.schedule(slot);
            }
        }
        (expired, next_check)
    }

    fn finish(&mut self, slot: Slot, batch: Batch, result: Result<Option<i64>>) -> Finished {
        self.free_bytes += batch.reserved_bytes;
        Finished { partition: self.topics.partition(slot).name.clone(), batch, result }
    }

    /// One future for each unfinished batch.
    pub fn unfinished(&self) -> Vec<Delivery> {
        let batches = self.topics.partitions().flat_map(|partition| &partition.queue.batches);
        batches.map(|batch| batch.outcome.delivery(0)).collect()
    }

    pub fn needs_producer_id(&self) -> bool {
        self.producer.is_none()
    }

    pub fn set_producer_id(&mut self, producer: ProducerStamp) {
        self.producer = Some(producer);
        self.reschedule();
    }

    /// Points topics' partitions at their leaders, and gives the new broker queues, which need senders. A
    /// topic with no partitions is one that cannot be found at present.
    pub fn route<'a>(
        &mut self,
        topics: impl Iterator<Item = (&'a str, &'a [Option<Address>])>,
    ) -> Vec<Rc<BrokerQueue>> {
        let mut new_brokers = Vec::new();
        let mut any_moved = false;
        for (name, leaders) in topics {
            let brokers = leaders.iter().map(|leader| {
                let address = leader.as_ref()?;
                let broker = self.brokers.entry(address.clone()).or_insert_with(|| {
                    let broker = Rc::new(BrokerQueue::new(address.clone()));
                    new_brokers.push(broker.clone());
                    broker
                });
                Some(broker.clone())
            });
            any_moved |= self.topics.update(name, brokers.collect());
        }
        if any_moved {
            self.reschedule();
        }
        new_brokers
    }

    /// Lists every partition anew, and retires the broker queues that are left without any.
    fn reschedule(&mut self) {
        let mut unused = std::mem::take(&mut self.brokers);
        unused.values().for_each(|broker| broker.clear());
        for slot in self.topics.slots() {
            let partition = self.topics.partition(slot);
            partition.is_listed = false;
            self.brokers
                .extend(partition.broker.as_ref().and_then(|l| unused.remove_entry(&l.address)));
            self.schedule(slot);
        }
        unused.values().for_each(|broker| broker.retire());
    }

    pub fn retire_brokers(&mut self) {
        self.brokers.drain().for_each(|(_, broker)| broker.retire());
    }
}
