use conatus_core::policy::{self, Admission, Policies, Pressure};
use conatus_core::{Kind, Receipt, Refused};
use tokio::time::Instant;

use super::puppet::*;

#[tokio::test(start_paused = true)]
async fn priority_then_deadline_then_arrival_order_a_mailbox() {
    let (host, a, log) = start(|_, _| {}).await;
    let clock = host.records().clock();
    occupy(&a, 10).await;
    for percept in [
        say("plain1"),
        say("later").with_deadline(clock.after(ms(900))),
        say("plain2"),
        say("low").with_priority(-1),
        say("high1").with_priority(5),
        say("sooner").with_deadline(clock.after(ms(500))),
        say("high2").with_priority(5),
        say("plain3"),
    ] {
        assert_eq!(a.send(percept).await.unwrap(), Receipt::Accepted);
    }
    host.stop().await;
    assert_eq!(
        log.text(),
        "busy high1 high2 sooner later plain1 plain2 plain3 low"
    );
}

#[tokio::test(start_paused = true)]
async fn an_ordering_can_be_replaced() {
    let by_topic = Policies::new().ordering(|a, b| a.topic().cmp(b.topic()));
    let (host, a, log) = start(|host, _| _ = host.policies(by_topic)).await;
    occupy(&a, 10).await;
    for topic in ["c", "a", "b"] {
        a.send(say(topic)).await.unwrap();
    }
    host.stop().await;
    assert_eq!(log.text(), "busy a b c");
}

#[tokio::test(start_paused = true)]
async fn a_flood_stops_at_the_capacity_and_the_sender_waits() {
    let (host, a, log) = start(|_, _| {}).await;
    let flood = tokio::spawn({
        let a = a.clone();
        async move {
            for _ in 0..1000 {
                a.send(order("x", [Do::Wait(10)])).await.unwrap();
            }
        }
    });
    for _ in 0..50 {
        pass(101).await;
        assert!(host.snapshot().queued_items <= 256);
    }
    assert_eq!(host.snapshot().queued_items, 256);
    let refused = a.try_send(say("one more")).unwrap_err();
    assert_eq!(refused.reason, Refused::Full);
    assert_eq!(refused.percept.topic(), "one more");
    flood.await.unwrap();
    host.stop().await;
    assert_eq!(log.lines().len(), 1000);
    assert_eq!(host.snapshot().outcomes.rejected, 1);
}

#[tokio::test(start_paused = true)]
async fn many_waiting_senders_each_get_a_place_as_it_frees() {
    let (host, a, log) =
        start(|host, _| _ = host.policies(Policies::new().admission(policy::bounded(1)))).await;
    let began = Instant::now();
    let senders: Vec<_> = (0..50)
        .map(|_| a.clone())
        .map(|a| tokio::spawn(async move { a.send(order("x", [Do::Wait(2)])).await }))
        .collect();
    for sender in senders {
        sender.await.unwrap().unwrap();
    }
    host.stop().await;
    assert_eq!(log.lines().len(), 50);
    assert_eq!(began.elapsed(), ms(100));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn racing_senders_never_overfill_a_mailbox() {
    let (host, a, _) = start(|host, _| {
        _ = host
            .policies(Policies::new().admission(policy::bounded(10)))
            .drain(ms(0))
    })
    .await;
    a.send(order("busy", [Do::Wait(600_000)])).await.unwrap();
    while host.snapshot().running_agents == 0 {
        tokio::task::yield_now().await;
    }
    let race = |_| {
        std::thread::spawn({
            let a = a.clone();
            move || (0..200).filter(|_| a.try_send(say("x")).is_ok()).count()
        })
    };
    let accepted: usize = (0..4)
        .map(race)
        .collect::<Vec<_>>()
        .into_iter()
        .map(|sender| sender.join().unwrap())
        .sum();
    assert_eq!(accepted, 10);
    assert_eq!(host.stop().await.dropped, 11);
}

#[tokio::test(start_paused = true)]
async fn a_sender_learns_what_happened() {
    let (host, a, log) = start(|host, _| {
        _ = host.policies(Policies::new().admission(policy::defer_then_reject(1, 2)))
    })
    .await;
    occupy(&a, 10).await;
    let late = say("late").with_deadline(host.records().clock().now() - ms(1));
    assert_eq!(
        a.send(late).await.unwrap_err().reason,
        Refused::Rejected("its deadline has passed")
    );
    assert_eq!(a.send(say("one")).await.unwrap(), Receipt::Accepted);
    assert_eq!(a.send(say("two")).await.unwrap(), Receipt::Deferred(ms(50)));
    assert_eq!(
        a.send(say("three")).await.unwrap_err().reason,
        Refused::Rejected("the mailbox is at its limit")
    );
    assert_eq!(
        host.agent("nobody").unwrap_err(),
        Refused::UnknownAgent("nobody".into())
    );
    assert_eq!(
        host.agent("A").unwrap_err(),
        Refused::UnknownAgent("A".into())
    );
    assert_eq!(
        a.key("k").unwrap_err(),
        Refused::Invalid("this agent is not keyed")
    );
    pass(48).await;
    assert_eq!(log.text(), "busy one");
    host.stop().await;
    assert_eq!(log.text(), "busy one two");
    assert_eq!(
        a.send(say("four")).await.unwrap_err().reason,
        Refused::Stopped
    );
    assert_eq!(host.snapshot().agents[0].outcomes.rejected, 2);
}

#[tokio::test(start_paused = true)]
async fn throttling_holds_outside_senders_and_not_handlers() {
    let (host, a, log) = start(|host, log| {
        host.policies(Policies::new().backpressure(policy::throttle(2, 100)))
            .agent("b", log.puppet());
    })
    .await;
    a.send(order(
        "busy",
        [
            Do::Wait(10),
            Do::Send("b".into(), "inner".into(), vec![]),
            Do::Wait(20),
        ],
    ))
    .await
    .unwrap();
    pass(1).await;
    a.send(say("one")).await.unwrap();
    a.send(say("two")).await.unwrap();
    let began = Instant::now();
    host.agent("b").unwrap().send(say("outer")).await.unwrap();
    assert_eq!(began.elapsed(), ms(29));
    host.stop().await;
    assert_eq!(log.text(), "busy inner one two outer");
}

#[tokio::test(start_paused = true)]
async fn shed_work_is_counted_and_handed_back() {
    let (host, a, _) =
        start(|host, _| _ = host.policies(Policies::new().backpressure(policy::shed(0, 0)))).await;
    assert_eq!(a.send(say("x")).await.unwrap_err().reason, Refused::Shed);
    assert_eq!(host.snapshot().outcomes.shed, 1);
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_keys_is_bounded_too() {
    let (host, _, _) = start(|host, log| {
        let log = log.clone();
        host.concurrency(5).keyed("k", move |_| Puppet(log.clone()));
    })
    .await;
    let keyed = host.agent("k").unwrap();
    let taken = (0..20_000).filter(|key| {
        keyed
            .try_send(order("x", [Do::Wait(1000)]).with_key(key.to_string()))
            .is_ok()
    });
    assert_eq!(taken.count(), 10_000);
    pass(600).await;
    assert_eq!(host.snapshot().running_agents, 5);
}

#[tokio::test(start_paused = true)]
async fn a_waiting_sender_is_told_of_the_stop() {
    let (host, a, _) =
        start(|host, _| _ = host.policies(Policies::new().admission(policy::bounded(1)))).await;
    occupy(&a, 5000).await;
    a.send(say("one")).await.unwrap();
    let began = Instant::now();
    let waiting = async {
        (
            a.send(say("two")).await.unwrap_err().reason,
            began.elapsed(),
        )
    };
    assert_eq!(
        tokio::join!(waiting, host.stop()).0,
        (Refused::Stopped, ms(0))
    );
}

#[tokio::test(start_paused = true)]
async fn ticks_do_not_pile_up() {
    let (host, a, log) = start(|_, _| {}).await;
    occupy(&a, 10).await;
    assert_eq!(
        a.send(say("tick").with_kind(Kind::Tick)).await.unwrap(),
        Receipt::Accepted
    );
    assert_eq!(
        a.send(say("tick").with_kind(Kind::Tick)).await.unwrap(),
        Receipt::Collapsed
    );
    assert_eq!(
        a.send(say("tock").with_kind(Kind::Tick)).await.unwrap(),
        Receipt::Accepted
    );
    host.stop().await;
    assert_eq!(log.text(), "busy tick tock");
    assert_eq!(host.snapshot().outcomes.collapsed, 1);
}

#[tokio::test(start_paused = true)]
async fn the_built_in_policy_decides_for_one_that_panics() {
    let policies = Policies::new()
        .backpressure(|_| -> Pressure { panic!("backpressure") })
        .admission(|_, _| -> Admission { panic!("admission") })
        .ordering(|_, _| panic!("ordering"))
        .preemption(|_, _| panic!("preemption"))
        .timeout(|_| panic!("timeout"))
        .retry(|_| panic!("retry"));
    let (host, a, log) = start(|host, _| _ = host.policies(policies)).await;
    occupy(&a, 10).await;
    a.send(order("low", [Do::Fail(1)])).await.unwrap();
    a.send(say("high").with_priority(1)).await.unwrap();
    host.stop().await;
    assert_eq!(log.text(), "busy high low low");
    assert!(host.snapshot().faults >= 6);
}

#[tokio::test(start_paused = true)]
async fn backpressure_and_admission_may_look_at_the_host() {
    let running = std::sync::Arc::new(std::sync::OnceLock::<conatus_core::Host>::new());
    let queued = {
        let running = running.clone();
        move || running.get().unwrap().snapshot().queued_items
    };
    let queued_too = queued.clone();
    let policies = Policies::new()
        .backpressure(move |_| match queued() {
            0..100 => Pressure::Normal,
            _ => Pressure::Shed,
        })
        .admission(move |_, _| match queued_too() {
            0..2 => Admission::Accept,
            _ => Admission::Reject("two wait already"),
        });
    let (host, a, _) = start(|host, _| _ = host.policies(policies)).await;
    running.set(host.clone()).unwrap();
    occupy(&a, 10).await;
    a.send(say("one")).await.unwrap();
    a.send(say("two")).await.unwrap();
    let refused = a.send(say("three")).await.unwrap_err();
    assert_eq!(refused.reason, Refused::Rejected("two wait already"));
}
