//! The groups of one partition of `__consumer_offsets`, as a state machine without I/O. Requests
//! and the time go in; batches to store and replies come out. Each group has one entry in an
//! ordered set of alarms, so the passing of time costs nothing for groups with nothing due.

mod producers;
mod progress;
mod replay;
mod requests;
mod transactions;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use ringlog_config::GroupConfig;
use ringlog_coordinator::{Moment, Now, Output, RecordBuffer, RequestToken, StateMachine};
use uuid::Uuid;

use super::context::{GroupContext, Reply};
use super::state::Group;
use super::topics::Topics;
use producers::Producers;

pub use progress::Progress;
pub use replay::Replay;

/// Alarms are rounded up to this. A group that wakes looks at all its members, so it should not
/// wake for each of a thousand that died together.
const ALARM_RESOLUTION_MS: i64 = 10;

struct Slot {
    group: Group,
    /// Its entry in [`Coordinator::alarms`], if it has one.
    alarm: Moment,
}

impl Slot {
    fn vacant() -> Self {
        Self { group: Group::default(), alarm: Moment::NEVER }
    }
}

pub struct Coordinator {
    config: Arc<GroupConfig>,
    topics: Arc<dyn Topics>,
    topics_version: u64,
    topics_with_offsets: HashSet<Uuid>,
    groups: HashMap<Arc<str>, Slot>,
    producers: Producers,
    alarms: BTreeSet<(Moment, Arc<str>)>,
    random: fastrand::Rng,
    buffer: RecordBuffer,
    replies: Vec<(RequestToken, Reply)>,
}

impl Coordinator {
    /// `seed` decides the member ids, so it must differ from one start to the next.
    pub fn new(
        replay: Replay,
        config: Arc<GroupConfig>,
        topics: Arc<dyn Topics>,
        seed: u64,
        now: Now,
    ) -> Self {
        let mut coordinator = Self {
            buffer: RecordBuffer::new(config.offsets_topic_segment_bytes as usize),
            config,
            topics,
            topics_version: 1,
            topics_with_offsets: HashSet::default(),
            groups: replay.groups,
            producers: replay.producers,
            alarms: BTreeSet::new(),
            random: fastrand::Rng::with_seed(seed),
            replies: Vec::new(),
        };
        coordinator.visit_all(now, Group::resume);
        coordinator
    }

    pub fn set_topics(&mut self, topics: Arc<dyn Topics>, now: Now) {
        let count_before = self.topics_with_offsets.len();
        self.topics_with_offsets.retain(|&topic_id| topics.by_id(topic_id).is_some());
        self.topics = topics;
        self.topics_version += 1;
        if self.topics_with_offsets.len() < count_before {
            self.visit_all(now, Group::forget_deleted_topics);
        }
    }

    fn visit_all(&mut self, now: Now, action: fn(&mut Group, &mut GroupContext)) {
        for group_id in self.groups.keys().cloned().collect::<Vec<_>>() {
            self.visit(&group_id, now, action);
        }
    }

    /// Runs one step of a group. One that does not exist is vacant, and is kept only if the step
    /// puts something in it.
    fn visit<R>(
        &mut self,
        group_id: &str,
        now: Now,
        action: impl FnOnce(&mut Group, &mut GroupContext) -> R,
    ) -> R {
        let mut fresh = None;
        let slot = match self.groups.get_mut(group_id) {
            Some(slot) => slot,
            None => fresh.insert(Slot::vacant()),
        };
        let mut context = GroupContext {
            group_id,
            now,
            config: &self.config,
            topics: &*self.topics,
            topics_version: self.topics_version,
            topics_with_offsets: &mut self.topics_with_offsets,
            random: &mut self.random,
            buffer: &mut self.buffer,
            replies: &mut self.replies,
            wake_at: Moment::NEVER,
            reshaped: false,
        };
        let result = action(&mut slot.group, &mut context);
        slot.group.finish(&mut context);
        context.buffer.allow_cut();

        let is_vacant = slot.group.is_vacant();
        let wanted = context.wake_at.rounded_up(ALARM_RESOLUTION_MS);
        let alarm = if is_vacant { Moment::NEVER } else { slot.alarm.min(wanted) };
        let former_alarm = std::mem::replace(&mut slot.alarm, alarm);
        if alarm != former_alarm {
            let group_id = Arc::<str>::from(group_id);
            self.alarms.remove(&(former_alarm, group_id.clone()));
            self.alarms.extend((alarm < Moment::NEVER).then_some((alarm, group_id)));
        }
        if is_vacant {
            self.groups.remove(group_id);
        } else if let Some(slot) = fresh {
            self.groups.insert(group_id.into(), slot);
        }
        result
    }

    /// Looks at a group, which is vacant if it does not exist.
    pub(super) fn view<R>(&self, group_id: &str, look: impl FnOnce(&Group) -> R) -> R {
        match self.groups.get(group_id) {
            Some(slot) => look(&slot.group),
            None => look(&Group::default()),
        }
    }
}

impl StateMachine for Coordinator {
    type Replay = Replay;
    type Reply = Reply;
    type Effect = Infallible;

    fn next_alarm(&self) -> Moment {
        self.alarms.first().map_or(Moment::NEVER, |(alarm, _)| *alarm)
    }

    fn wake(&mut self, now: Now) {
        while self.next_alarm() <= now.steady {
            let (_, group_id) = self.alarms.pop_first().expect("an alarm is due");
            self.groups.get_mut(&group_id).expect("an alarm goes with its group").alarm =
                Moment::NEVER;
            self.visit(&group_id, now, Group::wake);
        }
    }

    fn has_output(&self) -> bool {
        !self.buffer.is_empty() || !self.replies.is_empty()
    }

    fn take_output(&mut self, _: Now) -> Output<Self> {
        let replies = std::mem::take(&mut self.replies);
        Output { batches: self.buffer.take(), replies, effects: Vec::new() }
    }
}
