//! What can be seen of calls from outside: events as they happen, and running totals.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;

use crate::tool::{CircuitState, ErrorCode, Policies, Tool, ToolError};

/// Something that happened to a call, for [`Tools::observe`](crate::tool::Tools::observe). It holds no
/// arguments or results.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ToolEvent<'a> {
    /// The tool's full name, or the name that was asked for if none was resolved.
    pub name: &'a str,
    /// The tool, if one was resolved.
    pub tool: Option<&'a Tool>,
    /// The caller.
    pub agent: &'a str,
    /// Ties related calls together.
    pub correlation_id: &'a str,
    /// What happened.
    pub kind: ToolEventKind<'a>,
}

/// Each call has one `Invoked`, and later exactly one `Succeeded` or `Failed`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum ToolEventKind<'a> {
    /// The call began.
    Invoked,
    /// The call passed its checks, and runs under these policies.
    PolicyApplied {
        /// The settings, after layering.
        policies: &'a Policies,
    },
    /// A rate limit refused an attempt.
    RateLimited {
        /// The limiter's id, or the tool's name.
        limiter: &'a str,
        /// The time until it has a token.
        retry_after: Duration,
    },
    /// A circuit breaker changed state.
    CircuitChanged {
        /// The breaker's id, or the tool's name.
        limiter: &'a str,
        /// The new state.
        state: CircuitState,
    },
    /// The call gave a result.
    Succeeded {
        /// The time from start to end.
        duration: Duration,
        /// The attempts made.
        attempts: u32,
        /// Whether the result came from the cache.
        cached: bool,
    },
    /// The call was refused, failed or was dropped.
    Failed {
        /// The cause, redacted.
        error: &'a ToolError,
        /// The time from start to end.
        duration: Duration,
        /// The attempts made.
        attempts: u32,
    },
}

/// One agent's use of tools.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct AgentToolStats {
    /// The calls begun, refused ones included.
    pub invoked: u64,
    /// The calls that gave no result.
    pub errors: u64,
    /// The full name of the last tool that was resolved.
    pub last_tool: Option<Arc<str>>,
}

impl AgentToolStats {
    pub(in crate::tool) fn invoked(&mut self, tool: Option<&Arc<str>>) {
        self.invoked += 1;
        if let Some(tool) = tool {
            self.last_tool = Some(tool.clone());
        }
    }
}

/// The totals of one tool, over all its versions and callers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ToolStats {
    /// The calls begun, refused ones included.
    pub invoked: u64,
    /// The calls that gave no result, by cause.
    pub errors: BTreeMap<ErrorCode, u64>,
    /// The attempts after the first.
    pub retries: u64,
    /// The calls answered from the cache.
    pub cache_hits: u64,
    /// The time of each call that passed its checks, waits included.
    pub total: Latency,
    /// The time that each call spent in the tool itself.
    pub execution: Latency,
}

impl ToolStats {
    pub(in crate::tool) fn failed(&mut self, error: &ToolError) {
        *self.errors.entry(error.code).or_default() += 1;
    }

    pub(in crate::tool) fn ended(
        &mut self,
        error: Option<&ToolError>,
        duration: Duration,
        progress: &CallProgress,
    ) {
        if let Some(error) = error {
            self.failed(error);
        }
        self.retries += u64::from(progress.attempts.saturating_sub(1));
        self.cache_hits += u64::from(progress.cached);
        self.total.record(duration);
        if let Some(executing) = progress.executing {
            self.execution.record(executing);
        }
    }
}

/// A histogram of durations, in the form that Prometheus takes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Latency {
    /// For each of [`BOUNDS`](Self::BOUNDS), the durations that were no longer than it.
    pub buckets: [u64; Self::BOUNDS.len()],
    /// All durations.
    pub count: u64,
    /// Their sum.
    pub sum: Duration,
}

impl Latency {
    /// The upper bounds of the buckets, in seconds.
    pub const BOUNDS: [f64; 14] = [
        0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 120.0,
    ];

    fn record(&mut self, duration: Duration) {
        let seconds = duration.as_secs_f64();
        for (bucket, bound) in self.buckets.iter_mut().zip(Self::BOUNDS) {
            *bucket += u64::from(seconds <= bound);
        }
        self.count += 1;
        self.sum = self.sum.saturating_add(duration);
    }
}

/// The present state of the limits under one id or one tool's name.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct LimiterStats {
    /// The id, or the tool's name.
    pub id: String,
    /// The agent, if only its calls are counted.
    pub agent: Option<Arc<str>>,
    /// The share of the rate limit's tokens that is spent, from 0 to 1.
    pub saturation: f64,
    /// The concurrency slots in use.
    pub in_use: usize,
    /// The calls that wait for a slot.
    pub waiting: usize,
    /// The state of the breaker.
    pub circuit: CircuitState,
}

#[derive(Clone, Copy)]
pub(in crate::tool) struct CallProgress {
    pub(in crate::tool) attempts: u32,
    pub(in crate::tool) cached: bool,
    /// The time spent in the tool itself, if it was reached.
    pub(in crate::tool) executing: Option<Duration>,
    /// Since when middleware has had the call, if it has it now.
    pub(in crate::tool) in_middleware: Option<Instant>,
}
