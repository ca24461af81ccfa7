//! Erasing a conversation with all that came from it.

use std::collections::HashSet;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::approval::{APPROVALS, PENDING};
use super::approval_news::OUTCOMES;
use super::conversation::CONVERSATIONS;
use super::dead_letter::DEAD_LETTERS;
use super::inbox::{ANSWERS, INBOX, InboxRow, RUNS, write_answer};
use super::ties::{TIES, delete_tied};
use super::{
    AccountEntry, Claim, ConversationError, DeadLetter, FEW, Journal, KeyRow, PERCEPTS, Records,
    Summary, TIMERS, TimerRow, mailbox,
};
use crate::event::{Arrival, EventState, SetAside};
use crate::store::{Batch, Scan, StoreError, Table, decode};
use crate::turn::TurnEnd;
use crate::{Address, Kind, Percept};

/// What the sender of a message is told, and what the account says of it.
pub(crate) const ERASED: &str = "its conversation was erased";

/// A row, with the text by which a batch can expect it.
struct Found<T> {
    key: String,
    text: String,
    row: T,
}

impl Records {
    /// Erases a conversation for good, after cancelling its turn.
    ///
    /// With it go its specialists' conversations, its approvals and dead letters, the messages and
    /// timers that are on their way to it, what consumers have yet to be told of it, and the rows
    /// that are [tied](crate::Transaction::tie) to it. Counts of tokens stay, and so do its events'
    /// entries in the account, which have none of its text.
    pub async fn erase(&self, id: &str) -> Result<(), ConversationError> {
        if let Some(summary) = self.top_conversation(id).await? {
            // Or the next message in its mailbox would get a turn as soon as this one is cancelled.
            let mut batch = Batch::default();
            let address = Address::keyed(&summary.agent, id);
            self.empty_mailbox(&address, &mut batch).await?;
            self.commit(batch).await?;
        }
        let mut listed = Batch::default();
        self.complete_belongings(&mut listed).await?;
        if !listed.is_empty() {
            self.commit(listed).await?;
        }
        let handle = self.handle(id);
        let mut journal = handle.seize().await;
        loop {
            let erased = self.erase_locked(id, &mut journal).await;
            journal.unload();
            match erased {
                // A timer has fired, or another worker has written.
                Err(StoreError::Conflict) => {}
                Ok(false) => return Err(ConversationError::Unknown),
                other => return Ok(other.map(drop)?),
            }
        }
    }

    /// Says whether there was anything to erase.
    async fn erase_locked(&self, id: &str, journal: &mut Journal) -> Result<bool, StoreError> {
        match journal.load().await {
            Ok(()) if journal.machine.turn.is_some() => {
                journal.abandon(&TurnEnd::cancelled()).await?;
            }
            // What cannot be read can still be erased.
            Err(error) if !error.is_of_one_record() => return Err(error),
            _ => {}
        }
        let stored = self.store().get(CONVERSATIONS, id).await?;
        let summary = stored.as_deref().map(decode::<Summary>).transpose()?;
        let mut batch = Batch::erasure();
        let specialists = self.specialists_below(id, &mut batch).await?;
        let mut ids: HashSet<&str> = specialists.iter().map(|each| &*each.id).collect();
        ids.insert(id);

        // Notes outlast a conversation that retention has removed.
        let mut ties = Vec::new();
        for id in &ids {
            ties.extend(self.take_belongings(id, TIES, &mut batch).await?);
        }
        if summary.is_none() && journal.machine.sequence == 0 && ties.is_empty() {
            return Ok(false);
        }
        for (tie, text) in ties {
            batch.expect(TIES, &tie, Some(text));
            delete_tied(&tie, &mut batch);
        }
        let approvals = self.erase_approvals(&ids, &mut batch).await?;
        let mut dead_letters = Vec::new();
        if let Some(summary) = &summary {
            let address = Address::keyed(&summary.agent, id);
            self.erase_backlog(&address, journal, &mut batch)?;
            dead_letters = self.erase_dead_letters(&address, &mut batch).await?;
            self.erase_answers(id, &mut batch).await?;
        }
        let mut addresses = Vec::new();
        for each in summary.iter().chain(&specialists) {
            addresses.push(Address::keyed(&each.agent, &each.id));
            each.delete(&mut batch);
        }
        self.erase_timers(&addresses, &mut batch).await?;
        if let Some(address) = addresses.first().filter(|_| summary.is_some()) {
            self.empty_mailbox(address, &mut batch).await?;
        }
        for id in &ids {
            batch.forget(*id, 0..=u64::MAX);
            SetAside::delete_all(id, &mut batch);
            KeyRow::delete_all(id, &mut batch);
            self.unschedule_all(id, &mut batch).await?;
        }
        self.unannounce(&ids, &approvals, &dead_letters, &mut batch);
        batch.expect(CONVERSATIONS, id, stored);
        self.commit(batch).await.map(|()| true)
    }

    /// They are not found by the events that name them, since retention may have removed those.
    async fn specialists_below(
        &self,
        id: &str,
        batch: &mut Batch,
    ) -> Result<Vec<Summary>, StoreError> {
        let mut found = Vec::new();
        let mut parents = vec![id.to_owned()];
        while let Some(parent) = parents.pop() {
            for (id, row) in self.take_belongings(&parent, CONVERSATIONS, batch).await? {
                if let Ok(specialist) = decode(&row) {
                    parents.push(id);
                    found.push(specialist);
                }
            }
        }
        Ok(found)
    }

    /// Gives their ids.
    async fn erase_approvals(
        &self,
        conversations: &HashSet<&str>,
        batch: &mut Batch,
    ) -> Result<Vec<String>, StoreError> {
        let mut ids = Vec::new();
        for conversation in conversations {
            for (id, _) in self.take_belongings(conversation, APPROVALS, batch).await? {
                for table in [APPROVALS, OUTCOMES, PENDING] {
                    batch.delete(table, &id);
                }
                ids.push(id);
            }
        }
        Ok(ids)
    }

    fn erase_backlog(
        &self,
        address: &Address,
        journal: &Journal,
        batch: &mut Batch,
    ) -> Result<(), StoreError> {
        let backlog = journal.machine.backlog.iter();
        for trigger in backlog.filter_map(|queued| queued.input.trigger.as_deref()) {
            batch.delete(PERCEPTS, &trigger.delivery);
            let entry = AccountEntry::of_trigger(trigger, address, self.clock().now());
            self.close_entry(entry, batch)?;
        }
        Ok(())
    }

    /// Gives their ids.
    async fn erase_dead_letters(
        &self,
        address: &Address,
        batch: &mut Batch,
    ) -> Result<Vec<String>, StoreError> {
        let is_ours = |letter: &DeadLetter| letter.to == *address;
        let mut ids = Vec::new();
        for Found { key, text, row } in self.rows_where(DEAD_LETTERS, FEW, is_ours).await? {
            DeadLetter::discard(&key, batch.expect(DEAD_LETTERS, &key, Some(text)));
            self.close_entry(row.entry(), batch)?;
            ids.push(key);
        }
        Ok(ids)
    }

    /// A cluster keeps a turn's result until its asker comes for it.
    async fn erase_answers(&self, id: &str, batch: &mut Batch) -> Result<(), StoreError> {
        #[derive(Deserialize)]
        struct Answered {
            conversation: String,
        }
        let is_ours = |answer: &Result<Answered, String>| {
            answer.as_ref().is_ok_and(|turn| turn.conversation == id)
        };
        for Found { key, .. } in self.rows_where(ANSWERS, FEW, is_ours).await? {
            write_answer(&key, Err(ERASED), batch)?;
        }
        Ok(())
    }

    async fn erase_timers(
        &self,
        addresses: &[Address],
        batch: &mut Batch,
    ) -> Result<(), StoreError> {
        let is_ours = |timer: &TimerRow| addresses.contains(&timer.to);
        for Found { key, text, row } in self.rows_where(TIMERS, 4 * FEW, is_ours).await? {
            batch.expect(TIMERS, &key, Some(text)).delete(TIMERS, key);
            if let Some(item) = &row.retries {
                DeadLetter::discard(item, batch);
            }
            if let Some((percept, arrival)) = row.percept.as_ref().zip(row.arrival.as_ref()) {
                self.close_untaken(percept, &row.to, arrival, batch).await?;
            }
        }
        Ok(())
    }

    /// A host that has such an item in memory drops it when it finds the row gone.
    async fn empty_mailbox(&self, address: &Address, batch: &mut Batch) -> Result<(), StoreError> {
        // A cluster sends no further tick until it has handled the one that waits.
        let is_ours = |row: &InboxRow| row.to == *address && row.percept.kind() != Kind::Tick;
        // In a cluster the keys begin with the mailbox, so no other mailbox's rows need be read.
        let prefix = match self.is_shared() {
            true => mailbox(address),
            false => String::new(),
        };
        for Found { key, row, .. } in self.rows_under(INBOX, &prefix, FEW, is_ours).await? {
            batch.delete(INBOX, &key).delete(RUNS, key);
            if row.asked {
                write_answer(&row.id, Err(ERASED), batch)?;
            }
            if let Some(arrival) = &row.arrival {
                self.close_untaken(&row.percept, address, arrival, batch)
                    .await?;
            }
        }
        if self.is_shared() {
            Claim::revoke(address, batch);
        }
        Ok(())
    }

    /// Closes the entry of a percept, unless its conversation has taken that over.
    async fn close_untaken(
        &self,
        percept: &Percept,
        to: &Address,
        arrival: &Arrival,
        batch: &mut Batch,
    ) -> Result<(), StoreError> {
        let entry = AccountEntry::of(percept, Some(to.agent()), arrival);
        let open = self.open_entries(&entry.id).await?;
        let is_untaken =
            |open: &AccountEntry| open.agent == entry.agent && open.conversation.is_none();
        if open.iter().any(is_untaken) {
            self.close_entry(entry, batch)?;
        }
        Ok(())
    }

    fn close_entry(&self, entry: AccountEntry, batch: &mut Batch) -> Result<(), StoreError> {
        let entry = entry.ended(EventState::Cancelled, self.clock().now());
        entry.because(ERASED).write(batch)
    }

    /// The rows of a table that are `T`s and are wanted. It reads `page` of them at a time.
    async fn rows_where<T: DeserializeOwned>(
        &self,
        table: Table,
        page: usize,
        is_wanted: impl Fn(&T) -> bool,
    ) -> Result<Vec<Found<T>>, StoreError> {
        self.rows_under(table, "", page, is_wanted).await
    }

    /// Like [`rows_where`](Self::rows_where), among the rows whose keys begin with `prefix`.
    async fn rows_under<T: DeserializeOwned>(
        &self,
        table: Table,
        prefix: &str,
        page: usize,
        is_wanted: impl Fn(&T) -> bool,
    ) -> Result<Vec<Found<T>>, StoreError> {
        let mut found = Vec::new();
        let mut after = None;
        loop {
            let scan = Scan {
                prefix,
                ..Scan::page(after.as_deref(), page)
            };
            let rows = self.store().scan(table, scan).await?;
            let last = rows.last().filter(|_| rows.len() == page);
            after = last.map(|(key, _)| key.clone());
            for (key, text) in rows {
                if let Some(row) = decode(&text).ok().filter(&is_wanted) {
                    found.push(Found { key, text, row });
                }
            }
            if after.is_none() {
                return Ok(found);
            }
        }
    }
}
