//! The keystore, the truststore and the revocation lists, as they are now. Each is reloaded by itself, so that
//! a bad keystore does not keep a revocation from taking effect. Asking for one may block.

use std::sync::{Arc, LazyLock, OnceLock};

use der::Encode;
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;
use tracing::warn;

use super::error::SetupError;
use super::pem::Pem;
use super::pkix::{Anchors, Certificate, Trust};
use super::reloading::Reloading;
use super::revocations::Revocations;
use super::settings::TlsSettings;
use super::source::{Content, Source};

static SYSTEM_AUTHORITIES: LazyLock<Arc<Anchors>> = LazyLock::new(|| {
    let all = rustls_native_certs::load_native_certs().certs;
    Arc::new(Anchors::new(all.iter().filter_map(|it| Certificate::parse(it).ok()).collect(), true))
});

#[derive(Debug, Default)]
pub(super) struct Stores {
    pub settings: TlsSettings,
    provider: OnceLock<Arc<CryptoProvider>>,
    identity: Reloading<CertifiedKey>,
    anchors: Reloading<Anchors>,
    pub revocations: Option<Arc<Revocations>>,
}

impl Stores {
    pub fn new(settings: TlsSettings) -> Self {
        let revocations = settings.revocation_lists.clone().map(Revocations::new);
        Self { settings, revocations, ..Self::default() }
    }

    pub fn provider(&self) -> Arc<CryptoProvider> {
        self.provider.get_or_init(|| Arc::new(self.settings.provider())).clone()
    }

    /// This end's key and certificates, if the settings give any.
    pub fn identity(&self) -> Result<Option<Arc<CertifiedKey>>, SetupError> {
        let sources = match (&self.settings.key, &self.settings.chain) {
            (None, None) => return Ok(None),
            (Some(key), Some(chain)) => [key, chain],
            (Some(key), None) => return Err(key.fails("is given without a certificate")),
            (None, Some(chain)) => return Err(chain.fails("is given without a private key")),
        };
        self.identity.current(sources, |contents| self.load_identity(sources, contents)).map(Some)
    }

    pub fn trust(&self) -> Result<Trust, SetupError> {
        let revocation_lists = self.revocations.as_ref().map(|it| it.current()).transpose()?;
        Ok(Trust { anchors: self.anchors()?, revocation_lists })
    }

    /// The truststore, or without one the system's authorities.
    fn anchors(&self) -> Result<Arc<Anchors>, SetupError> {
        match &self.settings.trusted {
            Some(source) => self.anchors.current([source], |[it]| load_anchors(source, it)),
            None if !SYSTEM_AUTHORITIES.certificates.is_empty() => Ok(SYSTEM_AUTHORITIES.clone()),
            None => Err(SetupError(
                "ssl.truststore.location must be set, since this system trusts no authorities"
                    .to_owned(),
            )),
        }
    }

    fn load_identity(
        &self,
        [key_source, chain_source]: [&Source; 2],
        [key, chain]: &[Content; 2],
    ) -> Result<CertifiedKey, SetupError> {
        let key = key_source.parse_pem(key, |pem| pem.key(self.settings.key_password.as_ref()))?;
        let key = any_supported_type(&key).map_err(|_| {
            key_source.fails(
                "holds a key that is not RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519",
            )
        })?;
        let mut chain = chain_source.parse_pem(chain, Pem::certificates)?;
        // The key's own certificate must be sent first, and converted stores do not always have it there.
        let public_key = key.public_key().map(|it| it.to_vec());
        let is_own = |certificate: &CertificateDer<'_>| {
            Certificate::parse(certificate).is_ok_and(|it| it.key.to_der().ok() == public_key)
        };
        let Some(own) = chain.iter().position(is_own) else {
            return Err(chain_source.fails(&match Certificate::parse(&chain[0]) {
                Err(flaw) => format!("holds a certificate that {flaw}"),
                Ok(_) => "holds no certificate that belongs to the private key".to_owned(),
            }));
        };
        chain[..=own].rotate_right(1);
        Ok(CertifiedKey::new(chain, key))
    }
}

/// Leaving out a certificate only narrows what is trusted, so one odd entry does not spoil a bundle.
fn load_anchors(source: &Source, content: &Content) -> Result<Anchors, SetupError> {
    let mut certificates = Vec::new();
    for (number, der) in (1..).zip(source.parse_pem(content, Pem::certificates)?) {
        match Certificate::parse(&der) {
            Ok(certificate) => certificates.push(certificate),
            Err(flaw) => warn!("certificate {number} of {} {flaw}", source.setting),
        }
    }
    if certificates.is_empty() {
        return Err(source.fails("holds no certificate that can be read"));
    }
    Ok(Anchors::new(certificates, false))
}
