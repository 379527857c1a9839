//! What block devices have been given to write. A process's own `write_bytes` is no measure of that:
//! it counts a whole folio, which may be megabytes, each time that a byte of it is dirtied again.

use std::collections::BTreeMap;
use std::fs;
use std::time::Instant;

use nix::sys::stat::{major, minor};

use crate::process::Process;

/// Of one node.
pub(crate) const MAX_DEVICES: usize = 256;
/// A broker may have a great many descriptors, so they are left alone for this many times as long
/// as it takes to go through them.
const REST_FACTOR: u32 = 200;

/// The bytes written to each device, by a name that is the same for all nodes that share it.
pub type Written = BTreeMap<String, f64>;

/// All that anyone has written to the device that a file's `st_dev` names. Unset for a file system
/// without a block device of its own, such as tmpfs, overlayfs and btrfs.
pub fn device_written_bytes(device: u64) -> Option<u64> {
    const SECTORS_WRITTEN: usize = 6;
    const SECTOR_BYTES: u64 = 512;
    let path = format!("/sys/dev/block/{}:{}/stat", major(device), minor(device));
    let statistics = fs::read_to_string(path).ok()?;
    let sectors: u64 = statistics.split_whitespace().nth(SECTORS_WRITTEN)?.parse().ok()?;
    sectors.checked_mul(SECTOR_BYTES)
}

/// The devices on which a process has been seen to have files open for writing.
#[derive(Default)]
pub struct Devices {
    /// Each with its counter when it was first seen.
    seen: BTreeMap<u64, Option<u64>>,
    next_search: Option<Instant>,
}

impl Devices {
    /// What each has taken since it was first seen. Empty if one of them has no counter.
    pub fn read(&mut self, process: &Process) -> Written {
        let began = Instant::now();
        if self.next_search.is_none_or(|due| due <= began) {
            for device in process.written_devices().unwrap_or_default() {
                if self.seen.len() < MAX_DEVICES {
                    self.seen.entry(device).or_insert_with(|| device_written_bytes(device));
                }
            }
            self.next_search = Some(began + began.elapsed() * REST_FACTOR);
        }
        let written = self.seen.iter().map(|(&device, &first)| {
            let bytes = device_written_bytes(device)?.checked_sub(first?)?;
            Some((device.to_string(), bytes as f64))
        });
        written.collect::<Option<_>>().unwrap_or_default()
    }
}
