//! One contract, from its call to its settlement. It decides, and does no I/O.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Address;

/// The value of a contract's fact.
#[derive(Serialize, Deserialize)]
pub(super) struct Contract {
    pub(super) manager: Address,
    pub(super) task: Value,
    pub(super) result_within: Duration,
    /// Who may still bid.
    pub(super) invited: Vec<Address>,
    /// The bids that have not been awarded, best ahead.
    pub(super) bids: Vec<Bid>,
    pub(super) awarded: Option<Bid>,
    pub(super) breaches: Vec<Breach>,
    /// The bidding is round 0, and each award is one more.
    pub(super) round: u32,
    /// When the round ends.
    pub(super) deadline: Timestamp,
}

#[derive(Clone, Serialize)]
pub(super) enum ContractEvent {
    /// A cost, or a refusal.
    Answered(Address, Option<f64>),
    Reported(Address, Result<Value, String>),
    RoundEnded(u32),
}

pub(super) enum ContractStep {
    /// The event came too late, or from the wrong agent.
    Ignore,
    Wait,
    Award(Address),
    Settle(Outcome),
}

impl Contract {
    pub(super) fn is_awarded_to(&self, contractor: &Address) -> bool {
        self.awarded
            .as_ref()
            .is_some_and(|bid| bid.contractor == *contractor)
    }

    pub(super) fn apply(&mut self, event: ContractEvent) -> ContractStep {
        match event {
            ContractEvent::Answered(contractor, cost) if self.invited.contains(&contractor) => {
                self.invited.retain(|invited| *invited != contractor);
                if let Some(cost) = cost {
                    self.bids.insert(
                        self.bids.partition_point(|bid| bid.cost <= cost),
                        Bid { contractor, cost },
                    );
                }
                if self.invited.is_empty() {
                    self.award()
                } else {
                    ContractStep::Wait
                }
            }
            ContractEvent::Reported(contractor, report) => {
                match (
                    self.awarded.take_if(|bid| bid.contractor == contractor),
                    report,
                ) {
                    (None, _) => ContractStep::Ignore,
                    (Some(bid), Ok(result)) => ContractStep::Settle(Outcome::Done { bid, result }),
                    (Some(bid), Err(reason)) => {
                        self.breaches.push(Breach { bid, reason });
                        self.award()
                    }
                }
            }
            ContractEvent::RoundEnded(round) if round == self.round => {
                let reason = format!("there was no result within {:?}", self.result_within);
                self.breaches
                    .extend(self.awarded.take().map(|bid| Breach { bid, reason }));
                self.award()
            }
            _ => ContractStep::Ignore,
        }
    }

    fn award(&mut self) -> ContractStep {
        self.invited.clear();
        if self.bids.is_empty() {
            return ContractStep::Settle(if self.breaches.is_empty() {
                Outcome::NoBids
            } else {
                Outcome::AllFailed
            });
        }
        self.round += 1;
        ContractStep::Award(self.awarded.insert(self.bids.remove(0)).contractor.clone())
    }
}

/// What came of a contract.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The task was done.
    Done {
        /// By whom, and at what cost.
        bid: Bid,
        /// What the contractor reported.
        result: Value,
    },
    /// Nobody was invited, or all refused or were silent.
    NoBids,
    /// Every bidder was awarded the task in turn, and none delivered.
    AllFailed,
}

/// An offer to do a task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bid {
    /// Who made it.
    pub contractor: Address,
    /// The lowest wins, and among equals the earliest.
    pub cost: f64,
}

/// A winner that failed, or did not report in time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Breach {
    /// Its bid.
    pub bid: Bid,
    /// What went wrong.
    pub reason: String,
}
