//! Workers: tasks that take ready agents from the scheduler and run their items.
//!
//! A worker holds one of a few seats. When a handler awaits, its task gives up the seat to a new worker and lives on
//! for that handler alone. So a quick handler costs no task, and a waiting one holds no worker.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use super::instance::{Mind, State, Status};
use super::outcome::After;
use super::{Instance, Item, Kernel, Phase};
use crate::Context;
use crate::policy::{Ready, RoundRobin, Scheduling};

/// After this many nanoseconds an agent gives way to the next, and a worker to the runtime's other tasks.
const SLICE: u64 = 1_000_000;
/// A worker also gives way after this many items, since a paused clock shows no time passing.
const ITEMS_BETWEEN_YIELDS: u32 = 2048;

pub(super) struct RunQueue {
    scheduling: Box<dyn Scheduling>,
    ready: usize,
    seated: usize,
    running: usize,
    /// Items handled since `since`, and the smoothed rate before that.
    pub(super) handled: u64,
    pub(super) since: u64,
    pub(super) throughput: f64,
}

impl RunQueue {
    pub(super) fn new(scheduling: Box<dyn Scheduling>) -> Self {
        Self { scheduling, ready: 0, seated: 0, running: 0, handled: 0, since: 0, throughput: 0.0 }
    }

    pub(super) fn is_quiet(&self, stopped: bool) -> bool {
        self.running == 0 && self.seated == 0 && (stopped || self.ready == 0)
    }
}

/// Where a worker's task stands. Only that task reads or writes it.
struct Seat(AtomicU8);

impl Seat {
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
struct Shift {
    items: u32,
    ended: u64,
    still_ready: Option<Arc<Instance>>,
}

impl Kernel {
    /// Hands an instance that has just become ready to the scheduler.
    pub(super) fn schedule(self: &Arc<Self>, instance: Arc<Instance>, hire: bool) {
        let mut queue = self.run_queue.lock();
        self.push(&mut queue, instance);
        if hire {
            self.hire(queue);
        }
    }

    /// Starts a worker if there is work for it and a seat.
    fn hire(self: &Arc<Self>, mut queue: parking_lot::MutexGuard<'_, RunQueue>) {
        if queue.ready > 0 && queue.seated < self.workers && self.may_start(&queue) {
            queue.seated += 1;
            drop(queue);
            self.runtime.spawn(self.clone().work());
        } else if self.has_reached(Phase::Draining) {
            self.quiet.notify_waiters();
        }
    }

    fn may_start(&self, queue: &RunQueue) -> bool {
        queue.running < self.concurrency && !self.has_reached(Phase::Stopped)
    }

    fn push(&self, queue: &mut RunQueue, instance: Arc<Instance>) {
        queue.ready += 1;
        let ready = Ready { instance, epoch: self.epoch };
        if self.contain("the scheduling policy", || queue.scheduling.push(ready)).is_none() {
            self.replace_scheduler(queue);
        }
    }

    fn pop(&self, queue: &mut RunQueue) -> Option<(Arc<Instance>, u32)> {
        while queue.ready > 0 && self.may_start(queue) {
            match self.contain("the scheduling policy", || Some((queue.scheduling.pop()?, queue.scheduling.quantum())))
            {
                Some(Some((ready, quantum))) => {
                    queue.ready -= 1;
                    return Some((ready.instance, quantum));
                }
                _ => self.replace_scheduler(queue),
            }
        }
        None
    }

    /// A scheduler that panics or withholds agents may have lost some, so they are looked for afresh.
    #[cold]
    fn replace_scheduler(&self, queue: &mut RunQueue) {
        tracing::error!("the scheduling policy failed; round-robin takes its place");
        (queue.scheduling, queue.ready) = (Box::new(RoundRobin::default()), 0);
        for instance in self.agents.iter().flat_map(super::Registered::instances) {
            if instance.lock().status == Status::Ready {
                self.push(queue, instance);
            }
        }
    }

    /// Reports the last shift and takes the next agent. With none, the worker has left its seat and must end.
    fn next(self: &Arc<Self>, last: Option<Shift>, seat: &Seat) -> Option<(Arc<Instance>, u32)> {
        let mut queue = self.run_queue.lock();
        if let Some(shift) = last {
            queue.running -= 1;
            let span = shift.ended.saturating_sub(queue.since);
            if span >= super::stats::WINDOW {
                queue.throughput = super::stats::smooth(queue.throughput, queue.handled as f64, span);
                (queue.handled, queue.since) = (0, shift.ended);
            }
            queue.handled += u64::from(shift.items);
            if let Some(instance) = shift.still_ready {
                self.push(&mut queue, instance);
            }
        }
        if seat.is(Seat::GIVEN_UP) && queue.seated < self.workers {
            queue.seated += 1;
            seat.set(Seat::TAKEN);
        }
        let next = if seat.is(Seat::TAKEN) { self.pop(&mut queue) } else { None };
        match next {
            Some(_) => queue.running += 1,
            None => queue.seated -= usize::from(seat.is(Seat::TAKEN)),
        }
        self.running.store(queue.running, Ordering::Relaxed);
        self.hire(queue);
        next
    }

    // Boxed to name its type: a worker hires workers.
    fn work(self: Arc<Self>) -> crate::BoxFuture<'static, ()> {
        Box::pin(async move {
            let seat = Seat(AtomicU8::new(Seat::TAKEN));
            let mut shifts = pin!(self.shifts(&seat));
            poll_fn(|task| {
                let poll = shifts.as_mut().poll(task);
                if poll.is_pending() && seat.is(Seat::TAKEN) {
                    seat.set(Seat::GIVEN_UP);
                    let mut queue = self.run_queue.lock();
                    queue.seated -= 1;
                    self.hire(queue);
                }
                poll
            })
            .await;
        })
    }

    async fn shifts(self: &Arc<Self>, seat: &Seat) {
        let Some((instance, mut quantum)) = self.next(None, seat) else { return };
        let mut cx = Context::new(self.clone(), instance);
        let mut now = self.now();
        let (mut rested, mut items) = (now, 0);
        loop {
            let mut shift = self.shift(&mut cx, quantum, now, seat).await;
            (now, items) = (shift.ended, items + shift.items);
            if seat.is(Seat::TAKEN) && (items >= ITEMS_BETWEEN_YIELDS || now - rested >= SLICE) {
                seat.set(Seat::YIELDING);
                tokio::task::yield_now().await;
                seat.set(Seat::TAKEN);
                now = self.now();
                (rested, items, shift.ended) = (now, 0, now);
            }
            let Some(next) = self.next(Some(shift), seat) else { return };
            (cx.instance, quantum) = next;
        }
    }

    /// Runs up to `quantum` items of the context's instance.
    async fn shift(self: &Arc<Self>, cx: &mut Context, quantum: u32, began: u64, seat: &Seat) -> Shift {
        let mut shift = Shift { items: 0, ended: began, still_ready: None };
        let (mut item, mut agent) = {
            let mut state = cx.instance.lock();
            // Only a replaced scheduler gives an instance twice.
            let ready = state.status == Status::Ready;
            let Some(item) = ready.then(|| self.take(&cx.instance, &mut state)).flatten() else { return shift };
            state.status = Status::Running;
            let Mind { agent, knowledge } = std::mem::take(&mut state.mind);
            cx.knowledge = knowledge;
            (item, agent)
        };
        loop {
            let after = self.handle(cx, &mut agent, item).await;
            shift.items += 1;
            // Reading the clock costs as much as a quick handler. A slow one is noticed after its first item.
            let timed = shift.items.is_power_of_two();
            if timed {
                shift.ended = self.now();
            }
            let mut state = cx.instance.lock();
            state.end_attempt();
            let hold = match after {
                After::Gone => None,
                After::Requeue(item) => {
                    state.pin(*item);
                    None
                }
                After::Hold(mut item, until) => {
                    item.pinned = true;
                    state.mailbox.push_front(*item);
                    Some(until)
                }
            };
            let go_on = hold.is_none()
                && shift.items < quantum
                && shift.ended - began < SLICE
                && seat.is(Seat::TAKEN)
                && !self.has_reached(Phase::Stopped);
            if let Some(next) = go_on.then(|| self.take(&cx.instance, &mut state)).flatten() {
                item = next;
                continue;
            }
            if !timed {
                shift.ended = self.now();
            }
            let queue = state.len();
            state.stats.add(shift.items, shift.ended - began, queue, shift.ended);
            state.mind = Mind { agent, knowledge: std::mem::take(&mut cx.knowledge) };
            shift.still_ready = self.put_back(&cx.instance, &mut state, hold).then(|| cx.instance.clone());
            drop(state);
            self.room.offer();
            return shift;
        }
    }

    fn take(&self, instance: &Instance, state: &mut State) -> Option<Item> {
        let item = state.mailbox.pop_front()?;
        state.woken = false;
        state.offer_room();
        if self.agent_of(instance).preemptive {
            let rare = state.rare.get_or_insert_default();
            (rare.running, rare.began) = (Some(item.percept.clone()), Some(self.now()));
        }
        Some(item)
    }

    /// Ends `Running`. Returns whether the instance is ready again.
    fn put_back(&self, instance: &Arc<Instance>, state: &mut State, hold: Option<Option<Duration>>) -> bool {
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
            if !std::mem::replace(&mut state.warm, true) {
                state.mailbox = Default::default();
            }
            self.sweep_later(instance, state);
        }
        state.status == Status::Ready
    }
}
