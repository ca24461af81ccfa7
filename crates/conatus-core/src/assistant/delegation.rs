//! The step that hands a call to a specialist. It drives the specialist's own conversation, inline.

use super::driver::{Driver, Scope};
use super::team::Member;
use super::{TurnError, TurnResult};
use crate::event::{EventKind, Input, StopReason};
use crate::model::Message;
use crate::record::abandon_specialist;
use crate::tool::ToolError;
use crate::turn::{Delegation, Ending, ended};
use crate::{Approval, BoxFuture};

impl<'a> Driver<'a> {
    /// Starts or continues a delegation. If the specialist has to wait, this gives all that the turn waits for.
    pub(super) fn delegate(&mut self, call: Delegation) -> BoxFuture<'_, Result<Option<Vec<Approval>>, TurnError>> {
        Box::pin(async move {
            let Delegation { call_id, name, agent, request, conversation } = call;
            let id = conversation.clone().unwrap_or_else(|| self.handle.records.new_id());
            if conversation.is_none() {
                let (call_id, agent, delegated_to) = (call_id.clone(), agent.clone(), id.clone());
                self.journal.record(EventKind::DelegationStarted { call_id, agent, delegated_to })?;
            }
            // From here the top conversation must be found running after a crash, whatever the specialist stores.
            self.journal.set_parked(false);
            self.journal.flush().await?;
            let answer = match self.scope.team.specialist(self.member, &agent) {
                Some(specialist) => match self.consult(specialist, &id, request).await? {
                    TurnResult { answer: Some(answer), .. } => Ok(answer.into()),
                    TurnResult { stop_reason: StopReason::AwaitingApproval, mut approvals, .. } => {
                        approvals.extend(self.read_decisions().await?.1);
                        return Ok(Some(approvals));
                    }
                    TurnResult { stop_reason: StopReason::Cancelled, .. } => {
                        return self.journal.abandon(&Ending::cancelled()).await.map(|()| None).map_err(Into::into);
                    }
                    TurnResult { error, .. } => {
                        Err(ToolError::failed(format!("{agent} gave no answer: {}", error.unwrap_or_default())))
                    }
                },
                None => {
                    let specialist = self.handle.records.handle(&id);
                    self.journal.delegated =
                        abandon_specialist(&specialist, self.scope.root, &self.scope.sinks).await?;
                    Err(ToolError::denied(format!("{agent} can no longer be asked")).uncertain())
                }
            };
            let (limit, usage) = (self.member.config.limits.result_chars, std::mem::take(&mut self.journal.delegated));
            self.journal.record(ended(&call_id, &name, answer, limit, None, Some(usage)))?;
            Ok(None)
        })
    }

    /// Runs the one turn of a specialist's conversation, as far as it goes.
    async fn consult(&mut self, specialist: &'a Member, id: &str, request: String) -> Result<TurnResult, TurnError> {
        let spent = self.journal.machine.usage().total();
        let scope = Scope {
            above: self.scope.above.iter().copied().chain([self.member]).collect(),
            allowance: self.rules().allowance.map(|tokens| tokens.saturating_sub(spent)),
            sinks: self.scope.sinks.and(&specialist.config.sinks),
            ..self.scope.clone()
        };
        let handle = self.handle.records.handle(id);
        let mut journal = handle.journal.lock().await;
        journal.load(scope.root, &scope.sinks).await?;
        if journal.claim(&specialist.config.name, Some(&self.handle.id)).parent.as_deref() != Some(&self.handle.id) {
            return Err(TurnError::Invalid(format!(
                "the conversation {id} is not a specialist's of {}",
                self.handle.id
            )));
        }
        let mut driver = Driver::new(specialist, &handle, journal, scope, Some(&mut self.journal.delegated));
        if driver.journal.machine.turns == 0 {
            driver.accept(Input::from(Message::user(request)))?;
        }
        driver.turn().await
    }
}
