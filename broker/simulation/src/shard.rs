//! What a shard does around the real [`Replica`]: it keeps logs, carries fetches, and holds writes
//! until they have a verdict. It decides nothing.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use ringlog_metadata::{Image, IsrProposal, NO_LEADER, PartitionKey};
use ringlog_protocol::{BrokerEpoch, NodeId, Offset};
use ringlog_replica::{FetchOutcome, Millis, Replica, Truncation, proposal_without_log};

use super::event::{Answer, Delivery, Event, Fetch, News};
use super::ledger::{Ledger, Witness};
use super::log::{Entry, Log, NO_RECORD, Unreadable};
use super::surroundings::{Plane, Surroundings};
use crate::offsets::each;

/// Few, so that catching up takes several fetches.
const RECORDS_PER_FETCH: i64 = 4;
/// The longest that a follower rests after an answer without news, which stands for a long poll.
const FETCH_REST_MS: Millis = 120;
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
    pub partitions: BTreeMap<PartitionKey, Hosted>,
    /// For the controller.
    pub proposals: Vec<IsrProposal>,
}

pub struct Hosted {
    pub log: Log,
    pub replica: Replica,
    /// Writes with `acks=all`, each with its offset.
    waiting: VecDeque<(Offset, Entry)>,
    /// The ledger has seen all below it.
    audited_offset: Offset,
    fetches: u32,
    pub(super) next_fetch_at: Millis,
    /// Tells the replica from those that had the log before.
    pub(super) opening: u32,
}

impl Shard {
    pub fn open(
        (node_id, run): (NodeId, u32),
        mut logs: BTreeMap<PartitionKey, Log>,
        image: Arc<Image>,
        around: &mut Surroundings,
    ) -> Self {
        let (partitions, proposals) = (BTreeMap::new(), Vec::new());
        let mut shard =
            Self { node_id, run, broker_epoch: BrokerEpoch::NONE, image, partitions, proposals };
        shard.follow_image(&mut logs, around);
        shard
    }

    pub fn close(self, is_clean: bool) -> BTreeMap<PartitionKey, Log> {
        let close = |(key, Hosted { mut log, replica, .. })| {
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

    pub fn adopt(&mut self, image: Arc<Image>, around: &mut Surroundings) {
        self.image = image;
        self.follow_image(&mut BTreeMap::new(), around);
    }

    fn follow_image(&mut self, found: &mut BTreeMap<PartitionKey, Log>, around: &mut Surroundings) {
        let (node_id, image) = (self.node_id, Arc::clone(&self.image));
        self.broker_epoch = image.broker(node_id).map_or(BrokerEpoch::NONE, |broker| broker.epoch);
        let mut before = std::mem::take(&mut self.partitions);
        for key in image.partitions_on(node_id) {
            let hosted = before.remove(&key).unwrap_or_else(|| {
                Hosted::new(key, node_id, found.remove(&key).unwrap_or_default(), around)
            });
            self.partitions.insert(key, hosted);
            self.assign(key, around);
        }
    }

    pub(super) fn assign(&mut self, key: PartitionKey, around: &mut Surroundings) {
        let hosted = self.partitions.get_mut(&key).expect("it is hosted");
        let Hosted { log, replica, .. } = hosted;
        let state = self.image.partition(key).expect("the image lists it");
        let (led_in, leader_epoch) =
            (replica.is_leader().then_some(replica.leader_epoch()), state.leader_epoch);
        replica.assign(state, log.log_view(), around.now);
        let skipped = log.end_offset()..replica.floor();
        if replica.is_leader() && !skipped.is_empty() {
            each(skipped.clone()).for_each(|_| log.append(Entry { id: NO_RECORD, leader_epoch }));
            replica.appended(skipped, around.now);
        }
        if replica.gives_up_holes() {
            log.forget_holes();
        }
        if replica.is_leader() && led_in != Some(leader_epoch) {
            log.begin_epoch(leader_epoch);
            around.ledger.leads(hosted.witness(self.node_id, key), &hosted.log);
        }
        hosted.settle(self.node_id, key, &mut around.ledger);
    }

    /// Returns whether the record was appended.
    pub fn write(
        &mut self,
        key: PartitionKey,
        id: u32,
        acks: Acks,
        around: &mut Surroundings,
    ) -> bool {
        let Some(hosted) = self.partitions.get_mut(&key) else { return false };
        let Hosted { log, replica, waiting, .. } = hosted;
        if !replica.is_writable() || (acks == Acks::All && replica.check_replicable().is_err()) {
            return false;
        }
        let (offset, entry) =
            (log.end_offset(), Entry { id, leader_epoch: replica.leader_epoch() });
        around.note(format_args!("node {} appends {entry:?} at {offset} of {key:?}", self.node_id));
        log.append(entry);
        replica.appended(offset..offset + 1, around.now);
        waiting.extend((acks == Acks::All).then_some((offset, entry)));
        hosted.settle(self.node_id, key, &mut around.ledger);
        true
    }

    pub fn tick(&mut self, around: &mut Surroundings) {
        let me = (self.node_id, self.run, self.broker_epoch);
        let mut mending = Vec::new();
        for (&key, hosted) in &mut self.partitions {
            if !hosted.replica.is_settled(hosted.log.end_offset()) {
                let proposal =
                    hosted.replica.propose(&self.image, hosted.log.log_view(), around.now);
                self.proposals.extend(proposal);
                hosted.settle(self.node_id, key, &mut around.ledger);
            }
            if around.now >= hosted.next_fetch_at {
                hosted.fetch(me, key, around);
                mending.extend(hosted.replica.is_repairing().then_some(key));
            }
        }
        mending.into_iter().for_each(|key| self.plead(key, around));
    }

    /// What a follower does when its log fails a write, and a leader when its log cannot be opened.
    pub fn withdraw(&mut self, key: PartitionKey) {
        let state = self.image.partition(key).filter(|state| state.leader != NO_LEADER);
        self.proposals
            .extend(state.and_then(|state| proposal_without_log(key, self.node_id, state)));
    }

    /// Cuts a follower's rest short, as an append ends a long poll.
    pub fn rouse(&mut self, key: PartitionKey, around: &mut Surroundings) {
        if let Some(hosted) = self.partitions.get_mut(&key) {
            hosted.fetch((self.node_id, self.run, self.broker_epoch), key, around);
        }
    }

    pub fn serve(&mut self, fetch: Fetch, around: &mut Surroundings) {
        let Fetch { key, follower, run, broker_epoch, position, .. } = fetch;
        let Some(hosted) = self.partitions.get_mut(&key) else { return };
        let Hosted { log, replica, .. } = hosted;
        let fetched =
            replica.fetched_by((follower, broker_epoch), position, log.log_view(), around.now);
        if fetched == Ok(FetchOutcome::Records { is_in_sync: false }) {
            self.proposals.extend(replica.propose(&self.image, log.log_view(), around.now));
        }
        let news = match fetched {
            Ok(FetchOutcome::Records { .. }) => {
                let entries =
                    match log.read(position.end_offset..position.end_offset + RECORDS_PER_FETCH) {
                        Ok(entries) => entries,
                        Err(Unreadable) => {
                            hosted.settle(self.node_id, key, &mut around.ledger);
                            return self.reopen(key, around);
                        }
                    };
                let (high_watermark, start_offset) = (replica.high_watermark(), log.start_offset());
                News::Records { entries, high_watermark, start_offset }
            }
            Ok(FetchOutcome::Diverged(end)) => News::Diverged(end),
            Ok(FetchOutcome::OutOfRange) => News::OutOfRange { start_offset: log.start_offset() },
            // All that a follower does about a refusal is to try again.
            Err(_) => return,
        };
        hosted.settle(self.node_id, key, &mut around.ledger);
        let event = Event::Answer(Answer { to: fetch, news });
        around.send(Plane::Data, self.node_id, Delivery { node: follower, run: Some(run), event });
    }

    pub fn take_answer(&mut self, Answer { to: fetch, news }: Answer, around: &mut Surroundings) {
        let Some(hosted) = self.partitions.get_mut(&fetch.key) else { return };
        let Hosted { log, replica, opening, .. } = hosted;
        if *opening != fetch.opening || !replica.awaits_answer_to(fetch.position, log.log_view()) {
            return;
        }
        let repair = match news {
            News::Records { entries, high_watermark, start_offset } => {
                entries.into_iter().for_each(|entry| log.append(entry));
                replica.copied(high_watermark, log.end_offset());
                // The leader's epochs cannot vouch for anything before the start of its log.
                let start_offset = start_offset.min(replica.high_watermark());
                log.forget_before(start_offset.max(log.start_offset()));
                None
            }
            News::Diverged(theirs) => Some(replica.diverged(theirs, log.log_view())),
            News::OutOfRange { start_offset } => Some(Truncation::Restart(start_offset)),
        };
        if let Some(repair) =
            repair.filter(|&repair| replica.allows(repair, Offset::NONE, log.log_view()))
        {
            around.note(format_args!("node {} repairs {:?}: {repair:?}", self.node_id, fetch.key));
            log.repair(repair);
            replica.repaired(log.log_view());
        }
        hosted.settle(self.node_id, fetch.key, &mut around.ledger);
        if hosted.log.end_offset() != fetch.position.end_offset {
            hosted.fetch((self.node_id, self.run, self.broker_epoch), fetch.key, around);
        } else if fetch.number == hosted.fetches {
            hosted.next_fetch_at = around.now + around.random.i64(0..FETCH_REST_MS);
        }
    }
}

impl Hosted {
    fn new(key: PartitionKey, node_id: NodeId, log: Log, around: &mut Surroundings) -> Self {
        let replica = Replica::new(key, node_id, LAG_MAX_MS, log.stored_watermark());
        let (waiting, opening) = (VecDeque::new(), around.random.u32(..));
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
    pub(super) fn replace_replica(&mut self, around: &mut Surroundings) {
        self.replica = self.replica.successor(self.log.log_view());
        self.waiting.clear();
        (self.opening, self.audited_offset) = (around.random.u32(..), Offset(0));
    }

    fn witness(&self, node: NodeId, key: PartitionKey) -> Witness {
        Witness { node, key, leader_epoch: self.replica.leader_epoch() }
    }

    fn fetch(
        &mut self,
        me: (NodeId, u32, BrokerEpoch),
        key: PartitionKey,
        around: &mut Surroundings,
    ) {
        let Some(leader) = self.replica.source() else { return };
        if self.replica.must_sync(self.log.log_view(), around.now) {
            self.log.sync(self.log.stored_watermark());
            self.replica.synced(around.now);
        }
        self.fetches += 1;
        self.next_fetch_at = around.now + FETCH_TIMEOUT_MS;
        let (follower, run, broker_epoch) = me;
        let (position, number) = (self.replica.position(self.log.log_view()), self.fetches);
        let event = Event::Fetch(Fetch {
            key,
            follower,
            run,
            broker_epoch,
            position,
            number,
            opening: self.opening,
        });
        around.send(Plane::Data, follower, Delivery { node: leader, run: None, event });
    }

    /// Answers the writes that have a verdict, and shows the ledger all that a client could now see.
    fn settle(&mut self, node: NodeId, key: PartitionKey, ledger: &mut Ledger) {
        let (witness, high_watermark) = (self.witness(node, key), self.replica.high_watermark());
        let unaudited = self.audited_offset.max(self.log.start_offset())..high_watermark;
        ledger.passed(witness, &self.log, unaudited);
        self.audited_offset = high_watermark;
        while let Some(&(offset, entry)) = self.waiting.front()
            && let Some(verdict) = self.replica.verdict(offset + 1)
        {
            self.waiting.pop_front();
            if verdict.is_ok() {
                ledger.acknowledges(witness, offset, entry);
            }
        }
        if let Ok(offset) = self.replica.latest_offset() {
            ledger.tells_end(witness, offset);
        }
    }
}
