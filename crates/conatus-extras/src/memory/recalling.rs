//! The answer of `recall`: the notes and the past turns that best match a question.

use std::collections::{HashMap, HashSet};

use conatus_core::event::{Event, EventKind};
use conatus_core::model::Role;
use conatus_core::store::{Entry, Hit, StoreError, terms_sought};
use conatus_core::{Addition, Records, Timestamp};
use serde::Serialize;

use super::excerpt::excerpt;
use super::tools::Caller;
use super::{Note, Notes};

const MOST_NOTES: usize = 8;
const MOST_TURNS: usize = 5;
/// Hits that repeat a turn or a text are passed over, so many more are asked for than are shown.
const CANDIDATES: usize = 100;
/// How many events on each side of a hit are read for its turn's message and answer.
const AROUND: u64 = 12;

#[derive(Serialize)]
pub(super) struct Recalled {
    notes: Vec<RecalledNote>,
    turns: Vec<RecalledTurn>,
}

#[derive(Serialize)]
pub(super) struct RecalledNote {
    id: String,
    date: String,
    source: String,
    text: String,
}

#[derive(Serialize)]
struct RecalledTurn {
    conversation: String,
    date: String,
    text: String,
}

impl From<Note> for RecalledNote {
    fn from(note: Note) -> Self {
        let source = match (note.edited_by, note.conversation) {
            (Some(person), _) => format!("written by {person}"),
            (None, Some(id)) => format!("conversation {id}"),
            (None, None) => note.agent,
        };
        Self {
            id: note.id,
            date: date(note.edited_at.unwrap_or(note.created_at)),
            source,
            text: match note.untrusted {
                true => Addition::untrusted(note.text).to_string(),
                false => note.text,
            },
        }
    }
}

fn date(time: Timestamp) -> String {
    format!("{time:.0}")
}

pub(super) async fn recall(caller: &Caller, question: &str) -> Result<Recalled, StoreError> {
    let mut scopes = vec![Entry::scope_of(&caller.agent, None)];
    if let Some(audience) = &caller.audience {
        scopes.push(Entry::scope_of(&caller.agent, Some(audience)));
    }
    let notes = Notes::of(&caller.records);
    let notes = notes.best(question, &scopes, MOST_NOTES).await?;
    let hits = caller.records.rank_events(question, &scopes, CANDIDATES);
    Ok(Recalled {
        notes: notes.into_iter().map(Into::into).collect(),
        turns: turns(caller, hits.await?, &terms_sought(question)).await?,
    })
}

async fn turns(
    caller: &Caller,
    hits: Vec<Hit>,
    sought: &[String],
) -> Result<Vec<RecalledTurn>, StoreError> {
    let records = &caller.records;
    let open_turn = match &caller.conversation {
        Some(id) => records.conversation(id).await?,
        None => None,
    };
    let open_turn = open_turn.map(|summary| (summary.id, summary.turns));
    let mut allowed = HashMap::new();
    let mut seen_texts = HashSet::new();
    let mut shown_events = HashSet::new();
    let mut turns = Vec::new();
    for Hit { key: id, sequence } in hits {
        if turns.len() == MOST_TURNS {
            break;
        }
        if !allowed.contains_key(&id) {
            allowed.insert(id.clone(), caller.may_recall(&id).await?);
        }
        if !allowed[&id] || shown_events.contains(&(id.clone(), sequence)) {
            continue;
        }
        let Some(hit) = events(records, &id, sequence, sequence).await?.pop() else {
            continue;
        };
        // The open turn's message is the question itself. Its early results may have left the view.
        let is_open = open_turn == Some((id.clone(), hit.turn));
        if is_open && hit.kind.call_end().is_none() {
            continue;
        }
        // A queued message bears the number of the turn before its own, as a batch's events do.
        let is_before_open = open_turn == Some((id.clone(), hit.turn + 1));
        if is_before_open && matches!(hit.kind, EventKind::MessageQueued(_)) {
            continue;
        }
        let whole = records.searchable_text(&hit).await?;
        if !seen_texts.insert(whole.clone()) {
            continue;
        }
        let around = match is_open {
            true => Vec::new(),
            false => {
                events(
                    records,
                    &id,
                    sequence.saturating_sub(AROUND),
                    sequence + AROUND,
                )
                .await?
            }
        };
        let shown = with_context(&hit, &around);
        shown_events.extend(shown.iter().map(|event| (id.clone(), event.sequence)));
        let lines = shown.iter().filter_map(|event| {
            let text = match event.sequence == sequence {
                true => whole.clone(),
                false => event.searchable_text(None),
            };
            Some(format!("{}: {}", speaker(event), excerpt(&text?, sought)))
        });
        turns.push(RecalledTurn {
            conversation: id,
            date: date(hit.at),
            // An answer may repeat what a payload said, so none of it is trusted.
            text: Addition::untrusted(Vec::from_iter(lines).join("\n")).to_string(),
        });
    }
    Ok(turns)
}

/// The events from `first` to `last`. Those that cannot be read are left out.
async fn events(
    records: &Records,
    id: &str,
    first: u64,
    last: u64,
) -> Result<Vec<Event>, StoreError> {
    let after = first.saturating_sub(1);
    match records.events(id, after, (last - after) as usize).await {
        Ok(page) => Ok(Vec::from_iter(
            page.items
                .into_iter()
                .filter(|event| event.sequence <= last),
        )),
        Err(error) if error.is_of_one_record() => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

/// A hit, after the message that led to it and before the answer that came of it.
fn with_context<'a>(hit: &'a Event, around: &'a [Event]) -> Vec<&'a Event> {
    let same_turn = || around.iter().filter(|event| event.turn == hit.turn);
    let message = same_turn().rfind(|event| event.sequence <= hit.sequence && is_message(event));
    let answer = same_turn().find(|event| event.sequence >= hit.sequence && is_answer(event));
    let mut shown = Vec::from_iter([message, Some(hit), answer].into_iter().flatten());
    shown.dedup_by_key(|event| event.sequence);
    shown
}

fn is_message(event: &Event) -> bool {
    match &event.kind {
        EventKind::TurnStarted { .. } => true,
        EventKind::MessageAdded { message } => message.role() == Role::User,
        _ => false,
    }
}

fn is_answer(event: &Event) -> bool {
    match &event.kind {
        EventKind::ModelResponseReceived { message, .. } | EventKind::MessageAdded { message } => {
            message.role() == Role::Assistant && message.tool_calls().next().is_none()
        }
        _ => false,
    }
}

fn speaker(event: &Event) -> &str {
    match &event.kind {
        EventKind::TurnStarted { input, .. } | EventKind::MessageQueued(input) => {
            input.data().map_or("user", |_| "event")
        }
        EventKind::MessageAdded { message } if message.role() == Role::User => "user",
        EventKind::MessageAdded { message } if message.role() == Role::Tool => "tool",
        EventKind::TurnEnded { .. } => "error",
        other => other.call_end().map_or("you", |end| &end.result.name),
    }
}
