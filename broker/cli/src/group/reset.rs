//! `ringlog group reset`: works out new offsets, shows them beside the old, and commits them for the group.

use std::collections::BTreeSet;

use ringlog_client::{Position, TopicPartition};
use ringlog_format::units::counted;
use ringlog_protocol::ErrorCode;
use serde_json::json;

use super::state::Group;
use crate::client::Client;
use crate::errors::{broker_error, wire_code};
use crate::output::{Confirmation, Format, Table, cell, print_line};
use crate::partitions::Offsets;
use crate::{Failure, partitions, values};

#[derive(clap::Args)]
pub(super) struct Reset {
    #[arg(value_name = "GROUP", value_parser = values::name)]
    name: String,
    /// Only this topic, or with TOPIC:0,1 only those partitions; may be repeated [default: wherever it has an offset]
    #[arg(long = "topic", short, value_name = "TOPIC", value_parser = selection)]
    topics: Vec<(String, Vec<i32>)>,
    #[command(flatten)]
    destination: Destination,
    /// Show the new offsets, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    confirmation: Confirmation,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Destination {
    /// To the oldest record that is kept
    #[arg(long)]
    to_earliest: bool,
    /// To the end, passing over all that is unread
    #[arg(long)]
    to_latest: bool,
    /// To this offset, or the nearest that a partition has
    #[arg(long, value_name = "OFFSET", value_parser = clap::value_parser!(i64).range(0..))]
    to_offset: Option<i64>,
    /// To the first record from this time on, as in 2025-03-01T09:30:00Z, or of this age, as in 15m
    #[arg(long, value_name = "TIME", value_parser = values::time_ms)]
    to_time: Option<i64>,
    /// This many offsets on, or back if negative
    #[arg(long, value_name = "COUNT", allow_negative_numbers = true)]
    shift_by: Option<i64>,
}

fn selection(text: &str) -> Result<(String, Vec<i32>), String> {
    let Some((topic, indexes)) = text.split_once(':') else {
        return Ok((values::name(text)?, Vec::new()));
    };
    let indexes = indexes.split(',').map(|index| index.trim().parse()).collect::<Result<_, _>>();
    Ok((values::name(topic)?, indexes.map_err(|_| "it must be TOPIC, or as in TOPIC:0,1")?))
}

impl Reset {
    pub async fn run(self, client: &Client, format: Format) -> Result<(), Failure> {
        let name = &self.name;
        // With topics named, a group can be given its offsets before it first runs.
        let group = match self.topics.is_empty() {
            true => Some(Group::read(client, name).await?),
            false => Group::find(client, name).await?,
        };
        if let Some(group) = group.as_ref().filter(|_| !self.dry_run) {
            group.check_idle(&format!("reset group {name:?}"))?;
        }
        let heading = match group {
            Some(_) => format!("This moves the offsets of group {name}:"),
            None => format!("Group {name} does not exist. This creates it, with these offsets:"),
        };
        let old = group.map(|group| group.offsets).unwrap_or_default();
        let chosen = self.choose(client, &old).await?;
        let new = self.destination.locate(client, &chosen, &old).await?;

        let mut table = Table::new(["TOPIC", "PARTITION", "OFFSET", "NEW-OFFSET"]);
        let mut moves = Vec::new();
        for (key, offset) in &new {
            let (topic, partition, old) = (key.topic(), key.partition(), old.get(key));
            table.row([topic.to_owned(), partition.to_string(), cell(old), offset.to_string()]);
            moves.push(json!({"topic": topic, "partition": partition, "old_offset": old, "offset": offset}));
        }
        if !self.dry_run {
            self.confirmation.confirm([heading].into_iter().chain(table.lines()))?;
            commit(client, name, &new).await?;
        }
        let result = json!({"name": name, "applied": !self.dry_run, "partitions": moves});
        format.show(&result, || match self.dry_run {
            true => table.print(),
            false => {
                print_line(format!("Reset group {name} in {}.", counted(new.len(), "partition")))
            }
        });
        Ok(())
    }

    async fn choose(&self, client: &Client, old: &Offsets) -> Result<Vec<TopicPartition>, Failure> {
        if self.topics.is_empty() && old.is_empty() {
            let name = &self.name;
            return Err(format!("group {name:?} has no offsets; name a topic with --topic").into());
        }
        if self.topics.is_empty() {
            return Ok(old.keys().cloned().collect());
        }
        let names = Vec::from_iter(self.topics.iter().map(|(name, _)| name.clone()));
        let topics = partitions::topics(client, Some(&names)).await?;
        let mut chosen = BTreeSet::new();
        for (name, indexes) in &self.topics {
            let topic = topics.get(name).ok_or("the broker's answer leaves out a topic")?;
            chosen.extend(partitions::choose(name, topic, indexes)?);
        }
        Ok(Vec::from_iter(chosen))
    }
}

impl Destination {
    /// The offsets are kept within each partition, since one outside would make a consumer jump to either end.
    async fn locate(
        &self,
        client: &Client,
        chosen: &[TopicPartition],
        old: &Offsets,
    ) -> Result<Offsets, Failure> {
        let starts = client.admin.offsets(chosen, Position::Beginning).await?;
        let ends = client.admin.offsets(chosen, Position::End).await?;
        let timed = match self.to_time {
            Some(time_ms) => client.admin.offsets(chosen, Position::Timestamp(time_ms)).await?,
            None => Offsets::new(),
        };
        let locate = |key: &TopicPartition| {
            let (start, end) = (starts[key], ends[key]);
            let wanted = match *self {
                Self { to_earliest: true, .. } => start,
                Self { to_offset: Some(offset), .. } => offset,
                Self { to_time: Some(_), .. } => timed[key],
                Self { shift_by: Some(count), .. } => {
                    let missing = || format!("the group has no offset in {key} to shift");
                    old.get(key).ok_or_else(missing)?.saturating_add(count)
                }
                _ => end,
            };
            Ok((key.clone(), wanted.min(end).max(start)))
        };
        chosen.iter().map(locate).collect()
    }
}

async fn commit(client: &Client, group: &str, offsets: &Offsets) -> Result<(), Failure> {
    let action = format!("reset group {group:?}");
    client.admin.commit_offsets(group, offsets).await.map_err(|error| match wire_code(&error) {
        Some(ErrorCode::UNKNOWN_MEMBER_ID) => broker_error(
            ErrorCode::NON_EMPTY_GROUP,
            Some("a member has joined it meanwhile"),
            &action,
        ),
        Some(code) => broker_error(code, None, &action),
        None => error.into(),
    })
}
