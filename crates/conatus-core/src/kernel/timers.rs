//! Moving stored timers into the inbox when they fall due.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::inbox::Post;
use super::outcome::STALL;
use super::{DIRECT, Instance, Kernel, Refused};
use crate::Address;
use crate::policy::Pressure;
use crate::record::{TIMERS, Timer};
use crate::store::{Scan, StoreError};

const PAGE: usize = 64;

impl Kernel {
    pub(super) async fn run_timers(self: Arc<Self>) {
        loop {
            let (clock, mut held) = (self.records.clock(), HashSet::new());
            let next = self.fire_due_timers(&mut held).await.unwrap_or_else(|error| {
                self.fault("timers are held up", &error);
                Some(clock.after(STALL))
            });
            tokio::task::yield_now().await;
            // The time of day can jump, as when a machine wakes from sleep. Neither that nor room is seen in the store.
            while next.is_none_or(|due| due > clock.now()) && !held.iter().any(|to| self.has_room_for(to)) {
                let for_time = next.map(|due| clock.until(due).min(Duration::from_secs(60)));
                if self.records.timer_set(for_time.into_iter().chain((!held.is_empty()).then_some(STALL)).min()).await {
                    break;
                }
            }
        }
    }

    /// Returns when the next one is due. `held` gets the addresses whose timers wait for room: later ones to them wait
    /// too, to keep their order.
    async fn fire_due_timers(self: &Arc<Self>, held: &mut HashSet<Address>) -> Result<Option<Timestamp>, StoreError> {
        let mut after = None;
        loop {
            let page = self.records.page::<Timer>(TIMERS, Scan::page(after.as_deref(), PAGE)).await?;
            let (mut post, mut woken, mut next) = (Post::new(self), Vec::new(), None);
            for (key, timer) in page.items {
                if timer.due > self.records.clock().now() {
                    next = Some(timer.due);
                    break;
                }
                if timer.percept.is_some() && (held.contains(&timer.to) || !self.has_room_for(&timer.to)) {
                    held.insert(timer.to);
                    continue;
                }
                post.batch.delete(TIMERS, key);
                woken.extend(self.fire(timer, &mut post)?);
            }
            let fired = !post.batch.writes.is_empty();
            if fired {
                post.commit().await?;
            }
            woken.into_iter().for_each(|instance| self.wake(instance));
            match (next, page.next) {
                // From the beginning again, since timers may have been set ahead of this page meanwhile.
                (None, Some(_)) if fired => return Ok(Some(Timestamp::UNIX_EPOCH)),
                (None, Some(last)) => after = Some(last),
                _ => return Ok(next),
            }
        }
    }

    fn has_room_for(&self, to: &Address) -> bool {
        self.agent(to.agent()).is_none_or(|agent| self.pressure(&agent.definition.policies, true) == Pressure::Normal)
    }

    /// Adds what a timer does to `post`, or returns the plain agent that it wakes.
    pub(super) fn fire(&self, timer: Timer, post: &mut Post) -> Result<Option<Arc<Instance>>, StoreError> {
        let agent = self.agent(timer.to.agent()).map(|agent| &agent.definition);
        if agent.is_none() && timer.percept.is_none() && !timer.to.agent().is_empty() {
            // Its agent may be back at a later start, and its work would otherwise wait for ever.
            let due = self.records.clock().after(Duration::from_secs(60));
            return Timer { due, ..timer }.set(&self.records.new_id(), &mut post.batch).map(|()| None);
        }
        let conversational = agent.and_then(|agent| agent.conversational.as_ref());
        let Some(percept) = timer.percept.or_else(|| conversational.map(|agent| agent.wake())) else {
            return Ok(self.instance(timer.to.agent(), timer.to.key()).ok());
        };
        // An assistant knows an item by its id, and would take the same one for a repeat.
        let resumes = timer.retries.filter(|_| conversational.is_none());
        let letter = self.letter(&timer.to, percept, DIRECT, resumes);
        let reason = match self.reserve_anyway(&letter.to) {
            Ok(place) => match post.add(place, |batch| self.write_letter(letter.clone(), batch)) {
                Err(StoreError::Invalid(_)) => Refused::Invalid("it is too large for the inbox"),
                added => return added.map(|()| None),
            },
            Err(reason) => reason,
        };
        self.undeliverable(letter, &reason, &mut post.batch)?;
        Ok(None)
    }

    /// Forgets old delivery ids and unclaimed answers, once an hour.
    pub(super) async fn tidy(self: Arc<Self>) {
        loop {
            tokio::time::sleep(Duration::from_secs(3600)).await;
            if let Err(error) = self.records.forget_seen().await.and(self.forget_answers().await) {
                self.fault("old rows were not removed", &error);
            }
        }
    }
}
