//! The kernel's two rules, under random sends, failures, timeouts, preemption and shutdown.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use conatus_core::policy::{self, Fairness, Policies, Preemption, Retry, TimeSlice};
use conatus_core::testing::{self, simulate};
use conatus_core::{Address, Agent, Context, Error, HostBuilder, Percept, Result};
use fastrand::Rng;
use proptest::prelude::*;

use super::puppet::{Log, ms, pass};

#[derive(Default)]
struct World {
    active: Mutex<HashSet<Address>>,
    overlaps: AtomicU64,
    /// Percepts that the kernel took, by the senders' own count.
    accepted: AtomicU64,
    finished: Mutex<Vec<String>>,
    log: Log,
}

struct Erratic(Arc<World>);

struct Active<'a>(&'a World, Address);

impl Drop for Active<'_> {
    fn drop(&mut self) {
        self.0.active.lock().unwrap().remove(&self.1);
    }
}

fn work(random: &mut Rng) -> Percept {
    Percept::new("work", random.u64(..))
        .with_key(random.u8(..4).to_string())
        .with_priority(random.i32(0..3))
}

impl Agent for Erratic {
    async fn perceive(&mut self, percept: &Percept, cx: &mut Context) -> Result {
        let world = &*self.0;
        let address = cx.address().clone();
        world.overlaps.fetch_add(
            u64::from(!world.active.lock().unwrap().insert(address.clone())),
            SeqCst,
        );
        let _active = Active(world, address);
        world.log.add(format!(
            "{} {} {}",
            cx.now(),
            cx.random().u8(..),
            cx.item_id()
        ));
        let mut random =
            Rng::with_seed(percept.payload::<u64>()?.wrapping_add(cx.attempt().into()));
        let mut sent = 0;
        for _ in 0..random.u8(..3) {
            match random.u8(..10) {
                0 => return Err(Error::msg("it broke")),
                // Unwinds without the noise of a panic's message.
                1 => std::panic::resume_unwind(Box::new("it blew up")),
                2 | 3 => cx.sleep(ms(random.u64(..8))).await?,
                4 => pass(random.u64(..3)).await,
                5 => {
                    sent += u64::from(
                        cx.send_after(ms(random.u64(..20)), "e", work(&mut random))
                            .is_ok(),
                    )
                }
                6 | 7 => sent += u64::from(cx.send("e", work(&mut random)).is_ok()),
                _ => tokio::task::yield_now().await,
            }
        }
        // Past a timeout or shutdown, success no longer counts.
        if cx.cancellation().reason().is_some() {
            return Err(Error::msg("cancelled"));
        }
        world.accepted.fetch_add(sent, SeqCst);
        world.finished.lock().unwrap().push(cx.item_id().into());
        Ok(())
    }
}

async fn scenario(mut host: HostBuilder, seed: u64, senders: usize) -> Vec<String> {
    let world = Arc::new(World::default());
    let mut random = Rng::with_seed(seed);
    let mut policies = Policies::new().retry(|failure| {
        if failure.attempt < 3 {
            Retry::After(ms(2))
        } else {
            Retry::GiveUp
        }
    });
    let requeue = random.bool();
    let size = random.usize(1..8);
    policies = if random.bool() {
        policies.admission(policy::bounded(size))
    } else {
        policies.admission(policy::defer_then_reject(size, 9))
    };
    if random.bool() {
        policies = policies.backpressure(policy::shed(size * 2, size * 2 + 2));
    }
    if random.bool() {
        policies = policies.timeout(|_| Some(ms(5)));
    }
    if random.bool() {
        let decision = Preemption::Cooperative { requeue };
        policies = policies.preemption(move |new, old| {
            if new.priority() > old.percept.priority() {
                decision
            } else {
                Preemption::No
            }
        });
    }
    match random.u8(..3) {
        0 => host.scheduling(Fairness::default()),
        1 => host.scheduling(TimeSlice::with_weights(0.7, 0.5, 0.1, 0.05)),
        _ => &mut host,
    };
    let shared = world.clone();
    host.policies(policies)
        .workers(random.usize(1..4))
        .concurrency(random.usize(1..6))
        .drain(ms(random.u64(..30)));
    host.keyed("e", move |_| Erratic(shared.clone()))
        .keep_idle(ms(0), 0);
    let host = host.start().await.unwrap();
    let send = |_| {
        let agent = host.agent("e").unwrap();
        let world = world.clone();
        let mut random = random.fork();
        let clock = host.records().clock();
        tokio::spawn(async move {
            for _ in 0..40 {
                let percept = work(&mut random);
                let accepted = match random.u8(..8) {
                    0 => agent.deliver(percept).await.is_ok(),
                    1 => agent
                        .try_send(percept.with_deadline(clock.after(ms(3))))
                        .is_ok(),
                    _ => agent.send(percept).await.is_ok(),
                };
                world.accepted.fetch_add(accepted.into(), SeqCst);
                if random.u8(..4) == 0 {
                    // With one sender the clock is paused, and some pauses are long enough for
                    // eviction.
                    pass(if senders == 1 && random.u8(..8) == 0 {
                        600
                    } else {
                        random.u64(..4)
                    })
                    .await;
                }
            }
        })
    };
    let sending: Vec<_> = (0..senders).map(send).collect();
    pass(if senders == 1 && random.bool() {
        1500
    } else {
        random.u64(..40)
    })
    .await;
    host.stop().await;
    for sender in sending {
        sender.await.unwrap();
    }

    let snapshot = host.snapshot();
    let finished = world.finished.lock().unwrap();
    let ended = snapshot.outcomes;
    assert_eq!(world.overlaps.load(SeqCst), 0, "an agent ran twice at once");
    assert_eq!(
        finished.iter().collect::<HashSet<_>>().len(),
        finished.len(),
        "an item succeeded twice"
    );
    assert_eq!(ended.succeeded, finished.len() as u64);
    let outcomes = ended.succeeded
        + ended.failed
        + ended.timed_out
        + ended.preempted
        + ended.expired
        + ended.dropped;
    assert_eq!(outcomes, world.accepted.load(SeqCst), "{ended:?}");
    assert_eq!(snapshot.queued_items, 0);
    assert_eq!(snapshot.running_agents, 0);
    assert_eq!(snapshot.faults, 0);
    world.log.lines()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_agent_runs_twice_at_once_and_every_item_has_one_outcome(seed: u64) {
        simulate(seed, async |host| scenario(host, seed, 1).await);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn the_same_holds_on_real_threads() {
    for seed in 0..25 {
        scenario(testing::builder(seed), seed, 4).await;
    }
}

#[test]
fn a_seed_gives_the_same_run_each_time() {
    let run = |seed| simulate(seed, async |host| scenario(host, 5, 1).await);
    assert!(run(1).len() > 10);
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(2));
}
