//! Tool calls from a plain agent: the same pipeline as an assistant's, as one recorded step.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::steps::Slot;
use crate::kernel::Ending;
use crate::record::inbox::StepState;
use crate::store::Batch;
use crate::tool::{CallOptions, Catalog, Prepared, ToolError};
use crate::{Approval, Context, Error, Result, Verdict};

impl Context {
    /// The tools that this agent may call.
    pub fn tools(&self) -> Catalog {
        self.kernel.agent_of(&self.instance).definition.toolbox.catalog()
    }

    /// Calls a tool. If the tool fails, the error holds a [`ToolError`].
    ///
    /// When the handler runs again, a call that succeeded is not repeated, and one that failed is repeated only if that
    /// is safe. A call that needs approval, or an unsafe one that a crash cut short, ends the attempt with an error that
    /// the handler should pass on. The mailbox then waits, and the handler runs again once a person has decided.
    pub async fn call_tool<T: DeserializeOwned>(&mut self, name: &str, arguments: impl Serialize) -> Result<T> {
        let arguments = serde_json::to_value(arguments)?;
        let slot = self.slot(&format!("tool:{name}"), &arguments)?;
        let result = match &slot.recorded {
            Some(StepState::Done(value)) => value.clone(),
            // Another attempt would only get the same answer.
            Some(StepState::Failed(error)) => return Err(Error::from(error.clone()).permanent()),
            _ => {
                let call = self.tools().prepare(name, &arguments)?;
                self.run_call(&slot, call).await?
            }
        };
        Ok(T::deserialize(result)?)
    }

    async fn run_call(&mut self, slot: &Slot, mut call: Prepared) -> Result<Value> {
        let safe = call.effect().is_safe_to_repeat();
        let refusal = match &slot.recorded {
            Some(StepState::Waiting(id)) => self.hear_decision(id, slot, &call).await?,
            Some(StepState::Started(_)) if !safe => return Err(self.ask_a_person(slot, &call, true)),
            _ if call.approval().is_some() => return Err(self.ask_a_person(slot, &call, false)),
            _ => None,
        };
        let (result, repeatable) = match refusal {
            Some(refusal) => (Err(refusal), false),
            None => {
                if !safe {
                    // A call that a crash or a stop cuts short needs a person, and one without a mark does not.
                    call.wait_for_room().await;
                    if self.kernel.stopping.reason().is_some() && self.sends_are_stored() {
                        return Err(self.interrupt(Ending::Suspended));
                    }
                    let mark = StepState::Started(uuid::Uuid::new_v4().simple().to_string());
                    self.record(slot.index, slot.step(mark), Batch::default()).await?;
                }
                let item = self.item_id().to_owned();
                let options = CallOptions {
                    idempotency_key: Some(format!("{item}-{}", slot.index)),
                    correlation_id: Some(self.correlation.clone().unwrap_or_else(|| item.clone())),
                    causation_id: Some(item),
                    ..CallOptions::default()
                };
                (self.records().counted(call).run(options).await.result, safe)
            }
        };
        let state = match &result {
            Ok(value) => StepState::Done(value.clone()),
            Err(error) if repeatable => return Err(error.clone().into()),
            Err(error) => StepState::Failed(error.clone()),
        };
        self.record(slot.index, slot.step(state), Batch::default()).await?;
        result.map_err(|error| Error::from(error).permanent())
    }

    /// Nothing if the call is approved, and otherwise the error that stands for it.
    async fn hear_decision(&mut self, id: &str, slot: &Slot, call: &Prepared) -> Result<Option<ToolError>> {
        let approval = self.records().settle(id).await.map_err(|error| self.interrupt(error.into()))?;
        // What was approved is what runs: a changed schema may have coerced the arguments in another way.
        let Some(approval) = approval.filter(|approval| approval.arguments == *call.arguments()) else {
            return Err(self.ask_a_person(slot, call, false));
        };
        let Some(decision) = approval.decision else { return Err(self.interrupt(Ending::Parked(None))) };
        Ok(match decision.verdict {
            Verdict::Approved => None,
            _ if approval.outcome_unknown => Some(ToolError::outcome_unknown()),
            Verdict::Expired => Some(ToolError::approval_expired()),
            _ => Some(ToolError::denied(decision.reason.unwrap_or_else(|| "a person denied the call".into()))),
        })
    }

    fn ask_a_person(&mut self, slot: &Slot, call: &Prepared, outcome_unknown: bool) -> Error {
        let (rule, clock) = (call.approval().cloned().unwrap_or_default(), self.records().clock());
        let approval = Approval {
            id: self.records().new_id(),
            agent: self.address().agent().into(),
            conversation: None,
            tool: call.tool().name().into(),
            arguments: call.arguments().clone(),
            outcome_unknown,
            approvers: rule.approvers,
            requested_at: clock.now(),
            expires_at: clock.after(rule.expires),
            waiting: self.address().clone(),
            refusals: Vec::new(),
            decision: None,
            decided_at: None,
        };
        let step = slot.step(StepState::Waiting(approval.id.clone()));
        self.interrupt(Ending::Parked(Some(Box::new(Raised { approval, index: slot.index, step }))))
    }
}

/// An approval to store, and the step that waits for it. Neither exists without the other.
pub(crate) struct Raised {
    pub(crate) approval: Approval,
    pub(crate) index: u32,
    pub(crate) step: crate::record::inbox::Step,
}
