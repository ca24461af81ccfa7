//! A running engine: the way from its runners into the kernel.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::RwLock;

use super::filter::Routing;
use super::{Engine, Filter};
use crate::event::Arrival;
use crate::kernel::{self, EngineIndex, Item, Kernel, Mailboxes, Once, REPEAT_WINDOW, Recipient};
use crate::store::StoreError;
use crate::{
    AccountEntry, Address, Brake, Cancel, DeliverError, Delivery, EventState, Percept, Records,
    Refused,
};

/// Where a runner reports to its engine. Clones share the engine.
#[derive(Clone)]
pub struct Feed {
    mailboxes: Arc<dyn Mailboxes>,
    index: EngineIndex,
    engine: Arc<RwLock<Box<dyn Engine>>>,
    filters: Arc<RwLock<HashMap<Address, Vec<Filter>>>>,
    stopping: Cancel,
}

impl Feed {
    /// Reports a percept that stays in memory, waiting for room. Returns how many agents took it.
    ///
    /// An agent that does not take it counts that among its outcomes.
    pub async fn send(&self, percept: Percept) -> usize {
        let mut taken = 0;
        for (to, percept) in self.work(percept).unwrap_or_default() {
            let Routing::Take(percept, _) = self.judge(&to, percept) else {
                continue;
            };
            match self.mailboxes.route(to.agent(), to.key(), &percept) {
                Ok(to) => {
                    let sent = self
                        .mailboxes
                        .send(&to, Item::new(percept, self.index))
                        .finish()
                        .await;
                    taken += usize::from(sent.is_ok());
                }
                Err(reason) => self.kernel().fault(
                    &format!("`{}` was not sent to `{to}`", percept.topic()),
                    &reason,
                ),
            }
        }
        taken
    }

    /// Stores a percept for every agent that gets it, or for none, waiting for room. Once this
    /// succeeds, its source can be told so. An [id](Percept::with_id) that was delivered in the
    /// last seven days is dropped, unless that percept is a dead letter. That is then tried again.
    pub async fn deliver(&self, percept: Percept) -> Result<Delivery, DeliverError> {
        self.deliver_once_in(REPEAT_WINDOW, percept).await
    }

    /// Like [`deliver`](Self::deliver), with the percept's id remembered for `window`.
    pub async fn deliver_once_in(
        &self,
        window: Duration,
        percept: Percept,
    ) -> Result<Delivery, DeliverError> {
        let revives = !percept.is_from_person();
        self.deliver_with(self.once(&percept, window, revives), percept, &[])
            .await
    }

    /// Enters a percept into the account as filtered, and gives it to no agent. Its source can then
    /// be told that it has arrived. One that is sent again keeps its one entry.
    pub async fn dismiss(
        &self,
        percept: Percept,
        why: &str,
        brake: Option<Brake>,
    ) -> Result<Delivery, DeliverError> {
        percept.check().map_err(Refused::Invalid)?;
        let work = self
            .kernel()
            .contain("an engine", || self.engine.read().work(percept.clone()))
            .unwrap_or_default();
        let mut agents: Vec<_> = work.iter().map(|(to, _)| Some(to.agent())).collect();
        if agents.is_empty() {
            agents.push(None);
        }
        // Its id is not remembered as a repeat, since a later subscription may want it.
        if let Some(id) = percept.id() {
            let entries = self.records().account(id).await?;
            let is_entered = |agent: Option<&str>| {
                let mut entries = entries.iter();
                entries.any(|it| it.state == EventState::Filtered && it.agent.as_deref() == agent)
            };
            agents.retain(|agent| !is_entered(*agent));
            if agents.is_empty() {
                return Ok(Delivery::Filtered);
            }
        }
        let entry = |agent: Option<&str>| {
            let mut entry = self
                .unhandled(&percept, agent, EventState::Filtered)
                .because(why);
            entry.brakes.extend(brake);
            match (agent, brake) {
                // A later subscription may want it.
                (None, None) => entry.keeping(&percept),
                _ => entry,
            }
        };
        kernel::deliver(
            &self.mailboxes,
            Vec::new(),
            agents.into_iter().map(entry).collect(),
            None,
            None,
        )
        .await
    }

    /// Delivers one run of recurring work, such as a schedule's, with its id remembered for `window`.
    ///
    /// It stands for the earlier runs that have `collapsed` into it, which the account shows as
    /// merged. A repeat of it is dropped even if it is a dead letter.
    pub async fn deliver_run(
        &self,
        window: Duration,
        run: Percept,
        collapsed: &[Percept],
    ) -> Result<Delivery, DeliverError> {
        self.deliver_with(self.once(&run, window, false), run, collapsed)
            .await
    }

    fn once(&self, percept: &Percept, window: Duration, revives: bool) -> Option<Once> {
        Some(Once {
            seen_as: format!("{} {}", self.name(), percept.id()?),
            window,
            revives,
        })
    }

    async fn deliver_with(
        &self,
        once: Option<Once>,
        percept: Percept,
        collapsed: &[Percept],
    ) -> Result<Delivery, DeliverError> {
        let alerts = percept.alerts().cloned();
        let (recipients, unhandled) = self.route(percept, collapsed)?;
        kernel::deliver(&self.mailboxes, recipients, unhandled, once, alerts).await
    }

    /// Who gets a percept, and the entries of what is closed as it arrives.
    fn route(
        &self,
        percept: Percept,
        collapsed: &[Percept],
    ) -> Result<(Vec<Recipient>, Vec<AccountEntry>), Refused> {
        let _routing = self.kernel().routing.read();
        let mut recipients = Vec::new();
        let mut unhandled = Vec::new();
        let mut filtered = Vec::new();
        for (to, percept) in self.work(percept)? {
            match self.judge(&to, percept) {
                Routing::Filter(percept, why) => filtered.push((to, percept, why)),
                Routing::Take(percept, note) => {
                    for earlier in collapsed {
                        let mut entry =
                            self.unhandled(earlier, Some(to.agent()), EventState::Merged);
                        entry.merged_into = percept.id().map(Into::into);
                        entry.brakes.push(Brake::Overlap);
                        unhandled.push(entry);
                    }
                    let instance = self.mailboxes.route(to.agent(), to.key(), &percept)?;
                    recipients.push(Recipient {
                        instance,
                        percept,
                        engine: self.index,
                        reply: None,
                        note,
                    });
                }
            }
        }
        for (to, percept, why) in filtered {
            let entry = self.unhandled(&percept, Some(to.agent()), EventState::Filtered);
            let mut entry = entry.because(&why);
            // A copy of what a conversation has would outlast its erasure.
            if recipients.is_empty() {
                entry = entry.keeping(&percept);
            }
            unhandled.push(entry);
        }
        Ok((recipients, unhandled))
    }

    fn judge(&self, to: &Address, percept: Percept) -> Routing {
        let verdict = Routing::of(
            self.filters.read().get(to).map_or(&[], Vec::as_slice),
            percept,
        );
        if let Routing::Take(percept, Some(note)) = &verdict {
            tracing::warn!(agent = %to, topic = percept.topic(), "{note}; the percept is delivered");
        }
        verdict
    }

    /// The entry of a percept that is closed as it arrives.
    fn unhandled(&self, percept: &Percept, agent: Option<&str>, state: EventState) -> AccountEntry {
        let now = self.records().clock().now();
        AccountEntry::of(percept, agent, &Arrival::new(&self.records().new_id(), now))
            .ended(state, now)
    }

    /// Resolves when the runner should return.
    pub async fn stopping(&self) {
        self.stopping.cancelled().await;
    }

    /// The output of `wait`, or nothing once the runner should return.
    pub async fn until_stopping<T>(&self, wait: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.stopping() => None,
            output = wait => Some(output),
        }
    }

    /// The host's records, for its clock and for what a runner must remember across restarts.
    pub fn records(&self) -> &Records {
        &self.kernel().records
    }

    /// Attaches an agent to the engine, or gives it one more filter.
    pub fn attach(&self, agent: &Address, filter: impl Into<Filter>) -> Result<(), Refused> {
        let registered = self
            .kernel()
            .registry
            .agent_at(agent.agent(), agent.key())?;
        let filter = filter.into();
        let is_assistant = registered.definition.is_assistant;
        if filter.batches() && !is_assistant {
            return Err(Refused::Invalid(
                "only an assistant can take percepts in batches",
            ));
        }
        self.attach_all(agent, &[filter]);
        Ok(())
    }

    pub(crate) fn new(
        mailboxes: Arc<dyn Mailboxes>,
        index: EngineIndex,
        engine: Box<dyn Engine>,
    ) -> Self {
        Self {
            mailboxes,
            index,
            engine: Arc::new(RwLock::new(engine)),
            filters: Arc::default(),
            stopping: Cancel::new(),
        }
    }

    pub(crate) fn attach_all(&self, agent: &Address, filters: &[Filter]) {
        self.kernel()
            .contain("attaching an agent to an engine", || {
                self.engine.write().attach(agent, filters)
            });
        if !filters.is_empty() {
            self.filters
                .write()
                .entry(agent.clone())
                .or_default()
                .extend_from_slice(filters);
        }
    }

    /// Swaps its engine and its subscriptions with those of `other`, for all clones of both.
    pub(crate) fn swap_routes(&self, other: &Self) {
        std::mem::swap(&mut *self.engine.write(), &mut *other.engine.write());
        std::mem::swap(&mut *self.filters.write(), &mut *other.filters.write());
    }

    /// Whether this host is the one to report a timer's firing.
    pub(super) async fn claim_tick(
        &self,
        period: Duration,
        timer: &str,
    ) -> Result<bool, StoreError> {
        let name = format!("{} {timer}", self.name());
        self.mailboxes.claim_tick(name, period).await
    }

    pub(super) fn kernel(&self) -> &Kernel {
        self.mailboxes.kernel()
    }

    pub(super) fn name(&self) -> &str {
        self.kernel()
            .registry
            .engine_name(self.index)
            .unwrap_or_default()
    }

    fn work(&self, percept: Percept) -> Result<Vec<(Address, Percept)>, Refused> {
        percept
            .check()
            .map_err(Refused::Invalid)
            .inspect_err(|reason| self.kernel().fault("a percept was refused", reason))?;
        let work = self
            .kernel()
            .contain("an engine", || self.engine.read().work(percept));
        let work = work.ok_or(Refused::Rejected("its engine panicked"))?;
        self.kernel()
            .unrouted
            .fetch_add(u64::from(work.is_empty()), Ordering::Relaxed);
        Ok(work)
    }

    /// A feed of the same engine, for one runner that can be stopped alone.
    pub(super) fn stopped_by(&self, stopping: Cancel) -> Self {
        Self {
            stopping,
            ..self.clone()
        }
    }
}
