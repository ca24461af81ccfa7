//! The seam to a cluster: a store that all workers share, and that calls one of them to an address
//! which has work.

use std::sync::Arc;
use std::time::Duration;

use super::{Batch, Store, StoreError, Table};
use crate::{BoxFuture, Result, Timestamp};

/// Runs the work of several hosts as that of one. `conatus-restate` implements it.
pub trait Cluster: Store {
    /// Like [`Store::commit`]. If the batch takes effect, so does each wake request.
    fn commit_and_wake(
        &self,
        batch: Batch,
        requests: Vec<WakeRequest>,
    ) -> BoxFuture<'static, Result<(), StoreError>>;

    /// Begins to hand wake requests to `worker`, and resolves once the store answers.
    fn join(&self, worker: Arc<dyn Worker>) -> BoxFuture<'_, Result>;

    /// Stops serving, once the commits that were made have resolved.
    fn leave(&self) -> BoxFuture<'_, ()>;
}

/// An order to call [`Worker::serve`] on some worker, again and again until that succeeds.
///
/// The calls for one mailbox do not overlap, unless a worker is wrongly taken for dead. They may
/// come in any order.
#[derive(Clone, Debug)]
pub struct WakeRequest {
    /// Names an agent instance.
    pub mailbox: String,
    /// How long after the commit the call is due.
    pub delay: Duration,
    /// What to pass on as `due`.
    pub due: Option<Timestamp>,
    /// A row to put with the batch: its table, how its key begins, and its value. The store ends
    /// the key with 16 hex digits that are higher with each such row, since no worker's clock can
    /// tell their order.
    pub row: Option<(Table, String, String)>,
}

/// A host, as its cluster sees it.
pub trait Worker: Send + Sync + 'static {
    /// Answers a [`WakeRequest`]. The work goes on if the future is dropped, until another worker
    /// takes it over.
    fn serve(
        self: Arc<Self>,
        mailbox: String,
        due: Option<Timestamp>,
    ) -> BoxFuture<'static, Result>;
}
