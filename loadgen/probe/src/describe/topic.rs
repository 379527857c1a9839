//! A topic's settings, and what an acknowledgement promises under them.

use std::time::Duration;

use ringlog_client::AdminConfig;
use ringlog_client::runtime::timeout;
use ringlog_loadgen_model::result::{Broker, Durability};
use ringlog_loadgen_model::workload::{Acks, Properties};

use super::software::{KAFKA, REDPANDA, RINGLOG};
use super::{admin, settings};

const TIMEOUT: Duration = Duration::from_secs(8);

/// What an acknowledgement on `topic` promises, and its settings that bear on speed and durability.
/// What cannot be learned is left out.
pub async fn describe_topic(
    config: &AdminConfig,
    broker: &Broker,
    topic: &str,
    acks: Acks,
    replicas: u32,
) -> (Durability, Properties) {
    let ask = async { admin::connect(config).await?.send(&settings::of_topic(topic)).await };
    let described = timeout(TIMEOUT, ask).await.ok().and_then(Result::ok).unwrap_or_default();
    let mut settings = settings::values(&described, false);
    settings.retain(|name, _| settings::OF_TOPICS.contains(&name.as_str()));
    let min_in_sync = settings.get("min.insync.replicas").and_then(|it| it.parse::<u32>().ok());
    let durability = Durability {
        acks,
        replicas,
        min_in_sync: min_in_sync.map(|least| least.min(replicas)),
        synced: is_synced(broker.product.as_deref(), acks, &settings),
    };
    (durability, settings)
}

fn is_synced(product: Option<&str>, acks: Acks, settings: &Properties) -> Option<bool> {
    let setting = |name| settings.get(name).map(String::as_str);
    let syncs_each = setting("flush.messages").map(|count| count == "1");
    let caches = setting("write.caching");
    match (product, acks) {
        (_, Acks::None) => Some(false),
        // The first release has no `write.caching`, and syncs only as Kafka does.
        (Some(RINGLOG), Acks::All) if caches == Some("false") => Some(true),
        (Some(RINGLOG | KAFKA), _) => syncs_each,
        // Releases from before write caching always sync, and `disabled` is the cluster's veto.
        (Some(REDPANDA), Acks::All) if !settings.is_empty() => Some(caches != Some("true")),
        (Some(REDPANDA), Acks::Leader) => Some(false),
        _ => None,
    }
}
