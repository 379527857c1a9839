//! A running broker: the order in which its parts start, and the reverse in which they stop.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use ringlog_config::{BrokerConfig, Config, Listener, host_and_port};
use ringlog_datadir::DataDirs;
use ringlog_metadata::{Endpoint, Image, ImageDelta};
use ringlog_metrics::Monitor;
use ringlog_network::Acceptor;
use ringlog_quorum::{Quorum, QuorumStorage, Setup};
use ringlog_shard::{LeftoverJournals, Node};
use uuid::Uuid;

use crate::error::{Cause, StartError};
use crate::eviction;
use crate::services::Envelope;
use crate::shards::{self, Shards};

/// A broker that runs on threads of its own until it is stopped or dropped.
///
/// If one of its threads ever panics, the process is aborted: carrying on past a broken invariant
/// could lose data, and a restart cannot. A node that its cluster refuses after it has started, as when
/// another has taken its id, logs why and ends the process too.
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
    quorum: Quorum,
    /// Absent on a node that is only a controller.
    serving: Option<Serving>,
    /// Keeps the directories locked until the quorum has written its last.
    dirs: Arc<DataDirs>,
    /// Answers probes until all else has stopped.
    metrics: Option<ringlog_metrics::Endpoint>,
}

struct Serving {
    acceptors: Vec<Acceptor>,
    shards: Shards,
}

impl Broker {
    /// Recovers the data directories, and returns once the broker is serving. A node of a cluster
    /// first waits until it has joined, which takes a majority of the controllers. The process's
    /// soft limit on open files is raised to its hard limit.
    pub fn start(config: Config) -> Result<Self, StartError> {
        Self::start_unless(config, || false)
    }

    /// [`start`](Self::start), which gives up waiting for the cluster once `is_interrupted`.
    #[doc(hidden)]
    pub fn start_unless(
        config: Config,
        is_interrupted: impl Fn() -> bool,
    ) -> Result<Self, StartError> {
        Ok(Self::start_parts(config.broker, is_interrupted)?)
    }

    fn start_parts(
        config: Arc<BrokerConfig>,
        is_interrupted: impl Fn() -> bool,
    ) -> Result<Self, Cause> {
        if config.quorum.is_broker() {
            ringlog_runtime::preflight()?;
        }
        if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
            // Whatever limit results is the one that the node budgets for.
            let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
        }

        let bind = |listener: &mut Listener| {
            ringlog_network::bind(listener, &config).map_err(|error| Cause::listen(listener, error))
        };
        let mut listeners = config.listeners.clone();
        let sockets = listeners.iter_mut().map(bind).collect::<Result<Vec<_>, _>>()?;
        let endpoints = listeners.iter().map(endpoint).collect();

        let metrics_socket = bind_metrics(&config)?;

        let dirs = Arc::new(DataDirs::open(&config)?);
        let disk = QuorumStorage::open(&config, &dirs)?;
        let has_peers = config.quorum.expects_peers() || disk.has_other_voters();
        let mut for_peers =
            config.quorum.listener.clone().filter(|_| has_peers && config.quorum.is_controller());
        let peer_socket = for_peers.as_mut().map(bind).transpose()?;
        let first = sockets.first().or(peer_socket.as_ref()).expect("each role needs a listener");
        let address = first.local_addr()?;
        listeners.extend(for_peers);

        let seed = Uuid::new_v4().as_u64_pair().0;
        let setup = Setup { config: config.clone(), rules: ringlog_api::COMMANDS, endpoints, seed };
        let served = sockets.iter().map(TcpListener::local_addr).collect::<Result<Vec<_>, _>>()?;
        let hang_up = move || eviction::hang_up(&served);
        let mut quorum = Quorum::start(setup, disk, dirs.clone(), peer_socket, hang_up)?;
        // Joining can take long, and whoever waits for that needs an answer meanwhile.
        let monitor = || Monitor::new(config.clone(), &dirs, quorum.handle());
        let metrics = metrics_socket
            .map(|socket| ringlog_metrics::Endpoint::start(socket, monitor()))
            .transpose()?;
        let image = quorum.join(is_interrupted)?;
        ringlog_mirror::request_lost(&image)
            .for_each(|command| quorum.handle().run(&command, 0, drop));
        let mut broker = Self { listeners, address, quorum, serving: None, dirs, metrics };
        match config.quorum.is_broker() {
            true => broker.serve(config, image, sockets)?,
            false => broker.quorum.follow(|_, _| {})?,
        }
        Ok(broker)
    }

    fn serve(
        &mut self,
        config: Arc<BrokerConfig>,
        image: Arc<Image>,
        sockets: Vec<TcpListener>,
    ) -> Result<(), Cause> {
        let leftovers = LeftoverJournals::read(self.dirs.clone()).map_err(Cause::Journals)?;
        let node = Arc::new(Node::new(config, self.dirs.clone(), self.quorum.handle(), leftovers)?);
        let shards = Shards::start(&node, &image)?;
        let queues = shards.queues.clone();
        let serving = self.serving.insert(Serving { acceptors: Vec::new(), shards });
        let created = image.topics().map(|topic| topic.id).collect();
        let everything = ImageDelta { created, brokers: true, ..ImageDelta::default() };
        shards::publish(&node, &queues, image, &everything);
        let own = node.clone();
        self.quorum.follow(move |image, changes| shards::publish(&own, &queues, image, changes))?;
        let (queues, quotas) =
            (&serving.shards.queues, ringlog_network::ConnectionQuotas::new(&node));
        for (socket, listener) in sockets.into_iter().zip(self.listeners.clone()) {
            let shards = queues.to(Envelope::Network);
            serving.acceptors.push(Acceptor::start(
                socket,
                listener,
                node.clone(),
                &quotas,
                shards,
            )?);
        }
        self.metrics.iter().for_each(|it| it.monitor.watch(queues.to(Envelope::Collector)));
        Ok(())
    }

    /// Where the first listener is bound.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Where `metrics.listener` is bound, if it is set.
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.metrics.as_ref().map(|metrics| metrics.address)
    }

    /// The listeners, with their ports as bound.
    #[doc(hidden)]
    pub fn listeners(&self) -> &[Listener] {
        &self.listeners
    }

    /// Hands the node's leadership to others, if there are any. Then closes all connections, syncs
    /// every log so that the next start has nothing to check, and releases the data directories.
    pub fn stop(self) {}
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.metrics.iter().for_each(|metrics| metrics.monitor.begin_stopping());
        self.quorum.leave();
        if let Some(mut serving) = self.serving.take() {
            serving.acceptors.clear();
            shards::disconnect(&serving.shards.queues);
            if serving.shards.stop() {
                self.quorum.mark_clean_shutdown();
            }
        }
    }
}

fn bind_metrics(config: &BrokerConfig) -> Result<Option<TcpListener>, Cause> {
    let Some((host, port)) = config.monitoring.address() else { return Ok(None) };
    let socket = ringlog_network::bind_address(&host, port).map_err(|error| Cause::Listen {
        address: host_and_port(&host, port),
        error,
        cure: "Give `metrics.listener` an address of this machine, and a free port from 1024 up",
    })?;
    tracing::info!("serving metrics on {}", config.monitoring.url(socket.local_addr()?));
    Ok(Some(socket))
}

fn endpoint(listener: &Listener) -> Endpoint {
    Endpoint {
        listener: listener.name.clone(),
        host: listener.advertised_host.clone(),
        port: listener.advertised_port,
    }
}
