//! Runs the rounds of one link's planner. Each round reads the source's state, lets
//! [`plan`](super::plan) decide, and carries out the result. No round depends on the one before, so
//! any node can take over at any time.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use ringlog_common::clock::now_ms;
use ringlog_config::Quoted;
use ringlog_controller::{AddNotices, AdvanceLink};
use ringlog_metadata::{Image, Link, LinkState, Notice, NoticeKind};
use ringlog_protocol::messages::link::PromotedTopic;
use ringlog_protocol::messages::list_offsets::LATEST_TIMESTAMP;
use ringlog_protocol::{ErrorCode, Offset};
use ringlog_shard::Shard;
use uuid::Uuid;

use super::commands::{submit, sync_topics, with_time};
use super::copy::{MirrorRegistry, reports};
use super::group_offsets::OffsetSync;
use super::link_source::LinkSource;
use super::plan::active_groups::ActiveGroups;
use super::plan::discovery::{Discovery, MirrorTopic, TopicChanges};
use super::plan::promotion::{self, CatchUp, Decision, Observation};
use super::plan::write_gaps::{RecentlyWritten, WriteGaps};
use super::plan::{late_writes, offsets, status, unmatched};
use super::source::SourceMetadata;
use super::wire::{InspectLinksRequest, MirrorPartitionStatus, PlannerReport, SourceEnd};

/// How often the settings of topics that are already copied are read again.
const SETTINGS_PERIOD: Duration = Duration::from_secs(3);

/// How many of a halted topic's partitions get a notice with their offset. The rest share one
/// without.
const NOTICES_PER_HALT: usize = 32;

/// A promotion stores at most this many of the link's remaining problems.
const PROBLEMS_KEPT_AT_PROMOTION: usize = 100;

/// After a scan of the source's other groups, the planner pauses for about this many times as long
/// as the scan took.
const GROUP_SCAN_PAUSE_FACTOR: u32 = 20;

pub(super) struct Planner {
    shard: Rc<Shard>,
    registry: Rc<MirrorRegistry>,
    offset_sync: Rc<OffsetSync>,
    source: Option<LinkSource>,
    discovery: Discovery,
    catch_up: Option<CatchUp>,
    active_groups: ActiveGroups,
    /// The source's topics at the last successful sync. If the mirror of one of these is created
    /// again, it starts at the source's log start offset.
    known_topics: HashSet<String>,
    write_gaps: WriteGaps,
    /// The version of the promotion for which the source's timestamps have been searched.
    searched_for: Option<i64>,
    /// The groups that the link does not copy are not scanned again before this time.
    groups_due_at: Instant,
    /// What was last stored about writes after the promotion.
    late_writes: Vec<Notice>,
    described_at: Option<Instant>,
    /// The problems from the last time that settings were read, which are repeated in the rounds
    /// between.
    setting_problems: Vec<Notice>,
    /// The mirror topics of which some partition had a problem in the last round.
    failing: HashSet<Uuid>,
    pub report: PlannerReport,
}

impl Planner {
    pub(super) fn new(
        registry: Rc<MirrorRegistry>,
        offset_sync: Rc<OffsetSync>,
        link_id: Uuid,
    ) -> Self {
        Self {
            shard: registry.shard.clone(),
            registry,
            offset_sync,
            source: None,
            discovery: Discovery::default(),
            catch_up: None,
            active_groups: ActiveGroups::default(),
            known_topics: HashSet::default(),
            write_gaps: WriteGaps::default(),
            searched_for: None,
            groups_due_at: Instant::now(),
            late_writes: Vec::new(),
            described_at: None,
            setting_problems: Vec::new(),
            failing: HashSet::default(),
            report: PlannerReport { link_id, ..PlannerReport::default() },
        }
    }

    /// Returns whether the source could be used. `is_status_wanted` says that somebody waits for
    /// the link's status.
    pub(super) async fn round(&mut self, link: &Arc<Link>, is_status_wanted: bool) -> bool {
        self.report.problems.clear();
        if link.state == LinkState::Promoted {
            self.report_late_writes(link).await;
            return true;
        }
        if link.state.seals() {
            self.finish(link).await;
            return true;
        }
        let observation = self.observe(link, is_status_wanted).await;
        let is_reached = observation.is_ok();
        self.report.problems.extend(observation.as_ref().err().cloned());
        if link.state == LinkState::CatchingUp {
            self.promote(link, observation).await;
        }
        is_reached
    }

    /// Fetches the source's metadata, and checks that it is still the same cluster.
    async fn metadata(&mut self, link: &Arc<Link>) -> Result<SourceMetadata, Notice> {
        let source = match self.source.take().filter(|source| source.matches(link)) {
            Some(source) => source,
            None => {
                LinkSource::of(link).await.map_err(|it| Notice::new(NoticeKind::Refused, "", it))?
            }
        };
        let LinkSource { admin, filters, .. } = self.source.insert(source);
        let metadata = admin.metadata(filters).await?;
        let (known, found) = (&link.source_cluster_id, &metadata.cluster_id);
        if *found == self.shard.image().cluster_id_text() {
            return Err(Notice::new(NoticeKind::Loop, "", "the source is this cluster itself"));
        }
        if !known.is_empty() && known != found {
            let detail = format!(
                "the source was the cluster {} and is now {}, so it was recreated or its address leads \
                 elsewhere; nothing is copied from it",
                Quoted(known),
                Quoted(found)
            );
            return Err(Notice::new(NoticeKind::SourceChanged, "", detail));
        }
        Ok(metadata)
    }

    fn source(&self) -> &LinkSource {
        self.source.as_ref().expect("it has fetched the metadata")
    }

    /// Group offsets are read first, then the source's end offsets, and then the mirror partitions'
    /// progress. So a partition that is found to have caught up has every record that the groups
    /// were found to have read.
    async fn observe(
        &mut self,
        link: &Arc<Link>,
        is_status_wanted: bool,
    ) -> Result<Observation, Notice> {
        let metadata = self.metadata(link).await?;
        let mut changes = self.compare(link, &metadata).await?;
        let mut unfinished = Vec::new();
        let is_promoting = link.state == LinkState::CatchingUp;
        if is_status_wanted || is_promoting {
            let problems = self.find_unfollowed_groups(&metadata).await;
            changes.problems.extend(problems.into_iter().filter(|_| is_promoting));
        }
        let source = self.source();
        let (mut groups, mut has_all_groups, mut has_synced) = (Vec::new(), false, false);
        if link.state.copies() {
            let is_late = |name: &str| link.has_first_topics && !self.known_topics.contains(name);
            match sync_topics(&self.shard, link, &source.admin, &metadata, &mut changes, is_late)
                .await
            {
                Ok(problems) => {
                    changes.problems.extend(problems);
                    has_synced = true;
                }
                Err(problem) => unfinished.push(problem),
            }
            if link.follows_groups() {
                let (found, problems) = source.synced_groups(&metadata, is_promoting).await;
                (groups, has_all_groups) = (found, problems.is_empty());
                unfinished.extend(problems);
                changes
                    .problems
                    .extend(unmatched::groups(link, groups.len()).filter(|_| has_all_groups));
            }
        }
        if has_synced {
            self.known_topics = metadata.topic_names().map(str::to_owned).collect();
        }
        let listed = self.read_ends(link, &metadata).await;
        let mut statuses = self.statuses(link).await;
        let failing = statuses.iter().filter(|it| it.has_problem || !it.copied_offset.is_known());
        self.failing = failing.map(|status| status.topic_id).collect();
        if is_promoting && self.discovery.settling().next().is_some() {
            unfinished.push(Notice::new(NoticeKind::Behind, "", "new settings have yet to follow"));
        }
        for (topic_id, notice) in changes.halts {
            unfinished.extend(self.halt(link, topic_id, notice, &mut statuses).await.err());
        }

        if is_promoting {
            let now = Instant::now();
            changes.problems.extend(self.active_groups.observe(
                now,
                &groups,
                has_all_groups,
                &statuses,
            ));
        } else {
            self.active_groups = ActiveGroups::default();
        }
        let groups = offsets::translate(groups, &statuses);
        for (id, code) in self.offset_sync.send(link.id, groups).await {
            let (list, reason) = match code {
                ErrorCode::NON_EMPTY_GROUP => {
                    (&mut changes.problems, "it is active here".to_owned())
                }
                code => (&mut unfinished, code.to_string()),
            };
            let detail = format!("the offsets of group {} do not follow: {reason}", Quoted(&id));
            list.push(Notice::new(NoticeKind::Group, "", detail));
        }

        // A topic that the source does not list may still exist, so only a forced promotion leaves
        // behind records that it is known to have had.
        statuses.retain(|status| {
            !status.is_halted
                && (metadata.has_topic(&status.source_topic) || status.lag_records() > Some(0))
        });
        if is_promoting && link.promotion.is_forced && link.follows_groups() {
            changes.problems.extend(promotion::stale_offsets(&statuses));
        }
        for status in &mut statuses {
            let listed = listed.get(&(status.topic_id, status.partition));
            status.source_end_offset = listed.copied().unwrap_or(Offset::NONE);
        }
        let recently_written =
            if is_promoting { self.recently_written(link, &metadata).await } else { None };
        let observation = Observation {
            partitions: statuses,
            unfinished: unfinished.first().cloned(),
            recently_written,
        };
        self.report.problems.extend(changes.problems.into_iter().chain(unfinished));
        Ok(observation)
    }

    /// Returns the errors that may have hidden some groups.
    async fn find_unfollowed_groups(&mut self, metadata: &SourceMetadata) -> Vec<Notice> {
        let began = Instant::now();
        if began < self.groups_due_at {
            return Vec::new();
        }
        let (ids, problems) = self.source().unfollowed_groups(metadata).await;
        self.report.unfollowed_groups = ids;
        // A cheap scan needs no pause, so an operator who asks twice in a moment gets a fresh
        // answer.
        let rest = (began.elapsed() * GROUP_SCAN_PAUSE_FACTOR).saturating_sub(SETTINGS_PERIOD);
        self.groups_due_at = Instant::now() + rest;
        problems
    }

    /// Reports a topic whose producers may only be between two writes.
    async fn recently_written(&mut self, link: &Link, metadata: &SourceMetadata) -> Option<Notice> {
        let image = self.shard.image();
        let has_searched =
            self.searched_for.replace(link.promotion.version) == Some(link.promotion.version);
        if !has_searched && !link.promotion.is_forced {
            let topics = live_topics(&image, link);
            self.source.as_ref()?.search_writes(metadata, topics, &mut self.write_gaps).await;
        }
        let RecentlyWritten { topic_id, gap_ms, wait_ms } =
            self.write_gaps.recently_written(now_ms())?;
        let detail = format!(
            "the source has lately gone {} s between two writes, so its producers count as stopped only \
             after {} s without one",
            gap_ms / 1000,
            wait_ms / 1000
        );
        Some(Notice::new(NoticeKind::Behind, &image.topic_by_id(topic_id)?.name, detail))
    }

    /// An unreachable source is no longer a problem, since it may have been shut down. One that
    /// rejects the link is still running, and may be written unnoticed.
    async fn report_late_writes(&mut self, link: &Arc<Link>) {
        let metadata = match self.metadata(link).await {
            Ok(metadata) => metadata,
            Err(problem) if problem.kind == NoticeKind::Unreachable => return,
            Err(problem) => return self.report.problems.push(problem),
        };
        let ends = self.source().admin.offsets(&metadata, metadata.topic_names(), LATEST_TIMESTAMP);
        let found = late_writes::notices(link, ends.await, |name| metadata.topic_id(name));
        if found != self.late_writes {
            let command =
                AddNotices { link_id: link.id, notices: with_time(found.clone()), halts: None };
            if submit(&self.shard, &command).await.is_ok() {
                self.late_writes = found;
            }
        }
    }

    async fn compare(
        &mut self,
        link: &Link,
        metadata: &SourceMetadata,
    ) -> Result<TopicChanges, Notice> {
        let (image, now) = (self.shard.image(), Instant::now());
        let is_due = link.state == LinkState::CatchingUp
            || self.described_at.is_none_or(|then| now - then >= SETTINGS_PERIOD);
        let settling: HashSet<_> = self.discovery.settling().collect();
        let recent = image.mirrored_by(link.id);
        let recent = recent.filter(|(topic, _)| !is_due && !settling.contains(&topic.id));
        let recent: HashMap<_, _> = recent.map(|(_, origin)| (&*origin.topic, origin)).collect();
        let mut described = self.source().admin.describe_topics(link, metadata, &recent).await?;
        if is_due {
            (self.described_at, self.setting_problems) = (Some(now), described.problems.clone());
        } else {
            described.problems.extend(self.setting_problems.iter().cloned());
        }
        // Mirrored topics count as matches, since one that has disappeared is reported as a problem
        // of its own.
        let mirrored = image.mirrored_by(link.id).map(|(_, origin)| &*origin.topic);
        described.problems.extend(unmatched::topics(
            &link.topics,
            &metadata.topic_names().chain(mirrored).collect(),
        ));
        let mirrored = image.mirrored_by(link.id).map(|(topic, origin)| MirrorTopic {
            topic_id: topic.id,
            origin,
            is_failing: self.failing.contains(&topic.id),
        });
        Ok(self.discovery.compare(now, link, &image.cluster_id_text(), mirrored, described))
    }

    /// Returns the end offsets that the source has just listed, by mirror topic and partition. The
    /// report keeps the last known value for the others.
    async fn read_ends(
        &mut self,
        link: &Link,
        metadata: &SourceMetadata,
    ) -> HashMap<(Uuid, i32), Offset> {
        let image = self.shard.image();
        let ids = live_topics(&image, link);
        let ends = self.source().admin.offsets(metadata, ids.keys().copied(), LATEST_TIMESTAMP);
        let listed: HashMap<_, _> = (ends.await.into_iter())
            .filter_map(|((name, partition), end)| Some(((*ids.get(&*name)?, partition), end)))
            .collect();
        let known = &mut self.report.source_ends;
        let mut growth = HashMap::<_, bool>::default();
        for end in known.iter() {
            if let Some(&offset) = listed.get(&(end.topic_id, end.partition)) {
                *growth.entry(end.topic_id).or_default() |= offset > end.offset;
            }
        }
        let now_ms = now_ms();
        growth
            .into_iter()
            .for_each(|(id, has_grown)| self.write_gaps.observe(id, now_ms, has_grown));
        self.write_gaps.retain(|topic_id| image.topic_by_id(topic_id).is_some());
        known.retain(|end| {
            image.topic_by_id(end.topic_id).is_some()
                && !listed.contains_key(&(end.topic_id, end.partition))
        });
        known.extend(listed.iter().map(|(&(topic_id, partition), &offset)| SourceEnd {
            topic_id,
            partition,
            offset,
        }));
        listed
    }

    async fn statuses(&self, link: &Link) -> Vec<MirrorPartitionStatus> {
        let request = InspectLinksRequest { link_ids: vec![link.id], ..Default::default() };
        let copies = reports::collect(&self.registry, request).await;
        status::statuses(&self.shard.image(), link.id, &copies, &self.report.source_ends)
    }

    async fn halt(
        &self,
        link: &Link,
        topic_id: Uuid,
        notice: Notice,
        statuses: &mut [MirrorPartitionStatus],
    ) -> Result<(), Notice> {
        let mut notices = Vec::new();
        for status in statuses.iter_mut().filter(|status| status.topic_id == topic_id) {
            status.is_halted = true;
            let (partition, first_offset) = (status.partition, status.copied_offset);
            notices.push(Notice { partition, first_offset, ..notice.clone() });
        }
        if !(1..=NOTICES_PER_HALT).contains(&notices.len()) {
            notices.truncate(NOTICES_PER_HALT);
            notices.push(notice);
        }
        let (link_id, notices) = (link.id, with_time(notices));
        submit(&self.shard, &AddNotices { link_id, notices, halts: Some(topic_id) }).await.map(drop)
    }

    async fn promote(&mut self, link: &Link, observation: Result<Observation, Notice>) {
        let now = Instant::now();
        let attempt = self.catch_up.take().filter(|attempt| attempt.promotion == link.promotion);
        let attempt = attempt.unwrap_or_else(|| CatchUp::new(link.promotion.clone(), now));
        let is_reached = observation.is_ok();
        match self.catch_up.insert(attempt).decide(now, observation) {
            Decision::Wait(obstacle) => self.report.problems.extend(obstacle),
            Decision::GiveUp(reason) => self.advance(link, true, vec![reason], None).await,
            Decision::Seal => {
                // These problems are stored, since no planner will be left to report them.
                let mut notices = self.report.problems.clone();
                notices.truncate(PROBLEMS_KEPT_AT_PROMOTION);
                notices.extend(unmatched::unfollowed(&self.report.unfollowed_groups));
                if !is_reached && link.follows_groups() {
                    let detail = "offsets are as they were when the source was last reached, so \
                                  consumers may read some records again";
                    notices.push(Notice::new(NoticeKind::Group, "", detail));
                }
                self.advance(link, false, notices, None).await
            }
        }
    }

    /// Completes the promotion or removal once every partition is sealed.
    async fn finish(&mut self, link: &Arc<Link>) {
        if let Some(open) = self.statuses(link).await.iter().find(|it| !it.is_sealed) {
            let detail = "its leader here has yet to stop copying and abort what is open";
            let problem = Notice::new(NoticeKind::Behind, &open.topic, detail);
            return self.report.problems.push(Notice { partition: open.partition, ..problem });
        }
        let (mut notices, mut promoted_topics) = (Vec::new(), None);
        if link.state == LinkState::Sealing {
            // A producer may have written between the last round and the seal.
            let listed = match self.metadata(link).await {
                Ok(metadata) => self.read_ends(link, &metadata).await,
                Err(_) => HashMap::default(),
            };
            let is_certain = |status: &MirrorPartitionStatus| {
                !link.promotion.is_forced && status.source_end_offset.is_known()
                    || listed.contains_key(&(status.topic_id, status.partition))
            };
            let statuses = self.statuses(link).await;
            if !statuses.iter().all(|status| status.is_sealed) {
                return;
            }
            notices = promotion::missing(&statuses, is_certain);
            promoted_topics =
                Some(late_writes::promoted_topics(&self.shard.image(), link, &statuses));
        }
        self.advance(link, false, notices, promoted_topics).await;
    }

    async fn advance(
        &mut self,
        link: &Link,
        gives_up: bool,
        notices: Vec<Notice>,
        promoted_topics: Option<Vec<PromotedTopic>>,
    ) {
        let (from, promotion, notices) = (link.state, link.promotion.clone(), with_time(notices));
        let step =
            AdvanceLink { link_id: link.id, from, promotion, gives_up, notices, promoted_topics };
        self.report.problems.extend(submit(&self.shard, &step).await.err());
    }
}

/// The local ids of the topics that the link still copies, by their names at the source.
fn live_topics<'a>(image: &'a Image, link: &Link) -> HashMap<&'a str, Uuid> {
    let live = image.mirrored_by(link.id).filter(|(_, origin)| origin.halt.is_none());
    live.map(|(topic, origin)| (&*origin.topic, topic.id)).collect()
}
