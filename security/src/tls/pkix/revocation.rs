//! Certificate revocation lists (RFC 5280, section 5). Once there are any, a certificate is good only if a
//! current list of its issuer covers it, and no list of that issuer names it.

use std::collections::HashSet;
use std::sync::OnceLock;

use der::asn1::{AnyRef, IntRef};
use der::oid::db::rfc5280::{
    ID_CE_CRL_REASONS, ID_CE_DELTA_CRL_INDICATOR, ID_CE_ISSUING_DISTRIBUTION_POINT,
};
use der::{Decode, Sequence};
use x509_cert::Version;
use x509_cert::ext::pkix::name::DistributionPointName;
use x509_cert::ext::pkix::{CrlReason, IssuingDistributionPoint};
use x509_cert::spki::{AlgorithmIdentifierRef, SubjectPublicKeyInfoOwned};
use x509_cert::time::Time;

use super::asn1::{Envelope, Extension, Extensions};
use super::certificate::Certificate;
use super::flaw::Flaw;
use super::name::DistinguishedName;
use super::signature::Signature;

#[derive(Debug)]
pub(in crate::tls) struct RevocationList {
    /// In seconds since 1970.
    pub next_update_seconds: Option<u64>,
    issuer: DistinguishedName,
    serials: HashSet<Vec<u8>>,
    /// `None` if it is for all of its issuer's certificates.
    scope: Option<IssuingDistributionPoint>,
    /// It holds only the changes since another list.
    is_delta: bool,
    signature: Signature,
    /// A list may be megabytes long, so its signature is checked once.
    signer: OnceLock<SubjectPublicKeyInfoOwned>,
}

/// What identifies a certificate in a list, with its subject for messages.
#[derive(Debug, PartialEq)]
pub(in crate::tls) struct IssuerAndSerial {
    issuer: DistinguishedName,
    serial: Vec<u8>,
    subject: String,
}

impl From<&Certificate> for IssuerAndSerial {
    fn from(it: &Certificate) -> Self {
        Self {
            issuer: it.issuer.clone(),
            serial: it.serial.clone(),
            subject: it.subject.to_string(),
        }
    }
}

#[derive(Sequence)]
struct Content<'a> {
    #[asn1(optional = "true")]
    version: Option<Version>,
    algorithm: AlgorithmIdentifierRef<'a>,
    issuer: AnyRef<'a>,
    this_update: Time,
    #[asn1(optional = "true")]
    next_update: Option<Time>,
    #[asn1(optional = "true")]
    entries: Option<Vec<Entry<'a>>>,
    #[asn1(context_specific = "0", optional = "true")]
    extensions: Option<Vec<Extension<'a>>>,
}

#[derive(Sequence)]
struct Entry<'a> {
    serial: IntRef<'a>,
    date: Time,
    #[asn1(optional = "true")]
    extensions: Option<Vec<Extension<'a>>>,
}

impl RevocationList {
    /// The error completes the sentence "the list ...".
    pub fn parse(der: &[u8]) -> Result<Self, String> {
        match Self::decode(der) {
            Ok((list, None)) => Ok(list),
            Ok((_, Some(feature))) => Err(format!("has {feature}, which is not supported")),
            Err(error) => Err(format!("cannot be read: {error}")),
        }
    }

    /// With anything in it that would be misread.
    fn decode(der: &[u8]) -> der::Result<(Self, Option<String>)> {
        let envelope = Envelope::from_der(der)?;
        let content: Content<'_> = envelope.content.decode_as()?;
        let extensions = Extensions::new(content.extensions)?;
        let mut unknown = extensions
            .unknown_critical(&[ID_CE_DELTA_CRL_INDICATOR, ID_CE_ISSUING_DISTRIBUTION_POINT]);
        let mut serials = HashSet::new();
        for entry in content.entries.into_iter().flatten() {
            let extensions = Extensions::new(entry.extensions)?;
            unknown = unknown.or(extensions.unknown_critical(&[ID_CE_CRL_REASONS]));
            if extensions.get(ID_CE_CRL_REASONS)? != Some(CrlReason::RemoveFromCRL) {
                serials.insert(entry.serial.as_bytes().to_vec());
            }
        }
        let list = Self {
            next_update_seconds: content.next_update.map(|time| time.to_unix_duration().as_secs()),
            issuer: DistinguishedName::parse(content.issuer)?,
            serials,
            scope: extensions.get(ID_CE_ISSUING_DISTRIBUTION_POINT)?,
            is_delta: extensions.get::<IntRef<'_>>(ID_CE_DELTA_CRL_INDICATOR)?.is_some(),
            signature: envelope.signature(&content.algorithm)?,
            signer: OnceLock::new(),
        };
        let algorithm = list.signature.algorithm.err().map(|id| format!("the algorithm {id}"));
        Ok((list, unknown.map(|id| format!("the critical extension {id}")).or(algorithm)))
    }

    fn is_by(&self, authority: &Certificate) -> bool {
        if self.issuer != authority.subject || !authority.may_sign_revocation_lists() {
            return false;
        }
        if self.signer.get().is_none() && self.signature.is_by(&authority.key) == Ok(true) {
            self.signer.get_or_init(|| authority.key.clone());
        }
        self.signer.get() == Some(&authority.key)
    }

    /// Whether it would name the certificate, had that been revoked for any reason.
    fn covers(&self, certificate: &Certificate) -> bool {
        let is_in = |scope: &IssuingDistributionPoint| {
            let is_for_others = match certificate.is_authority {
                true => scope.only_contains_user_certs,
                false => scope.only_contains_ca_certs,
            };
            let is_pointed_to =
                |own| certificate.distribution_points.iter().any(|it| meet(it, own));
            !is_for_others
                && !scope.only_contains_attribute_certs
                && scope.only_some_reasons.is_none()
                && scope.distribution_point.as_ref().is_none_or(is_pointed_to)
        };
        !self.is_delta && self.scope.as_ref().is_none_or(is_in)
    }
}

fn meet(one: &DistributionPointName, other: &DistributionPointName) -> bool {
    use DistributionPointName::FullName;
    match (one, other) {
        (FullName(one), FullName(other)) => one.iter().any(|name| other.contains(name)),
        _ => one == other,
    }
}

/// Whoever signed a list, believing it here can only keep somebody out. So this also serves for a trusted
/// certificate, whose issuer's key may be unknown.
pub(in crate::tls) fn check_none_is_named(
    lists: &[RevocationList],
    path: &[IssuerAndSerial],
) -> Result<(), Flaw> {
    let is_named = |it: &&IssuerAndSerial| {
        lists.iter().any(|list| list.issuer == it.issuer && list.serials.contains(&it.serial))
    };
    path.iter().find(is_named).map_or(Ok(()), |it| Err(Flaw::Revoked(it.subject.clone())))
}

pub(super) fn check(
    lists: &[RevocationList],
    certificate: &Certificate,
    issuer: &Certificate,
    now_seconds: u64,
) -> Result<(), Flaw> {
    check_none_is_named(lists, &[certificate.into()])?;
    let covering = lists.iter().filter(|list| list.covers(certificate) && list.is_by(issuer));
    match covering.map(|list| list.next_update_seconds.unwrap_or(u64::MAX)).max() {
        Some(next_update_seconds) if now_seconds <= next_update_seconds => Ok(()),
        Some(_) => Err(Flaw::StaleRevocationList(issuer.subject.to_string())),
        None => Err(Flaw::NoRevocationList(issuer.subject.to_string())),
    }
}
