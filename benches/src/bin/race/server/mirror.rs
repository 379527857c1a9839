//! A destination broker with what copies topics into it: MirrorMaker 2 for Kafka, on the same
//! core, and a link for Ringlog. As a server it is the destination, with the CPU time of both.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ringlog_loadgen_launcher::{Daemon, Place};
use ringlog_loadgen_probe::Process;

use super::broker::{ADMIN_POLL, Broker};
use super::{Server, Topic};
use crate::machine::{Machine, wait_for};
use crate::options::{Contender, Options, repository};

const MIRROR_MAKER_SETTINGS: &[&str] = &[
    // It does nothing but copy, as a link without `--groups` does.
    "emit.heartbeats.enabled=false",
    "emit.checkpoints.enabled=false",
    "sync.topic.acls.enabled=false",
    "heartbeats.topic.replication.factor=1",
    "replication.factor=1",
    "offset-syncs.topic.replication.factor=1",
    "config.storage.replication.factor=1",
    "offset.storage.replication.factor=1",
    "status.storage.replication.factor=1",
    "offset.storage.partitions=1",
    "status.storage.partitions=1",
];
const FLOW_SETTINGS: &[&str] = &[
    "enabled=true",
    // Its default of 16 KB would make a request of every batch, and its linger would add to the lag.
    "producer.override.batch.size=524288",
    "producer.override.linger.ms=0",
    // The kernel sizes socket buffers, as for the brokers.
    "producer.override.send.buffer.bytes=-1",
    "source.consumer.receive.buffer.bytes=-1",
];

/// Topics to be copied, all of one codec. MirrorMaker must be told to compress them again.
pub struct Flow<'a> {
    pub codec: &'static str,
    pub topics: &'a [&'a Topic],
}

impl Flow<'_> {
    fn pattern(&self) -> String {
        self.topics.iter().map(|topic| topic.name.as_str()).collect::<Vec<_>>().join("|")
    }
}

pub struct Mirror<'a> {
    destination: &'a Broker,
    copier: Copier<'a>,
    /// Each source topic's name, and its copy.
    copies: Vec<(String, Topic)>,
}

enum Copier<'a> {
    MirrorMaker { daemon: Box<Daemon>, process: Process },
    Links { options: &'a Options, names: Vec<&'static str> },
}

impl<'a> Mirror<'a> {
    /// Returns once every topic has its copy, which is named `CODEC.TOPIC`.
    pub fn start(
        machine: &Machine,
        options: &'a Options,
        source: &Broker,
        destination: &'a Broker,
        flows: &[Flow],
    ) -> Result<Self> {
        let mut copier = match destination.contender() {
            Contender::Kafka => start_mirror_maker(machine, source, destination, flows)?,
            _ => add_links(options, source, destination, flows)?,
        };
        let mut copies = Vec::new();
        for (flow, topic) in flows.iter().flat_map(|it| it.topics.iter().map(move |to| (it, to))) {
            let name = format!("{}.{}", flow.codec, topic.name);
            let id = wait_for("a topic's copy to be created", ADMIN_POLL * 10, || {
                copier.check_alive()?;
                let listed = destination.admin().metadata()?.topics;
                Ok(listed.iter().find(|it| it.name.as_ref() == Some(&name)).map(|it| it.topic_id))
            })?;
            copies.push((topic.name.clone(), Topic { name, id, partitions: topic.partitions }));
        }
        Ok(Self { destination, copier, copies })
    }

    pub fn copy_of(&self, topic: &Topic) -> &Topic {
        let found = self.copies.iter().find(|(source, _)| *source == topic.name);
        &found.expect("the topic is in a flow").1
    }

    /// Stops copying and deletes the copies, since later scenarios share the destination.
    pub fn finish(self) -> Result<()> {
        match self.copier {
            Copier::MirrorMaker { daemon, .. } => drop(daemon),
            Copier::Links { options, names } => {
                for name in names {
                    mirror_command(options, self.destination, &["remove", name])?;
                }
            }
        }
        self.copies.iter().try_for_each(|(_, copy)| self.destination.delete_topic(copy))
    }
}

impl Copier<'_> {
    fn check_alive(&mut self) -> Result<()> {
        let Self::MirrorMaker { daemon, .. } = self else { return Ok(()) };
        daemon.ensure_running()
    }
}

/// The source has an alias for each flow, so that one warm JVM serves them all.
fn start_mirror_maker(
    machine: &Machine,
    source: &Broker,
    destination: &Broker,
    flows: &[Flow],
) -> Result<Copier<'static>> {
    let aliases: Vec<_> = flows.iter().map(|flow| flow.codec).collect();
    let mut settings = vec![
        format!("clusters=destination,{}", aliases.join(",")),
        format!("destination.bootstrap.servers={}", destination.address()),
        MIRROR_MAKER_SETTINGS.join("\n"),
    ];
    for flow @ Flow { codec, .. } in flows {
        settings.push(format!("{codec}.bootstrap.servers={}", source.address()));
        let own = [
            format!("topics={}", flow.pattern()),
            format!("producer.override.compression.type={codec}"),
        ];
        let all = FLOW_SETTINGS.iter().copied().chain(own.iter().map(String::as_str));
        settings.extend(all.map(|setting| format!("{codec}->destination.{setting}")));
    }
    let place =
        Place { parent: &machine.scratch, cpus: &[machine.broker_cpu], open_file_limit: None };
    let daemon = Daemon::start(place, |home| {
        let file = home.join("mm2.properties");
        fs::write(&file, settings.join("\n"))?;
        let mut command = Command::new(repository().join("interop/kafka"));
        command.arg("mirror-maker").arg(file);
        Ok(command)
    })?;
    Ok(Copier::MirrorMaker { process: Process::new(daemon.pid())?, daemon: daemon.into() })
}

fn add_links<'a>(
    options: &'a Options,
    source: &Broker,
    destination: &Broker,
    flows: &[Flow],
) -> Result<Copier<'a>> {
    for flow in flows {
        let (from, topics) = (source.address().to_string(), flow.pattern());
        let prefix = format!("{}.", flow.codec);
        let words = ["add", flow.codec, "--from", &from, "--topics", &topics, "--prefix", &prefix];
        mirror_command(options, destination, &words)?;
    }
    Ok(Copier::Links { options, names: flows.iter().map(|flow| flow.codec).collect() })
}

fn mirror_command(options: &Options, destination: &Broker, words: &[&str]) -> Result<()> {
    let mut command = Command::new(options.ringlog_bin()?);
    command.arg("mirror").args(words);
    command.args(["--bootstrap-server", &destination.address().to_string()]);
    let output = command.output().with_context(|| format!("starting {command:?}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed:\n{complaint}");
    Ok(())
}

impl Server for Mirror<'_> {
    fn contender(&self) -> Contender {
        self.destination.contender()
    }

    fn address(&self) -> SocketAddr {
        self.destination.address()
    }

    fn cpu_time(&self) -> Result<Duration> {
        self.processes().into_iter().map(Process::cpu_time).sum()
    }

    fn create_topic(&self, partitions: i32, settings: &[(&str, &str)]) -> Result<Topic> {
        self.destination.create_topic(partitions, settings)
    }

    fn records_in(&self, topic: &Topic) -> Result<u64> {
        self.destination.records_in(topic)
    }

    fn delete_topic(&self, topic: &Topic) -> Result<()> {
        self.destination.delete_topic(topic)
    }

    fn broker(&self) -> Option<&Broker> {
        Some(self.destination)
    }

    fn processes(&self) -> Vec<&Process> {
        match &self.copier {
            Copier::MirrorMaker { process, .. } => vec![&self.destination.process, process],
            Copier::Links { .. } => vec![&self.destination.process],
        }
    }
}
