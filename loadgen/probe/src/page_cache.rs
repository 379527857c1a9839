//! Puts single files into the page cache, takes them out, and tells how much of them is there.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader};
use std::net::{Ipv4Addr, UdpSocket};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use nix::libc;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use nix::unistd::Pid;

use crate::process::{Process, page_bytes};

/// A page stays while it is being read ahead or sent, which is soon over.
const EVICTION_ATTEMPTS: u32 = 10;
const FIRST_PAUSE: Duration = Duration::from_micros(500);

pub fn load(path: &Path) -> Result<()> {
    io::copy(&mut BufReader::with_capacity(1 << 20, open(path)?), &mut io::sink())?;
    Ok(())
}

/// Only what has been written back can be evicted.
pub fn write_back(path: &Path) -> Result<()> {
    open(path)?.sync_data().with_context(|| format!("cannot sync {}", path.display()))
}

/// How much of a file is in the page cache. Linux tells only those who own the file or may write
/// to it, and to all others says that everything is.
pub fn cached_bytes(path: &Path) -> Result<u64> {
    let file = open(path)?;
    let Some(length) = NonZeroUsize::new(file.metadata()?.len().try_into()?) else { return Ok(0) };
    let mut pages = vec![0u8; length.get().div_ceil(page_bytes()? as usize)];
    // SAFETY: the kernel picks the address, and the mapping is never read and is gone before the block
    // ends. `pages` has a byte for each of its pages.
    unsafe {
        let address = mmap(None, length, ProtFlags::PROT_NONE, MapFlags::MAP_SHARED, &file, 0)?;
        let asked =
            Errno::result(libc::mincore(address.as_ptr(), length.get(), pages.as_mut_ptr()));
        munmap(address, length.get())?;
        asked?;
    }
    let cached = pages.iter().filter(|page| *page & 1 == 1).count() as u64;
    Ok((cached * page_bytes()?).min(length.get() as u64))
}

fn open(path: &Path) -> Result<File> {
    File::open(path).with_context(|| format!("cannot open {}", path.display()))
}

/// The addresses of each file, by its [`short_name`].
type Mappings = HashMap<PathBuf, Vec<Range<usize>>>;

/// Takes files out of the page cache. A page that a process has mapped, as brokers do with their
/// indexes, goes only if the kernel is asked to page it out of that process.
pub struct Evictor {
    /// Each with where it last had files mapped.
    processes: Vec<(Process, Mappings)>,
}

impl Evictor {
    /// Paging files out of these processes takes `CAP_SYS_NICE`.
    pub fn new(pids: &[u32]) -> Result<Self> {
        let processes = pids.iter().map(|&pid| Ok((Process::new(pid)?, HashMap::new())));
        Ok(Self { processes: processes.collect::<Result<_>>()? })
    }

    /// Evicts the pages that no process has mapped, and does not check.
    pub fn evict_unmapped(path: &Path) -> Result<()> {
        Ok(posix_fadvise(open(path)?, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?)
    }

    /// Returns whether nothing of the file is left in the page cache. It may try for half a second.
    pub fn evict(&mut self, path: &Path) -> Result<bool> {
        for attempt in 0..=EVICTION_ATTEMPTS {
            // Reading a process's whole list of mappings takes milliseconds.
            self.page_out(path, attempt % 4 == 1);
            Self::evict_unmapped(path)?;
            if cached_bytes(path)? == 0 {
                return Ok(true);
            }
            if attempt > 0 {
                free_sent_pages()?;
            }
            std::thread::sleep(FIRST_PAUSE * ((1 << attempt) / 2));
        }
        Ok(false)
    }

    /// Whatever is refused shows as pages that stay.
    fn page_out(&mut self, path: &Path, looks_again: bool) {
        let name = short_name(path);
        for (process, known) in &mut self.processes {
            if looks_again {
                known.clear();
                for (addresses, path) in process.mapped_files().unwrap_or_default() {
                    known.entry(short_name(&path)).or_default().push(addresses);
                }
            }
            for addresses in known.get(&name).into_iter().flatten() {
                // Something else may have been mapped there since.
                if process.file_mapped_at(addresses).is_ok_and(|path| short_name(&path) == name) {
                    let _ = process.page_out(addresses);
                }
            }
        }
    }
}

/// A page that was sent over loopback is held until the CPU that sent it next handles a packet, so
/// each CPU is given one.
fn free_sent_pages() -> Result<()> {
    let visit_each_cpu = || {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        for cpu in 0..CpuSet::count() {
            let mut only = CpuSet::new();
            only.set(cpu)?;
            if sched_setaffinity(Pid::from_raw(0), &only).is_ok() {
                socket.send_to(&[], socket.local_addr()?)?;
            }
        }
        Ok(())
    };
    let visitor = std::thread::Builder::new().spawn(visit_each_cpu)?;
    visitor.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// A file and its directory. A process in a container knows the rest of the path by another name.
fn short_name(path: &Path) -> PathBuf {
    path.iter().skip(path.iter().count().saturating_sub(2)).collect()
}
