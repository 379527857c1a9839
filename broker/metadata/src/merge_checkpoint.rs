//! Merge checkpoints, which record how far each source had been merged into a partition as of one of its offsets. Later
//! progress is read from the batches after that offset, so every replica keeps those until the checkpoint advances.

use ringlog_protocol::{Offset, wire_structs};
use uuid::Uuid;

wire_structs! {
    pub struct MergeCheckpoint {
        /// Everything below this offset is replicated.
        offset: Offset,
        places: Vec<MergePosition>,
    }

    /// How far one source partition has been merged.
    pub struct MergePosition {
        /// The producer id that its batches have here.
        source_id: i64,
        next_offset: Offset,
        /// The offset at the source of the last record that was taken, or -1, and a checksum of that record.
        last_offset: Offset = Offset::NONE,
        last_checksum: i32,
    }

    pub struct MergeCheckpointRecord {
        topic_id: Uuid,
        index: i32,
        checkpoint: MergeCheckpoint,
    }
}
