//! The agreement on a feature level, as in Kafka's FeatureControlManager. The cluster's level rises by itself, once
//! every registered broker and every voter supports a higher one.

use std::collections::BTreeSet;

use ringlog_metadata::records::{ClusterRecord, FeatureLevelRecord, Record};
use ringlog_metadata::{FeatureLevel, NodeLevel};
use ringlog_protocol::NodeId;

use super::Controller;
use crate::ControllerError;

/// The settings of topics, brokers and links that a node below [`FeatureLevel::JOURNAL`] does not know.
const JOURNAL_LEVEL_SETTINGS: [&str; 3] =
    ["log.write.caching", "ssl.crl.location", "write.caching"];

impl Controller {
    /// Raises the level to the highest that the registered brokers and `others` all support. `stated` gives the level
    /// of a node that is running. One that is down counts with the last level that was stored for it.
    pub fn agree_on_features(
        &mut self,
        others: impl IntoIterator<Item = NodeId>,
        stated: impl Fn(NodeId) -> Option<FeatureLevel>,
    ) {
        let (image, agreed) = (&self.image, self.image.agreed_features());
        let ids: BTreeSet<_> = image.brokers().map(|broker| broker.id).chain(others).collect();
        let level_of = |node_id| NodeLevel {
            node_id,
            level: stated(node_id).unwrap_or_else(|| image.feature_level_of(node_id)),
        };
        let mut ahead: Vec<_> = ids.into_iter().map(level_of).collect();
        let lowest = ahead.iter().map(|node| node.level).min().unwrap_or(agreed);
        let level = lowest.min(FeatureLevel::SUPPORTED).max(agreed);
        ahead.retain(|node| node.level > level);
        if level > agreed {
            self.emit(Record::FeatureLevel(FeatureLevelRecord { level }));
        }
        let stored = self.image.cluster_record();
        if stored.nodes_ahead != ahead {
            let version = stored.version + 1;
            self.emit(Record::Cluster(ClusterRecord { version, nodes_ahead: ahead, ..stored }));
        }
    }

    /// Refuses a setting that some node may not know yet.
    pub(super) fn check_setting_is_agreed(&self, name: &str) -> Result<(), ControllerError> {
        match JOURNAL_LEVEL_SETTINGS.into_iter().find(|&setting| setting == name) {
            Some(setting) => self.check_is_agreed(setting, FeatureLevel::JOURNAL),
            None => Ok(()),
        }
    }

    pub(super) fn check_is_agreed(
        &self,
        feature: &'static str,
        needed: FeatureLevel,
    ) -> Result<(), ControllerError> {
        let agreed = self.image.agreed_features();
        if agreed >= needed {
            Ok(())
        } else {
            Err(ControllerError::NotAgreed { feature, needed, agreed })
        }
    }
}
