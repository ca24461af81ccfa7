//! The name of one agent instance.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An agent's name and, for an instance of a keyed agent, its key. Both are case-sensitive.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct Address {
    pub(crate) agent: Arc<str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) key: Option<Arc<str>>,
}

impl Address {
    /// The agent of this name.
    pub fn new(agent: &str) -> Self {
        Self {
            agent: agent.into(),
            key: None,
        }
    }

    /// One instance of a keyed agent.
    pub fn keyed(agent: &str, key: &str) -> Self {
        Self {
            agent: agent.into(),
            key: Some(key.into()),
        }
    }

    /// The agent's name.
    pub fn agent(&self) -> &str {
        &self.agent
    }

    /// The instance's key.
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }
}

/// `name`, or `name/key`.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.key {
            Some(key) => write!(f, "{}/{key}", self.agent),
            None => f.write_str(&self.agent),
        }
    }
}
