//! A call as its caller and its tool see it: its options, what is authorized, and the outcome.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::catalog::Bound;
use super::extensions::Extensions;
use super::room::ProgramPlace;
use super::{ApprovalRule, CircuitState, CountStore, Effect, Policies, Tool, ToolError};

/// What a caller can say about a call, besides its arguments.
#[derive(Clone, Debug, Default)]
pub struct CallOptions {
    /// The same for every repetition of this call. Without one, an idempotent tool is not retried.
    pub idempotency_key: Option<String>,
    /// Ties related calls together. By default it is that of the tool making this call, or else a
    /// new one.
    pub correlation_id: Option<String>,
    /// The event or call that led to this one.
    pub causation_id: Option<String>,
    /// The conversation that the call belongs to.
    pub conversation_id: Option<String>,
    /// When the caller stops waiting. It can shorten the timeout, and never lengthens it.
    pub deadline: Option<Instant>,
    /// Facts for the tool and for middleware, such as a tenant or a locale. Never secrets.
    pub metadata: BTreeMap<String, String>,
}

/// A call as the tool and middleware see it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Invocation {
    /// The tool's full name.
    pub tool: Arc<str>,
    /// The version that was resolved.
    pub version: Arc<str>,
    /// The tool's effect level.
    pub effect: Effect,
    /// The agent that the toolbox is bound to.
    pub agent: Arc<str>,
    /// The validated arguments: an object.
    pub arguments: Value,
    /// Which attempt this is, from 1.
    pub attempt: u32,
    /// The same for every repetition of this call.
    pub idempotency_key: Option<String>,
    /// Ties related calls together.
    pub correlation_id: Arc<str>,
    /// The event or call that led to this one.
    pub causation_id: Option<String>,
    /// The conversation that the call belongs to.
    pub conversation_id: Option<String>,
    /// When the call is dropped. A tool always finds the end of its attempt here.
    pub deadline: Option<Instant>,
    /// The caller's [`CallOptions::metadata`].
    pub metadata: BTreeMap<String, String>,
    pub(super) extensions: Extensions,
}

/// How a call ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CallOutcome {
    /// The tool's output, or why there is none.
    pub result: Result<Value, ToolError>,
    /// The attempts made, from 1, counting those that a limit refused.
    pub attempts: u32,
    /// The time from start to end, waits included.
    pub duration: Duration,
    /// Whether the result came from the cache.
    pub cached: bool,
    /// The tool that was resolved, with its version and origin.
    pub tool: Tool,
    /// The caller.
    pub agent: Arc<str>,
    /// Ties related calls together.
    pub correlation_id: Arc<str>,
    /// The policies that applied.
    pub policies: Arc<Policies>,
    /// The state that the call left the breaker in, if there is one.
    pub circuit: Option<CircuitState>,
}

/// A call that is resolved, validated and authorized, and has not run.
///
/// It is the caller's duty to obtain the [`approval`](Self::approval), if one is needed, before it
/// calls [`run`](Self::run).
#[must_use]
pub struct Prepared {
    pub(super) bound: Arc<Bound>,
    pub(super) arguments: Value,
    pub(super) place: Option<ProgramPlace>,
    pub(super) counts: Option<Arc<dyn CountStore>>,
    pub(super) extensions: Extensions,
}

/// A clone is another call, so it waits for room of its own.
impl Clone for Prepared {
    fn clone(&self) -> Self {
        Self {
            bound: self.bound.clone(),
            arguments: self.arguments.clone(),
            place: None,
            counts: self.counts.clone(),
            extensions: self.extensions.clone(),
        }
    }
}

impl Prepared {
    /// The tool that will run.
    pub fn tool(&self) -> &Tool {
        &self.bound.entry.tool
    }

    /// The arguments that it will get, after coercion.
    pub fn arguments(&self) -> &Value {
        &self.arguments
    }

    /// The caller.
    pub fn agent(&self) -> &str {
        &self.bound.binding.agent
    }

    /// The tool's effect level.
    pub fn effect(&self) -> Effect {
        self.tool().effect_level()
    }

    /// The approval that the call needs, if any.
    pub fn approval(&self) -> Option<&ApprovalRule> {
        self.tool().approval_rule()
    }
}

impl fmt::Debug for Prepared {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Prepared")
            .field("tool", self.tool())
            .field("agent", &self.agent())
            .finish()
    }
}
