//! The stored percepts of an instance that this worker has claimed, one attempt after another.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::try_join;
use tokio::sync::oneshot;

use super::serving::{Head, UNTIL_WOKEN};
use super::{ActiveInstance, Report, posting};
use crate::agent::DynAgent;
use crate::kernel::outcome::{After, STALL};
use crate::kernel::recovery::MOST_CRASHES;
use crate::kernel::stats::Outcome;
use crate::kernel::{AttemptEnd, Item, Kernel, Phase, Refused, Stored};
use crate::record::Claim;
use crate::record::inbox::{INBOX, RUNS, Run};
use crate::store::{Batch, Wake, encode};
use crate::{CancelReason, Context, Error, Result};

/// After this many stored percepts the instance is woken anew, so that a busy one moves to a new
/// deployment too.
const QUANTUM: u32 = 32;

/// A worker's death makes a suspect of all that it was running. Those that have seen this many are
/// tried one at a time.
const ALONE_FROM: u32 = 2;
/// How long one of them holds up the others at most, doubled for each death that it is charged
/// with.
const LONGEST_ALONE: Duration = Duration::from_secs(15);

impl Kernel {
    /// Handles stored percepts until none is left or one must wait. Says whether it has left some
    /// for another wake request.
    pub(super) async fn handle_inbox(
        self: &Arc<Self>,
        active: &mut ActiveInstance,
        mut next: Option<Head>,
        claim: &Claim,
        report: &mut Report,
    ) -> Result<bool> {
        let clock = self.records.clock();
        let to = active.instance.address.clone();
        let mut cx = Context::new(self.clone(), active.instance.clone());
        let mut agent = None;
        while let Some(head) =
            next.filter(|head| head.run.and_then(|run| run.held) <= Some(clock.now()))
        {
            let key = head.key.clone();
            let is_followed = head.is_followed;
            active.items += 1;
            let Some(mut item) = self.take_up(active, head, claim).await? else {
                return Ok(true);
            };
            loop {
                match self.try_once(&mut cx, &mut agent, item, claim).await? {
                    After::Stall(kept) => {
                        // This worker keeps what it could not store, unless another gets there
                        // sooner.
                        report.send(Err(Error::msg("the store failed")));
                        self.await_store(&key, claim).await?;
                        item = *kept;
                    }
                    After::Hold(item, wait) => {
                        let due = wait.map(|wait| clock.after(wait));
                        let mut batch = Batch::default();
                        let run = Run {
                            failures: item.failures,
                            held: due.or(Some(UNTIL_WOKEN)),
                            ..Run::default()
                        };
                        batch
                            .put(RUNS, key, encode(&run)?)
                            .wakes
                            .extend(due.map(|_| Wake { to, due, row: None }));
                        return Ok(self.records.commit(batch).await.map(|()| false)?);
                    }
                    After::Suspend(item) => {
                        self.unfinished.fetch_add(1, Ordering::SeqCst);
                        self.abandon(&active.instance, *item);
                        return Err(Refused::Stopped.into());
                    }
                    After::Gone | After::Requeue(_) => break,
                }
            }
            if self.has_reached(Phase::Draining) || report.is_sent() {
                return Err(Refused::Stopped.into());
            }
            // A stored percept that has come since has a wake request of its own.
            if !is_followed || active.items >= QUANTUM {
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
        let instance = cx.instance.clone();
        let mut uncounted = 0;
        self.unfinished.fetch_add(1, Ordering::SeqCst);
        let mut attempt = Box::pin(self.attempt(&instance, cx, agent, &mut item, &mut uncounted));
        let ending = tokio::select! {
            biased;
            ending = &mut attempt => Some(ending.map_or(AttemptEnd::Done, |ending| *ending)),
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
            return Err(Error::msg(
                "the work was cancelled, or taken over by another worker",
            ));
        };
        let after = self.conclude(&instance, cx, item, ending).await;
        instance.lock().end_attempt();
        self.unfinished
            .fetch_sub(usize::from(!matches!(after, After::Gone)), Ordering::SeqCst);
        Ok(after)
    }

    /// The item for a stored percept, unless that has just been given up for killing workers.
    async fn take_up(
        &self,
        active: &ActiveInstance,
        Head {
            key,
            inbox_row,
            run,
            ..
        }: Head,
        claim: &Claim,
    ) -> Result<Option<Item>> {
        let mut batch = Batch::default();
        posting::admit_next_tick(&inbox_row, &mut batch);
        if !batch.writes.is_empty() {
            self.records.commit(batch).await?;
        }
        let begun = run.is_some() || inbox_row.resumed;
        let mut run = Run {
            held: None,
            ..run.unwrap_or_default()
        };
        if run.running && !run.progress {
            run.crashes += u32::from(run.suspected >= ALONE_FROM);
            run.suspected += 1;
        }
        let mut stored = Stored::of(&inbox_row, key, run, begun);
        if run.suspected >= ALONE_FROM && run.crashes < MOST_CRASHES {
            let suspect_lock = tokio::select! {
                suspect_lock = self.serving_limits.suspect_lock.clone().lock_owned() => suspect_lock,
                () = claim.lost(&self.records) => return Err(Refused::Stopped.into()),
                _ = self.halt.cancelled() => return Err(Refused::Stopped.into()),
            };
            let (running_alone, cleared) = oneshot::channel();
            stored.running_alone = Some(running_alone);
            self.runtime.spawn(async move {
                // The next suspect may start once this one has recorded something, has ended, or
                // has had its time.
                let _ = tokio::time::timeout(LONGEST_ALONE * (1 << run.crashes), cleared).await;
                drop(suspect_lock);
            });
        }
        let engine = self.engine_index(inbox_row.engine.as_deref());
        let mut item = Item::stored(inbox_row.percept.clone(), engine, inbox_row.id, stored);
        item.percept = inbox_row.percept;
        item.failures = run.failures;
        if run.crashes < MOST_CRASHES {
            return Ok(Some(item));
        }
        item.failures += run.suspected;
        let why = format!("a worker died {} times while handling it", run.suspected);
        self.make_dead_letter(&active.instance, &mut item, &why)
            .await?;
        self.agent_of(&active.instance).count(Outcome::Failed, 1);
        Ok(None)
    }

    /// Waits until the store answers again. It is an error if the stored percept is no longer this
    /// worker's to handle.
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
