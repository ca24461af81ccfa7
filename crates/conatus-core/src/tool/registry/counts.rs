//! Rate limits and budgets as stored rows, so that they outlast a restart and hold for all the
//! workers of a cluster.
//!
//! The counts in memory are asked first. They follow a clock that never jumps, so a running process
//! gives no extra calls when the time of day leaps ahead.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::BoxFuture;
use crate::clock::is_ahead;
use crate::tool::{BoxError, Budget, RateLimit};

/// A count whose period is no longer than this is stored only for tools that are unsafe to repeat.
pub(in crate::tool) const SHORT_PERIOD: Duration = Duration::from_mins(1);

/// Each conflict means that another worker was counted, so only a broken store reaches this.
const MOST_CONFLICTS: u32 = 200;

/// Keeps the counts of rate limits and budgets. `Records` is one: see
/// [`Prepared::count_in`](crate::tool::Prepared::count_in).
pub trait CountStore: Send + Sync + 'static {
    /// The time of day.
    fn now(&self) -> Timestamp;

    /// The JSON that is stored under `key`.
    fn read<'a>(&'a self, key: &'a str) -> BoxFuture<'a, Result<Option<String>, BoxError>>;

    /// Makes all of the changes so that they survive a crash, or gives `false` and makes none if a
    /// count is no longer as it was read.
    fn replace(&self, changes: Vec<CountChange>) -> BoxFuture<'_, Result<bool, BoxError>>;
}

/// A new value for one count of a [`CountStore`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CountChange {
    /// The count's name.
    pub key: String,
    /// What was read.
    pub before: Option<String>,
    /// The JSON to store.
    pub after: String,
}

/// What an attempt asks of one count.
#[derive(Clone, Copy)]
pub(in crate::tool) enum Demand<'a> {
    /// One call of a rate limit.
    Token(&'a RateLimit),
    /// Units of a budget, which must have them left.
    Pay(&'a Budget, f64),
    /// Units of a budget that are spent already, whether or not it had them.
    Owe(&'a Budget, f64),
}

/// The answer to one [`Demand`].
#[derive(Clone, Copy)]
pub(in crate::tool) struct CountAnswer {
    pub(in crate::tool) is_granted: bool,
    /// For a budget, the time until it is renewed. For a rate limit that refuses, the time until it
    /// has a token.
    pub(in crate::tool) wait: Duration,
}

/// The stored row.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Count {
    /// When a rate limit was last used, or when a budget's period began.
    at: Timestamp,
    /// The calls or units that were used at that moment, or in that period.
    used: f64,
}

/// Stores all of `demands`, each under its key, or none of them if one is refused. It answers them
/// in order.
pub(in crate::tool) async fn charge(
    store: &dyn CountStore,
    demands: &[(&str, Demand<'_>)],
) -> Result<Vec<CountAnswer>, BoxError> {
    for conflicts in 0..MOST_CONFLICTS {
        let mut answers = Vec::new();
        let mut charges = Vec::new();
        let mut corrections = Vec::new();
        for &(key, demand) in demands {
            let before = store.read(key).await?;
            let now = store.now();
            let change = |count: &Count| {
                serde_json::to_string(count).map(|after| CountChange {
                    key: key.into(),
                    before: before.clone(),
                    after,
                })
            };
            let mut count = before
                .as_deref()
                .map_or(Ok(Count { at: now, used: 0.0 }), serde_json::from_str)?;
            if is_ahead(count.at, now) {
                // What was used stays used, and time counts from now. Otherwise the tool would wait
                // out the jump.
                count.at = now;
                corrections.push(change(&count)?);
            }
            answers.push(count.meet(demand, now));
            charges.push(change(&count)?);
        }
        let changes = if answers.iter().all(|answer| answer.is_granted) {
            charges
        } else {
            corrections
        };
        if changes.is_empty() || store.replace(changes).await? {
            return Ok(answers);
        }
        tokio::time::sleep(Duration::from_millis(fastrand::u64(
            0..=conflicts.min(50).into(),
        )))
        .await;
    }
    Err("other writers keep changing the count".into())
}

impl Count {
    fn meet(&mut self, demand: Demand<'_>, now: Timestamp) -> CountAnswer {
        let now = now.max(self.at);
        match demand {
            Demand::Token(rate) => self.take_token(rate, now),
            Demand::Pay(budget, price) => {
                let wait = self.renew(budget, now);
                let units = budget.units as f64;
                let is_granted = self.used < units && self.used + price <= units;
                self.used += price;
                CountAnswer { is_granted, wait }
            }
            Demand::Owe(budget, price) => {
                let wait = self.renew(budget, now);
                self.used += price;
                CountAnswer {
                    is_granted: true,
                    wait,
                }
            }
        }
    }

    fn take_token(&mut self, rate: &RateLimit, now: Timestamp) -> CountAnswer {
        let calls = f64::from(rate.calls);
        let seconds_per_call = rate.per.as_secs_f64() / calls;
        let refilled = now.duration_since(self.at).as_secs_f64() / seconds_per_call;
        self.used = (self.used.min(calls) - refilled).max(0.0) + 1.0;
        self.at = now;
        let wait = Duration::try_from_secs_f64((self.used - calls).max(0.0) * seconds_per_call)
            .unwrap_or(rate.per);
        // The clock tells whole milliseconds, so less than one is no reason to refuse.
        CountAnswer {
            is_granted: wait < Duration::from_millis(1),
            wait,
        }
    }

    /// Begins a new period if one is due, and gives what is left of the period.
    fn renew(&mut self, budget: &Budget, now: Timestamp) -> Duration {
        if now.duration_since(self.at).unsigned_abs() >= budget.per {
            *self = Self { at: now, used: 0.0 };
        }
        budget
            .per
            .saturating_sub(now.duration_since(self.at).unsigned_abs())
    }
}
