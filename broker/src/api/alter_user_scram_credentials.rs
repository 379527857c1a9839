//! AlterUserScramCredentials, version 0. It needs Alter on the cluster.
//!
//! - Each user has one result: all the changes to a user are made, or none.
//! - A request may name each of a user's two mechanisms once.
//! - The salted password goes no further than the controller, which stores a verifier made from it.

use std::collections::BTreeMap;

use ringlog_protocol::messages::alter_user_scram_credentials::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse,
    AlterUserScramCredentialsResult, ScramCredentialUpsertion,
};
use ringlog_security::sasl::{Hash, SaltedPassword};

use super::Context;
use super::admin::{self, Decided, Judge};
use crate::access::{Operation, Resource};
use crate::config::Quoted;
use crate::metadata::{PasswordEdit, Refusal};

/// A user's mechanisms by their numbers, each with its new password unless it is to be removed.
type Changes<'a> = Vec<(i8, Option<&'a ScramCredentialUpsertion>)>;

pub(super) async fn handle(
    context: Context,
    request: AlterUserScramCredentialsRequest,
) -> AlterUserScramCredentialsResponse {
    let admission = context.require(Operation::Alter, Resource::Cluster).map_err(Refusal::from);
    let count = request.deletions.len() + request.upsertions.len();
    let admission = admission.and_then(|()| admin::check_change_count(count));
    let response = admin::forward_if(&context, admission, &request).await;
    for ((name, changes), result) in by_user(&request).into_iter().zip(&response.results) {
        let verb = if changes.iter().all(|(_, new)| new.is_none()) { "remove" } else { "set" };
        context
            .audit(format_args!("{verb} a password of user {}", Quoted(name)), result.error_code);
    }
    response
}

impl Decided for AlterUserScramCredentialsRequest {
    fn respond(self, mut judge: Judge<'_>, _: i16) -> AlterUserScramCredentialsResponse {
        let results = by_user(&self).into_iter().map(|(name, changes)| {
            let outcome = admin::sitting(&mut judge)
                .and_then(|controller| controller.edit_user(name, edits(&changes)?));
            let (error_code, error_message) = admin::verdict(&outcome);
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

fn edits(changes: &Changes<'_>) -> Result<Vec<PasswordEdit>, Refusal> {
    let edit = |(position, &(code, new)): (usize, &(i8, Option<&ScramCredentialUpsertion>))| {
        let hash = Hash::from_code(code).ok_or(Refusal::UnknownMechanism(code))?;
        if changes[..position].iter().any(|&(earlier, _)| earlier == code) {
            return Err(Refusal::Duplicate);
        }
        let Some(new) = new else { return Ok(PasswordEdit::Remove(hash)) };
        let (salt, bytes) = (new.salt.to_vec(), new.salted_password.to_vec());
        let salted =
            SaltedPassword { hash, salt, iterations: new.iterations.cast_unsigned(), bytes };
        salted.check().map_err(Refusal::Credential)?;
        Ok(PasswordEdit::Set(salted.verifier()))
    };
    changes.iter().enumerate().map(edit).collect()
}
