//! Which agents get a percept.

use std::collections::HashMap;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::On;
use crate::{Address, Percept};

/// Picks the agents that get a percept.
pub trait Router: Send + Sync + 'static {
    /// Attaches an agent with the filters that it declares. It is called again for filters that are
    /// added later.
    fn attach(&mut self, agent: &Address, filters: &[Filter]);

    /// The agents that get `percept`, each once.
    fn route(&self, percept: &Percept) -> Vec<Address>;
}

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
fn patterns_matching(topic: &str, mut found: impl FnMut(&str) -> bool) -> bool {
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

/// The attached agents, numbered in the order of attachment.
#[derive(Debug, Default)]
struct Members {
    agents: Vec<Address>,
    numbers: HashMap<Address, usize>,
}

impl Members {
    fn number(&mut self, agent: &Address) -> usize {
        *self.numbers.entry(agent.clone()).or_insert_with(|| {
            self.agents.push(agent.clone());
            self.agents.len() - 1
        })
    }
}

/// Picks every attached agent, whatever its filters.
#[derive(Debug, Default)]
pub struct Broadcast(Members);

impl Router for Broadcast {
    fn attach(&mut self, agent: &Address, _: &[Filter]) {
        self.0.number(agent);
    }

    fn route(&self, _: &Percept) -> Vec<Address> {
        self.0.agents.clone()
    }
}

/// Picks each agent that has a matching filter. Patterns are indexed, so their cost follows the
/// number of matches. Every predicate is tried.
#[derive(Debug, Default)]
pub struct Filtered {
    members: Members,
    by_pattern: HashMap<String, std::collections::BTreeSet<usize>>,
    predicates: Vec<(usize, Filter)>,
}

impl Router for Filtered {
    fn attach(&mut self, agent: &Address, filters: &[Filter]) {
        let number = self.members.number(agent);
        for filter in filters {
            match filter.pattern() {
                Some(pattern) => {
                    self.by_pattern
                        .entry(pattern.into())
                        .or_default()
                        .insert(number);
                }
                None => self.predicates.push((number, filter.clone())),
            }
        }
    }

    fn route(&self, percept: &Percept) -> Vec<Address> {
        let matching = self
            .predicates
            .iter()
            .filter(|(_, filter)| filter.matches(percept));
        let mut numbers: Vec<usize> = matching.map(|(number, _)| *number).collect();
        patterns_matching(percept.topic(), |pattern| {
            numbers.extend(self.by_pattern.get(pattern).into_iter().flatten());
            false
        });
        numbers.sort_unstable();
        numbers.dedup();
        numbers
            .into_iter()
            .map(|number| self.members.agents[number].clone())
            .collect()
    }
}
