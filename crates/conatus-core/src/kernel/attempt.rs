//! One attempt at one item: build the agent, run its handler under the time limit, contain its
//! panics.

use std::future::{pending, poll_fn};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::Poll;
use std::time::Duration;

use super::{Item, Kernel};
use crate::agent::DynAgent;
use crate::store::StoreError;
use crate::{BoxFuture, CancelReason, Context, Error, Result};

/// How long a handler has to clean up after a timeout or shutdown, before it is dropped.
const GRACE: Duration = Duration::from_millis(100);

/// How an attempt ended.
pub(crate) enum AttemptEnd {
    Done,
    Failed(Error),
    Expired,
    Cancelled(CancelReason),
    /// The handler waits for a person, and perhaps has an approval to raise.
    Parked(Option<Box<crate::agent::Raised>>),
    /// The agent has no room for the item, which is tried again after this long. That costs no
    /// attempt.
    Postponed(Duration),
    /// The host is stopping, and the handler has come to an unsafe call. The next start goes on
    /// from there.
    Suspended,
    /// Stored work may not start now.
    Gated,
    /// The store failed. That is not the item's fault, so it costs no attempt.
    Stalled(Box<StoreError>),
}

impl From<StoreError> for AttemptEnd {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Invalid(_) => Self::Failed(Error::from(error).permanent()),
            _ => Self::Stalled(Box::new(error)),
        }
    }
}

/// What a handler returned, or why its agent cannot be trusted any more.
type Ran = std::result::Result<Result, Box<AttemptEnd>>;

impl Kernel {
    /// Gives nothing if the handler succeeded.
    #[inline(always)]
    #[expect(
        clippy::manual_async_fn,
        reason = "an `async fn` copies its arguments once more, which shows in a profile"
    )]
    pub(super) fn attempt(
        &self,
        instance: &super::Instance,
        cx: &mut Context,
        agent: &mut Option<Box<dyn DynAgent>>,
        item: &mut Item,
        uncounted: &mut u32,
    ) -> impl Future<Output = Option<Box<AttemptEnd>>> {
        async move {
            cx.is_awaited = item.is_awaited();
            cx.begin(
                item.engine,
                item.failures + 1,
                &item.percept,
                item.extra.as_mut().and_then(|extra| extra.step_log.take()),
            );
            if (agent.is_none() || cx.is_stored())
                && let Err(ending) = Box::pin(self.prepare(cx, agent, item)).await
            {
                return Some(Box::new(ending));
            }
            // Work that has begun is finished, however late: it may have waited for a person, or
            // through a restart.
            if self.is_overdue(&item.percept) && !cx.has_steps() {
                return Some(Box::new(AttemptEnd::Expired));
            }
            let Some(handler) = agent else {
                return failed(Error::msg("the agent was not built"));
            };
            if let Err(error) = self.capabilities.attach(cx) {
                return failed(error);
            }
            let deadline = self
                .agent_of(instance)
                .policies(item.engine)
                .timeout
                .as_ref()
                .and_then(|decide| {
                    let limit = self.contain("the timeout policy", || decide(&item.percept))??;
                    (!limit.is_zero()).then(|| self.now().saturating_add(super::nanos(limit)))
                });
            let mut running = handler.perceive(&item.percept, cx);
            let ran = match poll_fn(|task| Poll::Ready(poll_contained(&mut running, task))).await {
                Poll::Ready(ran) => ran,
                Poll::Pending => {
                    self.count_successes(instance, uncounted);
                    Box::pin(self.supervise(instance, &mut running, deadline)).await
                }
            };
            self.contain("dropping a handler", || drop(running));
            if matches!(ran, Ok(Ok(()))) && !cx.has_step_log() {
                return None;
            }
            match (ran, cx.interruption()) {
                (Err(ending), _) => {
                    self.contain("dropping an agent", || drop(agent.take()));
                    Some(ending)
                }
                (Ok(_), Some(ending)) => Some(Box::new(ending)),
                (Ok(Ok(())), None) => cx.outcome().map(|_| Box::new(AttemptEnd::Done)),
                (Ok(Err(error)), None) => match cx.cancellation().reason() {
                    Some(reason @ (CancelReason::Preemption | CancelReason::Shutdown)) => {
                        Some(Box::new(AttemptEnd::Cancelled(reason)))
                    }
                    _ => failed(error),
                },
            }
        }
    }

    /// Loads what the attempt needs from the store, and builds the agent if there is none.
    async fn prepare(
        &self,
        cx: &mut Context,
        agent: &mut Option<Box<dyn DynAgent>>,
        item: &mut Item,
    ) -> Result<(), AttemptEnd> {
        if cx.is_stored() {
            self.open_inbox_row(cx, item).await?;
        }
        if agent.is_none() {
            let definition = &self.agent_of(&cx.instance).definition;
            if self.records.is_lasting() && definition.conversational.is_none() {
                cx.knowledge = crate::Knowledge::load(&self.records, &cx.instance.address).await?;
            }
            cx.knowledge.start_from(&definition.knowledge);
            let built = catch_unwind(AssertUnwindSafe(|| {
                (definition.factory)(cx.address().key().unwrap_or_default())
            }));
            *agent = Some(built.map_err(|panic| AttemptEnd::Failed(Error::from_panic(&*panic)))?);
        }
        Ok(())
    }

    /// Sees a handler that awaits through to its end, its deadline or the host's.
    async fn supervise(
        &self,
        instance: &super::Instance,
        running: &mut BoxFuture<'_, Result>,
        deadline: Option<u64>,
    ) -> Ran {
        instance
            .lock()
            .rare
            .get_or_insert_default()
            .began
            .get_or_insert_with(|| self.now());
        let mut running = poll_fn(|task| poll_contained(running, task));
        let overdue = async {
            match deadline {
                Some(deadline) => {
                    tokio::time::sleep(Duration::from_nanos(deadline.saturating_sub(self.now())))
                        .await
                }
                None => pending().await,
            }
        };
        let reason = tokio::select! {
            biased;
            ran = &mut running => return ran,
            () = overdue => CancelReason::Timeout,
            reason = self.halt.cancelled() => reason,
        };
        instance.cancellation().raise(reason);
        tokio::time::timeout(GRACE, running).await.ok();
        Err(Box::new(AttemptEnd::Cancelled(reason)))
    }
}

fn failed(error: Error) -> Option<Box<AttemptEnd>> {
    Some(Box::new(AttemptEnd::Failed(error)))
}

#[inline]
fn poll_contained(
    running: &mut BoxFuture<'_, Result>,
    task: &mut std::task::Context<'_>,
) -> Poll<Ran> {
    match catch_unwind(AssertUnwindSafe(|| running.as_mut().poll(task))) {
        Ok(poll) => poll.map(Ok),
        Err(panic) => Poll::Ready(Err(Box::new(AttemptEnd::Failed(Error::from_panic(
            &*panic,
        ))))),
    }
}
