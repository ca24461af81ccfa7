//! Following a conversation from turn to turn.

use super::{Backlog, Turn};
use crate::event::{Event, EventKind};

/// Folds the events of one conversation into its turns, and keeps only the latest.
///
/// It knows the messages that are queued, so a turn that takes a batch has each of its inputs.
#[derive(Default)]
pub struct Transcript {
    backlog: Backlog,
    latest: Option<Turn>,
}

impl Transcript {
    /// Takes the next event, and gives the turn that it belongs to, if it belongs to one.
    pub fn apply(&mut self, event: &Event) -> Option<&Turn> {
        if let EventKind::MessageQueued(input) = &event.kind {
            self.backlog.push(event.sequence, input.clone());
        }
        if event.turn == 0 {
            return None;
        }
        let turn = match self.latest.take() {
            Some(turn) if turn.number == event.turn => turn,
            _ => Turn::at(event),
        };
        let turn = self.latest.insert(turn);
        turn.apply(event);
        if let EventKind::TurnStarted {
            queued: true,
            takes,
            ..
        } = &event.kind
            && let Some(taken) = self.backlog.take(takes)
        {
            turn.dequeued = taken.iter().map(|queued| queued.sequence).collect();
            if taken.len() > 1 {
                turn.inputs = taken.into_iter().map(|queued| queued.input).collect();
            }
        }
        Some(turn)
    }

    /// The turn that is open, or else the last one that ended.
    pub fn latest(&self) -> Option<&Turn> {
        self.latest.as_ref()
    }

    pub(crate) fn into_latest(self) -> Option<Turn> {
        self.latest
    }
}

impl std::fmt::Debug for Transcript {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Transcript")
            .field("latest", &self.latest)
            .finish_non_exhaustive()
    }
}
