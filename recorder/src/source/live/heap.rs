//! The recorder's own heap.

/// Gives freed memory back to the kernel. glibc keeps each thread's for that thread, so what follows a recording on
/// another one would otherwise add to the peak.
pub fn release_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: this touches only memory that has been freed.
    unsafe {
        libc::malloc_trim(0);
    }
}
