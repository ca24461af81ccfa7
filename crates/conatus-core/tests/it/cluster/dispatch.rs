//! A cluster of one worker at a time, over any store. Its wake requests are rows of that store, so
//! they outlive a worker as a real cluster's do.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use conatus_core::event::Event;
use conatus_core::store::{
    Batch, Cluster, Scan, Store, StoreError, Table, WakeRequest, Worker, decode, encode,
};
use conatus_core::{BoxFuture, Result, Timestamp};
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::sleep;

/// The mailbox and the due time of each request that has not been served.
const REQUESTS: Table = Table("wake_requests");

/// Shared by all workers, so that a later one's rows sort after an earlier one's.
static NEXT_ROW: AtomicU64 = AtomicU64::new(0);

#[derive(Clone)]
pub(super) struct Dispatch(Arc<Inner>);

struct Inner {
    store: Box<dyn Store>,
    runtime: Handle,
    worker: Mutex<Option<Arc<dyn Worker>>>,
    mailboxes: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
}

impl Dispatch {
    pub(super) fn on(store: impl Store) -> Self {
        Self(Arc::new(Inner {
            store: Box::new(store),
            runtime: Handle::current(),
            worker: Mutex::default(),
            mailboxes: Mutex::default(),
        }))
    }

    /// Calls the worker until it succeeds or has left.
    fn serve_after(&self, delay: Duration, key: String, mailbox: String, due: Option<Timestamp>) {
        // A worker that has stopped must not keep its store open until a far-off timer.
        let inner = Arc::downgrade(&self.0);
        self.0.runtime.spawn(async move {
            if !delay.is_zero() {
                sleep(delay).await;
            }
            let Some(inner) = inner.upgrade() else { return };
            let lock = inner
                .mailboxes
                .lock()
                .entry(mailbox.clone())
                .or_default()
                .clone();
            let _only_call = lock.lock().await;
            loop {
                let Some(worker) = inner.worker.lock().clone() else {
                    return;
                };
                if worker.serve(mailbox.clone(), due).await.is_ok() {
                    break;
                }
                sleep(Duration::from_millis(100)).await;
            }
            let mut batch = Batch::default();
            batch.delete(REQUESTS, key);
            // A request that stays is only served once more.
            let _ = inner.store.commit(batch).await;
        });
    }
}

impl Cluster for Dispatch {
    fn commit_and_wake(
        &self,
        mut batch: Batch,
        requests: Vec<WakeRequest>,
    ) -> BoxFuture<'static, Result<(), StoreError>> {
        let mut stored = Vec::new();
        for request in requests {
            let number = format!("{:016x}", NEXT_ROW.fetch_add(1, SeqCst));
            if let Some((table, start, row)) = &request.row {
                batch.put(*table, format!("{start}{number}"), row);
            }
            let row = encode(&(&request.mailbox, request.due)).unwrap();
            batch.put(REQUESTS, &number, row);
            stored.push((number, request));
        }
        let committed = self.0.store.commit(batch);
        let dispatch = self.clone();
        // A task, since the caller may never poll it.
        let task = self.0.runtime.spawn(async move {
            committed.await?;
            for (key, request) in stored {
                dispatch.serve_after(request.delay, key, request.mailbox, request.due);
            }
            Ok(())
        });
        task.map(Result::unwrap).boxed()
    }

    fn join(&self, worker: Arc<dyn Worker>) -> BoxFuture<'_, Result> {
        Box::pin(async move {
            *self.0.worker.lock() = Some(worker);
            // One that comes before it is due sends another.
            for (key, row) in self.0.store.scan(REQUESTS, Scan::prefix("")).await? {
                let (mailbox, due) = decode(&row)?;
                self.serve_after(Duration::ZERO, key, mailbox, due);
            }
            Ok(())
        })
    }

    fn leave(&self) -> BoxFuture<'_, ()> {
        *self.0.worker.lock() = None;
        Box::pin(async {})
    }
}

impl Store for Dispatch {
    fn is_cluster(&self) -> bool {
        true
    }

    fn commit(&self, batch: Batch) -> BoxFuture<'static, Result<(), StoreError>> {
        self.commit_and_wake(batch, Vec::new())
    }

    fn get<'a>(
        &'a self,
        table: Table,
        key: &'a str,
    ) -> BoxFuture<'a, Result<Option<String>, StoreError>> {
        self.0.store.get(table, key)
    }

    fn scan<'a>(
        &'a self,
        table: Table,
        scan: Scan<'a>,
    ) -> BoxFuture<'a, Result<Vec<(String, String)>, StoreError>> {
        self.0.store.scan(table, scan)
    }

    fn events<'a>(
        &'a self,
        id: &'a str,
        after: u64,
        limit: usize,
    ) -> BoxFuture<'a, Result<Vec<Event>, StoreError>> {
        self.0.store.events(id, after, limit)
    }
}
