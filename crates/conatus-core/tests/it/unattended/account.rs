//! The account of plain agents' events, of a failing store, and of what another release wrote.

use std::sync::Arc;

use conatus_core::event::{Event, EventKind};
use conatus_core::store::{Batch, MemoryStore, Scan, Store, Table};
use conatus_core::{
    Agent, Assistant, Context, Decision, Error, EventState, Host, Percept, Problem, Records,
    Result, WaitingFor, testing,
};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::host;
use crate::behaviour::provider::{Provider, calls, says, turn_of};
use crate::behaviour::support::{DAY, Process, SECOND, World, clock, waiting};
use crate::behaviour::waiting::{MINUTE, alert, entry, problems, start, states};

/// Does what its percept's id says.
struct Clerk;

impl Agent for Clerk {
    async fn perceive(&mut self, percept: &Percept, cx: &mut Context) -> Result {
        match percept.id().unwrap_or_default() {
            "fail" => Err(Error::msg("it broke").permanent()),
            "pay" => cx.call_tool("pay", json!({})).await.map(|_: Value| ()),
            id if id.starts_with("write") => cx
                .call_tool("write", json!({"seconds": 10}))
                .await
                .map(|_: Value| ()),
            _ => Ok(()),
        }
    }
}

async fn office(store: impl Store, world: &World) -> Host {
    let mut host = Host::builder();
    host.store(store).clock(clock());
    for tool in world.tools() {
        host.tool(tool);
    }
    host.agent("clerk", || Clerk).on("*");
    host.start().await.unwrap()
}

fn paying() -> Provider {
    Provider::new(|request| match turn_of(request) {
        (text, 0) if text.contains("\"pay\"") => calls("pay", json!({})),
        _ => says("Done."),
    })
}

#[tokio::test(start_paused = true)]
async fn a_plain_agents_events_are_in_the_account_for_30_days() {
    let host = office(MemoryStore::new(), &World::default()).await;
    for id in ["fine", "fail", "pay"] {
        host.deliver(alert(id)).await.unwrap();
    }
    sleep(SECOND).await;
    let expected = [
        EventState::Answered,
        EventState::DeadLetter,
        EventState::Waiting,
    ];
    assert_eq!(states(&host, ["fine", "fail", "pay"]).await, expected);
    assert_eq!(
        entry(&host, "pay").await.waiting_for,
        Some(WaitingFor::Person)
    );
    host.records()
        .decide(
            &waiting(host.records()).await[0].id,
            Decision::approve("oncall"),
        )
        .await
        .unwrap();
    sleep(29 * DAY).await;
    assert_eq!(entry(&host, "pay").await.state, EventState::Answered);
    sleep(2 * DAY).await;
    assert_eq!(host.records().account("fine").await.unwrap(), []);
    assert_eq!(
        host.status().await.problems[0].message,
        "1 event of `clerk` is a dead letter: it broke"
    );
}

#[tokio::test(start_paused = true)]
async fn a_drain_starts_no_unsafe_call_of_a_plain_agent() {
    let store = MemoryStore::new();
    let world = World::default();
    let host = office(store.clone(), &world).await;
    for id in ["write-1", "write-2", "fine"] {
        host.deliver(alert(id)).await.unwrap();
    }
    sleep(SECOND).await;
    assert_eq!(host.stop().await.suspended, 2);
    assert_eq!(world.ran().len(), 1);

    let host = office(store, &world).await;
    sleep(MINUTE).await;
    assert_eq!(
        states(&host, ["write-1", "write-2", "fine"]).await,
        [EventState::Answered; 3]
    );
    assert_eq!(world.ran().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn an_event_has_an_entry_for_each_agent_and_a_repeat_goes_to_the_one_that_failed() {
    let model = Provider::answering();
    let mut host = testing::builder(1);
    host.agent("clerk", || Clerk).on("*");
    host.assistant(Assistant::new(model.clone()).named("ops"))
        .on("*");
    let host = host.start().await.unwrap();
    for _ in 0..2 {
        host.deliver(alert("fail")).await.unwrap();
        sleep(MINUTE).await;
    }
    let entries = host.records().account("fail").await.unwrap();
    let found: Vec<_> = entries
        .iter()
        .map(|entry| (entry.agent.as_deref().unwrap(), entry.state))
        .collect();
    assert_eq!(
        found,
        [
            ("clerk", EventState::DeadLetter),
            ("ops", EventState::Answered)
        ]
    );
    assert_eq!(model.state().served, 1);
    assert_eq!(host.snapshot().outcomes.failed, 2);
}

#[tokio::test(start_paused = true)]
async fn cancelling_a_turn_that_waits_closes_its_event_and_the_next_goes_on() {
    let model = Provider::answering();
    model.set_down(true);
    let host = host(Assistant::new(model.clone())).await;
    for id in 0..2 {
        host.deliver(alert(id).with_key("k")).await.unwrap();
    }
    sleep(MINUTE).await;
    assert!(host.cancel("ops.k").await.unwrap());
    model.set_down(false);
    sleep(MINUTE).await;
    assert_eq!(
        states(&host, 0..2).await,
        [EventState::Cancelled, EventState::Answered]
    );
    for table in ["model_waits", "percepts", "account_open"] {
        assert_eq!(
            host.records()
                .store()
                .scan(Table(table), Scan::prefix(""))
                .await
                .unwrap(),
            [],
            "{table}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_disk_refuses_events_and_shows_in_the_status_until_there_is_room() {
    let store: Arc<dyn Store> = Arc::new(MemoryStore::new());
    let process = Process::on(&store, None);
    let clock = clock();
    let host = start(
        process.clone(),
        clock,
        Assistant::new(Provider::answering()),
    )
    .await;
    process.set_disk_full(true);
    let since = clock.now();
    assert!(host.deliver(alert("a")).await.is_err());
    sleep(MINUTE).await;
    let message = "The store is failing, so events are refused and work waits: the disk is full";
    assert_eq!(
        host.status().await.problems,
        [Problem::new("store", message, since)]
    );
    assert_eq!(host.records().account("a").await.unwrap(), []);
    process.set_disk_full(false);
    sleep(MINUTE).await;
    assert_eq!(problems(&host).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_large_payload_is_handled_and_is_whole_in_its_dead_letter() {
    let model = Provider::answering();
    let host = host(Assistant::new(model.clone())).await;
    let payload = json!({"log": "x".repeat(300_000)});
    for (id, failure) in [
        ("fine", None),
        ("refused", Some(conatus_core::model::ModelError::new("no"))),
    ] {
        model.state().failure = failure;
        host.deliver(Percept::new("logs", payload.clone()).with_id(id))
            .await
            .unwrap();
        sleep(MINUTE).await;
    }
    assert_eq!(
        states(&host, ["fine", "refused"]).await,
        [EventState::Answered, EventState::DeadLetter]
    );
    let dead = host
        .records()
        .dead_letters(None, 1)
        .await
        .unwrap()
        .items
        .remove(0);
    assert_eq!(dead.percept.payload::<Value>().unwrap(), payload);
}

#[tokio::test(start_paused = true)]
async fn an_event_of_a_later_release_leaves_the_work_for_that_release() {
    let unknown_kind = json!({"version": 2, "kind": "summary_written", "text": "…"});
    let later_format = json!({"version": 3, "kind": "message_added", "message": conatus_core::model::Message::user("Hi")});
    for mut event in [unknown_kind, later_format] {
        let host = host(Assistant::new(Provider::answering())).await;
        let place = json!({"conversation": "ops.k", "sequence": 1, "turn": 0, "round": 0, "at": clock().now()});
        event
            .as_object_mut()
            .unwrap()
            .extend(place.as_object().unwrap().clone());
        let mut batch = Batch::default();
        batch.append(serde_json::from_value::<Event>(event).unwrap());
        host.records().store().commit(batch).await.unwrap();
        host.deliver(alert("a").with_key("k")).await.unwrap();
        host.deliver(alert("b")).await.unwrap();
        sleep(MINUTE).await;
        assert_eq!(
            states(&host, ["a", "b"]).await,
            [EventState::Waiting, EventState::Answered]
        );
        assert_eq!(problems(&host).await, ["newer_format"]);
    }
}

/// A copy of a store as format 1 would have it: without the account, and without what refers to it.
async fn as_format_1(store: &MemoryStore) -> MemoryStore {
    let copy = MemoryStore::new();
    let mut batch = Batch::default();
    let tables = "inbox runs seen timers approvals pending_approvals dead_letters conversations conversations_by_age";
    for table in tables.split(' ').map(Table) {
        for (key, row) in store.scan(table, Scan::prefix("")).await.unwrap() {
            let mut row: Value = serde_json::from_str(&row).unwrap();
            row.as_object_mut()
                .and_then(|fields| fields.remove("arrival"));
            batch.put(table, key, row.to_string());
        }
    }
    for summary in Records::new(store.clone())
        .conversations(None, 100)
        .await
        .unwrap()
        .items
    {
        for mut event in store.events(&summary.id, 0, usize::MAX).await.unwrap() {
            if let EventKind::TurnStarted { input, .. } | EventKind::MessageQueued(input) =
                &mut event.kind
            {
                let mut trigger = json!(input.trigger);
                trigger.as_object_mut().unwrap().remove("arrival");
                input.trigger = serde_json::from_value(trigger).unwrap();
            }
            event.version = 1;
            batch.append(event);
        }
    }
    copy.commit(batch).await.unwrap();
    copy
}

#[tokio::test(start_paused = true)]
async fn the_upgrade_from_format_1_is_whole_whichever_write_it_is_killed_at() {
    let old = MemoryStore::new();
    let clock = clock();
    let model = paying();
    let assistant = Assistant::new(model.clone()).tools(World::default().tools());
    let host = start(old.clone(), clock, assistant.clone()).await;
    host.deliver(alert("pay").with_key("a")).await.unwrap();
    host.deliver(alert("queued").with_key("a")).await.unwrap();
    sleep(MINUTE).await;
    model.state().failure = Some(conatus_core::model::ModelError::new("no"));
    host.deliver(alert("dead")).await.unwrap();
    sleep(MINUTE).await;
    model.set_down(false);
    model.state().latency = DAY;
    host.deliver(alert("running").with_key("b")).await.unwrap();
    host.deliver(alert("stored").with_key("b")).await.unwrap();
    host.stop().await;
    model.state().latency = SECOND;

    let ids = ["pay", "queued", "dead", "running", "stored"];
    for boundary in 0.. {
        let store: Arc<dyn Store> = Arc::new(as_format_1(&old).await);
        let doomed = Process::on(&store, Some(boundary));
        let is_finished = doomed
            .run(Records::with_clock(doomed.clone(), clock).upgrade())
            .await
            .is_some();

        let host = start(store, clock, assistant.clone()).await;
        assert_eq!(
            entry(&host, "pay").await.waiting_for,
            Some(WaitingFor::Person),
            "at {boundary}"
        );
        assert_eq!(states(&host, ids).await.len(), 5);
        host.records()
            .decide(
                &waiting(host.records()).await[0].id,
                Decision::approve("oncall"),
            )
            .await
            .unwrap();
        assert_eq!(host.records().retry_dead_letters().await.unwrap(), 1);
        sleep(MINUTE).await;
        assert_eq!(
            states(&host, ids).await,
            [EventState::Answered; 5],
            "at {boundary}"
        );
        host.stop().await;
        if is_finished {
            assert!(boundary >= 10, "{boundary}");
            break;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_secret_in_a_models_error_reaches_neither_the_status_nor_a_redacted_event() {
    let model = Provider::answering();
    model.state().failure = Some(conatus_core::model::ModelError::unavailable(
        r#"401 {"api_key": "hunter2"}"#,
    ));
    let host = host(Assistant::new(model)).await;
    host.deliver(alert("a").with_key("k")).await.unwrap();
    sleep(MINUTE).await;
    let export = host
        .records()
        .export("ops.k")
        .await
        .unwrap()
        .unwrap()
        .redacted();
    let shown = json!([host.status().await, entry(&host, "a").await, export]).to_string();
    assert_eq!(shown.matches("api_key").count(), 4, "{shown}");
    assert!(!shown.contains("hunter2"), "{shown}");
}

#[tokio::test(start_paused = true)]
async fn a_page_of_dead_letters_ends_at_a_size() {
    let model = Provider::answering();
    model.state().failure = Some(conatus_core::model::ModelError::new("no"));
    let host = host(Assistant::new(model)).await;
    for _ in 0..3 {
        host.deliver(Percept::new("logs", "x".repeat(2 << 20)))
            .await
            .unwrap();
    }
    sleep(MINUTE).await;
    let first = host.records().dead_letters(None, 100).await.unwrap();
    assert_eq!(first.items.len(), 2);
    let rest = host
        .records()
        .dead_letters(first.next.as_deref(), 100)
        .await
        .unwrap();
    assert_eq!(rest.items.len(), 1);
    assert_eq!(rest.next, None);
}

#[tokio::test(start_paused = true)]
async fn events_that_are_under_way_when_their_agent_is_renamed_are_dead_letters_once() {
    let store = MemoryStore::new();
    let clock = clock();
    let model = Provider::answering();
    model.state().latency = DAY;
    let host = start(store.clone(), clock, Assistant::new(model.clone())).await;
    for id in ["running", "stored"] {
        host.deliver(alert(id).with_key("k")).await.unwrap();
    }
    host.stop().await;

    let mut renamed = Host::builder();
    renamed
        .store(store)
        .clock(clock)
        .assistant(Assistant::new(model).named("oncall"));
    let host = renamed.start().await.unwrap();
    sleep(MINUTE).await;
    assert_eq!(
        states(&host, ["running", "stored"]).await,
        [EventState::DeadLetter; 2]
    );
    assert_eq!(
        host.records()
            .dead_letters(None, 10)
            .await
            .unwrap()
            .items
            .len(),
        2
    );
    assert_eq!(host.records().running(None, 10).await.unwrap().items, []);
}
