//! libdeflate's decoder. Its safe wrapper does not say where the data ended, so it is called directly.

use std::ptr::NonNull;

use libdeflate_sys as sys;

pub(super) struct Libdeflate(NonNull<sys::libdeflate_decompressor>);

// SAFETY: the decoder is plain memory that belongs to no thread.
unsafe impl Send for Libdeflate {}
// SAFETY: nothing can be done through a shared reference.
unsafe impl Sync for Libdeflate {}

impl Default for Libdeflate {
    fn default() -> Self {
        // SAFETY: the call has no conditions.
        let decoder = unsafe { sys::libdeflate_alloc_decompressor() };
        Self(NonNull::new(decoder).expect("there is memory for a decoder"))
    }
}

impl Libdeflate {
    /// Decodes the DEFLATE data that `input` begins with, and returns how many bytes it read and wrote.
    pub(super) fn inflate(&mut self, input: &[u8], output: &mut [u8]) -> Option<(usize, usize)> {
        let (mut read, mut written) = (0, 0);
        // SAFETY: the decoder is live and borrowed exclusively, and each buffer goes with its own length.
        let result = unsafe {
            sys::libdeflate_deflate_decompress_ex(
                self.0.as_ptr(),
                input.as_ptr().cast(),
                input.len(),
                output.as_mut_ptr().cast(),
                output.len(),
                &mut read,
                &mut written,
            )
        };
        (result == sys::libdeflate_result_LIBDEFLATE_SUCCESS).then_some((read, written))
    }
}

impl Drop for Libdeflate {
    fn drop(&mut self) {
        // SAFETY: the decoder came from libdeflate, and is not used again.
        unsafe { sys::libdeflate_free_decompressor(self.0.as_ptr()) }
    }
}
