//! Answering a summons: claim the instance, carry out its timer, and handle the letters that it has.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::try_join;
use jiff::Timestamp;
use tokio::sync::oneshot;

use super::{Report, Visit, asking};
use crate::kernel::outcome::After;
use crate::kernel::recovery::MOST_CRASHES;
use crate::kernel::stats::Outcome;
use crate::kernel::{Ending, Item, Kernel, Phase, Refused, Stored};
use crate::record::inbox::{INBOX, Letter, RUNS, Run};
use crate::record::{Claim, mailbox};
use crate::store::{Batch, Call, Scan, StoreError, decode, encode};
use crate::{Address, CancelReason, Context, Error, Result};

/// After this many letters the instance is summoned anew, so that a busy one moves to a new deployment too.
const QUANTUM: u32 = 32;

/// A worker's death makes a suspect of all that it was running. Those that have seen this many are tried one at a time.
const TRIED_FROM: u32 = 2;

/// How long a letter is left to the other workers by one that lacks its agent, as an old one does during an upgrade.
const UPGRADE: Duration = Duration::from_mins(10);

/// How long a letter is held that waits for a person.
const UNTIL_WOKEN: Timestamp = Timestamp::MAX;

/// The letter whose turn it is.
struct Head {
    key: String,
    letter: Letter,
    run: Option<Run>,
    /// Whether others wait behind it.
    is_followed: bool,
}

impl Kernel {
    pub(super) async fn answer_summons(
        self: &Arc<Self>,
        to: Address,
        timer: Option<String>,
        report: &mut Report,
    ) -> Result {
        if let Some(timer) = &timer
            && !self.fire_summoned(&to, timer).await?
        {
            return Ok(());
        }
        let known = self.instance(to.agent(), to.key());
        let mut visit = if known.is_ok() { Some(Visit::begin(self, &to).await?) } else { None };
        let mut batch = Batch::default();
        let claim = Claim::stake(&to, &mut batch);
        asking::stop_waiting(&to, &mut batch);
        let ((), head) = try_join(self.records.commit(batch), self.head(&to)).await?;
        claim
            .covering(async {
                let mut batch = Batch::default();
                let again = match (&mut visit, known) {
                    (Some(visit), _) => self.empty_mailbox(visit, head, timer.is_some(), &claim, report).await?,
                    (None, refused) => self.return_letter(head, refused.err(), &mut batch)?,
                };
                batch.calls.extend(again.map(|due| Call { due, ..Call::now(to.clone()) }));
                Claim::revoke(&to, &mut batch);
                let released = self.records.commit(batch);
                // Nothing depends on the claim's removal, which is a round trip.
                if again.is_some() { Ok(released.await?) } else { Ok(()) }
            })
            .await
    }

    /// What had begun goes ahead of the rest, so that it finds the state that it began with.
    async fn head(&self, to: &Address) -> Result<Option<Head>, StoreError> {
        let (store, prefix) = (self.records.store(), mailbox(to));
        let some = |table, limit| store.scan(table, Scan { limit, ..Scan::prefix(&prefix) });
        let (mut runs, letters) = try_join(some(RUNS, 1), some(INBOX, 2)).await?;
        let (is_followed, run) = (letters.len() > 1, runs.pop());
        let (key, row) = match (letters.into_iter().next(), &run) {
            (None, _) => return Ok(None),
            (Some((key, _)), Some((begun, _))) if key != *begun => {
                (begun.clone(), store.get(INBOX, begun).await?.unwrap_or_default())
            }
            (Some(letter), _) => letter,
        };
        Ok(Some(Head { key, letter: decode(&row)?, run: run.map(|(_, run)| decode(&run)).transpose()?, is_followed }))
    }

    /// Deals with a letter whose agent this worker does not have. Gives when to summon a worker again.
    fn return_letter(
        &self,
        head: Option<Head>,
        reason: Option<Refused>,
        batch: &mut Batch,
    ) -> Result<Option<Timestamp>, StoreError> {
        let Some((Head { key, letter, .. }, reason)) = head.zip(reason) else { return Ok(None) };
        if letter.id > self.records.earliest_id(UPGRADE) {
            return Ok(Some(self.records.clock().after(Duration::from_secs(1))));
        }
        self.undeliverable(letter, &reason, batch.delete(INBOX, &key).delete(RUNS, key))?;
        Ok(Some(Timestamp::UNIX_EPOCH))
    }

    /// Handles letters until none is left or one must wait. Gives when the instance must be summoned again, if it must.
    async fn empty_mailbox(
        self: &Arc<Self>,
        visit: &mut Visit,
        mut head: Option<Head>,
        is_woken: bool,
        claim: &Claim,
        report: &mut Report,
    ) -> Result<Option<Timestamp>> {
        let instance = visit.instance.clone();
        let (mut cx, mut agent) = (Context::new(self.clone(), instance.clone()), None);
        while let Some(Head { key, letter, run, is_followed }) = head {
            match run.and_then(|run| run.held) {
                Some(until) if until == UNTIL_WOKEN && !is_woken => return Ok(None),
                Some(until) if until < UNTIL_WOKEN && until > self.records.clock().now() => return Ok(Some(until)),
                _ if visit.items >= QUANTUM => return Ok(Some(Timestamp::UNIX_EPOCH)),
                _ => {}
            }
            visit.items += 1;
            let Some(mut item) = self.take_up(visit, &key, letter, run).await? else {
                return Ok(Some(Timestamp::UNIX_EPOCH));
            };
            let failures = item.failures;
            let held = loop {
                self.unfinished.fetch_add(1, Ordering::SeqCst);
                let mut uncounted = 0;
                let mut attempt = Box::pin(self.attempt(&instance, &mut cx, &mut agent, &mut item, &mut uncounted));
                let ending = tokio::select! {
                    biased;
                    ending = &mut attempt => Some(ending.map_or(Ending::Done, |ending| *ending)),
                    () = claim.lost(&self.records) => {
                        // As at a stop, a turn is left open for whoever goes on with it.
                        instance.cancellation().raise(CancelReason::Shutdown);
                        None
                    }
                };
                self.contain("dropping a handler", || drop(attempt));
                let Some(ending) = ending.filter(|_| !claim.is_lost()) else {
                    cx.roll_back();
                    self.abandon(&instance, item);
                    return Err(Error::msg("the work was cancelled, or taken over by another worker"));
                };
                let after = self.conclude(&instance, &mut cx, item, ending).await;
                instance.lock().end_attempt();
                let After::Hold(kept, wait) = after else { break None };
                self.unfinished.fetch_sub(1, Ordering::SeqCst);
                item = *kept;
                match wait {
                    Some(pause) if item.failures == failures => {
                        // The store failed. This worker keeps what it could not store, unless another gets there sooner.
                        report.send(Err(Error::msg("the store failed")));
                        self.await_store(&key, pause, claim).await?;
                    }
                    wait => break Some((wait.map_or(UNTIL_WOKEN, |wait| self.records.clock().after(wait)), item)),
                }
            };
            if let Some((until, item)) = held {
                let (run, mut batch) =
                    (Run { failures: item.failures, held: Some(until), ..Run::default() }, Batch::default());
                batch.put(RUNS, key, encode(&run)?);
                self.records.commit(batch).await?;
                return Ok(Some(until).filter(|until| *until < UNTIL_WOKEN));
            }
            if self.has_reached(Phase::Draining) || report.is_sent() {
                return Err(Refused::Stopped.into());
            }
            // A letter that has come since has a summons of its own.
            head = if is_followed { self.head(&instance.address).await? } else { None };
        }
        Ok(None)
    }

    /// The item for a letter, unless that has just been given up for killing workers.
    async fn take_up(
        &self,
        visit: &Visit,
        key: &str,
        letter: Letter,
        run: Option<Run>,
    ) -> Result<Option<Item>, StoreError> {
        let (begun, mut run) = (run.is_some() || letter.resumed, Run { held: None, ..run.unwrap_or_default() });
        if run.running && !run.progress {
            run.crashes += u32::from(run.suspected >= TRIED_FROM);
            run.suspected += 1;
        }
        let mut stored = Stored { key: key.into(), run, begun, asked: letter.asked, trial: None };
        if run.suspected >= TRIED_FROM && run.crashes < MOST_CRASHES {
            let (dock, (trial, cleared)) = (self.inbox.dock.clone().lock_owned().await, oneshot::channel());
            stored.trial = Some(trial);
            self.runtime.spawn(async move { drop((cleared.await, dock)) });
        }
        let engine = self.engine_index(letter.engine.as_deref());
        let mut item = Item::stored(letter.percept.clone(), engine, letter.id, stored);
        (item.percept, item.failures) = (letter.percept, run.failures);
        if run.crashes < MOST_CRASHES {
            return Ok(Some(item));
        }
        item.failures += run.suspected;
        self.bury(&visit.instance, &mut item, &format!("a worker died {} times while handling it", run.suspected))
            .await?;
        self.agent_of(&visit.instance).count(Outcome::Failed, 1);
        Ok(None)
    }

    /// Waits until the store answers again. It is an error if the letter is no longer this worker's to handle.
    async fn await_store(&self, key: &str, pause: Duration, claim: &Claim) -> Result {
        while !claim.is_lost() && !self.has_reached(Phase::Draining) {
            tokio::time::sleep(pause).await;
            // A commit that went unanswered may have taken effect.
            let store = self.records.store();
            match try_join(store.commit(Batch::default()), store.get(INBOX, key)).await {
                Ok(((), Some(_))) => return Ok(()),
                Ok(((), None)) => break,
                Err(_) => {}
            }
        }
        Err(Refused::Stopped.into())
    }
}
