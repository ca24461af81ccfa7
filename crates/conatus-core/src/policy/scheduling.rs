//! Which ready agent runs next.

use std::any::Any;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::Address;

/// The scheduling policy: a queue of the idle agents that have work due. It is the same for the
/// whole host.
///
/// The kernel pushes an agent when it gets work and pops one when a worker is free, so nothing is
/// ever scanned.
pub trait Scheduling: Send + 'static {
    /// Takes an agent that is ready.
    fn push(&mut self, agent: Ready);

    /// Gives back the one to run now. It must give one if it holds any.
    fn pop(&mut self) -> Option<Ready>;

    /// The most items that an agent handles before it is pushed again.
    ///
    /// It is pushed sooner if a handler awaits anything, or after about a millisecond.
    fn quantum(&self) -> u32 {
        32
    }
}

/// An idle agent with work due.
pub struct Ready {
    pub(crate) instance: Arc<dyn Schedulable>,
    /// When its host started.
    pub(crate) epoch: Instant,
}

/// What a scheduling policy may ask of an instance.
pub(crate) trait Schedulable: Any + Send + Sync {
    fn address(&self) -> &Address;

    /// Its load when the host has run for `uptime`.
    fn load(&self, uptime: Duration) -> AgentLoad;
}

/// How hard one agent instance is working.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct AgentLoad {
    /// Items that wait.
    pub queue_length: usize,
    /// The share of recent time that it spent in its handler, from 0 to 100.
    pub utilization_percent: f64,
    /// The recent time of one item.
    pub average_ms: f64,
    /// The recent growth of its queue, in items a second.
    pub queue_growth_rate: f64,
}

impl Ready {
    /// Which agent it is.
    pub fn address(&self) -> &Address {
        self.instance.address()
    }

    /// How hard it is working.
    pub fn load(&self) -> AgentLoad {
        self.instance.load(self.epoch.elapsed())
    }
}

/// Agents take turns, in the order in which they became ready. This is the default.
pub struct RoundRobin {
    ready: VecDeque<Ready>,
    quantum: u32,
}

impl RoundRobin {
    /// Turns of up to `quantum` items, instead of 32.
    pub fn with_quantum(quantum: u32) -> Self {
        Self {
            ready: VecDeque::new(),
            quantum,
        }
    }
}

impl Default for RoundRobin {
    fn default() -> Self {
        Self::with_quantum(32)
    }
}

impl Scheduling for RoundRobin {
    fn push(&mut self, agent: Ready) {
        self.ready.push_back(agent);
    }

    fn pop(&mut self) -> Option<Ready> {
        self.ready.pop_front()
    }

    fn quantum(&self) -> u32 {
        self.quantum
    }
}

/// Prefers the agent that has run least of late: the lowest
/// `0.7 × utilization% − 0.1 × queue length`.
#[derive(Default)]
pub struct Fairness(ByScore);

impl Scheduling for Fairness {
    fn push(&mut self, agent: Ready) {
        let load = agent.load();
        self.0.push(
            agent,
            0.7 * load.utilization_percent - 0.1 * load.queue_length as f64,
        );
    }

    fn pop(&mut self) -> Option<Ready> {
        self.0.pop()
    }
}

/// Like [`Fairness`], and also prefers agents whose items are quick. It never interrupts a handler.
///
/// The lowest `u × utilization% + e × average ms / 100 − q × queue length + j × random` runs next.
pub struct TimeSlice {
    ready: ByScore,
    weights: [f64; 4],
    random: fastrand::Rng,
}

impl TimeSlice {
    /// Sets `u`, `e`, `q` and `j`, instead of 0.7, 0.5, 0.1 and 0.
    pub fn with_weights(utilization: f64, execution: f64, queue: f64, jitter: f64) -> Self {
        let weights = [utilization, execution, queue, jitter];
        Self {
            ready: ByScore::default(),
            weights,
            random: fastrand::Rng::with_seed(0),
        }
    }
}

impl Default for TimeSlice {
    fn default() -> Self {
        Self::with_weights(0.7, 0.5, 0.1, 0.0)
    }
}

impl Scheduling for TimeSlice {
    fn push(&mut self, agent: Ready) {
        let load = agent.load();
        let terms = [
            load.utilization_percent,
            load.average_ms / 100.0,
            -(load.queue_length as f64),
            self.random.f64(),
        ];
        self.ready.push(
            agent,
            terms
                .iter()
                .zip(self.weights)
                .map(|(term, weight)| term * weight)
                .sum(),
        );
    }

    fn pop(&mut self) -> Option<Ready> {
        self.ready.pop()
    }
}

/// Lowest score next, with ageing: each turn that another agent takes is worth one point, so nobody
/// starves.
#[derive(Default)]
struct ByScore {
    ready: BTreeMap<(i64, u64), Ready>,
    pushed: u64,
    turns: i64,
}

impl ByScore {
    /// Scores are kept in thousandths.
    const POINT: i64 = 1000;

    fn push(&mut self, agent: Ready, score: f64) {
        let score = (score.clamp(-1000.0, 1000.0) * Self::POINT as f64) as i64;
        self.pushed += 1;
        self.ready
            .insert((self.turns * Self::POINT + score, self.pushed), agent);
    }

    fn pop(&mut self) -> Option<Ready> {
        let (_, agent) = self.ready.pop_first()?;
        self.turns += 1;
        Some(agent)
    }
}
