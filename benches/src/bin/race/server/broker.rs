//! Kafka or Ringlog as the race runs it: pinned, and with equal settings.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use ringlog_loadgen_launcher::{Daemon, Place, free_ports};
use ringlog_loadgen_probe::{Process, Scraper};
use ringlog_protocol::messages::list_offsets::LATEST_TIMESTAMP;

use super::Server;
use super::admin::Admin;
use super::perf::Perf;
use super::topic::{NAME_PREFIX, Topic};
use crate::driver::Endpoint;
use crate::machine::{Machine, log_bytes, pin_compilers, wait_for};
use crate::options::{Contender, Options, repository};

/// The settings that both brokers get.
pub const SHARED_SETTINGS: &[&str] = &[
    // The kernel sizes socket buffers. Kafka's default of 100 KiB would throttle bulk transfers.
    "socket.send.buffer.bytes=-1",
    "socket.receive.buffer.bytes=-1",
    // A deleted topic must be gone before the next round. With no delay at all, Kafka busy-polls.
    "log.segment.delete.delay.ms=100",
    "log.initial.task.delay.ms=100",
    // Groups settle as fast as the broker can, not as slowly as its timers say.
    "group.initial.rebalance.delay.ms=0",
    "group.consumer.heartbeat.interval.ms=50",
    "group.consumer.min.heartbeat.interval.ms=50",
];
/// With a single core, more threads only switch more.
pub const KAFKA_SETTINGS: &[&str] = &[
    "num.network.threads=1",
    "num.io.threads=1",
    // Ringlog assigns at once. Left alone, Kafka would wait a second between assignments.
    "group.consumer.assignment.interval.ms=0",
];
const WRITE_CACHING: &str = "log.write.caching=true";
/// Kafka leaves syncing to the kernel, so for equal durability Ringlog with write caching does too.
pub const NO_BACKGROUND_FLUSH: &str = "log.flush.background.interval.ms=-1";

pub const ADMIN_POLL: Duration = Duration::from_millis(10);

/// Where Ringlog runs.
#[derive(Clone, Copy, Default)]
pub enum Cores {
    #[default]
    Broker,
    /// For a broker that is not the one measured.
    Driver,
    BrokerAndDriver,
    /// So many of the brokers' half of the machine.
    Own(usize),
}

/// How a scenario wants Ringlog started. The default makes the same promise as Kafka's defaults.
#[derive(Clone, Copy, Default)]
pub struct Setup {
    /// The build that `--baseline-bin` names.
    pub baseline: bool,
    pub cores: Cores,
    /// One for each core, unless given.
    pub shards: Option<usize>,
    /// Left out of `--perf`, which has room for one broker.
    pub unprofiled: bool,
    /// A TLS listener beside the plaintext one.
    pub tls: bool,
    pub metrics: bool,
    /// Leave all settings of durability at their defaults, instead of turning write caching on.
    pub syncing: bool,
    /// Leave the background flush at its default even with write caching.
    pub background_flush: bool,
    pub open_file_limit: Option<u64>,
    pub settings: &'static [&'static str],
}

impl Setup {
    /// The build and the mode that `contender` stands for.
    pub fn of(contender: Contender) -> Self {
        let syncing = contender.mode() == Some(Contender::Syncing);
        Self { syncing, baseline: contender.is_baseline(), ..Self::default() }
    }

    fn contender(self) -> Contender {
        match (self.syncing, self.baseline) {
            (true, false) => Contender::Syncing,
            (false, false) => Contender::Caching,
            (true, true) => Contender::SyncingBaseline,
            (false, true) => Contender::CachingBaseline,
        }
    }
}

pub struct Broker {
    // Dropped in this order: the profile is finished, the process killed, its data removed.
    pub profiler: Option<Perf>,
    pub daemon: Daemon,
    pub process: Process,
    contender: Contender,
    address: SocketAddr,
    pub tls: Option<Endpoint>,
    /// From the start of the process to its first answer.
    pub start_time: Duration,
    shared_topics: Mutex<Vec<Topic>>,
}

impl Broker {
    pub fn kafka(machine: &Machine, tls: bool) -> Result<Self> {
        let address = free_address()?;
        let listeners = format!("PLAINTEXT://{address},CONTROLLER://{}", beside(address, 1));
        let (tls, settings) =
            tls.then(|| secure(machine, address, &listeners)).transpose()?.unzip();
        let kafka = Self::spawn_kafka(machine, address, &settings.unwrap_or_default())?;
        let kafka = Self { tls, ..kafka }.serving()?;
        // Until the first warm-up ends, so that filling a log is already part of it.
        pin_compilers(&kafka.process, machine.driver_cpu)?;
        Ok(kafka)
    }

    pub fn ringlog(machine: &Machine, options: &Options, setup: Setup) -> Result<Self> {
        let address = free_address()?;
        let listeners = format!("PLAINTEXT://{address}");
        let (tls, settings) =
            setup.tls.then(|| secure(machine, address, &listeners)).transpose()?.unzip();
        let mut settings = settings.unwrap_or_default();
        settings.extend(setup.metrics.then(|| format!("metrics.listener={}", beside(address, 1))));
        let broker = Self::spawn_ringlog(machine, options, setup, address, &settings)?;
        let mut broker = Self { tls, ..broker }.serving()?;
        if !setup.unprofiled && !setup.baseline {
            broker.profile(options)?;
        }
        Ok(broker)
    }

    /// Does not wait, since a node of a cluster serves only once others run. `placement` holds
    /// the settings that make it one, or that give it more listeners.
    pub(super) fn spawn_kafka(
        machine: &Machine,
        address: SocketAddr,
        placement: &[String],
    ) -> Result<Self> {
        let place =
            Place { parent: &machine.scratch, cpus: &[machine.broker_cpu], open_file_limit: None };
        let settings = SHARED_SETTINGS.iter().chain(KAFKA_SETTINGS).map(|&it| it.to_owned());
        let settings: Vec<_> = settings.chain(placement.iter().cloned()).collect();
        let daemon =
            Daemon::kafka(place, &repository().join("interop/kafka"), address.port(), &settings)?;
        Self::new(Contender::Kafka, daemon, address)
    }

    pub(super) fn spawn_ringlog(
        machine: &Machine,
        options: &Options,
        setup: Setup,
        address: SocketAddr,
        placement: &[String],
    ) -> Result<Self> {
        let cpus = match setup.cores {
            Cores::Broker => &[machine.broker_cpu][..],
            Cores::Driver => &[machine.driver_cpu],
            Cores::BrokerAndDriver => &[machine.broker_cpu, machine.driver_cpu],
            Cores::Own(count) => &machine.broker_cpus[..count],
        };
        let place =
            Place { parent: &machine.scratch, cpus, open_file_limit: setup.open_file_limit };
        let program = match &options.baseline_bin {
            Some(program) if setup.baseline => program.clone(),
            _ => options.ringlog_bin()?,
        };
        let settings = (SHARED_SETTINGS.iter().chain(setup.settings).copied())
            .chain((!setup.syncing).then_some(WRITE_CACHING))
            .chain((!setup.syncing && !setup.background_flush).then_some(NO_BACKGROUND_FLUSH))
            .map(str::to_owned)
            .chain(setup.shards.map(|shards| format!("shards={shards}")))
            .chain(placement.iter().chain(&options.ringlog_settings).cloned());
        let daemon = Daemon::ringlog(place, &program, address, &Vec::from_iter(settings))?;
        Self::new(setup.contender(), daemon, address)
    }

    pub(super) fn profile(&mut self, options: &Options) -> Result<()> {
        let attach = |file| Perf::profile(&self.process, file);
        self.profiler = options.perf.as_deref().map(attach).transpose()?;
        Ok(())
    }

    fn new(contender: Contender, daemon: Daemon, address: SocketAddr) -> Result<Self> {
        let (profiler, tls, start_time, shared_topics) = Default::default();
        let process = Process::new(daemon.pid())?;
        Ok(Self { profiler, daemon, process, contender, address, tls, start_time, shared_topics })
    }

    pub(super) fn serving(mut self) -> Result<Self> {
        self.wait_until_serving()?;
        self.start_time = self.daemon.started_at().elapsed();
        Ok(self)
    }

    /// Stops the broker with `signal` and starts it on the same data. Returns how long it took
    /// from that start until `ready` returned.
    pub fn restart(
        &mut self,
        signal: Signal,
        ready: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<Duration> {
        self.daemon.stop(signal)?;
        self.start_again()?;
        ready(self)?;
        Ok(self.daemon.started_at().elapsed())
    }

    /// Starts a broker that has been stopped, on the same data.
    pub fn start_again(&mut self) -> Result<()> {
        self.daemon.start_again()?;
        self.process = Process::new(self.daemon.pid())?;
        self.wait_until_serving()
    }

    fn wait_until_serving(&mut self) -> Result<()> {
        wait_for("the broker to serve", Duration::from_millis(1), || {
            self.daemon.ensure_running()?;
            Ok(matches!(self.admin().lists_a_broker(), Ok(true)).then_some(()))
        })
    }

    pub fn admin(&self) -> Admin {
        Admin(self.address)
    }

    /// For a Ringlog that was set up for metrics.
    pub fn scraper(&self) -> Result<Scraper> {
        Scraper::new(&beside(self.address, 1).to_string())
    }

    /// What it has read from the disk itself, as against the page cache.
    pub fn disk_read_bytes(&self) -> Result<u64> {
        self.process.disk_read_bytes()?.context("this kernel does not count a process's reads")
    }

    /// The one topic of that size that scenarios share, since Kafka is slow to create a large one.
    pub fn shared_topic(&self, partitions: i32) -> Result<Topic> {
        let mut topics = self.shared_topics();
        if let Some(topic) = topics.iter().find(|topic| topic.partitions == partitions) {
            return Ok(topic.clone());
        }
        let topic = self.create_topic(partitions, &[])?;
        topics.push(topic.clone());
        Ok(topic)
    }

    pub fn delete_shared_topics(&self) -> Result<()> {
        self.shared_topics().drain(..).try_for_each(|topic| self.delete_topic(&topic))
    }

    fn shared_topics(&self) -> MutexGuard<'_, Vec<Topic>> {
        self.shared_topics.lock().expect("creating a topic does not panic")
    }

    /// Brokers rename a partition's directory before they remove it, but keep its name in front.
    pub(super) fn wait_until_removed(&self, topic: &Topic) -> Result<()> {
        wait_for("a deleted topic's files to go", ADMIN_POLL, || {
            let mut entries = fs::read_dir(self.daemon.data_directory())?.flatten();
            let remains =
                entries.any(|entry| entry.file_name().to_string_lossy().starts_with(&topic.name));
            Ok((!remains).then_some(()))
        })
    }

    /// The size of the segments of the topics that the race has made.
    pub fn stored_bytes(&self) -> Result<u64> {
        let entries = fs::read_dir(self.daemon.data_directory())?.flatten();
        let ours = entries.filter(|it| it.file_name().to_string_lossy().starts_with(NAME_PREFIX));
        ours.map(|partition| log_bytes(&partition.path())).sum()
    }

    pub fn partition_directory(&self, topic: &Topic, partition: i32) -> PathBuf {
        self.daemon.data_directory().join(format!("{}-{partition}", topic.name))
    }
}

impl Server for Broker {
    fn contender(&self) -> Contender {
        self.contender
    }

    fn address(&self) -> SocketAddr {
        self.address
    }

    fn cpu_time(&self) -> Result<Duration> {
        self.process.cpu_time()
    }

    fn create_topic(&self, partitions: i32, settings: &[(&str, &str)]) -> Result<Topic> {
        let topic = self.admin().create_topic(partitions, &[], settings)?;
        self.records_in(&topic)?;
        Ok(topic)
    }

    fn records_in(&self, topic: &Topic) -> Result<u64> {
        wait_for("every partition to have a leader", ADMIN_POLL, || {
            self.admin().sum_of_offsets(topic, LATEST_TIMESTAMP)
        })
    }

    fn delete_topic(&self, topic: &Topic) -> Result<()> {
        self.admin().delete_topic(topic)?;
        self.wait_until_removed(topic)
    }

    fn broker(&self) -> Option<&Broker> {
        Some(self)
    }
}

/// A TLS listener beside `listeners`, and the settings for all of them, which suit either broker.
/// The driver offers one protocol version and one cipher, so neither broker can choose a cheaper one.
fn secure(
    machine: &Machine,
    address: SocketAddr,
    listeners: &str,
) -> Result<(Endpoint, Vec<String>)> {
    let address = beside(address, 2);
    let keystore = machine.scratch.join(format!("{}.pem", address.port()));
    let settings = vec![
        format!("listeners={listeners},SSL://{address}"),
        "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SSL:SSL"
            .to_owned(),
        "ssl.keystore.type=PEM".to_owned(),
        format!("ssl.keystore.location={}", keystore.display()),
    ];
    let made = rcgen::generate_simple_self_signed([address.ip().to_string()])?;
    fs::write(keystore, made.signing_key.serialize_pem() + &made.cert.pem())?;
    let mut endpoint = Endpoint::plaintext(address);
    (endpoint.config.set("security.protocol", "SSL")?)
        .set("ssl.truststore.certificates", &made.cert.pem())?
        .set("ssl.enabled.protocols", "TLSv1.3")?
        // What Kafka's Java client and broker agree on when left alone.
        .set("ssl.cipher.suites", "TLS_AES_256_GCM_SHA384")?;
    Ok((endpoint, settings))
}

pub(super) fn beside(address: SocketAddr, ports: u16) -> SocketAddr {
    SocketAddr::new(address.ip(), address.port() + ports)
}

/// The first of three free loopback ports. The second is for a controller or for metrics, and the
/// third for TLS.
pub(super) fn free_address() -> Result<SocketAddr> {
    free_ports(3)
}
