//! Applies committed entries and snapshots to the metadata image.

use raft::eraftpb::{Entry, EntryType};
use ringlog_metadata::records;
use ringlog_metadata::records::{Record, RemoveTopicRecord};
use ringlog_protocol::Message;

use super::{Consensus, Effect, ImageUpdate, conf_change};
use crate::FatalError;
use crate::log::Applied;
use crate::stored::MemberChange;

impl Consensus {
    pub(super) fn apply(&mut self, committed: &[Entry]) -> Result<(), FatalError> {
        let Some(last) = committed.last() else { return Ok(()) };
        let (mut before, mut batch) = (self.applied().image.clone(), Vec::new());
        for entry in committed {
            if entry.entry_type != EntryType::EntryNormal {
                let (_, member_change) = MemberChange::from_versioned_bytes(&entry.context)
                    .map_err(FatalError::unreadable)?;
                let members = self.raw.apply_conf_change(&conf_change(&member_change));
                self.raw.mut_store().applied.members = members.map_err(FatalError::unreadable)?;
            }
            let applied = &mut self.raw.mut_store().applied;
            let mut has_deleted = false;
            if entry.entry_type == EntryType::EntryNormal {
                for record in records::decode(&entry.data).map_err(FatalError::unreadable)? {
                    applied.image.apply(&record).map_err(FatalError::unreadable)?;
                    has_deleted |= matches!(record, Record::RemoveTopic(_));
                    batch.push(record);
                }
            }
            (applied.index, applied.term) = (entry.index, entry.term);
            if has_deleted || (entry.index == last.index && !batch.is_empty()) {
                let after = applied.image.clone();
                let before = std::mem::replace(&mut before, after.clone());
                let records = Some(std::mem::take(&mut batch));
                self.announce(ImageUpdate { before, after, records });
            }
        }
        self.raw.advance_apply_to(last.index);
        Ok(())
    }

    /// Makes two updates, so that a deleted topic is gone before a new one of the same name appears.
    pub(super) fn install(&mut self, restored: Applied) {
        self.raw.advance_apply_to(restored.index);
        let after = restored.image.clone();
        let before = std::mem::replace(&mut self.raw.mut_store().applied, restored).image;
        let gone = before.topics().filter(|topic| after.topic_by_id(topic.id).is_none());
        let mut ids: Vec<_> = gone.map(|topic| topic.id).collect();
        ids.sort();
        let removals: Vec<_> =
            ids.into_iter().map(|id| Record::RemoveTopic(RemoveTopicRecord { id })).collect();
        let mut pruned = before.clone();
        removals.iter().for_each(|record| pruned.apply(record).expect("the topic is there"));
        if !removals.is_empty() {
            let update = ImageUpdate { before, after: pruned.clone(), records: Some(removals) };
            self.announce(update);
        }
        self.announce(ImageUpdate { before: pruned, after, records: None });
    }

    fn announce(&mut self, update: ImageUpdate) {
        self.effects.push_back(Effect::Applied(Box::new(update)));
    }
}
