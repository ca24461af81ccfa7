//! The effect level, which decides what else may be done with a call.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What running a tool does to the world. It decides retry, caching, approval and recovery after a
/// crash.
///
/// The levels are ordered from the safest to the least safe.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// Reads only.
    Pure,
    /// A write that is safe to repeat under one idempotency key.
    Idempotent,
    /// A write that is duplicated when it is repeated.
    #[default]
    Write,
    /// Reaches the real world or cannot be undone, as mail and payments do. Needs approval unless
    /// that is removed.
    External,
}

impl Effect {
    /// Whether a call may run again, with the same idempotency key, without asking anyone.
    pub fn is_safe_to_repeat(self) -> bool {
        matches!(self, Self::Pure | Self::Idempotent)
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}
