//! The cluster's seam: joining as a worker, and leaving.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use conatus_core::store::{Batch, Cluster, Share, Store, StoreError, Table, WakeRequest, Worker};
use conatus_core::{BoxFuture, Result};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::database::{Database, Statement, statement};
use crate::dispatch::Dispatcher;
use crate::error::{Fault, closed};
use crate::presence::{COUNT_WORKERS, News, Presence};
use crate::shares::Place;
use crate::write::{Commit, Queued};
use crate::{Postgres, read};

const UNTIL_NEXT_TRY: Duration = Duration::from_millis(250);
/// How long a worker that stops waits for a server that does not answer.
const LONGEST_LEAVE: Duration = Duration::from_secs(10);

/// The task of a worker that has joined. It leaves once `stop` is dropped.
pub(crate) struct Membership {
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Postgres {
    /// How many workers are running. One that is frozen or cut off counts for 20 seconds more.
    pub async fn workers(&self) -> Result<usize, StoreError> {
        self.counted(statement!(COUNT_WORKERS)).await
    }

    async fn counted(&self, count: Statement) -> Result<usize, StoreError> {
        let database = self.0.database.clone();
        let counting = async move { database.read(&[count]).await };
        let rows = self.0.runtime.spawn(counting).await.map_err(closed)??;
        let count = rows.concat().first().map_or(0, |row| row.get::<_, i64>(0));
        Ok(count as usize)
    }
}

impl Cluster for Postgres {
    fn commit_and_wake(
        &self,
        batch: Batch,
        requests: Vec<WakeRequest>,
    ) -> BoxFuture<'static, Result<(), StoreError>> {
        let (answer, answered) = oneshot::channel();
        let queued = Commit::new(batch, requests)
            .and_then(|commit| self.0.commits.send(Queued(commit, answer)).map_err(closed));
        Box::pin(async move {
            queued?;
            answered.await.map_err(closed)?
        })
    }

    fn join(&self, worker: Arc<dyn Worker>) -> BoxFuture<'_, Result> {
        Box::pin(async move {
            if self.0.membership.lock().is_some() {
                let advice = "give each host a `Postgres::new` of its own";
                return Err(Fault::Refused(format!("this is a worker already: {advice}")).into());
            }
            let (stop, stopped) = oneshot::channel();
            let (report, reported) = oneshot::channel();
            let work = work(self.0.database.clone(), worker, report, stopped);
            let task = self.0.runtime.spawn(work);
            reported.await??;
            *self.0.membership.lock() = Some(Membership { stop, task });
            Ok(())
        })
    }

    fn leave(&self) -> BoxFuture<'_, ()> {
        let membership = self.0.membership.lock().take();
        let earlier_commits = self.commit(Batch::default());
        let leave = async {
            earlier_commits.await.ok();
            if let Some(Membership { stop, task }) = membership {
                drop(stop);
                task.await.ok();
            }
        };
        let left = self
            .0
            .runtime
            .spawn(async { timeout(LONGEST_LEAVE, leave).await });
        Box::pin(async { drop(left.await) })
    }

    fn open_alone(&self) -> BoxFuture<'_, Result<bool>> {
        // A migration expects an empty target, and refuses an empty source in words of its own.
        let warns = &self.0.database.warns_of_no_tables;
        warns.store(false, Ordering::Relaxed);
        Box::pin(async { Ok(self.workers().await? == 0) })
    }

    fn finds_lost_workers(&self) -> bool {
        true
    }

    fn share(&self, resource: &str, amount: u64) -> Option<Box<dyn Share>> {
        Some(Box::new(Place::new(self, resource, amount)))
    }

    fn count<'a>(
        &'a self,
        table: Table,
        prefix: &'a str,
        most: usize,
    ) -> BoxFuture<'a, Result<Option<usize>, StoreError>> {
        Box::pin(async move {
            self.counted(read::count(table, prefix, most))
                .await
                .map(Some)
        })
    }
}

async fn work(
    database: Arc<Database>,
    worker: Arc<dyn Worker>,
    report: oneshot::Sender<Result<(), Fault>>,
    mut stopped: oneshot::Receiver<()>,
) {
    let news = Arc::default();
    let arrived = tokio::select! {
        arrived = arrive(&database, &news) => arrived,
        _ = &mut stopped => return,
    };
    let presence = match arrived {
        Ok(presence) => presence,
        Err(fault) => return drop(report.send(Err(fault))),
    };
    let _ = report.send(Ok(()));
    let dispatcher = Dispatcher::new(database.clone(), worker, news.clone());
    tokio::select! {
        () = presence.keep(database, news) => {}
        () = dispatcher.run(stopped) => {}
    }
}

/// Waits for a server that cannot be reached. One that refuses this worker is an error.
async fn arrive(database: &Database, news: &Arc<News>) -> Result<Presence, Fault> {
    let mut tries = 0_u32;
    loop {
        let arrival = async {
            // The first connection makes the schema.
            database.connection().await?;
            Presence::begin(database, news).await
        };
        match arrival.await {
            Err(fault @ (Fault::Unreachable(_) | Fault::Contended(_)))
                if tries.is_multiple_of(40) =>
            {
                let place = database.settings.place();
                tracing::warn!("This worker waits for {place}. {fault}.");
            }
            Err(Fault::Unreachable(_) | Fault::Contended(_)) => {}
            arrived => return arrived,
        }
        tries = tries.wrapping_add(1);
        sleep(UNTIL_NEXT_TRY).await;
    }
}
