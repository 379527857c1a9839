//! The version of the data directory format, and the file that states it.

pub(super) const META_PROPERTIES_FILE: &str = "ringlog.properties";

/// Covers everything in a data directory. Raise it when an older Ringlog would misread what a newer one writes.
///
/// Everything that version 2 stores is valid in version 3, so an upgrade only rewrites the properties file.
pub(super) const FORMAT_VERSION: u32 = 3;
