//! The series that come from the operating system: the process, its data directories and its certificates. Any of these calls may wait
//! for a disk.

use std::fs;
use std::path::Path;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit};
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
    if let Ok(descriptors) = fs::read_dir("/proc/self/fd") {
        page.add(metric::PROCESS_DESCRIPTORS, [], descriptors.count());
    }
    if let Ok((limit, _)) = getrlimit(Resource::RLIMIT_NOFILE) {
        page.add(metric::PROCESS_DESCRIPTORS_MAX, [], limit);
    }
}

fn resident_kib() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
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
