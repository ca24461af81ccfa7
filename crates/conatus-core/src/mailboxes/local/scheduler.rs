//! The run queue: which instances are ready, and how many workers and handlers there are.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::{Mutex, MutexGuard};

use super::instance::{LocalInstance, RunState};
use super::table::Instances;
use crate::kernel::{Kernel, Phase, Throughput};
use crate::policy::{Ready, RoundRobin, Scheduling};

pub(super) struct Scheduler {
    kernel: Arc<Kernel>,
    instances: Arc<Instances>,
    /// How many slots there are. A worker needs one to take an instance.
    pub(super) workers: usize,
    /// How many instances may be running, whether their handlers compute or await.
    concurrency: usize,
    /// It changes only under the lock. Backpressure reads it without.
    running: AtomicUsize,
    queue: Mutex<RunQueue>,
}

struct RunQueue {
    policy: Box<dyn Scheduling>,
    /// How many instances the policy holds.
    ready: usize,
    slots_taken: usize,
    throughput: Throughput,
}

/// The scheduler under its lock. Every use ends in [`unlock`](Self::unlock), so ready work is never
/// left without a worker while a slot is free.
#[must_use]
pub(super) struct LockedScheduler<'a> {
    scheduler: &'a Scheduler,
    queue: MutexGuard<'a, RunQueue>,
}

/// An instance for a worker to run.
pub(super) struct Assignment {
    pub(super) instance: Arc<LocalInstance>,
    /// The most items that it may handle.
    pub(super) quantum: u32,
}

impl Scheduler {
    pub(super) fn new(
        kernel: Arc<Kernel>,
        instances: Arc<Instances>,
        policy: Box<dyn Scheduling>,
        workers: usize,
        concurrency: usize,
    ) -> Self {
        Self {
            kernel,
            instances,
            workers,
            concurrency,
            running: AtomicUsize::new(0),
            queue: Mutex::new(RunQueue {
                policy,
                ready: 0,
                slots_taken: 0,
                throughput: Throughput::default(),
            }),
        }
    }

    pub(super) fn lock(&self) -> LockedScheduler<'_> {
        LockedScheduler {
            scheduler: self,
            queue: self.queue.lock(),
        }
    }

    /// How many instances workers have.
    pub(super) fn running(&self) -> usize {
        self.running.load(Ordering::Relaxed)
    }

    pub(super) fn attempts_per_second(&self) -> f64 {
        self.queue.lock().throughput.per_second(self.kernel.now())
    }

    /// Whether no worker is left, and none will start.
    pub(super) fn is_idle(&self) -> bool {
        let queue = self.queue.lock();
        self.running() == 0 && queue.slots_taken == 0 && (queue.ready == 0 || self.is_stopped())
    }

    fn is_stopped(&self) -> bool {
        self.kernel.lifecycle.has_reached(Phase::Stopped)
    }
}

impl LockedScheduler<'_> {
    /// Adds an instance that has just become ready.
    pub(super) fn push(&mut self, instance: Arc<LocalInstance>) {
        let kernel = &self.scheduler.kernel;
        let ready = Ready {
            instance,
            epoch: kernel.epoch,
        };
        self.queue.ready += 1;
        let pushed = kernel.contain("the scheduling policy", || self.queue.policy.push(ready));
        if pushed.is_none() {
            self.replace_policy();
        }
    }

    /// Takes the instance that is to run next. It counts as running until [`end`](Self::end).
    pub(super) fn pop(&mut self) -> Option<Assignment> {
        while self.has_work() {
            let policy = &mut self.queue.policy;
            let popped = self.scheduler.kernel.contain("the scheduling policy", || {
                Some(Assignment {
                    instance: LocalInstance::behind(policy.pop()?.instance).ok()?,
                    quantum: policy.quantum(),
                })
            });
            if let Some(assignment) = popped.flatten() {
                self.queue.ready -= 1;
                self.set_running(self.scheduler.running() + 1);
                return Some(assignment);
            }
            self.replace_policy();
        }
        None
    }

    /// Reports that an instance has handled `items` and stopped running `now`.
    pub(super) fn end(&mut self, items: u32, now: u64) {
        self.set_running(self.scheduler.running() - 1);
        self.queue.throughput.add(items, now);
    }

    /// Takes a slot, if one is free.
    pub(super) fn take_slot(&mut self) -> bool {
        let is_free = self.queue.slots_taken < self.scheduler.workers;
        self.queue.slots_taken += usize::from(is_free);
        is_free
    }

    pub(super) fn give_up_slot(&mut self) {
        self.queue.slots_taken -= 1;
    }

    /// Returns whether the caller must start a worker, for which a slot has then been taken.
    #[must_use]
    pub(super) fn unlock(mut self) -> bool {
        // A drain looks under this lock, so it sees what has just changed.
        self.scheduler.kernel.lifecycle.note_work_ended();
        self.has_work() && self.take_slot()
    }

    fn has_work(&self) -> bool {
        let scheduler = self.scheduler;
        self.queue.ready > 0
            && scheduler.running() < scheduler.concurrency
            && !scheduler.is_stopped()
    }

    fn set_running(&self, running: usize) {
        self.scheduler.running.store(running, Ordering::Relaxed);
    }

    /// A policy that panics or withholds instances may have lost some, so they are looked for
    /// afresh.
    fn replace_policy(&mut self) {
        tracing::error!("the scheduling policy failed; round-robin takes its place");
        self.queue.policy = Box::new(RoundRobin::default());
        self.queue.ready = 0;
        for instance in self.scheduler.instances.all() {
            let is_ready = instance.lock().run_state == RunState::Ready;
            if is_ready {
                self.push(instance);
            }
        }
    }
}
