//! What the checks of a store put into it.

use crate::Timestamp;
use crate::event::{Event, EventKind};
use crate::model::Message;
use crate::store::{Store, Table};

pub(super) const NOTES: Table = Table("notes");

pub(super) fn saying(conversation: &str, sequence: u64, text: &str) -> Event {
    let message = Message::user(text);
    let kind = EventKind::MessageAdded { message };
    Event::new(conversation, sequence, Timestamp::UNIX_EPOCH, kind)
}

pub(super) fn event(conversation: &str, sequence: u64) -> Event {
    saying(conversation, sequence, "hello")
}

pub(super) async fn sequences(store: &impl Store, conversation: &str) -> Vec<u64> {
    let events = store.events(conversation, 0, usize::MAX).await.unwrap();
    events.iter().map(|event| event.sequence).collect()
}
