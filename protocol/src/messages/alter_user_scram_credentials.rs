//! AlterUserScramCredentials: sets and removes users' passwords, which the client has salted.

use bytes::Bytes;

use crate::{ErrorCode, SecretBytes, api::api, wire_structs};

api!(
    ALTER_USER_SCRAM_CREDENTIALS:
        AlterUserScramCredentialsRequest => AlterUserScramCredentialsResponse,
    versions 0..=0, flexible 0..
);

wire_structs! {
    pub struct AlterUserScramCredentialsRequest {
        deletions: Vec<ScramCredentialDeletion>,
        upsertions: Vec<ScramCredentialUpsertion>,
    }

    pub struct ScramCredentialDeletion {
        name: String,
        /// 1 for SCRAM-SHA-256, 2 for SCRAM-SHA-512.
        mechanism: i8,
    }

    pub struct ScramCredentialUpsertion {
        name: String,
        mechanism: i8,
        iterations: i32,
        salt: Bytes,
        salted_password: SecretBytes,
    }

    pub struct AlterUserScramCredentialsResponse {
        throttle_time_ms: i32,
        results: Vec<AlterUserScramCredentialsResult>,
    }

    pub struct AlterUserScramCredentialsResult {
        user: String,
        error_code: ErrorCode,
        error_message: Option<String>,
    }
}
