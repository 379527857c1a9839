//! Selects the settings that a mirror topic takes from its source topic, and reads and writes the
//! lineage, which lists the clusters that a topic's records come from.

use std::collections::BTreeSet;

use ringlog_config::{ConfigLevel, Quoted, items};
use ringlog_metadata::records::ConfigRecord;
use ringlog_metadata::{LINEAGE_SETTING, Topic};
use ringlog_protocol::messages::describe_configs::DescribeConfigsResourceResult as Entry;

/// This is far more clusters than records pass through, even where merges bring chains together.
const MAX_LINEAGE: usize = 256;

/// Kafka's cluster ids have 22 characters.
pub(crate) const MAX_CLUSTER_ID_BYTES: usize = 64;

/// These are copied even where the source has them from its broker's defaults. A different default
/// here would delete records that the source keeps, or treat them in another way.
const ALWAYS_FOLLOWED: [&str; 8] = [
    "cleanup.policy",
    "delete.retention.ms",
    "max.compaction.lag.ms",
    "max.message.bytes",
    "message.timestamp.type",
    "min.compaction.lag.ms",
    "retention.bytes",
    "retention.ms",
];

/// These are copied where the source topic has a value of its own. All other settings concern the
/// destination's disks and replicas, so the destination chooses them.
const FOLLOWED_IF_SET: [&str; 6] = [
    "compression.type",
    "message.timestamp.after.max.ms",
    "message.timestamp.before.max.ms",
    "min.cleanable.dirty.ratio",
    "segment.bytes",
    "segment.ms",
];

/// DescribeConfigs' code for a value that was given to the topic itself.
const TOPIC_SOURCE: i8 = 1;

/// What a source topic's settings mean for its copy.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Description {
    pub settings: Vec<ConfigRecord>,
    pub lineage: Vec<String>,
    /// A sentence for each value that Ringlog does not allow.
    pub left_out: Vec<String>,
}

pub(crate) fn names_to_ask_for() -> Vec<String> {
    let names = ALWAYS_FOLLOWED.into_iter().chain(FOLLOWED_IF_SET).chain([LINEAGE_SETTING]);
    names.map(str::to_owned).collect()
}

/// The value of [`LINEAGE_SETTING`]; `None` for a topic that is not mirrored.
pub fn lineage_text(topic: &Topic) -> Option<String> {
    let clusters = topic.source_topics.iter().flat_map(|origin| &origin.lineage);
    let clusters: BTreeSet<_> = clusters.map(String::as_str).collect();
    topic.is_read_only().then(|| Vec::from_iter(clusters).join(","))
}

pub(crate) fn describe(cluster_id: &str, entries: &[Entry]) -> Result<Description, String> {
    let find = |name: &str| entries.iter().find(|entry| entry.name == name);
    let upstream = find(LINEAGE_SETTING).and_then(|entry| entry.value.as_deref());
    let lineage: BTreeSet<_> = items(upstream.unwrap_or_default()).chain([cluster_id]).collect();
    if lineage.len() > MAX_LINEAGE || lineage.iter().any(|id| id.len() > MAX_CLUSTER_ID_BYTES) {
        return Err(format!("its lineage is not a list of at most {MAX_LINEAGE} cluster ids"));
    }
    let lineage = lineage.into_iter().map(str::to_owned).collect();

    let own = FOLLOWED_IF_SET.into_iter().filter_map(find);
    let own = own.filter(|entry| entry.config_source == TOPIC_SOURCE);
    let (mut settings, mut left_out) = (Vec::new(), Vec::new());
    for Entry { name, value, .. } in ALWAYS_FOLLOWED.into_iter().filter_map(find).chain(own) {
        let Some(text) = value else { continue };
        // Kafka takes any negative retention for "no limit".
        let is_unlimited = name.starts_with("retention.") && text.starts_with('-');
        match ConfigLevel::Topic.checked(name, if is_unlimited { "-1" } else { text }) {
            Ok(value) => settings.push(ConfigRecord { name: name.clone(), value }),
            Err(_) => left_out.push(format!(
                "its {name} of {} is not allowed here, and does not follow",
                Quoted(text)
            )),
        }
    }
    Ok(Description { settings, lineage, left_out })
}

#[cfg(test)]
mod tests {
    use super::*;

    const BROKER_SOURCE: i8 = 4;

    fn described(entries: &[(&str, &str, i8)]) -> Result<Description, String> {
        let entries = entries.iter().map(|&(name, value, config_source)| Entry {
            name: name.into(),
            value: Some(value.into()),
            config_source,
            ..Default::default()
        });
        describe("b", &entries.collect::<Vec<_>>())
    }

    #[test]
    fn retention_follows_from_a_default_and_the_destinations_own_concerns_never_do() {
        let Description { settings, left_out, .. } = described(&[
            ("retention.ms", "-3600000", BROKER_SOURCE),
            ("segment.ms", "5", BROKER_SOURCE),
            ("segment.bytes", "14", TOPIC_SOURCE),
            ("compression.type", "lz4", TOPIC_SOURCE),
            ("min.insync.replicas", "2", TOPIC_SOURCE),
        ])
        .unwrap();
        let settings: Vec<_> = settings.iter().map(|it| (&*it.name, &*it.value)).collect();
        assert_eq!(settings, [("retention.ms", "-1"), ("compression.type", "lz4")]);
        assert!(matches!(&left_out[..], [only] if only.contains("segment.bytes")), "{left_out:?}");
    }

    #[test]
    fn a_lineage_gains_the_source_and_is_bounded() {
        assert_eq!(described(&[]).unwrap().lineage, ["b"]);
        assert_eq!(described(&[(LINEAGE_SETTING, "c,a", 5)]).unwrap().lineage, ["a", "b", "c"]);
        let many: Vec<_> = (0..MAX_LINEAGE).map(|id| id.to_string()).collect();
        assert!(described(&[(LINEAGE_SETTING, &many.join(","), 5)]).is_err());
    }
}
