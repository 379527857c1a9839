//! Chooses a partition for a record that names none: by the hash of its key, exactly as Kafka's
//! Java client does, or else in turn among the partitions that have a leader.

use ringlog_protocol::batch::HEADER_BYTES;

use crate::config::KeylessPartitioning;

/// The partitioner of one topic.
pub struct Partitioner {
    mode: KeylessPartitioning,
    batch_bytes: usize,
    partition_count: usize,
    /// Where keyless records may go.
    available: Vec<usize>,
    /// An index into `available`.
    turn: usize,
    /// What the partition whose turn it is has been given, in sticky mode.
    turn_bytes: usize,
}

impl Partitioner {
    pub fn new(mode: KeylessPartitioning, batch_bytes: usize) -> Self {
        Self {
            mode,
            batch_bytes,
            partition_count: 0,
            available: Vec::new(),
            turn: 0,
            turn_bytes: 0,
        }
    }

    /// Takes note of which partitions exist, of which there is at least one, and which have leaders.
    pub fn update(&mut self, has_leader: impl ExactSizeIterator<Item = bool>) {
        self.partition_count = has_leader.len();
        let mut available: Vec<_> =
            has_leader.enumerate().filter_map(|(index, led)| led.then_some(index)).collect();
        if available.is_empty() {
            available.extend(0..self.partition_count);
        }
        if available != self.available {
            // A random start keeps many short-lived producers from all favouring partition 0.
            self.turn = fastrand::usize(..available.len());
            self.available = available;
        }
    }

    #[inline]
    pub fn partition_count(&self) -> usize {
        self.partition_count
    }

    /// The partition for the next record with this key.
    #[inline]
    pub fn choose(&self, key: Option<&[u8]>) -> usize {
        match key {
            Some(key) => (key_hash(key) % self.partition_count as u32) as usize,
            None => self.available[self.turn],
        }
    }

    /// Moves the turn on after a record was accepted. A record that has to wait and try again
    /// therefore uses up no turn.
    #[inline]
    pub fn accepted(&mut self, partition: usize, size_bytes: usize) {
        if partition != self.available[self.turn] {
            return;
        }
        self.turn_bytes += size_bytes;
        // A sticky turn ends when one more record like this would spill into a second batch.
        let spent = self.turn_bytes + size_bytes + HEADER_BYTES > self.batch_bytes;
        if spent || self.mode == KeylessPartitioning::RoundRobin {
            self.turn = if self.turn + 1 == self.available.len() { 0 } else { self.turn + 1 };
            self.turn_bytes = 0;
        }
    }
}

/// Java clears the sign bit, which is not the same as taking the absolute value.
#[inline]
fn key_hash(key: &[u8]) -> u32 {
    murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff
}
