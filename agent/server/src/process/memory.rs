//! Keeping the agent's resident memory small.

use std::time::Duration;

use sandyard_core::Context;

/// After this long with no call, memory is given back.
const RELEASE_AFTER: Duration = Duration::from_secs(5);

/// Makes glibc give large buffers back. Left alone, it learns to keep up to 64 MB for each thread.
#[expect(unsafe_code, reason = "the allocator has no safe interface")]
pub fn tune_allocator() {
    #[cfg(target_env = "gnu")]
    for (setting, value) in
        [(libc::M_ARENA_MAX, 2), (libc::M_MMAP_THRESHOLD, 2 << 20), (libc::M_TRIM_THRESHOLD, 4 << 20)]
    {
        // SAFETY: `mallopt` takes plain numbers, and refuses those that it cannot use.
        unsafe { libc::mallopt(setting, value) };
    }
}

/// Gives back free heap.
#[expect(unsafe_code, reason = "the allocator has no safe interface")]
fn release_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes a plain number, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Releases memory once in each spell of idleness.
pub async fn release_memory_when_idle(context: Context) {
    let mut released_at: Option<tokio::time::Instant> = None;
    loop {
        let idle = context.activity().idle_for();
        if idle >= RELEASE_AFTER && released_at.is_none_or(|time| time.elapsed() > idle) {
            released_at = Some(tokio::time::Instant::now());
            release_memory();
        }
        tokio::time::sleep(if idle < RELEASE_AFTER { RELEASE_AFTER - idle } else { RELEASE_AFTER }).await;
    }
}
