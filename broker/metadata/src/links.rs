//! An image's links and their notices, and the records that change them.

use std::sync::Arc;

use ringlog_protocol::wire_structs;
use uuid::Uuid;

use super::{Link, Notice, SourceTopic};

/// The most notices that a link keeps. They are in every node's memory and in every snapshot.
pub const MAX_NOTICES_PER_LINK: usize = 1000;

/// The prefix of an encrypted value in a link's settings. No UTF-8 text begins with it.
pub const ENCRYPTED: &[u8] = b"\xff\x01";

/// Outside the journal, this means that some node could not decrypt the link's settings.
pub fn is_encrypted(link: &Link) -> bool {
    link.source_settings.iter().any(|setting| setting.value.starts_with(ENCRYPTED))
}

wire_structs! {
    pub struct RemoveLinkRecord {
        id: Uuid,
    }

    /// Replaces all of a topic's source topics.
    pub struct SourceTopicsRecord {
        topic_id: Uuid,
        source_topics: Vec<SourceTopic>,
    }

    /// Each notice replaces an earlier one that it repeats, or is appended. Beyond the limit, the oldest is dropped.
    pub struct NoticesRecord {
        link_id: Uuid,
        notices: Vec<Notice>,
        /// How many more are to count as dropped.
        dropped: i64,
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Notices {
    /// The oldest first.
    pub kept: imbl::Vector<Notice>,
    pub dropped: i64,
}

#[derive(Debug, Clone, Default)]
pub struct Links {
    by_id: imbl::OrdMap<Uuid, Arc<Link>>,
    notices: imbl::OrdMap<Uuid, Notices>,
}

impl Links {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<Link>> {
        self.by_id.values()
    }

    pub fn get(&self, id: Uuid) -> Option<&Arc<Link>> {
        self.by_id.get(&id)
    }

    pub fn named(&self, name: &str) -> Option<&Arc<Link>> {
        self.iter().find(|link| link.name == name)
    }

    pub fn notices(&self, id: Uuid) -> Notices {
        self.notices.get(&id).cloned().unwrap_or_default()
    }

    pub(super) fn set(&mut self, link: &Link) {
        let mut link = link.clone();
        // A controller that has lost its key must not overwrite the other nodes' readable copies.
        if let Some(known) = self.get(link.id)
            && is_encrypted(&link)
            && !is_encrypted(known)
            && known.source == link.source
        {
            link.source_settings.clone_from(&known.source_settings);
        }
        self.by_id.insert(link.id, Arc::new(link));
    }

    pub(super) fn remove(&mut self, id: Uuid) {
        self.by_id.remove(&id);
        self.notices.remove(&id);
    }

    pub(super) fn notices_records(&self) -> impl Iterator<Item = NoticesRecord> {
        self.notices.iter().map(|(&link_id, Notices { kept, dropped })| NoticesRecord {
            link_id,
            notices: kept.iter().cloned().collect(),
            dropped: *dropped,
        })
    }

    pub(super) fn add_notices(&mut self, record: &NoticesRecord) {
        let Notices { kept, dropped } = self.notices.entry(record.link_id).or_default();
        *dropped += record.dropped;
        for notice in &record.notices {
            match kept.iter().position(|earlier| notice.repeats(earlier)) {
                Some(position) => kept[position] = notice.clone(),
                None => kept.push_back(notice.clone()),
            }
            if kept.len() > MAX_NOTICES_PER_LINK {
                kept.pop_front();
                *dropped += 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{LinkState, SourceSetting};

    #[test]
    fn a_change_by_a_controller_that_has_lost_its_key_leaves_this_nodes_secrets() {
        let with = |value: &[u8]| {
            let setting =
                SourceSetting { name: "sasl.password".into(), value: value.to_vec().into() };
            Link { source_settings: vec![setting], ..Link::default() }
        };
        let mut links = Links::default();
        links.set(&with(b"sesame"));
        links.set(&Link { state: LinkState::Paused, ..with(ENCRYPTED) });
        let paused = Link { state: LinkState::Paused, ..with(b"sesame") };
        assert_eq!(**links.get(paused.id).unwrap(), paused);

        // The password that this node knows may not be meant for another server.
        links.set(&Link { source: "other:9092".into(), ..with(ENCRYPTED) });
        assert!(is_encrypted(links.get(paused.id).unwrap()));
    }
}
