//! ElectLeaders, versions 0 to 2.
//!
//! - A null list means every partition that needs the election, and reports on those only.
//! - A preferred election is answered once the leaders have handed over, or after `timeout_ms`.
//! - An unclean election takes the live replica with the longest log, whatever `unclean.leader.election.enable` says.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ringlog_authorizer::{Operation, Resource};
use ringlog_controller::{ControllerError, ElectionType};
use ringlog_metadata::{Image, NO_LEADER};
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::elect_leaders::{
    ElectLeadersRequest, ElectLeadersResponse, PREFERRED, PartitionResult, ReplicaElectionResult,
    TopicPartitions, UNCLEAN,
};
use ringlog_runtime::{sleep, timeout};

use super::Context;
use super::admin::{self, ActiveController, ControllerRequest};

/// A handover takes a few of these.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The longest that an answer waits for handovers, which go on without it.
const HANDOVER_WAIT_MAX_MS: i32 = 10_000;

pub(super) async fn handle(context: Context, request: ElectLeadersRequest) -> ElectLeadersResponse {
    let admission = context.require(Operation::Alter, Resource::Cluster);
    let response = admin::forward_if(&context, admission, &request).await;
    let kind = if request.election_type == UNCLEAN { "an unclean" } else { "the preferred" };
    if response.error_code.is_error() {
        context.audit(format_args!("elect {kind} leader"), response.error_code);
        return response;
    }
    for result in &response.replica_election_results {
        let topic = Resource::Topic(&result.topic);
        for PartitionResult { partition_id, error_code, .. } in &result.partition_result {
            let what = format_args!("elect {kind} leader of partition {partition_id} of {topic}");
            context.audit(what, *error_code);
        }
    }
    let wait_ms = request.timeout_ms.clamp(0, HANDOVER_WAIT_MAX_MS);
    let _ =
        timeout(Duration::from_millis(wait_ms as u64), await_handovers(&context, &response)).await;
    response
}

async fn await_handovers(context: &Context, response: &ElectLeadersResponse) {
    for ReplicaElectionResult { topic, partition_result } in &response.replica_election_results {
        for result in partition_result.iter().filter(|result| !result.error_code.is_error()) {
            let successor =
                |image: &Image| Some(image.topic(topic)?.partition(result.partition_id)?.successor);
            while successor(&context.shard.image()).is_some_and(|id| id != NO_LEADER) {
                sleep(POLL_INTERVAL).await;
            }
        }
    }
}

impl ControllerRequest for ElectLeadersRequest {
    fn respond(self, mut active: ActiveController<'_>, _: i16) -> ElectLeadersResponse {
        let election = match self.election_type {
            PREFERRED => Ok(ElectionType::Preferred),
            UNCLEAN => Ok(ElectionType::Unclean),
            other => Err(ControllerError::Request(format!("{other} is not a type of election"))),
        };
        let named = self.topic_partitions.iter().flatten().map(|topic| topic.partitions.len());
        if admin::check_partition_count(named.sum()).is_err() {
            let error_code = ErrorCode::INVALID_REQUEST;
            return ElectLeadersResponse { error_code, ..Default::default() };
        }
        let (error_code, _) = admin::api_error(&admin::reborrow(&mut active).and(election.clone()));
        let topics = match (self.topic_partitions, &active, &election) {
            (Some(topics), ..) => topics,
            (None, Ok(controller), Ok(election)) => in_need(controller.image(), *election),
            (None, ..) => Vec::new(),
        };
        let results = topics.into_iter().map(|TopicPartitions { topic, partitions }| {
            let results = BTreeSet::from_iter(partitions).into_iter().map(|partition_id| {
                let outcome = admin::reborrow(&mut active).and_then(|controller| {
                    let key = controller.topic_named(&topic)?.key(partition_id);
                    controller.elect_leader(key, election.clone()?)
                });
                let (error_code, error_message) = admin::api_error(&outcome);
                PartitionResult { partition_id, error_code, error_message }
            });
            ReplicaElectionResult { partition_result: results.collect(), topic }
        });
        let replica_election_results = results.collect();
        ElectLeadersResponse { error_code, replica_election_results, ..Default::default() }
    }
}

fn in_need(image: &Image, election: ElectionType) -> Vec<TopicPartitions> {
    let displaced = image.imbalanced().filter(|_| election == ElectionType::Preferred);
    let mut by_name: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for key in image.leaderless().chain(displaced) {
        let topic = image.topic_by_id(key.topic_id).expect("the keys are the image's");
        by_name.entry(&topic.name).or_default().push(key.index);
    }
    let listed = |(name, partitions): (&str, _)| TopicPartitions { topic: name.into(), partitions };
    by_name.into_iter().map(listed).collect()
}
