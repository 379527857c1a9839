//! The series that come from the operating system: the process, its data directories and its certificates. Any of these calls may wait
//! for a disk.

use std::fs;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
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
    if let Some(bytes) = written_bytes() {
        page.add(metric::DISK_WRITTEN, [], bytes);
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

fn written_bytes() -> Option<u64> {
    static WRITTEN: Mutex<Written> = Mutex::new(Written { last_bytes: 0, total_bytes: 0 });
    // It is locked first, so that overlapping scrapes take in their readings in order.
    let mut written = WRITTEN.lock().unwrap_or_else(PoisonError::into_inner);
    written.update(&fs::read_to_string("/proc/self/io").ok()?)
}

/// Deleting a file that has yet to reach the disk lowers the kernel's figure, and a counter that falls looks restarted.
/// So only the rises are added up. Keeping to the highest figure instead would hide the writes that follow a deletion.
struct Written {
    last_bytes: u64,
    total_bytes: u64,
}

impl Written {
    fn update(&mut self, io: &str) -> Option<u64> {
        let cancelled = number_after("cancelled_write_bytes:", io)?;
        let bytes = number_after("write_bytes:", io)?.saturating_sub(cancelled);
        self.total_bytes += bytes.saturating_sub(std::mem::replace(&mut self.last_bytes, bytes));
        Some(self.total_bytes)
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cancelled_writes_neither_lower_the_count_nor_hide_later_ones() {
        let mut written = Written { last_bytes: 0, total_bytes: 0 };
        let totals = [(100, 10), (100, 70), (130, 70)].map(|(all, cancelled)| {
            written.update(&format!("write_bytes: {all}\ncancelled_write_bytes: {cancelled}\n"))
        });
        assert_eq!(totals, [Some(90), Some(90), Some(120)]);
    }
}
