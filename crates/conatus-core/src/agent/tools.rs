//! Tool calls from a plain agent: the same pipeline as an assistant's, as one recorded step.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::steps::Slot;
use crate::gate::{self, Action, CallRecord};
use crate::kernel::{AttemptEnd, Raised};
use crate::record::inbox::StepState;
use crate::store::Batch;
use crate::tool::{CallOptions, Catalog, Prepared, Tool, ToolError};
use crate::wait::{NewWait, Wait};
use crate::{Context, Error, Result};

impl Context {
    /// The tools that this agent may call.
    pub fn tools(&self) -> Catalog {
        let agent = &self.kernel.registry.agents()[self.instance.agent()];
        agent.definition.toolbox.catalog()
    }

    /// Calls a tool. If the tool fails, the error holds a [`ToolError`].
    ///
    /// When the handler runs again, a call that succeeded is not repeated, and one that failed is
    /// repeated only if that is safe. A call that needs approval, or an unsafe one that a crash cut
    /// short, ends the attempt with an error that the handler should pass on. The mailbox then
    /// waits, and the handler runs again once a person has decided.
    pub async fn call_tool<T: DeserializeOwned>(
        &mut self,
        name: &str,
        arguments: impl Serialize,
    ) -> Result<T> {
        let arguments = serde_json::to_value(arguments)?;
        let slot = self.slot(&format!("tool:{name}"), &arguments)?;
        let result = match &slot.recorded {
            Some(StepState::Done(value)) => value.clone(),
            // Another attempt would only get the same answer.
            Some(StepState::Failed(error)) => return Err(Error::from(error.clone()).permanent()),
            _ => self.pass_gate(&slot, name, &arguments).await?,
        };
        Ok(T::deserialize(result)?)
    }

    /// Does what the gate says about a call that has no recorded result.
    async fn pass_gate(&mut self, slot: &Slot, name: &str, arguments: &Value) -> Result<Value> {
        let catalog = self.tools();
        let mut record = CallRecord::default();
        let wait;
        match &slot.recorded {
            // Only a call that is unsafe to repeat records its start.
            Some(StepState::Started(_)) => {
                record.started = true;
                record.may_have_happened = true;
            }
            Some(StepState::Waiting(id)) => {
                let approval = self
                    .records()
                    .settle_bound(id, || Tool::fingerprint_of(catalog.get(name)))
                    .await
                    .map_err(|error| self.interrupt(error.into()))?;
                // The approval is the only record of an earlier start, so without it one cannot be
                // ruled out.
                record.may_have_happened = approval
                    .as_ref()
                    .is_none_or(|approval| approval.outcome_unknown);
                wait = approval.map(|approval| Wait::Approval(Box::new(approval)));
                record.wait = wait.as_ref();
            }
            _ => {}
        }
        let error = match gate::decide(record, || catalog.prepare(name, arguments)) {
            Action::Run(call) => return self.run_call(slot, call).await,
            Action::Open(NewWait::Approval {
                call,
                outcome_unknown,
            }) => return Err(self.ask_a_person(slot, &call, outcome_unknown)),
            Action::Open(NewWait::Specialist { call, .. }) => {
                call.refuse(ToolError::denied("only an assistant can delegate"))
            }
            Action::Await(_) => return Err(self.interrupt(AttemptEnd::Parked(None))),
            // This is not recorded, so that another attempt gets further once the tool is back.
            Action::Refused(error) => return Err(error.into()),
            Action::Declined(_) | Action::Withdrawn if record.may_have_happened => {
                ToolError::outcome_unknown()
            }
            Action::Declined(error) => error,
            Action::Withdrawn => ToolError::denied("the request for approval was withdrawn"),
        };
        self.record_result(slot, Err(error)).await
    }

    async fn run_call(&mut self, slot: &Slot, mut call: Prepared) -> Result<Value> {
        let is_safe = call.effect().is_safe_to_repeat();
        if !is_safe {
            // A call that a crash or a stop cuts short needs a person, and one without a mark does
            // not.
            call.wait_for_room().await;
            if self.kernel.lifecycle.stopping.reason().is_some() && self.sends_are_stored() {
                return Err(self.interrupt(AttemptEnd::Suspended));
            }
            let mark = StepState::Started(uuid::Uuid::new_v4().simple().to_string());
            self.record(slot.index, slot.step(mark), Batch::default())
                .await?;
        }
        let item = self.item_id().to_owned();
        let options = CallOptions {
            idempotency_key: Some(format!("{item}-{}", slot.index)),
            correlation_id: Some(self.correlation.clone().unwrap_or_else(|| item.clone())),
            causation_id: Some(item),
            ..CallOptions::default()
        };
        match self.records().counted(call).run(options).await.result {
            // This is not recorded, so that another attempt makes the call again.
            Err(error) if is_safe => Err(error.into()),
            result => self.record_result(slot, result).await,
        }
    }

    /// Records a result as final, and passes it on.
    async fn record_result(
        &mut self,
        slot: &Slot,
        result: Result<Value, ToolError>,
    ) -> Result<Value> {
        let state = match &result {
            Ok(value) => StepState::Done(value.clone()),
            Err(error) => StepState::Failed(error.clone()),
        };
        self.record(slot.index, slot.step(state), Batch::default())
            .await?;
        result.map_err(|error| Error::from(error).permanent())
    }

    fn ask_a_person(&mut self, slot: &Slot, call: &Prepared, outcome_unknown: bool) -> Error {
        let mut approval =
            self.records()
                .approval_of(self.address().agent(), call, self.address().clone());
        approval.outcome_unknown = outcome_unknown;
        let step = slot.step(StepState::Waiting(approval.id.clone()));
        self.interrupt(AttemptEnd::Parked(Some(Box::new(Raised {
            approval,
            index: slot.index,
            step,
        }))))
    }
}
