//! Contract Net: a manager calls for bids, the best bidder is awarded the task, and the result
//! comes back as a percept.
//!
//! An open contract is one fact on the blackboard. Whoever acts on it changes that fact, and stores
//! the percepts that follow in the same batch. So no handler waits, and a crash leaves no contract
//! half moved.

mod contractor;
mod state;

use std::sync::atomic::Ordering;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::state::{Contract, ContractEvent, ContractStep};
use super::blackboard::{CONTRACTS, Draft, bounded, typed};
use super::checks::{invalid, off};
use super::directory::Label;
use super::{Blackboard, Directory, Society};
use crate::{Address, Agent, Context, Error, HostBuilder, Kind, Percept, Result};

pub use contractor::{Contracting, Contractor};
pub use state::{Bid, Breach, Outcome};

const CALL: &str = "contract/call";
const AWARD: &str = "contract/award";
const TIMEKEEPER: &str = "contract-net";
const MOST_INVITED: usize = 1000;

/// A call for bids: who is invited, and how long they have. See [`Context::call_for_bids`].
#[derive(Clone, Debug, Serialize)]
#[must_use]
pub struct Call {
    audience: Label,
    bids_within: Duration,
    result_within: Duration,
}

impl Call {
    /// Invites the agents that have this role in the directory.
    pub fn to_role(role: &str) -> Self {
        Self::to(Label::role(role))
    }

    /// Invites the agents that have this skill in the directory.
    pub fn to_skill(skill: &str) -> Self {
        Self::to(Label::skill(skill))
    }

    /// Sets when the bidding closes if some have not answered: by default after 10 seconds.
    pub fn bids_within(self, bids_within: Duration) -> Self {
        Self {
            bids_within,
            ..self
        }
    }

    /// Sets how long a winner has before the task goes to the next best: by default 10 minutes.
    pub fn result_within(self, result_within: Duration) -> Self {
        Self {
            result_within,
            ..self
        }
    }

    fn to(audience: Label) -> Self {
        Self {
            audience,
            bids_within: Duration::from_secs(10),
            result_within: Duration::from_secs(600),
        }
    }
}

/// How a contract ended. Its manager gets exactly one, on the topic [`Settlement::TOPIC`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Settlement {
    /// The id that [`Context::call_for_bids`] returned.
    pub contract: String,
    /// The task.
    pub task: Value,
    /// What came of it.
    pub outcome: Outcome,
    /// The winners that did not deliver, in order.
    pub breaches: Vec<Breach>,
}

impl Settlement {
    /// The topic of the percept that carries a settlement.
    pub const TOPIC: &str = "contract/settled";

    /// The result as a `T`, if the task was done.
    pub fn result<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let Outcome::Done { result, .. } = &self.outcome else {
            return Ok(None);
        };
        typed(&key_of(&self.contract), result).map(Some)
    }
}

impl Society {
    pub(crate) fn add_contract_net_to(host: &mut HostBuilder) {
        let society = Self::add_to(host);
        if !society.0.contract_net.swap(true, Ordering::Relaxed) {
            host.agent(TIMEKEEPER, || Timekeeper)
                .description("Keeps the deadlines of contracts.");
        }
    }
}

impl Call {
    /// Opens a contract, and returns its id.
    pub(crate) async fn offer(self, cx: &mut Context, task: impl Serialize) -> Result<String> {
        if !cx
            .capability::<Society>()
            .is_some_and(|society| society.0.contract_net.load(Ordering::Relaxed))
        {
            return Err(off("contract_net"));
        }
        if self.bids_within.is_zero() || self.result_within.is_zero() {
            return Err(invalid(
                "a call must leave some time for bids and for the result",
            ));
        }
        let task = bounded(task)?;
        let manager = cx.address().clone();
        let records = cx.records().clone();
        let audience = Directory::in_handler(cx).with(&self.audience).await?;
        if audience.len() > MOST_INVITED {
            return Err(invalid(format!(
                "a call invites at most 1,000 contractors, and {} fit",
                audience.len()
            )));
        }
        let id = cx
            .step("contract.id", (), async move { Ok(records.new_id()) })
            .await?;
        let open = |draft: &mut Draft| {
            let can_bid = |address: &Address| {
                *address != manager && !draft.operation.known_agents.is_assistant(address)
            };
            let contract = Contract {
                manager: manager.clone(),
                task: task.clone(),
                result_within: self.result_within,
                invited: audience
                    .iter()
                    .map(|entry| entry.address.clone())
                    .filter(can_bid)
                    .collect(),
                bids: Vec::new(),
                awarded: None,
                breaches: Vec::new(),
                round: 0,
                deadline: draft.operation.tx.records().clock().after(self.bids_within),
            };
            if contract.invited.is_empty() {
                return settle(draft, &id, contract, Outcome::NoBids);
            }
            for contractor in &contract.invited {
                draft
                    .operation
                    .tx
                    .send(contractor.clone(), about(&id, CALL, id.clone()))?;
            }
            begin_round(draft, &id, &contract)
        };
        Blackboard::in_handler(cx)
            .edit_any("contract.call", &key_of(&id), json!([self, task]), open)
            .await?;
        Ok(id)
    }
}

struct Timekeeper;

impl Agent for Timekeeper {
    async fn perceive(&mut self, percept: &Percept, cx: &mut Context) -> Result {
        let (id, round): (String, u32) = percept
            .payload()
            .map_err(|error| Error::from(error).permanent())?;
        advance(cx, &id, ContractEvent::RoundEnded(round)).await
    }
}

/// Applies an event to a contract, if that is still open, and carries out what follows.
async fn advance(cx: &mut Context, id: &str, event: ContractEvent) -> Result {
    let apply = |draft: &mut Draft| {
        let Some(mut contract) = draft
            .fact()
            .map(|fact| fact.read::<Contract>())
            .transpose()?
        else {
            return Ok(());
        };
        let due = contract.deadline;
        let timer = timer_id(id, &contract);
        match contract.apply(event.clone()) {
            ContractStep::Ignore => Ok(()),
            ContractStep::Wait => save(draft, &contract),
            ContractStep::Award(winner) => {
                draft.operation.tx.cancel_send(due, &timer)?;
                contract.deadline = draft
                    .operation
                    .tx
                    .records()
                    .clock()
                    .after(contract.result_within);
                draft
                    .operation
                    .tx
                    .send(winner, about(id, AWARD, id.to_owned()).with_kind(Kind::Job))?;
                begin_round(draft, id, &contract)
            }
            ContractStep::Settle(outcome) => {
                draft.operation.tx.cancel_send(due, &timer)?;
                settle(draft, id, contract, outcome)
            }
        }
    };
    Blackboard::in_handler(cx)
        .edit_any("contract.advance", &key_of(id), json!(event), apply)
        .await
}

fn begin_round(draft: &mut Draft, id: &str, contract: &Contract) -> Result {
    let end = about(id, "contract/deadline", (id.to_owned(), contract.round));
    draft.operation.tx.send_at(
        contract.deadline,
        &timer_id(id, contract),
        Address::new(TIMEKEEPER),
        end,
    )?;
    save(draft, contract)
}

fn save(draft: &mut Draft, contract: &Contract) -> Result {
    draft.post(serde_json::to_value(contract)?);
    Ok(())
}

fn settle(draft: &mut Draft, id: &str, contract: Contract, outcome: Outcome) -> Result {
    let Contract {
        manager,
        task,
        breaches,
        ..
    } = contract;
    draft.remove();
    let settlement = Settlement {
        contract: id.into(),
        task,
        outcome,
        breaches,
    };
    draft
        .operation
        .tx
        .send(manager, about(id, Settlement::TOPIC, settlement))?;
    Ok(())
}

fn about(
    id: &str,
    topic: &'static str,
    payload: impl Serialize + Send + Sync + 'static,
) -> Percept {
    Percept::new(topic, payload).with_correlation(id)
}

fn key_of(id: &str) -> String {
    format!("{CONTRACTS}{id}")
}

fn timer_id(id: &str, contract: &Contract) -> String {
    format!("{id}-{}", contract.round)
}
