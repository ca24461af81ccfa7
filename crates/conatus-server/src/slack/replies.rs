//! Answers: each turn that began in a thread ends with a post there.

use conatus_core::{Result, StopReason, Summary, Timestamp, Turn, TypedTable};

use super::events::QUIET;
use super::threads::Place;
use super::{App, text};

/// When each piece of an answer was posted, by its mark.
pub(super) const POSTED: TypedTable<Timestamp> = TypedTable::new("slack_posted");

/// What is to be said for a turn that has ended, and where.
pub(super) struct Reply {
    place: Place,
    /// Each with its mark.
    pub(super) pieces: Vec<(String, String)>,
}

impl Reply {
    pub(super) fn to(turn: &Turn, summary: &Summary) -> Option<Self> {
        let Summary { id, created_at, .. } = summary;
        // What is older than its conversation was imported, and has had its answer elsewhere.
        if turn.started_at < *created_at {
            return None;
        }
        let trigger = turn.trigger()?;
        if trigger.metadata.contains_key(QUIET) {
            return None;
        }
        let place = Place::of(trigger)?;
        let pieces = text::pieces(
            &words(turn)?,
            &format!("The rest is on the dashboard, in {id}."),
        );
        // Retention frees a conversation's id, so the mark also has the time at which it was made.
        let mark = |index: usize| format!("{id}/{created_at}/{}/{index}", turn.sequence);
        let pieces = (0..).map(mark).zip(pieces).collect();
        Some(Self { place, pieces })
    }
}

/// A failure's cause is for the operator, and not for a whole channel.
fn words(turn: &Turn) -> Option<String> {
    let why = match turn.stop_reason? {
        StopReason::FinalAnswer => return turn.answer(),
        StopReason::Cancelled => "this was cancelled",
        StopReason::Budget => "my token budget is used up",
        StopReason::MaxRounds | StopReason::ToolCallLimit => {
            "this took more steps than I am allowed"
        }
        StopReason::Failed | StopReason::AwaitingApproval => "something went wrong",
    };
    let conversation = &turn.conversation;
    let words =
        format!("I could not finish: {why}. The dashboard has the details, in {conversation}.");
    Some(match turn.report() {
        Some(report) => format!("{words}\n\n{report}"),
        None => words,
    })
}

impl App {
    pub(super) async fn post_reply(&self, turn: &Turn) -> Result {
        if !Place::may_hold(&turn.conversation) {
            return Ok(());
        }
        let records = self.host.records();
        let summary = records.conversation(&turn.conversation).await?;
        let Some(Reply { place, pieces }) = summary.and_then(|summary| Reply::to(turn, &summary))
        else {
            return Ok(());
        };
        for (mark, piece) in &pieces {
            if records.get(POSTED, mark).await?.is_none() {
                self.post_once(&place, mark, place.message(piece), |tx, _| {
                    Ok(tx.put(POSTED, mark, &records.clock().now())?)
                })
                .await?;
            }
        }
        Ok(())
    }
}
