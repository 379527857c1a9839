//! The C library's heap. glibc returns memory to the kernel only from the top of each of its
//! arenas, so left alone a long-lived process keeps every page that it has ever used.

/// Returns the heap's free pages to the kernel. Each arena is locked meanwhile, so a thread of low
/// priority must not call this.
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and may be called from any thread at any time.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
