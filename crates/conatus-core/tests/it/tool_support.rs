//! Tools for the tests of tools.

use std::sync::Arc;
use std::time::Duration;

use conatus_core::tool::{
    CallOptions, CallOutcome, ErrorCode, Policies, Tool, ToolError, ToolEventKind, Toolbox, Tools,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;

pub(crate) type Log<T> = Arc<Mutex<Vec<T>>>;

/// A tool that returns its arguments.
pub(crate) fn echo(name: &str, schema: Value) -> Tool {
    Tool::dynamic(name, "Echo.", schema, |call| async { Ok(call.arguments) })
}

/// A tool that takes `ms` milliseconds, then fails if `fail` is the attempt's number or more. It
/// logs who started it, and how many milliseconds after it was made.
pub(crate) fn worker(name: &str) -> (Tool, Log<(String, u128)>) {
    let log = Log::default();
    let made = Instant::now();
    let starts = log.clone();
    let tool = Tool::dynamic(
        name,
        "Work.",
        json!({"additionalProperties": true}),
        move |call| {
            starts
                .lock()
                .push((call.agent.to_string(), made.elapsed().as_millis()));
            async move {
                pass(call.arguments["ms"].as_u64().unwrap_or(0)).await;
                if call.arguments["fail"].as_u64() >= Some(call.attempt.into()) {
                    return Err(ToolError::failed("busy").retryable());
                }
                Ok(json!(&*call.version))
            }
        },
    );
    (tool, log)
}

pub(crate) async fn pass(milliseconds: u64) {
    tokio::time::sleep(Duration::from_millis(milliseconds)).await;
}

pub(crate) fn policies(settings: Value) -> Policies {
    serde_json::from_value(settings).unwrap()
}

pub(crate) fn registry(tools: impl IntoIterator<Item = Tool>) -> Tools {
    let registry = Tools::new();
    for tool in tools {
        registry.publish(tool).unwrap();
    }
    registry
}

pub(crate) fn toolbox(tool: Tool) -> Toolbox {
    registry([tool]).bind("ops")
}

/// Runs the tool `t`.
pub(crate) fn run(
    toolbox: &Toolbox,
    arguments: Value,
    options: CallOptions,
) -> impl Future<Output = CallOutcome> + use<> {
    toolbox
        .catalog()
        .prepare("t", &arguments)
        .unwrap()
        .run(options)
}

pub(crate) async fn code(toolbox: &Toolbox, name: &str, arguments: Value) -> Option<ErrorCode> {
    toolbox
        .call(name, arguments)
        .await
        .err()
        .map(|error| error.code)
}

pub(crate) fn events(tools: &Tools) -> Log<String> {
    let log = Log::default();
    let seen = log.clone();
    tools.observe(move |event| {
        seen.lock().push(match event.kind {
            ToolEventKind::Invoked => format!("{} calls {}", event.agent, event.name),
            ToolEventKind::Succeeded { .. } => "ok".to_owned(),
            ToolEventKind::Failed { error, .. } => error.code.to_string(),
            ToolEventKind::CircuitChanged { state, .. } => format!("{state:?}"),
            ToolEventKind::RateLimited {
                limiter,
                retry_after,
            } => format!("{limiter} for {retry_after:?}"),
            _ => return,
        });
    });
    log
}
