//! A running engine: the way from its runners into the kernel.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::RwLock;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::{DynRunner, Engine, Filter};
use crate::kernel::{EngineIndex, Item, Kernel, REPEAT_WINDOW, Recipient};
use crate::store::{Batch, StoreError};
use crate::{Address, Cancel, DeliverError, Delivery, Error, Percept, Records, Refused};

/// Where a runner reports to its engine. Clones share the engine.
#[derive(Clone)]
pub struct Feed {
    kernel: Arc<Kernel>,
    index: EngineIndex,
    engine: Arc<RwLock<Box<dyn Engine>>>,
    stopping: Cancel,
}

impl Feed {
    /// Reports a percept that stays in memory, waiting for room. Returns how many agents took it.
    ///
    /// An agent that does not take it counts that among its outcomes.
    pub async fn send(&self, percept: Percept) -> usize {
        let mut taken = 0;
        for (to, percept) in self.work(percept).unwrap_or_default() {
            match self.kernel.routed(to.agent(), to.key(), &percept) {
                Ok(to) => taken += usize::from(self.kernel.send(&to, Item::new(percept, self.index)).await.is_ok()),
                Err(reason) => self.kernel.fault(&format!("`{}` was not sent to `{to}`", percept.topic()), &reason),
            }
        }
        taken
    }

    /// Stores a percept for every agent that gets it, or for none, waiting for room. Once this succeeds, its source
    /// can be told so. An [id](Percept::with_id) that was delivered in the last seven days is dropped.
    pub async fn deliver(&self, percept: Percept) -> Result<Delivery, DeliverError> {
        self.deliver_once_in(REPEAT_WINDOW, percept).await
    }

    /// Like [`deliver`](Self::deliver), with the percept's id remembered for `window`.
    pub async fn deliver_once_in(&self, window: Duration, percept: Percept) -> Result<Delivery, DeliverError> {
        let once = percept.id().map(|id| (format!("{} {id}", self.name()), window));
        let mut recipients = Vec::new();
        for (to, percept) in self.work(percept)? {
            let instance = self.kernel.routed(to.agent(), to.key(), &percept)?;
            recipients.push(Recipient { instance, percept, engine: self.index, reply: None });
        }
        self.kernel.deliver(recipients, once).await
    }

    /// Resolves when the runner should return.
    pub async fn stopping(&self) {
        self.stopping.cancelled().await;
    }

    /// The output of `wait`, or nothing once the runner should return.
    pub async fn until_stopping<T>(&self, wait: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.stopping() => None,
            output = wait => Some(output),
        }
    }

    /// The host's records, for its clock and for what a runner must remember across restarts.
    pub fn records(&self) -> &Records {
        &self.kernel.records
    }

    /// Attaches an agent to the engine, or gives it one more filter.
    pub fn attach(&self, agent: &Address, filter: impl Into<Filter>) -> Result<(), Refused> {
        self.kernel.instance(agent.agent(), agent.key())?;
        self.attach_all(agent, &[filter.into()]);
        Ok(())
    }

    pub(crate) fn new(kernel: Arc<Kernel>, index: EngineIndex, engine: Box<dyn Engine>) -> Self {
        Self { kernel, index, engine: Arc::new(RwLock::new(engine)), stopping: Cancel::new() }
    }

    pub(crate) fn attach_all(&self, agent: &Address, filters: &[Filter]) {
        self.kernel.contain("attaching an agent to an engine", || self.engine.write().attach(agent, filters));
    }

    /// Whether this worker is the one to report a timer's firing: no other has for most of a period.
    pub(super) async fn is_first_within(&self, period: Duration, timer: &str) -> Result<bool, StoreError> {
        if !self.records().is_shared() {
            return Ok(true);
        }
        let (mut batch, window) = (Batch::default(), period - (period / 10).min(Duration::from_secs(1)));
        let is_new = self.records().mark_seen(&format!("timer:{} {timer}", self.name()), window, &mut batch).await?;
        Ok(is_new && self.records().commit_unless_gone(batch).await?)
    }

    fn name(&self) -> &str {
        self.kernel.engine_names.get(usize::from(self.index)).map_or("", String::as_str)
    }

    fn work(&self, percept: Percept) -> Result<Vec<(Address, Percept)>, Refused> {
        percept
            .check()
            .map_err(Refused::Invalid)
            .inspect_err(|reason| self.kernel.fault("a percept was refused", reason))?;
        let work = self.kernel.contain("an engine", || self.engine.read().work(percept));
        let work = work.ok_or(Refused::Rejected("its engine panicked"))?;
        self.kernel.counts.unrouted.fetch_add(u64::from(work.is_empty()), Ordering::Relaxed);
        Ok(work)
    }

    /// Runs `runner` on a task of its own, and again after each failure.
    pub(crate) fn start(&self, mut runner: Box<dyn DynRunner>) -> Running {
        const SOONEST: Duration = Duration::from_secs(1);
        const LATEST: Duration = Duration::from_secs(60);
        let feed = Self { stopping: Cancel::new(), ..self.clone() };
        let stopping = feed.stopping.clone();
        let task = self.kernel.runtime.spawn(async move {
            let mut delay = SOONEST;
            loop {
                let began = Instant::now();
                let ran = AssertUnwindSafe(runner.run(&feed)).catch_unwind().await;
                let Err(error) = ran.unwrap_or_else(|panic| Err(Error::from_panic(&*panic))) else { return };
                feed.kernel.fault(&format!("a runner of the engine `{}` failed", feed.name()), &error);
                delay = if began.elapsed() > LATEST { SOONEST } else { delay };
                if feed.until_stopping(tokio::time::sleep(delay)).await.is_none() {
                    return;
                }
                delay = (delay * 2).min(LATEST);
            }
        });
        Running { stopping, task }
    }
}

/// A runner that has been started.
pub(crate) struct Running {
    stopping: Cancel,
    task: JoinHandle<()>,
}

impl Running {
    pub(crate) async fn stop(mut self) {
        self.stopping.cancel();
        if tokio::time::timeout(Duration::from_secs(1), &mut self.task).await.is_err() {
            self.task.abort();
            self.task.await.ok();
        }
    }
}
