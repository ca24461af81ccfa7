//! Which agents get a percept.

use std::collections::HashMap;

use super::Filter;
use super::filter::patterns_matching;
use crate::{Address, Percept};

/// Picks the agents that get a percept.
pub trait Router: Send + Sync + 'static {
    /// Attaches an agent with the filters that it declares. It is called again for filters that are
    /// added later.
    fn attach(&mut self, agent: &Address, filters: &[Filter]);

    /// The agents that get `percept`, each once.
    fn route(&self, percept: &Percept) -> Vec<Address>;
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
