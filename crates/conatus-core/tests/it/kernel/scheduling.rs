use conatus_core::policy::{Fairness, Ready, RoundRobin, Scheduling, TimeSlice};
use conatus_core::{HostBuilder, Percept};
use tokio::time::Instant;

use super::puppet::*;

async fn transcript(scheduling: impl Scheduling, backlog: &[(&'static str, usize)]) -> String {
    let (host, _, log) = start(|host, log| {
        host.scheduling(scheduling).agent("b", log.puppet());
        host.agent("c", log.puppet());
    })
    .await;
    for (name, items) in backlog {
        for _ in 0..*items {
            host.agent(name).unwrap().try_send(say(name)).unwrap();
        }
    }
    host.stop().await;
    log.lines().concat()
}

#[tokio::test(start_paused = true)]
async fn round_robin_takes_turns() {
    assert_eq!(
        transcript(RoundRobin::with_quantum(1), &[("a", 3), ("b", 1), ("c", 2)]).await,
        "abcaca"
    );
    assert_eq!(
        transcript(RoundRobin::default(), &[("a", 33), ("b", 1)]).await,
        "a".repeat(32) + "ba"
    );
}

#[derive(Default)]
struct Stack(Vec<Ready>, Option<&'static str>);

impl Scheduling for Stack {
    fn push(&mut self, agent: Ready) {
        assert!(self.1 != Some("push") || agent.address().agent() != "b");
        self.0.push(agent);
    }

    fn pop(&mut self) -> Option<Ready> {
        let next = self.0.pop();
        assert_ne!(self.1, Some("pop"));
        next.filter(|_| self.1 != Some("lose"))
    }
}

#[tokio::test(start_paused = true)]
async fn a_scheduler_can_be_replaced_and_a_broken_one_loses_nothing() {
    let backlog = [("a", 1), ("b", 1), ("c", 1)];
    assert_eq!(transcript(Stack::default(), &backlog).await, "cba");
    for fault in ["push", "pop", "lose"] {
        assert_eq!(
            transcript(Stack(Vec::new(), Some(fault)), &backlog).await,
            "abc",
            "{fault}"
        );
    }
}

type Choose = fn(&mut HostBuilder) -> &mut HostBuilder;
const BY_SCORE: [Choose; 2] = [
    |host| host.scheduling(Fairness::default()),
    |host| host.scheduling(TimeSlice::default()),
];

#[tokio::test(start_paused = true)]
async fn score_schedulers_weigh_recent_use_and_forget_it() {
    for choose in BY_SCORE {
        let (host, a, log) = start(|host, log| _ = choose(host).agent("b", log.puppet())).await;
        let b = host.agent("b").unwrap();
        a.ask::<String>(order("busy", [Do::Wait(3000)]))
            .await
            .unwrap();
        a.try_send(say("a")).unwrap();
        b.try_send(say("b")).unwrap();
        pass(600_000).await;
        b.ask::<String>(order("busy", [Do::Wait(500)]))
            .await
            .unwrap();
        b.try_send(say("b")).unwrap();
        a.try_send(say("a")).unwrap();
        host.stop().await;
        assert_eq!(log.text(), "busy b a busy a b");
    }
}

#[tokio::test(start_paused = true)]
async fn a_backlog_counts_for_an_agent() {
    let order = transcript(Fairness::default(), &[("c", 1), ("a", 34), ("b", 200)]).await;
    // `a` has two items left after its turn, and `b` so many that it goes again ahead of it.
    assert!(
        order.starts_with(&format!("c{}{}", "a".repeat(32), "b".repeat(64))),
        "{order}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_busy_agent_does_not_starve_behind_a_stream_of_fresh_ones() {
    for choose in BY_SCORE {
        let (host, a, log) = start(|host, log| {
            let make = log.acting(handler!(|percept, cx, log| {
                log.add("fresh");
                let left: u32 = percept.payload()?;
                if left > 0 {
                    cx.send(
                        "fresh",
                        Percept::new("next", left - 1).with_key(left.to_string()),
                    )?;
                }
            }));
            choose(host).keyed("fresh", move |_| make());
        })
        .await;
        a.ask::<String>(order("busy", [Do::Wait(30_000)]))
            .await
            .unwrap();
        a.try_send(say("a")).unwrap();
        host.agent("fresh")
            .unwrap()
            .try_send(Percept::new("next", 1000_u32))
            .unwrap();
        host.stop().await;
        let place = log.lines().iter().position(|line| line == "a").unwrap();
        assert!((50..250).contains(&place), "{place}");
    }
}

#[tokio::test(start_paused = true)]
async fn waiting_handlers_hold_no_worker_up_to_the_concurrency_limit() {
    for (limit, took) in [(10_000, 1000), (1000, 3000)] {
        let (host, _, _) = start(|host, log| {
            let log = log.clone();
            host.concurrency(limit)
                .keyed("k", move |_| Puppet(log.clone()));
        })
        .await;
        let keyed = host.agent("k").unwrap();
        let began = Instant::now();
        for key in 0..3000 {
            keyed
                .send(order("x", [Do::Wait(1000)]).with_key(key.to_string()))
                .await
                .unwrap();
        }
        host.stop().await;
        assert_eq!(began.elapsed(), ms(took));
        assert_eq!(host.snapshot().total_handled_items, 3000);
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_host_has_no_task_for_its_agents() {
    let (host, _, _) = start(|host, log| {
        let log = log.clone();
        host.keyed("k", move |_| Puppet(log.clone()));
    })
    .await;
    pass(1).await;
    let tasks = || {
        tokio::runtime::Handle::current()
            .metrics()
            .num_alive_tasks()
    };
    let before = tasks();
    for key in 0..500 {
        host.agent("k")
            .unwrap()
            .send(order("x", [Do::Wait(5)]).with_key(key.to_string()))
            .await
            .unwrap();
    }
    pass(10).await;
    assert_eq!(tasks(), before);
    assert_eq!(host.snapshot().agents[1].instances, 500);
}

#[tokio::test]
async fn endless_work_lets_the_rest_of_the_program_run() {
    let (host, _, _) = start(|host, log| {
        host.drain(ms(0)).agent(
            "b",
            log.acting(handler!(|_, cx, _| { cx.send("b", say("again"))? })),
        );
    })
    .await;
    host.agent("b").unwrap().send(say("go")).await.unwrap();
    while host.snapshot().total_handled_items < 10_000 {
        tokio::task::yield_now().await;
    }
    assert_eq!(host.stop().await.dropped, 1);
}
