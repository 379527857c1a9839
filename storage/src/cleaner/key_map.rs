//! The newest offset of each key, in bounded memory. Keys are kept as 128-bit hashes under secrets
//! that are new for each map, so their length does not matter and collisions cannot be arranged.
//!
//! The map is many small tables that grow one at a time. So a few keys take little memory, and
//! growing needs room for only one table more.

use std::hash::{BuildHasher, RandomState};

use ringlog_protocol::Offset;

/// About the size of a full table, unless that would make too many.
const TABLE_BYTES: usize = 256 << 10;
const TABLES_MAX: usize = 512;
const SLOTS_MIN: usize = 8;

/// A slot, the free ones beside it, and room for some tables to get more keys than others.
const BYTES_PER_KEY: usize = 26;

type Digest = [u32; 4];

#[derive(Clone, Copy, Default)]
struct Slot {
    digest: Digest,
    /// One more than the offset's distance from the map's first. It is zero in a free slot.
    distance: u32,
}

pub(super) struct KeyMap {
    tables: Vec<Table>,
    max_slots_per_table: usize,
    first_offset: Option<Offset>,
    secrets: [RandomState; 2],
}

impl KeyMap {
    /// Starts empty, and never takes more than `max_bytes`.
    pub(super) fn new(max_bytes: usize) -> Self {
        let count = (max_bytes / TABLE_BYTES).clamp(1, TABLES_MAX);
        Self {
            tables: (0..count).map(|_| Table::with_slots(SLOTS_MIN)).collect(),
            max_slots_per_table: max_bytes / (count + 1) / size_of::<Slot>(),
            first_offset: None,
            secrets: [RandomState::new(), RandomState::new()],
        }
    }

    /// The memory in which so many keys fit.
    pub(super) fn bytes_for(keys: usize) -> usize {
        keys.saturating_mul(BYTES_PER_KEY).saturating_add(2 * TABLE_BYTES)
    }

    /// The number of the key's table, and its digest.
    fn locate(&self, key: &[u8]) -> (usize, Digest) {
        let [low, high] = self.secrets.each_ref().map(|secret| secret.hash_one(key));
        let digest = [low, low >> 32, high, high >> 32].map(|part| part as u32);
        (scale(digest[0], self.tables.len()), digest)
    }

    /// Says whether there was room. Offsets must ascend.
    pub(super) fn insert(&mut self, key: &[u8], offset: Offset) -> bool {
        let first_offset = *self.first_offset.get_or_insert(offset);
        let Ok(distance) = u32::try_from((offset - first_offset).max(0) + 1) else { return false };
        let (number, digest) = self.locate(key);
        self.tables[number].insert(Slot { digest, distance }, self.max_slots_per_table)
    }

    pub(super) fn has_newer(&self, key: &[u8], offset: Offset) -> bool {
        let (number, digest) = self.locate(key);
        let table = &self.tables[number];
        let distance = i64::from(table.slots[table.find(digest)].distance);
        distance > 0 && self.first_offset.is_some_and(|first| first + (distance - 1) > offset)
    }
}

/// Open addressing. At least an eighth of the slots is free.
struct Table {
    slots: Vec<Slot>,
    used: usize,
}

impl Table {
    fn with_slots(count: usize) -> Self {
        Self { slots: vec![Slot::default(); count], used: 0 }
    }

    /// The slot that has `digest`, or else the free one where it belongs.
    fn find(&self, digest: Digest) -> usize {
        let home = scale(digest[1], self.slots.len());
        let fits = |&at: &usize| self.slots[at].distance == 0 || self.slots[at].digest == digest;
        (home..self.slots.len()).chain(0..home).find(fits).expect("some slots are always free")
    }

    fn insert(&mut self, slot: Slot, max_slots: usize) -> bool {
        let at = self.find(slot.digest);
        if self.slots[at].distance == 0 {
            if self.used >= self.slots.len() * 7 / 8 {
                return self.grow(max_slots) && self.insert(slot, max_slots);
            }
            self.used += 1;
        }
        self.slots[at] = slot;
        true
    }

    fn grow(&mut self, max_slots: usize) -> bool {
        if self.slots.len() >= max_slots {
            return false;
        }
        let larger = Self::with_slots(max_slots.min(2 * self.slots.len()));
        let slots = std::mem::replace(self, larger).slots;
        slots.into_iter().filter(|slot| slot.distance > 0).all(|slot| self.insert(slot, max_slots))
    }
}

/// Maps a random number to one below `count`.
fn scale(random: u32, count: usize) -> usize {
    ((u64::from(random) * count as u64) >> 32) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_memory_that_is_asked_for_holds_the_keys_and_is_never_exceeded() {
        let (keys, max_bytes) = (100_000, KeyMap::bytes_for(100_000));
        let mut map = KeyMap::new(max_bytes);
        let inserted = (0..).take_while(|&n: &i64| map.insert(&n.to_be_bytes(), Offset(n))).count();
        assert!(inserted >= keys, "{inserted}");
        assert!(map.tables.iter().map(|it| size_of_val(&*it.slots)).sum::<usize>() <= max_bytes);
        for (key, offset) in (0..keys as i64).map(|n| (n.to_be_bytes(), Offset(n))) {
            assert!(map.has_newer(&key, offset - 1) && !map.has_newer(&key, offset));
        }
    }

    #[test]
    fn an_offset_that_is_too_far_from_the_first_is_left_to_the_next_pass() {
        let mut map = KeyMap::new(1 << 20);
        assert!(map.insert(b"key", Offset(1 << 40)));
        assert!(!map.insert(b"key", Offset((1 << 40) + i64::from(u32::MAX))));
    }
}
