//! What certificates and revocation lists have in common: the signed envelope, and extensions. `x509-cert` has
//! types for both, but they refuse files that are in use: lists of version 1, and identifiers made from UUIDs.

use der::asn1::{AnyRef, BitStringRef, OctetStringRef};
use der::oid::ObjectIdentifier;
use der::{Decode, Encode, ErrorKind, Reader, Sequence, SliceReader};
use x509_cert::spki::AlgorithmIdentifierRef;

use super::signature::{Algorithm, Signature};

#[derive(Sequence)]
pub(super) struct Envelope<'a> {
    pub content: AnyRef<'a>,
    algorithm: AlgorithmIdentifierRef<'a>,
    signature: BitStringRef<'a>,
}

impl Envelope<'_> {
    /// `signed` is the algorithm that the content names. Nothing protects the envelope's copy of it, which must
    /// agree, except that absent parameters equal `NULL`.
    pub fn signature(&self, signed: &AlgorithmIdentifierRef<'_>) -> der::Result<Signature> {
        let meaning = |id: &AlgorithmIdentifierRef<'_>| {
            (id.oid, id.parameters.filter(|it| !it.is_null()).map(|it| it.to_der()))
        };
        let value =
            self.signature.as_bytes().filter(|_| meaning(signed) == meaning(&self.algorithm));
        Ok(Signature {
            algorithm: Algorithm::of(signed).ok_or(signed.oid),
            message: self.content.to_der()?,
            value: value.ok_or(ErrorKind::Failed)?.to_vec(),
        })
    }
}

#[derive(Sequence)]
pub(super) struct Extension<'a> {
    id: AnyRef<'a>,
    #[asn1(optional = "true")]
    critical: Option<bool>,
    value: &'a OctetStringRef,
}

pub(super) struct Extensions<'a>(Vec<Extension<'a>>);

impl<'a> Extensions<'a> {
    /// Fails if one is there twice, since two programs might then heed different ones.
    pub fn new(all: Option<Vec<Extension<'a>>>) -> der::Result<Self> {
        let mut all = all.unwrap_or_default();
        all.sort_by_key(|extension| extension.id.value());
        match all.windows(2).any(|pair| pair[0].id == pair[1].id) {
            true => Err(ErrorKind::Failed.into()),
            false => Ok(Self(all)),
        }
    }

    pub fn get<T: Decode<'a, Error = der::Error>>(
        &self,
        id: ObjectIdentifier,
    ) -> der::Result<Option<T>> {
        self.find(id).map(|extension| T::from_der(extension.value.as_bytes())).transpose()
    }

    pub fn is_critical(&self, id: ObjectIdentifier) -> bool {
        self.find(id).is_some_and(|extension| extension.critical == Some(true))
    }

    /// The first that must be understood, and is not among the `known`.
    pub fn unknown_critical(&self, known: &[ObjectIdentifier]) -> Option<String> {
        let is_known = |id: AnyRef<'_>| known.iter().any(|known| known.as_bytes() == id.value());
        let found = self.0.iter().find(|it| it.critical == Some(true) && !is_known(it.id))?;
        Some(dotted(found.id))
    }

    fn find(&self, id: ObjectIdentifier) -> Option<&Extension<'a>> {
        self.0.iter().find(|extension| extension.id.value() == id.as_bytes())
    }
}

/// Values that follow one another, in their own order, which decoding them as a set would not keep.
pub(in crate::tls) fn elements(der: &[u8]) -> der::Result<Vec<AnyRef<'_>>> {
    let (mut reader, mut elements) = (SliceReader::new(der)?, Vec::new());
    while !reader.is_finished() {
        elements.push(AnyRef::decode(&mut reader)?);
    }
    Ok(elements)
}

/// An identifier as text. The library's type takes neither long numbers nor all that start with 2.
pub(super) fn dotted(id: AnyRef<'_>) -> String {
    let number = |digits: &[u8]| {
        digits.iter().fold(0_u128, |sum, digit| sum.saturating_mul(128) | u128::from(digit & 127))
    };
    let mut numbers = id.value().split_inclusive(|digit| *digit < 128).map(number);
    let both = numbers.next().unwrap_or_default();
    let first = (both / 40).min(2);
    let numbers = [first, both - 40 * first].into_iter().chain(numbers);
    numbers.map(|number| number.to_string()).collect::<Vec<_>>().join(".")
}
