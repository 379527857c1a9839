//! The series that come from the operating system: the process, its data directories and its certificates. Any of these calls may wait
//! for a disk.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit};
use nix::sys::stat::{major, minor};
use nix::sys::statvfs::statvfs;
use nix::time::{ClockId, clock_gettime};
use nix::unistd::{AccessFlags, access};
use ringlog_config::BrokerConfig;

use super::catalog as metric;
use super::page::{Page, label};

pub(super) fn add_process(page: &mut Page) {
    if let Ok(cpu) = clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID) {
        page.add(metric::PROCESS_CPU, [], Duration::from(cpu).as_secs_f64());
    }
    if let Some(kib) = resident_kib() {
        page.add(metric::PROCESS_MEMORY, [], kib * 1024);
    }
    if let Some(count) = descriptor_count() {
        page.add(metric::PROCESS_DESCRIPTORS, [], count);
    }
    if let Ok((limit, _)) = getrlimit(Resource::RLIMIT_NOFILE) {
        page.add(metric::PROCESS_DESCRIPTORS_MAX, [], limit);
    }
}

fn resident_kib() -> Option<u64> {
    number_after("VmRSS:", &fs::read_to_string("/proc/self/status").ok()?)
}

/// The process's own `write_bytes` would be several times too high: it counts a whole folio each time that a byte of it
/// is dirtied again.
pub(super) fn add_devices(page: &mut Page, directories: &[PathBuf]) {
    let Ok(boot_id) = fs::read_to_string("/proc/sys/kernel/random/boot_id") else { return };
    let devices = directories.iter().filter_map(|path| Some(fs::metadata(path).ok()?.dev()));
    for device in BTreeSet::from_iter(devices) {
        let device = format!("{}:{}", major(device), minor(device));
        if let Some(bytes) = written_bytes(&device) {
            page.add(metric::DISK_WRITTEN, [&label(device), &label(boot_id.trim())], bytes);
        }
    }
}

fn written_bytes(device: &str) -> Option<u64> {
    const SECTORS_WRITTEN: usize = 6;
    const SECTOR_BYTES: u64 = 512;
    let statistics = fs::read_to_string(format!("/sys/dev/block/{device}/stat")).ok()?;
    let sectors: u64 = statistics.split_whitespace().nth(SECTORS_WRITTEN)?.parse().ok()?;
    sectors.checked_mul(SECTOR_BYTES)
}

/// From Linux 6.2 the directory's size is the count, which saves listing every connection and segment.
fn descriptor_count() -> Option<u64> {
    const DIRECTORY: &str = "/proc/self/fd";
    match fs::metadata(DIRECTORY).ok()?.len() {
        0 => Some(fs::read_dir(DIRECTORY).ok()?.count() as u64),
        count => Some(count),
    }
}

fn number_after(name: &str, text: &str) -> Option<u64> {
    let line = text.lines().find_map(|line| line.strip_prefix(name))?;
    line.split_whitespace().next()?.parse().ok()
}

pub(super) fn add_certificates(page: &mut Page, config: &BrokerConfig) {
    for (listener, server) in config.tls_servers() {
        for (metric, seconds) in [
            (metric::CERTIFICATE_EXPIRY, server.expiry_seconds()),
            (metric::CRL_NEXT_UPDATE, server.next_update_seconds()),
        ] {
            seconds.into_iter().for_each(|it| page.add(metric, [&label(listener)], it));
        }
    }
}

pub(super) fn add_directory(page: &mut Page, path: &Path) {
    let dir = label(path.display());
    let space = statvfs(path);
    if let Ok(space) = space {
        let bytes = |blocks: u64| blocks.saturating_mul(space.fragment_size());
        page.add(metric::DIR_SIZE, [&dir], bytes(space.blocks()));
        page.add(metric::DIR_AVAILABLE, [&dir], bytes(space.blocks_available()));
    }
    // A file system that has met an error turns read-only, or refuses everything.
    let is_usable = space.is_ok()
        && access(path, AccessFlags::W_OK).is_ok()
        && fs::read_dir(path).is_ok_and(|mut entries| matches!(entries.next(), Some(Ok(_))));
    page.add(metric::DIR_FAILED, [&dir], !is_usable);
}
