//! The events of a conversation: its one history. Their serde form is stored, so it is a promise.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::Message;

/// One thing that happened in a conversation. It never changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// The version of this format.
    pub version: u32,
    /// The conversation's id.
    pub conversation: Arc<str>,
    /// Its place in the conversation, from 1. With `conversation` it identifies the event.
    pub sequence: u64,
    /// The turn, from 1; 0 outside a turn.
    pub turn: u32,
    /// The round of that turn, from 1; 0 before the model is asked.
    pub round: u32,
    /// When it happened.
    pub at: Timestamp,
    /// What happened.
    #[serde(flatten)]
    pub kind: EventKind,
}

impl Event {
    /// The version that this release writes.
    pub const VERSION: u32 = 1;

    /// An event outside a turn.
    pub fn new(conversation: impl Into<Arc<str>>, sequence: u64, at: Timestamp, kind: EventKind) -> Self {
        Self { version: Self::VERSION, conversation: conversation.into(), sequence, turn: 0, round: 0, at, kind }
    }
}

/// What an [`Event`] records.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum EventKind {
    /// A message joined the history outside a turn.
    MessageAdded {
        /// The message.
        message: Message,
    },
}
