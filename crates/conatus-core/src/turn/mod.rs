//! The turn as a state machine: a fold of a conversation's events, and the step that is due after them.
//!
//! Nothing here awaits, reads a clock or touches a store. Running, recovering, importing and replaying all use it.

mod calls;
mod step;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use calls::Calls;
pub(crate) use calls::{Delegation, Plan, Ready, Request, ended, uncut};
pub(crate) use step::{Ending, Form, Limits, Rules, Step};

use crate::Approval;
use crate::event::{Event, EventKind, Input, Setup, StopReason, Trigger};
use crate::model::{Finish, Message, Part, Role, Usage};

/// How many ended turns are remembered by their delivery. One that is handled again is always among the latest.
const DELIVERIES: usize = 128;

/// A conversation, as its events leave it.
#[derive(Default)]
pub(crate) struct Machine {
    pub(crate) history: Vec<Message>,
    pub(crate) backlog: VecDeque<Input>,
    pub(crate) sequence: u64,
    /// The number of the latest turn.
    pub(crate) turns: u32,
    pub(crate) turn: Option<Turn>,
    pub(crate) setup: Option<Arc<Setup>>,
    /// How the latest ended turn ended.
    pub(crate) outcome: Option<Outcome>,
    delivered: VecDeque<(Arc<Trigger>, Outcome)>,
}

/// The open turn.
pub(crate) struct Turn {
    pub(crate) input: Input,
    pub(crate) round: u32,
    /// Its own tokens, and those of the delegations that have ended.
    pub(crate) usage: Usage,
    phase: Phase,
}

enum Phase {
    /// The next round is due.
    Due,
    /// This round's request has no reply yet.
    Asking,
    /// A reply has nothing to run.
    Replied {
        message: Message,
        finish: Finish,
        cut_call: bool,
    },
    Calling(Calls),
}

#[derive(Clone, Debug)]
pub(crate) struct Outcome {
    pub(crate) stop_reason: StopReason,
    pub(crate) answer: Option<Message>,
    pub(crate) error: Option<String>,
    pub(crate) rounds: u32,
    pub(crate) usage: Usage,
}

impl Machine {
    /// The state after `events`.
    pub(crate) fn of(events: &[Event]) -> Result<Self, String> {
        let mut machine = Self::default();
        events.iter().try_for_each(|event| machine.apply(event))?;
        Ok(machine)
    }

    /// Takes one more event. It refuses, with the reason, one that could not have happened here.
    pub(crate) fn apply(&mut self, event: &Event) -> Result<(), String> {
        self.fold(event).map_err(|cause| format!("event {} ({}) {cause}", event.sequence, event.kind.name()))?;
        self.sequence = event.sequence;
        Ok(())
    }

    fn fold(&mut self, event: &Event) -> Result<(), String> {
        if event.version > Event::VERSION {
            return Err(format!("has format {}, from a newer version of Conatus", event.version));
        }
        if event.sequence <= self.sequence {
            return Err("is out of order".into());
        }
        match (&event.kind, &mut self.turn) {
            (EventKind::MessageQueued(input), _) => {
                check_input(&input.message)?;
                self.backlog.push_back(input.clone());
            }
            (EventKind::MessageAdded { message }, None) => self.history.push(message.clone()),
            (EventKind::TurnStarted { input, queued, .. }, None) => {
                check_input(&input.message)?;
                if *queued && self.backlog.pop_front().is_none() {
                    return Err("takes up a message that was never queued".into());
                }
                self.history.push(input.message.clone());
                self.turns = event.turn;
                self.turn = Some(Turn { input: input.clone(), round: 0, usage: Usage::default(), phase: Phase::Due });
            }
            (_, None) => return Err("is outside a turn".into()),
            (EventKind::TurnEnded { stop_reason, error, usage }, Some(turn)) => {
                let answer = match (&turn.phase, stop_reason) {
                    (Phase::Calling(calls), _) => {
                        return Err(format!("leaves {} without a result", calls.first_open()));
                    }
                    (Phase::Replied { message, .. }, StopReason::FinalAnswer) => Some(message.clone()),
                    (_, StopReason::FinalAnswer | StopReason::AwaitingApproval) => return Err("has no answer".into()),
                    _ => None,
                };
                let (stop_reason, error, usage) = (*stop_reason, error.clone(), *usage);
                let outcome = Outcome { stop_reason, answer, error, rounds: turn.round, usage };
                if let Some(trigger) = turn.input.trigger.take() {
                    self.delivered.truncate(DELIVERIES - 1);
                    self.delivered.push_front((trigger, outcome.clone()));
                }
                (self.turn, self.outcome) = (None, Some(outcome));
            }
            (kind, Some(turn)) => {
                turn.fold(event, &mut self.history)?;
                if let EventKind::ModelRequestStarted { setup: Some(setup), .. } = kind {
                    self.setup = Some(setup.clone());
                }
            }
        }
        Ok(())
    }

    /// The turn and round that an event of this kind would have now.
    pub(crate) fn place(&self, kind: &EventKind) -> (u32, u32) {
        match (kind, &self.turn) {
            (EventKind::TurnStarted { .. }, _) => (self.turns.saturating_add(1), 0),
            (EventKind::MessageQueued(_), _) | (_, None) => (0, 0),
            (EventKind::ModelRequestStarted { .. }, Some(Turn { phase: Phase::Due, round, .. })) => {
                (self.turns, round.saturating_add(1))
            }
            (_, Some(turn)) => (self.turns, turn.round),
        }
    }

    /// Whether a turn is open or a message waits for one.
    pub(crate) fn is_busy(&self) -> bool {
        self.turn.is_some() || !self.backlog.is_empty()
    }

    /// The tokens of the open turn so far.
    pub(crate) fn usage(&self) -> Usage {
        self.turn.as_ref().map(|turn| turn.usage).unwrap_or_default()
    }

    /// The approvals whose decisions have not been recorded.
    pub(crate) fn undecided(&self) -> Vec<Approval> {
        self.calls().map(|calls| calls.undecided().cloned().collect()).unwrap_or_default()
    }

    /// The conversation of the specialist that is at work.
    pub(crate) fn delegated(&self) -> Option<&str> {
        self.calls()?.delegated()
    }

    /// Whether the next call in order waits for a person.
    pub(crate) fn waits(&self) -> bool {
        self.calls().is_some_and(Calls::waits)
    }

    /// How the turn of a delivery ended, if it has.
    pub(crate) fn outcome_of(&self, delivery: &str) -> Option<&Outcome> {
        self.delivered.iter().find(|(trigger, _)| trigger.delivery == delivery).map(|(_, outcome)| outcome)
    }

    /// The number of the turn that a delivery has or will get, if that turn has not ended.
    pub(crate) fn turn_of(&self, delivery: &str) -> Option<u32> {
        let brought = |input: &Input| input.trigger.as_ref().is_some_and(|trigger| trigger.delivery == delivery);
        if self.turn.as_ref().is_some_and(|turn| brought(&turn.input)) {
            return Some(self.turns);
        }
        self.backlog
            .iter()
            .zip(1..)
            .find(|(input, _)| brought(input))
            .map(|(_, ahead)| self.turns.saturating_add(ahead))
    }

    fn calls(&self) -> Option<&Calls> {
        match &self.turn.as_ref()?.phase {
            Phase::Calling(calls) => Some(calls),
            _ => None,
        }
    }
}

impl Turn {
    fn fold(&mut self, event: &Event, history: &mut Vec<Message>) -> Result<(), String> {
        match (&event.kind, &mut self.phase) {
            (EventKind::ModelRequestStarted { .. }, Phase::Due | Phase::Asking) => {
                (self.round, self.phase) = (event.round, Phase::Asking);
            }
            (EventKind::ModelResponseReceived { message, finish, usage, cut_call, .. }, Phase::Asking) => {
                if message.role() != Role::Assistant || message.tool_results().next().is_some() {
                    return Err("does not hold a model's reply".into());
                }
                let whole = !cut_call && matches!(finish, Finish::Stop | Finish::ToolCalls);
                let calls = whole && message.tool_calls().next().is_some();
                self.phase = if calls {
                    Phase::Calling(Calls::of(message, event)?)
                } else {
                    Phase::Replied { message: message.clone(), finish: *finish, cut_call: *cut_call }
                };
                if calls || whole && !is_blank(message) {
                    history.push(message.clone());
                }
                self.usage += *usage;
            }
            (EventKind::ReplyRejected { message }, Phase::Replied { .. }) => {
                check_input(message)?;
                history.push(message.clone());
                self.phase = Phase::Due;
            }
            (kind, Phase::Calling(calls)) => {
                calls.fold(kind)?;
                self.usage += kind.call_end().and_then(|end| end.usage).unwrap_or_default();
                if calls.finish_into(history) {
                    self.phase = Phase::Due;
                }
            }
            _ => return Err("does not follow from the event before it".into()),
        }
        Ok(())
    }
}

fn is_blank(message: &Message) -> bool {
    !message.parts().iter().any(|part| matches!(part, Part::Text { text } if !text.trim().is_empty()))
}

fn check_input(message: &Message) -> Result<(), String> {
    let has_tool_parts = message.tool_calls().next().is_some() || message.tool_results().next().is_some();
    if message.role() != Role::User || has_tool_parts { Err("does not hold a user's message".into()) } else { Ok(()) }
}

/// Refuses a message that cannot start a turn.
pub(crate) fn check_message(message: &Message) -> Result<(), String> {
    check_input(message).map_err(|_| "only a user's message can start a turn")?;
    let has_image = message.parts().iter().any(|part| matches!(part, Part::Image(_)));
    if is_blank(message) && !has_image { Err("the message is empty".into()) } else { Ok(()) }
}

/// Checks that each call in `messages` is followed at once by exactly one result, as providers demand.
pub(crate) fn check_pairing<'a>(messages: impl IntoIterator<Item = &'a Message>) -> Result<(), String> {
    let mut open = BTreeMap::new();
    let all_answered = |open: &BTreeMap<&str, (&str, usize)>| match open.first_key_value() {
        Some((id, (tool, number))) => Err(format!("the call `{id}` to `{tool}` in message {number} has no result")),
        None => Ok(()),
    };
    for (message, number) in messages.into_iter().zip(1..) {
        if message.role() != Role::Tool {
            all_answered(&open)?;
        }
        for result in message.tool_results() {
            if open.remove(&*result.call_id).is_none() {
                return Err(format!("message {number} has a result for `{}`, which no open call has", result.call_id));
            }
        }
        for call in message.tool_calls() {
            if message.role() != Role::Assistant {
                return Err(format!("message {number} makes a call, but is not the model's"));
            }
            if call.id.is_empty() || open.insert(&*call.id, (&*call.name, number)).is_some() {
                return Err(format!("message {number} has a call without an id of its own"));
            }
        }
    }
    all_answered(&open)
}
