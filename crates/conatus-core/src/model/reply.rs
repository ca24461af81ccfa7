//! What a model answers.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::Message;

/// One reply of a model.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Reply {
    /// The text, reasoning and whole tool calls, in their order.
    pub message: Message,
    /// Why the model stopped.
    pub finish: Finish,
    /// The tokens that this request took.
    pub usage: Usage,
    /// Whether the output cap fell inside a tool call. That call is not in `message`.
    pub cut_call: bool,
}

impl Reply {
    /// A reply in which no call was cut.
    pub fn new(message: Message, finish: Finish, usage: Usage) -> Self {
        Self { message, finish, usage, cut_call: false }
    }
}

/// Why a model stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finish {
    /// It had said everything.
    Stop,
    /// It waits for the results of its calls.
    ToolCalls,
    /// The output cap cut it off.
    Length,
    /// The provider's filter cut it off.
    ContentFilter,
}

/// A count of tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// Tokens read, cached ones included.
    pub input_tokens: u64,
    /// Tokens written, reasoning included.
    pub output_tokens: u64,
}

impl Usage {
    /// Input and output together.
    pub fn total(self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
    }
}

/// A piece of a reply that is still being written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Delta<'a> {
    /// More visible text.
    Text(&'a str),
    /// More reasoning.
    Reasoning(&'a str),
    /// The request is being tried again: throw away the pieces so far.
    Discard,
}

/// A model gave no reply. The message never holds a credential.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct ModelError {
    /// The cause, and what to do about it where that is known.
    pub message: String,
    /// Whether the same request may work later.
    pub retryable: bool,
}

impl ModelError {
    /// A failure that the same request would meet again.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), retryable: false }
    }

    /// A failure that may pass.
    pub fn retryable(message: impl Into<String>) -> Self {
        Self { retryable: true, ..Self::new(message) }
    }
}
