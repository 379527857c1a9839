//! The way in to the brokers: their address, and what TLS and SASL need. It is kept apart from the
//! workload, which goes into results and reports, because it may hold passwords and keys.

use std::path::Path;

use anyhow::{Context, Result};
use ringlog_client::unstable::ConnectionConfig;
use ringlog_client::{AdminConfig, ConsumerConfig, ProducerConfig, Properties};

use ringlog_loadgen_model::console;
use ringlog_loadgen_model::workload::is_about_security;

pub struct Bootstrap {
    pub address: String,
    pub security: Properties,
}

impl Bootstrap {
    pub fn admin(&self) -> Result<AdminConfig> {
        let mut config = AdminConfig::new(&self.address).context("--bootstrap-server")?;
        config.set_all(&self.security).context("--command-config")?;
        Ok(config)
    }

    pub fn producer(&self) -> Result<ProducerConfig> {
        Ok(ProducerConfig::new(&self.address)?.set_all(&self.security)?.clone())
    }

    pub fn consumer(&self) -> Result<ConsumerConfig> {
        Ok(ConsumerConfig::new(&self.address)?.set_all(&self.security)?.clone())
    }

    pub fn connection(&self) -> Result<ConnectionConfig> {
        Ok(ConnectionConfig::default().set_all(&self.security)?.clone())
    }
}

/// Takes only the security of a client properties file. Its `acks`, say, would change what is
/// measured without a trace in the report.
pub fn read_security(path: &Path) -> Result<Properties> {
    let file = Properties::read(path).context("--command-config")?;
    let unknown: std::collections::HashSet<_> = file.unknown().collect();
    let (used, unused): (Vec<_>, Vec<_>) =
        file.iter().partition(|(name, _)| is_about_security(name) && !unknown.contains(name));
    if !unused.is_empty() {
        let names: Vec<_> = unused.iter().map(|(name, _)| format!("{name:?}")).collect();
        console::eprint_line(&format!("--command-config: {} will not be used.", names.join(", ")));
    }
    Ok(used.into_iter().collect())
}
