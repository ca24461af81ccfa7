//! Adding, listing and removing consumers.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::lease::{CONSUMERS, ConsumerLease};
use super::row::{Announcement, OUTBOX, OutboxRow, consumer_prefix, lane_prefix, put_rows};
use crate::clock::elapsed;
use crate::event::EventKind;
use crate::record::{MAX_PAGE, Problem, Records};
use crate::store::{Batch, Scan, StoreError, decode, encode};

/// An item that has waited this long is a problem.
const LONG_WAIT: Duration = Duration::from_mins(1);

/// How far behind a consumer is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ConsumerStatus {
    /// Its name.
    pub name: String,
    /// How many items it has yet to deliver.
    pub waiting: u64,
    /// When the oldest of them happened.
    pub oldest: Option<Timestamp>,
    /// Why the oldest one that has failed did so, redacted.
    pub error: Option<String>,
}

impl Records {
    /// Stores a consumer, unless there is one of this name. From then on its items are kept for it,
    /// whether or not it runs. [`consume`](Self::consume) does this too, with no cursors.
    ///
    /// A new consumer begins with the approvals that are pending. For each (conversation, sequence)
    /// in `cursors`, it also gets the turns that ended after that event.
    pub async fn add_consumer(
        &self,
        name: &str,
        cursors: &[(String, u64)],
    ) -> Result<(), StoreError> {
        check_name(name)?;
        if !self.keeps_rows() {
            return Err(StoreError::Invalid(
                "a consumer needs a store: this assistant keeps only the conversations in use"
                    .into(),
            ));
        }
        // First, so that what this process stores while the past is being read is not missed.
        self.0.consumers.add(name);
        if self.store().get(CONSUMERS, name).await?.is_some() {
            return Ok(());
        }
        match self.begin_consumer(name, cursors).await {
            // Another worker has added it, and may already have delivered some of the past.
            Err(StoreError::Conflict) => Ok(()),
            other => other,
        }
    }

    /// The consumer's own row comes last, so after a crash all of this is simply done again.
    async fn begin_consumer(
        &self,
        name: &str,
        cursors: &[(String, u64)],
    ) -> Result<(), StoreError> {
        for (conversation, after) in cursors {
            let mut batch = Batch::default();
            for event in self
                .store()
                .events(conversation, *after, usize::MAX)
                .await?
            {
                if matches!(event.kind, EventKind::TurnEnded { .. }) {
                    Announcement::of_turn(&event, 0, &mut batch)?;
                }
            }
            self.commit_for_new(name, batch).await?;
        }
        let mut after = None;
        loop {
            let page = self.pending_approvals(after.as_deref(), MAX_PAGE).await?;
            let mut batch = Batch::default();
            for approval in &page.items {
                let conversation = approval.conversation.as_deref().unwrap_or_default();
                let events = self.all_events(conversation).await?;
                Announcement::of_pending(approval, &events, &mut batch)?;
            }
            after = page.next;
            if after.is_none() {
                batch.put(CONSUMERS, name, encode(&ConsumerLease::default())?);
                return self.commit_for_new(name, batch).await;
            }
            self.commit_for_new(name, batch).await?;
        }
    }

    /// Commits a batch whose announcements are for one consumer alone, unless that exists by now.
    async fn commit_for_new(&self, name: &str, mut batch: Batch) -> Result<(), StoreError> {
        let announcements = std::mem::take(&mut batch.announcements);
        put_rows(name, &announcements, &mut batch);
        if batch.writes.is_empty() {
            return Ok(());
        }
        batch.expect(CONSUMERS, name, None);
        self.commit(batch).await
    }

    /// Removes a consumer with the items that it has not delivered, and gives its last status. One
    /// that is running, here or on another worker, is left alone, and gives `None`.
    pub async fn remove_consumer(&self, name: &str) -> Result<Option<ConsumerStatus>, StoreError> {
        let Some(row) = self.store().get(CONSUMERS, name).await? else {
            return Ok(None);
        };
        if self.0.consumers.is_running(name) || decode::<ConsumerLease>(&row)?.is_anothers(self) {
            return Ok(None);
        }
        let status = self.consumer_status(name.into()).await?;
        let mut batch = Batch::default();
        batch.expect(CONSUMERS, name, Some(row));
        batch.delete(CONSUMERS, name);
        batch.delete_prefix(OUTBOX, consumer_prefix(name));
        if !self.commit_unless_gone(batch).await? {
            return Ok(None);
        }
        self.0.consumers.remove(name);
        Ok(Some(status))
    }

    /// The consumers, by name. Its cost follows the number of items that wait.
    pub async fn consumers(&self) -> Result<Vec<ConsumerStatus>, StoreError> {
        let mut all = Vec::new();
        for name in self.read_consumers().await? {
            all.push(self.consumer_status(name).await?);
        }
        Ok(all)
    }

    async fn consumer_status(&self, name: String) -> Result<ConsumerStatus, StoreError> {
        let prefix = consumer_prefix(&name);
        let mut status = ConsumerStatus {
            name,
            waiting: 0,
            oldest: None,
            error: None,
        };
        let mut oldest_failed = Timestamp::MAX;
        let mut after = None;
        loop {
            let scan = Scan {
                prefix: &prefix,
                ..Scan::page(after.as_deref(), MAX_PAGE)
            };
            let page = self.page::<OutboxRow>(OUTBOX, scan).await?;
            for (_, row) in page.items {
                status.waiting += 1;
                status.oldest = Some(status.oldest.map_or(row.at, |at| at.min(row.at)));
                if row.error.is_some() && row.at < oldest_failed {
                    oldest_failed = row.at;
                    status.error = row.error;
                }
            }
            after = page.next;
            if after.is_none() {
                return Ok(status);
            }
        }
    }

    /// A problem for each consumer that is stuck, or that nobody runs.
    pub(in crate::record) async fn consumer_problems(&self) -> Result<Vec<Problem>, StoreError> {
        let now = self.clock().now();
        let mut problems = Vec::new();
        for status in self.consumers().await? {
            let Some(since) = status.oldest.filter(|at| elapsed(*at, now) >= LONG_WAIT) else {
                continue;
            };
            let ConsumerStatus { name, waiting, .. } = &status;
            let items = if *waiting == 1 { "item" } else { "items" };
            let why = status
                .error
                .as_deref()
                .unwrap_or("it is slow, or no host runs it");
            let message =
                format!("The consumer `{name}` has not delivered {waiting} {items}: {why}");
            problems.push(Problem::new("consumer", message, since));
        }
        Ok(problems)
    }

    /// Whether any consumer has yet to deliver something of this conversation.
    pub(in crate::record) async fn has_undelivered(&self, id: &str) -> Result<bool, StoreError> {
        self.learn_consumers().await?;
        for name in self.0.consumers.all() {
            let scan = Scan {
                prefix: &lane_prefix(&name, id),
                ..Scan::page(None, 1)
            };
            if !self.store().scan(OUTBOX, scan).await?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn check_name(name: &str) -> Result<(), StoreError> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
    if (1..=64).contains(&name.len()) && name.bytes().all(is_plain) {
        return Ok(());
    }
    Err(StoreError::Invalid(format!(
        "the consumer name {name:?} is not 1 to 64 letters, digits, `_` and `-`"
    )))
}
