//! ApiVersions, versions 0 to 5: the table of served APIs, as clients see it.
//!
//! - A request in a newer version is answered in version 0, with `UNSUPPORTED_VERSION` and this
//!   API's own range, and the connection stays open.
//! - From version 3 the client names its software, in letters, digits, dots and dashes. It is
//!   told of two features: `transaction.version`, which is always at level 2, and the cluster's
//!   feature level as `ringlog.version`. As in Kafka, level 0 is left out.
//! - From version 5 the client may say which cluster and node it believes it has reached.

use ringlog_metadata::FeatureLevel;
use ringlog_protocol::messages::api_versions::{
    ApiVersion, ApiVersionsRequest, ApiVersionsResponse, FinalizedFeatureKey, SupportedFeatureKey,
};
use ringlog_protocol::{ApiKey, ErrorCode};
use ringlog_transaction::ENDS_EPOCH_VERSION;

use super::dispatch::{Api, Finished, Respond, Work};
use super::{APIS, Context};

const FIRST_WITH_SOFTWARE: i16 = 3;

const TRANSACTION_FEATURE: &str = "transaction.version";

pub(super) async fn handle(context: Context, request: ApiVersionsRequest) -> ApiVersionsResponse {
    if let Err(error_code) = check(&context, &request) {
        return ApiVersionsResponse { error_code, ..Default::default() };
    }
    let (image, transaction_level) = (context.shard.image(), ENDS_EPOCH_VERSION.into());
    let supported = [
        (TRANSACTION_FEATURE, transaction_level, transaction_level),
        (FeatureLevel::NAME, 1, FeatureLevel::SUPPORTED.0),
    ];
    let supported = supported.map(|(name, min_version, max_version)| SupportedFeatureKey {
        name: name.to_owned(),
        min_version,
        max_version,
    });
    let levels =
        [(TRANSACTION_FEATURE, transaction_level), (FeatureLevel::NAME, image.agreed_features().0)];
    let finalized = levels.into_iter().filter(|&(_, level)| level > 0).map(|(name, level)| {
        FinalizedFeatureKey {
            name: name.to_owned(),
            min_version_level: level,
            max_version_level: level,
        }
    });
    ApiVersionsResponse {
        api_keys: APIS.iter().map(advertise).collect(),
        supported_features: supported.into(),
        finalized_features: finalized.collect(),
        // Clients take the features only from an epoch above the last one that they saw.
        finalized_features_epoch: image.version(),
        ..Default::default()
    }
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
                && node_id == context.shard.config().node_id.0;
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
