//! The replication throttle: a node's rates, and the replicas of a topic that they apply to. All of these settings are
//! dynamic.

use std::collections::BTreeSet;

use ringlog_protocol::NodeId;

use super::macros::settings;
use super::setting::Setting;
use super::value::ConfigType::Long;
use super::{ConfigError, Layers};

/// How Kafka writes "no limit".
const UNLIMITED: &str = "9223372036854775807";

settings! {
    /// The rates that a node's throttled replicas share.
    #[derive(Copy)]
    pub struct ThrottleRates {
        /// The bytes per second that a broker's throttled leaders can send to out-of-sync followers.
        leader_bytes_per_second: Option<u64> =
            Setting::new("leader.replication.throttled.rate", Long(1)).unset_by(UNLIMITED),
        /// The bytes per second that a broker's throttled followers can fetch while out of sync.
        follower_bytes_per_second: Option<u64> =
            Setting::new("follower.replication.throttled.rate", Long(1)).unset_by(UNLIMITED),
    }
}

impl ThrottleRates {
    pub fn new(layers: &Layers<'_>) -> Self {
        Self::resolve(layers)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum ThrottledReplicas {
    All,
    /// Partition and node id.
    Listed(BTreeSet<(i32, NodeId)>),
}

impl ThrottledReplicas {
    /// Reads the items of the setting called `name`.
    pub(super) fn parse(name: &str, items: &[String]) -> Result<Self, ConfigError> {
        if items == ["*"] {
            return Ok(Self::All);
        }
        let replica = |item: &String| {
            let (partition, node_id) = item.split_once(':')?;
            Some((partition.trim().parse().ok()?, node_id.trim().parse().ok()?))
        };
        let allowed = "* or a comma-separated list of partition:node, such as 0:1,0:2";
        let listed = items.iter().map(replica).collect::<Option<_>>();
        listed
            .map(Self::Listed)
            .ok_or_else(|| ConfigError::invalid(name, &items.join(","), allowed))
    }

    pub fn contains(&self, partition: i32, node_id: NodeId) -> bool {
        match self {
            Self::All => true,
            Self::Listed(replicas) => replicas.contains(&(partition, node_id)),
        }
    }
}
