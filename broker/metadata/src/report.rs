//! Logs changes to the metadata for the operator.

use ringlog_config::is_ignored_on_topic;
use ringlog_datadir::DiskState;
use tracing::{debug, error, info, warn};

use super::records::{ConfigRecord, PartitionRecord, Record};
use super::{Broker, Image, NO_LEADER, OffsetRanges, PartitionState};

/// `record` is one of those that led from `before` to `after`.
pub fn report(record: &Record, before: &Image, after: &Image) {
    let name_of =
        |id| after.topic_by_id(id).or(before.topic_by_id(id)).map_or("", |topic| &topic.name);
    let link_name =
        |id| after.links().get(id).or(before.links().get(id)).map_or("", |link| &link.name);
    match record {
        Record::Topic(topic) => {
            info!("created topic {} with {} partitions", topic.name, topic.partitions.len());
            warn_of_ignored(&topic.name, &topic.settings);
        }
        Record::RemoveTopic(topic) => info!("deleted topic {}", name_of(topic.id)),
        Record::Partitions(grown) => {
            info!("added {} partitions to topic {}", grown.added.len(), name_of(grown.topic_id))
        }
        Record::TopicConfig(topic) => {
            let name = name_of(topic.topic_id);
            info!("topic {name} now has the settings {:?}", listed(&topic.settings));
            warn_of_ignored(name, &topic.settings);
        }
        Record::NodeConfig(node) => {
            info!("the dynamic settings of {:?} are now {:?}", node.scope(), listed(&node.settings))
        }
        Record::Partition(record) => {
            let name = name_of(record.topic_id);
            report_partition(name, record, before.partition(record.key()), after)
        }
        Record::Broker(broker)
            if after.brokers().count() > 1
                && after.broker(broker.id) == Some(broker)
                && has_disk_changed(broker, before) =>
        {
            match broker.disk {
                DiskState::Healthy => info!("the disk of node {} works again", broker.id),
                fault => warn!(
                    "the disk of node {} {fault}, so others take over where they can",
                    broker.id
                ),
            }
        }
        Record::Broker(broker) if after.brokers().count() > 1 => {
            info!("node {} {}", broker.id, describe_change(broker, before.broker(broker.id)))
        }
        Record::Link(link) => info!("link {} from {} is {}", link.name, link.source, link.state),
        Record::RemoveLink(link) => info!("removed link {}", link_name(link.id)),
        Record::User(user) => info!("{user}"),
        Record::ClientQuota(quota) => info!("{quota}"),
        Record::DecoyKey(_) => {}
        Record::Acl(_) | Record::SourceTopics(_) | Record::MergeCheckpoint(_) => {}
        Record::Notices(record) => {
            let name = link_name(record.link_id);
            record.notices.iter().for_each(|notice| warn!("link {name}: {notice}"))
        }
        Record::RemoveBroker(broker) => info!("node {} is no longer in the cluster", broker.id),
        Record::FeatureLevel(record) => {
            info!("every node supports feature level {}, which is now in use", record.level)
        }
        Record::Broker(_) | Record::Cluster(_) | Record::ProducerIds(_) => {}
    }
}

/// Only a partition's running replicas warn of it, or a large cluster would say each thing a hundred times over.
fn report_partition(
    topic: &str,
    record: &PartitionRecord,
    before: Option<&PartitionState>,
    after: &Image,
) {
    let (index, PartitionState { leader, leader_epoch, replicas, isr, .. }) =
        (record.index, &record.state);
    debug!(
        "{topic}-{index}: leader {leader} in epoch {leader_epoch}, {isr:?} of {replicas:?} in sync"
    );
    let own_id = after.node().node_id;
    let Some(before) = before.filter(|_| replicas.contains(&own_id) && after.is_active(own_id))
    else {
        return;
    };
    let new_losses = record.state.lost_offsets().filter(|lost| !before.has_lost(lost));
    if new_losses.clone().next().is_some() {
        error!(
            "{topic}-{index} has lost {}, which no replica has; `ringlog cluster acknowledge` clears this from the status",
            OffsetRanges(new_losses)
        );
    }
    let had_no_eligible_replica = before.leader == NO_LEADER && !before.eligible.contains(leader);
    if *leader == NO_LEADER && before.leader != NO_LEADER {
        warn!("{topic}-{index} has no leader; `ringlog cluster status` tells what it waits for");
    } else if *leader == own_id && had_no_eligible_replica && replicas.len() > 1 {
        warn!("{topic}-{index} is led from this node, whose log is the longest to be had");
    }
}

fn has_disk_changed(broker: &Broker, before: &Image) -> bool {
    before.broker(broker.id).is_some_and(|was| was.epoch == broker.epoch && was.disk != broker.disk)
}

fn describe_change(broker: &Broker, before: Option<&Broker>) -> &'static str {
    match (broker.fenced, broker.shutting_down) {
        (false, false) => "is up",
        (false, true) => "is handing its partitions over",
        (true, true) => "has stopped",
        (true, false) => match before {
            None => "has joined the cluster",
            Some(before) if before.directory != broker.directory => "is back, with a new journal",
            Some(before) if before.epoch != broker.epoch => "has restarted",
            Some(_) => "has fallen silent, and is fenced",
        },
    }
}

fn warn_of_ignored(topic: &str, settings: &[ConfigRecord]) {
    for setting in settings.iter().filter(|setting| is_ignored_on_topic(&setting.name)) {
        warn!("the setting {} of topic {topic} has no effect in Ringlog", setting.name);
    }
}

fn listed(settings: &[ConfigRecord]) -> Vec<String> {
    settings.iter().map(|ConfigRecord { name, value }| format!("{name}={value}")).collect()
}
