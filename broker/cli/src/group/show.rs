//! `ringlog group list` and `describe`.

use std::collections::{BTreeMap, BTreeSet};

use ringlog_client::{Position, TopicPartition};
use ringlog_format::units::counted;
use serde::Serialize;

use super::state::{self, Group, Member};
use crate::client::Client;
use crate::output::{Format, Table, cell, comma_separated, print_line};
use crate::{Failure, partitions, values};

/// Older brokers do not list a group's state or protocol.
#[derive(Serialize)]
struct Summary {
    name: String,
    state: Option<String>,
    protocol: Option<String>,
}

pub(super) async fn list(client: &Client, format: Format) -> Result<(), Failure> {
    let non_empty = |text: String| (!text.is_empty()).then_some(text);
    let groups = state::list(client).await?.into_iter();
    let summaries = Vec::from_iter(groups.map(|(name, group)| Summary {
        name,
        state: non_empty(group.group_state),
        protocol: non_empty(group.group_type.to_ascii_lowercase()),
    }));
    format.show(&summaries, || {
        let mut table = Table::new(["GROUP", "STATE", "PROTOCOL"]);
        for it in &summaries {
            table.row([it.name.clone(), cell(it.state.as_ref()), cell(it.protocol.as_ref())]);
        }
        table.print();
    });
    Ok(())
}

#[derive(clap::Args)]
pub(super) struct Describe {
    /// [default: all]
    #[arg(value_name = "GROUP", value_parser = values::name)]
    names: Vec<String>,
}

#[derive(Serialize)]
struct Description {
    name: String,
    state: String,
    /// Of the partitions whose lag is known.
    lag: i64,
    partitions: Vec<Progress>,
    members: Vec<Member>,
}

#[derive(Serialize)]
struct Progress {
    topic: String,
    partition: i32,
    offset: Option<i64>,
    end_offset: Option<i64>,
    lag: Option<i64>,
    member_id: Option<String>,
    client_id: Option<String>,
    host: Option<String>,
}

impl Describe {
    pub async fn run(self, client: &Client, format: Format) -> Result<(), Failure> {
        let mut descriptions = Vec::new();
        for name in &self.names {
            let group = Group::read(client, name).await?;
            descriptions.push(describe(client, name.clone(), group).await?);
        }
        if self.names.is_empty() {
            for name in state::list(client).await?.into_keys() {
                if let Some(group) = Group::find(client, &name).await? {
                    descriptions.push(describe(client, name, group).await?);
                }
            }
        }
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

async fn describe(client: &Client, name: String, group: Group) -> Result<Description, Failure> {
    let mut owners = BTreeMap::new();
    for member in &group.members {
        for (topic, indexes) in &member.assignment {
            owners.extend(indexes.iter().map(|&index| (TopicPartition::new(topic, index), member)));
        }
    }
    let all = BTreeSet::from_iter(group.offsets.keys().chain(owners.keys()).cloned());
    let all = Vec::from_iter(all);
    // The ends are read after the offsets, so that a busy group does not seem to be ahead.
    let ends = partitions::known_offsets(client, &all, Position::End).await?;
    let partitions = Vec::from_iter(all.iter().map(|key| {
        let (offset, end_offset) = (group.offsets.get(key).copied(), ends.get(key).copied());
        let owner = owners.get(key);
        Progress {
            topic: key.topic().to_owned(),
            partition: key.partition(),
            offset,
            end_offset,
            lag: end_offset.zip(offset).map(|(end, offset)| end.saturating_sub(offset).max(0)),
            member_id: owner.map(|it| it.member_id.clone()),
            client_id: owner.map(|it| it.client_id.clone()),
            host: owner.map(|it| it.host.clone()),
        }
    }));
    let lag = partitions.iter().filter_map(|it| it.lag).fold(0, i64::saturating_add);
    Ok(Description { name, state: group.state, lag, partitions, members: group.members })
}

fn show(Description { name, state, lag, partitions, members }: &Description) {
    let bound = if partitions.iter().any(|it| it.lag.is_none()) { "at least " } else { "" };
    print_line(format!(
        "Group {name}: {state}, {}, lag {bound}{lag}",
        counted(members.len(), "member")
    ));
    if !partitions.is_empty() {
        let mut table =
            Table::new(["TOPIC", "PARTITION", "OFFSET", "END", "LAG", "CLIENT", "HOST"]);
        for it in partitions {
            table.row([
                it.topic.clone(),
                it.partition.to_string(),
                cell(it.offset),
                cell(it.end_offset),
                cell(it.lag),
                cell(it.client_id.as_ref()),
                cell(it.host.as_ref()),
            ]);
        }
        table.print();
    }
    if !members.is_empty() {
        print_line("");
        let mut table = Table::new(["MEMBER", "INSTANCE", "HOST", "PARTITIONS"]);
        for it in members {
            let topics = it
                .assignment
                .iter()
                .map(|(topic, all)| format!("{topic}:{}", comma_separated(all)));
            table.row([
                it.member_id.clone(),
                cell(it.instance_id.as_ref()),
                it.host.clone(),
                Vec::from_iter(topics).join(" "),
            ]);
        }
        table.print();
    }
}
