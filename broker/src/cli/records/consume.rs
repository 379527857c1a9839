//! `ringlog consume`: prints the records of topics. As a member of a group it commits only what it has written out, so
//! that stopping at a count, at a signal or at a closed pipe passes over no record.

use std::cell::Cell;
use std::io;
use std::os::fd::AsFd;
use std::process::{self, ExitCode};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use ringlog_client::{
    Consumer, ConsumerConfig, ErrorCode, Position, RebalanceKind, TopicPartition,
};

use super::explain;
use super::printer::{Layout, Printer};
use super::range::{Start, Stop};
use crate::cli::partitions::{self, Offsets, Place};
use crate::cli::remote::{Remote, Target};
use crate::cli::{Failure, values};

/// How soon an idle consumer notices a signal or a closed pipe.
const POLL_WAIT: Duration = Duration::from_millis(100);

/// Each poll costs a write, and in a group a commit.
const RECORDS_PER_POLL: &str = "10000";

/// How long a signal leaves for the last commit, which a stuck reader or broker could put off for ever.
const STOP_GRACE: Duration = Duration::from_secs(10);

static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    #[arg(value_name = "TOPIC", required = true, value_parser = values::name)]
    topics: Vec<String>,
    /// Only this partition; may be repeated
    #[arg(long = "partition", short, value_name = "NUMBER", value_delimiter = ',')]
    partitions: Vec<i32>,
    /// Share the partitions with this group's other members, and commit what was printed
    #[arg(long, short, value_parser = values::name, conflicts_with = "partitions")]
    group: Option<String>,
    /// Leave out the records of transactions that are aborted or still open
    #[arg(long)]
    read_committed: bool,
    /// A consumer setting, such as client.id=audit; may be repeated
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = values::setting)]
    settings: Vec<(String, String)>,
    #[command(flatten)]
    start: Start,
    #[command(flatten)]
    stop: Stop,
    #[command(flatten)]
    layout: Layout,
    #[command(flatten)]
    target: Target,
}

pub(in crate::cli) fn run(arguments: Arguments) -> Result<ExitCode, Failure> {
    if arguments.group.is_some() {
        watch_for_signals()?;
    }
    arguments.target.run(async |remote| {
        let mut session = Session::begin(&arguments, remote).await?;
        let outcome = session.print().await;
        outcome.and(session.consumer.close().await.map_err(|error| explain(&error)))
    })?;
    Ok(ExitCode::SUCCESS)
}

/// A member that just died would hold its partitions until its session ran out.
fn watch_for_signals() -> nix::Result<()> {
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
    signals.thread_block()?;
    thread::spawn(move || {
        let _ = signals.wait();
        IS_INTERRUPTED.store(true, Ordering::Relaxed);
        // A second signal ends the process at once.
        let _ = signals.thread_unblock();
        thread::sleep(STOP_GRACE);
        process::exit(1);
    });
    Ok(())
}

/// Without this, `consume | head` would last until the next record came.
fn has_reader_left() -> bool {
    let out = io::stdout();
    poll(&mut [PollFd::new(out.as_fd(), PollFlags::empty())], PollTimeout::ZERO) == Ok(1)
}

impl Arguments {
    /// Also says whether it reads only what is committed.
    fn config(&self, remote: &Remote) -> Result<(ConsumerConfig, bool), Failure> {
        let mut config = ConsumerConfig::new(&remote.addresses().join(","))?;
        config.set("max.poll.records", RECORDS_PER_POLL)?.set_all(remote.properties())?;
        for (name, value) in &self.settings {
            if matches!(&**name, "group.id" | "enable.auto.commit") {
                return Err(format!("{name} cannot be set; use --group").into());
            }
            config.set(name, value)?;
        }
        config.set("enable.auto.commit", "false")?.set("allow.auto.create.topics", "false")?;
        // Without a group, this serves only a reader that retention has overtaken.
        if self.group.is_none() || self.start.from_beginning || self.stop.until_end {
            config.set("auto.offset.reset", "earliest")?;
        }
        if let Some(group) = &self.group {
            config.set("group.id", group)?;
        }
        if self.read_committed {
            config.set("isolation.level", "read_committed")?;
        }
        let level = remote.setting(&self.settings, "isolation.level");
        let is_set = level.is_some_and(|level| level.eq_ignore_ascii_case("read_committed"));
        Ok((config, self.read_committed || is_set))
    }
}

struct Session<'a> {
    arguments: &'a Arguments,
    consumer: Consumer,
    /// Where the partitions ended at the start.
    ends: Offsets,
    /// False while the group is sharing the partitions out.
    is_assigned: Rc<Cell<bool>>,
    /// The first record of each partition that was fetched but not wanted.
    unprinted: Offsets,
    committed: Offsets,
}

impl<'a> Session<'a> {
    async fn begin(arguments: &'a Arguments, remote: &mut Remote) -> Result<Self, Failure> {
        let (config, is_read_committed) = arguments.config(remote)?;
        let mut all = Vec::new();
        for (name, topic) in partitions::topics(remote, Some(&arguments.topics)).await? {
            all.extend(partitions::choose(&name, &topic, &arguments.partitions)?);
        }
        let end = if is_read_committed { Place::CommittedEnd } else { Place::End };
        let ends = partitions::offsets(remote, &all, end).await?;

        let mut consumer = Consumer::connect(config).await?;
        let is_assigned = Rc::new(Cell::new(arguments.group.is_none()));
        if arguments.group.is_some() {
            let is_assigned = is_assigned.clone();
            consumer.on_rebalance(move |it| is_assigned.set(it.kind() == RebalanceKind::Assigned));
            consumer.subscribe(&arguments.topics)?;
        } else {
            let starts = arguments.start.locate(remote, &ends, &arguments.stop).await?;
            consumer.assign(all)?;
            for (partition, offset) in starts {
                consumer.seek(&partition, Position::Offset(offset))?;
            }
        }
        let (unprinted, committed) = Default::default();
        Ok(Self { arguments, consumer, ends, is_assigned, unprinted, committed })
    }

    async fn print(&mut self) -> Result<(), Failure> {
        let Arguments { stop, layout, .. } = self.arguments;
        let mut printer = Printer::new(layout);
        let (mut wanted, mut busy_at) = (stop.count.unwrap_or(u64::MAX), Instant::now());
        while wanted > 0 && !self.is_at_end() && !IS_INTERRUPTED.load(Ordering::Relaxed) {
            let records = self.consumer.poll(POLL_WAIT).await.map_err(|error| explain(&error))?;
            for record in &records {
                let partition = record.topic_partition();
                if wanted > 0 && !self.is_beyond_end(partition, record.offset()) {
                    printer.add(&record)?;
                    wanted -= 1;
                } else if !self.unprinted.contains_key(partition) {
                    self.unprinted.insert(partition.clone(), record.offset());
                }
            }
            match printer.flush().await {
                Ok(()) => self.commit().await?,
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
                Err(error) => return Err(format!("cannot write the output: {error}").into()),
            }
            if !records.is_empty() || !self.is_assigned.get() {
                busy_at = Instant::now();
            }
            if stop.idle_timeout.is_some_and(|it| busy_at.elapsed() > it) || has_reader_left() {
                break;
            }
        }
        Ok(())
    }

    /// A partition that was added since the start had no records then.
    fn is_beyond_end(&self, partition: &TopicPartition, offset: i64) -> bool {
        self.arguments.stop.until_end && self.ends.get(partition).is_none_or(|&end| offset >= end)
    }

    fn is_at_end(&self) -> bool {
        if !self.arguments.stop.until_end || !self.is_assigned.get() {
            return false;
        }
        let positions = self.consumer.positions();
        (self.consumer.assignment().iter())
            .all(|key| positions.get(key).is_some_and(|&offset| self.is_beyond_end(key, offset)))
    }

    async fn commit(&mut self) -> Result<(), Failure> {
        if self.arguments.group.is_none() {
            return Ok(());
        }
        let mut offsets = self.consumer.positions();
        for (partition, offset) in &mut offsets {
            *offset = self.unprinted.get(partition).copied().unwrap_or(*offset);
        }
        if offsets == self.committed {
            return Ok(());
        }
        match self.consumer.commit_offsets(offsets.clone()).await {
            Ok(()) => self.committed = offsets,
            Err(error) => match error.code() {
                // The partitions' next owner prints these records again.
                Some(
                    ErrorCode::REBALANCE_IN_PROGRESS
                    | ErrorCode::ILLEGAL_GENERATION
                    | ErrorCode::UNKNOWN_MEMBER_ID,
                ) => {}
                _ => return Err(explain(&error)),
            },
        }
        Ok(())
    }
}
