//! What an agent wants to perceive, and what its filters make of a percept.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::On;
use super::on::evaluate;
use crate::Percept;

/// What an agent wants to perceive: a topic pattern, or a predicate. A `&str` converts into a
/// pattern, and so does an [`On`], which can add a condition, a key and a batch.
///
/// Patterns ignore case, and `/` splits segments:
///
/// | Pattern | Matches |
/// |---|---|
/// | `*` | every topic |
/// | `slack/*` | exactly one more segment |
/// | `slack/#` | `slack` and everything below it |
/// | anything else | that topic |
#[derive(Clone)]
pub struct Filter(Rule);

#[derive(Clone)]
enum Rule {
    Topic(String, Option<Arc<On>>),
    When(Arc<dyn Fn(&Percept) -> bool + Send + Sync>),
}

impl Filter {
    /// Matches topics by a pattern. A blank pattern matches nothing.
    pub fn topic(pattern: &str) -> Self {
        Self(Rule::Topic(pattern.to_lowercase(), None))
    }

    /// Matches the percepts for which `predicate` holds. One that panics does not hold.
    pub fn when(predicate: impl Fn(&Percept) -> bool + Send + Sync + 'static) -> Self {
        Self(Rule::When(Arc::new(predicate)))
    }

    /// Matches the percepts whose payload is a `T` for which `predicate` holds.
    pub fn payload<T: DeserializeOwned + Clone + 'static>(
        predicate: impl Fn(&T) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self::when(move |percept| percept.payload().is_ok_and(|payload| predicate(&payload)))
    }

    /// The topic pattern in lower case, unless this is a predicate.
    pub fn pattern(&self) -> Option<&str> {
        if let Rule::Topic(pattern, _) = &self.0 {
            Some(pattern)
        } else {
            None
        }
    }

    pub(super) fn subscription(&self) -> Option<&On> {
        if let Rule::Topic(_, on) = &self.0 {
            on.as_deref()
        } else {
            None
        }
    }

    pub(crate) fn batches(&self) -> bool {
        self.subscription().is_some_and(On::batches)
    }

    /// Whether it has a condition, a key or a batch.
    pub(crate) fn has_settings(&self) -> bool {
        self.subscription().is_some_and(On::has_settings)
    }

    /// Whether it matches `percept`. The condition of an [`On`] is applied later, by the engine's
    /// feed.
    pub fn matches(&self, percept: &Percept) -> bool {
        match &self.0 {
            Rule::Topic(pattern, _) => {
                patterns_matching(percept.topic(), |candidate| candidate == pattern)
            }
            Rule::When(predicate) => {
                catch_unwind(AssertUnwindSafe(|| predicate(percept))).unwrap_or(false)
            }
        }
    }
}

impl From<&str> for Filter {
    fn from(pattern: &str) -> Self {
        Self::topic(pattern)
    }
}

impl From<On> for Filter {
    fn from(on: On) -> Self {
        Self(Rule::Topic(on.pattern.to_lowercase(), Some(Arc::new(on))))
    }
}

impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.pattern().unwrap_or("<predicate>"))
    }
}

/// Visits every pattern that matches `topic`, until `found` says so. There are two more than it has
/// segments.
pub(super) fn patterns_matching(topic: &str, mut found: impl FnMut(&str) -> bool) -> bool {
    if topic.trim().is_empty() {
        return false;
    }
    let topic = topic.to_lowercase();
    let mut pattern = String::with_capacity(topic.len() + 2);
    let mut below = |prefix: &str, wildcard: &str| {
        pattern.clear();
        pattern.extend([prefix, wildcard]);
        found(&pattern)
    };
    below("", "*")
        || below(&topic, "")
        || topic
            .rsplit_once('/')
            .is_some_and(|(parent, last)| !last.is_empty() && below(parent, "/*"))
        || topic
            .match_indices('/')
            .map(|(end, _)| end)
            .chain([topic.len()])
            .any(|end| below(&topic[..end], "/#"))
}

/// What an agent's subscriptions make of a percept.
#[derive(Clone, Debug)]
pub enum Routing {
    /// It gets this one. The note says what went wrong with a condition or a key.
    Take(Percept, Option<String>),
    /// It is kept from the agent, for this reason.
    Filter(Percept, String),
}

impl Routing {
    /// Applies an agent's filters to a percept that its engine has routed to it.
    pub fn of(filters: &[Filter], percept: Percept) -> Self {
        judge(filters, percept)
    }
}

fn judge(filters: &[Filter], percept: Percept) -> Routing {
    if filters.iter().all(|filter| filter.subscription().is_none()) {
        return Routing::Take(percept, None);
    }
    let mut declined = None;
    for filter in filters.iter().filter(|filter| filter.matches(&percept)) {
        let Some(on) = filter.subscription() else {
            return Routing::Take(percept.clone(), None);
        };
        let mut notes = Vec::new();
        match on.when.as_ref().map(|when| evaluate(when, &percept)) {
            Some(Ok(false)) => {
                declined.get_or_insert(&on.pattern);
                continue;
            }
            Some(Err(error)) => notes.push(on.note("when", error)),
            Some(Ok(true)) | None => {}
        }
        let percept = on.shape(percept.clone(), &mut notes);
        return Routing::Take(percept, (!notes.is_empty()).then(|| notes.join("; ")));
    }
    match declined {
        Some(pattern) => {
            Routing::Filter(percept, format!("the `when` of `{pattern}` does not hold"))
        }
        // An engine such as the broadcast one routes without regard to filters.
        None => Routing::Take(percept, None),
    }
}
