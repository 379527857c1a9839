//! The version of the data directory format, and the file that states it.

pub(super) const META_PROPERTIES_FILE: &str = "ringlog.properties";

/// Covers everything in a data directory. Raise it when an older Ringlog would misread what a newer one writes.
///
/// Everything that versions 2 and 3 store is valid in version 4, which adds the write-ahead journals. So an upgrade
/// only rewrites the properties file.
pub(super) const FORMAT_VERSION: u32 = 4;

/// The first version with a checksum in the properties file, a twin of the metadata journal, and files of log ends.
pub(super) const FIRST_WITH_CHECKS: u32 = 3;
