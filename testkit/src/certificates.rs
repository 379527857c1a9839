//! Certificates that are made afresh for each test.

use std::fs;

use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationList,
    CertificateRevocationListParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyIdMethod,
    KeyPair, RevocationReason, RevokedCertParams, date_time_ymd,
};
use tempfile::TempDir;

pub type Issuer = CertifiedIssuer<'static, KeyPair>;

/// A certificate authority with a folder for its stores.
pub struct Authority {
    issuer: Issuer,
    folder: TempDir,
}

/// The key and the certificate are PEM.
pub struct Identity {
    pub key: String,
    pub certificate: String,
    serial: u64,
}

impl Authority {
    #[expect(clippy::new_without_default, reason = "each one has a key of its own")]
    pub fn new() -> Self {
        Self::create(fastrand::u64(..), None)
    }

    /// An authority below this one, and its certificate as one that can be revoked.
    pub fn subordinate(&self) -> (Self, Identity) {
        let serial = fastrand::u64(..);
        let authority = Self::create(serial, Some(&self.issuer));
        let certificate = authority.certificate();
        (authority, Identity { key: String::new(), certificate, serial })
    }

    fn create(serial: u64, parent: Option<&Issuer>) -> Self {
        let issuer = issuer(&format!("Authority {serial}"), serial, parent);
        let authority = Self { issuer, folder: TempDir::new().unwrap() };
        authority.save("ca.pem", authority.certificate());
        authority
    }

    pub fn certificate(&self) -> String {
        self.issuer.pem()
    }

    pub fn truststore(&self) -> String {
        self.path("ca.pem")
    }

    pub fn issue(&self, name: &str, hosts: &[&str]) -> Identity {
        self.sign(params(name, hosts))
    }

    pub fn sign(&self, params: CertificateParams) -> Identity {
        Identity::new(params, Some(&self.issuer))
    }

    pub fn revoking(&self, identities: &[&Identity]) -> CertificateRevocationList {
        let serials = Vec::from_iter(identities.iter().map(|identity| identity.serial));
        revocation_list(&serials).signed_by(&self.issuer).unwrap()
    }

    /// Returns the file's path. Whoever reads it sees the old content or the new.
    pub fn save(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        fs::write(self.path("draft"), content).unwrap();
        fs::rename(self.path("draft"), self.path(name)).unwrap();
        self.path(name)
    }

    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).to_str().unwrap().to_owned()
    }
}

impl Identity {
    /// It has a random serial number, and without an issuer it is self-signed.
    pub fn new(mut params: CertificateParams, issuer: Option<&rcgen::Issuer<'_, KeyPair>>) -> Self {
        let (key, serial) = (KeyPair::generate().unwrap(), fastrand::u64(..));
        params.serial_number = Some(serial.into());
        let certificate = match issuer {
            Some(issuer) => params.signed_by(&key, issuer),
            None => params.self_signed(&key),
        };
        Self { key: key.serialize_pem(), certificate: certificate.unwrap().pem(), serial }
    }

    pub fn both(&self) -> String {
        [&*self.key, &*self.certificate].concat()
    }
}

/// The subject is `CN=name,O=Bank`.
pub fn params(name: &str, hosts: &[&str]) -> CertificateParams {
    let hosts: Vec<_> = hosts.iter().map(|host| (*host).to_owned()).collect();
    let mut params = CertificateParams::new(hosts).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "Bank");
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

/// The subject is `CN=name`.
pub fn with_serial(name: &str, serial: u64) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.serial_number = Some(serial.into());
    params
}

pub fn expired(mut params: CertificateParams) -> CertificateParams {
    params.not_after = date_time_ymd(2001, 1, 1);
    params
}

/// The key and the certificate of an authority. One without a parent is a root.
pub fn issuer(name: &str, serial: u64, parent: Option<&Issuer>) -> Issuer {
    let (mut params, key) = (with_serial(name, serial), KeyPair::generate().unwrap());
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    match parent {
        Some(parent) => CertifiedIssuer::signed_by(params, key, parent).unwrap(),
        None => CertifiedIssuer::self_signed(params, key).unwrap(),
    }
}

/// A list that lasts until 2100.
pub fn revocation_list(serials: &[u64]) -> CertificateRevocationListParams {
    let revoked = |serial: &u64| RevokedCertParams {
        serial_number: (*serial).into(),
        revocation_time: date_time_ymd(2001, 1, 1),
        reason_code: Some(RevocationReason::KeyCompromise),
        invalidity_date: None,
    };
    CertificateRevocationListParams {
        this_update: date_time_ymd(2001, 1, 1),
        next_update: date_time_ymd(2100, 1, 1),
        crl_number: 1.into(),
        issuing_distribution_point: None,
        revoked_certs: serials.iter().map(revoked).collect(),
        key_identifier_method: KeyIdMethod::Sha256,
    }
}
