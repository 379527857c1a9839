//! `ringlog consume`: prints the records of topics. As a member of a group it commits only what it has written out, so
//! that stopping at a count, at a signal or at a closed pipe passes over no record.

use std::cell::Cell;
use std::process::{self, ExitCode};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

use nix::sys::signal::{SigSet, Signal};
use ringlog_client::{
    Consumer, ConsumerConfig, Error, ErrorCode, Position, RebalanceKind, Records, TopicPartition,
};
use ringlog_runtime::timeout;

use super::explain;
use super::offset_reset::OffsetReset;
use super::pipe::has_reader_left;
use super::printer::{Layout, Printer};
use super::range::{Start, Stop};
use crate::client::{Client, ConnectionArgs};
use crate::output::eprint_line;
use crate::partitions::Offsets;
use crate::{Failure, partitions, values};

/// How soon an idle consumer notices a signal or a closed pipe.
const POLL_WAIT: Duration = Duration::from_millis(100);

/// How often a consumer without a group looks for new partitions, and for how long at most.
const DISCOVERY_PERIOD: Duration = Duration::from_secs(3);

/// Each poll costs a write, and in a group a commit.
const RECORDS_PER_POLL: &str = "10000";

/// A member whose reader is slow commits and polls again after this long, so that it is not taken for dead.
const POLL_WORK_MAX: Duration = Duration::from_secs(1);

/// It looks at the time after so many records.
const RECORDS_PER_WRITE: u64 = 64;

/// How long a signal leaves for the last commit, which a stuck reader or broker could put off for ever.
const STOP_GRACE: Duration = Duration::from_secs(10);

static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_name = "TOPIC", required = true, value_parser = values::name)]
    topics: Vec<String>,
    /// Only this partition; may be repeated
    #[arg(long = "partition", short, value_name = "NUMBER", value_delimiter = ',')]
    partitions: Vec<i32>,
    /// Share the partitions with this group's other members, and commit what was printed
    #[arg(long, short, value_parser = values::name, conflicts_with = "partitions")]
    group: Option<String>,
    /// Leave out the records of transactions that are aborted or still open, which is the default
    #[arg(long)]
    read_committed: bool,
    /// Print the records of those transactions too
    #[arg(long, conflicts_with = "read_committed")]
    read_uncommitted: bool,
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
    connection: ConnectionArgs,
}

pub fn run(arguments: Arguments) -> Result<ExitCode, Failure> {
    if arguments.group.is_some() {
        watch_for_signals()?;
    }
    arguments.connection.run(async |client| {
        let mut console = ConsoleConsumer::begin(&arguments, client).await?;
        let outcome = console.print(client).await;
        outcome.and(console.consumer.close().await.map_err(|error| explain(&error)))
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

impl Arguments {
    /// Also says whether it reads only what is committed.
    fn config(&self, client: &Client) -> Result<(ConsumerConfig, bool), Failure> {
        let mut config = ConsumerConfig::new(&client.bootstrap_servers)?;
        config.set("max.poll.records", RECORDS_PER_POLL)?.set_all(&client.properties)?;
        for (name, value) in &self.settings {
            if matches!(&**name, "group.id" | "enable.auto.commit") {
                return Err(format!("{name} cannot be set; use --group").into());
            }
            config.set(name, value)?;
        }
        config.set("enable.auto.commit", "false")?.set("allow.auto.create.topics", "false")?;
        // This command decides where to go on.
        config.set("auto.offset.reset", "none")?;
        if let Some(group) = &self.group {
            config.set("group.id", group)?;
        }
        let is_read_committed = self.read_committed
            || !self.read_uncommitted
                && !self.is_set(client, "isolation.level", "read_uncommitted");
        let level = if is_read_committed { "read_committed" } else { "read_uncommitted" };
        config.set("isolation.level", level)?;
        Ok((config, is_read_committed))
    }

    async fn partitions(&self, client: &Client) -> Result<Vec<TopicPartition>, Failure> {
        let mut all = Vec::new();
        for (name, topic) in partitions::topics(client, Some(&self.topics)).await? {
            all.extend(partitions::choose(&name, &topic, &self.partitions)?);
        }
        Ok(all)
    }

    fn is_set(&self, client: &Client, name: &str, value: &str) -> bool {
        client.setting(&self.settings, name).is_some_and(|it| it.trim().eq_ignore_ascii_case(value))
    }

    /// `None` if the want of a valid offset is to be a failure.
    async fn offset_reset(
        &self,
        client: &Client,
        ends: &Offsets,
    ) -> Result<Option<OffsetReset>, Failure> {
        let is_reset = |value| self.is_set(client, "auto.offset.reset", value);
        Ok(match &self.group {
            _ if self.start.from_beginning || self.stop.until_end => {
                Some(OffsetReset::at_beginning())
            }
            _ if is_reset("none") => None,
            Some(id) if !is_reset("earliest") => {
                Some(OffsetReset::at_ends(ends, &client.admin.committed_offsets(id).await?))
            }
            _ => Some(OffsetReset::at_beginning()),
        })
    }
}

/// Tells of the partitions in which an open transaction puts records beyond `committed_ends`.
fn warn_of_open_transactions(ends: &Offsets, committed_ends: &Offsets) {
    for (partition, offset) in committed_ends.iter().filter(|&(key, offset)| *offset < ends[key]) {
        eprint_line(format!(
            "warning: {partition} is read only up to offset {offset}, where a transaction is still open."
        ));
    }
}

struct ConsoleConsumer<'a> {
    arguments: &'a Arguments,
    consumer: Consumer,
    /// Where the partitions ended at the start.
    ends: Offsets,
    offset_reset: Option<OffsetReset>,
    /// How many records have been printed.
    count: u64,
    /// False while the group is sharing the partitions out.
    is_assigned: Rc<Cell<bool>>,
    /// The first record of each partition that was fetched but not written out.
    unprinted: Offsets,
    committed: Offsets,
}

impl<'a> ConsoleConsumer<'a> {
    async fn begin(arguments: &'a Arguments, client: &Client) -> Result<Self, Failure> {
        let (config, is_read_committed) = arguments.config(client)?;
        let all = arguments.partitions(client).await?;
        let mut ends = client.admin.offsets(&all, Position::End).await?;
        if is_read_committed {
            let committed_ends = client.admin.last_stable_offsets(&all).await?;
            if arguments.stop.until_end {
                warn_of_open_transactions(&ends, &committed_ends);
            }
            ends = committed_ends;
        }
        let offset_reset = arguments.offset_reset(client, &ends).await?;

        let mut consumer = Consumer::connect(config).await?;
        let is_assigned = Rc::new(Cell::new(arguments.group.is_none()));
        if arguments.group.is_some() {
            let is_assigned = is_assigned.clone();
            consumer.on_rebalance(move |it| is_assigned.set(it.kind() == RebalanceKind::Assigned));
            consumer.subscribe(&arguments.topics)?;
        } else {
            let starts = arguments.start.locate(client, &ends, &arguments.stop).await?;
            consumer.assign(all)?;
            for (partition, offset) in starts {
                consumer.seek(&partition, Position::Offset(offset))?;
            }
        }
        let (unprinted, committed) = Default::default();
        Ok(Self {
            arguments,
            consumer,
            ends,
            offset_reset,
            count: 0,
            is_assigned,
            unprinted,
            committed,
        })
    }

    async fn print(&mut self, client: &Client) -> Result<(), Failure> {
        let Arguments { stop, layout, group, .. } = self.arguments;
        let (mut printer, mut busy_at) = (Printer::new(layout, group.is_some()), Instant::now());
        let mut discovered_at = busy_at;
        while self.wants_more() && !self.is_at_end() && !IS_INTERRUPTED.load(Ordering::Relaxed) {
            if group.is_none() && !stop.until_end && discovered_at.elapsed() > DISCOVERY_PERIOD {
                self.add_new_partitions(client).await?;
                discovered_at = Instant::now();
            }
            let records = match (self.consumer.poll(POLL_WAIT).await, &self.offset_reset) {
                (Err(Error::NoOffset(partition)), Some(offset_reset)) => {
                    let lost = self.consumer.out_of_range_offset(&partition);
                    self.consumer.seek(&partition, offset_reset.position(&partition, lost))?;
                    continue;
                }
                (outcome, _) => outcome.map_err(|error| explain(&error))?,
            };
            let (written_count, outcome) = self.print_records(&mut printer, &records).await;
            let mut rewound = Offsets::default();
            for record in records.iter().skip(written_count) {
                rewound.entry(record.topic_partition().clone()).or_insert(record.offset());
            }
            for (partition, offset) in rewound {
                self.consumer.seek(&partition, Position::Offset(offset))?;
            }
            self.commit().await?;
            match outcome {
                Ok(()) => {}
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

    /// A cluster that does not answer now is asked again later.
    async fn add_new_partitions(&mut self, client: &Client) -> Result<(), Failure> {
        if let Ok(Ok(all)) = timeout(DISCOVERY_PERIOD, self.arguments.partitions(client)).await {
            self.consumer.assign(self.consumer.assignment().into_iter().chain(all))?;
        }
        Ok(())
    }

    /// Returns how many of `records` are dealt with, which is all unless it fails or takes too long. The first writes are small, so that a
    /// reader that wants only a few records still moves its group on.
    async fn print_records(
        &mut self,
        printer: &mut Printer<'_>,
        records: &Records,
    ) -> (usize, io::Result<()>) {
        let (mut written_count, began, is_member) =
            (0, Instant::now(), self.arguments.group.is_some());
        let outcome = async {
            for (index, record) in records.iter().enumerate() {
                let partition = record.topic_partition();
                if !self.wants_more() || self.is_beyond_end(partition, record.offset()) {
                    self.leave_unprinted(partition, record.offset());
                    continue;
                }
                printer.add(&record)?;
                self.count += 1;
                if self.count.is_power_of_two()
                    || is_member && self.count.is_multiple_of(RECORDS_PER_WRITE)
                {
                    printer.flush().await?;
                    written_count = index + 1;
                    if is_member && began.elapsed() > POLL_WORK_MAX {
                        return Ok(());
                    }
                }
            }
            printer.flush().await.inspect(|()| written_count = records.len())
        };
        let outcome = outcome.await;
        (written_count, outcome)
    }

    fn wants_more(&self) -> bool {
        self.arguments.stop.count.is_none_or(|wanted| self.count < wanted)
    }

    fn leave_unprinted(&mut self, partition: &TopicPartition, offset: i64) {
        let first = self.unprinted.entry(partition.clone()).or_insert(offset);
        *first = offset.min(*first);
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
