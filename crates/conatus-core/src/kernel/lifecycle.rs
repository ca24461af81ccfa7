//! How far a host is from stopped, and waiting for its work to end.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::Notify;

use crate::{Cancel, CancelReason};

/// What was left when a host stopped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stopped {
    /// In-memory items that were never finished: queued, delayed or cancelled while running.
    pub dropped: u64,
    /// Stored percepts that the next start takes up.
    pub suspended: u64,
}

/// A host only ever moves down this list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    /// Only handlers may send.
    Draining = 1,
    /// Nothing is taken, and nothing starts.
    Stopped = 2,
}

#[derive(Default)]
pub(crate) struct Lifecycle {
    /// Raised when the host begins to stop. Stored work then starts no unsafe call.
    pub(crate) stopping: Cancel,
    /// Raised when running handlers must end.
    pub(crate) halted: Cancel,
    /// The [`Phase`], or 0 while the host is open.
    phase: AtomicU8,
    /// How many [`PendingWork`]s have ever been made, and how many of them dropped.
    pending_begun: AtomicU64,
    pending_ended: AtomicU64,
    work_ended: Notify,
}

/// Work that is in no mailbox and no handler, and that a drain waits for until this is dropped: a
/// retry that waits for its time, or a delivery on its way to the store.
pub(crate) struct PendingWork(Arc<Lifecycle>);

impl Drop for PendingWork {
    fn drop(&mut self) {
        self.0.pending_ended.fetch_add(1, Ordering::SeqCst);
        self.0.note_work_ended();
    }
}

impl Lifecycle {
    pub(crate) fn has_reached(&self, phase: Phase) -> bool {
        self.phase.load(Ordering::SeqCst) >= phase as u8
    }

    /// Takes no more from outside.
    pub(crate) fn begin_drain(&self) {
        self.phase
            .fetch_max(Phase::Draining as u8, Ordering::SeqCst);
    }

    /// Ends a drain now, and cancels the handlers that are running.
    pub(crate) fn halt(&self) {
        self.phase.store(Phase::Stopped as u8, Ordering::SeqCst);
        self.halted.raise(CancelReason::Shutdown);
        self.work_ended.notify_waiters();
    }

    pub(crate) fn pending_work(self: &Arc<Self>) -> PendingWork {
        self.pending_begun.fetch_add(1, Ordering::SeqCst);
        PendingWork(self.clone())
    }

    /// Has a drain look again. Call it after the change that may have ended the last work.
    ///
    /// While the host is open nobody waits. A drain that begins just after this check sees the
    /// change itself, since it sets the phase before it first looks.
    pub(crate) fn note_work_ended(&self) {
        if self.has_reached(Phase::Draining) {
            self.work_ended.notify_waiters();
        }
    }

    /// Waits up to `limit` until `is_idle` holds and no work is pending, and says whether it did.
    pub(crate) async fn wait_for_quiet(&self, limit: Duration, is_idle: impl Fn() -> bool) -> bool {
        // Work goes back and forth between pending and the mailboxes, and is always entered in the
        // one before it leaves the other. So idle mailboxes count only if nothing was pending at any
        // time while they were looked at: all that has begun by the end had ended by the start.
        let is_quiet = || {
            let ended = self.pending_ended.load(Ordering::SeqCst);
            is_idle()
                && (self.has_reached(Phase::Stopped)
                    || self.pending_begun.load(Ordering::SeqCst) == ended)
        };
        let quiet = async {
            loop {
                // Made before looking, so that an end in between is not missed.
                let ended = self.work_ended.notified();
                if is_quiet() {
                    return;
                }
                ended.await;
            }
        };
        tokio::time::timeout(limit, quiet).await.is_ok()
    }

    /// [Halts](Self::halt), and waits for the handlers to end. Only one that blocks its thread is
    /// still there afterwards.
    pub(crate) async fn halt_and_wait(&self, is_idle: impl Fn() -> bool) {
        self.halt();
        self.wait_for_quiet(Duration::from_secs(2), is_idle).await;
    }
}
