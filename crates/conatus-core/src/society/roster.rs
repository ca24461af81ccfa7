//! What the society knows of its host's agents. It does not change while the host runs.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use super::{fold, invalid};
use crate::kernel::Conversational;
use crate::{Address, Host, Percept, Result};

/// The topic of a notice is this, followed by the fact's key.
pub(super) const NOTICES: &str = "blackboard/";

#[derive(Default)]
pub(super) struct Roster {
    members: HashMap<String, Member>,
    /// The agents that declare a topic pattern under [`NOTICES`], by the whole pattern.
    declared: HashMap<String, Vec<String>>,
}

struct Member {
    keyed: bool,
    /// Weak, because an assistant can hold the society through its tools.
    assistant: Option<Weak<dyn Conversational>>,
}

impl Roster {
    pub(super) fn of(host: &Host) -> Self {
        let mut roster = Self::default();
        for info in host.agents() {
            let assistant = info
                .assistant
                .then(|| host.agent(&info.name).ok())
                .flatten()
                .and_then(|agent| {
                    agent
                        .kernel
                        .agent_of(&agent.instance)
                        .definition
                        .conversational
                        .as_ref()
                        .map(Arc::downgrade)
                });
            roster.members.insert(
                info.name.clone(),
                Member {
                    keyed: info.keyed,
                    assistant,
                },
            );
            for pattern in info
                .topics
                .iter()
                .filter(|pattern| pattern.starts_with(NOTICES))
            {
                roster
                    .declared
                    .entry(fold(pattern))
                    .or_default()
                    .push(info.name.clone());
            }
        }
        roster
    }

    /// Refuses an address that nothing could be sent to.
    pub(super) fn check(&self, address: &Address) -> Result {
        let name = address.agent();
        match (self.members.get(name), address.key()) {
            (None, _) => Err(invalid(format!("there is no agent named {name:?}"))),
            (Some(Member { keyed: false, .. }), Some(_)) => {
                Err(invalid(format!("`{name}` is not keyed")))
            }
            (_, Some(key)) if key.len() > Percept::MAX_LABEL => {
                Err(invalid("an agent's key is at most 1,024 bytes"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn is_assistant(&self, address: &Address) -> bool {
        self.members
            .get(address.agent())
            .is_some_and(|member| member.assistant.is_some())
    }

    /// The instances that get `percept` because their agents declare `pattern`. Its key picks them,
    /// as it always does.
    pub(super) fn declaring(
        &self,
        pattern: &str,
        percept: &Percept,
    ) -> impl Iterator<Item = Address> {
        self.declared
            .get(pattern)
            .into_iter()
            .flatten()
            .filter_map(move |name| {
                let member = self.members.get(name)?;
                let key = match &member.assistant {
                    Some(assistant) => assistant.upgrade()?.key(percept),
                    None => percept.key().filter(|_| member.keyed).map(String::from),
                };
                Some(key.map_or_else(|| Address::new(name), |key| Address::keyed(name, &key)))
            })
    }
}
