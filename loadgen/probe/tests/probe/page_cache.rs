//! Files in and out of the page cache.

use std::fs::{self, File};
use std::num::NonZeroUsize;
use std::os::unix::fs::MetadataExt;

use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap};
use ringlog_loadgen_probe::page_cache::{Evictor, cached_bytes, load, write_back};
use ringlog_testkit::{eventually, skip};

const BYTES: usize = 300_000;

#[test]
fn only_the_named_file_is_evicted_and_a_mapped_one_only_with_its_process() {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let [plain, mapped] = ["plain", "mapped"].map(|name| directory.path().join(name));
    for path in [&plain, &mapped] {
        fs::write(path, [7; BYTES]).unwrap();
        write_back(path).unwrap();
    }
    let (length, file) = (NonZeroUsize::new(BYTES).unwrap(), File::open(&mapped).unwrap());
    let file_owner = file.metadata().unwrap().uid();
    let flags = MapFlags::MAP_SHARED | MapFlags::MAP_POPULATE;
    // SAFETY: the kernel picks the address, and the mapping is never read.
    let address = unsafe { mmap(None, length, ProtFlags::PROT_READ, flags, file, 0) }.unwrap();

    let mut evictor = Evictor::new(&[]).unwrap();
    eventually("the plain file is evicted", || evictor.evict(&plain).unwrap());
    assert_eq!(cached_bytes(&plain).unwrap(), 0);
    // The kernel may reclaim even mapped pages at any moment, but not every time.
    eventually("the mapped file outlasts both evictions", || {
        // SAFETY: the range is that of the mapping, and this advice changes no contents.
        unsafe { madvise(address, BYTES, MmapAdvise::MADV_POPULATE_READ) }.unwrap();
        evictor.evict(&plain).unwrap()
            && !evictor.evict(&mapped).unwrap()
            && cached_bytes(&mapped).unwrap() == BYTES as u64
    });

    // The kernel may reclaim it again at any moment.
    eventually("the plain file is loaded", || {
        load(&plain).unwrap();
        cached_bytes(&plain).unwrap() == BYTES as u64
    });

    if file_owner != 0 {
        return skip("paging out takes root");
    }
    let mut evictor = Evictor::new(&[std::process::id()]).unwrap();
    eventually("the mapped file is evicted", || evictor.evict(&mapped).unwrap());
}
