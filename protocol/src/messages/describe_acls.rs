//! DescribeAcls: the access rules that a filter matches, grouped by the resources that they name.

use crate::{ErrorCode, api::api, wire_structs};

api!(DESCRIBE_ACLS: DescribeAclsRequest => DescribeAclsResponse, versions 0..=3, flexible 2..);

wire_structs! {
    /// A null text matches every text, and the number 1 every number.
    pub struct DescribeAclsRequest {
        resource_type_filter: i8,
        resource_name_filter: Option<String>,
        pattern_type_filter: i8 [1..] = 3,
        principal_filter: Option<String>,
        host_filter: Option<String>,
        operation: i8,
        permission_type: i8,
    }

    pub struct DescribeAclsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        resources: Vec<DescribeAclsResource>,
    }

    pub struct DescribeAclsResource {
        resource_type: i8,
        resource_name: String,
        pattern_type: i8 [1..] = 3,
        acls: Vec<AclDescription>,
    }

    pub struct AclDescription {
        principal: String,
        host: String,
        operation: i8,
        permission_type: i8,
    }
}
