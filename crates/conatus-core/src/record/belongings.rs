//! The rows that belong to each conversation, so that erasing one reads nothing of the others.
//!
//! A row is listed in the batch that writes it, and unlisted in the batch that removes it. The row
//! itself has the last word on whose it is.

use serde::Deserialize;

use super::approval::APPROVALS;
use super::conversation::CONVERSATIONS;
use super::ties::TIES;
use super::upgrade::META;
use super::{MAX_PAGE, Records, check_id};
use crate::store::{Batch, Scan, StoreError, Table, decode};

/// Its keys are `CONVERSATION/TABLE/KEY`, for specialists, approvals and ties.
const BELONGINGS: Table = Table("belongings");
/// Says that the list also has what was stored before it existed.
const COMPLETE: &str = "belongings_listed";

fn prefix(conversation: &str, table: Table) -> String {
    format!("{conversation}/{}/", table.0)
}

pub(super) fn list(conversation: &str, table: Table, key: &str, batch: &mut Batch) {
    // A row can be tied to any text, but only a conversation can be erased.
    if check_id(conversation).is_ok() {
        batch.put(BELONGINGS, prefix(conversation, table) + key, "null");
    }
}

pub(super) fn unlist(conversation: &str, table: Table, key: &str, batch: &mut Batch) {
    if check_id(conversation).is_ok() {
        batch.delete(BELONGINGS, prefix(conversation, table) + key);
    }
}

pub(super) fn unlist_all(conversation: &str, table: Table, batch: &mut Batch) {
    batch.delete_prefix(BELONGINGS, prefix(conversation, table));
}

/// The conversation that a row of one of the three tables belongs to.
fn owner(table: Table, row: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Owners {
        parent: Option<String>,
        conversation: Option<String>,
    }
    match table {
        TIES => decode(row).ok(),
        APPROVALS => decode::<Owners>(row).ok()?.conversation,
        _ => decode::<Owners>(row).ok()?.parent,
    }
}

impl Records {
    /// A conversation's rows in one table, as (key, value). `batch` takes them off the list.
    pub(super) async fn take_belongings(
        &self,
        conversation: &str,
        table: Table,
        batch: &mut Batch,
    ) -> Result<Vec<(String, String)>, StoreError> {
        let prefix = prefix(conversation, table);
        let mut rows = Vec::new();
        for (listed, _) in self.store().scan(BELONGINGS, Scan::prefix(&prefix)).await? {
            let key = listed.strip_prefix(&prefix).unwrap_or_default();
            if let Some(row) = self.store().get(table, key).await?
                && owner(table, &row).as_deref() == Some(conversation)
            {
                rows.push((key.into(), row));
            }
            batch.delete(BELONGINGS, listed);
        }
        Ok(rows)
    }

    /// Completes the list of a store that has no conversation yet, which takes no time. That of an
    /// earlier release is left to its first erasure, so that no start waits for it.
    pub(super) async fn begin_belongings(&self, done: &mut Batch) -> Result<(), StoreError> {
        let first = self.store().scan(CONVERSATIONS, Scan::page(None, 1));
        if first.await?.is_empty() {
            self.complete_belongings(done).await?;
        }
        Ok(())
    }

    /// Lists what was stored before there was a list. Once `done` is committed, this does nothing.
    pub(super) async fn complete_belongings(&self, done: &mut Batch) -> Result<(), StoreError> {
        if self.store().get(META, COMPLETE).await?.is_some() {
            return Ok(());
        }
        for table in [CONVERSATIONS, APPROVALS, TIES] {
            self.list_table(table).await?;
        }
        done.put(META, COMPLETE, "null");
        Ok(())
    }

    async fn list_table(&self, table: Table) -> Result<(), StoreError> {
        let mut after = None;
        loop {
            let scan = Scan::page(after.as_deref(), MAX_PAGE);
            let mut rows = self.store().scan(table, scan).await?;
            let mut batch = Batch::default();
            for (key, row) in &rows {
                if let Some(conversation) = owner(table, row) {
                    list(&conversation, table, key, &mut batch);
                }
            }
            if !batch.is_empty() {
                self.commit(batch).await?;
            }
            let Some((last, _)) = rows.pop() else {
                return Ok(());
            };
            after = Some(last);
        }
    }
}
