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
use crate::record::inbox::InboxRow;
use crate::record::{PERCEPTS, TIMERS, Timer};
use crate::store::{Scan, StoreError};

const PAGE: usize = 64;

impl Kernel {
    pub(super) async fn run_timers(self: Arc<Self>) {
        loop {
            let clock = self.records.clock();
            let mut held = HashSet::new();
            let next = self
                .fire_due_timers(&mut held)
                .await
                .unwrap_or_else(|error| {
                    self.fault("timers are held up", &error);
                    Some(clock.after(STALL))
                });
            tokio::task::yield_now().await;
            // The time of day can jump, as when a machine wakes from sleep. Neither that nor room
            // is seen in the store.
            while next.is_none_or(|due| due > clock.now())
                && !held.iter().any(|to| self.has_room_for(to))
            {
                let for_time = next.map(|due| clock.until(due).min(Duration::from_secs(60)));
                if self
                    .records
                    .timer_set(
                        for_time
                            .into_iter()
                            .chain((!held.is_empty()).then_some(STALL))
                            .min(),
                    )
                    .await
                {
                    break;
                }
            }
        }
    }

    /// Returns when the next one is due. `held` gets the addresses whose timers wait for room:
    /// later ones to them wait too, to keep their order.
    async fn fire_due_timers(
        self: &Arc<Self>,
        held: &mut HashSet<Address>,
    ) -> Result<Option<Timestamp>, StoreError> {
        let mut after = None;
        loop {
            let page = self
                .records
                .page::<Timer>(TIMERS, Scan::page(after.as_deref(), PAGE))
                .await?;
            let mut post = Post::new(self);
            let mut woken = Vec::new();
            let mut next = None;
            for (key, timer) in page.items {
                if timer.due > self.records.clock().now() {
                    next = Some(timer.due);
                    break;
                }
                if timer.percept.is_some()
                    && (held.contains(&timer.to) || !self.has_room_for(&timer.to))
                {
                    held.insert(timer.to);
                    continue;
                }
                post.batch.delete(TIMERS, &key);
                woken.extend(self.fire(&key, timer, &mut post).await?);
                if post.is_large() {
                    next = Some(Timestamp::UNIX_EPOCH);
                    break;
                }
            }
            let fired = !post.batch.writes.is_empty();
            if fired {
                post.commit().await?;
            }
            for instance in woken {
                self.wake(instance);
            }
            match (next, page.next) {
                // From the beginning again, since timers may have been set ahead of this page
                // meanwhile.
                (None, Some(_)) if fired => return Ok(Some(Timestamp::UNIX_EPOCH)),
                (None, Some(last)) => after = Some(last),
                _ => return Ok(next),
            }
        }
    }

    fn has_room_for(&self, to: &Address) -> bool {
        self.agent(to.agent())
            .is_none_or(|agent| self.pressure(&agent.definition.policies, true) == Pressure::Normal)
    }

    /// Adds what a timer does to `post`, or returns the plain agent that it wakes.
    pub(super) async fn fire(
        &self,
        key: &str,
        timer: Timer,
        post: &mut Post,
    ) -> Result<Option<Arc<Instance>>, StoreError> {
        let agent = self.agent(timer.to.agent()).map(|agent| &agent.definition);
        if agent.is_none() && timer.percept.is_none() {
            return match self
                .records
                .end_orphaned_wait(Timer::id_in(key), &timer.to)
                .await
            {
                // Trying again would hold up every later timer for good.
                Err(error @ (StoreError::Invalid(_) | StoreError::Newer(_))) => {
                    self.fault("a wait whose agent is gone was not ended", &error);
                    Ok(None)
                }
                ended => ended.map(|()| None),
            };
        }
        let conversational = agent.and_then(|agent| agent.conversational.as_ref());
        let Some(mut percept) = timer
            .percept
            .or_else(|| conversational.map(|agent| agent.wake()))
        else {
            return Ok(self.instance(timer.to.agent(), timer.to.key()).ok());
        };
        if let Some(item) = &timer.retries {
            percept = self
                .records
                .kept_percept(item)
                .await?
                .unwrap_or(percept)
                .without_deadline();
            post.batch.delete(PERCEPTS, item);
        }
        // An assistant knows an item by its id, and would take the same one for a repeat.
        let resumes = timer.retries.filter(|_| conversational.is_none());
        let inbox_row = InboxRow {
            arrival: timer.arrival,
            ..self.inbox_row(&timer.to, percept, DIRECT, resumes)
        };
        let reason = match self.reserve_anyway(&inbox_row.to) {
            Ok(place) => match post.add(place, |batch| {
                self.write_inbox_row(inbox_row.clone(), batch)
            }) {
                Err(StoreError::Invalid(_)) => Refused::Invalid("it is too large for the inbox"),
                added => return added.map(|()| None),
            },
            Err(reason) => reason,
        };
        self.undeliverable(inbox_row, &reason, &mut post.batch)?;
        Ok(None)
    }

    /// Forgets old delivery ids, closed entries of the account and unclaimed answers, once an hour.
    pub(super) async fn tidy(self: Arc<Self>) {
        loop {
            tokio::time::sleep(Duration::from_secs(3600)).await;
            let forgotten = self
                .records
                .forget_seen()
                .await
                .and(self.records.forget_old_entries().await);
            if let Err(error) = forgotten.and(self.forget_answers().await) {
                self.fault("old rows were not removed", &error);
            }
        }
    }
}
