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

#[cfg(test)]
mod tests {
    use super::*;

    fn partitioner(mode: KeylessPartitioning, has_leader: &[bool]) -> Partitioner {
        let mut partitioner = Partitioner::new(mode, HEADER_BYTES + 300);
        partitioner.update(has_leader.iter().copied());
        partitioner
    }

    fn place_keyless(partitioner: &mut Partitioner, count: usize) -> Vec<usize> {
        let place = |_| {
            let partition = partitioner.choose(None);
            partitioner.accepted(partition, 100);
            partition
        };
        (0..count).map(place).collect()
    }

    /// The partitions are what `BuiltInPartitioner.partitionForKey` of Kafka 4.4.0 returned.
    #[test]
    fn keys_go_where_the_java_client_puts_them_even_without_a_leader() {
        let seven = partitioner(KeylessPartitioning::RoundRobin, &[true; 7]);
        let thousand = partitioner(KeylessPartitioning::RoundRobin, &[false; 1000]);
        for (key, expected) in [
            ("", (2, 681)),
            ("a", (5, 524)),
            ("ab", (0, 434)),
            ("abc", (4, 107)),
            ("abcd", (5, 100)),
            ("ringlog", (4, 661)),
            ("customer-4711", (6, 36)),
            ("grüße", (5, 148)),
            ("日本語", (6, 170)),
        ] {
            let bytes = Some(key.as_bytes());
            assert_eq!((seven.choose(bytes), thousand.choose(bytes)), expected, "{key}");
        }
    }

    #[test]
    fn round_robin_alternates_between_the_partitions_that_have_leaders() {
        let mut partitioner = partitioner(KeylessPartitioning::RoundRobin, &[true, false, true]);
        let placed = place_keyless(&mut partitioner, 4);
        assert!(placed == [0, 2, 0, 2] || placed == [2, 0, 2, 0], "{placed:?}");
    }

    #[test]
    fn round_robin_starts_anywhere() {
        fastrand::seed(1);
        let start = |_| partitioner(KeylessPartitioning::RoundRobin, &[true; 3]).choose(None);
        assert_eq!((0..50).map(start).collect::<std::collections::HashSet<_>>().len(), 3);
    }

    #[test]
    fn sticky_moves_on_when_a_batch_is_full() {
        let placed = place_keyless(&mut partitioner(KeylessPartitioning::Sticky, &[true; 2]), 7);
        assert!(placed == [0, 0, 0, 1, 1, 1, 0] || placed == [1, 1, 1, 0, 0, 0, 1], "{placed:?}");
    }
}
