//! A stand-in for the shard, which drives the real [`Replica`]. It keeps the logs, carries fetches, and holds writes
//! until the replica acknowledges or fails them. It makes no decisions of its own.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use ringlog_metadata::{Image, IsrProposal, NO_LEADER, PartitionKey};
use ringlog_protocol::{BrokerEpoch, NodeId, Offset};
use ringlog_replica::{FetchOutcome, Millis, Replica, Truncation, proposal_without_log};

use super::checker::{ReplicaId, StateChecker};
use super::environment::{Environment, Plane};
use super::event::{Delivery, Event, FetchRequest, FetchResponse, FetchResult};
use super::log::{Entry, Log, NO_RECORD, Unreadable};
use crate::offsets::each;

/// This is small, so that catching up takes several fetches.
const RECORDS_PER_FETCH: i64 = 4;
/// The longest that a follower waits after an empty response, which stands in for a long poll.
const FETCH_WAIT_MS: Millis = 120;
const FETCH_TIMEOUT_MS: Millis = 200;
/// `replica.lag.time.max.ms`.
const LAG_MAX_MS: Millis = 800;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    One,
    All,
}

pub struct Shard {
    pub(super) node_id: NodeId,
    /// Which run of its process this is. An answer goes only to the run that asked.
    pub(super) run: u32,
    broker_epoch: BrokerEpoch,
    pub(super) image: Arc<Image>,
    pub partitions: BTreeMap<PartitionKey, LocalPartition>,
    /// For the controller.
    pub proposals: Vec<IsrProposal>,
}

pub struct LocalPartition {
    pub log: Log,
    pub replica: Replica,
    /// Writes with `acks=all`, each with its offset.
    waiting: VecDeque<(Offset, Entry)>,
    /// The checker has seen every record below this offset.
    audited_offset: Offset,
    fetches: u32,
    pub(super) next_fetch_at: Millis,
    /// Distinguishes this replica from those that had the log before it was reopened.
    pub(super) opening: u32,
}

impl Shard {
    pub fn open(
        (node_id, run): (NodeId, u32),
        mut logs: BTreeMap<PartitionKey, Log>,
        image: Arc<Image>,
        env: &mut Environment,
    ) -> Self {
        let (partitions, proposals) = (BTreeMap::new(), Vec::new());
        let mut shard =
            Self { node_id, run, broker_epoch: BrokerEpoch::NONE, image, partitions, proposals };
        shard.follow_image(&mut logs, env);
        shard
    }

    pub fn close(self, is_clean: bool) -> BTreeMap<PartitionKey, Log> {
        let close = |(key, LocalPartition { mut log, replica, .. })| {
            if is_clean {
                log.sync(replica.high_watermark());
            }
            (key, log)
        };
        self.partitions.into_iter().map(close).collect()
    }

    pub fn image(&self) -> &Image {
        &self.image
    }

    pub fn apply_image(&mut self, image: Arc<Image>, env: &mut Environment) {
        self.image = image;
        self.follow_image(&mut BTreeMap::new(), env);
    }

    fn follow_image(&mut self, found: &mut BTreeMap<PartitionKey, Log>, env: &mut Environment) {
        let (node_id, image) = (self.node_id, Arc::clone(&self.image));
        self.broker_epoch = image.broker(node_id).map_or(BrokerEpoch::NONE, |broker| broker.epoch);
        let mut before = std::mem::take(&mut self.partitions);
        for key in image.partitions_on(node_id) {
            let local = before.remove(&key).unwrap_or_else(|| {
                LocalPartition::new(key, node_id, found.remove(&key).unwrap_or_default(), env)
            });
            self.partitions.insert(key, local);
            self.assign(key, env);
        }
    }

    pub(super) fn assign(&mut self, key: PartitionKey, env: &mut Environment) {
        let local = self.partitions.get_mut(&key).expect("it is hosted");
        let LocalPartition { log, replica, .. } = local;
        let state = self.image.partition(key).expect("the image lists it");
        let (led_in, leader_epoch) =
            (replica.is_leader().then_some(replica.leader_epoch()), state.leader_epoch);
        replica.assign(state, log.log_view(), env.now);
        let skipped = log.end_offset()..replica.min_next_offset();
        if replica.is_leader() && !skipped.is_empty() {
            each(skipped.clone()).for_each(|_| log.append(Entry { id: NO_RECORD, leader_epoch }));
            replica.appended(skipped, env.now);
        }
        if replica.gives_up_holes() {
            log.forget_holes();
        }
        if replica.is_leader() && led_in != Some(leader_epoch) {
            log.begin_epoch(leader_epoch);
            env.checker.on_leader(local.replica_id(self.node_id, key), &local.log);
        }
        local.complete_writes(self.node_id, key, &mut env.checker);
    }

    /// Returns whether the record was appended.
    pub fn write(&mut self, key: PartitionKey, id: u32, acks: Acks, env: &mut Environment) -> bool {
        let Some(local) = self.partitions.get_mut(&key) else { return false };
        let LocalPartition { log, replica, waiting, .. } = local;
        if !replica.is_writable() || (acks == Acks::All && replica.check_replicable().is_err()) {
            return false;
        }
        let (offset, entry) =
            (log.end_offset(), Entry { id, leader_epoch: replica.leader_epoch() });
        env.trace_line(format_args!(
            "node {} appends {entry:?} at {offset} of {key:?}",
            self.node_id
        ));
        log.append(entry);
        replica.appended(offset..offset + 1, env.now);
        waiting.extend((acks == Acks::All).then_some((offset, entry)));
        local.complete_writes(self.node_id, key, &mut env.checker);
        true
    }

    pub fn tick(&mut self, env: &mut Environment) {
        let me = (self.node_id, self.run, self.broker_epoch);
        let mut repairing = Vec::new();
        for (&key, local) in &mut self.partitions {
            if !local.replica.is_idle(local.log.end_offset()) {
                let proposal = local.replica.propose(&self.image, local.log.log_view(), env.now);
                self.proposals.extend(proposal);
                local.complete_writes(self.node_id, key, &mut env.checker);
            }
            if env.now >= local.next_fetch_at {
                local.fetch(me, key, env);
                repairing.extend(local.replica.is_repairing().then_some(key));
            }
        }
        repairing.into_iter().for_each(|key| self.request_repair(key, env));
    }

    /// Proposes to leave the ISR, as a follower does when a write fails, and a leader when its log cannot be opened.
    pub fn request_isr_removal(&mut self, key: PartitionKey) {
        let state = self.image.partition(key).filter(|state| state.leader != NO_LEADER);
        self.proposals
            .extend(state.and_then(|state| proposal_without_log(key, self.node_id, state)));
    }

    /// Makes a waiting follower fetch at once, as an append ends a long poll.
    pub fn wake_fetch(&mut self, key: PartitionKey, env: &mut Environment) {
        if let Some(local) = self.partitions.get_mut(&key) {
            local.fetch((self.node_id, self.run, self.broker_epoch), key, env);
        }
    }

    pub fn serve(&mut self, fetch: FetchRequest, env: &mut Environment) {
        let FetchRequest { key, follower, run, broker_epoch, position, .. } = fetch;
        let Some(local) = self.partitions.get_mut(&key) else { return };
        let LocalPartition { log, replica, .. } = local;
        let fetched =
            replica.fetched_by((follower, broker_epoch), position, log.log_view(), env.now);
        if fetched == Ok(FetchOutcome::Records { is_in_sync: false }) {
            self.proposals.extend(replica.propose(&self.image, log.log_view(), env.now));
        }
        let result = match fetched {
            Ok(FetchOutcome::Records { .. }) => {
                let entries =
                    match log.read(position.end_offset..position.end_offset + RECORDS_PER_FETCH) {
                        Ok(entries) => entries,
                        Err(Unreadable) => {
                            local.complete_writes(self.node_id, key, &mut env.checker);
                            return self.reopen(key, env);
                        }
                    };
                let (high_watermark, start_offset) = (replica.high_watermark(), log.start_offset());
                FetchResult::Records { entries, high_watermark, start_offset }
            }
            Ok(FetchOutcome::Diverged(end)) => FetchResult::Diverged(end),
            Ok(FetchOutcome::OutOfRange) => {
                FetchResult::OutOfRange { start_offset: log.start_offset() }
            }
            // After an error, the follower simply fetches again.
            Err(_) => return,
        };
        local.complete_writes(self.node_id, key, &mut env.checker);
        let event = Event::FetchResponse(FetchResponse { to: fetch, result });
        env.send(Plane::Data, self.node_id, Delivery { node: follower, run: Some(run), event });
    }

    pub fn handle_fetch_response(
        &mut self,
        FetchResponse { to: fetch, result }: FetchResponse,
        env: &mut Environment,
    ) {
        let Some(local) = self.partitions.get_mut(&fetch.key) else { return };
        let LocalPartition { log, replica, opening, .. } = local;
        if *opening != fetch.opening || !replica.awaits_answer_to(fetch.position, log.log_view()) {
            return;
        }
        let truncation = match result {
            FetchResult::Records { entries, high_watermark, start_offset } => {
                entries.into_iter().for_each(|entry| log.append(entry));
                replica.copied(high_watermark, log.end_offset());
                // The leader's epochs prove nothing about records before the start of its log.
                let start_offset = start_offset.min(replica.high_watermark());
                log.forget_before(start_offset.max(log.start_offset()));
                None
            }
            FetchResult::Diverged(theirs) => Some(replica.diverged(theirs, log.log_view())),
            FetchResult::OutOfRange { start_offset } => Some(Truncation::Restart(start_offset)),
        };
        if let Some(truncation) = truncation
            .filter(|&truncation| replica.allows(truncation, Offset::NONE, log.log_view()))
        {
            env.trace_line(format_args!(
                "node {} repairs {:?}: {truncation:?}",
                self.node_id, fetch.key
            ));
            log.apply_truncation(truncation);
            replica.repaired(log.log_view());
        }
        local.complete_writes(self.node_id, fetch.key, &mut env.checker);
        if local.log.end_offset() != fetch.position.end_offset {
            local.fetch((self.node_id, self.run, self.broker_epoch), fetch.key, env);
        } else if fetch.number == local.fetches {
            local.next_fetch_at = env.now + env.random.i64(0..FETCH_WAIT_MS);
        }
    }
}

impl LocalPartition {
    fn new(key: PartitionKey, node_id: NodeId, log: Log, env: &mut Environment) -> Self {
        let replica = Replica::new(key, node_id, LAG_MAX_MS, log.stored_watermark());
        let (waiting, opening) = (VecDeque::new(), env.random.u32(..));
        Self {
            log,
            replica,
            waiting,
            audited_offset: Offset(0),
            fetches: 0,
            next_fetch_at: 0,
            opening,
        }
    }

    /// The log has been opened again, which fails the writes that waited.
    pub(super) fn replace_replica(&mut self, env: &mut Environment) {
        self.replica = self.replica.successor(self.log.log_view());
        self.waiting.clear();
        (self.opening, self.audited_offset) = (env.random.u32(..), Offset(0));
    }

    fn replica_id(&self, node: NodeId, key: PartitionKey) -> ReplicaId {
        ReplicaId { node, key, leader_epoch: self.replica.leader_epoch() }
    }

    fn fetch(&mut self, me: (NodeId, u32, BrokerEpoch), key: PartitionKey, env: &mut Environment) {
        let Some(leader) = self.replica.source() else { return };
        if self.replica.must_sync(self.log.log_view(), env.now) {
            self.log.sync(self.log.stored_watermark());
            self.replica.synced(env.now);
        }
        self.fetches += 1;
        self.next_fetch_at = env.now + FETCH_TIMEOUT_MS;
        let (follower, run, broker_epoch) = me;
        let (position, number) = (self.replica.position(self.log.log_view()), self.fetches);
        let event = Event::FetchRequest(FetchRequest {
            key,
            follower,
            run,
            broker_epoch,
            position,
            number,
            opening: self.opening,
        });
        env.send(Plane::Data, follower, Delivery { node: leader, run: None, event });
    }

    /// Completes the writes that have a result, and shows the checker everything that a client could now see.
    fn complete_writes(&mut self, node: NodeId, key: PartitionKey, checker: &mut StateChecker) {
        let (replica_id, high_watermark) =
            (self.replica_id(node, key), self.replica.high_watermark());
        let unaudited = self.audited_offset.max(self.log.start_offset())..high_watermark;
        checker.on_commit(replica_id, &self.log, unaudited);
        self.audited_offset = high_watermark;
        while let Some(&(offset, entry)) = self.waiting.front()
            && let Some(replication_result) = self.replica.replication_result(offset + 1)
        {
            self.waiting.pop_front();
            if replication_result.is_ok() {
                checker.on_acknowledgement(replica_id, offset, entry);
            }
        }
        if let Ok(offset) = self.replica.latest_offset() {
            checker.on_end_offset(replica_id, offset);
        }
    }
}
