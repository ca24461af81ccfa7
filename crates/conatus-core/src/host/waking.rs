//! Waking the turns that wait in the store: for a model, as it has room, and for a time that a
//! wrong clock put off.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::assistant::Route;
use crate::clock::{is_ahead, later};
use crate::record::{AccountEntry, WaitingFor, Woken, wake};
use crate::store::{Batch, StoreError};
use crate::{Host, Records};

/// The time between two looks at the rows, after one that woke a turn and after one that did not.
const BUSY: Duration = Duration::from_millis(100);
const IDLE: Duration = Duration::from_secs(1);
/// How often the time of day is compared with the time that has passed.
const CLOCK_CHECK: Duration = Duration::from_mins(1);
/// After this many pages of the account, the search for waits that a wrong clock put off rests
/// between pages. A large backlog then costs a host that starts little at any one time.
const PAGES_AT_ONCE: usize = 10;
const BETWEEN_PAGES: Duration = Duration::from_secs(1);

/// The turns that wait for one agent's model.
struct Waiters {
    routes: Arc<[Route]>,
    /// Whether the store may hold any.
    are_there: bool,
    cursor: Option<String>,
}

/// Runs until it is dropped. While no turn waits, it reads nothing.
pub(super) async fn wake_as_models_allow(
    records: Records,
    routes: BTreeMap<Arc<str>, Arc<[Route]>>,
) {
    let waiters = |(agent, routes)| {
        (
            agent,
            Waiters {
                routes,
                are_there: true,
                cursor: None,
            },
        )
    };
    let mut agents: Vec<_> = routes.into_iter().map(waiters).collect();
    loop {
        let mut pause = IDLE;
        for (agent, waiters) in agents.iter_mut().filter(|(_, waiters)| waiters.are_there) {
            let room = waiters
                .routes
                .iter()
                .map(|route| route.admission.room())
                .max()
                .unwrap_or(0);
            if room == 0 {
                continue;
            }
            match records
                .wake_model_waits(agent, room, &mut waiters.cursor)
                .await
            {
                Ok(Woken::NoneWaits) => waiters.are_there = false,
                Ok(Woken::NoneDue) => {}
                // A probe is given time to arrive, so that a second turn is not woken for nothing.
                Ok(Woken::Some) if room == 1 => {}
                Ok(Woken::Some) => pause = BUSY,
                Err(error) => {
                    tracing::warn!(%agent, %error, "the turns that wait for a model were not woken")
                }
            }
        }
        let is_any_waiting = agents.iter().any(|(_, waiters)| waiters.are_there);
        if is_any_waiting {
            sleep(pause).await;
        }
        if records.has_new_model_wait(!is_any_waiting).await {
            for (_, waiters) in &mut agents {
                waiters.are_there = true;
            }
        }
    }
}

/// Runs until it is dropped. A timer that was set under a clock which was ahead would otherwise
/// wait for that time.
pub(super) async fn wake_when_clock_goes_back(records: Records) {
    let clock = records.clock();
    // It may have been set back while no host ran.
    let mut has_gone_back = true;
    loop {
        let read = (clock.now(), Instant::now());
        if has_gone_back && wake_waits_from_the_future(&records).await.is_ok() {
            has_gone_back = false;
        }
        sleep(CLOCK_CHECK).await;
        has_gone_back |= is_ahead(later(read.0, read.1.elapsed()), clock.now());
    }
}

async fn wake_waits_from_the_future(records: &Records) -> Result<(), StoreError> {
    let mut after = None;
    let mut pages = 0;
    loop {
        let page = records.open_page(after.as_deref()).await?;
        wake_those_put_off(records, page.items).await?;
        after = page.next;
        if after.is_none() {
            return Ok(());
        }
        pages += 1;
        if pages >= PAGES_AT_ONCE {
            sleep(BETWEEN_PAGES).await;
        }
    }
}

async fn wake_those_put_off(
    records: &Records,
    entries: Vec<AccountEntry>,
) -> Result<(), StoreError> {
    let now = records.clock().now();
    let mut conversations = BTreeMap::new();
    for entry in entries {
        // An event may have come under the right clock and have been put off under the wrong
        // one. A conversation that is woken too early only sets its timer again.
        let has_timer = matches!(
            entry.waiting_for,
            Some(WaitingFor::Batch | WaitingFor::Time)
        );
        if let (Some(agent), Some(id), Some(_)) =
            (entry.agent, entry.conversation, entry.waiting_for)
            && (has_timer || is_ahead(entry.since, now))
        {
            conversations.insert(id, agent);
        }
    }
    let mut batch = Batch::default();
    for (id, agent) in &conversations {
        wake(agent, id, &mut batch)?;
    }
    if batch.writes.is_empty() {
        Ok(())
    } else {
        records.commit(batch).await
    }
}

impl Host {
    /// The models of each assistant and specialist, by its name.
    pub(super) fn routes(&self) -> BTreeMap<Arc<str>, Arc<[Route]>> {
        let mut routes = BTreeMap::new();
        for assistant in self.assistants() {
            routes.extend(
                assistant
                    .members()
                    .map(|member| (member.name.clone(), member.routes.clone())),
            );
        }
        routes
    }
}
