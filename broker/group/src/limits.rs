//! The bounds on what clients can make a coordinator hold. Those that Kafka has a setting for
//! (group sizes, session timeouts, offset metadata) are in [`ringlog_config::GroupConfig`].

/// Group, member, instance and rack ids, and protocol names. Ids are repeated in the key of every
/// record, so a long one would multiply the cost of each partition committed.
pub const MAX_ID_BYTES: usize = 1024;

/// How much of a client id is kept. It only labels a member, and is the prefix of its member id.
pub const MAX_LABEL_BYTES: usize = 255;

/// Groups on one partition of the offsets topic: five million with the default 50 partitions.
pub const MAX_GROUPS: usize = 100_000;

/// Transactional producers that one partition of the offsets topic remembers. Half of them may have
/// a transaction open; of the others, those idle for longest are forgotten to make room.
pub const MAX_PRODUCERS: usize = 100_000;

/// Members of one group, whatever the settings allow. Its timer and its assignor visit them all.
pub const MAX_MEMBERS: usize = 20_000;

/// The subscriptions of one group's members together, and separately their assignments. A classic
/// group is stored as a single record, which has to fit in a segment.
pub const MAX_GROUP_BYTES: usize = 32 << 20;

/// Assignment strategies offered by one classic member. Real clients offer up to four.
pub const MAX_PROTOCOLS: usize = 32;

/// Topics named in one subscription, in a group on the consumer protocol.
pub const MAX_SUBSCRIBED_TOPICS: usize = 100_000;

/// The records of one OffsetCommit request, which are stored in a single batch.
pub const MAX_COMMIT_BYTES: usize = 16 << 20;

/// Distinct regular expressions in one group. Each is matched against every topic when topics change.
pub const MAX_PATTERNS: usize = 64;
