//! The users who can log in, each with a verifier for one or both SCRAM mechanisms. Neither a password nor anything
//! that could be used as one is stored.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use ringlog_config::Quoted;
use ringlog_protocol::{SecretBytes, wire_structs};
use ringlog_security::sasl::{DEFAULT_ITERATIONS, DecoyKey, Hash, Verifier};

/// Among how many users a decoy looks for one to resemble.
const DECOY_MODELS_MAX: usize = 8;

wire_structs! {
    /// Replaces all of a user's verifiers. With none, the user is gone.
    pub struct UserRecord {
        name: String,
        verifiers: Vec<StoredVerifier>,
    }

    pub struct StoredVerifier {
        mechanism: i8,
        iterations: i32,
        salt: Bytes,
        stored_key: SecretBytes,
        server_key: SecretBytes,
    }

    /// Comes before the cluster's first user, and outlasts the last.
    pub struct DecoyKeyRecord {
        key: SecretBytes,
    }
}

#[derive(Debug, Clone, Default)]
pub struct Users {
    by_name: imbl::OrdMap<String, User>,
    decoy_key: Option<SecretBytes>,
}

#[derive(Debug, Clone)]
struct User {
    verifiers: Arc<[StoredVerifier]>,
    since_version: i64,
}

impl Users {
    /// In the order of their names.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &[StoredVerifier])> {
        self.by_name.iter().map(|(name, user)| (name.as_str(), &*user.verifiers))
    }

    /// Empty if there is no such user.
    pub fn verifiers(&self, name: &str) -> &[StoredVerifier] {
        self.by_name.get(name).map_or(&[], |user| &user.verifiers)
    }

    /// The version of the image in which this node first saw the user. It outlasts a change of password, and tells a
    /// user from an earlier one of the same name.
    pub fn since_version(&self, name: &str) -> Option<i64> {
        self.by_name.get(name).map(|user| user.since_version)
    }

    /// A verifier that looks like a real user's, is the same on every node, and fits no password.
    pub fn decoy(&self, name: &str, hash: Hash) -> Verifier {
        let is_wanted = |stored: &&StoredVerifier| stored.mechanism == hash.code();
        let mut models = self.iter().take(DECOY_MODELS_MAX).flat_map(|(_, verifiers)| verifiers);
        let iterations =
            models.find(is_wanted).map_or(DEFAULT_ITERATIONS, |model| model.iterations as u32);
        let key = DecoyKey(self.decoy_key.as_deref().unwrap_or_default().to_vec());
        key.verifier(name, hash, iterations)
    }

    /// What a login as `name` is checked against.
    pub fn verifier_or_decoy(&self, name: &str, hash: Hash) -> Verifier {
        // The decoy is always made, so that the response time does not reveal whether the user exists.
        let decoy = self.decoy(name, hash);
        let is_wanted = |stored: &&StoredVerifier| stored.mechanism == hash.code();
        self.verifiers(name).iter().find(is_wanted).map_or(decoy, |stored| Verifier {
            hash,
            salt: stored.salt.to_vec(),
            iterations: stored.iterations as u32,
            stored_key: stored.stored_key.to_vec(),
            server_key: stored.server_key.to_vec(),
        })
    }

    /// Whether `other` is an unchanged copy. This compares pointers, so equal users can count as different.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.by_name.ptr_eq(&other.by_name)
    }

    pub fn have_ever_existed(&self) -> bool {
        self.decoy_key.is_some()
    }

    pub(super) fn set(&mut self, record: &UserRecord, version: i64) {
        let since_version = self.since_version(&record.name).unwrap_or(version);
        match record.verifiers.as_slice() {
            [] => self.by_name.remove(&record.name),
            verifiers => self
                .by_name
                .insert(record.name.clone(), User { verifiers: verifiers.into(), since_version }),
        };
    }

    pub(super) fn decoy_key_record(&self) -> Option<DecoyKeyRecord> {
        self.decoy_key.clone().map(|key| DecoyKeyRecord { key })
    }

    pub(super) fn set_decoy_key(&mut self, record: &DecoyKeyRecord) {
        self.decoy_key = Some(record.key.clone());
    }
}

impl fmt::Display for UserRecord {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hashes = self.verifiers.iter().filter_map(|stored| Hash::from_code(stored.mechanism));
        match hashes.map(|hash| hash.to_string()).collect::<Vec<_>>().join(" and ").as_str() {
            "" => write!(out, "user {} is deleted", Quoted(&self.name)),
            mechanisms => {
                write!(out, "user {} has a password for {mechanisms}", Quoted(&self.name))
            }
        }
    }
}

impl From<Verifier> for StoredVerifier {
    fn from(verifier: Verifier) -> Self {
        Self {
            mechanism: verifier.hash.code(),
            iterations: verifier.iterations as i32,
            salt: verifier.salt.into(),
            stored_key: verifier.stored_key.into(),
            server_key: verifier.server_key.into(),
        }
    }
}
