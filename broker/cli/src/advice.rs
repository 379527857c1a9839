//! A broker's error codes in plain words: what they mean, and what to do.

use ringlog_protocol::{ApiKey, ErrorCode};

/// From this key on, APIs are Ringlog's own.
const FIRST_OWN_API: i16 = 32_000;

/// Why a broker lacks an API that a command needs.
pub(super) fn missing_api(key: ApiKey) -> &'static str {
    match key.0 {
        FIRST_OWN_API.. => "Only Ringlog has this. Name a Ringlog node with --bootstrap-server.",
        _ => "This needs a later release of Kafka. For this one, use the tools that came with it.",
    }
}

/// The codes that daily work meets, for a response that has no words of its own.
pub(super) fn meaning(code: ErrorCode) -> Option<&'static str> {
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
pub(super) fn cure(code: ErrorCode) -> Option<&'static str> {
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
