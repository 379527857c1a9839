//! The `ssl.*` settings of one end of a connection, by Kafka's names and librdkafka's.

use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::{self, kx_group};
use rustls::version::{TLS12, TLS13};
use rustls::{SupportedCipherSuite, SupportedProtocolVersion};

use super::source::{Place, Source};
use crate::Secret;

/// Of two settings that give the same thing, the one that is set later holds.
#[derive(Debug, Clone)]
pub struct TlsSettings {
    pub(super) key: Option<Source>,
    pub(super) chain: Option<Source>,
    pub(super) trusted: Option<Source>,
    pub(super) revocation_lists: Option<Source>,
    pub(super) key_password: Option<Secret>,
    pub(super) checks_host_name: bool,
    pub(super) versions: Vec<&'static SupportedProtocolVersion>,
    suites: Vec<SupportedCipherSuite>,
}

impl Default for TlsSettings {
    fn default() -> Self {
        Self {
            key: None,
            chain: None,
            trusted: None,
            revocation_lists: None,
            key_password: None,
            checks_host_name: true,
            versions: vec![&TLS13, &TLS12],
            suites: default_suites(),
        }
    }
}

impl TlsSettings {
    /// Every name that [`set`](Self::set) takes.
    pub const NAMES: &[&str] = &[
        "ssl.ca.location",
        "ssl.certificate.location",
        "ssl.cipher.suites",
        "ssl.crl.location",
        "ssl.crl.pem",
        "ssl.enabled.protocols",
        "ssl.endpoint.identification.algorithm",
        "ssl.key.location",
        "ssl.key.password",
        "ssl.keystore.certificate.chain",
        "ssl.keystore.key",
        "ssl.keystore.location",
        "ssl.keystore.type",
        "ssl.truststore.certificates",
        "ssl.truststore.location",
        "ssl.truststore.type",
    ];

    /// The error completes the sentence "NAME must be ...". No value of a secret is ever refused.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        let Some(&setting) = Self::NAMES.iter().find(|known| **known == name) else {
            return Err("left out, since it is not a setting of TLS".to_owned());
        };
        let file = || Some(Source { setting, place: Place::File(value.into()) });
        let inline = || Some(Source { setting, place: Place::Inline(Secret::new(value)) });
        let is_one_of = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(value));
        match setting {
            "ssl.endpoint.identification.algorithm" if is_one_of(&["https", "none", ""]) => {
                self.checks_host_name = is_one_of(&["https"]);
            }
            "ssl.endpoint.identification.algorithm" => return Err("https, or empty".to_owned()),
            _ if value.is_empty() => {}
            "ssl.keystore.location" => (self.key, self.chain) = (file(), file()),
            "ssl.key.location" => self.key = file(),
            "ssl.keystore.key" => self.key = inline(),
            "ssl.certificate.location" => self.chain = file(),
            "ssl.keystore.certificate.chain" => self.chain = inline(),
            "ssl.truststore.location" | "ssl.ca.location" => self.trusted = file(),
            "ssl.truststore.certificates" => self.trusted = inline(),
            "ssl.crl.location" => self.revocation_lists = file(),
            "ssl.crl.pem" => self.revocation_lists = inline(),
            "ssl.key.password" => self.key_password = Some(Secret::new(value)),
            "ssl.enabled.protocols" => self.versions = versions(value)?,
            "ssl.cipher.suites" => self.suites = suites(value)?,
            // A store's content tells its type, and so the command that converts it.
            _ if is_one_of(&["PEM", "JKS", "PKCS12"]) => {}
            _ => return Err("PEM".to_owned()),
        }
        Ok(())
    }

    // The mark is for the lack of post-quantum key exchange, which only a provider with a heavier build has.
    #[allow(deprecated)]
    pub(super) fn provider(&self) -> CryptoProvider {
        // The cheapest first. It is also what clients offer first, which saves a round trip.
        let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
        CryptoProvider { cipher_suites: self.suites.clone(), kx_groups, ..ring::default_provider() }
    }
}

/// The fastest first: AES-128 takes ten rounds where AES-256 takes fourteen.
fn default_suites() -> Vec<SupportedCipherSuite> {
    let mut suites = ring::DEFAULT_CIPHER_SUITES.to_vec();
    suites.sort_by_key(|suite| !standard_name(suite).contains("AES_128"));
    suites
}

fn standard_name(suite: &SupportedCipherSuite) -> String {
    suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_")
}

fn suites(list: &str) -> Result<Vec<SupportedCipherSuite>, String> {
    let known: Vec<_> =
        default_suites().into_iter().map(|suite| (standard_name(&suite), suite)).collect();
    choose(list, &known)
}

fn versions(list: &str) -> Result<Vec<&'static SupportedProtocolVersion>, String> {
    choose(list, &[("TLSv1.2".to_owned(), &TLS12), ("TLSv1.3".to_owned(), &TLS13)])
}

/// Lists made for Java often name obsolete choices too. Leaving those out only narrows what is allowed.
fn choose<T: Copy>(list: &str, known: &[(String, T)]) -> Result<Vec<T>, String> {
    let find = |item: &str| known.iter().find(|(name, _)| name.eq_ignore_ascii_case(item.trim()));
    let chosen: Vec<T> = list.split(',').filter_map(find).map(|(_, choice)| *choice).collect();
    if chosen.is_empty() {
        let names: Vec<_> = known.iter().map(|(name, _)| name.as_str()).collect();
        return Err(format!("a list with at least one of {}", names.join(", ")));
    }
    Ok(chosen)
}
