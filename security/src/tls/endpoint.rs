//! The two ends of TLS, each of which starts sessions. The files are looked at for every new session,
//! which costs far less than its handshake, so a renewed certificate is used at once. For the same reason
//! sessions are never resumed: that would outlive a change of the truststore. Starting one may block.

use std::fmt;
use std::sync::{Arc, Mutex};

use rustls::client::{Resumption, UnbufferedClientConnection};
use rustls::pki_types::ServerName;
use rustls::server::{NoServerSessionStorage, UnbufferedServerConnection, WebPkiClientVerifier};
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ServerConfig};
use tracing::{info, warn};

use super::error::{SetupError, TlsError};
use super::session::Session;
use super::settings::TlsSettings;
use super::stores::Stores;
use super::validity::expiry_seconds;
use super::verify::{ClientVerifier, ServerVerifier};

/// Whether a server asks its clients for certificates. One that is shown must be good either way.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClientAuth {
    None,
    Requested,
    Required,
}

/// The accepting end.
#[derive(Debug)]
pub struct ServerTls {
    settings: TlsSettings,
    client_auth: ClientAuth,
    loaded: Reloading<Loaded>,
}

struct Loaded {
    config: Arc<ServerConfig>,
    expiry_seconds: Option<u64>,
}

impl ServerTls {
    pub fn new(settings: TlsSettings, client_auth: ClientAuth) -> Result<Self, SetupError> {
        let server = Self { settings, client_auth, loaded: Reloading::default() };
        server.loaded()?;
        Ok(server)
    }

    pub fn accept(&self) -> Result<Session, TlsError> {
        Ok(Session::of_server(UnbufferedServerConnection::new(self.loaded()?.config.clone())?))
    }

    /// When the first of the certificates that a client would now be shown expires, in seconds since 1970.
    pub fn expiry_seconds(&self) -> Option<u64> {
        self.loaded().ok()?.expiry_seconds
    }

    fn loaded(&self) -> Result<Arc<Loaded>, SetupError> {
        self.loaded.current(&self.settings, |stores| self.build(stores))
    }

    fn build(&self, stores: &Stores) -> Result<Loaded, SetupError> {
        let (settings, provider) = (&self.settings, Arc::new(self.settings.provider()));
        let identity = stores.identity(settings, &provider)?.ok_or_else(|| {
            SetupError(
                "it needs a key and a certificate: set ssl.keystore.location to a PEM file with both"
                    .to_owned(),
            )
        })?;
        let builder = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&settings.versions)
            .map_err(no_usable_suite)?;
        let builder = match self.client_auth {
            ClientAuth::None => builder.with_no_client_auth(),
            // With the system's authorities, anybody who owns a domain would be let in.
            _ if settings.trusted.is_none() => {
                return Err(SetupError(
                    "ssl.client.auth needs ssl.truststore.location, to say whose certificates count"
                        .to_owned(),
                ));
            }
            client_auth => {
                let trust = stores.trust(settings)?;
                let mut standard =
                    WebPkiClientVerifier::builder_with_provider(trust.roots.clone(), provider);
                if client_auth == ClientAuth::Requested {
                    standard = standard.allow_unauthenticated();
                }
                let standard = standard.build().expect("there is a root, and no revocation list");
                builder.with_client_cert_verifier(Arc::new(ClientVerifier { trust, standard }))
            }
        };
        let expiry_seconds = identity.cert.iter().filter_map(expiry_seconds).min();
        let mut config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
        config.ignore_client_order = true;
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(Loaded { config: Arc::new(config), expiry_seconds })
    }
}

/// The connecting end. Clones share what has been loaded.
#[derive(Debug, Clone, Default)]
pub struct ClientTls {
    settings: Arc<TlsSettings>,
    config: Arc<Reloading<ClientConfig>>,
}

impl ClientTls {
    pub fn new(settings: TlsSettings) -> Self {
        Self { settings: Arc::new(settings), config: Arc::default() }
    }

    /// See [`TlsSettings::set`].
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        self.config = Arc::default();
        Arc::make_mut(&mut self.settings).set(name, value)
    }

    /// Loads the files now, instead of for the first session.
    pub fn check(&self) -> Result<(), SetupError> {
        self.config().map(drop)
    }

    /// `host` is the name or address that the server's certificate must have.
    pub fn connect(&self, host: &str) -> Result<Session, TlsError> {
        let name = ServerName::try_from(host.to_owned())
            .map_err(|_| SetupError(format!("{host:?} is not a name that TLS can check")))?;
        Session::of_client(UnbufferedClientConnection::new(self.config()?, name)?)
    }

    fn config(&self) -> Result<Arc<ClientConfig>, SetupError> {
        self.config.current(&self.settings, |stores| self.build(stores))
    }

    fn build(&self, stores: &Stores) -> Result<ClientConfig, SetupError> {
        let (settings, provider) = (&*self.settings, Arc::new(self.settings.provider()));
        let verifier = ServerVerifier {
            trust: stores.trust(settings)?,
            algorithms: provider.signature_verification_algorithms,
            checks_host_name: settings.checks_host_name,
        };
        let identity = stores.identity(settings, &provider)?;
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&settings.versions)
            .map_err(no_usable_suite)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match identity {
            Some(own) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(own))),
            None => builder.with_no_client_auth(),
        };
        config.resumption = Resumption::disabled();
        Ok(config)
    }
}

fn no_usable_suite(_: rustls::Error) -> SetupError {
    SetupError("ssl.cipher.suites has no suite for any of ssl.enabled.protocols".to_owned())
}

/// The last configuration that could be built, and the stores as they were last seen.
struct Reloading<C>(Mutex<Option<(Arc<C>, Stores)>>);

impl<C> Reloading<C> {
    fn current(
        &self,
        settings: &TlsSettings,
        build: impl FnOnce(&Stores) -> Result<C, SetupError>,
    ) -> Result<Arc<C>, SetupError> {
        let mut loaded = self.0.lock().expect("never poisoned");
        let stores = Stores::read(settings);
        let Some((config, seen)) = &mut *loaded else {
            return Ok(loaded.insert((Arc::new(build(&stores)?), stores)).0.clone());
        };
        if *seen != stores {
            match build(&stores) {
                Ok(renewed) => {
                    info!("reloaded the TLS certificates, whose files have changed");
                    *config = Arc::new(renewed);
                }
                Err(error) => warn!("keeping the TLS certificates that were in use: {error}"),
            }
            *seen = stores;
        }
        Ok(config.clone())
    }
}

impl<C> Default for Reloading<C> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<C> fmt::Debug for Reloading<C> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("..")
    }
}
