//! The side of a login that checks. A user who does not exist goes through the same messages and
//! the same work as one whose password is wrong.

use super::LoginError::{self, Denied, Malformed, Unsupported};
use super::scram::{self, Attributes};
use super::verifier::{random_text, same};
use super::{Hash, Mechanism, Verifier};
use crate::Secret;

const ACTING_FOR_ANOTHER: LoginError = Unsupported("a user cannot log in on behalf of another");

/// The users that a server knows.
pub trait Directory {
    /// The password that the server's settings give `user` for PLAIN.
    fn password(&self, user: &str) -> Option<&Secret>;

    /// The user's verifier, or else a [decoy](super::DecoyKey).
    fn verifier(&self, user: &str, hash: Hash) -> Verifier;
}

/// A login that waits for the client's next message.
pub struct ServerLogin(Awaited);

enum Awaited {
    Password,
    Name(Hash),
    Proof(Challenged),
}

struct Challenged {
    hash: Hash,
    user: String,
    header: String,
    both_nonces: String,
    /// The first two messages, as both sides sign them.
    transcript: String,
}

/// What follows from a message.
pub enum Step {
    /// Send the bytes, and give the next message to the login.
    Challenge(ServerLogin, Vec<u8>),
    /// Send `reply`, even if it is empty.
    Accept { user: String, reply: Vec<u8> },
    /// Run this where it holds nobody up. If it passes, accept with an empty reply.
    Check(PasswordCheck),
}

/// A password, and the verifiers of which it must fit one.
pub struct PasswordCheck {
    user: String,
    password: Secret,
    verifiers: [Verifier; 2],
}

impl PasswordCheck {
    /// Returns the user. This takes milliseconds.
    pub fn run(self) -> Result<String, LoginError> {
        let Self { user, password, verifiers } = self;
        let fits = verifiers.iter().any(|verifier| verifier.accepts(password.expose()));
        if fits { Ok(user) } else { Err(Denied { user }) }
    }

    /// In place of [`run`](Self::run), for a directory that has every PLAIN password itself.
    pub fn decline(self) -> LoginError {
        Denied { user: self.user }
    }
}

impl ServerLogin {
    pub fn new(mechanism: Mechanism) -> Self {
        Self(match mechanism {
            Mechanism::Plain => Awaited::Password,
            Mechanism::Scram(hash) => Awaited::Name(hash),
        })
    }

    pub fn step(self, message: &[u8], users: &impl Directory) -> Result<Step, LoginError> {
        let message = scram::text(message)?;
        match self.0 {
            Awaited::Password => take_password(message, users),
            Awaited::Name(hash) => challenge(hash, message, &random_text(), users),
            Awaited::Proof(challenged) => take_proof(challenged, message, users),
        }
    }
}

fn take_password(message: &str, users: &impl Directory) -> Result<Step, LoginError> {
    let [acting_as, user, password] = message.splitn(4, '\0').collect::<Vec<_>>()[..] else {
        return Err(Malformed("PLAIN takes three parts, divided by zero bytes"));
    };
    if user.is_empty() || password.is_empty() {
        return Err(Malformed("the user name or the password is empty"));
    } else if !acting_as.is_empty() && acting_as != user {
        return Err(ACTING_FOR_ANOTHER);
    }
    let (user, password) = (user.to_owned(), Secret::new(password));
    // Digests are compared, so that the time taken does not even tell the length.
    let digest = |password: &Secret| Hash::Sha256.digest(password.expose().as_bytes());
    if users.password(&user).is_some_and(|known| same(&digest(known), &digest(&password))) {
        return Ok(Step::Accept { user, reply: Vec::new() });
    }
    let verifiers = Hash::ALL.map(|hash| users.verifier(&user, hash));
    Ok(Step::Check(PasswordCheck { user, password, verifiers }))
}

pub(super) fn challenge(
    hash: Hash,
    message: &str,
    nonce: &str,
    users: &impl Directory,
) -> Result<Step, LoginError> {
    let ["n" | "y", acting_as, first] = message.splitn(3, ',').collect::<Vec<_>>()[..] else {
        return Err(Malformed("SCRAM starts with \"n,\", since channel binding is not offered"));
    };
    let mut attributes = Attributes::of(first);
    let (name, their_nonce) = (attributes.take("n=")?, attributes.take("r=")?);
    if !acting_as.is_empty() && acting_as.strip_prefix("a=") != Some(name) {
        return Err(ACTING_FOR_ANOTHER);
    } else if attributes.includes("tokenauth=true") {
        return Err(Unsupported("there are no delegation tokens here"));
    }
    let user = scram::unescape(name)?;
    let Verifier { salt, iterations, .. } = users.verifier(&user, hash);
    let both_nonces = format!("{their_nonce}{nonce}");
    let challenge = format!("r={both_nonces},s={},i={iterations}", scram::encode(&salt));
    let header = message[..message.len() - first.len()].to_owned();
    let transcript = format!("{first},{challenge}");
    let awaited = Awaited::Proof(Challenged { hash, user, header, both_nonces, transcript });
    Ok(Step::Challenge(ServerLogin(awaited), challenge.into_bytes()))
}

fn take_proof(
    challenged: Challenged,
    message: &str,
    users: &impl Directory,
) -> Result<Step, LoginError> {
    let Challenged { hash, user, header, both_nonces, transcript } = challenged;
    let (last, proof) = message.rsplit_once(',').ok_or(Malformed("it has no proof"))?;
    let proof = Attributes::of(proof).take_bytes("p=")?;
    let mut attributes = Attributes::of(last);
    let (repeated_header, nonces) = (attributes.take_bytes("c=")?, attributes.take("r=")?);
    // librdkafka before 2.6.1 puts its own nonce in front a second time.
    if repeated_header != header.as_bytes() || !nonces.ends_with(&both_nonces) {
        return Err(Malformed("it does not continue this login"));
    }
    // Looked up again, since the user may have been deleted since the challenge.
    let Verifier { stored_key, server_key, .. } = users.verifier(&user, hash);
    let transcript = format!("{transcript},{last}").into_bytes();
    let client_key = scram::xor(&proof, &hash.hmac(&stored_key, &transcript));
    if proof.len() != hash.output_bytes() || !same(&hash.digest(&client_key), &stored_key) {
        return Err(Denied { user });
    }
    let reply = format!("v={}", scram::encode(&hash.hmac(&server_key, &transcript)));
    Ok(Step::Accept { user, reply: reply.into_bytes() })
}
