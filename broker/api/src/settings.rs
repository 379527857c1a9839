//! What the APIs that read and change settings have in common: the names that the wire gives to resources, the rights
//! that they need, and the course of a change, which is the same whether it replaces settings or edits them.

use foldhash::HashMap;
use ringlog_authorizer::{Denied, Operation};
use ringlog_config::Quoted;
use ringlog_controller::{ConfigResource, Controller, ControllerError};
use ringlog_metadata::Scope;
use ringlog_protocol::messages::alter_configs::AlterConfigsResourceResponse as Outcome;
use ringlog_protocol::{ErrorCode, NodeId};

use super::Context;
use super::admin::{self, ActiveController};

const TOPIC_RESOURCE: i8 = 2;
const BROKER_RESOURCE: i8 = 4;

/// What a request asks for one resource.
pub(super) trait Alteration {
    /// The resource's type and name.
    fn target(&self) -> (i8, &str);

    /// The settings that it names.
    fn names(&self) -> Vec<&str>;
}

/// What a request about settings names.
pub(super) fn resource(resource_type: i8, name: &str) -> Result<ConfigResource, ControllerError> {
    match resource_type {
        TOPIC_RESOURCE => Ok(ConfigResource::Topic(name.to_owned())),
        BROKER_RESOURCE if name.is_empty() => Ok(ConfigResource::Brokers(Scope::Cluster)),
        BROKER_RESOURCE => match name.parse::<i32>() {
            Ok(id) if id.to_string() == name => {
                Ok(ConfigResource::Brokers(Scope::Node(NodeId(id))))
            }
            _ => Err(ControllerError::Request(format!(
                "a broker is named by its id, not by {}",
                Quoted(name)
            ))),
        },
        _ => Err(ControllerError::Request(format!(
            "only topics and brokers have settings, not resources of type {resource_type}"
        ))),
    }
}

/// Checks `operation` on what a request about settings names. Whatever is not a topic counts as the cluster.
pub(super) fn require(
    context: &Context,
    operation: Operation,
    resource_type: i8,
    name: &str,
) -> Result<(), Denied> {
    match resource_type {
        TOPIC_RESOURCE => context.require(operation, ringlog_authorizer::Resource::Topic(name)),
        _ => context.require(operation, ringlog_authorizer::Resource::Cluster),
    }
}

/// Takes out the resources whose settings the client may not change, and returns the answers for them.
pub(super) fn take_denied(context: &Context, asked: &mut Vec<impl Alteration>) -> Vec<Outcome> {
    admin::take_denied(
        asked,
        |asked| {
            let (kind, name) = asked.target();
            Ok(require(context, Operation::AlterConfigs, kind, name)?)
        },
        |asked, result| outcome(owned_target(&asked), result),
    )
}

/// Has the controller run `step` on each resource, as [`admin::decide_each`] does.
pub(super) fn decide<A: Alteration>(
    active: ActiveController<'_>,
    asked: Vec<A>,
    validate_only: bool,
    step: impl Fn(&mut Controller, A) -> Result<(), ControllerError>,
) -> Vec<Outcome> {
    let decided = admin::decide_each(active, asked, validate_only, owned_target, step);
    decided.into_iter().map(|(target, result)| outcome(target, admin::api_error(&result))).collect()
}

/// Logs the outcome of each change. The values are left out, since any of them could be a secret.
pub(super) fn audit(
    context: &Context,
    verb: &str,
    asked: &[impl Alteration],
    outcomes: &[Outcome],
) {
    let by_target = HashMap::from_iter(asked.iter().map(|asked| (asked.target(), asked)));
    for Outcome { resource_type, resource_name, error_code, .. } in outcomes {
        let kind = if *resource_type == TOPIC_RESOURCE { "topic" } else { "broker" };
        let names = by_target.get(&(*resource_type, resource_name.as_str())).map(|it| it.names());
        let names = names.map(|names| format!(" {}", Quoted(&names.join(", "))));
        let (names, name) = (names.unwrap_or_default(), Quoted(resource_name));
        context.audit(format_args!("{verb} the settings{names} of {kind} {name}"), *error_code);
    }
}

fn owned_target(asked: &impl Alteration) -> (i8, String) {
    let (kind, name) = asked.target();
    (kind, name.to_owned())
}

fn outcome(
    (resource_type, resource_name): (i8, String),
    (error_code, error_message): (ErrorCode, Option<String>),
) -> Outcome {
    Outcome { error_code, error_message, resource_type, resource_name }
}

/// Refuses a list of changes that names a setting twice.
pub(super) fn check_distinct<T>(
    edits: Vec<(String, T)>,
) -> Result<Vec<(String, T)>, ControllerError> {
    let mut seen = foldhash::HashSet::default();
    match edits.iter().find(|(name, _)| !seen.insert(name)) {
        Some((name, _)) => {
            Err(ControllerError::Request(format!("the setting {} is named twice", Quoted(name))))
        }
        None => Ok(edits),
    }
}

/// The value of a change that needs one.
pub(super) fn required(name: &str, value: Option<String>) -> Result<String, ControllerError> {
    value.ok_or_else(|| {
        ControllerError::Request(format!("the setting {} is given no value", Quoted(name)))
    })
}
