//! Enforces the policies: the cache, then for each attempt the breaker, budget, rate limit, slot,
//! room for a program, stored counts and timeout.

use std::sync::Arc;

use serde_json::Value;
use tokio::time::{Instant, sleep, timeout_at};

use super::pass::{Pass, price_ahead};
use super::refusals::{budget_refusal, rate_refusal, refusal};
use super::run::{Launched, ToolRun};
use crate::tool::deadline::{after, time_left, within};
use crate::tool::definition::Body;
use crate::tool::registry::cache;
use crate::tool::registry::counts::{self, Demand};
use crate::tool::registry::guards::Guards;
use crate::tool::registry::slots::SlotClaim;
use crate::tool::{CountStore, ErrorClass, ErrorCode, Invocation, ToolError};

impl ToolRun {
    /// Everything inside the middleware. Boxing the policies keeps the future of a plain call
    /// small.
    pub(super) async fn enforce(&self, call: Invocation) -> Result<Value, ToolError> {
        let guards = &self.bound.guards;
        match &self.tool().0.body {
            Body::Function(handler) if guards.is_plain() => {
                self.execute(Launched::Function(handler), call).await
            }
            _ => Box::pin(guards.enforce(self, call)).await,
        }
    }
}

impl Guards {
    async fn enforce(&self, run: &ToolRun, call: Invocation) -> Result<Value, ToolError> {
        let Some(settings) = &self.policies.cache else {
            return self.retry(run, call).await;
        };
        let results = &run.bound.entry.results;
        let key = cache::key(settings, &call);
        if let Some(value) = results.lock().get(settings, &key) {
            run.progress.lock().cached = true;
            return Ok(value);
        }
        let value = self.retry(run, call).await?;
        results.lock().put(settings, key, value.clone());
        Ok(value)
    }

    async fn retry(&self, run: &ToolRun, mut call: Invocation) -> Result<Value, ToolError> {
        let Some(retry) = self.policies.retry.as_ref().filter(|_| run.may_repeat) else {
            return self.attempt(run, call).await;
        };
        let last_start = after(run.started, retry.within);
        let last_start = call
            .deadline
            .map_or(last_start, |deadline| deadline.min(last_start));
        loop {
            let error = match self.attempt(run, call.clone()).await {
                Err(error) if error.retryable && call.attempt <= retry.retries => error,
                finished => return finished,
            };
            let wait = retry
                .backoff(call.attempt)
                .max(error.retry_delay().unwrap_or_default());
            if after(Instant::now(), wait) >= last_start {
                return Err(error);
            }
            sleep(wait).await;
            call.attempt = call.attempt.saturating_add(1);
            run.progress.lock().attempts = call.attempt;
        }
    }

    async fn attempt(&self, run: &ToolRun, call: Invocation) -> Result<Value, ToolError> {
        let deadline = call.deadline;
        let mut pass = Pass::new(self, run);
        time_left(deadline)?;
        pass.pass_breaker()?;
        pass.pay()?;
        self.take_token(run)?;
        let _slot = self.take_slot(run, &call.agent, deadline).await?;
        let _place = run.take_place(deadline).await?;
        if let Some(store) = &run.counts {
            // This comes last, so that a stored count never has to be given back.
            let stored = within(deadline, self.store_counts(run, &**store))
                .await
                .flatten();
            stored.inspect_err(|_| self.refund_token())?;
        }
        time_left(deadline)?;
        let launched = run.launch(&call).await;
        let hurried = time_left(deadline).unwrap_or_default() < self.timeout();

        let began = *pass.began.insert(Instant::now());
        let result = match launched {
            Ok(launched) => run.execute(launched, call).await,
            Err(error) => Err(error),
        };
        let slow = self
            .breaker
            .as_ref()
            .and_then(|(settings, _)| settings.slow);
        pass.healthy = match &result {
            Ok(_) => Some(slow.is_none_or(|slow| began.elapsed() <= slow)),
            Err(error) => match error.code {
                ErrorCode::Timeout => (!hurried).then_some(false),
                ErrorCode::OutputInvalid | ErrorCode::BadCredentials => Some(false),
                code => matches!(code.class(), ErrorClass::Execution | ErrorClass::System)
                    .then_some(false),
            },
        };
        if let Some(storing) = pass.charge_seconds() {
            // The call has happened, so its result stands even if its cost cannot be stored.
            let _ = timeout_at(after(Instant::now(), self.timeout()), storing).await;
        }
        result
    }

    /// Stores the attempt in the budget and the rate limit, or refuses it and stores it in neither.
    async fn store_counts(&self, run: &ToolRun, store: &dyn CountStore) -> Result<(), ToolError> {
        let mut counted = Vec::new();
        if let Some((budget, limiter)) = self
            .budget
            .as_ref()
            .filter(|(budget, limiter)| limiter.is_stored(budget.per))
        {
            counted.push((
                limiter,
                &limiter.stored_account,
                Demand::Pay(budget, price_ahead(budget)),
            ));
        }
        if let Some((rate, limiter)) = self
            .rate
            .as_ref()
            .filter(|(rate, limiter)| limiter.is_stored(rate.per))
        {
            counted.push((limiter, &limiter.stored_bucket, Demand::Token(rate)));
        }
        let mut turns = Vec::new();
        let mut demands = Vec::new();
        for &(_, stored, demand) in &counted {
            turns.push(stored.turn.lock().await);
            demands.push((stored.key.as_str(), demand));
        }
        let answers = counts::charge(store, &demands).await.map_err(|cause| {
            ToolError::failed(format!(
                "the tool did not run, because the call could not be counted: {cause}"
            ))
            .retryable()
        })?;
        for ((limiter, _, demand), answer) in counted.into_iter().zip(answers) {
            match demand {
                Demand::Token(rate) if !answer.is_granted => {
                    return Err(rate_refusal(run, rate, limiter, answer.wait));
                }
                Demand::Token(_) => {}
                Demand::Pay(budget, _) | Demand::Owe(budget, _) => {
                    limiter
                        .account
                        .lock()
                        .renew_by(after(Instant::now(), answer.wait));
                    if !answer.is_granted {
                        return Err(budget_refusal(budget, limiter, answer.wait));
                    }
                }
            }
        }
        Ok(())
    }

    fn take_token(&self, run: &ToolRun) -> Result<(), ToolError> {
        let Some((rate, limiter)) = &self.rate else {
            return Ok(());
        };
        let Err(wait) = limiter.bucket.lock().take(rate, Instant::now()) else {
            return Ok(());
        };
        Err(rate_refusal(run, rate, limiter, wait))
    }

    fn refund_token(&self) {
        if let Some((rate, limiter)) = &self.rate {
            limiter.bucket.lock().refund(rate);
        }
    }

    async fn take_slot(
        &self,
        run: &ToolRun,
        agent: &Arc<str>,
        deadline: Option<Instant>,
    ) -> Result<Option<SlotClaim<'_>>, ToolError> {
        let Some((settings, limiter)) = &self.slots else {
            return Ok(None);
        };
        let busy = |why: &str| {
            let message = format!(
                "the tool is busy with its limit of {} calls at once, and {why}",
                settings.limit
            );
            refusal(ErrorCode::ConcurrencyLimited, message, limiter).retryable()
        };
        let mut claim = limiter
            .slots
            .claim(settings, agent)
            .ok_or_else(|| busy("the queue is full"))?;
        if claim.is_queued() {
            // A queue for one tool must not hold the places that all programs share.
            *run.place.lock() = None;
        }
        let until = after(Instant::now(), settings.wait.min(time_left(deadline)?));
        timeout_at(until, claim.granted())
            .await
            .map_err(|_| busy("none ended in time"))?;
        Ok(Some(claim))
    }
}
