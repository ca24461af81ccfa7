//! Answers: each turn that began in a thread ends with a post there. A cursor in the store says how
//! far that has come.

use std::sync::Arc;

use conatus_core::event::{Event, EventKind, Trigger};
use conatus_core::store::{Batch, Table, encode};
use conatus_core::{Result, StopReason, Summary, Timestamp};
use serde::{Deserialize, Serialize};

use super::events::QUIET;
use super::outbox::Job;
use super::threads::Place;
use super::{App, text};

/// A [`Cursor`] for each conversation that has had an answer posted.
const CURSORS: Table = Table("slack_cursors");

#[derive(Serialize, Deserialize)]
struct Cursor {
    /// When the conversation was made. One that retention has removed can begin again under the
    /// same id.
    created_at: Timestamp,
    /// The end of the last turn that has been dealt with.
    after: u64,
    /// How many pieces of the next answer have been posted.
    pieces: usize,
}

/// A turn, as far as it has been read.
#[derive(Default)]
struct Turn {
    trigger: Option<Arc<Trigger>>,
    answer: String,
    /// Whether its last reply is a report, for which the model was asked at a limit.
    reports: bool,
}

impl Turn {
    /// Takes an event, and gives the turn once it has ended.
    fn read(&mut self, event: Event) -> Option<(Self, StopReason)> {
        match event.kind {
            EventKind::TurnStarted { input, .. } => self.trigger = input.trigger,
            EventKind::ModelResponseReceived { message, .. } => {
                self.answer = message.text().to_string()
            }
            EventKind::ReportRequested { .. } => {
                self.answer.clear();
                self.reports = true;
            }
            EventKind::TurnEnded { stop_reason, .. } => {
                return Some((std::mem::take(self), stop_reason));
            }
            _ => {}
        }
        None
    }

    /// What is to be said, and where. A failure's cause is for the operator, and not for a whole
    /// channel.
    fn words(self, reason: StopReason, conversation: &str) -> Option<(Place, String)> {
        let place = Place::of(
            self.trigger
                .as_deref()
                .filter(|trigger| !trigger.metadata.contains_key(QUIET))?,
        )?;
        let why = match reason {
            StopReason::FinalAnswer => return Some((place, self.answer)),
            StopReason::Cancelled => "this was cancelled",
            StopReason::Budget => "my token budget is used up",
            StopReason::MaxRounds | StopReason::ToolCallLimit => {
                "this took more steps than I am allowed"
            }
            StopReason::Failed | StopReason::AwaitingApproval => "something went wrong",
        };
        let mut words =
            format!("I could not finish: {why}. The dashboard has the details, in {conversation}.");
        if self.reports && !self.answer.trim().is_empty() {
            words.extend(["\n\n", &self.answer]);
        }
        Some((place, words))
    }
}

impl App {
    /// Looks for answers that were never posted, and removes the rows that are no longer needed.
    pub(super) async fn review_threads(self: &Arc<Self>) -> Result {
        // The host has its assistants before any service starts.
        let assistants: Vec<_> = self
            .host
            .agents()
            .iter()
            .filter_map(|agent| self.host.assistant(&agent.name))
            .collect();
        let review = |place: &Place| {
            for assistant in assistants.iter() {
                self.request(Job::Answers(assistant.conversation_id(&place.key())));
            }
        };
        self.each_thread(review).await?;
        self.retain(CURSORS, |id, _| async move {
            Ok(self.host.records().conversation(&id).await?.is_some())
        })
        .await
    }

    pub(super) async fn post_answers(&self, conversation: &str) -> Result {
        let Some(summary) = self.host.records().conversation(conversation).await? else {
            return Ok(());
        };
        let mut cursor = self.cursor(&summary).await?;
        let mut turn = Turn::default();
        let mut read = cursor.after;
        while let Some(events) = self.more_events(conversation, &mut read).await? {
            // What is older than its conversation was imported, and has had its answer elsewhere.
            for event in events
                .into_iter()
                .filter(|event| event.at >= summary.created_at)
            {
                let end = event.sequence;
                if let Some((place, words)) = turn
                    .read(event)
                    .and_then(|(turn, reason)| turn.words(reason, conversation))
                {
                    self.post_answer(conversation, &mut cursor, end, &place, &words)
                        .await?;
                }
            }
        }
        Ok(())
    }

    async fn post_answer(
        &self,
        id: &str,
        cursor: &mut Cursor,
        end: u64,
        place: &Place,
        words: &str,
    ) -> Result {
        let pieces = text::pieces(words, &format!("The rest is on the dashboard, in {id}."));
        for (index, piece) in pieces.iter().enumerate().skip(cursor.pieces) {
            let mark = format!("{id}/{}/{end}/{index}", cursor.created_at);
            let mut done = Batch::default();
            self.post_once(place, &mark, place.message(piece), &mut done)
                .await?;
            if index + 1 == pieces.len() {
                cursor.after = end;
                cursor.pieces = 0;
            } else {
                cursor.pieces = index + 1;
            }
            done.put(CURSORS, id, encode(cursor)?);
            self.commit(done).await?;
        }
        Ok(())
    }

    /// The thread in which a conversation's open turn began, if it began in one.
    pub(super) async fn open_turn_place(&self, conversation: &str) -> Result<Option<Place>> {
        let Some(summary) = self.host.records().conversation(conversation).await? else {
            return Ok(None);
        };
        let mut read = self.cursor(&summary).await?.after;
        let mut turn = Turn::default();
        while let Some(events) = self.more_events(conversation, &mut read).await? {
            for event in events {
                turn.read(event);
            }
        }
        Ok(turn.trigger.as_deref().and_then(Place::of))
    }

    /// The next page of events after `read`, which it moves on.
    pub(super) async fn more_events(
        &self,
        conversation: &str,
        read: &mut u64,
    ) -> Result<Option<Vec<Event>>> {
        let events = self
            .host
            .records()
            .events(conversation, *read, 256)
            .await?
            .items;
        Ok(events
            .last()
            .map(|last| *read = last.sequence)
            .map(|()| events))
    }

    async fn cursor(&self, Summary { id, created_at, .. }: &Summary) -> Result<Cursor> {
        let stored = self
            .row::<Cursor>(CURSORS, id)
            .await?
            .filter(|cursor| cursor.created_at == *created_at);
        Ok(stored.unwrap_or(Cursor {
            created_at: *created_at,
            after: 0,
            pieces: 0,
        }))
    }
}
