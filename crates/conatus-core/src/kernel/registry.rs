//! The agents and engines of a host, as they were registered. They do not change while it runs.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::errors::Refused;
use super::stats::ItemOutcome;
use crate::policy::Policies;
use crate::store::StoreError;
use crate::tool::Toolbox;
use crate::{Address, BoxFuture, Percept};

/// Which engine an item came through, which picks its policies.
pub(crate) type EngineIndex = u16;
/// An item that was sent straight to its agent.
pub(crate) const DIRECT: EngineIndex = EngineIndex::MAX;

pub(crate) struct Registry {
    agents: Vec<Registered>,
    by_name: HashMap<Arc<str>, usize>,
    engines: Vec<String>,
}

/// An agent's settings.
pub(crate) struct Definition {
    pub(crate) name: Arc<str>,
    pub(crate) keyed: bool,
    pub(crate) policies: Policies,
    /// The policies for the work of each engine that it is attached to.
    pub(crate) attachments: Vec<(EngineIndex, Policies)>,
    pub(crate) toolbox: Toolbox,
    pub(crate) idle_time: Duration,
    pub(crate) most_idle: usize,
    pub(crate) conversational: Option<Arc<dyn Conversational>>,
}

/// What the kernel must know of an agent that keeps its progress in conversations rather than in
/// steps. Both questions come up when there is no instance of the agent to ask.
pub(crate) trait Conversational: Send + Sync {
    /// The key of the instance that handles a routed percept.
    fn key(&self, percept: &Percept) -> Option<String>;

    /// Closes whatever the item with this id left open, because the kernel gives it up.
    ///
    /// It says whether the conversation accounts for the item's event. If not, the item becomes a
    /// dead letter.
    fn give_up<'a>(
        &'a self,
        address: &'a Address,
        item: &'a str,
        percept: &'a Percept,
        reason: &'a str,
    ) -> BoxFuture<'a, Result<bool, StoreError>>;
}

/// One agent, with the count of how its items have ended.
pub(crate) struct Registered {
    /// Its place in the registry.
    pub(crate) index: usize,
    pub(crate) definition: Definition,
    /// Whether a new percept may interrupt the one that an instance is handling.
    pub(crate) is_preemptive: bool,
    outcomes: [AtomicU64; ItemOutcome::COUNT],
}

impl Definition {
    fn is_preemptive(&self) -> bool {
        let attached = self.attachments.iter().map(|(_, policies)| policies);
        let mut all = attached.chain([&self.policies]);
        // A turn that gave way would be cancelled for good, so assistants are not preempted.
        self.conversational.is_none() && all.any(|policies| policies.preemption.is_some())
    }
}

impl Registry {
    pub(crate) fn new(definitions: Vec<Definition>, engines: Vec<String>) -> Self {
        let mut registry = Self {
            agents: Vec::new(),
            by_name: HashMap::new(),
            engines,
        };
        for (index, definition) in definitions.into_iter().enumerate() {
            registry.by_name.insert(definition.name.clone(), index);
            registry.agents.push(Registered {
                index,
                is_preemptive: definition.is_preemptive(),
                definition,
                outcomes: Default::default(),
            });
        }
        registry
    }

    /// Every agent, in the order of registration.
    pub(crate) fn agents(&self) -> &[Registered] {
        &self.agents
    }

    pub(crate) fn agent(&self, name: &str) -> Option<&Registered> {
        self.by_name.get(name).map(|index| &self.agents[*index])
    }

    /// The agent of an address, if it can have an instance there.
    pub(crate) fn agent_at(&self, name: &str, key: Option<&str>) -> Result<&Registered, Refused> {
        let agent = self
            .agent(name)
            .ok_or_else(|| Refused::UnknownAgent(name.into()))?;
        match key {
            Some(_) if !agent.definition.keyed => Err(Refused::Invalid("this agent is not keyed")),
            Some(key) if key.len() > Percept::MAX_LABEL => {
                Err(Refused::Invalid("a key is at most 1,024 bytes"))
            }
            _ => Ok(agent),
        }
    }

    /// The name of an engine, or nothing for [`DIRECT`].
    pub(crate) fn engine_name(&self, engine: EngineIndex) -> Option<&str> {
        self.engines.get(usize::from(engine)).map(String::as_str)
    }

    /// The engine of this name. A stored percept whose engine is gone counts as [`DIRECT`].
    pub(crate) fn engine_index(&self, name: Option<&str>) -> EngineIndex {
        let index = self
            .engines
            .iter()
            .position(|engine| Some(engine.as_str()) == name);
        index
            .and_then(|index| index.try_into().ok())
            .unwrap_or(DIRECT)
    }
}

impl Registered {
    /// The policies for work that comes through `engine`.
    pub(crate) fn policies(&self, engine: EngineIndex) -> &Policies {
        let attached = self
            .definition
            .attachments
            .iter()
            .find(|(index, _)| *index == engine);
        attached.map_or(&self.definition.policies, |(_, policies)| policies)
    }

    pub(crate) fn count(&self, outcome: ItemOutcome) {
        self.outcomes[outcome as usize].fetch_add(1, Ordering::Relaxed);
    }

    /// Counts a percept that its mailbox did not take, and passes the reason on.
    pub(crate) fn count_refusal(&self, reason: Refused) -> Refused {
        match reason {
            Refused::Full | Refused::Rejected(_) => self.count(ItemOutcome::Rejected),
            Refused::Shed => self.count(ItemOutcome::Shed),
            _ => {}
        }
        reason
    }

    pub(super) fn counted(&self, outcome: ItemOutcome) -> u64 {
        self.outcomes[outcome as usize].load(Ordering::Relaxed)
    }
}
