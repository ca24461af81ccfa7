//! The steps that a turn asks its driver to take.

use super::TurnEnd;
use super::call::CallPlan;
use crate::event::EventKind;

pub(crate) enum TurnStep {
    /// Ask the function at this index of [`Rules::additions`](super::Rules::additions) what it adds to the turn's message.
    Extend(usize),
    /// Ask the model, after the [trim](super::View::trim_before) that its window calls for.
    Ask,
    /// Record this event, which tells the model something about its reply or about a limit.
    Tell(EventKind),
    /// Carry out these plans together. There is more than one only if each is a refusal, a request
    /// for approval or a call that only reads.
    Calls(Vec<CallPlan>),
    End(TurnEnd),
}
