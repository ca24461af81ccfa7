//! Which worker delivers for a consumer. A consumer's row is its lease, and it exists while it has
//! one, held or not.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, sleep_until};

use crate::clock::{is_ahead, later};
use crate::record::Records;
use crate::store::{Batch, StoreError, Table, decode, encode};

pub(super) const CONSUMERS: Table = Table("consumers");

/// How long after its last renewal a worker is taken for dead.
const TERM: Duration = Duration::from_secs(30);
const RENEWAL: Duration = Duration::from_secs(10);
const AFTER_FAILURE: Duration = Duration::from_secs(1);

#[derive(Default, Serialize, Deserialize)]
pub(super) struct ConsumerLease {
    /// The worker of a cluster. A lone host has no such id, and so goes on with its own lease at
    /// once after a crash.
    holder: Option<String>,
    until: Timestamp,
}

impl ConsumerLease {
    pub(super) fn is_anothers(&self, records: &Records) -> bool {
        let now = records.clock().now();
        // An end that is further off than a term was read from a clock that has been set back.
        let is_current = now < self.until && !is_ahead(self.until, later(now, TERM));
        is_current && self.holder != records.0.worker
    }

    /// Takes or renews the lease unless another worker has it, and says until when it holds.
    pub(super) async fn take(records: &Records, name: &str) -> Result<Option<Instant>, StoreError> {
        // Counted from before the write, so that this worker stops before another may begin.
        let deadline = Instant::now() + TERM;
        let lease = Self {
            holder: records.0.worker.clone(),
            until: records.clock().after(TERM),
        };
        Ok(lease.write(records, name).await?.then_some(deadline))
    }

    /// Renews the lease again and again, and resolves once it is lost or has run out.
    pub(super) async fn keep(records: &Records, name: &str, mut deadline: Instant) {
        let mut pause = RENEWAL;
        loop {
            let renewal = async {
                sleep(pause).await;
                Self::take(records, name).await
            };
            let renewed = tokio::select! {
                biased;
                () = sleep_until(deadline) => return,
                renewed = renewal => renewed,
            };
            match renewed {
                Ok(Some(later)) => {
                    deadline = later;
                    pause = RENEWAL;
                }
                Ok(None) => return,
                // The commit has reported its failure to the status.
                Err(_) => pause = AFTER_FAILURE,
            }
        }
    }

    /// Lets another worker take over at once.
    pub(super) async fn release(records: &Records, name: &str) -> Result<(), StoreError> {
        Self::default().write(records, name).await?;
        Ok(())
    }

    /// Of two workers that read the same row, only one can write, since each expects that row.
    async fn write(&self, records: &Records, name: &str) -> Result<bool, StoreError> {
        let row = records.store().get(CONSUMERS, name).await?;
        if let Some(row) = &row
            && decode::<Self>(row)?.is_anothers(records)
        {
            return Ok(false);
        }
        let mut batch = Batch::default();
        batch.expect(CONSUMERS, name, row);
        batch.put(CONSUMERS, name, encode(self)?);
        records.commit_unless_gone(batch).await
    }
}
