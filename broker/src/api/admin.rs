//! What the administrative APIs have in common: asking the controller, reporting its verdicts, and the names that the
//! wire gives to resources and rights.

use std::hash::Hash;

use foldhash::HashMap;
use ringlog_protocol::ErrorCode;

use super::Context;
use crate::config::Quoted;
use crate::metadata::{Controller, Refusal, Resource, Scope};

/// With no access control, everybody may do all that applies to a topic: read, write, create, delete, alter, describe,
/// describe settings and alter settings. One bit for each, by Kafka's number for it.
pub(super) const TOPIC_OPERATIONS: i32 = 0b1101_1111_1000;
/// The same for the cluster: create, alter, describe, cluster actions, both on settings, and idempotent writes.
pub(super) const CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;
/// In place of either, when the client did not ask.
pub(super) const OPERATIONS_OMITTED: i32 = i32::MIN;

const TOPIC_RESOURCE: i8 = 2;
const BROKER_RESOURCE: i8 = 4;

/// Has the controller run `step` on each item, as one commit. Items that have the same key are refused, and reported
/// once, since nobody can tell which was meant. The outcomes are in the order of the items.
pub(super) async fn decide_each<I, K, T>(
    context: &Context,
    items: Vec<I>,
    validate_only: bool,
    key: impl Fn(&I) -> K,
    step: impl Fn(&mut Controller, I) -> Result<T, Refusal> + Send + 'static,
) -> Vec<(K, Result<T, Refusal>)>
where
    I: Send + 'static,
    K: Hash + Eq,
    T: Send + 'static,
{
    let mut mentions: HashMap<K, usize> = HashMap::default();
    items.iter().for_each(|item| *mentions.entry(key(item)).or_default() += 1);
    let once_each = items.into_iter().filter_map(|item| {
        let (key, count) = mentions.remove_entry(&key(&item))?;
        Some((
            key,
            if count == 1 {
                Ok(item)
            } else {
                Err(Refusal::Request("the request names it twice".to_owned()))
            },
        ))
    });
    let (keys, items): (Vec<K>, Vec<_>) = once_each.unzip();

    let outcomes = context.shard.control(move |controller| {
        controller.unless_validating(validate_only, |controller| {
            items.into_iter().map(|item| step(controller, item?)).collect::<Vec<_>>()
        })
    });
    match outcomes.await {
        Ok(outcomes) => keys.into_iter().zip(outcomes).collect(),
        Err(refusal) => keys.into_iter().map(|key| (key, Err(refusal.clone()))).collect(),
    }
}

/// An outcome as an error code and message.
pub(super) fn verdict<T>(outcome: &Result<T, Refusal>) -> (ErrorCode, Option<String>) {
    match outcome {
        Ok(_) => (ErrorCode::NONE, None),
        Err(refusal) => (refusal.code(), Some(refusal.to_string())),
    }
}

/// What a request about settings names.
pub(super) fn resource(resource_type: i8, name: &str) -> Result<Resource, Refusal> {
    match resource_type {
        TOPIC_RESOURCE => Ok(Resource::Topic(name.to_owned())),
        BROKER_RESOURCE if name.is_empty() => Ok(Resource::Brokers(Scope::Cluster)),
        BROKER_RESOURCE => match name.parse::<i32>() {
            Ok(id) if id.to_string() == name => Ok(Resource::Brokers(Scope::Node(id))),
            _ => Err(Refusal::Request(format!(
                "a broker is named by its id, not by {}",
                Quoted(name)
            ))),
        },
        _ => Err(Refusal::Request(format!(
            "only topics and brokers have settings, not resources of type {resource_type}"
        ))),
    }
}

/// Refuses a list of changes that names a setting twice.
pub(super) fn check_distinct<T>(edits: Vec<(String, T)>) -> Result<Vec<(String, T)>, Refusal> {
    let mut seen = foldhash::HashSet::default();
    match edits.iter().find(|(name, _)| !seen.insert(name)) {
        Some((name, _)) => {
            Err(Refusal::Request(format!("the setting {} is named twice", Quoted(name))))
        }
        None => Ok(edits),
    }
}

/// The value of a change that needs one.
pub(super) fn required(name: &str, value: Option<String>) -> Result<String, Refusal> {
    value.ok_or_else(|| Refusal::Request(format!("the setting {} is given no value", Quoted(name))))
}
