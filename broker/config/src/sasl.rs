//! Kafka's `sasl.*` settings, resolved for each listener that uses SASL.

use std::collections::BTreeMap;
use std::time::Duration;

use ringlog_security::Secret;
use ringlog_security::sasl::{FirstUser, Jaas, Mechanism};

use super::macros::settings;
use super::setting::Setting;
use super::value::ConfigType::{Int, ListOf, Long, Password};
use super::value::at_least;
use super::{ConfigError, Layers, Listener, Properties, overrides};

const MECHANISMS: &str = "sasl.enabled.mechanisms";
const JAAS: &str = "sasl.jaas.config";
const FIRST_USERS: &str = "sasl.scram.initial.users";

settings! {
    pub(super) struct SaslSettings {
        /// The enabled mechanisms. PLAIN accepts a stored user only if its SCRAM mechanism is also enabled. Kafka's
        /// default is GSSAPI.
        mechanisms: Vec<String> = Setting::new(MECHANISMS, ListOf(Mechanism::NAMES))
            .default("SCRAM-SHA-256,SCRAM-SHA-512")
            .per_listener(),
        /// Usually set as `listener.name.<listener>.<mechanism>.sasl.jaas.config`. Each `user_NAME="PASSWORD"` defines
        /// a PLAIN user. `username` and `password` are the node's own credentials.
        jaas: Option<Secret> = Setting::new(JAAS, Password).per_listener(),
        /// Ringlog only. The users to create if the cluster has never had one, as
        /// `SCRAM-SHA-256=[name=admin,password=secret]`.
        first_users: Option<Secret> = Setting::new(FIRST_USERS, Password),
        /// The maximum request size before authentication. Kafka's default is 524288.
        request_max_bytes: usize =
            Setting::new("sasl.server.max.receive.size", at_least(1024)).default("16384").per_listener(),
        /// Ringlog only. How long a connection can take to authenticate.
        timeout_ms: u64 =
            Setting::new("connection.authentication.timeout.ms", at_least(1)).default("10000").per_listener(),
        /// The delay before the response to a failed authentication.
        failure_delay_ms: u64 =
            Setting::new("connection.failed.authentication.delay.ms", Int(0, 60_000)).default("100").per_listener(),
        /// How often a client must reauthenticate, or 0 for never. If it is late, its next request closes the connection.
        session_ms: u64 = Setting::new("connections.max.reauth.ms", Long(0)).default("0").per_listener(),
    }
}

#[derive(Debug, Clone)]
pub struct SaslConfig {
    /// By their names.
    listeners: BTreeMap<String, ListenerSasl>,
    pub first_users: Vec<FirstUser>,
}

#[derive(Debug, Clone)]
pub struct ListenerSasl {
    /// Each with the length of its sessions, if they end.
    pub mechanisms: Vec<(Mechanism, Option<Duration>)>,
    pub plain_users: BTreeMap<String, Secret>,
    pub request_max_bytes: usize,
    pub timeout: Duration,
    pub failure_delay: Duration,
}

impl SaslConfig {
    /// `listeners` are those for clients. Also returns what the user should be told.
    pub(super) fn new(
        properties: &Properties,
        listeners: &[Listener],
        is_controller: bool,
    ) -> Result<(Self, Vec<String>), ConfigError> {
        let given = SaslSettings::resolve(&Layers::of_file(properties));
        let first_users =
            FirstUser::parse_all(given.first_users.as_ref().map_or("", Secret::expose))
                .map_err(|cause| malformed(FIRST_USERS, "a list of users", cause))?;
        let mut warnings = Vec::new();
        if !is_controller && !first_users.is_empty() {
            warnings
                .push(format!("{FIRST_USERS} has no effect on a node that is not a controller"));
        }
        let mut config = Self { listeners: BTreeMap::new(), first_users };
        for listener in listeners.iter().filter(|listener| listener.protocol.uses_sasl()) {
            let (name, sasl) = (&listener.name, ListenerSasl::new(properties, &listener.name)?);
            if !listener.protocol.uses_tls() && sasl.offers(Mechanism::Plain) {
                warnings.push(format!("PLAIN sends passwords unencrypted on {name}; use SASL_SSL"));
            }
            if sasl.plain_users.is_empty()
                && sasl.mechanisms.iter().all(|it| it.0 == Mechanism::Plain)
            {
                warnings.push(format!(
                    "nobody can log in on {name}: its {JAAS} has no user_NAME, and stored users need one of SCRAM's \
                     mechanisms in {MECHANISMS}"
                ));
            }
            config.listeners.insert(name.clone(), sasl);
        }
        let is_given = |name: &String| name.ends_with(MECHANISMS);
        if config.listeners.is_empty() && !listeners.is_empty() && properties.keys().any(is_given) {
            warnings.push(format!(
                "{MECHANISMS} is set, but clients need no login: none of their listeners has SASL"
            ));
        }
        Ok((config, warnings))
    }

    /// `listener` must be one for clients, whose protocol has SASL.
    pub fn of(&self, listener: &str) -> &ListenerSasl {
        &self.listeners[listener]
    }
}

impl ListenerSasl {
    fn new(properties: &Properties, listener: &str) -> Result<Self, ConfigError> {
        let effective = overrides::for_listener(properties, listener);
        let given = SaslSettings::resolve(&Layers::of_file(&effective));
        if given.mechanisms.is_empty() {
            let allowed = format!("at least one mechanism, since {listener} has SASL");
            return Err(ConfigError::invalid(MECHANISMS, "", allowed));
        }
        let (mut mechanisms, mut plain_users) = (Vec::new(), BTreeMap::new());
        for mechanism in given.mechanisms.iter().filter_map(|name| Mechanism::named(name)) {
            let own =
                SaslSettings::resolve(&Layers::of_file(&for_mechanism(&effective, mechanism)));
            let session = (own.session_ms > 0).then(|| Duration::from_millis(own.session_ms));
            mechanisms.push((mechanism, session));
            let jaas =
                own.jaas.map(|line| Jaas::parse(line.expose())).transpose().map_err(|cause| {
                    malformed(
                        &format!("{JAAS} for {mechanism} on {listener}"),
                        "a JAAS line",
                        cause,
                    )
                })?;
            if mechanism == Mechanism::Plain {
                plain_users = jaas.unwrap_or_default().users;
            }
        }
        Ok(Self {
            mechanisms,
            plain_users,
            request_max_bytes: given.request_max_bytes,
            timeout: Duration::from_millis(given.timeout_ms),
            failure_delay: Duration::from_millis(given.failure_delay_ms),
        })
    }

    pub fn offers(&self, mechanism: Mechanism) -> bool {
        self.mechanisms.iter().any(|(enabled, _)| *enabled == mechanism)
    }
}

/// A listener's settings, with those that it has for `mechanism` alone on top.
fn for_mechanism(effective: &Properties, mechanism: Mechanism) -> Properties {
    let own = effective.iter().filter_map(|(name, value)| {
        let (prefix, rest) = name.split_once('.')?;
        (Mechanism::named(prefix) == Some(mechanism)).then(|| (rest.to_owned(), value.clone()))
    });
    effective.clone().into_iter().chain(own).collect()
}

fn malformed(name: &str, what: &str, cause: impl std::fmt::Display) -> ConfigError {
    ConfigError::invalid(name, Secret::HIDDEN, format!("{what}: {cause}"))
}
