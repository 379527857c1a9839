//! The newest offset of each key, in bounded memory. Keys are kept as 128-bit hashes under secrets
//! that are new for each map, so their length does not matter and collisions cannot be arranged.

use std::hash::{BuildHasher, RandomState};

use foldhash::HashMap;
use ringlog_protocol::Offset;

type Digest = [u64; 2];

pub(super) struct KeyMap {
    offsets: HashMap<Digest, Offset>,
    secrets: [RandomState; 2],
    max_keys: usize,
}

impl KeyMap {
    /// Starts empty, and never takes more than `max_bytes`.
    pub(super) fn new(max_bytes: usize) -> Self {
        // The table has a power of two of buckets, each with a control byte, and is at most seven
        // eighths full. While it grows for the last time, its half-sized predecessor exists too.
        let bucket_bytes = size_of::<(Digest, Offset)>() + 1;
        let buckets = 1 << (max_bytes / bucket_bytes * 2 / 3).max(8).ilog2();
        let secrets = [RandomState::new(), RandomState::new()];
        Self { offsets: HashMap::default(), secrets, max_keys: buckets / 8 * 7 }
    }

    fn digest(&self, key: &[u8]) -> Digest {
        self.secrets.each_ref().map(|secret| secret.hash_one(key))
    }

    /// Says whether there was room.
    pub(super) fn insert(&mut self, key: &[u8], offset: Offset) -> bool {
        let digest = self.digest(key);
        if let Some(newest) = self.offsets.get_mut(&digest) {
            *newest = offset;
        } else if self.offsets.len() < self.max_keys {
            self.offsets.insert(digest, offset);
        } else {
            return false;
        }
        true
    }

    pub(super) fn has_newer(&self, key: &[u8], offset: Offset) -> bool {
        self.offsets.get(&self.digest(key)).is_some_and(|&newest| newest > offset)
    }
}
