//! All the tables of settings together, and look-ups in them by name.

use super::error::Suggestion;
use super::listeners::ListenerSettings;
use super::topic::TopicSettings;
use super::{
    AccessConfig, BrokerConfig, GroupConfig, MonitoringConfig, Properties, QuorumConfig, Setting,
    ThrottleRates, TransactionConfig, clients, ignored, overrides, peers, sasl, tls,
};

/// Every setting that has an effect, as `server.properties` knows it.
pub fn broker_settings() -> impl Iterator<Item = &'static Setting> {
    [
        BrokerConfig::SETTINGS,
        ListenerSettings::SETTINGS,
        tls::SslSettings::SETTINGS,
        sasl::SaslSettings::SETTINGS,
        clients::ClientLimits::SETTINGS,
        peers::PeerSettings::SETTINGS,
        QuorumConfig::SETTINGS,
        TopicSettings::SETTINGS,
        ThrottleRates::SETTINGS,
        GroupConfig::SETTINGS,
        TransactionConfig::SETTINGS,
        AccessConfig::SETTINGS,
        MonitoringConfig::SETTINGS,
    ]
    .into_iter()
    .flatten()
}

/// The settings to report for a topic: all that have an effect, and the others that it was given.
pub fn topic_settings(overrides: &Properties) -> impl Iterator<Item = &'static Setting> {
    let given = ignored::IGNORED_TOPIC_SETTINGS
        .iter()
        .filter(|setting| overrides.contains_key(setting.name));
    TopicSettings::SETTINGS.iter().chain(given)
}

pub(super) fn setting_named(name: &str) -> Option<&'static Setting> {
    let is_named = |setting: &&Setting| setting.spellings().any(|known| known.name == name);
    broker_settings().find(is_named).or_else(|| overridden(name))
}

pub(super) fn suggest(name: &str) -> Suggestion {
    match broker_settings().find(|setting| setting.topic_name == Some(name)) {
        Some(setting) => Suggestion(Some(setting.name)),
        None => {
            let effective =
                broker_settings().flat_map(Setting::spellings).map(|spelling| spelling.name);
            Suggestion::among(effective.chain(ignored::broker_names()), name)
        }
    }
}

/// The setting that `name` gives for one listener, if it is of that form.
pub(super) fn overridden(name: &str) -> Option<&'static Setting> {
    let rest = name.strip_prefix(overrides::PREFIX)?;
    broker_settings().filter(|setting| setting.is_per_listener).find(|setting| {
        rest.strip_suffix(setting.name).is_some_and(|listener| listener.ends_with('.'))
    })
}
