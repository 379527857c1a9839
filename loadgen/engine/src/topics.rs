//! The topics and groups of one run. Only what this run created is ever removed.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ringlog_client::{ErrorCode, NewTopic, Position, TopicPartition};

use super::target::Target;
use crate::check::LogBounds;
use crate::interrupt;
use crate::records::RunId;
use ringlog_loadgen_model::console;
use ringlog_loadgen_model::workload::Workload;

/// How long a broker gets for each thing that is created or removed.
const CREATE_TIMEOUT: Duration = Duration::from_secs(60);
const REMOVE_TIMEOUT: Duration = Duration::from_secs(10);

pub fn group_id(run: RunId, group: usize, topic: usize) -> String {
    format!("ringlog-loadgen-{:08x}-{topic}-group-{group}", run.0)
}

pub fn transactional_id(run: RunId, producer: u32, topic: usize) -> String {
    format!("ringlog-loadgen-{:08x}-{topic}-producer-{producer}", run.0)
}

pub struct Topics<'a> {
    target: &'a Target,
    pub run: RunId,
    pub names: Vec<String>,
    partitions: u32,
    groups: usize,
    created: Vec<String>,
}

impl<'a> Topics<'a> {
    pub fn new(target: &'a Target, run: RunId) -> Self {
        Self { target, run, names: Vec::new(), partitions: 0, groups: 0, created: Vec::new() }
    }

    /// Creates the workload's topics. If it names one that exists, it takes on that topic's shape.
    pub async fn create(&mut self, workload: &mut Workload) -> Result<()> {
        let nodes = self.target.broker.nodes;
        ensure!(
            workload.replication_factor as usize <= nodes,
            "replication-factor is {}, but the cluster has {nodes} broker{}",
            workload.replication_factor,
            if nodes == 1 { "" } else { "s" }
        );
        for index in 0..workload.topics {
            let name = workload
                .topic
                .clone()
                .unwrap_or_else(|| format!("ringlog-loadgen-{:08x}-{index}", self.run.0));
            let creating =
                ringlog_runtime::timeout(CREATE_TIMEOUT, self.create_one(&name, workload)).await;
            creating.with_context(|| format!("cannot create the topic {name}"))??;
            self.names.push(name);
            ensure!(!interrupt::is_requested(), interrupt::Interrupted);
        }
        (self.partitions, self.groups) = (workload.partitions, workload.groups as usize);
        Ok(())
    }

    async fn create_one(&mut self, name: &str, workload: &mut Workload) -> Result<()> {
        let admin = &self.target.admin;
        let mut topic = NewTopic::new(name, workload.partitions as i32)
            .replication_factor(workload.replication_factor as i16);
        for (key, value) in &self.target.topic_configs(workload) {
            topic = topic.config(key, value);
        }
        match admin.create_topic(&topic).await {
            Ok(_) => self.created.push(name.to_owned()),
            Err(error)
                if error.code() == Some(ErrorCode::TOPIC_ALREADY_EXISTS)
                    && workload.topic.is_some() =>
            {
                let partitions = admin.describe_topic(name).await?.partitions;
                workload.partitions = partitions.len() as u32;
                workload.replication_factor =
                    partitions.first().context("it has no partitions")?.replicas.len() as u32;
                workload.topic_configs.clear();
                console::eprint_line(&format!(
                    "Using the topic {name} as it is, with {} partitions.",
                    partitions.len()
                ));
            }
            Err(error) => bail!(error),
        }
        Ok(())
    }

    /// The offsets that each partition holds now, by topic and then partition.
    pub async fn bounds(&self) -> Result<Vec<LogBounds>> {
        let of_topic = |name| {
            (0..self.partitions as i32).map(move |partition| TopicPartition::new(name, partition))
        };
        let partitions: Vec<_> = self.names.iter().map(String::as_str).flat_map(of_topic).collect();
        let starts = self.target.admin.list_offsets(&partitions, Position::Beginning).await?;
        let ends = self.target.admin.list_offsets(&partitions, Position::End).await?;
        let bounds = |partition| {
            Some(LogBounds {
                start_offset: *starts.get(partition)?,
                end_offset: *ends.get(partition)?,
            })
        };
        partitions
            .iter()
            .map(bounds)
            .collect::<Option<_>>()
            .context("the broker left out a partition")
    }

    /// Whatever cannot be removed is named, and does not cost the run its result.
    pub async fn remove(self) {
        let admin = &self.target.admin;
        if self.target.keeps_topics {
            return self
                .created
                .iter()
                .for_each(|name| console::eprint_line(&format!("Kept the topic {name}.")));
        }
        for (group, topic) in (0..self.groups)
            .flat_map(|group| (0..self.names.len()).map(move |topic| (group, topic)))
        {
            // A group that stays behind is empty, and expires by itself.
            if ringlog_runtime::timeout(
                REMOVE_TIMEOUT,
                admin.delete_group(&group_id(self.run, group, topic)),
            )
            .await
            .is_err()
            {
                break;
            }
        }
        for (index, name) in self.created.iter().enumerate() {
            let removing = ringlog_runtime::timeout(REMOVE_TIMEOUT, admin.delete_topic(name)).await;
            if let Err(error) =
                removing.map_err(anyhow::Error::from).and_then(|removed| Ok(removed?))
            {
                return console::eprint_line(&format!(
                    "Could not remove {}: {error}.",
                    self.created[index..].join(", ")
                ));
            }
        }
    }
}
