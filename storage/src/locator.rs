//! Finds a number's place among ascending keys in constant time. A table with one slot per stride
//! of key values is addressed directly, and the slot names the few keys to search. The stride is
//! chosen from the number of keys, not from the values that they span, so memory follows the keys
//! even where compaction has left vast gaps; a slot that gaps elsewhere leave crowded has a finer
//! table of its own. A log has one locator for its segments, and each index one for its blocks.

/// The most keys that a lookup searches.
const MAX_SEARCHED_KEYS: usize = 32;

/// A table is built with at most one slot for this many keys.
const KEYS_PER_SLOT: usize = 4;

#[derive(Default)]
pub(crate) struct Locator {
    keys: Vec<i64>,
    table: Option<Box<Table>>,
}

impl Locator {
    /// Adds a key greater than all the others, in amortised constant time.
    pub(crate) fn push(&mut self, key: i64) {
        debug_assert!(self.keys.last().is_none_or(|&last| last < key));
        self.keys.push(key);
        cover_last_key(&mut self.table, &self.keys);
    }

    pub(crate) fn keys(&self) -> &[i64] {
        &self.keys
    }

    /// How many keys are less than `target`.
    pub(crate) fn count_below(&self, target: i64) -> usize {
        let (skipped, keys) = self.narrow(target);
        skipped + keys.partition_point(|&key| key < target)
    }

    /// The keys among which `target` falls, and how many come before them.
    fn narrow(&self, target: i64) -> (usize, &[i64]) {
        let (mut skipped, mut keys, mut next) = (0, &self.keys[..], &self.table);
        while let Some(table) = next {
            if target <= keys[0] {
                return (skipped, &[]);
            }
            let number = table.slot_number(keys, target);
            let Some(slot) = table.slots.get(number) else { return (skipped + keys.len(), &[]) };
            let end = table.slots.get(number + 1).map_or(keys.len(), |slot| slot.first_key);
            (skipped, keys, next) =
                (skipped + slot.first_key, &keys[slot.first_key..end], &slot.finer);
        }
        (skipped, keys)
    }
}

impl FromIterator<i64> for Locator {
    fn from_iter<Keys: IntoIterator<Item = i64>>(keys: Keys) -> Self {
        let mut locator = Self::default();
        keys.into_iter().for_each(|key| locator.push(key));
        locator
    }
}

struct Table {
    /// The stride is two to this power. Slot 0 starts at the first key.
    shift: u32,
    /// How many keys there were when the stride was chosen.
    sized_for: usize,
    slots: Vec<Slot>,
}

struct Slot {
    first_key: usize,
    finer: Option<Box<Table>>,
}

/// Brings `table` up to date after one key has been added to `keys`.
fn cover_last_key(table: &mut Option<Box<Table>>, keys: &[i64]) {
    match table {
        Some(table) if table.still_suits(keys) => table.add_last_key(keys),
        _ if keys.len() > MAX_SEARCHED_KEYS => *table = Some(Box::new(Table::build(keys))),
        _ => {}
    }
}

impl Table {
    fn build(keys: &[i64]) -> Self {
        let span = keys[keys.len() - 1].abs_diff(keys[0]);
        let stride = span / (keys.len() / KEYS_PER_SLOT) as u64 + 1;
        let shift = stride.next_power_of_two().ilog2();
        let mut table = Self { shift, sized_for: keys.len(), slots: Vec::new() };
        (1..=keys.len()).for_each(|count| table.add_last_key(&keys[..count]));
        table
    }

    fn slot_number(&self, keys: &[i64], key: i64) -> usize {
        (key.abs_diff(keys[0]) >> self.shift) as usize
    }

    /// A table is built again only once its keys or their span have doubled.
    fn still_suits(&self, keys: &[i64]) -> bool {
        let slots_needed = self.slot_number(keys, keys[keys.len() - 1]);
        keys.len() < 2 * self.sized_for && slots_needed < 2 * self.sized_for / KEYS_PER_SLOT
    }

    fn add_last_key(&mut self, keys: &[i64]) {
        let last = keys.len() - 1;
        let number = self.slot_number(keys, keys[last]);
        self.slots.resize_with(number + 1, || Slot { first_key: last, finer: None });
        let slot = &mut self.slots[number];
        cover_last_key(&mut slot.finer, &keys[slot.first_key..]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slot_count(table: &Option<Box<Table>>) -> usize {
        let slots = table.iter().flat_map(|table| &table.slots);
        slots.map(|slot| 1 + slot_count(&slot.finer)).sum()
    }

    #[test]
    fn search_and_memory_stay_bounded_however_the_keys_are_spread() {
        for seed in 0..40 {
            let mut random = fastrand::Rng::with_seed(seed);
            let gap_rarity = 1 << random.u32(0..12);
            let mut key = 0;
            let keys: Vec<i64> = (0..random.usize(0..5000))
                .map(|_| {
                    let bits = if random.u32(0..gap_rarity) == 0 { random.u32(0..48) } else { 2 };
                    key += random.i64(1..=1 << bits);
                    key
                })
                .collect();
            let locator: Locator = keys.iter().copied().collect();

            let near_keys = keys.iter().flat_map(|key| [key - 1, *key, key + 1]);
            for target in near_keys.chain([-1, 0, i64::MAX]) {
                let expected = keys.partition_point(|&key| key < target);
                assert_eq!(locator.count_below(target), expected, "seed {seed}");
                assert!(locator.narrow(target).1.len() <= MAX_SEARCHED_KEYS, "seed {seed}");
            }
            assert!(slot_count(&locator.table) <= 2 * keys.len(), "seed {seed}");
        }
    }
}
