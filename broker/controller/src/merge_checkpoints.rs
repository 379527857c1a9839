//! Stores the merge checkpoints that the leaders of merged partitions send.

use ringlog_metadata::MergeCheckpointRecord;
use ringlog_metadata::records::Record;
use ringlog_protocol::{LeaderEpoch, message, wire_structs};

use super::Controller;
use crate::Command;

wire_structs! {
    pub struct SaveMergeCheckpoints {
        checkpoints: Vec<NewMergeCheckpoint>,
    }

    pub struct NewMergeCheckpoint {
        leader_epoch: LeaderEpoch,
        record: MergeCheckpointRecord,
    }

    pub struct MergeCheckpointsSaved {
        /// One for each checkpoint in the request.
        are_saved: Vec<bool>,
    }
}

message!(SaveMergeCheckpoints, versions 0..=0, flexible 0..);
message!(MergeCheckpointsSaved, versions 0..=0, flexible 0..);

impl Command for SaveMergeCheckpoints {
    const KIND: i16 = 1036;
    type Outcome = MergeCheckpointsSaved;

    fn decide(self, controller: &mut Controller, _: i16) -> MergeCheckpointsSaved {
        let are_saved =
            self.checkpoints.into_iter().map(|checkpoint| controller.save_checkpoint(checkpoint));
        MergeCheckpointsSaved { are_saved: are_saved.collect() }
    }
}

impl Controller {
    /// A former leader's checkpoint is refused, since it could point at records that its successor has deleted.
    fn save_checkpoint(
        &mut self,
        NewMergeCheckpoint { leader_epoch, record }: NewMergeCheckpoint,
    ) -> bool {
        let topic = self.image.topic_by_id(record.topic_id).filter(|topic| topic.is_read_only());
        let state = topic.and_then(|topic| topic.partition(record.index));
        let is_current = state.is_some_and(|state| state.leader_epoch == leader_epoch);
        if is_current {
            self.emit(Record::MergeCheckpoint(record));
        }
        is_current
    }
}
