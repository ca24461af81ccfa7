//! What answers the calls of one run, and what it notes of them.

use std::collections::HashMap;
use std::sync::Arc;

use conatus_core::TurnCall;
use conatus_core::tool::{Prepared, REDACTED, StandIn, Tool, ToolError};
use parking_lot::Mutex;
use serde_json::Value;

use super::recording::RecordedCall;
use super::{Case, Source};
use crate::DryRun;

/// A call that the rules let through.
#[derive(Clone)]
pub(super) struct Answered {
    agent: String,
    pub(super) tool: Tool,
    arguments: Value,
    pub(super) would_ask: bool,
    pub(super) source: Source,
}

impl Answered {
    /// Whether it is this call of the agent's turn.
    pub(super) fn is(&self, agent: &str, call: &TurnCall) -> bool {
        self.agent == agent && is_same(&self.tool, &self.arguments, &call.name, &call.arguments)
    }
}

pub(super) struct Answering {
    results: HashMap<String, Result<Value, ToolError>>,
    recorded: Arc<[RecordedCall]>,
    answered: Mutex<Vec<Answered>>,
}

impl Answering {
    pub(super) fn new(case: &Case) -> Arc<Self> {
        Arc::new(Self {
            results: case.results.clone(),
            recorded: case.recorded.clone(),
            answered: Mutex::default(),
        })
    }

    pub(super) fn stand_in(self: &Arc<Self>) -> StandIn {
        let answering = self.clone();
        StandIn::new(move |call| answering.answer(call))
    }

    pub(super) fn answered(&self) -> Vec<Answered> {
        self.answered.lock().clone()
    }

    fn answer(&self, call: &Prepared) -> Option<Result<Value, ToolError>> {
        let mut answered = self.answered.lock();
        let tool = call.tool();
        let (source, result) = if let Some(given) = self.results.get(tool.name()) {
            (Source::Given, Some(given.clone()))
        } else if let Some(recorded) = self.recorded(call, &answered) {
            (Source::Recorded, Some(recorded.result.clone()))
        } else if let Some(note) = DryRun::result_for(call) {
            (Source::Skipped, Some(Ok(note)))
        } else {
            (Source::Ran, None)
        };
        answered.push(Answered {
            agent: call.agent().into(),
            tool: tool.clone(),
            arguments: call.arguments().clone(),
            would_ask: call.approval().is_some() || tool.name() == Tool::ASK_PERSON,
            source,
        });
        result
    }

    /// A repeated call gets the recorded results in their order, and then the last again.
    fn recorded(&self, call: &Prepared, earlier: &[Answered]) -> Option<&RecordedCall> {
        let tool = call.tool();
        let arguments = call.arguments();
        let repeats = earlier
            .iter()
            .filter(|other| other.tool.name() == tool.name() && other.arguments == *arguments);
        let recorded = self.recorded.iter();
        recorded
            .filter(|past| is_same(tool, arguments, &past.tool, &past.arguments))
            .take(repeats.count() + 1)
            .last()
    }
}

/// Whether a call that is ready to run is the one that a model wrote with this name and these
/// arguments. It has been coerced, its defaults may have been filled in, and the written ones may
/// be redacted.
fn is_same(tool: &Tool, arguments: &Value, name: &str, written: &Value) -> bool {
    if name != tool.name() && name != tool.model_name() {
        return false;
    }
    let written = &tool.coerced(written);
    let Some((ready, written)) = arguments.as_object().zip(written.as_object()) else {
        return fits(arguments, written);
    };
    let properties = &tool.input_schema()["properties"];
    ready.keys().chain(written.keys()).all(|key| {
        let default = &properties[key]["default"];
        let ready = ready.get(key).unwrap_or(default);
        fits(ready, written.get(key).unwrap_or(default))
    })
}

fn fits(value: &Value, written: &Value) -> bool {
    match (value, written) {
        (_, Value::String(text)) if text == REDACTED => true,
        (Value::Object(fields), Value::Object(written)) => {
            let is_written = |(key, field)| written.get(key).is_some_and(|it| fits(field, it));
            fields.len() == written.len() && fields.iter().all(is_written)
        }
        (Value::Array(items), Value::Array(written)) => {
            items.len() == written.len() && items.iter().zip(written).all(|(a, b)| fits(a, b))
        }
        // A model may write a whole number as 3.0.
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => {
            a.as_f64() == b.as_f64()
        }
        _ => value == written,
    }
}
