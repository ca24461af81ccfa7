//! Why a percept was not taken, or a question not answered.

use std::time::Duration;

use crate::store::StoreError;
use crate::{Address, Percept, ValueError};

/// Why a percept was not taken.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refused {
    /// There is no room, and the sender does not wait.
    #[error("there is no room for it")]
    Full,
    /// Admission refused it.
    #[error("it was rejected: {0}")]
    Rejected(&'static str),
    /// Backpressure refused it.
    #[error("it was shed, because the host is overloaded")]
    Shed,
    /// No agent has this name.
    #[error("there is no agent named `{0}`")]
    UnknownAgent(Box<str>),
    /// It is past a limit, or its address is of the wrong shape.
    #[error("{0}")]
    Invalid(&'static str),
    /// The host is stopping or has stopped.
    #[error("the host has stopped")]
    Stopped,
}

impl Refused {
    pub(crate) const FOREIGN_HANDLE: Self = Self::Invalid("the handle is another host's");
}

/// A percept that was not taken, handed back with the reason.
#[derive(Debug, thiserror::Error)]
#[error("`{}` was not sent: {reason}", percept.topic())]
pub struct SendError {
    /// Why.
    pub reason: Refused,
    /// The percept.
    pub percept: Percept,
}

impl SendError {
    pub(crate) fn of(percept: Percept, reason: Refused) -> Self {
        Self { reason, percept }
    }
}

/// An ask got no answer.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AskError {
    /// The question was not taken, or the host stopped before it was answered.
    #[error("the question was not answered: {0}")]
    Refused(#[from] Refused),
    /// The question could not be stored.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The agent did not get to the end of it, for this reason.
    #[error("the agent did not answer: {0}")]
    Failed(String),
    /// The time ran out. The agent may still handle the question.
    #[error("there was no answer within {0:?}")]
    Timeout(Duration),
    /// Each of these agents waits for the next, so none could go on.
    #[error("the question would close a cycle: {}", .0.iter().map(Address::to_string).collect::<Vec<_>>().join(" → "))]
    Cycle(Vec<Address>),
    /// The answer is of another type.
    #[error(transparent)]
    Type(#[from] ValueError),
}
