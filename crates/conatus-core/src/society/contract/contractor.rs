//! The contractor's side of Contract Net.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::state::{Contract, ContractEvent};
use super::{AWARD, CALL, advance, key_of};
use crate::society::Blackboard;
use crate::society::blackboard::{bounded, typed};
use crate::society::checks::invalid;
use crate::{Agent, Context, Percept, Result};

const LONGEST_REASON: usize = 1000;

/// An agent that bids for tasks and carries out those that it wins. Register it wrapped in
/// [`Contracting`], with the role or skill that managers call for.
///
/// An error from `bid` or `perform` is not retried. It makes the percept a dead letter, and the
/// contract goes on at once without this contractor.
///
/// ```
/// use conatus_core::society::Contractor;
/// use conatus_core::{Context, Result};
///
/// struct Courier { position: f64 }
///
/// impl Contractor for Courier {
///     type Task = f64;
///     type Output = String;
///
///     async fn bid(&mut self, pickup: f64, _: &mut Context) -> Result<Option<f64>> {
///         Ok(Some((pickup - self.position).abs()).filter(|distance| *distance < 20.0))
///     }
///
///     async fn perform(&mut self, pickup: f64, _: &mut Context) -> Result<String> {
///         Ok(format!("collected at km {pickup}"))
///     }
/// }
/// ```
pub trait Contractor: Send + 'static {
    /// What it is asked to do. It refuses a call whose task is of another type.
    type Task: DeserializeOwned + Send;
    /// What it reports.
    type Output: Serialize + Send;

    /// The cost of the task, or `None` to refuse it. The lowest cost wins. A bid reserves nothing,
    /// and one that loses gets no answer.
    fn bid(
        &mut self,
        task: Self::Task,
        cx: &mut Context,
    ) -> impl Future<Output = Result<Option<f64>>> + Send;

    /// Carries out a task that it has won.
    fn perform(
        &mut self,
        task: Self::Task,
        cx: &mut Context,
    ) -> impl Future<Output = Result<Self::Output>> + Send;

    /// Takes a percept that is neither a call nor an award. By default it is only traced.
    fn notice(
        &mut self,
        percept: &Percept,
        cx: &mut Context,
    ) -> impl Future<Output = Result> + Send {
        tracing::debug!(agent = %cx.address(), topic = percept.topic(), "neither a call for bids nor an award");
        async { Ok(()) }
    }
}

/// An agent that answers calls and awards with a [`Contractor`].
#[derive(Debug, Default)]
pub struct Contracting<C>(pub C);

impl<C: Contractor> Agent for Contracting<C> {
    async fn perceive(&mut self, percept: &Percept, cx: &mut Context) -> Result {
        if ![CALL, AWARD].contains(&percept.topic()) {
            return self.0.notice(percept, cx).await;
        }
        let id = percept.payload::<String>()?;
        let me = cx.address().clone();
        // The contract may have moved on while this waited in the mailbox.
        let Some(contract) = Blackboard::in_handler(cx)
            .read::<Contract>(&key_of(&id))
            .await?
        else {
            return Ok(());
        };
        let task = typed::<C::Task>(&key_of(&id), &contract.task);
        let (event, failure) = if percept.topic() == CALL && contract.invited.contains(&me) {
            let cost = match task {
                Ok(task) => self.0.bid(task, cx).await.and_then(finite),
                Err(_) => Ok(None),
            };
            (
                ContractEvent::Answered(me, cost.as_ref().ok().copied().flatten()),
                cost.err(),
            )
        } else if percept.topic() == AWARD && contract.is_awarded_to(&me) {
            match self.0.perform(task?, cx).await.and_then(bounded) {
                Ok(result) => (ContractEvent::Reported(me, Ok(result)), None),
                Err(error) => (
                    ContractEvent::Reported(
                        me,
                        Err(error.to_string().chars().take(LONGEST_REASON).collect()),
                    ),
                    Some(error),
                ),
            }
        } else {
            return Ok(());
        };
        match failure {
            None => advance(cx, &id, event).await,
            // It gave way to a shutdown or to another percept, and will be back. Otherwise the
            // deadline covers it.
            Some(error) if cx.cancellation().reason().is_some() => Err(error),
            // An attempt that waits for an approval takes no more steps, so this reports only a
            // true failure.
            Some(error) => advance(cx, &id, event).await.and(Err(error.permanent())),
        }
    }
}

fn finite(cost: Option<f64>) -> Result<Option<f64>> {
    if cost.is_none_or(f64::is_finite) {
        Ok(cost)
    } else {
        Err(invalid("a bid's cost must be a finite number"))
    }
}
