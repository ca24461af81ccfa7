//! Workers: tasks that take ready agents from the scheduler and run their items.
//!
//! A worker holds one of a few slots. When a handler awaits, its task gives up the slot to a new
//! worker and lives on for that handler alone. So a quick handler costs no task, and a waiting one
//! holds no worker.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use super::attempt::AttemptEnd;
use super::instance::{AgentState, State, Status};
use super::outcome::{After, STALL};
use super::{Instance, Item, Kernel, Phase};
use crate::Context;
use crate::policy::{Ready, RoundRobin, Scheduling};

/// After this many nanoseconds an agent gives way to the next, and a worker to the runtime's other
/// tasks.
const SLICE: u64 = 1_000_000;
/// A worker also gives way after this many items, since a paused clock shows no time passing.
const ITEMS_BETWEEN_YIELDS: u32 = 16_384;

pub(super) struct RunQueue {
    scheduling: Box<dyn Scheduling>,
    ready: usize,
    slots_taken: usize,
    running: usize,
    /// Items handled since `since`, and the smoothed rate before that.
    pub(super) handled: u64,
    pub(super) since: u64,
    pub(super) throughput: f64,
}

impl RunQueue {
    pub(super) fn new(scheduling: Box<dyn Scheduling>) -> Self {
        Self {
            scheduling,
            ready: 0,
            slots_taken: 0,
            running: 0,
            handled: 0,
            since: 0,
            throughput: 0.0,
        }
    }

    #[inline]
    fn end(&mut self, slice: SliceReport) {
        self.running -= 1;
        let span = slice.ended.saturating_sub(self.since);
        if span >= super::stats::WINDOW {
            self.throughput = super::stats::smooth(self.throughput, self.handled as f64, span);
            self.handled = 0;
            self.since = slice.ended;
        }
        self.handled += u64::from(slice.items);
    }

    pub(super) fn is_quiet(&self, stopped: bool) -> bool {
        self.running == 0 && self.slots_taken == 0 && (stopped || self.ready == 0)
    }
}

/// Where a worker's task stands. Only that task reads or writes it.
struct WorkerSlot(AtomicU8);

impl WorkerSlot {
    const TAKEN: u8 = 0;
    const YIELDING: u8 = 1;
    const GIVEN_UP: u8 = 2;

    fn is(&self, state: u8) -> bool {
        self.0.load(Ordering::Relaxed) == state
    }

    fn set(&self, state: u8) {
        self.0.store(state, Ordering::Relaxed);
    }
}

/// What a worker brings back from running one agent.
struct SliceReport {
    items: u32,
    ended: u64,
}

impl Kernel {
    /// Hands an instance that has just become ready to the scheduler.
    pub(super) fn schedule(self: &Arc<Self>, instance: Arc<Instance>) {
        let mut queue = self.run_queue.lock();
        self.push(&mut queue, instance);
        self.start_worker(queue);
    }

    /// Marks an idle instance as running for a cluster, unless the host has stopped.
    pub(super) fn occupy(&self, instance: &Instance) -> bool {
        let mut queue = self.run_queue.lock();
        let mut state = instance.lock();
        let is_free = self.may_start(&queue) && state.status == Status::Idle;
        if is_free {
            state.status = Status::Running;
            queue.running += 1;
            self.running.store(queue.running, Ordering::Relaxed);
        }
        is_free
    }

    /// Ends what [`occupy`](Self::occupy) began.
    pub(super) fn vacate(self: &Arc<Self>, items: u32, ended: u64) {
        let mut queue = self.run_queue.lock();
        queue.end(SliceReport { items, ended });
        self.running.store(queue.running, Ordering::Relaxed);
        self.start_worker(queue);
    }

    /// Starts a worker if there is work for it and a slot.
    #[inline]
    fn start_worker(self: &Arc<Self>, mut queue: super::QuickGuard<'_, RunQueue>) {
        if queue.ready > 0 && queue.slots_taken < self.workers && self.may_start(&queue) {
            queue.slots_taken += 1;
            drop(queue);
            self.runtime.spawn(self.clone().work());
        } else if self.has_reached(Phase::Draining) {
            self.quiet.notify_waiters();
        }
    }

    fn may_start(&self, queue: &RunQueue) -> bool {
        queue.running < self.concurrency && !self.has_reached(Phase::Stopped)
    }

    #[inline]
    fn push(&self, queue: &mut RunQueue, instance: Arc<Instance>) {
        queue.ready += 1;
        let ready = Ready {
            instance,
            epoch: self.epoch,
        };
        if self
            .contain("the scheduling policy", || queue.scheduling.push(ready))
            .is_none()
        {
            self.replace_scheduler(queue);
        }
    }

    fn pop(&self, queue: &mut RunQueue) -> Option<(Arc<Instance>, u32)> {
        while queue.ready > 0 && self.may_start(queue) {
            match self.contain("the scheduling policy", || {
                Some((queue.scheduling.pop()?, queue.scheduling.quantum()))
            }) {
                Some(Some((ready, quantum))) => {
                    queue.ready -= 1;
                    return Some((ready.instance, quantum));
                }
                _ => self.replace_scheduler(queue),
            }
        }
        None
    }

    /// A scheduler that panics or withholds agents may have lost some, so they are looked for
    /// afresh.
    #[cold]
    fn replace_scheduler(&self, queue: &mut RunQueue) {
        tracing::error!("the scheduling policy failed; round-robin takes its place");
        queue.scheduling = Box::new(RoundRobin::default());
        queue.ready = 0;
        for instance in self.agents.iter().flat_map(super::Registered::instances) {
            if instance.lock().status == Status::Ready {
                self.push(queue, instance);
            }
        }
    }

    /// Reports the last slice and takes the next agent. With none, the worker has left its slot and
    /// must end.
    fn next(
        self: &Arc<Self>,
        last: Option<(SliceReport, &mut Context)>,
        slot: &WorkerSlot,
    ) -> Option<(Arc<Instance>, u32)> {
        let mut queue = self.run_queue.lock();
        if let Some((slice, cx)) = last {
            queue.end(slice);
            for instance in cx.readied.drain(..) {
                self.push(&mut queue, instance);
            }
        }
        if slot.is(WorkerSlot::GIVEN_UP) && queue.slots_taken < self.workers {
            queue.slots_taken += 1;
            slot.set(WorkerSlot::TAKEN);
        }
        let next = if slot.is(WorkerSlot::TAKEN) {
            self.pop(&mut queue)
        } else {
            None
        };
        match next {
            Some(_) => queue.running += 1,
            None => queue.slots_taken -= usize::from(slot.is(WorkerSlot::TAKEN)),
        }
        self.running.store(queue.running, Ordering::Relaxed);
        self.start_worker(queue);
        next
    }

    // Boxed to name its type: a worker starts workers.
    fn work(self: Arc<Self>) -> crate::BoxFuture<'static, ()> {
        Box::pin(async move {
            let slot = WorkerSlot(AtomicU8::new(WorkerSlot::TAKEN));
            let mut slices = pin!(self.run_slices(&slot));
            poll_fn(|task| {
                let poll = slices.as_mut().poll(task);
                if poll.is_pending() && slot.is(WorkerSlot::TAKEN) {
                    slot.set(WorkerSlot::GIVEN_UP);
                    let mut queue = self.run_queue.lock();
                    queue.slots_taken -= 1;
                    self.start_worker(queue);
                }
                poll
            })
            .await;
        })
    }

    async fn run_slices(self: &Arc<Self>, slot: &WorkerSlot) {
        let Some((mut instance, mut quantum)) = self.next(None, slot) else {
            return;
        };
        let mut cx = Context::new(self.clone(), instance.clone());
        let mut now = self.now();
        let mut rested = now;
        let mut items = 0;
        loop {
            let mut slice = self.run_slice(instance, &mut cx, quantum, now, slot).await;
            now = slice.ended;
            items += slice.items;
            if slot.is(WorkerSlot::TAKEN)
                && (items >= ITEMS_BETWEEN_YIELDS || now - rested >= SLICE)
            {
                self.hand_over(&mut cx);
                slot.set(WorkerSlot::YIELDING);
                tokio::task::yield_now().await;
                slot.set(WorkerSlot::TAKEN);
                now = self.now();
                rested = now;
                items = 0;
                slice.ended = now;
            }
            let Some(next) = self.next(Some((slice, &mut cx)), slot) else {
                return;
            };
            (instance, quantum) = next;
            cx.instance = instance.clone();
        }
    }

    /// Runs up to `quantum` items of one instance.
    async fn run_slice(
        self: &Arc<Self>,
        instance: Arc<Instance>,
        cx: &mut Context,
        quantum: u32,
        began: u64,
        slot: &WorkerSlot,
    ) -> SliceReport {
        let mut items = 0_u32;
        let mut uncounted = 0;
        let mut ended = began;
        let (mut item, mut agent) = {
            let mut state = instance.lock();
            // Only a replaced scheduler gives an instance twice.
            let ready = state.status == Status::Ready;
            let Some(item) = ready.then(|| self.take(&instance, &mut state)).flatten() else {
                return SliceReport { items, ended };
            };
            state.status = Status::Running;
            let AgentState { agent, knowledge } = std::mem::take(&mut state.agent_state);
            cx.knowledge = knowledge;
            (item, agent)
        };
        let ready = loop {
            let after = match self
                .attempt(&instance, cx, &mut agent, &mut item, &mut uncounted)
                .await
            {
                // Nobody waits for it and nothing is to be stored, so its count can wait for the
                // end of the slice.
                None if item.extra.is_none() && !cx.must_store() => {
                    cx.commit();
                    uncounted += 1;
                    self.contain("dropping a percept", || drop(item));
                    After::Gone
                }
                ending => {
                    self.count_successes(&instance, &mut uncounted);
                    Box::pin(self.conclude(
                        &instance,
                        cx,
                        item,
                        ending.map_or(AttemptEnd::Done, |ending| *ending),
                    ))
                    .await
                }
            };
            items += 1;
            // Reading the clock costs as much as a quick handler. A slow one is noticed after its
            // earliest item.
            let timed = items % 16 == 1;
            if timed {
                ended = self.now();
            }
            let mut state = instance.lock();
            state.end_attempt();
            let hold = match after {
                After::Gone => None,
                After::Requeue(item) => {
                    state.pin(*item);
                    None
                }
                After::Hold(item, until) => {
                    state.hold(*item);
                    Some(until)
                }
                After::Suspend(item) => {
                    state.hold(*item);
                    Some(None)
                }
                After::Stall(item) => {
                    state.hold(*item);
                    Some(Some(STALL))
                }
            };
            let in_turn = items < quantum && ended - began < SLICE && slot.is(WorkerSlot::TAKEN);
            if hold.is_none()
                && in_turn
                && !self.has_reached(Phase::Stopped)
                && let Some(next) = self.take(&instance, &mut state)
            {
                item = next;
                drop(state);
                self.hand_over(cx);
                continue;
            }
            if !timed {
                ended = self.now();
            }
            let queue = state.len();
            state.stats.add(items, ended - began, queue, ended);
            state.agent_state = AgentState {
                agent,
                knowledge: std::mem::take(&mut cx.knowledge),
            };
            break self.put_back(&instance, &mut state, hold);
        };
        self.count_successes(&instance, &mut uncounted);
        self.room.offer();
        if ready {
            cx.readied.push(instance);
        }
        SliceReport { items, ended }
    }

    /// Schedules the agents that this worker has made ready, because it is not about to fetch its
    /// next.
    #[inline]
    fn hand_over(self: &Arc<Self>, cx: &mut Context) {
        if !cx.readied.is_empty() {
            for instance in cx.readied.drain(..) {
                self.schedule(instance);
            }
        }
    }

    #[inline(always)]
    fn take(&self, instance: &Instance, state: &mut State) -> Option<Item> {
        let next = state.mailbox.front()?;
        if self.agent_of(instance).preemptive {
            let running = Some(next.percept.clone());
            let rare = state.rare.get_or_insert_default();
            rare.running = running;
            rare.began = Some(self.now());
        }
        state.woken = false;
        state.offer_room();
        state.mailbox.pop_front()
    }

    /// Ends `Running`. Returns whether the instance is ready again.
    fn put_back(
        &self,
        instance: &Arc<Instance>,
        state: &mut State,
        hold: Option<Option<Duration>>,
    ) -> bool {
        state.status = match hold {
            Some(Some(delay)) => {
                self.wake_after(instance.clone(), delay);
                Status::Held
            }
            Some(None) if !state.woken => Status::Held,
            _ if state.mailbox.is_empty() => Status::Idle,
            _ => Status::Ready,
        };
        if state.status == Status::Idle {
            // Clearing rewinds the ring, so that the next items land in memory that is still in the
            // cache.
            match std::mem::replace(&mut state.warm, true) {
                true => state.mailbox.clear(),
                false => state.mailbox = Default::default(),
            }
            self.sweep_later(instance, state);
        }
        state.status == Status::Ready
    }
}
