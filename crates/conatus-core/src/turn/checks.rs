//! Which messages may enter a conversation.

use std::collections::BTreeMap;

use crate::model::{Message, Part, Role};

pub(super) fn check_input(message: &Message) -> Result<(), String> {
    let has_tool_parts =
        message.tool_calls().next().is_some() || message.tool_results().next().is_some();
    if message.role() != Role::User || has_tool_parts {
        Err("does not hold a user's message".into())
    } else {
        Ok(())
    }
}

/// Refuses a message that cannot start a turn.
pub(crate) fn check_message(message: &Message) -> Result<(), String> {
    check_input(message).map_err(|_| "only a user's message can start a turn")?;
    let has_image = message
        .parts()
        .iter()
        .any(|part| matches!(part, Part::Image(_)));
    if is_blank(message) && !has_image {
        Err("the message is empty".into())
    } else {
        Ok(())
    }
}

/// Checks that each call in `messages` is followed at once by exactly one result, as providers
/// demand.
pub(crate) fn check_pairing<'a>(
    messages: impl IntoIterator<Item = &'a Message>,
) -> Result<(), String> {
    let mut open = BTreeMap::new();
    let all_answered = |open: &BTreeMap<&str, (&str, usize)>| match open.first_key_value() {
        Some((id, (tool, number))) => Err(format!(
            "the call `{id}` to `{tool}` in message {number} has no result"
        )),
        None => Ok(()),
    };
    for (message, number) in messages.into_iter().zip(1..) {
        if message.role() != Role::Tool {
            all_answered(&open)?;
        }
        for result in message.tool_results() {
            if open.remove(&*result.call_id).is_none() {
                return Err(format!(
                    "message {number} has a result for `{}`, which no open call has",
                    result.call_id
                ));
            }
        }
        for call in message.tool_calls() {
            if message.role() != Role::Assistant {
                return Err(format!(
                    "message {number} makes a call, but is not the model's"
                ));
            }
            if call.id.is_empty() || open.insert(&*call.id, (&*call.name, number)).is_some() {
                return Err(format!(
                    "message {number} has a call without an id of its own"
                ));
            }
        }
    }
    all_answered(&open)
}

pub(crate) fn is_blank(message: &Message) -> bool {
    !message
        .parts()
        .iter()
        .any(|part| matches!(part, Part::Text { text } if !text.trim().is_empty()))
}
