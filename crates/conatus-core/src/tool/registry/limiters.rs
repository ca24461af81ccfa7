//! What the policies count in. Tools and agents that name one id share a limiter.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::counts::SHORT_PERIOD;
use super::limits::{Account, Breaker, Bucket};
use super::slots::CallSlots;
use crate::tool::{LimiterStats, Tool};

/// Everything that is counted under one id or one tool's name.
#[derive(Default)]
pub(in crate::tool) struct Limiter {
    pub(in crate::tool) id: String,
    pub(in crate::tool) bucket: Mutex<Bucket>,
    pub(in crate::tool) account: Mutex<Account>,
    pub(in crate::tool) breaker: Mutex<Breaker>,
    pub(in crate::tool) slots: CallSlots,
    pub(in crate::tool) stored_bucket: StoredCount,
    pub(in crate::tool) stored_account: StoredCount,
    /// Whether a tool that is unsafe to repeat counts here. All the tools that share its limit then
    /// store their counts.
    has_unsafe_tool: AtomicBool,
}

/// The way to one row of a [`CountStore`].
#[derive(Default)]
pub(in crate::tool) struct StoredCount {
    pub(in crate::tool) key: String,
    /// The calls of one process change the row in turn, so that only other workers can cause a
    /// conflict.
    pub(in crate::tool) turn: tokio::sync::Mutex<()>,
}

impl Limiter {
    fn new(scope: &LimiterKey) -> Self {
        let LimiterKey { agent, name, is_id } = scope;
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

    pub(in crate::tool) fn is_stored(&self, period: Duration) -> bool {
        period > SHORT_PERIOD || self.has_unsafe_tool.load(Ordering::Relaxed)
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct LimiterKey {
    /// Whose calls are counted, if not everyone's.
    agent: Option<Arc<str>>,
    name: String,
    /// Whether the name is a policy's id, and not a tool's name.
    is_id: bool,
}

/// A registry's limiters. They outlive the tools, so publishing a tool again resets nothing.
#[derive(Default)]
pub(in crate::tool) struct Limiters(Mutex<BTreeMap<LimiterKey, Arc<Limiter>>>);

impl Limiters {
    pub(in crate::tool) fn get(
        &self,
        agent: Option<&Arc<str>>,
        id: Option<&str>,
        tool: &Tool,
    ) -> Arc<Limiter> {
        let name = id.unwrap_or(tool.name());
        let scope = LimiterKey {
            agent: agent.cloned(),
            name: name.to_owned(),
            is_id: id.is_some(),
        };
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

    pub(in crate::tool) fn stats(&self) -> Vec<LimiterStats> {
        let describe = |(scope, limiter): (&LimiterKey, &Arc<Limiter>)| {
            let (in_use, waiting) = limiter.slots.load();
            LimiterStats {
                id: limiter.id.clone(),
                agent: scope.agent.clone(),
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
