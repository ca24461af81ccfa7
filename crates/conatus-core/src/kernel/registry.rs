//! Registered agents, and the table of each one's instances.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};

use super::instance::Status;
use super::stats::Outcome;
use super::{EngineIndex, Instance, Kernel, Refused};
use crate::agent::DynAgent;
use crate::policy::Policies;
use crate::store::StoreError;
use crate::tool::Toolbox;
use crate::{AccountEntry, Address, BoxFuture, Knowledge, Percept};

pub(crate) type Factory = Box<dyn Fn(&str) -> Box<dyn DynAgent> + Send + Sync>;

/// An agent as it was registered.
pub(crate) struct Definition {
    pub(crate) name: Arc<str>,
    pub(crate) factory: Factory,
    pub(crate) keyed: bool,
    pub(crate) policies: Policies,
    pub(crate) attachments: Vec<(EngineIndex, Policies)>,
    pub(crate) knowledge: Knowledge,
    pub(crate) toolbox: Toolbox,
    pub(crate) idle_time: Duration,
    pub(crate) most_idle: usize,
    pub(crate) conversational: Option<Arc<dyn Conversational>>,
}

/// What the kernel must know of an agent that keeps its progress in conversations rather than in
/// steps.
pub(crate) trait Conversational: std::any::Any + Send + Sync {
    /// The key of the instance that handles a routed percept.
    fn key(&self, percept: &Percept) -> Option<String>;

    /// The percept that tells an instance to look at the approvals that it waits for.
    fn wake(&self) -> Percept;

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

pub(crate) struct Registered {
    pub(crate) definition: Definition,
    pub(super) preemptive: bool,
    /// Whether its direct sends stay in memory, under the built-in backpressure and admission.
    pub(super) plain: bool,
    /// The instance without a key. It is never evicted.
    sole: std::sync::OnceLock<Arc<Instance>>,
    keyed: RwLock<HashMap<Arc<str>, Arc<Instance>>>,
    /// Instances with a sweep ahead of them.
    pub(super) idle: AtomicUsize,
    pub(super) outcomes: [AtomicU64; Outcome::COUNT],
    /// The ids and entries of its dead letters that were never stored percepts, oldest ahead.
    pub(super) dead: Mutex<std::collections::VecDeque<(String, AccountEntry)>>,
}

impl Registered {
    pub(super) fn new(mut definition: Definition, is_shared: bool) -> Self {
        if is_shared {
            definition.idle_time = Duration::ZERO;
        }
        let preempts = |set: &Policies| set.preemption.is_some();
        // A turn that gave way would be cancelled for good, so assistants are not preempted.
        let preemptive = definition.conversational.is_none()
            && (preempts(&definition.policies)
                || definition.attachments.iter().any(|(_, set)| preempts(set)));
        Self {
            preemptive,
            plain: !is_shared
                && definition.policies.backpressure.is_none()
                && definition.policies.admission.is_none(),
            definition,
            sole: std::sync::OnceLock::new(),
            keyed: RwLock::default(),
            idle: AtomicUsize::new(0),
            outcomes: Default::default(),
            dead: Mutex::default(),
        }
    }

    #[inline]
    pub(super) fn policies(&self, engine: EngineIndex) -> &Policies {
        let attached = self
            .definition
            .attachments
            .iter()
            .find(|(index, _)| *index == engine);
        attached.map_or(&self.definition.policies, |(_, policies)| policies)
    }

    pub(super) fn count(&self, outcome: Outcome, items: u64) {
        self.outcomes[outcome as usize].fetch_add(items, Ordering::Relaxed);
    }

    pub(super) fn instances(&self) -> Vec<Arc<Instance>> {
        self.sole
            .get()
            .into_iter()
            .chain(self.keyed.read().values())
            .cloned()
            .collect()
    }

    /// Takes the instance out of the table if `unused` holds for it. Handles to it then look it up
    /// again.
    pub(super) fn evict(
        &self,
        instance: &Instance,
        unused: impl FnOnce(&super::instance::State) -> bool,
    ) {
        let Some(key) = &instance.address.key else {
            return;
        };
        let mut table = self.keyed.write();
        let mut state = instance.lock();
        if state.status != Status::Evicted && unused(&state) {
            state.status = Status::Evicted;
            table.remove(key);
            if table.capacity() > 1024 && table.len() < table.capacity() / 8 {
                table.shrink_to_fit();
            }
        }
    }
}

impl Kernel {
    pub(crate) fn agent(&self, name: &str) -> Option<&Registered> {
        self.names.get(name).map(|index| &self.agents[*index])
    }

    #[inline]
    pub(crate) fn agent_of(&self, instance: &Instance) -> &Registered {
        &self.agents[instance.agent as usize]
    }

    /// The instance at an address, made if it is not in memory. The agent itself is built by its
    /// first item.
    pub(crate) fn instance(&self, name: &str, key: Option<&str>) -> Result<Arc<Instance>, Refused> {
        let index = *self
            .names
            .get(name)
            .ok_or_else(|| Refused::UnknownAgent(name.into()))?;
        let agent = &self.agents[index];
        let make = |key| {
            Arc::new(Instance::new(
                Address {
                    agent: agent.definition.name.clone(),
                    key,
                },
                index,
                self.now(),
            ))
        };
        let Some(key) = key else {
            return Ok(agent.sole.get_or_init(|| make(None)).clone());
        };
        if !agent.definition.keyed {
            return Err(Refused::Invalid("this agent is not keyed"));
        }
        if key.len() > Percept::MAX_LABEL {
            return Err(Refused::Invalid("a key is at most 1,024 bytes"));
        }
        if let Some(found) = agent.keyed.read().get(key) {
            return Ok(found.clone());
        }
        let mut made = false;
        let found = (agent.keyed.write().entry(key.into()))
            .or_insert_with_key(|key| {
                made = true;
                make(Some(key.clone()))
            })
            .clone();
        if made {
            // Otherwise an instance that never gets an item would stay for ever.
            self.sweep_later(&found, &mut found.lock());
        }
        Ok(found)
    }

    /// The instance that a percept for this address belongs to. A keyed agent's bare name leaves it
    /// to the percept.
    pub(crate) fn routed(
        &self,
        name: &str,
        key: Option<&str>,
        percept: &Percept,
    ) -> Result<Arc<Instance>, Refused> {
        let Some(agent) = self
            .agent(name)
            .filter(|agent| agent.definition.keyed && key.is_none())
        else {
            return self.instance(name, key);
        };
        match &agent.definition.conversational {
            Some(conversational) => self.instance(name, conversational.key(percept).as_deref()),
            None => self.instance(name, percept.key()),
        }
    }
}
