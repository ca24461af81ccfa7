//! The kernel as one worker of a cluster.
//!
//! Mailboxes are then rows that all workers share, and the cluster takes the scheduler's place: it
//! calls one worker at a time to an instance that has work. Attempts and their outcomes are the
//! same as on one machine. Nothing of an instance stays in memory from one wake request to the
//! next, since another worker may serve it in between.

mod asking;
mod handling;
mod posting;
mod serving;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use jiff::Timestamp;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, oneshot};

use super::instance::Status;
use super::{Instance, Kernel, Phase, Refused};
use crate::store::{Worker, decode};
use crate::{Address, BoxFuture, Error, Result};

pub(super) use asking::write_answer;

impl Worker for Kernel {
    fn serve(
        self: Arc<Self>,
        mailbox: String,
        due: Option<Timestamp>,
    ) -> BoxFuture<'static, Result> {
        let (report, reported) = oneshot::channel();
        // A task of its own, since the wake request may well be repeated on this worker, or only
        // after a tool has finished.
        self.runtime.clone().spawn(async move {
            let mut report = Report(Some(report));
            let served = async {
                self.answer_wake_request(decode(&mailbox)?, due, &mut report)
                    .await
            };
            let served = served.await;
            report.send(served);
        });
        Box::pin(async move { reported.await? })
    }
}

/// The room that a worker has for wake requests.
pub(super) struct ServingLimits {
    /// Whether the host has started far enough to answer one.
    pub(super) is_open: AtomicBool,
    running: Arc<Semaphore>,
    /// As many again may wait. More are turned away, since each takes up one of the cluster's own
    /// places.
    waiting: Semaphore,
    /// Held while a percept that is suspected of killing workers is tried.
    suspect_lock: Arc<Mutex<()>>,
}

impl ServingLimits {
    pub(super) fn new(concurrency: usize) -> Self {
        let permits = || Semaphore::new(concurrency.min(Semaphore::MAX_PERMITS));
        Self {
            is_open: AtomicBool::new(false),
            running: Arc::new(permits()),
            waiting: permits(),
            suspect_lock: Arc::default(),
        }
    }
}

/// The one answer that a wake request gets. An error has the cluster repeat it.
struct Report(Option<oneshot::Sender<Result>>);

impl Report {
    fn send(&mut self, result: Result) {
        if let Some(report) = self.0.take() {
            let _ = report.send(result);
        }
    }

    fn is_sent(&self) -> bool {
        self.0.is_none()
    }
}

/// An instance that this worker is serving. It counts as running, and a drain waits for it.
struct ActiveInstance {
    kernel: Arc<Kernel>,
    instance: Arc<Instance>,
    began: u64,
    items: u32,
    _permit: OwnedSemaphorePermit,
}

impl ActiveInstance {
    /// Waits until the worker has room, and for some seconds for the end of its earlier work on the
    /// same instance.
    async fn begin(kernel: &Arc<Kernel>, address: &Address) -> Result<Self> {
        let busy = || Error::msg("this worker is busy");
        let waiting = kernel
            .serving_limits
            .waiting
            .try_acquire()
            .map_err(|_| busy())?;
        let permit = kernel
            .serving_limits
            .running
            .clone()
            .acquire_owned()
            .await?;
        drop(waiting);
        for pause in 0..10 {
            let instance = kernel.instance(address.agent(), address.key())?;
            if !kernel.serving_limits.is_open.load(Ordering::SeqCst)
                || kernel.has_reached(Phase::Draining)
            {
                return Err(Refused::Stopped.into());
            }
            if kernel.occupy(&instance) {
                return Ok(Self {
                    kernel: kernel.clone(),
                    instance,
                    began: kernel.now(),
                    items: 0,
                    _permit: permit,
                });
            }
            tokio::time::sleep(std::time::Duration::from_millis(5 << pause)).await;
        }
        Err(busy())
    }
}

impl Drop for ActiveInstance {
    fn drop(&mut self) {
        let kernel = &self.kernel;
        let now = self.kernel.now();
        let mut state = self.instance.lock();
        state.end_attempt();
        if self.items > 0 {
            state.stats.add(self.items, now - self.began, 0, now);
        }
        state.status = Status::Idle;
        kernel.sweep_later(&self.instance, &mut state);
        drop(state);
        kernel.vacate(self.items, now);
    }
}
