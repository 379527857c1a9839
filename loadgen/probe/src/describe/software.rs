//! Tells a node's product and version from what it says about itself. The protocol has no request
//! for either.

use std::collections::BTreeMap;

use ringlog_loadgen_model::workload::Properties;
use ringlog_protocol::ApiKey;
use ringlog_protocol::messages::api_versions::ApiVersionsResponse;

pub const RINGLOG: &str = "Ringlog";
pub const KAFKA: &str = "Apache Kafka";
pub const REDPANDA: &str = "Redpanda";

/// Ringlog has both a feature and a setting of this name.
const RINGLOG_VERSION: &str = "ringlog.version";
const METADATA_VERSION: &str = "metadata.version";
const PROTOCOL_VERSION: &str = "inter.broker.protocol.version";

/// Products that are built from Kafka's code, and how the names of their own settings and features begin.
const KAFKA_DERIVATIVES: [(&str, &str); 2] =
    [("Confluent Server", "confluent."), ("AutoMQ", "automq.")];

/// LeaderAndIsr, StopReplica, UpdateMetadata and ControlledShutdown, which only a Kafka on ZooKeeper has a use for.
const ZOOKEEPER_APIS: [i16; 4] = [4, 5, 6, 7];

type Release = (u8, u8);

/// The highest level of `metadata.version` that each release of Kafka supports.
const METADATA_LEVELS: [(i16, Release); 12] = [
    (7, (3, 3)),
    (8, (3, 4)),
    (11, (3, 5)),
    (14, (3, 6)),
    (19, (3, 7)),
    (20, (3, 8)),
    (21, (3, 9)),
    (25, (4, 0)),
    (27, (4, 1)),
    (29, (4, 2)),
    (30, (4, 3)),
    (33, (4, 4)),
];

/// A version of an API, and the first and last releases that have it but none of those further down.
const API_SIGNS: [(ApiKey, i16, Release, Release); 15] = [
    (ApiKey::ELECT_LEADERS, 0, (2, 2), (2, 2)),
    (ApiKey::FETCH, 11, (2, 3), (2, 3)),
    (ApiKey::PRODUCE, 8, (2, 4), (2, 4)),
    (ApiKey::JOIN_GROUP, 7, (2, 5), (2, 5)),
    (ApiKey::DESCRIBE_CLIENT_QUOTAS, 0, (2, 6), (2, 6)),
    (ApiKey::FETCH, 12, (2, 7), (2, 7)),
    (ApiKey::PRODUCE, 9, (2, 8), (2, 8)),
    (ApiKey::LIST_OFFSETS, 7, (3, 0), (3, 0)),
    (ApiKey::FETCH, 13, (3, 1), (3, 1)),
    (ApiKey::DESCRIBE_LOG_DIRS, 3, (3, 2), (3, 2)),
    (ApiKey::DESCRIBE_LOG_DIRS, 4, (3, 3), (3, 4)),
    (ApiKey::FETCH, 15, (3, 5), (3, 6)),
    (ApiKey::FETCH, 16, (3, 7), (3, 7)),
    (ApiKey::PRODUCE, 11, (3, 8), (3, 8)),
    (ApiKey::FETCH, 17, (3, 9), (3, 9)),
];

/// Whatever a node told. Any part may be empty.
#[derive(Default)]
pub struct Signs {
    pub apis: ApiVersionsResponse,
    pub settings: Properties,
    /// Those of the settings that nobody has set.
    pub defaults: Properties,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Software {
    pub product: &'static str,
    pub version: Option<String>,
}

impl Signs {
    pub fn software(&self, cluster_id: Option<&str>) -> Option<Software> {
        let features = self.features();
        let has_prefix = |prefix| {
            let mut names =
                features.keys().copied().chain(self.defaults.keys().map(String::as_str));
            names.any(|name| name.starts_with(prefix))
        };
        let is_kafka = features.contains_key(METADATA_VERSION)
            || ZOOKEEPER_APIS.iter().all(|&key| self.offers(ApiKey(key), 0))
            || ["num.io.threads", "num.replica.fetchers", "background.threads"]
                .iter()
                .all(|name| self.settings.contains_key(*name));
        let (product, version) = if features.contains_key(RINGLOG_VERSION) {
            (RINGLOG, self.settings.get(RINGLOG_VERSION).cloned())
        } else if self.is_first_ringlog() {
            (RINGLOG, Some("0.1.0 (first release)".to_owned()))
        } else if cluster_id.is_some_and(|id| id.starts_with("redpanda.")) {
            (REDPANDA, None)
        } else if let Some((product, _)) = KAFKA_DERIVATIVES.iter().find(|it| has_prefix(it.1)) {
            (*product, None)
        } else if is_kafka {
            (KAFKA, self.kafka_version())
        } else {
            return None;
        };
        Some(Software { product, version })
    }

    /// It names itself nowhere, but offers Ringlog's own requests for mirroring.
    fn is_first_ringlog(&self) -> bool {
        let own = [ApiKey::ADD_LINK, ApiKey::ALTER_LINK, ApiKey::DESCRIBE_LINKS];
        own.into_iter().all(|key| self.offers(key, 0))
            && self.features().into_keys().eq(["transaction.version"])
    }

    /// What the software supports counts, and not what the cluster has been upgraded to.
    fn kafka_version(&self) -> Option<String> {
        let show = |(major, minor): Release| format!("{major}.{minor}");
        if let Some(&level) = self.features().get(METADATA_VERSION).filter(|level| **level >= 7) {
            let (known, release) = *METADATA_LEVELS.iter().rfind(|(known, _)| *known <= level)?;
            return Some(show(release) + if known == level { "" } else { " or later" });
        }
        // Unless somebody has set it, this is the release's own, such as `2.2-IV1`.
        if let Some(version) = self.defaults.get(PROTOCOL_VERSION) {
            return version.split('-').next().map(str::to_owned);
        }
        if self.offers(ApiKey::PRODUCE, 12) {
            return Some("4.0 or later".to_owned());
        }
        let &(.., first, last) = API_SIGNS.iter().rfind(|sign| self.offers(sign.0, sign.1))?;
        Some(if first == last { show(first) } else { format!("{} or {}", show(first), show(last)) })
    }

    fn offers(&self, key: ApiKey, version: i16) -> bool {
        self.apis.api_keys.iter().any(|api| api.api_key == key.0 && api.max_version >= version)
    }

    /// The highest level that it supports of each feature.
    fn features(&self) -> BTreeMap<&str, i16> {
        self.apis.supported_features.iter().map(|it| (it.name.as_str(), it.max_version)).collect()
    }
}
