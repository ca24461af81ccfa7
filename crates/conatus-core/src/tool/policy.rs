//! The settings of the policies. `guards` enforces them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Effect, SetupError};

pub(super) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

/// Limits on calls. They can be set on a registry, a toolbox and a tool, and for each the most
/// specific setting wins.
///
/// ```
/// use conatus_core::tool::{Policies, RateLimit, RetryPolicy};
///
/// let in_code = Policies { retry: Some(RetryPolicy::times(2)), rate_limit: Some(RateLimit::default()), ..Policies::default() };
/// let in_a_file = serde_json::json!({"retry": {"retries": 2}, "rate_limit": {"calls": 10, "per": "1s"}});
/// assert_eq!(serde_json::from_value::<Policies>(in_a_file).unwrap(), in_code);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policies {
    /// The limit on each attempt: 2 minutes unless set.
    #[serde(with = "optional_duration", skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
    /// Tries again after a retryable error, where the effect level allows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry: Option<RetryPolicy>,
    /// Refuses calls that come too fast.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate_limit: Option<RateLimit>,
    /// Caps the calls in flight, and queues the rest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub concurrency: Option<Concurrency>,
    /// Refuses calls once an allowance is spent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<Budget>,
    /// Fails fast while a tool keeps failing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub circuit_breaker: Option<CircuitBreaker>,
    /// Reuses the results of a pure tool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache: Option<Cache>,
}

/// Retry `n` waits `delay × multiplier^(n−1) × (1 ± jitter)`, or as long as the error asks if that
/// is longer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RetryPolicy {
    /// Attempts after the first: 0 by default.
    pub retries: u32,
    /// The first wait: 200 ms.
    #[serde(with = "duration")]
    pub delay: Duration,
    /// How the wait grows: 2.
    pub multiplier: f64,
    /// The share of each wait that is random: 0.2.
    pub jitter: f64,
    /// No retry starts later than this after the call began: 5 minutes.
    #[serde(with = "duration")]
    pub within: Duration,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self::times(0)
    }
}

impl RetryPolicy {
    /// Up to `retries` more attempts, with the default waits.
    pub fn times(retries: u32) -> Self {
        Self {
            retries,
            delay: Duration::from_millis(200),
            multiplier: 2.0,
            jitter: 0.2,
            within: Duration::from_mins(5),
        }
    }

    pub(super) fn backoff(&self, retry: u32) -> Duration {
        let spread = 1.0 + self.jitter * (2.0 * fastrand::f64() - 1.0);
        let growth = self.multiplier.powf(f64::from(retry - 1)).min(1e18);
        Duration::try_from_secs_f64(self.delay.as_secs_f64() * growth * spread)
            .unwrap_or(Duration::MAX)
    }
}

/// A token bucket that holds `calls` tokens and refills over `per`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RateLimit {
    /// The calls allowed in one period, and in one burst: 10 by default.
    pub calls: u32,
    /// The period: 1 second.
    #[serde(with = "duration")]
    pub per: Duration,
    /// Tools that name the same id share one bucket.
    pub id: Option<String>,
}

impl Default for RateLimit {
    fn default() -> Self {
        Self {
            calls: 10,
            per: Duration::from_secs(1),
            id: None,
        }
    }
}

/// A cap on calls in flight. Agents that wait take turns, so a busy one cannot starve the others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Concurrency {
    /// The calls that may run at once: 1 by default.
    pub limit: usize,
    /// The calls that may wait: 1,024.
    pub queue: usize,
    /// How long one may wait: 2 minutes.
    #[serde(with = "duration")]
    pub wait: Duration,
    /// Tools that name the same id share the slots.
    pub id: Option<String>,
}

impl Default for Concurrency {
    fn default() -> Self {
        Self {
            limit: 1,
            queue: 1024,
            wait: DEFAULT_TIMEOUT,
            id: None,
        }
    }
}

/// An allowance for each agent, renewed one period after its first use.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    /// The units in one period: 100 by default.
    pub units: u64,
    /// The period: 1 hour.
    #[serde(with = "duration")]
    pub per: Duration,
    /// What is paid for: each call.
    pub charge: Charge,
    /// The units that one call or one second costs: 1.
    pub cost: u64,
    /// Whether all agents spend from one allowance.
    pub shared: bool,
    /// Tools that name the same id spend from the same allowance.
    pub id: Option<String>,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            units: 100,
            per: Duration::from_hours(1),
            charge: Charge::Call,
            cost: 1,
            shared: false,
            id: None,
        }
    }
}

/// What a [`Budget`] charges for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Charge {
    /// Each attempt, before it runs.
    Call,
    /// Each second of running time, once the attempt ends.
    Second,
}

/// Opens after a run of failures, refuses calls for the cooldown, then lets a few through to test
/// the tool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CircuitBreaker {
    /// The failures in a row that open it: 5 by default.
    pub failures: u32,
    /// How long it stays open: 60 seconds.
    #[serde(with = "duration")]
    pub cooldown: Duration,
    /// The calls let through at once after the cooldown: 1.
    pub probes: u32,
    /// A success that takes longer than this counts as a failure.
    #[serde(with = "optional_duration")]
    pub slow: Option<Duration>,
    /// Tools that name the same id share one breaker.
    pub id: Option<String>,
}

impl Default for CircuitBreaker {
    fn default() -> Self {
        Self {
            failures: 5,
            cooldown: Duration::from_secs(60),
            probes: 1,
            slow: None,
            id: None,
        }
    }
}

/// Keeps the successful results of one version of a pure tool, by their arguments.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cache {
    /// How long a result is reused: 60 seconds by default.
    #[serde(with = "duration")]
    pub ttl: Duration,
    /// The results kept, of which the oldest goes first: 256.
    pub entries: usize,
    /// Whether one agent may be given a result that was made for another.
    pub shared: bool,
}

impl Default for Cache {
    fn default() -> Self {
        Self {
            ttl: Duration::from_secs(60),
            entries: 256,
            shared: false,
        }
    }
}

impl Policies {
    /// These settings, with those of `fallback` where these have none.
    #[must_use]
    pub fn or(self, fallback: &Self) -> Self {
        let fallback = fallback.clone();
        Self {
            timeout: self.timeout.or(fallback.timeout),
            retry: self.retry.or(fallback.retry),
            rate_limit: self.rate_limit.or(fallback.rate_limit),
            concurrency: self.concurrency.or(fallback.concurrency),
            budget: self.budget.or(fallback.budget),
            circuit_breaker: self.circuit_breaker.or(fallback.circuit_breaker),
            cache: self.cache.or(fallback.cache),
        }
    }

    /// These settings without those that the effect level rules out.
    #[must_use]
    pub fn permitted_for(mut self, effect: Effect) -> Self {
        self.retry = self.retry.filter(|_| effect.is_safe_to_repeat());
        self.cache = self.cache.filter(|_| effect == Effect::Pure);
        self
    }

    /// Finds a setting that cannot work, such as a limit of zero.
    pub fn check(&self) -> Result<(), SetupError> {
        let positive =
            |setting: &str, holds: bool| require(setting, holds, "must be more than zero");
        positive("timeout", self.timeout != Some(Duration::ZERO))?;
        if let Some(retry) = &self.retry {
            require(
                "retry.multiplier",
                retry.multiplier >= 1.0,
                "must be at least 1",
            )?;
            require(
                "retry.jitter",
                (0.0..=1.0).contains(&retry.jitter),
                "must be from 0 to 1",
            )?;
            positive("retry.within", !retry.within.is_zero())?;
        }
        if let Some(rate) = &self.rate_limit {
            positive("rate_limit.calls", rate.calls > 0)?;
            positive("rate_limit.per", !rate.per.is_zero())?;
        }
        if let Some(concurrency) = &self.concurrency {
            positive("concurrency.limit", concurrency.limit > 0)?;
        }
        if let Some(budget) = &self.budget {
            positive("budget.units", budget.units > 0)?;
            positive("budget.cost", budget.cost > 0)?;
            positive("budget.per", !budget.per.is_zero())?;
        }
        if let Some(breaker) = &self.circuit_breaker {
            positive("circuit_breaker.failures", breaker.failures > 0)?;
            positive("circuit_breaker.probes", breaker.probes > 0)?;
        }
        if let Some(cache) = &self.cache {
            positive("cache.ttl", !cache.ttl.is_zero())?;
            positive("cache.entries", cache.entries > 0)?;
        }
        Ok(())
    }

    /// Also refuses what a tool asks for and its effect level rules out.
    pub(super) fn check_for(&self, effect: Effect) -> Result<(), SetupError> {
        let retries = self.retry.as_ref().is_some_and(|retry| retry.retries > 0);
        require(
            "retry",
            !retries || effect.is_safe_to_repeat(),
            "needs the effect `pure` or `idempotent`",
        )?;
        require(
            "cache",
            self.cache.is_none() || effect == Effect::Pure,
            "needs the effect `pure`",
        )?;
        self.check()
    }
}

fn require(setting: &str, holds: bool, rule: &str) -> Result<(), SetupError> {
    if holds {
        Ok(())
    } else {
        Err(SetupError::new(setting, rule))
    }
}

/// Durations written like `500ms`, `90s`, `24h` or `7d`.
pub(super) mod duration {
    use std::time::Duration;

    use jiff::{Span, SpanRelativeTo};
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub(crate) fn serialize<S: Serializer>(
        duration: &Duration,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&crate::tool::error::readable(*duration))
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Duration, D::Error> {
        let text = String::deserialize(deserializer)?;
        (text.trim().to_ascii_lowercase().parse::<Span>())
            .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
            .ok()
            .and_then(|signed| Duration::try_from(signed).ok())
            .ok_or_else(|| {
                de::Error::invalid_value(
                    de::Unexpected::Str(&text),
                    &"a duration such as 500ms, 90s or 24h",
                )
            })
    }
}

mod optional_duration {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    #[derive(Serialize, Deserialize)]
    #[serde(transparent)]
    struct Written(#[serde(with = "super::duration")] Duration);

    pub(super) fn serialize<S: Serializer>(
        duration: &Option<Duration>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        duration.map(Written).serialize(serializer)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<Duration>, D::Error> {
        Ok(Option::<Written>::deserialize(deserializer)?.map(|written| written.0))
    }
}
