//! The two virtual objects that a worker serves.
//!
//! Restate replays a journal against the code that wrote it. A mailbox has no journal, so agents
//! can change freely. The records have one for some milliseconds, and what `exchange` reads and
//! writes for a request, in what order, is part of their format.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use conatus_core::BoxFuture;
use conatus_core::store::Worker;
use restate_sdk::context::RequestTarget;
use restate_sdk::endpoint::{Builder, ServiceOptions};
use restate_sdk::prelude::*;
use restate_sdk::service::IntoServiceDefinition;

use crate::client::Client;
use crate::tree::{Tree, refusal};
use crate::wire::{
    Call, Change, Commit, Condition, MAILBOX, Operation, Outcome, Read, SERVE, Span, WakeBody,
    digest,
};

/// An answer takes no further row once it has this many bytes.
const ANSWER_BYTES: usize = 4 << 20;

pub(crate) fn bind(endpoint: Builder, worker: Arc<dyn Worker>, client: Client) -> Builder {
    // Restate must never give up: a paused invocation would hold its key until an operator came.
    let options = |longest_pause, silence| {
        (ServiceOptions::new()
            .enable_lazy_state(true)
            .journal_retention(Duration::ZERO))
        .retry_policy_initial_interval(Duration::from_millis(25))
        .retry_policy_max_interval(longest_pause)
        .retry_policy_max_attempts(i32::MAX.unsigned_abs().into())
        .inactivity_timeout(silence)
        .abort_timeout(silence)
    };
    let records = options(Duration::from_millis(250), Duration::from_secs(3))
        .idempotency_retention(Duration::from_mins(1));
    // A handler may be silent for as long as its tools take.
    let mailboxes = options(Duration::from_secs(5), Duration::from_hours(30 * 24));
    endpoint
        .bind(ConatusRecords.into_service_definition().options(records))
        .bind(
            ConatusMailbox(worker, client)
                .into_service_definition()
                .options(mailboxes),
        )
}

/// One for each agent instance.
struct ConatusMailbox(Arc<dyn Worker>, Client);

#[restate_sdk::object]
impl ConatusMailbox {
    /// Restate runs only so many invocations at once, and one that it retries keeps its place.
    /// Mailboxes could take all of them, and then wait for the records for ever. So a call that
    /// fails makes way for a later one.
    #[handler]
    async fn serve(&self, cx: ObjectContext<'_>, Json(wake): Json<WakeBody>) -> HandlerResult<()> {
        let Err(error) = self.0.clone().serve(cx.key().into(), wake.due).await else {
            return Ok(());
        };
        let pause =
            Duration::from_millis(50 << wake.failures.min(8)).mul_f32(0.5 + fastrand::f32() / 2.0);
        tracing::debug!(mailbox = cx.key(), %error, "a call from Restate is put off for {pause:?}");
        Ok(self
            .1
            .wake(
                cx.key(),
                WakeBody {
                    failures: wake.failures.saturating_add(1),
                    ..wake
                },
                pause,
            )
            .await?)
    }
}

/// There is one, which makes every batch atomic.
struct ConatusRecords;

#[restate_sdk::object]
impl ConatusRecords {
    #[handler]
    async fn exchange(
        &self,
        cx: ObjectContext<'_>,
        request: Bytes,
    ) -> Result<Bytes, TerminalError> {
        let operations = parse(&request)?;
        let cx = &cx;
        let fetch = |entries: Vec<u64>| -> BoxFuture<'_, _> { Box::pin(get_all(cx, entries)) };
        let mut tree = Tree::open(&fetch).await?;
        tree.approach(&operations.iter().flat_map(spans).collect::<Vec<_>>())
            .await?;
        let mut outcomes = Vec::new();
        let mut calls = Vec::new();
        let mut room = ANSWER_BYTES;
        for operation in operations {
            outcomes.push(match operation {
                Operation::Read(wanted) => read(&mut tree, wanted, &mut room).await?,
                Operation::Commit(batch) => commit(&mut tree, batch, &mut calls).await?,
            });
        }
        let answer = postcard::to_stdvec(&outcomes).map_err(|cause| refusal(cause.to_string()))?;
        // Nothing fails or waits from here on, and Restate sees an invocation through.
        for (entry, value) in tree.close()? {
            match value {
                Some(value) => cx.set(&entry.to_string(), value),
                None => cx.clear(&entry.to_string()),
            }
        }
        for Call {
            mailbox,
            delay,
            due,
        } in calls
        {
            let call = cx.request::<_, ()>(
                RequestTarget::object(MAILBOX, mailbox, SERVE),
                Json(WakeBody { due, failures: 0 }),
            );
            let _sent = if delay.is_zero() {
                call.send()
            } else {
                call.send_after(delay)
            };
        }
        Ok(answer.into())
    }
}

/// Asks for all entries before it waits for any, and waits in a fixed order.
async fn get_all(
    cx: &ObjectContext<'_>,
    entries: Vec<u64>,
) -> Result<Vec<Option<Bytes>>, TerminalError> {
    let (names, mut values): (Vec<_>, _) =
        (entries.iter().map(u64::to_string).collect(), Vec::new());
    for value in names.iter().map(|name| cx.get(name)).collect::<Vec<_>>() {
        values.push(value.await?);
    }
    Ok(values)
}

fn parse(mut request: &[u8]) -> Result<Vec<Operation>, TerminalError> {
    let mut operations = Vec::new();
    while !request.is_empty() {
        let next = postcard::take_from_bytes(request);
        let (operation, rest) =
            next.map_err(|_| refusal("the request is not one of this version of Conatus".into()))?;
        operations.push(operation);
        request = rest;
    }
    Ok(operations)
}

/// Where an operation looks, and whether from the end.
fn spans(operation: &Operation) -> Vec<(Span, bool)> {
    let Commit {
        conditions,
        changes,
        ..
    } = match operation {
        Operation::Read(read) => return vec![(read.span.clone(), read.reverse)],
        Operation::Commit(commit) => commit,
    };
    let changed = changes.iter().map(|change| match change {
        Change::Put(key, _) => (Span::key(key), false),
        Change::Enqueue(prefix, _) => (Span::prefix(prefix), true),
        Change::Remove(span) => (span.clone(), false),
    });
    conditions
        .iter()
        .map(|condition| (condition.span(), true))
        .chain(changed)
        .collect()
}

impl Condition {
    fn span(&self) -> Span {
        match self {
            Self::Value(key, _) => Span::key(key),
            Self::Last(prefix, _) => Span::prefix(prefix),
        }
    }
}

async fn read(
    tree: &mut Tree<'_>,
    Read {
        span,
        limit,
        reverse,
    }: Read,
    room: &mut usize,
) -> Result<Outcome, TerminalError> {
    let cells = tree.scan(&span, reverse, limit, room).await?;
    let rows = tree.values(cells).await?;
    Ok(if *room > 0 || rows.len() == limit {
        Outcome::Rows(rows)
    } else {
        Outcome::SomeRows(rows)
    })
}

async fn commit(
    tree: &mut Tree<'_>,
    commit: Commit,
    calls: &mut Vec<Call>,
) -> Result<Outcome, TerminalError> {
    for condition in commit.conditions {
        let mut cells = tree
            .scan(&condition.span(), true, 1, &mut { usize::MAX })
            .await?;
        let holds = match condition {
            Condition::Value(_, wanted) => {
                tree.values(cells)
                    .await?
                    .pop()
                    .map(|(_, value)| digest(value))
                    == wanted
            }
            Condition::Last(_, wanted) => cells.pop().map(|(key, _)| key) == wanted,
        };
        if !holds {
            return Ok(Outcome::Conflict);
        }
    }
    for change in commit.changes {
        match change {
            Change::Put(key, value) => tree.put(key, value).await?,
            Change::Enqueue(prefix, value) => {
                let key = format!("{prefix}{:016x}", tree.number());
                tree.put(key, value).await?;
            }
            Change::Remove(span) => tree.remove(span).await?,
        }
    }
    calls.extend(commit.calls);
    Ok(Outcome::Committed)
}
