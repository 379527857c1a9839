//! The coordinator's side: starts the workers, keeps them in step, and joins their results.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use ringlog_loadgen_model::console;
use ringlog_loadgen_model::result::merge::merge_runs;
use ringlog_loadgen_model::result::{Machine, Run};
use ringlog_loadgen_model::workload::Workload;

use super::SUBCOMMAND;
use super::messages::{self, Job, Order, Report};
use crate::clock::{START_LEAD, TICK, nanoseconds};
use crate::interrupt;

/// An order reaches every worker within this time.
const NOTICE: Duration = Duration::from_millis(500);
/// A worker that says nothing for this long, logging in included, is given up.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a worker that was told to stop gets to remove its topics.
const STOP_TIMEOUT: Duration = Duration::from_secs(30);

/// How workers are started: the shell's words, a host, the program, and [`SUBCOMMAND`].
#[derive(Clone)]
pub struct RemoteShell {
    pub hosts: Vec<String>,
    pub shell: Vec<String>,
    pub program: String,
}

struct Member {
    host: String,
    child: Child,
    heard_at: Instant,
    is_ready: bool,
    is_settled: bool,
    outcome: Option<(Run, Machine)>,
}

/// The workers of one run. Dropping it stops those that are still at work.
pub struct Crew {
    members: Vec<Member>,
    /// Each comes with its sender's index; `None` is the end of its output.
    reports: Receiver<(usize, Result<Option<Report>>)>,
    origin: Option<(Instant, u64)>,
    has_warmed_up: bool,
}

impl Crew {
    /// Gives each host its job.
    pub fn start(shell: &RemoteShell, jobs: impl Iterator<Item = Job>) -> Result<Self> {
        let (sender, reports) = mpsc::channel();
        let mut crew = Self { members: Vec::new(), reports, origin: None, has_warmed_up: false };
        for (host, job) in shell.hosts.iter().zip(jobs) {
            let mut child = spawn(shell, host, crew.members.len(), sender.clone())?;
            // If it has ended already, its output and its exit status say why.
            let _ = messages::send(child.stdin.as_mut().expect("it is piped"), &job);
            let host = host.clone();
            crew.members.push(Member {
                host,
                child,
                heard_at: Instant::now(),
                is_ready: false,
                is_settled: false,
                outcome: None,
            });
        }
        Ok(crew)
    }

    /// The run's zero on this machine's clock, once it has begun.
    pub fn origin(&self) -> Option<Instant> {
        self.origin.map(|(instant, _)| instant)
    }

    /// Takes in what the workers have reported and answers it. Returns whether all are done.
    pub fn advance(&mut self) -> Result<bool> {
        while let Ok((index, report)) = self.reports.try_recv() {
            let member = &mut self.members[index];
            member.take(report).with_context(|| format!("the worker on {}", member.host))?;
        }
        for member in self.members.iter_mut().filter(|member| member.outcome.is_none()) {
            if member.heard_at.elapsed() >= SILENCE_TIMEOUT {
                // It fails only if the shell has gone already.
                let _ = member.child.kill();
                bail!(
                    "the worker on {} has been silent for {} s",
                    member.host,
                    SILENCE_TIMEOUT.as_secs()
                );
            }
        }
        if interrupt::is_requested() {
            ensure!(self.origin.is_some(), interrupt::Interrupted);
            self.members.iter_mut().for_each(|member| drop(member.child.stdin.take()));
        }
        match self.origin() {
            None if self.members.iter().all(|member| member.is_ready) => {
                let unix_ms = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as u64;
                let lead_ms = START_LEAD.as_millis() as u64;
                self.origin = Some((Instant::now() + START_LEAD, unix_ms + lead_ms));
                self.order(Order::Start { unix_ms });
            }
            Some(origin) if !self.has_warmed_up && self.members.iter().all(|it| it.is_settled) => {
                self.has_warmed_up = true;
                self.order(Order::Measure { from_ns: nanoseconds(origin.elapsed() + NOTICE) });
            }
            _ => {}
        }
        Ok(self.members.iter().all(|member| member.outcome.is_some()))
    }

    fn order(&mut self, order: Order) {
        for input in self.members.iter_mut().filter_map(|member| member.child.stdin.as_mut()) {
            // A worker that has gone is noticed by the end of its output.
            let _ = messages::send(input, &order);
        }
    }

    /// One result from those of all the workers, which must be done.
    pub fn join(&mut self, workload: &Workload) -> Result<(Run, Vec<Machine>)> {
        let (_, started_at_unix_ms) = self.origin.context("the workers never began")?;
        let outcomes = self.members.iter_mut().filter_map(|member| member.outcome.take());
        let (mut runs, machines): (Vec<_>, Vec<_>) = outcomes.unzip();
        runs.iter_mut().for_each(|run| run.started_at_unix_ms = started_at_unix_ms);
        let hosts = self.members.iter().map(|member| member.host.as_str());
        let mut run = merge_runs(&Vec::from_iter(hosts.zip(&runs)))?;
        run.workload = workload.joined(&Vec::from_iter(runs.iter().map(|run| &run.workload)));
        Ok((run, machines))
    }
}

impl Member {
    fn take(&mut self, report: Result<Option<Report>>) -> Result<()> {
        self.heard_at = Instant::now();
        match report? {
            Some(Report::Alive) => {}
            Some(Report::Ready) => self.is_ready = true,
            Some(Report::Settled) => self.is_settled = true,
            Some(Report::Done(run, machine)) => {
                (self.is_settled, self.outcome) = (true, Some((*run, machine)));
            }
            Some(Report::Failed(error)) => bail!(error),
            None if self.outcome.is_some() => {}
            None => bail!("it ended without a result ({})", self.child.wait()?),
        }
        Ok(())
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.members.iter_mut().for_each(|member| drop(member.child.stdin.take()));
        let deadline = Instant::now() + STOP_TIMEOUT;
        for Member { child, .. } in &mut self.members {
            while matches!(child.try_wait(), Ok(None)) && Instant::now() < deadline {
                std::thread::sleep(TICK);
            }
            // Both fail only if it has gone already.
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

fn spawn(
    shell: &RemoteShell,
    host: &str,
    index: usize,
    reports: Sender<(usize, Result<Option<Report>>)>,
) -> Result<Child> {
    let (program, arguments) = shell.shell.split_first().context("the remote shell is empty")?;
    let mut command = Command::new(program);
    command.args(arguments).args([host, &shell.program, SUBCOMMAND]);
    // A terminal sends Ctrl-C to its whole foreground group, and would cut the worker off.
    command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(|error| anyhow!("cannot run {program}: {error}"))?;
    let (output, errors) = child.stdout.take().zip(child.stderr.take()).expect("they are piped");
    let host = host.to_owned();
    let progress = std::thread::spawn(move || {
        for line in BufReader::new(errors).split(b'\n').map_while(Result::ok) {
            console::eprint_line(&format!("{host}: {}", String::from_utf8_lossy(&line)));
        }
    });
    std::thread::spawn(move || {
        let mut output = BufReader::new(output);
        let mut report = messages::receive(&mut output);
        while let Ok(Some(_)) = report {
            let _ = reports.send((index, report));
            report = messages::receive(&mut output);
        }
        if report.is_ok() {
            // Its last words come before the news of its end.
            let _ = progress.join();
        }
        let _ = reports.send((index, report));
    });
    Ok(child)
}
