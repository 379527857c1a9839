//! Changes to users' SCRAM credentials and to client quotas.

use ringlog_config::Quoted;
use ringlog_metadata::records::{DecoyKeyRecord, Record, UserRecord};
use ringlog_metadata::{ClientQuotaRecord, QuotaEntity, QuotaType};
use ringlog_security::sasl::{DecoyKey, EXAMPLE_PASSWORD, Hash, Verifier};

use super::Controller;
use crate::ControllerError;

/// Every node holds them all, at about 400 bytes each, and one response may list them all.
const MAX_USERS: usize = 100_000;
const MAX_QUOTA_ENTITIES: usize = 100_000;

/// The limit for a user's name, or a client id with a quota. It is long enough for a certificate's subject.
const MAX_NAME_BYTES: usize = 1024;

/// A change to one of a user's two passwords.
pub enum PasswordEdit {
    Set(Verifier),
    Remove(Hash),
}

impl Controller {
    /// Makes all of `edits`, or none.
    pub fn edit_user(
        &mut self,
        name: &str,
        edits: Vec<PasswordEdit>,
    ) -> Result<(), ControllerError> {
        check_name(name).map_err(ControllerError::Credential)?;
        let users = self.image.users();
        let mut verifiers = users.verifiers(name).to_vec();
        if verifiers.is_empty() && users.iter().len() >= MAX_USERS {
            return Err(ControllerError::TooMany { of: "users", limit: MAX_USERS });
        }
        for edit in edits {
            let (hash, new) = match edit {
                PasswordEdit::Set(verifier) => (verifier.hash, Some(verifier)),
                PasswordEdit::Remove(hash) => (hash, None),
            };
            let count_before = verifiers.len();
            verifiers.retain(|stored| stored.mechanism != hash.code());
            if new.is_none() && verifiers.len() == count_before {
                return Err(ControllerError::NotFound(format!(
                    "{} has no {hash} password",
                    Quoted(name)
                )));
            }
            verifiers.extend(new.map(Into::into));
        }
        verifiers.sort_by_key(|stored| stored.mechanism);
        if !users.have_ever_existed() {
            // The key does not come from the seeded generator, whose state topic ids would reveal.
            self.emit(Record::DecoyKey(DecoyKeyRecord { key: DecoyKey::random().0.into() }));
        }
        self.emit(Record::User(UserRecord { name: name.to_owned(), verifiers }));
        Ok(())
    }

    /// Creates the users only once for each cluster, or a restart would bring back a deleted user. After that the
    /// setting replaces only the manual's example password, with which data format 2 could be set up.
    pub(super) fn create_first_users(&mut self) {
        let is_new = !self.image.users().have_ever_existed();
        for user in &self.image.node().clone().sasl.first_users {
            let stored = self.image.users().verifier_or_decoy(&user.name, user.hash());
            if !is_new && !stored.accepts(EXAMPLE_PASSWORD) {
                continue;
            }
            let edits = vec![PasswordEdit::Set(user.verifier())];
            if let Err(error) = self.edit_user(&user.name, edits) {
                tracing::warn!("a user of sasl.scram.initial.users is left out: {error}");
            }
        }
    }

    /// Sets rates, and removes those given as `None`.
    pub fn edit_quotas(
        &mut self,
        entity: &QuotaEntity,
        edits: &[(QuotaType, Option<u64>)],
    ) -> Result<(), ControllerError> {
        let mut names = [&entity.user, &entity.client_id].into_iter().flatten().flatten();
        names.try_for_each(|name| check_name(name)).map_err(ControllerError::Request)?;
        let quotas = self.image.client_quotas();
        let before = quotas.rates(entity);
        let mut rates = before;
        edits.iter().for_each(|&(quota_type, rate)| rates[quota_type as usize] = rate);
        if rates == before {
            return Ok(());
        } else if before == [None, None] && quotas.iter().len() >= MAX_QUOTA_ENTITIES {
            return Err(ControllerError::TooMany { of: "quotas", limit: MAX_QUOTA_ENTITIES });
        }
        self.emit(Record::ClientQuota(ClientQuotaRecord::new(entity, rates)));
        Ok(())
    }
}

fn check_name(name: &str) -> Result<(), String> {
    match (1..=MAX_NAME_BYTES).contains(&name.len()) {
        true => Ok(()),
        false => Err(format!("a name must have 1 to {MAX_NAME_BYTES} bytes")),
    }
}
