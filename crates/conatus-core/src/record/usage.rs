//! Token use by agent and day, which daily budgets are checked against.
//!
//! The counts are kept in memory and written whole, in the commit of the reply that changed them. One lock covers
//! both the sum and the call to commit, so concurrent turns never write an older count over a newer one.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::civil::Date;
use jiff::tz::Offset;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Page, Records};
use crate::BoxFuture;
use crate::model::Usage;
use crate::store::{Batch, Scan, StoreError, Table, encode};

const USAGE: Table = Table("usage");

pub(super) type Ledger = Mutex<BTreeMap<(Date, Arc<str>), DailyUsage>>;

/// The tokens that one agent took on one day.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DailyUsage {
    /// The day, in UTC.
    pub day: Date,
    /// The agent's name.
    pub agent: String,
    /// Its own requests. Summed over the agents, this counts each token once.
    pub own: Usage,
    /// What other agents took on its behalf, which its budget covers too.
    pub delegated: Usage,
}

/// Tokens to add to one agent's day.
pub(crate) struct Charge {
    pub(crate) day: Date,
    pub(crate) agent: Arc<str>,
    pub(crate) usage: Usage,
    pub(crate) own: bool,
}

impl Records {
    /// Token use by agent and day, the latest day first.
    pub async fn usage(&self, after: Option<&str>, limit: usize) -> Result<Page<DailyUsage>, StoreError> {
        let rows = self.page(USAGE, Scan { reverse: true, ..Scan::page(after, limit) }).await?;
        Ok(Page { items: rows.items.into_iter().map(|(_, usage)| usage).collect(), next: rows.next })
    }

    pub(crate) fn today(&self) -> Date {
        Offset::UTC.to_datetime(self.clock().now()).date()
    }

    /// The tokens that count against an agent's budget on `day`. A day is charged only after it was asked for here.
    pub(crate) async fn spent(&self, agent: &Arc<str>, day: Date) -> Result<u64, StoreError> {
        let total = |usage: &DailyUsage| usage.own.total().saturating_add(usage.delegated.total());
        if let Some(usage) = self.0.ledger.lock().get(&(day, agent.clone())) {
            return Ok(total(usage));
        }
        let (own, delegated) = Default::default();
        let stored = self.row(USAGE, &key(day, agent)).await?;
        let usage = stored.unwrap_or_else(|| DailyUsage { day, agent: agent.to_string(), own, delegated });
        let mut ledger = self.0.ledger.lock();
        ledger.retain(|(other, _), _| *other >= day.yesterday().unwrap_or(day));
        Ok(total(ledger.entry((day, agent.clone())).or_insert(usage)))
    }

    /// Commits `batch` together with the rows that `charges` change.
    pub(super) fn commit_charging(
        &self,
        mut batch: Batch,
        charges: Vec<Charge>,
    ) -> Result<BoxFuture<'static, Result<(), StoreError>>, StoreError> {
        if charges.is_empty() {
            return Ok(self.commit(batch));
        }
        let mut ledger = self.0.ledger.lock();
        for Charge { day, agent, usage, own } in charges {
            let Some(row) = ledger.get_mut(&(day, agent)) else { continue };
            *(if own { &mut row.own } else { &mut row.delegated }) += usage;
            if !self.0.scratch {
                batch.put(USAGE, key(day, &row.agent), encode(row)?);
            }
        }
        Ok(self.commit(batch))
    }
}

fn key(day: Date, agent: &str) -> String {
    format!("{day}/{agent}")
}
