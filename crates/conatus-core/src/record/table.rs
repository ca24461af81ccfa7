//! Tables of a program's own, whose rows have a type.

use std::marker::PhantomData;

use serde::de::DeserializeOwned;

use super::{Page, Records};
use crate::store::{Scan, StoreError, Table};

/// The runtime's own tables. A row of another shape in one of them would stop the host.
const RESERVED: &[&str] = &[
    "account_closed",
    "account_open",
    "agenda",
    "answers",
    "approval_outcomes",
    "approval_watches",
    "approvals",
    "asks",
    "belongings",
    "checkpoints",
    "claims",
    "consumers",
    "conversations",
    "conversations_by_age",
    "dead_letters",
    "idempotency_keys",
    "inbox",
    "knowledge",
    "meta",
    "model_waits",
    "outbox",
    "pending_approvals",
    "percepts",
    "probes",
    "resolved_alerts",
    "running_conversations",
    "runs",
    "scheduled",
    "seen",
    "set_aside",
    "steps",
    "stray_mailboxes",
    "ties",
    "timers",
    "tool_counts",
    "usage",
    "waiting_ticks",
];

/// A table whose rows are `T`s, stored as JSON under text keys.
///
/// Read it through [`Records`], and change it in a [`Transaction`](crate::Transaction). It exists
/// once something is put in it.
pub struct TypedTable<T> {
    name: &'static str,
    row: PhantomData<fn(T) -> T>,
}

impl<T> TypedTable<T> {
    /// The table of this name: 1 to 64 lowercase letters and `_`. Any use of another name, or of
    /// one of the runtime's own tables, is an error.
    pub const fn new(name: &'static str) -> Self {
        Self {
            name,
            row: PhantomData,
        }
    }

    pub(super) fn untyped(self) -> Result<Table, StoreError> {
        let name = self.name;
        let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte == b'_';
        if !(1..=64).contains(&name.len()) || !name.bytes().all(is_plain) {
            return Err(StoreError::Invalid(format!(
                "the table name {name:?} is not 1 to 64 lowercase letters and `_`"
            )));
        }
        if RESERVED.contains(&name) {
            return Err(StoreError::Invalid(format!(
                "the table `{name}` is the runtime's own: choose another name"
            )));
        }
        Ok(Table(name))
    }
}

// Deriving these would demand them of `T`.
impl<T> Clone for TypedTable<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for TypedTable<T> {}

impl<T> std::fmt::Debug for TypedTable<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("TypedTable").field(&self.name).finish()
    }
}

impl Records {
    /// One row of a table of your own.
    pub async fn get<T: DeserializeOwned>(
        &self,
        table: TypedTable<T>,
        key: &str,
    ) -> Result<Option<T>, StoreError> {
        self.row(table.untyped()?, key).await
    }

    /// One page of a table of your own, as (key, row) in the byte order of the keys. A page holds
    /// at most 1,000 rows.
    pub async fn list<T: DeserializeOwned>(
        &self,
        table: TypedTable<T>,
        scan: Scan<'_>,
    ) -> Result<Page<(String, T)>, StoreError> {
        self.page(table.untyped()?, scan).await
    }
}
