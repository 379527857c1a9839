//! The broker under test: somebody's, by its address, or a temporary one of our own. Either way it
//! is reached only through its sockets.

use std::time::Duration;

use anyhow::{Context, Result};
use ringlog_client::Admin;
use ringlog_format::units;

use super::bootstrap::Bootstrap;
use crate::temporary::TemporaryBroker;
use ringlog_loadgen_model::result::Broker;
use ringlog_loadgen_model::workload::{Properties, Workload};

/// A broker that has not described its cluster by then is taken to be unreachable.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);

pub struct Target {
    pub bootstrap: Bootstrap,
    pub admin: Admin,
    pub broker: Broker,
    pub keeps_topics: bool,
    /// The CPUs that are left to the generator.
    pub generator_cpus: Vec<usize>,
    temporary: Option<TemporaryBroker>,
}

impl Target {
    /// Without an address, starts a temporary broker that lasts as long as the target.
    pub async fn connect(
        address: Option<&str>,
        security: ringlog_client::Properties,
        keeps_topics: bool,
    ) -> Result<Self> {
        let mut generator_cpus = ringlog_runtime::allowed_cpus()?;
        generator_cpus.truncate(std::thread::available_parallelism().map_or(1, usize::from));
        let (address, temporary) = match address {
            Some(address) => (address.to_owned(), None),
            None => {
                // The broker's shards take the first CPUs.
                let shards = generator_cpus.len() / 2;
                generator_cpus.drain(..shards);
                let temporary = TemporaryBroker::start(shards.max(1))
                    .context("cannot start a temporary broker")?;
                (temporary.address(), Some(temporary))
            }
        };
        let bootstrap = Bootstrap { address: address.clone(), security };
        let config = bootstrap.admin()?;
        let describe = async {
            let admin = Admin::connect(config).await?;
            anyhow::Ok((admin.describe_cluster().await?.brokers.len(), admin))
        };
        let (nodes, admin) = ringlog_runtime::timeout(CONNECT_TIMEOUT, describe)
            .await
            .with_context(|| format!("no answer within {}", units::duration(CONNECT_TIMEOUT)))
            .flatten()
            .with_context(|| format!("cannot reach a broker at {address}"))?;
        let broker = Broker { address, temporary: temporary.is_some(), nodes, ..Broker::default() };
        Ok(Self { bootstrap, admin, broker, keeps_topics, generator_cpus, temporary })
    }

    /// Threads are pinned only beside our own broker. Where another one runs, we cannot know.
    pub fn cpu_for_thread(&self, index: usize) -> Option<usize> {
        self.temporary.as_ref().map(|_| self.generator_cpus[index % self.generator_cpus.len()])
    }

    pub fn topic_configs(&self, workload: &Workload) -> Properties {
        let mut configs = self
            .temporary
            .as_ref()
            .map(|_| TemporaryBroker::retention(workload))
            .unwrap_or_default();
        configs.extend(workload.topic_configs.clone());
        configs
    }

    pub fn is_short_of_space(&self) -> bool {
        self.temporary.as_ref().is_some_and(TemporaryBroker::is_short_of_space)
    }
}
