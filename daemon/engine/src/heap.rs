//! Keeps the memory that each step needs again, and gives back that of unloaded sessions.

use std::sync::Arc;
use std::time::Duration;

use crate::{Engine, blocking};

/// Sessions tend to leave in crowds, and one pass does for all of them.
const GATHERING: Duration = Duration::from_secs(1);

impl Engine {
    pub(crate) async fn return_freed_memory(self: Arc<Self>) {
        keep_spare_pages();
        loop {
            self.registry.someone_left().await;
            tokio::time::sleep(GATHERING).await;
            blocking(release_free_pages).await;
        }
    }
}

/// By itself glibc gives back the top of a heap from 128 KiB on, so each commit and each request
/// would have its buffers faulted in anew.
#[allow(unsafe_code)]
fn keep_spare_pages() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: These only set two numbers, under the allocator's own lock.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 20);
        // The first call has stopped this one from growing with the blocks that are freed.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
    }
}

/// By itself glibc gives back only the top of a heap, so the daemon would stay at its peak size.
/// Other allocators need no help.
#[allow(unsafe_code)]
fn release_free_pages() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: It takes the allocator's own locks, and touches no memory that is in use.
    unsafe {
        libc::malloc_trim(0);
    }
}
