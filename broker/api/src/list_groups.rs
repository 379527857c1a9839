//! ListGroups, versions 0 to 5.
//!
//! - From version 4 groups can be filtered by state, and from version 5 by type, in any letter case.
//! - If any coordinator cannot answer, the request fails, so that no list is silently incomplete.

use foldhash::HashSet;
use ringlog_authorizer::{Operation, Resource};
use ringlog_group::driver::Route;
use ringlog_protocol::messages::list_groups::{ListGroupsRequest, ListGroupsResponse, ListedGroup};

use super::Context;

pub(super) async fn handle(context: Context, request: ListGroupsRequest) -> ListGroupsResponse {
    let list = |route: Route| {
        context.services.groups.run(route, |coordinator, _| Vec::from_iter(coordinator.list()))
    };
    let answers: Vec<_> = Route::all(&context.shard).into_iter().map(list).collect();
    let (states, types) = (filter(&request.states_filter), filter(&request.types_filter));
    let mut groups: Vec<ListedGroup> = Vec::new();
    for answer in answers {
        match answer.await {
            Ok(listed) => groups.extend(
                listed
                    .into_iter()
                    .filter(|group| states(&group.group_state) && types(&group.group_type)),
            ),
            Err(error_code) => return ListGroupsResponse { error_code, ..Default::default() },
        }
    }
    let on_cluster = context.cluster_right(Operation::Describe);
    groups.retain(|listed| {
        let group = Resource::Group(&listed.group_id);
        on_cluster.covers(&context, Operation::Describe, group)
            || context.holds(Operation::Describe, group)
    });
    ListGroupsResponse { groups, ..Default::default() }
}

/// An empty filter lets everything through.
fn filter(names: &[String]) -> impl Fn(&str) -> bool + use<> {
    let names: HashSet<String> =
        names.iter().map(|name| name.trim().to_ascii_lowercase()).collect();
    move |name| names.is_empty() || names.contains(&name.to_ascii_lowercase())
}
