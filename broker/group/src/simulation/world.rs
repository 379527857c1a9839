//! Clients and a coordinator on a network that delays, repeats and loses messages, and the checks
//! that must hold whatever happens to them.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use ringlog_coordinator::RequestToken;
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::leave_group::MemberIdentity;

use super::client::{Client, GROUP, Request, Response, SESSION_TIMEOUT_MS, Style};
use super::host::{Bug, Host, commit_request};
use crate::context::{Caller, Reply};
use crate::state::Membership;
use crate::topics::{TopicIdPartition, Topics};

const SEATS: usize = 5;
const TICK_MS: i64 = 20;
const TOPIC_NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];

/// A place for one client at a time. Half of them have an instance id.
#[derive(Debug, Default)]
struct Seat {
    client: Option<Client>,
    /// Tells this occupant's responses from those to an earlier one.
    serial: u64,
    wire: Wire,
    /// Nothing moves for it until then.
    busy_until_ms: i64,
}

#[derive(Debug, Default)]
enum Wire {
    #[default]
    Idle,
    Outbound(Request),
    AtCoordinator,
    Inbound(Response),
}

/// Whose request a response is for. `None` is for the second copy of a repeated request.
type Address = Option<(usize, u64)>;

pub struct World {
    pub host: Host,
    styles: &'static [Style],
    seats: Vec<Seat>,
    has_faults: bool,
    serial: u64,
    /// Responses, and accepted commits, that wait for the next flush.
    held: Vec<(Address, Response)>,
    unflushed_commits: Vec<(TopicIdPartition, i64)>,
    tokens: BTreeMap<u64, Address>,
    /// Offsets rise with every commit that arrives, so a lower one means a lost one.
    acknowledged: BTreeMap<TopicIdPartition, i64>,
    topics_created: usize,
    /// The types that the group has had while it had members.
    pub types_seen: Vec<&'static str>,
}

impl World {
    pub fn new(seed: u64, styles: &'static [Style]) -> Self {
        let session_ms = SESSION_TIMEOUT_MS.to_string();
        let mut host = Host::new(
            seed,
            &[
                ("group.min.session.timeout.ms", "1"),
                ("group.initial.rebalance.delay.ms", ["0", "100"][seed as usize % 2]),
                ("group.consumer.min.session.timeout.ms", "1"),
                ("group.consumer.session.timeout.ms", &session_ms),
                ("group.consumer.min.heartbeat.interval.ms", "1"),
                ("group.consumer.heartbeat.interval.ms", "100"),
                ("group.consumer.assignors", ["uniform", "uniform", "range"][seed as usize % 3]),
            ],
        );
        host.set_topic("a", 5);
        host.set_topic("b", 3);
        Self {
            host,
            styles,
            seats: (0..SEATS).map(|_| Seat::default()).collect(),
            has_faults: true,
            serial: 0,
            held: Vec::new(),
            unflushed_commits: Vec::new(),
            tokens: BTreeMap::new(),
            acknowledged: BTreeMap::new(),
            topics_created: 2,
            types_seen: Vec::new(),
        }
    }

    pub fn run_with_faults(&mut self, duration_ms: i64) {
        self.has_faults = true;
        (0..duration_ms / TICK_MS).for_each(|_| self.tick());
    }

    /// Stops the faults, and checks that the group then settles and stays settled.
    pub fn settle(&mut self) {
        self.has_faults = false;
        let mut settled_ms = 0;
        for _ in 0..20_000 / TICK_MS {
            self.tick();
            settled_ms = if self.is_settled() { settled_ms + TICK_MS } else { 0 };
            if settled_ms > 2 * i64::from(SESSION_TIMEOUT_MS) {
                return self.check_offsets();
            }
        }
        self.host
            .coordinator
            .view(GROUP, |group| panic!("not settled: {:?}\n{group:?}", self.seats));
    }

    pub fn acknowledged_partitions(&self) -> usize {
        self.acknowledged.len()
    }

    fn fault(&mut self, one_in: u32) -> bool {
        self.has_faults && self.host.random.u32(..one_in) == 0
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn tick(&mut self) {
        self.host.pass(TICK_MS);
        self.check_owners();
        if self.fault(200) {
            self.change_topics();
        }
        for seat in 0..SEATS {
            self.disturb(seat);
            self.advance(seat);
        }
        if self.fault(150) {
            self.crash();
        } else if !self.fault(3) {
            self.flush();
        }
    }

    fn change_topics(&mut self) {
        let name = TOPIC_NAMES[self.host.random.usize(..self.topics_created)];
        if self.topics_created < TOPIC_NAMES.len() && self.fault(2) {
            self.host.set_topic(TOPIC_NAMES[self.topics_created], 4);
            self.topics_created += 1;
        } else if name != "a" && self.fault(3) {
            self.host.delete_topic(name);
        } else if let Some(count) =
            self.host.catalog.by_name(name).map(|topic| topic.partition_count)
        {
            self.host.set_topic(name, count + 1);
        }
    }

    /// Starts, stalls, stops or kills a seat's client.
    fn disturb(&mut self, seat: usize) {
        if self.seats[seat].client.is_none() {
            if self.fault(30) {
                self.start_client(seat);
            }
        } else if self.fault(200) {
            self.seats[seat].busy_until_ms =
                self.host.now.steady.0 + self.host.random.i64(200..3000);
        } else if self.fault(200) {
            let farewell = self.seats[seat].client.as_mut().and_then(Client::farewell);
            if let Some(request) = farewell.filter(|_| self.fault(2)) {
                self.handle(seat, None, request);
            }
            let gone = self.seats[seat].client.take().expect("it was there");
            if self.fault(2) {
                self.start_client(seat).assigned_for = gone.assigned_for;
            }
        }
    }

    fn start_client(&mut self, seat: usize) -> &mut Client {
        let serial = self.next_serial();
        let random = &mut self.host.random;
        let style = *random.choice(self.styles).expect("there are styles");
        let wants_all = random.bool();
        let topics = TOPIC_NAMES.iter().filter(|&&name| wants_all || name == "a" || random.bool());
        let instance_id = (seat % 2 == 1).then(|| format!("instance-{seat}"));
        let client =
            Client::new(style, instance_id, topics.map(|&name| name.to_owned()).collect(), serial);
        self.seats[seat] = Seat { serial, ..Seat::default() };
        self.seats[seat].client.insert(client)
    }

    /// Moves a seat's message one stage on.
    fn advance(&mut self, index: usize) {
        let (now_ms, is_lost, is_repeated) =
            (self.host.now.steady.0, self.fault(40), self.fault(15));
        let (seat, Host { random, catalog, .. }) = (&mut self.seats[index], &mut self.host);
        let Some(client) = seat.client.as_mut().filter(|_| seat.busy_until_ms <= now_ms) else {
            return;
        };
        seat.busy_until_ms = now_ms + random.i64(0..3 * TICK_MS);
        match mem::replace(&mut seat.wire, Wire::AtCoordinator) {
            Wire::Idle => {
                let commits = client.is_reading() && random.u8(..3) == 0;
                let commit =
                    random.choice(&client.owned).filter(|_| commits).copied().map(Request::Commit);
                seat.wire = Wire::Outbound(commit.unwrap_or_else(|| client.next_request(catalog)));
            }
            Wire::Outbound(_) if is_lost => seat.wire = Wire::Inbound(Response::Lost),
            Wire::Outbound(request) => {
                let address = Some((index, seat.serial));
                self.handle(index, address, request.clone());
                // A join without an id would make a second member, which no retry does at once.
                if is_repeated
                    && !matches!(&request, Request::Join(join) if join.member_id.is_empty())
                {
                    self.handle(index, None, request);
                }
            }
            Wire::AtCoordinator => {}
            Wire::Inbound(response) => {
                client.receive(if is_lost { Response::Lost } else { response }, catalog);
                seat.wire = Wire::Idle;
                self.check_owners();
            }
        }
    }

    fn handle(&mut self, seat: usize, address: Address, request: Request) {
        let serial = self.next_serial();
        let client = self.seats[seat].client.as_ref().expect("it sent the request");
        let caller = |version| Caller {
            client_id: "client",
            client_host: "/127.0.0.1",
            version,
            requester: None,
        };
        let Host { coordinator, now, bug, .. } = &mut self.host;
        let response = match request {
            Request::Join(request) => {
                coordinator.join(*now, caller(9), RequestToken(serial), request);
                None
            }
            Request::Sync(request) => {
                coordinator.sync(*now, RequestToken(serial), request);
                None
            }
            Request::Heartbeat(request) => Some(Response::Heartbeat(
                coordinator.heartbeat(*now, &request).err().unwrap_or_default(),
            )),
            Request::Leave => {
                let member =
                    MemberIdentity { member_id: client.member_id.clone(), ..Default::default() };
                coordinator.leave(*now, GROUP, vec![member]).unwrap();
                Some(Response::Ignored)
            }
            Request::ConsumerHeartbeat(mut request) => {
                let response = coordinator.consumer_heartbeat(*now, caller(1), request.clone());
                if *bug == Some(Bug::EarlyHandover) && request.member_epoch > 0 {
                    request.topic_partitions = Some(Vec::new());
                    coordinator.consumer_heartbeat(*now, caller(1), request);
                }
                Some(Response::ConsumerHeartbeat(response))
            }
            Request::Commit(partition) => {
                self.commit(seat, partition, serial as i64);
                Some(Response::Ignored)
            }
        };
        match response {
            Some(response) => self.held.push((address, response)),
            None => drop(self.tokens.insert(serial, address)),
        }
        self.check_owners();
    }

    fn commit(&mut self, seat: usize, partition: TopicIdPartition, offset: i64) {
        let Some(topic) = self.host.catalog.by_id(partition.topic_id) else { return };
        let client = self.seats[seat].client.as_ref().expect("it sent the request");
        let mut request = commit_request(GROUP, topic.name, partition.index, offset);
        request.member_id = client.member_id.clone();
        request.group_instance_id = client.instance_id.clone();
        request.generation_id_or_member_epoch = client.epoch;
        if self.host.commit(request) == ErrorCode::NONE {
            self.unflushed_commits.push((partition, offset));
            if self.host.bug == Some(Bug::EarlyAcknowledgement) {
                self.acknowledged.insert(partition, offset);
            }
            let mut rivals = self.clients().filter(|other| other.member_id != client.member_id);
            let rival = rivals.find(|other| !other.is_deposed && other.owned.contains(&partition));
            assert!(rival.is_none(), "{client:?} committed a partition of {rival:?}");
        }
    }

    fn flush(&mut self) {
        for (RequestToken(serial), reply) in self.host.flush() {
            let address = self.tokens.remove(&serial).expect("a token is answered once");
            self.held.push(match reply {
                Reply::Join(response) => (address, Response::Join(response)),
                Reply::Sync(response) => (address, Response::Sync(response)),
            });
        }
        self.acknowledged.extend(self.unflushed_commits.drain(..));
        for (address, response) in self.held.drain(..) {
            if let Some((seat, _)) =
                address.filter(|&(seat, serial)| self.seats[seat].serial == serial)
            {
                self.seats[seat].wire = Wire::Inbound(response);
            }
        }
    }

    /// Restarts the coordinator, just before or just after a write, and perhaps after compaction.
    fn crash(&mut self) {
        let describe = |host: &Host| {
            let group = Some(host.coordinator.describe_consumer(GROUP));
            (group.filter(|group| group.error_code.is_ok()), host.offsets(GROUP))
        };
        let stored = self.fault(2).then(|| {
            self.host.flush();
            describe(&self.host)
        });
        let (length, keeps_deletions) =
            (self.host.random.usize(..=self.host.log.len()), self.fault(2));
        self.host.compact(length, keeps_deletions);
        self.host.restart();
        if let Some(stored) = stored {
            assert_eq!(describe(&self.host), stored, "replay gives the state that was live");
        }
        self.check_offsets();

        self.held.clear();
        self.tokens.clear();
        self.unflushed_commits.clear();
        let waiting = self.seats.iter_mut().filter(|seat| matches!(seat.wire, Wire::AtCoordinator));
        waiting.for_each(|seat| seat.wire = Wire::Inbound(Response::Lost));
    }

    fn clients(&self) -> impl Iterator<Item = &Client> {
        self.seats.iter().filter_map(|seat| seat.client.as_ref())
    }

    /// No two members that the group counts on read the same partition at the same time. That is
    /// more than one owner per generation, and also holds across generations and migrations.
    fn check_owners(&mut self) {
        self.host.coordinator.view(GROUP, |group| {
            for client in self.seats.iter_mut().filter_map(|seat| seat.client.as_mut()) {
                client.is_deposed |= match &group.membership {
                    Membership::Consumer(group) => !group.members().contains_key(&client.member_id),
                    Membership::Classic(group) => {
                        // A rebalance does not wait for ever for a static member, yet keeps it.
                        let was_skipped = client.instance_id.is_some()
                            && group.is_stable()
                            && client.epoch != group.generation;
                        was_skipped || group.members.get(&client.member_id).is_none()
                    }
                };
            }
            let kind = if matches!(group.membership, Membership::Classic(_)) {
                "classic"
            } else {
                "consumer"
            };
            if group.has_members() && self.types_seen.last() != Some(&kind) {
                self.types_seen.push(kind);
            }
        });
        let mut owners = BTreeMap::new();
        for client in self.clients().filter(|client| !client.is_deposed) {
            for partition in
                client.owned.iter().filter(|held| self.host.catalog.by_id(held.topic_id).is_some())
            {
                if let Some(other) = owners.insert(partition, client) {
                    panic!("{partition:?} has two owners: {client:?} and {other:?}");
                }
            }
        }
    }

    fn check_offsets(&self) {
        let offsets = self.host.offsets(GROUP);
        for (partition, acknowledged) in &self.acknowledged {
            let Some(topic) = self.host.catalog.by_id(partition.topic_id) else { continue };
            let stored = offsets.get(&(topic.name.to_owned(), partition.index));
            assert!(
                stored >= Some(acknowledged),
                "a commit is lost: on {partition:?}, {acknowledged} became {stored:?}"
            );
        }
    }

    /// Whether the group has just the running clients, and they read all that they subscribe to.
    fn is_settled(&self) -> bool {
        let catalog = &self.host.catalog;
        let topics_of = |client: &Client| -> Vec<_> {
            client.topics.iter().filter_map(|name| catalog.by_name(name)).collect()
        };
        let wanted: BTreeSet<_> = (self.clients().flat_map(topics_of))
            .flat_map(|topic| {
                (0..topic.partition_count)
                    .map(move |index| TopicIdPartition { topic_id: topic.id, index })
            })
            .collect();
        let is_content = |client: &Client| {
            let topics = topics_of(client);
            let is_wanted =
                |held: &TopicIdPartition| topics.iter().any(|topic| topic.id == held.topic_id);
            client.is_reading() && client.owned.iter().all(is_wanted)
        };
        let (state, count) = self.host.coordinator.view(GROUP, |group| match &group.membership {
            Membership::Classic(group) => (group.state_name(), group.members.len()),
            Membership::Consumer(group) => (group.state_name(), group.members().len()),
        });
        let mut owned: Vec<_> = self.clients().flat_map(|client| &client.owned).collect();
        owned.sort();
        state == if count == 0 { "Empty" } else { "Stable" }
            && count == self.clients().count()
            && self.clients().all(is_content)
            && wanted.iter().eq(owned)
    }
}
