//! Time limits, and the caller's deadline as it bears on what comes before a tool starts.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::{ErrorCode, ToolError};

/// The time until the deadline, or the error for one that has passed.
pub(super) fn time_left(deadline: Option<Instant>) -> Result<Duration, ToolError> {
    match deadline.map_or(Duration::MAX, |deadline| deadline - Instant::now()) {
        Duration::ZERO => Err(too_late()),
        left => Ok(left),
    }
}

/// Waits for something that comes before the tool starts, unless the caller's deadline passes
/// first.
pub(super) async fn within<T>(
    deadline: Option<Instant>,
    wait: impl Future<Output = T>,
) -> Result<T, ToolError> {
    match deadline {
        Some(deadline) => timeout_at(deadline, wait).await.map_err(|_| too_late()),
        None => Ok(wait.await),
    }
}

fn too_late() -> ToolError {
    ToolError::new(
        ErrorCode::Timeout,
        "the call timed out before the tool could start",
    )
}

/// `start + delay`, for any delay.
pub(super) fn after(start: Instant, delay: Duration) -> Instant {
    start + delay.min(Duration::from_hours(24 * 365 * 30))
}
