//! The side of a login that has the password.

use std::mem;

use super::LoginError::{self, Impostor, Malformed, Unsupported};
use super::scram::{self, Attributes};
use super::verifier::{random_text, same};
use super::{Account, Hash, ITERATIONS, Mechanism, SaltedPassword};
use crate::Secret;

/// No channel binding, and no other identity to act as.
const SCRAM_HEADER: &str = "n,,";

/// All that it takes to log in.
#[derive(Debug, Clone)]
pub struct Credentials {
    pub mechanism: Mechanism,
    pub account: Account,
}

pub struct ClientLogin(Awaited);

enum Awaited {
    Challenge { hash: Hash, password: Secret, nonce: String, first: String },
    Signature(Vec<u8>),
    Acceptance,
}

impl ClientLogin {
    /// Also returns the first message to send.
    pub fn start(credentials: &Credentials) -> (Self, Vec<u8>) {
        Self::with_nonce(credentials, random_text())
    }

    pub(super) fn with_nonce(credentials: &Credentials, nonce: String) -> (Self, Vec<u8>) {
        let Account { user, password } = credentials.account.clone();
        let (awaited, message) = match credentials.mechanism {
            Mechanism::Plain => (Awaited::Acceptance, format!("\0{user}\0{}", password.expose())),
            Mechanism::Scram(hash) => {
                let first = format!("n={},r={nonce}", scram::escape(&user));
                let message = format!("{SCRAM_HEADER}{first}");
                (Awaited::Challenge { hash, password, nonce, first }, message)
            }
        };
        (Self(awaited), message.into_bytes())
    }

    /// Whether the next [`step`](Self::step) salts the password, which takes milliseconds.
    pub fn is_slow(&self) -> bool {
        matches!(self.0, Awaited::Challenge { .. })
    }

    /// Takes the server's reply, and returns the next message, or `None` once logged in.
    pub fn step(&mut self, reply: &[u8]) -> Result<Option<Vec<u8>>, LoginError> {
        match mem::replace(&mut self.0, Awaited::Acceptance) {
            Awaited::Challenge { hash, password, nonce, first } => {
                let challenge = scram::text(reply)?;
                let (salt, iterations, both_nonces) = read_challenge(challenge, &nonce)?;
                let salted = SaltedPassword::with_salt(hash, password.expose(), salt, iterations);
                let verifier = salted.verifier();
                let last = format!("c={},r={both_nonces}", scram::encode(SCRAM_HEADER.as_bytes()));
                let transcript = format!("{first},{challenge},{last}").into_bytes();
                let signature = hash.hmac(&verifier.stored_key, &transcript);
                let proof = scram::encode(&scram::xor(&salted.client_key(), &signature));
                self.0 = Awaited::Signature(hash.hmac(&verifier.server_key, &transcript));
                Ok(Some(format!("{last},p={proof}").into_bytes()))
            }
            Awaited::Signature(expected) => {
                let signature = Attributes::of(scram::text(reply)?).take_bytes("v=");
                signature.is_ok_and(|found| same(&found, &expected)).then_some(None).ok_or(Impostor)
            }
            Awaited::Acceptance => Ok(None),
        }
    }
}

/// The salt, the iterations, and both sides' nonces as one.
fn read_challenge<'a>(
    challenge: &'a str,
    nonce: &str,
) -> Result<(Vec<u8>, u32, &'a str), LoginError> {
    let mut attributes = Attributes::of(challenge);
    let (both_nonces, salt) = (attributes.take("r=")?, attributes.take_bytes("s=")?);
    if !both_nonces.starts_with(nonce) {
        return Err(Malformed("the server's nonce does not continue the client's"));
    }
    // Too few would make the proof cheap to guess the password from.
    match attributes.take("i=")?.parse() {
        Ok(iterations) if ITERATIONS.contains(&iterations) => Ok((salt, iterations, both_nonces)),
        _ => Err(Unsupported("the server asks for SCRAM iterations outside 4096 to 16384")),
    }
}
