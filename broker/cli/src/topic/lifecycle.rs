//! `ringlog topic create` and `delete`.

use std::collections::BTreeSet;
use std::slice;

use ringlog_client::Position;
use ringlog_client::unstable::TopicChange;
use ringlog_format::units::counted;
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::create_topics::{
    CreatableTopic, CreatableTopicConfig, CreateTopicsRequest,
};
use ringlog_protocol::messages::delete_topics::DeleteTopicsRequest;
use serde_json::json;

use super::CONTROLLER_TIMEOUT_MS;
use crate::client::Client;
use crate::errors::check;
use crate::output::{Confirmation, Format, print_line};
use crate::waiting::Poller;
use crate::{Failure, partitions, values};

/// In place of a count: whatever the broker's settings say.
const BROKER_DEFAULT: i16 = -1;

#[derive(clap::Args)]
pub(super) struct Create {
    #[arg(value_name = "TOPIC", required = true, value_parser = values::name)]
    names: Vec<String>,
    /// How many partitions [default: the broker's num.partitions]
    #[arg(long, short, value_name = "COUNT", value_parser = clap::value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// How many replicas of each [default: the broker's default.replication.factor]
    #[arg(long, short, value_name = "COUNT", value_parser = clap::value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,
    /// A setting of its own, such as retention.ms=86400000; may be repeated
    #[arg(long = "config", short = 'c', value_name = "KEY=VALUE", value_parser = values::setting)]
    settings: Vec<(String, String)>,
    /// Leave a topic that exists as it is, instead of failing
    #[arg(long)]
    if_not_exists: bool,
}

impl Create {
    pub async fn run(self, client: &Client, format: Format) -> Result<(), Failure> {
        let mut results = Vec::new();
        for name in &self.names {
            let created = self.create(client, name).await?;
            let count = await_partitions(client, name, usize::from(created)).await?;
            if !format.json {
                print_line(match created {
                    true => format!("Created topic {name} with {}.", counted(count, "partition")),
                    false => format!("Topic {name} exists already."),
                });
            }
            results.push(json!({"name": name, "created": created, "partitions": count}));
        }
        format.show(&results, || ());
        Ok(())
    }

    /// Says whether the topic is new.
    async fn create(&self, client: &Client, name: &str) -> Result<bool, Failure> {
        let configs = self.settings.iter().cloned();
        let topic = CreatableTopic {
            name: name.to_owned(),
            num_partitions: self.partitions.unwrap_or(BROKER_DEFAULT.into()),
            replication_factor: self.replication_factor.unwrap_or(BROKER_DEFAULT),
            assignments: Vec::new(),
            configs: configs
                .map(|(name, value)| CreatableTopicConfig { name, value: Some(value) })
                .collect(),
        };
        let request = CreateTopicsRequest {
            topics: vec![topic],
            timeout_ms: CONTROLLER_TIMEOUT_MS,
            validate_only: false,
        };
        let result = client
            .send(&request)
            .await?
            .topics
            .pop()
            .ok_or("the broker's answer names no topic")?;
        if result.error_code == ErrorCode::TOPIC_ALREADY_EXISTS && self.if_not_exists {
            return Ok(false);
        }
        let action = format!("create topic {name:?}");
        check(result.error_code, result.error_message.as_deref(), &action).map_err(|failure| {
            let was_left_to_broker = match result.error_code {
                ErrorCode::INVALID_PARTITIONS => self.partitions.is_none(),
                ErrorCode::INVALID_REPLICATION_FACTOR => self.replication_factor.is_none(),
                _ => false,
            };
            match was_left_to_broker {
                true => format!("{failure}\nGive --partitions and --replication-factor.").into(),
                false => failure,
            }
        })?;
        Ok(true)
    }
}

/// Waits until every broker shows the topic with at least `least` partitions, so that the next command of a script
/// finds them. Returns their number.
pub(super) async fn await_partitions(
    client: &Client,
    name: &String,
    least: usize,
) -> Result<usize, Failure> {
    let mut poller = Poller::new();
    loop {
        let topic = client.metadata(Some(slice::from_ref(name))).await?.topics.pop();
        let (code, count) =
            topic.map_or((ErrorCode::NONE, 0), |it| (it.error_code, it.partitions.len()));
        // A user who may create a topic need not be allowed to look at it.
        if count >= least || code == ErrorCode::TOPIC_AUTHORIZATION_FAILED {
            client.admin.await_brokers(name, TopicChange::Grown { partitions: count }).await;
            return Ok(count.max(least));
        }
        let failure = format!("the change to topic {name:?} was accepted, but does not show yet");
        poller.wait(failure.into()).await?;
    }
}

#[derive(clap::Args)]
pub(super) struct Delete {
    #[arg(value_name = "TOPIC", required = true, value_parser = values::name)]
    names: Vec<String>,
    /// Pass over a topic that does not exist, instead of failing
    #[arg(long)]
    if_exists: bool,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Delete {
    pub async fn run(self, client: &Client, format: Format) -> Result<(), Failure> {
        let mut names = BTreeSet::from_iter(self.names);
        if self.if_exists {
            for topic in client.metadata(Some(&Vec::from_iter(names.clone()))).await?.topics {
                if topic.error_code == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION {
                    names.remove(&topic.name.unwrap_or_default());
                }
            }
        }
        let names = Vec::from_iter(names);
        if !names.is_empty() {
            self.confirmation.confirm(plan(client, &names).await?)?;
        }
        for name in &names {
            let request = DeleteTopicsRequest {
                topic_names: vec![name.clone()],
                timeout_ms: CONTROLLER_TIMEOUT_MS,
                ..Default::default()
            };
            client.call(&request, &format!("delete topic {name:?}")).await?;
            if !format.json {
                print_line(format!("Deleted topic {name}."));
            }
        }
        format.show(&json!({"deleted": names}), || ());
        Ok(())
    }
}

async fn plan(client: &Client, names: &[String]) -> Result<Vec<String>, Failure> {
    let mut plan = vec!["This deletes, for good:".to_owned()];
    for (name, topic) in partitions::topics(client, Some(names)).await? {
        let all = partitions::choose(&name, &topic, &[])?;
        let starts = partitions::known_offsets(client, &all, Position::Beginning).await?;
        let ends = partitions::known_offsets(client, &all, Position::End).await?;
        // Compaction and the markers of transactions make records fewer than offsets.
        let spans = all.iter().map(|it| ends.get(it)?.checked_sub(*starts.get(it)?));
        let records = match spans.map(|span| usize::try_from(span?).ok()).sum() {
            Some(0) => "no records".to_owned(),
            Some(count) => format!("up to {}", counted(count, "record")),
            None => "an unknown number of records".to_owned(),
        };
        plan.push(format!(
            "  topic {name}, with {} and {records}",
            counted(all.len(), "partition")
        ));
    }
    Ok(plan)
}
