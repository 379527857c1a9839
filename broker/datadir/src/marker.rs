//! The file that tells start-up which of two directories of one partition has taken over from the other.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use super::sync_parent;

const MARKER_FILE: &str = "arrived";

pub(super) fn exists_in(directory: &Path) -> bool {
    directory.join(MARKER_FILE).exists()
}

/// Whether the directory holds nothing else.
pub(super) fn is_bare(directory: &Path) -> io::Result<bool> {
    Ok(directory.read_dir()?.all(|entry| entry.is_ok_and(|it| it.file_name() == MARKER_FILE)))
}

pub(super) fn write_in(directory: &Path) -> io::Result<()> {
    let marker = directory.join(MARKER_FILE);
    File::create(&marker).and_then(|_| sync_parent(&marker))
}

pub(super) fn remove_from(directory: &Path) -> io::Result<()> {
    let marker = directory.join(MARKER_FILE);
    if marker.exists() {
        fs::remove_file(&marker).and_then(|()| sync_parent(&marker))
    } else {
        Ok(())
    }
}
