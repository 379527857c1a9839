//! The version of the data directory format, and the file that states it.

pub(super) const META_PROPERTIES_FILE: &str = "ringlog.properties";

/// Covers everything in a data directory. Raise it when an older Ringlog would misread what a newer one writes.
///
/// All that version 2 stores is also version 3, so such a directory only gets a new stamp.
pub(super) const FORMAT_VERSION: u32 = 3;
