//! Reads `server.properties`, which has the form of a client's file.

use std::path::Path;

use ringlog_client::Properties;
use ringlog_client::unstable::read_properties;

use super::ConfigError;

pub(super) fn read(path: &Path) -> Result<Properties, ConfigError> {
    read_properties(path).map_err(|reason| ConfigError::File { path: path.to_owned(), reason })
}
