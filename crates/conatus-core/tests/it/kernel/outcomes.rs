use conatus_core::policy::{self, Policies, Preemption, Retry};
use conatus_core::{AskError, CancelReason, Error, Outcomes};
use tokio::time::Instant;

use super::puppet::*;

fn counted(outcomes: Outcomes) -> String {
    let json = serde_json::to_value(outcomes).unwrap();
    let counts = json
        .as_object()
        .unwrap()
        .iter()
        .filter(|(_, count)| *count != 0);
    counts
        .map(|(name, count)| format!("{name}={count}"))
        .collect::<Vec<_>>()
        .join(" ")
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_tried_three_times_with_backoff_and_then_kept() {
    let (host, a, log) = start(|_, _| {}).await;
    let began = Instant::now();
    let error = a
        .ask::<String>(order("x", [Do::Fail(9)]))
        .await
        .unwrap_err();
    assert!(matches!(error, AskError::Failed(why) if why == "it broke"));
    assert!(
        (ms(656)..=ms(846)).contains(&began.elapsed()),
        "{:?}",
        began.elapsed()
    );
    assert_eq!(log.text(), "x x x");
    assert_eq!(counted(host.snapshot().outcomes), "failed=1");
    let dead = host.records().dead_letters(None, 10).await.unwrap().items;
    assert_eq!(dead[0].to.agent(), "a");
    assert_eq!(dead[0].percept.topic(), "x");
    assert_eq!(&*dead[0].error, "it broke");
    assert_eq!(dead[0].attempts, 3);
}

#[tokio::test(start_paused = true)]
async fn backoff_stops_growing_at_ten_seconds() {
    let (_host, a, _) =
        start(|host, _| _ = host.policies(Policies::new().retry(policy::backoff(101)))).await;
    let began = Instant::now();
    a.ask::<String>(order("x", [Do::Fail(100)])).await.unwrap();
    assert!(
        (920..1000).contains(&began.elapsed().as_secs()),
        "{:?}",
        began.elapsed()
    );
}

#[tokio::test(start_paused = true)]
async fn a_retry_is_overtaken_and_bypasses_admission() {
    let policies = Policies::new()
        .admission(policy::bounded(2))
        .retry(|_| Retry::After(ms(5)));
    let (host, a, log) = start(|host, _| _ = host.policies(policies)).await;
    a.send(order("flaky", [Do::Wait(2), Do::Fail(1)]))
        .await
        .unwrap();
    pass(1).await;
    a.send(order("one", [Do::Wait(20)])).await.unwrap();
    a.send(say("two")).await.unwrap();
    host.stop().await;
    assert_eq!(log.text(), "flaky one two flaky");
    assert_eq!(counted(host.snapshot().outcomes), "succeeded=3");
}

#[tokio::test(start_paused = true)]
async fn attempts_belong_to_the_item() {
    let (host, a, log) = start(|_, _| {}).await;
    for _ in 0..3 {
        a.ask::<String>(order("x", [Do::Fail(2)])).await.unwrap();
    }
    assert_eq!(log.lines().len(), 9);
    assert_eq!(counted(host.snapshot().outcomes), "succeeded=3");
}

#[tokio::test(start_paused = true)]
async fn a_permanent_error_is_not_retried() {
    let (host, _, log) = start(|host, log| {
        host.agent(
            "b",
            log.acting(handler!(|_, _, log| {
                log.add("ran");
                Err(Error::msg("hopeless").permanent())?;
            })),
        );
    })
    .await;
    host.agent("b")
        .unwrap()
        .ask::<()>(say("x"))
        .await
        .unwrap_err();
    assert_eq!(log.text(), "ran");
}

#[tokio::test(start_paused = true)]
async fn an_agent_is_rebuilt_after_a_panic_and_not_after_an_error() {
    let (host, _, log) = start(|host, log| {
        let log = log.clone();
        host.agent("b", move || {
            log.add("built");
            assert_ne!(log.lines().len(), 1, "the factory blew up");
            Puppet(log.clone())
        });
    })
    .await;
    let b = host.agent("b").unwrap();
    b.ask::<String>(say("one")).await.unwrap();
    b.ask::<String>(order("error", [Do::Fail(1)]))
        .await
        .unwrap();
    b.ask::<String>(order("panic", [Do::Wait(1), Do::Panic(1)]))
        .await
        .unwrap();
    assert_eq!(log.text(), "built built one error error panic built panic");
    let error = b
        .ask::<String>(order("x", [Do::Panic(9)]))
        .await
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "the agent did not answer: panicked: it blew up"
    );
}

#[tokio::test(start_paused = true)]
async fn a_deadline_is_checked_again_at_dispatch() {
    let (host, a, log) = start(|_, _| {}).await;
    occupy(&a, 100).await;
    a.send(say("stale").with_deadline(host.records().clock().after(ms(50))))
        .await
        .unwrap();
    host.stop().await;
    assert_eq!(log.text(), "busy");
    assert_eq!(counted(host.snapshot().outcomes), "succeeded=1 expired=1");
}

#[tokio::test(start_paused = true)]
async fn a_timeout_ends_even_a_handler_that_ignores_it() {
    let limit = Policies::new().timeout(|percept| {
        Some(if percept.topic() == "free" {
            ms(0)
        } else {
            ms(50)
        })
    });
    let (host, a, log) = start(|host, _| _ = host.policies(limit)).await;
    for (orders, took) in [
        (Do::Wait(9000), 50),
        (Do::Hog(9000), 150),
        (Do::Hog(60), 60),
    ] {
        let began = Instant::now();
        a.ask::<String>(order("slow", [orders])).await.unwrap_err();
        assert_eq!(began.elapsed(), ms(took));
    }
    a.ask::<String>(order("free", [Do::Wait(9000)]))
        .await
        .unwrap();
    assert_eq!(log.text(), "slow slow slow free");
    assert_eq!(counted(host.snapshot().outcomes), "succeeded=1 timed_out=3");
}

fn urgent_preempts(requeue: bool) -> Policies {
    Policies::new().preemption(move |new, running| {
        let urgent = new.topic() == "urgent"
            && running.percept.topic() == "long"
            && running.elapsed >= ms(5);
        if urgent {
            Preemption::Cooperative { requeue }
        } else {
            Preemption::No
        }
    })
}

#[tokio::test(start_paused = true)]
async fn preemption_boosts_the_newcomer_and_can_requeue() {
    for (requeue, work, transcript, outcomes) in [
        (
            false,
            Do::Wait(100),
            "long urgent high",
            "succeeded=2 preempted=1",
        ),
        (true, Do::Wait(100), "long urgent long high", "succeeded=3"),
        (true, Do::Hog(1000), "long urgent high", "succeeded=3"),
    ] {
        let (host, a, log) = start(|host, _| _ = host.policies(urgent_preempts(requeue))).await;
        a.send(order("long", [work.clone()])).await.unwrap();
        pass(10).await;
        a.send(say("high").with_priority(9)).await.unwrap();
        a.send(say("urgent")).await.unwrap();
        pass(1).await;
        // The boosted item waits for a handler that does not give way.
        assert_eq!(log.lines().len() == 1, matches!(work, Do::Hog(_)));
        host.stop().await;
        assert_eq!(log.text(), transcript);
        assert_eq!(counted(host.snapshot().outcomes), outcomes);
    }
}

#[tokio::test(start_paused = true)]
async fn stopping_drains_within_its_limit_and_reports_the_rest() {
    let (host, a, log) = start(|host, log| {
        host.drain(ms(1000)).agent(
            "b",
            log.acting(handler!(|_, cx, log| {
                assert_eq!(cx.cancellation().cancelled().await, CancelReason::Shutdown);
                log.add("told");
            })),
        );
    })
    .await;
    a.send(order(
        "quick",
        [
            Do::Wait(600),
            Do::Send("a".into(), "follow-up".into(), vec![]),
            Do::SendAfter(60_000, "a".into(), "later".into()),
        ],
    ))
    .await
    .unwrap();
    a.send(order("stuck", [Do::Hog(600_000)])).await.unwrap();
    host.agent("b").unwrap().send(say("x")).await.unwrap();
    let began = Instant::now();
    let (stopped, again) = tokio::join!(host.stop(), host.stop());
    assert_eq!(began.elapsed(), ms(1100));
    assert_eq!(stopped.dropped, 4);
    assert_eq!(again, stopped);
    assert_eq!(log.text(), "quick stuck told");
    assert_eq!(counted(host.snapshot().outcomes), "succeeded=1 dropped=4");
}

#[tokio::test(start_paused = true)]
async fn dead_letters_of_percepts_in_memory_are_bounded() {
    let (host, a, _) =
        start(|host, _| _ = host.policies(Policies::new().retry(|_| Retry::GiveUp))).await;
    for _ in 0..1005 {
        a.ask::<String>(order("x", [Do::Fail(1)]))
            .await
            .unwrap_err();
    }
    let page = host.records().dead_letters(None, 1000).await.unwrap();
    let rest = host
        .records()
        .dead_letters(page.next.as_deref(), 1000)
        .await
        .unwrap();
    assert_eq!(page.items.len(), 1000);
    assert_eq!(rest.items.len(), 0);
    assert_eq!(host.snapshot().outcomes.failed, 1005);
}
