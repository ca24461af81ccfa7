//! The embedded store of Conatus: one SQLite file in a folder.
//!
//! This crate knows events and rows, and nothing of what they mean.

mod error;
mod file;
mod index;
mod read;
mod sql;
mod workers;
mod write;

use std::future::ready;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use conatus_core::BoxFuture;
use conatus_core::event::Event;
pub use conatus_core::store::OpenError;
use conatus_core::store::{
    Batch, Filter, Folder, Found, Hit, Index, Scan, Store, StoreError, Table,
};
use parking_lot::RwLock;
use rusqlite::Connection;
use tokio::sync::oneshot;

use crate::error::failed;
use crate::workers::{Queue, Workers};

/// With two, a long read such as a backup does not hold up the others.
const READERS: usize = 2;

/// Keeps everything in `conatus.db`, in a folder that it owns. Clones share it, and dropping the
/// last one closes it.
///
/// A batch resolves once it is on the disk. Batches that arrive together share one flush.
///
/// ```
/// use conatus_core::store::{Batch, Store, Table};
/// use conatus_sqlite::SqliteStore;
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// let store = SqliteStore::open(&folder)?;
/// let mut batch = Batch::default();
/// batch.put(Table("notes"), "greeting", r#""hello""#);
/// store.commit(batch).await?;
///
/// let beside = SqliteStore::open_read_only(&folder)?;
/// assert_eq!(beside.get(Table("notes"), "greeting").await?.as_deref(), Some(r#""hello""#));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct SqliteStore(Arc<RwLock<Option<Open>>>);

type Read = Box<dyn FnOnce(&Connection) + Send>;

/// The fields drop in order: the readers end, then the writer, whose connection folds the log into
/// the file as the last one to close, and only then is the folder free.
struct Open {
    readers: Workers<Read>,
    writer: Option<Workers<write::Commit>>,
    _folder: Option<Folder>,
}

impl SqliteStore {
    /// Opens the store in `folder` as its one owner, and creates both if need be.
    ///
    /// Fails with [`OpenError::InUse`] while there is another owner. No refusal changes what is
    /// stored.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self, OpenError> {
        let folder = Folder::own(folder.as_ref())?;
        let path = folder.path().join(file::NAME);
        let connection = file::open_to_write(&folder)?;
        let files = file::held(&folder)?;
        let serve = move |connection: &Connection, queue: &Queue<write::Commit>| {
            write::serve(connection, &files, queue)
        };
        let writer = Workers::start("conatus-write", &path, vec![connection], serve)?;
        Self::with_readers(&path, file::connect, Some(writer), Some(folder))
    }

    /// Opens an existing store to read it or back it up, whether or not it has an owner. Commits
    /// fail.
    pub fn open_read_only(folder: impl AsRef<Path>) -> Result<Self, OpenError> {
        let path = file::find(folder.as_ref())?;
        file::check(&path)?;
        Self::with_readers(&path, file::connect, None, None)
    }

    /// Opens an existing store as the source of a [migration](conatus_core::Migration). Commits
    /// fail, its files keep their bytes, and nothing else can own it meanwhile.
    ///
    /// Fails with [`OpenError::InUse`] while there is another owner.
    pub fn open_frozen(folder: impl AsRef<Path>) -> Result<Self, OpenError> {
        let path = file::find(folder.as_ref())?;
        let folder = Folder::own(folder.as_ref())?;
        file::check_with(&path, file::connect_frozen)?;
        Self::with_readers(&path, file::connect_frozen, None, Some(folder))
    }

    fn with_readers(
        path: &Path,
        connect: file::Connect,
        writer: Option<Workers<write::Commit>>,
        folder: Option<Folder>,
    ) -> Result<Self, OpenError> {
        let connections = (0..READERS)
            .map(|_| connect(path))
            .collect::<Result<_, _>>();
        let connections = connections.map_err(|cause| file::refusal(path, &cause))?;
        let readers = Workers::start(
            "conatus-read",
            path,
            connections,
            |connection, queue: &Queue<Read>| {
                let next = || queue.lock().recv();
                while let Ok(read) = next() {
                    read(connection);
                }
            },
        )?;
        let open = Open {
            readers,
            writer,
            _folder: folder,
        };
        Ok(Self(Arc::new(RwLock::new(Some(open)))))
    }

    /// Copies the store, as it is at one moment, into `folder`, which can then be opened like any
    /// other.
    ///
    /// Commits go on meanwhile. A folder that already holds a store is refused, and a failure
    /// leaves no half copy.
    pub async fn backup(&self, folder: impl Into<PathBuf>) -> Result<(), StoreError> {
        let folder = folder.into();
        self.read(move |connection| {
            file::backup(connection, &folder)
                .map_err(|cause| StoreError::Failed(format!("no backup was made: {cause}")))
        })
        .await
    }

    /// Finishes what was begun and frees the folder, without waiting for the last clone to be
    /// dropped.
    ///
    /// It blocks the thread until then. Later calls to any clone fail.
    pub fn close(&self) {
        // The lock is released first, so other clones fail at once and do not wait for the threads.
        let open = self.0.write().take();
        drop(open);
    }

    /// Runs a search. While the index is behind, an owner has the writer bring it on.
    async fn search<T: Send + 'static>(
        &self,
        search: impl Fn(&Connection) -> rusqlite::Result<Option<T>> + Clone + Send + 'static,
    ) -> Result<Option<T>, StoreError> {
        loop {
            let search = search.clone();
            let found = self.read(move |connection| search(connection).map_err(failed));
            if let Some(found) = found.await? {
                return Ok(Some(found));
            }
            let (reply, answer) = oneshot::channel();
            match self.0.read().as_ref().and_then(|open| open.writer.as_ref()) {
                Some(writer) => writer.send(write::Commit::catching_up(reply)),
                None => return Ok(None),
            }
            answered(answer).await?;
        }
    }

    fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Connection) -> Result<T, StoreError> + Send + 'static,
    ) -> BoxFuture<'static, Result<T, StoreError>> {
        let (reply, answer) = oneshot::channel();
        if let Some(open) = &*self.0.read() {
            open.readers.send(Box::new(move |connection| {
                let _ = reply.send(read(connection));
            }));
        }
        answered(answer)
    }
}

impl Store for SqliteStore {
    fn commit(&self, batch: Batch) -> BoxFuture<'static, Result<(), StoreError>> {
        let (reply, answer) = oneshot::channel();
        let commit = match write::Commit::new(batch, reply) {
            Ok(commit) => commit,
            Err(error) => return Box::pin(ready(Err(error))),
        };
        match &*self.0.read() {
            Some(Open {
                writer: Some(writer),
                ..
            }) => {
                writer.send(commit);
                answered(answer)
            }
            Some(_) => Box::pin(ready(Err(StoreError::Invalid(
                "the store was opened read-only".into(),
            )))),
            None => Box::pin(ready(Err(closed()))),
        }
    }

    fn get<'a>(
        &'a self,
        table: Table,
        key: &'a str,
    ) -> BoxFuture<'a, Result<Option<String>, StoreError>> {
        let key = key.to_owned();
        self.read(move |connection| read::row(connection, table, &key).map_err(failed))
    }

    fn scan<'a>(
        &'a self,
        table: Table,
        scan: Scan<'a>,
    ) -> BoxFuture<'a, Result<Vec<(String, String)>, StoreError>> {
        let keys = read::Keys::of(scan);
        let Scan { limit, reverse, .. } = scan;
        self.read(move |connection| {
            read::rows(connection, table, &keys, limit, reverse).map_err(failed)
        })
    }

    fn events<'a>(
        &'a self,
        conversation: &'a str,
        after: u64,
        limit: usize,
    ) -> BoxFuture<'a, Result<Vec<Event>, StoreError>> {
        let conversation = Arc::from(conversation);
        self.read(move |connection| read::events(connection, &conversation, after, limit))
    }

    fn tables(&self) -> BoxFuture<'_, Result<Vec<String>, StoreError>> {
        self.read(|connection| read::tables(connection).map_err(failed))
    }

    fn logs<'a>(
        &'a self,
        after: Option<&'a str>,
        limit: usize,
    ) -> BoxFuture<'a, Result<Vec<String>, StoreError>> {
        let ids = read::Keys::of(Scan::page(after, limit));
        self.read(move |connection| read::logs(connection, &ids, limit).map_err(failed))
    }

    fn index(&self) -> Option<&dyn Index> {
        Some(self)
    }
}

impl Index for SqliteStore {
    fn list(
        &self,
        table: Table,
        filter: &Filter,
        after: Option<&str>,
        limit: usize,
    ) -> BoxFuture<'_, Result<Option<Found<String>>, StoreError>> {
        let filter = filter.clone();
        let after = after.map(String::from);
        Box::pin(self.search(move |connection| {
            index::list(connection, table, &filter, after.as_deref(), limit)
        }))
    }

    fn rank(
        &self,
        table: Table,
        terms: &[String],
        scopes: &[String],
        limit: usize,
    ) -> BoxFuture<'_, Result<Option<Vec<Hit>>, StoreError>> {
        let terms = terms.to_vec();
        let scopes = scopes.to_vec();
        Box::pin(
            self.search(move |connection| index::rank(connection, table, &terms, &scopes, limit)),
        )
    }
}

impl std::fmt::Debug for SqliteStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SqliteStore").finish_non_exhaustive()
    }
}

fn answered<T: Send + 'static>(
    answer: oneshot::Receiver<Result<T, StoreError>>,
) -> BoxFuture<'static, Result<T, StoreError>> {
    Box::pin(async { answer.await.unwrap_or_else(|_| Err(closed())) })
}

fn closed() -> StoreError {
    StoreError::Failed("it is closed".into())
}
