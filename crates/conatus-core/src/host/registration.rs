//! How one agent is set up.

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;

use super::hosted_assistant::conversation_id;
use crate::engine::Filter;
use crate::executor::Factory;
use crate::kernel::{Conversational, EngineIndex};
use crate::policy::Policies;
use crate::tool::{Tool, Toolbox};
use crate::{Address, Knowledge};

/// Names an engine of one [`HostBuilder`](super::HostBuilder), and of the host that it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EngineId {
    pub(super) builder: u64,
    pub(super) index: EngineIndex,
}

/// An agent that has been added to a [`HostBuilder`](super::HostBuilder), for further settings.
pub struct Registration {
    pub(super) info: AgentInfo,
    pub(super) factory: Factory,
    pub(super) filters: Vec<Filter>,
    pub(super) periods: Vec<Duration>,
    pub(super) attachments: Vec<(EngineId, Policies)>,
    pub(super) policies: Policies,
    pub(super) knowledge: Knowledge,
    pub(super) toolbox: Toolbox,
    pub(super) idle: (Duration, usize),
    pub(super) conversational: Option<Arc<dyn Conversational>>,
}

/// What a host says of one of its agents.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[non_exhaustive]
#[schemars(rename = "Agent")]
pub struct AgentInfo {
    /// Its name.
    pub name: String,
    /// What it is for.
    pub description: String,
    /// Whether it has an instance for each key.
    pub keyed: bool,
    /// Whether it is an assistant, and so holds conversations.
    pub assistant: bool,
    /// The topic patterns that it declares.
    pub topics: Vec<String>,
    /// The engines that it is attached to.
    pub engines: Vec<String>,
    /// Its roles.
    pub roles: Vec<String>,
    /// Its skills.
    pub skills: Vec<String>,
    /// The assistants that it can delegate to.
    pub delegates: Vec<String>,
}

impl AgentInfo {
    /// The instance that gets a percept with this key, when that is sent to the agent's name. For
    /// an assistant, the instance's own key is the [id](crate::Assistant::conversation_id) of a
    /// conversation.
    pub fn address_for(&self, key: &str) -> Address {
        if self.assistant {
            Address::keyed(&self.name, &conversation_id(&self.name, key))
        } else if self.keyed {
            Address::keyed(&self.name, key)
        } else {
            Address::new(&self.name)
        }
    }
}

impl Registration {
    pub(super) fn new(name: &str, keyed: bool, factory: Factory, toolbox: Toolbox) -> Self {
        Self {
            info: AgentInfo {
                name: name.into(),
                keyed,
                ..AgentInfo::default()
            },
            factory,
            filters: Vec::new(),
            periods: Vec::new(),
            attachments: Vec::new(),
            policies: Policies::new(),
            knowledge: Knowledge::new(),
            toolbox,
            idle: (Duration::from_secs(300), 1 << 20),
            conversational: None,
        }
    }

    /// Declares a topic pattern or another [`Filter`]. The agent gets what matches from the
    /// built-in engine, and from any filtered engine that it is attached to.
    pub fn on(&mut self, filter: impl Into<Filter>) -> &mut Self {
        let filter = filter.into();
        if let Some(pattern) = filter
            .pattern()
            .filter(|pattern| !self.info.topics.iter().any(|known| known == pattern))
        {
            self.info.topics.push(pattern.into());
        }
        self.filters.push(filter);
        self
    }

    /// Gives it a tick once a period, from a loop engine and a timer of its own.
    pub fn every(&mut self, period: Duration) -> &mut Self {
        self.periods.push(period);
        self
    }

    /// Attaches it to an engine.
    pub fn attach(&mut self, engine: EngineId) -> &mut Self {
        self.attach_with(engine, Policies::new())
    }

    /// Attaches it to an engine, with policies for the work that comes from there. A mailbox has
    /// one ordering, so that cannot be among them.
    pub fn attach_with(&mut self, engine: EngineId, policies: Policies) -> &mut Self {
        self.attachments.push((engine, policies));
        self
    }

    /// Sets policies for all of its work, ahead of the host's.
    pub fn policies(&mut self, policies: Policies) -> &mut Self {
        self.policies = policies.over(&self.policies);
        self
    }

    /// Sets what each instance knows at its beginning.
    pub fn knowledge(&mut self, knowledge: Knowledge) -> &mut Self {
        self.knowledge = knowledge;
        self
    }

    /// Gives it a tool of its own, beside the host's.
    pub fn tool(&mut self, tool: Tool) -> &mut Self {
        self.toolbox(|toolbox| toolbox.with(tool))
    }

    /// Changes its view of the host's tools: allow and deny lists, an authorizer, middleware.
    pub fn toolbox(&mut self, change: impl FnOnce(Toolbox) -> Toolbox) -> &mut Self {
        self.toolbox = change(self.toolbox.clone());
        self
    }

    /// Drops a keyed instance from memory after it has been idle for `time`, or within a second
    /// when `most` are idle already. The defaults are five minutes and 1,048,576. Its knowledge
    /// stays.
    pub fn keep_idle(&mut self, time: Duration, most: usize) -> &mut Self {
        self.idle = (time, most);
        self
    }

    /// Says what it is for.
    pub fn description(&mut self, description: impl Into<String>) -> &mut Self {
        self.info.description = description.into();
        self
    }

    /// Gives it a role in the directory.
    pub fn role(&mut self, role: impl Into<String>) -> &mut Self {
        self.info.roles.push(role.into());
        self
    }

    /// Gives it a skill in the directory.
    pub fn skill(&mut self, skill: impl Into<String>) -> &mut Self {
        self.info.skills.push(skill.into());
        self
    }
}
