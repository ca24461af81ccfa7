//! Ties: the rows of a program's own tables that are erased with a conversation.
//!
//! They are stored, so that any process can erase, whether or not it has the program's code.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::try_join_all;
use parking_lot::Mutex;

use super::{Records, belongings};
use crate::store::{Batch, StoreError, Table, Write, decode, encode};

/// The id of a conversation, by the `TABLE/KEY` of a row.
pub(super) const TIES: Table = Table("ties");

fn tie_key(table: Table, key: &str) -> String {
    format!("{}/{key}", table.0)
}

pub(super) fn tie(
    table: Table,
    key: &str,
    conversation: &str,
    batch: &mut Batch,
) -> Result<(), StoreError> {
    batch.put(TIES, tie_key(table, key), encode(&conversation)?);
    Ok(())
}

impl Records {
    /// Has a transaction's batch list the ties that it makes, and unlist those that it ends.
    pub(super) async fn list_ties(&self, batch: &mut Batch) -> Result<(), StoreError> {
        let mut owners = BTreeMap::new();
        for write in &batch.writes {
            match write {
                Write::Put { table, key, value } if *table == TIES => {
                    owners.insert(key.clone(), Some(decode::<String>(value)?));
                }
                Write::Delete { table, key } if *table == TIES => {
                    owners.insert(key.clone(), None);
                }
                _ => {}
            }
        }
        let before = try_join_all(owners.keys().map(|tie| self.row::<String>(TIES, tie))).await?;
        for ((tie, owner), before) in owners.into_iter().zip(before) {
            if let Some(before) = before {
                belongings::unlist(&before, TIES, &tie, batch);
            }
            if let Some(owner) = owner {
                belongings::list(&owner, TIES, &tie, batch);
            }
        }
        Ok(())
    }
}

/// Adds to `batch` the removal of a row, and of its tie if it has one.
pub(super) fn delete_row(table: Table, key: &str, batch: &mut Batch) {
    batch.delete(table, key).delete(TIES, tie_key(table, key));
}

/// The same, by the key of the tie.
pub(super) fn delete_tied(tie: &str, batch: &mut Batch) {
    if let Some((name, key)) = tie.split_once('/') {
        delete_row(table_named(name), key, batch);
    }
}

/// A table's name lasts as long as the process, so each of the few is kept once.
fn table_named(name: &str) -> Table {
    static NAMES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let mut names = NAMES.lock();
    let known = names.get(name).copied();
    let name = known.unwrap_or_else(|| String::from(name).leak());
    names.insert(name);
    Table(name)
}
