//! Finding the mistakes in how a host is put together.

use std::collections::HashSet;

use super::{HostBuilder, Registration};
use crate::engine::Filter;
use crate::kernel::DIRECT;

impl HostBuilder {
    /// Every mistake, in words.
    pub(super) fn wiring_problems(&self, in_cluster: bool) -> Vec<String> {
        let mut problems: Vec<_> = self.tool_errors.iter().map(ToString::to_string).collect();
        self.check_host(&mut problems);
        let mut names = HashSet::new();
        for agent in &self.agents {
            let name = &agent.info.name;
            let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
            if !(1..=64).contains(&name.len()) || !name.bytes().all(is_plain) {
                problems.push(format!(
                    "the agent name {name:?} is not 1 to 64 letters, digits, `_` and `-`"
                ));
            }
            if !names.insert(name) {
                problems.push(format!("two agents are named `{name}`"));
            }
            self.check_agent(agent, &mut problems);
        }
        if in_cluster {
            self.check_for_cluster(&mut problems);
        }
        problems
    }

    fn check_host(&self, problems: &mut Vec<String>) {
        if self.workers == Some(0) {
            problems.push("there must be at least one worker".into());
        }
        if self.concurrency == Some(0) {
            problems.push("the concurrency limit must be at least one".into());
        }
        if self.engines.len() >= usize::from(DIRECT) {
            problems.push("there are at most 65,534 engines and timers".into());
        }
        if self.store.as_ref().is_some_and(|store| store.is_cluster()) {
            problems.push(
                "the store is a cluster, whose work hosts must claim: pass it to `cluster`, not to \
                 `store`"
                    .into(),
            );
        }
        if self
            .runners
            .iter()
            .any(|(engine, _)| engine.builder != self.id)
        {
            problems.push("a runner reports to an engine of another host".into());
        }
        let mut names = HashSet::new();
        for (name, _) in &self.engines {
            if name.trim().is_empty() {
                problems.push("an engine has a blank name".into());
            }
            if !names.insert(name) {
                problems.push(format!("two engines are named `{name}`"));
            }
        }
    }

    fn check_agent(&self, agent: &Registration, problems: &mut Vec<String>) {
        let name = &agent.info.name;
        if agent
            .info
            .topics
            .iter()
            .any(|topic| topic.trim().is_empty())
        {
            problems.push(format!("`{name}` has a blank topic pattern"));
        }
        if !agent.info.assistant && agent.filters.iter().any(Filter::batches) {
            problems.push(format!(
                "`{name}` has a subscription with a batch, which only an assistant can take"
            ));
        }
        // A notice is stored with its change, straight for its watcher, and so passes no engine.
        let with_settings = agent.filters.iter().filter(|filter| filter.has_settings());
        for pattern in with_settings.filter_map(Filter::pattern) {
            if pattern.starts_with("blackboard/") {
                problems.push(format!(
                    "`{name}` has a `when`, `key` or `batch` on `{pattern}`, which the \
                     blackboard's notices do not take: choose among them by the pattern"
                ));
            }
        }
        let mut attached = HashSet::new();
        for (engine, policies) in &agent.attachments {
            if engine.builder != self.id {
                problems.push(format!("`{name}` is attached to an engine of another host"));
            }
            if !attached.insert(engine.index) {
                problems.push(format!("`{name}` is attached to one engine twice"));
            }
            if policies.ordering.is_some() {
                problems.push(format!(
                    "`{name}` has an ordering on an attachment: a mailbox has one, so set it on \
                     the agent"
                ));
            }
        }
        if let Err(error) = agent.toolbox.check() {
            problems.push(format!("the tools of `{name}`: {error}"));
        }
    }

    /// Refuses the settings that need one process to see all of the work.
    fn check_for_cluster(&self, problems: &mut Vec<String>) {
        let mut refuse = |owner: &str, settings: [(&str, bool); 4]| {
            for (what, is_set) in settings {
                if is_set {
                    problems.push(format!("{owner} has {what}, which a cluster cannot honour"));
                }
            }
        };
        let of_host = [
            ("`store`", self.store.is_some()),
            ("`workers`", self.workers.is_some()),
            ("`seed`", self.seed.is_some()),
            ("a scheduling policy", self.scheduling.is_some()),
        ];
        refuse("the host", of_host);
        refuse("the host", self.policies.of_one_process());
        for agent in &self.agents {
            let owner = format!("`{}`", agent.info.name);
            for (_, policies) in &agent.attachments {
                refuse(&owner, policies.of_one_process());
            }
            refuse(&owner, agent.policies.of_one_process());
        }
    }
}
