//! Crashes and failed writes.

use std::collections::HashSet;

use conatus_core::event::EventKind;
use conatus_core::model::Scripted;
use conatus_core::{Assistant, Decision, Records, StopReason, TurnError};
use serde_json::json;

use super::store;
use super::support::*;

/// A turn with safe, unsafe, approved and delegated calls, and a message queued behind it.
fn shop(world: &World, models: &[Scripted; 2], process: &Process) -> Assistant {
    let clerk_tools = [
        world.tool("book", conatus_core::tool::Effect::Write),
        world.tool("mail", conatus_core::tool::Effect::External),
    ];
    let clerk = Assistant::new(models[1].clone())
        .named("clerk")
        .tools(clerk_tools);
    Assistant::new(models[0].clone())
        .tools(world.tools())
        .delegate(clerk)
        .store(process.clone())
}

fn shop_models() -> [Scripted; 2] {
    let ask = ("ask_clerk", json!({"request": "Book it"}));
    let ops = calling(&["read", "read"]).calls_all([
        ("set", json!({})),
        ("write", json!({})),
        ("pay", json!({})),
        ask,
    ]);
    [
        ops.says("Done.").says("Welcome.").recording(),
        calling(&["book", "mail"]).says("Booked.").recording(),
    ]
}

/// Does what a host and its people would, from whatever is stored. It gives the tools whose outcome
/// was unknown.
async fn see_through(assistant: &Assistant, unknown: &mut Vec<String>) {
    let chat = assistant.open("chat").unwrap();
    let records = assistant.records();
    let decided = !records
        .store()
        .scan(
            conatus_core::store::Table("timers"),
            conatus_core::store::Scan::prefix("0000000000000000/"),
        )
        .await
        .unwrap()
        .is_empty();
    if decided || !records.running(None, 10).await.unwrap().items.is_empty() {
        chat.resume().await.unwrap();
    }
    for message in ["Go", "Thanks"] {
        if !json!(events(&chat).await)
            .to_string()
            .contains(&format!("\"{message}\""))
        {
            chat.send(message).await.unwrap();
        }
    }
    while let Some(approval) = waiting(records).await.pop() {
        unknown.extend(approval.outcome_unknown.then(|| approval.tool.clone()));
        let decision = if approval.outcome_unknown {
            Decision::deny("oncall")
        } else {
            Decision::approve("oncall")
        };
        assistant.decide(&approval.id, decision).await.unwrap();
    }
}

#[tokio::test]
async fn a_crash_at_any_write_loses_nothing_and_repeats_no_effect() {
    let mut doubted = HashSet::new();
    for boundary in 0.. {
        let store = store();
        let world = World::default();
        let models = shop_models();
        let mut unknown = Vec::new();
        let doomed = Process::on(&store, Some(boundary));
        if doomed
            .run(see_through(&shop(&world, &models, &doomed), &mut unknown))
            .await
            .is_some()
        {
            assert!(
                boundary > 40,
                "the whole turn has only {boundary} boundaries"
            );
            break;
        }
        let assistant = shop(&world, &models, &Process::on(&store, None));
        let chat = assistant.open("chat").unwrap();
        let records = assistant.records();
        let before = events(&chat).await;
        see_through(&assistant, &mut unknown).await;

        let export = chat.export().await.unwrap();
        assert_eq!(export.events[..before.len()], before, "at {boundary}");
        assert!(
            export
                .events
                .iter()
                .map(|event| event.sequence)
                .eq(1..=export.events.len() as u64)
        );
        let messages = export.messages().unwrap();
        assert_eq!(messages.len(), 12, "at {boundary}");
        assert_eq!(messages[11].text(), "Welcome.", "at {boundary}");
        assert_eq!(&*results(&chat).await[5], "Booked.", "at {boundary}");
        assert_eq!(export.delegated.len(), 1, "at {boundary}");
        assert!(
            records.running(None, 10).await.unwrap().items.is_empty(),
            "at {boundary}"
        );

        let runs = |tool: &str| world.ran().iter().filter(|ran| *ran == tool).count();
        for tool in ["write", "pay", "book", "mail"] {
            assert!(
                runs(tool) == 1 || runs(tool) == 0 && unknown == [tool],
                "{tool} ran {} times at {boundary}",
                runs(tool)
            );
        }
        let keys: HashSet<_> = world
            .calls()
            .into_iter()
            .map(|call| call.idempotency_key.unwrap())
            .collect();
        assert_eq!(
            keys.len(),
            3 + ["write", "pay", "book", "mail"]
                .map(runs)
                .iter()
                .sum::<usize>(),
            "at {boundary}"
        );

        let replies: Vec<_> = (export.events.iter().chain(&export.delegated[0].events))
            .filter_map(|event| {
                if let EventKind::ModelResponseReceived { usage, .. } = event.kind {
                    Some(usage.total())
                } else {
                    None
                }
            })
            .collect();
        let requests = models[0].requests().len() + models[1].requests().len();
        assert!(replies.len() == 6, "{requests} requests at {boundary}");
        assert!(
            requests <= 6 + (1 - boundary % 2),
            "{requests} requests at {boundary}"
        );
        let counted = records
            .usage(None, 10)
            .await
            .unwrap()
            .items
            .iter()
            .map(|day| day.own.total())
            .sum::<u64>();
        let summary = records.conversation("chat").await.unwrap().unwrap();
        assert_eq!(
            [counted, summary.usage.total()],
            [replies.iter().sum::<u64>(); 2],
            "at {boundary}"
        );
        assistant.replay(&export).unwrap();
        doubted.extend(unknown);
    }
    assert_eq!(
        doubted,
        ["write", "pay", "book", "mail"].map(String::from).into()
    );
}

#[tokio::test(start_paused = true)]
async fn an_effect_that_a_crash_interrupted_is_put_to_a_person_each_time() {
    for ending in ["approved", "denied", "expired"] {
        let store = store();
        let world = World::default();
        let clock = clock();
        let model = Scripted::new()
            .calls("write", json!({"seconds": 60}))
            .says("Handled.")
            .says("Yes.");
        let start = || {
            let process = Process::on(&store, None);
            let records = Records::with_clock(process.clone(), clock);
            (
                Assistant::new(model.clone())
                    .tools(world.tools())
                    .with_records(records),
                process,
            )
        };
        let (first, process) = start();
        process
            .kill_at(reached(&world, 1), first.open("chat").unwrap().send("Go"))
            .await;

        let (second, process) = start();
        assert_eq!(
            second.records().running(None, 10).await.unwrap().items,
            [("chat".into(), "assistant".into())]
        );
        let approval = second
            .open("chat")
            .unwrap()
            .send("Still there?")
            .await
            .unwrap()
            .approvals
            .remove(0);
        assert!(approval.outcome_unknown);
        assert!(world.ran().len() == 1);
        process
            .kill_at(
                reached(&world, 2),
                second.decide(&approval.id, Decision::approve("oncall")),
            )
            .await;

        let (third, _) = start();
        let chat = third.open("chat").unwrap();
        let again = chat.resume().await.unwrap().unwrap().approvals.remove(0);
        assert!(again.outcome_unknown);
        assert!(again.id != approval.id);
        assert!(world.ran().len() == 2);
        match ending {
            "approved" => {
                third
                    .records()
                    .decide(&again.id, Decision::approve("oncall"))
                    .await
                    .unwrap();
            }
            "denied" => {
                third
                    .records()
                    .decide(&again.id, Decision::deny("oncall"))
                    .await
                    .unwrap();
            }
            _ => tokio::time::advance(7 * DAY).await,
        }
        assert_eq!(
            chat.resume().await.unwrap().unwrap().text().unwrap(),
            "Handled."
        );
        assert_eq!(
            chat.messages().await.unwrap().last().unwrap().text(),
            "Yes."
        );
        assert_eq!(
            results(&chat).await[0].contains("may or may not have happened"),
            ending != "approved"
        );
        assert_eq!(world.ran().len(), if ending == "approved" { 3 } else { 2 });
    }
}

#[tokio::test(start_paused = true)]
async fn a_turn_left_open_is_finished_before_a_new_message() {
    let store = store();
    let world = World::default();
    let model = Scripted::new()
        .calls("set", json!({"seconds": 1}))
        .says("First.")
        .says("Second.");
    let assistant = Assistant::new(model).tools(world.tools());
    let process = Process::on(&store, None);
    process
        .kill_at(
            reached(&world, 1),
            assistant
                .clone()
                .store(process.clone())
                .open("chat")
                .unwrap()
                .send("One"),
        )
        .await;

    let chat = assistant.store(store).open("chat").unwrap();
    assert!(chat.send("").await.is_err());
    assert_eq!(chat.send("Two").await.unwrap().text().unwrap(), "Second.");
    assert_eq!(
        world.calls()[0].idempotency_key,
        world.calls()[1].idempotency_key
    );
    assert_eq!(results(&chat).await, ["set done"]);
}

#[tokio::test]
async fn a_failed_write_is_an_error_and_no_effect_runs_without_its_mark() {
    let world = World::default();
    let process = Process::on(&store(), None);
    let disk = process.clone();
    let once = std::sync::Once::new();
    let model = Scripted::new().then(move |_| {
        once.call_once(|| disk.set_disk_full(true));
        conatus_core::model::ScriptedReply::call("write", json!({}))
    });
    let chat = Assistant::new(model.says("Done."))
        .tools(world.tools())
        .store(process.clone())
        .conversation();
    assert!(matches!(chat.send("Go").await, Err(TurnError::Store(_))));
    assert!(matches!(chat.send("Lost?").await, Err(TurnError::Store(_))));
    assert!(world.ran().is_empty());

    process.set_disk_full(false);
    assert_eq!(
        chat.resume().await.unwrap().unwrap().stop_reason,
        StopReason::FinalAnswer
    );
    assert_eq!(world.ran().len(), 1);
    assert_eq!(chat.messages().await.unwrap().len(), 4);
}
