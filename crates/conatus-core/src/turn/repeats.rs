//! How often in a row each unsafe call of a turn has run.

use serde_json::Value;

use crate::model::{Message, ToolCall};

/// A run of a call ends with the first reply that does not make it.
#[derive(Default)]
pub(super) struct Repeats(Vec<Repeated>);

struct Repeated {
    tool: String,
    arguments: Value,
    runs: u32,
}

impl Repeats {
    pub(super) fn runs_of(&self, call: &ToolCall) -> u32 {
        self.0
            .iter()
            .find(|known| known.is(call))
            .map_or(0, |known| known.runs)
    }

    pub(super) fn count(&mut self, call: &ToolCall) {
        match self.0.iter_mut().find(|known| known.is(call)) {
            Some(known) => known.runs = known.runs.saturating_add(1),
            None => self.0.push(Repeated {
                tool: call.name.clone(),
                arguments: call.arguments.clone(),
                runs: 1,
            }),
        }
    }

    pub(super) fn keep_those_in(&mut self, reply: &Message) {
        self.0
            .retain(|known| reply.tool_calls().any(|call| known.is(call)));
    }
}

impl Repeated {
    fn is(&self, call: &ToolCall) -> bool {
        self.tool == call.name && self.arguments == call.arguments
    }
}
