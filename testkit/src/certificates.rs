//! Certificates that are made afresh for each test.

use std::fs;

use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationList,
    CertificateRevocationListParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, Issuer,
    KeyIdMethod, KeyPair, RevokedCertParams, SerialNumber, date_time_ymd,
};
use tempfile::TempDir;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
}

/// The key and the certificate are PEM.
pub struct Identity {
    pub key: String,
    pub certificate: String,
    serial: SerialNumber,
}

impl Authority {
    pub fn new() -> Self {
        let params = authority_params(&format!("Authority {}", fastrand::u64(..)));
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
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
        Identity::signed_by(&params, &self.issuer)
    }

    /// An authority below this one, and its certificate as one that can be revoked.
    pub fn subordinate(&self) -> (Self, Identity) {
        let params = authority_params(&format!("Authority {}", fastrand::u64(..)));
        let serial = params.serial_number.clone().unwrap();
        let issuer =
            CertifiedIssuer::signed_by(params, KeyPair::generate().unwrap(), &self.issuer).unwrap();
        let identity = Identity { key: String::new(), certificate: issuer.pem(), serial };
        (Self { issuer, folder: TempDir::new().unwrap() }, identity)
    }

    /// A list that lasts until 2100.
    pub fn revoking(&self, identities: &[&Identity]) -> CertificateRevocationList {
        let entry = |identity: &&Identity| RevokedCertParams {
            serial_number: identity.serial.clone(),
            revocation_time: date_time_ymd(2001, 1, 1),
            reason_code: None,
            invalidity_date: None,
        };
        let list = CertificateRevocationListParams {
            this_update: date_time_ymd(2001, 1, 1),
            next_update: date_time_ymd(2100, 1, 1),
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: identities.iter().map(entry).collect(),
            key_identifier_method: KeyIdMethod::Sha256,
        };
        list.signed_by(&self.issuer).unwrap()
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
    pub fn self_signed(params: &CertificateParams) -> Self {
        let (key, serial) = (KeyPair::generate().unwrap(), params.serial_number.clone().unwrap());
        Self {
            certificate: params.self_signed(&key).unwrap().pem(),
            key: key.serialize_pem(),
            serial,
        }
    }

    pub fn signed_by(params: &CertificateParams, issuer: &Issuer<'_, KeyPair>) -> Self {
        let (key, serial) = (KeyPair::generate().unwrap(), params.serial_number.clone().unwrap());
        let certificate = params.signed_by(&key, issuer).unwrap().pem();
        Self { key: key.serialize_pem(), certificate, serial }
    }

    pub fn both(&self) -> String {
        [&*self.key, &*self.certificate].concat()
    }
}

pub fn params(name: &str, hosts: &[&str]) -> CertificateParams {
    let hosts: Vec<_> = hosts.iter().map(|host| (*host).to_owned()).collect();
    let mut params = CertificateParams::new(hosts).unwrap();
    params.serial_number = Some(fastrand::u64(..).into());
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "Bank");
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

fn authority_params(name: &str) -> CertificateParams {
    let mut params = params(name, &[]);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

pub fn expired(mut params: CertificateParams) -> CertificateParams {
    params.not_after = date_time_ymd(2001, 1, 1);
    params
}
