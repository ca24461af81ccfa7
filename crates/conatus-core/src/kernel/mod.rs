//! The kernel: one mailbox per agent instance, and workers that empty them under the policies.
//!
//! An idle agent is an [`Instance`] in a table, and an idle kernel has no worker task. Locks are
//! taken in the order run queue or table, then instance, and none is held across an await or a
//! handler.

mod alarms;
mod attempt;
mod cluster;
mod delivery;
mod enqueue;
mod inbox;
mod instance;
mod lifecycle;
mod outcome;
mod recovery;
mod registry;
mod snapshot;
mod stats;
mod timers;
mod worker;

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

pub(crate) use attempt::AttemptEnd;
pub use delivery::{DeliverError, Delivery};
pub(crate) use delivery::{Once, REPEAT_WINDOW, Recipient};
pub(crate) use enqueue::{Origin, Reservation};
pub use enqueue::{Receipt, Refused, SendError};
pub(crate) use inbox::Stored;
pub(crate) use instance::{Instance, Item, ReplyTo};
pub use lifecycle::Stopped;
use parking_lot::Mutex;
pub(crate) use registry::{Conversational, Definition, Factory, Registered};
pub use snapshot::{AgentSnapshot, InstanceSnapshot, Outcomes, Snapshot};
pub(crate) use stats::Outcome;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::agent::Capabilities;
use crate::policy::Scheduling;
use crate::{Address, Cancel, Error, Records};

/// The lock of an instance and of the run queue. Both are held for nanoseconds, and releasing this
/// one is a plain store, which takes a fifth off the cost of a message. A thread that finds it
/// taken yields.
type QuickLock<T> = spin::mutex::SpinMutex<T, spin::relax::Yield>;
type QuickGuard<'a, T> = spin::mutex::SpinMutexGuard<'a, T, spin::relax::Yield>;

/// Which engine an item came through, which picks its policies.
pub(crate) type EngineIndex = u16;
/// An item that was sent straight to its agent.
pub(crate) const DIRECT: EngineIndex = EngineIndex::MAX;

pub(crate) struct Kernel {
    /// Which builder made it.
    pub(crate) builder: u64,
    pub(crate) agents: Vec<Registered>,
    names: HashMap<Arc<str>, usize>,
    pub(crate) engine_names: Vec<String>,
    pub(crate) records: Records,
    pub(crate) capabilities: Capabilities,
    pub(crate) runtime: tokio::runtime::Handle,
    workers: usize,
    concurrency: usize,
    epoch: Instant,
    random: Mutex<fastrand::Rng>,
    phase: AtomicU8,
    /// Raised when the host begins to stop. Stored work then starts no unsafe call.
    pub(crate) stopping: Cancel,
    /// Raised when running handlers must end.
    halt: Cancel,
    run_queue: QuickLock<worker::RunQueue>,
    /// Items accepted that have no outcome yet, and places reserved for more.
    unfinished: AtomicUsize,
    running: AtomicUsize,
    /// Items that wait out a retry or a deferral. Draining waits for them.
    postponed: AtomicUsize,
    /// Outside senders that backpressure holds up.
    room: enqueue::Room,
    /// Notified, while stopping, when the last worker ends.
    quiet: Notify,
    alarms: alarms::Alarms,
    inbox: inbox::Inbox,
    serving_limits: cluster::ServingLimits,
    chores: Mutex<Vec<tokio::task::JoinHandle<()>>>,
    /// Who waits for an answer from whom.
    pub(crate) asks: Mutex<HashMap<Address, Address>>,
    pub(crate) counts: Counts,
}

#[derive(Default)]
pub(crate) struct Counts {
    pub(crate) faults: AtomicU64,
    pub(crate) duplicates: AtomicU64,
    pub(crate) unrouted: AtomicU64,
}

pub(crate) struct Settings {
    pub(crate) builder: u64,
    pub(crate) agents: Vec<Definition>,
    pub(crate) engine_names: Vec<String>,
    pub(crate) records: Records,
    pub(crate) capabilities: Capabilities,
    pub(crate) scheduling: Box<dyn Scheduling>,
    pub(crate) workers: usize,
    pub(crate) concurrency: usize,
    pub(crate) random: fastrand::Rng,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Open,
    /// Only handlers may send.
    Draining,
    /// Nothing is taken, and nothing starts.
    Stopped,
}

impl Kernel {
    pub(crate) fn new(settings: Settings) -> Arc<Self> {
        let is_shared = settings.records.is_shared();
        Arc::new(Self {
            builder: settings.builder,
            names: settings
                .agents
                .iter()
                .enumerate()
                .map(|(index, agent)| (agent.name.clone(), index))
                .collect(),
            agents: settings
                .agents
                .into_iter()
                .map(|agent| Registered::new(agent, is_shared))
                .collect(),
            engine_names: settings.engine_names,
            records: settings.records,
            capabilities: settings.capabilities,
            runtime: tokio::runtime::Handle::current(),
            workers: settings.workers,
            concurrency: settings.concurrency,
            epoch: Instant::now(),
            random: Mutex::new(settings.random),
            phase: AtomicU8::new(Phase::Open as u8),
            stopping: Cancel::new(),
            halt: Cancel::new(),
            run_queue: QuickLock::new(worker::RunQueue::new(settings.scheduling)),
            unfinished: AtomicUsize::new(0),
            running: AtomicUsize::new(0),
            postponed: AtomicUsize::new(0),
            room: enqueue::Room::default(),
            quiet: Notify::new(),
            alarms: alarms::Alarms::default(),
            inbox: inbox::Inbox::default(),
            serving_limits: cluster::ServingLimits::new(settings.concurrency),
            chores: Mutex::default(),
            asks: Mutex::default(),
            counts: Counts::default(),
        })
    }

    /// Nanoseconds since the start.
    fn now(&self) -> u64 {
        nanos(self.epoch.elapsed())
    }

    #[inline]
    fn has_reached(&self, phase: Phase) -> bool {
        self.phase.load(Ordering::SeqCst) >= phase as u8
    }

    /// Runs user code that has no item to fail. A panic is reported and gives `None`.
    #[inline]
    pub(crate) fn contain<T>(&self, what: &str, code: impl FnOnce() -> T) -> Option<T> {
        catch_unwind(AssertUnwindSafe(code))
            .map_err(|panic| self.fault(what, &Error::from_panic(&*panic)))
            .ok()
    }

    #[cold]
    pub(crate) fn fault(&self, what: &str, error: &dyn std::fmt::Display) {
        self.counts.faults.fetch_add(1, Ordering::Relaxed);
        tracing::error!("{what}: {error}");
    }
}

pub(crate) fn nanos(duration: Duration) -> u64 {
    duration
        .as_secs()
        .saturating_mul(1_000_000_000)
        .saturating_add(duration.subsec_nanos().into())
}
