//! Whether shards still run their messages. Each has at most one ping outstanding, so a stuck one gathers no pile of
//! them, and once it is known to be stuck nobody waits for it again.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use flume::{Receiver, RecvTimeoutError};
use ringlog_shard::Mailbox;

use super::collector::Collector;

/// A shard's turns take about a millisecond, and clients start to time out at several times this.
pub(super) const STUCK_AFTER: Duration = Duration::from_secs(3);

pub(super) struct Watchdog {
    pub(super) mailboxes: Vec<Mailbox<Collector>>,
    pings: Mutex<Vec<Ping>>,
}

#[derive(Clone)]
struct Ping {
    deadline: Instant,
    /// The shard answers by dropping the sender.
    answer: Receiver<()>,
}

impl Watchdog {
    pub(super) fn new(mailboxes: Vec<Mailbox<Collector>>) -> Self {
        Self { pings: Mutex::new(mailboxes.iter().map(ask).collect()), mailboxes }
    }

    /// For each shard, whether it is stuck.
    pub(super) fn stuck(&self) -> Vec<bool> {
        let mut pings = self.pings.lock().unwrap_or_else(PoisonError::into_inner);
        for (ping, mailbox) in pings.iter_mut().zip(&self.mailboxes) {
            if ping.answer.is_disconnected() {
                *ping = ask(mailbox);
            }
        }
        let asked = pings.clone();
        drop(pings);
        let is_late =
            |ping: Ping| ping.answer.recv_deadline(ping.deadline) == Err(RecvTimeoutError::Timeout);
        asked.into_iter().map(is_late).collect()
    }
}

fn ask(mailbox: &Mailbox<Collector>) -> Ping {
    let (sender, answer) = flume::bounded(0);
    mailbox.post(move |_| drop(sender));
    Ping { deadline: Instant::now() + STUCK_AFTER, answer }
}
