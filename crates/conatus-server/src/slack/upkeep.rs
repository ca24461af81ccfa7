//! What the app does beside delivering: learning who it is, finding approvals that lack a card, and
//! removing rows that are no longer needed. Every worker of a cluster may do all of it at once.

use std::sync::Arc;
use std::time::Duration;

use conatus_core::store::Scan;
use conatus_core::{Records, Result, Timestamp, Transaction, TypedTable};
use serde::de::DeserializeOwned;
use tokio::time::sleep;

use super::card::CARDS;
use super::posting::ATTEMPTS;
use super::replies::POSTED;
use super::threads::{FOLLOWED, MESSAGES};
use super::{App, Slack, id};

const PERIOD: Duration = Duration::from_hours(24);
const AFTER_FAILURE: Duration = Duration::from_mins(5);
const PAGE: usize = 500;

impl App {
    /// Learns who the app is, which also shows a bad token early.
    pub(super) async fn introduce(self: Arc<Self>) {
        let token = &self.settings.bot_token;
        match self.client.read(token, "auth.test", &[]).await {
            Ok(answer) => {
                if let Some(user) = id(&answer["user_id"]) {
                    self.user.get_or_init(|| user.into());
                }
            }
            Err(error) => tracing::error!(%error, "Slack's bot token could not be checked"),
        }
    }

    pub(super) async fn tidy_daily(self: Arc<Self>) {
        loop {
            let pause = match self.tidy().await {
                Ok(()) => PERIOD,
                Err(error) => {
                    tracing::warn!(%error, "Slack's rows could not be tidied");
                    AFTER_FAILURE
                }
            };
            sleep(pause).await;
        }
    }

    /// An approval gets no card if it is raised while there is no channel for it. The consumer is
    /// left to post it, since only one worker delivers, and that one posts no card twice.
    async fn ask_for_missing_cards(&self) -> Result {
        let records = self.host.records();
        let mut after = None;
        loop {
            let page = records.pending_approvals(after.as_deref(), PAGE).await?;
            for approval in &page.items {
                if records.get(CARDS, &approval.id).await?.is_none() {
                    records
                        .repeat_approval(Slack::CONSUMER, &approval.id)
                        .await?;
                }
            }
            after = page.next;
            if after.is_none() {
                return Ok(());
            }
        }
    }

    async fn tidy(&self) -> Result {
        if self.settings.approvals_channel.is_some() {
            self.ask_for_missing_cards().await?;
        }
        let records = self.host.records();
        let now = records.clock().now();
        let is_old = |at: &Timestamp| at.checked_add(FOLLOWED).is_ok_and(|until| until <= now);
        remove_where(records, MESSAGES, |known| known.until <= now).await?;
        remove_where(records, POSTED, is_old).await?;
        remove_where(records, ATTEMPTS, is_old).await?;
        // The consumer is not told of an approval that ended before it was added.
        for id in keys_where(records, CARDS, |_| true).await? {
            match records
                .approval(&id)
                .await?
                .map(|approval| approval.decision)
            {
                Some(None) => {}
                Some(Some(decision)) => self.end_card(&id, Some(&decision)).await?,
                None => self.end_card(&id, None).await?,
            }
        }
        Ok(())
    }
}

pub(super) async fn keys_where<T: DeserializeOwned>(
    records: &Records,
    table: TypedTable<T>,
    mut is_wanted: impl FnMut(&T) -> bool,
) -> Result<Vec<String>> {
    let mut keys = Vec::new();
    let mut after = None;
    loop {
        let page = records
            .list(table, Scan::page(after.as_deref(), PAGE))
            .await?;
        let wanted = page.items.into_iter().filter(|(_, row)| is_wanted(row));
        keys.extend(wanted.map(|(key, _)| key));
        after = page.next;
        if after.is_none() {
            return Ok(keys);
        }
    }
}

pub(super) async fn remove_where<T: DeserializeOwned>(
    records: &Records,
    table: TypedTable<T>,
    is_over: impl Fn(&T) -> bool + Copy,
) -> Result {
    for keys in keys_where(records, table, is_over).await?.chunks(PAGE) {
        let remove = |tx: Transaction| async move {
            for key in keys {
                // It may have come into use again since it was listed.
                if tx.get(table, key).await?.is_some_and(|row| is_over(&row)) {
                    tx.delete(table, key)?;
                }
            }
            Ok(())
        };
        records.transact(remove).await?;
    }
    Ok(())
}
