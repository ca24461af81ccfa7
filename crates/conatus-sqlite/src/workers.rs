//! The threads that use the connections, since SQLite blocks.

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use conatus_core::store::OpenError;
use parking_lot::Mutex;
use rusqlite::Connection;

pub(crate) type Queue<T> = Mutex<mpsc::Receiver<T>>;

/// Threads with a connection each and one queue. Dropping this waits until they have emptied the
/// queue and closed.
pub(crate) struct Workers<T> {
    jobs: Option<mpsc::Sender<T>>,
    threads: Vec<JoinHandle<()>>,
}

impl<T: Send + 'static> Workers<T> {
    pub(crate) fn start(
        name: &str,
        path: &Path,
        connections: Vec<Connection>,
        serve: impl Fn(&Connection, &Queue<T>) + Clone + Send + 'static,
    ) -> Result<Self, OpenError> {
        let (jobs, queue) = mpsc::channel();
        let queue = Arc::new(Mutex::new(queue));
        let mut workers = Self {
            jobs: Some(jobs),
            threads: Vec::new(),
        };
        for connection in connections {
            let queue = queue.clone();
            let serve = serve.clone();
            let thread = thread::Builder::new().name(name.into()).spawn(move || {
                serve(&connection, &queue);
                // One at a time: of two that close together, neither may find that it is the last.
                let _turn = queue.lock();
                drop(connection);
            });
            workers
                .threads
                .push(thread.map_err(|cause| OpenError::failed(path, cause))?);
        }
        Ok(workers)
    }

    /// A job that no thread can take is dropped, which its caller sees.
    pub(crate) fn send(&self, job: T) {
        if let Some(jobs) = &self.jobs {
            jobs.send(job).ok();
        }
    }
}

impl<T> Drop for Workers<T> {
    fn drop(&mut self) {
        self.jobs = None;
        for thread in self.threads.drain(..) {
            thread.join().ok();
        }
    }
}
