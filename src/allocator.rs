//! Has the allocator give the memory of large messages back.

/// glibc raises its limit for mapped blocks to the largest that was freed, up to 32 MiB. Smaller messages
/// then leave holes in each thread's heap, and those can take valetkey past its memory limit.
/// Setting the limit stops it from rising. Call this before any thread starts.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "a running process can set these only through `mallopt`")]
pub fn configure() {
    const MIN_MAPPED_BYTES: libc::c_int = 1024 * 1024;
    // This limit stops rising too, and at its first value the heap would shrink and grow for each call.
    const MAX_SPARE_BYTES: libc::c_int = 8 * MIN_MAPPED_BYTES;
    // SAFETY: `mallopt` takes no pointer, and no other thread is allocating.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, MIN_MAPPED_BYTES);
        libc::mallopt(libc::M_TRIM_THRESHOLD, MAX_SPARE_BYTES);
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn configure() {}
