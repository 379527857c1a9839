//! A read-only view of a file in memory, through which lookups need no system call.

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::ptr::NonNull;

use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};

use super::fault;

/// A view reserves address space beyond the file's end, so that it seldom has to be made again as
/// the file grows. Reserved space costs no memory.
const MIN_CAPACITY_BYTES: usize = 1 << 20;

pub(crate) struct Mapping {
    address: NonNull<c_void>,
    capacity: usize,
    length: usize,
}

// SAFETY: the mapping is owned, read-only, and not tied to the thread that made it.
unsafe impl Send for Mapping {}

impl Mapping {
    /// Maps the first `length` bytes, which the caller must never change or cut off afterwards.
    pub(crate) fn new(file: &File, length: usize) -> io::Result<Self> {
        if file.metadata()?.len() < length as u64 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        fault::install();
        let capacity = length.next_power_of_two().max(MIN_CAPACITY_BYTES);
        let size = NonZeroUsize::new(capacity).expect("the minimum capacity is not zero");
        // SAFETY: the kernel picks the address, so no existing memory is affected.
        let address =
            unsafe { mmap(None, size, ProtFlags::PROT_READ, MapFlags::MAP_SHARED, file, 0)? };
        Ok(Self { address, capacity, length })
    }

    /// Takes in bytes that the caller has since written to the file, if there is room for them and
    /// nothing has proved unreadable.
    pub(crate) fn grow(&mut self, length: usize) -> bool {
        let fits = length <= self.capacity && !fault::has_hit(self.address.addr().get());
        if fits {
            self.length = length;
        }
        fits
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        fault::watch(self.address.addr().get(), self.length);
        // SAFETY: `length` bytes are mapped and backed by the file. While a log is open, its index
        // files are only extended, replaced or unlinked, none of which changes these bytes, and the
        // lock on the data directory keeps other brokers out. Damage may change them all the same,
        // so they are only ever read as plain numbers, which are checked before they are used.
        unsafe { std::slice::from_raw_parts(self.address.as_ptr().cast(), self.length) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        fault::forget(self.address.addr().get());
        // SAFETY: this is exactly the range that `new` mapped, and no borrow of it outlives `self`.
        let _ = unsafe { munmap(self.address, self.capacity) };
    }
}
