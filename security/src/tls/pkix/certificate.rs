//! One certificate: what it says, and what it allows its key to do.

use der::asn1::{AnyRef, BitStringRef, IntRef};
use der::oid::ObjectIdentifier;
use der::oid::db::rfc5280::*;
use der::{Decode, ErrorKind, Sequence};
use x509_cert::Version;
use x509_cert::ext::pkix::name::DistributionPointName;
use x509_cert::ext::pkix::{AuthorityKeyIdentifier, CrlDistributionPoints, SubjectKeyIdentifier};
use x509_cert::spki::{AlgorithmIdentifierRef, SubjectPublicKeyInfoOwned};
use x509_cert::time::Validity;

use super::asn1::{Envelope, Extension, Extensions, dotted};
use super::flaw::Flaw;
use super::name::{DistinguishedName, GeneralName};
use super::name_constraints::NameConstraints;
use super::policies::Policies;
use super::signature::Signature;

/// The extensions that may be critical, because they are heeded.
const HEEDED: [ObjectIdentifier; 9] = [
    ID_CE_BASIC_CONSTRAINTS,
    ID_CE_CERTIFICATE_POLICIES,
    ID_CE_EXT_KEY_USAGE,
    ID_CE_INHIBIT_ANY_POLICY,
    ID_CE_KEY_USAGE,
    ID_CE_NAME_CONSTRAINTS,
    ID_CE_POLICY_CONSTRAINTS,
    ID_CE_POLICY_MAPPINGS,
    ID_CE_SUBJECT_ALT_NAME,
];

const NETSCAPE_TYPE: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.16.840.1.113730.1.1");

/// The last two are Netscape's and Microsoft's old marks for servers.
const SERVER_PURPOSES: [&str; 4] =
    ["1.3.6.1.5.5.7.3.1", ANY_PURPOSE, "2.16.840.1.113730.4.1", "1.3.6.1.4.1.311.10.3.3"];
const CLIENT_PURPOSES: [&str; 2] = ["1.3.6.1.5.5.7.3.2", ANY_PURPOSE];
const ANY_PURPOSE: &str = "2.5.29.37.0";

/// Bits of the first byte of a key usage, and of a Netscape type.
const DIGITAL_SIGNATURE: u8 = 0x80;
const KEY_CERT_SIGN: u8 = 0x04;
const CRL_SIGN: u8 = 0x02;
const NETSCAPE_CLIENT: u8 = 0x80;
const NETSCAPE_SERVER: u8 = 0x40;

/// The end of the connection that shows a certificate.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::tls) enum Role {
    Client,
    Server,
}

#[derive(Debug)]
pub(in crate::tls) struct Certificate {
    pub subject: DistinguishedName,
    pub issuer: DistinguishedName,
    pub key: SubjectPublicKeyInfoOwned,
    /// In seconds since 1970.
    pub not_after_seconds: u64,
    not_before_seconds: u64,
    pub(super) serial: Vec<u8>,
    pub(super) signature: Signature,
    pub(super) alternative_names: Option<Vec<GeneralName>>,
    pub(super) is_authority: bool,
    /// The most authorities that may follow it in a path.
    pub(super) path_length: Option<u32>,
    pub(super) name_constraints: Option<NameConstraints>,
    pub(super) policies: Policies,
    /// The names of the revocation lists that it would be on.
    pub(super) distribution_points: Vec<DistributionPointName>,
    pub(super) unknown_critical_extension: Option<String>,
    has_extensions: bool,
    /// All bits are set in these two if the extension is absent.
    key_usage: u8,
    netscape_type: u8,
    purposes: Option<Vec<String>>,
    key_id: Option<SubjectKeyIdentifier>,
    authority_id: AuthorityKeyIdentifier,
}

#[derive(Sequence)]
struct Content<'a> {
    #[asn1(context_specific = "0", optional = "true")]
    version: Option<Version>,
    serial: IntRef<'a>,
    algorithm: AlgorithmIdentifierRef<'a>,
    issuer: AnyRef<'a>,
    validity: Validity,
    subject: AnyRef<'a>,
    key: SubjectPublicKeyInfoOwned,
    #[asn1(context_specific = "1", tag_mode = "IMPLICIT", optional = "true")]
    issuer_id: Option<BitStringRef<'a>>,
    #[asn1(context_specific = "2", tag_mode = "IMPLICIT", optional = "true")]
    subject_id: Option<BitStringRef<'a>>,
    #[asn1(context_specific = "3", optional = "true")]
    extensions: Option<Vec<Extension<'a>>>,
}

#[derive(Default, Sequence)]
struct BasicConstraints {
    #[asn1(optional = "true")]
    is_authority: Option<bool>,
    #[asn1(optional = "true")]
    path_length: Option<u32>,
}

impl Certificate {
    /// An extension that restricts must be readable. One that only helps to find things need not be.
    pub fn parse(der: &[u8]) -> Result<Self, Flaw> {
        let envelope = Envelope::from_der(der)?;
        let content: Content<'_> = envelope.content.decode_as()?;
        let has_extensions = content.version == Some(Version::V3);
        let is_misplaced = !has_extensions && content.extensions.is_some();
        let extensions = Extensions::new(content.extensions)?;
        let subject = DistinguishedName::parse(content.subject)?;
        let issuer = DistinguishedName::parse(content.issuer)?;
        let is_nameless = subject.is_empty() && !extensions.is_critical(ID_CE_SUBJECT_ALT_NAME);
        if is_misplaced || is_nameless || issuer.is_empty() {
            return Err(der::Error::from(ErrorKind::Failed).into());
        }
        let bits = |id| -> der::Result<u8> {
            let bits = extensions.get::<BitStringRef<'_>>(id)?;
            Ok(bits.map_or(u8::MAX, |bits| bits.raw_bytes().first().copied().unwrap_or(0)))
        };
        let basic: BasicConstraints = extensions.get(ID_CE_BASIC_CONSTRAINTS)?.unwrap_or_default();
        let names = extensions.get::<Vec<AnyRef<'_>>>(ID_CE_SUBJECT_ALT_NAME)?;
        let purposes = extensions.get::<Vec<AnyRef<'_>>>(ID_CE_EXT_KEY_USAGE)?;
        let points = extensions.get(ID_CE_CRL_DISTRIBUTION_POINTS).ok().flatten();
        let points = points.into_iter().flat_map(|points: CrlDistributionPoints| points.0);
        Ok(Self {
            subject,
            issuer,
            key: content.key,
            not_after_seconds: content.validity.not_after.to_unix_duration().as_secs(),
            not_before_seconds: content.validity.not_before.to_unix_duration().as_secs(),
            serial: content.serial.as_bytes().to_vec(),
            signature: envelope.signature(&content.algorithm)?,
            alternative_names: names
                .map(|names| names.into_iter().map(GeneralName::parse).collect())
                .transpose()?,
            is_authority: basic.is_authority == Some(true),
            path_length: basic.path_length,
            name_constraints: NameConstraints::of(&extensions)?,
            policies: Policies::of(&extensions)?,
            distribution_points: points.filter_map(|point| point.distribution_point).collect(),
            unknown_critical_extension: extensions.unknown_critical(&HEEDED),
            has_extensions,
            key_usage: bits(ID_CE_KEY_USAGE)?,
            netscape_type: bits(NETSCAPE_TYPE)?,
            purposes: purposes.map(|all| all.into_iter().map(dotted).collect()),
            key_id: extensions.get(ID_CE_SUBJECT_KEY_IDENTIFIER).ok().flatten(),
            authority_id: (extensions.get(ID_CE_AUTHORITY_KEY_IDENTIFIER).ok().flatten())
                .unwrap_or_default(),
        })
    }

    /// Whether it may sign certificates if it is trusted.
    pub(super) fn can_be_root(&self) -> bool {
        self.is_version_1_root() || self.check_may_sign().is_ok()
    }

    /// Before there were extensions, signing itself was how a certificate said that it was an authority's.
    pub(super) fn is_version_1_root(&self) -> bool {
        !self.has_extensions && self.is_self_issued()
    }

    pub(super) fn is_self_issued(&self) -> bool {
        self.subject == self.issuer
    }

    /// Whether `issuer` has the name, and any identifiers, that this one gives for its issuer.
    pub(super) fn points_to(&self, issuer: &Self) -> bool {
        let key_ids = self.authority_id.key_identifier.as_ref().zip(issuer.key_id.as_ref());
        let serial = self.authority_id.authority_cert_serial_number.as_ref();
        self.issuer == issuer.subject
            && key_ids.is_none_or(|(wanted, found)| *wanted == found.0)
            && serial.is_none_or(|it| !issuer.has_extensions || it.as_bytes() == issuer.serial)
    }

    pub(super) fn check_dates(&self, now_seconds: u64) -> Result<(), Flaw> {
        if now_seconds < self.not_before_seconds {
            return Err(Flaw::NotValidYet(self.subject.to_string()));
        }
        if now_seconds > self.not_after_seconds {
            return Err(Flaw::Expired(self.subject.to_string()));
        }
        Ok(())
    }

    pub(super) fn check_may_sign(&self) -> Result<(), Flaw> {
        if !self.is_authority {
            return Err(Flaw::NotAnAuthority(self.subject.to_string()));
        }
        if self.key_usage & KEY_CERT_SIGN == 0 {
            return Err(Flaw::MayNotSign(self.subject.to_string()));
        }
        Ok(())
    }

    pub(super) fn may_sign_revocation_lists(&self) -> bool {
        self.key_usage & CRL_SIGN != 0
    }

    /// Every handshake that is spoken here has both ends sign.
    pub(super) fn check_usage(&self, role: Role) -> Result<(), Flaw> {
        let (purposes, purpose, netscape_bit, netscape_type) = match role {
            Role::Client => (&CLIENT_PURPOSES[..], "clientAuth", NETSCAPE_CLIENT, "client"),
            Role::Server => (&SERVER_PURPOSES[..], "serverAuth", NETSCAPE_SERVER, "server"),
        };
        if self.key_usage & DIGITAL_SIGNATURE == 0 {
            return Err(Flaw::WrongUsage("key usage", "digitalSignature"));
        }
        if self.purposes.as_ref().is_some_and(|own| !own.iter().any(|it| purposes.contains(&&**it)))
        {
            return Err(Flaw::WrongUsage("extended key usage", purpose));
        }
        if self.netscape_type & netscape_bit == 0 {
            return Err(Flaw::WrongUsage("nsCertType", netscape_type));
        }
        Ok(())
    }
}

impl PartialEq for Certificate {
    fn eq(&self, other: &Self) -> bool {
        self.signature == other.signature
    }
}
