//! Tests of single steps of a leader, node 1, whose followers are nodes 2 and 3. The simulation tests whole clusters
//! under faults.

use ringlog_protocol::messages::losses::FetchMissingRequest;
use ringlog_protocol::{BrokerEpoch, LeaderEpoch, NodeId, Offset};
use ringlog_storage::{EpochEnd, Epochs};
use uuid::Uuid;

use super::*;

const LAG_MAX_MS: Millis = 1000;
const EPOCH: i32 = 4;
const KEY: PartitionKey = PartitionKey { topic_id: Uuid::nil(), index: 0 };

struct Leader {
    replica: Replica,
    state: PartitionState,
    epochs: Epochs,
    end_offset: Offset,
    now: Millis,
}

impl Leader {
    /// It has just taken over, with ten records of epoch 2 of which it knows five to be committed.
    fn new() -> Self {
        let replicas = NodeId::from_wire(&[1, 2, 3]);
        let state = PartitionState {
            leader: NodeId(1),
            leader_epoch: LeaderEpoch(EPOCH),
            min_isr: 2,
            isr: replicas.clone(),
            replicas,
            ..Default::default()
        };
        let (mut replica, mut epochs) =
            (Replica::new(KEY, NodeId(1), LAG_MAX_MS, Offset(5)), Epochs::default());
        replica.assign(&state, LogView::whole(Offset(10), &Epochs::default()), 0);
        epochs.begin(LeaderEpoch(2), Offset(0));
        epochs.begin(LeaderEpoch(EPOCH), Offset(10));
        Self { replica, state, epochs, end_offset: Offset(10), now: 0 }
    }

    fn change(&mut self, change: impl FnOnce(&mut PartitionState)) {
        change(&mut self.state);
        self.state.partition_epoch += 1;
        self.replica.assign(&self.state, LogView::whole(self.end_offset, &self.epochs), self.now);
    }

    fn append(&mut self) {
        self.replica.appended(self.end_offset..self.end_offset + 1, self.now);
        self.end_offset += 1;
    }

    fn fetch_with(
        &mut self,
        node_id: i32,
        position: FetchPosition,
    ) -> Result<FetchOutcome, ReplicaError> {
        let log = LogView::whole(self.end_offset, &self.epochs);
        self.replica.fetched_by((NodeId(node_id), BrokerEpoch(0)), position, log, self.now)
    }

    fn fetch(&mut self, node_id: i32, end_offset: i64) {
        let last_epoch = self.epochs.at(Offset(end_offset - 1));
        let position = FetchPosition {
            leader_epoch: LeaderEpoch(EPOCH),
            start_offset: Offset(0),
            end_offset: Offset(end_offset),
            last_epoch,
        };
        self.fetch_with(node_id, position).unwrap();
    }

    /// The ISR that it asks for, with no broker eligible to join.
    fn propose(&mut self) -> Option<Vec<i32>> {
        let config =
            ringlog_config::Config::from_settings([("listeners", "PLAINTEXT://127.0.0.1:0")]);
        let image = Image::empty(config.unwrap().broker);
        let log = LogView::whole(self.end_offset, &self.epochs);
        let proposal = self.replica.propose(&image, log, self.now)?;
        Some(proposal.isr.iter().map(|member| member.node_id.0).collect())
    }
}

#[test]
fn a_new_leader_has_no_end_offset_until_its_slowest_follower_has_all_that_it_inherited() {
    let mut leader = Leader::new();
    leader.fetch(2, 10);
    leader.fetch(3, 8);
    assert_eq!(leader.replica.high_watermark(), Offset(8));
    assert_eq!(leader.replica.latest_offset(), Err(ReplicaError::OffsetNotAvailable));
    leader.fetch(3, 10);
    assert_eq!(leader.replica.latest_offset(), Ok(Offset(10)));
}

#[test]
fn a_diverged_follower_is_told_where_and_does_not_count() {
    let mut leader = Leader::new();
    leader.fetch(2, 10);
    let position = FetchPosition {
        leader_epoch: LeaderEpoch(EPOCH),
        start_offset: Offset(0),
        end_offset: Offset(10),
        last_epoch: LeaderEpoch(3),
    };
    let shared = EpochEnd { epoch: LeaderEpoch(2), end_offset: Offset(10) };
    assert_eq!(leader.fetch_with(3, position), Ok(FetchOutcome::Diverged(shared)));
    assert_eq!(leader.replica.high_watermark(), Offset(5));

    let mut epochs = Epochs::default();
    epochs.begin(LeaderEpoch(2), Offset(0));
    epochs.begin(LeaderEpoch(3), Offset(7));
    let log = LogView::whole(Offset(10), &epochs);
    assert_eq!(
        Replica::new(KEY, NodeId(3), LAG_MAX_MS, Offset(5)).diverged(shared, log),
        Truncation::Truncate(Offset(7))
    );
}

#[test]
fn lag_counts_from_the_first_record_that_a_follower_lacks() {
    let mut leader = Leader::new();
    leader.fetch(2, 10);
    leader.fetch(3, 10);
    assert!(leader.replica.is_idle(Offset(10)));
    leader.now += 100 * LAG_MAX_MS;
    leader.append();
    leader.fetch(2, 11);
    leader.now += LAG_MAX_MS;
    assert_eq!(leader.propose(), None);
    leader.now += 1;
    assert_eq!(leader.propose(), Some(vec![1, 2]));

    assert_eq!(leader.replica.replication_result(Offset(11)), None, "until the controller agrees");
    assert_eq!(leader.propose(), None);
    leader.now += PROPOSAL_RETRY_MS;
    assert_eq!(leader.propose(), Some(vec![1, 2]));
    leader.change(|state| state.isr = vec![NodeId(1), NodeId(2)]);
    assert_eq!(leader.replica.replication_result(Offset(11)), Some(Ok(())));
}

#[test]
fn a_follower_that_is_always_one_fetch_behind_stays_in_sync() {
    let mut leader = Leader::new();
    for _ in 0..10 {
        leader.append();
        leader.fetch(2, leader.end_offset.0 - 1);
        leader.fetch(3, leader.end_offset.0 - 1);
        leader.now += LAG_MAX_MS / 3;
        assert_eq!(leader.propose(), None);
    }
}

#[test]
fn a_waiting_write_fails_below_the_minimum_and_when_leadership_goes() {
    let mut leader = Leader::new();
    leader.append();
    leader.change(|state| state.isr = vec![NodeId(1)]);
    let too_few = ReplicaError::TooFewInSync { in_sync: 1, required: 2 };
    assert_eq!(leader.replica.replication_result(Offset(11)), Some(Err(too_few)));
    assert_eq!(leader.replica.high_watermark(), Offset(5));

    leader.change(|state| (state.leader, state.leader_epoch) = (NodeId(2), LeaderEpoch(EPOCH + 1)));
    leader.replica.copied(Offset(11), Offset(11));
    assert_eq!(leader.replica.replication_result(Offset(11)), Some(Err(ReplicaError::NotLeader)));
}

#[test]
fn a_leader_resigns_only_if_another_replica_is_in_sync() {
    let mut leader = Leader::new();
    leader.change(|state| state.isr = vec![NodeId(1)]);
    leader.replica.resign();
    assert_eq!(leader.propose(), None);

    let mut leader = Leader::new();
    leader.replica.resign();
    assert_eq!(leader.propose(), Some(vec![2, 3]));
}

/// Offsets 6 and 7, between records of `epoch`, from a replica that knows them to be committed up to `high_watermark`.
fn asking(epoch: i32, leader_epoch: i32, high_watermark: i64) -> FetchMissingRequest {
    FetchMissingRequest {
        offsets: (Offset(6)..Offset(8)).into(),
        first_epoch: LeaderEpoch(epoch),
        first_epoch_end_offset: Offset(9),
        next_epoch: LeaderEpoch(epoch),
        high_watermark: Offset(high_watermark),
        leader_epoch: LeaderEpoch(leader_epoch),
        ..Default::default()
    }
}

#[test]
fn a_leader_that_has_been_replaced_does_not_pass_off_what_it_inherited_as_committed() {
    let Leader { replica, epochs, .. } = Leader::new();
    let offer = |request| replica.offer(&request, LogView::whole(Offset(10), &epochs));
    assert_eq!(offer(asking(1, EPOCH, 9)), RepairOffer::Records(Offset(6)..Offset(8)));
    assert_eq!(offer(asking(EPOCH + 1, EPOCH + 1, 9)), RepairOffer::Nothing);
}

#[test]
fn records_that_another_replica_has_deleted_are_not_taken_for_lost() {
    let Leader { replica, epochs, .. } = Leader::new();
    let trimmed = LogView { start_offset: Offset(10), ..LogView::whole(Offset(10), &epochs) };
    assert_eq!(replica.offer(&asking(2, EPOCH, 0), trimmed), RepairOffer::Deleted(Offset(8)));
    assert_eq!(replica.offer(&asking(3, EPOCH, 0), trimmed), RepairOffer::Nothing);
}

/// The request for offsets 0 to 2, of unknown epoch, from a log of 12 records that has `starts` of epochs after them.
fn asking_before(starts: &[(i32, i64)]) -> FetchMissingRequest {
    let (hole, epochs) = (Offset(0)..Offset(3), epochs_from(starts));
    let log = LogView { holes: std::slice::from_ref(&hole), ..LogView::whole(Offset(12), &epochs) };
    Replica::new(KEY, NodeId(2), LAG_MAX_MS, Offset(0)).request_for(hole.clone(), log, Offset(0))
}

fn epochs_from(starts: &[(i32, i64)]) -> Epochs {
    let mut epochs = Epochs::default();
    starts.iter().for_each(|&(epoch, offset)| epochs.begin(LeaderEpoch(epoch), Offset(offset)));
    epochs
}

#[test]
fn any_later_epoch_that_two_logs_share_shows_how_far_they_agree() {
    let offer = |starts: &[(i32, i64)], offsets: Range<i64>| {
        let epochs = epochs_from(starts);
        let whole = LogView::whole(Offset(offsets.end), &epochs);
        let log = LogView { start_offset: Offset(offsets.start), ..whole };
        let source = Replica::new(KEY, NodeId(3), LAG_MAX_MS, log.start_offset);
        source.offer(&asking_before(&[(2, 3), (5, 6)]), log)
    };
    assert_eq!(offer(&[(2, 0)], 5..6), RepairOffer::Deleted(Offset(3)));
    assert_eq!(offer(&[(5, 6)], 8..10), RepairOffer::Deleted(Offset(3)));
    assert_eq!(offer(&[(5, 6)], 10..10), RepairOffer::Deleted(Offset(3)));
    assert_eq!(offer(&[(2, 0)], 0..3), RepairOffer::Records(Offset(0)..Offset(3)));
    assert_eq!(offer(&[(1, 0), (2, 1), (3, 2)], 0..6), RepairOffer::Records(Offset(0)..Offset(2)));

    assert_eq!(offer(&[(2, 0), (3, 2)], 4..6), RepairOffer::Nothing);
    assert_eq!(offer(&[(1, 0)], 0..6), RepairOffer::Nothing);
    assert_eq!(offer(&[(3, 4)], 5..6), RepairOffer::Nothing);
    assert_eq!(offer(&[(6, 4)], 5..6), RepairOffer::Nothing);
    assert_eq!(offer(&[], 5..5), RepairOffer::Nothing);
}

#[test]
fn a_source_that_changes_between_two_holes_is_reported_as_it_was_at_the_first() {
    let (holes, epochs) = ([Offset(0)..Offset(2), Offset(5)..Offset(6)], epochs_from(&[(2, 0)]));
    let log = LogView { holes: &holes, ..LogView::whole(Offset(10), &epochs) };
    let mut replica = Replica::new(KEY, NodeId(2), LAG_MAX_MS, Offset(0));
    for digests in [[7, 8], [8, 8]] {
        holes.iter().zip(digests).for_each(|(hole, it)| replica.found_nothing(hole, it, log));
        replica.lacked_by(NodeId(3), LeaderEpoch::NONE, log);
        assert_eq!(replica.describe(log, IsrProposal::default()).lacking_digests, digests[..1]);
    }
}

#[test]
fn nothing_is_taken_on_trust_across_an_unclean_election() {
    let mut leader = Leader::new();
    let log = LogView::whole(Offset(10), &leader.epochs);
    assert!(leader.replica.allows(Truncation::Truncate(Offset(3)), Offset(10), log));
    leader.change(|state| state.unclean_epoch = LeaderEpoch(EPOCH));
    let log = LogView::whole(Offset(10), &leader.epochs);
    assert!(!leader.replica.allows(Truncation::Truncate(Offset(3)), Offset(10), log));
    assert_eq!(leader.replica.offer(&asking(1, EPOCH, 9), log), RepairOffer::Nothing);
}
