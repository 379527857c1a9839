//! The queue between a connection's reader and its writer: the requests that have been started and
//! not yet answered, in the order in which they came.

use std::collections::VecDeque;
use std::task::{Context, Poll};
use std::time::Instant;

use ringlog_api::{Admitted, Respond, Work};

/// The most requests of one connection whose work overlaps. It bounds the shards' queues.
const REQUESTS_MAX: usize = 256;

/// No further request starts once those in flight are this large. Kafka's producers keep at most
/// five requests of 1 MiB in flight, by default.
const BYTES_MAX: usize = 8 << 20;

/// How a request came in.
#[derive(Clone, Copy)]
pub(super) struct Receipt {
    pub(super) size_bytes: usize,
    /// `None` while metrics are off.
    pub(super) at: Option<Instant>,
}

enum State {
    Working(Work),
    Answered(Box<dyn Respond>),
}

#[derive(Default)]
pub(super) struct InFlight {
    requests: VecDeque<(State, Receipt)>,
    size_bytes: usize,
    /// Whether it holds a request that must run alone.
    is_exclusive: bool,
}

impl InFlight {
    pub(super) fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    pub(super) fn has_room(&self) -> bool {
        !self.is_exclusive && self.requests.len() < REQUESTS_MAX && self.size_bytes < BYTES_MAX
    }

    /// Runs a request up to its first wait, by which it has queued its effects in order.
    pub(super) fn start(&mut self, context: &mut Context<'_>, request: Admitted, receipt: Receipt) {
        let Admitted { mut work, overlaps } = request;
        let state = match work.as_mut().poll(context) {
            Poll::Ready(answer) => State::Answered(answer),
            Poll::Pending => State::Working(work),
        };
        self.requests.push_back((state, receipt));
        self.size_bytes += receipt.size_bytes;
        self.is_exclusive = !overlaps;
    }

    /// The oldest request's answer, if it is ready. If it is not, the task is woken when it is.
    pub(super) fn pop(&mut self, context: &mut Context<'_>) -> Option<(Box<dyn Respond>, Receipt)> {
        let (state, receipt) = self.requests.pop_front()?;
        let answer = match state {
            State::Answered(answer) => answer,
            State::Working(mut work) => match work.as_mut().poll(context) {
                Poll::Ready(answer) => answer,
                Poll::Pending => {
                    self.requests.push_front((State::Working(work), receipt));
                    return None;
                }
            },
        };
        self.size_bytes -= receipt.size_bytes;
        self.is_exclusive = false;
        Some((answer, receipt))
    }
}
