//! The source topics of a mirror topic. Links and their notices also travel in requests, so the protocol crate declares
//! those.

use ringlog_config::Properties;
use ringlog_protocol::{Offset, wire_structs};
use uuid::Uuid;

use super::config_record::ConfigRecord;

pub use ringlog_protocol::messages::link::{
    Link, LinkMode, LinkState, Notice, NoticeKind, Promotion, SourceSetting,
};

/// A mirrored topic lists its lineage under this name, but only to a DescribeConfigs that asks for it by name, so that
/// no tool copies it as if it were a setting.
pub const LINEAGE_SETTING: &str = "ringlog.mirror.lineage";

wire_structs! {
    /// A topic of another cluster that is mirrored into a local one, partition for partition.
    pub struct SourceTopic {
        link_id: Uuid,
        /// Its name at the source.
        topic: String,
        /// Its id at the source; nil if the source is too old to have one.
        topic_id: Uuid,
        /// Its number of partitions at the source. A merged topic may have more.
        partitions: i32,
        /// Each partition's start offset when the topic was first seen, or missing or -1 if unknown. Records below it
        /// do not count as lost.
        start_offsets: Vec<Offset>,
        /// The clusters that its records have passed through, the source among them, in order of their ids.
        lineage: Vec<String>,
        /// The settings that follow the source, as it last had them.
        settings: Vec<ConfigRecord>,
        /// Why copying from it has stopped for good, if it has.
        halt: Option<NoticeKind>,
    }
}

impl SourceTopic {
    pub fn properties(&self) -> Properties {
        ConfigRecord::to_properties(&self.settings)
    }

    /// The source's `delete.retention.ms`, if it compacts the topic.
    pub fn delete_retention_ms(&self) -> Option<i64> {
        let value = |name| Some(&self.settings.iter().find(|it| it.name == name)?.value);
        value("cleanup.policy").filter(|policy| policy.contains("compact"))?;
        value("delete.retention.ms")?.parse().ok()
    }

    /// Whether the source's ids show that `seen` is another topic of the same name.
    pub fn is_replaced_by(&self, seen: &Self) -> bool {
        !self.topic_id.is_nil() && !seen.topic_id.is_nil() && self.topic_id != seen.topic_id
    }

    /// Returns a copy with the changeable fields taken from `seen`. A new partition of the source starts at offset 0.
    pub fn updated(&self, seen: Self) -> Self {
        let partitions = self.partitions.max(seen.partitions);
        let mut start_offsets = self.start_offsets.clone();
        if partitions > self.partitions {
            start_offsets.resize(self.partitions as usize, Offset::NONE);
            start_offsets.resize(partitions as usize, Offset(0));
        }
        let topic_id = if self.topic_id.is_nil() { seen.topic_id } else { self.topic_id };
        Self { topic_id, partitions, start_offsets, ..seen }
    }
}
