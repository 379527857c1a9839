//! The keystore and the truststore: their bytes as they are now, and what rustls makes of them.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;
use rustls::{Error, RootCertStore};

use super::error::{SetupError, fault};
use super::pem::Pem;
use super::settings::{Place, Source, TlsSettings};

/// Twenty times a system's whole bundle of authorities. Anything larger was named by mistake.
const MAX_FILE_BYTES: u64 = 4 << 20;

const JKS_MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];

/// What follows the length in a PKCS#12 store: its version, which is 3.
const PKCS12_VERSION: [u8; 3] = [2, 1, 3];

static SYSTEM_AUTHORITIES: LazyLock<Vec<CertificateDer<'static>>> =
    LazyLock::new(|| rustls_native_certs::load_native_certs().certs);

/// What a source held, or why it could not be read; `None` where the settings name none.
type Content = Option<Result<Vec<u8>, String>>;

/// Everything that the settings name, at one moment.
#[derive(PartialEq, Eq)]
pub(super) struct Stores {
    key: Content,
    chain: Content,
    trusted: Content,
}

/// The certificates that the other end's may be, or be signed by.
#[derive(Debug)]
pub(super) struct Trust {
    pub roots: Arc<RootCertStore>,
    pub certificates: Vec<CertificateDer<'static>>,
}

impl Stores {
    pub fn read(settings: &TlsSettings) -> Self {
        let read = |source: &Option<Source>| source.as_ref().map(Source::read);
        Self {
            key: read(&settings.key),
            chain: read(&settings.chain),
            trusted: read(&settings.trusted),
        }
    }

    /// This end's key and certificates, if the settings give any.
    pub fn identity(
        &self,
        settings: &TlsSettings,
        provider: &CryptoProvider,
    ) -> Result<Option<CertifiedKey>, SetupError> {
        let (key_source, chain_source) = match (&settings.key, &settings.chain) {
            (None, None) => return Ok(None),
            (Some(key), Some(chain)) => (key, chain),
            (Some(key), None) => return Err(key.fails("is given without a certificate")),
            (None, Some(chain)) => return Err(chain.fails("is given without a private key")),
        };
        let key = key_source.parse(&self.key, |pem| pem.key(settings.key_password.as_ref()))?;
        let key = provider.key_provider.load_private_key(key).map_err(|_| {
            key_source.fails(
                "holds a key that is not RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519",
            )
        })?;
        let mut chain = chain_source.parse(&self.chain, Pem::certificates)?;
        // The key's own certificate must be sent first, and converted stores do not always have it there.
        let check = |certificate: &CertificateDer<'static>| {
            CertifiedKey::new(vec![certificate.clone()], key.clone()).keys_match()
        };
        let Some(own) = chain.iter().position(|certificate| check(certificate).is_ok()) else {
            return Err(chain_source.fails(&match check(&chain[0]) {
                Err(Error::InvalidCertificate(flaw)) => {
                    format!("holds a certificate that {}", fault(&flaw))
                }
                _ => "holds no certificate that belongs to the private key".to_owned(),
            }));
        };
        chain[..=own].rotate_right(1);
        Ok(Some(CertifiedKey::new(chain, key)))
    }

    /// The truststore, or without one the system's authorities.
    pub fn trust(&self, settings: &TlsSettings) -> Result<Trust, SetupError> {
        let certificates = match &settings.trusted {
            Some(source) => source.parse(&self.trusted, Pem::certificates)?,
            None => SYSTEM_AUTHORITIES.clone(),
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        match &settings.trusted {
            _ if !roots.is_empty() => Ok(Trust { roots: Arc::new(roots), certificates }),
            Some(source) => Err(source.fails("holds no certificate that can be read")),
            None => Err(SetupError(
                "ssl.truststore.location must be set, since this system trusts no authorities"
                    .to_owned(),
            )),
        }
    }
}

impl Source {
    fn read(&self) -> Result<Vec<u8>, String> {
        let path = match &self.place {
            Place::Inline(text) => return Ok(text.expose().into()),
            Place::File(path) => path,
        };
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| format!("cannot be read: {error}"))?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(format!("is larger than {MAX_FILE_BYTES} bytes"));
        }
        Ok(bytes)
    }

    fn parse<T>(
        &self,
        content: &Content,
        parse: impl FnOnce(&Pem) -> Result<T, String>,
    ) -> Result<T, SetupError> {
        let content = content.as_ref().expect("each source has been read");
        let bytes = content.as_ref().map_err(|reason| self.fails(reason))?;
        let pem = Pem::new(bytes).ok_or_else(|| self.fails(&self.not_pem(bytes)))?;
        parse(&pem).map_err(|reason| self.fails(&reason))
    }

    fn not_pem(&self, bytes: &[u8]) -> String {
        let is_jks = bytes.starts_with(&JKS_MAGIC);
        let is_pkcs12 = bytes.starts_with(&[0x30])
            && bytes.windows(3).take(6).any(|window| window == PKCS12_VERSION);
        let path = match &self.place {
            Place::File(path) if is_jks || is_pkcs12 => path,
            _ => return "is not PEM: it has no line that starts with -----BEGIN".to_owned(),
        };
        let [store, p12, pem] =
            [path, &path.with_extension("converted.p12"), &path.with_extension("converted.pem")]
                .map(|path| shell_word(path));
        let is_truststore = matches!(self.setting, "ssl.truststore.location" | "ssl.ca.location");
        let command = match (is_jks, is_truststore) {
            (true, true) => format!("keytool -list -rfc -keystore {store} > {pem}"),
            (true, false) => format!(
                "keytool -importkeystore -srckeystore {store} -destkeystore {p12} -deststoretype \
                 PKCS12 && openssl pkcs12 -in {p12} -nodes -out {pem}"
            ),
            (false, true) => format!("openssl pkcs12 -legacy -in {store} -nokeys -out {pem}"),
            (false, false) => format!("openssl pkcs12 -legacy -in {store} -nodes -out {pem}"),
        };
        let kind = if is_jks { "JKS" } else { "PKCS#12" };
        format!(
            "is a {kind} store, and Ringlog reads only PEM. Convert it, and name the new file \
             instead: {command}"
        )
    }

    fn fails(&self, reason: &str) -> SetupError {
        SetupError(match &self.place {
            // Not a path, but a key in the wrong setting.
            Place::File(path) if path.to_string_lossy().contains("-----") => {
                format!("{} must be the path of a file, not PEM text", self.setting)
            }
            Place::File(path) => format!("{} {path:?} {reason}", self.setting),
            Place::Inline(_) => format!("{} {reason}", self.setting),
        })
    }
}

/// A path that can be pasted into a shell.
fn shell_word(path: &Path) -> String {
    format!("'{}'", path.to_string_lossy().replace(char::is_control, "?").replace('\'', r"'\''"))
}
