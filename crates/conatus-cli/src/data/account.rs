//! Reading the account of a folder, whichever release wrote it.

use conatus::Records;
use conatus::sqlite::{OpenError, SqliteStore};

use super::{Data, Owned};
use crate::failure::{Failure, Result};

impl Data {
    /// Gives `read` records whose account covers all that is stored.
    ///
    /// A folder of an earlier format has no account yet. A copy is upgraded in its place, since a
    /// mere look must not shut the earlier release out, whose host may even be running.
    pub(crate) async fn with_account<T>(
        &self,
        read: impl AsyncFnOnce(&Records) -> Result<T>,
    ) -> Result<T> {
        let records = self.read()?;
        // No release kept records in PostgreSQL without an account.
        if self.database()?.is_some() || records.is_upgraded().await? {
            return read(&records).await;
        }
        if self.cluster()?.is_some() {
            return Err(Failure::failed(
                "the cluster has no account yet: start a worker of this release on it",
            ));
        }
        let original = match SqliteStore::open_read_only(&self.folder) {
            Err(OpenError::Missing(_)) => return read(&records).await,
            opened => opened?,
        };
        let scratch = tempfile::tempdir()?;
        let folder = scratch.path().join("data");
        original.backup(&folder).await?;
        let copy = Owned::upgraded(SqliteStore::open(&folder)?, self.is_dry()).await?;
        read(&copy.records()).await
    }
}
