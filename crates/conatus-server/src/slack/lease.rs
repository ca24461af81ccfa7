//! Taking turns with the other workers of a cluster, each of which would otherwise post the same
//! message.

use std::time::Duration;

use conatus_core::store::{Batch, StoreError, Table, decode, encode};
use conatus_core::{Result, Timestamp};
use tokio::time::sleep;

use super::App;

/// Until when a worker has the conversation or approval with this id to itself.
const LEASES: Table = Table("slack_leases");
const TERM: Duration = Duration::from_secs(60);

impl App {
    /// Does `work` on `id` while no other worker does. It is given up if its lease cannot be
    /// renewed.
    pub(super) async fn alone(&self, id: &str, work: impl Future<Output = Result>) -> Result {
        if !self.host.records().is_shared() {
            return work.await;
        }
        let mut lease = loop {
            let row = self.host.records().store().get(LEASES, id).await?;
            if row.as_deref().map(decode::<Timestamp>).transpose()?
                < Some(self.host.records().clock().now())
            {
                match self.lease(id, row).await {
                    Err(StoreError::Conflict) => {}
                    taken => break taken?,
                }
            }
            sleep(Duration::from_secs(1)).await;
        };
        let mut work = std::pin::pin!(work);
        let done = loop {
            match tokio::time::timeout(TERM / 3, &mut work).await {
                Ok(done) => break done,
                Err(_) => lease = self.lease(id, Some(lease)).await?,
            }
        };
        let mut release = Batch::default();
        release.expect(LEASES, id, Some(lease)).delete(LEASES, id);
        done.and(self.commit(release).await.map_err(Into::into))
    }

    async fn lease(&self, id: &str, before: Option<String>) -> Result<String, StoreError> {
        let until = encode(&self.host.records().clock().after(TERM))?;
        let mut batch = Batch::default();
        batch.expect(LEASES, id, before).put(LEASES, id, &until);
        self.commit(batch).await.map(|()| until)
    }
}
