//! A cap on calls in flight, with a bounded queue in which agents take turns.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::tool::Concurrency;

#[derive(Default)]
pub(in crate::tool) struct CallSlots(Mutex<SlotsState>);

#[derive(Default)]
struct SlotsState {
    in_use: usize,
    waiting: usize,
    tickets: u64,
    /// One line for each agent that waits. The first is served next, and then goes to the back.
    lines: VecDeque<(Arc<str>, VecDeque<SlotWaiter>)>,
}

struct SlotWaiter {
    ticket: u64,
    limit: usize,
    wake: oneshot::Sender<()>,
}

/// A slot, or a place in the queue for one. Dropping it gives up either.
pub(in crate::tool) struct SlotClaim<'a> {
    slots: &'a CallSlots,
    queued: Option<(u64, oneshot::Receiver<()>)>,
}

impl CallSlots {
    /// Takes a slot or joins the queue, unless that is full.
    pub(in crate::tool) fn claim(
        &self,
        settings: &Concurrency,
        agent: &Arc<str>,
    ) -> Option<SlotClaim<'_>> {
        let mut state = self.0.lock();
        if state.waiting == 0 && state.in_use < settings.limit {
            state.in_use += 1;
            return Some(SlotClaim {
                slots: self,
                queued: None,
            });
        }
        if state.waiting >= settings.queue {
            return None;
        }
        state.waiting += 1;
        state.tickets += 1;
        let ticket = state.tickets;
        let (wake, woken) = oneshot::channel();
        let waiter = SlotWaiter {
            ticket,
            limit: settings.limit,
            wake,
        };
        match state.lines.iter_mut().find(|(owner, _)| owner == agent) {
            Some((_, line)) => line.push_back(waiter),
            None => state.lines.push_back((agent.clone(), [waiter].into())),
        }
        Some(SlotClaim {
            slots: self,
            queued: Some((ticket, woken)),
        })
    }

    /// The calls that run and those that wait.
    pub(in crate::tool) fn load(&self) -> (usize, usize) {
        let state = self.0.lock();
        (state.in_use, state.waiting)
    }
}

impl SlotsState {
    fn serve(&mut self) {
        while let Some((_, line)) = self.lines.front_mut()
            && let Some(waiter) = line.pop_front_if(|waiter| self.in_use < waiter.limit)
        {
            if line.is_empty() {
                self.lines.pop_front();
            } else {
                self.lines.rotate_left(1);
            }
            self.in_use += 1;
            self.waiting -= 1;
            // A claim leaves the queue before its receiver is dropped, so this arrives.
            let _ = waiter.wake.send(());
        }
    }

    fn leave(&mut self, ticket: u64) {
        self.waiting -= 1;
        self.lines.retain_mut(|(_, line)| {
            if let Ok(place) = line.binary_search_by_key(&ticket, |waiter| waiter.ticket) {
                line.remove(place);
            }
            !line.is_empty()
        });
    }
}

impl SlotClaim<'_> {
    pub(in crate::tool) fn is_queued(&self) -> bool {
        self.queued.is_some()
    }

    pub(in crate::tool) async fn granted(&mut self) {
        if let Some((_, woken)) = &mut self.queued {
            let _ = woken.await;
            self.queued = None;
        }
    }
}

impl Drop for SlotClaim<'_> {
    fn drop(&mut self) {
        let mut state = self.slots.0.lock();
        match self
            .queued
            .as_mut()
            .and_then(|(ticket, woken)| woken.try_recv().is_err().then_some(*ticket))
        {
            Some(ticket) => state.leave(ticket),
            None => state.in_use -= 1,
        }
        state.serve();
    }
}
