//! Where a key, certificates or revocation lists come from: a file, or the text of a setting.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use super::error::SetupError;
use super::pem::Pem;
use crate::Secret;

/// Twenty times a system's whole bundle of authorities. Anything larger was named by mistake.
const STORE_MAX_BYTES: u64 = 4 << 20;

/// Room for about half a million revoked certificates.
const REVOCATION_LISTS_MAX_BYTES: u64 = 32 << 20;

/// A file's times may be this coarse, so one that changed more recently can change again without showing it.
const FILE_TIME_STEP_SECONDS: u64 = 2;

const JKS_MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];

/// What follows the length in a PKCS#12 store: its version, which is 3.
const PKCS12_VERSION: [u8; 3] = [2, 1, 3];

/// A place, and the setting that names it.
#[derive(Debug, Clone)]
pub(super) struct Source {
    pub setting: &'static str,
    pub place: Place,
}

#[derive(Debug, Clone)]
pub(super) enum Place {
    File(PathBuf),
    Inline(Secret),
}

/// What a source held, or why it could not be read.
pub(super) type Content = Result<Vec<u8>, String>;

/// It stays the same only while the content does.
#[derive(Default, PartialEq, Eq)]
pub(super) struct Stamp {
    file: (u64, u64),
    bytes: u64,
    changed: (i64, i64),
}

impl Source {
    /// `None` if only reading can tell whether it has changed.
    pub fn stamp(&self) -> Option<Stamp> {
        let Place::File(path) = &self.place else { return Some(Stamp::default()) };
        // Opening makes a network file system ask its server.
        let file = File::open(path).ok()?.metadata().ok()?;
        let now_seconds = SystemTime::now().duration_since(UNIX_EPOCH).ok()?.as_secs();
        let age_seconds = now_seconds.checked_sub(file.ctime().try_into().ok()?)?;
        (age_seconds > FILE_TIME_STEP_SECONDS).then(|| Stamp {
            file: (file.dev(), file.ino()),
            bytes: file.len(),
            changed: (file.ctime(), file.ctime_nsec()),
        })
    }

    pub fn read(&self) -> Content {
        let path = match &self.place {
            Place::Inline(text) => return Ok(text.expose().into()),
            Place::File(path) => path,
        };
        let max_bytes = match self.setting {
            "ssl.crl.location" => REVOCATION_LISTS_MAX_BYTES,
            _ => STORE_MAX_BYTES,
        };
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(max_bytes + 1).read_to_end(&mut bytes))
            .map_err(|error| format!("cannot be read: {error}"))?;
        if bytes.len() as u64 > max_bytes {
            return Err(format!("is larger than {max_bytes} bytes"));
        }
        Ok(bytes)
    }

    /// The error of `parse` completes a sentence about the source.
    pub fn parse<T>(
        &self,
        content: &Content,
        parse: impl FnOnce(&[u8]) -> Result<T, String>,
    ) -> Result<T, SetupError> {
        let bytes = content.as_ref().map_err(|reason| self.fails(reason))?;
        parse(bytes).map_err(|reason| self.fails(&reason))
    }

    pub fn parse_pem<T>(
        &self,
        content: &Content,
        parse: impl FnOnce(&Pem) -> Result<T, String>,
    ) -> Result<T, SetupError> {
        self.parse(content, |bytes| parse(&Pem::new(bytes).ok_or_else(|| self.not_pem(bytes))?))
    }

    fn not_pem(&self, bytes: &[u8]) -> String {
        let is_jks = bytes.starts_with(&JKS_MAGIC);
        let is_pkcs12 = bytes.starts_with(&[0x30])
            && bytes.windows(3).take(6).any(|window| window == PKCS12_VERSION);
        let path = match &self.place {
            Place::File(path) if is_jks || is_pkcs12 => path,
            _ => return "is not PEM: it has no line that starts with -----BEGIN".to_owned(),
        };
        let [store, p12, pem] =
            [path, &path.with_extension("converted.p12"), &path.with_extension("converted.pem")]
                .map(|path| shell_word(path));
        let is_truststore = matches!(self.setting, "ssl.truststore.location" | "ssl.ca.location");
        let command = match (is_jks, is_truststore) {
            (true, true) => format!("keytool -list -rfc -keystore {store} > {pem}"),
            (true, false) => format!(
                "keytool -importkeystore -srckeystore {store} -destkeystore {p12} -deststoretype \
                 PKCS12 && openssl pkcs12 -in {p12} -nodes -out {pem}"
            ),
            (false, true) => format!("openssl pkcs12 -legacy -in {store} -nokeys -out {pem}"),
            (false, false) => format!("openssl pkcs12 -legacy -in {store} -nodes -out {pem}"),
        };
        let kind = if is_jks { "JKS" } else { "PKCS#12" };
        format!(
            "is a {kind} store, and Ringlog reads only PEM. Convert it, and name the new file \
             instead: {command}"
        )
    }

    pub fn fails(&self, reason: &str) -> SetupError {
        SetupError(match &self.place {
            // Not a path, but a key in the wrong setting.
            Place::File(path) if path.to_string_lossy().contains("-----") => {
                format!("{} must be the path of a file, not PEM text", self.setting)
            }
            Place::File(path) => format!("{} {path:?} {reason}", self.setting),
            Place::Inline(_) => format!("{} {reason}", self.setting),
        })
    }
}

/// A path that can be pasted into a shell.
fn shell_word(path: &Path) -> String {
    format!("'{}'", path.to_string_lossy().replace(char::is_control, "?").replace('\'', r"'\''"))
}
