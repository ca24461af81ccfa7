//! Starting the kernel, and draining it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::timeout;

use super::{Kernel, Phase, Registered};
use crate::CancelReason;

/// What was left when a host stopped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stopped {
    /// In-memory items that were never finished: queued, delayed or cancelled while running.
    pub dropped: u64,
    /// Stored percepts that the next start takes up.
    pub suspended: u64,
}

impl Kernel {
    /// Lets the work that [`recover`](Self::recover) has queued begin.
    pub(crate) fn start(self: &Arc<Self>, suspects: Vec<super::recovery::Suspect>) {
        let kernel = self.clone();
        let timers = async move {
            if !kernel.records.is_shared() {
                kernel.try_suspects(suspects).await;
                kernel.run_timers().await;
            }
        };
        self.serving_limits.is_open.store(true, Ordering::SeqCst);
        let spawn = &self.runtime;
        *self.chores.lock() = vec![
            spawn.spawn(timers),
            spawn.spawn(self.clone().tidy()),
            spawn.spawn(self.clone().ring_alarms()),
        ];
    }

    /// Takes no more from outside, finishes what it can within `limit`, and cancels the rest.
    pub(crate) async fn stop(self: &Arc<Self>, limit: Duration) -> Stopped {
        self.phase
            .fetch_max(Phase::Draining as u8, Ordering::SeqCst);
        self.dismiss_senders();
        let mut chores = std::mem::take(&mut *self.chores.lock());
        // Draining needs the alarms, which are last. Stored timers wait for the next start.
        chores
            .iter()
            .rev()
            .skip(1)
            .for_each(tokio::task::JoinHandle::abort);
        if timeout(limit / 2, self.quiet()).await.is_err() {
            // Stored work that began now might be cut off in the middle of a tool. It is safer
            // where it is.
            if self.records.is_lasting() && !self.records.is_shared() {
                self.inbox.gate.lock().get_or_insert_default();
            }
            timeout(limit / 2, self.quiet()).await.ok();
        }
        self.hurry();
        // Only a handler that blocks its thread is still there after this.
        timeout(Duration::from_secs(2), self.quiet()).await.ok();
        self.silence_alarms();
        for instance in self.agents.iter().flat_map(Registered::instances) {
            let mut state = instance.lock();
            let mailbox = std::mem::take(&mut state.mailbox);
            let agent = state.agent_state.agent.take();
            drop(state);
            for item in mailbox {
                self.abandon(&instance, item);
            }
            self.contain("dropping an agent", || drop(agent));
        }
        for chore in chores.drain(..) {
            chore.abort();
            chore.await.ok();
        }
        let outcomes = self.outcomes(&self.agents);
        Stopped {
            dropped: outcomes.dropped,
            suspended: outcomes.suspended,
        }
    }

    /// Ends a drain now.
    pub(crate) fn hurry(&self) {
        self.phase.store(Phase::Stopped as u8, Ordering::SeqCst);
        self.halt.raise(CancelReason::Shutdown);
        self.quiet.notify_waiters();
    }

    async fn quiet(&self) {
        loop {
            let changed = self.quiet.notified();
            let stopped = self.has_reached(Phase::Stopped);
            {
                let queue = self.run_queue.lock();
                if queue.is_quiet(stopped)
                    && (stopped || self.postponed.load(Ordering::SeqCst) == 0)
                {
                    return;
                }
            }
            changed.await;
        }
    }
}
