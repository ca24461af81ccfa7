//! The way into a mailbox: backpressure and admission for a place, then ordering and preemption.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::MutexGuard;

use super::LocalMailboxes;
use super::instance::{InstanceState, LocalInstance, RunState};
use super::room::Waiter;
use crate::kernel::{Item, Offer, Phase, Refused, Registered, Sender};
use crate::policy::{self, Admission, Load, Mailbox, Policies, Preemption, Pressure, Running};
use crate::{CancelReason, Kind};

/// Why a percept has no place.
pub(super) enum NoPlace {
    /// It may wait for the host.
    HostFull,
    /// It may wait for the mailbox.
    MailboxFull,
    Refused(Refused),
}

/// How long admission wants an item put off, if it does.
pub(super) type Deferral = Option<Duration>;

impl LocalMailboxes {
    /// Takes a place if there is one now. `to` is replaced if it has been evicted.
    pub(super) fn try_reserve(
        &self,
        to: &mut Arc<LocalInstance>,
        offer: Offer<'_>,
    ) -> Result<Deferral, NoPlace> {
        if offer.sender.is_shut_out(&self.kernel) {
            return Err(NoPlace::Refused(Refused::Stopped));
        }
        let policies = self.agent_of(to).policies(offer.engine);
        if matches!(offer.sender, Sender::Outside | Sender::Handler) {
            match (self.pressure(policies, offer.stored), offer.sender) {
                (Pressure::Normal, _) | (Pressure::Throttle, Sender::Handler) => {}
                (Pressure::Throttle | Pressure::Full, _) => return Err(NoPlace::HostFull),
                (Pressure::Shed, _) => return Err(NoPlace::Refused(Refused::Shed)),
            }
        }
        let admission = loop {
            match self.admit(to, policies, offer) {
                Some(admission) => break admission,
                None => *to = self.look_up(to.agent, to.address.key()),
            }
        };
        match admission {
            Admission::Accept => Ok(None),
            Admission::Defer(delay) => Ok(Some(delay)),
            Admission::Full => Err(NoPlace::MailboxFull),
            Admission::Reject(reason) => Err(NoPlace::Refused(Refused::Rejected(reason))),
        }
    }

    /// Asks admission, and reserves the place if it agrees. It gives nothing if its answer is out
    /// of date, or the instance has been evicted.
    fn admit(
        &self,
        to: &LocalInstance,
        policies: &Policies,
        offer: Offer<'_>,
    ) -> Option<Admission> {
        let overdue = self.kernel.is_overdue(offer.percept);
        let mut state = to.lock();
        let mailbox = Mailbox {
            len: state.len(),
            busy: state.run_state == RunState::Running,
            stored: offer.stored,
            overdue,
        };
        let chosen = match &policies.admission {
            _ if offer.sender == Sender::Store => Some(Admission::Accept),
            // The user's policy runs unlocked, so it may look at the host. If the mailbox grows
            // meanwhile it is asked again, so its bound holds all the same.
            Some(decide) => MutexGuard::unlocked(&mut state, || {
                self.kernel
                    .contain("the admission policy", || decide(offer.percept, mailbox))
            }),
            None => None,
        };
        if state.run_state == RunState::Evicted || state.len() > mailbox.len {
            return None;
        }
        let admission = chosen.unwrap_or_else(|| policy::bounded(256)(offer.percept, mailbox));
        if matches!(admission, Admission::Accept | Admission::Defer(_)) {
            state.reserved += 1;
            self.unfinished.fetch_add(1, Ordering::SeqCst);
        }
        Some(admission)
    }

    pub(super) fn pressure(&self, policies: &Policies, stored: bool) -> Pressure {
        let running = self.scheduler.running();
        let unfinished = self.unfinished.load(Ordering::SeqCst);
        let load = Load {
            queued: unfinished.saturating_sub(running),
            running,
            stored,
        };
        let chosen = policies.backpressure.as_ref().and_then(|decide| {
            self.kernel
                .contain("the backpressure policy", || decide(load))
        });
        chosen.unwrap_or_else(|| policy::throttle(10_000, 50_000)(load))
    }

    /// Goes on from a [`try_reserve`](Self::try_reserve) that found no place: waits and tries again
    /// until there is one, or the percept is refused.
    pub(super) async fn wait_for_place(
        &self,
        to: &mut Arc<LocalInstance>,
        offer: Offer<'_>,
        mut no_place: NoPlace,
    ) -> Result<Deferral, Refused> {
        // A tick in memory does not wait for a mailbox, so that one slow agent stops no timer.
        let waits_for_mailbox = offer.stored || offer.percept.kind() != Kind::Tick;
        let mut last_waiter: Option<Waiter> = None;
        loop {
            let room = match no_place {
                NoPlace::HostFull => self.room.clone(),
                NoPlace::MailboxFull if waits_for_mailbox => {
                    to.lock().room.get_or_insert_default().clone()
                }
                no_place => return Err(self.refuse(to, no_place)),
            };
            let waiter = match last_waiter.take() {
                Some(waiter) if waiter.is_in(&room) => {
                    waiter.wait().await;
                    waiter
                }
                // A newcomer looks once more before it waits: a place may have been freed before
                // anyone knew that it is wanted.
                _ => Waiter::new(room),
            };
            waiter.announce();
            match self.try_reserve(to, offer) {
                Ok(deferral) => return Ok(deferral),
                Err(again) => no_place = again,
            }
            last_waiter = Some(waiter);
        }
    }

    /// Counts a percept that will not wait for a place, and says why it has none.
    pub(super) fn refuse(&self, to: &LocalInstance, no_place: NoPlace) -> Refused {
        self.agent_of(to).count_refusal(match no_place {
            NoPlace::HostFull | NoPlace::MailboxFull => Refused::Full,
            NoPlace::Refused(reason) => reason,
        })
    }

    /// Gives a reserved place back.
    pub(super) fn give_back(&self, instance: &Arc<LocalInstance>) {
        let mut state = instance.lock();
        state.reserved -= 1;
        state.offer_room();
        self.sweep_later(instance, &mut state);
        self.unfinished.fetch_sub(1, Ordering::SeqCst);
        self.room.offer();
    }

    /// Puts `item` in its reserved place, and schedules the instance if it was idle.
    pub(super) fn queue(&self, to: Arc<LocalInstance>, item: Item) {
        if self.insert(&to, item) {
            self.schedule(to);
        }
    }

    /// Puts `item` in its reserved place. Returns whether the instance has become ready, and so
    /// must be scheduled.
    pub(super) fn insert(&self, to: &LocalInstance, item: Item) -> bool {
        let agent = self.agent_of(to);
        let mut state = to.lock();
        state.reserved -= 1;
        // A stop sets the phase, and then empties each mailbox under its lock. So an item is either
        // abandoned here, or found there.
        if self.kernel.lifecycle.has_reached(Phase::Stopped) {
            MutexGuard::unlocked(&mut state, || self.abandon(to, item));
            return false;
        }
        if self.preempts(agent, &mut state, &item) {
            state.pin(item);
            return false;
        }
        let passes = |other: &Item| !other.pinned && self.goes_ahead(agent, &item, other);
        if state.mailbox.back().is_some_and(passes) {
            let at = state.mailbox.partition_point(|other| !passes(other));
            state.mailbox.insert(at, item);
        } else {
            state.mailbox.push_back(item);
        }
        let was_idle = state.run_state == RunState::Idle;
        if was_idle {
            state.run_state = RunState::Ready;
        }
        was_idle
    }

    /// Ends an item that the host will not get to.
    pub(super) fn abandon(&self, instance: &LocalInstance, item: Item) {
        self.executor.abandon(instance, item);
        self.unfinished.fetch_sub(1, Ordering::SeqCst);
    }

    fn goes_ahead(&self, agent: &Registered, new: &Item, old: &Item) -> bool {
        let chosen = agent
            .definition
            .policies
            .ordering
            .as_ref()
            .and_then(|order| {
                self.kernel
                    .contain("the ordering policy", || order(&new.percept, &old.percept))
            });
        chosen
            .unwrap_or_else(|| policy::by_urgency(&new.percept, &old.percept))
            .is_lt()
    }

    /// Asks preemption about a new item, and signals the running one if it says so.
    fn preempts(&self, agent: &Registered, state: &mut InstanceState, item: &Item) -> bool {
        let Some(attempt) = &mut state.attempt else {
            return false;
        };
        let Some(percept) = &attempt.percept else {
            return false;
        };
        let Some(decide) = &agent.policies(item.engine).preemption else {
            return false;
        };
        // A retry is not new work.
        if item.failures > 0 {
            return false;
        }
        let elapsed = Duration::from_nanos(self.kernel.now().saturating_sub(state.running_since));
        let running = Running { percept, elapsed };
        let chosen = self
            .kernel
            .contain("the preemption policy", || decide(&item.percept, running));
        let Some(Preemption::Cooperative { requeue }) = chosen else {
            return false;
        };
        attempt.requeue = requeue;
        attempt.cancel.raise(CancelReason::Preemption);
        true
    }
}
