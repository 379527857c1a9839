//! Signatures, of certificates, revocation lists and handshakes. `ring` checks the usual kinds, at which it is
//! several times faster, and RustCrypto's crates check the rest of those that Java takes.

use std::ops::RangeInclusive;

use der::asn1::UintRef;
use der::oid::db::rfc5912::*;
use der::oid::db::rfc8410::ID_ED_25519;
use der::oid::{AssociatedOid, ObjectIdentifier};
use der::{Decode, Sequence};
use p521::ecdsa::signature::hazmat::PrehashVerifier;
use ring::signature::{self as fast, UnparsedPublicKey, VerificationAlgorithm};
use rsa::{BoxedUint, Pkcs1v15Sign, Pss};
use rustls::SignatureScheme;
use sha1::Sha1;
use sha2::digest::{Digest, FixedOutputReset};
use sha2::{Sha224, Sha256, Sha384, Sha512};
use x509_cert::spki::{AlgorithmIdentifierRef, SubjectPublicKeyInfoOwned};

use super::flaw::Flaw;

/// What the other end may sign a handshake with, the preferred first.
pub(in crate::tls) const HANDSHAKE_SCHEMES: [(SignatureScheme, Algorithm); 10] = [
    (SignatureScheme::ECDSA_NISTP384_SHA384, Algorithm::Ecdsa(Hash::Sha384)),
    (SignatureScheme::ECDSA_NISTP256_SHA256, Algorithm::Ecdsa(Hash::Sha256)),
    (SignatureScheme::ECDSA_NISTP521_SHA512, Algorithm::Ecdsa(Hash::Sha512)),
    (SignatureScheme::ED25519, Algorithm::Ed25519),
    // A key of 1024 bits is too short for a longer hash.
    (SignatureScheme::RSA_PSS_SHA256, Algorithm::Pss(Hash::Sha256, 32)),
    (SignatureScheme::RSA_PSS_SHA384, Algorithm::Pss(Hash::Sha384, 48)),
    (SignatureScheme::RSA_PSS_SHA512, Algorithm::Pss(Hash::Sha512, 64)),
    (SignatureScheme::RSA_PKCS1_SHA512, Algorithm::Pkcs1(Hash::Sha512)),
    (SignatureScheme::RSA_PKCS1_SHA384, Algorithm::Pkcs1(Hash::Sha384)),
    (SignatureScheme::RSA_PKCS1_SHA256, Algorithm::Pkcs1(Hash::Sha256)),
];

/// The identifiers of each hash: alone, with RSA, and with ECDSA.
const HASHES: [(Hash, [ObjectIdentifier; 3]); 5] = [
    (Hash::Sha1, [ID_SHA_1, SHA_1_WITH_RSA_ENCRYPTION, ECDSA_WITH_SHA_1]),
    (Hash::Sha224, [ID_SHA_224, SHA_224_WITH_RSA_ENCRYPTION, ECDSA_WITH_SHA_224]),
    (Hash::Sha256, [ID_SHA_256, SHA_256_WITH_RSA_ENCRYPTION, ECDSA_WITH_SHA_256]),
    (Hash::Sha384, [ID_SHA_384, SHA_384_WITH_RSA_ENCRYPTION, ECDSA_WITH_SHA_384]),
    (Hash::Sha512, [ID_SHA_512, SHA_512_WITH_RSA_ENCRYPTION, ECDSA_WITH_SHA_512]),
];
const ECDSA_WITH_SHA_1: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.10045.4.1");

/// The sizes of RSA key that count at all, and those that `ring` takes.
const RSA_BITS: RangeInclusive<usize> = 1024..=16384;
const FAST_RSA_BITS: RangeInclusive<usize> = 2048..=8192;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::tls) enum Hash {
    Sha1,
    Sha224,
    Sha256,
    Sha384,
    Sha512,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::tls) enum Algorithm {
    Pkcs1(Hash),
    /// With the length of its salt.
    Pss(Hash, u16),
    Ecdsa(Hash),
    Ed25519,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Signature {
    /// The error is the identifier of one that does not count.
    pub algorithm: Result<Algorithm, ObjectIdentifier>,
    pub message: Vec<u8>,
    pub value: Vec<u8>,
}

enum Key<'a> {
    Rsa(RsaKey<'a>),
    Curve(ObjectIdentifier),
    Ed25519,
}

#[derive(Sequence)]
struct RsaKey<'a> {
    modulus: UintRef<'a>,
    exponent: UintRef<'a>,
}

/// The mask is taken to use the same hash. If it does not, the signature fails.
#[derive(Sequence)]
struct PssParameters<'a> {
    #[asn1(context_specific = "0", optional = "true")]
    hash: Option<AlgorithmIdentifierRef<'a>>,
    #[asn1(context_specific = "1", optional = "true")]
    mask: Option<AlgorithmIdentifierRef<'a>>,
    #[asn1(context_specific = "2", optional = "true")]
    salt_bytes: Option<u16>,
    #[asn1(context_specific = "3", optional = "true")]
    trailer: Option<u8>,
}

impl Algorithm {
    pub(super) fn of(id: &AlgorithmIdentifierRef<'_>) -> Option<Self> {
        let hash = |column: usize, id| {
            HASHES.iter().find(|(_, ids)| ids[column] == id).map(|(hash, _)| *hash)
        };
        match id.oid {
            ID_ED_25519 => Some(Self::Ed25519),
            ID_RSASSA_PSS => {
                let given: PssParameters<'_> = id.parameters?.decode_as().ok()?;
                let hash = hash(0, given.hash.map_or(ID_SHA_1, |hash| hash.oid))?;
                Some(Self::Pss(hash, given.salt_bytes.unwrap_or(20)))
            }
            id => hash(1, id).map(Self::Pkcs1).or(hash(2, id).map(Self::Ecdsa)),
        }
    }

    fn hash(self) -> Option<Hash> {
        match self {
            Self::Pkcs1(hash) | Self::Pss(hash, _) | Self::Ecdsa(hash) => Some(hash),
            Self::Ed25519 => None,
        }
    }

    fn verifies(
        self,
        info: &SubjectPublicKeyInfoOwned,
        message: &[u8],
        signature: &[u8],
    ) -> Result<bool, Flaw> {
        let (key, bytes) = (Key::parse(info)?, info.subject_public_key.raw_bytes());
        if let Some(fast) = self.in_ring(&key) {
            return Ok(UnparsedPublicKey::new(fast, bytes).verify(message, signature).is_ok());
        }
        let verify = match self.hash() {
            Some(Hash::Sha1) => Self::verify_slowly::<Sha1>,
            Some(Hash::Sha224) => Self::verify_slowly::<Sha224>,
            Some(Hash::Sha256) => Self::verify_slowly::<Sha256>,
            Some(Hash::Sha384) => Self::verify_slowly::<Sha384>,
            Some(Hash::Sha512) => Self::verify_slowly::<Sha512>,
            None => return Ok(false),
        };
        Ok(verify(self, &key, bytes, message, signature).is_some())
    }

    fn in_ring(self, key: &Key<'_>) -> Option<&'static dyn VerificationAlgorithm> {
        use Hash::*;
        Some(match (key, self) {
            (Key::Rsa(key), _) if !FAST_RSA_BITS.contains(&key.bits()) => return None,
            (Key::Rsa(_), Self::Pkcs1(Sha256)) => &fast::RSA_PKCS1_2048_8192_SHA256,
            (Key::Rsa(_), Self::Pkcs1(Sha384)) => &fast::RSA_PKCS1_2048_8192_SHA384,
            (Key::Rsa(_), Self::Pkcs1(Sha512)) => &fast::RSA_PKCS1_2048_8192_SHA512,
            (Key::Rsa(_), Self::Pss(Sha256, 32)) => &fast::RSA_PSS_2048_8192_SHA256,
            (Key::Rsa(_), Self::Pss(Sha384, 48)) => &fast::RSA_PSS_2048_8192_SHA384,
            (Key::Rsa(_), Self::Pss(Sha512, 64)) => &fast::RSA_PSS_2048_8192_SHA512,
            (Key::Curve(SECP_256_R_1), Self::Ecdsa(Sha256)) => &fast::ECDSA_P256_SHA256_ASN1,
            (Key::Curve(SECP_256_R_1), Self::Ecdsa(Sha384)) => &fast::ECDSA_P256_SHA384_ASN1,
            (Key::Curve(SECP_384_R_1), Self::Ecdsa(Sha256)) => &fast::ECDSA_P384_SHA256_ASN1,
            (Key::Curve(SECP_384_R_1), Self::Ecdsa(Sha384)) => &fast::ECDSA_P384_SHA384_ASN1,
            (Key::Ed25519, Self::Ed25519) => &fast::ED25519,
            _ => return None,
        })
    }

    fn verify_slowly<D: Digest + FixedOutputReset + AssociatedOid>(
        self,
        key: &Key<'_>,
        key_bytes: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Option<()> {
        let digest = D::digest(message);
        macro_rules! ecdsa {
            ($curve:ident) => {
                $curve::ecdsa::VerifyingKey::from_sec1_bytes(key_bytes)
                    .ok()?
                    .verify_prehash(&digest, &$curve::ecdsa::Signature::from_der(signature).ok()?)
                    .ok()
            };
        }
        match (key, self) {
            (Key::Rsa(key), Self::Pkcs1(_)) => {
                key.load()?.verify(Pkcs1v15Sign::new::<D>(), &digest, signature).ok()
            }
            (Key::Rsa(key), Self::Pss(_, salt_bytes)) => {
                let scheme = Pss::<D>::new_with_salt(salt_bytes.into());
                key.load()?.verify(scheme, &digest, signature).ok()
            }
            (Key::Curve(SECP_256_R_1), Self::Ecdsa(_)) => ecdsa!(p256),
            (Key::Curve(SECP_384_R_1), Self::Ecdsa(_)) => ecdsa!(p384),
            (Key::Curve(SECP_521_R_1), Self::Ecdsa(_)) => ecdsa!(p521),
            _ => None,
        }
    }
}

impl Signature {
    /// The error is that its algorithm, or the key's, does not count.
    pub fn is_by(&self, key: &SubjectPublicKeyInfoOwned) -> Result<bool, Flaw> {
        self.algorithm.map_err(unsupported)?.verifies(key, &self.message, &self.value)
    }

    pub fn uses_sha1(&self) -> bool {
        self.algorithm.is_ok_and(|algorithm| algorithm.hash() == Some(Hash::Sha1))
    }
}

impl<'a> Key<'a> {
    fn parse(info: &'a SubjectPublicKeyInfoOwned) -> Result<Self, Flaw> {
        match (info.algorithm.oid, &info.algorithm.parameters) {
            (RSA_ENCRYPTION | ID_RSASSA_PSS, _) => {
                let key = RsaKey::from_der(info.subject_public_key.raw_bytes())?;
                match key.bits() {
                    bits if RSA_BITS.contains(&bits) => Ok(Self::Rsa(key)),
                    bits => Err(Flaw::UnsupportedAlgorithm(format!("RSA with {bits} bits"))),
                }
            }
            (ID_EC_PUBLIC_KEY, Some(curve)) => match curve.decode_as()? {
                curve @ (SECP_256_R_1 | SECP_384_R_1 | SECP_521_R_1) => Ok(Self::Curve(curve)),
                curve => Err(unsupported(curve)),
            },
            (ID_ED_25519, _) => Ok(Self::Ed25519),
            (other, _) => Err(unsupported(other)),
        }
    }
}

impl RsaKey<'_> {
    fn bits(&self) -> usize {
        let bytes = self.modulus.as_bytes();
        8 * bytes.len() - bytes.first().map_or(0, |first| first.leading_zeros() as usize)
    }

    fn load(&self) -> Option<rsa::PublicKey> {
        let [modulus, exponent] =
            [self.modulus, self.exponent].map(|it| BoxedUint::from_be_slice_vartime(it.as_bytes()));
        rsa::PublicKey::new_with_size_limits(modulus, exponent, RSA_BITS).ok()
    }
}

pub(super) fn check_key(key: &SubjectPublicKeyInfoOwned) -> Result<(), Flaw> {
    Key::parse(key).map(drop)
}

/// TLS 1.3 has dropped RSA's old padding, and ties each hash to one curve.
pub(in crate::tls) fn verify_handshake(
    key: &SubjectPublicKeyInfoOwned,
    (scheme, signature): (SignatureScheme, &[u8]),
    message: &[u8],
    is_tls13: bool,
) -> Result<(), Flaw> {
    let offered = HANDSHAKE_SCHEMES.iter().find(|(offered, _)| *offered == scheme);
    let (_, algorithm) = offered.ok_or(Flaw::BadHandshakeSignature)?;
    let suits_tls13 = matches!(
        (Key::parse(key)?, algorithm),
        (Key::Rsa(_), Algorithm::Pss(..))
            | (Key::Curve(SECP_256_R_1), Algorithm::Ecdsa(Hash::Sha256))
            | (Key::Curve(SECP_384_R_1), Algorithm::Ecdsa(Hash::Sha384))
            | (Key::Curve(SECP_521_R_1), Algorithm::Ecdsa(Hash::Sha512))
            | (Key::Ed25519, Algorithm::Ed25519)
    );
    let is_good = (suits_tls13 || !is_tls13) && algorithm.verifies(key, message, signature)?;
    is_good.then_some(()).ok_or(Flaw::BadHandshakeSignature)
}

fn unsupported(id: ObjectIdentifier) -> Flaw {
    Flaw::UnsupportedAlgorithm(id.to_string())
}
