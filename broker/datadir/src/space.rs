//! The free space of a file system, and the point at which it counts as full.

use std::fs::File;

use nix::sys::statvfs::fstatvfs;
use ringlog_protocol::wire_structs;

use super::DiskState;

/// A disk counts as full a little early, so that its node can transfer its leaderships while it can still write.
const MARGIN_ONE_IN: i64 = 64;
const MARGIN_MAX_BYTES: i64 = 16 << 20;

/// A partition's directory, its first segment with the indexes, and its side files.
const INODES_PER_PARTITION: i64 = 8;
const BYTES_PER_PARTITION: i64 = 8 << 10;

wire_structs! {
    /// A figure that the file system does not count, or that a node has not reported, is unlimited.
    pub struct DiskSpace {
        size_bytes: i64 = i64::MAX,
        free_bytes: i64 = i64::MAX,
        free_inodes: i64 = i64::MAX,
    }
}

impl DiskSpace {
    pub fn of(file: &File) -> Self {
        let Ok(found) = fstatvfs(file) else { return Self::default() };
        let counted = |total: u64, count: u64, unit: u64| match total {
            0 => i64::MAX,
            _ => i64::try_from(count.saturating_mul(unit)).unwrap_or(i64::MAX),
        };
        Self {
            size_bytes: counted(found.blocks(), found.blocks(), found.fragment_size()),
            free_bytes: counted(found.blocks(), found.blocks_available(), found.fragment_size()),
            free_inodes: counted(found.files(), found.files_available(), 1),
        }
    }

    pub(super) fn plus(self, other: Self) -> Self {
        Self {
            size_bytes: self.size_bytes.saturating_add(other.size_bytes),
            free_bytes: self.free_bytes.saturating_add(other.free_bytes),
            free_inodes: self.free_inodes.saturating_add(other.free_inodes),
        }
    }

    /// A disk that was already short needs twice the margin, so that its state does not flap with every write.
    pub(super) fn state(&self, before: DiskState) -> DiskState {
        let factor = |state| if before == state { 2 } else { 1 };
        let margin_bytes = MARGIN_MAX_BYTES.min(self.size_bytes / MARGIN_ONE_IN);
        if self.free_bytes < factor(DiskState::Full) * margin_bytes {
            DiskState::Full
        } else if self.free_inodes < factor(DiskState::OutOfInodes) * INODES_PER_PARTITION {
            DiskState::OutOfInodes
        } else {
            DiskState::Healthy
        }
    }

    /// What is lacking for this many new partitions, as the end of the sentence "the disk ...".
    pub fn shortage(&self, partitions: i64) -> Option<String> {
        let (inodes, bytes) = (partitions * INODES_PER_PARTITION, partitions * BYTES_PER_PARTITION);
        let (left, needed, unit) = match self {
            Self { free_inodes, .. } if *free_inodes < inodes => (free_inodes, inodes, "inodes"),
            Self { free_bytes, .. } if *free_bytes < bytes => (free_bytes, bytes, "bytes of space"),
            _ => return None,
        };
        Some(format!("has {left} {unit} left, and the new partitions need {needed}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_disk_counts_as_healthy_again_only_with_twice_the_margin() {
        let with = |free_bytes| DiskSpace { size_bytes: 6400, free_bytes, ..DiskSpace::default() };
        assert_eq!(with(99).state(DiskState::Healthy), DiskState::Full);
        assert_eq!(with(150).state(DiskState::Healthy), DiskState::Healthy);
        assert_eq!(with(150).state(DiskState::Full), DiskState::Full);
        assert_eq!(with(200).state(DiskState::Full), DiskState::Healthy);
    }
}
