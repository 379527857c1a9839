//! `ringlog group delete`: whole groups, or their offsets in some topics.

use std::collections::BTreeSet;

use ringlog_client::TopicPartition;
use ringlog_format::units::counted;
use ringlog_protocol::messages::offset_delete::{
    OffsetDeleteRequest, OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use serde_json::json;

use super::state::Group;
use crate::client::Client;
use crate::errors::check;
use crate::output::{Confirmation, Format, print_line};
use crate::{Failure, values};

#[derive(clap::Args)]
pub(super) struct Delete {
    #[arg(value_name = "GROUP", required = true, value_parser = values::name)]
    names: Vec<String>,
    /// Keep the group, and delete only its offsets in this topic; may be repeated
    #[arg(long = "topic", short, value_name = "TOPIC", value_parser = values::name)]
    topics: Vec<String>,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Delete {
    pub async fn run(self, client: &Client, format: Format) -> Result<(), Failure> {
        let names = BTreeSet::from_iter(&self.names);
        let mut to_delete = Vec::new();
        for &name in &names {
            let partitions = self.partitions(name, Group::read(client, name).await?)?;
            to_delete.push((name, self.describe(name, &partitions), partitions));
        }
        let lines = to_delete.iter().map(|(_, description, _)| format!("  {description}"));
        self.confirmation
            .confirm(["This deletes, for good:".to_owned()].into_iter().chain(lines))?;
        for (name, description, partitions) in &to_delete {
            match self.topics.is_empty() {
                true => client.admin.delete_group(name).await?,
                false => delete_offsets(client, name, partitions).await?,
            }
            if !format.json {
                print_line(format!("Deleted {description}."));
            }
        }
        let topics = (!self.topics.is_empty()).then_some(&self.topics);
        format.show(&json!({"deleted": names, "only_topics": topics}), || ());
        Ok(())
    }

    /// Those in which the group is to lose its offset.
    fn partitions(&self, name: &str, group: Group) -> Result<Vec<TopicPartition>, Failure> {
        if self.topics.is_empty() {
            group.check_idle(&format!("delete group {name:?}"))?;
        }
        let is_read = |topic: &&String| group.offsets.keys().any(|key| key.topic() == *topic);
        if let Some(topic) = self.topics.iter().find(|topic| !is_read(topic)) {
            return Err(format!("group {name:?} has no offsets in topic {topic:?}").into());
        }
        let is_chosen = |key: &TopicPartition| {
            self.topics.is_empty() || self.topics.iter().any(|topic| topic == key.topic())
        };
        Ok(group.offsets.into_keys().filter(is_chosen).collect())
    }

    fn describe(&self, name: &str, partitions: &[TopicPartition]) -> String {
        let topics = Vec::from_iter(by_topic(partitions).map(|it| it[0].topic())).join(", ");
        let place = format!("{} of {topics}", counted(partitions.len(), "partition"));
        match (self.topics.is_empty(), partitions.is_empty()) {
            (true, true) => format!("group {name}, which has no offsets"),
            (true, false) => format!("group {name}, with its offsets in {place}"),
            (false, _) => format!("the offsets of group {name} in {place}"),
        }
    }
}

fn by_topic(partitions: &[TopicPartition]) -> impl Iterator<Item = &[TopicPartition]> {
    partitions.chunk_by(|first, second| first.topic() == second.topic())
}

async fn delete_offsets(
    client: &Client,
    name: &str,
    partitions: &[TopicPartition],
) -> Result<(), Failure> {
    let partition =
        |it: &TopicPartition| OffsetDeleteRequestPartition { partition_index: it.partition() };
    let topics = by_topic(partitions).map(|of_topic| OffsetDeleteRequestTopic {
        name: of_topic[0].topic().to_owned(),
        partitions: of_topic.iter().map(partition).collect(),
    });
    let request = OffsetDeleteRequest { group_id: name.to_owned(), topics: topics.collect() };
    let response = client.admin.send_to_coordinator(name, &request).await?;
    let action = format!("delete the offsets of group {name:?}");
    check(response.error_code, None, &action)?;
    (response.topics.iter().flat_map(|topic| &topic.partitions))
        .try_for_each(|it| check(it.error_code, None, &action))
}
