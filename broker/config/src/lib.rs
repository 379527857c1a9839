//! A node's settings, under Kafka's names. Each is declared once, in one of the tables that `registry` lists. Start-up,
//! DescribeConfigs and `docs/reference/settings.md` all work from those tables. Text is validated when it comes in, so
//! that converting it to typed values later cannot fail.

mod access;
mod broker;
mod clients;
mod error;
mod file;
mod group;
mod ignored;
mod layers;
mod limits;
mod listeners;
mod macros;
#[cfg(test)]
mod manual;
mod monitoring;
mod mounts;
mod override_checks;
mod overrides;
mod peers;
mod principal_rules;
mod quorum;
mod registry;
mod sasl;
mod security_checks;
mod setting;
#[cfg(test)]
mod tests;
mod throttle;
mod tls;
mod topic;
mod transaction;
mod value;
mod warnings;

use std::path::Path;
use std::sync::Arc;

use ringlog_security::Secret;

use file::trimmed;
use listeners::ListenerSettings;
use registry::{setting_named, suggest};

pub use access::AccessConfig;
pub use broker::{BrokerConfig, DEFAULT_REPLICAS};
pub use error::{ConfigError, Quoted};
pub use group::GroupConfig;
pub use ignored::is_ignored_on_topic;
pub use layers::{ConfigSource, Layers, Properties};
pub use limits::MAX_PARTITIONS_PER_TOPIC;
pub use listeners::{Listener, host_and_port};
pub use monitoring::MonitoringConfig;
pub use peers::{PeerConfig, PeerConnectionConfig};
pub use quorum::{QuorumConfig, Voter};
pub use registry::{broker_settings, topic_settings};
pub use sasl::ListenerSasl;
pub use setting::{Setting, Synonym};
pub use throttle::{ThrottleRates, ThrottledReplicas};
pub use tls::ListenerTls;
pub use topic::{ConfigLevel, DEFAULT_MIN_ISR, TopicConfig};
pub use transaction::TransactionConfig;
pub use value::{ConfigType, Value, items};

/// The longest string of the protocol and of the metadata log, either of which would cut a longer value short.
const MAX_TEXT_BYTES: usize = i16::MAX as usize;

/// Where a node whose file had no `log.dirs` kept its data in format 2, and the file that marks a directory as in use.
const FORMER_LOG_DIR: &str = "/tmp/kafka-logs";
const META_PROPERTIES_FILE: &str = "ringlog.properties";

/// The checked settings of one broker, ready to start it with.
#[derive(Debug, Clone)]
pub struct Config {
    pub broker: Arc<BrokerConfig>,
    warnings: Vec<String>,
}

impl Config {
    /// Takes settings by their `server.properties` names; of two with the same name, the later wins. Unless they say
    /// otherwise, the broker listens on `localhost:9092` and stores in `./data`.
    ///
    /// ```
    /// let config = ringlog::Config::from_settings([("num.partitions", "8"), ("num.partitons", "4")])?;
    /// assert!(config.warnings()[0].ends_with("did you mean num.partitions?"));
    /// # Ok::<(), ringlog::ConfigError>(())
    /// ```
    pub fn from_settings(
        settings: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<Self, ConfigError> {
        let mut given: Properties = trimmed(settings).collect();
        if !given.contains_key("host.name") {
            let port = given.get("port").map_or("9092", String::as_str);
            let local = format!("PLAINTEXT://localhost:{port}");
            given.entry("listeners".to_owned()).or_insert(local);
        }
        Self::new(given)
    }

    /// Reads a Kafka `server.properties`, with `overrides` on top. What neither gives has its default.
    pub fn load(
        file: impl AsRef<Path>,
        overrides: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<Self, ConfigError> {
        let file = file::read(file.as_ref())?;
        let given = trimmed(file.iter()).chain(trimmed(overrides));
        let mut config = Self::new(given.collect())?;
        let (broker, former) = (&config.broker, Path::new(FORMER_LOG_DIR));
        if !broker.has_explicit_log_dirs() && former.join(META_PROPERTIES_FILE).exists() {
            return Err(ConfigError::DataLeftBehind { path: former.to_owned() });
        }
        let network = ListenerSettings::resolve(&Layers::of_file(&broker.properties));
        config
            .warnings
            .extend(warnings::for_missing_settings(broker, network.is_local_by_default()));
        Ok(config)
    }

    /// What the user should be told: settings that are unknown, or that have no effect here.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    fn new(given: Properties) -> Result<Self, ConfigError> {
        let (mut properties, mut warnings) = validate_all(&file::expand(&given)?)?;
        properties.entry("shards".to_owned()).or_insert_with(|| usable_cpus().to_string());
        let layers = Layers::of_file(&properties);
        ConfigLevel::Broker.check(&layers)?;
        let groups = GroupConfig::resolve(&layers);
        groups.check()?;
        let network = ListenerSettings::resolve(&layers);
        let all = network.all(&properties)?;
        let monitoring = MonitoringConfig::new(&properties)?;
        warnings.extend(override_checks::check(&properties, &network, &all, &monitoring)?);
        let quorum = QuorumConfig::new(&layers, network.for_controllers(&all))?;
        let listeners = if quorum.is_broker() { network.for_clients(&all)? } else { Vec::new() };
        network.check_protocols(&all, quorum.expects_peers())?;
        let between = network.between_brokers(&listeners)?;
        let destinations = (between.clone(), network.to_controllers()?);
        let peers = PeerConfig::new(&properties, destinations, quorum.expects_peers())?;
        let transactions = TransactionConfig::resolve(&layers);
        let access = AccessConfig::resolve(&layers);
        warnings.extend(access.check()?);
        let (sasl, sasl_warnings) =
            sasl::SaslConfig::new(&properties, &listeners, quorum.is_controller())?;
        warnings.extend(sasl_warnings);
        let clients = clients::ClientLimits::new(&properties, &listeners)?;
        let mut broker = BrokerConfig::resolve(
            &layers,
            listeners,
            between.0,
            peers,
            quorum,
            groups,
            transactions,
            access,
            sasl,
            clients,
            monitoring,
            without_secrets(&properties),
        );
        broker.check()?;
        warnings.extend(warnings::for_unused_tls(&broker, &properties));
        broker.quorum.check(broker.node_id, properties.get("listeners"))?;
        mounts::check(&broker.log_dirs)?;
        broker.queued_max_request_bytes =
            broker.queued_max_request_bytes.max(broker.socket_request_max_bytes);
        warnings.extend(warnings::for_settings(&broker));
        Ok(Self { broker: Arc::new(broker), warnings })
    }
}

/// What a running node keeps of its settings' text.
fn without_secrets(properties: &Properties) -> Properties {
    let shown = |(name, text): (&String, &String)| {
        (name.clone(), setting_named(name).map_or(&**text, |it| shown(it, text)).to_owned())
    };
    properties.iter().map(shown).collect()
}

fn shown<'a>(setting: &Setting, text: &'a str) -> &'a str {
    if setting.kind == ConfigType::Password { Secret::HIDDEN } else { text }
}

/// Separates the settings that have an effect, checked and in canonical form, from warnings about the rest.
fn validate_all(given: &Properties) -> Result<(Properties, Vec<String>), ConfigError> {
    let (mut properties, mut warnings, mut without_effect) =
        (Properties::new(), Vec::new(), Vec::new());
    for (name, text) in given {
        if let Some(setting) = setting_named(name) {
            properties.extend(
                checked(setting, name, text)?.map(|value| (name.clone(), value.to_string())),
            );
        } else if ignored::is_unsupported_security_setting(name, text) {
            return Err(ConfigError::Security(format!("the setting {}", Quoted(name))));
        } else if ignored::is_ignored_on_broker(name) {
            // Any name can follow the prefix for one listener.
            if name.starts_with(overrides::PREFIX) && !ignored::is_java_tls(name) {
                security_checks::check_unknown(name, text, |name| suggest(name).0)?;
            }
            without_effect.push(name.escape_debug().to_string());
        } else if !(name.is_empty() && text.is_empty()) {
            security_checks::check_unknown(name, text, |name| suggest(name).0)?;
            warnings.push(format!(
                "the setting {} is unknown, and is ignored{}",
                Quoted(name),
                suggest(name)
            ));
        }
    }
    if !without_effect.is_empty() {
        warnings.push(format!(
            "these settings have no effect in Ringlog: {}",
            without_effect.join(", ")
        ));
    }
    Ok((properties, warnings))
}

/// `None` if the text means the same as leaving the setting out.
fn checked(setting: &Setting, name: &str, text: &str) -> Result<Option<Value>, ConfigError> {
    if setting.unset_by == Some(text)
        || (text.is_empty() && setting.default.is_none() && name != "listeners")
    {
        return Ok(None);
    }
    let refuse = |allowed: &str| ConfigError::invalid(name, shown(setting, text), allowed);
    if text.len() > MAX_TEXT_BYTES {
        return Err(refuse(&format!("at most {MAX_TEXT_BYTES} bytes long")));
    }
    if text.contains(char::REPLACEMENT_CHARACTER) {
        return Err(refuse("text saved as UTF-8"));
    }
    if text.starts_with(['"', '\'']) && setting.kind != ConfigType::Password {
        return Err(refuse("written without quotes, which would count as part of it"));
    }
    if setting.kind == ConfigType::Password {
        security_checks::check_secret(name, text)?;
    }
    let value = setting.kind.parse(text).ok_or_else(|| refuse(&setting.allowed()))?;
    // Kafka keeps minutes and hours in an `int`.
    let is_coarse = setting.spellings().any(|it| it.name == name && it.scale > 1);
    if is_coarse && text.parse::<i32>().is_err() {
        return Err(refuse(&format!("at most {}", i32::MAX)));
    }
    Ok(Some(value))
}

/// Counts both the affinity mask and a container's CPU quota.
fn usable_cpus() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).min(broker::MAX_SHARDS as usize)
}
