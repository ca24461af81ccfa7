//! Fitting a request to a model's window. The conversation itself is never changed.

use std::borrow::Cow;

use super::tokens::BYTES_PER_TOKEN;
use super::{Message, ModelError, Part, Request, Role, ToolResult};

/// Ends a tool result that was shortened, so that the model does not take it for the whole.
const SHORTENED: &str =
    "\n[The rest of this result is left out, because it does not fit the context window.]";

/// No tool result is shortened to fewer bytes than this.
const SHORTEST_RESULT: usize = 256;

/// The most that is kept free for a reply which has no output cap.
const REPLY_TOKENS: u64 = 4_096;

impl<'a> Request<'a> {
    /// The messages to send, given the settings' window and a model that can hold `context_tokens`.
    ///
    /// Whole turns are left out, oldest first, so a call never loses its results. System messages
    /// and the current turn stay. If those are still too long, the turn's longest tool results are
    /// shortened, with a note that says so. If even that is not enough, the request fails. A
    /// [`Model`](super::Model) does this for itself.
    pub fn fit(&self, context_tokens: Option<u32>) -> Result<Cow<'a, [Message]>, ModelError> {
        let mut messages = match self.settings.window {
            Some(0) => return Err(ModelError::new("the window must hold at least one message")),
            Some(window) => latest(self.messages, window),
            None => Cow::Borrowed(self.messages),
        };
        let Some(context) = context_tokens.map(u64::from) else {
            return Ok(messages);
        };
        let reply = self
            .settings
            .max_output_tokens
            .map_or(REPLY_TOKENS.min(context / 8), u64::from);
        let room = context - reply.min(context / 2);
        for reduce in [without_old_turns, with_shorter_results] {
            let excess = self
                .messages(&messages)
                .estimated_tokens()
                .saturating_sub(room);
            if excess == 0 {
                return Ok(messages);
            }
            if let Some(fewer) = reduce(&messages, excess) {
                messages = Cow::Owned(fewer);
            }
        }
        match self.messages(&messages).estimated_tokens() {
            needed if needed > context => Err(ModelError::new(format!(
                "the instructions, tools and current turn take about {needed} tokens, which do not fit the context \
                 window of {context}: shorten them, or raise `context_tokens`"
            ))),
            _ => Ok(messages),
        }
    }

    /// Fewer messages, aiming at `tokens` in all, for when a server has found this request too
    /// long.
    ///
    /// It leaves out old turns if there are any, and otherwise shortens tool results. `None` means
    /// that nothing more can go.
    pub fn shrink(&self, tokens: u64) -> Option<Vec<Message>> {
        let excess = self.estimated_tokens().saturating_sub(tokens).max(1);
        without_old_turns(self.messages, excess)
            .or_else(|| with_shorter_results(self.messages, excess))
    }
}

/// Where the current turn starts: at the question that is being answered.
pub(super) fn current_turn(messages: &[Message]) -> usize {
    messages.iter().rposition(Message::starts_turn).unwrap_or(0)
}

fn latest(messages: &[Message], window: usize) -> Cow<'_, [Message]> {
    let mut counted = (0..messages.len())
        .rev()
        .filter(|&at| messages[at].role() != Role::System);
    let Some(last_outside) = counted.nth(window) else {
        return Cow::Borrowed(messages);
    };
    let start = (last_outside + 1..messages.len()).find(|&at| messages[at].starts_turn());
    Cow::Owned(starting_at(
        messages,
        start.unwrap_or_else(|| current_turn(messages)),
    ))
}

fn without_old_turns(messages: &[Message], excess: u64) -> Option<Vec<Message>> {
    let mut start = current_turn(messages);
    let mut saved = 0;
    for (at, message) in messages[..start].iter().enumerate() {
        if saved >= excess && message.starts_turn() {
            start = at;
            break;
        }
        if message.role() != Role::System {
            saved += message.estimated_tokens();
        }
    }
    (saved > 0).then(|| starting_at(messages, start))
}

fn starting_at(messages: &[Message], start: usize) -> Vec<Message> {
    let (old, kept) = messages.split_at(start);
    old.iter()
        .filter(|message| message.role() == Role::System)
        .chain(kept)
        .cloned()
        .collect()
}

/// Cuts every tool result to one length: the greatest that saves `excess` tokens.
fn with_shorter_results(messages: &[Message], excess: u64) -> Option<Vec<Message>> {
    let lengths: Vec<usize> = messages
        .iter()
        .flat_map(Message::tool_results)
        .map(|r| r.content.len())
        .collect();
    let saved = |limit: usize| {
        lengths
            .iter()
            .map(|length| length.saturating_sub(limit) as u64)
            .sum::<u64>()
    };
    let mut limit = SHORTEST_RESULT;
    let mut too_long = lengths.iter().copied().max()?;
    while limit + 1 < too_long {
        let middle = limit.midpoint(too_long);
        if saved(middle) / BYTES_PER_TOKEN >= excess {
            limit = middle;
        } else {
            too_long = middle;
        }
    }
    (saved(limit) > 0).then(|| {
        messages
            .iter()
            .map(|message| shortened(message, limit))
            .collect()
    })
}

fn shortened(message: &Message, limit: usize) -> Message {
    if message
        .tool_results()
        .all(|result| result.content.len() <= limit)
    {
        return message.clone();
    }
    let parts = message.parts().iter().map(|part| match part {
        Part::ToolResult(ToolResult {
            call_id,
            name,
            content,
            is_error,
        }) if content.len() > limit => {
            let content = [
                &content[..content.floor_char_boundary(limit - SHORTENED.len())],
                SHORTENED,
            ]
            .concat();
            Part::ToolResult(ToolResult {
                call_id: call_id.clone(),
                name: name.clone(),
                content,
                is_error: *is_error,
            })
        }
        part => part.clone(),
    });
    Message::new(message.role(), parts.collect())
}
