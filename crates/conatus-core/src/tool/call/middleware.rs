//! The user's own steps around a call.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::run::ToolRun;
use crate::tool::deadline::{after, time_left};
use crate::tool::{Invocation, ToolError};

pub(in crate::tool) type Middleware =
    Arc<dyn Fn(Invocation, Next) -> BoxFuture<'static, Result<Value, ToolError>> + Send + Sync>;

/// A toolbox's middleware, outermost first.
pub(in crate::tool) type Chain = Arc<Vec<Middleware>>;

/// The rest of the pipeline, as a middleware sees it: later middleware, the policies and the tool.
/// It runs at most once.
pub struct Next {
    run: Arc<ToolRun>,
    chain: Chain,
    position: usize,
}

impl Next {
    /// Passes the call on. Arguments that the middleware has changed are not validated again.
    pub async fn run(self, call: Invocation) -> Result<Value, ToolError> {
        let Self {
            run,
            chain,
            position,
        } = self;
        if let Some(middleware) = chain.get(position).cloned() {
            return middleware(
                call,
                Self {
                    run,
                    chain,
                    position: position + 1,
                },
            )
            .await;
        }
        let _inside = Inside::enter(&run);
        let mut result = run.enforce(call).await;
        // A middleware may log or shorten what it gets.
        let concealer = run.tool().concealer();
        match &mut result {
            Ok(output) => concealer.json(output),
            Err(error) => concealer.text(&mut error.message),
        }
        result
    }
}

/// Marks the time during which the policies, and not the middleware, answer for the call's limits.
struct Inside<'a>(&'a ToolRun);

impl<'a> Inside<'a> {
    fn enter(run: &'a ToolRun) -> Self {
        run.progress.lock().in_middleware = None;
        Self(run)
    }
}

impl Drop for Inside<'_> {
    fn drop(&mut self) {
        self.0.progress.lock().in_middleware = Some(Instant::now());
    }
}

/// Runs the chain. Middleware gets the tool's timeout on the way in and again on the way out.
pub(super) async fn run(
    chain: Chain,
    run: &Arc<ToolRun>,
    call: Invocation,
) -> Result<Value, ToolError> {
    let limit = run.bound.guards.timeout();
    let deadline = call.deadline;
    time_left(deadline)?;
    let end_from = |start| {
        deadline.map_or(after(start, limit), |deadline| {
            deadline.min(after(start, limit))
        })
    };
    run.progress.lock().in_middleware = Some(run.started);
    let mut running = pin!(
        AssertUnwindSafe(
            Next {
                run: run.clone(),
                chain,
                position: 0
            }
            .run(call)
        )
        .catch_unwind()
    );
    let mut until = end_from(run.started);
    loop {
        if let Ok(ended) = timeout_at(until, &mut running).await {
            let result =
                ended.unwrap_or_else(|panic| Err(ToolError::panicked("a middleware", &*panic)));
            let repeatable = run.may_repeat || run.progress.lock().executing.is_none();
            return result.map_err(|error| ToolError {
                retryable: error.retryable && repeatable,
                ..error
            });
        }
        let now = Instant::now();
        let progress = *run.progress.lock();
        let since = progress.in_middleware.unwrap_or(now);
        until = end_from(since);
        if until <= now {
            let repeatable = run.may_repeat || progress.executing.is_none();
            return Err(ToolError::timed_out(
                limit.min(until - run.started),
                now - since,
                repeatable,
            ));
        }
    }
}
