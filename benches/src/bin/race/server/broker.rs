//! Starts Kafka or Ringlog, pinned and with equal settings, and administers it over the wire.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::sys::signal::Signal;
use ringlog_protocol::messages::list_offsets::LATEST_TIMESTAMP;
use tempfile::TempDir;

use super::perf::Perf;
use super::process::Process;
use super::{NAME_PREFIX, Server, Topic, fresh_name};
use crate::machine::{Machine, log_bytes, taskset, wait_for};
use crate::options::{Contender, Options, repository};
use crate::tls;
use crate::wire::{Connection, Endpoint};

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
    pub open_file_limit: Option<u32>,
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
    pub process: Process,
    home: TempDir,
    contender: Contender,
    address: SocketAddr,
    pub tls: Option<Endpoint>,
    command: Command,
    spawned_at: Instant,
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
        kafka.process.pin_compilers(machine.driver_cpu)?;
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
        let home = TempDir::new_in(&machine.scratch)?;
        let mut command = taskset(&[machine.broker_cpu]);
        command.arg(repository().join("interop/kafka")).arg("broker").arg(home.path());
        command.arg(address.port().to_string()).args(SHARED_SETTINGS).args(KAFKA_SETTINGS);
        command.args(placement);
        Self::spawn(Contender::Kafka, command, home, address)
    }

    pub(super) fn spawn_ringlog(
        machine: &Machine,
        options: &Options,
        setup: Setup,
        address: SocketAddr,
        placement: &[String],
    ) -> Result<Self> {
        let home = TempDir::new_in(&machine.scratch)?;
        let cpus = match setup.cores {
            Cores::Broker => &[machine.broker_cpu][..],
            Cores::Driver => &[machine.driver_cpu],
            Cores::BrokerAndDriver => &[machine.broker_cpu, machine.driver_cpu],
            Cores::Own(count) => &machine.broker_cpus[..count],
        };
        let mut command = taskset(cpus);
        if let Some(limit) = setup.open_file_limit {
            command.arg("prlimit").arg(format!("--nofile={limit}"));
        }
        let program = match &options.baseline_bin {
            Some(program) if setup.baseline => program.clone(),
            _ => options.ringlog_bin()?,
        };
        command.arg(program).arg("serve");
        let place = [
            format!("listeners=PLAINTEXT://{address}"),
            format!("log.dirs={}", home.path().join("data").display()),
            format!("shards={}", setup.shards.unwrap_or(cpus.len())),
        ];
        let settings = (SHARED_SETTINGS.iter().chain(setup.settings).copied())
            .chain((!setup.syncing).then_some(WRITE_CACHING))
            .chain((!setup.syncing && !setup.background_flush).then_some(NO_BACKGROUND_FLUSH))
            .chain(
                place.iter().chain(placement).chain(&options.ringlog_settings).map(String::as_str),
            );
        command.args(settings.flat_map(|setting| ["--override", setting]));
        Self::spawn(setup.contender(), command, home, address)
    }

    pub(super) fn profile(&mut self, options: &Options) -> Result<()> {
        let attach = |file| Perf::profile(&self.process, file);
        self.profiler = options.perf.as_deref().map(attach).transpose()?;
        Ok(())
    }

    fn spawn(
        contender: Contender,
        mut command: Command,
        home: TempDir,
        address: SocketAddr,
    ) -> Result<Self> {
        let log = File::create(home.path().join("output"))?;
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let (spawned_at, start_time) = (Instant::now(), Duration::ZERO);
        let (process, profiler) = (Process::spawn(&mut command)?, None);
        Ok(Self {
            profiler,
            process,
            home,
            contender,
            address,
            tls: None,
            command,
            spawned_at,
            start_time,
            shared_topics: Mutex::default(),
        })
    }

    pub(super) fn serving(mut self) -> Result<Self> {
        self.wait_until_serving()?;
        self.start_time = self.spawned_at.elapsed();
        Ok(self)
    }

    /// Stops the broker with `signal` and starts it on the same data. Returns how long it took
    /// from that start until `ready` returned.
    pub fn restart(
        &mut self,
        signal: Signal,
        ready: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<Duration> {
        self.process.stop(signal)?;
        let start = Instant::now();
        self.start_again()?;
        ready(self)?;
        Ok(start.elapsed())
    }

    /// Starts a broker that has been stopped, on the same data.
    pub fn start_again(&mut self) -> Result<()> {
        self.process = Process::spawn(&mut self.command)?;
        self.wait_until_serving()
    }

    fn wait_until_serving(&mut self) -> Result<()> {
        wait_for("the broker to serve", Duration::from_millis(1), || {
            if self.process.has_exited()? {
                bail!("{} has exited:\n{}", self.contender.name(), self.last_words());
            }
            let listed = self.connect().and_then(|mut connection| connection.lists_a_broker());
            Ok(matches!(listed, Ok(true)).then_some(()))
        })
    }

    /// The end of what the broker has printed, to explain a failure.
    pub fn last_words(&self) -> String {
        const LINES: usize = 20;
        let output = fs::read_to_string(self.home.path().join("output")).unwrap_or_default();
        let lines: Vec<_> = output.lines().collect();
        lines[lines.len().saturating_sub(LINES)..].join("\n")
    }

    pub fn connect(&self) -> Result<Connection> {
        Connection::open(self.address)
    }

    /// Where a Ringlog that was set up for metrics serves them.
    pub fn metrics_address(&self) -> SocketAddr {
        beside(self.address, 1)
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
            let mut entries = fs::read_dir(self.home.path().join("data"))?.flatten();
            let remains =
                entries.any(|entry| entry.file_name().to_string_lossy().starts_with(&topic.name));
            Ok((!remains).then_some(()))
        })
    }

    /// The size of the segments of the topics that the race has made.
    pub fn stored_bytes(&self) -> Result<u64> {
        let entries = fs::read_dir(self.home.path().join("data"))?.flatten();
        let ours = entries.filter(|it| it.file_name().to_string_lossy().starts_with(NAME_PREFIX));
        ours.map(|partition| log_bytes(&partition.path())).sum()
    }

    pub fn partition_directory(&self, topic: &Topic, partition: i32) -> PathBuf {
        self.home.path().join(format!("data/{}-{partition}", topic.name))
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
        let name = fresh_name();
        let id = self.connect()?.create_topic(&name, partitions, &[], settings)?;
        let topic = Topic { name, id, partitions };
        self.records_in(&topic)?;
        Ok(topic)
    }

    fn records_in(&self, topic: &Topic) -> Result<u64> {
        let mut connection = self.connect()?;
        wait_for("every partition to have a leader", ADMIN_POLL, || {
            connection.sum_of_offsets(&topic.name, topic.partitions, LATEST_TIMESTAMP)
        })
    }

    fn delete_topic(&self, topic: &Topic) -> Result<()> {
        self.connect()?.delete_topic(&topic.name)?;
        self.wait_until_removed(topic)
    }

    fn broker(&self) -> Option<&Broker> {
        Some(self)
    }
}

/// A TLS listener beside `listeners`, and the settings for all of them, which suit either broker.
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
    Ok((Endpoint { address, tls: Some(tls::certify(address.ip(), &keystore)?) }, settings))
}

pub(super) fn beside(address: SocketAddr, ports: u16) -> SocketAddr {
    SocketAddr::new(address.ip(), address.port() + ports)
}

/// The first of three free loopback ports. The second is for a controller or for metrics, and the
/// third for TLS.
pub(super) fn free_address() -> Result<SocketAddr> {
    // Below the ports that the kernel gives to outgoing connections, of which the driver makes many.
    const PORTS: std::ops::Range<u16> = 20_000..30_000;
    const ATTEMPTS: usize = 100;
    let address = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    let is_free = |port| TcpListener::bind(address(port)).is_ok();
    let mut ports = std::iter::repeat_with(|| fastrand::u16(PORTS)).take(ATTEMPTS);
    ports.find(|&port| (port..port + 3).all(is_free)).map(address).context("no free port")
}
