//! The state of rate limits, budgets and circuit breakers. They are told the time and their
//! settings, so a reload that changes a setting keeps what has been counted.

use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;

use crate::tool::deadline::after;
use crate::tool::{Budget, CircuitBreaker, RateLimit};

/// A token bucket, kept as the moment at which it is full again.
#[derive(Default)]
pub(in crate::tool) struct Bucket {
    full_at: Option<Instant>,
    period: Duration,
}

impl Bucket {
    /// Takes a token, or says how long until there is one.
    pub(in crate::tool) fn take(&mut self, rate: &RateLimit, now: Instant) -> Result<(), Duration> {
        self.period = rate.per;
        let full_at = after(
            self.full_at.map_or(now, |at| at.max(now)),
            rate.per / rate.calls,
        );
        let wait = (full_at - now).saturating_sub(rate.per);
        if !wait.is_zero() {
            return Err(wait);
        }
        self.full_at = Some(full_at);
        Ok(())
    }

    /// Gives back a token that [`take`](Self::take) gave.
    pub(in crate::tool) fn refund(&mut self, rate: &RateLimit) {
        self.full_at = self
            .full_at
            .and_then(|at| at.checked_sub(rate.per / rate.calls));
    }

    pub(in crate::tool) fn saturation(&self, now: Instant) -> Option<f64> {
        self.full_at
            .map(|at| (at - now).div_duration_f64(self.period).min(1.0))
    }
}

/// What has been spent of a budget in the present period.
#[derive(Default)]
pub(in crate::tool) struct Account {
    renews_at: Option<Instant>,
    /// Counts the periods, so that what was paid in one is not refunded in the next.
    period: u64,
    spent: f64,
}

impl Account {
    /// Pays `price` and names the period, or says how long until the next one.
    pub(in crate::tool) fn pay(
        &mut self,
        budget: &Budget,
        price: f64,
        now: Instant,
    ) -> Result<u64, Duration> {
        let renews_at = self.renew(budget, now);
        let units = budget.units as f64;
        if self.spent >= units || self.spent + price > units {
            return Err(renews_at - now);
        }
        self.spent += price;
        Ok(self.period)
    }

    pub(in crate::tool) fn refund(&mut self, period: u64, price: f64) {
        if self.period == period {
            self.spent -= price;
        }
    }

    pub(in crate::tool) fn owe(&mut self, budget: &Budget, price: f64, now: Instant) {
        self.renew(budget, now);
        self.spent += price;
    }

    /// Ends the period no later than `moment`, as when the stored one began before this process
    /// did.
    pub(in crate::tool) fn renew_by(&mut self, moment: Instant) {
        self.renews_at = self.renews_at.map(|at| at.min(moment));
    }

    fn renew(&mut self, budget: &Budget, now: Instant) -> Instant {
        if self.renews_at.is_some_and(|at| at <= now) {
            *self = Self {
                period: self.period + 1,
                ..Self::default()
            };
        }
        *self.renews_at.get_or_insert_with(|| after(now, budget.per))
    }
}

/// The state of a circuit breaker. As a number it is 0, 1 or 2.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CircuitState {
    /// Calls run.
    #[default]
    Closed,
    /// A few calls run, to test the tool.
    HalfOpen,
    /// Calls are refused.
    Open,
}

#[derive(Default)]
pub(in crate::tool) struct Breaker {
    pub(in crate::tool) state: CircuitState,
    /// Counts changes of state, so that a call admitted before one has no say after it.
    era: u64,
    failures: u32,
    probes: u32,
    open_until: Option<Instant>,
}

impl Breaker {
    /// Admits a call in the present era, or refuses it with what is left of the cooldown.
    pub(in crate::tool) fn admit(
        &mut self,
        settings: &CircuitBreaker,
        now: Instant,
    ) -> Result<u64, Option<Duration>> {
        match self.open_until {
            Some(until) if now < until => return Err(Some(until - now)),
            Some(_) => self.enter(CircuitState::HalfOpen),
            None => {}
        }
        if self.state == CircuitState::HalfOpen {
            if self.probes >= settings.probes {
                return Err(None);
            }
            self.probes += 1;
        }
        Ok(self.era)
    }

    /// Ends an admitted call. `healthy` is `None` if it showed nothing about the tool.
    pub(in crate::tool) fn settle(
        &mut self,
        settings: &CircuitBreaker,
        era: u64,
        healthy: Option<bool>,
        now: Instant,
    ) {
        if era != self.era {
            return;
        }
        let probing = self.state == CircuitState::HalfOpen;
        match healthy {
            None => self.probes = self.probes.saturating_sub(1),
            Some(true) if probing => self.enter(CircuitState::Closed),
            Some(true) => self.failures = 0,
            Some(false) if probing || self.failures + 1 >= settings.failures => {
                self.enter(CircuitState::Open);
                self.open_until = Some(after(now, settings.cooldown));
            }
            Some(false) => self.failures += 1,
        }
    }

    fn enter(&mut self, state: CircuitState) {
        *self = Self {
            state,
            era: self.era + 1,
            ..Self::default()
        };
    }
}
