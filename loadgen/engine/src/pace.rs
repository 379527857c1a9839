//! When one producer's next record is due, and when it has sent its last.

use std::cell::{Cell, RefCell};

use fastrand::Rng;

use crate::schedule::Schedule;
use crate::shared::{Phase, Shared};

/// How long after the end a producer that is behind may go on catching up.
const CATCH_UP_NS: u64 = 5_000_000_000;

pub struct Pace {
    schedule: Option<RefCell<Schedule>>,
    /// How many more measured records it is to send.
    quota: Cell<u64>,
}

impl Pace {
    /// For the producer that has this `number` among those of its set.
    pub fn new(shared: &Shared, set: usize, number: u32) -> Self {
        let (workload, sets) = (&shared.workload, shared.sets.len() as u64);
        let producers = sets * u64::from(workload.producers);
        let turn = u64::from(number) * sets + set as u64;
        let quota = |count: u64| count.saturating_sub(turn).div_ceil(producers);
        Self {
            schedule: Schedule::new(workload, producers, turn, Rng::new()).map(RefCell::new),
            quota: Cell::new(workload.count.map_or(u64::MAX, quota)),
        }
    }

    /// Without one, it runs flat out.
    pub fn has_schedule(&self) -> bool {
        self.schedule.is_some()
    }

    /// Before the run: the producers are to take turns with so many records each, not with one.
    pub fn stagger(&self, records: u64) {
        self.schedule.iter().for_each(|schedule| schedule.borrow_mut().stagger(records));
    }

    /// Unset once there is nothing more to send.
    #[inline]
    pub fn next_due_ns(&self, shared: &Shared, now_ns: u64) -> Option<u64> {
        let end_ns = shared.end_ns();
        let due_ns =
            self.schedule.as_ref().map_or(now_ns, |it| it.borrow().due_ns(shared.warmup_ns()));
        let is_over = due_ns >= end_ns
            || self.quota.get() == 0
            || now_ns >= end_ns.saturating_add(CATCH_UP_NS)
            || shared.phase() == Phase::Finished;
        (!is_over).then_some(due_ns)
    }

    /// Moves on by so many records that are due together, or by the rest of the count. Returns how many.
    #[inline]
    pub fn take(&self, shared: &Shared, due_ns: u64, mut records: u64) -> u64 {
        if due_ns >= shared.warmup_ns() {
            records = records.min(self.quota.get());
            self.quota.set(self.quota.get() - records);
        }
        self.schedule.iter().for_each(|schedule| schedule.borrow_mut().advance_by(records));
        records
    }

    /// How many records were due by the end, and have not been taken.
    pub fn unsent(&self, shared: &Shared) -> u64 {
        let due =
            |it: &RefCell<Schedule>| it.borrow().due_before(shared.end_ns(), shared.warmup_ns());
        self.schedule.as_ref().map_or(0, due).min(self.quota.get())
    }
}
