//! No acknowledged record is lost, repeated or moved, whenever the broker dies.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;

use ringlog_protocol::batch::ProducerStamp;
use ringlog_protocol::messages::produce::ProduceRequest;

use crate::support::*;

const PARTITIONS: i32 = 3;
const IN_FLIGHT: usize = 5;

/// Producers that write flat out until they are told to finish.
struct Load {
    topic: Topic,
    address: SocketAddr,
    records_per_batch: usize,
    acknowledged_records: AtomicUsize,
    finishing: AtomicBool,
}

/// The base offsets that one producer was given, for each request and partition.
type BaseOffsets = Vec<Vec<i64>>;

impl Load {
    fn value(producer: ProducerStamp, sequence: usize) -> Vec<u8> {
        format!("{}:{sequence}", producer.id).into_bytes()
    }

    fn request(&self, producer: ProducerStamp, index: usize) -> ProduceRequest {
        let first = index * self.records_per_batch;
        let sequences = first..first + self.records_per_batch;
        let records: Vec<_> =
            sequences.map(|sequence| Record::of(Self::value(producer, sequence))).collect();
        let batch =
            idempotent_batch(ProducerStamp { base_sequence: first as i32, ..producer }, &records);
        self.topic.produce_request((0..PARTITIONS).map(|partition| (partition, batch.clone())))
    }

    /// Like a real client, it reconnects and sends again whatever was not acknowledged.
    fn run(&self, producer: ProducerStamp) -> BaseOffsets {
        let (mut acks, mut ever_sent) = (BaseOffsets::new(), 0);
        eventually("the producer is done", || {
            self.run_connection(producer, &mut acks, &mut ever_sent).is_ok()
        });
        acks
    }

    fn run_connection(
        &self,
        producer: ProducerStamp,
        acks: &mut BaseOffsets,
        ever_sent: &mut usize,
    ) -> io::Result<()> {
        let mut client = Connection::open(self.address)?;
        let mut in_flight = VecDeque::new();
        loop {
            let next = acks.len() + in_flight.len();
            if in_flight.len() < IN_FLIGHT && (next < *ever_sent || !self.finishing.load(Relaxed)) {
                *ever_sent = (next + 1).max(*ever_sent);
                in_flight.push_back(client.try_send(9, &self.request(producer, next))?);
                continue;
            }
            let Some(oldest) = in_flight.pop_front() else { return Ok(()) };
            let answers = produced(client.try_receive(oldest)?);
            assert!(answers.iter().all(|answer| answer.error_code.is_ok()), "{answers:?}");
            acks.push(answers.iter().map(|answer| answer.base_offset).collect());
            self.acknowledged_records.fetch_add(answers.len() * self.records_per_batch, Relaxed);
        }
    }

    /// Each acknowledged record is where its ack says, in order, and there is no other.
    fn verify(&self, client: &mut Connection, producers: &[(ProducerStamp, BaseOffsets)]) {
        for partition in 0..PARTITIONS {
            let stored = client.read_all(&self.topic, partition);
            assert!(offsets(&stored).into_iter().eq(0..stored.len() as i64));
            assert_eq!(stored.len(), self.acknowledged_records.load(Relaxed) / PARTITIONS as usize);
            for (producer, acks) in producers {
                let bases = acks.iter().map(|ack| ack[partition as usize] as usize);
                assert!(bases.clone().is_sorted());
                let records = bases.flat_map(|base| &stored[base..base + self.records_per_batch]);
                for (sequence, record) in records.enumerate() {
                    assert_eq!(record.value, Some(Self::value(*producer, sequence)));
                }
            }
        }
    }
}

struct Restarts {
    producers: usize,
    records_per_batch: usize,
    records_between_restarts: usize,
    restarts: usize,
    restart: fn(&mut Broker) -> Connection,
}

impl Restarts {
    fn run(self, mut broker: Broker, topic_settings: &[(&str, &str)]) {
        let mut client = broker.connect();
        let load = &Load {
            topic: client.create_topic("t", PARTITIONS, topic_settings),
            address: broker.address(),
            records_per_batch: self.records_per_batch,
            acknowledged_records: AtomicUsize::new(0),
            finishing: AtomicBool::new(false),
        };
        let stamps: Vec<_> = (0..self.producers).map(|_| client.init_producer()).collect();
        let producers: Vec<_> = thread::scope(|scope| {
            let finish = SetOnDrop(&load.finishing);
            let threads: Vec<_> =
                stamps.iter().map(|&stamp| scope.spawn(move || (stamp, load.run(stamp)))).collect();
            for restart in 0..=self.restarts {
                let goal = load.acknowledged_records.load(Relaxed) + self.records_between_restarts;
                eventually("more is acknowledged", || {
                    load.acknowledged_records.load(Relaxed) >= goal
                });
                if restart < self.restarts {
                    (self.restart)(&mut broker);
                }
            }
            drop(finish);
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        load.verify(&mut broker.crash(), &producers);
    }
}

#[test]
fn a_full_pipeline_survives_sigkill() {
    let scenario = Restarts {
        producers: 1,
        records_per_batch: 133,
        records_between_restarts: 30_000,
        restarts: 3,
        restart: Broker::crash,
    };
    scenario.run(Broker::start(), &[]);
}

#[test]
fn concurrent_producers_survive_sigkill_amid_rolls_and_checkpoints() {
    let broker = Broker::with(&[
        ("shards", "3"),
        ("log.flush.background.interval.ms", "5"),
        ("log.initial.task.delay.ms", "0"),
    ]);
    let scenario = Restarts {
        producers: 3,
        records_per_batch: 7,
        records_between_restarts: 2000,
        restarts: 8,
        restart: Broker::crash,
    };
    scenario.run(broker, &[("segment.bytes", "4096")]);
}

#[test]
fn cached_writes_survive_sigkill() {
    let scenario = Restarts {
        producers: 3,
        records_per_batch: 3,
        records_between_restarts: 5000,
        restarts: 3,
        restart: Broker::crash,
    };
    scenario.run(Broker::start(), &[("write.caching", "true"), ("segment.bytes", "40000")]);
}

#[test]
fn sigterm_under_load_is_clean_and_loses_nothing() {
    let scenario = Restarts {
        producers: 2,
        records_per_batch: 20,
        records_between_restarts: 3000,
        restarts: 3,
        restart: Broker::restart,
    };
    scenario.run(Broker::start(), &[("segment.bytes", "30000")]);
}
