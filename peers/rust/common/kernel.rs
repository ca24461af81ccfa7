//! The kernel workloads. A peer supplies `spawn` and `send`; every handler calls `Counter::on`.

use crate::measure::{Span, arg, memory, report, workload};
use std::sync::{LazyLock, Mutex, OnceLock};
use std::time::Instant;
use tokio::sync::{Notify, oneshot};

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
static SAMPLES: Mutex<Vec<u64>> = Mutex::new(Vec::new());
static RALLY_OVER: Notify = Notify::const_new();

fn now() -> u64 {
    EPOCH.elapsed().as_nanos() as u64 + 1
}

pub enum Msg {
    /// Holds the send time if this message is sampled, else 0.
    Inc(u64),
    /// Holds the number of hops left.
    Ball(u64),
    Report(oneshot::Sender<u64>),
}

#[derive(Default)]
pub struct Counter {
    count: u64,
    served_at: u64,
}

impl Counter {
    /// Returns a message to send on, with the index of its receiver in the ping-pong pair.
    #[inline]
    pub fn on(&mut self, msg: Msg) -> Option<(usize, Msg)> {
        match msg {
            Msg::Inc(sent) => {
                self.count += 1;
                if sent != 0 {
                    SAMPLES.lock().unwrap().push(now() - sent);
                }
            }
            Msg::Ball(0) => RALLY_OVER.notify_one(),
            Msg::Ball(left) => {
                self.count += 1;
                match left % 202 {
                    2 => self.served_at = now(),
                    0 if self.served_at != 0 => {
                        SAMPLES.lock().unwrap().push(now() - self.served_at)
                    }
                    _ => {}
                }
                return Some((((left - 1) % 2) as usize, Msg::Ball(left - 1)));
            }
            Msg::Report(reply) => reply.send(self.count).unwrap(),
        }
        None
    }
}

pub trait Peer: Sized + 'static {
    async fn spawn(index: usize) -> Self;
    async fn send(&self, msg: Msg);
}

async fn count(agent: &impl Peer) -> u64 {
    let (tx, rx) = oneshot::channel();
    agent.send(Msg::Report(tx)).await;
    rx.await.unwrap()
}

async fn start<P: Peer>(n: usize) -> Vec<P> {
    let mut agents = Vec::with_capacity(n);
    for i in 0..n {
        agents.push(P::spawn(i).await);
    }
    for agent in &agents {
        assert_eq!(count(agent).await, 0);
    }
    agents
}

pub async fn run<P: Peer>(pair: &'static OnceLock<Vec<P>>) {
    let samples = || std::mem::take(&mut *SAMPLES.lock().unwrap());
    match workload().as_str() {
        "fanout" => {
            let (n, messages) = (arg("agents", 1000), arg("messages", 2_000_000u64));
            let rounds = messages / n as u64;
            let agents = start::<P>(n).await;
            let span = Span::start();
            let mut sent = 0u64;
            for _ in 0..rounds {
                for agent in &agents {
                    sent += 1;
                    agent
                        .send(Msg::Inc(if sent % 1009 == 0 { now() } else { 0 }))
                        .await;
                }
            }
            for agent in &agents {
                assert_eq!(count(agent).await, rounds);
            }
            report(sent, span.stop(), samples(), &[]);
        }
        "pingpong" => {
            let trips = arg("trips", 500_000u64);
            let agents = start::<P>(2).await;
            let pair = pair.get_or_init(|| agents);
            let span = Span::start();
            pair[0].send(Msg::Ball(2 * trips)).await;
            RALLY_OVER.notified().await;
            let spent = span.stop();
            assert_eq!(
                (count(&pair[0]).await, count(&pair[1]).await),
                (trips, trips)
            );
            report(trips, spent, samples(), &[]);
        }
        "idle" => {
            let n = arg("agents", 200_000);
            let before = memory("VmRSS");
            let span = Span::start();
            let agents = start::<P>(n).await;
            let spent = span.stop();
            let each = (memory("VmRSS") - before) as f64 / n as f64;
            report(n as u64, spent, Vec::new(), &[("bytes_per_agent", each)]);
            std::mem::forget(agents);
        }
        other => panic!("unknown workload {other}"),
    }
}
