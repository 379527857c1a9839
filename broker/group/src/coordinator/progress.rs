//! How far each group has read, for those who work out its lag.

use std::sync::Arc;

use ringlog_protocol::Offset;

use super::Coordinator;
use crate::state::Membership;

pub struct Progress {
    pub group_id: Arc<str>,
    pub state: &'static str,
    pub member_count: usize,
    /// The committed offset of each partition, by topic.
    pub topics: Vec<(String, Vec<(i32, Offset)>)>,
}

impl Coordinator {
    pub fn group_ids(&self) -> Vec<Arc<str>> {
        self.groups.keys().cloned().collect()
    }

    pub fn progress(&self, group_id: Arc<str>) -> Option<Progress> {
        let group = &self.groups.get(&group_id)?.group;
        let (state, member_count) = match &group.membership {
            Membership::Classic(group) => (group.state_name(), group.members.len()),
            Membership::Consumer(group) => (group.state_name(), group.members().len()),
        };
        Some(Progress { group_id, state, member_count, topics: group.offsets.positions() })
    }
}
