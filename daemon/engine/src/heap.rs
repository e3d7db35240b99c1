//! Gives the memory of unloaded sessions back to the system.

use std::sync::Arc;
use std::time::Duration;

use crate::{Engine, blocking};

/// Sessions tend to leave in crowds, and one pass does for all of them.
const GATHERING: Duration = Duration::from_secs(1);

impl Engine {
    pub(crate) async fn return_freed_memory(self: Arc<Self>) {
        loop {
            self.registry.someone_left().await;
            tokio::time::sleep(GATHERING).await;
            blocking(release_free_pages).await;
        }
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
