use conatus_core::engine::{Feed, Loop, On, Runner, Timer};
use conatus_core::model::Scripted;
use conatus_core::policy::Policies;
use conatus_core::tool::Tool;
use conatus_core::{Assistant, Error, Host, Percept, Result, Service, StartError};
use serde_json::json;

use super::puppet::*;

#[tokio::test]
async fn every_mistake_in_the_wiring_is_reported_before_anything_starts() {
    let foreign = Host::builder().engine("loop", Loop::default());
    let (mut host, log) = stage();
    let ours = host.engine("loop", Loop::default());
    host.engine("loop", Loop::default());
    host.workers(0)
        .runner(foreign, Timer::every(ms(1)))
        .service(Part::<false>("service", log.clone()));
    host.tool(Tool::declared("broken", "", json!({"type": "nonsense"})));
    host.agent("a", log.puppet()).attach(foreign).on(" ");
    host.agent("two words", log.puppet())
        .attach(ours)
        .attach_with(
            ours,
            Policies::new().ordering(|_, _| std::cmp::Ordering::Equal),
        );
    let Err(StartError::Wiring(problems)) = host.start().await else {
        panic!("it started")
    };
    assert!(problems[0].starts_with("`broken`"));
    assert_eq!(
        problems[1..],
        [
            "there must be at least one worker",
            "a runner reports to an engine of another host",
            "two engines are named `loop`",
            "two agents are named `a`",
            "`a` has a blank topic pattern",
            "`a` is attached to an engine of another host",
            "the agent name \"two words\" is not 1 to 64 letters, digits, `_` and `-`",
            "`two words` is attached to one engine twice",
            "`two words` has an ordering on an attachment: a mailbox has one, so set it on the agent",
        ]
    );
    assert_eq!(log.text(), "");
}

#[tokio::test]
async fn a_subscription_to_the_blackboard_takes_no_settings() {
    let start = |subscription: On| {
        let mut host = Host::builder();
        host.society();
        let planner = Assistant::new(Scripted::new()).named("planner");
        host.assistant(planner).on(subscription);
        host.start()
    };
    let tasks = || On::topic("Blackboard/tasks/*");
    for subscription in [
        tasks().when(|_| Ok(false)),
        tasks().key(|_| Ok("all".into())),
        tasks().batch(ms(1), ms(2)),
    ] {
        let Err(StartError::Wiring(problems)) = start(subscription).await else {
            panic!("it started")
        };
        assert_eq!(
            problems,
            [
                "`planner` has a `when`, `key` or `batch` on `blackboard/tasks/*`, which the \
                 blackboard's notices do not take: choose among them by the pattern"
            ]
        );
    }
    for subscription in [tasks(), On::topic("blackboards/*").when(|_| Ok(false))] {
        start(subscription).await.unwrap().stop().await;
    }
}

struct Part<const SUPPORTS: bool>(&'static str, Log);

impl<const SUPPORTS: bool> Service for Part<SUPPORTS> {
    const SUPPORTS_AGENTS: bool = SUPPORTS;

    async fn start(&mut self, host: &Host) -> Result {
        pass(1).await;
        self.1.add(format!("+{}", self.0));
        match self.0 {
            "refuses" => return Err(Error::msg("the port is in use")),
            "panics" => panic!("it blew up"),
            "fails" => host.fail(Error::msg("the socket closed")),
            _ => {}
        }
        Ok(())
    }

    async fn stop(&mut self) -> Result {
        self.1.add(format!("-{}", self.0));
        if self.0 == "hangs" {
            std::future::pending().await
        } else {
            Ok(())
        }
    }
}

impl Runner for Part<false> {
    async fn run(&mut self, feed: &Feed) -> Result {
        self.1.add(format!("+{}", self.0));
        feed.stopping().await;
        self.1.add(format!("-{}", self.0));
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn stopping_reverses_the_start() {
    let (host, a, log) = start(|host, log| {
        let part = |name| Part::<false>(name, log.clone());
        host.service(part("web"))
            .service(part("hangs"))
            .service(Part::<true>("tools", log.clone()));
        let topics = host.topics();
        host.runner(topics, part("r1")).runner(topics, part("r2"));
    })
    .await;
    a.send(order(
        "busy",
        [
            Do::Wait(31_000),
            Do::Send("a".into(), "drained".into(), vec![]),
        ],
    ))
    .await
    .unwrap();
    pass(1).await;
    host.stop().await;
    assert_eq!(
        log.text(),
        "+tools +r1 +r2 +web +hangs busy -hangs -web -r2 -r1 drained -tools"
    );
}

#[tokio::test(start_paused = true)]
async fn a_failed_start_undoes_what_it_started() {
    for (name, why) in [
        ("refuses", "the port is in use"),
        ("panics", "panicked: it blew up"),
    ] {
        let (mut host, log) = stage();
        let part = |name| Part::<false>(name, log.clone());
        host.service(part("web"))
            .service(part(name))
            .service(part("never"));
        host.runner(host.topics(), part("runner"));
        assert_eq!(
            host.start().await.unwrap_err().to_string(),
            format!("a service did not start: {why}")
        );
        assert_eq!(log.text(), format!("+runner +web +{name} -web -runner"));
        pass(1).await;
        assert_eq!(
            tokio::runtime::Handle::current()
                .metrics()
                .num_alive_tasks(),
            0
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_fatal_error_ends_the_run() {
    let (mut host, log) = stage();
    host.service(Part::<false>("fails", log.clone()));
    assert_eq!(
        host.run().await.unwrap_err().to_string(),
        "the socket closed"
    );
    assert_eq!(log.text(), "+fails -fails");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_percept_that_is_delivered_just_after_the_start_is_handled_by_a_stop() {
    struct Idler;

    impl conatus_core::Agent for Idler {
        async fn perceive(&mut self, _: &Percept, _: &mut conatus_core::Context) -> Result {
            Ok(())
        }
    }

    for _ in 0..200 {
        let mut host = Host::builder();
        host.agent("idler", || Idler).on("job");
        let host = host.start().await.unwrap();
        host.deliver(Percept::signal("job")).await.unwrap();
        assert_eq!(host.stop().await.dropped, 0);
        assert_eq!(host.snapshot().outcomes.succeeded, 1);
    }
}
