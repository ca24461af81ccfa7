//! The data folder. Anyone may read it; a change needs its lock, or goes through the host that has
//! the lock.

mod account;
mod api;
mod counts;
mod database;
mod demo;
mod dry;
mod host;
mod location;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use conatus::postgres::Postgres;
use conatus::sqlite::{OpenError, SqliteStore};
use conatus::store::{MemoryStore, StoreError};
use conatus::{Approval, HostBuilder, Page, Records};

pub(crate) use self::api::Api;
pub(crate) use self::counts::Counts;
use self::database::Database;
pub(crate) use self::host::given_token;
pub(crate) use self::location::Location;
use crate::args::Place;
use crate::failure::{Failure, Result};
use crate::project;

/// How long a command waits for others, each of which has the folder for one turn.
const PATIENCE: Duration = Duration::from_mins(10);

/// How often another process's writes are looked for.
pub(crate) const POLL: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(crate) struct Data {
    folder: PathBuf,
    database: Option<Database>,
    kind: Kind,
}

/// Whose work the data holds. The kinds are never mixed.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Real,
    Dry,
    Demo,
}

/// The way to change the data.
pub(crate) enum Access {
    Own(Owned),
    Host(Api),
}

/// The store, which is free again as soon as this is dropped.
pub(crate) enum Owned {
    Folder(SqliteStore),
    /// Workers and other commands write it too.
    Database(Postgres),
}

impl Owned {
    /// Takes over a store, and brings what an earlier release left in it up to today's format.
    async fn upgraded(store: SqliteStore, is_dry: bool) -> Result<Self> {
        let owned = Self::Folder(store);
        if is_dry {
            owned.records().reserve_for_dry_runs().await?;
        }
        owned.records().upgrade().await?;
        Ok(owned)
    }

    pub(crate) fn records(&self) -> Records {
        match self {
            Self::Folder(store) => Records::new(store.clone()),
            Self::Database(postgres) => Records::of_cluster(postgres.clone()),
        }
    }

    /// Has `host` keep its records here.
    pub(crate) fn give_to(&self, host: &mut HostBuilder) {
        match self {
            Self::Folder(store) => host.store(store.clone()),
            Self::Database(postgres) => host.cluster(postgres.clone()),
        };
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        if let Self::Folder(store) = self {
            store.close();
        }
    }
}

impl Data {
    /// The folder `chosen`, or else the one beside the project's file.
    pub(crate) fn of(project: &Path, chosen: Option<&Path>) -> Result<Self> {
        Self::with_url(project, chosen, None)
    }

    /// Like [`of`](Self::of), with a database in place of the one in the environment.
    pub(crate) fn with_url(
        project: &Path,
        chosen: Option<&Path>,
        url: Option<String>,
    ) -> Result<Self> {
        if let Some(dry) = chosen.and_then(Self::marked_dry) {
            return Ok(dry);
        }
        let url = url.map_or_else(
            || database::url_in_environment(project),
            |url| Ok(Some(url)),
        )?;
        let folder: PathBuf = match (chosen, project::locate(project)) {
            (Some(folder), _) => folder.into(),
            (None, Ok(file)) => file.with_file_name(".conatus"),
            // A database can be read from anywhere.
            (None, Err(_)) if url.is_some() => project.join(".conatus"),
            (None, Err(failure)) => return Err(failure),
        };
        if let Some(demo) = Self::of_demo(project, &folder, url.is_some()) {
            return Ok(demo);
        }
        Ok(Self {
            database: Database::of(url, &folder)?,
            folder,
            kind: Kind::Real,
        })
    }

    pub(crate) fn at(place: &Place) -> Result<Self> {
        if place.data.is_none()
            && project::locate(&place.project).is_err()
            && database::url_in_environment(&place.project)?.is_none()
        {
            let looked = place.project.display();
            return Err(Failure::usage(format!(
                "there is no conatus.toml at {looked}: name a project with --project, or its data with --data"
            )));
        }
        Self::of(&place.project, place.data.as_deref())
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    /// The records, to read. A folder that has none yet reads as empty, and a worker's as its
    /// cluster.
    pub(crate) fn read(&self) -> Result<Records> {
        if let Some(postgres) = self.database()? {
            return Ok(Records::of_cluster(postgres.clone()));
        }
        if let Some(cluster) = self.cluster()? {
            return Ok(Records::of_cluster(cluster));
        }
        match SqliteStore::open_read_only(&self.folder) {
            Ok(store) => Ok(Records::new(store)),
            Err(OpenError::Missing(_)) => Ok(Records::new(MemoryStore::default())),
            Err(error) => Err(error.into()),
        }
    }

    /// Takes the folder or finds its host, waiting while another command has it.
    pub(crate) async fn access(&self) -> Result<Access> {
        if let Some(postgres) = self.database()? {
            return Ok(match self.host()? {
                Some(api) => Access::Host(api.signed_in().await),
                None => {
                    let owned = Owned::Database(postgres.clone());
                    owned.records().upgrade().await?;
                    Access::Own(owned)
                }
            });
        }
        if self.cluster()?.is_some() {
            let api = self.host()?.ok_or_else(|| self.needs_worker())?;
            return Ok(Access::Host(api.signed_in().await));
        }
        let began = Instant::now();
        let mut has_told = false;
        loop {
            let in_use = match SqliteStore::open(&self.folder) {
                Ok(store) => return Owned::upgraded(store, self.is_dry()).await.map(Access::Own),
                Err(error @ OpenError::InUse(_)) => error,
                Err(error) => return Err(error.into()),
            };
            if let Some(api) = self.host()? {
                return Ok(Access::Host(api.signed_in().await));
            }
            if began.elapsed() > PATIENCE {
                return Err(Failure::failed(format!(
                    "after 10 minutes of waiting, {in_use}"
                )));
            }
            if began.elapsed() > Duration::from_secs(1) && !std::mem::replace(&mut has_told, true) {
                tracing::warn!(
                    "Waiting for another command to finish with {}. If a Rust program of yours has \
                     that folder, use the program's dashboard or API.",
                    self.folder.display()
                );
            }
            tokio::time::sleep(POLL / 4).await;
        }
    }
}

/// The first `most` items of a list that comes in pages.
pub(crate) async fn collect<T, Fut>(
    most: usize,
    page: impl Fn(Option<String>) -> Fut,
) -> Result<Vec<T>>
where
    Fut: Future<Output = std::result::Result<Page<T>, StoreError>>,
{
    let mut all = Vec::new();
    let mut after = None;
    loop {
        let Page { items, next } = page(after).await?;
        all.extend(items);
        if next.is_none() || all.len() >= most {
            all.truncate(most);
            return Ok(all);
        }
        after = next;
    }
}

pub(crate) async fn pending_approvals(records: &Records) -> Result<Vec<Approval>> {
    collect(usize::MAX, |after| async move {
        records
            .pending_approvals(after.as_deref(), usize::MAX)
            .await
    })
    .await
}
