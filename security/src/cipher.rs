//! Encryption of secrets that are stored: AES-256-GCM, under a key that PBKDF2 draws from a passphrase.

use std::num::NonZeroU32;

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::pbkdf2;
use ring::rand::{SecureRandom, SystemRandom};

use crate::Secret;

/// People choose passphrases, so each guess is made to cost about a tenth of a second. Stored data depends on it.
const ITERATIONS: NonZeroU32 = NonZeroU32::new(210_000).unwrap();

type Salt = [u8; 16];

/// Its output is a salt, a nonce, the ciphertext and a tag. Deriving a key is slow, so it keeps to one salt, and
/// prefers one that it has decrypted with.
pub struct Cipher {
    passphrase: Secret,
    keys: Vec<(Salt, LessSafeKey)>,
    salt: Option<Salt>,
}

impl Cipher {
    pub fn new(passphrase: Secret) -> Self {
        Self { passphrase, keys: Vec::new(), salt: None }
    }

    /// 256 random bits, as text.
    pub fn generate_passphrase() -> Secret {
        Secret::new(String::from_iter(random::<32>().map(|byte| format!("{byte:02x}"))))
    }

    /// The result can be decrypted only with the same `context`, which says where it belongs.
    pub fn encrypt(&mut self, context: &[u8], clear: &[u8]) -> Vec<u8> {
        let (salt, nonce) = (*self.salt.get_or_insert_with(random), random());
        let mut body = clear.to_vec();
        self.key(salt)
            .seal_in_place_append_tag(
                Nonce::assume_unique_for_key(nonce),
                Aad::from(context),
                &mut body,
            )
            .expect("a secret is far smaller than 64 GiB");
        [&salt[..], &nonce, &body].concat()
    }

    /// `None` if the passphrase or the context is another, or if a byte has changed.
    pub fn decrypt(&mut self, context: &[u8], encrypted: &[u8]) -> Option<Vec<u8>> {
        let (&salt, rest) = encrypted.split_first_chunk()?;
        let (&nonce, body) = rest.split_first_chunk::<NONCE_LEN>()?;
        let (nonce, mut body) = (Nonce::assume_unique_for_key(nonce), body.to_vec());
        let clear =
            self.key(salt).open_in_place(nonce, Aad::from(context), &mut body).ok()?.to_vec();
        self.salt.get_or_insert(salt);
        Some(clear)
    }

    fn key(&mut self, salt: Salt) -> &LessSafeKey {
        let index = self.keys.iter().position(|(known, _)| *known == salt).unwrap_or_else(|| {
            let (mut key, passphrase) = ([0; 32], self.passphrase.expose().as_bytes());
            pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA512, ITERATIONS, &salt, passphrase, &mut key);
            let key = UnboundKey::new(&AES_256_GCM, &key).expect("it has the right length");
            self.keys.push((salt, LessSafeKey::new(key)));
            self.keys.len() - 1
        });
        &self.keys[index].1
    }
}

fn random<const BYTES: usize>() -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    SystemRandom::new().fill(&mut bytes).expect("the kernel has random numbers");
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_passphrase_context_and_bytes_give_the_secret_back() {
        let mut writer = Cipher::new(Secret::new("one"));
        let encrypted = writer.encrypt(b"here", b"sesame");
        assert_ne!(writer.encrypt(b"here", b"sesame"), encrypted);
        assert_eq!(Cipher::new(Secret::new("two")).decrypt(b"here", &encrypted), None);

        let mut reader = Cipher::new(Secret::new("one"));
        assert_eq!(reader.decrypt(b"here", &encrypted).unwrap(), b"sesame");
        assert_eq!(reader.decrypt(b"there", &encrypted), None);
        for position in size_of::<Salt>()..encrypted.len() {
            let mut changed = encrypted.clone();
            changed[position] ^= 1;
            assert_eq!(reader.decrypt(b"here", &changed), None);
            assert_eq!(reader.decrypt(b"here", &encrypted[..position]), None);
        }
    }

    /// The bytes come from another implementation of both algorithms.
    #[test]
    fn the_stored_form_stays_readable() {
        let encrypted = [&[1; 16][..], &[2; 12], b"\x89\x9c\xfd\xda\x74\xd1\xc0\xe3\xbe\xb5\x32\x11\xb9\xa0\xac\x9f\x29\x65\x8d\x8a\xbb\x00"].concat();
        assert_eq!(
            Cipher::new(Secret::new("one")).decrypt(b"here", &encrypted).unwrap(),
            b"sesame"
        );
    }
}
