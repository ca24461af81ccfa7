//! Events, by the page and as server-sent streams.

use std::collections::{HashSet, VecDeque};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, header};
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use conatus_core::event::{Event, EventKind};
use conatus_core::store::StoreError;
use conatus_core::{Page, Records, Subscription, TurnError, Update};
use futures_util::{Stream, StreamExt, stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::operation::{Describe, Operation};
use super::paging::Paging;
use super::turns::{Frame, TurnFrames};
use crate::api::Api;
use crate::error::{ApiError, ApiResult};
use crate::redaction::Redaction;

/// How many stored events a stream holds at a time.
const CATCH_UP: usize = 200;
/// How often a stream looks for the events that other workers of a cluster have stored.
const POLL: Duration = Duration::from_millis(250);

#[derive(Deserialize, JsonSchema)]
pub(super) struct Scope {
    /// Whether a stream has the specialists' live updates too.
    #[serde(default)]
    delegated: bool,
    /// Whether a stream also has each turn, as its events add up to it.
    #[serde(default)]
    turns: bool,
}

/// Stands for the header with which a browser resumes a stream.
pub(super) struct LastEventId;

impl Describe for LastEventId {
    fn describe(operation: &mut Operation<'_>) {
        operation.parameters.push(serde_json::json!({
            "name": "Last-Event-ID",
            "in": "header",
            "description": "Like `after`, and ahead of it.",
            "schema": {"type": "integer"},
        }));
    }
}

pub(super) async fn of_conversation(
    State(api): State<Api>,
    Path(id): Path<String>,
    Query(page): Query<Paging>,
    Query(redaction): Query<Redaction>,
    Query(Scope { delegated, turns }): Query<Scope>,
    headers: HeaderMap,
) -> ApiResult {
    let records = api.host.records();
    records
        .conversation(&id)
        .await?
        .ok_or(TurnError::UnknownConversation)?;
    let resumed = headers
        .get("last-event-id")
        .map(|id| id.to_str().unwrap_or("?"))
        .filter(|id| !id.is_empty());
    let after = resumed.or(page.after()).map_or(Ok(0), str::parse::<u64>);
    let after = after.map_err(|_| {
        ApiError::invalid("`after` and `Last-Event-ID` are the sequence of an event")
    })?;
    let mut accepted = headers
        .get_all(header::ACCEPT)
        .iter()
        .filter_map(|types| types.to_str().ok());
    if !accepted.any(|types| types.to_ascii_lowercase().contains("text/event-stream")) {
        let Page { items, next } = records
            .events(&id, after, page.limit_or(usize::MAX))
            .await?;
        let items = items
            .into_iter()
            .map(|event| redaction.event(event))
            .collect();
        return Ok(Json(Page { items, next }).into_response());
    }
    // A turn is folded from its first event, which the reader may have had already.
    let mut follower = Follower::new(records, &id, if turns { 0 } else { after }, delegated);
    follower.look_back();
    let frames = Frames {
        follower,
        after,
        redaction,
        turns: turns.then(|| TurnFrames::new(after)),
    };
    let frames = stream::unfold(Some(frames), async |frames| {
        let mut frames = frames?;
        Some(match frames.next().await {
            Ok(due) => (due, Some(frames)),
            Err(error) => {
                let last = sse::Event::default().event("error");
                (vec![data(last, &ApiError::from(error).body())], None)
            }
        })
    });
    respond(&api, frames.flat_map(stream::iter))
}

/// The stream of one conversation.
struct Frames {
    follower: Follower,
    /// The last event that the reader had when it connected.
    after: u64,
    redaction: Redaction,
    turns: Option<TurnFrames>,
}

impl Frames {
    /// The frames for the next update.
    async fn next(&mut self) -> Result<Vec<sse::Event>, StoreError> {
        let event = match self.follower.next().await? {
            Update::Event(event) if *event.conversation == self.follower.id => event,
            other => return Ok(vec![frame(other, self.redaction)]),
        };
        let event = self.redaction.event(event);
        let is_caught_up = self.follower.stored.is_empty();
        let turns = self.turns.as_mut();
        let turn = turns.and_then(|turns| turns.after(&event, is_caught_up));
        let mut frames = Vec::new();
        if event.sequence > self.after {
            let head = sse::Event::default().id(event.sequence.to_string());
            frames.push(data(head, &Frame::Update(&Update::Event(event))));
        }
        frames.extend(turn);
        Ok(frames)
    }
}

pub(super) async fn of_all(State(api): State<Api>) -> ApiResult {
    respond(
        &api,
        api.host
            .records()
            .subscribe(None)
            .without_text()
            .map(|update| frame(update, Redaction::default())),
    )
}

/// Streams `frames` in one of the places for streams, until the host stops.
fn respond(api: &Api, frames: impl Stream<Item = sse::Event> + Send + 'static) -> ApiResult {
    let place = api.streams.clone().try_acquire_owned();
    let place = place.map_err(|_| ApiError::overloaded("too many streams are open"))?;
    let host = api.host.clone();
    Ok(event_stream(frames.take_until(async move {
        host.stopping().await;
        drop(place);
    })))
}

pub(super) fn event_stream(frames: impl Stream<Item = sse::Event> + Send + 'static) -> Response {
    let stream = Sse::new(frames.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::new());
    // Without this header, nginx holds a stream back until its buffer is full.
    (
        [("x-accel-buffering", "no"), ("cache-control", "no-store")],
        stream,
    )
        .into_response()
}

/// Stored events have no name, so that a client which knows nothing else gets exactly them.
fn frame(update: Update, redaction: Redaction) -> sse::Event {
    let name = match update {
        Update::Event(event) => {
            return data(
                sse::Event::default(),
                &Update::Event(redaction.event(event)),
            );
        }
        Update::Text { .. } => "text",
        Update::Reasoning { .. } => "reasoning",
        Update::Discard { .. } => "discard",
        Update::Lagged { .. } => "lagged",
        _ => "other",
    };
    data(sse::Event::default().event(name), &update)
}

pub(super) fn data(frame: sse::Event, value: &impl Serialize) -> sse::Event {
    frame
        .json_data(value)
        .unwrap_or_else(|_| sse::Event::default().comment("an update could not be written"))
}

/// Gives each event of one conversation once and in order, from the store whenever the live updates
/// have a hole.
///
/// Pieces of text are not stored. They are given only for a reply that was heard from its start, so
/// those that a reader has always add up to a beginning of the reply.
pub(super) struct Follower {
    records: Records,
    id: String,
    live: Subscription,
    delegated: bool,
    /// The sequence of the last event that was given.
    last: u64,
    behind: bool,
    stored: VecDeque<Event>,
    /// The conversations whose reply has been heard from its start.
    writing: HashSet<Arc<str>>,
}

impl Follower {
    /// Follows from now on. `last` is the sequence of the last event that the reader has.
    pub(super) fn new(records: &Records, id: &str, last: u64, delegated: bool) -> Self {
        let live = records.subscribe(Some(id));
        let stored = VecDeque::new();
        let writing = HashSet::new();
        Self {
            records: records.clone(),
            id: id.into(),
            live,
            delegated,
            last,
            behind: false,
            stored,
            writing,
        }
    }

    /// Dropping the future loses nothing.
    pub(super) async fn next(&mut self) -> Result<Update, StoreError> {
        loop {
            if let Some(event) = self.next_stored().await? {
                return Ok(Update::Event(event));
            }
            tokio::select! {
                biased;
                update = self.live.recv() => if self.is_news(&update) {
                    return Ok(update);
                },
                () = tokio::time::sleep(POLL), if self.records.is_shared() => self.look_back(),
            }
        }
    }

    /// Has it read the store before it goes on live.
    pub(super) fn look_back(&mut self) {
        self.behind = true;
    }

    /// The next event, as long as it is catching up with the store.
    pub(super) async fn next_stored(&mut self) -> Result<Option<Event>, StoreError> {
        if self.stored.is_empty() && self.behind {
            let page = self.records.events(&self.id, self.last, CATCH_UP).await?;
            self.stored = page.items.into();
            self.behind = page.next.is_some();
        }
        Ok(self
            .stored
            .pop_front()
            .inspect(|event| self.last = event.sequence))
    }

    fn is_news(&mut self, update: &Update) -> bool {
        match update {
            Update::Event(event) if *event.conversation != self.id => {
                if self.delegated {
                    self.note(event, true);
                }
                self.delegated
            }
            Update::Event(event) => {
                let is_next = event.sequence.checked_sub(1) == Some(self.last);
                self.last += u64::from(is_next);
                self.behind = event.sequence > self.last;
                self.note(event, event.sequence == self.last);
                is_next
            }
            Update::Text { conversation, .. }
            | Update::Reasoning { conversation, .. }
            | Update::Discard { conversation } => self.writing.contains(conversation),
            Update::Lagged { .. } => {
                self.behind = true;
                self.writing.clear();
                self.delegated
            }
            _ => false,
        }
    }

    fn note(&mut self, event: &Event, is_latest: bool) {
        if is_latest && matches!(event.kind, EventKind::ModelRequestStarted { .. }) {
            self.writing.insert(event.conversation.clone());
        } else {
            self.writing.remove(&event.conversation);
        }
    }
}
