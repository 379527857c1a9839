//! Puts rustls's questions about the other end's certificates to [`pkix`](super::pkix).

use std::sync::{Arc, Mutex, OnceLock};
use std::{iter, mem};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, InvalidMessage, OtherError,
    SignatureScheme,
};

use super::error::{SetupError, TlsError};
use super::pkix::{
    Certificate, Flaw, HANDSHAKE_SCHEMES, IssuerAndSerial, Role, Trust, verify_handshake,
};
use super::revocations::{RevocationWatch, Revocations};
use super::stores::Stores;

/// The judge of one handshake.
#[derive(Debug)]
pub(super) struct Verifier {
    stage: Mutex<Stage>,
    revocations: Option<Arc<Revocations>>,
    checks_host_name: bool,
    is_certificate_required: bool,
    hints: Arc<[DistinguishedName]>,
    /// rustls picks the alert by errors of its own, which have no room for the reason.
    flaw: OnceLock<Flaw>,
}

#[derive(Debug)]
enum Stage {
    Waiting(Trust),
    Accepted(Vec<IssuerAndSerial>),
    Over,
}

impl Verifier {
    pub fn new(stores: &Stores, is_certificate_required: bool) -> Result<Arc<Self>, SetupError> {
        let trust = stores.trust()?;
        Ok(Arc::new(Self {
            hints: trust.anchors.hints.clone(),
            stage: Mutex::new(Stage::Waiting(trust)),
            revocations: stores.revocations.clone(),
            checks_host_name: stores.settings.checks_host_name,
            is_certificate_required,
            flaw: OnceLock::new(),
        }))
    }

    /// The reason behind an error of the handshake.
    pub fn explain(verifier: Option<&Self>, error: Error) -> TlsError {
        match (verifier.and_then(|verifier| verifier.flaw.get()), error) {
            (Some(flaw), _) => TlsError::Certificate(flaw.to_string()),
            (
                None,
                Error::InvalidMessage(
                    InvalidMessage::InvalidContentType | InvalidMessage::UnknownProtocolVersion,
                ),
            ) => TlsError::NotTls,
            (None, error) => error.into(),
        }
    }

    /// For the end of the handshake. rustls keeps its verifier for as long as the connection, which must not
    /// keep old lists in memory.
    pub fn finish(&self) -> Option<RevocationWatch> {
        let Stage::Accepted(path) = self.advance(Stage::Over) else { return None };
        Some(self.revocations.clone()?.watch(path))
    }

    /// Returns the stage that it was in.
    fn advance(&self, next: Stage) -> Stage {
        mem::replace(&mut self.stage.lock().expect("never poisoned"), next)
    }

    fn verify_chain(
        &self,
        (own, others): (&CertificateDer<'_>, &[CertificateDer<'_>]),
        role: Role,
        host: Option<&str>,
        now: UnixTime,
    ) -> Result<(), Error> {
        let chain: Vec<&[u8]> =
            iter::once(&own[..]).chain(others.iter().map(|it| &it[..])).collect();
        let Stage::Waiting(trust) = self.advance(Stage::Over) else {
            return Err(self.refuse(Flaw::UnknownIssuer));
        };
        let path = trust.verify(&chain, role, host, now.as_secs()).map_err(|it| self.refuse(it))?;
        self.advance(Stage::Accepted(path));
        Ok(())
    }

    fn verify_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
        is_tls13: bool,
    ) -> Result<HandshakeSignatureValid, Error> {
        let signature = (signed.scheme, signed.signature());
        Certificate::parse(certificate)
            .and_then(|signer| verify_handshake(&signer.key, signature, message, is_tls13))
            .map(|()| HandshakeSignatureValid::assertion())
            .map_err(|flaw| self.refuse(flaw))
    }

    fn refuse(&self, flaw: Flaw) -> Error {
        Error::InvalidCertificate(match self.flaw.get_or_init(|| flaw) {
            Flaw::Malformed(_) => CertificateError::BadEncoding,
            Flaw::UnknownIssuer => CertificateError::UnknownIssuer,
            Flaw::BadHandshakeSignature => CertificateError::BadSignature,
            Flaw::Expired(_) | Flaw::NotValidYet(_) => CertificateError::Expired,
            Flaw::Revoked(_) => CertificateError::Revoked,
            Flaw::WrongUsage(..) => CertificateError::InvalidPurpose,
            Flaw::WrongHost(..) => CertificateError::NotValidForName,
            other => CertificateError::Other(OtherError(Arc::new(other.clone()))),
        })
    }
}

/// The methods that rustls's two traits have in common.
macro_rules! handshake_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.verify_signature(message, certificate, signed, false)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.verify_signature(message, certificate, signed, true)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            HANDSHAKE_SCHEMES.map(|(scheme, _)| scheme).into()
        }
    };
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let host = self.checks_host_name.then(|| host.to_str());
        self.verify_chain((certificate, intermediates), Role::Server, host.as_deref(), now)?;
        Ok(ServerCertVerified::assertion())
    }

    handshake_signatures!();
}

impl ClientCertVerifier for Verifier {
    fn client_auth_mandatory(&self) -> bool {
        self.is_certificate_required
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.hints
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.verify_chain((certificate, intermediates), Role::Client, None, now)?;
        Ok(ClientCertVerified::assertion())
    }

    handshake_signatures!();
}
