//! From a password to what a server keeps of it. A salted password is enough to log in with; a
//! verifier is only enough to check a login.

use std::fmt;
use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use ring::pbkdf2;
use ring::rand::{SystemRandom, generate};
use subtle::ConstantTimeEq;

use super::Hash;

/// Kafka's bounds. The upper one also bounds the work that one login can cause, on either side.
pub const ITERATIONS: RangeInclusive<u32> = 4096..=16_384;
pub const DEFAULT_ITERATIONS: u32 = 4096;

/// Clients make salts of 16 to 64 bytes.
pub const MAX_SALT_BYTES: usize = 256;

#[derive(Clone)]
pub struct SaltedPassword {
    pub hash: Hash,
    pub salt: Vec<u8>,
    pub iterations: u32,
    pub bytes: Vec<u8>,
}

impl SaltedPassword {
    /// With a new salt. This takes milliseconds, on purpose.
    pub fn new(hash: Hash, password: &str, iterations: u32) -> Self {
        Self::with_salt(hash, password, random_text().into_bytes(), iterations)
    }

    pub fn with_salt(hash: Hash, password: &str, salt: Vec<u8>, iterations: u32) -> Self {
        let rounds = NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN);
        let mut bytes = vec![0; hash.output_bytes()];
        pbkdf2::derive(hash.for_pbkdf2(), rounds, &salt, password.as_bytes(), &mut bytes);
        Self { hash, salt, iterations, bytes }
    }

    /// For one that came from outside. The error says what is wrong with it.
    pub fn check(&self) -> Result<(), String> {
        let (expected_bytes, hash) = (self.hash.output_bytes(), self.hash);
        if !ITERATIONS.contains(&self.iterations) {
            Err(format!("iterations must be from {} to {}", ITERATIONS.start(), ITERATIONS.end()))
        } else if !(1..=MAX_SALT_BYTES).contains(&self.salt.len()) {
            Err(format!("a salt must have 1 to {MAX_SALT_BYTES} bytes"))
        } else if self.bytes.len() != expected_bytes {
            Err(format!("a salted password for {hash} must have {expected_bytes} bytes"))
        } else {
            Ok(())
        }
    }

    pub fn verifier(&self) -> Verifier {
        Verifier {
            hash: self.hash,
            salt: self.salt.clone(),
            iterations: self.iterations,
            stored_key: self.hash.digest(&self.client_key()),
            server_key: self.hash.hmac(&self.bytes, b"Server Key"),
        }
    }

    pub(super) fn client_key(&self) -> Vec<u8> {
        self.hash.hmac(&self.bytes, b"Client Key")
    }
}

impl fmt::Debug for SaltedPassword {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "SaltedPassword({}, {} iterations)", self.hash, self.iterations)
    }
}

#[derive(Clone)]
pub struct Verifier {
    pub hash: Hash,
    pub salt: Vec<u8>,
    pub iterations: u32,
    pub stored_key: Vec<u8>,
    pub server_key: Vec<u8>,
}

impl Verifier {
    /// This takes milliseconds.
    pub fn accepts(&self, password: &str) -> bool {
        let salted =
            SaltedPassword::with_salt(self.hash, password, self.salt.clone(), self.iterations);
        same(&salted.verifier().stored_key, &self.stored_key)
    }
}

impl fmt::Debug for Verifier {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Verifier({}, {} iterations)", self.hash, self.iterations)
    }
}

/// The secret from which verifiers are made up for users who do not exist. SCRAM shows the salt to
/// anybody who asks, so a missing user needs one too, which never changes and cannot be predicted.
#[derive(Clone, Default)]
pub struct DecoyKey(pub Vec<u8>);

impl DecoyKey {
    pub fn random() -> Self {
        Self(random_bytes::<32>().to_vec())
    }

    /// A verifier that no password fits.
    pub fn verifier(&self, user: &str, hash: Hash, iterations: u32) -> Verifier {
        let salt = base36(&hash.hmac(&self.0, user.as_bytes())).into_bytes();
        let no_key = vec![0; hash.output_bytes()];
        Verifier { hash, salt, iterations, stored_key: no_key.clone(), server_key: no_key }
    }
}

impl fmt::Debug for DecoyKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("DecoyKey")
    }
}

/// Takes as long wherever the two differ.
pub(super) fn same(left: &[u8], right: &[u8]) -> bool {
    left.ct_eq(right).into()
}

/// For a salt or a nonce.
pub(super) fn random_text() -> String {
    base36(&random_bytes::<16>())
}

fn random_bytes<const N: usize>() -> [u8; N] {
    generate(&SystemRandom::new()).expect("the kernel gives random bytes").expose()
}

/// The first 16 of `bytes` in the digits that Kafka's tools make salts of, so that a decoy looks
/// like theirs.
fn base36(bytes: &[u8]) -> String {
    let number = u128::from_be_bytes(*bytes.first_chunk().expect("hashes are longer"));
    std::iter::successors(Some(number), |rest| (*rest >= 36).then_some(rest / 36))
        .filter_map(|rest| char::from_digit((rest % 36) as u32, 36))
        .collect()
}
