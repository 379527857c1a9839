//! Ringlog's own APIs for mirroring, each in version 0.
//!
//! - AddLink and AlterLink need the right to alter the cluster, and are audited without the source's settings.
//! - DescribeLinks needs the right to describe the cluster. It never returns the source's settings.
//! - InspectLinks and MirrorOffsets go from node to node, and need the right to cluster actions.

use ringlog_authorizer::{Operation, Resource};
use ringlog_config::Quoted;
use ringlog_controller::{LinkCommandResult, MAX_LINKS};
use ringlog_metadata::LinkState;
use ringlog_mirror::admin;
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::mirror::*;

use super::Context;

pub(super) async fn add(context: Context, request: AddLinkRequest) -> AddLinkResponse {
    let link = &request.link;
    let (name, source, topics) = (Quoted(&link.name), Quoted(&link.source), Quoted(&link.topics));
    let what = format!("add link {name} from {source} for topics {topics}");
    let added = async {
        context.require(Operation::Alter, Resource::Cluster)?;
        admin::add(&context.shard, request.link).await
    };
    let refused =
        |error| AddLinkResponse { result: LinkCommandResult::from(error), topics: Vec::new() };
    let response = added.await.unwrap_or_else(refused);
    context.audit(format_args!("{what}"), response.result.error_code);
    response
}

pub(super) async fn alter(context: Context, request: AlterLinkRequest) -> AlterLinkResponse {
    let change = request.change;
    let verb = match change.state {
        Some(LinkState::Running) => "resume",
        Some(LinkState::Paused) => "pause",
        Some(LinkState::CatchingUp) if change.promotion.is_forced => "forcibly promote",
        Some(LinkState::CatchingUp) => "promote",
        Some(LinkState::Removing) => "remove",
        _ if !change.resolutions.is_empty() => "resolve",
        _ => "alter",
    };
    let mut what = format!("{verb} link {}", Quoted(&change.name));
    if let Some(first) = change.resolutions.first() {
        let (index, id, offset) = (first.partition, first.topic_id, first.offset);
        what += &format!(" ({}: partition {index} of {id}, offset {offset})", first.finding);
    }
    let altered = async {
        context.require(Operation::Alter, Resource::Cluster)?;
        admin::alter(&context.shard, change).await
    };
    let result = altered.await.unwrap_or_else(LinkCommandResult::from);
    context.audit(format_args!("{what}"), result.error_code);
    AlterLinkResponse { result }
}

pub(super) async fn describe(
    context: Context,
    request: DescribeLinksRequest,
) -> DescribeLinksResponse {
    if let Err(denied) = context.require(Operation::Describe, Resource::Cluster) {
        return DescribeLinksResponse { error_code: denied.into(), links: Vec::new() };
    }
    let links = admin::describe(&context.services.mirroring, request.name.as_deref()).await;
    DescribeLinksResponse { error_code: ErrorCode::NONE, links }
}

pub(super) async fn inspect(
    context: Context,
    request: InspectLinksRequest,
) -> InspectLinksResponse {
    let error_code = match context.require(Operation::ClusterAction, Resource::Cluster) {
        Err(denied) => denied.into(),
        Ok(()) if request.link_ids.len() > MAX_LINKS => ErrorCode::INVALID_REQUEST,
        Ok(()) => return admin::inspect(&context.services.mirroring, &request).await,
    };
    InspectLinksResponse { error_code, ..Default::default() }
}

pub(super) async fn store_offsets(
    context: Context,
    request: MirrorOffsetsRequest,
) -> MirrorOffsetsResponse {
    match context.require(Operation::ClusterAction, Resource::Cluster) {
        Ok(()) => context.services.mirroring.store_offsets(request).await,
        Err(denied) => {
            MirrorOffsetsResponse { error_codes: vec![denied.into(); request.groups.len()] }
        }
    }
}
