//! The users that a cluster starts with, written as for Kafka's `kafka-storage format --add-scram`:
//! `SCRAM-SHA-256=[name=alice,password=secret]`, or with `salt` and `saltedpassword` in Base64.

use std::collections::BTreeMap;

use super::jaas::{SyntaxError, Text, fault};
use super::{DEFAULT_ITERATIONS, Hash, Mechanism, SaltedPassword, Verifier, scram};
use crate::Secret;

/// What the manual and the packaged settings write in place of a password.
pub const EXAMPLE_PASSWORD: &str = "CHANGE-ME";

const FORM: &str = "each user must be written as SCRAM-SHA-256=[name=NAME,password=PASSWORD]";

#[derive(Debug, Clone)]
pub struct FirstUser {
    pub name: String,
    /// Its bytes mean nothing while there is a `password`, which is salted only if it is needed.
    salted: SaltedPassword,
    password: Option<Secret>,
}

impl FirstUser {
    /// Reads a comma-separated list.
    pub fn parse_all(list: &str) -> Result<Vec<Self>, SyntaxError> {
        let (text, mut users) = (&mut Text(list), Vec::new());
        while !text.is_empty() {
            let Some(Mechanism::Scram(hash)) = Mechanism::named(&text.word("=")?) else {
                return fault(FORM);
            };
            users.push(Self::new(hash, options(text)?)?);
            text.skip(',');
        }
        Ok(users)
    }

    pub fn hash(&self) -> Hash {
        self.salted.hash
    }

    /// This may take milliseconds.
    pub fn verifier(&self) -> Verifier {
        let SaltedPassword { hash, salt, iterations, .. } = self.salted.clone();
        match &self.password {
            Some(password) => SaltedPassword::with_salt(hash, password.expose(), salt, iterations),
            None => self.salted.clone(),
        }
        .verifier()
    }

    fn new(hash: Hash, mut options: BTreeMap<String, String>) -> Result<Self, SyntaxError> {
        let mut take = |name| options.remove(name).filter(|value| !value.is_empty());
        let decode = |text: String| {
            scram::decode(&text).map_or_else(|| fault("salt and saltedpassword are Base64"), Ok)
        };
        let Some(name) = take("name") else { return fault(FORM) };
        let iterations = take("iterations").map_or(DEFAULT_ITERATIONS, |n| n.parse().unwrap_or(0));
        let (password, salt) = (take("password"), take("salt").map(decode).transpose()?);
        let (salt, bytes) = match (&password, salt, take("saltedpassword")) {
            (None, Some(salt), Some(salted)) => (salt, decode(salted)?),
            (Some(_), salt, None) => {
                let salt = salt.unwrap_or_else(|| super::verifier::random_text().into_bytes());
                (salt, vec![0; hash.output_bytes()])
            }
            _ => return fault("each user needs a password, or else a salt and a saltedpassword"),
        };
        if !options.is_empty() {
            return fault("a user has only name, password, iterations, salt and saltedpassword");
        }
        let salted = SaltedPassword { hash, salt, iterations, bytes };
        salted.check().map_err(SyntaxError)?;
        Ok(Self { name, salted, password: password.map(Secret::new) })
    }
}

/// Reads `=[name=value,...]`.
fn options(text: &mut Text<'_>) -> Result<BTreeMap<String, String>, SyntaxError> {
    let mut options = BTreeMap::new();
    let mut has_more = text.skip('=') && text.skip('[');
    while has_more {
        let name = text.word("=,]")?.to_ascii_lowercase();
        if !text.skip('=') {
            return fault(FORM);
        }
        options.insert(name, text.word(",]")?);
        has_more = text.skip(',');
    }
    if text.skip(']') { Ok(options) } else { fault(FORM) }
}
