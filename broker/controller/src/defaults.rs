//! The default partitions, replicas and settings of a new topic. If the cluster has too few brokers for the default
//! replication factor, the topic gets a replica on each, and the rest as more brokers join.

use std::time::Duration;

use ringlog_config::Properties;
use ringlog_metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};

use super::Controller;

/// How long a new controller expects the other voters to register as brokers. Some may be only controllers.
pub(super) const FORMING_WAIT: Duration = Duration::from_secs(10);

pub(super) struct Defaults {
    pub partitions: i32,
    pub replicas: i16,
    /// More than `replicas` if the cluster is too small for now, and otherwise 0.
    pub wanted_replicas: i16,
    pub settings: Properties,
}

impl Controller {
    pub(super) fn defaults_for(&self, name: &str) -> Defaults {
        let node = self.image.node();
        let fitting = |wanted: i16| wanted.min(self.expected_brokers().max(1) as i16);
        let Some((partitions, replicas, segment_bytes)) = self.internal_topic_layout(name) else {
            let wanted = node.default_replication_factor;
            // If the operator has set the factor, too few brokers are an error.
            let replicas =
                if node.has_explicit_replication_factor() { wanted } else { fitting(wanted) };
            return Defaults {
                partitions: node.num_partitions,
                replicas,
                wanted_replicas: if replicas < wanted { wanted } else { 0 },
                settings: Properties::new(),
            };
        };
        let mut settings = vec![
            ("cleanup.policy", "compact".to_owned()),
            ("compression.type", "producer".to_owned()),
            ("segment.bytes", segment_bytes.to_string()),
        ];
        if name == TRANSACTIONS_TOPIC {
            // Losing a commit record would leave a transaction committed in only some of its partitions.
            settings.push(("min.insync.replicas", node.transactions.topic_min_isr.to_string()));
            settings.push(("unclean.leader.election.enable", "false".to_owned()));
        }
        let settings = settings.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        Defaults { partitions, replicas: fitting(replicas), wanted_replicas: 0, settings }
    }

    /// The partitions, replicas and segment size that the settings give an internal topic.
    pub(super) fn internal_topic_layout(&self, name: &str) -> Option<(i32, i16, i32)> {
        let (groups, transactions) = (&self.image.node().groups, &self.image.node().transactions);
        match name {
            OFFSETS_TOPIC => Some((
                groups.offsets_topic_num_partitions,
                groups.offsets_topic_replication_factor,
                groups.offsets_topic_segment_bytes,
            )),
            TRANSACTIONS_TOPIC => Some((
                transactions.topic_num_partitions,
                transactions.topic_replication_factor,
                transactions.topic_segment_bytes,
            )),
            _ => None,
        }
    }

    /// Counts the registered brokers, running or not, and while the cluster forms also those about to register. If the
    /// controllers are not brokers, a cluster only counts as forming until its first topic.
    pub(super) fn expected_brokers(&self) -> usize {
        let may_be_forming = self.image.node().quorum.is_broker() || self.image.next_ordinal() == 0;
        let voters = if may_be_forming && self.age < FORMING_WAIT { self.config.voters } else { 0 };
        self.image.brokers().count().max(voters)
    }
}
