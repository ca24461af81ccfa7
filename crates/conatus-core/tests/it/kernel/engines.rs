use conatus_core::engine::{
    self, Engine, Feed, Filter, Filtered, Loop, Reactive, Router, Runner, Timer,
};
use conatus_core::policy::{self, Policies};
use conatus_core::{Address, Error, Percept, Result};
use proptest::prelude::*;

use super::puppet::*;

fn routes(pattern: &str, topic: &str) -> bool {
    let mut router = Filtered::default();
    let percept = Percept::signal(topic.to_owned());
    router.attach(&Address::new("a"), &[pattern.into()]);
    let routed = router.route(&percept).len() == 1;
    assert_eq!(routed, Filter::topic(pattern).matches(&percept));
    routed
}

#[test]
fn wildcards_respect_segments() {
    for (pattern, yes, no) in [
        ("*", &["any/topic", "x"][..], &["", " "][..]),
        (
            "slack/*",
            &["slack/message"],
            &["slack/message/posted", "slack", "slackbot", "slack/"],
        ),
        (
            "slack/#",
            &["slack", "slack/message/posted"],
            &["slackbot/x", "slackbot"],
        ),
        (
            "SLACK/Message",
            &["slack/message", "Slack/MESSAGE"],
            &["slack"],
        ),
        ("slack", &["slack"], &["slack/message"]),
        ("#", &["#"], &["slack"]),
        ("*/message", &["*/message"], &["slack/message"]),
        ("", &[], &["", "slack"]),
    ] {
        for topic in yes.iter() {
            assert!(routes(pattern, topic), "{pattern} {topic}");
        }
        for topic in no.iter() {
            assert!(!routes(pattern, topic), "{pattern} {topic}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_index_agrees_with_matching_segment_by_segment(pattern in "[aB]{1,2}(/[aB]){0,2}(/[*#])?", topic in "[Ab]{1,2}(/[Ab]){0,3}") {
        let lower = |text: &str| text.to_lowercase().split('/').map(String::from).collect::<Vec<_>>();
        let wanted = lower(&pattern);
        let got = lower(&topic);
        let (last, before) = wanted.split_last().unwrap();
        let expected = match &**last {
            "#" => got.starts_with(before),
            "*" => got.starts_with(before) && got.len() == wanted.len(),
            _ => got == wanted,
        };
        prop_assert_eq!(routes(&pattern, &topic), expected);
    }
}

fn reporter(log: &Log) -> impl Fn() -> Acting + use<> {
    log.acting(handler!(|percept, cx, log| {
        log.add(format!(
            "{}<{}:{}",
            cx.address(),
            cx.engine().unwrap(),
            percept.topic()
        ));
    }))
}

#[tokio::test(start_paused = true)]
async fn an_agent_gets_a_percept_once_by_pattern_or_predicate() {
    let (host, _, log) = start(|host, log| {
        host.agent("both", reporter(log))
            .on("orders/#")
            .on("orders/*")
            .on("orders/*");
        host.agent("large", reporter(log))
            .on(Filter::payload(|cents: &u32| *cents > 100))
            .on(Filter::when(|_| panic!("predicate")));
    })
    .await;
    assert_eq!(host.publish(Percept::new("orders/placed", 500)).await, 2);
    assert_eq!(host.publish(Percept::new("orders", "text")).await, 1);
    assert_eq!(host.publish(say("refunds")).await, 0);
    pass(1).await;
    host.topics()
        .attach(&Address::new("large"), "refunds")
        .unwrap();
    host.topics()
        .attach(&Address::new("nobody"), "refunds")
        .unwrap_err();
    assert_eq!(host.publish(say("refunds")).await, 1);
    assert_eq!(
        host.publish(Percept::signal("orders/".repeat(200))).await,
        0
    );
    host.stop().await;
    assert_eq!(
        log.text(),
        "both<topics:orders/placed both<topics:orders large<topics:orders/placed large<topics:refunds"
    );
    assert_eq!(host.snapshot().unrouted, 1);
}

#[tokio::test(start_paused = true)]
async fn a_broadcast_keeps_priority_deadline_and_correlation_under_fresh_ids() {
    let (sender, channel) = engine::channel(4);
    let (host, _, log) = start(|host, log| {
        let all = host.engine("all", Reactive::broadcast());
        for name in ["b", "c"] {
            let make = log.acting(handler!(|percept, cx, log| {
                log.add(format!(
                    "{} {} {:?} {:?}",
                    percept.topic(),
                    percept.priority(),
                    percept.deadline().is_some(),
                    percept.correlation()
                ));
                log.add(cx.item_id());
            }));
            host.agent(name, make).attach(all);
        }
        host.runner(all, channel);
    })
    .await;
    sender
        .send(
            say("")
                .with_priority(3)
                .with_deadline(host.records().clock().after(ms(50)))
                .with_correlation("c1"),
        )
        .await
        .unwrap();
    host.stop().await;
    let lines = log.lines();
    assert_eq!([&lines[0], &lines[2]], ["unknown 3 true Some(\"c1\")"; 2]);
    assert_ne!(lines[1], lines[3]);
}

#[tokio::test(start_paused = true)]
async fn a_loop_ticks_after_each_period_and_a_slow_agent_holds_up_no_other() {
    let (host, a, log) = start(|host, log| {
        let each_second = host.engine("loop", Loop::default());
        host.runner(each_second, Timer::every(ms(0)));
        host.agent("slow", log.puppet())
            .attach(each_second)
            .policies(Policies::new().admission(policy::bounded(1)));
        host.agent("b", reporter(log)).attach(each_second);
    })
    .await;
    let slow = host.agent("slow").unwrap();
    occupy(&slow, 10_000).await;
    slow.send(say("fills it")).await.unwrap();
    pass(997).await;
    assert_eq!(log.text(), "busy");
    pass(2100).await;
    assert_eq!(log.text(), "busy b<loop:tick b<loop:tick b<loop:tick");
    assert_eq!(host.snapshot().agents[1].outcomes.rejected, 3);
    assert_eq!(a.address().agent(), "a");
}

#[tokio::test(start_paused = true)]
async fn missed_firings_become_one() {
    let (_host, _, log) =
        start(|host, log| _ = host.agent("b", log.puppet()).every(ms(1000))).await;
    pass(1).await;
    tokio::time::advance(ms(5500)).await;
    pass(100).await;
    assert_eq!(log.text(), "tick");
}

#[tokio::test(start_paused = true)]
async fn an_attachment_overrides_the_agent_which_overrides_the_host() {
    let tries = |attempts| Policies::new().retry(policy::backoff(attempts));
    let mut engines = Vec::new();
    let (host, a, log) = start(|host, log| {
        engines = vec![
            host.engine("own", Reactive::broadcast()),
            host.engine("plain", Reactive::broadcast()),
        ];
        host.policies(tries(1))
            .agent("b", log.puppet())
            .policies(tries(2))
            .attach_with(engines[0], tries(4))
            .attach(engines[1]);
    })
    .await;
    a.send(order("host", [Do::Fail(9)])).await.unwrap();
    host.feed(engines[0])
        .unwrap()
        .send(order("own", [Do::Fail(9)]))
        .await;
    host.feed(engines[1])
        .unwrap()
        .send(order("plain", [Do::Fail(9)]))
        .await;
    host.stop().await;
    assert_eq!(
        ["host", "plain", "own"].map(|topic| log.text().matches(topic).count()),
        [1, 2, 4]
    );
}

/// Deals reports to its agents by the length of the topic.
#[derive(Default)]
struct Dealer(Vec<Address>);

impl Engine for Dealer {
    fn attach(&mut self, agent: &Address, _: &[Filter]) {
        self.0.push(agent.clone());
    }

    fn work(&self, percept: Percept) -> Vec<(Address, Percept)> {
        vec![(self.0[percept.topic().len()].clone(), percept)]
    }
}

#[tokio::test(start_paused = true)]
async fn a_users_engine_runs_on_any_stream_and_its_panic_is_contained() {
    let (host, _, log) = start(|host, log| {
        let dealer = host.engine("dealer", Dealer::default());
        host.agent("b", reporter(log)).attach(dealer);
        host.agent("c", reporter(log)).attach(dealer);
        host.runner(
            dealer,
            engine::stream(futures_util::stream::iter(["x", "too long", ""].map(say))),
        );
    })
    .await;
    pass(1).await;
    assert_eq!(log.text(), "c<dealer:x b<dealer:");
    assert_eq!(host.snapshot().faults, 1);
}

struct Shaky(u32);

impl Runner for Shaky {
    async fn run(&mut self, feed: &Feed) -> Result {
        self.0 += 1;
        feed.send(Percept::signal(format!("run{}", self.0))).await;
        assert_ne!(self.0, 1);
        if self.0 == 2 {
            Err(Error::msg("lost the line"))
        } else {
            std::future::pending().await
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_runner_is_started_again_and_a_deaf_one_is_dropped() {
    let (host, _, log) = start(|host, log| {
        host.agent("b", log.puppet()).on("*");
        host.runner(host.topics(), Shaky(0));
    })
    .await;
    pass(2900).await;
    assert_eq!(log.text(), "run1 run2");
    pass(200).await;
    host.stop().await;
    assert_eq!(log.text(), "run1 run2 run3");
    assert_eq!(host.snapshot().faults, 2);
}
