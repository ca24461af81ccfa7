//! Moving stored timers into the inbox when they fall due.

use std::sync::Arc;
use std::time::Duration;

use super::inbox::Post;
use super::outcome::STALL;
use super::{DIRECT, Kernel};
use crate::policy::{Policies, Pressure};
use crate::record::inbox::Letter;
use crate::record::{TIMERS, Timer};
use crate::store::{Scan, StoreError};

const PAGE: usize = 64;

impl Kernel {
    pub(super) async fn run_timers(self: Arc<Self>) {
        loop {
            let wait = self.fire_due_timers().await.unwrap_or_else(|error| {
                self.fault("timers are held up", &error);
                Some(STALL)
            });
            match wait {
                Some(Duration::ZERO) => tokio::task::yield_now().await,
                // The time of day can jump, as when a machine wakes from sleep.
                wait => self.records.timer_set(wait.map(|wait| wait.min(Duration::from_secs(60)))).await,
            }
        }
    }

    /// Returns how long it is until the next one.
    async fn fire_due_timers(self: &Arc<Self>) -> Result<Option<Duration>, StoreError> {
        let page = self.records.page::<Timer>(TIMERS, Scan::page(None, PAGE)).await?;
        let (mut post, mut woken) = (Post::new(self), Vec::new());
        let mut wait = page.next.map(|_| Duration::ZERO);
        for (key, timer) in page.items {
            let agent = self.agent(timer.to.agent()).map(|agent| &agent.definition);
            let left = self.records.clock().until(timer.due);
            let full = self.pressure(agent.map_or(&Policies::new(), |agent| &agent.policies), true) != Pressure::Normal;
            if !left.is_zero() || (full && timer.percept.is_some()) {
                wait = Some(if left.is_zero() { STALL } else { left });
                break;
            }
            post.batch.delete(TIMERS, key);
            let conversational = agent.and_then(|agent| agent.conversational.as_ref());
            let Some(percept) = timer.percept.or_else(|| conversational.map(|agent| agent.wake())) else {
                woken.extend(self.instance(timer.to.agent(), timer.to.key()));
                continue;
            };
            // An assistant knows an item by its id, and would take the same one for a repeat.
            let resumes = timer.retries.filter(|_| conversational.is_none());
            match self.reserve_anyway(&timer.to) {
                Ok(place) => post.add(place, |to, batch| self.write_letter(to, percept, DIRECT, resumes, batch))?,
                Err(reason) => {
                    let id = resumes.unwrap_or_else(|| self.records.new_id());
                    self.undeliverable(Letter { id, to: timer.to, engine: None, percept }, &reason, &mut post.batch)?;
                }
            }
        }
        if !post.batch.writes.is_empty() {
            post.commit().await?;
        }
        woken.into_iter().for_each(|instance| self.wake(instance));
        Ok(wait)
    }

    /// Forgets old delivery ids, once an hour.
    pub(super) async fn tidy(self: Arc<Self>) {
        loop {
            tokio::time::sleep(Duration::from_secs(3600)).await;
            if let Err(error) = self.records.forget_seen().await {
                self.fault("old delivery ids were not removed", &error);
            }
        }
    }
}
