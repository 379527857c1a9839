//! Decides when a link that is being promoted has caught up, when to give up, and what a promotion has left behind. All
//! that must outlast a failover is in the link, so a new planner simply starts looking again.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use ringlog_metadata::{Notice, NoticeKind, PartitionKey, Promotion};
use ringlog_protocol::Offset;

use crate::wire::MirrorPartitionStatus;

/// For how long the source's ends must stand still at least, before its producers count as stopped.
const QUIET_PERIOD: Duration = Duration::from_secs(2);

/// Half of what a link keeps, so that these do not push out the notices of records that were lost earlier.
const MAX_MISSING_NOTICES: usize = 500;

/// One look at both clusters.
pub(crate) struct Sight {
    /// The partitions that can still catch up. Their ends are those that the source has just given.
    pub partitions: Vec<MirrorPartitionStatus>,
    /// Why topics or group offsets are not up to date, if they are not.
    pub unfinished: Option<Notice>,
    /// About a topic that has not been quiet for longer than its recent gaps between writes.
    pub unsettled: Option<Notice>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Verdict {
    /// With what is in the way, unless that is only time.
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
    /// When the end last came nearer.
    hopeful_at: Instant,
    has_seen_writes: bool,
}

impl CatchUp {
    pub(crate) fn new(promotion: Promotion, now: Instant) -> Self {
        let (first_ends, last_ends, last_count) = Default::default();
        let (least_lag, quiet_since, hopeful_at) = (i64::MAX, now, now);
        Self {
            promotion,
            first_ends,
            last_ends,
            last_count,
            quiet_since,
            least_lag,
            hopeful_at,
            has_seen_writes: false,
        }
    }

    /// `sight` is an error if the source was not to be had.
    pub(crate) fn judge(&mut self, now: Instant, sight: Result<Sight, Notice>) -> Verdict {
        let unsettled = sight.as_ref().ok().and_then(|sight| sight.unsettled.clone());
        let obstacle = match sight {
            Err(_) if self.promotion.is_forced => return Verdict::Seal,
            Err(problem) => Some(problem),
            Ok(sight) if self.promotion.is_forced => self.forced_obstacle(now, sight),
            Ok(sight) => self.obstacle(now, sight),
        };
        let patience = Duration::from_millis(self.promotion.patience_ms.max(0).cast_unsigned());
        match obstacle {
            None if unsettled.is_some() && !self.promotion.is_forced => {
                // The wait may outlast the patience, which should still cover an obstacle that passes.
                if !self.has_seen_writes {
                    self.hopeful_at = now;
                }
                Verdict::Wait(unsettled)
            }
            None if self.promotion.is_forced || now >= self.quiet_since + QUIET_PERIOD => {
                Verdict::Seal
            }
            Some(_) if now - self.hopeful_at >= patience && self.promotion.is_forced => {
                Verdict::Seal
            }
            Some(obstacle) if now - self.hopeful_at >= patience => {
                Verdict::GiveUp(Notice::new(NoticeKind::NotPromoted, "", obstacle.to_string()))
            }
            obstacle => Verdict::Wait(obstacle),
        }
    }

    fn obstacle(&mut self, now: Instant, sight: Sight) -> Option<Notice> {
        // A broker whose metadata lags can leave a topic out for a moment.
        if std::mem::replace(&mut self.last_count, sight.partitions.len()) != self.last_count {
            self.quiet_since = now;
        }
        let mut written = None;
        for standing in sight.partitions.iter().filter(|it| it.source_end_offset.is_known()) {
            let before = self.last_ends.insert(key(standing), standing.source_end_offset);
            if before != Some(standing.source_end_offset) {
                self.quiet_since = now;
                written = written.or(before.map(|_| standing));
            }
        }
        if let Some(standing) = written {
            self.has_seen_writes = true;
            let detail = "the source is still being written; stop its producers";
            return Some(about(standing, NoticeKind::StillWritten, detail));
        }
        if let Some(standing) = sight.partitions.iter().find(|it| !it.source_end_offset.is_known())
        {
            let detail = "the source does not tell where it ends";
            return Some(about(standing, NoticeKind::Unreachable, detail));
        }
        let is_ahead = |it: &&MirrorPartitionStatus| it.copied_offset > it.source_end_offset;
        if let Some(standing) = sight.partitions.iter().find(is_ahead) {
            return Some(about(
                standing,
                NoticeKind::Behind,
                "the copy does not end where its source does",
            ));
        }
        self.laggard(now, &sight.partitions).or(sight.unfinished)
    }

    /// Force waits only for what the source had at first, and still gives.
    fn forced_obstacle(&mut self, now: Instant, mut sight: Sight) -> Option<Notice> {
        sight.partitions.retain(|standing| standing.source_end_offset.is_known());
        for standing in &mut sight.partitions {
            let first = self.first_ends.entry(key(standing));
            standing.source_end_offset = *first.or_insert(standing.source_end_offset);
        }
        self.laggard(now, &sight.partitions).or(sight.unfinished)
    }

    fn laggard(&mut self, now: Instant, partitions: &[MirrorPartitionStatus]) -> Option<Notice> {
        let lag = |it: &MirrorPartitionStatus| {
            it.lag_records().unwrap_or(it.source_end_offset.0).max((!it.is_verified).into())
        };
        let total = partitions.iter().map(lag).fold(0, i64::saturating_add);
        if total < self.least_lag {
            (self.least_lag, self.hopeful_at) = (total, now);
        }
        let standing = partitions.iter().find(|standing| lag(standing) > 0)?;
        Some(match standing.copied_offset {
            Offset(..0) => about(standing, NoticeKind::Behind, "its leader here does not answer"),
            _ if standing.lag_records() == Some(0) => about(
                standing,
                NoticeKind::Behind,
                "the copy has yet to be compared with its source",
            ),
            _ => uncopied(standing, NoticeKind::Behind, "they have yet to be copied"),
        })
    }
}

/// Tells of the partitions whose group offsets would not have followed a last time, if the link were sealed now.
pub(crate) fn stale_offsets(partitions: &[MirrorPartitionStatus]) -> impl Iterator<Item = Notice> {
    let detail = "offsets are as they were when it was last copied, so consumers may read some records again";
    partitions.iter().filter(|it| !it.is_verified).map(|it| about(it, NoticeKind::Group, detail))
}

/// What the sealed `partitions` lack. `is_certain` says whether the source has just given a partition's end.
pub(crate) fn missing(
    partitions: &[MirrorPartitionStatus],
    is_certain: impl Fn(&MirrorPartitionStatus) -> bool,
) -> Vec<Notice> {
    let notices = partitions.iter().filter(|standing| !standing.is_halted).filter_map(|standing| {
        let detail = match (standing.lag_records() > Some(0), is_certain(standing)) {
            (false, true) => return None,
            (true, true) => "they are at the source, and were not copied",
            (true, false) => "they were not copied, and later records may be missing too",
            (false, false) => "records that the source took after it was last seen may be missing",
        };
        Some(uncopied(standing, NoticeKind::Missing, detail))
    });
    let mut notices: Vec<_> = notices.collect();
    notices.sort_by_key(|notice| !notice.end_offset.is_known());
    bounded(notices)
}

/// The first of these notices of missing records, and one that counts the rest.
pub(crate) fn bounded(mut notices: Vec<Notice>) -> Vec<Notice> {
    if notices.len() > MAX_MISSING_NOTICES {
        let more = notices.split_off(MAX_MISSING_NOTICES).len();
        let detail = format!("{more} more partitions may lack the source's last records");
        notices.push(Notice::new(NoticeKind::Missing, "", detail));
    }
    notices
}

fn key(standing: &MirrorPartitionStatus) -> PartitionKey {
    PartitionKey { topic_id: standing.topic_id, index: standing.partition }
}

fn about(standing: &MirrorPartitionStatus, kind: NoticeKind, detail: &str) -> Notice {
    Notice { partition: standing.partition, ..Notice::new(kind, &standing.topic, detail) }
}

fn uncopied(standing: &MirrorPartitionStatus, kind: NoticeKind, detail: &str) -> Notice {
    let is_behind = standing.lag_records() > Some(0);
    Notice {
        first_offset: standing.copied_offset,
        end_offset: if is_behind { standing.source_end_offset } else { Offset::NONE },
        ..about(standing, kind, detail)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATIENCE_SECONDS: u64 = 10;

    fn standing(source_end_offset: Offset, copied_offset: Offset) -> MirrorPartitionStatus {
        let (topic, is_verified) = ("orders".into(), copied_offset.is_known());
        MirrorPartitionStatus {
            topic,
            source_end_offset,
            copied_offset,
            is_verified,
            ..MirrorPartitionStatus::default()
        }
    }

    /// Looks once a second, and returns the first second with a verdict other than to wait.
    fn outcome(
        is_forced: bool,
        mut at: impl FnMut(i64) -> Option<MirrorPartitionStatus>,
    ) -> (u64, Verdict) {
        let (start, patience_ms) = (Instant::now(), PATIENCE_SECONDS as i64 * 1000);
        let promotion = Promotion { is_forced, patience_ms, ..Promotion::default() };
        let mut attempt = CatchUp::new(promotion, start);
        let mut verdicts = (0..1000).map(|second| {
            let sight = at(second as i64).ok_or(Notice::new(NoticeKind::Unreachable, "", "gone"));
            let sight =
                sight.map(|it| Sight { partitions: vec![it], unfinished: None, unsettled: None });
            (second, attempt.judge(start + Duration::from_secs(second), sight))
        });
        verdicts.find(|(_, verdict)| !matches!(verdict, Verdict::Wait(_))).expect("it ends")
    }

    fn gave_up(outcome: (u64, Verdict)) -> String {
        let (PATIENCE_SECONDS.., Verdict::GiveUp(notice)) = outcome else { panic!("{outcome:?}") };
        notice.detail
    }

    #[test]
    fn a_backlog_may_take_longer_than_the_patience_while_it_shrinks() {
        assert_eq!(
            outcome(false, |second| Some(standing(Offset(100), Offset(second)))),
            (100, Verdict::Seal)
        );
    }

    #[test]
    fn a_copy_that_is_whole_still_waits_to_see_that_the_source_is_quiet() {
        assert_eq!(outcome(false, |_| Some(standing(Offset(5), Offset(5)))), (2, Verdict::Seal));
    }

    #[test]
    fn it_is_given_up_while_the_source_is_written_or_gone_or_the_copy_is_stuck() {
        assert!(
            gave_up(outcome(false, |second| Some(standing(Offset(second), Offset(second)))))
                .contains("written")
        );
        assert!(gave_up(outcome(false, |_| None)).contains("unreachable"));
        assert!(
            gave_up(outcome(false, |_| Some(standing(Offset::NONE, Offset(5)))))
                .contains("unreachable")
        );
        assert!(
            gave_up(outcome(false, |_| Some(standing(Offset(9), Offset(5)))))
                .contains("offsets 5 to 8")
        );
        assert!(
            gave_up(outcome(false, |_| Some(standing(Offset(3), Offset(5)))))
                .contains("does not end")
        );
        assert!(
            gave_up(outcome(false, |_| Some(standing(Offset(0), Offset::NONE))))
                .contains("leader here")
        );
    }

    #[test]
    fn a_copy_that_only_ends_where_its_source_does_is_not_yet_whole() {
        let at = |second| {
            Some(MirrorPartitionStatus {
                is_verified: second >= 5,
                ..standing(Offset(5), Offset(5))
            })
        };
        assert_eq!([false, true].map(|is_forced| outcome(is_forced, at).0), [5, 5]);
        assert!(gave_up(outcome(false, |_| at(0))).contains("compared"));
    }

    #[test]
    fn a_topic_that_is_left_out_of_one_look_is_not_left_behind() {
        let start = Instant::now();
        let promotion = Promotion { patience_ms: 60_000, ..Promotion::default() };
        let mut attempt = CatchUp::new(promotion, start);
        for (second, partitions) in [(0, vec![standing(Offset(9), Offset(5))]), (5, Vec::new())] {
            let sight = Ok(Sight { partitions, unfinished: None, unsettled: None });
            assert_ne!(attempt.judge(start + Duration::from_secs(second), sight), Verdict::Seal);
        }
    }

    #[test]
    fn force_takes_what_can_be_had_and_never_gives_up() {
        assert_eq!(outcome(true, |_| None), (0, Verdict::Seal));
        assert_eq!(
            outcome(true, |second| Some(standing(Offset(7 + second), Offset(second)))),
            (7, Verdict::Seal)
        );
        assert_eq!(
            outcome(true, |_| Some(standing(Offset(9), Offset(5)))),
            (PATIENCE_SECONDS, Verdict::Seal)
        );
    }

    #[test]
    fn whatever_the_two_sides_do_an_unforced_promotion_seals_only_a_whole_copy() {
        for seed in 0..500 {
            let (mut random, mut end, mut copied) = (fastrand::Rng::with_seed(seed), 20, 0);
            let mut is_reachable = true;
            let (_, verdict) = outcome(false, |_| {
                end += i64::from(random.u8(..4) == 0);
                copied = end.min(copied + random.i64(0..6));
                is_reachable = random.u8(..5) > 0;
                is_reachable.then(|| standing(Offset(end), Offset(copied)))
            });
            assert!(verdict != Verdict::Seal || (is_reachable && copied == end), "seed {seed}");
        }
    }

    #[test]
    fn what_is_known_to_be_missing_comes_before_what_may_be_and_the_list_is_bounded() {
        let mut partitions = vec![standing(Offset(5), Offset(5)); MAX_MISSING_NOTICES];
        partitions.push(standing(Offset(9), Offset(5)));
        assert_eq!(missing(&partitions, |_| true).len(), 1);
        let notices = missing(&partitions, |_| false);
        assert_eq!((notices[0].first_offset, notices[0].end_offset), (Offset(5), Offset(9)));
        assert!(notices[MAX_MISSING_NOTICES].detail.starts_with("1 more"));
    }
}
