//! The two ends of TLS, each of which starts sessions. The files are looked at for every new session,
//! which costs far less than its handshake, so a renewed certificate is used at once. For the same reason
//! sessions are never resumed: that would outlive a change of the truststore. Starting one may block.

use std::sync::Arc;

use rustls::client::{Resumption, UnbufferedClientConnection};
use rustls::pki_types::ServerName;
use rustls::server::{NoServerSessionStorage, UnbufferedServerConnection};
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ServerConfig};

use super::error::{SetupError, TlsError};
use super::pkix::Certificate;
use super::session::TlsSession;
use super::settings::TlsSettings;
use super::stores::Stores;
use super::verify::Verifier;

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
    stores: Stores,
    client_auth: ClientAuth,
}

impl ServerTls {
    pub fn new(settings: TlsSettings, client_auth: ClientAuth) -> Result<Self, SetupError> {
        let server = Self { stores: Stores::new(settings), client_auth };
        server.configure()?;
        Ok(server)
    }

    pub fn accept(&self) -> Result<TlsSession, TlsError> {
        let (config, verifier) = self.configure()?;
        Ok(TlsSession::of_server(UnbufferedServerConnection::new(config)?, verifier))
    }

    pub fn client_auth(&self) -> ClientAuth {
        self.client_auth
    }

    /// When the first of the certificates that a client would now be shown expires, in seconds since 1970.
    pub fn expiry_seconds(&self) -> Option<u64> {
        let identity = self.stores.identity().ok()??;
        let certificates = identity.cert.iter().filter_map(|it| Certificate::parse(it).ok());
        certificates.map(|certificate| certificate.not_after_seconds).min()
    }

    /// When the first of the revocation lists is due to be replaced, in seconds since 1970.
    pub fn next_update_seconds(&self) -> Option<u64> {
        let lists = self.stores.revocations.as_ref()?.current().ok()?;
        lists.iter().filter_map(|it| it.next_update_seconds).min()
    }

    /// For one handshake.
    pub(super) fn configure(
        &self,
    ) -> Result<(Arc<ServerConfig>, Option<Arc<Verifier>>), SetupError> {
        let settings = &self.stores.settings;
        let identity = self.stores.identity()?.ok_or_else(|| {
            SetupError(
                "it needs a key and a certificate: set ssl.keystore.location to a PEM file with both"
                    .to_owned(),
            )
        })?;
        let verifier = match self.client_auth {
            ClientAuth::None => None,
            // With the system's authorities, anybody who owns a domain would be let in.
            _ if settings.trusted.is_none() => {
                return Err(SetupError(
                    "ssl.client.auth needs ssl.truststore.location, to say whose certificates count"
                        .to_owned(),
                ));
            }
            asked => Some(Verifier::new(&self.stores, asked == ClientAuth::Required)?),
        };
        let builder = ServerConfig::builder_with_provider(self.stores.provider())
            .with_protocol_versions(&settings.versions)
            .map_err(no_usable_suite)?;
        let builder = match &verifier {
            Some(verifier) => builder.with_client_cert_verifier(verifier.clone()),
            None => builder.with_no_client_auth(),
        };
        let mut config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
        config.ignore_client_order = true;
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok((Arc::new(config), verifier))
    }
}

/// The connecting end. Clones share what has been loaded.
#[derive(Debug, Clone, Default)]
pub struct ClientTls {
    stores: Arc<Stores>,
}

impl ClientTls {
    pub fn new(settings: TlsSettings) -> Self {
        Self { stores: Arc::new(Stores::new(settings)) }
    }

    /// See [`TlsSettings::set`].
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        let mut settings = self.stores.settings.clone();
        settings.set(name, value)?;
        *self = Self::new(settings);
        Ok(())
    }

    /// Loads the files now, instead of for the first session.
    pub fn check(&self) -> Result<(), SetupError> {
        self.configure().map(drop)
    }

    /// `host` is the name or address that the server's certificate must have.
    pub fn connect(&self, host: &str) -> Result<TlsSession, TlsError> {
        let name = ServerName::try_from(host.to_owned())
            .map_err(|_| SetupError(format!("{host:?} is not a name that TLS can check")))?;
        let (config, verifier) = self.configure()?;
        TlsSession::of_client(UnbufferedClientConnection::new(config, name)?, verifier)
    }

    fn configure(&self) -> Result<(Arc<ClientConfig>, Arc<Verifier>), SetupError> {
        let settings = &self.stores.settings;
        let verifier = Verifier::new(&self.stores, true)?;
        let identity = self.stores.identity()?;
        let builder = ClientConfig::builder_with_provider(self.stores.provider())
            .with_protocol_versions(&settings.versions)
            .map_err(no_usable_suite)?
            .dangerous()
            .with_custom_certificate_verifier(verifier.clone());
        let mut config = match identity {
            Some(own) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(own))),
            None => builder.with_no_client_auth(),
        };
        config.resumption = Resumption::disabled();
        Ok((Arc::new(config), verifier))
    }
}

fn no_usable_suite(_: rustls::Error) -> SetupError {
    SetupError("ssl.cipher.suites has no suite for any of ssl.enabled.protocols".to_owned())
}
