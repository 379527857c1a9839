//! DeleteAcls, versions 0 to 3. It needs Alter on the cluster.
//!
//! - Each filter lists what it matched, also if an earlier one matched the same.
//! - A filter that would take the request past its limit of ACLs deletes nothing.
//! - Version 0 matches only literal patterns.

use ringlog_authorizer::{Acl, Acls, Filter, Operation};
use ringlog_controller::ControllerError;
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::create_acls::AclCreation;
use ringlog_protocol::messages::delete_acls::{
    DeleteAclsFilter, DeleteAclsFilterResult, DeleteAclsMatchingAcl, DeleteAclsRequest,
    DeleteAclsResponse,
};

use super::Context;
use super::acls::{admit, check_count};
use super::admin::{self, ActiveController, ControllerRequest};

/// How many ACLs the filters of one request may have the controller look through.
const MAX_SEARCHED: usize = 20_000_000;

pub(super) async fn handle(context: Context, request: DeleteAclsRequest) -> DeleteAclsResponse {
    let admission = admit(&context, Operation::Alter).and(check_count(request.filters.len()));
    let response = admin::forward_if(&context, admission, &request).await;
    for result in &response.filter_results {
        if result.error_code.is_error() {
            context.audit("delete ACLs", result.error_code);
        }
        for acl in result.matching_acls.iter().filter_map(|it| Acl::try_from(&creation(it)).ok()) {
            context.audit(format_args!("delete the ACL {acl}"), ErrorCode::NONE);
        }
    }
    response
}

impl ControllerRequest for DeleteAclsRequest {
    fn respond(self, mut active: ActiveController<'_>, _: i16) -> DeleteAclsResponse {
        let mut search = Search::default();
        let results = self.filters.iter().map(|filter| {
            let found = admin::reborrow(&mut active)
                .and_then(|controller| search.run(controller.image().acls(), filter));
            let (error_code, error_message) = admin::api_error(&found);
            let matching_acls = found.unwrap_or_default();
            DeleteAclsFilterResult { error_code, error_message, matching_acls }
        });
        let filter_results = results.collect();
        if let Ok(controller) = active {
            search.found.iter().for_each(|acl| controller.delete_acl(acl));
        }
        DeleteAclsResponse { filter_results, ..Default::default() }
    }
}

#[derive(Default)]
struct Search {
    found: Vec<Acl>,
    searched: usize,
}

impl Search {
    fn run(
        &mut self,
        acls: &Acls,
        filter: &DeleteAclsFilter,
    ) -> Result<Vec<DeleteAclsMatchingAcl>, ControllerError> {
        let filter = Filter::try_from(filter)?;
        if self.searched > MAX_SEARCHED {
            let advice = "the request has too many broad filters; send this one in another";
            return Err(ControllerError::Request(advice.to_owned()));
        }
        self.searched += if filter.is_broad() { acls.count() } else { 0 };
        let mut matches = Vec::new();
        for acl in acls.matching(filter) {
            matches.push(acl);
            if let Err(error) = check_count(self.found.len() + matches.len()) {
                self.searched += acls.count();
                return Err(error);
            }
        }
        let listed = matches.iter().map(listing).collect();
        self.found.extend(matches);
        Ok(listed)
    }
}

fn listing(acl: &Acl) -> DeleteAclsMatchingAcl {
    let acl = AclCreation::from(acl);
    DeleteAclsMatchingAcl {
        resource_type: acl.resource_type,
        resource_name: acl.resource_name,
        pattern_type: acl.resource_pattern_type,
        principal: acl.principal,
        host: acl.host,
        operation: acl.operation,
        permission_type: acl.permission_type,
        ..Default::default()
    }
}

fn creation(listed: &DeleteAclsMatchingAcl) -> AclCreation {
    AclCreation {
        resource_type: listed.resource_type,
        resource_name: listed.resource_name.clone(),
        resource_pattern_type: listed.pattern_type,
        principal: listed.principal.clone(),
        host: listed.host.clone(),
        operation: listed.operation,
        permission_type: listed.permission_type,
    }
}
