//! The policies that apply to one tool for one agent, and the limiters that they count in.

use std::sync::Arc;
use std::time::Duration;

use super::limiters::{Limiter, Limiters};
use crate::tool::policy::DEFAULT_TIMEOUT;
use crate::tool::{Budget, CircuitBreaker, CircuitState, Concurrency, Policies, RateLimit, Tool};

/// The policies of one tool for one agent, with the limiters that they count in.
pub(in crate::tool) struct Guards {
    pub(in crate::tool) policies: Arc<Policies>,
    pub(in crate::tool) breaker: Option<(CircuitBreaker, Arc<Limiter>)>,
    pub(in crate::tool) budget: Option<(Budget, Arc<Limiter>)>,
    pub(in crate::tool) rate: Option<(RateLimit, Arc<Limiter>)>,
    pub(in crate::tool) slots: Option<(Concurrency, Arc<Limiter>)>,
}

impl Guards {
    /// A limit that comes from the agent's own settings counts that agent's calls alone.
    pub(in crate::tool) fn new(
        tool: &Tool,
        agent: &Arc<str>,
        agents: &Policies,
        defaults: &Policies,
        all: &Limiters,
    ) -> Self {
        let own = tool.own_policies();
        let mut policies = own
            .clone()
            .or(agents)
            .or(defaults)
            .permitted_for(tool.effect_level());
        policies.timeout.get_or_insert(DEFAULT_TIMEOUT);
        let scope =
            |is_set: fn(&Policies) -> bool| (is_set(agents) && !is_set(own)).then_some(agent);
        Self {
            breaker: policies.circuit_breaker.clone().map(|breaker| {
                let limiter = all.get(
                    scope(|layer| layer.circuit_breaker.is_some()),
                    breaker.id.as_deref(),
                    tool,
                );
                (breaker, limiter)
            }),
            budget: policies.budget.clone().map(|budget| {
                let limiter = all.get(
                    (!budget.shared).then_some(agent),
                    budget.id.as_deref(),
                    tool,
                );
                (budget, limiter)
            }),
            rate: policies.rate_limit.clone().map(|rate| {
                let limiter = all.get(
                    scope(|layer| layer.rate_limit.is_some()),
                    rate.id.as_deref(),
                    tool,
                );
                (rate, limiter)
            }),
            slots: policies.concurrency.clone().map(|slots| {
                let limiter = all.get(
                    scope(|layer| layer.concurrency.is_some()),
                    slots.id.as_deref(),
                    tool,
                );
                (slots, limiter)
            }),
            policies: Arc::new(policies),
        }
    }

    pub(in crate::tool) fn timeout(&self) -> Duration {
        self.policies.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    pub(in crate::tool) fn circuit(&self) -> Option<CircuitState> {
        self.breaker
            .as_ref()
            .map(|(_, limiter)| limiter.breaker.lock().state)
    }

    /// Whether the timeout is all there is to enforce.
    pub(in crate::tool) fn is_plain(&self) -> bool {
        *self.policies
            == Policies {
                timeout: self.policies.timeout,
                ..Policies::default()
            }
    }
}
