//! A paused clock jumps ahead whenever every task waits, also when they wait for a store's own
//! thread.

use std::sync::{Arc, mpsc};

use conatus_core::BoxFuture;
use conatus_core::event::Event;
use conatus_core::store::{Batch, Scan, Store, StoreError, Table};
use futures_util::FutureExt;

/// Holds the paused clock still while a store is at work.
pub(super) struct Steady(pub(super) Arc<dyn Store>);

async fn steadily<T>(mut work: BoxFuture<'_, T>) -> T {
    if let Some(output) = (&mut work).now_or_never() {
        return output;
    }
    // Time does not jump while a blocking task runs, and this one runs until the sender is dropped.
    let (_sender, receiver) = mpsc::channel::<()>();
    tokio::task::spawn_blocking(move || receiver.recv());
    work.await
}

impl Store for Steady {
    fn commit(&self, batch: Batch) -> BoxFuture<'static, Result<(), StoreError>> {
        let mut committed = self.0.commit(batch);
        match (&mut committed).now_or_never() {
            Some(done) => std::future::ready(done).boxed(),
            // A task, since the caller may never poll it.
            None => tokio::spawn(steadily(committed))
                .map(Result::unwrap)
                .boxed(),
        }
    }

    fn get<'a>(
        &'a self,
        table: Table,
        key: &'a str,
    ) -> BoxFuture<'a, Result<Option<String>, StoreError>> {
        steadily(self.0.get(table, key)).boxed()
    }

    fn scan<'a>(
        &'a self,
        table: Table,
        scan: Scan<'a>,
    ) -> BoxFuture<'a, Result<Vec<(String, String)>, StoreError>> {
        steadily(self.0.scan(table, scan)).boxed()
    }

    fn events<'a>(
        &'a self,
        id: &'a str,
        after: u64,
        limit: usize,
    ) -> BoxFuture<'a, Result<Vec<Event>, StoreError>> {
        steadily(self.0.events(id, after, limit)).boxed()
    }
}
