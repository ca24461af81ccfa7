use conatus_core::policy::{self, Policies};
use conatus_core::{Address, Percept};
use tokio::time::Instant;

use super::puppet::*;

fn send(to: &str, topic: &str) -> Do {
    Do::Send(to.into(), topic.into(), vec![])
}

#[tokio::test(start_paused = true)]
async fn a_send_leaves_once_and_only_on_success() {
    let (host, a, log) = start(|host, log| _ = host.agent("b", log.puppet())).await;
    a.send(order(
        "flaky",
        [send("b", "one"), send("b", "two"), Do::Fail(2)],
    ))
    .await
    .unwrap();
    pass(2000).await;
    a.send(order("doomed", [send("b", "three"), Do::Fail(9)]))
        .await
        .unwrap();
    host.stop().await;
    assert_eq!(log.text(), "flaky flaky flaky one two doomed doomed doomed");
    assert_eq!(host.snapshot().queued_items, 0);
}

#[tokio::test(start_paused = true)]
async fn a_handler_gets_back_what_has_no_room() {
    let (host, a, log) = start(|host, log| {
        _ = host
            .agent("b", log.puppet())
            .policies(Policies::new().admission(policy::bounded(1)))
    })
    .await;
    a.send(order(
        "x",
        [send("b", "one"), send("b", "two"), send("nobody", "three")],
    ))
    .await
    .unwrap();
    host.stop().await;
    let refusals = "[`two` was not sent: there is no room for it] [`three` was not sent: there is no agent named `nobody`]";
    assert_eq!(log.text(), format!("x {refusals} one"));
}

#[tokio::test(start_paused = true)]
async fn a_delayed_send_arrives_on_time_and_throttles_nobody() {
    let (_host, a, log) =
        start(|host, _| _ = host.policies(Policies::new().backpressure(policy::throttle(1, 100))))
            .await;
    let after = |delay, topic: &str| Do::SendAfter(delay, "a".into(), topic.into());
    a.ask::<String>(order(
        "x",
        [
            after(86_400_000, "tomorrow"),
            after(10, "soon"),
            after(10, "as soon"),
        ],
    ))
    .await
    .unwrap();
    a.try_send(say("now")).unwrap();
    pass(86_399_999).await;
    assert_eq!(log.text(), "x now soon as soon");
    pass(2).await;
    assert_eq!(log.text(), "x now soon as soon tomorrow");
}

#[tokio::test(start_paused = true)]
async fn an_answer_is_asked_for_once_however_often_the_asker_is_tried() {
    let (_host, a, log) = start(|host, log| _ = host.agent("b", log.puppet())).await;
    a.ask::<String>(order("x", [Do::Ask("b".into(), vec![]), Do::Fail(1)]))
        .await
        .unwrap();
    assert_eq!(log.text(), "x asked [b answers] x [b answers]");
}

#[tokio::test(start_paused = true)]
async fn an_ask_times_out() {
    let (_host, a, log) = start(|host, log| _ = host.agent("b", log.puppet())).await;
    let began = Instant::now();
    a.ask::<String>(order("x", [Do::Ask("b".into(), vec![Do::Wait(60_000)])]))
        .await
        .unwrap();
    assert_eq!(log.text(), "x asked [there was no answer within 5s]");
    assert_eq!(began.elapsed(), ms(5000));
}

#[tokio::test(start_paused = true)]
async fn a_question_that_closes_a_cycle_fails_at_once_and_names_the_chain() {
    let (host, a, log) = start(|host, log| {
        host.agent("b", log.puppet());
        host.agent("c", log.puppet());
    })
    .await;
    let ask = |to: &str, orders| vec![Do::Ask(to.into(), orders)];
    let began = Instant::now();
    a.ask::<String>(order("x", ask("b", ask("c", ask("a", vec![])))))
        .await
        .unwrap();
    a.ask::<String>(order("y", ask("a", vec![]))).await.unwrap();
    let cycle = "the question would close a cycle";
    assert_eq!(
        log.text(),
        format!(
            "x asked asked [{cycle}: c → a → b → c] [c answers] [b answers] y [{cycle}: a → a]"
        )
    );
    assert_eq!(began.elapsed(), ms(0));
    assert_eq!(
        host.agent("c")
            .unwrap()
            .ask::<String>(order("z", ask("a", vec![])))
            .await
            .unwrap(),
        "c answers"
    );
    assert!(log.text().ends_with("z asked [a answers]"));
}

#[tokio::test(start_paused = true)]
async fn two_agents_that_ask_each_other_independently_do_not_deadlock() {
    let (host, a, log) = start(|host, log| _ = host.agent("b", log.puppet())).await;
    a.send(order("x", [Do::Wait(1), Do::Ask("b".into(), vec![])]))
        .await
        .unwrap();
    host.agent("b")
        .unwrap()
        .send(order("y", [Do::Wait(2), Do::Ask("a".into(), vec![])]))
        .await
        .unwrap();
    pass(3).await;
    assert_eq!(
        log.text(),
        "x y [the question would close a cycle: b → a → b] asked [b answers]"
    );
}

#[tokio::test(start_paused = true)]
async fn agents_that_wait_on_an_ask_can_be_cancelled() {
    let (host, a, _) = start(|host, log| _ = host.drain(ms(10)).agent("b", log.puppet())).await;
    a.send(order("x", [Do::Ask("b".into(), vec![Do::Wait(60_000)])]))
        .await
        .unwrap();
    let began = Instant::now();
    assert_eq!(host.stop().await.dropped, 2);
    assert_eq!(began.elapsed(), ms(10));
}

#[tokio::test(start_paused = true)]
async fn sends_inherit_the_correlation_and_reach_keyed_instances() {
    let (host, _, log) = start(|host, log| {
        let make = log.acting(handler!(|percept, cx, log| {
            log.add(format!(
                "{}:{}",
                cx.address(),
                percept.correlation().unwrap_or("none")
            ));
            if percept.topic() == "begin" {
                cx.send(&Address::keyed("k", "two"), say("x"))?;
                cx.send("k", say("x").with_key("three").with_correlation("own"))?;
            }
        }));
        host.keyed("k", move |_| make());
    })
    .await;
    host.agent("k")
        .unwrap()
        .key("one")
        .unwrap()
        .send(Percept::signal("begin").with_correlation("order-7"))
        .await
        .unwrap();
    host.stop().await;
    assert_eq!(log.text(), "k/one:order-7 k/two:order-7 k/three:own");
}
