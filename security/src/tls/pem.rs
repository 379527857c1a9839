//! PEM text as people keep it: with a byte-order mark, with remarks between the blocks, or on one
//! line, which is what a properties file makes of it. Errors complete a sentence about the text.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use der::Encode;
use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::pkix::elements;
use crate::Secret;

/// Rewrites a key of any age in the one encrypted form that is read here.
const REENCRYPT: &str = "openssl pkcs8 -topk8 -v2 aes-256-cbc -in OLD.key -out NEW.key";

const DER_SEQUENCE: u8 = 0x30;

const REVOCATION_LIST: &str = "X509 CRL";

pub(super) struct Pem(String);

impl Pem {
    /// `None` if the bytes hold no block at all.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        text.contains("-----BEGIN ").then(|| Self(text.into_owned()))
    }

    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        Ok(self.all("CERTIFICATE", "certificate")?.into_iter().map(Into::into).collect())
    }

    pub fn key(&self, password: Option<&Secret>) -> Result<PrivateKeyDer<'static>, String> {
        let block = self.blocks().find(|block| block.label.ends_with("PRIVATE KEY"));
        let block = block.ok_or("holds no private key")?;
        if block.body.is_some_and(|body| body.contains("Proc-Type:")) {
            return Err(format!(
                "holds a key with OpenSSL's old encryption. Convert it: {REENCRYPT}"
            ));
        }
        let der = block.decode()?;
        Ok(match block.label {
            "RSA PRIVATE KEY" => PrivateKeyDer::Pkcs1(der.into()),
            "EC PRIVATE KEY" => PrivateKeyDer::Sec1(der.into()),
            "ENCRYPTED PRIVATE KEY" => PrivateKeyDer::Pkcs8(decrypt(&der, password)?.into()),
            _ => PrivateKeyDer::Pkcs8(der.into()),
        })
    }

    fn all(&self, label: &str, noun: &str) -> Result<Vec<Vec<u8>>, String> {
        let blocks = self.blocks().filter(|block| block.label == label);
        let all: Vec<_> = blocks.map(|block| block.decode()).collect::<Result<_, _>>()?;
        if all.is_empty() { Err(format!("holds no {noun}")) } else { Ok(all) }
    }

    fn blocks(&self) -> impl Iterator<Item = Block<'_>> {
        self.0.split("-----BEGIN ").skip(1).map(|text| {
            let (label, rest) = text.split_once("-----").unwrap_or((text, ""));
            Block { label, body: rest.split_once("-----END ").map(|(body, _)| body) }
        })
    }
}

/// Authorities publish these as DER more often than not, so that is read too, one list after another.
pub(super) fn revocation_lists(bytes: &[u8]) -> Result<Vec<Vec<u8>>, String> {
    let as_der = elements(bytes).and_then(|lists| lists.iter().map(Encode::to_der).collect());
    match (as_der, Pem::new(bytes)) {
        (Ok(lists), _) if bytes.starts_with(&[DER_SEQUENCE]) => Ok(lists),
        // Taking either part would lose the other's revocations.
        (_, Some(pem)) if pem.0.contains(['\0', '\x02']) => Err("mixes PEM and DER".to_owned()),
        (_, Some(pem)) => pem.all(REVOCATION_LIST, "revocation list"),
        _ => Err("holds no revocation list, as PEM or as DER, or is cut short".to_owned()),
    }
}

/// What a file for `ssl.crl.location` holds, as a value for `ssl.crl.pem`.
pub fn revocation_lists_as_pem(bytes: &[u8]) -> Result<String, String> {
    let block = |der: &Vec<u8>| {
        let digits = BASE64_STANDARD.encode(der);
        format!("-----BEGIN {REVOCATION_LIST}-----\n{digits}\n-----END {REVOCATION_LIST}-----\n")
    };
    Ok(revocation_lists(bytes)?.iter().map(block).collect())
}

struct Block<'a> {
    label: &'a str,
    /// `None` if it has no end.
    body: Option<&'a str>,
}

impl Block<'_> {
    fn decode(&self) -> Result<Vec<u8>, String> {
        let body = self.body.ok_or("is cut short: a BEGIN line has no END line")?;
        let digits: String = body.split_whitespace().collect();
        // The library's error would quote a byte of a key.
        BASE64_STANDARD.decode(digits).map_err(|_| "has a block that is not Base64".to_owned())
    }
}

fn decrypt(der: &[u8], password: Option<&Secret>) -> Result<Vec<u8>, String> {
    let password = password.ok_or("holds an encrypted key, but ssl.key.password is not set")?;
    let encrypted = EncryptedPrivateKeyInfoRef::try_from(der).ok();
    let encrypted = encrypted.filter(|key| key.encryption_algorithm.pbes2().is_some());
    let encrypted = encrypted.ok_or_else(|| {
        format!("holds a key that is not encrypted by PBES2. Convert it: {REENCRYPT}")
    })?;
    let key = encrypted.decrypt(password.expose());
    let key = key.map_err(|_| "holds a key that ssl.key.password does not decrypt")?;
    Ok(key.as_bytes().to_vec())
}
