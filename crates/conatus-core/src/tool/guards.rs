//! Enforces the policies: the cache, then for each attempt the breaker, budget, rate limit, slot,
//! room for a program, stored counts and timeout.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout_at};

use super::call::Run;
use super::counts::{self, Demand, SHORT_PERIOD};
use super::error::readable;
use super::limits::{Account, Breaker, Bucket, after};
use super::policy::DEFAULT_TIMEOUT;
use super::slots::{Claim, Slots};
use super::{
    Budget, Charge, CircuitBreaker, CircuitState, Concurrency, CountStore, ErrorClass, ErrorCode,
    Invocation, LimiterStats, Policies, RateLimit, Tool, ToolError, ToolEventKind, cache,
};

/// Everything that is counted under one id or one tool's name.
#[derive(Default)]
pub(super) struct Limiter {
    id: String,
    bucket: Mutex<Bucket>,
    account: Mutex<Account>,
    breaker: Mutex<Breaker>,
    slots: Slots,
    stored_bucket: StoredCount,
    stored_account: StoredCount,
    /// Whether a tool that is unsafe to repeat counts here. All the tools that share its limit then
    /// store their counts.
    has_unsafe_tool: AtomicBool,
}

/// The way to one row of a [`CountStore`].
#[derive(Default)]
struct StoredCount {
    key: String,
    /// The calls of one process change the row in turn, so that only other workers can cause a
    /// conflict.
    turn: tokio::sync::Mutex<()>,
}

impl Limiter {
    fn new(scope: &Scope) -> Self {
        let (agent, name, is_id) = scope;
        let stored = |policy: &str| {
            let key = serde_json::json!([policy, agent, if *is_id { "id" } else { "tool" }, name])
                .to_string();
            StoredCount {
                key,
                ..StoredCount::default()
            }
        };
        Self {
            id: name.clone(),
            stored_bucket: stored("rate_limit"),
            stored_account: stored("budget"),
            ..Self::default()
        }
    }

    fn is_stored(&self, period: Duration) -> bool {
        period > SHORT_PERIOD || self.has_unsafe_tool.load(Ordering::Relaxed)
    }
}

/// Whose calls a limiter counts, by what name, and whether that name is an id.
type Scope = (Option<Arc<str>>, String, bool);

/// A registry's limiters. They outlive the tools, so publishing a tool again resets nothing.
#[derive(Default)]
pub(super) struct Limiters(Mutex<BTreeMap<Scope, Arc<Limiter>>>);

impl Limiters {
    fn get(&self, agent: Option<&Arc<str>>, id: Option<&str>, tool: &Tool) -> Arc<Limiter> {
        let name = id.unwrap_or(tool.name());
        let scope = (agent.cloned(), name.to_owned(), id.is_some());
        let limiter = self
            .0
            .lock()
            .entry(scope)
            .or_insert_with_key(|scope| Arc::new(Limiter::new(scope)))
            .clone();
        limiter
            .has_unsafe_tool
            .fetch_or(!tool.effect_level().is_safe_to_repeat(), Ordering::Relaxed);
        limiter
    }

    pub(super) fn stats(&self) -> Vec<LimiterStats> {
        let describe = |((agent, ..), limiter): (&Scope, &Arc<Limiter>)| {
            let (in_use, waiting) = limiter.slots.load();
            LimiterStats {
                id: limiter.id.clone(),
                agent: agent.clone(),
                saturation: limiter
                    .bucket
                    .lock()
                    .saturation(Instant::now())
                    .unwrap_or(0.0),
                in_use,
                waiting,
                circuit: limiter.breaker.lock().state,
            }
        };
        self.0.lock().iter().map(describe).collect()
    }
}

/// The policies of one tool for one agent, with the limiters that they count in.
pub(super) struct Guards {
    pub(super) policies: Arc<Policies>,
    breaker: Option<(CircuitBreaker, Arc<Limiter>)>,
    budget: Option<(Budget, Arc<Limiter>)>,
    rate: Option<(RateLimit, Arc<Limiter>)>,
    slots: Option<(Concurrency, Arc<Limiter>)>,
}

impl Guards {
    /// A limit that comes from the agent's own settings counts that agent's calls alone.
    pub(super) fn new(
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

    pub(super) fn timeout(&self) -> Duration {
        self.policies.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    pub(super) fn circuit(&self) -> Option<CircuitState> {
        self.breaker
            .as_ref()
            .map(|(_, limiter)| limiter.breaker.lock().state)
    }

    /// Whether the timeout is all there is to enforce.
    pub(super) fn is_plain(&self) -> bool {
        *self.policies
            == Policies {
                timeout: self.policies.timeout,
                ..Policies::default()
            }
    }

    pub(super) async fn enforce(&self, run: &Run, call: Invocation) -> Result<Value, ToolError> {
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

    async fn retry(&self, run: &Run, mut call: Invocation) -> Result<Value, ToolError> {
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

    async fn attempt(&self, run: &Run, call: Invocation) -> Result<Value, ToolError> {
        let deadline = call.deadline;
        let mut pass = Pass {
            guards: self,
            run,
            era: None,
            paid: None,
            began: None,
            healthy: None,
        };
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
    async fn store_counts(&self, run: &Run, store: &dyn CountStore) -> Result<(), ToolError> {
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

    fn take_token(&self, run: &Run) -> Result<(), ToolError> {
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
        run: &Run,
        agent: &Arc<str>,
        deadline: Option<Instant>,
    ) -> Result<Option<Claim<'_>>, ToolError> {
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

/// The time until the deadline, or the error for one that has passed.
pub(super) fn time_left(deadline: Option<Instant>) -> Result<Duration, ToolError> {
    match deadline.map_or(Duration::MAX, |deadline| deadline - Instant::now()) {
        Duration::ZERO => Err(too_late()),
        left => Ok(left),
    }
}

/// Waits for something that comes before the tool starts, unless the caller's deadline passes
/// first.
pub(super) async fn within<T>(
    deadline: Option<Instant>,
    wait: impl Future<Output = T>,
) -> Result<T, ToolError> {
    match deadline {
        Some(deadline) => timeout_at(deadline, wait).await.map_err(|_| too_late()),
        None => Ok(wait.await),
    }
}

fn too_late() -> ToolError {
    ToolError::new(
        ErrorCode::Timeout,
        "the call timed out before the tool could start",
    )
}

/// What an attempt pays before it runs.
fn price_ahead(budget: &Budget) -> f64 {
    if budget.charge == Charge::Call {
        budget.cost as f64
    } else {
        0.0
    }
}

fn rate_refusal(run: &Run, rate: &RateLimit, limiter: &Limiter, wait: Duration) -> ToolError {
    run.emit(ToolEventKind::RateLimited {
        limiter: &limiter.id,
        retry_after: wait,
    });
    let limit = format!("{} calls in {}", rate.calls, readable(rate.per));
    let message = format!(
        "the limit of {limit} is reached; try again in {}",
        readable(wait)
    );
    refusal(ErrorCode::RateLimited, message, limiter).retry_after(wait)
}

fn budget_refusal(budget: &Budget, limiter: &Limiter, wait: Duration) -> ToolError {
    let allowance = format!("{} units in {}", budget.units, readable(budget.per));
    let message = format!(
        "the budget of {allowance} is spent; it is renewed in {}",
        readable(wait)
    );
    refusal(ErrorCode::BudgetExceeded, message, limiter)
}

fn refusal(code: ErrorCode, message: String, limiter: &Limiter) -> ToolError {
    ToolError::new(code, message).detail("limiter", limiter.id.as_str())
}

/// One attempt's dealings with the breaker and the budget, which are settled however the attempt
/// ends.
struct Pass<'a> {
    guards: &'a Guards,
    run: &'a Run,
    era: Option<u64>,
    paid: Option<(u64, f64)>,
    began: Option<Instant>,
    healthy: Option<bool>,
}

impl Pass<'_> {
    fn pass_breaker(&mut self) -> Result<(), ToolError> {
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
        let mut breaker = limiter.breaker.lock();
        let before = breaker.state;
        let outcome = action(&mut breaker);
        let state = breaker.state;
        drop(breaker);
        if state != before {
            self.run.emit(ToolEventKind::CircuitChanged {
                limiter: &limiter.id,
                state,
            });
        }
        outcome
    }

    fn pay(&mut self) -> Result<(), ToolError> {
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
    fn charge_seconds(&mut self) -> Option<JoinHandle<()>> {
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
