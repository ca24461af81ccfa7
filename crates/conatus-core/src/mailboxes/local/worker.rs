//! Workers: tasks that take ready instances from the scheduler and run their items.
//!
//! A worker holds one of a few slots. When a handler awaits, its task gives up the slot, so that
//! another worker can start, and stays with that handler. So a quick handler costs no task, and a
//! waiting one holds no slot.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::LocalMailboxes;
use super::instance::{InstanceState, LocalInstance, RunState};
use super::scheduler::{Assignment, LockedScheduler};
use crate::agent::{DynAgent, Outgoing};
use crate::executor::After;
use crate::kernel::{AttemptEnd, Item, Phase, STALL};
use crate::{BoxFuture, CancelReason, Context};

/// After this many nanoseconds an instance gives way to the next, and a worker to the runtime's
/// other tasks.
const SLICE: u64 = 1_000_000;
/// A worker also gives way after this many items, since a paused clock shows no time passing.
const ITEMS_BETWEEN_YIELDS: u32 = 16_384;

/// A worker's slot. Only its own task uses it: the flags are atomic so that the task is `Send`.
struct WorkerSlot {
    is_held: AtomicBool,
    /// The task is pending only to let others run, and keeps the slot.
    is_yielding: AtomicBool,
}

impl WorkerSlot {
    fn is_held(&self) -> bool {
        self.is_held.load(Ordering::Relaxed)
    }

    fn set_held(&self, is_held: bool) {
        self.is_held.store(is_held, Ordering::Relaxed);
    }

    async fn yield_now(&self) {
        self.is_yielding.store(true, Ordering::Relaxed);
        tokio::task::yield_now().await;
        self.is_yielding.store(false, Ordering::Relaxed);
    }
}

/// Why the item at the head of a mailbox holds it up.
enum Hold {
    For(Duration),
    UntilWoken,
}

struct WorkerTask<'a> {
    local: &'a LocalMailboxes,
    slot: &'a WorkerSlot,
    cx: Context,
    /// Instances that this worker has made ready. It hands them over as it takes its next, so that
    /// it can run one of them itself rather than start another worker.
    readied: Vec<Arc<LocalInstance>>,
    /// When it last read the clock.
    now: u64,
}

impl LocalMailboxes {
    /// Hands an instance that has just become ready to the scheduler.
    pub(super) fn schedule(&self, instance: Arc<LocalInstance>) {
        let mut scheduler = self.scheduler.lock();
        scheduler.push(instance);
        self.unlock(scheduler);
    }

    fn unlock(&self, scheduler: LockedScheduler<'_>) {
        if scheduler.unlock() {
            self.spawn(work);
        }
    }

    /// The next instance for a worker. With none, the worker has left its slot and must end.
    fn assign(&self, mut scheduler: LockedScheduler<'_>, slot: &WorkerSlot) -> Option<Assignment> {
        let mut next = None;
        if slot.is_held() || scheduler.take_slot() {
            next = scheduler.pop();
            if next.is_none() {
                scheduler.give_up_slot();
            }
        }
        slot.set_held(next.is_some());
        self.unlock(scheduler);
        next
    }
}

/// One worker, for which a slot has been taken. It is boxed to name its type, since a worker starts
/// workers.
fn work(local: Arc<LocalMailboxes>) -> BoxFuture<'static, ()> {
    Box::pin(async move {
        let slot = WorkerSlot {
            is_held: AtomicBool::new(true),
            is_yielding: AtomicBool::new(false),
        };
        let Some(first) = local.assign(local.scheduler.lock(), &slot) else {
            return;
        };
        let mut worker = WorkerTask {
            local: &local,
            slot: &slot,
            cx: local
                .executor
                .context(local.clone(), first.instance.clone()),
            readied: Vec::new(),
            now: local.kernel.now(),
        };
        let mut running = pin!(worker.run(first));
        poll_fn(|task| {
            let poll = running.as_mut().poll(task);
            if poll.is_pending() && slot.is_held() && !slot.is_yielding.load(Ordering::Relaxed) {
                slot.set_held(false);
                let mut scheduler = local.scheduler.lock();
                scheduler.give_up_slot();
                local.unlock(scheduler);
            }
            poll
        })
        .await;
    })
}

impl WorkerTask<'_> {
    /// Runs one instance after another, for as long as there is one for it.
    async fn run(&mut self, mut assignment: Assignment) {
        let mut last_yield = self.now;
        let mut items_since_yield = 0;
        loop {
            let items = self.run_slice(assignment).await;
            items_since_yield += items;
            let is_due =
                items_since_yield >= ITEMS_BETWEEN_YIELDS || self.now - last_yield >= SLICE;
            if is_due && self.slot.is_held() {
                self.hand_over();
                self.slot.yield_now().await;
                self.now = self.local.kernel.now();
                last_yield = self.now;
                items_since_yield = 0;
            }
            let mut scheduler = self.local.scheduler.lock();
            scheduler.end(items, self.now);
            for instance in self.readied.drain(..) {
                scheduler.push(instance);
            }
            match self.local.assign(scheduler, self.slot) {
                Some(next) => assignment = next,
                None => return,
            }
            self.cx.instance = assignment.instance.clone();
        }
    }

    /// Runs up to a quantum of one instance's items, and returns how many.
    async fn run_slice(&mut self, Assignment { instance, quantum }: Assignment) -> u32 {
        let local = self.local;
        let began = self.now;
        let (mut item, mut agent) = {
            let mut state = instance.lock();
            // Only a scheduling policy that has been replaced gives an instance twice.
            if state.run_state != RunState::Ready {
                return 0;
            }
            state.running_since = began;
            let Some(item) = state.mailbox.pop_front() else {
                return 0;
            };
            self.note_taken(&item, &instance, &mut state);
            state.run_state = RunState::Running;
            self.cx.knowledge = std::mem::take(&mut state.knowledge);
            (item, state.agent.take())
        };
        let mut items = 0;
        loop {
            let after = self.run_item(&instance, &mut agent, &mut item).await;
            let hold = self.dispose(after, &instance, item);
            items += 1;
            // Reading the clock costs as much as a quick handler. A slow one is noticed after the
            // first item.
            let has_read_clock = items % 16 == 1;
            if has_read_clock {
                self.now = local.kernel.now();
            }
            let mut state = instance.lock();
            state.attempt = None;
            let may_go_on = hold.is_none()
                && items < quantum
                && self.now - began < SLICE
                && self.slot.is_held()
                && !local.kernel.lifecycle.has_reached(Phase::Stopped);
            if may_go_on && let Some(next) = state.mailbox.pop_front() {
                item = next;
                self.note_taken(&item, &instance, &mut state);
                // The run queue is never locked under an instance.
                drop(state);
                self.hand_over();
                continue;
            }
            if !has_read_clock {
                self.now = local.kernel.now();
            }
            let queue = state.len();
            state.stats.add(items, self.now - began, queue, self.now);
            state.agent = agent;
            state.knowledge = std::mem::take(&mut self.cx.knowledge);
            self.stop_running(&instance, &mut state, hold);
            local.room.offer();
            return items;
        }
    }

    /// One attempt and its conclusion.
    async fn run_item(
        &mut self,
        instance: &Arc<LocalInstance>,
        agent: &mut Option<Box<dyn DynAgent>>,
        item: &mut Item,
    ) -> After {
        let local = self.local;
        let executor = &local.executor;
        let is_stored = item.is_stored();
        if is_stored {
            Box::pin(executor.wait_for_memory(item)).await;
            if local.stored_work.holds_back(instance, item) {
                item.unload();
                return After::Park;
            }
        }
        let mut attempt = executor
            .attempt(&**instance, &mut self.cx, agent, item)
            .await;
        if let Err(end) = &mut attempt
            && matches!(**end, AttemptEnd::Cancelled(CancelReason::Preemption))
            && (is_stored
                || instance
                    .lock()
                    .attempt
                    .as_ref()
                    .is_some_and(|it| it.requeue))
        {
            **end = AttemptEnd::Requeued;
        }
        let post = |outgoing| post(local, outgoing, &mut self.readied);
        executor
            .conclude(&**instance, &mut self.cx, item, attempt, post)
            .await
    }

    /// Sends an item where it goes after its attempt, and says whether it holds up its mailbox.
    fn dispose(&self, after: After, instance: &Arc<LocalInstance>, mut item: Item) -> Option<Hold> {
        let local = self.local;
        let hold = match after {
            After::Finished => {
                local.unfinished.fetch_sub(1, Ordering::SeqCst);
                local.kernel.contain("dropping a percept", || drop(item));
                return None;
            }
            After::Requeue => {
                instance.lock().pin(item);
                return None;
            }
            // A stored percept keeps its place in its key's order. Any other may be overtaken while
            // it waits.
            After::Retry(delay) if !item.is_stored() => {
                item.pinned = false;
                instance.lock().reserved += 1;
                local.queue_after(delay, instance.clone(), item);
                return None;
            }
            After::Retry(delay) => Hold::For(delay),
            After::Stall => Hold::For(STALL),
            After::Park | After::Suspend => Hold::UntilWoken,
        };
        instance.lock().hold(item);
        Some(hold)
    }

    /// Notes that `item` has left the mailbox to be run.
    fn note_taken(&self, item: &Item, instance: &LocalInstance, state: &mut InstanceState) {
        if self.local.agent_of(instance).is_preemptive {
            state.attempt.get_or_insert_default().percept = Some(item.percept.clone());
            state.running_since = self.local.kernel.now();
        }
        state.woken = false;
        state.offer_room();
    }

    fn stop_running(
        &mut self,
        instance: &Arc<LocalInstance>,
        state: &mut InstanceState,
        hold: Option<Hold>,
    ) {
        match hold {
            Some(Hold::For(delay)) => {
                state.run_state = RunState::Held;
                self.local.wake_after(delay, instance.clone());
            }
            // A wake that came during the attempt may be the very one that it would wait for.
            Some(Hold::UntilWoken) if !state.woken => state.run_state = RunState::Held,
            _ if state.mailbox.is_empty() => {
                state.run_state = RunState::Idle;
                // The buffer would be most of an idle agent's memory.
                state.mailbox = VecDeque::new();
                self.local.sweep_later(instance, state);
            }
            _ => {
                state.run_state = RunState::Ready;
                self.readied.push(instance.clone());
            }
        }
    }

    /// Schedules the instances that this worker has made ready, because it is not about to take its
    /// next.
    fn hand_over(&mut self) {
        if !self.readied.is_empty() {
            let mut scheduler = self.local.scheduler.lock();
            for instance in self.readied.drain(..) {
                scheduler.push(instance);
            }
            self.local.unlock(scheduler);
        }
    }
}

/// Lets one send of a handler that has succeeded go.
fn post(local: &LocalMailboxes, outgoing: Outgoing, readied: &mut Vec<Arc<LocalInstance>>) {
    let Outgoing { place, item, delay } = outgoing;
    let Ok(to) = LocalInstance::behind(place.instance) else {
        return;
    };
    let Some(item) = item else {
        return local.give_back(&to);
    };
    if let Some(delay) = delay {
        local.send_after(delay, to, item);
    } else if let Some(delay) = place.defer
        && !item.is_stored()
    {
        local.queue_after(delay, to, item);
    } else if local.insert(&to, to.lock(), item) {
        readied.push(to);
    }
}
