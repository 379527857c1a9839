//! The servers of PLAIN and SCRAM. A user who does not exist goes through the same messages and
//! the same work as one whose password is wrong.

use super::LoginError::{self, Denied, Malformed, Unsupported};
use super::exchange::{Authenticated, BlockingStep, Directory, SaslServer, Step};
use super::scram::{self, Attributes};
use super::verifier::{random_text, same};
use super::{Hash, Mechanism, Verifier};
use crate::Secret;

const ACTING_FOR_ANOTHER: LoginError = Unsupported("a user cannot log in on behalf of another");

impl Mechanism {
    /// Begins the server's side of an exchange.
    pub fn server(self) -> Box<dyn SaslServer> {
        match self {
            Self::Plain => Box::new(PlainServer),
            Self::Scram(hash) => Box::new(ScramServer(hash)),
        }
    }
}

struct PlainServer;

/// Waits for the client's first message.
struct ScramServer(Hash);

/// A SCRAM server that waits for the client's proof.
struct Challenged {
    hash: Hash,
    user: String,
    header: String,
    both_nonces: String,
    /// The first two messages, as both sides sign them.
    transcript: String,
}

/// A password, and the verifiers of which it must fit one.
struct PasswordCheck {
    user: String,
    password: Secret,
    verifiers: [Verifier; 2],
    stored_since: Option<i64>,
}

impl BlockingStep for PasswordCheck {
    /// This takes milliseconds.
    fn run(self: Box<Self>) -> Result<Step, LoginError> {
        let Self { user, password, verifiers, stored_since } = *self;
        let fits = verifiers.iter().any(|verifier| verifier.accepts(password.expose()));
        if fits { Ok(complete(user, stored_since, Vec::new())) } else { Err(Denied { user }) }
    }

    fn decline(self: Box<Self>) -> LoginError {
        Denied { user: self.user }
    }
}

/// A password does not expire.
fn complete(user: String, stored_since: Option<i64>, reply: Vec<u8>) -> Step {
    Step::Complete(Authenticated { user, lifetime: None, stored_since }, reply)
}

impl SaslServer for PlainServer {
    fn evaluate(self: Box<Self>, token: &[u8], users: &dyn Directory) -> Result<Step, LoginError> {
        let message = scram::text(token)?;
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
            return Ok(complete(user, None, Vec::new()));
        }
        let verifiers = Hash::ALL.map(|hash| users.verifier(&user, hash));
        let stored_since = users.stored_since(&user);
        Ok(Step::Blocking(Box::new(PasswordCheck { user, password, verifiers, stored_since })))
    }
}

impl SaslServer for ScramServer {
    fn evaluate(self: Box<Self>, token: &[u8], users: &dyn Directory) -> Result<Step, LoginError> {
        challenge(self.0, scram::text(token)?, &random_text(), users)
    }
}

pub(super) fn challenge(
    hash: Hash,
    message: &str,
    nonce: &str,
    users: &dyn Directory,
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
    let next = Challenged { hash, user, header, both_nonces, transcript };
    Ok(Step::Challenge(Box::new(next), challenge.into_bytes()))
}

impl SaslServer for Challenged {
    fn evaluate(self: Box<Self>, token: &[u8], users: &dyn Directory) -> Result<Step, LoginError> {
        let message = scram::text(token)?;
        let Self { hash, user, header, both_nonces, transcript } = *self;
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
        let stored_since = users.stored_since(&user);
        Ok(complete(user, stored_since, reply.into_bytes()))
    }
}
