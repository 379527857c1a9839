//! The client's side of an incremental fetch session (KIP-227), without I/O. The broker remembers
//! where each partition is fetched from, so a request names only those that have moved, joined or
//! left. A broker may grant no session, and is then told everything each time.

use std::hash::Hash;
use std::mem;

use foldhash::HashMap;
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::fetch::{
    FetchPartition, FetchRequest, FetchResponse, FetchTopic, ForgottenTopic,
};
use uuid::Uuid;

use crate::types::TopicPartition;

const NO_SESSION: i32 = 0;

/// The epoch of a full request, which closes the session that it names and asks for a new one.
const INITIAL_EPOCH: i32 = 0;

/// A partition as requests name it: by its topic's name, or from version 13 by its topic's id.
pub trait FetchKey: Clone + Ord + Hash {
    /// The topic's name and id, of which one is empty, and the partition's index.
    fn parts(&self) -> (&str, Uuid, i32);
}

impl FetchKey for TopicPartition {
    fn parts(&self) -> (&str, Uuid, i32) {
        (self.topic(), Uuid::nil(), self.partition())
    }
}

impl FetchKey for (Uuid, i32) {
    fn parts(&self) -> (&str, Uuid, i32) {
        ("", self.0, self.1)
    }
}

/// The partitions that are fetched from one broker, and what that broker has yet to hear of them.
/// Building a request costs in proportion to what has changed.
pub struct FetchSession<K> {
    id: i32,
    epoch: i32,
    partitions: HashMap<K, Entry>,
    changed: Vec<K>,
    forgotten: Vec<K>,
    /// Whether the broker keeps a partition that one request both forgets and names.
    forgets_first: bool,
    resets: usize,
}

#[derive(Default)]
struct Entry {
    wanted: FetchPartition,
    is_changed: bool,
    /// Set only within [`FetchSession::set_all`].
    is_listed: bool,
}

impl<K> Default for FetchSession<K> {
    fn default() -> Self {
        Self {
            id: NO_SESSION,
            epoch: INITIAL_EPOCH,
            partitions: HashMap::default(),
            changed: Vec::new(),
            forgotten: Vec::new(),
            forgets_first: false,
            resets: 0,
        }
    }
}

impl<K: FetchKey> FetchSession<K> {
    /// For a Ringlog follower. A partition that is removed and set again is both forgotten and named,
    /// which has the leader start afresh with it. A consumer's session would lose it that way.
    pub fn for_follower() -> Self {
        Self { forgets_first: true, ..Self::default() }
    }

    /// Whether there is nothing to fetch.
    pub fn is_empty(&self) -> bool {
        self.partitions.is_empty()
    }

    /// The partitions, in no order.
    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.partitions.keys()
    }

    /// What was last set for the partition.
    pub fn get(&self, key: &K) -> Option<&FetchPartition> {
        self.partitions.get(key).map(|entry| &entry.wanted)
    }

    /// Has the next request name the partition.
    pub fn set(&mut self, key: K, wanted: FetchPartition) {
        let entry = self.partitions.entry(key.clone()).or_default();
        entry.wanted = wanted;
        if !mem::replace(&mut entry.is_changed, true) {
            self.changed.push(key);
        }
    }

    /// Has the next request forget the partition.
    pub fn remove(&mut self, key: &K) {
        self.forgotten.extend(self.partitions.remove_entry(key).map(|(key, _)| key));
    }

    /// Sets those of `all` that are new or differ, and removes the partitions that are not among them.
    pub fn set_all<'a>(&mut self, all: impl IntoIterator<Item = (&'a K, FetchPartition)>)
    where
        K: 'a,
    {
        for (key, wanted) in all {
            if self.get(key) != Some(&wanted) {
                self.set(key.clone(), wanted);
            }
            self.partitions.get_mut(key).expect("it is known or was just set").is_listed = true;
        }
        let unlisted = self.partitions.extract_if(|_, entry| !mem::take(&mut entry.is_listed));
        self.forgotten.extend(unlisted.map(|(key, _)| key));
    }

    /// Makes the next request a full one, whose response covers every partition.
    pub fn reset(&mut self) {
        self.epoch = INITIAL_EPOCH;
        self.partitions.values_mut().for_each(|entry| entry.is_changed = true);
        self.changed.clear();
        self.changed.extend(self.partitions.keys().cloned());
        self.changed.sort_unstable();
        // A broker fills a response in the order of the request, so the partitions take turns to be first.
        self.resets += 1;
        self.changed.rotate_left(self.resets % self.partitions.len().max(1));
    }

    /// Fills in the parts of `request` that are about the session and its partitions.
    pub fn build(&mut self, request: &mut FetchRequest) {
        (request.session_id, request.session_epoch) = (self.id, self.epoch);
        request.topics.clear();
        for key in self.changed.drain(..) {
            let entry = self.partitions.get_mut(&key).filter(|entry| entry.is_changed);
            let Some(entry) = entry else { continue };
            entry.is_changed = false;
            let ((name, topic_id, _), wanted) = (key.parts(), entry.wanted.clone());
            match request.topics.last_mut() {
                Some(last) if last.topic_id == topic_id && last.topic == name => {
                    last.partitions.push(wanted);
                }
                _ => {
                    let topic = name.to_owned();
                    request.topics.push(FetchTopic { topic, topic_id, partitions: vec![wanted] });
                }
            }
        }
        request.forgotten_topics_data.clear();
        for key in self.forgotten.drain(..).filter(|_| self.epoch != INITIAL_EPOCH) {
            if self.forgets_first || !self.partitions.contains_key(&key) {
                let (name, topic_id, index) = key.parts();
                let topic =
                    ForgottenTopic { topic: name.into(), topic_id, partitions: vec![index] };
                request.forgotten_topics_data.push(topic);
            }
        }
    }

    /// Moves on to the next request. The error is one that a new session would not cure.
    pub fn handle_response(&mut self, response: &FetchResponse) -> Result<(), ErrorCode> {
        let was_incremental = self.epoch != INITIAL_EPOCH;
        match response.error_code {
            ErrorCode::NONE if response.session_id != NO_SESSION => {
                self.id = response.session_id;
                self.epoch = self.epoch.checked_add(1).unwrap_or(1);
                return Ok(());
            }
            ErrorCode::NONE => self.id = NO_SESSION,
            ErrorCode::FETCH_SESSION_ID_NOT_FOUND if was_incremental => self.id = NO_SESSION,
            ErrorCode::INVALID_FETCH_SESSION_EPOCH if was_incremental => {}
            code => return Err(code),
        }
        self.reset();
        Ok(())
    }
}

#[cfg(test)]
mod tests;
