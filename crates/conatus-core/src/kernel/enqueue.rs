//! The way into a mailbox: backpressure, admission, ordering and preemption.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::Notify;

use super::instance::{State, Status};
use super::stats::Outcome;
use super::{EngineIndex, Instance, Item, Kernel, Phase};
use crate::policy::{self, Admission, Load, Mailbox, Preemption, Pressure, Running};
use crate::{CancelReason, Kind, Percept};

/// A percept was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Receipt {
    /// It is in the mailbox.
    Accepted,
    /// It enters the mailbox after this long.
    Deferred(Duration),
    /// It is a tick, and one of its topic already waits.
    Collapsed,
}

/// Why a percept was not taken.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refused {
    /// There is no room, and the sender does not wait.
    #[error("there is no room for it")]
    Full,
    /// Admission refused it.
    #[error("it was rejected: {0}")]
    Rejected(&'static str),
    /// Backpressure refused it.
    #[error("it was shed, because the host is overloaded")]
    Shed,
    /// No agent has this name.
    #[error("there is no agent named `{0}`")]
    UnknownAgent(Box<str>),
    /// It is past a limit, or its address is of the wrong shape.
    #[error("{0}")]
    Invalid(&'static str),
    /// The host is stopping or has stopped.
    #[error("the host has stopped")]
    Stopped,
}

/// A percept that was not taken, handed back with the reason.
#[derive(Debug, thiserror::Error)]
#[error("`{}` was not sent: {reason}", percept.topic())]
pub struct SendError {
    /// Why.
    pub reason: Refused,
    /// The percept.
    pub percept: Percept,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Outside,
    /// An outside sender that holds a place for the same percept already. Backpressure has had its
    /// say.
    OutsideAgain,
    Handler,
}

/// Why a percept cannot be taken now.
enum Blocked {
    Host,
    Mailbox,
    Evicted,
    For(Refused),
}

/// A place in a mailbox. It must be filled or released.
pub(crate) struct Reservation {
    pub(crate) instance: Arc<Instance>,
    pub(crate) defer: Option<Duration>,
}

/// Where outside senders wait. Each wakes the next as it leaves, so that one freed place wakes one
/// sender.
#[derive(Default)]
pub(super) struct Room {
    wanted: AtomicBool,
    freed: Notify,
}

impl Room {
    #[inline]
    pub(super) fn offer(&self) {
        if self.wanted.load(Ordering::SeqCst) && self.wanted.swap(false, Ordering::SeqCst) {
            self.freed.notify_one();
        }
    }
}

/// A sender's place in the line for a mailbox, or without one for the host.
struct InLine<'a>(&'a Kernel, Option<Arc<Room>>);

impl InLine<'_> {
    fn room(&self) -> &Room {
        self.1.as_deref().unwrap_or(&self.0.room)
    }
}

impl Drop for InLine<'_> {
    fn drop(&mut self) {
        self.room().freed.notify_one();
    }
}

impl Kernel {
    /// Queues `item` if there is room now.
    pub(crate) fn try_send(
        self: &Arc<Self>,
        to: &Arc<Instance>,
        item: Item,
        origin: Origin,
    ) -> Result<Receipt, SendError> {
        if self.records.is_shared() {
            return self.post(to, item).map(|_| Receipt::Accepted);
        }
        let place = self.at_once(to, |instance| {
            self.place(instance, &item.percept, item.engine, origin)
        });
        self.take_place(place, item)
    }

    /// Queues `item`, waiting for room. A tick does not wait for a mailbox, so that one slow agent
    /// stops no timer.
    pub(crate) async fn send(
        self: &Arc<Self>,
        to: &Arc<Instance>,
        item: Item,
    ) -> Result<Receipt, SendError> {
        if self.records.is_shared() {
            return Box::pin(self.post(to, item)?).await;
        }
        let place = |instance: &Arc<Instance>| {
            self.place(instance, &item.percept, item.engine, Origin::Outside)
        };
        self.take_place(
            self.when_room(to, item.percept.kind() != Kind::Tick, place)
                .await,
            item,
        )
    }

    /// Does for a percept under the built-in policies what [`send`](Self::send) would, under one
    /// lock instead of two. It gives the percept back, uncounted, in any other case than that it is
    /// accepted now.
    #[inline(always)]
    pub(crate) fn send_plain(
        self: &Arc<Self>,
        to: &Arc<Instance>,
        percept: Percept,
    ) -> Option<Percept> {
        let agent = self.agent_of(to);
        if !agent.plain
            || percept.kind() == Kind::Tick
            || (agent.definition.keyed && to.address.key.is_none())
        {
            return Some(percept);
        }
        let mut state = to.lock();
        if self
            .admit(to, &state, &percept, super::DIRECT, Origin::Outside, false)
            .is_err()
        {
            return Some(percept);
        }
        let ready = self.insert(to, &mut state, Item::new(percept, super::DIRECT));
        drop(state);
        if ready {
            self.schedule(to.clone());
        }
        None
    }

    fn take_place(
        self: &Arc<Self>,
        place: Result<Option<Reservation>, Refused>,
        item: Item,
    ) -> Result<Receipt, SendError> {
        match place {
            Ok(Some(place)) => {
                let receipt = place.defer.map_or(Receipt::Accepted, Receipt::Deferred);
                self.fill(place, item);
                Ok(receipt)
            }
            Ok(None) => Ok(Receipt::Collapsed),
            Err(reason) => Err(SendError {
                reason,
                percept: item.percept,
            }),
        }
    }

    /// Takes a place for a handler's send, if there is one now.
    #[inline]
    pub(crate) fn reserve(
        &self,
        to: &Arc<Instance>,
        percept: &Percept,
        stored: bool,
    ) -> Result<Reservation, Refused> {
        self.at_once(to, |instance| {
            self.reserve_in(
                instance,
                &mut instance.lock(),
                percept,
                super::DIRECT,
                Origin::Handler,
                stored,
            )
        })
    }

    /// Takes a place for a percept that is about to be stored, waiting for room.
    pub(super) async fn reserve_stored(
        &self,
        to: &Arc<Instance>,
        percept: &Percept,
        engine: EngineIndex,
        origin: Origin,
    ) -> Result<Reservation, Refused> {
        self.when_room(to, true, |instance| {
            self.reserve_in(
                instance,
                &mut instance.lock(),
                percept,
                engine,
                origin,
                true,
            )
        })
        .await
    }

    /// Takes a place for a percept that was accepted earlier, whatever the policies would say now.
    pub(super) fn reserve_anyway(&self, to: &crate::Address) -> Result<Reservation, Refused> {
        loop {
            let instance = self.instance(to.agent(), to.key())?;
            let mut state = instance.lock();
            if state.status != Status::Evicted {
                state.reserved += 1;
                self.unfinished.fetch_add(1, Ordering::SeqCst);
                drop(state);
                return Ok(Reservation {
                    instance,
                    defer: None,
                });
            }
        }
    }

    pub(crate) fn release(&self, reservation: &Reservation) {
        let mut state = reservation.instance.lock();
        state.reserved -= 1;
        state.offer_room();
        self.sweep_later(&reservation.instance, &mut state);
        self.unfinished.fetch_sub(1, Ordering::SeqCst);
        self.room.offer();
    }

    /// Puts `item` in its reserved place.
    pub(crate) fn fill(self: &Arc<Self>, reservation: Reservation, item: Item) {
        if let Some(ready) = self.fill_quietly(reservation, item) {
            self.schedule(ready);
        }
    }

    /// Like [`fill`](Self::fill), and leaves it to the caller to schedule the instance if that has
    /// become ready.
    #[inline(always)]
    pub(crate) fn fill_quietly(
        self: &Arc<Self>,
        reservation: Reservation,
        item: Item,
    ) -> Option<Arc<Instance>> {
        let Reservation { instance, defer } = reservation;
        if let Some(delay) = defer.filter(|_| !item.is_stored()) {
            self.postpone(instance, item, delay);
            return None;
        }
        let mut state = instance.lock();
        state.reserved -= 1;
        if self.has_reached(Phase::Stopped) {
            drop(state);
            self.abandon(&instance, item);
            return None;
        }
        let ready = self.insert(&instance, &mut state, item);
        drop(state);
        ready.then_some(instance)
    }

    #[inline]
    fn at_once<T>(
        &self,
        to: &Arc<Instance>,
        mut attempt: impl FnMut(&Arc<Instance>) -> Result<T, Blocked>,
    ) -> Result<T, Refused> {
        let mut to = Cow::Borrowed(to);
        loop {
            match attempt(&to) {
                Ok(taken) => return Ok(taken),
                Err(Blocked::Evicted) => {
                    to = Cow::Owned(self.instance(to.address.agent(), to.address.key())?)
                }
                Err(Blocked::For(reason)) => return Err(self.refuse(&to, reason)),
                Err(Blocked::Host | Blocked::Mailbox) => {
                    return Err(self.refuse(&to, Refused::Full));
                }
            }
        }
    }

    async fn when_room<T>(
        &self,
        to: &Arc<Instance>,
        patient: bool,
        mut attempt: impl FnMut(&Arc<Instance>) -> Result<T, Blocked>,
    ) -> Result<T, Refused> {
        let mut to = Cow::Borrowed(to);
        let mut line: Option<InLine<'_>> = None;
        loop {
            if let Some(line) = &line {
                line.room().wanted.store(true, Ordering::SeqCst);
            }
            let room = match attempt(&to) {
                Ok(taken) => return Ok(taken),
                Err(Blocked::For(reason)) => return Err(self.refuse(&to, reason)),
                Err(Blocked::Mailbox) if !patient => return Err(self.refuse(&to, Refused::Full)),
                Err(Blocked::Evicted) => {
                    to = Cow::Owned(self.instance(to.address.agent(), to.address.key())?);
                    continue;
                }
                Err(Blocked::Host) => None,
                Err(Blocked::Mailbox) => Some(
                    to.lock()
                        .rare
                        .get_or_insert_default()
                        .room
                        .get_or_insert_default()
                        .clone(),
                ),
            };
            match &line {
                // A user's policy may change its mind with no place being freed, hence the limit.
                Some(line)
                    if line.1.as_ref().map(Arc::as_ptr) == room.as_ref().map(Arc::as_ptr) =>
                {
                    tokio::time::timeout(Duration::from_secs(1), line.room().freed.notified())
                        .await
                        .ok();
                }
                // Join the line, then look once more: a place may have been freed in between.
                _ => line = Some(InLine(self, room)),
            }
        }
    }

    /// Wakes every waiting sender, to find that the host is stopping.
    pub(super) fn dismiss_senders(&self) {
        self.room.freed.notify_one();
        for instance in self.agents.iter().flat_map(super::Registered::instances) {
            instance.lock().offer_room();
        }
    }

    #[cold]
    fn refuse(&self, to: &Instance, reason: Refused) -> Refused {
        match reason {
            Refused::Full | Refused::Rejected(_) => self.agent_of(to).count(Outcome::Rejected, 1),
            Refused::Shed => self.agent_of(to).count(Outcome::Shed, 1),
            _ => {}
        }
        reason
    }

    /// A place for a percept in memory, or none for a tick that is not needed.
    fn place(
        &self,
        to: &Arc<Instance>,
        percept: &Percept,
        engine: EngineIndex,
        origin: Origin,
    ) -> Result<Option<Reservation>, Blocked> {
        let mut state = to.lock();
        let waits = |other: &Item| {
            other.percept.kind() == Kind::Tick
                && other.engine == engine
                && other.percept.topic() == percept.topic()
        };
        if percept.kind() == Kind::Tick && state.mailbox.iter().any(waits) {
            self.agent_of(to).count(Outcome::Collapsed, 1);
            return Ok(None);
        }
        self.reserve_in(to, &mut state, percept, engine, origin, false)
            .map(Some)
    }

    #[inline]
    fn reserve_in(
        &self,
        to: &Arc<Instance>,
        state: &mut State,
        percept: &Percept,
        engine: EngineIndex,
        origin: Origin,
        stored: bool,
    ) -> Result<Reservation, Blocked> {
        let defer = self.admit(to, state, percept, engine, origin, stored)?;
        state.reserved += 1;
        Ok(Reservation {
            instance: to.clone(),
            defer,
        })
    }

    #[inline(always)]
    pub(super) fn pressure(&self, policies: &policy::Policies, stored: bool) -> Pressure {
        let running = self.running.load(Ordering::Relaxed);
        let load = Load {
            queued: self
                .unfinished
                .load(Ordering::SeqCst)
                .saturating_sub(running),
            running,
            stored,
        };
        let chosen = policies
            .backpressure
            .as_ref()
            .and_then(|decide| self.contain("the backpressure policy", || decide(load)));
        chosen.unwrap_or_else(|| policy::throttle(10_000, 50_000)(load))
    }

    /// Asks backpressure and admission. On success the item counts as unfinished, and may have to
    /// be deferred.
    #[inline(always)]
    fn admit(
        &self,
        to: &Instance,
        state: &State,
        percept: &Percept,
        engine: EngineIndex,
        origin: Origin,
        stored: bool,
    ) -> Result<Option<Duration>, Blocked> {
        if self.has_reached(if origin == Origin::Handler {
            Phase::Stopped
        } else {
            Phase::Draining
        }) {
            return Err(Blocked::For(Refused::Stopped));
        }
        if state.status == Status::Evicted {
            return Err(Blocked::Evicted);
        }
        let policies = self.agent_of(to).policies(engine);
        match (self.pressure(policies, stored), origin) {
            (Pressure::Normal, _)
            | (Pressure::Throttle, Origin::Handler)
            | (_, Origin::OutsideAgain) => {}
            (Pressure::Throttle | Pressure::Full, _) => return Err(Blocked::Host),
            (Pressure::Shed, _) => return Err(Blocked::For(Refused::Shed)),
        }
        let mailbox = Mailbox {
            len: state.len(),
            busy: state.status == Status::Running,
            stored,
            overdue: self.is_overdue(percept),
        };
        let chosen = policies
            .admission
            .as_ref()
            .and_then(|decide| self.contain("the admission policy", || decide(percept, mailbox)));
        let defer = match chosen.unwrap_or_else(|| policy::bounded(256)(percept, mailbox)) {
            Admission::Accept => None,
            Admission::Defer(delay) => Some(delay),
            Admission::Full => return Err(Blocked::Mailbox),
            Admission::Reject(reason) => return Err(Blocked::For(Refused::Rejected(reason))),
        };
        self.unfinished.fetch_add(1, Ordering::SeqCst);
        Ok(defer)
    }

    #[inline]
    pub(super) fn is_overdue(&self, percept: &Percept) -> bool {
        percept
            .deadline()
            .is_some_and(|deadline| deadline < self.records.clock().now())
    }

    /// Puts `item` in its order. Returns whether the instance must now go to the scheduler.
    #[inline(always)]
    fn insert(&self, instance: &Instance, state: &mut State, item: Item) -> bool {
        let agent = self.agent_of(instance);
        if agent.preemptive && self.preempts(agent, state, &item) {
            state.pin(item);
            return false;
        }
        let ordering = &agent.definition.policies.ordering;
        let passes = |other: &Item| {
            let new = &item.percept;
            let old = &other.percept;
            let chosen = ordering
                .as_ref()
                .and_then(|order| self.contain("the ordering policy", || order(new, old)));
            !other.pinned
                && chosen
                    .unwrap_or_else(|| policy::by_urgency(new, old))
                    .is_lt()
        };
        if state.mailbox.back().is_some_and(passes) {
            let at = state.mailbox.partition_point(|other| !passes(other));
            state.mailbox.insert(at, item);
        } else {
            state.mailbox.push_back(item);
        }
        let ready = state.status == Status::Idle;
        if ready {
            state.status = Status::Ready;
        }
        ready
    }

    /// Asks preemption about a new item, and signals the running one if it says so.
    #[inline(never)]
    fn preempts(&self, agent: &super::Registered, state: &mut State, item: &Item) -> bool {
        let (Some(decide), Some(rare), 0) = (
            &agent.policies(item.engine).preemption,
            &mut state.rare,
            item.failures,
        ) else {
            return false;
        };
        let (Some(percept), Some(began)) = (&rare.running, rare.began) else {
            return false;
        };
        let running = Running {
            percept,
            elapsed: Duration::from_nanos(self.now().saturating_sub(began)),
        };
        let Some(Preemption::Cooperative { requeue }) =
            self.contain("the preemption policy", || decide(&item.percept, running))
        else {
            return false;
        };
        rare.requeue = requeue;
        rare.cancel
            .get_or_insert_default()
            .raise(CancelReason::Preemption);
        true
    }
}
