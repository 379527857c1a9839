//! Checks for mistakes that would leave a node less secure or less durable than its operator intended. Other mistakes
//! get a warning, but these stop start-up.

use ringlog_security::sasl::EXAMPLE_PASSWORD;

use super::{ConfigError, ignored};

/// The settings that affect security or durability, besides those of TLS and SASL.
const CRITICAL_SETTINGS: &str = "
    allow.everyone.if.no.acl.found authorizer.class.name connections.max.reauth.ms controller.listener.names
    inter.broker.listener.name listener.security.protocol.map password.encoder.old.secret password.encoder.secret
    security.inter.broker.protocol super.users
    default.replication.factor log.dir log.dirs log.flush.interval.messages min.insync.replicas";

/// What manuals write in place of a password.
const EXAMPLE_PASSWORDS: [&str; 2] = [EXAMPLE_PASSWORD, "..."];

/// Refuses an unknown name if it is probably a typo for a critical setting. `nearest` finds the known name that is
/// closest to a given one.
pub(super) fn check_unknown(
    name: &str,
    value: &str,
    nearest: impl Fn(&str) -> Option<&'static str>,
) -> Result<(), ConfigError> {
    let dotted = name.to_ascii_lowercase().replace(['_', '-'], ".");
    // The typo may be in a listener's prefix or after it. `KAFKA_` is left over from a container's variables.
    let first_word = dotted.split('.').next().unwrap_or_default();
    let has_prefix =
        strsim::osa_distance(first_word, "listener") <= 2 || name.starts_with("KAFKA_");
    let endings = dotted.match_indices('.').filter(|_| has_prefix).map(|(at, _)| &dotted[at + 1..]);
    let is_critical = |meant: &&str| {
        ["ssl.", "sasl."].iter().any(|family| meant.contains(family))
            || CRITICAL_SETTINGS.split_whitespace().any(|known| known == *meant)
            || ignored::is_unsupported_security_setting(meant, value)
            || (*meant == "listeners" && ["SSL", "SASL"].iter().any(|word| value.contains(word)))
    };
    match [&*dotted].into_iter().chain(endings).filter_map(nearest).find(is_critical) {
        Some(meant) if !value.is_empty() => {
            Err(ConfigError::NearMiss { name: name.to_owned(), meant })
        }
        _ => Ok(()),
    }
}

/// Refuses a secret in which a password is one that anybody can read in a manual, or a variable that was never filled in.
pub(super) fn check_secret(name: &str, text: &str) -> Result<(), ConfigError> {
    let is_example = |word: &str| {
        EXAMPLE_PASSWORDS.iter().any(|example| example.eq_ignore_ascii_case(word))
            || ["${", "$("].iter().any(|opening| word.starts_with(opening))
    };
    match text.split(|it: char| it.is_whitespace() || "\"'=,;[]".contains(it)).any(is_example) {
        true => Err(ConfigError::ExamplePassword { name: name.to_owned() }),
        false => Ok(()),
    }
}
