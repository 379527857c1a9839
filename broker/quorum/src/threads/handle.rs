//! The handle through which any thread of any node sends requests to the active controller.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use ringlog_controller::{Command, ControllerError, EncodedCommand};
use ringlog_metadata::IsrProposal;
use ringlog_protocol::Message;

use super::event::Event;
use crate::QuorumStatus;
use crate::requests::{AllocateProducerIds, DESCRIBE, ProducerIds, QuorumDescription};

type IdReply = Box<dyn FnOnce(Result<i64, ControllerError>) + Send>;

/// The block of producer ids that this node is giving out, and who is waiting for the next.
#[derive(Default)]
struct IdBlock {
    unused: Range<i64>,
    waiting: VecDeque<IdReply>,
}

/// No method blocks. A reply comes on any thread, once the outcome is committed and every shard of this node has it.
#[derive(Clone)]
pub struct ControllerHandle {
    events: flume::Sender<Event>,
    ids: Arc<Mutex<IdBlock>>,
    pub(super) is_cut_off: Arc<AtomicBool>,
}

impl ControllerHandle {
    pub(super) fn new(events: flume::Sender<Event>) -> Self {
        Self { events, ids: Arc::default(), is_cut_off: Arc::default() }
    }

    /// Whether this node's disk has stopped, and clients are better off with another broker.
    pub fn is_cut_off(&self) -> bool {
        self.is_cut_off.load(Ordering::Relaxed)
    }

    pub fn run<C: Command>(
        &self,
        command: &C,
        version: i16,
        reply: impl FnOnce(Result<C::Outcome, ControllerError>) + Send + 'static,
    ) {
        self.submit(EncodedCommand::new(command, version), reply);
    }

    pub fn describe_quorum(
        &self,
        reply: impl FnOnce(Result<QuorumDescription, ControllerError>) + Send + 'static,
    ) {
        self.submit(EncodedCommand { kind: DESCRIBE, ..EncodedCommand::default() }, reply);
    }

    /// Asks for this node's own view of the quorum. No answer comes if the node has stopped or its queue is full.
    pub fn status(&self) -> flume::Receiver<QuorumStatus> {
        let (reply, answer) = flume::bounded(1);
        let _ = self.events.try_send(Event::Inspect(reply));
        answer
    }

    /// The next image is the only answer. Proposals can be lost, so their author repeats them.
    pub fn alter_partitions(&self, proposals: Vec<IsrProposal>) {
        let _ = self.events.try_send(Event::AlterPartitions(proposals));
    }

    /// An id that no producer of this cluster has had.
    pub fn next_producer_id(
        &self,
        reply: impl FnOnce(Result<i64, ControllerError>) + Send + 'static,
    ) {
        let mut block = self.ids.lock().expect("never poisoned");
        if let Some(id) = block.unused.next() {
            drop(block);
            return reply(Ok(id));
        }
        block.waiting.push_back(Box::new(reply));
        if block.waiting.len() == 1 {
            drop(block);
            let handle = self.clone();
            self.run(&AllocateProducerIds {}, 0, move |outcome| handle.refill(outcome));
        }
    }

    fn refill(&self, outcome: Result<ProducerIds, ControllerError>) {
        let mut block = self.ids.lock().expect("never poisoned");
        let waiting = std::mem::take(&mut block.waiting);
        block.unused = outcome.as_ref().map_or(0..0, |ids| ids.start..ids.end);
        drop(block);
        for reply in waiting {
            match &outcome {
                Ok(_) => self.next_producer_id(reply),
                Err(error) => reply(Err(error.clone())),
            }
        }
    }

    fn submit<T: Message>(
        &self,
        command: EncodedCommand,
        reply: impl FnOnce(Result<T, ControllerError>) + Send + 'static,
    ) {
        let version = command.version;
        let decode = move |outcome: Result<bytes::Bytes, ControllerError>| {
            reply(outcome.and_then(|bytes| {
                T::read_from(&bytes, version).map_err(|error| {
                    ControllerError::Request(format!(
                        "it was decided, but the answer cannot be read: {error}"
                    ))
                })
            }))
        };
        let unsent = self.events.try_send(Event::Submit(command, Box::new(decode))).err();
        if let Some(Event::Submit(_, reply)) = unsent.map(flume::TrySendError::into_inner) {
            reply(Err(ControllerError::Busy));
        }
    }
}
