//! Whether shards still read their mail. Each has at most one question outstanding, so a stuck one gathers no pile of
//! them, and once it is known to be stuck nobody waits for it again.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use flume::{Receiver, RecvTimeoutError};
use ringlog_shard::Mailbox;

use super::collector::Collector;

/// A shard's turns take about a millisecond, and clients start to time out at several times this.
pub(super) const STUCK_AFTER: Duration = Duration::from_secs(3);

pub(super) struct Pulse {
    pub(super) mailboxes: Vec<Mailbox<Collector>>,
    questions: Mutex<Vec<Question>>,
}

#[derive(Clone)]
struct Question {
    deadline: Instant,
    /// The shard answers by dropping the sender.
    answer: Receiver<()>,
}

impl Pulse {
    pub(super) fn new(mailboxes: Vec<Mailbox<Collector>>) -> Self {
        Self { questions: Mutex::new(mailboxes.iter().map(ask).collect()), mailboxes }
    }

    /// For each shard, whether it is stuck.
    pub(super) fn stuck(&self) -> Vec<bool> {
        let mut questions = self.questions.lock().unwrap_or_else(PoisonError::into_inner);
        for (question, mailbox) in questions.iter_mut().zip(&self.mailboxes) {
            if question.answer.is_disconnected() {
                *question = ask(mailbox);
            }
        }
        let asked = questions.clone();
        drop(questions);
        let is_late = |question: Question| {
            question.answer.recv_deadline(question.deadline) == Err(RecvTimeoutError::Timeout)
        };
        asked.into_iter().map(is_late).collect()
    }
}

fn ask(mailbox: &Mailbox<Collector>) -> Question {
    let (sender, answer) = flume::bounded(0);
    mailbox.post(move |_| drop(sender));
    Question { deadline: Instant::now() + STUCK_AFTER, answer }
}
