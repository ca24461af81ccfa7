//! The step that carries out a reply's calls: it stores their marks, runs them or asks a person,
//! and records the results.

use std::fmt::Write;
use std::pin::pin;
use std::task::{Context, Poll};

use futures_util::FutureExt;

use super::TurnError;
use super::driver::Driver;
use crate::event::{CallEnd, EventKind};
use crate::record::Pause;
use crate::store::StoreError;
use crate::tool::{CallOptions, Outcome, Prepared};
use crate::turn::{Plan, Ready, Request, TurnEnd, call_end};
use crate::{Address, Approval, BoxFuture, Refused};

impl Driver<'_> {
    /// Carries out the plans that are due. If the turn then has to wait, this gives what it waits
    /// for.
    pub(super) async fn carry_out(&mut self, plans: Vec<Plan>) -> Result<Option<Pause>, TurnError> {
        let mut ready = Vec::new();
        for plan in plans {
            match plan {
                Plan::Refuse(kind) => self.journal.record(kind)?,
                Plan::Raise(request) => self.raise(request)?,
                Plan::Run(call) => ready.push(call),
                Plan::Delegate(delegation) => return self.delegate(delegation).await,
                Plan::Cancel => self.journal.abandon(&TurnEnd::cancelled()).await?,
                Plan::Wait => {
                    let (decided, pending) = Box::pin(self.read_decisions()).await?;
                    return Ok((!decided).then_some(Pause::Person(pending)));
                }
            }
        }
        // An unsafe call comes alone.
        if let [call] = &mut ready[..]
            && !call.prepared.effect().is_safe_to_repeat()
            && !self.await_start(&mut call.prepared).await?
        {
            return Ok(None);
        }
        if !ready.is_empty() {
            self.run(ready).await?;
        }
        Ok(None)
    }

    /// Waits until an unsafe call can start, and says whether the turn still wants it.
    ///
    /// This comes before its mark. A call that a crash or a stop cuts short needs a person, and one
    /// without a mark does not.
    async fn await_start(&mut self, call: &mut Prepared) -> Result<bool, TurnError> {
        let mut room = pin!(call.wait_for_room());
        if room.as_mut().now_or_never().is_none() {
            self.journal.flush().await?;
            if self.scope.stop.or(room).await.is_none() {
                return Ok(false);
            }
        }
        if self.is_draining() {
            self.journal.flush().await?;
            return Err(Refused::Stopped.into());
        }
        Ok(true)
    }

    /// Stores the calls' marks, runs them together, and records each as the next to finish.
    async fn run(&mut self, mut calls: Vec<Ready>) -> Result<(), StoreError> {
        for Ready {
            call_id,
            name,
            prepared,
            ..
        } in &calls
        {
            let fresh = || uuid::Uuid::new_v4().simple().to_string();
            let nonce = (!prepared.effect().is_safe_to_repeat())
                .then(|| self.nonce.get_or_insert_with(fresh).clone());
            self.journal.record(EventKind::ToolCallStarted {
                call_id: call_id.clone(),
                tool: name.clone(),
                nonce,
            })?;
        }
        self.journal.flush().await?;
        // Only the execution that made an unsafe call's mark may act on it.
        calls.retain(|call| {
            self.journal
                .machine
                .mark(&call.call_id)
                .is_some_and(|nonce| nonce.is_none() || nonce == self.nonce.as_deref())
        });
        let mut running: Vec<_> = calls.into_iter().map(|call| self.launch(call)).collect();
        while !running.is_empty() && self.scope.stop.reason().is_none() {
            let next = std::future::poll_fn(|cx| poll_next(&mut running, cx));
            let Some(finished) = self.scope.stop.or(next).await else {
                break;
            };
            let limit = self.member.config.limits.result_chars;
            for (call_id, name, outcome) in finished {
                let duration = u32::try_from(outcome.duration.as_millis()).unwrap_or(u32::MAX);
                let end = call_end(&call_id, &name, outcome.result, limit);
                self.record_progress(
                    CallEnd {
                        duration_ms: Some(duration),
                        ..end
                    }
                    .into_event(),
                )?;
            }
            if !running.is_empty() {
                self.journal.flush().await?;
            }
        }
        Ok(())
    }

    fn launch(
        &self,
        Ready {
            call_id,
            name,
            prepared,
            key: (sequence, at, index),
        }: Ready,
    ) -> Running {
        let conversation = &self.handle.id;
        let mut key = String::with_capacity(conversation.len() + 24);
        write!(
            key,
            "{conversation}-{:x}-{sequence}-{index}",
            at.as_millisecond()
        )
        .ok();
        let options = CallOptions {
            idempotency_key: Some(key),
            correlation_id: self
                .scope
                .correlation
                .clone()
                .or_else(|| Some(self.scope.root.to_string())),
            causation_id: Some(call_id.clone()),
            conversation_id: Some(conversation.to_string()),
            ..CallOptions::default()
        };
        (
            call_id,
            name,
            self.handle.records.counted(prepared).run(options),
        )
    }

    fn raise(
        &mut self,
        Request {
            call_id,
            prepared,
            outcome_unknown,
        }: Request,
    ) -> Result<(), StoreError> {
        let agent = &self.member.config.name;
        let mut approval = Box::new(self.handle.records.approval_of(
            agent,
            &prepared,
            self.waiting(),
        ));
        approval.conversation = Some(self.handle.id.to_string());
        approval.outcome_unknown = outcome_unknown;
        approval.raise(&mut self.journal.rows)?;
        let redact = prepared.tool().redacted_paths().into();
        self.journal.record(EventKind::ApprovalRequested {
            call_id,
            approval,
            redact,
        })
    }

    /// The instance that a host wakes to go on with this turn.
    pub(super) fn waiting(&self) -> Address {
        Address::keyed(&self.scope.team.root().config.name, self.scope.root)
    }

    /// Records what has become of the turn's approvals. It says whether any has ended, and gives
    /// those that have not.
    pub(super) async fn read_decisions(&mut self) -> Result<(bool, Vec<Approval>), StoreError> {
        self.journal.flush().await?;
        let mut decided = false;
        let mut pending = Vec::new();
        for known in self.journal.machine.undecided() {
            let mut row = self.handle.records.settle(&known.id).await?;
            if row.is_none() {
                // The rows of a store that people can edit, such as the JSON Lines one, can go
                // missing.
                Approval {
                    waiting: self.waiting(),
                    ..known.clone()
                }
                .raise(&mut self.journal.rows)?;
                self.journal.flush().await?;
                row = self.handle.records.settle(&known.id).await?;
            }
            let row = row.ok_or_else(|| {
                StoreError::Failed(format!("it has lost the approval {}", known.id))
            })?;
            decided |= self.journal.take_up(&known, row.clone())?;
            pending.extend(row.decision.is_none().then_some(row));
        }
        Ok((decided, pending))
    }
}

/// A call's id, its name, and its work.
type Running = (String, String, BoxFuture<'static, Outcome>);

/// Takes out the calls that have finished, once any has.
fn poll_next(
    running: &mut Vec<Running>,
    cx: &mut Context<'_>,
) -> Poll<Vec<(String, String, Outcome)>> {
    let mut finished = Vec::new();
    running.retain_mut(|(call_id, name, work)| {
        let Poll::Ready(outcome) = work.poll_unpin(cx) else {
            return true;
        };
        finished.push((std::mem::take(call_id), std::mem::take(name), outcome));
        false
    });
    if finished.is_empty() {
        Poll::Pending
    } else {
        Poll::Ready(finished)
    }
}
