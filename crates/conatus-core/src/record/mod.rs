//! The record: what a store's rows and events mean, and how to read them.
//!
//! This module knows no kernel and no model. Hosts, assistants, the API and the command all go
//! through it.

mod account;
mod agent_kit;
mod alerts;
mod approval;
mod approval_news;
mod audience;
mod belongings;
mod budget;
mod call_question;
mod checkpoint;
mod conversation;
mod dead_letter;
mod dry;
mod erasure;
mod export;
mod export_file;
mod feed;
mod handle;
mod idempotency;
mod import;
pub(crate) mod inbox;
mod journal;
mod migration_mark;
mod model_wait;
mod orphan;
mod outbox;
mod past_percepts;
mod reset;
mod retention;
mod scheduled;
mod search;
mod set_aside;
mod shared;
mod spending;
mod status;
mod subscription;
mod table;
mod ties;
mod timer;
pub(crate) mod title;
mod tool_counts;
mod transaction;
mod turn_account;
mod update;
mod upgrade;
mod usage;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub use account::{AccountEntry, Totals, WaitingFor};
pub use approval::DecideError;
pub(crate) use budget::{DailyBudget, Estimate, Measure, Reservation};
pub use conversation::{ConversationState, Summary};
pub(crate) use conversation::{RUNNING, check_id};
pub use dead_letter::DeadLetter;
pub(crate) use dead_letter::PERCEPTS;
pub(crate) use erasure::ERASED;
pub use export::{Export, ImportError};
pub(crate) use feed::EventObserver;
pub(crate) use handle::Handle;
use idempotency::KeyRow;
pub(crate) use journal::{Journal, Pause, wake};
pub(crate) use migration_mark::MigrationMark;
pub(crate) use model_wait::{LONGEST_MODEL_WAIT, ModelWaitKey, ModelWaitRow, Woken};
pub use outbox::{Consumer, ConsumerStatus, OutboxItem, OutboxKind};
use parking_lot::Mutex;
pub use reset::ConversationError;
pub use retention::Pruned;
pub(crate) use scheduled::SCHEDULED;
pub use scheduled::Scheduled;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
pub(crate) use shared::{CLAIMS, Claim, mailbox};
pub use spending::{Spending, SpendingFilter};
pub use status::{AgentAccount, Problem, Status};
pub use subscription::Subscription;
pub use table::TypedTable;
pub(crate) use timer::{TIMERS, TIMERS_BY_MAILBOX, TimerRow};
use tokio::sync::Notify;
pub use transaction::Transaction;
pub use update::Update;
pub use usage::{DailyUsage, ModelUsage};
pub(crate) use usage::{TokenCharge, USAGE};

use crate::store::{Batch, Cluster, MemoryStore, Scan, Store, StoreError, Table, decode};
use crate::{BoxFuture, Clock};

/// The most items that one page of a list holds.
const MAX_PAGE: usize = 1000;
/// How many rows are read together where each holds a percept, and so may be large.
pub(crate) const FEW: usize = 16;

/// Conversations, approvals and dead letters, kept in a store. Clones share them.
///
/// ```
/// use conatus_core::{Assistant, Records, model::Scripted, store::MemoryStore};
///
/// # #[tokio::main] async fn main() -> conatus_core::Result {
/// let records = Records::new(MemoryStore::new());
/// let assistant = Assistant::new(Scripted::new().says("Noted.")).with_records(records.clone());
/// assistant.open("shopping")?.send("We are out of milk.").await?;
/// assert_eq!(records.messages("shopping").await?[1].text(), "Noted.");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Records(Arc<RecordsState>);

struct RecordsState {
    store: Box<dyn Store>,
    lasting: bool,
    is_dry_run: AtomicBool,
    /// In a cluster, what tells these records from those of other workers.
    worker: Option<String>,
    cluster: Option<Arc<dyn Cluster>>,
    clock: Clock,
    ids: Mutex<(u64, fastrand::Rng)>,
    timer_set: Notify,
    /// Whether these are an assistant's own, which hold only the conversations that are in use, and
    /// list none.
    scratch: bool,
    handles: handle::Handles,
    listeners: Arc<feed::Listeners>,
    consumers: outbox::ConsumerNames,
    ledger: usage::Ledger,
    reserves: Arc<budget::Reserves>,
    model_wait_stored: Notify,
    observations: Arc<status::Observations>,
    /// The names of the assistants that have been given these records.
    assistants: Mutex<HashSet<Arc<str>>>,
}

/// What begins the keys of the rows that belong to a name. It is the name as JSON, so that none
/// begins another.
fn key_prefix(name: &str) -> String {
    serde_json::Value::from(name).to_string()
}

impl RecordsState {
    fn new(store: Option<Box<dyn Store>>, clock: Clock, seed: Option<u64>) -> Self {
        let seed = seed.unwrap_or_else(|| uuid::Uuid::new_v4().as_u64_pair().1);
        Self {
            lasting: store.is_some(),
            is_dry_run: AtomicBool::new(false),
            worker: None,
            cluster: None,
            store: store.unwrap_or_else(|| Box::new(MemoryStore::new())),
            clock,
            ids: Mutex::new((0, fastrand::Rng::with_seed(seed))),
            timer_set: Notify::new(),
            scratch: false,
            handles: Mutex::default(),
            listeners: Arc::default(),
            consumers: outbox::ConsumerNames::default(),
            ledger: Mutex::default(),
            reserves: Arc::default(),
            model_wait_stored: Notify::new(),
            observations: Arc::new(status::Observations::new(clock.now())),
            assistants: Mutex::default(),
        }
    }
}

/// One page of a list.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "{T}Page")]
pub struct Page<T> {
    /// The items.
    pub items: Vec<T>,
    /// What to pass as `after` for the next page, if there may be one.
    pub next: Option<String>,
}

impl Records {
    /// The records in `store`.
    pub fn new(store: impl Store) -> Self {
        Self::with(Some(Box::new(store)), Clock::system(), None)
    }

    /// The records in `store`, stamped and expired by `clock`.
    pub fn with_clock(store: impl Store, clock: Clock) -> Self {
        Self::with(Some(Box::new(store)), clock, None)
    }

    /// The records of a cluster, for a program that is not one of its workers. Work that they give
    /// rise to, as by a decision or an import, goes to the workers.
    pub fn of_cluster(cluster: impl Cluster) -> Self {
        Self::shared(Arc::new(cluster), Clock::system())
    }

    pub(crate) fn shared(cluster: Arc<dyn Cluster>, clock: Clock) -> Self {
        let store = Box::new(shared::ClusterStore(cluster.clone(), clock));
        let worker = uuid::Uuid::new_v4().simple().to_string();
        Self(Arc::new(RecordsState {
            worker: Some(worker),
            cluster: Some(cluster),
            ..RecordsState::new(Some(store), clock, None)
        }))
    }

    /// The records of an assistant for which no store was chosen.
    pub(crate) fn scratch() -> Self {
        Self(Arc::new(RecordsState {
            scratch: true,
            ..RecordsState::new(None, Clock::system(), None)
        }))
    }

    /// Without a store, records are kept in memory. Without a seed, ids are random.
    pub(crate) fn with(store: Option<Box<dyn Store>>, clock: Clock, seed: Option<u64>) -> Self {
        Self(Arc::new(RecordsState::new(store, clock, seed)))
    }

    /// The store itself. For tables of your own, [`TypedTable`] is easier.
    pub fn store(&self) -> &dyn Store {
        &*self.0.store
    }

    /// The clock that stamps and expires records.
    pub fn clock(&self) -> Clock {
        self.0.clock
    }

    /// Whether they are a cluster's, so that other processes write them too.
    pub fn is_shared(&self) -> bool {
        self.0.worker.is_some()
    }

    /// Whether the user chose a store.
    pub(crate) fn is_lasting(&self) -> bool {
        self.0.lasting
    }

    /// Whether summaries and token use are stored.
    pub(crate) fn keeps_rows(&self) -> bool {
        !self.0.scratch
    }

    /// A new id, of 32 hex digits. Later ids sort later, which keeps a store's inserts together.
    pub fn new_id(&self) -> String {
        let millis = self.clock().now().as_millisecond().max(0).unsigned_abs();
        let (last, random) = &mut *self.0.ids.lock();
        *last = (*last + 1).max(millis << 16);
        format!("{last:016x}{:016x}", random.u64(..))
    }

    /// What sorts below the ids that were made within `age` of now, and above those before.
    pub(crate) fn earliest_id(&self, age: std::time::Duration) -> String {
        let millis = self
            .clock()
            .now()
            .checked_sub(age)
            .map_or(0, |then| then.as_millisecond().max(0));
        format!("{:016x}", millis << 16)
    }

    /// Like [`Store::commit`]. It tells the host of any timer that the batch sets, and the status
    /// of how it went.
    pub(crate) fn commit(&self, mut batch: Batch) -> BoxFuture<'static, Result<(), StoreError>> {
        if !batch.announcements.is_empty() {
            return self.commit_announcing(batch);
        }
        let sets_timer = !batch.wakes.is_empty();
        let is_empty = batch.writes.is_empty();
        let ended = std::mem::take(&mut batch.ended);
        let committed = self.store().commit(batch);
        if sets_timer {
            self.0.timer_set.notify_one();
        }
        if !self.is_lasting() && ended.is_empty() {
            return committed;
        }
        let observations = self.0.observations.clone();
        let clock = self.clock();
        Box::pin(async move {
            let result = committed.await;
            // That an empty batch succeeds says nothing of a full disk.
            if result.is_err() || !is_empty {
                observations.note_commit(&result, &ended, || clock.now());
            }
            result
        })
    }

    /// Resolves when a timer has been set since it last resolved and can be read, or else with
    /// `false` after `limit`.
    pub(crate) async fn timer_set(&self, limit: Option<std::time::Duration>) -> bool {
        let set = self.0.timer_set.notified();
        match limit {
            Some(limit) => {
                if tokio::time::timeout(limit, set).await.is_err() {
                    return false;
                }
            }
            None => set.await,
        }
        // Batches apply in order, so this one resolves after the one that set the timer. If it
        // fails, so did that.
        self.store().commit(Batch::default()).await.ok();
        true
    }

    pub(crate) async fn row<T: DeserializeOwned>(
        &self,
        table: Table,
        key: &str,
    ) -> Result<Option<T>, StoreError> {
        self.store()
            .get(table, key)
            .await?
            .as_deref()
            .map(decode)
            .transpose()
    }

    /// One page of (key, row).
    pub(crate) async fn page<T: DeserializeOwned>(
        &self,
        table: Table,
        scan: Scan<'_>,
    ) -> Result<Page<(String, T)>, StoreError> {
        let limit = scan.limit.clamp(1, MAX_PAGE);
        let rows = self.store().scan(table, Scan { limit, ..scan }).await?;
        let next = rows
            .last()
            .filter(|_| rows.len() == limit)
            .map(|(key, _)| key.clone());
        let items = rows
            .into_iter()
            .map(|(key, row)| Ok((key, decode(&row)?)))
            .collect::<Result<_, StoreError>>()?;
        Ok(Page { items, next })
    }
}

impl std::fmt::Debug for Records {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Records").finish_non_exhaustive()
    }
}
