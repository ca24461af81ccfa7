//! Answering a wake request: claim the instance, carry out its due timers, and handle its stored
//! percepts.
//!
//! A wake request says only where to look. What there is to do, and in what order, is in the rows.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{try_join, try_join3};
use jiff::Timestamp;

use super::{ActiveInstance, Report, asking, posting};
use crate::kernel::inbox::Post;
use crate::kernel::{Kernel, Refused};
use crate::record::inbox::{INBOX, InboxRow, RUNS, Run};
use crate::record::{Claim, TIMERS, TIMERS_BY_MAILBOX, Timer, mailbox};
use crate::store::{Batch, Scan, StoreError, Table, Wake, decode, encode};
use crate::{Address, Result};

/// Since when each of these mailboxes has met only workers that lack its agent.
const UNSERVED_MAILBOXES: Table = Table("stray_mailboxes");
/// How long such a mailbox is left to the other workers. In an upgrade, the new ones may have its
/// agent.
const UPGRADE: Duration = Duration::from_mins(10);

/// How long a stored percept is held that waits for a person.
pub(super) const UNTIL_WOKEN: Timestamp = Timestamp::MAX;

/// What an instance has to do.
pub(super) struct Work {
    /// The earliest of its timers that are due: the key of each in `TIMERS_BY_MAILBOX`, and its
    /// own.
    timers: Vec<(String, String)>,
    pub(super) head: Option<Head>,
}

/// The stored percept whose turn it is.
pub(super) struct Head {
    pub(super) key: String,
    pub(super) inbox_row: InboxRow,
    pub(super) run: Option<Run>,
    /// Whether others wait behind it.
    pub(super) is_followed: bool,
}

impl Kernel {
    pub(super) async fn answer_wake_request(
        self: &Arc<Self>,
        to: Address,
        due: Option<Timestamp>,
        report: &mut Report,
    ) -> Result {
        let mut batch = Batch::default();
        if due > Some(self.records.clock().now()) {
            batch.wakes.push(Wake { to, due, row: None });
            return Ok(self.records.commit(batch).await?);
        }
        let mut active = match self.instance(to.agent(), to.key()) {
            Ok(_) => Ok(ActiveInstance::begin(self, &to).await?),
            Err(reason) => Err(reason),
        };
        let claim = Claim::stake(&to, &mut batch);
        asking::stop_waiting(&to, &mut batch);
        if active.is_ok() {
            batch.delete(UNSERVED_MAILBOXES, mailbox(&to));
        }
        let ((), work) = try_join(self.records.commit(batch), self.work_of(&to)).await?;
        let served = async {
            let mut last = Batch::default();
            let is_unfinished = match &mut active {
                Ok(active) => {
                    self.handle_inbox(active, self.fire_timers(&to, work).await?, &claim, report)
                        .await?
                }
                Err(reason) => {
                    self.pass_on(&to, work, reason, due.is_some(), &mut last)
                        .await?
                }
            };
            last.wakes.extend(is_unfinished.then(|| Wake {
                to: to.clone(),
                due,
                row: None,
            }));
            Claim::revoke(&to, &mut last);
            // The claim's removal alone is not worth a round trip.
            let matters = last.writes.len() + last.wakes.len() > 1;
            let committed = self.records.commit(last);
            if matters {
                Ok(committed.await?)
            } else {
                Ok(())
            }
        };
        claim.covering(served).await
    }

    pub(super) async fn work_of(&self, to: &Address) -> Result<Work, StoreError> {
        let store = self.records.store();
        let prefix = mailbox(to);
        let some = |table, limit| {
            store.scan(
                table,
                Scan {
                    limit,
                    ..Scan::prefix(&prefix)
                },
            )
        };
        let (mut runs, inbox_rows, mut timers) =
            try_join3(some(RUNS, 1), some(INBOX, 2), some(TIMERS_BY_MAILBOX, 16)).await?;
        let later = prefix.clone() + &Timer::key(self.records.clock().now(), "~");
        timers.retain(|(key, _)| *key < later);
        let is_followed = inbox_rows.len() > 1;
        let run = runs.pop();
        // What had begun goes ahead of the rest, so that it finds the state that it began with.
        let row = match (inbox_rows.into_iter().next(), &run) {
            (Some((key, _)), Some((begun, _))) if key != *begun => {
                let lost = || {
                    StoreError::Invalid(format!("a percept for `{to}` has begun, and is missing"))
                };
                Some((
                    begun.clone(),
                    store.get(INBOX, begun).await?.ok_or_else(lost)?,
                ))
            }
            (first, _) => first,
        };
        let run = run.map(|(_, run)| decode(&run)).transpose()?;
        let head = row
            .map(|(key, row)| {
                decode(&row).map(|inbox_row| Head {
                    key,
                    inbox_row,
                    run,
                    is_followed,
                })
            })
            .transpose()?;
        Ok(Work { timers, head })
    }

    /// Makes stored percepts of the timers that are due, each in a commit of its own since each may
    /// be large. Gives the head then.
    async fn fire_timers(
        self: &Arc<Self>,
        to: &Address,
        mut work: Work,
    ) -> Result<Option<Head>, StoreError> {
        while !work.timers.is_empty() {
            for (entry, key) in work.timers {
                let key = decode::<String>(&key)?;
                let mut post = Post::new(self);
                post.batch
                    .delete(TIMERS_BY_MAILBOX, entry)
                    .delete(TIMERS, &key);
                if let Some(timer) = self.records.row(TIMERS, &key).await?
                    && self.fire(&key, timer, &mut post).await?.is_some()
                    && let Some(Head {
                        key,
                        run:
                            Some(
                                run @ Run {
                                    held: Some(until), ..
                                },
                            ),
                        ..
                    }) = &work.head
                    && *until == UNTIL_WOKEN
                {
                    post.batch
                        .put(RUNS, key, encode(&Run { held: None, ..*run })?);
                }
                post.commit().await?;
            }
            work = self.work_of(to).await?;
        }
        Ok(work.head)
    }

    /// Deals with work whose agent this worker lacks: for a while by waking another, and then as
    /// dead letters. Says whether there may be more.
    async fn pass_on(
        self: &Arc<Self>,
        to: &Address,
        work: Work,
        reason: &Refused,
        is_timed: bool,
        batch: &mut Batch,
    ) -> Result<bool, StoreError> {
        let clock = self.records.clock();
        let name = mailbox(to);
        if work.timers.is_empty() && work.head.is_none() {
            batch.delete(UNSERVED_MAILBOXES, name);
            return Ok(false);
        }
        let since: Option<Timestamp> = self.records.row(UNSERVED_MAILBOXES, &name).await?;
        // An approval that no agent waits for has an address without a name.
        if !to.agent().is_empty()
            && since.is_none_or(|since| clock.now().duration_since(since).unsigned_abs() < UPGRADE)
        {
            // One wake request goes round for the whole mailbox, and not one for each stored
            // percept.
            if since.is_none() || is_timed {
                let again = Wake {
                    to: to.clone(),
                    due: Some(clock.after(Duration::from_secs(1))),
                    row: None,
                };
                batch
                    .put(
                        UNSERVED_MAILBOXES,
                        name,
                        encode(&since.unwrap_or_else(|| clock.now()))?,
                    )
                    .wakes
                    .push(again);
            }
            return Ok(false);
        }
        if let Some(Head { key, inbox_row, .. }) = self.fire_timers(to, work).await? {
            posting::admit_next_tick(&inbox_row, batch);
            self.undeliverable(
                inbox_row,
                reason,
                batch.delete(INBOX, &key).delete(RUNS, key),
            )?;
            return Ok(true);
        }
        batch.delete(UNSERVED_MAILBOXES, name);
        Ok(false)
    }
}
