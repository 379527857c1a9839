//! The users of a JAAS line as a directory, for a listener that must work before any metadata can
//! be read.

use std::collections::BTreeMap;

use super::{DEFAULT_ITERATIONS, DecoyKey, Directory, Hash, Jaas, Mechanism};
use super::{SaltedPassword, Verifier};
use crate::Secret;

/// Each `user_NAME` of the line, and the line's own account, for one mechanism. Their passwords are
/// salted once, so that no caller can make the server do that.
#[derive(Debug, Clone)]
pub struct ListedUsers {
    passwords: BTreeMap<String, Secret>,
    /// Empty for PLAIN.
    verifiers: BTreeMap<String, Verifier>,
    key: DecoyKey,
}

impl ListedUsers {
    /// For SCRAM this takes milliseconds for each user.
    pub fn new(jaas: &Jaas, mechanism: Mechanism) -> Self {
        let own = jaas.account.clone().map(|account| (account.user, account.password));
        let passwords: BTreeMap<_, _> = own.into_iter().chain(jaas.users.clone()).collect();
        let verifiers = passwords.iter().filter_map(|(user, password)| {
            let Mechanism::Scram(hash) = mechanism else { return None };
            let salted = SaltedPassword::new(hash, password.expose(), DEFAULT_ITERATIONS);
            Some((user.clone(), salted.verifier()))
        });
        Self { verifiers: verifiers.collect(), passwords, key: DecoyKey::random() }
    }
}

impl Directory for ListedUsers {
    fn password(&self, user: &str) -> Option<&Secret> {
        self.passwords.get(user)
    }

    fn verifier(&self, user: &str, hash: Hash) -> Verifier {
        // Made even if it is not needed, so that the time taken tells nothing.
        let decoy = self.key.verifier(user, hash, DEFAULT_ITERATIONS);
        self.verifiers.get(user).filter(|known| known.hash == hash).cloned().unwrap_or(decoy)
    }
}
