//! Decides when a link that is being promoted has caught up, when to give up, and which records a
//! promotion has left behind. Everything that must survive a failover is stored in the link, so a
//! new planner simply starts observing again.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use ringlog_metadata::{Notice, NoticeKind, PartitionKey, Promotion};
use ringlog_protocol::Offset;

use crate::wire::MirrorPartitionStatus;

/// The source's end offsets must stay unchanged for at least this long before its producers count
/// as stopped.
const QUIET_PERIOD: Duration = Duration::from_secs(2);

/// This is half of the notices that a link keeps, so that these do not push out those about earlier
/// losses.
const MAX_MISSING_NOTICES: usize = 500;

/// What one round has seen of both clusters.
pub(crate) struct Observation {
    /// The partitions that can still catch up, with the end offsets that the source has just
    /// returned.
    pub partitions: Vec<MirrorPartitionStatus>,
    /// Why topics or group offsets are not up to date, if they are not.
    pub unfinished: Option<Notice>,
    /// Names a topic that has not yet been quiet for longer than its recent gaps between writes.
    pub recently_written: Option<Notice>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Decision {
    /// It holds the obstacle, unless only time has to pass.
    Wait(Option<Notice>),
    Seal,
    GiveUp(Notice),
}

/// One attempt at catching up.
pub(crate) struct CatchUp {
    pub promotion: Promotion,
    first_ends: HashMap<PartitionKey, Offset>,
    last_ends: HashMap<PartitionKey, Offset>,
    last_count: usize,
    quiet_since: Instant,
    least_lag: i64,
    /// When the promotion last made progress. The timeout runs from then.
    progressed_at: Instant,
    has_seen_writes: bool,
}

impl CatchUp {
    pub(crate) fn new(promotion: Promotion, now: Instant) -> Self {
        let (first_ends, last_ends, last_count) = Default::default();
        let (least_lag, quiet_since, progressed_at) = (i64::MAX, now, now);
        Self {
            promotion,
            first_ends,
            last_ends,
            last_count,
            quiet_since,
            least_lag,
            progressed_at,
            has_seen_writes: false,
        }
    }

    /// `observation` is an error if the source could not be used.
    pub(crate) fn decide(
        &mut self,
        now: Instant,
        observation: Result<Observation, Notice>,
    ) -> Decision {
        let recently_written =
            observation.as_ref().ok().and_then(|observation| observation.recently_written.clone());
        let obstacle = match observation {
            Err(_) if self.promotion.is_forced => return Decision::Seal,
            Err(problem) => Some(problem),
            Ok(observation) if self.promotion.is_forced => self.forced_obstacle(now, observation),
            Ok(observation) => self.obstacle(now, observation),
        };
        let timeout = Duration::from_millis(self.promotion.patience_ms.max(0).cast_unsigned());
        match obstacle {
            None if recently_written.is_some() && !self.promotion.is_forced => {
                // This wait may outlast the timeout, which should still allow for a brief obstacle
                // afterwards.
                if !self.has_seen_writes {
                    self.progressed_at = now;
                }
                Decision::Wait(recently_written)
            }
            None if self.promotion.is_forced || now >= self.quiet_since + QUIET_PERIOD => {
                Decision::Seal
            }
            Some(_) if now - self.progressed_at >= timeout && self.promotion.is_forced => {
                Decision::Seal
            }
            Some(obstacle) if now - self.progressed_at >= timeout => {
                Decision::GiveUp(Notice::new(NoticeKind::NotPromoted, "", obstacle.to_string()))
            }
            obstacle => Decision::Wait(obstacle),
        }
    }

    fn obstacle(&mut self, now: Instant, observation: Observation) -> Option<Notice> {
        // A broker whose metadata lags can leave a topic out for a moment.
        if std::mem::replace(&mut self.last_count, observation.partitions.len()) != self.last_count
        {
            self.quiet_since = now;
        }
        let mut written = None;
        for status in observation.partitions.iter().filter(|it| it.source_end_offset.is_known()) {
            let before = self.last_ends.insert(key(status), status.source_end_offset);
            if before != Some(status.source_end_offset) {
                self.quiet_since = now;
                written = written.or(before.map(|_| status));
            }
        }
        if let Some(status) = written {
            self.has_seen_writes = true;
            let detail = "the source is still being written; stop its producers";
            return Some(about(status, NoticeKind::StillWritten, detail));
        }
        if let Some(status) =
            observation.partitions.iter().find(|it| !it.source_end_offset.is_known())
        {
            let detail = "the source does not tell where it ends";
            return Some(about(status, NoticeKind::Unreachable, detail));
        }
        let is_ahead = |it: &&MirrorPartitionStatus| it.copied_offset > it.source_end_offset;
        if let Some(status) = observation.partitions.iter().find(is_ahead) {
            return Some(about(
                status,
                NoticeKind::Behind,
                "the copy does not end where its source does",
            ));
        }
        self.lagging_partition(now, &observation.partitions).or(observation.unfinished)
    }

    /// A forced promotion waits only for the records that the source had at first, in partitions
    /// that it still serves.
    fn forced_obstacle(&mut self, now: Instant, mut observation: Observation) -> Option<Notice> {
        observation.partitions.retain(|status| status.source_end_offset.is_known());
        for status in &mut observation.partitions {
            let first = self.first_ends.entry(key(status));
            status.source_end_offset = *first.or_insert(status.source_end_offset);
        }
        self.lagging_partition(now, &observation.partitions).or(observation.unfinished)
    }

    fn lagging_partition(
        &mut self,
        now: Instant,
        partitions: &[MirrorPartitionStatus],
    ) -> Option<Notice> {
        let lag = |it: &MirrorPartitionStatus| {
            it.lag_records().unwrap_or(it.source_end_offset.0).max((!it.is_verified).into())
        };
        let total = partitions.iter().map(lag).fold(0, i64::saturating_add);
        if total < self.least_lag {
            (self.least_lag, self.progressed_at) = (total, now);
        }
        let status = partitions.iter().find(|status| lag(status) > 0)?;
        Some(match status.copied_offset {
            Offset(..0) => about(status, NoticeKind::Behind, "its leader here does not answer"),
            _ if status.lag_records() == Some(0) => {
                about(status, NoticeKind::Behind, "the copy has yet to be compared with its source")
            }
            _ => uncopied(status, NoticeKind::Behind, "they have yet to be copied"),
        })
    }
}

/// Reports the partitions whose group offsets would miss their last update if the link were sealed
/// now.
pub(crate) fn stale_offsets(partitions: &[MirrorPartitionStatus]) -> impl Iterator<Item = Notice> {
    let detail = "offsets are as they were when it was last copied, so consumers may read some records again";
    partitions.iter().filter(|it| !it.is_verified).map(|it| about(it, NoticeKind::Group, detail))
}

/// Reports the records that the sealed `partitions` lack. `is_certain` says whether a partition's
/// end offset at the source is up to date.
pub(crate) fn missing(
    partitions: &[MirrorPartitionStatus],
    is_certain: impl Fn(&MirrorPartitionStatus) -> bool,
) -> Vec<Notice> {
    let notices = partitions.iter().filter(|status| !status.is_halted).filter_map(|status| {
        let detail = match (status.lag_records() > Some(0), is_certain(status)) {
            (false, true) => return None,
            (true, true) => "they are at the source, and were not copied",
            (true, false) => "they were not copied, and later records may be missing too",
            (false, false) => "records that the source took after it was last seen may be missing",
        };
        Some(uncopied(status, NoticeKind::Missing, detail))
    });
    let mut notices: Vec<_> = notices.collect();
    notices.sort_by_key(|notice| !notice.end_offset.is_known());
    bounded(notices)
}

/// Keeps the first notices of missing records, and adds one that counts the rest.
pub(crate) fn bounded(mut notices: Vec<Notice>) -> Vec<Notice> {
    if notices.len() > MAX_MISSING_NOTICES {
        let more = notices.split_off(MAX_MISSING_NOTICES).len();
        let detail = format!("{more} more partitions may lack the source's last records");
        notices.push(Notice::new(NoticeKind::Missing, "", detail));
    }
    notices
}

fn key(status: &MirrorPartitionStatus) -> PartitionKey {
    PartitionKey { topic_id: status.topic_id, index: status.partition }
}

fn about(status: &MirrorPartitionStatus, kind: NoticeKind, detail: &str) -> Notice {
    Notice { partition: status.partition, ..Notice::new(kind, &status.topic, detail) }
}

fn uncopied(status: &MirrorPartitionStatus, kind: NoticeKind, detail: &str) -> Notice {
    let is_behind = status.lag_records() > Some(0);
    Notice {
        first_offset: status.copied_offset,
        end_offset: if is_behind { status.source_end_offset } else { Offset::NONE },
        ..about(status, kind, detail)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT_SECONDS: u64 = 10;

    fn status(source_end_offset: Offset, copied_offset: Offset) -> MirrorPartitionStatus {
        let (topic, is_verified) = ("orders".into(), copied_offset.is_known());
        MirrorPartitionStatus {
            topic,
            source_end_offset,
            copied_offset,
            is_verified,
            ..MirrorPartitionStatus::default()
        }
    }

    /// Observes once a second, and returns the first second with a decision other than to wait.
    fn outcome(
        is_forced: bool,
        mut at: impl FnMut(i64) -> Option<MirrorPartitionStatus>,
    ) -> (u64, Decision) {
        let (start, patience_ms) = (Instant::now(), TIMEOUT_SECONDS as i64 * 1000);
        let promotion = Promotion { is_forced, patience_ms, ..Promotion::default() };
        let mut attempt = CatchUp::new(promotion, start);
        let mut decisions = (0..1000).map(|second| {
            let observation =
                at(second as i64).ok_or(Notice::new(NoticeKind::Unreachable, "", "gone"));
            let observation = observation.map(|it| Observation {
                partitions: vec![it],
                unfinished: None,
                recently_written: None,
            });
            (second, attempt.decide(start + Duration::from_secs(second), observation))
        });
        decisions.find(|(_, decision)| !matches!(decision, Decision::Wait(_))).expect("it ends")
    }

    fn gave_up(outcome: (u64, Decision)) -> String {
        let (TIMEOUT_SECONDS.., Decision::GiveUp(notice)) = outcome else { panic!("{outcome:?}") };
        notice.detail
    }

    #[test]
    fn a_backlog_may_take_longer_than_the_timeout_while_it_shrinks() {
        assert_eq!(
            outcome(false, |second| Some(status(Offset(100), Offset(second)))),
            (100, Decision::Seal)
        );
    }

    #[test]
    fn a_copy_that_has_caught_up_still_waits_until_the_source_is_quiet() {
        assert_eq!(outcome(false, |_| Some(status(Offset(5), Offset(5)))), (2, Decision::Seal));
    }

    #[test]
    fn it_is_given_up_while_the_source_is_written_or_gone_or_the_copy_is_stuck() {
        assert!(
            gave_up(outcome(false, |second| Some(status(Offset(second), Offset(second)))))
                .contains("written")
        );
        assert!(gave_up(outcome(false, |_| None)).contains("unreachable"));
        assert!(
            gave_up(outcome(false, |_| Some(status(Offset::NONE, Offset(5)))))
                .contains("unreachable")
        );
        assert!(
            gave_up(outcome(false, |_| Some(status(Offset(9), Offset(5)))))
                .contains("offsets 5 to 8")
        );
        assert!(
            gave_up(outcome(false, |_| Some(status(Offset(3), Offset(5)))))
                .contains("does not end")
        );
        assert!(
            gave_up(outcome(false, |_| Some(status(Offset(0), Offset::NONE))))
                .contains("leader here")
        );
    }

    #[test]
    fn a_copy_has_not_caught_up_until_it_is_verified() {
        let at = |second| {
            Some(MirrorPartitionStatus { is_verified: second >= 5, ..status(Offset(5), Offset(5)) })
        };
        assert_eq!([false, true].map(|is_forced| outcome(is_forced, at).0), [5, 5]);
        assert!(gave_up(outcome(false, |_| at(0))).contains("compared"));
    }

    #[test]
    fn a_topic_that_is_missing_from_one_round_is_not_left_behind() {
        let start = Instant::now();
        let promotion = Promotion { patience_ms: 60_000, ..Promotion::default() };
        let mut attempt = CatchUp::new(promotion, start);
        for (second, partitions) in [(0, vec![status(Offset(9), Offset(5))]), (5, Vec::new())] {
            let observation =
                Ok(Observation { partitions, unfinished: None, recently_written: None });
            assert_ne!(
                attempt.decide(start + Duration::from_secs(second), observation),
                Decision::Seal
            );
        }
    }

    #[test]
    fn force_takes_what_can_be_had_and_never_gives_up() {
        assert_eq!(outcome(true, |_| None), (0, Decision::Seal));
        assert_eq!(
            outcome(true, |second| Some(status(Offset(7 + second), Offset(second)))),
            (7, Decision::Seal)
        );
        assert_eq!(
            outcome(true, |_| Some(status(Offset(9), Offset(5)))),
            (TIMEOUT_SECONDS, Decision::Seal)
        );
    }

    #[test]
    fn whatever_the_two_sides_do_an_unforced_promotion_seals_only_a_complete_copy() {
        for seed in 0..500 {
            let (mut random, mut end, mut copied) = (fastrand::Rng::with_seed(seed), 20, 0);
            let mut is_reachable = true;
            let (_, decision) = outcome(false, |_| {
                end += i64::from(random.u8(..4) == 0);
                copied = end.min(copied + random.i64(0..6));
                is_reachable = random.u8(..5) > 0;
                is_reachable.then(|| status(Offset(end), Offset(copied)))
            });
            assert!(decision != Decision::Seal || (is_reachable && copied == end), "seed {seed}");
        }
    }

    #[test]
    fn what_is_known_to_be_missing_comes_before_what_may_be_and_the_list_is_bounded() {
        let mut partitions = vec![status(Offset(5), Offset(5)); MAX_MISSING_NOTICES];
        partitions.push(status(Offset(9), Offset(5)));
        assert_eq!(missing(&partitions, |_| true).len(), 1);
        let notices = missing(&partitions, |_| false);
        assert_eq!((notices[0].first_offset, notices[0].end_offset), (Offset(5), Offset(9)));
        assert!(notices[MAX_MISSING_NOTICES].detail.starts_with("1 more"));
    }
}
