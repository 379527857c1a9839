//! Reading files without waiting for the disk. `sendfile` has no flag for that, so a range is probed
//! first, and one that is cold is read once by another thread, which checks it.

use ringlog_storage::FileRange;

/// A range counts as cached if its last byte is, and one byte in each stretch of this length. The
/// kernel loads and evicts a log in long runs, so a wrong guess is rare, and costs one short read.
const PROBE_STRIDE_BYTES: usize = 512 * 1024;

/// The range's bytes, if they are all in the page cache.
pub(super) fn copy_if_cached(range: &FileRange) -> Option<Vec<u8>> {
    let mut bytes = vec![0; range.length];
    read_if_cached(range, 0, &mut bytes).then_some(bytes)
}

pub(super) fn is_cached(range: &FileRange) -> bool {
    let mut probes =
        (0..range.length).step_by(PROBE_STRIDE_BYTES).chain(range.length.checked_sub(1));
    probes.all(|at| read_if_cached(range, at, &mut [0]))
}

/// Fills `buffer` from `at` bytes into the range, unless that would wait for the disk.
#[inline]
pub(super) fn read_if_cached(range: &FileRange, at: usize, buffer: &mut [u8]) -> bool {
    range.file.read_if_cached(buffer, range.position + at as u64)
}
