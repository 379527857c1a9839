//! CreateAcls: adds access rules.

use crate::{ErrorCode, api::api, wire_structs};

api!(CREATE_ACLS: CreateAclsRequest => CreateAclsResponse, versions 0..=3, flexible 2..);

wire_structs! {
    pub struct CreateAclsRequest {
        creations: Vec<AclCreation>,
    }

    pub struct AclCreation {
        resource_type: i8,
        resource_name: String,
        resource_pattern_type: i8 [1..] = 3,
        principal: String,
        host: String,
        operation: i8,
        permission_type: i8,
    }

    pub struct CreateAclsResponse {
        throttle_time_ms: i32,
        /// In the order of the creations.
        results: Vec<AclCreationResult>,
    }

    pub struct AclCreationResult {
        error_code: ErrorCode,
        error_message: Option<String>,
    }
}
