//! The users of a JAAS line as a directory, for a listener that must work before any metadata can
//! be read.

use std::collections::BTreeMap;

use super::{DEFAULT_ITERATIONS, DecoyKey, Directory, Hash, Jaas, SaltedPassword, Verifier};
use crate::Secret;

/// Each `user_NAME` of the line, and the line's own account, for every mechanism. Each step of a
/// login against it takes milliseconds.
#[derive(Debug, Clone)]
pub struct ListedUsers {
    passwords: BTreeMap<String, Secret>,
    key: DecoyKey,
}

impl ListedUsers {
    pub fn new(jaas: &Jaas) -> Self {
        let own = jaas.account.clone().map(|account| (account.user, account.password));
        let passwords = own.into_iter().chain(jaas.users.clone()).collect();
        Self { passwords, key: DecoyKey::random() }
    }
}

impl Directory for ListedUsers {
    fn password(&self, user: &str) -> Option<&Secret> {
        self.passwords.get(user)
    }

    fn verifier(&self, user: &str, hash: Hash) -> Verifier {
        let decoy = self.key.verifier(user, hash, DEFAULT_ITERATIONS);
        // Salted even for a stranger, so that the time taken tells nothing.
        let (password, salt) = (self.password(user), decoy.salt.clone());
        let text = password.map_or("", Secret::expose);
        let real = SaltedPassword::with_salt(hash, text, salt, DEFAULT_ITERATIONS).verifier();
        if password.is_some() { real } else { decoy }
    }
}
