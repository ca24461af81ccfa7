//! The local mailboxes as the rest of the host sees them.

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::Either;

use super::LocalMailboxes;
use super::admission::{Deferral, NoPlace};
use super::instance::{LocalInstance, RunState};
use crate::kernel::{
    Activity, DIRECT, Instance, InstanceLoad, Item, ItemOutcome, Kernel, Mailboxes, Offer, Place,
    Receipt, Refused, Registered, ReplyTo, SendError, Sender, Sending, Stored,
};
use crate::record::inbox::{INBOX, InboxRow, RUNS, Run, encode_bounded, inbox_key};
use crate::store::{Batch, StoreError, encode};
use crate::{Address, AskError, BoxFuture, Kind, Percept, Result};

/// How far a send in memory gets without waiting.
enum FirstTry {
    Taken(Receipt),
    Refused(SendError),
    NoPlace(Arc<LocalInstance>, Item, NoPlace),
}

impl LocalMailboxes {
    fn try_once(&self, to: &Arc<dyn Instance>, item: Item, sender: Sender) -> FirstTry {
        let mut to = match LocalInstance::behind(to.clone()) {
            Ok(to) => to,
            Err(reason) => return FirstTry::Refused(SendError::of(item.percept, reason)),
        };
        if item.percept.kind() == Kind::Tick && self.has_same_tick(&to, &item) {
            self.agent_of(&to).count(ItemOutcome::Collapsed);
            return FirstTry::Taken(Receipt::Collapsed);
        }
        match self.try_reserve(&mut to, offer(&item, sender)) {
            Ok(deferral) => FirstTry::Taken(self.accept(to, item, deferral)),
            Err(no_place) => FirstTry::NoPlace(to, item, no_place),
        }
    }

    fn send_now(
        &self,
        to: &Arc<dyn Instance>,
        item: Item,
        sender: Sender,
    ) -> Result<Receipt, SendError> {
        match self.try_once(to, item, sender) {
            FirstTry::Taken(receipt) => Ok(receipt),
            FirstTry::Refused(error) => Err(error),
            FirstTry::NoPlace(to, item, no_place) => {
                Err(SendError::of(item.percept, self.refuse(&to, no_place)))
            }
        }
    }

    fn has_same_tick(&self, to: &LocalInstance, tick: &Item) -> bool {
        let is_same = |other: &Item| {
            other.percept.kind() == Kind::Tick
                && other.engine == tick.engine
                && other.percept.topic() == tick.percept.topic()
        };
        // The handle may be to an instance that has been evicted and made anew.
        let to = self.look_up(to.agent, to.address.key());
        to.lock().mailbox.iter().any(is_same)
    }

    /// Puts an item that is not stored in its reserved place, now or later.
    fn accept(&self, to: Arc<LocalInstance>, item: Item, deferral: Deferral) -> Receipt {
        match deferral {
            Some(delay) => {
                self.queue_after(delay, to, item);
                Receipt::Deferred(delay)
            }
            None => {
                self.queue(to, item);
                Receipt::Accepted
            }
        }
    }

    /// Abandons whatever is still queued or delayed, and drops the agents.
    fn empty(&self) {
        self.abandon_alarms_if_stopped();
        for instance in self.instances.all() {
            let (mailbox, agent) = {
                let mut state = instance.lock();
                (std::mem::take(&mut state.mailbox), state.agent.take())
            };
            for item in mailbox {
                self.abandon(&instance, item);
            }
            self.kernel.contain("dropping an agent", || drop(agent));
        }
    }
}

fn offer(item: &Item, sender: Sender) -> Offer<'_> {
    Offer {
        percept: &item.percept,
        engine: item.engine,
        sender,
        stored: false,
    }
}

impl Mailboxes for LocalMailboxes {
    fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    fn instance(&self, agent: &Registered, key: Option<&str>) -> Arc<dyn Instance> {
        self.look_up(agent.index, key)
    }

    fn try_send(&self, to: &Arc<dyn Instance>, item: Item) -> Result<Receipt, SendError> {
        self.send_now(to, item, Sender::Outside)
    }

    fn send(&self, to: &Arc<dyn Instance>, item: Item) -> Sending<'_> {
        match self.try_once(to, item, Sender::Outside) {
            FirstTry::Taken(receipt) => Either::Left(ready(Ok(receipt))),
            FirstTry::Refused(error) => Either::Left(ready(Err(error))),
            FirstTry::NoPlace(mut to, item, no_place) => Either::Right(Box::pin(async move {
                let offer = offer(&item, Sender::Outside);
                match self.wait_for_place(&mut to, offer, no_place).await {
                    Ok(deferral) => Ok(self.accept(to, item, deferral)),
                    Err(reason) => Err(SendError::of(item.percept, reason)),
                }
            })),
        }
    }

    fn reserve(&self, to: &Arc<dyn Instance>, offer: Offer<'_>) -> Result<Place, Refused> {
        let mut instance = LocalInstance::behind(to.clone())?;
        match self.try_reserve(&mut instance, offer) {
            Ok(defer) => Ok(Place { instance, defer }),
            Err(no_place) => Err(self.refuse(&instance, no_place)),
        }
    }

    fn reserve_when_room<'a>(
        &'a self,
        to: &'a Arc<dyn Instance>,
        offer: Offer<'a>,
    ) -> BoxFuture<'a, Result<Place, Refused>> {
        Box::pin(async move {
            let mut instance = LocalInstance::behind(to.clone())?;
            let defer = match self.try_reserve(&mut instance, offer) {
                Ok(defer) => defer,
                Err(no_place) => self.wait_for_place(&mut instance, offer, no_place).await?,
            };
            Ok(Place { instance, defer })
        })
    }

    fn release(&self, place: Place) {
        if let Ok(instance) = LocalInstance::behind(place.instance) {
            self.give_back(&instance);
        }
    }

    fn write(
        &self,
        row: InboxRow,
        reply: Option<ReplyTo>,
        batch: &mut Batch,
    ) -> Result<Item, StoreError> {
        let key = inbox_key(self.next_row.fetch_add(1, Ordering::Relaxed));
        let json = encode_bounded(&row)?;
        let mut stored = Stored::of(&row, key, Run::default(), row.resumed);
        stored.size = json.len();
        batch.put(INBOX, &stored.key, json);
        if stored.begun {
            batch.put(RUNS, &stored.key, encode(&stored.run)?);
        }
        let mut item = Item::of_row(row, stored, &self.kernel.registry);
        item.unload();
        Ok(item.replying(reply))
    }

    /// A stored percept is not deferred, so that it keeps its place in the order.
    fn fill(&self, place: Place, item: Item) {
        if let Ok(instance) = LocalInstance::behind(place.instance) {
            self.queue(instance, item);
        }
    }

    fn ask<'a>(
        &'a self,
        asker: &'a Address,
        to: &'a Arc<dyn Instance>,
        percept: Percept,
        reply: ReplyTo,
    ) -> BoxFuture<'a, Result<(), AskError>> {
        Box::pin(async move {
            self.asks.add(asker, to.address())?;
            let question = Item::new(percept, DIRECT).replying(Some(reply));
            match self.send_now(to, question, Sender::Handler) {
                Ok(_) => Ok(()),
                Err(error) => Err(error.reason.into()),
            }
        })
    }

    fn stop_waiting(&self, asker: &Address) {
        self.asks.remove(asker);
    }

    fn claim_tick(&self, _: String, _: Duration) -> BoxFuture<'_, Result<bool, StoreError>> {
        Box::pin(ready(Ok(true)))
    }

    fn activity(&self) -> Activity {
        Activity {
            workers: self.scheduler.workers,
            attempts_per_second: self.scheduler.attempts_per_second(),
            in_cluster: false,
        }
    }

    fn visit_instances(&self, agent: &Registered, visit: &mut dyn FnMut(InstanceLoad<'_>)) {
        let now = self.kernel.now();
        for instance in self.instances.of(agent.index).all() {
            let key = instance.address.key();
            let state = instance.lock();
            let is_running = state.run_state == RunState::Running;
            visit(InstanceLoad {
                key,
                is_running,
                is_used: key.is_some() || is_running || state.len() > 0 || state.agent.is_some(),
                load: state.load(now),
            });
        }
    }

    fn connect(&self) -> BoxFuture<'_, Result> {
        Box::pin(ready(Ok(())))
    }

    fn recover(&self) -> BoxFuture<'_, Result<(), StoreError>> {
        Box::pin(async {
            self.recover_inbox().await?;
            self.resume_turns().await
        })
    }

    fn start(&self) {
        *self.timer_task.lock() = self.spawn(|local| async move {
            local.try_suspects().await;
            local.run_timers().await;
        });
        *self.alarm_task.lock() = self.spawn(Self::run_alarms);
    }

    fn drain(&self, limit: Duration) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let lifecycle = &self.kernel.lifecycle;
            lifecycle.begin_drain();
            // Senders that wait for room find that the host is stopping.
            self.room.offer();
            for instance in self.instances.all() {
                instance.lock().offer_room();
            }
            // Stored timers wait for the next start. The alarms go on, since a drain needs them.
            let timers = self.timer_task.lock().take();
            end_task(timers).await;
            let is_idle = || self.scheduler.is_idle();
            if !lifecycle.wait_for_quiet(limit / 2, is_idle).await {
                // Stored work that began now might be cut off in the middle of a tool. It is safer
                // where it is.
                if self.kernel.records.is_lasting() {
                    self.stored_work.pause();
                }
                lifecycle.wait_for_quiet(limit / 2, is_idle).await;
            }
            lifecycle.halt_and_wait(is_idle).await;
            let alarms = self.alarm_task.lock().take();
            end_task(alarms).await;
            self.empty();
        })
    }

    fn disconnect(&self) -> BoxFuture<'_, ()> {
        Box::pin(ready(()))
    }
}

async fn end_task(task: Option<tokio::task::JoinHandle<()>>) {
    if let Some(task) = task {
        task.abort();
        let _ = task.await;
    }
}
