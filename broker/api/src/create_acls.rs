//! CreateAcls, versions 0 to 3. It needs Alter on the cluster.
//!
//! - Each ACL succeeds or fails by itself, and one that exists already is no error.
//! - The reply leaves when this node enforces the new ACLs. The others follow within moments.
//! - Version 0 knows only literal patterns.

use ringlog_authorizer::{Acl, Operation};
use ringlog_protocol::messages::create_acls::{
    AclCreationResult, CreateAclsRequest, CreateAclsResponse,
};

use super::Context;
use super::acls::{admit, check_count};
use super::admin::{self, ActiveController, ControllerRequest};

pub(super) async fn handle(context: Context, request: CreateAclsRequest) -> CreateAclsResponse {
    let admission = admit(&context, Operation::Alter).and(check_count(request.creations.len()));
    let response = admin::forward_if(&context, admission, &request).await;
    for (creation, result) in request.creations.iter().zip(&response.results) {
        match Acl::try_from(creation) {
            Ok(acl) => context.audit(format_args!("create the ACL {acl}"), result.error_code),
            Err(_) => context.audit("create a malformed ACL", result.error_code),
        }
    }
    response
}

impl ControllerRequest for CreateAclsRequest {
    fn respond(self, mut active: ActiveController<'_>, _: i16) -> CreateAclsResponse {
        let results = self.creations.iter().map(|creation| {
            let outcome = admin::reborrow(&mut active)
                .and_then(|controller| controller.create_acl(&Acl::try_from(creation)?));
            let (error_code, error_message) = admin::api_error(&outcome);
            AclCreationResult { error_code, error_message }
        });
        CreateAclsResponse { results: results.collect(), ..Default::default() }
    }
}
