//! Reading conversations: their summaries, their events, and which of them have work left.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::checkpoint::CHECKPOINTS;
use super::{MAX_PAGE, Page, Records, belongings, title};
use crate::event::EventKind::{MessageAdded, TurnEnded, TurnStarted};
use crate::event::{Event, EventKind, Input};
use crate::model::{Message, Role, Usage};
use crate::store::{Batch, Scan, StoreError, Table, encode};
use crate::turn::{Machine, Transcript, Turn};

pub(super) const CONVERSATIONS: Table = Table("conversations");
/// Their ids, in the order in which they were made.
const BY_AGE: Table = Table("conversations_by_age");
/// The agent of each conversation that has work to do and waits for nobody. A specialist's is
/// reached from its root.
pub(crate) const RUNNING: Table = Table("running_conversations");

const MAX_ID: usize = 128;
const EVENTS_AT_ONCE: usize = 256;

/// A conversation at a glance. It is written when a turn starts, begins to wait, and ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Summary {
    /// The conversation's id.
    pub id: String,
    /// The assistant that it is with.
    pub agent: String,
    /// What its first turn was about, such as "PodDown · checkout" or a message's first words.
    pub title: String,
    /// What it is doing.
    pub state: ConversationState,
    /// When it was made or imported.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub created_at: Timestamp,
    /// When it last changed.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub updated_at: Timestamp,
    /// How many turns have begun.
    pub turns: u32,
    /// The tokens of its ended turns, those of its specialists included.
    pub usage: Usage,
    /// For a specialist's conversation, the one that delegated to it.
    pub parent: Option<String>,
    /// Whose it is, if it is known to be private. Its words are recalled for nobody else.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub audience: Option<String>,
}

/// What a conversation is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ConversationState {
    /// No turn is open.
    Idle,
    /// A turn runs, or was running when its process stopped.
    Running,
    /// A turn waits for a person.
    AwaitingApproval,
    /// A turn waits for its model, or queued events wait for their time. It goes on by itself.
    Waiting,
}

impl Summary {
    pub(super) fn new(id: &str, agent: &str, parent: Option<&str>, now: Timestamp) -> Self {
        Self {
            id: id.into(),
            agent: agent.into(),
            title: String::new(),
            state: ConversationState::Idle,
            created_at: now,
            updated_at: now,
            turns: 0,
            usage: Usage::default(),
            parent: parent.map(Into::into),
            audience: None,
        }
    }

    /// Refuses an agent that may not send messages to this conversation.
    pub(crate) fn check_writer(&self, agent: &str) -> Result<(), String> {
        let fault = match &self.parent {
            Some(parent) => {
                format!("is part of the conversation {parent}, which alone can continue it")
            }
            None if self.agent != agent => format!("is with `{}`", self.agent),
            None => return Ok(()),
        };
        Err(format!("the conversation {} {fault}", self.id))
    }

    /// Takes account of one more event.
    pub(super) fn note(&mut self, event: &Event) {
        self.note_audience(&event.kind);
        self.turns = self.turns.max(event.turn);
        match &event.kind {
            TurnStarted { input, .. } if self.lacks_subject(input) => {
                self.title = title::of_input(input);
            }
            MessageAdded { message } if self.title.is_empty() && message.role() == Role::User => {
                self.title = title::of_message(message);
            }
            TurnEnded { usage, .. } => self.usage += *usage,
            _ => {}
        }
    }

    fn lacks_subject(&self, input: &Input) -> bool {
        let topic = input.trigger.as_ref().map(|trigger| &trigger.topic);
        self.title.is_empty() || topic == Some(&self.title)
    }

    fn index(
        &self,
        before: Option<ConversationState>,
        batch: &mut Batch,
    ) -> Result<(), StoreError> {
        if before.is_none() {
            batch.put(BY_AGE, self.age_key(), "null");
        }
        match (
            before == Some(ConversationState::Running),
            self.state == ConversationState::Running,
        ) {
            (false, true) if self.parent.is_none() => {
                batch.put(RUNNING, &self.id, encode(&self.agent)?)
            }
            (true, false) if self.parent.is_none() => batch.delete(RUNNING, &self.id),
            _ => batch,
        };
        Ok(())
    }

    pub(super) fn delete(&self, batch: &mut Batch) {
        batch
            .delete(CONVERSATIONS, &self.id)
            .delete(CHECKPOINTS, &self.id)
            .delete(BY_AGE, self.age_key())
            .delete(RUNNING, &self.id);
        if let Some(parent) = &self.parent {
            belongings::unlist(parent, CONVERSATIONS, &self.id, batch);
        }
    }

    pub(super) fn age_key(&self) -> String {
        format!(
            "{:016}/{}",
            self.created_at.as_millisecond().max(0),
            self.id
        )
    }
}

/// Refuses an id that would not be harmless as a file's name or in a URL.
pub(crate) fn check_id(id: &str) -> Result<(), String> {
    let plain = id
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.'));
    if plain && (1..=MAX_ID).contains(&id.len()) && !id.starts_with('.') {
        return Ok(());
    }
    let shown: String = id.chars().take(MAX_ID).collect();
    Err(format!(
        "{shown:?} cannot be a conversation's id: use 1 to {MAX_ID} letters, digits, `-`, `_` and `.`, with no `.` first"
    ))
}

impl Records {
    /// Adds a summary to `batch`. `before` is the state that is stored, if any is.
    pub(super) fn put_summary(
        &self,
        summary: &Summary,
        before: Option<ConversationState>,
        batch: &mut Batch,
    ) -> Result<(), StoreError> {
        if self.keeps_rows() || summary.parent.is_some() || summary.audience.is_some() {
            batch.put(CONVERSATIONS, &summary.id, encode(summary)?);
        }
        if let (Some(parent), None) = (&summary.parent, before) {
            belongings::list(parent, CONVERSATIONS, &summary.id, batch);
        }
        if self.keeps_rows() {
            summary.index(before, batch)
        } else {
            Ok(())
        }
    }

    /// The conversations, newest first.
    pub async fn conversations(
        &self,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Page<Summary>, StoreError> {
        let keys = self
            .page::<()>(
                BY_AGE,
                Scan {
                    reverse: true,
                    ..Scan::page(after, limit)
                },
            )
            .await?;
        let mut items = Vec::new();
        for (key, ()) in &keys.items {
            items.extend(
                self.conversation(key.split_once('/').unwrap_or_default().1)
                    .await?,
            );
        }
        Ok(Page {
            items,
            next: keys.next,
        })
    }

    /// The conversations in the order of their ids, which is the quicker way to read them all.
    pub async fn conversations_by_id(
        &self,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Page<Summary>, StoreError> {
        let Page { items, next } = self.page(CONVERSATIONS, Scan::page(after, limit)).await?;
        let items = items.into_iter().map(|(_, summary)| summary).collect();
        Ok(Page { items, next })
    }

    /// One conversation's summary.
    pub async fn conversation(&self, id: &str) -> Result<Option<Summary>, StoreError> {
        self.row(CONVERSATIONS, id).await
    }

    /// Up to `limit` events of a conversation whose sequence is above `after`. They are not
    /// redacted.
    pub async fn events(
        &self,
        id: &str,
        after: u64,
        limit: usize,
    ) -> Result<Page<Event>, StoreError> {
        let limit = limit.clamp(1, MAX_PAGE);
        let items = if check_id(id).is_ok() {
            self.store().events(id, after, limit).await?
        } else {
            Vec::new()
        };
        let next = items
            .last()
            .filter(|_| items.len() == limit)
            .map(|last| last.sequence.to_string());
        Ok(Page { items, next })
    }

    /// The whole history of a conversation. A model may have been [sent](Self::sent) more or less.
    pub async fn messages(&self, id: &str) -> Result<Vec<Message>, StoreError> {
        history(id, &self.all_events(id).await?)
    }

    /// The messages that a model was sent for one request, after all changes to the view.
    ///
    /// `sequence` is that of a `model_response_received` event, for the request that got this reply,
    /// or of a `model_request_started`, for the first try of its round. Any other gives `None`.
    /// Turns that retention has removed are missing from the answer.
    pub async fn sent(&self, id: &str, sequence: u64) -> Result<Option<Vec<Message>>, StoreError> {
        self.read_sent(id, sequence, |event| event).await
    }

    /// The same, folded from [redacted](Event::redacted) events.
    pub async fn redacted_sent(
        &self,
        id: &str,
        sequence: u64,
    ) -> Result<Option<Vec<Message>>, StoreError> {
        self.read_sent(id, sequence, |event| event.redacted()).await
    }

    async fn read_sent(
        &self,
        id: &str,
        sequence: u64,
        prepare: fn(Event) -> Event,
    ) -> Result<Option<Vec<Message>>, StoreError> {
        let events = self.all_events(id).await?.into_iter();
        let events = events.take_while(|event| event.sequence <= sequence);
        let events: Vec<Event> = events.map(prepare).collect();
        let Some(place) = events.iter().position(|event| event.sequence == sequence) else {
            return Ok(None);
        };
        let model = match &events[place].kind {
            EventKind::ModelRequestStarted { model, .. } => model,
            // Format 1 names no model here, and has no trims either.
            EventKind::ModelResponseReceived { model, asked, .. } => {
                asked.as_deref().or(model.as_deref()).unwrap_or_default()
            }
            _ => return Ok(None),
        };
        let machine = fold(id, &events[..place])?;
        Ok(Some(machine.view.of(model).messages.clone()))
    }

    /// One turn of a conversation, as far as it has come. Turns count from 1, and
    /// [`Summary::turns`] is the latest. It is not redacted.
    pub async fn turn(&self, id: &str, number: u32) -> Result<Option<Turn>, StoreError> {
        let after = self.before_turn(id, number).await?;
        self.read_turn(id, number, after, |event| event).await
    }

    /// The same, folded from [redacted](Event::redacted) events.
    pub async fn redacted_turn(&self, id: &str, number: u32) -> Result<Option<Turn>, StoreError> {
        let after = self.before_turn(id, number).await?;
        self.read_turn(id, number, after, |event| event.redacted())
            .await
    }

    /// The events up to `after` must have nothing of the turn.
    pub(super) async fn read_turn(
        &self,
        id: &str,
        number: u32,
        mut after: u64,
        prepare: fn(Event) -> Event,
    ) -> Result<Option<Turn>, StoreError> {
        let mut transcript = Transcript::default();
        'reading: loop {
            let page = self.events(id, after, EVENTS_AT_ONCE).await?;
            for event in page.items {
                if event.is_newer() {
                    return Err(StoreError::Newer(format!("the conversation {id}")));
                }
                if event.turn > number {
                    break 'reading;
                }
                after = event.sequence;
                transcript.apply(&prepare(event));
            }
            if page.next.is_none() {
                break;
            }
        }
        Ok(transcript
            .into_latest()
            .filter(|turn| turn.number == number))
    }

    /// One page of (conversation, agent) for the turns that run, or were running when their process
    /// stopped.
    pub async fn running(
        &self,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Page<(String, String)>, StoreError> {
        self.page(RUNNING, Scan::page(after, limit)).await
    }

    pub(super) async fn all_events(&self, id: &str) -> Result<Vec<Event>, StoreError> {
        if check_id(id).is_ok() {
            self.store().events(id, 0, usize::MAX).await
        } else {
            Ok(Vec::new())
        }
    }
}

pub(super) fn fold(id: &str, events: &[Event]) -> Result<Machine, StoreError> {
    read(id, events, Machine::of)
}

pub(super) fn history(id: &str, events: &[Event]) -> Result<Vec<Message>, StoreError> {
    read(id, events, Machine::history)
}

fn read<T>(
    id: &str,
    events: &[Event],
    fold: fn(&[Event]) -> Result<T, String>,
) -> Result<T, StoreError> {
    if events.iter().any(Event::is_newer) {
        return Err(StoreError::Newer(format!("the conversation {id}")));
    }
    fold(events).map_err(|cause| {
        StoreError::Invalid(format!("the conversation {id} cannot be read: {cause}"))
    })
}
