//! Requests about settings and ACLs.

use ringlog_protocol::messages::create_acls::{AclCreation, CreateAclsRequest};
use ringlog_protocol::messages::describe_configs::*;

pub const TOPIC_RESOURCE: i8 = 2;
pub const BROKER_RESOURCE: i8 = 4;

/// A request for one setting or for all, with their synonyms and documentation.
pub fn describe_configs(
    resource_type: i8,
    name: &str,
    key: Option<&str>,
) -> DescribeConfigsRequest {
    let (resource_name, configuration_keys) = (name.into(), key.map(|key| vec![key.into()]));
    let resources =
        vec![DescribeConfigsResource { resource_type, resource_name, configuration_keys }];
    DescribeConfigsRequest { resources, include_synonyms: true, include_documentation: true }
}

/// A request for one literal ACL that allows `operation` from any host. The numbers are Kafka's.
pub fn create_acl(
    principal: &str,
    operation: i8,
    (resource_type, name): (i8, &str),
) -> CreateAclsRequest {
    let acl = AclCreation {
        resource_type,
        resource_name: name.into(),
        resource_pattern_type: 3,
        principal: principal.into(),
        host: "*".into(),
        operation,
        permission_type: 3,
    };
    CreateAclsRequest { creations: vec![acl] }
}
