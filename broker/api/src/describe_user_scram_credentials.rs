//! DescribeUserScramCredentials, version 0. It needs Describe on the cluster.
//!
//! - Only mechanisms and iterations are told, never a salt or a key.
//! - Naming no user asks for all. One that is named twice, or does not exist, is reported once, with an error.

use std::collections::BTreeMap;

use ringlog_authorizer::{Operation, Resource};
use ringlog_controller::ControllerError;
use ringlog_metadata::Users;
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::describe_user_scram_credentials::{
    CredentialInfo, DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse,
    DescribeUserScramCredentialsResult,
};

use super::{Context, admin};

pub(super) async fn handle(
    context: Context,
    request: DescribeUserScramCredentialsRequest,
) -> DescribeUserScramCredentialsResponse {
    let admission =
        context.require(Operation::Describe, Resource::Cluster).map_err(ControllerError::from);
    let (error_code, error_message) = admin::api_error(&admission);
    let mut response =
        DescribeUserScramCredentialsResponse { error_code, error_message, ..Default::default() };
    if error_code != ErrorCode::NONE {
        return response;
    }
    let (image, mut mentions) = (context.shard.image(), BTreeMap::<&str, usize>::new());
    for user in request.users.iter().flatten() {
        *mentions.entry(&user.name).or_default() += 1;
    }
    if mentions.is_empty() {
        mentions.extend(image.users().iter().map(|(name, _)| (name, 1)));
    }
    let results = mentions.into_iter().map(|(name, count)| describe(image.users(), name, count));
    response.results = results.collect();
    response
}

fn describe(users: &Users, name: &str, mentions: usize) -> DescribeUserScramCredentialsResult {
    let outcome = match users.verifiers(name) {
        _ if mentions > 1 => Err(ControllerError::Duplicate),
        [] => Err(ControllerError::NotFound("the user has no password".to_owned())),
        verifiers => Ok(verifiers),
    };
    let (error_code, error_message) = admin::api_error(&outcome);
    let infos = outcome.unwrap_or_default().iter().map(|stored| CredentialInfo {
        mechanism: stored.mechanism,
        iterations: stored.iterations,
    });
    let (user, credential_infos) = (name.to_owned(), infos.collect());
    DescribeUserScramCredentialsResult { user, error_code, error_message, credential_infos }
}
