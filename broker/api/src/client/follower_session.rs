//! The fetch session of a follower: where each of its logs ends, and what it was last told.

use std::sync::Arc;

use foldhash::HashMap;
use ringlog_protocol::messages::fetch::{EpochEndOffset, FetchRequest, PartitionData};
use ringlog_protocol::{BrokerEpoch, ErrorCode, LeaderEpoch, NodeId, Offset};
use ringlog_replica::FetchPosition;
use ringlog_shard::{
    FollowerData, FollowerRead, FollowerReadResult, FollowerSubscriber, PartitionError,
    PartitionKey, PinnedRange,
};
use ringlog_storage::EpochEnd;

pub(crate) struct FollowerSession {
    pub(crate) subscriber: Arc<FollowerSubscriber>,
    next_epoch: i32,
    followed: HashMap<PartitionKey, Followed>,
    /// The partitions to look at, those that have waited longest first.
    pub(crate) due: Vec<PartitionKey>,
}

struct Followed {
    request: FollowerRead,
    /// The high watermark and log start that the follower was last told.
    reported: Option<(Offset, Offset)>,
    is_due: bool,
}

impl FollowerSession {
    pub(crate) fn resolve(
        current: Option<Self>,
        request: &FetchRequest,
    ) -> Result<Self, ErrorCode> {
        let follower = &request.replica_state;
        let mut session = match (request.session_epoch, current) {
            (..=0, _) => Self {
                subscriber: FollowerSubscriber::new(
                    NodeId(follower.replica_id),
                    BrokerEpoch(follower.replica_epoch),
                ),
                next_epoch: 0,
                followed: HashMap::default(),
                due: Vec::new(),
            },
            (epoch, Some(session)) if epoch == session.next_epoch => session,
            (_, Some(_)) => return Err(ErrorCode::INVALID_FETCH_SESSION_EPOCH),
            (_, None) => return Err(ErrorCode::FETCH_SESSION_ID_NOT_FOUND),
        };
        session.next_epoch = session.next_epoch.checked_add(1).unwrap_or(1);
        let Self { followed, due, .. } = &mut session;
        for topic in &request.forgotten_topics_data {
            for &index in &topic.partitions {
                followed.remove(&PartitionKey { topic_id: topic.topic_id, index });
            }
        }
        due.retain(|key| followed.contains_key(key));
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
                let request = FollowerRead { key, position, max_bytes };
                let new = Followed { request, reported: None, is_due: false };
                let known = followed.entry(key).or_insert(new);
                known.request = request;
                known.make_due(due);
            }
        }
        Ok(session)
    }

    /// Makes due the partitions that have changed since they were read.
    pub(crate) fn note_changes(&mut self) {
        let Self { subscriber, followed, due, .. } = self;
        subscriber.drain(|key| followed.get_mut(&key).into_iter().for_each(|it| it.make_due(due)));
    }

    /// What the follower last asked of one of its partitions.
    pub(crate) fn request(&self, key: &PartitionKey) -> FollowerRead {
        self.followed[key].request
    }

    /// Whether a result is worth a response of its own. A new high watermark is not.
    pub(crate) fn is_pressing(
        &self,
        (key, result): &(PartitionKey, Result<FollowerReadResult, PartitionError>),
    ) -> bool {
        let Ok(FollowerReadResult { content, log_start_offset, .. }) = result else { return true };
        let has_new_start =
            || self.followed[key].reported.is_none_or(|(_, start)| start != *log_start_offset);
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
        result: Result<FollowerReadResult, PartitionError>,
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
                        self.due.push(key);
                        return None;
                    }
                    FollowerData::Records(payload) => {
                        followed.is_due = false;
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
        self.followed.remove(&key);
        Some(data)
    }
}

impl Followed {
    fn make_due(&mut self, due: &mut Vec<PartitionKey>) {
        if !std::mem::replace(&mut self.is_due, true) {
            due.push(self.request.key);
        }
    }
}
