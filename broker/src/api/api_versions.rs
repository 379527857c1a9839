//! ApiVersions, versions 0 to 5: the table of served APIs, as clients see it.
//!
//! - A request in a newer version is answered in version 0, with `UNSUPPORTED_VERSION` and this
//!   API's own range, and the connection stays open.
//! - From version 3 the client names its software, in letters, digits, dots and dashes.
//! - From version 5 the client may say which cluster and node it believes it has reached.

use ringlog_protocol::messages::api_versions::{
    ApiVersion, ApiVersionsRequest, ApiVersionsResponse,
};
use ringlog_protocol::{ApiKey, ErrorCode};

use super::dispatch::{Api, Finished, Respond, Work};
use super::{APIS, Context};

const FIRST_WITH_SOFTWARE: i16 = 3;

pub(super) async fn handle(context: Context, request: ApiVersionsRequest) -> ApiVersionsResponse {
    let mut response = ApiVersionsResponse::default();
    match check(&context, &request) {
        Ok(()) => response.api_keys = APIS.iter().map(advertise).collect(),
        Err(error_code) => response.error_code = error_code,
    }
    response
}

fn check(context: &Context, request: &ApiVersionsRequest) -> Result<(), ErrorCode> {
    let software = [&request.client_software_name, &request.client_software_version];
    if context.version >= FIRST_WITH_SOFTWARE && !software.into_iter().all(|text| is_plain(text)) {
        return Err(ErrorCode::INVALID_REQUEST);
    }
    match (&request.cluster_id, request.node_id) {
        (None, -1) => Ok(()),
        (None, _) | (_, -1) => Err(ErrorCode::INVALID_REQUEST),
        (Some(cluster_id), node_id) => {
            let is_here = *cluster_id == context.shard.image().cluster_id_text()
                && node_id == context.shard.config().node_id;
            if is_here { Ok(()) } else { Err(ErrorCode::REBOOTSTRAP_REQUIRED) }
        }
    }
}

/// The answer to a version that is not served.
pub(super) fn unsupported(correlation_id: i32) -> Work {
    let response = ApiVersionsResponse {
        error_code: ErrorCode::UNSUPPORTED_VERSION,
        api_keys: APIS
            .iter()
            .filter(|api| api.key == ApiKey::API_VERSIONS)
            .map(advertise)
            .collect(),
        ..Default::default()
    };
    let finished = Finished { correlation_id, version: 0, outcome: response.into() };
    Box::pin(async { Box::new(finished) as Box<dyn Respond> })
}

fn advertise(api: &Api) -> ApiVersion {
    let (min_version, max_version) = api.versions.clone().into_inner();
    ApiVersion { api_key: api.key.0, min_version, max_version }
}

fn is_plain(text: &str) -> bool {
    let is_alphanumeric = |character: char| character.is_ascii_alphanumeric();
    text.starts_with(is_alphanumeric)
        && text.ends_with(is_alphanumeric)
        && text.chars().all(|character| is_alphanumeric(character) || ".-".contains(character))
}
