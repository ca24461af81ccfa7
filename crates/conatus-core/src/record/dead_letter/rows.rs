//! Keeping dead letters, listing them and trying them again.

use jiff::Timestamp;
use serde::Deserialize;

use super::{DEAD_LETTERS, DeadLetter, PAGE_BYTES, PERCEPTS};
use crate::Percept;
use crate::event::{Arrival, EventState};
use crate::record::account::{AccountEntry, WaitingFor};
use crate::record::inbox::{InboxRow, STEPS, Step, StepState, write_answer};
use crate::record::outbox::Announcement;
use crate::record::{FEW, MAX_PAGE, Page, Records, TimerRow};
use crate::store::{Batch, Scan, StoreError, decode, encode};

impl DeadLetter {
    /// Adds it to `batch`, with its entry in the account.
    pub(crate) fn keep(&self, batch: &mut Batch) -> Result<(), StoreError> {
        self.keep_as(self.entry(), batch)
    }

    pub(in crate::record) fn keep_as(
        &self,
        entry: AccountEntry,
        batch: &mut Batch,
    ) -> Result<(), StoreError> {
        batch.put(DEAD_LETTERS, &self.id, encode(self)?);
        Announcement::of_dead_letter(self, batch)?;
        self.enter(entry, batch)
    }
}

impl InboxRow {
    /// Adds to `batch` the dead letter of a percept that no instance can take.
    pub(crate) fn write_undeliverable(
        self,
        why: &str,
        now: Timestamp,
        batch: &mut Batch,
    ) -> Result<(), StoreError> {
        if self.asked {
            write_answer(&self.id, Err(why), batch)?;
        }
        tracing::error!(agent = %self.to, topic = self.percept.topic(), id = self.id, "dead letter: {why}");
        let mut dead_letter = DeadLetter::new(self.id, self.to, self.percept, why.into(), now);
        dead_letter.arrival = self.arrival;
        dead_letter.keep(batch)
    }
}

impl Records {
    /// The dead letters, newest ahead. A page also ends once its payloads come to 4 MiB.
    pub async fn dead_letters(
        &self,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Page<DeadLetter>, StoreError> {
        let limit = limit.clamp(1, MAX_PAGE);
        let mut page = Page {
            items: Vec::new(),
            next: after.map(String::from),
        };
        let mut bytes = 0;
        loop {
            let scan = Scan {
                reverse: true,
                ..Scan::page(page.next.as_deref(), limit.min(FEW))
            };
            let rows = self.page(DEAD_LETTERS, scan).await?;
            for (id, letter) in rows.items {
                let letter = self.with_percept(letter).await?;
                bytes += letter.percept.stored_size();
                page.items.push(letter);
                if page.items.len() == limit || bytes >= PAGE_BYTES {
                    return Ok(Page {
                        next: Some(id),
                        ..page
                    });
                }
            }
            page.next = rows.next;
            if page.next.is_none() {
                return Ok(page);
            }
        }
    }

    /// The entries that the few latest dead letters have in the account.
    pub(in crate::record) async fn latest_dead_entries(
        &self,
    ) -> Result<Vec<AccountEntry>, StoreError> {
        let scan = Scan {
            reverse: true,
            ..Scan::page(None, FEW)
        };
        let page = self.page::<DeadLetter>(DEAD_LETTERS, scan).await?;
        let entry = |(_, letter): &(_, DeadLetter)| letter.mark_dead(letter.entry());
        Ok(page.items.iter().map(entry).collect())
    }

    /// One dead letter.
    pub async fn dead_letter(&self, id: &str) -> Result<Option<DeadLetter>, StoreError> {
        match self.row(DEAD_LETTERS, id).await? {
            Some(letter) => self.with_percept(letter).await.map(Some),
            None => Ok(None),
        }
    }

    async fn with_percept(&self, mut letter: DeadLetter) -> Result<DeadLetter, StoreError> {
        if let Some(percept) = self.kept_percept(&letter.id).await? {
            letter.percept = percept;
        }
        Ok(letter)
    }

    /// The percept of an item that a conversation has taken over.
    pub(crate) async fn kept_percept(&self, item: &str) -> Result<Option<Percept>, StoreError> {
        #[derive(Deserialize)]
        struct Kept(#[serde(deserialize_with = "Percept::deserialize_stored")] Percept);
        Ok(self.row(PERCEPTS, item).await?.map(|Kept(percept)| percept))
    }

    /// Hands a dead letter to its agent again, through the host that runs now or the next one to
    /// start.
    ///
    /// Steps that succeeded are not repeated, and its deadline no longer applies. Returns whether
    /// it existed.
    pub async fn retry_dead_letter(&self, id: &str) -> Result<bool, StoreError> {
        self.hand_back(id, self.new_id()).await
    }

    /// Hands back every dead letter that there is now, oldest first, and says how many that were.
    pub async fn retry_dead_letters(&self) -> Result<u64, StoreError> {
        // One that fails again while this runs is not handed back twice.
        let mut ids = Vec::new();
        self.visit_open_entries(usize::MAX, |entry| ids.extend(entry.dead_letter))
            .await?;
        ids.sort_unstable();
        let mut count = 0;
        for some in ids.chunks(FEW) {
            // The ids of their timers keep their order.
            let retries = some.iter().map(|id| self.hand_back(id, self.new_id()));
            for existed in futures_util::future::join_all(retries).await {
                count += u64::from(existed?);
            }
        }
        Ok(count)
    }

    async fn hand_back(&self, id: &str, timer: String) -> Result<bool, StoreError> {
        let Some(row) = self.store().get(DEAD_LETTERS, id).await? else {
            return Ok(false);
        };
        let letter: DeadLetter = decode(&row)?;
        let mut batch = Batch::default();
        batch
            .expect(DEAD_LETTERS, &letter.id, Some(row))
            .delete(DEAD_LETTERS, &letter.id);
        for (key, row) in self
            .store()
            .scan(STEPS, Scan::prefix(&format!("{}/s", letter.id)))
            .await?
        {
            let step: Step = decode(&row)?;
            match &step.state {
                StepState::Failed(error) if !error.is_uncertain() => batch.delete(STEPS, key),
                // A person is asked about it, as after a crash.
                StepState::Failed(_) => batch.put(
                    STEPS,
                    key,
                    encode(&Step {
                        state: StepState::Started(String::new()),
                        ..step
                    })?,
                ),
                _ => continue,
            };
        }
        letter
            .entry()
            .waiting(WaitingFor::Turn, self.clock().now())
            .write(&mut batch)?;
        let arrival = Some(Arrival {
            retried: true,
            ..letter.arrival()
        });
        let retry = TimerRow::sending(Timestamp::UNIX_EPOCH, letter.to, letter.percept);
        TimerRow {
            retries: Some(letter.id),
            arrival,
            ..retry
        }
        .set(&timer, &mut batch)?;
        self.commit_unless_gone(batch).await
    }

    /// Removes a dead letter for good. Its event then counts as cancelled. Returns whether it
    /// existed.
    pub async fn discard_dead_letter(&self, id: &str) -> Result<bool, StoreError> {
        let Some(row) = self.store().get(DEAD_LETTERS, id).await? else {
            return Ok(false);
        };
        let letter: DeadLetter = decode(&row)?;
        let mut batch = Batch::default();
        DeadLetter::discard(id, batch.expect(DEAD_LETTERS, id, Some(row)));
        let entry = letter
            .entry()
            .ended(EventState::Cancelled, self.clock().now());
        entry
            .because("its dead letter was discarded")
            .write(&mut batch)?;
        self.commit_unless_gone(batch).await
    }

    pub(crate) async fn commit_unless_gone(&self, batch: Batch) -> Result<bool, StoreError> {
        match self.commit(batch).await {
            Err(StoreError::Conflict) => Ok(false),
            other => other.map(|()| true),
        }
    }
}
