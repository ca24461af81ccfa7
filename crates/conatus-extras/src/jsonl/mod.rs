//! The store that keeps each conversation as a file of JSON Lines.

mod file_error;
mod log;
mod name;
mod plan;
mod rows;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use conatus_core::BoxFuture;
use conatus_core::event::Event;
use conatus_core::store::{
    Batch, Folder, HeldFile, OpenError, Scan, Store, StoreError, Table, encode,
};
use tokio::sync::oneshot;

use self::file_error::failed;
use self::plan::Plan;

/// Holds the plan that undoes the batch in progress, and is otherwise empty.
const UNDO: &str = ".undo";

/// Keeps each conversation in `<id>.jsonl`, one event a line, in a folder that it owns.
///
/// It suits an assistant that runs without a host: batches are atomic and synced, but go to the
/// disk one at a time. Clones share it, and dropping the last one frees the folder.
///
/// ```
/// use conatus_core::Records;
/// # use conatus_extras::JsonlStore;
///
/// # let folder = tempfile::tempdir()?;
/// let records = Records::new(JsonlStore::open(&folder)?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct JsonlStore(Arc<Worker>);

type Job = Box<dyn FnOnce(&mut Files) + Send>;

/// The thread that does all the work, in order.
#[derive(Debug)]
struct Worker {
    /// Both are `None` only while it is dropped.
    jobs: Option<mpsc::Sender<Job>>,
    thread: Option<JoinHandle<()>>,
}

struct Files {
    folder: Folder,
    undo_file: File,
    /// While the undo file has its name, the folder at the path is still this store's.
    held: HeldFile,
    /// What undoes a batch that is in progress or has failed. Nothing else is done until that is
    /// carried out.
    undo: Option<Plan>,
}

impl JsonlStore {
    /// Opens the store in `folder` as its one owner, and creates the folder if need be.
    ///
    /// A batch that a crash interrupted is undone. Fails with [`OpenError::InUse`] while there is
    /// another owner.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self, OpenError> {
        let path = folder.as_ref();
        let mut files =
            Files::open(Folder::own(path)?).map_err(|cause| OpenError::failed(path, cause))?;
        let (jobs, queue) = mpsc::channel::<Job>();
        let work = move || {
            for job in queue {
                job(&mut files);
            }
        };
        let thread = thread::Builder::new()
            .name("conatus-jsonl".into())
            .spawn(work)
            .map_err(|cause| OpenError::failed(path, cause))?;
        Ok(Self(Arc::new(Worker {
            jobs: Some(jobs),
            thread: Some(thread),
        })))
    }

    fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Files) -> Result<T, StoreError> + Send + 'static,
    ) -> BoxFuture<'static, Result<T, StoreError>> {
        let (reply, answer) = oneshot::channel();
        if let Some(jobs) = &self.0.jobs {
            let job = move |files: &mut Files| {
                let result = files
                    .held
                    .check()
                    .and_then(|()| files.roll_back())
                    .and_then(|()| job(files));
                let _ = reply.send(result);
            };
            jobs.send(Box::new(job)).ok();
        }
        Box::pin(async {
            answer
                .await
                .unwrap_or_else(|_| Err(StoreError::Failed("its thread has ended".into())))
        })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // Without a sender the thread ends once it has done its jobs, and frees the folder.
        self.jobs = None;
        if let Some(thread) = self.thread.take() {
            thread.join().ok();
        }
    }
}

impl Store for JsonlStore {
    fn commit(&self, batch: Batch) -> BoxFuture<'static, Result<(), StoreError>> {
        self.run(move |files| files.commit(&batch))
    }

    fn get<'a>(
        &'a self,
        table: Table,
        key: &'a str,
    ) -> BoxFuture<'a, Result<Option<String>, StoreError>> {
        let key = key.to_owned();
        self.run(move |files| rows::get(files.folder.path(), table, &key))
    }

    fn scan<'a>(
        &'a self,
        table: Table,
        scan: Scan<'a>,
    ) -> BoxFuture<'a, Result<Vec<(String, String)>, StoreError>> {
        let prefix = scan.prefix.to_owned();
        let after = scan.after.map(str::to_owned);
        let Scan { limit, reverse, .. } = scan;
        self.run(move |files| {
            rows::scan(
                files.folder.path(),
                table,
                Scan {
                    prefix: &prefix,
                    after: after.as_deref(),
                    limit,
                    reverse,
                },
            )
        })
    }

    fn events<'a>(
        &'a self,
        conversation: &'a str,
        after: u64,
        limit: usize,
    ) -> BoxFuture<'a, Result<Vec<Event>, StoreError>> {
        let id = conversation.to_owned();
        self.run(move |files| log::events(files.folder.path(), &id, after, limit))
    }
}

impl Files {
    fn open(folder: Folder) -> io::Result<Self> {
        let undo_file = Folder::private_file()
            .create(true)
            .open(folder.path().join(UNDO))?;
        folder.sync()?;
        // A plan that is not whole was still being written, so its batch had not begun.
        let undo = match serde_json::from_reader(io::BufReader::new(&undo_file)) {
            Err(cause) if cause.is_io() => return Err(cause.into()),
            plan => plan.ok(),
        };
        let held = HeldFile::at(folder.path().join(UNDO)).map_err(io::Error::other)?;
        let mut files = Self {
            folder,
            undo_file,
            held,
            undo,
        };
        files.roll_back().map_err(io::Error::other)?;
        Ok(files)
    }

    fn commit(&mut self, batch: &Batch) -> Result<(), StoreError> {
        let plan = Plan::of(self.folder.path(), batch)?;
        let undo = plan.inverse(self.folder.path())?;
        let done = if plan.is_atomic() {
            plan.apply(self.folder.path())
        } else {
            let json = encode(&undo)?;
            self.note(&json)
                .and_then(|()| plan.apply(self.folder.path()))
                .and_then(|()| self.note(""))
        };
        if done.is_err() {
            self.undo = Some(undo);
            self.roll_back().ok();
        }
        done
    }

    fn roll_back(&mut self) -> Result<(), StoreError> {
        if let Some(undo) = &self.undo {
            undo.apply(self.folder.path())?;
            self.note("")?;
            self.undo = None;
        }
        Ok(())
    }

    fn note(&self, undo: &str) -> Result<(), StoreError> {
        plan::replace_from(&self.undo_file, 0, undo).map_err(failed(&self.folder.path().join(UNDO)))
    }
}
