//! Everything outside the simulated nodes: the clock, the random numbers, the network and the state checker.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::hash::{DefaultHasher, Hasher};

use ringlog_protocol::{ErrorCode, NodeId};
use ringlog_replica::Millis;
use ringlog_storage::simulated::Bug;

use super::checker::StateChecker;
use super::event::Delivery;

/// Nodes have separate connections for metadata and for records, which can fail separately.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Plane {
    Control,
    Data,
}

/// One direction of one connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Path {
    pub plane: Plane,
    pub from: NodeId,
    pub to: NodeId,
}

/// The percentage of events that suffer each fault.
#[derive(Clone, Copy, Debug, Default)]
pub struct FaultRates {
    pub lost: u8,
    pub repeated: u8,
    /// This applies to messages, and also to the work of disks and drivers.
    pub late: u8,
}

/// Longer than any timeout of the simulated nodes.
const LATEST_MS: Millis = 1500;

pub struct Environment {
    pub now: Millis,
    pub random: fastrand::Rng,
    pub fault_rates: FaultRates,
    /// Planted in the disks of the nodes that are created from now on.
    pub disk_bug: Option<Bug>,
    pub checker: StateChecker,
    pub trace: Trace,
    /// The results of the clients' writes, by their numbers.
    pub answers: BTreeMap<u32, Result<(), ErrorCode>>,
    /// By time, and then in the order of scheduling.
    queue: BTreeMap<(Millis, u64), Delivery>,
    scheduled: u64,
    /// The paths that deliver nothing. A stalled one keeps its messages for later.
    broken: BTreeMap<Path, Option<Vec<Delivery>>>,
}

impl Environment {
    pub fn new(seed: u64, trace: Trace) -> Self {
        Self {
            now: 0,
            random: fastrand::Rng::with_seed(seed),
            fault_rates: FaultRates::default(),
            disk_bug: None,
            checker: StateChecker::default(),
            trace,
            answers: BTreeMap::new(),
            queue: BTreeMap::new(),
            scheduled: 0,
            broken: BTreeMap::new(),
        }
    }

    pub fn happens(&mut self, percent: u8) -> bool {
        self.random.u8(..100) < percent
    }

    pub fn schedule(&mut self, delay_ms: Millis, delivery: Delivery) {
        self.scheduled += 1;
        self.queue.insert((self.now + delay_ms, self.scheduled), delivery);
    }

    /// Schedules something after a few milliseconds or, at the rate of late events, after much longer.
    pub fn soon(&mut self, delivery: Delivery) {
        let longest_ms = if self.happens(self.fault_rates.late) { LATEST_MS } else { 3 };
        let delay_ms = self.random.i64(1..=longest_ms);
        self.schedule(delay_ms, delivery);
    }

    /// Moves the time on to the next event, or else to `deadline`.
    pub fn next_before(&mut self, deadline: Millis) -> Option<Delivery> {
        let due = self.queue.first_entry().filter(|entry| entry.key().0 <= deadline);
        self.now = due.as_ref().map_or(deadline, |entry| entry.key().0);
        due.map(|entry| entry.remove())
    }

    pub fn send(&mut self, plane: Plane, from: NodeId, delivery: Delivery) {
        if let Some(kept) = self.broken.get_mut(&Path { plane, from, to: delivery.node }) {
            kept.iter_mut().for_each(|kept| kept.push(delivery.clone()));
            return;
        }
        if self.happens(self.fault_rates.repeated) {
            self.soon(delivery.clone());
        }
        if !self.happens(self.fault_rates.lost) {
            self.soon(delivery);
        }
    }

    /// Loses whatever is sent over `path` from now on.
    pub fn cut(&mut self, path: Path) {
        self.trace_line(format_args!("cut {path:?}"));
        self.broken.insert(path, None);
    }

    /// Holds whatever is sent over `path` until it is healed.
    pub fn stall(&mut self, path: Path) {
        self.trace_line(format_args!("stall {path:?}"));
        self.broken.entry(path).or_insert(Some(Vec::new()));
    }

    pub fn heal(&mut self, path: Path) {
        self.heal_after(path, 1);
    }

    /// New messages pass at once, and so overtake those that were kept.
    pub fn heal_after(&mut self, path: Path, delay_ms: Millis) {
        self.trace_line(format_args!("heal {path:?}"));
        for delivery in self.broken.remove(&path).flatten().unwrap_or_default() {
            self.schedule(delay_ms, delivery);
        }
    }

    pub fn heal_all(&mut self) {
        while let Some((&path, _)) = self.broken.first_key_value() {
            self.heal(path);
        }
    }

    /// Only a printed trace has the error, since its paths differ from run to run.
    pub fn trace_error(&mut self, what: fmt::Arguments<'_>, error: &dyn fmt::Display) {
        match self.trace {
            Trace::Printed => self.trace_line(format_args!("{what}: {error}")),
            _ => self.trace_line(what),
        }
    }

    pub fn trace_line(&mut self, what: fmt::Arguments<'_>) {
        match &mut self.trace {
            Trace::Off => {}
            Trace::Printed => println!("{:6} {what}", self.now),
            digested => write!(digested, "{} {what}", self.now).expect("a digest takes any text"),
        }
    }
}

/// Where the trace of a run goes. Formatting it costs more than the run itself.
pub enum Trace {
    Off,
    Printed,
    Digested(DefaultHasher),
}

impl Write for Trace {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if let Self::Digested(digest) = self {
            digest.write(text.as_bytes());
        }
        Ok(())
    }
}
