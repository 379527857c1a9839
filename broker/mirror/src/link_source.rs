//! A link's compiled patterns and its client for the source. They are rebuilt when the link's
//! definition changes.

use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use ringlog_common::clock::now_ms;
use ringlog_metadata::{Link, Notice};
use uuid::Uuid;

use super::plan::discovery::Filters;
use super::plan::offsets::SourceGroup;
use super::plan::unmatched;
use super::plan::write_gaps::{TimestampSearch, WriteGaps};
use super::source::{SourceAdmin, SourceMetadata};

pub(super) struct LinkSource {
    link: Arc<Link>,
    pub filters: Rc<Filters>,
    pub admin: SourceAdmin,
}

impl LinkSource {
    pub(super) async fn of(link: &Arc<Link>) -> Result<Self, String> {
        let filters = Rc::new(Filters::of(link)?);
        Ok(Self { link: link.clone(), filters, admin: SourceAdmin::of(link).await? })
    }

    pub(super) fn matches(&self, link: &Link) -> bool {
        let own = &self.link;
        (&own.source, &own.source_settings, &own.groups)
            == (&link.source, &link.source_settings, &link.groups)
    }

    /// The groups whose offsets the link copies, and the errors that may have hidden some.
    pub(super) async fn synced_groups(
        &self,
        metadata: &SourceMetadata,
        checks_members: bool,
    ) -> (Vec<SourceGroup>, Vec<Notice>) {
        let filters = self.filters.clone();
        self.admin.groups(metadata, move |id| filters.has_group(id), checks_members).await
    }

    /// The other groups that consume the link's topics, and the errors that may have hidden some.
    pub(super) async fn unfollowed_groups(
        &self,
        metadata: &SourceMetadata,
    ) -> (Vec<String>, Vec<Notice>) {
        let filters = self.filters.clone();
        let (groups, problems) =
            self.admin.groups(metadata, move |id| !filters.has_group(id), false).await;
        (unmatched::consumer_groups(groups, |topic| metadata.has_topic(topic)), problems)
    }

    /// Adds to `gaps` the writes that the timestamps of the source's latest records show. `topics`
    /// maps source names to local ids.
    pub(super) async fn search_writes(
        &self,
        metadata: &SourceMetadata,
        topics: HashMap<&str, Uuid>,
        gaps: &mut WriteGaps,
    ) {
        let now_ms = now_ms();
        let mut searches: Vec<_> =
            topics.into_iter().map(|(name, id)| (name, id, TimestampSearch::new(now_ms))).collect();
        while !searches.is_empty() {
            let asked = searches.iter().map(|(name, _, search)| (*name, search.from_ms));
            let found = self.admin.first_timestamps(metadata, asked).await;
            searches.retain_mut(|(name, topic_id, search)| {
                found.get(*name).is_some_and(|&found_ms| gaps.learn(*topic_id, search, found_ms))
            });
        }
    }
}
