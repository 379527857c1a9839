//! A group as the admin APIs show it.

use ringlog_config::GroupConfig;
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::consumer_protocol::PROTOCOL_TYPE;
use ringlog_protocol::messages::list_groups::ListedGroup;
use ringlog_protocol::messages::{consumer_group_describe as consumer, describe_groups as classic};

use super::state::{Group, Membership};
use super::topics::{TopicIdPartition, Topics, by_topic};

impl Group {
    pub fn listing(&self, group_id: &str) -> ListedGroup {
        let (group_type, protocol_type, state) = match &self.membership {
            Membership::Classic(group) => ("classic", &*group.protocol_type, group.state_name()),
            Membership::Consumer(group) => ("consumer", PROTOCOL_TYPE, group.state_name()),
        };
        ListedGroup {
            group_id: group_id.to_owned(),
            protocol_type: protocol_type.to_owned(),
            group_state: state.to_owned(),
            group_type: group_type.to_owned(),
        }
    }

    pub fn describe_classic(&self, group_id: String) -> classic::DescribedGroup {
        let group = match &self.membership {
            Membership::Classic(group) if !self.is_vacant() => group,
            _ => {
                return classic::DescribedGroup {
                    error_code: ErrorCode::GROUP_ID_NOT_FOUND,
                    error_message: Some(self.not_found(&group_id, "classic")),
                    group_id,
                    group_state: "Dead".to_owned(),
                    ..Default::default()
                };
            }
        };
        // During a rebalance the protocol and the assignment are about to change, and are not shown.
        let protocol = group.protocol.as_deref().filter(|_| group.is_stable());
        let members =
            group.members.iter().map(|(member_id, member)| classic::DescribedGroupMember {
                member_id: member_id.clone(),
                group_instance_id: member.instance_id.clone(),
                client_id: member.client_id.clone(),
                client_host: member.client_host.clone(),
                member_metadata: protocol
                    .map(|_| member.metadata(protocol).clone())
                    .unwrap_or_default(),
                member_assignment: protocol.map(|_| member.assignment.clone()).unwrap_or_default(),
            });
        classic::DescribedGroup {
            group_id,
            group_state: group.state_name().to_owned(),
            protocol_type: group.protocol_type.clone(),
            protocol_data: protocol.unwrap_or_default().to_owned(),
            members: members.collect(),
            ..Default::default()
        }
    }

    pub fn describe_consumer(
        &self,
        group_id: String,
        config: &GroupConfig,
        topics: &dyn Topics,
    ) -> consumer::DescribedGroup {
        let Membership::Consumer(group) = &self.membership else {
            return consumer::DescribedGroup {
                error_code: ErrorCode::GROUP_ID_NOT_FOUND,
                error_message: Some(self.not_found(&group_id, "consumer")),
                group_id,
                ..Default::default()
            };
        };
        let members = group.members().iter().map(|(member_id, member)| consumer::Member {
            member_id: member_id.clone(),
            instance_id: member.profile.instance_id.clone(),
            rack_id: member.profile.rack_id.clone(),
            member_epoch: member.progress.epoch.0,
            client_id: member.profile.client_id.clone(),
            client_host: member.profile.client_host.clone(),
            subscribed_topic_names: member.subscription.topic_names.clone(),
            subscribed_topic_regex: member.subscription.pattern.clone(),
            assignment: assignment(topics, member.progress.assigned.keys()),
            target_assignment: assignment(topics, &member.target),
            member_type: i8::from(!member.is_classic()),
        });
        consumer::DescribedGroup {
            group_id,
            group_state: group.state_name().to_owned(),
            group_epoch: group.epoch.0,
            assignment_epoch: group.target_epoch.0,
            assignor_name: group.assignor_name(config).to_owned(),
            members: members.collect(),
            ..Default::default()
        }
    }

    /// Kafka's tools tell the two cases apart by these words.
    pub fn not_found(&self, group_id: &str, wanted_type: &str) -> String {
        if self.is_vacant() {
            format!("Group {group_id} not found.")
        } else {
            format!("Group {group_id} is not a {wanted_type} group.")
        }
    }
}

fn assignment<'a>(
    topics: &dyn Topics,
    partitions: impl IntoIterator<Item = &'a TopicIdPartition>,
) -> consumer::Assignment {
    let named = by_topic(partitions).filter_map(|(topic_id, partitions)| {
        let topic_name = topics.by_id(topic_id)?.name.to_owned();
        Some(consumer::TopicPartitions { topic_id, topic_name, partitions })
    });
    consumer::Assignment { topic_partitions: named.collect() }
}
