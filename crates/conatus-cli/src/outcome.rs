//! How a turn that another process runs has come out, read from the records.

use conatus::{Approval, ConversationState, Records, TurnResult};

use crate::data::pending_approvals;
use crate::failure::{Failure, Result};

/// The approvals for which the conversation `id` waits, those of its specialists included.
pub(crate) async fn awaited(records: &Records, id: &str) -> Result<Vec<Approval>> {
    let mut approvals = pending_approvals(records).await?;
    approvals.retain(|approval| approval.waiting.key() == Some(id));
    Ok(approvals)
}

/// The result of a turn that another process runs, once it has ended or waits for a person.
///
/// It is for a turn that goes on after a decision, and fails if that waits for its model, which may
/// take a day.
pub(crate) async fn outcome(records: &Records, id: &str, turn: u32) -> Result<Option<TurnResult>> {
    let summary = records
        .conversation(id)
        .await?
        .ok_or_else(|| Failure::failed("the conversation is gone"))?;
    let state = if summary.turns == turn {
        summary.state
    } else {
        ConversationState::Idle
    };
    let is_for_person = state == ConversationState::AwaitingApproval;
    let approvals = if is_for_person {
        awaited(records, id).await?
    } else {
        Vec::new()
    };
    if state == ConversationState::Running || is_for_person && approvals.is_empty() {
        return Ok(None);
    }
    let Some(turn) = records.turn(id, turn).await? else {
        return Err(Failure::failed("the turn is gone"));
    };
    let mut result = turn.result();
    if turn.ended_at.is_none() {
        if state == ConversationState::Waiting {
            let error = turn.model_wait.and_then(|wait| wait.error);
            return Err(waits_for_model(id, error.as_deref()));
        }
        // These include its specialists'.
        result.approvals = approvals;
    }
    Ok(Some(result))
}

fn waits_for_model(id: &str, error: Option<&str>) -> Failure {
    let cause = error.map(|error| format!(" ({error})")).unwrap_or_default();
    Failure::failed(format!(
        "the decision is recorded, and the turn now waits for its model{cause}. `conatus run` goes on with it once the \
         model answers, and `conatus log {id} --follow` shows that"
    ))
}
