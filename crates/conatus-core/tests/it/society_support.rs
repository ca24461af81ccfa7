//! What the tests of the society share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use conatus_core::event::Event;
use conatus_core::society::Change;
use conatus_core::store::{Batch, MemoryStore, Scan, Store, StoreError, Table};
use conatus_core::{Agent, BoxFuture, Context, Host, HostBuilder, Percept, Result, testing};
use parking_lot::Mutex;

pub(crate) const SECOND: Duration = Duration::from_secs(1);

/// Lets everything that is due within a second happen.
pub(crate) async fn settle() {
    tokio::time::sleep(SECOND).await;
}

pub(crate) async fn start(add: impl FnOnce(&mut HostBuilder)) -> Host {
    let mut host = testing::builder(fastrand::u64(..));
    host.society();
    add(&mut host);
    host.start().await.unwrap()
}

#[derive(Clone, Default)]
pub(crate) struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    pub(crate) fn note(&self, line: impl ToString) {
        self.0.lock().push(line.to_string());
    }

    pub(crate) async fn take(&self) -> Vec<String> {
        settle().await;
        std::mem::take(&mut self.0.lock())
    }

    pub(crate) fn watcher(&self) -> impl Fn() -> Watcher + use<> {
        let log = self.clone();
        move || Watcher(log.clone())
    }
}

/// Notes each notice. The topics `watch` and `unwatch` tell it a pattern.
pub(crate) struct Watcher(Log);

impl Agent for Watcher {
    async fn perceive(&mut self, percept: &Percept, cx: &mut Context) -> Result {
        match percept.topic() {
            "watch" => {
                cx.blackboard().watch(&percept.payload::<String>()?).await?;
            }
            "unwatch" => {
                cx.blackboard()
                    .unwatch(&percept.payload::<String>()?)
                    .await?;
            }
            topic => {
                let Change {
                    kind, key, value, ..
                } = percept.payload()?;
                assert_eq!(topic, format!("blackboard/{key}"));
                self.0
                    .note(format!("{}: {kind:?} {key} {value}", cx.address()));
            }
        }
        Ok(())
    }
}

/// An agent that is one function.
#[derive(Clone, Copy)]
pub(crate) struct Does(
    pub(crate) for<'a> fn(&'a Percept, &'a mut Context) -> BoxFuture<'a, Result>,
);

impl Agent for Does {
    async fn perceive(&mut self, percept: &Percept, cx: &mut Context) -> Result {
        self.0(percept, cx).await
    }
}

/// A store whose reads take a millisecond to come back, so that writers overlap, and which can be
/// cut off.
#[derive(Clone, Default)]
pub(crate) struct SlowStore {
    pub(crate) rows: MemoryStore,
    cut: Arc<AtomicBool>,
    /// How many more batches it takes before it is cut off.
    lifetime: Arc<Mutex<Option<usize>>>,
}

impl SlowStore {
    pub(crate) fn dying_after(batches: usize) -> Self {
        Self {
            lifetime: Arc::new(Mutex::new(Some(batches))),
            ..Self::default()
        }
    }

    pub(crate) fn cut(&self, cut: bool) {
        self.cut.store(cut, Ordering::SeqCst);
    }

    pub(crate) fn is_cut(&self) -> bool {
        self.cut.load(Ordering::SeqCst)
    }

    fn late<'a, T: Send + 'a>(
        &self,
        read: BoxFuture<'a, Result<T, StoreError>>,
    ) -> BoxFuture<'a, Result<T, StoreError>> {
        let cut = self.is_cut();
        Box::pin(async move {
            tokio::time::sleep(Duration::from_millis(1)).await;
            if cut {
                Err(StoreError::Failed("cut off".into()))
            } else {
                read.await
            }
        })
    }
}

impl Store for SlowStore {
    fn commit(&self, batch: Batch) -> BoxFuture<'static, Result<(), StoreError>> {
        match &mut *self.lifetime.lock() {
            Some(0) => self.cut(true),
            Some(left) if !batch.writes.is_empty() => *left -= 1,
            _ => {}
        }
        if self.is_cut() {
            return Box::pin(async { Err(StoreError::Failed("cut off".into())) });
        }
        self.rows.commit(batch)
    }

    fn get<'a>(
        &'a self,
        table: Table,
        key: &'a str,
    ) -> BoxFuture<'a, Result<Option<String>, StoreError>> {
        self.late(self.rows.get(table, key))
    }

    fn scan<'a>(
        &'a self,
        table: Table,
        scan: Scan<'a>,
    ) -> BoxFuture<'a, Result<Vec<(String, String)>, StoreError>> {
        self.late(self.rows.scan(table, scan))
    }

    fn events<'a>(
        &'a self,
        id: &'a str,
        after: u64,
        limit: usize,
    ) -> BoxFuture<'a, Result<Vec<Event>, StoreError>> {
        self.rows.events(id, after, limit)
    }
}

pub(crate) async fn count_rows(host: &Host, table: &'static str) -> usize {
    host.records()
        .store()
        .scan(Table(table), Scan::prefix(""))
        .await
        .unwrap()
        .len()
}
