//! The flags that say which brokers to test, how to watch them, and where the load comes from.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use ringlog_loadgen_engine::bootstrap::read_security;
use ringlog_loadgen_engine::remote::RemoteShell;
use ringlog_loadgen_engine::target::TargetSpec;
use ringlog_loadgen_model::workload::Workload;

use crate::output;

/// Stands for the address of a Ringlog that the generator starts.
const TEMPORARY: &str = "temporary";
/// A page has this many colours.
const MAX_TARGETS: usize = 8;
const MAX_WORKERS: usize = 1_000;

#[derive(Args)]
pub struct TargetFlags {
    /// The broker to test; without this or --target, a temporary Ringlog is started
    #[arg(short, long, value_name = "HOST:PORT", alias = "bootstrap-servers")]
    bootstrap_server: Option<String>,
    /// One of several brokers that take turns, the first being the baseline; the address may be
    /// `temporary`, followed by any `,KEY=VALUE` for that broker
    #[arg(long, value_name = "NAME=HOST:PORT", conflicts_with = "bootstrap_server")]
    target: Vec<String>,
    /// A Kafka client properties file, for TLS and SASL; nothing of it goes into results
    #[arg(long, value_name = "[NAME=]FILE")]
    command_config: Vec<String>,
    /// Record the CPU time, memory and disk writes of the broker's processes on this machine
    #[arg(long, value_name = "[NAME=]PID[,PID]")]
    broker_pid: Vec<String>,
    /// Record the same, and Ringlog's own stages, from each node's Prometheus metrics
    #[arg(long, value_name = "[NAME=]HOST:PORT[,HOST:PORT]")]
    metrics: Vec<String>,
    /// Leave the topics and groups that were created on the broker
    #[arg(long)]
    keep_topics: bool,
    /// Write to the topic that --topic names even if it holds records
    #[arg(long)]
    append: bool,
    /// Make the load on these hosts instead of here
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    worker: Vec<String>,
    /// Reaches a worker: it is run with the host, the program and `worker` as further arguments
    #[arg(
        long,
        value_name = "COMMAND",
        default_value = "ssh -o BatchMode=yes",
        requires = "worker"
    )]
    remote_shell: String,
    /// Where ringlog-loadgen is on the workers
    #[arg(long, value_name = "PATH", default_value = "ringlog-loadgen", requires = "worker")]
    worker_program: String,
}

impl TargetFlags {
    /// `usual` is the target that a driver file names, which the flags override.
    pub fn resolve(&self, usual: TargetSpec) -> Result<Vec<TargetSpec>> {
        let common = TargetSpec {
            keeps_topics: self.keep_topics,
            may_append: self.append,
            workers: self.workers()?,
            address: self.bootstrap_server.clone().or(usual.address),
            ..usual
        };
        ensure!(self.target.len() <= MAX_TARGETS, "there can be at most {MAX_TARGETS} targets");
        let mut specs = Vec::<TargetSpec>::new();
        for text in &self.target {
            let spec = named(text, &common).with_context(|| format!("--target {text}"))?;
            ensure!(
                specs.iter().all(|it| it.name != spec.name),
                "two targets are called {}",
                spec.name
            );
            specs.push(spec);
        }
        if specs.is_empty() {
            specs.push(common);
        }
        for text in &self.command_config {
            let (chosen, path) = choose(&mut specs, text, "--command-config")?;
            let security = read_security(Path::new(path))?;
            chosen.into_iter().for_each(|spec| spec.security = security.clone());
        }
        for text in &self.broker_pid {
            let (spec, pids) = choose_one(&mut specs, text, "--broker-pid")?;
            for pid in pids.split(',') {
                let pid = pid
                    .trim()
                    .parse()
                    .ok()
                    .with_context(|| format!("--broker-pid: {pid:?} is not a process ID"))?;
                spec.watched.pids.push(pid);
            }
        }
        for text in &self.metrics {
            let (spec, addresses) = choose_one(&mut specs, text, "--metrics")?;
            spec.watched.metrics.extend(addresses.split(',').map(|it| it.trim().to_owned()));
        }
        if specs.iter().any(|spec| spec.address.is_none()) {
            ensure!(
                self.worker.is_empty(),
                "workers cannot reach a temporary broker; give --bootstrap-server"
            );
        }
        if specs.iter().all(|spec| spec.address.is_none()) {
            ensure!(
                !self.keep_topics,
                "--keep-topics needs --bootstrap-server: a temporary broker keeps nothing"
            );
        }
        Ok(specs)
    }

    /// How many generators share the load.
    pub fn generators(&self) -> u32 {
        self.worker.len().max(1) as u32
    }

    fn workers(&self) -> Result<Option<RemoteShell>> {
        ensure!(self.worker.len() <= MAX_WORKERS, "there can be at most {MAX_WORKERS} workers");
        let hosts: Vec<_> = self.worker.iter().map(|host| host.trim().to_owned()).collect();
        for host in &hosts {
            ensure!(!host.is_empty() && !host.starts_with('-'), "--worker: {host:?} is not a host");
        }
        let shell = shlex::split(&self.remote_shell).context("--remote-shell has an open quote")?;
        let program = self.worker_program.clone();
        Ok((!hosts.is_empty()).then_some(RemoteShell { hosts, shell, program }))
    }
}

/// Refuses settings for a temporary broker where there is none.
pub fn ensure_settable(specs: &[TargetSpec], workload: &Workload) -> Result<()> {
    ensure!(
        workload.shards.is_none() && workload.broker_settings.is_empty()
            || specs.iter().any(|spec| spec.address.is_none()),
        "shards and broker-setting are for the temporary broker, and cannot change another"
    );
    Ok(())
}

fn named(text: &str, common: &TargetSpec) -> Result<TargetSpec> {
    let (name, address) = text.split_once('=').context("write it like kafka=localhost:9092")?;
    let (name, address) = (name.trim().to_owned(), address.trim());
    ensure!(
        output::is_free_name(&name),
        "a name has up to 64 letters, digits, dots, dashes and underscores, and is not that of an output file"
    );
    let mut parts = address.split(',');
    if !parts.next().is_some_and(|first| first.trim().eq_ignore_ascii_case(TEMPORARY)) {
        return Ok(TargetSpec { name, address: Some(address.to_owned()), ..common.clone() });
    }
    let mut own = Workload::default();
    parts.try_for_each(|setting| own.set("broker-setting", setting))?;
    let settings = TargetSpec::default().broker_settings(&own);
    Ok(TargetSpec { name, address: None, settings, security: Default::default(), ..common.clone() })
}

/// The target that `NAME=VALUE` names, or all that are not temporary for a plain `VALUE`.
fn choose<'a, 't>(
    specs: &'a mut [TargetSpec],
    text: &'t str,
    flag: &str,
) -> Result<(Vec<&'a mut TargetSpec>, &'t str)> {
    let (name, value) = match text.split_once('=') {
        Some((name, value)) if specs.iter().any(|spec| spec.name == name) => (Some(name), value),
        _ => (None, text),
    };
    let is_chosen =
        |spec: &&mut TargetSpec| spec.address.is_some() && name.is_none_or(|it| it == spec.name);
    let chosen: Vec<_> = specs.iter_mut().filter(is_chosen).collect();
    ensure!(
        !chosen.is_empty(),
        "{flag} is for a broker that --bootstrap-server or --target gives the address of"
    );
    Ok((chosen, value))
}

fn choose_one<'a, 't>(
    specs: &'a mut [TargetSpec],
    text: &'t str,
    flag: &str,
) -> Result<(&'a mut TargetSpec, &'t str)> {
    match choose(specs, text, flag)? {
        (mut chosen, value) if chosen.len() == 1 => Ok((chosen.remove(0), value)),
        _ => bail!("{flag} {text}: say which target it is for, as in {flag} NAME=…"),
    }
}
