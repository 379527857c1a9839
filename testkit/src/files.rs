//! Whole directory trees.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::command::Run;

/// The files below `path`, or the file that it is. A broker may delete some in the meantime.
pub fn files_under(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().flat_map(|entry| files_under(&entry.path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

pub fn any_file_contains(path: &Path, bytes: impl AsRef<[u8]>) -> bool {
    let bytes = bytes.as_ref();
    let mut contents = files_under(path).into_iter().flat_map(fs::read);
    contents.any(|content| content.windows(bytes.len()).any(|window| window == bytes))
}

/// Keeps the files' times, as a backup does.
#[track_caller]
pub fn copy_dir(from: &Path, to: &Path) {
    Command::new("cp").arg("-aT").args([from, to]).run().exits(0);
}
