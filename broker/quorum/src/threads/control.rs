//! The control thread. It passes events and the time to the node, and the node's outputs to the other threads' queues.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use ringlog_controller::ControllerError;
use ringlog_datadir::DataDirs;

use super::connections::Connections;
use super::event::{Event, Reply};
use super::publisher::Publication;
use super::writer::Writer;
use crate::consensus::TICK_MS;
use crate::node::{CallId, JournalSpace, Output};
use crate::{FatalError, QuorumNode, Write};

/// Events that are taken together share a write. More would gain nothing, and would keep the first waiting.
const MAX_EVENTS_PER_TURN: usize = 256;

pub(super) struct Control {
    node: QuorumNode,
    writer: Writer,
    dirs: Arc<DataDirs>,
    is_cut_off: Arc<AtomicBool>,
    connections: Connections,
    publications: flume::Sender<Publication>,
    replies: HashMap<CallId, Reply>,
    has_peers: bool,
    has_served: bool,
    write_failure: Option<String>,
    is_due_for_rewrite: bool,
    /// Shared with each publication that deletes topics. A snapshot forgets deletions, so none is taken until the
    /// topics' directories are gone.
    pin: Arc<()>,
    clean_shutdown: Option<Write>,
    has_ended: bool,
}

impl Control {
    pub fn new(
        node: QuorumNode,
        writer: Writer,
        dirs: Arc<DataDirs>,
        is_cut_off: Arc<AtomicBool>,
        connections: Connections,
        publications: flume::Sender<Publication>,
        has_peers: bool,
    ) -> Self {
        Self {
            node,
            writer,
            dirs,
            is_cut_off,
            connections,
            publications,
            replies: HashMap::default(),
            has_peers,
            has_served: false,
            write_failure: None,
            is_due_for_rewrite: false,
            pin: Arc::new(()),
            clean_shutdown: None,
            has_ended: false,
        }
    }

    /// Returns the journal's writer, and the write that records a clean shutdown if the node has stopped in order.
    pub fn run(mut self, inbox: flume::Receiver<Event>) -> (Writer, Option<Write>) {
        let started = Instant::now();
        self.pass_on_outputs();
        while !self.has_ended {
            let first = match self.node.is_idle() {
                true => inbox.recv().ok(),
                false => inbox.recv_timeout(Duration::from_millis(TICK_MS)).ok(),
            };
            self.node.tick(started.elapsed().as_millis() as u64);
            if first.is_some() {
                let (failure, space) = (self.write_failure.clone(), self.dirs.space());
                self.node.set_journal_space(JournalSpace {
                    failure,
                    space,
                    ..self.writer.journal_space()
                });
            }
            for event in first.into_iter().chain(inbox.try_iter()).take(MAX_EVENTS_PER_TURN) {
                self.take(event);
            }
            self.pass_on_outputs();
            if self.has_served {
                self.connections.enforce(self.node.acls());
            }
            self.is_cut_off.store(self.node.is_cut_off(), Ordering::Relaxed);
            self.rewrite_if_due();
        }
        for event in inbox.drain() {
            if let Event::Submit(_, reply) = event {
                reply(Err(ControllerError::Busy));
            }
        }
        self.replies.into_values().for_each(|reply| reply(Err(ControllerError::Busy)));
        (self.writer, self.clean_shutdown)
    }

    fn take(&mut self, event: Event) {
        match event {
            Event::Received(envelope) => self.node.receive(*envelope),
            Event::ConnectionOpened(node_id) => self.node.connection_opened(node_id),
            Event::ConnectionClosed(node_id) => self.node.connection_closed(node_id),
            Event::Persisted { count, is_due_for_rewrite } => {
                (self.write_failure, self.is_due_for_rewrite) = (None, is_due_for_rewrite);
                (0..count).for_each(|_| self.node.persisted());
            }
            // A single node can keep serving its image. A node with peers would soon serve a stale one.
            Event::WriteFailed { error, is_final: true } if !self.has_served || self.has_peers => {
                self.notify(Publication::Fatal(FatalError::Unwritable(error)));
                self.has_ended = true;
            }
            Event::WriteFailed { error, .. } => self.write_failure = Some(error),
            Event::Disk(state) => self.node.set_disk(state),
            Event::Open { all_there } => self.node.open(all_there),
            Event::Submit(command, reply) => {
                drop(self.replies.insert(self.node.submit(command), reply))
            }
            Event::AlterPartitions(proposals) => self.node.alter_partitions(proposals),
            Event::Inspect(reply) => drop(reply.send(self.node.status())),
            Event::Shutdown => self.node.begin_shutdown(),
        }
    }

    fn pass_on_outputs(&mut self) {
        while let Some(output) = self.node.poll() {
            match output {
                Output::Send(envelope) => self.connections.send(envelope),
                Output::Write(write) => self.writer.write(write),
                Output::Current { image, deleted } => {
                    self.notify(Publication::Current { image, deleted, _pin: self.pin.clone() })
                }
                Output::Serving(image) => {
                    self.has_served = true;
                    self.notify(Publication::Serving(image));
                }
                Output::Image(image, changes) => {
                    let _pin = (!changes.deleted.is_empty()).then(|| self.pin.clone());
                    self.notify(Publication::Image { image, changes, _pin });
                }
                Output::Reply(id, outcome) => {
                    let reply = self.replies.remove(&id).expect("a call is answered once");
                    self.notify(Publication::Reply(reply, outcome));
                }
                Output::Stopped(clean_shutdown) => {
                    (self.clean_shutdown, self.has_ended) = (Some(clean_shutdown), true)
                }
                Output::Fatal(fatal) => {
                    self.notify(Publication::Fatal(fatal));
                    self.has_ended = true;
                }
            }
        }
    }

    fn rewrite_if_due(&mut self) {
        let may_forget = !self.has_ended && Arc::strong_count(&self.pin) == 1;
        if self.is_due_for_rewrite
            && may_forget
            && !self.dirs.has_deferred_removals()
            && let Some(stored) = self.node.compact()
        {
            self.is_due_for_rewrite = false;
            self.writer.rewrite(stored);
        }
    }

    fn notify(&self, publication: Publication) {
        // The receiver outlives this thread.
        let _ = self.publications.send(publication);
    }
}
