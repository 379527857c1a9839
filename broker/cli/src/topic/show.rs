//! `ringlog topic list` and `describe`.

use ringlog_client::{Position, TopicPartition};
use ringlog_format::units::counted;
use ringlog_protocol::messages::metadata::MetadataResponseTopic;
use serde::Serialize;

use super::settings::{self, Settings};
use crate::client::Client;
use crate::output::{Format, Table, cell, comma_separated, eprint_line, print_line};
use crate::{Failure, partitions, values};

#[derive(clap::Args)]
pub(super) struct List {
    /// Also list the topics in which the brokers keep offsets and transactions
    #[arg(long)]
    internal: bool,
}

#[derive(Serialize)]
struct Summary<'a> {
    name: &'a str,
    internal: bool,
    partitions: usize,
    replication_factor: usize,
}

impl List {
    pub async fn run(self, client: &Client, format: Format) -> Result<(), Failure> {
        let topics = partitions::topics(client, None).await?;
        let shown = topics.iter().filter(|(_, topic)| self.internal || !topic.is_internal);
        let summaries = Vec::from_iter(shown.map(|(name, topic)| Summary {
            name,
            internal: topic.is_internal,
            partitions: topic.partitions.len(),
            replication_factor: replication_factor(topic),
        }));
        format.show(&summaries, || {
            let mut table = Table::new(["TOPIC", "PARTITIONS", "REPLICAS"]);
            for Summary { name, partitions, replication_factor, .. } in &summaries {
                table.row([
                    name.to_string(),
                    partitions.to_string(),
                    replication_factor.to_string(),
                ]);
            }
            table.print();
        });
        Ok(())
    }
}

/// A partition that is being moved has more replicas for a while.
fn replication_factor(topic: &MetadataResponseTopic) -> usize {
    topic.partitions.iter().map(|it| it.replica_nodes.len()).min().unwrap_or(0)
}

#[derive(clap::Args)]
pub(super) struct Describe {
    /// [default: all but the internal ones]
    #[arg(value_name = "TOPIC", value_parser = values::name)]
    names: Vec<String>,
    /// Also show the settings that a topic has from the broker
    #[arg(long)]
    all_settings: bool,
}

#[derive(Serialize)]
struct Description {
    name: String,
    internal: bool,
    replication_factor: usize,
    /// Whether only a link may write it; `None` if the user may not read its settings.
    mirror: Option<bool>,
    /// `None` if the user may not read them.
    settings: Option<Settings>,
    partitions: Vec<Partition>,
}

#[derive(Serialize)]
struct Partition {
    partition: i32,
    leader: Option<i32>,
    replicas: Vec<i32>,
    in_sync_replicas: Vec<i32>,
    start_offset: Option<i64>,
    end_offset: Option<i64>,
}

impl Describe {
    pub async fn run(self, client: &Client, format: Format) -> Result<(), Failure> {
        let names = (!self.names.is_empty()).then_some(&*self.names);
        let mut topics = partitions::topics(client, names).await?;
        topics.retain(|_, topic| names.is_some() || !topic.is_internal);
        let mut all = Vec::new();
        for (name, topic) in &topics {
            all.extend(partitions::choose(name, topic, &[])?);
        }
        let starts = partitions::known_offsets(client, &all, Position::Beginning).await?;
        let ends = partitions::known_offsets(client, &all, Position::End).await?;
        let mut settings = settings::read(client, topics.keys()).await?;
        let readable = settings.iter().filter(|(_, read)| read.is_ok()).map(|(name, _)| name);
        let mirrors = settings::mirrors(client, readable).await?;

        let descriptions = Vec::from_iter(topics.into_iter().map(|(name, topic)| {
            let replication_factor = replication_factor(&topic);
            let partitions = Vec::from_iter(topic.partitions.into_iter().map(|it| {
                let key = TopicPartition::new(&name, it.partition_index);
                Partition {
                    partition: it.partition_index,
                    leader: (it.leader_id >= 0).then_some(it.leader_id),
                    replicas: it.replica_nodes,
                    in_sync_replicas: it.isr_nodes,
                    start_offset: starts.get(&key).copied(),
                    end_offset: ends.get(&key).copied(),
                }
            }));
            let mut settings = settings.remove(&name).and_then(|read| {
                read.inspect_err(|failure| failure.to_string().lines().for_each(eprint_line)).ok()
            });
            if let Some(settings) = &mut settings {
                settings.retain(|_, setting| self.all_settings || !setting.inherited);
            }
            Description {
                mirror: settings.is_some().then(|| mirrors.contains(&name)),
                name,
                internal: topic.is_internal,
                replication_factor,
                settings,
                partitions,
            }
        }));
        format.show(&descriptions, || {
            for (index, description) in descriptions.iter().enumerate() {
                if index > 0 {
                    print_line("");
                }
                show(description);
            }
        });
        Ok(())
    }
}

fn show(topic: &Description) {
    let partitions = counted(topic.partitions.len(), "partition");
    let replicas = counted(topic.replication_factor, "replica");
    print_line(format!("Topic {}: {partitions}, {replicas} of each", topic.name));
    if topic.mirror == Some(true) {
        print_line(
            "  A read-only mirror, until its link is promoted or removed. See: ringlog mirror status",
        );
    }
    for (name, setting) in topic.settings.iter().flatten() {
        let origin = if setting.inherited { " (from the broker)" } else { "" };
        print_line(format!("  {name}={}{origin}", setting.value.as_deref().unwrap_or_default()));
    }
    let mut table = Table::new(["PARTITION", "LEADER", "REPLICAS", "IN-SYNC", "START", "END"]);
    for it in &topic.partitions {
        table.row([
            it.partition.to_string(),
            it.leader.map_or("none".to_owned(), |id| id.to_string()),
            comma_separated(&it.replicas),
            comma_separated(&it.in_sync_replicas),
            cell(it.start_offset),
            cell(it.end_offset),
        ]);
    }
    table.print();
}
