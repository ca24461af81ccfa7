//! What one attempt owes the breaker and the budget.

use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::refusals::{budget_refusal, refusal};
use super::run::ToolRun;
use crate::tool::error::readable;
use crate::tool::registry::counts::{self, Demand};
use crate::tool::registry::guards::Guards;
use crate::tool::registry::limiters::Limiter;
use crate::tool::registry::limits::Breaker;
use crate::tool::{Budget, Charge, ErrorCode, ToolError, ToolEventKind};

/// One attempt's dealings with the breaker and the budget, which are settled however the attempt
/// ends.
pub(super) struct Pass<'a> {
    guards: &'a Guards,
    run: &'a ToolRun,
    era: Option<u64>,
    paid: Option<(u64, f64)>,
    pub(super) began: Option<Instant>,
    pub(super) healthy: Option<bool>,
}

impl<'a> Pass<'a> {
    pub(super) fn new(guards: &'a Guards, run: &'a ToolRun) -> Self {
        Self {
            guards,
            run,
            era: None,
            paid: None,
            began: None,
            healthy: None,
        }
    }

    pub(super) fn pass_breaker(&mut self) -> Result<(), ToolError> {
        let Some((settings, limiter)) = &self.guards.breaker else {
            return Ok(());
        };
        let admitted =
            self.with_breaker(limiter, |breaker| breaker.admit(settings, Instant::now()));
        self.era = Some(admitted.map_err(|cooldown| {
            let refused = |message| refusal(ErrorCode::CircuitOpen, message, limiter).retryable();
            match cooldown {
                Some(wait) => refused(format!(
                    "the tool keeps failing, and is paused for {}",
                    readable(wait)
                ))
                .detail("circuit_state", "open")
                .retry_after(wait),
                None => refused("the tool kept failing, and is being tested".into())
                    .detail("circuit_state", "half_open"),
            }
        })?);
        Ok(())
    }

    fn with_breaker<T>(&self, limiter: &Limiter, action: impl FnOnce(&mut Breaker) -> T) -> T {
        // Observers are told only after the lock is released, since they may ask for the stats.
        let (before, outcome, state) = {
            let mut breaker = limiter.breaker.lock();
            let before = breaker.state;
            let outcome = action(&mut breaker);
            (before, outcome, breaker.state)
        };
        if state != before {
            self.run.emit(ToolEventKind::CircuitChanged {
                limiter: &limiter.id,
                state,
            });
        }
        outcome
    }

    pub(super) fn pay(&mut self) -> Result<(), ToolError> {
        let Some((budget, limiter)) = &self.guards.budget else {
            return Ok(());
        };
        let price = price_ahead(budget);
        let paid = limiter.account.lock().pay(budget, price, Instant::now());
        let period = paid.map_err(|wait| budget_refusal(budget, limiter, wait))?;
        self.paid = Some((period, price));
        Ok(())
    }

    /// Charges a budget of seconds for the attempt, once. A task stores the cost, so a cancelled
    /// call pays too.
    pub(super) fn charge_seconds(&mut self) -> Option<JoinHandle<()>> {
        let (budget, limiter) = self
            .guards
            .budget
            .as_ref()
            .filter(|(budget, _)| budget.charge == Charge::Second)?;
        let began = self.began?;
        self.paid.take()?;
        let price = began.elapsed().as_secs_f64() * budget.cost as f64;
        limiter.account.lock().owe(budget, price, Instant::now());

        let store = self
            .run
            .counts
            .clone()
            .filter(|_| limiter.is_stored(budget.per))?;
        let budget = budget.clone();
        let limiter = limiter.clone();
        Some(tokio::runtime::Handle::try_current().ok()?.spawn(async move {
            let stored = &limiter.stored_account;
            let _turn = stored.turn.lock().await;
            if let Err(cause) = counts::charge(&*store, &[(&stored.key, Demand::Owe(&budget, price))]).await {
                tracing::warn!(budget = limiter.id, %cause, "the seconds of a call are counted in memory alone");
            }
        }))
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        let now = Instant::now();
        self.charge_seconds();
        if let (Some((_, limiter)), Some((period, price)), None) =
            (&self.guards.budget, self.paid, self.began)
        {
            limiter.account.lock().refund(period, price);
        }
        if let (Some((settings, limiter)), Some(era)) = (&self.guards.breaker, self.era) {
            self.with_breaker(limiter, |breaker| {
                breaker.settle(settings, era, self.healthy, now)
            });
        }
    }
}

/// What an attempt pays before it runs.
pub(super) fn price_ahead(budget: &Budget) -> f64 {
    if budget.charge == Charge::Call {
        budget.cost as f64
    } else {
        0.0
    }
}
