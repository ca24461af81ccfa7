//! The kernel's workloads. Agents are instances of one keyed agent, under the default policies.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use conatus_core::policy::{Fairness, TimeSlice};
use conatus_core::{Agent, AgentRef, Context, Host, HostBuilder, Percept};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::measure::{Args, Result, Span, memory};

static EPOCH: OnceLock<Instant> = OnceLock::new();
static SAMPLES: Mutex<Vec<Duration>> = Mutex::new(Vec::new());
static PAIR: OnceLock<Vec<AgentRef>> = OnceLock::new();
static RALLY_OVER: Notify = Notify::const_new();

/// A payload that is not a bare number, and so takes an allocation.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Stamp {
    sent: u64,
}

#[derive(Default)]
struct Counter {
    count: u64,
    served_at: u64,
}

impl Agent for Counter {
    async fn perceive(&mut self, percept: &Percept, cx: &mut Context) -> conatus_core::Result {
        match percept.topic() {
            // With the time of sending if it is sampled, and otherwise 0.
            "increment" => {
                self.count += 1;
                sample(percept.payload()?);
            }
            "increment-struct" => {
                self.count += 1;
                sample(percept.payload::<Stamp>()?.sent);
            }
            // With the number of hops left.
            "ball" => self.hit(percept.payload()?, cx)?,
            _ => cx.reply(self.count),
        }
        Ok(())
    }
}

impl Counter {
    fn hit(&mut self, left: u64, cx: &mut Context) -> conatus_core::Result {
        let (Some(pair), 1..) = (PAIR.get(), left) else {
            RALLY_OVER.notify_one();
            return Ok(());
        };
        self.count += 1;
        match left % 202 {
            2 => self.served_at = now(),
            0 => sample(self.served_at),
            _ => {}
        }
        Ok(cx.send(
            &pair[((left - 1) % 2) as usize],
            Percept::new("ball", left - 1),
        )?)
    }
}

fn now() -> u64 {
    EPOCH.get_or_init(Instant::now).elapsed().as_nanos() as u64 + 1
}

fn sample(since: u64) {
    if since != 0
        && let Ok(mut samples) = SAMPLES.lock()
    {
        samples.push(Duration::from_nanos(now() - since));
    }
}

fn samples() -> Vec<Duration> {
    SAMPLES
        .lock()
        .map(|mut samples| std::mem::take(&mut *samples))
        .unwrap_or_default()
}

async fn expect_count(agent: &AgentRef, expected: u64) -> Result {
    let count: u64 = agent.ask(Percept::signal("report")).await?;
    if count == expected {
        Ok(())
    } else {
        Err(format!("{} counted {count}, not {expected}", agent.address()).into())
    }
}

fn builder(args: &Args) -> Result<HostBuilder> {
    let mut host = Host::builder();
    match args.get("scheduler", String::from("round-robin"))?.as_str() {
        "round-robin" => &mut host,
        "fairness" => host.scheduling(Fairness::default()),
        "time-slice" => host.scheduling(TimeSlice::default()),
        other => {
            return Err(format!("`{other}` is not round-robin, fairness or time-slice").into());
        }
    };
    Ok(host)
}

/// Starts `count` agents, each of which has answered once.
async fn start(args: &Args, count: usize) -> Result<Vec<AgentRef>> {
    let mut host = builder(args)?;
    host.keyed("counter", |_| Counter::default());
    let counter = host.start().await?.agent("counter")?;
    let agents = (0..count)
        .map(|index| counter.key(&index.to_string()))
        .collect::<std::result::Result<Vec<_>, _>>()?;
    for agent in &agents {
        expect_count(agent, 0).await?;
    }
    Ok(agents)
}

/// Sends round-robin to `active` of the `agents`, which by default is all of them.
pub(crate) async fn fanout(args: &Args) -> Result {
    args.allow(&["agents", "active", "messages", "scheduler", "struct"])?;
    let in_struct = args.flag("struct")?;
    let agents = start(args, args.get("agents", 1000)?).await?;
    let active: usize = args.get("active", agents.len())?;
    let active: Vec<_> = agents
        .iter()
        .step_by((agents.len() / active.max(1)).max(1))
        .take(active)
        .cloned()
        .collect();
    let rounds = args.get("messages", 2_000_000_u64)? / active.len().max(1) as u64;
    let span = Span::start();
    let mut sent = 0_u64;
    for _ in 0..rounds {
        for agent in &active {
            sent += 1;
            let stamp = if sent.is_multiple_of(1009) { now() } else { 0 };
            match in_struct {
                false => agent.send(Percept::new("increment", stamp)).await?,
                true => {
                    agent
                        .send(Percept::new("increment-struct", Stamp { sent: stamp }))
                        .await?
                }
            };
        }
    }
    for agent in &active {
        expect_count(agent, rounds).await?;
    }
    span.stop(sent).latencies(samples()).report(args, &[])
}

pub(crate) async fn pingpong(args: &Args) -> Result {
    args.allow(&["trips", "scheduler"])?;
    let trips = args.get("trips", 500_000_u64)?;
    let agents = start(args, 2).await?;
    let pair = PAIR.get_or_init(|| agents);
    let span = Span::start();
    pair[0].send(Percept::new("ball", 2 * trips)).await?;
    RALLY_OVER.notified().await;
    let measured = span.stop(trips);
    for agent in pair {
        expect_count(agent, trips).await?;
    }
    measured.latencies(samples()).report(args, &[])
}

/// With `rest`, also reports the CPU time taken over that many seconds of doing nothing.
pub(crate) async fn idle(args: &Args) -> Result {
    args.allow(&["agents", "rest", "scheduler"])?;
    let count = args.get("agents", 200_000)?;
    let before = memory("VmRSS")?;
    let span = Span::start();
    let agents = start(args, count).await?;
    let measured = span.stop(count as u64);
    let each = memory("VmRSS")?.saturating_sub(before) as f64 / count as f64;
    let resting = crate::measure::cpu_time();
    tokio::time::sleep(Duration::try_from_secs_f64(args.get("rest", 0.0)?)?).await;
    let resting = crate::measure::cpu_time() - resting;
    std::hint::black_box(&agents);
    measured.report(
        args,
        &[
            ("bytes_per_agent", each),
            ("resting_cpu_ms", resting.as_secs_f64() * 1e3),
        ],
    )
}

/// Takes a millisecond over each percept.
struct Slow(Arc<std::sync::atomic::AtomicU64>);

impl Agent for Slow {
    async fn perceive(&mut self, _: &Percept, _: &mut Context) -> conatus_core::Result {
        tokio::time::sleep(Duration::from_millis(1)).await;
        self.0.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        Ok(())
    }
}

/// Offers 1 kB percepts to one slow agent as fast as it can, and reports memory after a tenth of
/// them and after all.
pub(crate) async fn flood(args: &Args) -> Result {
    args.allow(&["messages", "scheduler"])?;
    let mut host = builder(args)?;
    let handled = Arc::default();
    host.agent("slow", {
        let handled = Arc::clone(&handled);
        move || Slow(Arc::clone(&handled))
    });
    let host = host.start().await?;
    let messages = args.get("messages", 10_000_000_u64)?;
    let slow = host.agent("slow")?;
    let span = Span::start();
    let mut early = 0;
    for sent in 0..messages {
        slow.try_send(Percept::new("flood", vec![1_u8; 1024])).ok();
        tokio::task::coop::consume_budget().await;
        if sent == messages / 10 {
            early = memory("VmRSS")?;
        }
    }
    let measured = span.stop(messages);
    let late = memory("VmRSS")?;
    host.stop().await;
    let handled = handled.load(std::sync::atomic::Ordering::Relaxed);
    let outcomes = host.snapshot().outcomes;
    let refused = outcomes.rejected + outcomes.shed;
    if handled + refused != messages {
        return Err(
            format!("{handled} handled and {refused} refused are not the {messages} sent").into(),
        );
    }
    measured.report(
        args,
        &[
            ("early_rss_bytes", early as f64),
            ("late_rss_bytes", late as f64),
            ("handled", handled as f64),
        ],
    )
}
