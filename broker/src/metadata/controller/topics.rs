//! The rules for creating, growing and deleting topics.

use std::sync::Arc;

use uuid::Uuid;

use super::Controller;
use crate::config::{Level, MAX_PARTITIONS_PER_TOPIC, Properties, TopicConfig};
use crate::metadata::records::{ConfigRecord, PartitionRecord, PartitionsRecord, Record};
use crate::metadata::records::{RemoveTopicRecord, TopicRecord};
use crate::metadata::{OFFSETS_TOPIC, Refusal, Topic};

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
    Assigned(Vec<Vec<i32>>),
}

pub fn check_topic_name(name: &str) -> Result<(), Refusal> {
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
    Err(Refusal::TopicName { name: name.to_owned(), reason })
}

impl Controller {
    /// The topic of this name, created with the defaults if there is none.
    pub fn ensure_topic(&mut self, name: &str) -> Result<Arc<Topic>, Refusal> {
        if let Some(topic) = self.image.topic(name) {
            return Ok(Arc::clone(topic));
        }
        let layout = Layout::Spread { partitions: None, replicas: None };
        self.create_topic(NewTopic { name: name.to_owned(), layout, settings: Vec::new() })
    }

    pub fn create_topic(&mut self, topic: NewTopic) -> Result<Arc<Topic>, Refusal> {
        let NewTopic { name, layout, settings: given } = topic;
        self.check_name_is_free(&name)?;
        let (default_partitions, default_replicas, mut settings) = self.defaults_for(&name);
        for (name, text) in given {
            let value = Level::Topic.checked(&name, &text)?;
            settings.insert(name, value);
        }
        TopicConfig::check(&self.image.layers(Some(&settings)))?;

        let ordinal = self.image.next_ordinal();
        let partitions = match layout {
            Layout::Spread { partitions, replicas } => {
                let count = check_count(partitions.unwrap_or(default_partitions).into())?;
                let replicas =
                    self.check_replication_factor(replicas.unwrap_or(default_replicas))?;
                self.check_room(&name, count)?;
                self.spread(ordinal as usize, count, replicas)
            }
            Layout::Assigned(assignments) => {
                self.check_room(&name, check_count(assignments.len() as i64)?)?;
                self.assigned(assignments[0].len(), assignments)?
            }
        };
        let id = (self.new_topic_id)();
        let settings = ConfigRecord::list(&settings);
        self.emit(Record::Topic(TopicRecord {
            id,
            name,
            ordinal: ordinal.cast_signed(),
            partitions,
            settings,
        }));
        self.topic_with_id(id)
    }

    /// Grows a topic to `total` partitions. `assignments` are for the new ones only.
    pub fn add_partitions(
        &mut self,
        name: &str,
        total: i32,
        assignments: Option<Vec<Vec<i32>>>,
    ) -> Result<(), Refusal> {
        let topic = self.topic_named(name)?;
        let (present, replicas) = (topic.partitions.len(), topic.partitions[0].replicas.len());
        if topic.is_internal() {
            return Err(Refusal::Request(format!(
                "{name} cannot grow, since groups would lose their offsets"
            )));
        }
        if i64::from(total) <= present as i64 {
            return Err(Refusal::Partitions(format!(
                "the topic has {present} partitions, and {total} is not more"
            )));
        }
        let count = check_count(total.into())? - present;
        self.check_room(name, count)?;
        let added = match assignments {
            None => self.spread(topic.ordinal as usize + present, count, replicas),
            Some(assignments) if assignments.len() == count => {
                self.assigned(replicas, assignments)?
            }
            Some(assignments) => {
                let given = assignments.len();
                return Err(Refusal::Assignment(format!(
                    "{count} partitions are to be added, but {given} are assigned"
                )));
            }
        };
        self.emit(Record::Partitions(PartitionsRecord { topic_id: topic.id, added }));
        Ok(())
    }

    pub fn delete_topic(&mut self, topic: &Topic) -> Result<(), Refusal> {
        self.topic_with_id(topic.id)?;
        if !self.image.node().delete_topics {
            return Err(Refusal::DeletionDisabled);
        }
        if topic.is_internal() {
            return Err(Refusal::Request(format!(
                "{} cannot be deleted, since the broker relies on it",
                topic.name
            )));
        }
        self.emit(Record::RemoveTopic(RemoveTopicRecord { id: topic.id }));
        Ok(())
    }

    pub fn topic_named(&self, name: &str) -> Result<Arc<Topic>, Refusal> {
        self.image.topic(name).cloned().ok_or_else(|| Refusal::UnknownTopic(name.to_owned()))
    }

    pub fn topic_with_id(&self, id: Uuid) -> Result<Arc<Topic>, Refusal> {
        self.image.topic_by_id(id).cloned().ok_or(Refusal::UnknownTopicId(id))
    }

    fn check_name_is_free(&self, name: &str) -> Result<(), Refusal> {
        check_topic_name(name)?;
        if self.image.topic(name).is_some() {
            return Err(Refusal::TopicExists(name.to_owned()));
        }
        // The internal topic's name is held even before it exists, so that nothing can keep it from being created.
        let held = (name != OFFSETS_TOPIC && name.replace('.', "_") == OFFSETS_TOPIC)
            .then_some(OFFSETS_TOPIC);
        match self.image.colliding_topic(name).map(|topic| &*topic.name).or(held) {
            Some(other) => Err(Refusal::TopicName {
                name: name.to_owned(),
                reason: format!("it collides with {other}, since '.' and '_' count as the same"),
            }),
            None => Ok(()),
        }
    }

    /// The partitions, replicas and settings of a topic whose creator gives none.
    fn defaults_for(&self, name: &str) -> (i32, i16, Properties) {
        let node = self.image.node();
        if name != OFFSETS_TOPIC {
            return (node.num_partitions, node.default_replication_factor, Properties::new());
        }
        let groups = &node.groups;
        let settings = [
            ("cleanup.policy", "compact".to_owned()),
            ("compression.type", "producer".to_owned()),
            // A group is stored in one batch, and how large it may be is the coordinator's to say.
            ("max.message.bytes", groups.offsets_topic_segment_bytes.to_string()),
            ("segment.bytes", groups.offsets_topic_segment_bytes.to_string()),
        ];
        let replicas = groups
            .offsets_topic_replication_factor
            .min(self.nodes.len().try_into().unwrap_or(i16::MAX));
        (
            groups.offsets_topic_num_partitions,
            replicas,
            settings.map(|(name, value)| (name.to_owned(), value)).into(),
        )
    }

    fn check_replication_factor(&self, wanted: i16) -> Result<usize, Refusal> {
        let nodes = self.nodes.len();
        let replicas =
            usize::try_from(wanted).ok().filter(|replicas| (1..=nodes).contains(replicas));
        replicas.ok_or(Refusal::ReplicationFactor { wanted, nodes })
    }

    fn check_room(&self, name: &str, added: usize) -> Result<(), Refusal> {
        let (wanted, limit) =
            (self.image.partition_count() + added, self.image.node().max_partitions);
        if wanted > limit && name != OFFSETS_TOPIC {
            return Err(Refusal::TooManyPartitions { wanted, limit });
        }
        Ok(())
    }

    fn spread(&self, first_node: usize, count: usize, replicas: usize) -> Vec<PartitionRecord> {
        let nodes_from = |first| {
            (first..first + replicas).map(|turn| self.nodes[turn % self.nodes.len()]).collect()
        };
        (first_node..first_node + count).map(nodes_from).map(new_partition).collect()
    }

    fn assigned(
        &self,
        replicas: usize,
        assignments: Vec<Vec<i32>>,
    ) -> Result<Vec<PartitionRecord>, Refusal> {
        for nodes in &assignments {
            if nodes.is_empty() || nodes.len() != replicas {
                return Err(Refusal::Assignment(
                    "all partitions must have equally many replicas, and at least one".into(),
                ));
            }
            for (index, node) in nodes.iter().enumerate() {
                if !self.nodes.contains(node) {
                    return Err(Refusal::Assignment(format!("the cluster has no node {node}")));
                }
                if nodes[..index].contains(node) {
                    return Err(Refusal::Assignment(format!(
                        "a partition is assigned to node {node} twice"
                    )));
                }
            }
        }
        Ok(assignments.into_iter().map(new_partition).collect())
    }
}

fn check_count(partitions: i64) -> Result<usize, Refusal> {
    if (1..=MAX_PARTITIONS_PER_TOPIC.into()).contains(&partitions) {
        return Ok(partitions as usize);
    }
    Err(Refusal::Partitions(format!(
        "a topic must have from 1 to {MAX_PARTITIONS_PER_TOPIC} partitions, not {partitions}"
    )))
}

fn new_partition(replicas: Vec<i32>) -> PartitionRecord {
    PartitionRecord { leader: replicas[0], leader_epoch: 0, isr: replicas.clone(), replicas }
}
