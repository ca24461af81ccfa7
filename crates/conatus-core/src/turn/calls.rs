//! The calls of one reply: where each stands, and what today's rules do with it.

use std::collections::HashSet;

use jiff::Timestamp;
use serde_json::Value;

use super::{Repeats, Rules, Step, TurnEnd, View};
use crate::event::{Brake, CallEnd, Event, EventKind, StopReason};
use crate::gate::{self, Action, CallRecord};
use crate::model::{Message, Part, Role, ToolCall, ToolResult, Usage};
use crate::tool::{Effect, ErrorCode, Prepared, ToolError};
use crate::{Approval, Decision, Verdict};

/// Begins the note after a result that is too long.
const CUT: &str = "\n[The result is cut off here: ";

pub(super) struct Calls {
    /// The reply, which has the arguments. Its calls are in step with `calls`.
    message: Message,
    calls: Vec<Call>,
    /// The sequence and time of the reply, which name its calls for good.
    reply: (u64, Timestamp),
    /// Whether any call has started or asked for approval.
    begun: bool,
}

struct Call {
    id: String,
    name: String,
    /// The latest one.
    approval: Option<Box<Approval>>,
    /// Whether it has started since then, and with which nonce.
    mark: Option<Option<String>>,
    /// Whether it is unsafe to repeat and has started at some time.
    doubtful: bool,
    /// The specialist's name and conversation.
    delegation: Option<(String, String)>,
    result: Option<Message>,
}

/// What becomes of a call that has no result.
pub(crate) enum Plan {
    /// It ends, with this event, and does not run.
    Refuse(EventKind),
    /// A person is asked.
    Raise(Request),
    Run(Ready),
    Delegate(Delegation),
    /// A person has been asked.
    Wait,
    /// Its approval was withdrawn, by a cancellation that did not get as far as ending the turn.
    Cancel,
}

pub(crate) struct Request {
    pub(crate) call_id: String,
    pub(crate) prepared: Prepared,
    pub(crate) outcome_unknown: bool,
}

pub(crate) struct Ready {
    pub(crate) call_id: String,
    pub(crate) name: String,
    pub(crate) prepared: Prepared,
    /// With the conversation's id, the same for every repetition of this call and for no other.
    pub(crate) key: (u64, Timestamp, usize),
}

pub(crate) struct Delegation {
    pub(crate) call_id: String,
    pub(crate) name: String,
    pub(crate) agent: String,
    pub(crate) request: String,
    /// The specialist's conversation, once it has one.
    pub(crate) conversation: Option<String>,
}

impl Calls {
    pub(super) fn of(reply: &Message, event: &Event) -> Result<Self, String> {
        let mut ids = HashSet::new();
        if reply.tool_calls().nth(1).is_some()
            && !reply.tool_calls().all(|call| ids.insert(&call.id))
        {
            return Err("has two calls with one id".into());
        }
        let fresh = |call: &ToolCall| Call {
            id: call.id.clone(),
            name: call.name.clone(),
            approval: None,
            mark: None,
            doubtful: false,
            delegation: None,
            result: None,
        };
        let mut calls = Vec::with_capacity(reply.parts().len());
        calls.extend(reply.tool_calls().map(fresh));
        Ok(Self {
            message: reply.clone(),
            calls,
            reply: (event.sequence, event.at),
            begun: false,
        })
    }

    pub(super) fn fold(&mut self, kind: &EventKind, repeats: &mut Repeats) -> Result<(), String> {
        self.begun |= kind.call_end().is_none();
        match kind {
            EventKind::ToolCallStarted { call_id, nonce, .. } => {
                let call = self.open_mut(call_id)?;
                call.doubtful |= nonce.is_some();
                call.mark = Some(nonce.clone());
            }
            EventKind::DelegationStarted {
                call_id,
                agent,
                delegated_to,
            } => {
                self.open_mut(call_id)?.delegation = Some((agent.clone(), delegated_to.clone()));
            }
            EventKind::ApprovalRequested { approval, .. } if approval.decision.is_some() => {
                return Err("asks for an approval that is decided already".into());
            }
            EventKind::ApprovalRequested {
                call_id, approval, ..
            } => {
                let call = self.open_mut(call_id)?;
                call.doubtful |= approval.outcome_unknown;
                call.approval = Some(approval.clone());
                call.mark = None;
            }
            EventKind::ApprovalRefused { approval_id, by } => {
                let approval = self.undecided_mut(approval_id)?;
                approval.refusals.push(crate::Refusal {
                    by: by.clone(),
                    at: approval.requested_at,
                });
            }
            EventKind::ApprovalDecided {
                approval_id,
                decision,
            } => {
                self.undecided_mut(approval_id)?.decision = Some(decision.clone());
            }
            other => {
                let unanswered = || format!("comes while {} has no result", self.first_open());
                let result = &other.call_end().ok_or_else(unanswered)?.result;
                let message = Message::new(Role::Tool, vec![Part::ToolResult(result.clone())]);
                let call = self.open_mut(&result.call_id)?;
                call.result = Some(message);
                if call.doubtful
                    && let Some(made) = self
                        .message
                        .tool_calls()
                        .find(|made| made.id == result.call_id)
                {
                    repeats.count(made);
                }
            }
        }
        Ok(())
    }

    /// Once every call has its result, adds them to `view` in the order of the calls and says
    /// so.
    pub(super) fn finish_into(&self, view: &mut View) -> bool {
        let finished = self.open().next().is_none();
        if finished {
            for result in self.calls.iter().filter_map(|call| call.result.as_ref()) {
                view.push(result);
            }
        }
        finished
    }

    pub(super) fn next(&self, rules: &Rules<'_>, repeats: &Repeats) -> Step {
        if let Some(ending) = self.over_limit(rules) {
            return Step::End(ending);
        }
        let tool = |call: &Call| rules.catalog.get(&call.name);
        let plan = |(index, call): (usize, &Call)| self.plan_at(index, call, rules, repeats);
        let only_reads = |call: &Call| {
            tool(call).is_none_or(|tool| {
                tool.effect_level() == Effect::Pure && tool.approval_rule().is_none()
            })
        };
        let mut open = self.open();
        if !self.begun && self.calls.iter().all(only_reads) {
            return Step::Calls(open.map(plan).collect());
        }
        let mut plans: Vec<_> = open.next().map(plan).into_iter().collect();
        if let [Plan::Raise(_)] = plans[..] {
            let will_ask = |(_, call): &(usize, &Call)| {
                call.approval.is_none()
                    && tool(call).is_some_and(|tool| tool.approval_rule().is_some())
            };
            plans.extend(open.filter(will_ask).map(plan));
        }
        Step::Calls(plans)
    }

    pub(super) fn over_limit(&self, rules: &Rules<'_>) -> Option<TurnEnd> {
        let count = self.calls.len();
        let limit = rules.limits.calls_per_round;
        let error =
            || format!("the model made {count} calls in one reply, and the limit is {limit}");
        (!self.begun && count > limit).then(|| TurnEnd::new(StopReason::ToolCallLimit, error()))
    }

    /// The plan for one call alone.
    pub(super) fn plan(&self, call_id: &str, rules: &Rules<'_>, repeats: &Repeats) -> Option<Plan> {
        let (index, call) = self.open().find(|(_, call)| call.id == call_id)?;
        Some(self.plan_at(index, call, rules, repeats))
    }

    fn plan_at(&self, index: usize, call: &Call, rules: &Rules<'_>, repeats: &Repeats) -> Plan {
        let made = self.message.tool_calls().nth(index);
        let arguments = made.map_or(&Value::Null, |made| &made.arguments);
        let runs = made.map_or(0, |made| repeats.runs_of(made));
        call.plan(arguments, runs, rules, (self.reply.0, self.reply.1, index))
    }

    /// The events that leave no approval undecided and no call without a result.
    pub(super) fn closing(&self, ending: &TurnEnd, delegated: Usage) -> Vec<EventKind> {
        let withdrawn = self.undecided().map(|approval| EventKind::ApprovalDecided {
            approval_id: approval.id.clone(),
            decision: Decision {
                verdict: Verdict::Withdrawn,
                by: None,
                reason: None,
            },
        });
        let why = ending.error.as_deref().unwrap_or("the turn was cancelled");
        let interrupted = self.open().map(|(_, call)| {
            let began = call.mark.is_some() || call.doubtful || call.delegation.is_some();
            let when = if began {
                "before it gave a result"
            } else {
                "before it ran"
            };
            let error = ToolError::new(
                ErrorCode::Cancelled,
                format!("the call was interrupted {when}: {why}"),
            );
            let error = if call.doubtful || call.delegation.is_some() {
                error.uncertain()
            } else {
                error
            };
            let usage = call.delegation.as_ref().map(|_| delegated);
            CallEnd {
                usage,
                ..call_end(&call.id, &call.name, Err(error), usize::MAX)
            }
            .into_event()
        });
        withdrawn.chain(interrupted).collect()
    }

    pub(super) fn undecided(&self) -> impl Iterator<Item = &Approval> {
        self.open().filter_map(|(_, call)| call.undecided())
    }

    pub(super) fn delegated(&self) -> Option<&str> {
        self.open()
            .find_map(|(_, call)| call.delegation.as_ref())
            .map(|(_, conversation)| &**conversation)
    }

    pub(super) fn waits(&self) -> bool {
        self.open()
            .next()
            .is_some_and(|(_, call)| call.undecided().is_some())
    }

    /// The nonce in the mark of a call that has started: none if it is safe to repeat.
    pub(super) fn mark(&self, call_id: &str) -> Option<Option<&str>> {
        let (_, call) = self.open().find(|(_, call)| call.id == call_id)?;
        call.mark
            .as_ref()
            .map(Option::as_deref)
            .or(call.delegation.as_ref().map(|_| None))
    }

    pub(super) fn first_open(&self) -> String {
        let name = |(_, call): (usize, &Call)| format!("the call `{}` to `{}`", call.id, call.name);
        self.open().next().map(name).unwrap_or_default()
    }

    fn open(&self) -> impl Iterator<Item = (usize, &Call)> {
        self.calls
            .iter()
            .enumerate()
            .filter(|(_, call)| call.result.is_none())
    }

    fn open_mut(&mut self, id: &str) -> Result<&mut Call, String> {
        let found = self
            .calls
            .iter_mut()
            .find(|call| call.id == id && call.result.is_none());
        found.ok_or_else(|| format!("is about the call `{id}`, which is not open"))
    }

    fn undecided_mut(&mut self, id: &str) -> Result<&mut Approval, String> {
        let mut approvals = self
            .calls
            .iter_mut()
            .filter_map(|call| call.approval.as_deref_mut());
        let found = approvals.find(|approval| approval.id == id && approval.decision.is_none());
        found.ok_or_else(|| format!("is about the approval `{id}`, which is not open"))
    }
}

impl Call {
    fn undecided(&self) -> Option<&Approval> {
        self.approval
            .as_deref()
            .filter(|approval| approval.decision.is_none())
    }

    /// `runs` is how often in a row this very call has run.
    fn plan(
        &self,
        arguments: &Value,
        runs: u32,
        rules: &Rules<'_>,
        key: (u64, Timestamp, usize),
    ) -> Plan {
        let Self { id, name, .. } = self;
        if let Some((agent, conversation)) = &self.delegation {
            return self.delegate(agent, arguments, Some(conversation.clone()));
        }
        let record = CallRecord {
            approval: self.approval.as_deref(),
            started: self.mark.is_some(),
            may_have_happened: self.doubtful,
        };
        let end = |error: ToolError| {
            call_end(
                id,
                name,
                Err(record.with_doubt(error)),
                rules.limits.result_chars,
            )
        };
        let refuse = |error: ToolError| Plan::Refuse(end(error).into_event());
        let prepared = match gate::decide(record, || rules.catalog.prepare(name, arguments)) {
            Action::Wait => return Plan::Wait,
            Action::Withdrawn => return Plan::Cancel,
            Action::Declined(error) | Action::Refused(error) => return refuse(error),
            Action::Run(call) | Action::Ask { call, .. }
                if runs >= rules.limits.repeats
                    && !self.doubtful
                    && !call.effect().is_safe_to_repeat() =>
            {
                let mut end = end(call.refuse(ToolError::denied(format!(
                    "this call has run {runs} times in a row with the same arguments, and is not run again: \
                     try something else, or say what you found"
                ))));
                end.brakes = [Brake::RepeatedCall].into();
                return Plan::Refuse(end.into_event());
            }
            Action::Ask {
                call,
                outcome_unknown,
            } => {
                return Plan::Raise(Request {
                    call_id: id.clone(),
                    prepared: call,
                    outcome_unknown,
                });
            }
            Action::Run(call) => call,
        };
        match rules
            .specialists
            .iter()
            .find(|agent| prepared.tool().name().strip_prefix("ask_") == Some(agent))
        {
            None => Plan::Run(Ready {
                call_id: id.clone(),
                name: name.clone(),
                prepared,
                key,
            }),
            Some(_) if !rules.may_delegate => refuse(prepared.refuse(ToolError::denied(
                "delegation has reached its greatest depth: answer it yourself",
            ))),
            Some(_) if request(arguments).trim().is_empty() => {
                refuse(prepared.refuse(ToolError::invalid("`request` is empty")))
            }
            Some(agent) => self.delegate(agent, arguments, None),
        }
    }

    fn delegate(&self, agent: &str, arguments: &Value, conversation: Option<String>) -> Plan {
        let call_id = self.id.clone();
        let name = self.name.clone();
        Plan::Delegate(Delegation {
            call_id,
            name,
            agent: agent.into(),
            request: request(arguments),
            conversation,
        })
    }
}

/// What a specialist is asked.
fn request(arguments: &Value) -> String {
    match &arguments["request"] {
        Value::String(request) => request.clone(),
        other => other.to_string(),
    }
}

/// A result without the note that it was cut.
pub(crate) fn uncut(content: &str) -> &str {
    content.rsplit_once(CUT).map_or(content, |(kept, _)| kept)
}

/// How a call ended. What the model reads is cut to `limit` characters, and then says so.
pub(crate) fn call_end(
    call_id: &str,
    name: &str,
    result: Result<Value, ToolError>,
    limit: usize,
) -> CallEnd {
    let (mut content, code) = match result {
        Ok(Value::String(text)) => (text, None),
        Ok(other) => (other.to_string(), None),
        Err(error) => (error.for_model(), Some(error.code)),
    };
    if let Some((end, _)) = (content.len() > limit)
        .then(|| content.char_indices().nth(limit))
        .flatten()
    {
        let total = content.chars().count();
        content = format!(
            "{}{CUT}these are the first {limit} of {total} characters.]",
            &content[..end]
        );
    }
    let result = ToolResult {
        call_id: call_id.into(),
        name: name.into(),
        content,
        is_error: code.is_some(),
    };
    CallEnd {
        result,
        code,
        duration_ms: None,
        usage: None,
        requests: None,
        brakes: Box::default(),
    }
}
