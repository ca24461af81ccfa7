//! What a server has been told, which its handlers read.

use std::sync::Arc;

use conatus_core::BoxFuture;
use prometheus_client::registry::Registry;
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Limits, People, Token};

pub(crate) type Reload = Arc<dyn Fn() -> BoxFuture<'static, Result<(), Vec<String>>> + Send + Sync>;

pub(crate) type OnReload =
    Arc<dyn Fn() -> BoxFuture<'static, Result<Vec<String>, String>> + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) token: Token,
    pub(crate) people: People,
    pub(crate) hosts: Vec<String>,
    pub(crate) banner: Option<String>,
    pub(crate) limits: Limits,
    pub(crate) reload: Option<Reload>,
    pub(crate) on_reload: Option<OnReload>,
    pub(crate) triggers: Vec<Trigger>,
    /// The program's own metrics.
    pub(crate) registries: Vec<Arc<Registry>>,
}

/// A source of percepts, as `GET /api/triggers` lists it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Trigger {
    /// What sort of source it is, such as `webhook`, `slack` or `schedule`.
    pub kind: String,
    /// Its name.
    pub name: String,
    /// The topic of its percepts, or a pattern that covers them.
    pub topic: String,
    /// What else a reader should know, such as its route or when it fires.
    pub detail: String,
}

impl Trigger {
    /// A source of this kind and name, whose percepts match `topic`.
    pub fn new(kind: impl Into<String>, name: impl Into<String>, topic: impl Into<String>) -> Self {
        Self {
            kind: kind.into(),
            name: name.into(),
            topic: topic.into(),
            detail: String::new(),
        }
    }

    /// Sets the detail.
    #[must_use]
    pub fn detail(self, detail: impl Into<String>) -> Self {
        Self {
            detail: detail.into(),
            ..self
        }
    }
}
