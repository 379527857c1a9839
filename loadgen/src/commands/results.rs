//! Reads the results that a command line names.

use std::path::PathBuf;

use anyhow::Result;
use ringlog_loadgen_model::result::{self, Document};

/// Loads results, each named by the shortest end of its path that tells it from the others.
pub fn load(paths: &[PathBuf]) -> Result<Vec<(String, Document)>> {
    let name = |path: &PathBuf, depth: usize| {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.clone());
        let path =
            if path.ends_with(result::FILE_NAME) { path.parent().unwrap_or(&path) } else { &path };
        let parts: Vec<_> = path.iter().collect();
        PathBuf::from_iter(&parts[parts.len().saturating_sub(depth)..]).display().to_string()
    };
    let names_at = |depth| paths.iter().map(|path| name(path, depth)).collect::<Vec<_>>();
    let distinct = |depth| std::collections::HashSet::<String>::from_iter(names_at(depth)).len();
    let depth = (1..).find(|depth| distinct(*depth) == distinct(usize::MAX)).unwrap_or(1);
    names_at(depth)
        .into_iter()
        .zip(paths)
        .map(|(name, path)| Ok((name, Document::load(path)?)))
        .collect()
}
