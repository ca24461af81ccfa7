//! A view of the kernel at one moment. Taking one changes nothing.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::instance::Status;
use super::stats::{Outcome, smooth};
use super::{Kernel, Registered};

/// How many instances of a keyed agent a snapshot names.
const BUSIEST: usize = 20;

/// The state of a host.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Snapshot {
    /// Agent instances in memory.
    pub total_agents: usize,
    /// Instances that are handling an item.
    pub running_agents: usize,
    /// Items that wait, delayed ones included.
    pub queued_items: usize,
    /// Percepts that were refused for want of room, rejected or shed.
    pub rejected_items: u64,
    /// Items that succeeded.
    pub total_handled_items: u64,
    /// Attempts a second, smoothed.
    pub throughput_per_second: f64,
    /// How many handlers can compute at once.
    pub worker_count: usize,
    /// Whether the host is one worker of a cluster. Every figure here is then that worker's own.
    pub in_cluster: bool,
    /// When it was taken.
    pub timestamp: Timestamp,
    /// How all items so far have ended.
    pub outcomes: Outcomes,
    /// Deliveries dropped as repeats.
    pub duplicates: u64,
    /// Percepts that no agent listens to.
    pub unrouted: u64,
    /// Contained failures of policies, runners, metrics providers and the store.
    pub faults: u64,
    /// Every registered agent, in the order of registration.
    pub agents: Vec<AgentSnapshot>,
}

/// One agent, with all of its instances together.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct AgentSnapshot {
    /// Its name.
    pub id: String,
    /// Whether it has an instance for each key.
    pub keyed: bool,
    /// Its instances in memory.
    pub instances: usize,
    /// How many of them are handling an item.
    pub running: usize,
    /// Whether any is.
    pub is_running: bool,
    /// Items that wait.
    pub queue_length: usize,
    /// Items that succeeded.
    pub total_handled: u64,
    /// Percepts that were refused for want of room, rejected or shed.
    pub rejected: u64,
    /// The recent time of one item, averaged over the instances that have handled one.
    pub avg_execution_ms: f64,
    /// The recent growth of its queues, in items a second.
    pub queue_growth_rate: f64,
    /// The share of recent time spent in the handler, by its busiest instance.
    pub utilization_percent: f64,
    /// How its items have ended.
    pub outcomes: Outcomes,
    /// What the metrics providers say of it, as `Provider.name`.
    pub metrics: BTreeMap<String, Value>,
    /// The 20 keyed instances with the most work.
    pub busiest: Vec<InstanceSnapshot>,
}

/// One instance of a keyed agent.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct InstanceSnapshot {
    /// Its key.
    pub key: String,
    /// Whether it is handling an item.
    pub is_running: bool,
    /// Items that wait.
    pub queue_length: usize,
    /// The recent time of one item.
    pub avg_execution_ms: f64,
    /// The share of recent time spent in the handler.
    pub utilization_percent: f64,
}

/// How items have ended. Each percept that is offered to an agent is counted in exactly one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Outcomes {
    /// Its handler succeeded.
    pub succeeded: u64,
    /// Its conversation took it over, to wait for a person, a model or its time. The account has
    /// the rest.
    pub waiting: u64,
    /// Somebody cancelled its turn.
    pub cancelled: u64,
    /// Its retries ran out, or its turn ended without an answer.
    pub failed: u64,
    /// Its handler took too long.
    pub timed_out: u64,
    /// It gave way to more urgent work, and was not requeued.
    pub preempted: u64,
    /// Its deadline passed while it waited.
    pub expired: u64,
    /// It was in memory when the host stopped.
    pub dropped: u64,
    /// It was in the store when the host stopped, and the next start takes it up.
    pub suspended: u64,
    /// Admission refused it, or there was no room and its sender did not wait.
    pub rejected: u64,
    /// Backpressure refused it.
    pub shed: u64,
    /// It was a tick, and one of its topic already waited.
    pub collapsed: u64,
}

impl Kernel {
    pub(crate) fn snapshot(&self) -> Snapshot {
        let now = self.now();
        let agents: Vec<_> = self
            .agents
            .iter()
            .map(|agent| self.agent_snapshot(agent, now))
            .collect();
        let outcomes = self.outcomes(&self.agents);
        let throughput = {
            let queue = self.run_queue.lock();
            smooth(
                queue.throughput,
                queue.handled as f64,
                now.saturating_sub(queue.since),
            )
        };
        Snapshot {
            total_agents: agents.iter().map(|agent| agent.instances).sum(),
            running_agents: agents.iter().map(|agent| agent.running).sum(),
            queued_items: agents.iter().map(|agent| agent.queue_length).sum(),
            rejected_items: outcomes.rejected + outcomes.shed,
            total_handled_items: outcomes.succeeded,
            throughput_per_second: rounded(throughput, 2),
            worker_count: self.workers,
            in_cluster: self.records.is_shared(),
            timestamp: self.records.clock().now(),
            outcomes,
            duplicates: self.counts.duplicates.load(Ordering::Relaxed),
            unrouted: self.counts.unrouted.load(Ordering::Relaxed),
            faults: self.counts.faults.load(Ordering::Relaxed),
            agents,
        }
    }

    fn agent_snapshot(&self, agent: &Registered, now: u64) -> AgentSnapshot {
        let outcomes = self.outcomes(std::slice::from_ref(agent));
        let keyed = agent.definition.keyed;
        let instances = agent.instances();
        let mut all = AgentSnapshot {
            id: agent.definition.name.to_string(),
            keyed,
            instances: usize::from(!keyed),
            total_handled: outcomes.succeeded,
            rejected: outcomes.rejected + outcomes.shed,
            outcomes,
            ..AgentSnapshot::default()
        };
        let mut timed = 0.0;
        let mut ranked = Vec::new();
        for instance in &instances {
            let state = instance.lock();
            let load = state.load(now);
            let is_running = state.status == Status::Running;
            // A handle to a keyed agent's bare name is no instance until it is used.
            let used = is_running || load.queue_length > 0 || state.agent_state.agent.is_some();
            all.instances += usize::from(keyed && (used || instance.address.key.is_some()));
            all.running += usize::from(is_running);
            all.queue_length += load.queue_length;
            all.queue_growth_rate += load.queue_growth_rate;
            all.utilization_percent = all.utilization_percent.max(load.utilization_percent);
            all.avg_execution_ms += load.average_ms;
            timed += f64::from(load.average_ms > 0.0);
            ranked.extend(instance.address.key().map(|key| (key, is_running, load)));
            if ranked.len() >= 4 * BUSIEST {
                keep_busiest(&mut ranked);
            }
        }
        keep_busiest(&mut ranked);
        AgentSnapshot {
            is_running: all.running > 0,
            avg_execution_ms: rounded(all.avg_execution_ms / f64::max(timed, 1.0), 1),
            queue_growth_rate: rounded(all.queue_growth_rate, 1),
            utilization_percent: rounded(all.utilization_percent, 1),
            busiest: (ranked.into_iter())
                .map(|(key, is_running, load)| InstanceSnapshot {
                    key: key.into(),
                    is_running,
                    queue_length: load.queue_length,
                    avg_execution_ms: rounded(load.average_ms, 1),
                    utilization_percent: rounded(load.utilization_percent, 1),
                })
                .collect(),
            ..all
        }
    }

    pub(super) fn outcomes(&self, agents: &[Registered]) -> Outcomes {
        let sum = |outcome: Outcome| {
            agents
                .iter()
                .map(|agent| agent.outcomes[outcome as usize].load(Ordering::Relaxed))
                .sum()
        };
        Outcomes {
            succeeded: sum(Outcome::Succeeded),
            waiting: sum(Outcome::Waiting),
            cancelled: sum(Outcome::Cancelled),
            failed: sum(Outcome::Failed),
            timed_out: sum(Outcome::TimedOut),
            preempted: sum(Outcome::Preempted),
            expired: sum(Outcome::Expired),
            dropped: sum(Outcome::Dropped),
            suspended: sum(Outcome::Suspended),
            rejected: sum(Outcome::Rejected),
            shed: sum(Outcome::Shed),
            collapsed: sum(Outcome::Collapsed),
        }
    }
}

fn keep_busiest(ranked: &mut Vec<(&str, bool, crate::policy::AgentLoad)>) {
    ranked.sort_by(|(a_key, a_runs, a), (b_key, b_runs, b)| {
        let by_work = (b.queue_length, b_runs).cmp(&(a.queue_length, a_runs));
        by_work
            .then(b.utilization_percent.total_cmp(&a.utilization_percent))
            .then(a_key.cmp(b_key))
    });
    ranked.truncate(BUSIEST);
}

fn rounded(value: f64, decimals: i32) -> f64 {
    let scale = 10_f64.powi(decimals);
    // Adding zero turns -0 into 0.
    (value * scale).round() / scale + 0.0
}
