//! Answering a summons: claim the instance, carry out its due timers, and handle its letters.
//!
//! A summons says only where to look. What there is to do, and in what order, is in the rows.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{try_join, try_join3};
use jiff::Timestamp;

use super::{Report, Visit, asking, posting};
use crate::kernel::inbox::Post;
use crate::kernel::{Kernel, Refused};
use crate::record::inbox::{INBOX, Letter, RUNS, Run};
use crate::record::{AGENDA, Claim, TIMERS, Timer, mailbox};
use crate::store::{Batch, Call, Scan, StoreError, Table, decode, encode};
use crate::{Address, Result};

/// Since when each of these mailboxes has met only workers that lack its agent.
const STRAYS: Table = Table("stray_mailboxes");
/// How long such a mailbox is left to the other workers. In an upgrade, the new ones may have its agent.
const UPGRADE: Duration = Duration::from_mins(10);

/// How long a letter is held that waits for a person.
pub(super) const UNTIL_WOKEN: Timestamp = Timestamp::MAX;

/// What an instance has to do.
pub(super) struct Work {
    /// The earliest of its timers that are due: the key of each in the agenda, and its own.
    timers: Vec<(String, String)>,
    pub(super) head: Option<Head>,
}

/// The letter whose turn it is.
pub(super) struct Head {
    pub(super) key: String,
    pub(super) letter: Letter,
    pub(super) run: Option<Run>,
    /// Whether others wait behind it.
    pub(super) is_followed: bool,
}

impl Kernel {
    pub(super) async fn answer_summons(
        self: &Arc<Self>,
        to: Address,
        due: Option<Timestamp>,
        report: &mut Report,
    ) -> Result {
        let mut batch = Batch::default();
        if due > Some(self.records.clock().now()) {
            batch.calls.push(Call { to, due, row: None });
            return Ok(self.records.commit(batch).await?);
        }
        let mut visit = match self.instance(to.agent(), to.key()) {
            Ok(_) => Ok(Visit::begin(self, &to).await?),
            Err(reason) => Err(reason),
        };
        let claim = Claim::stake(&to, &mut batch);
        asking::stop_waiting(&to, &mut batch);
        if visit.is_ok() {
            batch.delete(STRAYS, mailbox(&to));
        }
        let ((), work) = try_join(self.records.commit(batch), self.work_of(&to)).await?;
        let served = async {
            let mut last = Batch::default();
            let is_unfinished = match &mut visit {
                Ok(visit) => self.handle_letters(visit, self.fire_timers(&to, work).await?, &claim, report).await?,
                Err(reason) => self.pass_on(&to, work, reason, due.is_some(), &mut last).await?,
            };
            last.calls.extend(is_unfinished.then(|| Call { to: to.clone(), due, row: None }));
            Claim::revoke(&to, &mut last);
            // The claim's removal alone is not worth a round trip.
            let (matters, committed) = (last.writes.len() + last.calls.len() > 1, self.records.commit(last));
            if matters { Ok(committed.await?) } else { Ok(()) }
        };
        claim.covering(served).await
    }

    pub(super) async fn work_of(&self, to: &Address) -> Result<Work, StoreError> {
        let (store, prefix) = (self.records.store(), mailbox(to));
        let some = |table, limit| store.scan(table, Scan { limit, ..Scan::prefix(&prefix) });
        let (mut runs, letters, mut timers) = try_join3(some(RUNS, 1), some(INBOX, 2), some(AGENDA, 16)).await?;
        let later = prefix.clone() + &Timer::key(self.records.clock().now(), "~");
        timers.retain(|(key, _)| *key < later);
        let (is_followed, run) = (letters.len() > 1, runs.pop());
        // What had begun goes ahead of the rest, so that it finds the state that it began with.
        let row = match (letters.into_iter().next(), &run) {
            (Some((key, _)), Some((begun, _))) if key != *begun => {
                let lost = || StoreError::Invalid(format!("a percept for `{to}` has begun, and is missing"));
                Some((begun.clone(), store.get(INBOX, begun).await?.ok_or_else(lost)?))
            }
            (first, _) => first,
        };
        let run = run.map(|(_, run)| decode(&run)).transpose()?;
        let head =
            row.map(|(key, row)| decode(&row).map(|letter| Head { key, letter, run, is_followed })).transpose()?;
        Ok(Work { timers, head })
    }

    /// Makes letters of the timers that are due, each in a commit of its own since each may be large. Gives the head then.
    async fn fire_timers(self: &Arc<Self>, to: &Address, mut work: Work) -> Result<Option<Head>, StoreError> {
        while !work.timers.is_empty() {
            for (entry, key) in work.timers {
                let (key, mut post) = (decode::<String>(&key)?, Post::new(self));
                post.batch.delete(AGENDA, entry).delete(TIMERS, &key);
                if let Some(timer) = self.records.row(TIMERS, &key).await?
                    && self.fire(&key, timer, &mut post).await?.is_some()
                    && let Some(Head { key, run: Some(run @ Run { held: Some(until), .. }), .. }) = &work.head
                    && *until == UNTIL_WOKEN
                {
                    post.batch.put(RUNS, key, encode(&Run { held: None, ..*run })?);
                }
                post.commit().await?;
            }
            work = self.work_of(to).await?;
        }
        Ok(work.head)
    }

    /// Deals with work whose agent this worker lacks: for a while by summoning another, and then as dead letters. Says
    /// whether there may be more.
    async fn pass_on(
        self: &Arc<Self>,
        to: &Address,
        work: Work,
        reason: &Refused,
        is_timed: bool,
        batch: &mut Batch,
    ) -> Result<bool, StoreError> {
        let (clock, name) = (self.records.clock(), mailbox(to));
        if work.timers.is_empty() && work.head.is_none() {
            batch.delete(STRAYS, name);
            return Ok(false);
        }
        let since: Option<Timestamp> = self.records.row(STRAYS, &name).await?;
        // An approval that no agent waits for has an address without a name.
        if !to.agent().is_empty()
            && since.is_none_or(|since| clock.now().duration_since(since).unsigned_abs() < UPGRADE)
        {
            // One summons goes round for the whole mailbox, and not one for each letter.
            if since.is_none() || is_timed {
                let again = Call { to: to.clone(), due: Some(clock.after(Duration::from_secs(1))), row: None };
                batch.put(STRAYS, name, encode(&since.unwrap_or_else(|| clock.now()))?).calls.push(again);
            }
            return Ok(false);
        }
        if let Some(Head { key, letter, .. }) = self.fire_timers(to, work).await? {
            posting::admit_next_tick(&letter, batch);
            self.undeliverable(letter, reason, batch.delete(INBOX, &key).delete(RUNS, key))?;
            return Ok(true);
        }
        batch.delete(STRAYS, name);
        Ok(false)
    }
}
