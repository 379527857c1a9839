//! Producers, consumers, transactions and commits, which note every promise that they are given.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::thread::{self, Scope};
use std::time::Duration;

use fastrand::Rng;
use ringlog_protocol::ProducerEpoch;
use ringlog_protocol::batch::{BatchHeader, ProducerStamp};
use ringlog_protocol::messages::end_txn::EndTxnRequest;
use ringlog_protocol::messages::produce::ProduceRequest;

use super::promises::*;
use super::routes::{Leader, Routes, ask, succeeded};
use crate::support::*;

const MEGABYTE: usize = 1_000_000;
/// What a writer sends at most before a cut, so that a slow test does not fill the disk.
const USUAL_BYTES: usize = 6 * MEGABYTE;
/// Enough for a shard's journal files to grow to their full size, and to be used again.
const FLOOD_BYTES: usize = 100 * MEGABYTE;

/// Sends plain batches of one record, to some of a leader's partitions in each request.
#[derive(Clone, Copy)]
struct Writer {
    topic: &'static str,
    value_bytes: usize,
    in_flight: usize,
    max_pause_ms: u64,
    max_bytes: usize,
}

const TINY: Writer =
    Writer { topic: WIDE, value_bytes: 20, in_flight: 3, max_pause_ms: 2, max_bytes: USUAL_BYTES };
const MEDIUM: Writer = Writer { topic: BULK, value_bytes: 16_000, max_pause_ms: 10, ..TINY };
/// Still small enough for the journal.
const LARGE: Writer = Writer { value_bytes: 100_000, in_flight: 2, max_pause_ms: 20, ..MEDIUM };
const FLOOD: Writer =
    Writer { topic: FLOODED, max_pause_ms: 0, max_bytes: FLOOD_BYTES + USUAL_BYTES, ..LARGE };
const OPTIONAL_WRITERS: [Writer; 6] = [
    MEDIUM,
    LARGE,
    Writer { value_bytes: MEGABYTE, in_flight: 1, max_pause_ms: 30, ..MEDIUM },
    Writer { topic: BULK, ..TINY },
    Writer { topic: ROLLING, value_bytes: 2000, max_pause_ms: 10, ..TINY },
    Writer { topic: CACHED, value_bytes: 500, max_pause_ms: 10, ..TINY },
];

#[derive(Clone, Copy)]
enum Client {
    Writer(Writer),
    Reader(&'static str),
    Transactor(&'static str),
    Committer(&'static str),
}

/// The clients of one power cut.
pub struct Load<'a> {
    routes: &'a Routes,
    promises: &'a Mutex<Promises>,
    /// Each with how far it has come: a writer in bytes, and the others in steps.
    clients: Vec<(Client, AtomicUsize)>,
    /// Once this is set, no client begins another step.
    pub finishing: AtomicBool,
}

impl<'a> Load<'a> {
    pub fn new(
        routes: &'a Routes,
        promises: &'a Mutex<Promises>,
        floods: bool,
        rng: &mut Rng,
    ) -> Self {
        let optional = OPTIONAL_WRITERS.into_iter().filter(|_| rng.u8(..3) > 0);
        let writers = [TINY].into_iter().chain(floods.then_some(FLOOD)).chain(optional);
        let clients = (writers.map(Client::Writer))
            .chain(DURABLE_TOPICS.map(Client::Reader))
            .chain(PRODUCERS.map(Client::Transactor))
            .chain(GROUPS.map(Client::Committer));
        let clients = clients.map(|client| (client, AtomicUsize::new(0))).collect();
        Self { routes, promises, clients, finishing: AtomicBool::new(false) }
    }

    /// Returns once every client has been served, and any flood has been written.
    pub fn start<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>, rng: &mut Rng) {
        for (client, progress) in &self.clients {
            let mut rng = rng.fork();
            scope.spawn(move || {
                while self.serve(*client, progress, &mut rng).is_none() && self.goes_on() {
                    thread::sleep(Duration::from_millis(10));
                }
            });
        }
        for (client, progress) in &self.clients {
            let goal = match client {
                Client::Writer(writer) => writer.max_bytes - USUAL_BYTES,
                _ => 0,
            };
            eventually("every client is served", || progress.load(Relaxed) > goal);
        }
    }

    /// Waits until all of the tiny writer's leaders serve it, and it has sent some more.
    pub fn await_more(&self) {
        let (_, progress) = &self.clients[0];
        wait_for("every partition has a leader", || self.routes.leaders(TINY.topic));
        let goal = progress.load(Relaxed) + 100 * TINY.value_bytes;
        eventually("writing resumes", || progress.load(Relaxed) > goal);
    }

    fn goes_on(&self) -> bool {
        !self.finishing.load(Relaxed)
    }

    fn promises(&self) -> MutexGuard<'_, Promises> {
        self.promises.lock().unwrap()
    }

    /// Connects, and works until the client is done or a request fails.
    fn serve(&self, client: Client, progress: &AtomicUsize, rng: &mut Rng) -> Option<()> {
        match client {
            Client::Writer(writer) => self.write(writer, progress, rng),
            Client::Reader(topic) => self.read(topic, progress),
            Client::Transactor(name) => self.transact(name, progress, rng),
            Client::Committer(group) => self.commit(group, progress),
        }
    }

    fn write(&self, writer: Writer, bytes: &AtomicUsize, rng: &mut Rng) -> Option<()> {
        let mut leaders = self.routes.leaders(writer.topic)?;
        while self.goes_on() && bytes.load(Relaxed) < writer.max_bytes {
            let Leader { connection, topic, partitions } = rng.choice(&mut leaders)?;
            let mut in_flight = Vec::new();
            for _ in 0..writer.in_flight {
                rng.shuffle(partitions);
                let most = partitions.len().min(MEGABYTE / writer.value_bytes);
                let chosen = partitions[..rng.usize(1..=most)].iter();
                let batches: Vec<_> =
                    chosen.map(|&index| (index, unique_batch(writer.value_bytes))).collect();
                let sent: HashMap<_, _> = (batches.iter())
                    .map(|(index, batch)| (*index, Batch::of(BatchHeader::parse(batch).unwrap())))
                    .collect();
                in_flight
                    .push((connection.try_send(9, &topic.produce_request(batches)).ok()?, sent));
            }
            for (pending, sent) in in_flight {
                for answer in produced(connection.try_receive(pending).ok()?) {
                    succeeded(answer.error_code)?;
                    if DURABLE_TOPICS.contains(&writer.topic) {
                        let (place, batch) = ((writer.topic, answer.index), sent[&answer.index]);
                        self.promises().logs.insert(place, answer.base_offset, batch);
                    }
                    bytes.fetch_add(writer.value_bytes, Relaxed);
                }
            }
            thread::sleep(Duration::from_millis(rng.u64(..=writer.max_pause_ms)));
        }
        Some(())
    }

    /// Waits behind the last batch that any client knows of, to see the next before its writer does.
    fn read(&self, topic: &'static str, steps: &AtomicUsize) -> Option<()> {
        let mut leaders = self.routes.leaders(topic)?;
        while self.goes_on() {
            for leader in &mut leaders {
                let position = |index| self.promises().logs.end((topic, index));
                for (index, batches) in leader.fetch(position, 20)? {
                    self.promises().logs.extend((topic, index), &batches);
                }
            }
            steps.fetch_add(1, Relaxed);
        }
        Some(())
    }

    fn transact(&self, name: &str, steps: &AtomicUsize, rng: &mut Rng) -> Option<()> {
        let mut leaders = Vec::new();
        for topic in TRANSACTION_TOPICS {
            leaders.extend(self.routes.leaders(topic)?.into_iter().map(|leader| (topic, leader)));
        }
        let mut targets: Vec<_> = (leaders.iter().enumerate())
            .flat_map(|(at, (topic, led))| led.partitions.iter().map(move |&it| (at, (*topic, it))))
            .collect();
        let (mut coordinator, started) = self.routes.start_producer(name)?;
        let (mut producer_id, mut producer_epoch) = (started.producer_id, started.producer_epoch);
        while self.goes_on() {
            rng.shuffle(&mut targets);
            let chosen = &targets[..rng.usize(2..=4)];
            let number = {
                let places = chosen.iter().map(|&(_, place)| place).collect();
                let transactions = &mut self.promises().transactions;
                transactions.push(Transaction { places, outcome: Outcome::Absent });
                transactions.len() - 1
            };
            let epoch = ProducerEpoch(producer_epoch);
            let batch = transactional_batch(
                ProducerStamp { id: producer_id, epoch, base_sequence: 0 },
                &[Record::of(format!("{TRANSACTION_PREFIX}{number}"))],
            );
            for &(at, (_, index)) in chosen {
                let Leader { connection, topic, .. } = &mut leaders[at].1;
                let request = ProduceRequest {
                    transactional_id: Some(name.into()),
                    ..topic.produce_request([(index, batch.clone())])
                };
                succeeded(only(produced(ask(connection, &request)?)).error_code)?;
            }
            let committed = rng.u8(..5) > 0;
            let expect = |outcome| {
                if committed {
                    self.promises().transactions[number].outcome = outcome;
                }
            };
            let transactional_id = name.into();
            let request =
                EndTxnRequest { transactional_id, producer_id, producer_epoch, committed };
            expect(Outcome::Either);
            let ended = ask(&mut coordinator, &request)?;
            succeeded(ended.error_code)?;
            expect(Outcome::Whole);
            (producer_id, producer_epoch) = (ended.producer_id, ended.producer_epoch);
            steps.fetch_add(committed.into(), Relaxed);
        }
        Some(())
    }

    fn commit(&self, group: &'static str, steps: &AtomicUsize) -> Option<()> {
        let topic = self.routes.leaders(WIDE)?.pop()?.topic;
        let mut coordinator = self.routes.coordinator(GROUP_KEY, group)?;
        while self.goes_on() {
            let offset = self.promises().commits.get(group).map_or(0, |last| last + 1);
            let request = topic.commit_request(group, [partition_offset(0, offset)]);
            succeeded(only(only(ask(&mut coordinator, &request)?.topics).partitions).error_code)?;
            self.promises().commits.insert(group, offset);
            steps.fetch_add(1, Relaxed);
            thread::sleep(Duration::from_millis(1));
        }
        Some(())
    }
}

fn unique_batch(value_bytes: usize) -> Vec<u8> {
    static FILLING: LazyLock<Vec<u8>> = LazyLock::new(|| noise(0, MEGABYTE));
    static BATCHES: AtomicU64 = AtomicU64::new(0);
    batch(&[Record::keyed(BATCHES.fetch_add(1, Relaxed).to_string(), &FILLING[..value_bytes])])
}
