//! Posting an approval's card, and making it show how the approval ended.

use conatus_core::{Approval, Decision, Result, Transaction};

use super::App;
use super::card::{CARDS, Card};
use super::client::Failure;
use super::posting::ATTEMPTS;
use super::threads::Place;

impl App {
    /// Posts an approval that still waits. `redact` has the paths that its tool marks as secret.
    pub(super) async fn post_card(&self, id: &str, redact: &[String]) -> Result {
        let records = self.host.records();
        let approval = records.approval(id).await?;
        let Some(approval) = approval.filter(|approval| approval.decision.is_none()) else {
            return Ok(());
        };
        let card = match records.get(CARDS, id).await? {
            Some(card) => Some(card),
            None => self.new_card(&approval, redact).await?,
        };
        let Some(card) = card.filter(|card| !card.posted) else {
            return Ok(());
        };
        self.post_once(&card.place, id, card.asking(&approval), |tx, ts| {
            let mut posted = card.clone();
            posted.posted = true;
            posted.ts = ts.map(Into::into);
            Ok(tx.put(CARDS, id, &posted)?)
        })
        .await
    }

    /// Shows the end of an approval in its message, if it has one. Doing so twice does no harm.
    pub(super) async fn end_card(&self, id: &str, decision: Option<&Decision>) -> Result {
        let records = self.host.records();
        let Some(mut card) = records.get(CARDS, id).await? else {
            return Ok(());
        };
        if card.ts.is_none() {
            card.ts = self.find_posted(&card.place, id).await?;
        }
        if card.ts.is_some() {
            let token = &self.settings.bot_token;
            match self
                .client
                .write(token, "chat.update", &card.ended(decision))
                .await
            {
                Ok(_) => {}
                Err(error @ Failure::Refused(..)) => {
                    tracing::warn!(%error, id, "an approval's message is stale");
                }
                Err(error) => return Err(error.into()),
            }
        }
        let forget = |tx: Transaction| async move {
            tx.delete(ATTEMPTS, id)?;
            Ok(tx.delete(CARDS, id)?)
        };
        records.transact(forget).await
    }

    /// Stores the card before it is posted, since a press can come as soon as it is.
    async fn new_card(&self, approval: &Approval, redact: &[String]) -> Result<Option<Card>> {
        let channel = self.settings.approvals_channel.clone();
        let channel = channel.map(|channel| Place {
            channel,
            thread: None,
        });
        let Some(place) = self.thread_waiting_for(approval).await?.or(channel) else {
            return Ok(None);
        };
        let mut secret_paths = redact.to_vec();
        // A plain agent's call has no event to name them.
        if approval.conversation.is_none() {
            for tool in self.host.tools().list() {
                if tool.name() == approval.tool {
                    secret_paths.extend_from_slice(tool.redacted_paths());
                }
            }
        }
        let card = Card::new(approval, place, &secret_paths);
        let stored = &card;
        let store = |tx: Transaction| async move { Ok(tx.put(CARDS, &approval.id, stored)?) };
        self.host.records().transact(store).await?;
        Ok(Some(card))
    }

    /// The thread in which the turn that waits began, if it began in one.
    async fn thread_waiting_for(&self, approval: &Approval) -> Result<Option<Place>> {
        let Some(id) = approval.waiting.key().filter(|id| Place::may_hold(id)) else {
            return Ok(None);
        };
        let records = self.host.records();
        let Some(summary) = records.conversation(id).await? else {
            return Ok(None);
        };
        let turn = records.turn(id, summary.turns).await?;
        Ok(turn.and_then(|turn| Place::of(turn.trigger()?)))
    }
}
