//! Assistants in a society.

use conatus_core::model::Scripted;
use conatus_core::society::{Change, ChangeKind};
use conatus_core::tool::{CallOptions, Effect, ToolError};
use conatus_core::{Address, Assistant, Host, Result};
use serde_json::{Value, json};

use crate::society_support::{Does, SECOND, settle, start};

/// Squares the number in each task.
const SQUARES: Does = Does(|percept, cx| {
    Box::pin(async move {
        let Change { kind, key, .. } = percept.payload()?;
        if kind == ChangeKind::Posted
            && let Some((number, lease)) = cx.blackboard().claim::<u64>(&key, SECOND).await?
        {
            cx.blackboard()
                .post(&format!("squares/{number}"), number * number)
                .await?;
            cx.blackboard().complete(&lease).await?;
        }
        Ok(())
    })
});

async fn with_tools() -> Host {
    start(|host| {
        for tool in host.society().tools() {
            host.tool(tool);
        }
        host.keyed("clerk", |_| SQUARES)
            .role("staff")
            .skill("filing");
        host.agent("cook", || SQUARES).role("staff").skill("soup");
    })
    .await
}

/// Calls a tool from one of the clerk's conversations.
async fn call(
    host: &Host,
    conversation: &str,
    tool: &str,
    arguments: Value,
) -> Result<Value, ToolError> {
    let options = CallOptions {
        conversation_id: Some(conversation.into()),
        ..CallOptions::default()
    };
    host.tools()
        .bind("clerk")
        .catalog()
        .prepare(tool, &arguments)?
        .run(options)
        .await
        .result
}

#[tokio::test(start_paused = true)]
async fn a_model_hands_work_to_a_rule_driven_agent_and_is_woken_by_the_result() -> Result {
    let model = Scripted::new()
        .calls("directory_find", json!({"skill": "Squaring"}))
        .calls(
            "blackboard_watch",
            json!({"pattern": "squares/12", "watching": true}),
        )
        .calls("blackboard_post", json!({"key": "tasks/1", "value": 12}))
        .says("I have asked.")
        .calls("blackboard_post", json!({"key": "report", "value": "done"}))
        .says("Reported.")
        .recording();
    let host = start(|host| {
        let tools = host.society().tools();
        host.assistant(Assistant::new(model.clone()).named("planner").tools(tools));
        host.agent("squarer", || SQUARES)
            .skill("squaring")
            .on("blackboard/tasks/*");
    })
    .await;
    let conversation = host.create_conversation("planner").await?;
    host.run_turn(&conversation, "What is 12 squared?").await?;
    settle().await;

    let requests = model.requests();
    assert!(Scripted::last_result(&requests[1].messages).contains(r#""agent":"squarer""#));
    let notice = requests[4].messages.last().unwrap().text();
    assert!(notice.contains("blackboard/squares/12"), "{notice}");
    assert!(notice.contains(r#""value":144"#), "{notice}");
    let facts = host.blackboard().list("", None, 10).await?.items;
    let authors: Vec<_> = facts
        .iter()
        .map(|fact| (&*fact.key, fact.author.clone().unwrap()))
        .collect();
    assert_eq!(
        authors,
        [
            ("report", Address::keyed("planner", &conversation)),
            ("squares/12", Address::new("squarer"))
        ]
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_assistant_that_declares_a_watch_does_not_wake_itself() -> Result {
    let model = Scripted::new()
        .calls("blackboard_post", json!({"key": "notes/mine", "value": 1}))
        .says("Noted.");
    let model = model.recording();
    let host = start(|host| {
        let tools = host.society().tools();
        host.assistant(Assistant::new(model.clone()).named("scribe").tools(tools))
            .on("blackboard/notes/*");
    })
    .await;
    host.blackboard().post("Notes/Yours", 1).await?;
    settle().await;
    let conversation = host
        .assistant("scribe")
        .unwrap()
        .conversation_id("notes/yours");
    assert_eq!(
        host.blackboard().get("notes/mine").await?.unwrap().author,
        Some(Address::keyed("scribe", &conversation))
    );
    assert_eq!(model.requests().len(), 2);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn only_the_conversation_that_claimed_can_renew_or_release() -> Result {
    let host = with_tools().await;
    host.blackboard().post("task", 7).await?;
    let term = json!({"key": "task", "seconds": 60});
    let done = json!({"key": "task", "done": true});
    assert_eq!(
        call(&host, "one", "blackboard_claim", term.clone()).await?["value"],
        7
    );
    assert_eq!(
        call(&host, "two", "blackboard_claim", term.clone()).await?["claimed"],
        false
    );
    for (tool, arguments) in [("blackboard_renew", &term), ("blackboard_release", &done)] {
        let error = call(&host, "two", tool, arguments.clone())
            .await
            .unwrap_err();
        assert_eq!(error.message, "you hold no claim on `task`");
    }
    let posing = call(
        &host,
        "two",
        "blackboard_release",
        json!({"key": "task", "done": true, "holder": "clerk/one"}),
    );
    assert_eq!(posing.await.unwrap_err().code, ToolError::invalid("").code);
    assert_eq!(
        call(&host, "two", "blackboard_read", json!({"key": "task"})).await?["fact"]["claim"]["by"],
        "clerk"
    );

    settle().await;
    assert_eq!(
        call(&host, "one", "blackboard_renew", term).await?["until"],
        "2030-01-01T00:01:01Z"
    );
    call(&host, "one", "blackboard_release", done).await?;
    assert_eq!(host.blackboard().get("task").await?, None);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_model_can_compare_and_set_list_and_remove() -> Result {
    let host = with_tools().await;
    let call = async |tool, arguments| call(&host, "one", tool, arguments).await;
    let post = async |version| {
        call(
            "blackboard_post",
            json!({"key": "a", "value": [1], "if_version": version}),
        )
        .await
    };
    let version = post(json!("absent")).await?["version"].clone();
    assert_eq!(post(json!("absent")).await?["posted"], false);
    assert_eq!(post(version.clone()).await?["posted"], true);
    assert_eq!(post(version).await?["posted"], false);

    host.blackboard().post("b", "x".repeat(2000)).await?;
    let listed = call("blackboard_list", json!({})).await?;
    assert_eq!(&listed["facts"][0]["value"], &json!([1]));
    assert_eq!(listed["facts"][1].get("value"), None);
    assert_eq!(
        call("blackboard_remove", json!({"key": "A"})).await?["removed"],
        true
    );
    let blank = call("blackboard_read", json!({"key": " "}))
        .await
        .unwrap_err();
    assert_eq!(blank, ToolError::invalid("a key cannot be blank"));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_model_finds_agents_by_role_and_skill() -> Result {
    let host = with_tools().await;
    for (query, count) in [
        (json!({}), 2),
        (json!({"role": "Staff", "skill": ""}), 2),
        (json!({"role": "staff", "skill": "soup"}), 1),
        (json!({"role": "guest", "skill": "soup"}), 0),
    ] {
        assert_eq!(
            call(&host, "one", "directory_find", query).await?["agents"]
                .as_array()
                .unwrap()
                .len(),
            count
        );
    }
    Ok(())
}

#[test]
fn what_would_act_twice_is_not_declared_safe_to_repeat() {
    let tools = Host::builder().society().tools();
    let unsafe_ones: Vec<_> = tools
        .iter()
        .filter(|tool| tool.effect_level() == Effect::Write)
        .map(|tool| tool.name())
        .collect();
    assert_eq!(
        unsafe_ones,
        [
            "blackboard_post",
            "blackboard_remove",
            "blackboard_claim",
            "blackboard_release"
        ]
    );
}
