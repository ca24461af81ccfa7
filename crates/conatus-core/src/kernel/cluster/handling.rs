//! The letters of an instance that this worker has claimed, one attempt after another.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::try_join;
use tokio::sync::oneshot;

use super::serving::{Head, UNTIL_WOKEN};
use super::{Report, Visit, posting};
use crate::agent::DynAgent;
use crate::kernel::outcome::{After, STALL};
use crate::kernel::recovery::MOST_CRASHES;
use crate::kernel::stats::Outcome;
use crate::kernel::{Ending, Item, Kernel, Phase, Refused, Stored};
use crate::record::Claim;
use crate::record::inbox::{INBOX, RUNS, Run};
use crate::store::{Batch, Call, encode};
use crate::{CancelReason, Context, Error, Result};

/// After this many letters the instance is summoned anew, so that a busy one moves to a new deployment too.
const QUANTUM: u32 = 32;

/// A worker's death makes a suspect of all that it was running. Those that have seen this many are tried one at a time.
const TRIED_FROM: u32 = 2;
/// How long one of them holds up the others at most, doubled for each death that it is charged with.
const TRIAL: Duration = Duration::from_secs(15);

impl Kernel {
    /// Handles letters until none is left or one must wait. Says whether it has left some for another summons.
    pub(super) async fn handle_letters(
        self: &Arc<Self>,
        visit: &mut Visit,
        mut next: Option<Head>,
        claim: &Claim,
        report: &mut Report,
    ) -> Result<bool> {
        let (clock, to) = (self.records.clock(), visit.instance.address.clone());
        let (mut cx, mut agent) = (Context::new(self.clone(), visit.instance.clone()), None);
        while let Some(head) = next.filter(|head| head.run.and_then(|run| run.held) <= Some(clock.now())) {
            let (key, is_followed) = (head.key.clone(), head.is_followed);
            visit.items += 1;
            let Some(mut item) = self.take_up(visit, head, claim).await? else { return Ok(true) };
            loop {
                match self.try_once(&mut cx, &mut agent, item, claim).await? {
                    After::Stall(kept) => {
                        // This worker keeps what it could not store, unless another gets there sooner.
                        report.send(Err(Error::msg("the store failed")));
                        self.await_store(&key, claim).await?;
                        item = *kept;
                    }
                    After::Hold(item, wait) => {
                        let (due, mut batch) = (wait.map(|wait| clock.after(wait)), Batch::default());
                        let run = Run { failures: item.failures, held: due.or(Some(UNTIL_WOKEN)), ..Run::default() };
                        batch.put(RUNS, key, encode(&run)?).calls.extend(due.map(|_| Call { to, due, row: None }));
                        return Ok(self.records.commit(batch).await.map(|()| false)?);
                    }
                    After::Suspend(item) => {
                        self.unfinished.fetch_add(1, Ordering::SeqCst);
                        self.abandon(&visit.instance, *item);
                        return Err(Refused::Stopped.into());
                    }
                    After::Gone | After::Requeue(_) => break,
                }
            }
            if self.has_reached(Phase::Draining) || report.is_sent() {
                return Err(Refused::Stopped.into());
            }
            // A letter that has come since has a summons of its own.
            if !is_followed || visit.items >= QUANTUM {
                return Ok(is_followed);
            }
            next = self.work_of(&to).await?.head;
        }
        Ok(false)
    }

    /// One attempt and its outcome. It is an error if the claim is lost meanwhile.
    async fn try_once(
        self: &Arc<Self>,
        cx: &mut Context,
        agent: &mut Option<Box<dyn DynAgent>>,
        mut item: Item,
        claim: &Claim,
    ) -> Result<After> {
        let (instance, mut uncounted) = (cx.instance.clone(), 0);
        self.unfinished.fetch_add(1, Ordering::SeqCst);
        let mut attempt = Box::pin(self.attempt(&instance, cx, agent, &mut item, &mut uncounted));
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
        let after = self.conclude(&instance, cx, item, ending).await;
        instance.lock().end_attempt();
        self.unfinished.fetch_sub(usize::from(!matches!(after, After::Gone)), Ordering::SeqCst);
        Ok(after)
    }

    /// The item for a letter, unless that has just been given up for killing workers.
    async fn take_up(&self, visit: &Visit, Head { key, letter, run, .. }: Head, claim: &Claim) -> Result<Option<Item>> {
        let mut batch = Batch::default();
        posting::admit_next_tick(&letter, &mut batch);
        if !batch.writes.is_empty() {
            self.records.commit(batch).await?;
        }
        let (begun, mut run) = (run.is_some() || letter.resumed, Run { held: None, ..run.unwrap_or_default() });
        if run.running && !run.progress {
            run.crashes += u32::from(run.suspected >= TRIED_FROM);
            run.suspected += 1;
        }
        let mut stored = Stored::of(&letter, key, run, begun);
        if run.suspected >= TRIED_FROM && run.crashes < MOST_CRASHES {
            let dock = tokio::select! {
                dock = self.seats.dock.clone().lock_owned() => dock,
                () = claim.lost(&self.records) => return Err(Refused::Stopped.into()),
                _ = self.halt.cancelled() => return Err(Refused::Stopped.into()),
            };
            let (trial, cleared) = oneshot::channel();
            stored.trial = Some(trial);
            self.runtime
                .spawn(async move { drop((tokio::time::timeout(TRIAL * (1 << run.crashes), cleared).await, dock)) });
        }
        let engine = self.engine_index(letter.engine.as_deref());
        let mut item = Item::stored(letter.percept.clone(), engine, letter.id, stored);
        (item.percept, item.failures) = (letter.percept, run.failures);
        if run.crashes < MOST_CRASHES {
            return Ok(Some(item));
        }
        item.failures += run.suspected;
        let why = format!("a worker died {} times while handling it", run.suspected);
        self.bury(&visit.instance, &mut item, &why).await?;
        self.agent_of(&visit.instance).count(Outcome::Failed, 1);
        Ok(None)
    }

    /// Waits until the store answers again. It is an error if the letter is no longer this worker's to handle.
    async fn await_store(&self, key: &str, claim: &Claim) -> Result {
        let store = self.records.store();
        while !claim.is_lost() && !self.has_reached(Phase::Draining) {
            tokio::time::sleep(STALL).await;
            // A commit that went unanswered may have taken effect.
            match try_join(store.commit(Batch::default()), store.get(INBOX, key)).await {
                Ok(((), Some(_))) => return Ok(()),
                Ok(((), None)) => break,
                Err(_) => {}
            }
        }
        Err(Refused::Stopped.into())
    }
}
