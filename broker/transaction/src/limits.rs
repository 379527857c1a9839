//! The bounds on what clients can make a transaction coordinator hold.

/// A transactional id, which is the key of every record about it.
pub const MAX_ID_BYTES: usize = 1024;

/// Transactional ids on one partition of the state topic: ten million with the default 50. Some
/// engines use a new id for each checkpoint, and each is kept until it expires.
pub const MAX_IDS: usize = 200_000;

/// Partitions in one transaction. Each record about the transaction lists them all.
pub const MAX_PARTITIONS: usize = 20_000;
