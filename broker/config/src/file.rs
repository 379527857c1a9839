//! Reads `server.properties`, which has the same syntax and placeholders as a client's properties file.

use std::path::Path;

use ringlog_client::Properties;
use ringlog_client::unstable::{expand_providers, read_properties};

use super::ConfigError;

pub(super) fn read(path: &Path) -> Result<Properties, ConfigError> {
    read_properties(path).map_err(|reason| ConfigError::File { path: path.to_owned(), reason })
}

pub(super) fn expand(given: &super::Properties) -> Result<super::Properties, ConfigError> {
    let expanded = expand_providers(&given.iter().collect());
    Ok(trimmed(expanded.map_err(|reason| ConfigError::Placeholder { reason })?.iter()).collect())
}

pub(super) fn trimmed(
    settings: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
) -> impl Iterator<Item = (String, String)> {
    settings
        .into_iter()
        .map(|(name, value)| (name.as_ref().trim().to_owned(), value.as_ref().trim().to_owned()))
}
