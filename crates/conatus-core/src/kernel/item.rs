//! A percept on its way through the kernel.

use tokio::sync::oneshot;

use super::errors::{AskError, Refused};
use super::registry::{EngineIndex, Registry};
use super::step_log::{StepLog, Stored};
use crate::Percept;
use crate::percept::SharedValue;
use crate::record::inbox::InboxRow;

/// Where the answer to a question goes.
pub(crate) type ReplyTo = oneshot::Sender<Result<SharedValue, AskError>>;

/// One percept for one instance.
pub(crate) struct Item {
    pub(crate) percept: Percept,
    pub(crate) engine: EngineIndex,
    /// It keeps its place at the head of its mailbox, whatever the ordering says.
    pub(crate) pinned: bool,
    pub(crate) failures: u32,
    /// Boxed, since mailboxes hold many items and most have none of it.
    extra: Option<Box<Extra>>,
}

#[derive(Default)]
struct Extra {
    step_log: Option<Box<StepLog>>,
    reply: Option<ReplyTo>,
}

impl Item {
    /// An item in memory.
    #[inline]
    pub(crate) fn new(percept: Percept, engine: EngineIndex) -> Self {
        Self {
            percept,
            engine,
            pinned: false,
            failures: 0,
            extra: None,
        }
    }

    /// The item of a stored percept. It has its payload until it is [unloaded](Self::unload).
    pub(crate) fn of_row(row: InboxRow, stored: Stored, registry: &Registry) -> Self {
        let mut item = Self::new(row.percept, registry.engine_index(row.engine.as_deref()));
        item.failures = stored.run.failures;
        item.set_step_log(Box::new(StepLog::stored(row.id, stored)));
        item
    }

    pub(crate) fn set_reply(&mut self, reply: Option<ReplyTo>) {
        if reply.is_some() {
            self.extra.get_or_insert_default().reply = reply;
        }
    }

    pub(crate) fn step_log(&mut self) -> Option<&mut StepLog> {
        self.extra.as_mut()?.step_log.as_deref_mut()
    }

    pub(crate) fn take_step_log(&mut self) -> Option<Box<StepLog>> {
        self.extra.as_mut()?.step_log.take()
    }

    pub(crate) fn set_step_log(&mut self, step_log: Box<StepLog>) {
        self.extra.get_or_insert_default().step_log = Some(step_log);
    }

    pub(crate) fn stored(&self) -> Option<&Stored> {
        self.extra.as_ref()?.step_log.as_ref()?.stored.as_ref()
    }

    pub(crate) fn stored_mut(&mut self) -> Option<&mut Stored> {
        self.step_log()?.stored.as_mut()
    }

    pub(crate) fn is_stored(&self) -> bool {
        self.stored().is_some()
    }

    /// Whether somebody is still waiting for its answer, as far as that can be known.
    pub(crate) fn is_awaited(&self) -> bool {
        let reply = self.extra.as_ref().and_then(|extra| extra.reply.as_ref());
        reply.is_some_and(|reply| !reply.is_closed())
            || self.stored().is_some_and(|stored| stored.asked)
    }

    /// Frees the payload of a stored item that has to wait. The next attempt reads it again.
    pub(crate) fn unload(&mut self) {
        if let Some(stored) = self.stored_mut() {
            stored.memory = None;
            self.percept = self.percept.clone().without_payload();
        }
    }

    pub(crate) fn take_reply(&mut self) -> Option<ReplyTo> {
        self.extra.as_mut()?.reply.take()
    }

    /// Tells whoever asked, if anyone did.
    pub(crate) fn answer(&mut self, answer: impl FnOnce() -> Result<SharedValue, AskError>) {
        if let Some(reply) = self.take_reply() {
            // An asker that has gone needs no answer.
            let _ = reply.send(answer());
        }
    }

    /// Tells whoever asked that this host will not get to it.
    pub(crate) fn answer_stopped(&mut self) {
        self.answer(|| Err(Refused::Stopped.into()));
    }
}
