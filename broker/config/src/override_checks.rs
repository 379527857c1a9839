//! Checks that each `listener.name.<listener>.<setting>` reaches a listener that exists.

use ringlog_security::SecurityProtocol;
use ringlog_security::sasl::Mechanism;

use super::listeners::ListenerSettings;
use super::monitoring::{self, MonitoringConfig};
use super::overrides::without_prefix;
use super::registry::overridden;
use super::{ConfigError, Listener, Properties, Setting};

/// A typo in a listener's name would leave that listener without its security settings, so it is refused. Returns
/// warnings about the settings that reach no listener but leave none exposed.
pub(super) fn check(
    properties: &Properties,
    network: &ListenerSettings,
    all: &[Listener],
    monitoring: &MonitoringConfig,
) -> Result<Vec<String>, ConfigError> {
    let (mut own, mapped) = (network.names(all), network.mapped()?);
    own.extend(monitoring.tls.as_ref().map(|_| monitoring::LISTENER_NAME));
    // Nodes may share one file, and differ in their listeners. Kafka's files map each protocol to itself.
    let elsewhere = mapped.iter().map(|(name, _)| *name);
    let elsewhere: Vec<_> =
        elsewhere.filter(|name| SecurityProtocol::parse(name).is_none()).collect();
    let is_secured = monitoring.tls.is_some()
        || all.iter().any(|listener| listener.protocol != SecurityProtocol::Plaintext);
    let mut warnings = Vec::new();
    for name in properties.keys() {
        let Some(setting) = overridden(name) else { continue };
        let is_for = |listeners: &[&str]| listeners.iter().any(|it| applies(name, it, setting));
        if is_for(&own) {
            let lacks_it = |Listener { protocol, .. }: &Listener| {
                (setting.name.starts_with("ssl.") && !protocol.uses_tls())
                    || (setting.name.starts_with("sasl.") && !protocol.uses_sasl())
            };
            let idle = all.iter().find(|it| lacks_it(it) && applies(name, &it.name, setting));
            warnings.extend(idle.map(|it| {
                format!(
                    "{name:?} has no effect, since the protocol of {} is {}",
                    it.name, it.protocol
                )
            }));
            continue;
        }
        // A missing key or connection limit does not make a listener less secure.
        let restricts = !["ssl.key", "max."].iter().any(|family| setting.name.starts_with(family));
        // A controller may have the brokers' file, but a name that is nearly its own is meant for it.
        let named = name.split('.').nth(2).unwrap_or_default().to_uppercase();
        let is_typo = own.iter().any(|it| strsim::osa_distance(&named, &it.to_uppercase()) <= 2);
        let is_shared = is_for(&elsewhere) || !network.has_clients(all) && !is_typo;
        if restricts && is_secured && !is_shared {
            let listeners = Vec::from_iter(all.iter().map(|it| it.name.to_lowercase())).join(", ");
            return Err(ConfigError::NoSuchListener { name: name.clone(), listeners });
        }
        warnings.push(format!("{name:?} has no effect, since there is no listener of that name"));
    }
    Ok(warnings)
}

/// Whether `name` gives `setting` to `listener`, or to one of its mechanisms.
fn applies(name: &str, listener: &str, setting: &Setting) -> bool {
    let between = without_prefix(name, listener).and_then(|rest| rest.strip_suffix(setting.name));
    between.is_some_and(|between| match between.strip_suffix('.') {
        None => between.is_empty(),
        Some(mechanism) => {
            let is_kafkas = ["gssapi", "oauthbearer"].contains(&&*mechanism.to_ascii_lowercase());
            (is_kafkas || Mechanism::named(mechanism).is_some())
                && ["sasl.jaas.config", "connections.max.reauth.ms"].contains(&setting.name)
        }
    })
}
