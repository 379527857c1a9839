//! Encrypts the source settings of mirror links, which hold passwords and keys, in the metadata journal.
//!
//! Each node encrypts with its own key, as records pass to and from its disk. In memory and between nodes they are not
//! encrypted, so nodes need not share a key. A value that cannot be decrypted stays as it is, and all other metadata is
//! read as usual.

mod key_file;

use std::path::Path;

use bytes::Bytes;
use ringlog_config::BrokerConfig;
use ringlog_metadata::{ENCRYPTED, Link, records};
use ringlog_security::Cipher;

use key_file::KeyFile;

pub use key_file::KEY_FILE;

/// The keys of one journal.
pub struct Secrets {
    /// From `password.encoder.secret`. Without it, the key file's is the one to encrypt with.
    configured: Option<Cipher>,
    old: Option<Cipher>,
    file: KeyFile,
    is_outdated: bool,
}

impl Secrets {
    /// `directory` is the journal's.
    pub fn new(config: &BrokerConfig, directory: &Path) -> Self {
        let cipher = |secret: &Option<ringlog_security::Secret>| {
            secret.clone().filter(|secret| !secret.expose().is_empty()).map(Cipher::new)
        };
        Self {
            configured: cipher(&config.password_encoder_secret),
            old: cipher(&config.password_encoder_old_secret),
            file: KeyFile::read(directory),
            is_outdated: false,
        }
    }

    /// Encrypts the secrets in encoded records that are about to be written to the journal.
    pub fn encrypt<'a>(&mut self, encoded: impl IntoIterator<Item = &'a mut Bytes>) {
        for bytes in encoded {
            edit_values(bytes, |context, value| {
                (!value.starts_with(ENCRYPTED)).then(|| {
                    let cipher = self.configured.as_mut().unwrap_or_else(|| self.file.generate());
                    [ENCRYPTED, &cipher.encrypt(context, value)].concat()
                })
            });
        }
        self.file.save();
    }

    /// Decrypts the secrets in encoded records. Pass it every record in the journal, even those that later ones
    /// replace.
    pub fn decrypt<'a>(&mut self, encoded: impl IntoIterator<Item = &'a mut Bytes>) {
        for bytes in encoded {
            edit_values(bytes, |context, value| self.decrypt_value(context, value));
        }
    }

    fn decrypt_value(&mut self, context: &[u8], value: &[u8]) -> Option<Vec<u8>> {
        let Some(encrypted) = value.strip_prefix(ENCRYPTED) else {
            self.is_outdated = true;
            return None;
        };
        let (current, former) = match &mut self.configured {
            Some(configured) => (Some(configured), self.file.cipher()),
            None => (self.file.cipher(), None),
        };
        current.and_then(|cipher| cipher.decrypt(context, encrypted)).or_else(|| {
            let mut earlier = former.into_iter().chain(&mut self.old);
            let clear = earlier.find_map(|cipher| cipher.decrypt(context, encrypted));
            self.is_outdated |= clear.is_some();
            clear
        })
    }

    /// Call this after reading the journal. If that holds secrets unencrypted or under an earlier key, `rewrite` must
    /// replace it by one that has been through [`encrypt`](Self::encrypt), and return whether it could.
    pub fn renew<E>(
        &mut self,
        rewrite: impl FnOnce(&mut Self) -> Result<bool, E>,
    ) -> Result<(), E> {
        if self.is_outdated {
            if self.configured.is_none() {
                self.file.generate();
            }
            // The secrets must not be encrypted with a key that a restart would lose.
            if !(self.file.save() && rewrite(self)?) {
                tracing::warn!(
                    "the links' secrets could not be encrypted anew in the metadata log. Keep \
                     password.encoder.old.secret, if it is set, and restart the node once its disk has room"
                );
                return Ok(());
            }
            self.is_outdated = false;
            tracing::info!(
                "the links' secrets in the metadata log are now encrypted with the present key"
            );
        }
        if self.configured.is_some() {
            self.file.remove();
        }
        Ok(())
    }
}

/// Replaces each value of a link's settings for which `edit` returns a new one. The first argument of `edit` identifies
/// the link and the setting.
fn edit_values(encoded: &mut Bytes, mut edit: impl FnMut(&[u8], &[u8]) -> Option<Vec<u8>>) {
    records::edit_links(encoded, |Link { id, source_settings, .. }| {
        for setting in source_settings {
            let context = [id.as_bytes(), setting.name.as_bytes()].concat();
            if let Some(value) = edit(&context, &setting.value) {
                setting.value = value.into();
            }
        }
    });
}
