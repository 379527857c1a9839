//! Reads a topic's settings, and judges whether a change to one lets the broker drop records that it would have kept.

use std::collections::{BTreeMap, BTreeSet};

use ringlog_config::items;
use ringlog_metadata::LINEAGE_SETTING;
use ringlog_protocol::messages::describe_configs::{
    DescribeConfigsRequest, DescribeConfigsResource, DescribeConfigsResourceResult,
};

use crate::Failure;
use crate::client::Client;
use crate::errors::check;

/// The protocol's number for a topic, as something that has settings.
pub(super) const TOPIC: i8 = 2;

/// The protocol's number for a value that was given to the topic itself.
const OWN_SOURCE: i8 = 1;

pub(super) type Settings = BTreeMap<String, Setting>;

#[derive(serde::Serialize)]
pub(super) struct Setting {
    pub(super) value: Option<String>,
    /// Whether the topic has it from the broker.
    pub(super) inherited: bool,
    /// What the value would be without the topic's own, if the broker tells.
    #[serde(skip)]
    pub(super) fallback: Option<String>,
}

pub(super) async fn read(
    client: &Client,
    topics: impl IntoIterator<Item = &String>,
) -> Result<BTreeMap<String, Result<Settings, Failure>>, Failure> {
    read_some(client, topics, None).await
}

/// Those of `topics` that only a link may write. They alone have a lineage, which is told only when asked for by name.
/// Asking about the links instead would need a right on the whole cluster.
pub(super) async fn mirrors(
    client: &Client,
    topics: impl IntoIterator<Item = &String>,
) -> Result<BTreeSet<String>, Failure> {
    let mut found = read_some(client, topics, Some(LINEAGE_SETTING)).await?;
    found.retain(|_, read| read.as_ref().is_ok_and(|it| it.contains_key(LINEAGE_SETTING)));
    Ok(found.into_keys().collect())
}

async fn read_some(
    client: &Client,
    topics: impl IntoIterator<Item = &String>,
    only: Option<&str>,
) -> Result<BTreeMap<String, Result<Settings, Failure>>, Failure> {
    let resources = topics.into_iter().map(|name| DescribeConfigsResource {
        resource_type: TOPIC,
        resource_name: name.clone(),
        configuration_keys: only.map(|name| vec![name.to_owned()]),
    });
    let request = DescribeConfigsRequest {
        resources: resources.collect(),
        include_synonyms: true,
        include_documentation: false,
    };
    let results = client.send(&request).await?.results.into_iter().map(|it| {
        let action = format!("read the settings of topic {:?}", it.resource_name);
        let settings = check(it.error_code, it.error_message.as_deref(), &action)
            .map(|()| it.configs.into_iter().map(setting).collect());
        (it.resource_name, settings)
    });
    Ok(results.collect())
}

fn setting(described: DescribeConfigsResourceResult) -> (String, Setting) {
    let inherited = described.config_source != OWN_SOURCE;
    let synonym = described.synonyms.into_iter().find(|it| it.source != OWN_SOURCE);
    // A broker's setting may count in hours or minutes, where a topic's counts in milliseconds.
    let fallback =
        synonym.filter(|it| !it.name.ends_with(".hours") && !it.name.ends_with(".minutes"));
    let fallback =
        if inherited { described.value.clone() } else { fallback.and_then(|it| it.value) };
    (described.name, Setting { value: described.value, inherited, fallback })
}

/// What may be lost if `name` goes from `old` to `new`. A value that is not known counts as the worst.
pub(super) fn danger(name: &str, old: Option<&str>, new: Option<&str>) -> Option<&'static str> {
    // A negative limit is none.
    let limit = |text: Option<&str>| text?.parse::<i64>().ok().map(i64::cast_unsigned);
    let is_lowered = limit(old).zip(limit(new)).is_none_or(|(old, new)| new < old);
    let has = |text: &str, word: &str| items(text).any(|item| item.eq_ignore_ascii_case(word));
    let gains = |word| new.is_none_or(|it| has(it, word)) && !old.is_some_and(|it| has(it, word));
    match name {
        "retention.ms" if is_lowered => Some("records older than that will be deleted"),
        "retention.bytes" if is_lowered => {
            Some("the oldest records of a larger partition will be deleted")
        }
        "delete.retention.ms" if is_lowered => Some("tombstones older than that will be deleted"),
        "min.compaction.lag.ms" | "max.compaction.lag.ms" if is_lowered => {
            Some("compaction will delete the earlier records of a key sooner")
        }
        "cleanup.policy" if gains("compact") => {
            Some("all but the last record of each key will be deleted")
        }
        "cleanup.policy" if gains("delete") => {
            Some("records beyond retention.ms or retention.bytes will be deleted")
        }
        "unclean.leader.election.enable" if gains("true") => {
            Some("a replica that lacks acknowledged records may become the leader")
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_changes_that_can_drop_records_are_dangerous() {
        for (name, old, new, expected) in [
            ("retention.ms", "1000", Some("999"), true),
            ("retention.ms", "1000", Some("1000"), false),
            ("retention.ms", "1000", Some("-1"), false),
            ("retention.ms", "1000", None, true),
            ("retention.bytes", "-1", Some("9999999999"), true),
            ("cleanup.policy", "delete", Some("Compact, delete"), true),
            ("cleanup.policy", "compact", Some("delete"), true),
            ("cleanup.policy", "compact,delete", Some("delete"), false),
            ("unclean.leader.election.enable", "false", Some("TRUE"), true),
            ("unclean.leader.election.enable", "true", Some("false"), false),
            ("max.message.bytes", "1000", Some("1"), false),
        ] {
            assert_eq!(danger(name, Some(old), new).is_some(), expected, "{name} {old} {new:?}");
        }
    }
}
