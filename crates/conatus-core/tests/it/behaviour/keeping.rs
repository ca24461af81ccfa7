//! The record over time: summaries, token use, export, import and retention.

use conatus_core::model::{Finish, Message, Scripted};
use conatus_core::{
    Assistant, ConversationState, Decision, Export, ImportError, Records, StopReason, TokenBudget,
};
use serde_json::json;

use super::store;
use super::support::*;

fn hundred_tokens() -> Scripted {
    Scripted::new().replies(reply("Hi.", &[], Finish::Stop))
}

#[tokio::test]
async fn conversations_are_listed_newest_first_in_pages() {
    let assistant = Assistant::new(hundred_tokens()).named("ops").store(store());
    for number in 0..5 {
        assistant
            .ask(format!("Question {number}\nwith details"))
            .await
            .unwrap();
    }
    let records = assistant.records();
    let first = records.conversations(None, 3).await.unwrap();
    let second = records
        .conversations(first.next.as_deref(), 3)
        .await
        .unwrap();
    let titles: Vec<_> = first
        .items
        .iter()
        .chain(&second.items)
        .map(|summary| summary.title.clone())
        .collect();
    assert_eq!(
        titles,
        [4, 3, 2, 1, 0].map(|number| format!("Question {number}"))
    );
    assert_eq!(second.next, None);
    let latest = &first.items[0];
    assert_eq!(&*latest.agent, "ops");
    assert_eq!(latest.state, ConversationState::Idle);
    assert_eq!(latest.turns, 1);
    assert_eq!(latest.usage.total(), 100);

    let page = records.events(&latest.id, 1, 2).await.unwrap();
    assert_eq!(page.items[0].sequence, 2);
    assert_eq!(page.next.as_deref(), Some("3"));
    let stranger = assistant.clone().named("other").open(&latest.id).unwrap();
    assert!(
        stranger
            .send("Hello")
            .await
            .unwrap_err()
            .to_string()
            .contains("is with `ops`")
    );
}

#[tokio::test]
async fn a_turn_of_four_requests_takes_eight_commits_and_a_few_kilobytes() {
    let process = Process::on(&store(), None);
    let model = (0..3)
        .fold(Scripted::new(), |model, _| {
            model.calls("write", json!({"text": "a"}))
        })
        .says("Done.");
    let chat = Assistant::new(model)
        .tools(World::default().tools())
        .store(process.clone())
        .conversation();
    chat.send("Go").await.unwrap();
    assert_eq!(process.commits(), 8);
    assert!(json!(events(&chat).await).to_string().len() < 5000);
}

#[tokio::test(start_paused = true)]
async fn a_daily_budget_counts_concurrent_turns_outlives_a_restart_and_ends_at_midnight() {
    let store = store();
    let clock = clock();
    let assistant = Assistant::new(hundred_tokens()).budget(TokenBudget {
        tokens_per_turn: None,
        tokens_per_day: Some(5000),
    });
    let start = || {
        assistant
            .clone()
            .with_records(Records::with_clock(store.clone(), clock))
    };
    let first = start();
    let results = futures_util::future::try_join_all((0..50).map(|_| first.ask("Go")))
        .await
        .unwrap();
    assert!(
        results
            .iter()
            .all(|result| result.stop_reason == StopReason::FinalAnswer)
    );

    let second = start();
    let refused = second.ask("Go").await.unwrap();
    assert_eq!(refused.stop_reason, StopReason::Budget);
    assert_eq!(refused.rounds, 0);
    tokio::time::advance(DAY / 2).await;
    assert_eq!(
        second.ask("Go").await.unwrap().stop_reason,
        StopReason::FinalAnswer
    );
    let days = second.records().usage(None, 10).await.unwrap().items;
    let days: Vec<_> = days
        .iter()
        .map(|day| format!("{} {}", day.day, day.own.total()))
        .collect();
    assert_eq!(days, ["2030-01-02 100", "2030-01-01 5000"]);
}

fn office(world: &World) -> Assistant {
    let clerk = Assistant::new(calling(&["write", "pay"]).says("Paid."))
        .named("clerk")
        .tools(world.tools());
    Assistant::new(
        Scripted::new()
            .calls("ask_clerk", json!({"request": "Pay"}))
            .says("Done."),
    )
    .delegate(clerk)
}

async fn parked_export(world: &World) -> Export {
    let chat = office(world).store(store()).open("chat").unwrap();
    chat.add([Message::system("Be careful.")]).await.unwrap();
    chat.send("Go").await.unwrap();
    chat.export().await.unwrap()
}

#[tokio::test]
async fn a_round_trip_loses_nothing_and_a_waiting_turn_waits_again() {
    let world = World::default();
    let export = parked_export(&world).await;
    let elsewhere = office(&world).store(store());
    let chat = elsewhere
        .import(Export::parse(&json!(export).to_string()).unwrap())
        .await
        .unwrap();
    assert_eq!(chat.export().await.unwrap(), export);
    assert!(matches!(
        elsewhere.import(export).await,
        Err(ImportError::Exists(_))
    ));

    let approval = waiting(elsewhere.records()).await.remove(0);
    assert_eq!(
        elsewhere
            .decide(&approval.id, Decision::approve("oncall"))
            .await
            .unwrap()
            .text()
            .unwrap(),
        "Done."
    );
    assert_eq!(world.ran(), ["write", "pay"]);
}

#[tokio::test]
async fn importing_a_running_turn_runs_nothing() {
    let world = World::default();
    let mut export = parked_export(&world).await;
    export.delegated[0].events.truncate(3);
    let chat = office(&world).store(store()).import(export).await.unwrap();
    assert_eq!(chat.resume().await.unwrap(), None);
    assert!(results(&chat).await[0].contains("interrupted"));
    assert_eq!(world.ran(), ["write"], "only the original ran");
}

#[tokio::test]
async fn a_half_valid_import_stores_nothing() {
    let records = Records::new(store());
    let good = Export::parse(r#"{"Id": "good"}"#).unwrap();
    let sound = parked_export(&World::default()).await;
    type Damage = fn(&mut Export);
    let damages: [(Damage, &str); 6] = [
        (
            |export| export.id = "../../outside".into(),
            "cannot be a conversation's id",
        ),
        (|export| export.id = "good".into(), "given twice"),
        (|export| export.events.swap(2, 3), "does not follow"),
        (|export| export.events[0].version = 9, "newer version"),
        (
            |export| drop(export.delegated[0].events.remove(2)),
            "does not follow",
        ),
        (
            |export| export.delegated[0].id = "stranger".into(),
            "never delegated",
        ),
    ];
    for (damage, cause) in damages {
        let mut export = sound.clone();
        damage(&mut export);
        let error = records
            .import(&[good.clone(), export], "ops")
            .await
            .unwrap_err()
            .to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert!(
        records
            .conversations(None, 10)
            .await
            .unwrap()
            .items
            .is_empty()
    );
    assert!(waiting(&records).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_long_conversation_grows_in_line_and_retention_spares_what_is_pending() {
    let world = World::default();
    let model = Echo(
        Scripted::new().says("Noted."),
        calling(&["pay"]).says("Paid."),
    );
    let assistant = Assistant::new(model)
        .tools(world.tools())
        .with_records(Records::with_clock(store(), clock()));
    let chat = assistant.open("long").unwrap();
    let records = assistant.records();
    let ended = assistant.ask("Pay").await.unwrap();
    assistant
        .decide(&ended.approvals[0].id, Decision::deny("oncall"))
        .await
        .unwrap();
    chat.add([Message::system("Be careful.")]).await.unwrap();
    let mut sizes = Vec::new();
    for turn in 1..=1000 {
        chat.send("Note this").await.unwrap();
        if turn == 100 || turn == 1000 {
            sizes.push(json!(events(&chat).await).to_string().len());
        }
    }
    assert!(sizes[1] <= 11 * sizes[0], "{sizes:?}");
    let approval = chat.send("Pay").await.unwrap().approvals.remove(0);
    chat.send("And then?").await.unwrap();
    let last = events(&chat).await.pop().unwrap().sequence;

    assert_eq!(
        records.prune(records.clock().now() - DAY).await.unwrap(),
        Default::default()
    );
    tokio::time::advance(DAY).await;
    let pruned = records.prune(records.clock().now()).await.unwrap();
    assert_eq!(pruned.conversations, 1);
    assert_eq!(pruned.turns, 1000);
    assert_eq!(pruned.approvals, 1);
    assert_eq!(records.export(&ended.conversation).await.unwrap(), None);
    assert_eq!(
        records.conversations(None, 10).await.unwrap().items.len(),
        1
    );
    assert_eq!(kinds(&chat).await.len(), 6);

    assert_eq!(
        assistant
            .decide(&approval.id, Decision::approve("oncall"))
            .await
            .unwrap()
            .text()
            .unwrap(),
        "Paid."
    );
    let texts: Vec<_> = chat
        .messages()
        .await
        .unwrap()
        .iter()
        .map(Message::text)
        .collect();
    assert_eq!(
        texts,
        ["Be careful.", "Pay", "", "", "Paid.", "And then?", "Noted."]
    );
    assert_eq!(events(&chat).await[6].sequence, last + 1);
    assert_eq!(world.ran().len(), 1);
    let copy = assistant
        .clone()
        .store(store())
        .import(chat.export().await.unwrap())
        .await
        .unwrap();
    assert_eq!(
        copy.messages().await.unwrap(),
        chat.messages().await.unwrap()
    );
}

/// Plays its second script for a turn that begins with `Pay`, and its first for any other, whatever
/// came before.
struct Echo(Scripted, Scripted);

impl conatus_core::model::Model for Echo {
    fn name(&self) -> &str {
        "test:echo"
    }

    fn reply<'a>(
        &'a self,
        mut request: conatus_core::model::Request<'a>,
        on_delta: Option<conatus_core::model::OnDelta<'a>>,
    ) -> conatus_core::BoxFuture<
        'a,
        Result<conatus_core::model::Reply, conatus_core::model::ModelError>,
    > {
        let start = request
            .messages
            .iter()
            .rposition(|message| message.role() == conatus_core::model::Role::User);
        request.messages = &request.messages[start.unwrap_or_default()..];
        if request.messages[0].text() == "Pay" {
            &self.1
        } else {
            &self.0
        }
        .reply(request, on_delta)
    }
}
