//! Stored percepts: keeping their rows, and their entries in the account, in step with their
//! handling.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::attempt::AttemptEnd;
use super::cluster::write_answer;
use super::{DIRECT, EngineIndex, Instance, Item, Kernel, Reservation};
use crate::agent::{Raised, StepLog};
use crate::event::{Arrival, redacted_text};
use crate::percept::Shared;
use crate::record::inbox::{INBOX, InboxRow, RUNS, Run, encode_bounded, inbox_key};
use crate::store::{Batch, StoreError, Write, encode};
use crate::{AccountEntry, Address, Context, DeadLetter, Percept, WaitingFor};

/// The most bytes of large payloads that handlers hold at once. Other items with one wait, as rows.
const PAYLOAD_MEMORY: usize = 32 << 20;

/// Dead letters kept for each agent out of percepts that were never stored. A failing tick would
/// fill any disk.
const MOST_UNSTORED_DEAD: usize = 1000;

pub(super) struct Inbox {
    pub(super) next: AtomicU64,
    /// While this is set, stored work does not start, and the instances that have some are listed
    /// here.
    pub(super) gate: Mutex<Option<Vec<Arc<Instance>>>>,
    /// One permit is one byte.
    payload_memory: Arc<Semaphore>,
}

impl Default for Inbox {
    fn default() -> Self {
        Self {
            next: AtomicU64::new(0),
            gate: Mutex::default(),
            payload_memory: Semaphore::new(PAYLOAD_MEMORY).into(),
        }
    }
}

/// What the kernel keeps in memory of a stored percept.
#[derive(Default)]
pub(crate) struct Stored {
    /// The key of its row.
    pub(crate) key: String,
    pub(crate) run: Run,
    /// The store may hold steps of it.
    pub(crate) begun: bool,
    /// Its answer is to be stored.
    pub(crate) asked: bool,
    /// It is suspected of a crash and is being tried alone, until this is dropped.
    pub(crate) running_alone: Option<oneshot::Sender<()>>,
    /// Its place in the account, while the kernel keeps the entry.
    pub(crate) arrival: Option<Arrival>,
    /// About how many bytes its payload has.
    pub(crate) size: usize,
    /// Held while a large payload is in memory.
    pub(crate) memory: Option<OwnedSemaphorePermit>,
}

impl Stored {
    /// What is kept of a stored percept that has been read from the row `key`.
    pub(super) fn of(inbox_row: &InboxRow, key: String, run: Run, begun: bool) -> Self {
        let size = inbox_row.percept.stored_size();
        Self {
            key,
            run,
            begun,
            asked: inbox_row.asked,
            arrival: inbox_row.arrival.clone(),
            size,
            ..Self::default()
        }
    }

    /// Its entry in the account, if the kernel keeps one.
    pub(crate) fn entry(&self, percept: &Percept, to: &Address) -> Option<AccountEntry> {
        Some(AccountEntry::of(
            percept,
            Some(to.agent()),
            self.arrival.as_ref()?,
        ))
    }

    /// Adds to `batch` that the stored percept `id` has been dealt with, with this answer.
    pub(crate) fn acknowledge(
        &self,
        id: &str,
        answer: Result<Option<&Shared>, &str>,
        batch: &mut Batch,
    ) -> Result<(), StoreError> {
        batch.delete(INBOX, &self.key).delete(RUNS, &self.key);
        if self.asked {
            write_answer(id, answer, batch)
        } else {
            Ok(())
        }
    }
}

/// Items that enter their mailboxes once their rows are committed. Dropping it gives their places
/// back.
pub(super) struct Post {
    kernel: Arc<Kernel>,
    pub(super) batch: Batch,
    places: Vec<Reservation>,
    /// None in a cluster, where the row is all there is.
    items: Vec<Item>,
}

impl Post {
    pub(super) fn new(kernel: &Arc<Kernel>) -> Self {
        Self {
            kernel: kernel.clone(),
            batch: Batch::default(),
            places: Vec::new(),
            items: Vec::new(),
        }
    }

    pub(super) fn add(
        &mut self,
        place: Reservation,
        item: impl FnOnce(&mut Batch) -> Result<Option<Item>, StoreError>,
    ) -> Result<(), StoreError> {
        let item = item(&mut self.batch).inspect_err(|_| self.kernel.release(&place))?;
        self.places.push(place);
        self.items.extend(item);
        Ok(())
    }

    /// Whether it holds so much that it should be committed before more is added.
    pub(super) fn is_large(&self) -> bool {
        let size = |write: &Write| {
            if let Write::Put { value, .. } = write {
                value.len()
            } else {
                0
            }
        };
        self.batch.writes.iter().map(size).sum::<usize>() > 4 << 20
    }

    /// Runs as a task of its own: a sender that goes away must not leave rows that no mailbox knows
    /// of.
    pub(super) async fn commit(mut self) -> Result<(), StoreError> {
        let kernel = self.kernel.clone();
        kernel.postponed.fetch_add(1, Ordering::SeqCst);
        let committed = kernel.records.commit(std::mem::take(&mut self.batch));
        let task = kernel.runtime.spawn(async move {
            let committed = committed.await;
            if committed.is_ok() {
                for (place, item) in self
                    .places
                    .drain(..self.items.len())
                    .zip(self.items.drain(..))
                {
                    self.kernel.fill(place, item);
                }
            }
            self.kernel.no_longer_postponed();
            committed
        });
        task.await
            .map_err(|error| StoreError::Failed(error.to_string()))?
    }
}

impl Drop for Post {
    fn drop(&mut self) {
        for place in &self.places {
            self.kernel.release(place);
        }
    }
}

impl Kernel {
    /// `resumes` is the id of an earlier item, whose steps the stored percept takes over.
    pub(crate) fn inbox_row(
        &self,
        to: &Address,
        percept: Percept,
        engine: EngineIndex,
        resumes: Option<String>,
    ) -> InboxRow {
        let engine = self.engine_names.get(usize::from(engine)).cloned();
        let resumed = resumes.is_some();
        let id = resumes.unwrap_or_else(|| self.records.new_id());
        InboxRow {
            id,
            to: to.clone(),
            engine,
            percept,
            arrival: None,
            asked: false,
            resumed,
        }
    }

    /// Adds an inbox row to `batch`. On one machine, this returns the item to queue once that is
    /// committed.
    pub(crate) fn write_inbox_row(
        &self,
        inbox_row: InboxRow,
        batch: &mut Batch,
    ) -> Result<Option<Item>, StoreError> {
        if self.records.is_shared() {
            return inbox_row.post(batch).map(|()| None);
        }
        let key = inbox_key(self.inbox.next.fetch_add(1, Ordering::Relaxed));
        let row = encode_bounded(&inbox_row)?;
        let stored = Stored {
            size: row.len(),
            ..Stored::of(&inbox_row, key, Run::default(), inbox_row.resumed)
        };
        batch.put(INBOX, &stored.key, row);
        if stored.begun {
            batch.put(RUNS, &stored.key, encode(&stored.run)?);
        }
        Ok(Some(Item::stored(
            inbox_row.percept,
            self.engine_index(inbox_row.engine.as_deref()),
            inbox_row.id,
            stored,
        )))
    }

    pub(super) fn engine_index(&self, name: Option<&str>) -> EngineIndex {
        let index = self
            .engine_names
            .iter()
            .position(|engine| Some(engine.as_str()) == name);
        index
            .and_then(|index| index.try_into().ok())
            .unwrap_or(DIRECT)
    }

    /// Marks a stored percept as running, and loads its payload and steps.
    pub(super) async fn open_inbox_row(
        &self,
        cx: &mut Context,
        item: &mut Item,
    ) -> Result<(), AttemptEnd> {
        let instance = cx.instance.clone();
        let step_log = cx.step_log();
        let Some(stored) = &mut step_log.stored else {
            return Ok(());
        };
        if stored.size > Percept::LARGE && stored.memory.is_none() {
            let bytes = stored.size.min(PAYLOAD_MEMORY) as u32;
            stored.memory = self
                .inbox
                .payload_memory
                .clone()
                .acquire_many_owned(bytes)
                .await
                .ok();
        }
        if let Some(waiting) = self
            .inbox
            .gate
            .lock()
            .as_mut()
            .filter(|_| stored.running_alone.is_none())
        {
            waiting.push(instance);
            return Err(AttemptEnd::Gated);
        }
        let key = stored.key.clone();
        let mut batch = Batch::default();
        stored.run = Run {
            running: true,
            progress: false,
            ..stored.run
        };
        batch.put(RUNS, &key, encode(&stored.run)?);
        let marked = self.records.commit(batch);
        let inbox_row: Option<InboxRow> = self.records.row(INBOX, &key).await?;
        item.percept = inbox_row
            .ok_or_else(|| StoreError::Invalid("the stored percept is missing".into()))?
            .percept;
        if std::mem::replace(&mut stored.begun, true) {
            step_log.load(&self.records).await?;
        }
        Ok(marked.await?)
    }

    /// Records that a stored percept is no longer running, so that a crash from here on does not
    /// count against it.
    pub(super) async fn put_down(&self, item: &mut Item) {
        let mut batch = Batch::default();
        let written = async {
            Self::write_rest(item, &mut batch)?;
            if batch.writes.is_empty() {
                Ok(())
            } else {
                self.records.commit(batch).await
            }
        };
        if let Err(error) = written.await {
            self.fault("the end of an attempt was not recorded", &error);
        }
        item.unload();
    }

    fn write_rest(item: &mut Item, batch: &mut Batch) -> Result<(), StoreError> {
        let failures = item.failures;
        let Some(step_log) = item.step_log() else {
            return Ok(());
        };
        let Some(stored) = &mut step_log.stored else {
            return Ok(());
        };
        stored.run = Run {
            failures,
            ..Run::default()
        };
        stored.running_alone = None;
        batch.put(RUNS, &stored.key, encode(&stored.run)?);
        step_log.write_unsaved(batch)
    }

    /// Stores an item that waits for a person, with its approval. An item that was in memory
    /// becomes a stored one.
    pub(super) async fn park(
        &self,
        instance: &Instance,
        item: &mut Item,
        raised: Option<&Raised>,
    ) -> Result<(), StoreError> {
        let percept = item.percept.clone();
        let engine = item.engine;
        let was_stored = item.is_stored();
        let parked = async {
            let mut batch = Batch::default();
            if let Some(step_log) = item.step_log().filter(|_| !was_stored) {
                let written = self.write_inbox_row(
                    self.inbox_row(
                        &instance.address,
                        percept.clone(),
                        engine,
                        Some(step_log.id.clone()),
                    ),
                    &mut batch,
                )?;
                step_log.stored = written.and_then(|mut written| written.step_log()?.stored.take());
            }
            Self::write_rest(item, &mut batch)?;
            if let (Some(raised), Some(step_log)) = (raised, item.step_log()) {
                if let Some(entry) = step_log
                    .stored
                    .as_ref()
                    .and_then(|stored| stored.entry(&percept, &instance.address))
                {
                    entry
                        .waiting(WaitingFor::Person, raised.approval.requested_at)
                        .write(&mut batch)?;
                }
                raised.approval.raise(&mut batch)?;
                step_log.write_step(raised.index, &raised.step, &mut batch)?;
            }
            self.records.commit(batch).await
        };
        let parked = parked.await;
        match item.step_log() {
            Some(step_log) if parked.is_ok() => {
                step_log.unload();
                item.unload();
            }
            Some(step_log) if !was_stored => step_log.stored = None,
            _ => {}
        }
        parked
    }

    /// Turns an item into a dead letter.
    pub(super) async fn make_dead_letter(
        &self,
        instance: &Instance,
        item: &mut Item,
        why: &str,
    ) -> Result<(), StoreError> {
        let agent = self.agent_of(instance);
        let percept = item.percept.clone();
        let attempts = item.failures;
        let step_log = item
            .extra
            .get_or_insert_default()
            .step_log
            .get_or_insert_with(|| Box::new(StepLog::new(&self.records)));
        if let Some(conversational) = &agent.definition.conversational
            && conversational
                .give_up(&instance.address, &step_log.id, &percept, why)
                .await?
        {
            let Some(stored) = &step_log.stored else {
                return Ok(());
            };
            let mut batch = Batch::default();
            stored.acknowledge(&step_log.id, Err(why), &mut batch)?;
            return self.records.commit(batch).await;
        }
        tracing::error!(agent = %instance.address, topic = percept.topic(), id = step_log.id, "dead letter: {}", redacted_text(why));
        let now = self.records.clock().now();
        let mut dead_letter = DeadLetter::new(
            step_log.id.clone(),
            instance.address.clone(),
            percept,
            why.into(),
            now,
        );
        dead_letter.attempts = attempts;
        dead_letter.arrival = step_log
            .stored
            .as_ref()
            .and_then(|stored| stored.arrival.clone());
        let mut batch = Batch::default();
        if self
            .contain("storing a payload", || dead_letter.keep(&mut batch))
            .is_none_or(|kept| kept.is_err())
        {
            dead_letter
                .error
                .push_str(" (its payload could not be stored)");
            dead_letter.percept = dead_letter.percept.without_payload();
            dead_letter.keep(&mut batch)?;
        }
        step_log.write_unsaved(&mut batch)?;
        if let Some(stored) = &step_log.stored {
            stored.acknowledge(&step_log.id, Err(why), &mut batch)?;
        } else {
            let mut dead = agent.dead.lock();
            dead.push_back((dead_letter.id.clone(), dead_letter.entry()));
            if dead.len() > MOST_UNSTORED_DEAD
                && let Some((oldest, entry)) = dead.pop_front()
            {
                DeadLetter::discard(&oldest, &mut batch);
                entry.remove(&mut batch);
            }
        }
        self.records.commit(batch).await
    }
}
