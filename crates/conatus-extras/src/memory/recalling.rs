//! The answer of `recall`: the notes and the past turns that best match a question.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;

use conatus_core::event::{Event, EventKind};
use conatus_core::model::Role;
use conatus_core::store::{Entry, Hit, StoreError, terms_sought};
use conatus_core::{Addition, Timestamp};
use serde::Serialize;

use super::excerpt::excerpt;
use super::tools::Caller;
use super::{Note, Notes, past_turn};

const MOST_NOTES: usize = 8;
const MOST_TURNS: usize = 5;
/// Hits that repeat a turn or a text are passed over, so many more are asked for than are shown.
const CANDIDATES: usize = 100;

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
    let mut shown_spans: Vec<(String, RangeInclusive<u64>)> = Vec::new();
    let mut turns = Vec::new();
    for Hit { key: id, sequence } in hits {
        if turns.len() == MOST_TURNS {
            break;
        }
        if !allowed.contains_key(&id) {
            allowed.insert(id.clone(), caller.may_recall(&id).await?);
        }
        let is_shown = |sequence: u64| {
            let mut spans = shown_spans.iter();
            spans.any(|(other, span)| *other == id && span.contains(&sequence))
        };
        if !allowed[&id] || is_shown(sequence) {
            continue;
        }
        let found = past_turn::events(records, &id, sequence.saturating_sub(1), sequence);
        let Some(hit) = found.await?.pop() else {
            continue;
        };
        // A queued message bears the number of the turn before its own, as a batch's events do.
        let is_before_open = open_turn == Some((id.clone(), hit.turn + 1));
        if is_before_open && matches!(hit.kind, EventKind::MessageQueued(_)) {
            continue;
        }
        let whole = records.searchable_text(&hit).await?;
        if seen_texts.contains(&whole) {
            continue;
        }
        let hit = past_turn::as_taken(records, hit).await?;
        // The open turn's message is the question itself. Its early results may have left the view.
        let is_open = open_turn == Some((id.clone(), hit.turn));
        if is_open && hit.kind.call_end().is_none() || is_shown(hit.sequence) {
            continue;
        }
        seen_texts.insert(whole.clone());
        let (at, place) = (hit.at, hit.sequence);
        let shown = match is_open {
            true => vec![hit],
            false => past_turn::around(records, hit).await?,
        };
        if let (Some(first), Some(last)) = (shown.first(), shown.last()) {
            // Another hit in a turn that has no answer has the same message before it.
            if is_shown(first.sequence) {
                continue;
            }
            shown_spans.push((id.clone(), first.sequence..=last.sequence));
        }
        let lines = shown.iter().filter_map(|event| {
            let text = match event.sequence == place {
                true => whole.clone(),
                false => event.searchable_text(None),
            };
            Some(format!("{}: {}", speaker(event), excerpt(&text?, sought)))
        });
        turns.push(RecalledTurn {
            conversation: id,
            date: date(at),
            // An answer may repeat what a payload said, so none of it is trusted.
            text: Addition::untrusted(Vec::from_iter(lines).join("\n")).to_string(),
        });
    }
    Ok(turns)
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
