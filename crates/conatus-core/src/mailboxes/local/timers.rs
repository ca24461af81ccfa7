//! Moving stored timers into the inbox when they fall due.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::LocalMailboxes;
use crate::Address;
use crate::kernel::{Post, STALL};
use crate::policy::Pressure;
use crate::record::{TIMERS, TimerRow};
use crate::store::{Scan, StoreError};

const PAGE: usize = 64;
/// The time of day can jump, as when a machine wakes from sleep, so no wait for it is longer.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

impl LocalMailboxes {
    /// Runs until it is aborted.
    pub(super) async fn run_timers(self: Arc<Self>) {
        loop {
            let mut held = HashSet::new();
            let next = match self.fire_due_timers(&mut held).await {
                Ok(next) => next,
                Err(error) => {
                    self.kernel.fault("timers are held up", &error);
                    Some(self.kernel.records.clock().after(STALL))
                }
            };
            tokio::task::yield_now().await;
            self.wait_for_timers(next, &held).await;
        }
    }

    /// Waits until `next` has come, a timer is set, or there is room for one of `held`.
    async fn wait_for_timers(&self, next: Option<Timestamp>, held: &HashSet<Address>) {
        let records = &self.kernel.records;
        let clock = records.clock();
        while next.is_none_or(|due| due > clock.now())
            && !held.iter().any(|to| self.has_room_for(to))
        {
            let mut limit = next.map(|due| clock.until(due).min(LONGEST_SLEEP));
            // Nothing announces room.
            if !held.is_empty() {
                limit = Some(limit.unwrap_or(STALL).min(STALL));
            }
            if records.timer_set(limit).await {
                return;
            }
        }
    }

    /// Returns when the next one is due. `held` gets the addresses whose timers wait for room:
    /// later ones to them wait too, to keep their order.
    async fn fire_due_timers(
        self: &Arc<Self>,
        held: &mut HashSet<Address>,
    ) -> Result<Option<Timestamp>, StoreError> {
        let records = &self.kernel.records;
        let mut after = None;
        loop {
            let page = records
                .page::<TimerRow>(TIMERS, Scan::page(after.as_deref(), PAGE))
                .await?;
            let mut post = Post::new(self.clone());
            let mut woken = Vec::new();
            let mut next = None;
            for (key, timer) in page.items {
                if timer.due > records.clock().now() {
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
                if let Some(address) = post.add_timer(&key, timer).await? {
                    woken.push(address);
                }
                if post.is_large() {
                    next = Some(Timestamp::UNIX_EPOCH);
                    break;
                }
            }
            let has_fired = !post.batch.is_empty();
            if has_fired {
                post.commit().await?;
            }
            for address in woken {
                if let Ok(agent) = self
                    .kernel
                    .registry
                    .agent_at(address.agent(), address.key())
                {
                    self.wake(self.look_up(agent.index, address.key()));
                }
            }
            match (next, page.next) {
                // From the beginning again, since timers may have been set ahead of this page
                // meanwhile.
                (None, Some(_)) if has_fired => return Ok(Some(Timestamp::UNIX_EPOCH)),
                (None, Some(last)) => after = Some(last),
                _ => return Ok(next),
            }
        }
    }

    fn has_room_for(&self, to: &Address) -> bool {
        let agent = self.kernel.registry.agent(to.agent());
        agent
            .is_none_or(|agent| self.pressure(&agent.definition.policies, true) == Pressure::Normal)
    }
}
