//! The admission point of a model, and the budget behind it.

use std::time::Duration;

use conatus_core::event::EventKind;
use conatus_core::model::{Fallback, ModelError, Usage};
use conatus_core::{Assistant, EventState, Host, Percept, StopReason, TokenBudget, WaitingFor};
use futures_util::future::join_all;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::host;
use crate::behaviour::provider::{Provider, calls, says, turn_of};
use crate::behaviour::support::{DAY, SECOND};
use crate::behaviour::waiting::{MINUTE, alert, entry, problems};

async fn storm(host: &Host, alerts: usize) {
    for id in 0..alerts {
        host.deliver(alert(id)).await.unwrap();
    }
}

async fn answered(host: &Host) -> usize {
    host.status().await.agents["ops"].totals.answered as usize
}

fn daily(tokens: u64) -> TokenBudget {
    TokenBudget {
        tokens_per_day: Some(tokens),
        ..TokenBudget::default()
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_is_all_handled_with_few_refusals_at_any_capacity() {
    for (capacity, latency, retry_after) in [
        (20, SECOND, None),
        (20, SECOND / 10, Some(SECOND)),
        (20, 20 * SECOND, None),
        (5, SECOND, None),
        (2, SECOND, None),
        (1, SECOND, None),
        (100, SECOND, None),
    ] {
        let model = Provider::answering();
        model.state().capacity = capacity;
        model.state().latency = latency;
        model.state().retry_after = retry_after;
        let host = host(Assistant::new(model.clone())).await;
        storm(&host, 300).await;
        // Three times what the provider needs at the least, and a start.
        sleep(latency * 900 / capacity as u32 + 10 * SECOND).await;
        assert_eq!(answered(&host).await, 300, "at a capacity of {capacity}");
        let requests = model.state().requests;
        assert!(
            requests <= 390,
            "{requests} requests at a capacity of {capacity}"
        );
        host.stop().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_of_callers_is_all_answered() {
    let model = Provider::answering();
    model.state().capacity = 20;
    let assistant = Assistant::new(model);
    for result in join_all((0..300).map(|_| assistant.ask("Hello"))).await {
        assert_eq!(result.unwrap().stop_reason, StopReason::FinalAnswer);
    }
}

#[tokio::test(start_paused = true)]
async fn people_go_ahead_of_a_burst_and_the_ceiling_holds_for_all() {
    let model = Provider::answering().with_admission(Some(3));
    let host = host(Assistant::new(model.clone())).await;
    storm(&host, 300).await;
    sleep(5 * SECOND).await;
    let began = Instant::now();
    host.deliver(
        Percept::message("slack/message", "Help")
            .with_id("slack")
            .from_person(),
    )
    .await
    .unwrap();
    let chat = host.create_conversation("ops").await.unwrap();
    assert_eq!(
        host.run_turn(&chat, "Hello").await.unwrap().stop_reason,
        StopReason::FinalAnswer
    );
    assert!(began.elapsed() < 3 * SECOND, "{:?}", began.elapsed());
    sleep(SECOND).await;
    assert_eq!(entry(&host, "slack").await.state, EventState::Answered);
    sleep(5 * MINUTE).await;
    assert_eq!(answered(&host).await, 302);
    assert_eq!(model.state().most_in_flight, 3);
}

#[tokio::test(start_paused = true)]
async fn a_burst_beyond_what_memory_holds_waits_in_the_store() {
    let model = Provider::answering();
    let host = host(Assistant::new(model.clone())).await;
    storm(&host, 1500).await;
    sleep(SECOND / 2).await;
    let status = host.status().await;
    assert!(
        status.agents["ops"].waiting[&WaitingFor::Model] > 400,
        "{status:?}"
    );
    assert_eq!(status.problems, []);
    sleep(MINUTE).await;
    assert_eq!(answered(&host).await, 1500);
    assert_eq!(model.state().most_in_flight, 256);
}

#[tokio::test(start_paused = true)]
async fn after_a_day_without_a_model_the_event_is_a_dead_letter() {
    let model = Provider::answering();
    model.set_down(true);
    let host = host(Assistant::new(model)).await;
    storm(&host, 1).await;
    sleep(DAY - MINUTE).await;
    assert_eq!(entry(&host, 0).await.state, EventState::Waiting);
    sleep(2 * MINUTE).await;
    assert_eq!(
        entry(&host, 0).await.detail.unwrap(),
        "the model gave no reply for a day: status 503: overloaded"
    );
}

#[tokio::test(start_paused = true)]
async fn a_request_that_always_fails_keeps_no_other_from_the_model() {
    let model = Provider::new(|request| match turn_of(request).0.contains("poison") {
        true => Err(ModelError::retryable("status 500")),
        false => says("Done."),
    });
    let host = host(Assistant::new(model)).await;
    for id in ["poison-1", "poison-2"] {
        host.deliver(alert(id)).await.unwrap();
    }
    sleep(10 * MINUTE).await;
    storm(&host, 20).await;
    sleep(MINUTE).await;
    assert_eq!(answered(&host).await, 20);
}

#[tokio::test(start_paused = true)]
async fn empty_replies_are_waited_out_and_paid_for_ever_less_often() {
    let model = Provider::new(|_| says(" "));
    let host = host(Assistant::new(model.clone())).await;
    storm(&host, 1).await;
    sleep(MINUTE).await;
    assert_eq!(
        entry(&host, 0).await.detail.unwrap(),
        "test:first: the model's reply was empty"
    );
    sleep(DAY).await;
    assert_eq!(entry(&host, 0).await.state, EventState::DeadLetter);
    let served = model.state().served as u64;
    assert!(served < 120, "{served} replies");
    let days = host.records().usage(None, 10).await.unwrap().items;
    assert_eq!(
        days.iter().map(|day| day.own.total()).sum::<u64>(),
        served * 1000
    );
}

#[tokio::test(start_paused = true)]
async fn a_fallback_answers_under_its_own_name_while_the_first_model_is_only_probed() {
    let first = Provider::answering();
    let second = Provider::answering().named("test:second");
    first.set_down(true);
    let host = host(Assistant::new(Fallback::new(first.clone()).or(second))).await;
    storm(&host, 100).await;
    sleep(MINUTE).await;
    assert_eq!(answered(&host).await, 100);
    assert!(
        first.state().requests < 10,
        "{} requests",
        first.state().requests
    );
    assert_eq!(problems(&host).await, ["model"]);
    let events = host
        .records()
        .events(&entry(&host, 0).await.conversation.unwrap(), 0, 10)
        .await
        .unwrap()
        .items;
    let EventKind::ModelResponseReceived { model, .. } = &events[2].kind else {
        panic!("{events:?}")
    };
    assert_eq!(model.as_deref(), Some("test:second"));

    first.set_down(false);
    host.deliver(alert("later")).await.unwrap();
    sleep(MINUTE).await;
    assert_eq!(first.state().served, 1);
    assert_eq!(problems(&host).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_the_provider_asks_for_is_kept() {
    let model = Provider::answering();
    model.state().failure = Some(ModelError::rate_limited(
        "status 429",
        Some(Duration::from_mins(5)),
    ));
    let host = host(Assistant::new(model.clone())).await;
    storm(&host, 1).await;
    sleep(SECOND).await;
    model.set_down(false);
    sleep(4 * MINUTE).await;
    assert_eq!(model.state().requests, 1);
    sleep(2 * MINUTE).await;
    assert_eq!(answered(&host).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_budget_holds_whatever_a_request_takes_and_is_used_to_its_end() {
    // The last server reports nothing, and is charged by estimate.
    for (budget, each) in [
        (10_000, 1000),
        (100_000, 30_000),
        (1_000_000, 9000),
        (500, 1000),
        (2000, 0),
    ] {
        let model = Provider::answering();
        model.state().usage = Usage::new(each, 0);
        let host = host(Assistant::new(model).budget(daily(budget))).await;
        storm(&host, 200).await;
        sleep(10 * MINUTE).await;
        let spent = host.records().usage(None, 1).await.unwrap().items[0]
            .own
            .total();
        assert!(
            (budget..budget + each.max(100)).contains(&spent),
            "{spent} of {budget}"
        );
        let account = host.status().await.agents.remove("ops").unwrap();
        assert_eq!(account.totals.answered + account.dead_letters, 200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_coordinators_budget_covers_specialists_that_run_together() {
    let head = Provider::new(|request| match turn_of(request) {
        (_, 0) => calls("ask_dba", json!({"request": "Look"})),
        _ => says("Done."),
    });
    let specialist = Provider::answering();
    let dba = Assistant::new(specialist.clone()).named("dba");
    let host = host(
        Assistant::new(head.clone())
            .delegate(dba)
            .budget(daily(50_000)),
    )
    .await;
    storm(&host, 30).await;
    sleep(10 * MINUTE).await;
    assert_eq!(head.state().served + specialist.state().served, 50);
}

#[tokio::test(start_paused = true)]
async fn an_outage_that_shows_as_refusals_leaves_no_low_limit_behind() {
    let model = Provider::answering();
    model.state().capacity = 0;
    model.state().latency = 10 * SECOND;
    let host = host(Assistant::new(model.clone())).await;
    storm(&host, 19).await;
    sleep(MINUTE).await;
    model.state().capacity = usize::MAX;
    sleep(40 * SECOND).await;
    assert_eq!(answered(&host).await, 19);
}
