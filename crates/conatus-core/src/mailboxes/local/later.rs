//! What the mailboxes do later: queue a delayed item, end a hold, or sweep an idle instance.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::LocalMailboxes;
use super::instance::{LocalInstance, RunState};
use crate::kernel::{Item, PendingWork, Phase, nanos};

pub(super) enum Job {
    /// A handler's delayed send. Until it is due, neither backpressure nor a drain counts it.
    Send(Arc<LocalInstance>, Box<Item>),
    /// Work that was due and has been put off: a retry or a deferral.
    Queue(Arc<LocalInstance>, Box<Item>, PendingWork),
    Wake(Arc<LocalInstance>, PendingWork),
    Sweep(Arc<LocalInstance>),
}

impl LocalMailboxes {
    /// Puts a handler's send in its reserved place after `delay`.
    pub(super) fn send_after(&self, delay: Duration, to: Arc<LocalInstance>, item: Item) {
        self.unfinished.fetch_sub(1, Ordering::SeqCst);
        self.run_after(delay, Job::Send(to, Box::new(item)));
        self.abandon_alarms_if_stopped();
    }

    /// Puts an item in its reserved place after `delay`. A drain waits for it.
    pub(super) fn queue_after(&self, delay: Duration, to: Arc<LocalInstance>, item: Item) {
        let pending = self.kernel.lifecycle.pending_work();
        self.run_after(delay, Job::Queue(to, Box::new(item), pending));
        self.abandon_alarms_if_stopped();
    }

    /// Ends the instance's hold after `delay`. A drain waits for it.
    pub(super) fn wake_after(&self, delay: Duration, instance: Arc<LocalInstance>) {
        let pending = self.kernel.lifecycle.pending_work();
        self.run_after(delay, Job::Wake(instance, pending));
    }

    fn run_after(&self, delay: Duration, job: Job) {
        let due = self.kernel.now().saturating_add(nanos(delay));
        self.alarms.set(due, job);
    }

    /// Ends the instance's hold, or the one that its running handler is about to ask for.
    pub(super) fn wake(&self, instance: Arc<LocalInstance>) {
        {
            let mut state = instance.lock();
            if state.run_state != RunState::Held {
                state.woken = state.run_state == RunState::Running;
                return;
            }
            state.run_state = RunState::Ready;
        }
        self.schedule(instance);
    }

    /// Carries out jobs as they fall due, until it is aborted.
    pub(super) async fn run_alarms(self: Arc<Self>) {
        loop {
            self.run_job(self.alarms.next(&self.kernel).await);
            tokio::task::coop::consume_budget().await;
        }
    }

    /// A job's `PendingWork` is dropped only after the work is back with the scheduler.
    fn run_job(&self, job: Job) {
        match job {
            Job::Send(to, item) => {
                self.unfinished.fetch_add(1, Ordering::SeqCst);
                self.queue(to, *item);
            }
            Job::Queue(to, item, _pending) => self.queue(to, *item),
            Job::Wake(instance, _pending) => self.wake(instance),
            Job::Sweep(instance) => self.sweep(&instance),
        }
    }

    /// Once the host has stopped, a mailbox abandons what it is given. So this gives them every
    /// delayed item, for each to be counted and its asker told.
    pub(super) fn abandon_alarms_if_stopped(&self) {
        if !self.kernel.lifecycle.has_reached(Phase::Stopped) {
            return;
        }
        for job in self.alarms.take_all() {
            if matches!(job, Job::Send(..) | Job::Queue(..)) {
                self.run_job(job);
            }
        }
    }
}
