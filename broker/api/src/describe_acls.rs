//! DescribeAcls, versions 0 to 3. It needs Describe on the cluster.
//!
//! - Any node answers, with the ACLs that it enforces.
//! - Version 0 lists only literal patterns.

use ringlog_authorizer::{Acl, Acls, Filter, Operation};
use ringlog_controller::ControllerError;
use ringlog_protocol::messages::delete_acls::DeleteAclsFilter;
use ringlog_protocol::messages::describe_acls::{
    AclDescription, DescribeAclsRequest, DescribeAclsResource, DescribeAclsResponse,
};

use super::acls::admit;
use super::{Context, admin};

pub(super) async fn handle(context: Context, request: DescribeAclsRequest) -> DescribeAclsResponse {
    let found = async {
        admit(&context, Operation::Describe)?;
        // A long list takes longer than the shard's other clients should wait.
        let image = context.shard.image();
        context.shard.blocking(move || list(image.acls(), request)).await
    };
    let found = found.await;
    let (error_code, error_message) = admin::api_error(&found);
    let resources = found.unwrap_or_default();
    DescribeAclsResponse { error_code, error_message, resources, ..Default::default() }
}

fn list(
    acls: &Acls,
    request: DescribeAclsRequest,
) -> Result<Vec<DescribeAclsResource>, ControllerError> {
    let filter = DeleteAclsFilter {
        resource_type_filter: request.resource_type_filter,
        resource_name_filter: request.resource_name_filter,
        pattern_type_filter: request.pattern_type_filter,
        principal_filter: request.principal_filter,
        host_filter: request.host_filter,
        operation: request.operation,
        permission_type: request.permission_type,
    };
    let matches: Vec<_> = acls.matching(Filter::try_from(&filter)?).collect();
    let resources = matches.chunk_by(|one, next| one.pattern == next.pattern).map(|acls| {
        let pattern = &acls[0].pattern;
        DescribeAclsResource {
            resource_type: pattern.resource_type.code(),
            resource_name: pattern.name.to_string(),
            pattern_type: pattern.pattern_type.code(),
            acls: acls.iter().map(describe).collect(),
        }
    });
    Ok(resources.collect())
}

fn describe(acl: &Acl) -> AclDescription {
    AclDescription {
        principal: acl.principal.to_string(),
        host: acl.host.to_string(),
        operation: acl.operation.code(),
        permission_type: acl.permission.code(),
    }
}
