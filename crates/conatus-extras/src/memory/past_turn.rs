//! The events that `recall` shows of a past turn: its message, the part that matched and its answer.

use conatus_core::Records;
use conatus_core::event::{Event, EventKind};
use conatus_core::model::Role;
use conatus_core::store::StoreError;

/// How many events each read takes, going outward from a hit. Most turns need only the first.
const READS: [u64; 4] = [12, 48, 192, 768];

/// A hit, after the message that led to it and before the answer that came of it.
pub(super) async fn around(records: &Records, hit: Event) -> Result<Vec<Event>, StoreError> {
    // It bears the number of the turn before its own, whose message and answer are not its.
    if matches!(hit.kind, EventKind::MessageQueued(_)) {
        return Ok(vec![hit]);
    }
    let is_other = |event: &Event| event.turn != hit.turn;
    let mut message = None;
    if !is_message(&hit) {
        message = earlier(records, &hit, |it| is_other(it) || is_message(it)).await?;
    }
    let mut answer = None;
    if !is_answer(&hit) {
        answer = later(records, &hit, |it| is_other(it) || is_answer(it)).await?;
    }
    let [message, answer] = [message, answer].map(|event| event.filter(|it| !is_other(it)));
    Ok(Vec::from_iter(
        [message, Some(hit), answer].into_iter().flatten(),
    ))
}

/// The start of the turn that took a queued message, if that repeats it. Any other event is itself.
pub(super) async fn as_taken(records: &Records, hit: Event) -> Result<Event, StoreError> {
    let EventKind::MessageQueued(queued) = &hit.kind else {
        return Ok(hit);
    };
    let data = queued.data();
    let sought = data.map_or_else(|| queued.message.text(), Into::into);
    let takes_it = |event: &Event| match &event.kind {
        EventKind::TurnStarted { input, queued, .. } => {
            *queued && input.message.text().contains(&sought)
        }
        _ => false,
    };
    Ok(later(records, &hit, takes_it).await?.unwrap_or(hit))
}

async fn earlier(
    records: &Records,
    from: &Event,
    is_sought: impl Fn(&Event) -> bool,
) -> Result<Option<Event>, StoreError> {
    let mut last = from.sequence.saturating_sub(1);
    for count in READS {
        let after = last.saturating_sub(count);
        let read = events(records, &from.conversation, after, last).await?;
        let found = read.into_iter().rfind(&is_sought);
        if found.is_some() || after == 0 {
            return Ok(found);
        }
        last = after;
    }
    Ok(None)
}

async fn later(
    records: &Records,
    from: &Event,
    is_sought: impl Fn(&Event) -> bool,
) -> Result<Option<Event>, StoreError> {
    let mut after = from.sequence;
    for count in READS {
        let read = events(records, &from.conversation, after, after + count).await?;
        let Some(last) = read.last() else {
            break;
        };
        after = last.sequence;
        if let Some(found) = read.into_iter().find(&is_sought) {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

/// The events that follow `after`, up to `last`. Those that cannot be read are left out.
pub(super) async fn events(
    records: &Records,
    id: &str,
    after: u64,
    last: u64,
) -> Result<Vec<Event>, StoreError> {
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
