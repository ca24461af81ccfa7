//! A part of a store that looks like a whole one. The behaviour suite asks for hundreds, and a
//! server takes seconds to start.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use conatus_core::BoxFuture;
use conatus_core::event::Event;
use conatus_core::store::{Batch, Scan, Store, StoreError, Table, Write};
use conatus_restate::Restate;

/// Puts its mark ahead of every key and conversation id.
pub(crate) struct Corner(&'static Restate, String);

impl Corner {
    pub(crate) fn of(store: &'static Restate) -> Self {
        static CORNERS: AtomicU32 = AtomicU32::new(0);
        Self(store, format!("{:06}.", CORNERS.fetch_add(1, Relaxed)))
    }

    fn mark(&self, key: &str) -> String {
        format!("{}{key}", self.1)
    }
}

impl Store for Corner {
    fn commit(&self, mut batch: Batch) -> BoxFuture<'static, Result<(), StoreError>> {
        for write in &mut batch.writes {
            match write {
                Write::Append(event) => event.conversation = self.mark(&event.conversation).into(),
                Write::Forget {
                    conversation: key, ..
                }
                | Write::DeletePrefix { prefix: key, .. }
                | Write::Put { key, .. }
                | Write::Delete { key, .. }
                | Write::Expect { key, .. } => *key = self.mark(key),
            }
        }
        self.0.commit(batch)
    }

    fn get<'a>(
        &'a self,
        table: Table,
        key: &'a str,
    ) -> BoxFuture<'a, Result<Option<String>, StoreError>> {
        Box::pin(async move { self.0.get(table, &self.mark(key)).await })
    }

    fn scan<'a>(
        &'a self,
        table: Table,
        scan: Scan<'a>,
    ) -> BoxFuture<'a, Result<Vec<(String, String)>, StoreError>> {
        Box::pin(async move {
            let prefix = self.mark(scan.prefix);
            let after = scan.after.map(|after| self.mark(after));
            let rows = self
                .0
                .scan(
                    table,
                    Scan {
                        prefix: &prefix,
                        after: after.as_deref(),
                        ..scan
                    },
                )
                .await?;
            Ok(rows
                .into_iter()
                .map(|(key, value)| (key[self.1.len()..].into(), value))
                .collect())
        })
    }

    fn events<'a>(
        &'a self,
        id: &'a str,
        after: u64,
        limit: usize,
    ) -> BoxFuture<'a, Result<Vec<Event>, StoreError>> {
        Box::pin(async move {
            let mut events = self.0.events(&self.mark(id), after, limit).await?;
            for event in events.iter_mut() {
                event.conversation = id.into();
            }
            Ok(events)
        })
    }
}
