//! What a link's definition makes: its patterns and its way to the source. It is built again when that changes.

use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use ringlog_common::clock::now_ms;
use ringlog_metadata::{Link, Notice};
use uuid::Uuid;

use super::plan::discovery::Selection;
use super::plan::offsets::SourceGroup;
use super::plan::unmatched;
use super::plan::write_gaps::{Search, WriteGaps};
use super::source::{Chart, Source};

pub(super) struct Equipment {
    link: Arc<Link>,
    pub selection: Rc<Selection>,
    pub source: Source,
}

impl Equipment {
    pub(super) async fn of(link: &Arc<Link>) -> Result<Self, String> {
        let selection = Rc::new(Selection::of(link)?);
        Ok(Self { link: link.clone(), selection, source: Source::of(link).await? })
    }

    pub(super) fn suits(&self, link: &Link) -> bool {
        let own = &self.link;
        (&own.source, &own.source_settings, &own.groups)
            == (&link.source, &link.source_settings, &link.groups)
    }

    /// The groups whose offsets follow, and why that may not be all.
    pub(super) async fn followed_groups(
        &self,
        chart: &Chart,
        looks_for_members: bool,
    ) -> (Vec<SourceGroup>, Vec<Notice>) {
        let selection = self.selection.clone();
        self.source.groups(chart, move |id| selection.has_group(id), looks_for_members).await
    }

    /// The other groups that read the chart's topics, and why that may not be all.
    pub(super) async fn unfollowed_groups(&self, chart: &Chart) -> (Vec<String>, Vec<Notice>) {
        let selection = self.selection.clone();
        let (groups, problems) =
            self.source.groups(chart, move |id| !selection.has_group(id), false).await;
        (unmatched::readers(groups, |topic| chart.has_topic(topic)), problems)
    }

    /// Adds to `gaps` what the timestamps of the source's latest records tell. `topics` has their ids here.
    pub(super) async fn search_writes(
        &self,
        chart: &Chart,
        topics: HashMap<&str, Uuid>,
        gaps: &mut WriteGaps,
    ) {
        let now_ms = now_ms();
        let mut searches: Vec<_> =
            topics.into_iter().map(|(name, id)| (name, id, Search::new(now_ms))).collect();
        while !searches.is_empty() {
            let asked = searches.iter().map(|(name, _, search)| (*name, search.from_ms));
            let found = self.source.first_timestamps(chart, asked).await;
            searches.retain_mut(|(name, topic_id, search)| {
                found.get(*name).is_some_and(|&found_ms| gaps.learn(*topic_id, search, found_ms))
            });
        }
    }
}
