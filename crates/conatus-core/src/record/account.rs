//! The account: one entry for each acknowledged event and each agent that it is for, in exactly one
//! state.
//!
//! An entry is always written in the batch that causes its change, so no crash can part the two.
//! Entries that still need something have a table of their own, which the status reads.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{MAX_PAGE, Page, Records, key_prefix};
use crate::event::{Arrival, Brake, Ended, EventState, Trigger, redacted_text};
use crate::store::{Batch, Scan, StoreError, Table, decode, encode};
use crate::{Address, Percept};

/// The entries that wait, are merged into a turn that is open, or are dead letters.
const OPEN: Table = Table("account_open");
pub(super) const CLOSED: Table = Table("account_closed");

/// How long a closed entry is kept.
const KEPT: Duration = Duration::from_hours(30 * 24);
/// The characters that are kept of a detail.
const DETAIL: usize = 500;
/// The bytes of the largest filtered percept that is kept with its entry.
const LARGEST_KEPT: usize = 16 << 10;

/// What has become of one event, for one agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct AccountEntry {
    /// The event's id. One that came without gets the id of its item.
    pub id: String,
    /// The agent. There is none if no agent listens to the topic.
    pub agent: Option<String>,
    /// The event's topic.
    pub topic: String,
    /// When it was acknowledged.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub received_at: Timestamp,
    /// Where it stands.
    pub state: EventState,
    /// Since when.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub since: Timestamp,
    /// What it waits for, while it does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_for: Option<WaitingFor>,
    /// Why it stands there, in words. It is redacted, as an event is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// The conversation that has it, once one does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conversation: Option<String>,
    /// The id of the event whose turn it shares.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub merged_into: Option<String>,
    /// The id of its dead letter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dead_letter: Option<String>,
    /// The brakes that acted on it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub brakes: Vec<Brake>,
    /// What went wrong with a condition of its subscription.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// Tells it from other entries with the same `id`. It is the end of the row's key.
    #[serde(skip)]
    item: String,
    /// The JSON of a percept that no subscription took, or `null` for a large one. Only the row has it.
    #[serde(skip)]
    percept: Option<String>,
}

#[derive(Serialize)]
struct RowWithPercept<'a> {
    #[serde(flatten)]
    entry: &'a AccountEntry,
    percept: &'a str,
}

/// What an event waits for.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WaitingFor {
    /// Its turn, to begin or to end.
    Turn,
    /// The rest of its batch.
    Batch,
    /// Its time, because its key has had too many turns.
    Time,
    /// A model that is down or busy.
    Model,
    /// A person's decision.
    Person,
}

/// The events of one agent that have reached each closed state, and the brakes that acted on them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Totals {
    /// See [`EventState::Filtered`].
    pub filtered: u64,
    /// See [`EventState::Merged`].
    pub merged: u64,
    /// See [`EventState::Answered`].
    pub answered: u64,
    /// See [`EventState::Cancelled`].
    pub cancelled: u64,
    /// How often each brake has acted.
    pub brakes: BTreeMap<Brake, u64>,
}

impl AccountEntry {
    /// The entry of a percept that waits for its turn.
    pub(crate) fn of(percept: &Percept, agent: Option<&str>, arrival: &Arrival) -> Self {
        Self::new(
            percept.id().unwrap_or(&arrival.item),
            percept.topic(),
            agent,
            arrival,
        )
    }

    /// The entry of an event that a conversation has taken over. `now` stands in for the arrival
    /// that format 1 lacks.
    pub(crate) fn of_trigger(trigger: &Trigger, conversation: &Address, now: Timestamp) -> Self {
        let arrival = trigger
            .arrival
            .clone()
            .unwrap_or_else(|| Arrival::new(&trigger.delivery, now));
        let entry = Self::new(
            trigger.event_id(),
            &trigger.topic,
            Some(conversation.agent()),
            &arrival,
        );
        Self {
            conversation: conversation.key().map(Into::into),
            ..entry
        }
    }

    fn new(id: &str, topic: &str, agent: Option<&str>, arrival: &Arrival) -> Self {
        Self {
            id: id.into(),
            agent: agent.map(Into::into),
            topic: topic.into(),
            received_at: arrival.at,
            state: EventState::Waiting,
            since: arrival.at,
            waiting_for: Some(WaitingFor::Turn),
            detail: None,
            conversation: None,
            merged_into: None,
            dead_letter: None,
            brakes: Vec::new(),
            note: arrival.note.clone(),
            item: arrival.item.clone(),
            percept: None,
        }
    }

    pub(crate) fn waiting(self, waiting_for: WaitingFor, since: Timestamp) -> Self {
        Self {
            state: EventState::Waiting,
            waiting_for: Some(waiting_for),
            since,
            ..self
        }
    }

    pub(crate) fn ended(self, state: EventState, at: Timestamp) -> Self {
        Self {
            state,
            waiting_for: None,
            since: at,
            ..self
        }
    }

    pub(crate) fn because(self, detail: &str) -> Self {
        Self {
            detail: Some(redacted_text(detail).chars().take(DETAIL).collect()),
            ..self
        }
    }

    /// Has its row keep the percept, so that a backtest can try other conditions on it.
    pub(crate) fn keeping(self, percept: &Percept) -> Self {
        let may_fit = percept.stored_size() <= LARGEST_KEPT;
        let json = may_fit.then(|| encode(percept).ok()).flatten();
        let json = json.filter(|json| json.len() <= LARGEST_KEPT);
        Self {
            percept: Some(json.unwrap_or_else(|| "null".into())),
            ..self
        }
    }

    pub(super) fn key(&self) -> String {
        key_prefix(&self.id) + &self.item
    }

    /// Adds it to `batch`, in place of whatever state it had.
    pub(crate) fn write(self, batch: &mut Batch) -> Result<(), StoreError> {
        if matches!(self.state, EventState::Waiting | EventState::DeadLetter) {
            batch.put(OPEN, self.key(), encode(&self)?);
        } else {
            let entry = &self;
            let row = match &self.percept {
                Some(percept) => encode(&RowWithPercept { entry, percept })?,
                None => encode(entry)?,
            };
            batch.delete(OPEN, self.key()).put(CLOSED, self.key(), row);
        }
        if self.state != EventState::Waiting {
            batch.ended.push(Ended {
                agent: self.agent.unwrap_or_default(),
                state: self.state,
                brakes: self.brakes,
            });
        }
        Ok(())
    }

    /// Adds to `batch` that it is merged into a turn that has yet to end, and so does not count
    /// yet.
    pub(super) fn write_provisionally(self, batch: &mut Batch) -> Result<(), StoreError> {
        batch.put(OPEN, self.key(), encode(&self)?);
        Ok(())
    }

    /// Adds its removal to `batch`. This is for a failure that its sender is told of, which was
    /// never acknowledged.
    pub(crate) fn remove(&self, batch: &mut Batch) {
        batch.delete(OPEN, self.key());
    }
}

impl Totals {
    pub(super) fn add(&mut self, entry: &Ended) {
        match entry.state {
            EventState::Filtered => self.filtered += 1,
            EventState::Merged => self.merged += 1,
            EventState::Answered => self.answered += 1,
            EventState::Cancelled => self.cancelled += 1,
            EventState::Waiting | EventState::DeadLetter => {}
        }
        for brake in &entry.brakes {
            *self.brakes.entry(*brake).or_default() += 1;
        }
    }
}

impl Records {
    /// What has become of the event with this id: one entry for each agent, and for each time that
    /// it was taken.
    ///
    /// An entry is kept while it waits or is a dead letter, and for 30 days after it has ended
    /// otherwise.
    pub async fn account(&self, id: &str) -> Result<Vec<AccountEntry>, StoreError> {
        // Entries move only from the first table to the second, so in this order none is missed.
        let mut entries = BTreeMap::new();
        for table in [OPEN, CLOSED] {
            for (key, row) in self
                .store()
                .scan(table, Scan::prefix(&key_prefix(id)))
                .await?
            {
                entries.insert(key, decode(&row)?);
            }
        }
        Ok(entries.into_values().collect())
    }

    /// The entries of an event that wait or are dead letters.
    pub(crate) async fn open_entries(&self, id: &str) -> Result<Vec<AccountEntry>, StoreError> {
        let rows = self
            .store()
            .scan(OPEN, Scan::prefix(&key_prefix(id)))
            .await?;
        rows.iter().map(|(_, row)| decode(row)).collect()
    }

    /// Whether an event whose id begins with `start` is still waiting, or shares a turn that is open.
    ///
    /// Of those that wait or are dead letters, it looks at the 64 with the highest ids.
    pub async fn is_any_under_way(&self, start: &str) -> Result<bool, StoreError> {
        let quoted = key_prefix(start);
        let scan = Scan {
            reverse: true,
            limit: 64,
            ..Scan::prefix(quoted.strip_suffix('"').unwrap_or(&quoted))
        };
        let page = self.page::<AccountEntry>(OPEN, scan).await?;
        Ok(page
            .items
            .iter()
            .any(|(_, entry)| entry.state != EventState::DeadLetter))
    }

    /// One page of the entries that wait or are dead letters.
    pub(crate) async fn open_page(
        &self,
        after: Option<&str>,
    ) -> Result<Page<AccountEntry>, StoreError> {
        let Page { items, next } = self.page(OPEN, Scan::page(after, MAX_PAGE)).await?;
        let items = items.into_iter().map(|(_, entry)| entry).collect();
        Ok(Page { items, next })
    }

    /// Hands `visit` the entries that wait or are dead letters, a page at a time, until it has had
    /// `most`. Says whether those were all.
    pub(crate) async fn visit_open_entries(
        &self,
        most: usize,
        mut visit: impl FnMut(AccountEntry),
    ) -> Result<bool, StoreError> {
        let mut after = None;
        for _ in 0..most.div_ceil(MAX_PAGE) {
            let page = self.open_page(after.as_deref()).await?;
            page.items.into_iter().for_each(&mut visit);
            after = page.next;
            if after.is_none() {
                return Ok(true);
            }
        }
        let rest = self.store().scan(OPEN, Scan::page(after.as_deref(), 1));
        Ok(rest.await?.is_empty())
    }

    /// Removes the closed entries whose time has run out.
    pub(crate) async fn forget_old_entries(&self) -> Result<(), StoreError> {
        // Without a store they take memory.
        let kept = if self.is_lasting() {
            KEPT
        } else {
            Duration::from_hours(24)
        };
        self.forget_entries(
            self.clock()
                .now()
                .checked_sub(kept)
                .unwrap_or(Timestamp::MIN),
        )
        .await
    }

    /// Removes the entries that were closed before `cutoff`.
    pub(super) async fn forget_entries(&self, cutoff: Timestamp) -> Result<(), StoreError> {
        #[derive(Deserialize)]
        struct Closed {
            since: Timestamp,
        }
        let mut after = None;
        loop {
            let page = self
                .page::<Closed>(CLOSED, Scan::page(after.as_deref(), MAX_PAGE))
                .await?;
            let mut batch = Batch::default();
            for (key, _) in page
                .items
                .into_iter()
                .filter(|(_, entry)| entry.since < cutoff)
            {
                batch.delete(CLOSED, key);
            }
            if !batch.writes.is_empty() {
                self.commit(batch).await?;
            }
            let Some(next) = page.next else { return Ok(()) };
            after = Some(next);
        }
    }
}
