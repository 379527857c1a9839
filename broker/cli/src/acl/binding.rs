//! One ACL, as the cluster tells of it and as it is shown.

use std::collections::BTreeSet;
use std::fmt::Display;

use ringlog_authorizer::{Operation, PatternType, Permission, ResourceType};
use ringlog_protocol::messages::create_acls::AclCreation;
use ringlog_protocol::messages::delete_acls::DeleteAclsFilter;
use ringlog_protocol::messages::describe_acls::DescribeAclsRequest;
use serde::{Serialize, Serializer};

use crate::Failure;
use crate::client::Client;
use crate::output::Table;

/// In a filter, the number that matches every other.
const ANY: i8 = 1;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct AclBinding {
    pub(super) principal: String,
    #[serde(serialize_with = "as_text")]
    pub(super) resource_type: ResourceType,
    pub(super) name: String,
    #[serde(serialize_with = "as_text")]
    pub(super) pattern_type: PatternType,
    #[serde(serialize_with = "as_text")]
    pub(super) permission: Permission,
    #[serde(serialize_with = "as_text")]
    pub(super) operation: Operation,
    pub(super) host: String,
}

fn as_text<S: Serializer>(term: &impl Display, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(term)
}

impl AclBinding {
    pub(super) fn creation(&self) -> AclCreation {
        AclCreation {
            resource_type: self.resource_type.code(),
            resource_name: self.name.clone(),
            resource_pattern_type: self.pattern_type.code(),
            principal: self.principal.clone(),
            host: self.host.clone(),
            operation: self.operation.code(),
            permission_type: self.permission.code(),
        }
    }

    /// Matches this ACL and no other.
    pub(super) fn filter(&self) -> DeleteAclsFilter {
        DeleteAclsFilter {
            resource_type_filter: self.resource_type.code(),
            resource_name_filter: Some(self.name.clone()),
            pattern_type_filter: self.pattern_type.code(),
            principal_filter: Some(self.principal.clone()),
            host_filter: Some(self.host.clone()),
            operation: self.operation.code(),
            permission_type: self.permission.code(),
        }
    }
}

/// All of the cluster's.
pub(super) async fn read(client: &Client) -> Result<BTreeSet<AclBinding>, Failure> {
    let request = DescribeAclsRequest {
        resource_type_filter: ANY,
        resource_name_filter: None,
        pattern_type_filter: ANY,
        principal_filter: None,
        host_filter: None,
        operation: ANY,
        permission_type: ANY,
    };
    let response = client.call(&request, "list the ACLs").await?;
    let acls = response.resources.iter().flat_map(|resource| {
        resource.acls.iter().map(|acl| {
            Some(AclBinding {
                principal: acl.principal.clone(),
                resource_type: ResourceType::from_code(resource.resource_type)?,
                name: resource.resource_name.clone(),
                pattern_type: PatternType::from_code(resource.pattern_type)?,
                permission: Permission::from_code(acl.permission_type)?,
                operation: Operation::from_code(acl.operation)?,
                host: acl.host.clone(),
            })
        })
    });
    let unknown = "the cluster has a kind of ACL that this version of ringlog does not know";
    Ok(acls.collect::<Option<_>>().ok_or(unknown)?)
}

pub(super) fn table(acls: &BTreeSet<AclBinding>) -> Table<7> {
    let mut table =
        Table::new(["PRINCIPAL", "PERMISSION", "OPERATION", "RESOURCE", "NAME", "PATTERN", "HOST"]);
    for acl in acls {
        table.row([
            acl.principal.clone(),
            acl.permission.to_string(),
            acl.operation.to_string(),
            acl.resource_type.to_string(),
            acl.name.clone(),
            acl.pattern_type.to_string(),
            acl.host.clone(),
        ]);
    }
    table
}
