//! A stored wait: what a call waits for while it holds no task.
//!
//! Every kind of wait has the same life. The gate asks for one with a [`NewWait`]. Opening it
//! stores an event, which the turn machine folds into a [`Wait`]. Whoever goes on with the turn,
//! in any process, then looks for its answer. An answer either is the call's result or sends the
//! call through the gate again. A turn that ends first withdraws the wait.
//!
//! A new kind is a variant of both enums. The compiler then names the places that give it its life:
//! `gate::decide`, `turn/call.rs`, `assistant/waits.rs` and `Journal::withdraw`.

use crate::Approval;
use crate::tool::Prepared;

/// A wait that the gate asks for.
pub(crate) enum NewWait {
    /// With `outcome_unknown`, the person is told that the call may have happened already.
    Approval {
        call: Prepared,
        outcome_unknown: bool,
    },
    Specialist {
        call: Prepared,
        agent: String,
    },
}

/// A wait that has been stored.
#[derive(Clone)]
pub(crate) enum Wait {
    /// For a person. The approval's row is where it is answered.
    Approval(Box<Approval>),
    /// For the turn of another assistant.
    Specialist(Delegation),
}

#[derive(Clone)]
pub(crate) struct Delegation {
    pub(crate) agent: String,
    /// The specialist's own conversation.
    pub(crate) conversation: String,
    pub(crate) request: String,
}

impl Wait {
    /// Whether it has no answer yet. A specialist's answer ends the call, so no call has one.
    pub(crate) fn is_open(&self) -> bool {
        match self {
            Self::Approval(approval) => approval.decision.is_none(),
            Self::Specialist(_) => true,
        }
    }

    pub(crate) fn approval(&self) -> Option<&Approval> {
        match self {
            Self::Approval(approval) => Some(approval),
            Self::Specialist(_) => None,
        }
    }

    pub(crate) fn delegation(&self) -> Option<&Delegation> {
        match self {
            Self::Specialist(delegation) => Some(delegation),
            Self::Approval(_) => None,
        }
    }
}
