//! Tracks the recent gaps between writes to each of a source's topics. A producer that writes only
//! now and then looks stopped in between, so a promotion waits until a topic has been quiet for
//! longer than its gaps.

use foldhash::HashMap;
use uuid::Uuid;

/// Writes that are closer together count as one.
const RESOLUTION_MS: i64 = 1000;

/// A longer gap is not waited for, since applications are stopped meanwhile.
const GAP_MAX_MS: i64 = 120_000;

/// A gap is recent if the last write came within this time of its end, or within so many times its
/// length.
const RECENT_MS: i64 = 30_000;
const RECENT_LENGTHS: i64 = 4;

/// How far back the timestamps of the source's records are searched.
const SEARCH_MS: i64 = 300_000;

/// Each step of that search skips this fraction of the remaining time, which bounds it to about 35
/// steps.
const SEARCH_PARTS: i64 = 8;

/// The writes, by the id of the mirror topic. Times are milliseconds since 1970.
#[derive(Default)]
pub(crate) struct WriteGaps(HashMap<Uuid, Writes>);

#[derive(Default)]
struct Writes {
    observed_ms: i64,
    last_ms: Option<i64>,
    /// The end time and the length of each gap.
    gaps: Vec<(i64, i64)>,
}

/// A topic that may be written again.
#[derive(Debug, PartialEq)]
pub(crate) struct RecentlyWritten {
    pub topic_id: Uuid,
    pub gap_ms: i64,
    /// How long after its last write the topic counts as quiet.
    pub wait_ms: i64,
}

/// Finds the writes that no planner has seen, by asking for one topic's first record from later and
/// later times.
pub(crate) struct TimestampSearch {
    /// The timestamp to ask for next.
    pub from_ms: i64,
    now_ms: i64,
    has_found: bool,
}

impl TimestampSearch {
    pub(crate) fn new(now_ms: i64) -> Self {
        Self { from_ms: now_ms - SEARCH_MS, now_ms, has_found: false }
    }
}

impl WriteGaps {
    /// Records whether the topic's end offsets have grown. Only the time in which they were seen
    /// unchanged counts towards a gap.
    pub(crate) fn observe(&mut self, topic_id: Uuid, now_ms: i64, has_grown: bool) {
        let writes = self.0.entry(topic_id).or_default();
        let observed_ms = std::mem::replace(&mut writes.observed_ms, now_ms);
        if has_grown {
            writes.note(now_ms, writes.last_ms.map_or(0, |last_ms| observed_ms - last_ms));
        }
    }

    /// Takes the timestamp that `search` has found, and returns whether the search continues.
    pub(crate) fn learn(
        &mut self,
        topic_id: Uuid,
        search: &mut TimestampSearch,
        found_ms: i64,
    ) -> bool {
        let TimestampSearch { from_ms, now_ms, has_found } = *search;
        if !(from_ms..=now_ms).contains(&found_ms) {
            return false;
        }
        let next_ms = found_ms + RESOLUTION_MS.max((now_ms - found_ms) / SEARCH_PARTS);
        let quiet_ms = if has_found { found_ms - from_ms } else { 0 };
        // The step may skip later writes, so its end counts as the time of the write.
        self.0.entry(topic_id).or_default().note(next_ms.min(now_ms), quiet_ms);
        (search.from_ms, search.has_found) = (next_ms, true);
        next_ms < now_ms
    }

    pub(crate) fn retain(&mut self, exists: impl Fn(Uuid) -> bool) {
        self.0.retain(|&topic_id, _| exists(topic_id));
    }

    /// The topic that has to be waited for longest.
    pub(crate) fn recently_written(&self, now_ms: i64) -> Option<RecentlyWritten> {
        let waits = self.0.iter().filter_map(|(&topic_id, writes)| {
            let gap_ms = writes.gaps.iter().map(|&(_, gap_ms)| gap_ms).max()?;
            let wait_ms = gap_ms + gap_ms / 2 + RESOLUTION_MS;
            Some((writes.last_ms? + wait_ms, RecentlyWritten { topic_id, gap_ms, wait_ms }))
        });
        waits.filter(|(until_ms, _)| now_ms < *until_ms).max_by_key(|it| it.0).map(|it| it.1)
    }
}

impl Writes {
    /// `quiet_ms` is the time before the write for which there is known to have been none.
    fn note(&mut self, write_ms: i64, quiet_ms: i64) {
        let last_ms = *self.last_ms.insert(write_ms.max(self.last_ms.unwrap_or(write_ms)));
        if (RESOLUTION_MS / 2..=GAP_MAX_MS).contains(&quiet_ms) {
            self.gaps.push((write_ms, quiet_ms + RESOLUTION_MS));
        }
        self.gaps
            .retain(|&(end_ms, gap_ms)| last_ms - end_ms <= RECENT_MS.max(gap_ms * RECENT_LENGTHS));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOPIC: Uuid = Uuid::max();

    /// The second from which a topic counts as quiet, if it is observed every second and written in
    /// `seconds`.
    fn quiet_from_second(seconds: &[i64]) -> i64 {
        let (mut gaps, last) = (WriteGaps::default(), seconds[seconds.len() - 1]);
        (0..=last).for_each(|second| gaps.observe(TOPIC, second * 1000, seconds.contains(&second)));
        (last..).find(|second| gaps.recently_written(second * 1000).is_none()).unwrap()
    }

    #[test]
    fn the_wait_follows_the_longest_recent_gap() {
        assert_eq!(quiet_from_second(&[1, 6, 11]), 20);
        assert_eq!(quiet_from_second(&[1, 21, 22, 23]), 54);
        assert_eq!(quiet_from_second(&[5]), 5, "one write has no gap");
        assert_eq!(quiet_from_second(&[1, 200]), 200, "the gap is too long to wait for");
        let busy: Vec<_> = [1].into_iter().chain(11..100).collect();
        assert_eq!(quiet_from_second(&busy), 99, "the gap is not recent");
    }

    #[test]
    fn a_search_of_timestamps_outwaits_every_regular_producer_in_few_steps() {
        let now_ms = 1_000_000;
        for period_ms in (2000..GAP_MAX_MS).step_by(700) {
            for age_ms in (0..period_ms).step_by(900) {
                let writes = (0..).map(|count| now_ms - age_ms - count * period_ms);
                let (mut gaps, mut search, mut steps) =
                    (WriteGaps::default(), TimestampSearch::new(now_ms), 0);
                while let Some(found_ms) =
                    writes.clone().take_while(|&it| it >= search.from_ms).last()
                    && gaps.learn(TOPIC, &mut search, found_ms)
                {
                    steps += 1;
                }
                let next_write_ms = now_ms - age_ms + period_ms;
                assert!(gaps.recently_written(next_write_ms).is_some(), "{period_ms} {age_ms}");
                assert!(
                    steps < 40 && gaps.recently_written(next_write_ms + 3 * period_ms).is_none()
                );
            }
        }
    }
}
