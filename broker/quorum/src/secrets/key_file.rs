//! The key that a node generates when it has a secret to store and no `password.encoder.secret`. A problem with its
//! file never stops the node, since only mirror links depend on it.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use ringlog_common::log_limited;
use ringlog_datadir::sync_parent;
use ringlog_security::{Cipher, Secret};
use tracing::{error, warn};

pub const KEY_FILE: &str = "secrets.key";
const OWNER_ONLY: u32 = 0o600;
/// Far more than a key takes, even with what an editor adds.
const MAX_BYTES: u64 = 4096;

pub(super) struct KeyFile {
    path: PathBuf,
    cipher: Option<Cipher>,
    /// A key that is in use and not yet on the disk.
    unsaved: Option<Secret>,
    /// Such a file may hold the right key, so it is never replaced.
    is_unreadable: bool,
}

impl KeyFile {
    pub fn read(directory: &Path) -> Self {
        let path = directory.join(KEY_FILE);
        let read = read_key(&path);
        if let Err(error) = &read {
            error!("cannot read {path:?}, the key to the links' secrets: {error}");
        }
        let is_unreadable = read.is_err();
        Self { path, cipher: read.ok().flatten().map(Cipher::new), unsaved: None, is_unreadable }
    }

    pub fn cipher(&mut self) -> Option<&mut Cipher> {
        self.cipher.as_mut()
    }

    /// The key that there is, or a new one, which is yet to be [saved](Self::save).
    pub fn generate(&mut self) -> &mut Cipher {
        let new = || Cipher::new(self.unsaved.insert(Cipher::generate_passphrase()).clone());
        self.cipher.get_or_insert_with(new)
    }

    /// Writes a new key to its file. Returns whether the key in use, if any, is durable.
    pub fn save(&mut self) -> bool {
        let Some(key) = &self.unsaved else { return true };
        let written = match self.is_unreadable {
            true => Err(io::Error::other("the file that is there could not be read")),
            false => write_key(&self.path, key),
        };
        match written {
            Ok(()) => self.unsaved = None,
            Err(error) => log_limited!(
                error,
                "cannot write {:?}: {error}. Until that succeeds, a restart loses this node's copy of new secrets",
                self.path
            ),
        }
        self.unsaved.is_none()
    }

    /// Deletes a key that the journal no longer needs, since it would still decrypt older copies of the journal.
    pub fn remove(&mut self) {
        if self.cipher.take().is_some()
            && let Err(error) = fs::remove_file(&self.path)
        {
            warn!("cannot remove {:?}, which is no longer used: {error}", self.path);
        }
    }
}

fn read_key(path: &Path) -> io::Result<Option<Secret>> {
    let file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    // A restored backup may have left it readable.
    if file.metadata()?.permissions().mode() & 0o077 != 0
        && let Err(error) = file.set_permissions(Permissions::from_mode(OWNER_ONLY))
    {
        warn!("cannot keep other users from reading {path:?}: {error}");
    }
    let mut bytes = Vec::new();
    file.take(MAX_BYTES).read_to_end(&mut bytes)?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    Ok(Some(text.trim()).filter(|key| !key.is_empty()).map(Secret::new))
}

fn write_key(path: &Path, key: &Secret) -> io::Result<()> {
    let draft = path.with_extension("new");
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(OWNER_ONLY).open(&draft)?;
    writeln!(file, "{}", key.expose())?;
    file.sync_all()?;
    fs::rename(&draft, path)?;
    sync_parent(path)
}
