//! AlterUserScramCredentials, version 0.
//!
//! - With an authorizer it needs Alter on the cluster. Without one, users change only themselves, and super users
//!   anybody. A request that names a user whom the client may not change is refused whole.
//! - Each user has one result: all the changes to a user are made, or none.
//! - A request may name each of a user's two mechanisms once.
//! - The salted password goes no further than the controller, which stores a verifier made from it.

use std::collections::BTreeMap;

use ringlog_authorizer::{Denied, Operation, Principal, Resource, audit};
use ringlog_config::Quoted;
use ringlog_controller::{ControllerError, PasswordEdit};
use ringlog_protocol::messages::alter_user_scram_credentials::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse,
    AlterUserScramCredentialsResult, ScramCredentialUpsertion,
};
use ringlog_security::sasl::{Hash, SaltedPassword};

use super::Context;
use super::admin::{self, ActiveController, ControllerRequest};

/// A user's mechanisms by their numbers, each with its new password unless it is to be removed.
type Changes<'a> = Vec<(i8, Option<&'a ScramCredentialUpsertion>)>;

pub(super) async fn handle(
    context: Context,
    request: AlterUserScramCredentialsRequest,
) -> AlterUserScramCredentialsResponse {
    let count = request.deletions.len() + request.upsertions.len();
    let admission = admit(&context, &request).and_then(|()| admin::check_change_count(count));
    let is_changing_users = &context.client.login.is_changing_users;
    is_changing_users.set(true);
    let response = admin::forward_if(&context, admission, &request).await;
    is_changing_users.set(false);
    for ((name, changes), result) in by_user(&request).into_iter().zip(&response.results) {
        let verb = if changes.iter().all(|(_, new)| new.is_none()) { "remove" } else { "set" };
        context
            .audit(format_args!("{verb} a password of user {}", Quoted(name)), result.error_code);
    }
    response
}

fn admit(
    context: &Context,
    request: &AlterUserScramCredentialsRequest,
) -> Result<(), ControllerError> {
    if context.shard.config().access.is_on() {
        return Ok(context.require(Operation::Alter, Resource::Cluster)?);
    }
    let deleted = request.deletions.iter().map(|it| &it.name);
    if deleted.chain(request.upsertions.iter().map(|it| &it.name)).all(|it| may_change(context, it))
    {
        return Ok(());
    }
    let client = &context.client;
    audit::denial(&client.principal(), client.peer, Operation::Alter, Resource::Cluster);
    Err(Denied { operation: Operation::Alter, kind: Resource::Cluster.kind() }.into())
}

/// Without an authorizer. Where `super.users` is not set, the first of the initial users stands in for it. A listener
/// that asks for no login may then still change the others, since that is how a cluster gets ready for logins.
fn may_change(context: &Context, user: &str) -> bool {
    let (config, caller) = (context.shard.config(), context.client.principal());
    let is_anonymous =
        caller == Principal::anonymous() && !context.client.listener.protocol.uses_sasl();
    let first_user = config.sasl.first_users.first().map(|first| &*first.name);
    let is_super_user = match config.access.has_super_users() {
        true => config.access.is_super_user(caller.as_str()),
        false if is_anonymous => first_user != Some(user),
        false => first_user == Some(caller.name()),
    };
    // A user of the settings, or of a certificate, must not make itself a password that would outlast those.
    let is_stored = || !context.shard.image().users().verifiers(user).is_empty();
    is_super_user || (!is_anonymous && caller.name() == user && is_stored())
}

impl ControllerRequest for AlterUserScramCredentialsRequest {
    fn respond(
        self,
        mut active: ActiveController<'_>,
        _: i16,
    ) -> AlterUserScramCredentialsResponse {
        let results = by_user(&self).into_iter().map(|(name, changes)| {
            let outcome = admin::reborrow(&mut active)
                .and_then(|controller| controller.edit_user(name, edits(&changes)?));
            let (error_code, error_message) = admin::api_error(&outcome);
            AlterUserScramCredentialsResult { user: name.to_owned(), error_code, error_message }
        });
        AlterUserScramCredentialsResponse { results: results.collect(), ..Default::default() }
    }
}

fn by_user(request: &AlterUserScramCredentialsRequest) -> BTreeMap<&str, Changes<'_>> {
    let mut users = BTreeMap::<&str, Changes<'_>>::new();
    for deletion in &request.deletions {
        users.entry(&deletion.name).or_default().push((deletion.mechanism, None));
    }
    for upsertion in &request.upsertions {
        users.entry(&upsertion.name).or_default().push((upsertion.mechanism, Some(upsertion)));
    }
    users
}

fn edits(changes: &Changes<'_>) -> Result<Vec<PasswordEdit>, ControllerError> {
    let edit = |(position, &(code, new)): (usize, &(i8, Option<&ScramCredentialUpsertion>))| {
        let hash = Hash::from_code(code).ok_or(ControllerError::UnknownMechanism(code))?;
        if changes[..position].iter().any(|&(earlier, _)| earlier == code) {
            return Err(ControllerError::Duplicate);
        }
        let Some(new) = new else { return Ok(PasswordEdit::Remove(hash)) };
        let (salt, bytes) = (new.salt.to_vec(), new.salted_password.to_vec());
        let salted =
            SaltedPassword { hash, salt, iterations: new.iterations.cast_unsigned(), bytes };
        salted.check().map_err(ControllerError::Credential)?;
        Ok(PasswordEdit::Set(salted.verifier()))
    };
    changes.iter().enumerate().map(edit).collect()
}
