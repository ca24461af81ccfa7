//! Which consumers there are, and giving each its rows when a batch is committed.
//!
//! Their names are stored, because a process that runs none of them may end a turn or decide an
//! approval. A commit cannot wait for a read, so each process keeps a copy.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::lease::CONSUMERS;
use super::row::put_rows;
use crate::BoxFuture;
use crate::record::Records;
use crate::store::{Batch, Scan, StoreError};

/// How long the copy is trusted, and so how soon a consumer that another worker adds is served.
const FRESH: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct ConsumerNames(Mutex<KnownNames>);

#[derive(Default)]
struct KnownNames {
    stored: BTreeSet<String>,
    read_at: Option<Instant>,
    /// Those that this process has added, which a read that began earlier would lack. While one
    /// runs here, this has what wakes it.
    own: BTreeMap<String, Option<Arc<Notify>>>,
}

impl ConsumerNames {
    pub(crate) fn is_empty(&self) -> bool {
        let known = self.0.lock();
        known.stored.is_empty() && known.own.is_empty()
    }

    pub(super) fn all(&self) -> BTreeSet<String> {
        let known = self.0.lock();
        known
            .stored
            .iter()
            .chain(known.own.keys())
            .cloned()
            .collect()
    }

    pub(super) fn add(&self, name: &str) {
        self.0.lock().own.entry(name.into()).or_default();
    }

    pub(super) fn remove(&self, name: &str) {
        let mut known = self.0.lock();
        known.stored.remove(name);
        known.own.remove(name);
    }

    /// Notes that it runs here and gives what wakes it, unless it runs here already.
    pub(super) fn start(&self, name: &str) -> Option<Arc<Notify>> {
        let mut known = self.0.lock();
        match known.own.entry(name.into()).or_default() {
            Some(_) => None,
            idle => Some(idle.insert(Arc::default()).clone()),
        }
    }

    pub(super) fn stop(&self, name: &str) {
        self.0.lock().own.insert(name.into(), None);
    }

    pub(super) fn is_running(&self, name: &str) -> bool {
        self.0.lock().own.get(name).is_some_and(Option::is_some)
    }

    fn wake_all(&self) {
        for wake in self.0.lock().own.values().flatten() {
            wake.notify_one();
        }
    }

    fn is_fresh(&self) -> bool {
        self.0.lock().read_at.is_some_and(|at| at.elapsed() < FRESH)
    }
}

impl Records {
    /// Reads which consumers there are, unless that was done lately. Whoever is about to write
    /// something that they are told of calls this first.
    pub(crate) async fn learn_consumers(&self) -> Result<(), StoreError> {
        if self.keeps_rows() && !self.0.consumers.is_fresh() {
            self.read_consumers().await?;
        }
        Ok(())
    }

    pub(super) async fn read_consumers(&self) -> Result<BTreeSet<String>, StoreError> {
        let rows = self.store().scan(CONSUMERS, Scan::prefix("")).await?;
        let mut known = self.0.consumers.0.lock();
        known.stored = rows.into_iter().map(|(name, _)| name).collect();
        known.read_at = Some(Instant::now());
        Ok(known.stored.clone())
    }

    /// Commits a batch that has announcements, with a row of each for every consumer.
    pub(in crate::record) fn commit_announcing(
        &self,
        mut batch: Batch,
    ) -> BoxFuture<'static, Result<(), StoreError>> {
        let announcements = std::mem::take(&mut batch.announcements);
        let served = self.0.consumers.all();
        for name in &served {
            put_rows(name, &announcements, &mut batch);
        }
        let committed = self.commit(batch);
        let records = self.clone();
        Box::pin(async move {
            committed.await?;
            if let Err(error) = records.serve_others(&served, &announcements).await {
                tracing::warn!(%error, "a new consumer may miss what was just stored");
            }
            records.0.consumers.wake_all();
            Ok(())
        })
    }

    /// A worker that has had only plain agents' work may not have heard of a new consumer. Its rows
    /// then follow in a commit of their own.
    async fn serve_others(
        &self,
        served: &BTreeSet<String>,
        announcements: &[(String, String)],
    ) -> Result<(), StoreError> {
        self.learn_consumers().await?;
        let mut batch = Batch::default();
        for name in self.0.consumers.all().difference(served) {
            put_rows(name, announcements, &mut batch);
        }
        if batch.writes.is_empty() {
            return Ok(());
        }
        self.commit(batch).await
    }
}
