//! One link's planner at work. Each round looks at the source, puts what it saw to [`plan`](super::plan), and carries
//! out the result. A round assumes nothing of the one before, so any node can take over at any time.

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

use super::commands::{dated, follow, order};
use super::equipment::Equipment;
use super::peers;
use super::plan::discovery::{Discovery, Fed, Moves};
use super::plan::promotion::{self, CatchUp, Sight, Verdict};
use super::plan::readers::Readers;
use super::plan::write_gaps::{Unsettled, WriteGaps};
use super::plan::{late_writes, offsets, standing, unmatched};
use super::source::Chart;
use super::wire::{InspectLinksRequest, MirrorPartitionStatus, PlannerReport, SourceEnd};

/// How often the settings of topics that are already copied are read again.
const SETTINGS_PERIOD: Duration = Duration::from_secs(3);

/// How many of a halted topic's partitions get a notice with their offset. The rest share one without.
const NOTICES_PER_HALT: usize = 32;

/// The most of a link's left-over problems that a promotion stores.
const PROBLEMS_KEPT_AT_PROMOTION: usize = 100;

/// Reading all the source's other groups takes no more than one part in this many of the time.
const REST_PER_GROUP_SURVEY: u32 = 20;

pub(super) struct Planner {
    shard: Rc<Shard>,
    equipment: Option<Equipment>,
    discovery: Discovery,
    catch_up: Option<CatchUp>,
    readers: Readers,
    /// The source's, when topics last followed. A copy that is made anew of one of these starts where that does.
    known_topics: HashSet<String>,
    write_gaps: WriteGaps,
    /// The version of the promotion for which the source's timestamps have been searched.
    searched_for: Option<i64>,
    /// Before this, the groups that do not follow are not read again.
    groups_due_at: Instant,
    /// What was last stored about writes after the promotion.
    late_writes: Vec<Notice>,
    described_at: Option<Instant>,
    /// What the last reading of settings found wrong, for the rounds that read none.
    setting_problems: Vec<Notice>,
    /// The topics here of which some partition had a problem at the last look.
    troubled: HashSet<Uuid>,
    pub outlook: PlannerReport,
}

impl Planner {
    pub(super) fn new(shard: Rc<Shard>, link_id: Uuid) -> Self {
        Self {
            shard,
            equipment: None,
            discovery: Discovery::default(),
            catch_up: None,
            readers: Readers::default(),
            known_topics: HashSet::default(),
            write_gaps: WriteGaps::default(),
            searched_for: None,
            groups_due_at: Instant::now(),
            late_writes: Vec::new(),
            described_at: None,
            setting_problems: Vec::new(),
            troubled: HashSet::default(),
            outlook: PlannerReport { link_id, ..PlannerReport::default() },
        }
    }

    /// Returns whether the source could be used. `is_watched` says that somebody waits for the link's status.
    pub(super) async fn round(&mut self, link: &Arc<Link>, is_watched: bool) -> bool {
        self.outlook.problems.clear();
        if link.state == LinkState::Promoted {
            self.report_late_writes(link).await;
            return true;
        }
        if link.state.seals() {
            self.finish(link).await;
            return true;
        }
        let sight = self.look(link, is_watched).await;
        let is_reached = sight.is_ok();
        self.outlook.problems.extend(sight.as_ref().err().cloned());
        if link.state == LinkState::CatchingUp {
            self.promote(link, sight).await;
        }
        is_reached
    }

    /// The source's chart, if it is still the same cluster.
    async fn chart(&mut self, link: &Arc<Link>) -> Result<Chart, Notice> {
        let equipment = match self.equipment.take().filter(|equipment| equipment.suits(link)) {
            Some(equipment) => equipment,
            None => {
                Equipment::of(link).await.map_err(|it| Notice::new(NoticeKind::Refused, "", it))?
            }
        };
        let Equipment { source, selection, .. } = self.equipment.insert(equipment);
        let chart = source.chart(selection).await?;
        let (known, found) = (&link.source_cluster_id, &chart.cluster_id);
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
        Ok(chart)
    }

    fn equipment(&self) -> &Equipment {
        self.equipment.as_ref().expect("it drew the chart")
    }

    /// Groups are read before the source's ends, and those before the copies. So a copy that is found whole has all
    /// that the groups were found to have read.
    async fn look(&mut self, link: &Arc<Link>, is_watched: bool) -> Result<Sight, Notice> {
        let chart = self.chart(link).await?;
        let mut moves = self.compare(link, &chart).await?;
        let mut unfinished = Vec::new();
        let is_promoting = link.state == LinkState::CatchingUp;
        if is_watched || is_promoting {
            let problems = self.find_unfollowed_groups(&chart).await;
            moves.problems.extend(problems.into_iter().filter(|_| is_promoting));
        }
        let equipment @ Equipment { source, .. } = self.equipment();
        let (mut groups, mut has_all_groups, mut has_followed) = (Vec::new(), false, false);
        if link.state.copies() {
            let is_late = |name: &str| link.has_first_topics && !self.known_topics.contains(name);
            match follow(&self.shard, link, source, &chart, &mut moves, is_late).await {
                Ok(problems) => {
                    moves.problems.extend(problems);
                    has_followed = true;
                }
                Err(problem) => unfinished.push(problem),
            }
            if link.follows_groups() {
                let (found, problems) = equipment.followed_groups(&chart, is_promoting).await;
                (groups, has_all_groups) = (found, problems.is_empty());
                unfinished.extend(problems);
                moves
                    .problems
                    .extend(unmatched::groups(link, groups.len()).filter(|_| has_all_groups));
            }
        }
        if has_followed {
            self.known_topics = chart.topic_names().map(str::to_owned).collect();
        }
        let told = self.read_ends(link, &chart).await;
        let mut standings = self.standings(link).await;
        let troubled = standings.iter().filter(|it| it.has_problem || !it.copied_offset.is_known());
        self.troubled = troubled.map(|standing| standing.topic_id).collect();
        if is_promoting && self.discovery.settling().next().is_some() {
            unfinished.push(Notice::new(NoticeKind::Behind, "", "new settings have yet to follow"));
        }
        for (topic_id, notice) in moves.halts {
            unfinished.extend(self.halt(link, topic_id, notice, &mut standings).await.err());
        }

        if is_promoting {
            let now = Instant::now();
            moves.problems.extend(self.readers.look(now, &groups, has_all_groups, &standings));
        } else {
            self.readers = Readers::default();
        }
        let groups = offsets::translate(groups, &standings);
        for (id, code) in peers::deliver_offsets(&self.shard, link.id, groups).await {
            let (list, reason) = match code {
                ErrorCode::NON_EMPTY_GROUP => (&mut moves.problems, "it is active here".to_owned()),
                code => (&mut unfinished, code.to_string()),
            };
            let detail = format!("the offsets of group {} do not follow: {reason}", Quoted(&id));
            list.push(Notice::new(NoticeKind::Group, "", detail));
        }

        // A topic that is not shown may still be there, so only force leaves behind what it is known to have had.
        standings.retain(|standing| {
            !standing.is_halted
                && (chart.has_topic(&standing.source_topic) || standing.lag_records() > Some(0))
        });
        if is_promoting && link.promotion.is_forced && link.follows_groups() {
            moves.problems.extend(promotion::stale_offsets(&standings));
        }
        for standing in &mut standings {
            let told = told.get(&(standing.topic_id, standing.partition));
            standing.source_end_offset = told.copied().unwrap_or(Offset::NONE);
        }
        let unsettled = if is_promoting { self.unsettled(link, &chart).await } else { None };
        let sight =
            Sight { partitions: standings, unfinished: unfinished.first().cloned(), unsettled };
        self.outlook.problems.extend(moves.problems.into_iter().chain(unfinished));
        Ok(sight)
    }

    /// Returns why some may have been overlooked.
    async fn find_unfollowed_groups(&mut self, chart: &Chart) -> Vec<Notice> {
        let began = Instant::now();
        if began < self.groups_due_at {
            return Vec::new();
        }
        let (ids, problems) = self.equipment().unfollowed_groups(chart).await;
        self.outlook.unfollowed_groups = ids;
        // An operator who asks twice in a moment is answered afresh, if that is cheap.
        let rest = (began.elapsed() * REST_PER_GROUP_SURVEY).saturating_sub(SETTINGS_PERIOD);
        self.groups_due_at = Instant::now() + rest;
        problems
    }

    /// Tells of a topic whose producers may only be between two writes.
    async fn unsettled(&mut self, link: &Link, chart: &Chart) -> Option<Notice> {
        let image = self.shard.image();
        let has_searched =
            self.searched_for.replace(link.promotion.version) == Some(link.promotion.version);
        if !has_searched && !link.promotion.is_forced {
            let topics = live_topics(&image, link);
            self.equipment.as_ref()?.search_writes(chart, topics, &mut self.write_gaps).await;
        }
        let Unsettled { topic_id, gap_ms, wait_ms } = self.write_gaps.unsettled(now_ms())?;
        let detail = format!(
            "the source has lately gone {} s between two writes, so its producers count as stopped only \
             after {} s without one",
            gap_ms / 1000,
            wait_ms / 1000
        );
        Some(Notice::new(NoticeKind::Behind, &image.topic_by_id(topic_id)?.name, detail))
    }

    /// A source that is out of reach is no problem any more, since it may have been shut down. One that refuses the link
    /// is still running, and may be written unseen.
    async fn report_late_writes(&mut self, link: &Arc<Link>) {
        let chart = match self.chart(link).await {
            Ok(chart) => chart,
            Err(problem) if problem.kind == NoticeKind::Unreachable => return,
            Err(problem) => return self.outlook.problems.push(problem),
        };
        let ends = self.equipment().source.offsets(&chart, chart.topic_names(), LATEST_TIMESTAMP);
        let found = late_writes::notices(link, ends.await, |name| chart.topic_id(name));
        if found != self.late_writes {
            let filing =
                AddNotices { link_id: link.id, notices: dated(found.clone()), halts: None };
            if order(&self.shard, &filing).await.is_ok() {
                self.late_writes = found;
            }
        }
    }

    async fn compare(&mut self, link: &Link, chart: &Chart) -> Result<Moves, Notice> {
        let (image, now) = (self.shard.image(), Instant::now());
        let is_due = link.state == LinkState::CatchingUp
            || self.described_at.is_none_or(|then| now - then >= SETTINGS_PERIOD);
        let settling: HashSet<_> = self.discovery.settling().collect();
        let recent = image.mirrored_by(link.id);
        let recent = recent.filter(|(topic, _)| !is_due && !settling.contains(&topic.id));
        let recent: HashMap<_, _> = recent.map(|(_, origin)| (&*origin.topic, origin)).collect();
        let mut survey = self.equipment().source.survey(link, chart, &recent).await?;
        if is_due {
            (self.described_at, self.setting_problems) = (Some(now), survey.problems.clone());
        } else {
            survey.problems.extend(self.setting_problems.iter().cloned());
        }
        // A topic that was there and is gone has a problem of its own.
        let fed = image.mirrored_by(link.id).map(|(_, origin)| &*origin.topic);
        survey
            .problems
            .extend(unmatched::topics(&link.topics, &chart.topic_names().chain(fed).collect()));
        let fed = image.mirrored_by(link.id).map(|(topic, origin)| Fed {
            topic_id: topic.id,
            origin,
            is_troubled: self.troubled.contains(&topic.id),
        });
        Ok(self.discovery.compare(now, link, &image.cluster_id_text(), fed, survey))
    }

    /// Returns the ends that the source has just told, by topic here and partition. Others stay as they last were.
    async fn read_ends(&mut self, link: &Link, chart: &Chart) -> HashMap<(Uuid, i32), Offset> {
        let image = self.shard.image();
        let ids = live_topics(&image, link);
        let ends = self.equipment().source.offsets(chart, ids.keys().copied(), LATEST_TIMESTAMP);
        let told: HashMap<_, _> = (ends.await.into_iter())
            .filter_map(|((name, partition), end)| Some(((*ids.get(&*name)?, partition), end)))
            .collect();
        let known = &mut self.outlook.source_ends;
        let mut growth = HashMap::<_, bool>::default();
        for end in known.iter() {
            if let Some(&offset) = told.get(&(end.topic_id, end.partition)) {
                *growth.entry(end.topic_id).or_default() |= offset > end.offset;
            }
        }
        let now_ms = now_ms();
        growth.into_iter().for_each(|(id, has_grown)| self.write_gaps.look(id, now_ms, has_grown));
        self.write_gaps.retain(|topic_id| image.topic_by_id(topic_id).is_some());
        known.retain(|end| {
            image.topic_by_id(end.topic_id).is_some()
                && !told.contains_key(&(end.topic_id, end.partition))
        });
        known.extend(told.iter().map(|(&(topic_id, partition), &offset)| SourceEnd {
            topic_id,
            partition,
            offset,
        }));
        told
    }

    async fn standings(&self, link: &Link) -> Vec<MirrorPartitionStatus> {
        let request = InspectLinksRequest { link_ids: vec![link.id], ..Default::default() };
        let copies = peers::gather_copies(&self.shard, request).await;
        standing::standings(&self.shard.image(), link.id, &copies, &self.outlook.source_ends)
    }

    async fn halt(
        &self,
        link: &Link,
        topic_id: Uuid,
        notice: Notice,
        standings: &mut [MirrorPartitionStatus],
    ) -> Result<(), Notice> {
        let mut notices = Vec::new();
        for standing in standings.iter_mut().filter(|standing| standing.topic_id == topic_id) {
            standing.is_halted = true;
            let (partition, first_offset) = (standing.partition, standing.copied_offset);
            notices.push(Notice { partition, first_offset, ..notice.clone() });
        }
        if !(1..=NOTICES_PER_HALT).contains(&notices.len()) {
            notices.truncate(NOTICES_PER_HALT);
            notices.push(notice);
        }
        let (link_id, notices) = (link.id, dated(notices));
        order(&self.shard, &AddNotices { link_id, notices, halts: Some(topic_id) }).await.map(drop)
    }

    async fn promote(&mut self, link: &Link, sight: Result<Sight, Notice>) {
        let now = Instant::now();
        let attempt = self.catch_up.take().filter(|attempt| attempt.promotion == link.promotion);
        let attempt = attempt.unwrap_or_else(|| CatchUp::new(link.promotion.clone(), now));
        let is_reached = sight.is_ok();
        match self.catch_up.insert(attempt).judge(now, sight) {
            Verdict::Wait(obstacle) => self.outlook.problems.extend(obstacle),
            Verdict::GiveUp(reason) => self.advance(link, true, vec![reason], None).await,
            Verdict::Seal => {
                // No planner will be left to tell of them.
                let mut notices = self.outlook.problems.clone();
                notices.truncate(PROBLEMS_KEPT_AT_PROMOTION);
                notices.extend(unmatched::unfollowed(&self.outlook.unfollowed_groups));
                if !is_reached && link.follows_groups() {
                    let detail = "offsets are as they were when the source was last reached, so \
                                  consumers may read some records again";
                    notices.push(Notice::new(NoticeKind::Group, "", detail));
                }
                self.advance(link, false, notices, None).await
            }
        }
    }

    /// Lets go of the topics once every partition is sealed.
    async fn finish(&mut self, link: &Arc<Link>) {
        if let Some(open) = self.standings(link).await.iter().find(|it| !it.is_sealed) {
            let detail = "its leader here has yet to stop copying and abort what is open";
            let problem = Notice::new(NoticeKind::Behind, &open.topic, detail);
            return self.outlook.problems.push(Notice { partition: open.partition, ..problem });
        }
        let (mut notices, mut promoted_topics) = (Vec::new(), None);
        if link.state == LinkState::Sealing {
            // A producer may have written between the last look and the seal.
            let told = match self.chart(link).await {
                Ok(chart) => self.read_ends(link, &chart).await,
                Err(_) => HashMap::default(),
            };
            let is_certain = |standing: &MirrorPartitionStatus| {
                !link.promotion.is_forced && standing.source_end_offset.is_known()
                    || told.contains_key(&(standing.topic_id, standing.partition))
            };
            let standings = self.standings(link).await;
            if !standings.iter().all(|standing| standing.is_sealed) {
                return;
            }
            notices = promotion::missing(&standings, is_certain);
            promoted_topics =
                Some(late_writes::promoted_topics(&self.shard.image(), link, &standings));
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
        let (from, promotion, notices) = (link.state, link.promotion.clone(), dated(notices));
        let step =
            AdvanceLink { link_id: link.id, from, promotion, gives_up, notices, promoted_topics };
        self.outlook.problems.extend(order(&self.shard, &step).await.err());
    }
}

/// The topics that the link still copies: by their names at the source, their ids here.
fn live_topics<'a>(image: &'a Image, link: &Link) -> HashMap<&'a str, Uuid> {
    let live = image.mirrored_by(link.id).filter(|(_, origin)| origin.halt.is_none());
    live.map(|(topic, origin)| (&*origin.topic, topic.id)).collect()
}
