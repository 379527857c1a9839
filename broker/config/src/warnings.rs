//! Warnings about settings that are valid, but probably do not do what the operator intended.

use std::net::IpAddr;

use ringlog_security::SecurityProtocol;
use ringlog_security::tls::ClientAuth;

use super::tls::{CLIENT_AUTH, SslSettings};
use super::{BrokerConfig, Layers, Listener, Properties, TopicConfig, host_and_port, overrides};

/// For a file that leaves out where to store or to listen. Kafka's defaults for those are not safe, and are not ours.
pub(super) fn for_missing_settings(
    config: &BrokerConfig,
    is_local_by_default: bool,
) -> Vec<String> {
    let mut warnings = Vec::new();
    if !config.has_explicit_log_dirs() {
        let directory = &config.log_dirs[0];
        let directory = std::path::absolute(directory).unwrap_or_else(|_| directory.clone());
        warnings.push(format!(
            "log.dirs is not set, so the data is in {directory:?}, and a start from another directory will not find it"
        ));
    }
    if is_local_by_default {
        warnings.push(
            "listeners is not set, so only this machine can connect. To let others in, set \
             listeners=PLAINTEXT://:9092, or better a listener with SASL_SSL"
                .to_owned(),
        );
    }
    warnings
}

pub(super) fn for_settings(config: &BrokerConfig) -> Vec<String> {
    let mut warnings = Vec::new();
    let for_peers = config.quorum.listener.iter().filter(|_| config.quorum.expects_peers());
    for listener in config.listeners.iter().chain(for_peers) {
        let effective = overrides::for_listener(&config.properties, &listener.name);
        let needs_certificate = listener.protocol == SecurityProtocol::Ssl
            && effective.get("ssl.client.auth").is_some_and(|it| it == "required");
        let is_open =
            !(listener.protocol.uses_sasl() || needs_certificate || config.access.is_on());
        if is_open && !is_local(listener) {
            let Listener { name, host, port, .. } = listener;
            warnings.push(format!(
                "{name}://{} asks for no login, so whoever can reach it may do everything",
                host_and_port(host, *port)
            ));
        }
    }
    if config.quorum.expects_peers() {
        return warnings;
    }
    let topics = TopicConfig::new(config, &Layers::of_file(&config.properties));
    if config.properties.contains_key("min.insync.replicas") && topics.min_insync_replicas > 1 {
        warnings.push("min.insync.replicas has no effect while there is one node".to_owned());
    }
    if config.has_explicit_replication_factor() && config.default_replication_factor > 1 {
        warnings.push(format!(
            "default.replication.factor is {}, but there is one node: creating a topic will fail unless its \
             creator asks for one replica",
            config.default_replication_factor
        ));
    }
    warnings
}

fn is_local(listener: &Listener) -> bool {
    listener.host.eq_ignore_ascii_case("localhost")
        || listener.host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// Warns about TLS settings that have no effect, since the operator probably relies on them.
pub(super) fn for_unused_tls(config: &BrokerConfig, properties: &Properties) -> Option<String> {
    let servers: Vec<_> = config.tls_servers().map(|(_, server)| server).collect();
    let given = |family: &str| {
        let all = SslSettings::SETTINGS.iter().filter(|it| it.name.starts_with(family));
        properties.keys().find(|name| all.clone().any(|it| name.ends_with(it.name)))
    };
    if servers.is_empty() && !config.peers.controllers.protocol.uses_tls() {
        let name = given("ssl.")?;
        return Some(format!(
            "{name:?} has no effect: no listener is SSL or SASL_SSL, so nothing is encrypted"
        ));
    }
    let sees_certificates = config.quorum.expects_peers()
        || servers.iter().any(|server| server.client_auth() != ClientAuth::None);
    let name = given("ssl.crl.").filter(|_| !sees_certificates)?;
    Some(format!("{name:?} has no effect: no listener asks for certificates; see {CLIENT_AUTH}"))
}
