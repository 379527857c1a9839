//! A JVM on the driver's core that runs Kafka's Java client, as benches/java/Clients.java tells it.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ringlog_loadgen_launcher::Child;
use ringlog_loadgen_probe::Process;

use crate::options::repository;
use crate::server::{Server, Topic};

pub struct Java {
    _child: Child,
    process: Process,
    commands: UnixStream,
}

impl Java {
    /// Has only the quick compiler, which is done within seconds and then leaves the core alone.
    pub fn lean() -> Result<Self> {
        Self::start(&["-XX:TieredStopAtLevel=1"])
    }

    /// For when the client itself is measured.
    pub fn optimizing() -> Result<Self> {
        Self::start(&[])
    }

    fn start(options: &[&str]) -> Result<Self> {
        let mut kafka = Command::new(repository().join("interop/kafka"));
        let jars = kafka.arg("classpath").stderr(Stdio::inherit()).output()?;
        ensure!(jars.status.success(), "Kafka's jars could not be fetched");
        let (commands, far_end) = UnixStream::pair()?;
        let mut java = Command::new("java");
        java.args(["-XX:+UseSerialGC", "-Xms512m", "-Xmx512m", "-XX:+AlwaysPreTouch"]);
        java.args(options).arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=error");
        java.args(["-cp", String::from_utf8(jars.stdout)?.trim()]);
        java.arg(repository().join("benches/java/Clients.java"));
        java.stdin(OwnedFd::from(far_end.try_clone()?)).stdout(OwnedFd::from(far_end));
        let child = Child::spawn(&mut java, &[])?;
        Ok(Self { process: Process::new(child.pid())?, _child: child, commands })
    }

    /// Returns the count of records with which the command ends.
    pub fn call(
        &self,
        command: &str,
        server: &dyn Server,
        topic: &Topic,
        numbers: &[u64],
    ) -> Result<u64> {
        let numbers: String = numbers.iter().map(|number| format!(" {number}")).collect();
        writeln!(&self.commands, "{command} {} {}{numbers}", server.address(), topic.name)?;
        let mut answer = String::new();
        BufReader::new(&self.commands).read_line(&mut answer)?;
        answer.trim().parse().with_context(|| format!("the Java client failed to {command}"))
    }

    pub fn cpu_time(&self) -> Result<Duration> {
        self.process.cpu_time()
    }
}
