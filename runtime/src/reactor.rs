//! What an executor waits for, and how: its sockets, its timers and other threads.
//!
//! glommio's own way to sleep takes about ten system calls over three rings, and so does its way to
//! wake another executor. Here it is one call for both, so glommio is never left to sleep.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use crate::inbox::Inbox;
use crate::ring::Ring;
use crate::stall::{Stall, StallDetector};

/// How long busy tasks may keep the executor from looking at its sockets.
const TURN: Duration = Duration::from_micros(500);

/// The longest spin, which is about what a sleep and a wake cost together.
const SPIN: Duration = Duration::from_micros(8);

/// After spins that were in vain, up to this many chances to spin are passed up.
const SKIPPED_SPINS_MAX: u32 = 1023;

/// What an executor has spent on waiting and on other executors, since it started.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    /// How often it has run out of work, and waited in the kernel.
    pub sleeps: u64,
    /// How often it has ended another executor's sleep.
    pub wakes: u64,
    pub spun: Duration,
    /// What it has sent through a [`Mesh`](crate::Mesh).
    pub messages: u64,
    pub message_batches: u64,
    /// How often it has taken a [`Lock`](crate::sync::Lock).
    pub locks: u64,
    /// Its [`Stall`]s and their length, if it [looks for them](crate::on_stall).
    pub stalls: u64,
    pub stalled: Duration,
}

/// A deadline, with a number that tells equal ones apart.
pub(crate) type TimerKey = (Instant, u64);

type StallListener = Box<dyn Fn(Stall)>;

pub(crate) struct Reactor {
    pub(crate) ring: RefCell<Ring>,
    pub(crate) inbox: Arc<Inbox>,
    pub(crate) timers: RefCell<BTreeMap<TimerKey, Waker>>,
    next_timer: Cell<u64>,
    /// When the current round of tasks began.
    pub(crate) now: Cell<Instant>,
    polled_at: Cell<Instant>,
    /// The executors to wake once the running task has yielded, all with one system call. `None`
    /// where a task may be a user's, which might block instead.
    sleepers: Option<RefCell<Vec<Arc<Inbox>>>>,
    /// Whether it has given work to an executor that was awake, whose answer may be near.
    has_busy_peer: Cell<bool>,
    /// The chances to spin that are still to be passed up, and how many that was at first.
    skipped_spins: Cell<(u32, u32)>,
    pub(crate) activity: RefCell<Activity>,
    pub(crate) stalls: RefCell<Option<(StallDetector, StallListener)>>,
}

impl Reactor {
    pub(crate) fn new(gathers_signals: bool) -> io::Result<Self> {
        let (inbox, now) = (Arc::new(Inbox::new()?), Instant::now());
        Ok(Self {
            ring: RefCell::new(Ring::new(inbox.clone())?),
            inbox,
            timers: RefCell::default(),
            next_timer: Cell::new(0),
            now: Cell::new(now),
            polled_at: Cell::new(now),
            sleepers: gathers_signals.then(RefCell::default),
            has_busy_peer: Cell::new(false),
            skipped_spins: Cell::new((0, 0)),
            activity: RefCell::default(),
            stalls: RefCell::default(),
        })
    }

    pub(crate) fn count(&self, add: impl FnOnce(&mut Activity)) {
        add(&mut self.activity.borrow_mut());
    }

    pub(crate) fn timer_key(&self, deadline: Instant) -> TimerKey {
        (deadline, self.next_timer.replace(self.next_timer.get() + 1))
    }

    /// Wakes a task of another executor.
    pub(crate) fn wake_elsewhere(&self, inbox: &Arc<Inbox>, task: usize) {
        match (inbox.push(task), &self.sleepers) {
            (true, Some(sleepers)) => sleepers.borrow_mut().push(inbox.clone()),
            (true, None) => inbox.signal(),
            (false, _) => self.has_busy_peer.set(true),
        }
    }

    /// Comes after each task. If none `is_runnable`, the signals leave as the executor goes to sleep.
    #[inline]
    pub(crate) fn send_signals(&self, is_runnable: bool) {
        let Some(sleepers) = self.sleepers.as_ref().filter(|it| !it.borrow().is_empty()) else {
            return;
        };
        let ring = &mut *self.ring.borrow_mut();
        for inbox in sleepers.borrow_mut().drain(..).filter(|inbox| inbox.claim_signal()) {
            ring.signal(inbox);
            self.count(|activity| activity.wakes += 1);
        }
        if is_runnable && ring.is_due() {
            ring.submit();
        }
    }

    /// Comes between two rounds of tasks, and adds those whose sockets or timers are ready to `woken`.
    /// If none `is_runnable`, it waits for something to happen.
    pub(crate) fn poll(&self, is_runnable: bool, woken: &mut Vec<Waker>) {
        let (ring, timers) = (&mut *self.ring.borrow_mut(), &mut *self.timers.borrow_mut());
        let mut now = Instant::now();
        self.look_for_stall(|detector| detector.after_round(self.now.get(), now));
        if !is_runnable || now - self.polled_at.get() > TURN {
            let deadline = timers.first_key_value().map(|((deadline, _), _)| *deadline);
            let mut has_slept = false;
            if !is_runnable && deadline.is_none_or(|deadline| deadline > now) && !self.spin(ring) {
                self.inbox.unless_woken(|| {
                    let is_idle = !ring.has_events();
                    self.count(|activity| activity.sleeps += u64::from(is_idle));
                    ring.sleep(deadline, now);
                    has_slept = true;
                });
                let began = std::mem::replace(&mut now, Instant::now());
                self.look_for_stall(|detector| detector.after_sleep(began, deadline, now));
            }
            if !has_slept && ring.is_due() {
                ring.submit();
            }
            ring.take_remaining();
            self.polled_at.set(now);
        }
        self.now.set(now);
        woken.append(&mut ring.woken);
        while let Some(timer) = timers.first_entry().filter(|timer| timer.key().0 <= now) {
            woken.push(timer.remove());
        }
    }

    #[inline]
    fn look_for_stall(&self, look: impl FnOnce(&mut StallDetector) -> Option<Stall>) {
        if let Some((detector, listener)) = &mut *self.stalls.borrow_mut()
            && let Some(stall) = look(detector)
        {
            self.count(|activity| {
                activity.stalls += 1;
                activity.stalled += stall.duration;
            });
            listener(stall);
        }
    }

    /// Waits a moment for a busy peer's answer, and says whether another thread has woken a task. A
    /// peer that shares this CPU never answers meanwhile, so there the spins soon all but stop.
    fn spin(&self, ring: &mut Ring) -> bool {
        if !self.inbox.is_empty() {
            return true;
        }
        if !self.has_busy_peer.take() || ring.is_due() {
            return false;
        }
        let (left, skipped) = self.skipped_spins.get();
        if left > 0 {
            self.skipped_spins.set((left - 1, skipped));
            return false;
        }
        let began = Instant::now();
        while self.inbox.is_empty() && !ring.has_events() && began.elapsed() < SPIN {
            std::hint::spin_loop();
        }
        self.count(|activity| activity.spun += began.elapsed());
        let is_woken = !self.inbox.is_empty();
        let skipped = if is_woken { 0 } else { (2 * skipped + 1).min(SKIPPED_SPINS_MAX) };
        self.skipped_spins.set((skipped, skipped));
        is_woken
    }

    /// Sends the last signals, and waits until the sockets that have been dropped are closed. The
    /// kernel would otherwise close them some time after the executor has ended.
    pub(crate) fn finish(&self) {
        self.send_signals(false);
        let ring = &mut *self.ring.borrow_mut();
        ring.submit();
        while ring.is_closing() {
            ring.woken.clear();
            ring.sleep(None, Instant::now());
        }
    }
}
