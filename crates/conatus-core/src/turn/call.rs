//! One call of a reply: where it stands, and what today's rules do with it.

use jiff::Timestamp;
use serde_json::Value;

use super::TurnEnd;
use super::results::call_end;
use super::rules::Rules;
use crate::Approval;
use crate::event::{Brake, CallEnd, EventKind};
use crate::gate::{self, Action, CallRecord};
use crate::model::{Message, ToolCall, Usage};
use crate::tool::{ErrorCode, Prepared, ToolError};
use crate::wait::{Delegation, NewWait, Wait};

pub(super) struct CallState {
    pub(super) id: String,
    pub(super) name: String,
    /// The latest one, answered or not.
    pub(super) wait: Option<Wait>,
    /// Its start, if it has had one since then.
    pub(super) mark: Option<Mark>,
    /// Whether it is unsafe to repeat and has started at some time.
    pub(super) may_have_happened: bool,
    pub(super) result: Option<Message>,
}

/// The record that a call has started.
pub(crate) struct Mark {
    /// Names the execution that made it, if the call is unsafe to repeat.
    pub(crate) nonce: Option<String>,
}

/// What becomes of a call that has no result.
pub(crate) enum CallPlan {
    /// It ends, with this event, and does not run.
    Refuse(EventKind),
    Run(ReadyCall),
    /// It begins to wait.
    Open {
        call_id: String,
        wait: NewWait,
    },
    /// It waits, and the answer may have come.
    Await(WaitingCall),
    /// Its approval was withdrawn, by a cancellation that did not get as far as ending the turn.
    Cancel,
}

pub(crate) struct ReadyCall {
    pub(crate) call_id: String,
    pub(crate) name: String,
    pub(crate) prepared: Prepared,
    pub(crate) key: CallKey,
}

pub(crate) struct WaitingCall {
    pub(crate) call_id: String,
    pub(crate) name: String,
    pub(crate) wait: Wait,
}

/// With the conversation's id, this is the same for every repetition of a call and for no other.
#[derive(Clone, Copy)]
pub(crate) struct CallKey {
    /// The sequence and time of the reply that made the call.
    pub(crate) sequence: u64,
    pub(crate) at: Timestamp,
    /// The call's place in that reply.
    pub(crate) index: usize,
}

impl CallState {
    pub(super) fn new(call: &ToolCall) -> Self {
        Self {
            id: call.id.clone(),
            name: call.name.clone(),
            wait: None,
            mark: None,
            may_have_happened: false,
            result: None,
        }
    }

    pub(super) fn open_wait(&self) -> Option<&Wait> {
        self.wait.as_ref().filter(|wait| wait.is_open())
    }

    pub(super) fn approval_mut(&mut self) -> Option<&mut Approval> {
        match &mut self.wait {
            Some(Wait::Approval(approval)) => Some(approval),
            _ => None,
        }
    }

    pub(super) fn await_approval(&mut self, approval: &Approval) {
        self.may_have_happened |= approval.outcome_unknown;
        self.wait = Some(Wait::Approval(Box::new(approval.clone())));
        self.mark = None;
    }

    pub(super) fn await_specialist(&mut self, agent: &str, conversation: &str, arguments: &Value) {
        self.wait = Some(Wait::Specialist(Delegation {
            agent: agent.into(),
            conversation: conversation.into(),
            request: request(arguments),
        }));
    }

    /// `runs` is how often in a row this very call has run.
    pub(super) fn plan(
        &self,
        arguments: &Value,
        runs: u32,
        rules: &Rules<'_>,
        key: CallKey,
    ) -> CallPlan {
        let record = CallRecord {
            wait: self.wait.as_ref(),
            started: self.mark.is_some(),
            may_have_happened: self.may_have_happened,
        };
        let end = |error: ToolError| {
            let result = Err(record.with_doubt(error));
            call_end(&self.id, &self.name, result, rules.limits.result_chars)
        };
        let refuse = |error: ToolError| CallPlan::Refuse(end(error).into_event());
        let action = gate::decide(record, || rules.catalog.prepare(&self.name, arguments));
        match action {
            Action::Withdrawn => CallPlan::Cancel,
            Action::Declined(error) | Action::Refused(error) => refuse(error),
            Action::Await(wait) => CallPlan::Await(WaitingCall {
                call_id: self.id.clone(),
                name: self.name.clone(),
                wait: wait.clone(),
            }),
            Action::Run(call) | Action::Open(NewWait::Approval { call, .. })
                if runs >= rules.limits.repeats
                    && !self.may_have_happened
                    && !call.effect().is_safe_to_repeat() =>
            {
                let mut end = end(call.refuse(ToolError::denied(format!(
                    "this call has run {runs} times in a row with the same arguments, and is not \
                     run again: try something else, or say what you found"
                ))));
                end.brakes = [Brake::RepeatedCall].into();
                CallPlan::Refuse(end.into_event())
            }
            Action::Open(NewWait::Specialist { call, .. }) if !rules.may_delegate => {
                let why = "delegation has reached its greatest depth: answer it yourself";
                refuse(call.refuse(ToolError::denied(why)))
            }
            Action::Open(NewWait::Specialist { call, .. })
                if request(arguments).trim().is_empty() =>
            {
                refuse(call.refuse(ToolError::invalid("`request` is empty")))
            }
            Action::Open(wait) => CallPlan::Open {
                call_id: self.id.clone(),
                wait,
            },
            Action::Run(prepared) => CallPlan::Run(ReadyCall {
                call_id: self.id.clone(),
                name: self.name.clone(),
                prepared,
                key,
            }),
        }
    }

    /// Its result when the turn ends first. `delegated` is what its specialist has taken, if it has
    /// one.
    pub(super) fn interrupted(&self, ending: &TurnEnd, delegated: Usage) -> CallEnd {
        let has_specialist = self.wait.as_ref().and_then(Wait::delegation).is_some();
        let is_uncertain = self.may_have_happened || has_specialist;
        let when = if is_uncertain || self.mark.is_some() {
            "before it gave a result"
        } else {
            "before it ran"
        };
        let why = ending.error.as_deref().unwrap_or("the turn was cancelled");
        let mut error = ToolError::new(
            ErrorCode::Cancelled,
            format!("the call was interrupted {when}: {why}"),
        );
        if is_uncertain {
            error = error.uncertain();
        }
        CallEnd {
            usage: has_specialist.then_some(delegated),
            ..call_end(&self.id, &self.name, Err(error), usize::MAX)
        }
    }
}

/// What a specialist is asked.
fn request(arguments: &Value) -> String {
    match &arguments["request"] {
        Value::String(request) => request.clone(),
        other => other.to_string(),
    }
}
