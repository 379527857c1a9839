//! `ringlog mirror resolve`: gives a link the operator's word on what it cannot find out, and would not guess.

use std::collections::HashMap;

use ringlog_controller::AlterLink;
use ringlog_format::units::counted;
use ringlog_metadata::{Notice, NoticeKind};
use ringlog_protocol::messages::link::{Finding, Resolution};
use ringlog_protocol::messages::mirror::LinkStatus;

use super::{alter_link, describe_one};
use crate::client::Client;
use crate::output::Confirmation;
use crate::waiting::Poller;
use crate::{Failure, values};

#[derive(clap::Args)]
pub struct Arguments {
    /// Its name at the destination
    #[arg(long, value_parser = values::name)]
    topic: String,
    /// Only this partition
    #[arg(long, value_name = "NUMBER")]
    partition: Option<i32>,
    #[command(flatten)]
    flags: FindingFlags,
    #[command(flatten)]
    confirmation: Confirmation,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct FindingFlags {
    /// The source's topic has not been recreated
    #[arg(long)]
    same_topic: bool,
    /// The undecided transaction was committed
    #[arg(long)]
    commit: bool,
    /// It was aborted
    #[arg(long)]
    abort: bool,
    /// It did not end in the gap, so its producer's next marker decides it
    #[arg(long)]
    still_open: bool,
}

impl FindingFlags {
    fn finding(&self) -> Finding {
        match self {
            Self { same_topic: true, .. } => Finding::SameTopic,
            Self { commit: true, .. } => Finding::Committed,
            Self { abort: true, .. } => Finding::Aborted,
            Self { .. } => Finding::StillOpen,
        }
    }
}

impl Arguments {
    pub async fn run(&self, client: &Client, name: &str) -> Result<Vec<String>, Failure> {
        let (finding, status) = (self.flags.finding(), describe_one(client, name).await?);
        let (problems, resolutions): (Vec<_>, Vec<_>) = self.waiting(&status).into_iter().unzip();
        if problems.is_empty() {
            return Err(format!(
                "nothing of topic {:?} waits for that\nSee what does with: ringlog mirror status {name}",
                self.topic
            )
            .into());
        }
        if problems.len() > 1 && finding != Finding::SameTopic {
            return Err(
                "several partitions wait, perhaps for different transactions; give --partition"
                    .into(),
            );
        }
        let heading =
            format!("This cannot be undone. The copy goes on, on your word that {finding}:");
        let lines = problems.iter().map(|problem| format!("  {problem}"));
        self.confirmation.confirm([heading].into_iter().chain(lines))?;

        let change = AlterLink { name: name.to_owned(), resolutions, ..AlterLink::default() };
        alter_link(client, change.clone(), "resolve").await?;
        let mut poller = Poller::new();
        loop {
            let status = describe_one(client, name).await?;
            let mut waiting = self.waiting(&status).into_iter();
            match waiting.find(|(_, resolution)| change.resolutions.contains(resolution)) {
                Some((problem, _)) => {
                    poller.wait(format!("it still waits: {problem}").into()).await?
                }
                None => break,
            }
        }
        let partitions = counted(change.resolutions.len(), "partition");
        Ok(vec![format!(
            "Resolved {partitions}. See that nothing else waits with: ringlog mirror status {name}"
        )])
    }

    /// The problems that the operator's word is about, each with the resolution for it.
    fn waiting<'a>(&self, status: &'a LinkStatus) -> Vec<(&'a Notice, Resolution)> {
        let finding = self.flags.finding();
        let live = status.partitions.iter().filter(|it| it.topic == self.topic && !it.is_halted);
        let live = live.filter(|it| self.partition.is_none_or(|wanted| wanted == it.partition));
        let ids: HashMap<_, _> = live.map(|it| (it.partition, it.topic_id)).collect();
        let waiting =
            status.problems.iter().filter(|it| it.topic == self.topic).filter_map(|problem| {
                let offset = match (problem.kind, finding == Finding::SameTopic) {
                    (NoticeKind::Recreated, true) => problem.first_offset,
                    (NoticeKind::Undecided, false) => problem.transaction_offset,
                    _ => return None,
                };
                let (partition, topic_id) = (problem.partition, *ids.get(&problem.partition)?);
                Some((problem, Resolution { topic_id, partition, offset, finding, time_ms: 0 }))
            });
        waiting.collect()
    }
}
