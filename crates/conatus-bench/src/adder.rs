//! The assistant that every turn is taken with, and the answer that it must come to.
//!
//! Given `start=S`, the peers' mock calls `add` three times and then says what the sum is and how
//! many messages it saw.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use conatus_core::model::Model;
use conatus_core::tool::{Tool, ToolError};
use conatus_core::{Assistant, Conversation, TurnError, TurnResult};
use conatus_models::Provider;

use crate::measure::{Args, Result};

type Turn = std::result::Result<TurnResult, TurnError>;

static TOOL_RUNS: AtomicU64 = AtomicU64::new(0);
static TURNS: AtomicU64 = AtomicU64::new(0);

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Add {
    a: i64,
    b: i64,
}

/// The mock on `port`.
pub(crate) fn model(args: &Args) -> Result<Provider> {
    let url = format!("http://127.0.0.1:{}/v1", args.need::<u16>("port")?);
    Ok(Provider::builder("openai:mock")
        .base_url(url)
        .api_key("none")
        .build()?)
}

/// Its tool declares no effect level, so it counts as unsafe to repeat. `effect` is called with
/// each run's arguments.
pub(crate) fn assistant(
    model: impl Model,
    effect: impl Fn(i64, i64) + Copy + Send + Sync + 'static,
) -> Assistant {
    let add = Tool::new("add", "Add two integers.", move |Add { a, b }| async move {
        TOOL_RUNS.fetch_add(1, Relaxed);
        effect(a, b);
        match b {
            -1 => Err(ToolError::failed("tool failed")),
            -2 => panic!("tool panicked"),
            _ => Ok(a + b),
        }
    });
    Assistant::new(model)
        .instructions("You add numbers with the add tool.")
        .tool(add)
}

pub(crate) async fn send(conversation: &Conversation, message: String, stream: bool) -> Turn {
    let consume = |update| drop(std::hint::black_box(update));
    if stream {
        conversation.stream(message, consume).await
    } else {
        conversation.send(message).await
    }
}

/// Has `take` run a turn on a new message, in a conversation that has `history` messages, and
/// checks its answer.
pub(crate) async fn checked_turn<F: Future<Output = Turn>>(
    history: usize,
    take: impl FnOnce(String) -> F,
) -> Result {
    let start = 100 + TURNS.fetch_add(1, Relaxed);
    let result = take(format!("start={start}")).await?;
    let wanted = (start + 6, history + 7);
    match result.text()? {
        answer if answer == format!("The answer is {} after {} messages.", wanted.0, wanted.1) => {
            Ok(())
        }
        answer => {
            Err(format!("start={start} with {history} earlier messages gave {answer:?}").into())
        }
    }
}

pub(crate) fn tool_runs() -> u64 {
    TOOL_RUNS.load(Relaxed)
}

/// How many turns were taken, warm-up included, once it is checked that each ran the tool three
/// times.
pub(crate) fn checked_count() -> Result<u64> {
    let turns = TURNS.load(Relaxed);
    let runs = tool_runs();
    if runs == 3 * turns {
        Ok(turns)
    } else {
        Err(format!("{turns} turns ran the tool {runs} times").into())
    }
}
