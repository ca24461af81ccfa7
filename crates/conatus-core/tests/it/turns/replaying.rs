//! A recorded conversation as a regression test.

use conatus_core::model::Scripted;
use conatus_core::tool::{Effect, Tool};
use conatus_core::{Assistant, Decision, Export, ReplayError, TokenBudget};
use serde_json::json;

use super::support::*;

fn clerk(model: Scripted) -> Assistant {
    Assistant::new(model)
        .named("clerk")
        .instructions("Keep the books.")
}

fn ops(model: Scripted, tools: impl IntoIterator<Item = Tool>, clerk: Assistant) -> Assistant {
    Assistant::new(model)
        .instructions("Run the shop.")
        .tools(tools)
        .delegate(clerk)
}

async fn record() -> Export {
    let model = calling(&["read", "write"])
        .calls_unchecked("wipe", json!({}))
        .calls("pay", json!({}))
        .calls("ask_clerk", json!({"request": "Book it"}))
        .says("Done.")
        .says("Welcome.");
    let assistant = ops(
        model,
        World::default().tools(),
        clerk(Scripted::new().says("Booked.")),
    );
    let chat = assistant.conversation();
    let parked = chat.send("Go").await.unwrap();
    assistant
        .decide(&parked.approvals[0].id, Decision::approve("oncall"))
        .await
        .unwrap();
    chat.send("Thanks").await.unwrap();
    Export::parse(&json!(chat.export().await.unwrap()).to_string()).unwrap()
}

#[tokio::test]
async fn an_unchanged_assistant_replays_without_a_model_or_an_effect() {
    let export = record().await;
    let world = World::default();
    let model = Scripted::new().recording();
    assert_eq!(
        ops(model.clone(), world.tools(), clerk(model.clone()))
            .replay(&export)
            .unwrap(),
        2
    );
    assert_eq!(model.requests().len(), 0);
    assert_eq!(world.ran().len(), 0);
    assert_eq!(
        export
            .events
            .iter()
            .filter(|event| json!(event).get("setup").is_some())
            .count(),
        2
    );
}

#[tokio::test(start_paused = true)]
async fn the_turns_that_retention_leaves_are_still_checked() {
    let records =
        conatus_core::Records::with_clock(conatus_core::store::MemoryStore::new(), clock());
    let assistant = clerk(Scripted::new().says("One.").says("Two.")).with_records(records);
    let chat = assistant.conversation();
    chat.send("First").await.unwrap();
    tokio::time::advance(DAY).await;
    chat.send("Second").await.unwrap();
    let cutoff = assistant.records().clock().now() - SECOND;
    assert_eq!(assistant.records().prune(cutoff).await.unwrap().turns, 1);

    let export = chat.export().await.unwrap();
    assert_eq!(assistant.replay(&export).unwrap(), 1);
    let changed = assistant.clone().instructions("Cook the books.");
    let error = changed.replay(&export).unwrap_err().to_string();
    assert!(error.contains("the instructions have changed"), "{error}");

    // Format 1 has the setup only in the turn where it changed.
    let mut older = json!(export);
    for event in older["events"].as_array_mut().unwrap() {
        event.as_object_mut().unwrap().remove("setup");
    }
    let error = changed
        .replay(&Export::parse(&older.to_string()).unwrap())
        .unwrap_err()
        .to_string();
    assert!(error.starts_with("turn 2 cannot be checked"), "{error}");
}

#[tokio::test]
async fn the_first_divergence_is_shown() {
    let export = record().await;
    let world = World::default();
    let with = |tools: Vec<Tool>| ops(Scripted::new(), tools, clerk(Scripted::new()));
    let same = || with(world.tools().into());
    let swapped = |tool: Tool| {
        with(
            world
                .tools()
                .map(|old| {
                    if old.name() == tool.name() {
                        tool.clone()
                    } else {
                        old
                    }
                })
                .into(),
        )
    };
    let no_writes = |call: &conatus_core::tool::Prepared| {
        if call.tool().name() == "write" {
            Err("read only".into())
        } else {
            Ok(())
        }
    };
    let cases = [
        (
            same().instructions("Close the shop."),
            "model_request_started",
            "the instructions have changed",
        ),
        (
            same().tool(world.tool("wipe", Effect::Write)),
            "model_request_started",
            "`wipe` is new",
        ),
        (
            with(world.tools()[1..].into()),
            "model_request_started",
            "`read` is no longer offered",
        ),
        (
            swapped(Tool::declared(
                "set",
                "Reworded.",
                json!({"type": "object"}),
            )),
            "model_request_started",
            "`set` has changed",
        ),
        (
            same().authorize(no_writes),
            "tool_call_started",
            "Tool denied: read only",
        ),
        (
            swapped(world.tool("write", Effect::External)),
            "tool_call_started",
            "would need approval",
        ),
        (
            swapped(world.tool("pay", Effect::Write)),
            "approval_requested",
            "would run at once",
        ),
        (same().max_rounds(2), "model_request_started", "max_rounds"),
        (
            same().max_calls_per_round(1),
            "tool_call_started",
            "tool_call_limit",
        ),
        (
            same().max_result_chars(4),
            "tool_call_completed",
            "cut to 4 characters",
        ),
        (
            same().budget(TokenBudget {
                tokens_per_turn: Some(1),
                tokens_per_day: None,
            }),
            "model_request_started",
            "budget",
        ),
        (same().max_depth(0), "delegation_started", "greatest depth"),
        (
            ops(
                Scripted::new(),
                world.tools(),
                clerk(Scripted::new()).instructions("Cook them."),
            ),
            "model_request_started",
            "instructions",
        ),
    ];
    for (assistant, kind, today) in cases {
        let Err(ReplayError::Diverged(divergence)) = assistant.replay(&export) else {
            panic!("unnoticed: {today}")
        };
        assert!(divergence.recorded.kind.name() == kind, "{divergence}");
        assert!(divergence.today.contains(today), "{divergence}");
    }
}

#[test]
fn a_conversation_without_turns_does_not_pass_for_a_replay() {
    let export = Export::parse(r#"{"Id": "empty"}"#).unwrap();
    assert!(matches!(
        Assistant::new(Scripted::new()).replay(&export),
        Err(ReplayError::Invalid(_))
    ));
}

#[tokio::test]
async fn an_approval_that_lapsed_replays_whatever_the_tool_is_today() {
    let records = conatus_core::Records::new(conatus_core::store::MemoryStore::new());
    let paying_at = |bank: &str| {
        let pay = World::default()
            .tool("pay", Effect::External)
            .identity(bank);
        Assistant::new(calling(&["pay"]).says("Done."))
            .tool(pay)
            .with_records(records.clone())
    };
    let first = paying_at("old").ask("Go").await.unwrap();
    let approve = || Decision::approve("oncall");
    let changed = paying_at("new");
    let second = changed
        .decide(&first.approvals[0].id, approve())
        .await
        .unwrap();
    changed
        .decide(&second.approvals[0].id, approve())
        .await
        .unwrap();

    let export = records.export(&first.conversation).await.unwrap().unwrap();
    assert_eq!(paying_at("a stand-in").replay(&export).unwrap(), 1);
}
