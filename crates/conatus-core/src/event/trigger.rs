//! The event behind a turn: what it was, where it stands, and the brakes that acted on it.

use std::collections::BTreeMap;
use std::ops::Not;
use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Percept;
use crate::percept::{Alerts, Batching};

/// The percept that started a turn.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
#[schemars(rename = "EventTrigger")]
pub struct Trigger {
    /// Names this handing of the percept to the agent. It stays the same across a crash.
    pub delivery: String,
    /// The percept's topic.
    pub topic: String,
    /// Its id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// Its key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// Its correlation, which the turn's calls inherit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub correlation: Option<String>,
    /// Its metadata.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub metadata: BTreeMap<String, String>,
    /// Whether it is [a person's](Percept::from_person), or somebody waits for its answer.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub person: bool,
    /// Whether its payload is [words](Percept::message) that the model reads as they are, and not
    /// data between markers. Format 1 does not say.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub words: bool,
    /// Whether it is an event that came through none of the agent's subscriptions, as a follow-up
    /// does. Format 1 does not say.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub direct: bool,
    /// Format 1 has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) arrival: Option<Arrival>,
    /// With which others it may share a turn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batch: Option<Batching>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) alerts: Option<Arc<Alerts>>,
}

/// How an event entered the account. This stays with it when it is tried again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Arrival {
    /// The id of its first item.
    pub(crate) item: String,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub(crate) at: Timestamp,
    /// What went wrong with a condition of its subscription.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) note: Option<String>,
    /// Whether it has been a dead letter.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub(crate) retried: bool,
}

/// A limit that keeps an agent from running away.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Brake {
    /// The event was a bot's, and woke nobody.
    Bot,
    /// A scheduled run fell due while the one before was under way.
    Overlap,
    /// An unsafe call was refused, because it had just run with the same arguments too often.
    RepeatedCall,
    /// The turn and its specialists had made as many requests as one event gets.
    Requests,
    /// The event's key had had as many turns as it gets in an hour.
    Slowed,
}

/// Where an event stands.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum EventState {
    /// It woke nobody, on purpose.
    Filtered,
    /// It shares another event's turn. If that turn fails or is cancelled, so is this.
    Merged,
    /// It is stored, and goes on by itself.
    Waiting,
    /// Its turn ended with an answer, or its handler succeeded.
    Answered,
    /// Somebody cancelled its turn, or discarded its dead letter.
    Cancelled,
    /// It was given up, and is kept for a person.
    DeadLetter,
}

/// An event that has stopped waiting, as far as it is counted.
#[derive(Clone, Debug)]
pub(crate) struct Ended {
    /// Empty if no agent listens to it.
    pub(crate) agent: String,
    pub(crate) state: EventState,
    pub(crate) brakes: Vec<Brake>,
}

impl Trigger {
    /// The topic of a [`Message`](crate::model::Message) that is sent straight to a conversation.
    pub(crate) const MESSAGE: &str = "conversation/message";

    pub(crate) fn new(percept: &Percept, delivery: String, arrival: Arrival) -> Self {
        Self {
            delivery,
            topic: percept.topic().into(),
            id: percept.id().map(Into::into),
            key: percept.key().map(Into::into),
            correlation: percept.correlation().map(Into::into),
            metadata: percept.all_metadata(),
            person: percept.is_from_person(),
            words: percept.is_message(),
            direct: false,
            arrival: Some(arrival),
            batch: percept.batching().cloned(),
            alerts: percept.alerts().cloned(),
        }
    }

    /// The id under which the [account](crate::Records::account) has it.
    pub fn event_id(&self) -> &str {
        let first_item = self
            .arrival
            .as_ref()
            .map_or(&self.delivery, |arrival| &arrival.item);
        self.id.as_ref().unwrap_or(first_item)
    }

    /// When it was acknowledged. Format 1 does not say.
    pub fn received_at(&self) -> Option<Timestamp> {
        Some(self.arrival.as_ref()?.at)
    }

    /// Whether it is something that happened, and not a message to the conversation.
    pub fn is_event(&self) -> bool {
        self.topic != Self::MESSAGE
    }
}

impl Arrival {
    pub(crate) fn new(item: &str, at: Timestamp) -> Self {
        Self {
            item: item.into(),
            at,
            note: None,
            retried: false,
        }
    }
}
