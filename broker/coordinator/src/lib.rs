//! What the coordinators of groups and of transactions have in common. Each is a [`StateMachine`]
//! without I/O over one partition of a compacted topic, and the [`driver`] runs it wherever that
//! partition is led.

pub mod driver;
mod pattern;
mod record_buffer;
mod replay;
mod time;

use bytes::Bytes;
pub use pattern::Pattern;
pub use record_buffer::RecordBuffer;
pub use replay::{Replay, ReplayError};
pub use time::{Moment, Now};

/// A coordinator as its driver sees it. Requests reach it through methods of its own.
pub trait StateMachine: Sized + 'static {
    /// What it is rebuilt from.
    type Replay: Replay;
    /// The answer to a [`RequestToken`].
    type Reply: Send;
    /// Work that it needs done elsewhere.
    type Effect;

    /// When [`wake`](Self::wake) next has something to do.
    fn next_alarm(&self) -> Moment;

    fn wake(&mut self, now: Now);

    fn has_output(&self) -> bool;

    fn take_output(&mut self, now: Now) -> Output<Self>;
}

/// Names a request whose answer may come later. Every token is answered exactly once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestToken(pub u64);

/// A coordinator's work for its driver. No reply or effect may leave before the batches are stored,
/// and that holds as well for the responses that the coordinator returned directly.
pub struct Output<M: StateMachine> {
    pub batches: Vec<Bytes>,
    pub replies: Vec<(RequestToken, M::Reply)>,
    pub effects: Vec<M::Effect>,
}

/// The partition that holds a group or a transactional id: by Java's `hashCode`, as in Kafka.
pub fn partition_of(key: &str, partition_count: usize) -> i32 {
    let hash = key
        .encode_utf16()
        .fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) % partition_count as i32
}

#[cfg(test)]
mod tests {
    use super::partition_of;

    #[test]
    fn a_key_is_on_the_partition_that_kafka_would_choose() {
        // The hash code of "Hello World" is -862545276, and that of the last name is i32::MIN.
        assert_eq!(partition_of("hello", 50), 22);
        assert_eq!(partition_of("\u{1F600}", 1_000_000_000), 0xD83D * 31 + 0xDE00);
        assert_eq!(partition_of("Hello World", 1000), 276);
        assert_eq!(partition_of("polygenelubricants", 50), 0);
    }
}
