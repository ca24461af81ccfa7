//! Retention: removing what is old and finished.

use jiff::Timestamp;
use serde::Serialize;

use super::approval::APPROVALS;
use super::approval_news::OUTCOMES;
use super::conversation::CONVERSATIONS;
use super::{ConversationState, MAX_PAGE, Records, Summary, belongings};
use crate::Approval;
use crate::event::{Event, EventKind, SetAside};
use crate::model::Role;
use crate::store::{Batch, Scan, StoreError, decode};

/// What [`Records::prune`] removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Pruned {
    /// Whole conversations.
    pub conversations: u64,
    /// Turns of conversations that go on.
    pub turns: u64,
    /// Approvals that had ended.
    pub approvals: u64,
}

impl Records {
    /// Removes what was finished before `cutoff`: whole conversations, the early turns of those
    /// that go on, ended approvals, and the closed entries of the account.
    ///
    /// It keeps all that is pending and, in a conversation that goes on, the system messages and
    /// the last event. A conversation whose turn is running, or of which a
    /// [consumer](Self::consume) has yet to be told something, is left for the next time.
    pub async fn prune(&self, cutoff: Timestamp) -> Result<Pruned, StoreError> {
        let mut pruned = Pruned::default();
        let mut after = None;
        loop {
            let page = self
                .page::<Summary>(CONVERSATIONS, Scan::page(after.as_deref(), MAX_PAGE))
                .await?;
            let old = page
                .items
                .iter()
                .filter(|(_, summary)| summary.created_at < cutoff);
            // Together, so that a store can group their commits.
            let each = futures_util::future::join_all(
                old.map(|(id, _)| self.prune_conversation(id, cutoff)),
            );
            for one in each.await {
                let Pruned {
                    conversations,
                    turns,
                    ..
                } = one?;
                pruned.conversations += conversations;
                pruned.turns += turns;
            }
            after = page.next;
            if after.is_none() {
                self.forget_entries(cutoff).await?;
                return Ok(Pruned {
                    approvals: self.prune_approvals(cutoff).await?,
                    ..pruned
                });
            }
        }
    }

    async fn prune_conversation(&self, id: &str, cutoff: Timestamp) -> Result<Pruned, StoreError> {
        let handle = self.handle(id);
        let mut pruned = Pruned::default();
        let mut batch = Batch::default();
        let Ok(mut journal) = handle.journal.try_lock() else {
            return Ok(pruned);
        };
        journal.flush().await?;
        let Some(row) = self.store().get(CONVERSATIONS, id).await? else {
            return Ok(pruned);
        };
        let summary: Summary = decode(&row)?;
        // A turn that ends after this look changes the summary, which the batch expects.
        if self.has_undelivered(id).await? {
            return Ok(pruned);
        }
        if summary.state == ConversationState::Idle && summary.updated_at < cutoff {
            if !self.is_awaited(&summary).await? {
                summary.delete(batch.forget(id, 0..=u64::MAX));
                SetAside::delete_all(id, &mut batch);
                super::KeyRow::delete_all(id, &mut batch);
                pruned.conversations = 1;
            }
        } else {
            pruned.turns = self.forget_turns(id, cutoff, &mut batch).await?;
        }
        if batch.writes.is_empty() {
            return Ok(pruned);
        }
        journal.unload();
        // Another worker may have begun a turn meanwhile.
        batch.expect(CONVERSATIONS, id, Some(row));
        Ok(if self.commit_unless_gone(batch).await? {
            pruned
        } else {
            Pruned::default()
        })
    }

    /// Whether something is scheduled for it, or a coordinator may have yet to read its answer.
    async fn is_awaited(&self, summary: &Summary) -> Result<bool, StoreError> {
        let coming = self.scheduled(Some(&summary.id), None, 1).await?;
        if !coming.items.is_empty() {
            return Ok(true);
        }
        let Some(parent) = &summary.parent else {
            return Ok(false);
        };
        Ok(self
            .conversation(parent)
            .await?
            .is_some_and(|parent| parent.state != ConversationState::Idle))
    }

    /// Adds to `batch` the removal of a conversation's old turns, and counts them.
    async fn forget_turns(
        &self,
        id: &str,
        cutoff: Timestamp,
        batch: &mut Batch,
    ) -> Result<u64, StoreError> {
        let mut cut = Cut::default();
        let mut after = 0;
        loop {
            let events = self.store().events(id, after, 64).await?;
            let Some(last) = events.last().map(|last| last.sequence) else {
                break;
            };
            if !events.iter().all(|event| cut.take(event, cutoff)) {
                break;
            }
            after = last;
        }
        for (_, whole) in cut.set_aside.iter().filter(|(at, _)| *at <= cut.end) {
            SetAside::delete(id, whole, batch);
        }
        let mut from = 0;
        for kept in cut
            .kept
            .into_iter()
            .filter(|kept| *kept < cut.end)
            .chain((cut.end > 0).then_some(cut.end + 1))
        {
            batch.forget(id, from..=kept - 1);
            from = kept + 1;
        }
        Ok(cut.turns)
    }

    async fn prune_approvals(&self, cutoff: Timestamp) -> Result<u64, StoreError> {
        let mut count = 0;
        let mut after = None;
        loop {
            let page = self
                .page::<Approval>(APPROVALS, Scan::page(after.as_deref(), MAX_PAGE))
                .await?;
            let mut batch = Batch::default();
            for (id, approval) in page.items {
                if approval.decided_at.is_some_and(|at| at < cutoff)
                    && self.is_taken_up(&approval).await?
                {
                    if let Some(conversation) = &approval.conversation {
                        belongings::unlist(conversation, APPROVALS, &id, &mut batch);
                    }
                    batch.delete(OUTCOMES, &id).delete(APPROVALS, id);
                    count += 1;
                }
            }
            self.commit(batch).await?;
            after = page.next;
            if after.is_none() {
                return Ok(count);
            }
        }
    }

    /// Whether the work that waited has read the decision, so that the row is no longer its only
    /// record.
    async fn is_taken_up(&self, approval: &Approval) -> Result<bool, StoreError> {
        let wake = super::TimerRow::key(Timestamp::UNIX_EPOCH, &approval.id);
        if self.store().get(super::TIMERS, &wake).await?.is_some() {
            return Ok(false);
        }
        let Some(id) = &approval.conversation else {
            return Ok(true);
        };
        Ok(self
            .conversation(id)
            .await?
            .is_none_or(|summary| summary.state == ConversationState::Idle))
    }
}

/// Finds the last place where a conversation can be cut: after an old turn, with no message queued
/// and an event to come.
#[derive(Default)]
struct Cut {
    /// The last sequence to remove, and the turns up to there.
    end: u64,
    turns: u64,
    /// The sequences of system messages.
    kept: Vec<u64>,
    /// What events have set aside, with their sequences.
    set_aside: Vec<(u64, String)>,
    candidate: Option<u64>,
    ended: u64,
    queued: u64,
}

impl Cut {
    /// Takes the next event, and says whether it was old.
    fn take(&mut self, event: &Event, cutoff: Timestamp) -> bool {
        if let Some(end) = self.candidate.take() {
            self.end = end;
            self.turns = self.ended;
        }
        if let Some(id) = event.kind.set_aside() {
            self.set_aside.push((event.sequence, id.into()));
        }
        match &event.kind {
            _ if event.at >= cutoff => return false,
            EventKind::MessageAdded { message } if message.role() == Role::System => {
                self.kept.push(event.sequence)
            }
            EventKind::MessageQueued(_) => self.queued += 1,
            EventKind::TurnStarted {
                queued: true,
                takes,
                ..
            } => {
                self.queued = self.queued.saturating_sub(takes.len().max(1) as u64);
            }
            EventKind::TurnEnded { .. } => {
                self.ended += 1;
                self.candidate = (self.queued == 0).then_some(event.sequence);
            }
            _ => {}
        }
        true
    }
}
