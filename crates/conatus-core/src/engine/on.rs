//! A subscription: a topic pattern, with a condition, a key, a context and a batch for the percepts
//! that match it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use crate::digest::digest;
use crate::event::redacted_text;
use crate::percept::{Batching, check_context};
use crate::{Error, Percept, Result};

type Read<T> = Arc<dyn Fn(&Percept) -> Result<T> + Send + Sync>;

/// What wakes an agent, for [`Registration::on`](crate::Registration::on).
///
/// ```
/// use std::time::Duration;
/// use conatus_core::{Assistant, Host, Percept, engine::On, model::Scripted};
///
/// #[derive(Clone, serde::Deserialize)]
/// struct Alert { service: String, severity: String }
///
/// let alerts = On::topic("alerts/*")
///     .when(|percept| Ok(percept.payload::<Alert>()?.severity != "info"))
///     .key(|percept| Ok(percept.payload::<Alert>()?.service))
///     .batch(Duration::from_secs(30), Duration::from_secs(300));
/// Host::builder().assistant(Assistant::new(Scripted::new())).on(alerts);
/// ```
///
/// Of an agent's subscriptions, the first whose pattern matches and whose condition holds takes the
/// percept. The blackboard's notices take none of these settings, so a host does not start with one
/// on a pattern under `blackboard/`.
#[derive(Clone)]
#[must_use]
pub struct On {
    pub(super) pattern: String,
    pub(super) when: Option<Read<bool>>,
    key: Option<Read<String>>,
    context: Option<Read<Value>>,
    batch: Option<Batching>,
}

impl On {
    /// The percepts whose topic matches a [pattern](super::Filter).
    pub fn topic(pattern: &str) -> Self {
        Self {
            pattern: pattern.into(),
            when: None,
            key: None,
            context: None,
            batch: None,
        }
    }

    /// Takes only those for which `condition` holds. The others are in the account as filtered.
    ///
    /// If it fails or panics, the percept is taken, and its entry has a note of that.
    pub fn when(
        self,
        condition: impl Fn(&Percept) -> Result<bool> + Send + Sync + 'static,
    ) -> Self {
        Self {
            when: Some(Arc::new(condition)),
            ..self
        }
    }

    /// Gives each the key that `key` finds in it, and so its conversation or instance.
    ///
    /// If it fails, panics or gives a blank key, the percept keeps its own, and its entry has a
    /// note of that.
    pub fn key(self, key: impl Fn(&Percept) -> Result<String> + Send + Sync + 'static) -> Self {
        Self {
            key: Some(Arc::new(key)),
            ..self
        }
    }

    /// Gives each the [context](Percept::with_context) that `context` finds in it, as a JSON object.
    /// Tools and approval rules can then tell what the turn is about without trusting the model.
    ///
    /// If it fails or panics, the context is empty, and the percept's entry has a note of that.
    pub fn context(
        self,
        context: impl Fn(&Percept) -> Result<Value> + Send + Sync + 'static,
    ) -> Self {
        Self {
            context: Some(Arc::new(context)),
            ..self
        }
    }

    /// Gives those of one key a single turn, once none has come for `quiet`, or `max` after the
    /// first. It is for assistants. Percepts without a key are batched with each other.
    pub fn batch(self, quiet: Duration, max: Duration) -> Self {
        Self {
            batch: Some(Batching {
                group: self.pattern.to_lowercase(),
                quiet,
                max,
            }),
            ..self
        }
    }

    pub(super) fn batches(&self) -> bool {
        self.batch.is_some()
    }

    pub(super) fn has_settings(&self) -> bool {
        self.when.is_some() || self.key.is_some() || self.context.is_some() || self.batches()
    }

    /// Gives a percept that it takes its key, its context and its batch.
    pub(super) fn shape(&self, mut percept: Percept, notes: &mut Vec<String>) -> Percept {
        match self.key.as_ref().map(|key| evaluate(key, &percept)) {
            Some(Ok(key)) if key.trim().is_empty() => notes.push(self.note("key", "it is blank")),
            Some(Ok(key)) if key.len() > Percept::MAX_LABEL => {
                percept = percept.with_key(digest(key, 16))
            }
            Some(Ok(key)) => percept = percept.with_key(key),
            Some(Err(error)) => notes.push(self.note("key", error)),
            None => {}
        }
        if let Some(read) = &self.context {
            let context = evaluate(read, &percept).and_then(|context| {
                check_context(&context).map_err(Error::msg)?;
                Ok(context)
            });
            percept = percept.with_context(context.unwrap_or_else(|error| {
                notes.push(self.note("context", error));
                json!({})
            }));
        }
        let Some(batching) = &self.batch else {
            return percept;
        };
        if percept.key().is_none() {
            percept = percept.with_key(&batching.group);
        }
        percept.batched(batching.clone())
    }

    pub(super) fn note(&self, part: &str, cause: impl std::fmt::Display) -> String {
        let cause = redacted_text(cause);
        format!("the `{part}` of `{}` failed: {cause:.300}", self.pattern)
    }
}

pub(super) fn evaluate<T>(read: &Read<T>, percept: &Percept) -> Result<T> {
    catch_unwind(AssertUnwindSafe(|| read(percept)))
        .unwrap_or_else(|panic| Err(Error::from_panic(&*panic)))
}
