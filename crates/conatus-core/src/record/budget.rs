//! Daily budgets: tokens are reserved before a request, so that a burst cannot overspend.
//!
//! A request starts if what is spent and what is reserved are together below the budget. As long as
//! no reply takes more than was reserved for it, the budget is overspent by one request at most.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::civil::Date;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Records;
use crate::store::StoreError;

/// What is reserved for the output of a request that has no cap.
const USUAL_OUTPUT: u64 = 4096;

#[derive(Default)]
pub(super) struct Reserves {
    agents: Mutex<HashMap<Arc<str>, Reserve>>,
    released: Notify,
}

#[derive(Clone, Copy, Default)]
struct Reserve {
    held: u64,
    /// All that has ever been released. It may wrap.
    released: u64,
    /// The most that a reply has taken beyond the estimate of its input, once there has been one.
    excess: Option<u64>,
}

/// An agent that pays for a request, and the tokens that it has for a day.
pub(crate) struct DailyBudget<'a> {
    pub(crate) agent: &'a Arc<str>,
    pub(crate) tokens: u64,
}

/// The size of a request, as far as it is known beforehand.
#[derive(Clone, Copy)]
pub(crate) struct Estimate {
    pub(crate) input: u64,
    pub(crate) output_cap: Option<u32>,
}

/// Tokens that are held for one request. Drop it only once the reply is charged.
pub(crate) struct Reservation {
    reserves: Arc<Reserves>,
    held: Vec<(Arc<str>, u64)>,
    input: u64,
}

impl Records {
    /// Reserves a request's tokens in each of `budgets`, and waits while other requests hold what
    /// is left of one.
    ///
    /// The inner error says which budget is spent.
    pub(crate) async fn reserve_tokens(
        &self,
        budgets: &[DailyBudget<'_>],
        day: Date,
        estimate: Estimate,
    ) -> Result<Result<Reservation, String>, StoreError> {
        let reserves = &self.0.reserves;
        loop {
            let released = reserves.released.notified();
            let mut seen = Vec::new();
            for budget in budgets {
                let released = reserves
                    .agents
                    .lock()
                    .get(budget.agent)
                    .map_or(0, |reserve| reserve.released);
                let spent = self.spent(budget.agent, day).await?;
                if spent >= budget.tokens {
                    return Ok(Err(budget.spent_message(day)));
                }
                seen.push(Seen { spent, released });
            }
            if let Some(held) = reserves.hold(budgets, &seen, estimate) {
                return Ok(Ok(Reservation {
                    reserves: reserves.clone(),
                    held,
                    input: estimate.input,
                }));
            }
            released.await;
        }
    }
}

/// What an agent had spent, and what had been released just before that was read.
struct Seen {
    spent: u64,
    released: u64,
}

impl Reserves {
    fn hold(
        &self,
        budgets: &[DailyBudget<'_>],
        seen: &[Seen],
        estimate: Estimate,
    ) -> Option<Vec<(Arc<str>, u64)>> {
        let mut agents = self.agents.lock();
        let mut held = Vec::new();
        for (budget, seen) in budgets.iter().zip(seen) {
            let reserve = agents.get(budget.agent).copied().unwrap_or_default();
            // What was released while the store was read may be spent without showing there.
            let unseen = reserve.released.wrapping_sub(seen.released);
            let left = budget.tokens - seen.spent;
            if reserve.held.saturating_add(unseen) >= left {
                return None;
            }
            let output = estimate.output_cap.map_or(USUAL_OUTPUT, u64::from);
            // An estimate can be far off, so until one has been checked two requests share what is
            // left.
            let beyond_input = reserve.excess.unwrap_or(left.div_ceil(2)).max(output);
            held.push((
                budget.agent.clone(),
                estimate.input.saturating_add(beyond_input).min(left),
            ));
        }
        for (agent, tokens) in &held {
            let reserve = agents.entry(agent.clone()).or_default();
            reserve.held = reserve.held.wrapping_add(*tokens);
        }
        Some(held)
    }
}

impl DailyBudget<'_> {
    pub(crate) fn spent_message(&self, day: Date) -> String {
        format!(
            "`{}` has used up its budget of {} tokens for {day} (UTC)",
            self.agent, self.tokens
        )
    }
}

impl Reservation {
    /// Learns from the tokens that the reply took.
    pub(crate) fn check_estimate(&self, taken: u64) {
        let mut agents = self.reserves.agents.lock();
        for (agent, _) in &self.held {
            let reserve = agents.entry(agent.clone()).or_default();
            reserve.excess = reserve.excess.max(Some(taken.saturating_sub(self.input)));
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut agents = self.reserves.agents.lock();
        for (agent, tokens) in self.held.drain(..) {
            let reserve = agents.entry(agent).or_default();
            reserve.held = reserve.held.wrapping_sub(tokens);
            reserve.released = reserve.released.wrapping_add(tokens);
        }
        self.reserves.released.notify_waiters();
    }
}
