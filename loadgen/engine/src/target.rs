//! A broker under test: somebody's, by its address, or a temporary one of our own. Either way it is
//! reached only through its sockets.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use ringlog_client::Admin;
use ringlog_format::units;
use ringlog_loadgen_launcher::TemporaryBroker;
use ringlog_loadgen_model::console;
use ringlog_loadgen_model::result::{Broker, Machine};
use ringlog_loadgen_model::workload::{Properties, Workload};
use ringlog_loadgen_probe::Watched;

use crate::bootstrap::Bootstrap;
use crate::cpus;
use crate::remote::{RemoteShell, Uplink};

/// A broker that has not described its cluster by then is taken to be unreachable.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);

/// A target as it was asked for.
#[derive(Clone, Default)]
pub struct TargetSpec {
    /// Empty for the only one.
    pub name: String,
    /// Unset for a temporary broker.
    pub address: Option<String>,
    /// For a temporary broker, over the workload's.
    pub settings: Properties,
    pub security: ringlog_client::Properties,
    pub watched: Watched,
    pub keeps_topics: bool,
    /// Whether a topic that holds records may be written to.
    pub may_append: bool,
    /// The machines that make the load, if this one does not.
    pub workers: Option<RemoteShell>,
}

pub struct Target {
    pub spec: TargetSpec,
    pub bootstrap: Bootstrap,
    pub admin: Admin,
    pub broker: Broker,
    pub watched: Watched,
    /// The CPUs that are left to the generator.
    pub generator_cpus: Vec<usize>,
    /// Those that have made the load.
    pub machines: RefCell<Vec<Machine>>,
    /// Set once the records in the workload's topic can only be those of earlier rounds.
    pub(crate) may_append: Cell<bool>,
    /// Set in a worker.
    pub(crate) uplink: Option<Uplink>,
    /// With the settings that it was given.
    temporary: Option<(TemporaryBroker, Properties)>,
}

impl Target {
    /// Without an address, starts a temporary broker as `workload` asks, which lasts as long as the target.
    pub async fn connect(spec: TargetSpec, workload: &Workload) -> Result<Self> {
        let mut generator_cpus = ringlog_runtime::allowed_cpus()?;
        generator_cpus.truncate(std::thread::available_parallelism().map_or(1, usize::from));
        generator_cpus = cpus::halves(generator_cpus).concat();
        let (address, watched, temporary) = match &spec.address {
            Some(address) => (address.clone(), spec.watched.clone(), None),
            None => {
                let settings = spec.broker_settings(workload);
                let broker = start_temporary(&settings, &mut generator_cpus)
                    .context("cannot start a temporary broker")?;
                let watched =
                    Watched { pids: vec![broker.pid()], metrics: vec![broker.metrics_address()] };
                (broker.address(), watched, Some((broker, settings)))
            }
        };
        let bootstrap = Bootstrap { address: address.clone(), security: spec.security.clone() };
        let config = bootstrap.admin()?;
        let unreachable = || format!("cannot reach a broker at {address}");
        let connect = async {
            let admin = Admin::connect(config.clone()).await?;
            admin.describe_cluster().await?;
            anyhow::Ok(admin)
        };
        let admin = ringlog_runtime::timeout(CONNECT_TIMEOUT, connect)
            .await
            .with_context(|| format!("no answer within {}", units::duration(CONNECT_TIMEOUT)))
            .flatten()
            .with_context(unreachable)?;
        let described = ringlog_loadgen_probe::describe(&config, &bootstrap.connection()?).await;
        let mut broker = Broker {
            temporary: temporary.is_some(),
            address: address.clone(),
            ..described.with_context(unreachable)?
        };
        broker.settings.extend(temporary.iter().flat_map(|(_, given)| given.clone()));
        let may_append = Cell::new(spec.may_append);
        Ok(Self {
            spec,
            bootstrap,
            admin,
            broker,
            watched,
            generator_cpus,
            machines: RefCell::new(vec![Machine::this()]),
            may_append,
            uplink: None,
            temporary,
        })
    }

    /// Replaces a temporary broker if `workload` asks for other settings.
    pub async fn adapt(&mut self, workload: &Workload) -> Result<()> {
        let wanted = self.spec.broker_settings(workload);
        if self.temporary.take_if(|(_, settings)| *settings != wanted).is_some() {
            *self = Self::connect(self.spec.clone(), workload).await?;
        }
        Ok(())
    }

    /// Threads are pinned only beside our own broker. Where another one runs, we cannot know.
    pub fn cpu_for_thread(&self, index: usize) -> Option<usize> {
        self.temporary.as_ref().map(|_| self.generator_cpus[index % self.generator_cpus.len()])
    }

    /// Where a temporary broker keeps its data.
    pub fn directory(&self) -> Option<&Path> {
        self.temporary.as_ref().map(|(broker, _)| broker.directory())
    }

    /// Says so if a temporary broker has more shards than CPUs of its own.
    pub fn crowding(&self) -> Option<String> {
        let shards: usize = self.temporary.as_ref()?.1.get("shards")?.parse().ok()?;
        let spare = std::thread::available_parallelism().map_or(1, usize::from) - 1;
        (shards > spare.max(1)).then(|| {
            format!(
                "The broker's {shards} shards shared {}, since the generator needs one too.",
                units::counted(spare.max(1), "CPU")
            )
        })
    }
}

impl TargetSpec {
    /// What a temporary broker is started with.
    pub fn broker_settings(&self, workload: &Workload) -> Properties {
        let mut settings = workload.broker_settings.clone();
        settings.extend(workload.shards.map(|shards| ("shards".to_owned(), shards.to_string())));
        settings.extend(self.settings.clone());
        settings
    }

    /// Says which of several targets an error concerns.
    pub fn blame(&self, error: anyhow::Error) -> anyhow::Error {
        if self.name.is_empty() { error } else { error.context(self.name.clone()) }
    }
}

/// The broker takes the first of `cpus`, one for each shard, and leaves at least one. The generator
/// never has more than half, so that it is the same for every count of shards up to that.
fn start_temporary(settings: &Properties, cpus: &mut Vec<usize>) -> Result<TemporaryBroker> {
    let shards = settings.get("shards").and_then(|shards| shards.parse().ok());
    let taken = shards.unwrap_or(cpus.len() / 2).min(cpus.len() - 1);
    let broker = TemporaryBroker::start(settings, &cpus[..taken])?;
    cpus.drain(..taken.max(cpus.len() / 2));
    console::eprint_line(&format!(
        "Started a temporary Ringlog on {}, with its data in {}. To test another broker, give --bootstrap-server.",
        broker.address(),
        broker.directory().display()
    ));
    Ok(broker)
}
