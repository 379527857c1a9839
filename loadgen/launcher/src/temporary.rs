//! The Ringlog that the generator starts when no broker is named, seen from the generator.

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, anyhow, bail};
use nix::sys::signal::Signal;

use crate::child::Child;
use crate::greeting::{self, Answer, Serving, Settings};
use crate::hosted;

const DEFAULTS: [(&str, &str); 3] = [
    ("log.initial.task.delay.ms", "0"),
    ("log.retention.check.interval.ms", "250"),
    ("group.initial.rebalance.delay.ms", "0"),
];
/// These keep the broker on loopback, and its data where it will be removed.
const FIXED: [&str; 8] = [
    "listeners",
    "advertised.listeners",
    "advertised.host.name",
    "advertised.port",
    "controller.quorum.voters",
    "metrics.listener",
    "log.dirs",
    "metadata.log.dir",
];

/// Dropping it stops the broker and removes its data. If this process ends without that, the broker
/// finds its standard input closed, and does both itself.
pub struct TemporaryBroker {
    child: Child,
    serving: Serving,
}

impl TemporaryBroker {
    /// Runs this executable again as a broker, with a shard for each of `cpus`, and returns once it
    /// serves. With no `cpus` it has one shard and is not confined. `settings` override the defaults.
    pub fn start(settings: &BTreeMap<String, String>, cpus: &[usize]) -> Result<Self> {
        if let Some(name) = settings.keys().find(|name| FIXED.contains(&name.trim())) {
            bail!("{name} cannot be set for the temporary broker, which chooses its own");
        }
        let mut all = Settings::from(DEFAULTS.map(|(name, value)| (name.into(), value.into())));
        all.insert("shards".to_owned(), cpus.len().max(1).to_string());
        all.extend(settings.clone());

        let mut command = hosted::command();
        // A terminal sends Ctrl-C to its whole foreground group.
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = Child::spawn(&mut command, cpus)?;
        let (input, output) = child.0.stdin.as_mut().zip(child.0.stdout.take()).expect("piped");
        match greeting::send(input, &all).and_then(|()| greeting::receive::<Answer>(output)) {
            Ok(answer) => Ok(Self { serving: answer.map_err(|message| anyhow!(message))?, child }),
            Err(error) => {
                let status = child.stop(Signal::SIGKILL)?;
                Err(error).context(format!("the broker did not say where it serves ({status})"))
            }
        }
    }

    pub fn address(&self) -> String {
        self.serving.address.to_string()
    }

    pub fn metrics_address(&self) -> String {
        self.serving.metrics_address.to_string()
    }

    pub fn pid(&self) -> u32 {
        self.child.pid()
    }

    pub fn directory(&self) -> &Path {
        &self.serving.directory
    }
}

impl Drop for TemporaryBroker {
    fn drop(&mut self) {
        // An orderly stop would first sync what is about to be removed.
        let _ = self.child.stop(Signal::SIGKILL);
        hosted::remove(self.directory());
    }
}
