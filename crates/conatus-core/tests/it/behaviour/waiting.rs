//! Stored work waits for a model that is down, and the account says where each event stands.

use std::time::Duration;

use conatus_core::engine::On;
use conatus_core::model::{Message, ModelError};
use conatus_core::store::Store;
use conatus_core::{
    AccountEntry, Assistant, Clock, Decision, Delivery, EventState, Host, Percept, StopReason,
    TokenBudget, WaitingFor,
};
use serde_json::json;
use tokio::time::sleep;

use super::provider::{Provider, calls, says, turn_of};
use super::store;
use super::support::*;

pub(crate) const MINUTE: Duration = Duration::from_mins(1);

pub(crate) async fn start(store: impl Store, clock: Clock, assistant: Assistant) -> Host {
    let mut host = super::host_on(store, None);
    host.clock(clock);
    host.assistant(assistant.named("ops")).on("*");
    host.start().await.unwrap()
}

pub(crate) fn alert(id: impl ToString) -> Percept {
    Percept::new("alerts/firing", json!({"alert": id.to_string()})).with_id(id.to_string())
}

/// The one entry of an event.
pub(crate) async fn entry(host: &Host, id: impl ToString) -> AccountEntry {
    let mut entries = host.records().account(&id.to_string()).await.unwrap();
    assert_eq!(entries.len(), 1, "{entries:?}");
    entries.remove(0)
}

pub(crate) async fn states(
    host: &Host,
    ids: impl IntoIterator<Item = impl ToString>,
) -> Vec<EventState> {
    let mut states = Vec::new();
    for id in ids {
        states.push(entry(host, id).await.state);
    }
    states
}

pub(crate) async fn problems(host: &Host) -> Vec<String> {
    let mut kinds: Vec<_> = host
        .status()
        .await
        .problems
        .into_iter()
        .map(|problem| problem.kind)
        .collect();
    kinds.sort();
    kinds
}

/// Makes one call of `tool` for an event whose text has `word`, and then answers.
fn calling_for(word: &'static str, tool: &'static str) -> Provider {
    Provider::new(move |request| match turn_of(request) {
        (text, 0) if text.contains(word) => calls(tool, json!({})),
        _ => says("Done."),
    })
}

#[tokio::test(start_paused = true)]
async fn alerts_wait_out_an_outage_across_a_restart_with_one_probe_at_a_time() {
    let store = store();
    let clock = clock();
    let model = Provider::answering();
    let began = clock.now();
    model.set_down(true);
    let host = start(store.clone(), clock, Assistant::new(model.clone())).await;
    for id in 0..19 {
        host.deliver(alert(id)).await.unwrap();
        sleep(3 * SECOND).await;
    }
    assert_eq!(model.state().most_in_flight, 1);
    let status = host.status().await;
    assert!(!status.ok);
    assert_eq!(status.agents["ops"].waiting[&WaitingFor::Model], 19);
    let problem = status
        .problems
        .iter()
        .find(|problem| problem.agent.is_some())
        .unwrap();
    assert_eq!(
        problem.message,
        "19 events of `ops` are waiting for a model that is failing: status 503: overloaded"
    );
    assert!(
        problem.since.duration_since(began).as_secs() < 1,
        "{problem:?}"
    );
    assert_eq!(host.snapshot().outcomes.succeeded, 0);
    host.stop().await;

    let host = start(store, clock, Assistant::new(model.with_admission(None))).await;
    sleep(10 * MINUTE).await;
    assert!(
        model.state().requests < 100,
        "{} requests",
        model.state().requests
    );
    model.set_down(false);
    sleep(30 * SECOND).await;
    assert_eq!(states(&host, 0..19).await, [EventState::Answered; 19]);
    assert_eq!(problems(&host).await, [""; 0]);
    // However long the wait, it is recorded once.
    let events = host
        .records()
        .events(&entry(&host, 0).await.conversation.unwrap(), 0, 100)
        .await
        .unwrap()
        .items;
    let kinds: Vec<_> = events.iter().map(|event| event.kind.name()).collect();
    let asked = "model_request_started";
    assert_eq!(
        kinds,
        [
            "turn_started",
            asked,
            "model_awaited",
            asked,
            "model_response_received",
            "turn_ended"
        ]
    );
    host.stop().await;
}

#[tokio::test(start_paused = true)]
async fn a_specialists_turn_goes_on_from_where_it_stood() {
    let world = World::default();
    let specialist = calling_for("Look", "write");
    specialist.state().latency = 10 * SECOND;
    let head = Provider::new(|request| match turn_of(request) {
        (_, 0) => calls("ask_dba", json!({"request": "Look"})),
        _ => says(
            &request
                .messages
                .last()
                .unwrap()
                .tool_results()
                .next()
                .unwrap()
                .content,
        ),
    });
    let dba = Assistant::new(specialist.clone())
        .named("dba")
        .tools(world.tools());
    let host = start(store(), clock(), Assistant::new(head.clone()).delegate(dba)).await;
    host.deliver(alert("a").with_key("k")).await.unwrap();
    sleep(5 * SECOND).await;
    specialist.state().failure = Some(ModelError::unavailable("status 401: bad key"));
    sleep(5 * MINUTE).await;
    assert_eq!(entry(&host, "a").await.waiting_for, Some(WaitingFor::Model));

    specialist.set_down(false);
    sleep(MINUTE).await;
    assert_eq!(entry(&host, "a").await.state, EventState::Answered);
    assert_eq!(
        host.records()
            .messages("ops.k")
            .await
            .unwrap()
            .last()
            .unwrap()
            .text(),
        "Done."
    );
    assert_eq!(world.ran(), ["write"]);
    assert_eq!(head.state().requests, 2);
    host.stop().await;
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_waits_is_told_at_once_and_a_stored_message_waits() {
    let clock = clock();
    let model = Provider::answering();
    model.set_down(true);
    let host = start(store(), clock, Assistant::new(model.clone())).await;
    let chat = host.create_conversation("ops").await.unwrap();
    let began = clock.now();
    let result = host.run_turn(&chat, "Hello?").await.unwrap();
    assert_eq!(result.stop_reason, StopReason::Failed);
    assert_eq!(result.error.unwrap(), "status 503: overloaded");

    let stored = host.send_message(&chat, "Tell me later.").await.unwrap();
    let behind = host.run_turn(&chat, "And now?").await.unwrap();
    assert_eq!(behind.stop_reason, StopReason::Failed);
    assert!(clock.now().duration_since(began).as_secs() < 1);

    model.set_down(false);
    sleep(30 * SECOND).await;
    assert_eq!(entry(&host, stored).await.state, EventState::Answered);
    let texts: Vec<_> = host
        .records()
        .messages(&chat)
        .await
        .unwrap()
        .iter()
        .map(Message::text)
        .collect();
    assert_eq!(texts, ["Hello?", "Tell me later.", "Done."]);
    assert_eq!(problems(&host).await, [""; 0]);
    host.stop().await;
}

#[tokio::test(start_paused = true)]
async fn alerts_behind_an_approval_wait_for_the_model_too() {
    let world = World::default();
    let model = calling_for("\"0\"", "pay");
    let host = start(
        store(),
        clock(),
        Assistant::new(model.clone()).tools(world.tools()),
    )
    .await;
    for id in 0..11 {
        host.deliver(alert(id).with_key("k")).await.unwrap();
    }
    sleep(MINUTE).await;
    assert_eq!(entry(&host, 0).await.waiting_for, Some(WaitingFor::Person));
    model.set_down(true);
    let approval = waiting(host.records()).await.remove(0);
    host.records()
        .decide(&approval.id, Decision::approve("oncall"))
        .await
        .unwrap();
    sleep(MINUTE).await;
    assert_eq!(states(&host, 0..11).await, [EventState::Waiting; 11]);
    assert_eq!(host.snapshot().outcomes.succeeded, 0);

    model.set_down(false);
    sleep(MINUTE).await;
    assert_eq!(states(&host, 0..11).await, [EventState::Answered; 11]);
    assert_eq!(world.ran(), ["pay"]);
    host.stop().await;
}

#[tokio::test(start_paused = true)]
async fn a_failure_behind_an_approval_is_a_dead_letter_with_its_payload_and_a_repeat_of_it_is_taken()
 {
    let world = World::default();
    let model = calling_for("\"0\"", "pay");
    let host = start(
        store(),
        clock(),
        Assistant::new(model.clone()).tools(world.tools()),
    )
    .await;
    let queued = alert(1).with_key("k").with_metadata("team", "shop");
    host.deliver(alert(0).with_key("k")).await.unwrap();
    host.deliver(queued.clone()).await.unwrap();
    sleep(MINUTE).await;
    model.state().failure = Some(ModelError::new("status 400: no"));
    let approval = waiting(host.records()).await.remove(0);
    host.records()
        .decide(&approval.id, Decision::deny("oncall"))
        .await
        .unwrap();
    sleep(MINUTE).await;
    assert_eq!(states(&host, 0..2).await, [EventState::DeadLetter; 2]);
    assert_eq!(
        host.status().await.problems[0].message,
        "2 events of `ops` are dead letters. The latest: status 400: no"
    );
    let id = entry(&host, 1).await.dead_letter.unwrap();
    assert_eq!(
        json!(
            host.records()
                .dead_letter(&id)
                .await
                .unwrap()
                .unwrap()
                .percept
        )["payload"],
        json!({"alert": "1"})
    );

    model.set_down(false);
    assert_eq!(
        host.deliver(queued.clone()).await.unwrap(),
        Delivery::Stored(1)
    );
    sleep(MINUTE).await;
    assert_eq!(host.deliver(queued).await.unwrap(), Delivery::Duplicate);
    let other = entry(&host, 0).await.dead_letter.unwrap();
    assert!(host.records().discard_dead_letter(&other).await.unwrap());
    assert_eq!(
        states(&host, 0..2).await,
        [EventState::Cancelled, EventState::Answered]
    );
    assert_eq!(problems(&host).await, [""; 0]);
    host.stop().await;
}

#[tokio::test(start_paused = true)]
async fn a_burst_keeps_to_the_budget_and_what_met_it_spent_can_all_be_handed_back() {
    let store = store();
    let clock = clock();
    let model = Provider::answering();
    let with_budget = |tokens| {
        Assistant::new(model.clone()).budget(TokenBudget {
            tokens_per_day: Some(tokens),
            ..TokenBudget::default()
        })
    };
    let host = start(store.clone(), clock, with_budget(10_000)).await;
    for id in 0..40 {
        host.deliver(alert(id)).await.unwrap();
    }
    sleep(MINUTE).await;
    assert_eq!(model.state().served, 10);
    let status = host.status().await;
    assert_eq!(status.agents["ops"].totals.answered, 10);
    assert_eq!(status.agents["ops"].dead_letters, 30);
    assert_eq!(problems(&host).await, ["budget", "dead_letters"]);
    let dead = host
        .records()
        .dead_letters(None, 1)
        .await
        .unwrap()
        .items
        .remove(0);
    assert_eq!(
        dead.error,
        "`ops` has used up its budget of 10000 tokens for 2030-01-01 (UTC)"
    );
    host.stop().await;

    let host = start(store, clock, with_budget(100_000)).await;
    assert_eq!(host.records().retry_dead_letters().await.unwrap(), 30);
    sleep(MINUTE).await;
    assert_eq!(states(&host, 0..40).await, [EventState::Answered; 40]);
    host.stop().await;
}

#[tokio::test(start_paused = true)]
async fn a_batch_is_one_turn_for_each_key_whichever_write_the_host_crashes_at() {
    for boundary in 0.. {
        let store = store();
        let clock = clock();
        let model = Provider::answering();
        let start = async |store: Process| {
            let on = On::topic("alerts/*")
                .when(|percept| Ok(percept.id() != Some("info")))
                .key(|_| Ok("checkout".into()))
                .batch(30 * SECOND, 5 * MINUTE);
            let mut host = super::host_on(store, None);
            host.clock(clock);
            host.assistant(Assistant::new(model.with_admission(None)).named("ops"))
                .on(on);
            let host = host.start().await.unwrap();
            for id in ["a", "info", "b", "c"] {
                host.deliver(alert(id)).await.unwrap();
            }
            sleep(MINUTE).await;
            host
        };
        let doomed = Process::on(&store, Some(boundary));
        let finished = doomed.run(start(doomed.clone())).await;
        let host = start(Process::on(&store, None)).await;

        let expected = [
            EventState::Merged,
            EventState::Filtered,
            EventState::Merged,
            EventState::Answered,
        ];
        assert_eq!(
            states(&host, ["a", "info", "b", "c"]).await,
            expected,
            "at {boundary}"
        );
        assert_eq!(entry(&host, "a").await.merged_into.as_deref(), Some("c"));
        let messages = host.records().messages("ops.checkout").await.unwrap();
        assert_eq!(messages.len(), 2, "at {boundary}");
        assert_eq!(messages[0].text().matches("\"alert\":").count(), 3);
        host.stop().await;
        if let Some(host) = finished {
            assert!(boundary >= 30, "{boundary}");
            host.stop().await;
            break;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_drain_starts_no_unsafe_call_and_the_next_start_makes_it() {
    let store = store();
    let clock = clock();
    let world = World::default();
    let model = Provider::new(|request| match turn_of(request) {
        (_, 0) => calls("write", json!({"seconds": 12})),
        _ => says("Done."),
    });
    let assistant = Assistant::new(model).tools(world.tools());
    let host = start(store.clone(), clock, assistant.clone()).await;
    for id in 0..3 {
        host.deliver(alert(id).with_key("k")).await.unwrap();
    }
    reached(&world, 1).await;
    host.stop().await;
    assert_eq!(world.ran().len(), 1);

    let host = start(store, clock, assistant).await;
    sleep(MINUTE).await;
    assert_eq!(states(&host, 0..3).await, [EventState::Answered; 3]);
    assert_eq!(world.ran().len(), 3);
    host.stop().await;
}

#[tokio::test(start_paused = true)]
async fn approvals_that_nobody_waits_for_expire_and_hide_no_other() {
    let store = store();
    let clock = clock();
    let records = conatus_core::Records::with_clock(store.clone(), clock);
    let mut ids = Vec::new();
    for expires in [MINUTE, MINUTE, MINUTE, DAY] {
        let rule =
            serde_json::from_value(json!({"expires": format!("{}s", expires.as_secs())})).unwrap();
        ids.push(
            records
                .request_approval("client", "pay", json!({}), rule)
                .await
                .unwrap()
                .id,
        );
    }
    sleep(2 * MINUTE).await;
    let page = records.pending_approvals(None, 2).await.unwrap();
    assert_eq!(
        page.items
            .iter()
            .map(|approval| &approval.id)
            .collect::<Vec<_>>(),
        [&ids[3]]
    );

    let host = start(store, clock, Assistant::new(Provider::answering())).await;
    sleep(SECOND).await;
    let expired = records.approval(&ids[0]).await.unwrap().unwrap();
    assert_eq!(
        expired.decision.unwrap().verdict,
        conatus_core::Verdict::Expired
    );
    host.stop().await;
}
