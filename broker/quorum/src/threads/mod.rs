//! The threads that run a [`QuorumNode`]. The control thread drives it, and blocks only on its own queue. One thread
//! writes the journal, one publishes images to the data directories and the shards, and each connection has two.

mod connections;
mod control;
mod copies;
mod encoding;
mod event;
mod handle;
mod handshake;
mod journal;
mod publisher;
mod spawn;
mod storage;
mod transport;
mod writer;

use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use flume::RecvTimeoutError;
use ringlog_config::BrokerConfig;
use ringlog_datadir::{DataDirs, DiskState, DiskWatch};
use ringlog_metadata::{Image, ImageDelta};
use tracing::error;

use super::{JoinError, QuorumNode, Setup, Write};
use connections::Connections;
use control::Control;
use event::Event;
use publisher::{Publication, Publisher};
use spawn::spawn_vital;
use writer::Writer;

pub use handle::ControllerHandle;
pub use storage::QuorumStorage;

/// This is enough for every client of a large fleet to ask at once. Beyond it, clients are told to retry, and the
/// quorum's connections are not read.
const MAX_QUEUED_EVENTS: usize = 16_384;

/// How often a node that is waiting to join looks whether it should give up.
const JOIN_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A node's running part in the quorum: [`join`](Self::join), [`follow`](Self::follow), and in the end
/// [`leave`](Self::leave).
pub struct Quorum {
    config: Arc<BrokerConfig>,
    events: flume::Sender<Event>,
    handle: ControllerHandle,
    _watch: DiskWatch,
    /// The publisher, until it moves to a thread of its own.
    publisher: Option<(Publisher, flume::Receiver<Publication>)>,
    publisher_thread: Option<JoinHandle<()>>,
    control_thread: Option<JoinHandle<(Writer, Option<Write>)>>,
    /// What the control thread returned when it ended.
    ending: Option<(Writer, Option<Write>)>,
}

impl Quorum {
    /// Other nodes connect to `socket`. While the node [is cut off](ControllerHandle::is_cut_off), `turn_clients_away` is
    /// called again and again.
    pub fn start(
        setup: Setup,
        disk: QuorumStorage,
        dirs: Arc<DataDirs>,
        socket: Option<TcpListener>,
        turn_clients_away: impl Fn() + Send + 'static,
    ) -> Result<Self, JoinError> {
        let config = Arc::clone(&setup.config);
        let (events, inbox) = flume::bounded(MAX_QUEUED_EVENTS);
        let (publications, published) = flume::unbounded();
        let metadata_dir = disk.path.clone();
        let (stored, writer) = disk.start(events.clone())?;
        let node = QuorumNode::new(setup, stored, 0)?;
        let connections = Connections::start(&config, socket, events.clone())?;
        let handle = ControllerHandle::new(events.clone());
        let (watcher, watching, mut reported) =
            (events.clone(), handle.clone(), DiskState::Healthy);
        let watch = DiskWatch::start(&dirs, &metadata_dir, move |state| {
            if state != reported && watcher.try_send(Event::Disk(state)).is_ok() {
                reported = state;
            }
            if watching.is_cut_off() {
                turn_clients_away();
            }
        })?;
        let (is_cut_off, has_peers) = (handle.is_cut_off.clone(), config.quorum.expects_peers());
        let control = Control::new(
            node,
            writer,
            dirs.clone(),
            is_cut_off,
            connections,
            publications,
            has_peers,
        );
        Ok(Self {
            control_thread: Some(spawn_vital("control", move || control.run(inbox))?),
            handle,
            _watch: watch,
            publisher: Some((Publisher::new(Arc::clone(&config), dirs), published)),
            publisher_thread: None,
            ending: None,
            config,
            events,
        })
    }

    pub fn handle(&self) -> ControllerHandle {
        self.handle.clone()
    }

    /// Waits until the node has caught up and registered, and returns the image to start the shards with. The data
    /// directories then match it.
    pub fn join(&mut self, is_interrupted: impl Fn() -> bool) -> Result<Arc<Image>, JoinError> {
        let (publisher, publications) = self.publisher.as_mut().expect("it does not follow yet");
        let timeout = self.config.quorum.registration_timeout_ms.map(Duration::from_millis);
        let started = Instant::now();
        loop {
            match publications.recv_timeout(JOIN_POLL_INTERVAL) {
                Ok(Publication::Current { image, deleted, _pin }) => {
                    let all_there = publisher.reconcile(image, deleted)?;
                    let _ = self.events.send(Event::Open { all_there });
                }
                Ok(Publication::Serving(image)) => {
                    publisher.begin(&image);
                    return Ok(image);
                }
                Ok(Publication::Fatal(fatal)) => return Err(fatal.into()),
                Ok(Publication::Reply(reply, outcome)) => reply(outcome),
                Ok(Publication::Image { .. }) => unreachable!("images follow the first"),
                Err(RecvTimeoutError::Timeout) if !is_interrupted() => {
                    if timeout.is_some_and(|timeout| started.elapsed() >= timeout) {
                        return Err(JoinError::TimedOut);
                    }
                }
                Err(_) => return Err(JoinError::Interrupted),
            }
        }
    }

    /// Passes every later image to `publish`, which must return only once every shard has opened the new partitions and
    /// closed the deleted ones.
    pub fn follow(
        &mut self,
        mut publish: impl FnMut(Arc<Image>, &ImageDelta) + Send + 'static,
    ) -> io::Result<()> {
        let (mut publisher, publications) = self.publisher.take().expect("it does not follow yet");
        let follow = move || {
            for publication in publications {
                match publication {
                    Publication::Image { image, changes, _pin } => {
                        publisher.publish(image, &changes, &mut publish)
                    }
                    Publication::Reply(reply, outcome) => reply(outcome),
                    // A node that is not in the cluster must not go on serving what it last knew.
                    Publication::Fatal(fatal) => {
                        error!("{fatal}");
                        std::process::exit(1);
                    }
                    Publication::Current { .. } | Publication::Serving(_) => {
                        unreachable!("it has joined")
                    }
                }
            }
        };
        self.publisher_thread = Some(spawn_vital("publisher", follow)?);
        Ok(())
    }

    /// Does a controlled shutdown: transfers this node's leaderships, and waits until the shards have the result.
    pub fn leave(&mut self) {
        if let Some(control) = self.control_thread.take() {
            let _ = self.events.send(Event::Shutdown);
            self.ending = control.join().ok();
            self.publisher_thread.take().map(JoinHandle::join);
        }
    }

    /// Records a clean shutdown, so that the node's replicas stay eligible to lead. Call it after
    /// [`leave`](Self::leave), once every log is synced.
    pub fn mark_clean_shutdown(&mut self) {
        if let Some((writer, Some(clean_shutdown))) = self.ending.take() {
            writer.write(clean_shutdown);
        }
    }
}

impl Drop for Quorum {
    fn drop(&mut self) {
        self.leave();
    }
}
