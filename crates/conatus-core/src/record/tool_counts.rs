//! The rows that hold the counts of tools' rate limits and budgets.

use std::sync::Arc;

use jiff::Timestamp;

use super::Records;
use crate::BoxFuture;
use crate::store::{Batch, Table};
use crate::tool::{BoxError, CountChange, CountStore, Prepared};

/// One row for each rate limit and each budget.
const TOOL_COUNTS: Table = Table("tool_counts");

impl Records {
    /// `call`, to be counted here, and with these records for its tool. Without a store, the counts
    /// in memory are all that there is to keep.
    pub(crate) fn counted(&self, call: Prepared) -> Prepared {
        let call = call.with_extension(self.clone());
        if self.is_lasting() {
            call.count_in(Arc::new(self.clone()))
        } else {
            call
        }
    }
}

impl CountStore for Records {
    fn now(&self) -> Timestamp {
        self.clock().now()
    }

    fn read<'a>(&'a self, key: &'a str) -> BoxFuture<'a, Result<Option<String>, BoxError>> {
        Box::pin(async move { Ok(self.store().get(TOOL_COUNTS, key).await?) })
    }

    fn replace(&self, changes: Vec<CountChange>) -> BoxFuture<'_, Result<bool, BoxError>> {
        let mut batch = Batch::default();
        for change in changes {
            batch.expect(TOOL_COUNTS, &change.key, change.before);
            batch.put(TOOL_COUNTS, change.key, change.after);
        }
        Box::pin(async move { Ok(self.commit_unless_gone(batch).await?) })
    }
}
