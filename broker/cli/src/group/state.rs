//! What the coordinators know: which groups there are, and each one's members and offsets, under either protocol.

use std::collections::BTreeMap;

use ringlog_format::units::counted;
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::consumer_group_describe::ConsumerGroupDescribeRequest;
use ringlog_protocol::messages::consumer_protocol::{self, ConsumerProtocolAssignment};
use ringlog_protocol::messages::describe_groups::{DescribeGroupsRequest, DescribedGroup};
use ringlog_protocol::messages::list_groups::{ListGroupsRequest, ListedGroup};
use serde::Serialize;

use crate::Failure;
use crate::client::Client;
use crate::errors::{broker_error, check, check_response};
use crate::partitions::Offsets;

/// What older brokers call a group that they have never heard of.
const DEAD: &str = "Dead";

pub(super) struct Group {
    pub(super) state: String,
    pub(super) members: Vec<Member>,
    pub(super) offsets: Offsets,
}

#[derive(Serialize)]
pub(super) struct Member {
    pub(super) member_id: String,
    pub(super) instance_id: Option<String>,
    pub(super) client_id: String,
    pub(super) host: String,
    /// The numbers of its partitions, by topic.
    pub(super) assignment: BTreeMap<String, Vec<i32>>,
}

impl Group {
    pub(super) async fn read(client: &Client, id: &str) -> Result<Self, Failure> {
        let missing =
            || broker_error(ErrorCode::GROUP_ID_NOT_FOUND, None, &format!("find group {id:?}"));
        Self::find(client, id).await?.ok_or_else(missing)
    }

    pub(super) async fn find(client: &Client, id: &str) -> Result<Option<Self>, Failure> {
        let described = match describe_classic(client, id).await? {
            None if client.offers::<ConsumerGroupDescribeRequest>() => describe(client, id).await?,
            described => described,
        };
        let Some((state, mut members)) = described else { return Ok(None) };
        members.sort_by(|first, second| first.member_id.cmp(&second.member_id));
        Ok(Some(Self { state, members, offsets: client.admin.committed_offsets(id).await? }))
    }

    /// Members would commit over whatever is done to the group's offsets.
    pub(super) fn check_idle(&self, action: &str) -> Result<(), Failure> {
        let reason = format!("it has {}", counted(self.members.len(), "member"));
        match self.members.is_empty() {
            true => Ok(()),
            false => Err(broker_error(ErrorCode::NON_EMPTY_GROUP, Some(&reason), action)),
        }
    }
}

/// Each broker knows only the groups that it coordinates.
pub(super) async fn list(client: &Client) -> Result<BTreeMap<String, ListedGroup>, Failure> {
    let mut groups = BTreeMap::new();
    for (_, address) in client.brokers().await? {
        let response = client.admin.send_to_broker(&address, &ListGroupsRequest::default()).await?;
        let response = check_response(response, &format!("list the groups of {address}"))?;
        groups.extend(response.groups.into_iter().map(|group| (group.group_id.clone(), group)));
    }
    Ok(groups)
}

/// A group's state and members, if it exists.
type Described = Option<(String, Vec<Member>)>;

async fn describe_classic(client: &Client, id: &str) -> Result<Described, Failure> {
    let request = DescribeGroupsRequest { groups: vec![id.to_owned()], ..Default::default() };
    let response = client.admin.send_to_coordinator(id, &request);
    let exists = |it: &DescribedGroup| {
        it.error_code != ErrorCode::GROUP_ID_NOT_FOUND
            && (it.error_code.is_error() || it.group_state != DEAD)
    };
    let Some(group) = response.await?.groups.pop().filter(exists) else { return Ok(None) };
    check(group.error_code, group.error_message.as_deref(), &format!("describe group {id:?}"))?;
    let is_of_consumers = group.protocol_type == consumer_protocol::PROTOCOL_TYPE;
    let members = group.members.into_iter().map(|it| {
        // It is empty during a rebalance, and a group of Connect workers shares out something else.
        let assignment =
            consumer_protocol::decode::<ConsumerProtocolAssignment>(&it.member_assignment);
        let assignment = assignment.ok().filter(|_| is_of_consumers);
        let topics = assignment.into_iter().flat_map(|(_, it)| it.assigned_partitions);
        Member {
            member_id: it.member_id,
            instance_id: it.group_instance_id,
            client_id: it.client_id,
            host: it.client_host.trim_start_matches('/').to_owned(),
            assignment: topics.map(|it| (it.topic, it.partitions)).collect(),
        }
    });
    Ok(Some((group.group_state, members.collect())))
}

async fn describe(client: &Client, id: &str) -> Result<Described, Failure> {
    let request =
        ConsumerGroupDescribeRequest { group_ids: vec![id.to_owned()], ..Default::default() };
    let response = client.admin.send_to_coordinator(id, &request);
    let Some(group) = response.await?.groups.pop() else { return Ok(None) };
    if matches!(group.error_code, ErrorCode::GROUP_ID_NOT_FOUND | ErrorCode::UNSUPPORTED_VERSION) {
        return Ok(None);
    }
    check(group.error_code, group.error_message.as_deref(), &format!("describe group {id:?}"))?;
    let members = group.members.into_iter().map(|it| Member {
        member_id: it.member_id,
        instance_id: it.instance_id,
        client_id: it.client_id,
        host: it.client_host.trim_start_matches('/').to_owned(),
        assignment: (it.assignment.topic_partitions.into_iter())
            .map(|it| (it.topic_name, it.partitions))
            .collect(),
    });
    Ok(Some((group.group_state, members.collect())))
}
