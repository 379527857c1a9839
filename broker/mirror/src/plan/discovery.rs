//! Compares the source's topics with a link's mirror topics, and decides what must change.

use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use ringlog_config::Quoted;
use ringlog_coordinator::Pattern;
use ringlog_metadata::{Link, Notice, NoticeKind, SourceTopic};
use uuid::Uuid;

/// A broker whose metadata lags can briefly show too few partitions, so one round is no proof.
const ROUNDS_TO_CONFIRM_SHRINKING: u32 = 5;

/// Without topic ids, changed settings may belong to a recreated topic, and could expire the old
/// copy's records. So they are applied only after this long without a failure, which gives the
/// fetchers time to detect that.
const SETTLING_PERIOD: Duration = Duration::from_secs(4);

/// The patterns that select a link's topics and groups.
pub(crate) struct Filters {
    topics: Pattern,
    groups: Option<Pattern>,
}

impl Filters {
    pub(crate) fn of(link: &Link) -> Result<Self, String> {
        let compile = |what: &str, text: &str| {
            Pattern::compile(text).map_err(|reason| {
                let reason = reason.lines().last().unwrap_or_default();
                let reason = reason.trim_start_matches("error: ");
                format!("the pattern for {what}, {}, cannot be used: {reason}", Quoted(text))
            })
        };
        let groups = link.groups.as_deref().map(|text| compile("groups", text)).transpose()?;
        Ok(Self {
            topics: compile("topics", &link.topics)?,
            groups: groups.filter(|_| link.follows_groups()),
        })
    }

    /// Brokers and their plug-ins name their own topics with two underscores, and flag only some as
    /// internal.
    pub(crate) fn has_topic(&self, name: &str) -> bool {
        !name.starts_with("__") && self.topics.matches(name)
    }

    pub(crate) fn has_group(&self, id: &str) -> bool {
        self.groups.as_ref().is_some_and(|pattern| pattern.matches(id))
    }
}

/// The matching topics of a source, at one moment.
#[derive(Debug, Default)]
pub(crate) struct SourceTopics {
    pub topics: Vec<SourceTopic>,
    /// These topics exist, but the source could not or would not describe them.
    pub undescribed: Vec<String>,
    pub problems: Vec<Notice>,
}

/// A local topic that a link copies into.
pub(crate) struct MirrorTopic<'a> {
    pub topic_id: Uuid,
    pub origin: &'a SourceTopic,
    /// Whether one of its partitions had a problem in the last round.
    pub is_failing: bool,
}

#[derive(Debug, Default)]
pub(crate) struct TopicChanges {
    /// The source topics that the link does not copy yet.
    pub new: Vec<SourceTopic>,
    pub changed: Vec<SourceTopic>,
    /// The mirror topics that this link must stop copying into, and why.
    pub halts: Vec<(Uuid, Notice)>,
    pub problems: Vec<Notice>,
}

#[derive(Default)]
pub(crate) struct Discovery {
    /// For how many consecutive rounds each mirror topic has had more partitions than its source.
    shrunk: HashMap<Uuid, u32>,
    /// Since when each mirror topic has been waiting to take new settings.
    settling: HashMap<Uuid, Instant>,
}

impl Discovery {
    /// The mirror topics whose source must be described again in the next round.
    pub(crate) fn settling(&self) -> impl Iterator<Item = Uuid> {
        self.settling.keys().copied()
    }

    pub(crate) fn compare<'a>(
        &mut self,
        now: Instant,
        link: &Link,
        own_cluster_id: &str,
        mirrored: impl Iterator<Item = MirrorTopic<'a>>,
        described: SourceTopics,
    ) -> TopicChanges {
        let mut mirrored: HashMap<_, _> =
            mirrored.map(|mirrored| (&*mirrored.origin.topic, mirrored)).collect();
        let mut changes = TopicChanges { problems: described.problems, ..TopicChanges::default() };
        let shrunk_before = std::mem::take(&mut self.shrunk);
        let settling_before = std::mem::take(&mut self.settling);
        for mut seen in described.topics {
            let Some(MirrorTopic { topic_id, origin, is_failing }) = mirrored.remove(&*seen.topic)
            else {
                changes.new.push(seen);
                continue;
            };
            if origin.halt.is_some() {
                continue;
            }
            if origin.topic_id.is_nil() && seen.settings != origin.settings {
                let since =
                    settling_before.get(&topic_id).filter(|_| !is_failing && link.state.copies());
                let since = since.copied().unwrap_or(now);
                if now - since < SETTLING_PERIOD {
                    self.settling.insert(topic_id, since);
                    seen.settings.clone_from(&origin.settings);
                }
            }
            let mut halt = |kind, detail: &str| {
                let detail = format!("{detail}; the copy is left as it is, and gets nothing more");
                let name = link.destination_name(&seen.topic);
                changes.halts.push((topic_id, Notice::new(kind, &name, detail)));
            };
            if origin.is_replaced_by(&seen) {
                halt(NoticeKind::Recreated, "the source's topic was deleted and recreated");
            } else if let Err(error) = ringlog_controller::check_is_no_loop(&seen, own_cluster_id) {
                halt(NoticeKind::Loop, &error.to_string());
            } else if seen.partitions < origin.partitions {
                let rounds = shrunk_before.get(&topic_id).map_or(1, |rounds| rounds + 1);
                self.shrunk.insert(topic_id, rounds);
                if rounds >= ROUNDS_TO_CONFIRM_SHRINKING {
                    halt(
                        NoticeKind::Recreated,
                        "the source's topic was recreated with fewer partitions",
                    );
                }
            } else if (seen.partitions, &seen.lineage, &seen.settings)
                != (origin.partitions, &origin.lineage, &origin.settings)
                || (origin.topic_id.is_nil() && !seen.topic_id.is_nil())
            {
                changes.changed.push(seen);
            }
        }

        // A missing topic is not halted, since the link may only have lost the permission to see
        // it. If it comes back recreated, its id or its records will show that.
        let undescribed: HashSet<_> = described.undescribed.iter().map(String::as_str).collect();
        let gone = mirrored.iter().filter(|(name, mirrored)| {
            !undescribed.contains(*name) && mirrored.origin.halt.is_none()
        });
        changes.problems.extend(gone.map(|(name, _)| {
            let detail = "the source has deleted the topic, or does not let the link see it";
            Notice::new(NoticeKind::Gone, &link.destination_name(name), detail)
        }));
        changes
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ringlog_metadata::records::ConfigRecord;

    const HERE: &str = "here";

    fn origin(topic_id: u128, partitions: i32) -> SourceTopic {
        let (topic, topic_id) = ("orders".to_owned(), Uuid::from_u128(topic_id));
        SourceTopic {
            topic,
            topic_id,
            partitions,
            lineage: vec!["there".into()],
            ..SourceTopic::default()
        }
    }

    fn compare(
        discovery: &mut Discovery,
        known: &SourceTopic,
        seen: Option<SourceTopic>,
    ) -> TopicChanges {
        let mirrored =
            [MirrorTopic { topic_id: Uuid::max(), origin: known, is_failing: false }].into_iter();
        let described = SourceTopics { topics: Vec::from_iter(seen), ..SourceTopics::default() };
        discovery.compare(Instant::now(), &Link::default(), HERE, mirrored, described)
    }

    fn halt(changes: &TopicChanges) -> Option<NoticeKind> {
        changes.halts.first().map(|(_, notice)| notice.kind)
    }

    #[test]
    fn another_id_means_recreated_but_a_first_id_means_that_the_source_was_upgraded() {
        let changes = compare(&mut Discovery::default(), &origin(1, 2), Some(origin(2, 2)));
        assert_eq!(halt(&changes), Some(NoticeKind::Recreated));
        let changes = compare(&mut Discovery::default(), &origin(0, 2), Some(origin(2, 2)));
        assert_eq!((halt(&changes), changes.changed), (None, vec![origin(2, 2)]));
    }

    #[test]
    fn fewer_partitions_mean_recreated_only_if_they_stay_fewer() {
        let (mut discovery, known) = (Discovery::default(), origin(0, 3));
        let mut observe = |count| halt(&compare(&mut discovery, &known, Some(origin(0, count))));
        let doubts = (1..ROUNDS_TO_CONFIRM_SHRINKING).map(|_| 2);
        for partitions in doubts.clone().chain([3]).chain(doubts) {
            assert_eq!(observe(partitions), None);
        }
        assert_eq!(observe(2), Some(NoticeKind::Recreated));
    }

    #[test]
    fn a_lineage_that_comes_to_include_this_cluster_halts_the_copy() {
        let seen = SourceTopic { lineage: vec![HERE.into(), "there".into()], ..origin(1, 1) };
        let changes = compare(&mut Discovery::default(), &origin(1, 1), Some(seen));
        assert_eq!(halt(&changes), Some(NoticeKind::Loop));
    }

    #[test]
    fn without_ids_new_settings_follow_only_after_a_while_without_trouble() {
        let settings = vec![ConfigRecord { name: "retention.ms".into(), value: "1".into() }];
        let (known, seen) = (origin(0, 1), SourceTopic { settings, ..origin(0, 1) });
        let (mut discovery, start) = (Discovery::default(), Instant::now());
        let follows = |&second: &u64| {
            let mirrored =
                MirrorTopic { topic_id: Uuid::max(), origin: &known, is_failing: second == 3 };
            let described = SourceTopics { topics: vec![seen.clone()], ..SourceTopics::default() };
            let now = start + Duration::from_secs(second);
            let changes =
                discovery.compare(now, &Link::default(), HERE, [mirrored].into_iter(), described);
            !changes.changed.is_empty()
        };
        assert_eq!((0..20).find(follows), Some(3 + SETTLING_PERIOD.as_secs()));
    }

    #[test]
    fn a_topic_that_is_not_shown_is_reported_and_not_halted() {
        let changes = compare(&mut Discovery::default(), &origin(1, 1), None);
        assert_eq!((halt(&changes), changes.problems[0].kind), (None, NoticeKind::Gone));
    }
}
