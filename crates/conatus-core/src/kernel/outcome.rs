//! What follows an attempt: commit, retry, wait or give up.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::FutureExt;

use super::attempt::AttemptEnd;
use super::stats::Outcome;
use super::{Instance, Item, Kernel};
use crate::policy::{self, Failure, Retry};
use crate::store::StoreError;
use crate::{AskError, CancelReason, Context, Error, Problem};

/// How long an item waits after the store has failed.
pub(super) const STALL: Duration = Duration::from_secs(1);

/// Where an item goes after an attempt.
pub(super) enum After {
    /// It has an outcome, or waits outside the mailbox.
    Gone,
    /// Back behind the item that preempted it.
    Requeue(Box<Item>),
    /// Back to the head, where it holds up the mailbox for a time or until a wake.
    Hold(Box<Item>, Option<Duration>),
    /// Back to the head, until the store may work again.
    Stall(Box<Item>),
    /// Back to the head, for as long as this host runs.
    Suspend(Box<Item>),
}

impl Kernel {
    /// Finishes an item whose success is in the store, or need not be.
    fn succeed(&self, instance: &Instance, cx: &mut Context, mut item: Item) -> After {
        let outcome = cx.outcome().unwrap_or(Outcome::Succeeded);
        let reply = cx.commit();
        self.count(instance, outcome);
        item.answer(|| Ok(reply.unwrap_or_default()));
        self.contain("dropping a percept", || drop(item));
        After::Gone
    }

    /// Counts the successes that a worker has been adding up.
    #[inline]
    pub(super) fn count_successes(&self, instance: &Instance, uncounted: &mut u32) {
        if let count @ 1.. = std::mem::take(uncounted) {
            self.agent_of(instance)
                .count(Outcome::Succeeded, count.into());
            self.unfinished.fetch_sub(count as usize, Ordering::SeqCst);
        }
    }

    /// Finishes any attempt.
    pub(super) async fn conclude(
        self: &Arc<Self>,
        instance: &Arc<Instance>,
        cx: &mut Context,
        mut item: Item,
        mut ending: AttemptEnd,
    ) -> After {
        if matches!(ending, AttemptEnd::Done) {
            if !cx.must_store() {
                return self.succeed(instance, cx, item);
            }
            // Serializing runs the user's code.
            ending = match std::panic::AssertUnwindSafe(cx.store_commit(&item.percept))
                .catch_unwind()
                .await
            {
                Ok(Ok(())) => return self.succeed(instance, cx, item),
                Ok(Err(error)) => error.into(),
                Err(panic) => AttemptEnd::Failed(Error::from_panic(&*panic).permanent()),
            };
        }
        if let Some(step_log) = cx.roll_back() {
            item.extra.get_or_insert_default().step_log = Some(step_log);
        }
        self.setback(instance, item, ending).await
    }

    async fn setback(
        self: &Arc<Self>,
        instance: &Arc<Instance>,
        mut item: Item,
        ending: AttemptEnd,
    ) -> After {
        let stored = item.is_stored();
        let (outcome, why) = match ending {
            AttemptEnd::Done | AttemptEnd::Gated => {
                item.unload();
                return After::Hold(Box::new(item), None);
            }
            AttemptEnd::Postponed(delay) => return self.try_again(instance, item, delay).await,
            AttemptEnd::Suspended => {
                self.put_down(&mut item).await;
                item.answer(|| Err(AskError::Refused(super::Refused::Stopped)));
                return After::Suspend(Box::new(item));
            }
            AttemptEnd::Stalled(error) => return self.stall(item, &error),
            AttemptEnd::Parked(raised) => {
                match self.park(instance, &mut item, raised.as_deref()).await {
                    Ok(()) => return After::Hold(Box::new(item), None),
                    Err(error @ StoreError::Invalid(_)) => (Outcome::Failed, error.to_string()),
                    Err(error) => return self.stall(item, &error),
                }
            }
            AttemptEnd::Failed(error) => {
                item.failures += 1;
                let agent = &instance.address;
                let topic = item.percept.topic();
                let attempt = item.failures;
                tracing::warn!(%agent, topic, attempt, "the handler failed: {error}");
                match self.retry(instance, &item, &error) {
                    Retry::After(delay) => return self.try_again(instance, item, delay).await,
                    Retry::GiveUp => (Outcome::Failed, error.to_string()),
                }
            }
            AttemptEnd::Cancelled(CancelReason::Shutdown) => {
                self.put_down(&mut item).await;
                self.abandon(instance, item);
                return After::Gone;
            }
            AttemptEnd::Cancelled(CancelReason::Preemption) => {
                if stored
                    || instance
                        .lock()
                        .rare
                        .as_ref()
                        .is_some_and(|rare| rare.requeue)
                {
                    self.put_down(&mut item).await;
                    return After::Requeue(Box::new(item));
                }
                (Outcome::Preempted, "it gave way to more urgent work".into())
            }
            AttemptEnd::Cancelled(_) => (Outcome::TimedOut, "its handler timed out".into()),
            AttemptEnd::Expired => (
                Outcome::Expired,
                "its deadline passed before it was handled".into(),
            ),
        };
        if (stored || outcome == Outcome::Failed)
            && let Err(error) = self.make_dead_letter(instance, &mut item, &why).await
        {
            // The inbox still has a stored percept, and it must keep its place until it is out of
            // there.
            if stored {
                return self.stall(item, &error);
            }
            self.fault("a dead letter could not be kept", &error);
        }
        self.count(instance, outcome);
        item.answer(|| Err(AskError::Failed(why)));
        After::Gone
    }

    fn retry(&self, instance: &Instance, item: &Item, error: &Error) -> Retry {
        if error.is_permanent() {
            return Retry::GiveUp;
        }
        let failure = Failure {
            percept: &item.percept,
            error,
            attempt: item.failures,
            random: self.random.lock().f64(),
        };
        let policy = &self.agent_of(instance).policies(item.engine).retry;
        let chosen = policy
            .as_ref()
            .and_then(|decide| self.contain("the retry policy", || decide(failure)));
        chosen.unwrap_or_else(|| policy::backoff(3)(failure))
    }

    /// A stored percept keeps its place in its key's order. Any other may be overtaken while it
    /// waits.
    async fn try_again(
        self: &Arc<Self>,
        instance: &Arc<Instance>,
        mut item: Item,
        delay: Duration,
    ) -> After {
        if item.is_stored() {
            self.put_down(&mut item).await;
            return After::Hold(Box::new(item), Some(delay));
        }
        item.pinned = false;
        instance.lock().reserved += 1;
        self.postpone(instance.clone(), item, delay);
        After::Gone
    }

    fn stall(&self, mut item: Item, error: &StoreError) -> After {
        self.fault("work is held up", error);
        let (subject, problem) = Problem::held_up(error, self.records.clock().now());
        self.records.note_trouble(subject, problem);
        item.unload();
        After::Stall(Box::new(item))
    }

    /// Ends an item that the host will not get to.
    pub(super) fn abandon(&self, instance: &Instance, mut item: Item) {
        let kept = item.is_stored() && self.records.is_lasting();
        self.count(
            instance,
            if kept {
                Outcome::Suspended
            } else {
                Outcome::Dropped
            },
        );
        item.answer(|| Err(AskError::Refused(super::Refused::Stopped)));
    }

    #[inline]
    fn count(&self, instance: &Instance, outcome: Outcome) {
        self.agent_of(instance).count(outcome, 1);
        self.unfinished.fetch_sub(1, Ordering::SeqCst);
    }
}
