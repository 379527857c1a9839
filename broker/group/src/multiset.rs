//! A multiset, for the indexes that spare a group from visiting all its members.

use std::borrow::Borrow;
use std::collections::BTreeMap;

#[derive(Debug)]
pub struct Multiset<K>(BTreeMap<K, usize>);

impl<K> Default for Multiset<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord> Multiset<K> {
    pub fn add(&mut self, key: K) {
        *self.0.entry(key).or_default() += 1;
    }

    pub fn remove(&mut self, key: &K) {
        let count = self.0.get_mut(key).expect("only what was added is removed");
        *count -= 1;
        if *count == 0 {
            self.0.remove(key);
        }
    }

    pub fn count<Q: Ord + ?Sized>(&self, key: &Q) -> usize
    where
        K: Borrow<Q>,
    {
        self.0.get(key).copied().unwrap_or(0)
    }

    /// The stored key that equals `key`.
    pub fn key<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&K>
    where
        K: Borrow<Q>,
    {
        self.0.get_key_value(key).map(|(key, _)| key)
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = &K> {
        self.0.keys()
    }

    pub fn most_common(&self) -> Option<&K> {
        self.0.iter().max_by_key(|(_, count)| **count).map(|(key, _)| key)
    }
}

impl<K: Ord> FromIterator<K> for Multiset<K> {
    fn from_iter<I: IntoIterator<Item = K>>(keys: I) -> Self {
        let mut multiset = Self::default();
        keys.into_iter().for_each(|key| multiset.add(key));
        multiset
    }
}
