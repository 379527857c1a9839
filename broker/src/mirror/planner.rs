//! One link's planner at work. Each round looks at the source, puts what it saw to [`plan`](super::plan), and carries
//! out the result. A round assumes nothing of the one before, so any node can take over at any time.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::list_offsets::{EARLIEST_TIMESTAMP, LATEST_TIMESTAMP};
use uuid::Uuid;

use super::peers;
use super::plan::discovery::{Discovery, Fed, Moves, Selection};
use super::plan::promotion::{self, CatchUp, Sight, Verdict};
use super::plan::readers::Readers;
use super::plan::{offsets, standing};
use super::source::{Chart, Source};
use super::wire::{Outlook, SourceEnd, Standing};
use crate::config::Quoted;
use crate::metadata::{AdvanceLink, Command, FileNotices, FollowSource, Link, LinkState, Notice};
use crate::metadata::{OFFSETS_TOPIC, Origin, Ruling, Trouble};
use crate::shard::{Shard, now_ms};

/// How often the settings of topics that are already copied are read again.
const SETTINGS_PERIOD: Duration = Duration::from_secs(3);

/// The controller hears no heartbeats while it creates topics.
const TOPICS_PER_COMMAND: usize = 50;

/// How many of a halted topic's partitions get a notice with their offset. The rest share one without.
const NOTICES_PER_HALT: usize = 32;

/// The most of a link's left-over problems that a promotion stores.
const PROBLEMS_KEPT_AT_PROMOTION: usize = 100;

/// What a link's definition makes: it is built again when that changes.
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

    fn suits(&self, link: &Link) -> bool {
        (&self.link.source, &self.link.source_settings) == (&link.source, &link.source_settings)
    }
}

pub(super) struct Planner {
    shard: Rc<Shard>,
    equipment: Option<Equipment>,
    discovery: Discovery,
    catch_up: Option<CatchUp>,
    readers: Readers,
    described_at: Option<Instant>,
    /// What the last reading of settings found wrong, for the rounds that read none.
    setting_problems: Vec<Notice>,
    /// The topics here of which some partition had a problem at the last look.
    troubled: HashSet<Uuid>,
    pub outlook: Outlook,
}

impl Planner {
    pub(super) fn new(shard: Rc<Shard>, link_id: Uuid) -> Self {
        Self {
            shard,
            equipment: None,
            discovery: Discovery::default(),
            catch_up: None,
            readers: Readers::default(),
            described_at: None,
            setting_problems: Vec::new(),
            troubled: HashSet::default(),
            outlook: Outlook { link_id, ..Outlook::default() },
        }
    }

    /// Returns whether the source could be used.
    pub(super) async fn round(&mut self, link: &Arc<Link>) -> bool {
        self.outlook.problems.clear();
        if link.state.seals() {
            self.finish(link).await;
            return true;
        }
        let sight = self.look(link).await;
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
                Equipment::of(link).await.map_err(|it| Notice::new(Trouble::Refused, "", it))?
            }
        };
        let Equipment { source, selection, .. } = self.equipment.insert(equipment);
        let chart = source.chart(selection).await?;
        let (known, found) = (&link.source_cluster_id, &chart.cluster_id);
        if *found == self.shard.image().cluster_id_text() {
            return Err(Notice::new(Trouble::Loop, "", "the source is this cluster itself"));
        }
        if !known.is_empty() && known != found {
            let detail = format!(
                "the source was the cluster {} and is now {}, so it was recreated or its address leads \
                 elsewhere; nothing is copied from it",
                Quoted(known),
                Quoted(found)
            );
            return Err(Notice::new(Trouble::SourceChanged, "", detail));
        }
        Ok(chart)
    }

    fn equipment(&self) -> &Equipment {
        self.equipment.as_ref().expect("it drew the chart")
    }

    /// Groups are read before the source's ends, and those before the copies. So a copy that is found whole has all
    /// that the groups were found to have read.
    async fn look(&mut self, link: &Arc<Link>) -> Result<Sight, Notice> {
        let chart = self.chart(link).await?;
        let mut moves = self.compare(link, &chart).await?;
        let mut unfinished = Vec::new();
        let Equipment { source, selection, .. } = self.equipment();
        let is_promoting = link.state == LinkState::CatchingUp;
        let (mut groups, mut has_all_groups) = (Vec::new(), false);
        if link.state.copies() {
            match follow(&self.shard, link, source, &chart, &mut moves).await {
                Ok(problems) => moves.problems.extend(problems),
                Err(problem) => unfinished.push(problem),
            }
            if link.follows_groups() {
                let (found, problems) = source.groups(&chart, selection, is_promoting).await;
                (groups, has_all_groups) = (found, problems.is_empty());
                unfinished.extend(problems);
            }
        }
        let told = self.read_ends(link, &chart).await;
        let mut standings = self.standings(link).await;
        let troubled = standings.iter().filter(|it| it.has_problem || it.copied_offset < 0);
        self.troubled = troubled.map(|standing| standing.topic_id).collect();
        if is_promoting && self.discovery.settling().next().is_some() {
            unfinished.push(Notice::new(Trouble::Behind, "", "new settings have yet to follow"));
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
            list.push(Notice::new(Trouble::Group, "", detail));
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
            standing.source_end_offset = told.copied().unwrap_or(-1);
        }
        let sight = Sight { partitions: standings, unfinished: unfinished.first().cloned() };
        self.outlook.problems.extend(moves.problems.into_iter().chain(unfinished));
        Ok(sight)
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
        let fed = image.mirrored_by(link.id).map(|(topic, origin)| Fed {
            topic_id: topic.id,
            origin,
            is_troubled: self.troubled.contains(&topic.id),
        });
        Ok(self.discovery.compare(now, link, &image.cluster_id_text(), fed, survey))
    }

    /// Returns the ends that the source has just told, by topic here and partition. Others stay as they last were.
    async fn read_ends(&mut self, link: &Link, chart: &Chart) -> HashMap<(Uuid, i32), i64> {
        let image = self.shard.image();
        let live = image.mirrored_by(link.id).filter(|(_, origin)| origin.halt.is_none());
        let ids: HashMap<_, _> = live.map(|(topic, origin)| (&*origin.topic, topic.id)).collect();
        let ends = self.equipment().source.offsets(chart, ids.keys().copied(), LATEST_TIMESTAMP);
        let told: HashMap<_, _> = (ends.await.into_iter())
            .filter_map(|((name, partition), end)| Some(((*ids.get(&*name)?, partition), end)))
            .collect();
        let known = &mut self.outlook.source_ends;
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

    async fn standings(&self, link: &Link) -> Vec<Standing> {
        let copies = peers::gather_copies(&self.shard, vec![link.id]).await;
        standing::standings(&self.shard.image(), link.id, &copies, &self.outlook.source_ends)
    }

    async fn halt(
        &self,
        link: &Link,
        topic_id: Uuid,
        notice: Notice,
        standings: &mut [Standing],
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
        order(&self.shard, &FileNotices { link_id, notices, halts: Some(topic_id) }).await.map(drop)
    }

    async fn promote(&mut self, link: &Link, sight: Result<Sight, Notice>) {
        let now = Instant::now();
        let attempt = self.catch_up.take().filter(|attempt| attempt.promotion == link.promotion);
        let attempt = attempt.unwrap_or_else(|| CatchUp::new(link.promotion.clone(), now));
        let is_reached = sight.is_ok();
        match self.catch_up.insert(attempt).judge(now, sight) {
            Verdict::Wait(obstacle) => self.outlook.problems.extend(obstacle),
            Verdict::GiveUp(reason) => self.advance(link, true, vec![reason]).await,
            Verdict::Seal => {
                // No planner will be left to tell of them.
                let mut notices = self.outlook.problems.clone();
                notices.truncate(PROBLEMS_KEPT_AT_PROMOTION);
                if !is_reached && link.follows_groups() {
                    let detail = "offsets are as they were when the source was last reached, so \
                                  consumers may read some records again";
                    notices.push(Notice::new(Trouble::Group, "", detail));
                }
                self.advance(link, false, notices).await
            }
        }
    }

    /// Lets go of the topics once every partition is sealed.
    async fn finish(&mut self, link: &Arc<Link>) {
        if let Some(open) = self.standings(link).await.iter().find(|it| !it.is_sealed) {
            let detail = "its leader here has yet to stop copying and abort what is open";
            let problem = Notice::new(Trouble::Behind, &open.topic, detail);
            return self.outlook.problems.push(Notice { partition: open.partition, ..problem });
        }
        let mut notices = Vec::new();
        if link.state == LinkState::Sealing {
            // A producer may have written between the last look and the seal.
            let told = match self.chart(link).await {
                Ok(chart) => self.read_ends(link, &chart).await,
                Err(_) => HashMap::default(),
            };
            let is_certain = |standing: &Standing| {
                !link.promotion.is_forced && standing.source_end_offset >= 0
                    || told.contains_key(&(standing.topic_id, standing.partition))
            };
            notices = promotion::missing(&self.standings(link).await, is_certain);
        }
        self.advance(link, false, notices).await;
    }

    async fn advance(&mut self, link: &Link, gives_up: bool, notices: Vec<Notice>) {
        let (from, promotion, notices) = (link.state, link.promotion.clone(), dated(notices));
        let step = AdvanceLink { link_id: link.id, from, promotion, gives_up, notices };
        self.outlook.problems.extend(order(&self.shard, &step).await.err());
    }
}

/// Has the controller create, grow and configure topics. Returns why some could not follow.
pub(super) async fn follow(
    shard: &Shard,
    link: &Link,
    source: &Source,
    chart: &Chart,
    moves: &mut Moves,
) -> Result<Vec<Notice>, Notice> {
    let names = moves.new.iter().map(|origin| &*origin.topic);
    let starts = source.offsets(chart, names, EARLIEST_TIMESTAMP).await;
    for Origin { topic, partitions, start_offsets, .. } in &mut moves.new {
        let start = |partition| starts.get(&(topic.clone(), partition)).copied().unwrap_or(-1);
        *start_offsets = (0..*partitions).map(start).collect();
    }
    let lacks_basics = link.source_cluster_id.is_empty()
        || (link.follows_groups() && shard.image().topic(OFFSETS_TOPIC).is_none());
    let topics: Vec<_> = moves.new.drain(..).chain(moves.changed.drain(..)).collect();
    let nothing = (lacks_basics && topics.is_empty()).then_some(&[][..]);
    let mut problems = Vec::new();
    for topics in topics.chunks(TOPICS_PER_COMMAND).chain(nothing) {
        let (cluster_id, topics) = (chart.cluster_id.clone(), topics.to_vec());
        problems
            .extend(order(shard, &FollowSource { link_id: link.id, cluster_id, topics }).await?);
    }
    Ok(problems)
}

async fn order(
    shard: &Shard,
    command: &impl Command<Outcome = Ruling>,
) -> Result<Vec<Notice>, Notice> {
    let ruling = shard.command(command, 0).await.unwrap_or_else(Ruling::from);
    match ruling.error_message {
        None => Ok(ruling.problems),
        Some(reason) => Err(Notice::new(Trouble::Refused, "", reason)),
    }
}

fn dated(mut notices: Vec<Notice>) -> Vec<Notice> {
    let time_ms = now_ms();
    notices.iter_mut().for_each(|notice| notice.time_ms = time_ms);
    notices
}
