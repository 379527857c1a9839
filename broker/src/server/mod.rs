//! A running broker: the order in which its parts start, and the reverse in which they stop.

mod error;
mod shards;

use std::net::SocketAddr;
use std::sync::Arc;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use ringlog_runtime::AbortOnPanic;

use error::Cause;
pub use error::StartError;
use shards::Shards;

use crate::config::{Config, Listener};
use crate::datadir::DataDirs;
use crate::metadata::{self, Changes, ControllerThread};
use crate::net::{self, Acceptor};
use crate::shard::Node;

/// A broker that runs on threads of its own until it is stopped or dropped.
///
/// If one of its threads ever panics, the process is aborted: carrying on past a broken invariant
/// could lose data, and a restart cannot.
///
/// ```
/// let directory = tempfile::tempdir()?;
/// let broker = ringlog::Broker::start(ringlog::Config::from_settings([
///     ("listeners", "PLAINTEXT://127.0.0.1:0"),
///     ("log.dirs", directory.path().to_str().unwrap()),
/// ])?)?;
/// std::net::TcpStream::connect(broker.address())?;
/// broker.stop();
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Broker {
    listeners: Vec<Listener>,
    address: SocketAddr,
    node: Arc<Node>,
    acceptors: Vec<Acceptor>,
    controller: Option<ControllerThread>,
    _shards: Shards,
}

impl Broker {
    /// Recovers the data directories, and returns once the broker is serving. The process's soft
    /// limit on open files is raised to its hard limit.
    pub fn start(config: Config) -> Result<Self, StartError> {
        Ok(Self::start_parts(config)?)
    }

    fn start_parts(config: Config) -> Result<Self, Cause> {
        let config = config.broker;
        ringlog_runtime::preflight()?;
        if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
            // Whatever limit results is the one that the node budgets for.
            let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
        }

        let mut listeners = config.listeners.clone();
        let bind = |listener: &mut Listener| {
            net::bind(listener, &config).map_err(|error| Cause::listen(listener, error))
        };
        let sockets = listeners.iter_mut().map(bind).collect::<Result<Vec<_>, _>>()?;
        let address = sockets[0].local_addr()?;

        let dirs = Arc::new(DataDirs::open(&config)?);
        let driver = metadata::open(&config, &dirs)?;
        let (node, mailboxes) = Node::new(config, dirs, driver.handle())?;
        let node = Arc::new(node);
        let image = driver.image();
        let shards = Shards::start(&node, mailboxes, &image)?;
        let created = image.topics().map(|topic| topic.id).collect();
        shards::publish(&node, image, &Changes { created, ..Changes::default() });

        let (publishing, vital) = (node.clone(), AbortOnPanic);
        let controller = driver.start(move |image, changes| {
            let _dropped_with_the_thread = &vital;
            shards::publish(&publishing, image, changes);
        })?;
        let (acceptors, controller) = (Vec::new(), Some(controller));
        let mut broker = Self { listeners, address, node, acceptors, controller, _shards: shards };
        for (socket, listener) in sockets.into_iter().zip(broker.listeners.clone()) {
            broker.acceptors.push(Acceptor::start(socket, listener, broker.node.clone())?);
        }
        Ok(broker)
    }

    /// Where the first listener is bound.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The listeners, with their ports as bound.
    pub(crate) fn listeners(&self) -> &[Listener] {
        &self.listeners
    }

    /// Closes all connections, syncs every log so that the next start has nothing to check, and
    /// releases the data directories.
    pub fn stop(self) {}
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.acceptors.clear();
        shards::disconnect(&self.node);
        if let Some(controller) = self.controller.take() {
            controller.stop();
        }
    }
}
