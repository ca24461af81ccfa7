//! One agent instance: its mailbox, and its state while no worker has it.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::oneshot;

use super::enqueue::Room;
use super::stats::Stats;
use super::{EngineIndex, QuickGuard, QuickLock, Stored};
use crate::agent::{DynAgent, StepLog};
use crate::percept::Shared;
use crate::policy::AgentLoad;
use crate::{Address, AskError, Cancel, Knowledge, Percept};

pub(crate) struct Instance {
    pub(crate) address: Address,
    /// Its place among the kernel's agents.
    pub(super) agent: u32,
    state: QuickLock<State>,
}

pub(crate) struct State {
    pub(super) mailbox: VecDeque<Item>,
    /// Places promised to items that are not in the mailbox yet.
    pub(super) reserved: u32,
    pub(super) status: Status,
    /// A wake came while it was running, so it must not be held when the handler ends.
    pub(super) woken: bool,
    /// An alarm is set to look at whether it is still in use.
    pub(super) swept_later: bool,
    /// It has handled more than one item, so its mailbox's buffer is worth keeping until the sweep.
    pub(super) warm: bool,
    pub(super) agent_state: AgentState,
    pub(super) stats: Stats,
    pub(super) rare: Option<Box<Rare>>,
}

/// What the worker that runs an instance takes with it.
#[derive(Default)]
pub(super) struct AgentState {
    pub(super) agent: Option<Box<dyn DynAgent>>,
    pub(super) knowledge: Knowledge,
}

/// State that most instances never have.
#[derive(Default)]
pub(super) struct Rare {
    pub(super) cancel: Option<Cancel>,
    /// When the running attempt began, if it has awaited or may be preempted.
    pub(super) began: Option<u64>,
    /// The running percept, if it may be preempted.
    pub(super) running: Option<Percept>,
    pub(super) requeue: bool,
    /// Outside senders that wait for this mailbox.
    pub(super) room: Option<Arc<Room>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Status {
    Idle,
    /// The scheduler has it.
    Ready,
    /// A worker has it. Only the change from `Ready` gets here, which is the single-active rule.
    Running,
    /// The item at the head must wait, and nothing may pass it.
    Held,
    /// It has left the table.
    Evicted,
}

pub(crate) type ReplyTo = oneshot::Sender<Result<Shared, AskError>>;

/// A percept on its way through the kernel.
pub(crate) struct Item {
    pub(crate) percept: Percept,
    pub(crate) engine: EngineIndex,
    /// It keeps its place at the head, whatever the ordering says.
    pub(super) pinned: bool,
    pub(super) failures: u32,
    pub(super) extra: Option<Box<Extra>>,
}

/// What a plain in-memory item does without.
#[derive(Default)]
pub(super) struct Extra {
    pub(super) step_log: Option<Box<StepLog>>,
    pub(super) reply: Option<ReplyTo>,
}

impl Item {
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

    /// An item whose payload stays in the store until it is handled.
    pub(crate) fn stored(
        percept: Percept,
        engine: EngineIndex,
        id: String,
        stored: Stored,
    ) -> Self {
        let extra = Extra {
            step_log: Some(Box::new(StepLog::stored(id, stored))),
            reply: None,
        };
        Self {
            extra: Some(Box::new(extra)),
            ..Self::new(percept.without_payload(), engine)
        }
    }

    #[inline]
    pub(crate) fn replying(mut self, reply: Option<ReplyTo>) -> Self {
        if reply.is_some() {
            self.extra.get_or_insert_default().reply = reply;
        }
        self
    }

    pub(super) fn step_log(&mut self) -> Option<&mut StepLog> {
        self.extra.as_mut()?.step_log.as_deref_mut()
    }

    pub(super) fn is_stored(&self) -> bool {
        self.extra
            .as_ref()
            .and_then(|extra| extra.step_log.as_ref())
            .is_some_and(|step_log| step_log.stored.is_some())
    }

    /// Whether somebody is still waiting for its answer, as far as that can be known.
    #[inline]
    pub(super) fn is_awaited(&self) -> bool {
        self.extra.as_ref().is_some_and(|extra| {
            let stored = extra
                .step_log
                .as_ref()
                .and_then(|step_log| step_log.stored.as_ref());
            extra.reply.as_ref().is_some_and(|reply| !reply.is_closed())
                || stored.is_some_and(|stored| stored.asked)
        })
    }

    /// Frees the payload of a stored item that has to wait. The next attempt reads it again.
    pub(super) fn unload(&mut self) {
        if let Some(stored) = self
            .step_log()
            .and_then(|step_log| step_log.stored.as_mut())
        {
            stored.memory = None;
            self.percept = self.percept.clone().without_payload();
        }
    }

    /// Tells whoever asked, if anyone did.
    pub(super) fn answer(&mut self, answer: impl FnOnce() -> Result<Shared, AskError>) {
        if let Some(reply) = self.extra.as_mut().and_then(|extra| extra.reply.take()) {
            // An asker that has gone needs no answer.
            reply.send(answer()).ok();
        }
    }
}

impl Instance {
    pub(super) fn new(address: Address, agent: usize, now: u64) -> Self {
        let state = State {
            mailbox: VecDeque::new(),
            reserved: 0,
            status: Status::Idle,
            woken: false,
            swept_later: false,
            warm: false,
            agent_state: AgentState::default(),
            stats: Stats::starting(now),
            rare: None,
        };
        Self {
            address,
            agent: agent as u32,
            state: QuickLock::new(state),
        }
    }

    #[inline]
    pub(crate) fn lock(&self) -> QuickGuard<'_, State> {
        self.state.lock()
    }

    /// The signal of the attempt that is running.
    pub(crate) fn cancellation(&self) -> Cancel {
        self.lock()
            .rare
            .get_or_insert_default()
            .cancel
            .get_or_insert_default()
            .clone()
    }
}

impl State {
    pub(super) fn len(&self) -> usize {
        self.mailbox.len() + self.reserved as usize
    }

    pub(crate) fn load(&self, now: u64) -> AgentLoad {
        let began = self.rare.as_ref().and_then(|rare| rare.began);
        self.stats.load(
            began.map_or(0, |began| now.saturating_sub(began)),
            self.len(),
            now,
        )
    }

    /// Puts `item` behind the pinned ones and ahead of the rest.
    pub(super) fn pin(&mut self, mut item: Item) {
        item.pinned = true;
        let at = self.mailbox.iter().take_while(|other| other.pinned).count();
        self.mailbox.insert(at, item);
    }

    /// Puts `item` back at the head, where nothing passes it.
    pub(super) fn hold(&mut self, mut item: Item) {
        item.pinned = true;
        self.mailbox.push_front(item);
    }

    /// Lets one waiting sender try again.
    #[inline]
    pub(super) fn offer_room(&self) {
        if let Some(room) = self.rare.as_ref().and_then(|rare| rare.room.as_ref()) {
            room.offer();
        }
    }

    /// Forgets the attempt that has ended.
    #[inline]
    pub(super) fn end_attempt(&mut self) {
        if let Some(rare) = self.rare.take()
            && let Some(room) = rare.room.filter(|room| Arc::strong_count(room) > 1)
        {
            self.rare = Some(Box::new(Rare {
                room: Some(room),
                ..Rare::default()
            }));
        }
    }
}
