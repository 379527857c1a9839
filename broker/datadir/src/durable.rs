//! File operations whose result survives a power failure.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

/// Replaces the contents of `path`, durably and atomically.
pub(super) fn replace_file(path: &Path, contents: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("new");
    let mut file = File::create(&draft)?;
    let written = file.write_all(contents).and_then(|()| file.sync_all());
    written
        .and_then(|()| fs::rename(&draft, path))
        .inspect_err(|_| drop(fs::remove_file(&draft)))?;
    sync_parent(path)
}

/// Makes the creation or renaming of `path` survive a power failure.
pub fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(path.parent().expect("the file is in a data directory"))?.sync_all()
}
