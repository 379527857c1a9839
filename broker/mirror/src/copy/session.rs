//! The taps that a fetcher is copying, and what the source's fetch session remembers of them. With a session, a request
//! names only the partitions that have moved, joined or left. A source may grant none, and is then told everything.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use ringlog_protocol::Offset;
use ringlog_protocol::messages::fetch::{FetchPartition, FetchRequest, FetchTopic, ForgottenTopic};

use super::partition::MirrorPartition;

#[derive(Default)]
pub(super) struct Session {
    /// 0 while there is none.
    id: i32,
    epoch: i32,
    topics: BTreeMap<String, BTreeMap<i32, Member>>,
    forgotten: BTreeMap<String, BTreeSet<i32>>,
    round: usize,
}

struct Member {
    mirror: Rc<MirrorPartition>,
    sent_offset: Option<Offset>,
}

impl Session {
    pub(super) fn is_empty(&self) -> bool {
        self.topics.is_empty()
    }

    pub(super) fn get(&self, topic: &str, index: i32) -> Option<Rc<MirrorPartition>> {
        Some(self.topics.get(topic)?.get(&index)?.mirror.clone())
    }

    pub(super) fn mirrors(&self) -> impl Iterator<Item = &Rc<MirrorPartition>> {
        self.topics.values().flat_map(BTreeMap::values).map(|member| &member.mirror)
    }

    pub fn add(&mut self, mirror: Rc<MirrorPartition>) {
        // A request that both names and forgets a partition forgets it.
        if let Some(forgotten) = self.forgotten.get_mut(&mirror.topic) {
            forgotten.remove(&mirror.index());
        }
        let members = self.topics.entry(mirror.topic.clone()).or_default();
        members.insert(mirror.index(), Member { mirror, sent_offset: None });
    }

    pub(super) fn remove(&mut self, mirror: &MirrorPartition) {
        let Some(members) = self.topics.get_mut(&mirror.topic) else { return };
        members.remove(&mirror.index());
        if members.is_empty() {
            self.topics.remove(&mirror.topic);
        }
        self.forgotten.entry(mirror.topic.clone()).or_default().insert(mirror.index());
    }

    /// Removes the taps that `is_leaving` picks, and returns them.
    pub(super) fn take(
        &mut self,
        is_leaving: impl Fn(&MirrorPartition) -> bool,
    ) -> Vec<Rc<MirrorPartition>> {
        let leaving: Vec<_> = self.mirrors().filter(|mirror| is_leaving(mirror)).cloned().collect();
        leaving.iter().for_each(|mirror| self.remove(mirror));
        leaving
    }

    /// Fills in the parts of `request` that are about the session and its partitions.
    pub(super) fn compose(&mut self, request: &mut FetchRequest, partition_max_bytes: i32) {
        let is_full = self.id == 0;
        (request.session_id, request.session_epoch) = (self.id, self.epoch);
        request.topics.clear();
        for (name, members) in &mut self.topics {
            let asked = members.iter_mut().filter_map(|(&partition, member)| {
                let fetch_offset = member.mirror.state().fetch_offset;
                let has_moved = member.sent_offset.replace(fetch_offset) != Some(fetch_offset);
                (has_moved || is_full).then(|| FetchPartition {
                    partition,
                    fetch_offset: fetch_offset.0,
                    partition_max_bytes,
                    ..Default::default()
                })
            });
            let partitions: Vec<_> = asked.collect();
            if !partitions.is_empty() {
                let topic = name.clone();
                request.topics.push(FetchTopic { topic, partitions, ..Default::default() });
            }
        }
        let forgotten = std::mem::take(&mut self.forgotten).into_iter().filter(|_| !is_full);
        request.forgotten_topics_data = forgotten
            .map(|(topic, indexes)| {
                let partitions = indexes.into_iter().collect();
                ForgottenTopic { topic, partitions, ..Default::default() }
            })
            .collect();
        if is_full {
            self.take_turns(&mut request.topics);
        }
    }

    /// A response is filled in the order of the request, and without a session nobody else sees to fairness.
    fn take_turns(&mut self, topics: &mut [FetchTopic]) {
        self.round += 1;
        let count = topics.len().max(1);
        topics.rotate_left(self.round % count);
        for FetchTopic { partitions, .. } in topics {
            let first = self.round / count % partitions.len();
            partitions.rotate_left(first);
        }
    }

    /// Takes the id that the response gave, which is 0 if the source keeps no session.
    pub(super) fn go_on_as(&mut self, id: i32) {
        self.epoch = if id == 0 { 0 } else { self.epoch.checked_add(1).unwrap_or(1) };
        self.id = id;
    }
}
