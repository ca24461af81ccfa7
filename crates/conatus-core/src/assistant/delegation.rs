//! The step that hands a call to a specialist. It drives the specialist's own conversation, inline.

use serde_json::Value;

use super::TurnError;
use super::driver::{Driver, Scope};
use super::team::Member;
use crate::event::{EventKind, Input, StopReason};
use crate::model::Message;
use crate::record::Pause;
use crate::tool::ToolError;
use crate::turn::{Delegation, Outcome, TurnEnd, call_end};
use crate::{BoxFuture, Refused};

impl<'a> Driver<'a> {
    /// Starts or continues a delegation. If the specialist has to wait, this gives all that the
    /// turn waits for.
    pub(super) fn delegate(
        &mut self,
        call: Delegation,
    ) -> BoxFuture<'_, Result<Option<Pause>, TurnError>> {
        Box::pin(async move {
            let Delegation {
                call_id,
                name,
                agent,
                request,
                conversation,
            } = call;
            let id = conversation
                .clone()
                .unwrap_or_else(|| self.handle.records.new_id());
            if conversation.is_none() {
                let call_id = call_id.clone();
                let agent = agent.clone();
                let delegated_to = id.clone();
                self.journal.record(EventKind::DelegationStarted {
                    call_id,
                    agent,
                    delegated_to,
                })?;
            }
            // From here the top conversation must be found running after a crash, whatever the
            // specialist stores.
            self.journal.resume()?;
            self.journal.flush().await?;
            let mut ended = None;
            let answer = match self.scope.team.specialist(self.member, &agent) {
                Some(specialist) => match self.consult(specialist, &id, request).await? {
                    Err(Pause::Person(mut approvals)) => {
                        approvals.extend(self.read_decisions().await?.1);
                        return Ok(Some(Pause::Person(approvals)));
                    }
                    Err(pause) => return Ok(Some(pause)),
                    Ok(Outcome {
                        stop_reason: StopReason::Cancelled,
                        ..
                    }) => {
                        return self
                            .journal
                            .abandon(&TurnEnd::cancelled())
                            .await
                            .map(|()| None)
                            .map_err(Into::into);
                    }
                    Ok(outcome) => answer_of(&agent, ended.insert(outcome)),
                },
                None => {
                    self.journal.abandon_specialist().await?;
                    Err(ToolError::denied(format!("{agent} can no longer be asked")).uncertain())
                }
            };
            let mut end = call_end(
                &call_id,
                &name,
                answer,
                self.member.config.limits.result_chars,
            );
            end.usage = Some(std::mem::take(&mut self.journal.delegated));
            if let Some(outcome) = ended {
                end.requests = Some(outcome.requests);
                end.brakes = outcome.brakes.into();
            }
            self.journal.record(end.into_event())?;
            Ok(None)
        })
    }

    /// Runs the one turn of a specialist's conversation, until it ends or has to wait.
    async fn consult(
        &mut self,
        specialist: &'a Member,
        id: &str,
        request: String,
    ) -> Result<Result<Outcome, Pause>, TurnError> {
        let scope = Scope {
            above: self
                .scope
                .above
                .iter()
                .copied()
                .chain([self.member])
                .collect(),
            allowance: self.journal.machine.left_over(&self.rules()),
            ..self.scope.clone()
        };
        let handle = self.handle.records.handle(id);
        handle.observe(&specialist.config.sinks);
        let mut journal = handle.journal.lock().await;
        journal.load_below(self.journal.lineage()).await?;
        if journal
            .claim(&specialist.config.name, Some(&self.handle.id))
            .parent
            .as_deref()
            != Some(&self.handle.id)
        {
            return Err(TurnError::Invalid(format!(
                "the conversation {id} is not a specialist's of {}",
                self.handle.id
            )));
        }
        let mut driver = Driver::new(
            specialist,
            &handle,
            journal,
            scope,
            Some(&mut self.journal.delegated),
        );
        if driver.journal.machine.turns == 0 {
            driver.accept(Input::from(Message::user(request)))?;
        }
        match driver.turn().await? {
            Some(pause) => Ok(Err(pause)),
            None => Ok(Ok(driver
                .journal
                .machine
                .outcome
                .clone()
                .ok_or(Refused::Stopped)?)),
        }
    }
}

/// What the coordinator reads of a specialist's turn.
fn answer_of(agent: &str, outcome: &Outcome) -> Result<Value, ToolError> {
    match &outcome.answer {
        Some(answer) => Ok(answer.text().into()),
        None => Err(ToolError::failed(format!(
            "{agent} gave no answer: {}",
            outcome.error.as_deref().unwrap_or_default()
        ))),
    }
}
