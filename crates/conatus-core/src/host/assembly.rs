//! Putting a host together from its builder. This is where its mailboxes are chosen.

use std::sync::Arc;
use std::thread::available_parallelism;

use super::{Host, HostBuilder, HostState, Registration};
use crate::engine::{Feed, Loop, Timer};
use crate::executor::{AgentCode, Executor};
use crate::kernel::{Definition, Kernel, Mailboxes, Registry};
use crate::mailboxes::{ClusterMailboxes, LocalMailboxes, LocalSettings};
use crate::policy::{Policies, RoundRobin};
use crate::{Address, Records};

impl HostBuilder {
    /// Gives each agent that asked for ticks a loop engine and a timer.
    pub(super) fn add_timers(&mut self) {
        for index in 0..self.agents.len() {
            for (nth, period) in std::mem::take(&mut self.agents[index].periods)
                .into_iter()
                .enumerate()
            {
                let engine = self.engine(
                    &format!("{}.timer{nth}", self.agents[index].info.name),
                    Loop::default(),
                );
                self.runner(engine, Timer::every(period));
                self.agents[index].attach(engine);
            }
        }
    }

    /// The host, with nothing started. Its wiring has been checked.
    pub(super) fn assemble(mut self) -> Host {
        let topics = self.topics();
        let (engine_names, engines): (Vec<_>, Vec<_>) = self.engines.into_iter().unzip();
        let mut definitions = Vec::new();
        for agent in &mut self.agents {
            let has_topics = agent
                .attachments
                .iter()
                .any(|(engine, _)| *engine == topics);
            if !agent.filters.is_empty() && !has_topics {
                agent.attach(topics);
            }
            for (engine, _) in &agent.attachments {
                let name = &engine_names[usize::from(engine.index)];
                agent.info.engines.push(name.clone());
            }
            definitions.push(agent.definition(&self.policies));
        }
        let records = match &self.cluster {
            Some(cluster) => Records::shared(cluster.clone(), self.clock),
            None => Records::with(self.store, self.clock, self.seed),
        };
        let assistants = self.assistant_setup.attach(&records);
        let kernel = Arc::new(Kernel::new(
            Registry::new(definitions, engine_names),
            records,
        ));

        let mut code = Vec::new();
        let mut infos = Vec::new();
        let mut subscriptions = Vec::new();
        for agent in self.agents {
            code.push(AgentCode::new(agent.factory, agent.knowledge));
            subscriptions.push((
                Address::new(&agent.info.name),
                agent.attachments,
                agent.filters,
            ));
            infos.push(agent.info);
        }
        let capabilities = Arc::new(self.capabilities);
        let random = self
            .seed
            .map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed);
        let executor = Executor::new(kernel.clone(), code, capabilities.clone(), random);
        let mailboxes: Arc<dyn Mailboxes> = match self.cluster {
            Some(cluster) => {
                ClusterMailboxes::new(executor, cluster, self.concurrency.unwrap_or(1000))
            }
            None => {
                let half_the_cpus =
                    || available_parallelism().map_or(1, |cpus| (cpus.get() / 2).max(1));
                let settings = LocalSettings {
                    scheduling: self
                        .scheduling
                        .unwrap_or_else(|| Box::new(RoundRobin::default())),
                    workers: self.workers.unwrap_or_else(half_the_cpus),
                    concurrency: self.concurrency.unwrap_or(10_000),
                };
                LocalMailboxes::new(executor, settings)
            }
        };

        let mut feeds = Vec::new();
        for (engine, index) in engines.into_iter().zip(0..) {
            feeds.push(Feed::new(mailboxes.clone(), index, engine));
        }
        for (agent, attachments, filters) in subscriptions {
            for (engine, _) in attachments {
                feeds[usize::from(engine.index)].attach_all(&agent, &filters);
            }
        }
        Host(Arc::new(HostState {
            builder: self.id,
            kernel,
            mailboxes,
            capabilities,
            assistants,
            feeds,
            tools: self.tools,
            agents: infos,
            metrics: self.metrics,
            checks: self.checks,
            drain: self.drain,
            started: tokio::sync::Mutex::default(),
            failure: parking_lot::Mutex::default(),
        }))
    }
}

impl Registration {
    /// Its settings, with the policies that it lacks taken from the host's.
    fn definition(&self, of_host: &Policies) -> Definition {
        let policies = self.policies.clone().over(of_host);
        let mut attachments = Vec::new();
        for (engine, own) in &self.attachments {
            attachments.push((engine.index, own.clone().over(&policies)));
        }
        Definition {
            name: self.info.name.as_str().into(),
            keyed: self.info.keyed,
            policies,
            attachments,
            toolbox: self.toolbox.clone(),
            idle_time: self.idle.0,
            most_idle: self.idle.1,
            conversational: self.conversational.clone(),
        }
    }
}
