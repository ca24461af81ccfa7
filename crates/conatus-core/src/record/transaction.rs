//! Changing rows and sending percepts as one atomic step.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::inbox::encode_bounded;
use super::{Records, TIMERS, TimerRow, TypedTable};
use crate::store::{Batch, StoreError, Table, Write, decode};
use crate::{Address, Percept, Result};

/// The longest key of a row, and the longest id of a send, in bytes.
const LONGEST_KEY: usize = 4096;

/// Reads, writes and sends that take effect together or not at all, also through a crash.
///
/// It is given to the closure of [`Records::transact`] or
/// [`Context::transact`](crate::Context::transact). If another writer changes a row that it has
/// [read](Self::get), nothing takes effect and the closure runs again. So the closure must do
/// nothing else that cannot be repeated.
///
/// ```
/// use conatus_core::{Records, TypedTable, store::MemoryStore};
///
/// const VISITS: TypedTable<u32> = TypedTable::new("visits");
///
/// # #[tokio::main] async fn main() -> conatus_core::Result {
/// let records = Records::new(MemoryStore::new());
/// records.transact(|tx| async move {
///     let before = tx.get(VISITS, "lobby").await?.unwrap_or(0);
///     tx.put(VISITS, "lobby", &(before + 1))?;
///     Ok(())
/// }).await?;
/// assert_eq!(records.get(VISITS, "lobby").await?, Some(1));
/// # Ok(()) }
/// ```
pub struct Transaction {
    records: Records,
    /// Shared with whoever commits it, who takes it out. The closure owns its `Transaction`
    /// rather than borrowing one, so that its future needs no lifetime.
    changes: Arc<Mutex<Option<Changes>>>,
}

#[derive(Default)]
struct Changes {
    batch: Batch,
    /// Each row that has been read or written, as the transaction sees it now.
    rows: HashMap<(Table, String), Option<String>>,
    /// How many of the batch's entries are the conditions of reads.
    reads: usize,
}

impl Transaction {
    /// The records, for their clock, new ids and lists. What is read through them is not checked
    /// for changes, and lacks this transaction's writes.
    pub fn records(&self) -> &Records {
        &self.records
    }

    /// One row, with this transaction's own writes.
    pub async fn get<T: DeserializeOwned>(
        &self,
        table: TypedTable<T>,
        key: &str,
    ) -> Result<Option<T>, StoreError> {
        self.get_row(table.untyped()?, key).await
    }

    pub(super) async fn get_row<T: DeserializeOwned>(
        &self,
        table: Table,
        key: &str,
    ) -> Result<Option<T>, StoreError> {
        let place = (table, key.to_owned());
        if !self.changes()?.rows.contains_key(&place) {
            let stored = self.records.store().get(place.0, key).await?;
            let mut changes = self.changes()?;
            changes.batch.expect(place.0, key, stored.clone());
            changes.reads += 1;
            changes.rows.entry(place.clone()).or_insert(stored);
        }
        let row = self.changes()?.rows.get(&place).cloned().flatten();
        row.as_deref().map(decode).transpose()
    }

    /// Inserts or replaces a row. A key has at most 4,096 bytes, and a row at most 16 MiB of JSON.
    pub fn put<T: Serialize>(
        &self,
        table: TypedTable<T>,
        key: &str,
        row: &T,
    ) -> Result<(), StoreError> {
        self.put_row(table.untyped()?, key, encode_bounded(row)?)
    }

    pub(super) fn put_row(&self, table: Table, key: &str, row: String) -> Result<(), StoreError> {
        check_length("key", key)?;
        let mut changes = self.changes()?;
        changes.batch.put(table, key, &row);
        changes.rows.insert((table, key.into()), Some(row));
        Ok(())
    }

    /// Has a row removed when this conversation is [erased](Records::erase). The tie lasts until the
    /// row is deleted or tied to another.
    pub fn tie<T>(
        &self,
        table: TypedTable<T>,
        key: &str,
        conversation: &str,
    ) -> Result<(), StoreError> {
        let table = table.untyped()?;
        check_length("key", key)?;
        super::ties::tie(table, key, conversation, &mut self.changes()?.batch)
    }

    /// Removes a row, if it is there.
    pub fn delete<T>(&self, table: TypedTable<T>, key: &str) -> Result<(), StoreError> {
        self.delete_row(table.untyped()?, key)
    }

    pub(super) fn delete_row(&self, table: Table, key: &str) -> Result<(), StoreError> {
        let mut changes = self.changes()?;
        super::ties::delete_row(table, key, &mut changes.batch);
        changes.rows.insert((table, key.into()), None);
        Ok(())
    }

    /// Stores a percept for exactly this instance, whatever the percept's own key. Sends to one
    /// instance arrive in order. If the host has no such agent, the percept becomes a dead letter.
    pub fn send(&self, to: Address, percept: Percept) -> Result<(), StoreError> {
        self.send_at(Timestamp::UNIX_EPOCH, &self.records.new_id(), to, percept)
    }

    /// Like [`send`](Self::send), and the percept arrives at `due`, or as soon after it as a host
    /// runs.
    ///
    /// `due` and `id` together name the send in the whole store, so give each send an id of its
    /// own, as from [`Records::new_id`]. Of two sends with both the same, only one is sure to
    /// arrive: the later, unless the earlier has fallen due.
    pub fn send_at(
        &self,
        due: Timestamp,
        id: &str,
        to: Address,
        percept: Percept,
    ) -> Result<(), StoreError> {
        self.set_timer(id, &TimerRow::sending_bounded(due, to, percept)?)
    }

    pub(super) fn set_timer(&self, id: &str, timer: &TimerRow) -> Result<(), StoreError> {
        check_length("send's id", id)?;
        if let Some(Err(problem)) = timer.percept.as_ref().map(Percept::check) {
            return Err(StoreError::Invalid(problem.into()));
        }
        timer.set(id, &mut self.changes()?.batch)
    }

    /// Takes back what [`send_at`](Self::send_at) stored with this `due` and `id`. A percept that
    /// has fallen due may still arrive.
    pub fn cancel_send(&self, due: Timestamp, id: &str) -> Result<(), StoreError> {
        self.changes()?.batch.delete(TIMERS, TimerRow::key(due, id));
        Ok(())
    }

    fn changes(&self) -> Result<MappedMutexGuard<'_, Changes>, StoreError> {
        MutexGuard::try_map(self.changes.lock(), Option::as_mut)
            .map_err(|_| StoreError::Invalid("the transaction has ended".into()))
    }
}

impl std::fmt::Debug for Transaction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Transaction").finish_non_exhaustive()
    }
}

fn check_length(what: &str, text: &str) -> Result<(), StoreError> {
    if text.len() > LONGEST_KEY {
        return Err(StoreError::Invalid(format!(
            "a {what} is at most 4,096 bytes"
        )));
    }
    Ok(())
}

impl Records {
    /// Runs `change` and commits its [`Transaction`], again and again until no other writer gets
    /// in between. If `change` fails, nothing takes effect.
    ///
    /// In a handler, use [`Context::transact`](crate::Context::transact), which does not repeat
    /// the change when the handler runs again.
    pub async fn transact<T, F>(&self, change: impl Fn(Transaction) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        loop {
            let (value, batch) = self.draft(&change).await?;
            if batch.is_empty() || self.commit_unless_gone(batch).await? {
                return Ok(value);
            }
        }
    }

    /// Runs `change`, and gives its result with the batch that is left to commit.
    pub(crate) async fn draft<T, F>(&self, change: impl Fn(Transaction) -> F) -> Result<(T, Batch)>
    where
        F: Future<Output = Result<T>>,
    {
        loop {
            let shared = Arc::new(Mutex::new(Some(Changes::default())));
            let result = change(Transaction {
                records: self.clone(),
                changes: shared.clone(),
            })
            .await;
            let Changes {
                mut batch, reads, ..
            } = shared.lock().take().unwrap_or_default();
            // One read alone was true when it was made, so it needs no check.
            let error = match result {
                Ok(value) if reads == 1 && batch.writes.len() == 1 => {
                    return Ok((value, Batch::default()));
                }
                Ok(value) => {
                    self.list_ties(&mut batch).await?;
                    return Ok((value, batch));
                }
                Err(error) if reads <= 1 => return Err(error),
                Err(error) => error,
            };
            // Its reads may be from either side of another commit, and the error about a state that
            // never was. So the error stands only if they still hold.
            batch.wakes.clear();
            batch
                .writes
                .retain(|write| matches!(write, Write::Expect { .. }));
            if self.commit_unless_gone(batch).await? {
                return Err(error);
            }
        }
    }
}
