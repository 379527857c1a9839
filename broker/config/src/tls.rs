//! Kafka's `ssl.*` settings, resolved for each listener. The files are read here, so that a bad one stops start-up.

use std::sync::Arc;

use ringlog_security::tls::{ClientAuth, ClientTls, ServerTls, SetupError, TlsSettings};
use ringlog_security::{Secret, SecurityProtocol};

use super::macros::settings;
use super::principal_rules::PrincipalRules;
use super::setting::Setting;
use super::value::ConfigType::{self, List, OneOf, Password, Text};
use super::{ConfigError, Layers, Properties, overrides};

pub(super) const CLIENT_AUTH: &str = "ssl.client.auth";

const fn ssl(name: &'static str, kind: ConfigType) -> Setting {
    Setting::new(name, kind).per_listener()
}

settings! {
    /// Most go to the security crate as text, under their names, as a client's do.
    #[allow(dead_code)]
    pub(super) struct SslSettings {
        /// Only PEM works. Other types get an error that explains how to convert the store.
        keystore_type: String = ssl("ssl.keystore.type", OneOf(&["PEM", "JKS", "PKCS12"])).default("PEM"),
        /// A PEM file with the private key and certificate chain. It is reloaded when it changes.
        keystore_location: Option<String> = ssl("ssl.keystore.location", Text),
        /// The private key as PEM text.
        keystore_key: Option<Secret> = ssl("ssl.keystore.key", Password),
        /// The certificate chain as PEM text.
        keystore_chain: Option<Secret> = ssl("ssl.keystore.certificate.chain", Password),
        /// The password of an encrypted PKCS#8 key.
        key_password: Option<Secret> = ssl("ssl.key.password", Password),
        /// Only PEM works.
        truststore_type: String = ssl("ssl.truststore.type", OneOf(&["PEM", "JKS", "PKCS12"])).default("PEM"),
        /// A PEM file of trusted certificates. It is reloaded when it changes. Without it, other nodes are verified
        /// against the system's CAs.
        truststore_location: Option<String> = ssl("ssl.truststore.location", Text),
        /// The trusted certificates as PEM text.
        truststore_certificates: Option<Secret> = ssl("ssl.truststore.certificates", Password),
        /// A file of certificate revocation lists, in PEM or DER form. It is reloaded when it changes. The name is
        /// librdkafka's.
        crl_location: Option<String> = ssl("ssl.crl.location", Text),
        /// Ringlog only. The revocation lists as PEM text.
        crl_pem: Option<Secret> = ssl("ssl.crl.pem", Password),
        /// Whether clients need a certificate. As in Kafka, a `SASL_SSL` listener uses it only with the
        /// `listener.name.<listener>.` prefix.
        client_auth: String = ssl(CLIENT_AUTH, OneOf(&["none", "requested", "required"])).default("none"),
        /// The rules that map a certificate's subject to a user name.
        principal_rules: String = ssl("ssl.principal.mapping.rules", Text).default("DEFAULT"),
        /// `https` verifies the host name of other nodes. An empty value disables that.
        identification: String = ssl("ssl.endpoint.identification.algorithm", Text).default("https"),
        /// The enabled TLS versions. Versions before 1.2 are never used.
        protocols: Vec<String> = ssl("ssl.enabled.protocols", List).default("TLSv1.2,TLSv1.3"),
        /// The cipher suites, in order of preference. The default is AES-128-GCM, AES-256-GCM and ChaCha20-Poly1305,
        /// with forward secrecy.
        cipher_suites: Option<Vec<String>> = ssl("ssl.cipher.suites", List),
    }
}

/// The TLS of one listener.
#[derive(Debug)]
pub struct ListenerTls {
    pub server: ServerTls,
    pub principal_rules: PrincipalRules,
}

/// `None` if the protocol has no TLS.
pub(super) fn for_accepting(
    properties: &Properties,
    listener: &str,
    protocol: SecurityProtocol,
) -> Result<Option<Arc<ListenerTls>>, ConfigError> {
    if !protocol.uses_tls() {
        return Ok(None);
    }
    let mut effective = overrides::for_listener(properties, listener);
    if protocol.uses_sasl()
        && !overrides::of_listener(properties, listener).contains_key(CLIENT_AUTH)
    {
        effective.remove(CLIENT_AUTH);
    }
    let given = SslSettings::resolve(&Layers::of_file(&effective));
    let client_auth = match &*given.client_auth {
        "required" => ClientAuth::Required,
        "requested" => ClientAuth::Requested,
        _ => ClientAuth::None,
    };
    let principal_rules = PrincipalRules::parse(&given.principal_rules).map_err(|allowed| {
        ConfigError::invalid("ssl.principal.mapping.rules", &given.principal_rules, allowed)
    })?;
    let server = ServerTls::new(tls_settings(properties, listener)?, client_auth)
        .map_err(|error| unusable(listener, &error))?;
    Ok(Some(Arc::new(ListenerTls { server, principal_rules })))
}

/// For calling another node's `listener`, with the certificate and the truststore that this node has for it.
pub(super) fn for_connecting(
    properties: &Properties,
    listener: &str,
) -> Result<ClientTls, ConfigError> {
    tls_settings(properties, listener).map(ClientTls::new)
}

pub(super) fn unusable(listener: &str, error: &SetupError) -> ConfigError {
    ConfigError::listener(listener, error)
}

/// The listener's own settings go last, so that its file can take the place of everybody's text, and the reverse.
fn tls_settings(properties: &Properties, listener: &str) -> Result<TlsSettings, ConfigError> {
    let mut settings = TlsSettings::default();
    for layer in [properties, &overrides::of_listener(properties, listener)] {
        let names = SslSettings::SETTINGS.iter().map(|setting| setting.name);
        for name in names.filter(|name| TlsSettings::NAMES.contains(name)) {
            let Some(value) = layer.get(name) else { continue };
            settings
                .set(name, value)
                .map_err(|allowed| ConfigError::invalid(name, value, allowed))?;
        }
    }
    Ok(settings)
}
