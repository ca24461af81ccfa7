//! Asking running work to stop, and saying why.

use std::sync::{Arc, OnceLock};

use tokio::sync::Notify;

/// A signal that running work should stop. Clones share it, and the earliest reason stands.
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<CancelState>);

#[derive(Debug, Default)]
struct CancelState {
    reason: OnceLock<CancelReason>,
    raised: Notify,
}

/// Why work is being cancelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CancelReason {
    /// Someone asked for it.
    Requested,
    /// Its time limit has passed.
    Timeout,
    /// More urgent work has arrived.
    Preemption,
    /// The host is stopping. Stored work goes on at the next start.
    Shutdown,
}

impl Cancel {
    /// A signal that has not been raised.
    pub fn new() -> Self {
        Self::default()
    }

    /// Asks the work to stop.
    pub fn cancel(&self) {
        self.raise(CancelReason::Requested);
    }

    /// Why the work should stop, if it should.
    pub fn reason(&self) -> Option<CancelReason> {
        self.0.reason.get().copied()
    }

    /// Resolves once the work should stop.
    pub async fn cancelled(&self) -> CancelReason {
        loop {
            let raised = self.0.raised.notified();
            if let Some(reason) = self.reason() {
                return reason;
            }
            raised.await;
        }
    }

    pub(crate) fn raise(&self, reason: CancelReason) {
        if self.0.reason.set(reason).is_ok() {
            self.0.raised.notify_waiters();
        }
    }
}
