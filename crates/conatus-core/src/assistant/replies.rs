//! Making a model's reply fit to be recorded, whatever its client let through.

use serde_json::Value;

use crate::model::{self, Finish, Message, Part, Reply, Role};
use crate::turn::is_blank;

/// Arguments may nest this deep, which leaves room for the event and the export around them.
const MAX_NESTING: usize = 64;

/// Whether the model stopped by itself with nothing said.
pub(super) fn is_empty(reply: &Reply) -> bool {
    let is_whole = matches!(reply.finish, Finish::Stop | Finish::ToolCalls) && !reply.cut_call;
    is_whole && reply.message.tool_calls().next().is_none() && is_blank(&reply.message)
}

/// A model may make calls although it is offered no tool.
pub(super) fn without_calls(reply: &Message) -> Message {
    let parts = reply
        .parts()
        .iter()
        .filter(|part| !matches!(part, Part::ToolCall(_) | Part::ToolResult(_)));
    Message::new(Role::Assistant, parts.cloned().collect())
}

/// The reply as one that can be stored and answered, whatever the model's client let through.
///
/// Arguments that nest too deeply become text, which goes back to the model as malformed.
pub(super) fn storable(reply: Message) -> Message {
    let is_sound = |(place, call): (usize, &model::ToolCall)| {
        let is_named = !call.id.is_empty()
            && reply
                .tool_calls()
                .take(place)
                .all(|earlier| earlier.id != call.id);
        is_named && nests_within(&call.arguments, MAX_NESTING)
    };
    let is_reply = reply.role() == Role::Assistant && reply.tool_results().next().is_none();
    if is_reply && reply.tool_calls().enumerate().all(is_sound) {
        return reply;
    }
    let parts = reply
        .parts()
        .iter()
        .cloned()
        .enumerate()
        .filter_map(|(place, part)| match part {
            Part::ToolCall(mut call) => {
                call.id = format!(
                    "{}_{place}",
                    if call.id.is_empty() { "call" } else { &call.id }
                );
                if !nests_within(&call.arguments, MAX_NESTING) {
                    call.arguments =
                        format!("(arguments nested more than {MAX_NESTING} levels deep)").into();
                }
                Some(Part::ToolCall(call))
            }
            Part::ToolResult(_) => None,
            other => Some(other),
        });
    Message::new(Role::Assistant, parts.collect())
}

fn nests_within(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(items) => {
            levels > 0 && items.iter().all(|item| nests_within(item, levels - 1))
        }
        Value::Object(fields) => {
            levels > 0 && fields.values().all(|field| nests_within(field, levels - 1))
        }
        _ => true,
    }
}
