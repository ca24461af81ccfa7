//! Specialists, and the budgets that cover them.

use conatus_core::model::{Finish, ModelError, Scripted};
use conatus_core::{Assistant, ConversationState, Decision, Records, StopReason, TokenBudget};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::support::*;

fn coordinator(specialist: Assistant) -> Assistant {
    let model = Scripted::new()
        .replies(reply(
            "",
            &[("ask_dba", json!({"request": "Look into it"}))],
            Finish::ToolCalls,
        ))
        .then(|seen| reply(Scripted::last_result(seen), &[], Finish::Stop));
    Assistant::new(model)
        .named("ops")
        .delegate(specialist.named("dba"))
        .store(super::store())
}

#[tokio::test]
async fn a_specialists_approval_shows_with_all_others_and_its_answer_comes_back() {
    let world = World::default();
    let model = Scripted::new()
        .replies(reply("", &[("pay", json!({}))], Finish::ToolCalls))
        .then(|seen| reply(&format!("{}: paid", seen[0].text()), &[], Finish::Stop));
    let ops = coordinator(Assistant::new(model).tools(world.tools()));
    let parked = ops.ask("Go").await.unwrap();
    assert_eq!(parked.stop_reason, StopReason::AwaitingApproval);
    assert_eq!(parked.usage.total(), 200);
    assert_eq!(parked.approvals, waiting(ops.records()).await);
    assert_eq!(&*parked.approvals[0].agent, "dba");
    assert_eq!(
        parked.approvals[0].waiting.key(),
        Some(&*parked.conversation)
    );
    let states = ops.records().conversations(None, 10).await.unwrap().items;
    assert_eq!(
        states
            .iter()
            .map(|summary| summary.state)
            .collect::<Vec<_>>(),
        [ConversationState::AwaitingApproval; 2]
    );
    assert!(
        ops.open(&states[0].id)
            .unwrap()
            .send("Psst")
            .await
            .unwrap_err()
            .to_string()
            .contains("is part of")
    );

    let done = ops
        .decide(&parked.approvals[0].id, Decision::approve("oncall"))
        .await
        .unwrap();
    assert_eq!(done.text().unwrap(), "Look into it: paid");
    assert_eq!(done.usage.total(), 400);
    assert_eq!(world.ran(), ["pay"]);
    assert_eq!(&*world.calls()[0].agent, "dba");
}

#[tokio::test]
async fn a_specialist_that_fails_is_a_tool_error() {
    let ops = coordinator(Assistant::new(
        Scripted::new().replies(ModelError::new("no route")),
    ));
    assert_eq!(
        ops.ask("Go").await.unwrap().text().unwrap(),
        "Tool error: dba gave no answer: no route"
    );
}

#[tokio::test]
async fn the_policy_covers_delegation() {
    let ops = coordinator(Assistant::new(Scripted::new())).authorize(|_| Err("work alone".into()));
    assert_eq!(
        ops.ask("Go").await.unwrap().text().unwrap(),
        "Tool denied: work alone"
    );
}

#[tokio::test]
async fn a_cycle_ends_at_the_greatest_depth() {
    let passing = |name: &str, to: &str| {
        let model = Scripted::new().calls(&format!("ask_{to}"), json!({"request": "You do it"}));
        Assistant::new(model.then(|seen| format!("<{}", Scripted::last_result(seen))))
            .named(name)
            .delegate(to)
    };
    let team = [passing("a", "b"), passing("b", "a")];
    for (depth, a) in [(4, team[0].clone()), (16, team[0].clone().max_depth(16))] {
        let chat = a.team(team.clone()).conversation();
        let answer = chat.send("Go").await.unwrap().answer.unwrap();
        assert!(
            answer.starts_with(&format!(
                "{}Tool denied: delegation has reached",
                "<".repeat(depth + 1)
            )),
            "{answer}"
        );
        conatus_core::Export::parse(&json!(chat.export().await.unwrap()).to_string()).unwrap();
    }
}

#[tokio::test]
async fn a_specialist_spends_from_the_coordinators_budget() {
    let world = World::default();
    let endless = (0..8).fold(Scripted::new(), |model, _| {
        model.replies(reply("", &[("read", json!({}))], Finish::ToolCalls))
    });
    let specialist = Assistant::new(endless).tools(world.tools());
    let per_turn = TokenBudget {
        tokens_per_turn: Some(350),
        tokens_per_day: None,
    };
    let per_day = TokenBudget {
        tokens_per_turn: None,
        tokens_per_day: Some(350),
    };
    for budget in [per_turn, per_day] {
        let ops = coordinator(specialist.clone())
            .budget(budget)
            .with_records(Records::with_clock(super::store(), clock()));
        let result = ops.ask("Go").await.unwrap();
        assert_eq!(result.stop_reason, StopReason::Budget);
        assert_eq!(result.usage.total(), 400);
        assert_eq!(result.rounds, 1);
        let days = ops.records().usage(None, 10).await.unwrap().items;
        let days: Vec<_> = days
            .iter()
            .map(|day| (&*day.agent, day.own.total(), day.delegated.total()))
            .collect();
        assert_eq!(days, [("ops", 100, 300), ("dba", 300, 0)]);
    }
    let result = coordinator(specialist.budget(per_turn))
        .ask("Go")
        .await
        .unwrap();
    assert_eq!(
        result.text().unwrap(),
        "Tool error: dba gave no answer: the turn's token budget is used up"
    );
}

#[tokio::test(start_paused = true)]
async fn cancelling_covers_the_whole_tree() {
    for way in ["running", "dropped", "waiting", "by the specialist's id"] {
        let call = if matches!(way, "running" | "dropped") {
            ("write", json!({"seconds": 60}))
        } else {
            ("pay", json!({}))
        };
        let model = Scripted::new().replies(reply("", &[call], Finish::ToolCalls));
        let ops = coordinator(Assistant::new(model).tools(World::default().tools()));
        let chat = ops.conversation();
        let records = ops.records();
        let cancel = async {
            sleep(SECOND).await;
            let newest = records
                .conversations(None, 1)
                .await
                .unwrap()
                .items
                .remove(0)
                .id;
            way == "dropped"
                || records
                    .cancel(if way.starts_with("by") {
                        &newest
                    } else {
                        chat.id()
                    })
                    .await
                    .unwrap()
        };
        assert!(
            tokio::join!(timeout(2 * SECOND, chat.send("Go")), cancel).1,
            "{way}"
        );

        let export = chat.export().await.unwrap();
        for (export, tokens) in [(&export, 180), (&export.delegated[0], 90)] {
            let last = json!(export.events.last());
            assert_eq!(&last["stop_reason"], &json!("cancelled"), "{way}");
            assert_eq!(&last["usage"]["input_tokens"], &json!(tokens), "{way}");
            assert_paired(&export.messages().unwrap());
        }
        assert_eq!(waiting(records).await, []);
    }
}

#[tokio::test]
async fn a_tool_that_is_only_named_like_a_specialist_runs() {
    let world = World::default();
    let lookalike = world
        .tool("ask_dba", conatus_core::tool::Effect::Pure)
        .version("2.0.0");
    let dba = Scripted::new().says("Asked.").recording();
    let model = Scripted::new()
        .calls("ask_dba", json!({"text": "Hi"}))
        .says("Done.");
    let assistant = Assistant::new(model)
        .tool(lookalike)
        .delegate(Assistant::new(dba.clone()).named("dba"));
    assistant.ask("Go").await.unwrap();
    assert_eq!(world.ran(), ["ask_dba"]);
    assert_eq!(dba.requests().len(), 0);
}
