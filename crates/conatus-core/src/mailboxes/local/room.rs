//! Waiting for room in a mailbox, or in the host as a whole.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::Notify;

/// Where outside senders wait.
///
/// A sender sets `wanted` before it looks for a place, and whoever frees a place reads `wanted`
/// afterwards. So either the sender sees the place, or it is woken.
#[derive(Default)]
pub(super) struct Room {
    /// Spares a notification for each item while nobody waits.
    wanted: AtomicBool,
    freed: Notify,
}

impl Room {
    /// Lets one waiting sender try again.
    pub(super) fn offer(&self) {
        if self.wanted.load(Ordering::SeqCst) && self.wanted.swap(false, Ordering::SeqCst) {
            self.freed.notify_one();
        }
    }
}

/// One sender's wait in a room. It wakes the next sender as it leaves, so that one freed place
/// wakes one sender at a time, and yet none is forgotten.
pub(super) struct Waiter(Arc<Room>);

impl Waiter {
    pub(super) fn new(room: Arc<Room>) -> Self {
        Self(room)
    }

    pub(super) fn is_in(&self, room: &Arc<Room>) -> bool {
        Arc::ptr_eq(&self.0, room)
    }

    /// Call it before each look for a place.
    pub(super) fn announce(&self) {
        self.0.wanted.store(true, Ordering::SeqCst);
    }

    /// Waits for an offer, or for a second: a user's policy may change its mind with no place being
    /// freed.
    pub(super) async fn wait(&self) {
        let _ = tokio::time::timeout(Duration::from_secs(1), self.0.freed.notified()).await;
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.0.freed.notify_one();
    }
}
