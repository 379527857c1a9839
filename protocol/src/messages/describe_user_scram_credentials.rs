//! DescribeUserScramCredentials: which users have passwords, and for which mechanisms.

use crate::{ErrorCode, api::api, wire_structs};

api!(
    DESCRIBE_USER_SCRAM_CREDENTIALS:
        DescribeUserScramCredentialsRequest => DescribeUserScramCredentialsResponse,
    versions 0..=0, flexible 0..
);

wire_structs! {
    pub struct DescribeUserScramCredentialsRequest {
        /// Null or empty for all.
        users: Option<Vec<UserName>>,
    }

    pub struct UserName {
        name: String,
    }

    pub struct DescribeUserScramCredentialsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        results: Vec<DescribeUserScramCredentialsResult>,
    }

    pub struct DescribeUserScramCredentialsResult {
        user: String,
        error_code: ErrorCode,
        error_message: Option<String>,
        credential_infos: Vec<CredentialInfo>,
    }

    pub struct CredentialInfo {
        /// 1 for SCRAM-SHA-256, 2 for SCRAM-SHA-512.
        mechanism: i8,
        iterations: i32,
    }
}
