//! The fetch session of a follower: where each of its logs ends, and what it was last told.

use foldhash::HashMap;
use ringlog_protocol::messages::fetch::{EpochEndOffset, FetchRequest, PartitionData};
use ringlog_protocol::{BrokerEpoch, ErrorCode, LeaderEpoch, NodeId, Offset};
use ringlog_replica::FetchPosition;
use ringlog_shard::{
    FollowerData, FollowerRead, FollowerReadResult, PartitionError, PartitionKey, PinnedRange,
    Session,
};
use ringlog_storage::EpochEnd;

pub(crate) type FollowerResult = Result<FollowerReadResult, PartitionError>;

pub(crate) struct FollowerSession {
    pub(crate) reads: Session<FollowerRead>,
    /// Its node id and broker epoch.
    follower: (NodeId, BrokerEpoch),
    next_epoch: i32,
    next_rank: u64,
    followed: HashMap<PartitionKey, Followed>,
    /// The partitions that the shards have yet to be asked for.
    due: Vec<PartitionKey>,
}

struct Followed {
    request: FollowerRead,
    /// The high watermark and log start that the follower was last told.
    reported: Option<(Offset, Offset)>,
}

impl FollowerSession {
    pub(crate) fn resolve(
        current: Option<Self>,
        request: &FetchRequest,
    ) -> Result<Self, ErrorCode> {
        let state = &request.replica_state;
        let mut session = match (request.session_epoch, current) {
            (..=0, _) => Self {
                reads: Session::default(),
                follower: (NodeId(state.replica_id), BrokerEpoch(state.replica_epoch)),
                next_epoch: 0,
                next_rank: 0,
                followed: HashMap::default(),
                due: Vec::new(),
            },
            (epoch, Some(session)) if epoch == session.next_epoch => session,
            (_, Some(_)) => return Err(ErrorCode::INVALID_FETCH_SESSION_EPOCH),
            (_, None) => return Err(ErrorCode::FETCH_SESSION_ID_NOT_FOUND),
        };
        session.next_epoch = session.next_epoch.checked_add(1).unwrap_or(1);
        for topic in &request.forgotten_topics_data {
            for &index in &topic.partitions {
                session.forget(PartitionKey { topic_id: topic.topic_id, index });
            }
        }
        for topic in &request.topics {
            for asked in &topic.partitions {
                let key = PartitionKey { topic_id: topic.topic_id, index: asked.partition };
                let position = FetchPosition {
                    leader_epoch: LeaderEpoch(asked.current_leader_epoch),
                    start_offset: Offset(asked.log_start_offset),
                    end_offset: Offset(asked.fetch_offset),
                    last_epoch: LeaderEpoch(asked.last_fetched_epoch),
                };
                let max_bytes = asked.partition_max_bytes.max(0) as usize;
                // It goes behind those whose records have been withheld.
                let (follower, rank) = (session.follower, session.next_rank);
                session.next_rank += 1;
                let request = FollowerRead { key, follower, position, max_bytes, rank };
                let new = Followed { request, reported: None };
                session.followed.entry(key).or_insert(new).request = request;
                session.due.push(key);
            }
        }
        Ok(session)
    }

    /// Takes what the follower last asked of a partition that is due.
    pub(crate) fn next_due(&mut self) -> Option<FollowerRead> {
        let mut keys = std::iter::from_fn(|| self.due.pop());
        keys.find_map(|key| Some(self.followed.get(&key)?.request))
    }

    /// For a partition whose records have been withheld.
    pub(crate) fn keep_due(&mut self, key: PartitionKey) {
        self.due.push(key);
    }

    /// Whether a result is worth a response of its own. A new high watermark is not.
    pub(crate) fn is_pressing(&self, key: PartitionKey, result: &FollowerResult) -> bool {
        let Ok(FollowerReadResult { content, log_start_offset, .. }) = result else { return true };
        let has_new_start =
            || self.followed[&key].reported.is_none_or(|(_, start)| start != *log_start_offset);
        match content {
            FollowerData::Records(payload) => payload.len() > 0 || has_new_start(),
            FollowerData::Withheld => false,
            FollowerData::Diverged(_) | FollowerData::OutOfRange => true,
        }
    }

    /// What the response says of a partition, if anything.
    pub(crate) fn report(
        &mut self,
        key: PartitionKey,
        result: FollowerResult,
        ranges: &mut Vec<PinnedRange>,
    ) -> Option<PartitionData> {
        let mut data = PartitionData { partition_index: key.index, ..Default::default() };
        match result {
            Err(error) => (data.error_code, data.high_watermark) = (error.code(), -1),
            Ok(FollowerReadResult { high_watermark, log_start_offset, content }) => {
                (data.high_watermark, data.log_start_offset) =
                    (high_watermark.0, log_start_offset.0);
                let followed = self.followed.get_mut(&key)?;
                match content {
                    FollowerData::Withheld => {
                        self.keep_due(key);
                        return None;
                    }
                    FollowerData::Records(payload) => {
                        let ends = Some((high_watermark, log_start_offset));
                        let changed = std::mem::replace(&mut followed.reported, ends) != ends;
                        data.records = payload.into_records(ranges);
                        return (changed || !data.records.is_empty()).then_some(data);
                    }
                    FollowerData::Diverged(EpochEnd { epoch, end_offset }) => {
                        data.diverging_epoch =
                            EpochEndOffset { epoch: epoch.0, end_offset: end_offset.0 };
                    }
                    FollowerData::OutOfRange => data.error_code = ErrorCode::OFFSET_OUT_OF_RANGE,
                }
            }
        }
        self.forget(key);
        Some(data)
    }

    fn forget(&mut self, key: PartitionKey) {
        self.followed.remove(&key);
        self.reads.remove(key);
    }
}
