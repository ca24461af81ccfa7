//! From format 1 to format 2: entering the work that is waiting into the account, and having
//! each pending approval bound to its tool.
//!
//! Each row is changed in one batch with its entry, on the condition that it is still as it was
//! read, and the format is written last. So an upgrade that is cut short, or that two workers make
//! at once, is simply made again.

use super::account::{AccountEntry, WaitingFor};
use super::approval::PENDING;
use super::conversation::{CONVERSATIONS, fold};
use super::dead_letter::DEAD_LETTERS;
use super::inbox::{INBOX, InboxRow, WAKE};
use super::turn_account::TurnAccount;
use super::{ConversationState, DeadLetter, FEW, MAX_PAGE, Records, Summary, TIMERS, TimerRow};
use crate::event::{Arrival, Event};
use crate::store::{Batch, Scan, StoreError, Table, decode, encode};
use crate::{Address, Kind, Timestamp};

pub(super) const META: Table = Table("meta");
const FORMAT: &str = "format";
/// The format cannot say this, since data of format 2 may also have approvals with no fingerprint.
const APPROVALS_WOKEN: &str = "approvals_woken";

impl Records {
    /// Brings what an earlier release stored up to today's format. A host does this as it starts.
    ///
    /// It can be cut short at any moment, and does nothing once it has finished. It refuses the
    /// target of a [migration](crate::Migration) that has not.
    pub async fn upgrade(&self) -> Result<(), StoreError> {
        self.check_whole().await?;
        self.learn_consumers().await?;
        let mut done = Batch::default();
        if !self.is_upgraded().await? {
            // A percept that is in the inbox and in its conversation has one key, and the
            // conversation knows more of it.
            self.upgrade_table(INBOX, FEW).await?;
            self.upgrade_table(CONVERSATIONS, MAX_PAGE).await?;
            self.upgrade_table(DEAD_LETTERS, FEW).await?;
            self.upgrade_table(TIMERS, FEW).await?;
            done.put(META, FORMAT, encode(&Event::VERSION)?);
        }
        if self.store().get(META, APPROVALS_WOKEN).await?.is_none() {
            self.upgrade_table(PENDING, MAX_PAGE).await?;
            done.put(META, APPROVALS_WOKEN, "null");
        }
        self.begin_belongings(&mut done).await?;
        if done.is_empty() {
            return Ok(());
        }
        self.commit(done).await
    }

    /// Whether the account covers all that is stored, as it does after an [upgrade](Self::upgrade).
    pub async fn is_upgraded(&self) -> Result<bool, StoreError> {
        Ok(self.row::<u32>(META, FORMAT).await? >= Some(Event::VERSION))
    }

    async fn upgrade_table(&self, table: Table, page: usize) -> Result<(), StoreError> {
        let mut after = None;
        loop {
            let rows = self
                .store()
                .scan(table, Scan::page(after.as_deref(), page))
                .await?;
            let Some((last, _)) = rows.last() else {
                return Ok(());
            };
            after = Some(last.clone());
            let mut commits = Vec::new();
            for (key, row) in rows {
                let mut batch = Batch::default();
                match self.upgrade_row(table, &key, &row, &mut batch).await {
                    // One record that cannot be read must not keep the host from all the others.
                    Err(error) if error.is_of_one_record() => {
                        tracing::warn!(table = table.0, key, %error, "a record is left out of the upgrade");
                    }
                    Err(error) => return Err(error),
                    Ok(()) if batch.writes.is_empty() => {}
                    Ok(()) => {
                        batch.expect(table, key, Some(row));
                        // In a conflict, a worker of this release has dealt with the row, and so
                        // with its entry.
                        commits.push(self.commit_unless_gone(batch));
                    }
                }
            }
            futures_util::future::try_join_all(commits).await?;
        }
    }

    async fn upgrade_row(
        &self,
        table: Table,
        key: &str,
        row: &str,
        batch: &mut Batch,
    ) -> Result<(), StoreError> {
        let now = self.clock().now();
        match table {
            INBOX => upgrade_inbox_row(key, decode(row)?, now, batch),
            TIMERS => upgrade_timer(key, decode(row)?, now, batch),
            DEAD_LETTERS => upgrade_dead_letter(&decode(row)?, batch),
            PENDING => self.upgrade_approval(key, batch).await,
            _ => self.upgrade_conversation(&decode(row)?, batch).await,
        }
    }

    /// Only the agent that waits knows its tools. It binds an approval whenever it meets one without
    /// a fingerprint, so all that is needed here is to wake it.
    async fn upgrade_approval(&self, id: &str, batch: &mut Batch) -> Result<(), StoreError> {
        match self.approval(id).await? {
            Some(approval) if approval.fingerprint.is_none() => {
                approval.wake_at(Timestamp::UNIX_EPOCH, batch)
            }
            _ => Ok(()),
        }
    }

    async fn upgrade_conversation(
        &self,
        summary: &Summary,
        batch: &mut Batch,
    ) -> Result<(), StoreError> {
        let waiting_for = match summary.state {
            _ if summary.parent.is_some() => return Ok(()),
            ConversationState::Running => WaitingFor::Turn,
            ConversationState::AwaitingApproval => WaitingFor::Person,
            // Format 1 does not have the second.
            ConversationState::Idle | ConversationState::Waiting => return Ok(()),
        };
        let machine = fold(&summary.id, &self.all_events(&summary.id).await?)?;
        let conversation = Address::keyed(&summary.agent, &summary.id);
        TurnAccount {
            conversation,
            now: summary.updated_at,
            rows: batch,
        }
        .adopt(&machine, waiting_for)
    }
}

fn upgrade_inbox_row(
    key: &str,
    mut inbox_row: InboxRow,
    now: Timestamp,
    batch: &mut Batch,
) -> Result<(), StoreError> {
    if inbox_row.arrival.is_none()
        && inbox_row.percept.kind() != Kind::Tick
        && inbox_row.percept.topic() != WAKE
    {
        let arrival = inbox_row.arrival.insert(Arrival::new(&inbox_row.id, now));
        AccountEntry::of(&inbox_row.percept, Some(inbox_row.to.agent()), arrival).write(batch)?;
        batch.put(INBOX, key, encode(&inbox_row)?);
    }
    Ok(())
}

/// Of the timers, only a dead letter that has been handed back is an event.
fn upgrade_timer(
    key: &str,
    mut timer: TimerRow,
    now: Timestamp,
    batch: &mut Batch,
) -> Result<(), StoreError> {
    if let (Some(percept), Some(item), None) = (&timer.percept, &timer.retries, &timer.arrival) {
        let arrival = timer.arrival.insert(Arrival::new(item, now));
        AccountEntry::of(percept, Some(timer.to.agent()), arrival).write(batch)?;
        batch.put(TIMERS, key, encode(&timer)?);
    }
    Ok(())
}

fn upgrade_dead_letter(dead_letter: &DeadLetter, batch: &mut Batch) -> Result<(), StoreError> {
    if dead_letter.arrival.is_none() {
        dead_letter.enter(dead_letter.entry(), batch)
    } else {
        Ok(())
    }
}
