//! A broker's errors in plain words: what they mean, and what to do.

use ringlog_client::Error;
use ringlog_client::unstable::ResponseError;
use ringlog_protocol::{ApiKey, ErrorCode};

use crate::Failure;
use crate::output::safe;

/// From this key on, APIs are Ringlog's own.
const FIRST_OWN_API: i16 = 32_000;

/// Turns an error of a response into a failure to do `action`.
pub(super) fn check(code: ErrorCode, message: Option<&str>, action: &str) -> Result<(), Failure> {
    if code.is_ok() { Ok(()) } else { Err(broker_error(code, message, action)) }
}

/// Turns the first error of `response` into a failure to do `action`.
pub(super) fn check_response<R: ResponseError>(response: R, action: &str) -> Result<R, Failure> {
    match response.first_error() {
        Some((code, message)) => Err(broker_error(code, message, action)),
        None => Ok(response),
    }
}

/// The failure to do `action`, with a hint.
pub(super) fn broker_error(code: ErrorCode, message: Option<&str>, action: &str) -> Failure {
    let cause = message.filter(|text| !text.is_empty()).or(meaning(code));
    let cause = cause.map_or(code.to_string(), str::to_owned);
    let line = format!("cannot {action}: {cause}");
    match hint(code) {
        Some(hint) => format!("{}\n{hint}", safe(&line)).into(),
        None => safe(&line).into(),
    }
}

/// An error of the admin client in plain words. Where it gave up retrying, the last failure is the cause.
pub(super) fn admin_failure(error: &Error) -> Failure {
    match (error, wire_code(error)) {
        (Error::Timeout { last_failure: Some(cause), .. }, _) => admin_failure(cause),
        (_, Some(ErrorCode::NOT_CONTROLLER)) => {
            "the cluster has no active controller; most of its voters must be running".into()
        }
        (Error::Broker { action, message, .. }, Some(code)) => {
            broker_error(code, message.as_deref(), action)
        }
        _ => error.to_string().into(),
    }
}

pub(super) fn wire_code(error: &Error) -> Option<ErrorCode> {
    error.code().map(|code| ErrorCode(code.number()))
}

/// Why a broker lacks an API that a command needs.
pub(super) fn missing_api(key: ApiKey) -> &'static str {
    match key.0 {
        FIRST_OWN_API.. => "Only Ringlog has this. Name a Ringlog node with --bootstrap-server.",
        _ => "This needs a later release of Kafka. For this one, use the tools that came with it.",
    }
}

/// The codes that daily work meets, for a response that has no words of its own.
fn meaning(code: ErrorCode) -> Option<&'static str> {
    Some(match code {
        ErrorCode::UNKNOWN_TOPIC_OR_PARTITION | ErrorCode::GROUP_ID_NOT_FOUND => {
            "it does not exist"
        }
        ErrorCode::INVALID_TOPIC_EXCEPTION => {
            "a topic's name is up to 249 ASCII letters, digits, dots, dashes and underscores"
        }
        ErrorCode::NON_EMPTY_GROUP => "it has members",
        ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC => "its members are reading that topic",
        ErrorCode::LEADER_NOT_AVAILABLE => "it has no leader",
        _ => return None,
    })
}

/// What a person can do about an error code.
pub(super) fn hint(code: ErrorCode) -> Option<&'static str> {
    Some(match code {
        ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => "See what exists with: ringlog topic list",
        ErrorCode::TOPIC_ALREADY_EXISTS => {
            "Change it with `ringlog topic alter`, or accept it as it is with --if-not-exists."
        }
        ErrorCode::GROUP_ID_NOT_FOUND => "See what exists with: ringlog group list",
        ErrorCode::NON_EMPTY_GROUP | ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC => {
            "Stop the group's consumers first. See who they are with: ringlog group describe"
        }
        ErrorCode::TOPIC_AUTHORIZATION_FAILED
        | ErrorCode::GROUP_AUTHORIZATION_FAILED
        | ErrorCode::CLUSTER_AUTHORIZATION_FAILED
        | ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED => {
            "Log in as a user who may, with --command-config FILE, or have the right granted with \
             `ringlog acl add`."
        }
        ErrorCode::SECURITY_DISABLED => {
            "Switch ACLs on in every node's settings, with \
             authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer"
        }
        ErrorCode::MESSAGE_TOO_LARGE => {
            "Raise the limit with: ringlog topic alter TOPIC --config max.message.bytes=BYTES"
        }
        ErrorCode::NOT_ENOUGH_REPLICAS | ErrorCode::LEADER_NOT_AVAILABLE => {
            "See which nodes are down with: ringlog cluster status"
        }
        _ => return None,
    })
}
