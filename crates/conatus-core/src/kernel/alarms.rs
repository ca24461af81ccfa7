//! What the kernel does later: delayed items, the end of a hold, and dropping idle instances.

use std::cmp::Ordering as Order;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::instance::{State, Status};
use super::stats::WINDOW;
use super::{Instance, Item, Kernel, Phase, Reservation, nanos};

#[derive(Default)]
pub(super) struct Alarms {
    /// The alarms, and how many were ever set.
    set: Mutex<(BinaryHeap<Alarm>, u64)>,
    sooner: Notify,
}

struct Alarm {
    /// When it is due, and its number, which keeps equal alarms in order.
    at: (u64, u64),
    job: Job,
}

enum Job {
    Queue(Box<Delayed>),
    Wake(Arc<Instance>),
    Sweep(Arc<Instance>),
}

struct Delayed {
    instance: Arc<Instance>,
    item: Item,
    postponed: bool,
}

impl Kernel {
    /// Queues `item` in its reserved place after `delay`. Until then neither backpressure nor
    /// draining counts it.
    pub(crate) fn delay(self: &Arc<Self>, instance: Arc<Instance>, item: Item, delay: Duration) {
        self.unfinished.fetch_sub(1, Ordering::SeqCst);
        self.queue_after(
            delay,
            Delayed {
                instance,
                item,
                postponed: false,
            },
        );
    }

    /// Like [`delay`](Self::delay), for work that was due: a retry or a deferral. Draining waits
    /// for it.
    pub(super) fn postpone(self: &Arc<Self>, instance: Arc<Instance>, item: Item, delay: Duration) {
        self.postponed.fetch_add(1, Ordering::SeqCst);
        self.queue_after(
            delay,
            Delayed {
                instance,
                item,
                postponed: true,
            },
        );
    }

    fn queue_after(self: &Arc<Self>, delay: Duration, delayed: Delayed) {
        self.set_alarm(self.after(delay), Job::Queue(Box::new(delayed)));
        if self.has_reached(Phase::Stopped) {
            self.silence_alarms();
        }
    }

    /// Ends the instance's hold after `delay`. Draining waits for it.
    pub(super) fn wake_after(&self, instance: Arc<Instance>, delay: Duration) {
        self.postponed.fetch_add(1, Ordering::SeqCst);
        self.set_alarm(self.after(delay), Job::Wake(instance));
    }

    /// Ends the instance's hold, or the one that its running handler is about to ask for.
    pub(super) fn wake(self: &Arc<Self>, instance: Arc<Instance>) {
        let mut state = instance.lock();
        match state.status {
            Status::Held => {
                state.status = Status::Ready;
                drop(state);
                self.schedule(instance);
            }
            Status::Running => state.woken = true,
            _ => {}
        }
    }

    /// Sees to it that an idle instance gives up its memory. Past the agent's number of idle ones,
    /// that is at once.
    pub(super) fn sweep_later(&self, instance: &Arc<Instance>, state: &mut State) {
        if !state.swept_later && state.status == Status::Idle {
            state.swept_later = true;
            let agent = self.agent_of(instance);
            agent.idle.fetch_add(1, Ordering::Relaxed);
            self.set_alarm(
                self.sweep_time(instance, state),
                Job::Sweep(instance.clone()),
            );
        }
    }

    fn sweep_time(&self, instance: &Instance, state: &State) -> u64 {
        let agent = self.agent_of(instance);
        let crowded = agent.idle.load(Ordering::Relaxed) > agent.definition.most_idle;
        let stay = if crowded {
            0
        } else {
            nanos(agent.definition.idle_time)
        };
        (state.stats.since + WINDOW).saturating_add(stay)
    }

    fn sweep(&self, instance: Arc<Instance>) {
        let agent = self.agent_of(&instance);
        let unused = |state: &State| state.status == Status::Idle && state.reserved == 0;
        let mut state = instance.lock();
        let due = self.sweep_time(&instance, &state);
        if unused(&state) && due > self.now() {
            drop(state);
            return self.set_alarm(due, Job::Sweep(instance));
        }
        state.swept_later = false;
        agent.idle.fetch_sub(1, Ordering::Relaxed);
        if !unused(&state) {
            return;
        }
        state.mailbox = Default::default();
        state.warm = false;
        if instance.address.key.is_none() {
            return;
        }
        let scratch = state.agent_state.agent.take();
        drop(state);
        self.contain("dropping an agent", || drop(scratch));
        // With no store to load it from, knowledge stays where it is.
        let lasting = self.records.is_lasting();
        agent.evict(&instance, |state| {
            unused(state)
                && (lasting
                    || !state
                        .agent_state
                        .knowledge
                        .differs(&agent.definition.knowledge))
        });
    }

    fn after(&self, delay: Duration) -> u64 {
        self.now().saturating_add(nanos(delay))
    }

    fn set_alarm(&self, due: u64, job: Job) {
        let (heap, count) = &mut *self.alarms.set.lock();
        if heap.peek().is_none_or(|next| due < next.at.0) {
            self.alarms.sooner.notify_one();
        }
        *count += 1;
        heap.push(Alarm {
            at: (due, *count),
            job,
        });
    }

    /// Carries out alarms as they fall due, and sleeps in between.
    pub(super) async fn ring_alarms(self: Arc<Self>) {
        while !self.has_reached(Phase::Stopped) {
            let next = {
                let (heap, _) = &mut *self.alarms.set.lock();
                if heap.capacity() > 1024 && heap.len() < heap.capacity() / 8 {
                    heap.shrink_to(heap.len() * 2);
                }
                match heap
                    .peek()
                    .map(|alarm| alarm.at.0.saturating_sub(self.now()))
                {
                    Some(0) => heap.pop().ok_or(None),
                    wait => Err(wait),
                }
            };
            match next {
                Ok(alarm) => {
                    self.ring(alarm.job);
                    tokio::task::coop::consume_budget().await;
                }
                Err(Some(wait)) => {
                    let _ = tokio::time::timeout(
                        Duration::from_nanos(wait),
                        self.alarms.sooner.notified(),
                    )
                    .await;
                }
                Err(None) => self.alarms.sooner.notified().await,
            }
        }
    }

    fn ring(self: &Arc<Self>, job: Job) {
        let postponed = match job {
            Job::Sweep(instance) => return self.sweep(instance),
            Job::Wake(instance) => {
                self.wake(instance);
                true
            }
            Job::Queue(delayed) => {
                self.unfinished
                    .fetch_add(usize::from(!delayed.postponed), Ordering::SeqCst);
                self.fill(
                    Reservation {
                        instance: delayed.instance,
                        defer: None,
                    },
                    delayed.item,
                );
                delayed.postponed
            }
        };
        if postponed {
            self.no_longer_postponed();
        }
    }

    pub(super) fn no_longer_postponed(&self) {
        self.postponed.fetch_sub(1, Ordering::SeqCst);
        if self.has_reached(Phase::Draining) {
            self.quiet.notify_waiters();
        }
    }

    /// Ends every delayed item. The kernel has stopped.
    pub(super) fn silence_alarms(self: &Arc<Self>) {
        self.alarms.sooner.notify_one();
        let alarms = std::mem::take(&mut self.alarms.set.lock().0);
        for alarm in alarms
            .into_iter()
            .filter(|alarm| matches!(alarm.job, Job::Queue(_)))
        {
            self.ring(alarm.job);
        }
    }
}

/// The heap gives its greatest, so the earliest alarm is the greatest.
impl Ord for Alarm {
    fn cmp(&self, other: &Self) -> Order {
        other.at.cmp(&self.at)
    }
}

impl PartialOrd for Alarm {
    fn partial_cmp(&self, other: &Self) -> Option<Order> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Alarm {
    fn eq(&self, other: &Self) -> bool {
        self.at == other.at
    }
}

impl Eq for Alarm {}
