//! Checking a host's wiring, and starting it in order.

use std::collections::HashSet;
use std::sync::Arc;
use std::thread::available_parallelism;

use super::{EngineId, Host, HostBuilder, Inner, Registration, waking};
use crate::engine::{Feed, Filter, Loop, Timer};
use crate::kernel::{DIRECT, Definition, Kernel, Settings};
use crate::policy::{Policies, RoundRobin};
use crate::store::StoreError;
use crate::{Address, Error, Records, Result, Stopped};

/// A host did not start. Whatever had started has been stopped again.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The mistakes in how it was put together.
    #[error("the host is wired wrongly: {}", .0.join("; "))]
    Wiring(Vec<String>),
    /// The stored work could not be taken up.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The cluster could not be joined.
    #[error("the cluster could not be joined: {0}")]
    Cluster(Error),
    /// A service did not start.
    #[error("a service did not start: {0}")]
    Service(Error),
}

impl HostBuilder {
    /// Checks the wiring, and then starts the kernel with its stored work, the runners and the
    /// services, in that order.
    pub async fn start(mut self) -> Result<Host, StartError> {
        self.add_timers();
        let problems = [
            self.bind_assistants(),
            self.problems(),
            self.beyond_a_cluster(),
        ]
        .concat();
        if !problems.is_empty() {
            return Err(StartError::Wiring(problems));
        }
        let runners = std::mem::take(&mut self.runners);
        let (early, late): (Vec<_>, Vec<_>) = self
            .services
            .drain(..)
            .partition(|service| service.outlasts_agents());
        let roster = std::mem::take(&mut self.roster);
        let host = self.assemble();
        roster.attach(&host);
        let starting = async {
            let mut started = host.0.started.lock().await;
            if let Some(cluster) = &host.0.cluster {
                cluster
                    .join(host.0.kernel.clone())
                    .await
                    .map_err(StartError::Cluster)?;
            }
            host.records().upgrade().await?;
            // Before any service, which may deliver: the inbox must be read before it is written.
            let suspects = match &host.0.cluster {
                Some(_) => Vec::new(),
                None => host.0.kernel.recover().await?,
            };
            for mut service in early {
                service.start(&host).await.map_err(StartError::Service)?;
                started.services.push(service);
            }
            host.resume_turns().await?;
            host.0.kernel.start(suspects);
            if host.assistants().next().is_some() {
                started.wakers.spawn(waking::wake_as_models_allow(
                    host.records().clone(),
                    host.routes(),
                ));
                started
                    .wakers
                    .spawn(waking::wake_when_clock_goes_back(host.records().clone()));
            }
            for (engine, runner) in runners {
                started
                    .runners
                    .extend(host.feed(engine).map(|feed| feed.start(runner)));
            }
            for mut service in late {
                service.start(&host).await.map_err(StartError::Service)?;
                started.services.push(service);
            }
            Ok(())
        };
        if let Err(error) = starting.await {
            host.stop().await;
            return Err(error);
        }
        Ok(host)
    }

    /// Starts the host, runs it until SIGINT, SIGTERM or a [fatal error](Host::fail), and stops it.
    ///
    /// A second signal gives up on the drain. Stored work is taken up at the next start either way.
    pub async fn run(self) -> Result<Stopped> {
        // A worker waits for its cluster for as long as that takes.
        let mut signals = Signals::listen()?;
        let is_worker = self.cluster.is_some();
        let host = tokio::select! {
            biased;
            host = self.start() => host?,
            () = signals.next(), if is_worker => return Ok(Stopped::default()),
        };
        let signalled = tokio::select! {
            () = signals.next() => true,
            () = host.stopping() => false,
        };
        let second_signal = async {
            if !signalled {
                signals.next().await;
            }
            signals.next().await;
            host.0.kernel.hurry();
            std::future::pending().await
        };
        let stopped = tokio::select! {
            stopped = host.stop() => stopped,
            never = second_signal => never,
        };
        let failure = host.0.failure.lock().take();
        failure.map_or(Ok(stopped), Err)
    }

    /// Gives each agent that asked for ticks a loop engine and a timer.
    fn add_timers(&mut self) {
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

    fn problems(&self) -> Vec<String> {
        let mut problems: Vec<_> = self.tool_errors.iter().map(ToString::to_string).collect();
        let mut check =
            |fine: bool, problem: &dyn Fn() -> String| problems.extend((!fine).then(problem));
        check(self.workers != Some(0), &|| {
            "there must be at least one worker".into()
        });
        check(self.concurrency != Some(0), &|| {
            "the concurrency limit must be at least one".into()
        });
        check(self.engines.len() < usize::from(DIRECT), &|| {
            "there are at most 65,534 engines and timers".into()
        });
        check(
            !self.store.as_ref().is_some_and(|store| store.is_cluster()),
            &|| {
                "the store is a cluster, whose work hosts must claim: pass it to `cluster`, not to `store`".into()
            },
        );
        let ours = |engine: &EngineId| engine.builder == self.id;
        check(self.runners.iter().all(|(engine, _)| ours(engine)), &|| {
            "a runner reports to an engine of another host".into()
        });
        let mut engines = HashSet::new();
        let mut agents = HashSet::new();
        for (name, _) in &self.engines {
            check(!name.trim().is_empty(), &|| {
                "an engine has a blank name".into()
            });
            check(engines.insert(name), &|| {
                format!("two engines are named `{name}`")
            });
        }
        for Registration {
            info,
            attachments,
            toolbox,
            filters,
            ..
        } in &self.agents
        {
            let name = &info.name;
            let plain = |letter: u8| letter.is_ascii_alphanumeric() || b"_-".contains(&letter);
            let valid = (1..=64).contains(&name.len()) && name.bytes().all(plain);
            check(valid, &|| {
                format!("the agent name {name:?} is not 1 to 64 letters, digits, `_` and `-`")
            });
            check(agents.insert(name), &|| {
                format!("two agents are named `{name}`")
            });
            check(
                info.topics.iter().all(|topic| !topic.trim().is_empty()),
                &|| format!("`{name}` has a blank topic pattern"),
            );
            check(
                info.assistant || !filters.iter().any(Filter::batches),
                &|| {
                    format!(
                        "`{name}` has a subscription with a batch, which only an assistant can take"
                    )
                },
            );
            let mut attached = HashSet::new();
            for (engine, policies) in attachments {
                check(ours(engine), &|| {
                    format!("`{name}` is attached to an engine of another host")
                });
                check(attached.insert(engine.index), &|| {
                    format!("`{name}` is attached to one engine twice")
                });
                let one_ordering = || {
                    format!(
                        "`{name}` has an ordering on an attachment: a mailbox has one, so set it on the agent"
                    )
                };
                check(policies.ordering.is_none(), &one_ordering);
            }
            if let Err(error) = toolbox.check() {
                check(false, &|| format!("the tools of `{name}`: {error}"));
            }
        }
        problems
    }

    /// The settings that need one process to see all of the work.
    fn beyond_a_cluster(&self) -> Vec<String> {
        if self.cluster.is_none() {
            return Vec::new();
        }
        let of_host = [
            ("`store`", self.store.is_some()),
            ("`workers`", self.workers.is_some()),
            ("`seed`", self.seed.is_some()),
        ];
        let of_host = of_host
            .into_iter()
            .chain([("a scheduling policy", self.scheduling.is_some())]);
        let mut set: Vec<_> = of_host
            .chain(self.policies.of_one_process())
            .map(|set| ("the host".into(), set))
            .collect();
        for Registration {
            info,
            policies,
            attachments,
            ..
        } in &self.agents
        {
            let all = attachments
                .iter()
                .map(|(_, policies)| policies)
                .chain([policies]);
            set.extend(
                all.flat_map(Policies::of_one_process)
                    .map(|set| (format!("`{}`", info.name), set)),
            );
        }
        let problem = |(owner, (what, is_set)): (String, (&str, bool))| {
            is_set.then(|| format!("{owner} has {what}, which a cluster cannot honour"))
        };
        set.into_iter().filter_map(problem).collect()
    }

    fn assemble(self) -> Host {
        let topics = self.topics();
        let (engine_names, engines): (Vec<_>, Vec<_>) = self.engines.into_iter().unzip();
        let mut infos = Vec::new();
        let mut definitions = Vec::new();
        let mut attachments = Vec::new();
        for mut agent in self.agents {
            if !agent.filters.is_empty()
                && !agent
                    .attachments
                    .iter()
                    .any(|(engine, _)| *engine == topics)
            {
                agent.attachments.push((topics, Policies::new()));
            }
            let indices: Vec<_> = agent
                .attachments
                .iter()
                .map(|(engine, _)| usize::from(engine.index))
                .collect();
            agent.info.engines = indices
                .iter()
                .map(|index| engine_names[*index].clone())
                .collect();
            let policies = agent.policies.over(&self.policies);
            definitions.push(Definition {
                name: agent.info.name.as_str().into(),
                factory: agent.factory,
                keyed: agent.info.keyed,
                attachments: agent
                    .attachments
                    .into_iter()
                    .map(|(engine, own)| (engine.index, own.over(&policies)))
                    .collect(),
                policies,
                knowledge: agent.knowledge,
                toolbox: agent.toolbox,
                idle_time: agent.idle.0,
                most_idle: agent.idle.1,
                conversational: agent.conversational,
            });
            attachments.push((Address::new(&agent.info.name), indices, agent.filters));
            infos.push(agent.info);
        }
        let kernel = Kernel::new(Settings {
            builder: self.id,
            agents: definitions,
            engine_names,
            records: match &self.cluster {
                Some(cluster) => Records::shared(cluster.clone(), self.clock),
                None => Records::with(self.store, self.clock, self.seed),
            },
            capabilities: self.capabilities,
            scheduling: self
                .scheduling
                .unwrap_or_else(|| Box::new(RoundRobin::default())),
            workers: self.workers.unwrap_or_else(|| {
                available_parallelism().map_or(1, |cpus| (cpus.get() / 2).max(1))
            }),
            concurrency: self.concurrency.unwrap_or(if self.cluster.is_some() {
                1000
            } else {
                10_000
            }),
            random: self
                .seed
                .map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed),
        });
        let feeds: Vec<_> = engines
            .into_iter()
            .zip(0..)
            .map(|(engine, index)| Feed::new(kernel.clone(), index, engine))
            .collect();
        for (agent, indices, filters) in attachments {
            for index in indices {
                feeds[index].attach_all(&agent, &filters);
            }
        }
        Host(Arc::new(Inner {
            kernel,
            feeds,
            tools: self.tools,
            agents: infos,
            metrics: self.metrics,
            checks: self.checks,
            drain: self.drain,
            cluster: self.cluster,
            started: tokio::sync::Mutex::default(),
            failure: parking_lot::Mutex::default(),
        }))
    }
}

#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    fn listen() -> std::io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
        ]))
    }

    async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

#[cfg(not(unix))]
struct Signals;

#[cfg(not(unix))]
impl Signals {
    fn listen() -> std::io::Result<Self> {
        Ok(Self)
    }

    async fn next(&mut self) {
        tokio::signal::ctrl_c().await.ok();
    }
}
