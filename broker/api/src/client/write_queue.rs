//! A connection's Produce requests that could not send all their batches at once. They take turns, so that each
//! partition gets the connection's batches in the order in which they came.

use std::cell::Cell;

use ringlog_runtime::sync::oneshot;

#[derive(Default)]
pub struct WriteQueue {
    length: Cell<usize>,
    /// Ends with the turn of the last request.
    last: Cell<Option<oneshot::Receiver<()>>>,
    /// By how much recompression has enlarged the batches that are not yet acknowledged.
    pub(crate) grown_bytes: Cell<usize>,
}

/// A place in the queue, to be given back with [`WriteQueue::leave`].
#[must_use]
pub(crate) struct Place {
    previous: Option<oneshot::Receiver<()>>,
    _own: oneshot::Sender<()>,
}

impl WriteQueue {
    /// Whether all that the connection has asked to write has been sent to its partitions.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.length.get() == 0
    }

    pub(crate) fn join(&self) -> Place {
        let (own, ended) = oneshot::channel();
        self.length.update(|length| length + 1);
        Place { previous: self.last.replace(Some(ended)), _own: own }
    }

    pub(crate) fn leave(&self, _place: Place) {
        self.length.update(|length| length - 1);
    }
}

impl Place {
    pub(crate) async fn await_turn(&mut self) {
        if let Some(previous) = self.previous.take() {
            let _ = previous.await;
        }
    }
}
