//! Waiting until every broker has heard of a change to a topic. The controller confirms a change when it has decided
//! it, and the broker that a client asks next may still answer as before.

use std::rc::Rc;
use std::time::Duration;

use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::metadata::MetadataResponseTopic;
use ringlog_runtime::sync::oneshot;
use ringlog_runtime::{sleep, spawn, timeout};
use uuid::Uuid;

use crate::net::{Address, Cluster, metadata_request};

/// A broker that takes longer over one answer counts as hanging, and is not waited for.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

/// How long a broker that answers is given to catch up.
pub(super) const PROPAGATION_TIME: Duration = Duration::from_secs(10);

/// The same after a deletion. Without ids, a topic that somebody has created again looks like one that is still there.
const DELETION_TIME: Duration = Duration::from_secs(5);

/// Most brokers are a few milliseconds behind, so the pause between two questions starts short and then doubles.
const PAUSE_MIN: Duration = Duration::from_millis(2);
const PAUSE_MAX: Duration = Duration::from_millis(100);

/// What has become of a topic. An `id` is nil if it is not known.
#[derive(Clone, Copy, Debug)]
pub enum TopicChange {
    /// It has been created, and each of its partitions has a leader.
    Created {
        /// Tells it from an earlier topic of the same name.
        id: Uuid,
    },
    /// Somebody else has created it, perhaps only just.
    Found,
    /// It has been given more partitions.
    Grown {
        /// How many it has now.
        partitions: usize,
    },
    /// It has been deleted.
    Deleted {
        /// Tells it from a later topic of the same name.
        id: Uuid,
    },
}

impl TopicChange {
    /// Whether there is no more to wait for from a broker that lists the topic like this.
    fn is_settled_by(self, listed: &MetadataResponseTopic) -> bool {
        let code = listed.error_code;
        if code.is_error() && !code.is_retriable() {
            return true;
        }
        let is_unknown = code == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION;
        let is_other =
            |id: Uuid| !id.is_nil() && !listed.topic_id.is_nil() && id != listed.topic_id;
        match self {
            Self::Created { id } => {
                let is_led = listed.partitions.iter().all(|partition| partition.leader_id >= 0);
                code.is_ok() && !is_other(id) && !listed.partitions.is_empty() && is_led
            }
            Self::Found => !is_unknown,
            Self::Grown { partitions } => listed.partitions.len() >= partitions,
            Self::Deleted { id } => is_unknown || is_other(id),
        }
    }
}

/// Asks all live brokers at once, for no longer than `limit`. It cannot fail, since the change has been made whatever
/// they say.
pub(super) async fn await_brokers(
    cluster: &Rc<Cluster>,
    topic: &str,
    change: TopicChange,
    limit: Duration,
) {
    let limit = limit.min(match change {
        TopicChange::Deleted { .. } => DELETION_TIME,
        _ => PROPAGATION_TIME,
    });
    let watch = |address| {
        let (cluster, topic) = (cluster.clone(), topic.to_owned());
        let (watching, ended) = oneshot::channel::<()>();
        spawn(async move {
            let _too_late = timeout(limit, await_broker(&cluster, address, &topic, change)).await;
            drop(watching);
        });
        ended
    };
    for ended in Vec::from_iter(cluster.addresses().into_iter().map(watch)) {
        let _ = ended.await;
    }
}

/// A broker that cannot be reached cannot mislead the client either.
async fn await_broker(cluster: &Cluster, address: Address, topic: &str, change: TopicChange) {
    let request = metadata_request(Some([topic]), false);
    let ask = async || cluster.connection(&address).await?.send(&request).await;
    let mut pause = PAUSE_MIN;
    while let Ok(Ok(response)) = timeout(ANSWER_TIMEOUT, ask()).await
        && !response.topics.iter().all(|listed| change.is_settled_by(listed))
    {
        sleep(pause).await;
        pause = PAUSE_MAX.min(2 * pause);
    }
}
