//! What goes wrong with TLS, in words that name the setting or the certificate to look at.

use std::io;

use rustls::{AlertDescription, Error};

/// The settings, or the files that they name, cannot be used. The text holds no secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(pub(super) String);

/// Why a TLS connection cannot go on.
#[derive(Debug, Clone, thiserror::Error)]
pub enum TlsError {
    #[error(transparent)]
    Setup(#[from] SetupError),
    #[error(
        "the other end does not speak TLS; security.protocol and the listener's protocol must agree"
    )]
    NotTls,
    #[error(
        "the other end hung up during the TLS handshake; security.protocol and the listener's \
         protocol must agree"
    )]
    HungUp,
    #[error("the other end sent an overlong TLS handshake message")]
    Overlong,
    #[error("the TLS session has been closed")]
    Closed,
    #[error("the other end's certificate {0}")]
    Certificate(String),
    #[error("{}", explain(.0))]
    Protocol(#[from] Error),
}

impl TlsError {
    /// The one inside `error`, if that is where it came from.
    pub fn within(error: &io::Error) -> Option<&Self> {
        error.get_ref()?.downcast_ref()
    }

    /// Whether one end will not have the other as it is set up, so that trying again is of no use.
    pub fn is_refusal(&self) -> bool {
        match self {
            Self::Setup(_) | Self::NotTls | Self::Certificate(_) => true,
            Self::Protocol(Error::AlertReceived(alert)) => advice(*alert).is_some(),
            Self::Protocol(error) => {
                matches!(error, Error::InvalidCertificate(_) | Error::PeerIncompatible(_))
            }
            Self::HungUp | Self::Overlong | Self::Closed => false,
        }
    }
}

impl From<TlsError> for io::Error {
    fn from(error: TlsError) -> Self {
        let kind = match error {
            TlsError::Closed => io::ErrorKind::BrokenPipe,
            TlsError::HungUp => io::ErrorKind::UnexpectedEof,
            _ => io::ErrorKind::InvalidData,
        };
        Self::new(kind, error)
    }
}

fn explain(error: &Error) -> String {
    match error {
        Error::NoCertificatesPresented => {
            "the client showed no certificate, and ssl.client.auth is required".to_owned()
        }
        Error::AlertReceived(alert) => {
            let advice = advice(*alert).unwrap_or("its log may say why");
            format!("the other end broke off TLS with the alert {alert:?}: {advice}")
        }
        Error::PeerIncompatible(reason) => format!("TLS failed ({reason:?}): {NOTHING_SHARED}"),
        error => format!("TLS failed: {error}"),
    }
}

const NOTHING_SHARED: &str = "both ends need a version (ssl.enabled.protocols) and a cipher suite \
                              (ssl.cipher.suites) in common, and any certificate that is required";

fn advice(alert: AlertDescription) -> Option<&'static str> {
    use AlertDescription::*;
    match alert {
        CertificateRequired => Some("it wants a client certificate; set ssl.keystore.location"),
        UnknownCA | DecryptError => {
            Some("its truststore lacks the authority that signed this end's certificate")
        }
        CertificateExpired => Some("this end's certificate has expired, or is not valid yet"),
        CertificateRevoked => Some("this end's certificate has been revoked"),
        BadCertificate | CertificateUnknown | UnsupportedCertificate | AccessDenied => {
            Some("it does not accept this end's certificate")
        }
        HandshakeFailure | ProtocolVersion | InsufficientSecurity => Some(NOTHING_SHARED),
        _ => None,
    }
}
