//! Waits that fail the test with a reason instead of hanging it.

use std::time::Duration;

use clauded_scripted_model::PATIENCE;

pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// `what` completes "timed out waiting for …".
pub(crate) async fn in_time<T>(what: &str, future: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(PATIENCE, future).await;
    outcome.unwrap_or_else(|_| panic!("timed out waiting for {what}"))
}

/// For conditions that send no event, such as a file appearing.
pub(crate) async fn wait_until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let polling = async {
        while !condition().await {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    };
    in_time(what, polling).await;
}
