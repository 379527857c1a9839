//! The rules for creating, growing and deleting topics.

use std::sync::Arc;

use ringlog_config::{ConfigLevel, DEFAULT_MIN_ISR, MAX_PARTITIONS_PER_TOPIC, TopicConfig};
use ringlog_metadata::records::{
    ConfigRecord, PartitionsRecord, Record, RemoveTopicRecord, TopicRecord,
};
use ringlog_metadata::{INTERNAL_TOPICS, PartitionKey, PartitionState, Topic, id};
use ringlog_protocol::NodeId;
use uuid::Uuid;

use super::Controller;
use super::defaults::Defaults;
use super::placement::ReplicaPlacer;
use crate::ControllerError;

/// Kafka's limit, which leaves room for the partition's number in a file name.
const MAX_TOPIC_NAME_BYTES: usize = 249;

#[derive(Debug, Clone)]
pub struct NewTopic {
    pub name: String,
    pub layout: Layout,
    pub settings: Vec<(String, String)>,
}

#[derive(Debug, Clone)]
pub enum Layout {
    /// The controller picks the nodes. `None` takes the broker's default.
    Spread { partitions: Option<i32>, replicas: Option<i16> },
    /// The nodes of each partition, its leader first.
    Assigned(Vec<Vec<NodeId>>),
}

pub fn check_topic_name(name: &str) -> Result<(), ControllerError> {
    let reason = match name {
        "" => "it is empty".to_owned(),
        "." | ".." | "__cluster_metadata" => "it is reserved".to_owned(),
        _ if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte)) => {
            "it may have only ASCII letters, digits, '.', '_' and '-'".to_owned()
        }
        _ if name.len() > MAX_TOPIC_NAME_BYTES => {
            format!("it is longer than {MAX_TOPIC_NAME_BYTES} characters")
        }
        _ => return Ok(()),
    };
    Err(ControllerError::TopicName { name: name.to_owned(), reason })
}

impl Controller {
    /// The topic of this name, created with the defaults if there is none.
    pub fn ensure_topic(&mut self, name: &str) -> Result<Arc<Topic>, ControllerError> {
        if let Some(topic) = self.image.topic(name) {
            return Ok(Arc::clone(topic));
        }
        let layout = Layout::Spread { partitions: None, replicas: None };
        self.create_topic(NewTopic { name: name.to_owned(), layout, settings: Vec::new() })
    }

    pub fn create_topic(&mut self, topic: NewTopic) -> Result<Arc<Topic>, ControllerError> {
        let NewTopic { name, layout, settings: given } = topic;
        self.check_name_is_free(&name)?;
        let Defaults {
            partitions: default_partitions,
            replicas: default_replicas,
            wanted_replicas,
            mut settings,
        } = self.defaults_for(&name);
        let takes_default = matches!(layout, Layout::Spread { replicas: None, .. });
        let wanted_replicas = if takes_default { wanted_replicas } else { 0 };
        for (name, text) in given {
            let value = ConfigLevel::Topic.checked(&name, &text)?;
            self.check_setting_is_agreed(&name)?;
            settings.insert(name, value);
        }
        TopicConfig::check(&self.image.layers(Some(&settings)))?;

        let ordinal = self.image.next_ordinal();
        let assignments = match layout {
            Layout::Spread { partitions, replicas } => {
                let count = check_count(partitions.unwrap_or(default_partitions).into())?;
                let replicas = replicas.unwrap_or(default_replicas);
                self.check_partition_limit(&name, count)?;
                self.spread(count, replicas)?
            }
            Layout::Assigned(assignments) => {
                self.check_partition_limit(&name, check_count(assignments.len() as i64)?)?;
                self.assigned(assignments[0].len(), assignments)?
            }
        };
        let min_isr = self.image.min_isr_with(&settings, DEFAULT_MIN_ISR);
        let partitions = self.new_partitions(assignments, min_isr, wanted_replicas)?;
        let id = id::new_id(&mut self.random);
        let settings = ConfigRecord::list(&settings);
        self.emit(Record::Topic(TopicRecord {
            id,
            name,
            ordinal: ordinal.cast_signed(),
            partitions,
            settings,
            default_min_isr: DEFAULT_MIN_ISR,
        }));
        self.topic_with_id(id)
    }

    /// Grows a topic to `total` partitions. `assignments` are for the new ones only.
    pub fn add_partitions(
        &mut self,
        name: &str,
        total: i32,
        assignments: Option<Vec<Vec<NodeId>>>,
    ) -> Result<(), ControllerError> {
        let topic = self.topic_named(name)?;
        if topic.is_read_only() {
            return Err(ControllerError::Request(format!(
                "{name} is mirrored, and grows with its source"
            )));
        }
        self.grow(&topic, total, assignments)
    }

    pub(super) fn grow(
        &mut self,
        topic: &Topic,
        total: i32,
        assignments: Option<Vec<Vec<NodeId>>>,
    ) -> Result<(), ControllerError> {
        let name = &*topic.name;
        let (present, replicas) = (topic.partitions.len(), topic.partitions[0].target().len());
        if topic.is_internal() {
            return Err(ControllerError::Request(format!(
                "{name} cannot grow, since groups would lose their offsets"
            )));
        }
        if i64::from(total) <= present as i64 {
            return Err(ControllerError::Partitions(format!(
                "the topic has {present} partitions, and {total} is not more"
            )));
        }
        let count = check_count(total.into())? - present;
        self.check_partition_limit(name, count)?;
        let assignments = match assignments {
            None => self.spread(count, replicas as i16)?,
            Some(assignments) if assignments.len() == count => {
                self.assigned(replicas, assignments)?
            }
            Some(assignments) => {
                let given = assignments.len();
                return Err(ControllerError::Assignment(format!(
                    "{count} partitions are to be added, but {given} are assigned"
                )));
            }
        };
        let added = self.new_partitions(
            assignments,
            self.image.min_isr(topic),
            topic.partitions[0].wanted_replicas,
        )?;
        self.emit(Record::Partitions(PartitionsRecord { topic_id: topic.id, added }));
        Ok(())
    }

    pub fn delete_topic(&mut self, topic: &Topic) -> Result<(), ControllerError> {
        self.topic_with_id(topic.id)?;
        if !self.image.node().delete_topics {
            return Err(ControllerError::DeletionDisabled);
        }
        if topic.is_internal() {
            return Err(ControllerError::Request(format!(
                "{} cannot be deleted, since the broker relies on it",
                topic.name
            )));
        }
        self.emit(Record::RemoveTopic(RemoveTopicRecord { id: topic.id }));
        Ok(())
    }

    pub fn topic_named(&self, name: &str) -> Result<Arc<Topic>, ControllerError> {
        self.image
            .topic(name)
            .cloned()
            .ok_or_else(|| ControllerError::UnknownTopic(name.to_owned()))
    }

    pub fn topic_with_id(&self, id: Uuid) -> Result<Arc<Topic>, ControllerError> {
        self.image.topic_by_id(id).cloned().ok_or(ControllerError::UnknownTopicId(id))
    }

    pub fn partition(&self, key: PartitionKey) -> Result<&PartitionState, ControllerError> {
        let topic = self
            .image
            .topic_by_id(key.topic_id)
            .ok_or(ControllerError::UnknownTopicId(key.topic_id))?;
        topic.partition(key.index).ok_or(ControllerError::UnknownPartition(key.index))
    }

    fn check_name_is_free(&self, name: &str) -> Result<(), ControllerError> {
        check_topic_name(name)?;
        if self.image.topic(name).is_some() {
            return Err(ControllerError::TopicExists(name.to_owned()));
        }
        // An internal topic's name is held even before it exists, so that nothing can keep it from being created.
        let held = INTERNAL_TOPICS
            .into_iter()
            .find(|&held| name != held && name.replace('.', "_") == held);
        match self.image.colliding_topic(name).map(|topic| &*topic.name).or(held) {
            Some(other) => Err(ControllerError::TopicName {
                name: name.to_owned(),
                reason: format!("it collides with {other}, since '.' and '_' count as the same"),
            }),
            None => Ok(()),
        }
    }

    fn check_partition_limit(&self, name: &str, added: usize) -> Result<(), ControllerError> {
        let (wanted, limit) =
            (self.image.partition_count() + added, self.image.node().max_partitions);
        if wanted > limit && !INTERNAL_TOPICS.contains(&name) {
            return Err(ControllerError::TooManyPartitions { wanted, limit });
        }
        Ok(())
    }

    fn spread(&self, count: usize, wanted: i16) -> Result<Vec<Vec<NodeId>>, ControllerError> {
        let nodes = self.image.brokers().count();
        let replicas = usize::try_from(wanted)
            .ok()
            .filter(|replicas| (1..=self.expected_brokers()).contains(replicas));
        let replicas = replicas.ok_or(ControllerError::ReplicationFactor { wanted, nodes })?;
        if replicas > nodes {
            return Err(ControllerError::Forming { present: nodes, wanted: replicas });
        }
        let mut placer = ReplicaPlacer::new(self.image.brokers(), self.image.partition_count())
            .ok_or(ControllerError::NoLiveBroker)?;
        Ok((0..count).map(|_| placer.place(replicas)).collect())
    }

    fn assigned(
        &self,
        replicas: usize,
        assignments: Vec<Vec<NodeId>>,
    ) -> Result<Vec<Vec<NodeId>>, ControllerError> {
        if assignments.iter().any(|nodes| nodes.len() != replicas) {
            return Err(ControllerError::Assignment(
                "all partitions must have equally many replicas".into(),
            ));
        }
        assignments.iter().try_for_each(|nodes| self.check_assignment(nodes))?;
        Ok(assignments)
    }

    pub(super) fn check_assignment(&self, nodes: &[NodeId]) -> Result<(), ControllerError> {
        if nodes.is_empty() {
            return Err(ControllerError::Assignment(
                "a partition must have at least one replica".into(),
            ));
        }
        for (index, node) in nodes.iter().enumerate() {
            if self.image.broker(*node).is_none() {
                return Err(ControllerError::Assignment(format!("the cluster has no node {node}")));
            }
            if nodes[..index].contains(node) {
                return Err(ControllerError::Assignment(format!(
                    "a partition is assigned to node {node} twice"
                )));
            }
        }
        Ok(())
    }

    fn new_partitions(
        &self,
        assignments: Vec<Vec<NodeId>>,
        min_isr: i32,
        wanted_replicas: i16,
    ) -> Result<Vec<PartitionState>, ControllerError> {
        let new = |replicas: Vec<NodeId>| {
            let isr: Vec<_> =
                replicas.iter().copied().filter(|&id| self.image.is_active(id)).collect();
            let &leader = isr.first().ok_or_else(|| {
                ControllerError::Assignment(format!("none of the nodes {replicas:?} is running"))
            })?;
            let mut partition = PartitionState {
                leader,
                replicas,
                isr,
                wanted_replicas,
                ..PartitionState::default()
            };
            partition.set_min_isr(min_isr);
            // Nothing is committed until enough replicas are in sync, so the absent ones are eligible.
            if partition.isr.len() < partition.min_isr as usize {
                partition.eligible = partition.replicas.clone();
                partition.eligible.retain(|id| !partition.isr.contains(id));
            }
            Ok(partition)
        };
        assignments.into_iter().map(new).collect()
    }
}

fn check_count(partitions: i64) -> Result<usize, ControllerError> {
    if (1..=MAX_PARTITIONS_PER_TOPIC.into()).contains(&partitions) {
        return Ok(partitions as usize);
    }
    Err(ControllerError::Partitions(format!(
        "a topic must have from 1 to {MAX_PARTITIONS_PER_TOPIC} partitions, not {partitions}"
    )))
}
