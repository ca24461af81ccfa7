//! The step that is due in the open turn.

use super::calls::Plan;
use super::{Machine, Phase, Turn, is_blank};
use crate::event::{EventKind, StopReason};
use crate::model::{Finish, Message, Mismatch, OutputSchema, Usage};
use crate::tool::Catalog;

const CUT_CALL: &str = "Your last reply reached the output cap in the middle of a tool call, so none of it was run. \
                        Make the call again, and keep it shorter.";

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) rounds: u32,
    pub(crate) calls_per_round: usize,
    pub(crate) result_chars: usize,
}

/// Today's configuration, as far as it decides anything.
pub(crate) struct Rules<'a> {
    pub(crate) limits: Limits,
    pub(crate) catalog: &'a Catalog,
    pub(crate) specialists: &'a [String],
    pub(crate) may_delegate: bool,
    /// The tokens that this turn may take.
    pub(crate) allowance: Option<u64>,
    pub(crate) output_cap: Option<u32>,
    pub(crate) form: Option<&'a Form>,
}

/// The form that an answer must have.
#[derive(Clone)]
pub(crate) struct Form {
    pub(crate) schema: OutputSchema,
    /// A Rust type can refuse more than its schema does.
    pub(crate) check: fn(&OutputSchema, &str) -> Result<(), Mismatch>,
}

pub(crate) enum Step {
    /// Ask the model.
    Ask,
    /// Tell the model this about its reply.
    Reject(Message),
    /// Carry out these plans together. Only refusals, requests for approval and calls that read come in company.
    Calls(Vec<Plan>),
    End(Ending),
}

pub(crate) struct Ending {
    pub(crate) stop_reason: StopReason,
    pub(crate) error: Option<String>,
}

impl Ending {
    pub(crate) const TURN_BUDGET: &str = "the turn's token budget is used up";

    pub(crate) fn new(stop_reason: StopReason, error: impl Into<String>) -> Self {
        Self { stop_reason, error: Some(error.into()) }
    }

    pub(crate) fn cancelled() -> Self {
        Self { stop_reason: StopReason::Cancelled, error: None }
    }
}

impl Machine {
    /// What is due in the open turn, if there is one.
    pub(crate) fn next(&self, rules: &Rules<'_>) -> Option<Step> {
        let turn = self.turn.as_ref()?;
        Some(match &turn.phase {
            Phase::Due if turn.round >= rules.limits.rounds => out_of_rounds(rules, "the model had not answered"),
            Phase::Due | Phase::Asking if rules.allowance.is_some_and(|tokens| turn.usage.total() >= tokens) => {
                Step::End(Ending::new(StopReason::Budget, Ending::TURN_BUDGET))
            }
            Phase::Due | Phase::Asking => Step::Ask,
            Phase::Replied { message, finish, cut_call } => turn.judge(message, *finish, *cut_call, rules),
            Phase::Calling(calls) => calls.next(rules),
        })
    }

    /// The events that end the open turn here. `delegated` is what the specialist at work has taken.
    pub(crate) fn closing(&self, ending: &Ending, delegated: Usage) -> Vec<EventKind> {
        let Some(turn) = &self.turn else { return Vec::new() };
        let mut events = self.calls().map(|calls| calls.closing(ending, delegated)).unwrap_or_default();
        let mut usage = turn.usage;
        events.iter().filter_map(|kind| kind.call_end()?.usage).for_each(|more| usage += more);
        events.push(EventKind::TurnEnded { stop_reason: ending.stop_reason, error: ending.error.clone(), usage });
        events
    }

    /// What `rules` do with one open call.
    pub(crate) fn plan(&self, call_id: &str, rules: &Rules<'_>) -> Option<Plan> {
        self.calls()?.plan(call_id, rules)
    }

    /// How the turn ends if the open reply has too many calls.
    pub(crate) fn over_limit(&self, rules: &Rules<'_>) -> Option<Ending> {
        self.calls()?.over_limit(rules)
    }

    /// The nonce in the mark of a call that has started: none if it is safe to repeat.
    pub(crate) fn mark(&self, call_id: &str) -> Option<Option<&str>> {
        self.calls()?.mark(call_id)
    }
}

impl Turn {
    fn judge(&self, reply: &Message, finish: Finish, cut_call: bool, rules: &Rules<'_>) -> Step {
        let fail = |error: String| Step::End(Ending::new(StopReason::Failed, error));
        let again = |message, fault: &str| {
            if self.round < rules.limits.rounds { Step::Reject(message) } else { out_of_rounds(rules, fault) }
        };
        let cut = || match rules.output_cap {
            Some(tokens) => format!("the reply was cut off by the output cap of {tokens} tokens (`max_output_tokens`)"),
            None => "the reply was cut off by the model's output cap (`max_output_tokens`)".to_owned(),
        };
        match finish {
            Finish::ContentFilter => fail("the provider's content filter cut the reply off".into()),
            _ if cut_call || reply.tool_calls().next().is_some() => again(Message::user(CUT_CALL), &cut()),
            Finish::Length => fail(cut()),
            _ if is_blank(reply) => fail("the model's reply was empty".into()),
            _ => match rules.form.map(|form| (form.check)(&form.schema, &reply.text())) {
                Some(Err(mismatch)) => again(mismatch.re_ask(), &mismatch.to_string()),
                _ => Step::End(Ending { stop_reason: StopReason::FinalAnswer, error: None }),
            },
        }
    }
}

fn out_of_rounds(rules: &Rules<'_>, fault: &str) -> Step {
    Step::End(Ending::new(
        StopReason::MaxRounds,
        format!("the limit of {} rounds is reached: {fault}", rules.limits.rounds),
    ))
}
