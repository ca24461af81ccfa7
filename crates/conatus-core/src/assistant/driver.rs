//! The one loop that runs turns: plain, streamed, resumed, hosted or delegated.
//!
//! It holds the conversation's journal, asks the machine what is due, and has a step do it. It never asks how the
//! state came about, so recovering is the same as going on.

use std::sync::Arc;

use serde_json::Value;
use tokio::sync::MutexGuard;
use tracing::Instrument;

use super::team::{Member, Team};
use super::{Conversation, TurnError, TurnResult};
use crate::event::{EventKind, Input, Sinks, StopReason};
use crate::model::Usage;
use crate::record::{Handle, Journal};
use crate::store::{Batch, StoreError};
use crate::tool::Catalog;
use crate::turn::{Ending, Form, Rules, Step, check_message};
use crate::{Approval, Cancel, CancelReason, Refused};

/// The most messages that wait behind an open turn.
const BACKLOG: usize = 100;

pub(crate) struct Driver<'a> {
    pub(super) member: &'a Member,
    pub(super) handle: &'a Arc<Handle>,
    pub(crate) journal: MutexGuard<'a, Journal>,
    pub(super) scope: Scope<'a>,
    /// A specialist's driver leaves its tokens here when it is dropped.
    report: Option<&'a mut Usage>,
    /// The tools and the answer's form, for the length of a turn.
    pub(super) catalog: Catalog,
    pub(super) form: Option<Form>,
    /// The form that the caller's own message asks for, with its Rust type still known.
    pub(super) typed: Option<(Arc<Value>, Form)>,
    /// Fresh for each driver, and made when an unsafe call first needs it.
    pub(super) nonce: Option<String>,
    /// Whether a turn is under way, so that being dropped means that the caller has given up on it.
    under_way: bool,
}

/// What a turn inherits from those above it.
#[derive(Clone)]
pub(super) struct Scope<'a> {
    pub(super) team: &'a Team,
    /// The conversation at the top.
    pub(super) root: &'a Arc<str>,
    /// The coordinators, from the top down.
    pub(super) above: Vec<&'a Member>,
    /// What their budgets for the turn have left.
    pub(super) allowance: Option<u64>,
    pub(super) correlation: Option<String>,
    pub(super) sinks: Sinks,
    pub(super) stop: Stop,
    pub(super) progress: Option<Progress<'a>>,
}

/// Adds to a batch that the handler is getting somewhere, so that a crash does not count against its percept.
type Progress<'a> = &'a (dyn Fn(&mut Batch) -> Result<(), StoreError> + Sync);

/// The attempt at a percept that a turn runs in, in a host.
pub(crate) struct Handler<'a> {
    pub(crate) cancel: Cancel,
    pub(crate) progress: Progress<'a>,
}

/// The turn's own signal, and that of the handler which runs it in a host.
#[derive(Clone)]
pub(super) struct Stop {
    own: Cancel,
    handler: Option<Cancel>,
}

impl Stop {
    pub(super) fn reason(&self) -> Option<CancelReason> {
        self.own.reason().or_else(|| self.handler.as_ref()?.reason())
    }

    fn ending(&self) -> Ending {
        match self.reason() {
            Some(CancelReason::Timeout) => Ending::new(StopReason::Failed, "its handler timed out"),
            _ => Ending::cancelled(),
        }
    }

    /// The output of `work`, unless a signal comes first.
    pub(super) async fn or<T>(&self, work: impl Future<Output = T> + Unpin) -> Option<T> {
        let handler = async { Some(self.handler.as_ref()?.cancelled().await) };
        tokio::select! {
            biased;
            output = work => Some(output),
            _ = self.own.cancelled() => None,
            Some(_) = handler => None,
        }
    }
}

impl<'a> Driver<'a> {
    /// Waits for the conversation's earlier turns.
    pub(crate) async fn open(conversation: &'a Conversation, handler: Option<Handler<'a>>) -> Result<Self, TurnError> {
        let Conversation { assistant, handle } = conversation;
        let (team, journal) = (assistant.bound()?, conversation.lock().await?);
        let (handler, progress) = handler.map(|handler| (handler.cancel, handler.progress)).unzip();
        let (stop, sinks) = (Stop { own: handle.begin(), handler }, assistant.config.sinks.clone());
        let scope = Scope {
            team,
            root: &handle.id,
            above: Vec::new(),
            allowance: None,
            correlation: None,
            sinks,
            stop,
            progress,
        };
        Ok(Self::new(team.root(), handle, journal, scope, None))
    }

    pub(super) fn new(
        member: &'a Member,
        handle: &'a Arc<Handle>,
        journal: MutexGuard<'a, Journal>,
        scope: Scope<'a>,
        report: Option<&'a mut Usage>,
    ) -> Self {
        let catalog = member.toolbox.catalog();
        Self { member, handle, journal, scope, report, catalog, form: None, typed: None, nonce: None, under_way: false }
    }

    /// Takes a message, and gives the result of its turn, or of the turn that it has to wait behind.
    pub(crate) async fn take(&mut self, input: Input) -> Result<TurnResult, TurnError> {
        check_message(&input.message).map_err(TurnError::Invalid)?;
        let (machine, delivery) = (&self.journal.machine, input.trigger.as_ref().map(|trigger| &*trigger.delivery));
        if let Some(outcome) = delivery.and_then(|delivery| machine.outcome_of(delivery)) {
            let result = TurnResult::of(&self.handle.id, outcome);
            return Box::pin(self.drain(None)).await.map(|_| result);
        }
        let turn = match delivery.and_then(|delivery| machine.turn_of(delivery)) {
            Some(turn) => turn,
            None => {
                if machine.backlog.len() >= BACKLOG {
                    Box::pin(self.drain(None)).await?;
                    self.scope.stop.own = self.handle.begin();
                }
                self.accept(input)?
            }
        };
        self.drain(Some(turn)).await?.map_or_else(|| self.latest(), Ok)
    }

    /// Records a message, and gives the number that its turn will have.
    pub(super) fn accept(&mut self, input: Input) -> Result<u32, TurnError> {
        let machine = &self.journal.machine;
        if machine.backlog.len() >= BACKLOG {
            return Err(TurnError::BacklogFull);
        }
        let turn = machine.turns.saturating_add(machine.backlog.len() as u32 + 1);
        let kind = if machine.is_busy() { EventKind::MessageQueued(input) } else { self.start(input, false) };
        self.record_progress(kind)?;
        Ok(turn)
    }

    /// Records an event that going on after a crash would not record again.
    pub(super) fn record_progress(&mut self, kind: EventKind) -> Result<(), StoreError> {
        self.journal.record(kind)?;
        self.scope.progress.take().map_or(Ok(()), |progress| progress(&mut self.journal.rows))
    }

    fn start(&self, input: Input, queued: bool) -> EventKind {
        EventKind::TurnStarted { agent: self.member.config.name.clone(), input, queued }
    }

    /// Runs the open turn and the queued ones until none is left or one waits. It gives the result of the turn
    /// `wanted` if that was reached, and else of the last one; or with none wanted, of the first.
    pub(crate) async fn drain(&mut self, wanted: Option<u32>) -> Result<Option<TurnResult>, TurnError> {
        let mut kept = None;
        loop {
            if self.journal.machine.turn.is_none() {
                let Some(input) = self.journal.machine.backlog.front().cloned() else { break };
                if self.scope.stop.own.reason().is_some() {
                    self.scope.stop.own = self.handle.begin();
                }
                if self.scope.stop.reason().is_some() {
                    // An earlier turn's result must not pass for that of a message which is still queued.
                    let is_reached = wanted.is_none_or(|wanted| wanted <= self.journal.machine.turns);
                    return if is_reached { Ok(kept) } else { Err(Refused::Stopped.into()) };
                }
                let started = self.start(input, true);
                self.journal.record(started)?;
                self.catalog = self.member.toolbox.catalog();
            }
            let result = self.turn().await?;
            let waits = result.stop_reason == StopReason::AwaitingApproval;
            if waits {
                // A signal that was raised while the turn was parking must not be lost.
                self.handle.finish();
                if self.scope.stop.own.reason().is_some() {
                    continue;
                }
            }
            if kept.is_none() || wanted.is_some_and(|wanted| self.journal.machine.turns <= wanted) {
                kept = Some(result);
            }
            if waits {
                break;
            }
        }
        self.journal.flush().await?;
        Ok(kept)
    }

    /// Runs the open turn until it ends or waits for a person.
    pub(super) async fn turn(&mut self) -> Result<TurnResult, TurnError> {
        if let Some(input) = self.journal.machine.turn.as_ref().map(|turn| &turn.input) {
            let is_ours = |output: &Arc<Value>| input.output.as_ref().is_some_and(|asked| Arc::ptr_eq(asked, output));
            self.form = self
                .typed
                .take_if(|(output, _)| is_ours(output))
                .map(|(_, form)| form)
                .or_else(|| self.member.form(input));
            if self.scope.above.is_empty() {
                self.scope.correlation = input.trigger.as_ref().and_then(|trigger| trigger.correlation.clone());
            }
        }
        let span = tracing::info_span!(
            "turn",
            otel.name = %format_args!("invoke_agent {}", self.member.config.name),
            gen_ai.operation.name = "invoke_agent",
            gen_ai.agent.name = &*self.member.config.name,
            gen_ai.conversation.id = &*self.handle.id,
        );
        self.under_way = true;
        let waits_for = self.advance().instrument(span).await;
        self.under_way = false;
        match waits_for? {
            Some(approvals) => {
                self.journal.set_parked(true);
                self.journal.flush().await?;
                let rounds = self.journal.machine.turn.as_ref().map_or(0, |turn| turn.round);
                let (conversation, usage) = (self.handle.id.to_string(), self.usage());
                let stop_reason = StopReason::AwaitingApproval;
                Ok(TurnResult { conversation, stop_reason, answer: None, rounds, usage, error: None, approvals })
            }
            None => self.journal.flush().await.map_err(Into::into).and_then(|()| self.latest()),
        }
    }

    /// Takes steps until the turn has ended, or gives the approvals that it has to wait for.
    async fn advance(&mut self) -> Result<Option<Vec<Approval>>, TurnError> {
        while self.journal.machine.turn.is_some() {
            if self.is_suspended() {
                self.journal.flush().await?;
                return Err(Refused::Stopped.into());
            }
            let step = if self.scope.stop.reason().is_some() { None } else { self.journal.machine.next(&self.rules()) };
            match step {
                Some(Step::Ask) => self.ask().await?,
                Some(Step::Reject(message)) => self.journal.record(EventKind::ReplyRejected { message })?,
                Some(Step::Calls(plans)) => {
                    if let Some(approvals) = self.carry_out(plans).await? {
                        return Ok(Some(approvals));
                    }
                }
                Some(Step::End(ending)) => self.journal.close(&ending)?,
                None => self.journal.abandon(&self.scope.stop.ending()).await?,
            }
        }
        Ok(None)
    }

    pub(super) fn rules(&self) -> Rules<'_> {
        let may_delegate = self.scope.above.len() < self.scope.team.root().config.max_depth;
        self.member.rules(&self.catalog, self.form.as_ref(), self.scope.allowance, may_delegate)
    }

    /// The result of the latest turn that has ended.
    pub(super) fn latest(&self) -> Result<TurnResult, TurnError> {
        let outcome = self.journal.machine.outcome.as_ref().ok_or(Refused::Stopped)?;
        Ok(TurnResult::of(&self.handle.id, outcome))
    }

    /// The tokens of the open turn so far, or else of the latest.
    fn usage(&self) -> Usage {
        let machine = &self.journal.machine;
        let ended = machine.outcome.as_ref().map(|outcome| outcome.usage);
        let mut usage = machine.turn.as_ref().map(|turn| turn.usage).or(ended).unwrap_or_default();
        usage += self.journal.delegated;
        usage
    }

    /// Whether the host is stopping, and will find the turn open when it starts again.
    fn is_suspended(&self) -> bool {
        self.scope.stop.reason() == Some(CancelReason::Shutdown) && self.handle.records.is_lasting()
    }
}

impl Drop for Driver<'_> {
    fn drop(&mut self) {
        let ending = (self.under_way && !self.is_suspended()).then(|| self.scope.stop.ending());
        self.handle.finish();
        self.journal.leave(self.handle, ending);
        let usage = self.usage();
        self.report.iter_mut().for_each(|report| **report = usage);
    }
}
