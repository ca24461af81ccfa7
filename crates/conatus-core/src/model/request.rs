//! What a model is asked.

use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use super::{Message, Settings};

static UNSET: Settings = Settings::new();

/// One request to a model. It borrows the conversation, so making one copies nothing.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Request<'a> {
    /// Sent ahead of the messages, as a system message.
    pub instructions: Option<&'a str>,
    /// The conversation so far.
    pub messages: &'a [Message],
    /// The tools that the model may ask for.
    pub tools: &'a [ToolSpec],
    /// How the model should answer.
    pub settings: &'a Settings,
}

impl<'a> Request<'a> {
    /// A request to continue `messages`, with no tools.
    pub fn new(messages: &'a [Message]) -> Self {
        Self { instructions: None, messages, tools: &[], settings: &UNSET }
    }

    /// Replaces the messages.
    #[must_use]
    pub fn messages(self, messages: &'a [Message]) -> Self {
        Self { messages, ..self }
    }

    /// Sets the instructions.
    #[must_use]
    pub fn instructions(self, instructions: &'a str) -> Self {
        Self { instructions: Some(instructions), ..self }
    }

    /// Offers tools.
    #[must_use]
    pub fn tools(self, tools: &'a [ToolSpec]) -> Self {
        Self { tools, ..self }
    }

    /// Sets how the model should answer.
    #[must_use]
    pub fn settings(self, settings: &'a Settings) -> Self {
        Self { settings, ..self }
    }
}

/// A tool as a model sees it. Clones share it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ToolSpec {
    /// The name that calls use.
    pub name: Arc<str>,
    /// What the tool does, and when to use it.
    pub description: Arc<str>,
    /// A JSON Schema of the arguments, with `type: object` at its root.
    pub parameters: Arc<Value>,
}

impl ToolSpec {
    /// Declares a tool.
    pub fn new(name: &str, description: &str, parameters: Value) -> Self {
        Self { name: name.into(), description: description.into(), parameters: Arc::new(parameters) }
    }
}
