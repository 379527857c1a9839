//! Bounds that several tables of settings share.

/// A partition's directory is `<topic>-<partition>`, and a 249-character topic leaves five digits of a file name.
pub const MAX_PARTITIONS_PER_TOPIC: i32 = 100_000;

/// Kafka 4 wants a mebibyte, but older files may ask for less. Below this a segment is mostly its files' overhead.
pub(super) const MIN_SEGMENT_BYTES: i32 = 1024;
