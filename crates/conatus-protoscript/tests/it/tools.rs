//! Async calls, exports as tools, and reloading.

use std::sync::{Mutex, mpsc};
use std::time::Duration;

use conatus_core::tool::{Effect, ErrorCode, Tool, ToolError, Tools};
use conatus_protoscript::{CallError, Limit, Limits, Loader};
use serde_json::json;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::support::{Folder, load_with, loaded, refused_with};

fn returning(value: i32) -> String {
    format!("function Run(): int {{ return {value}; }}")
}

/// A loader with no limit on steps and a host function `Started`, and what that function signals.
fn signalling() -> (Loader, UnboundedReceiver<()>) {
    let (sender, started) = unbounded_channel();
    let loader = Loader::new().limits(Limits {
        steps: u64::MAX,
        ..Limits::default()
    });
    (loader.function("Started", move || sender.send(())), started)
}

#[test]
fn a_tools_fingerprint_follows_its_script_and_not_its_description() {
    let fingerprint = |value, description| {
        let folder = Folder::new(&returning(value));
        folder.export(json!([{"name": "run", "description": description, "method": "Run"}]));
        loaded(folder.load()).tools()[0].fingerprint()
    };
    assert_eq!(fingerprint(1, "Runs."), fingerprint(1, "Gives a number."));
    assert_ne!(fingerprint(1, "Runs."), fingerprint(2, "Runs."));
}

#[tokio::test]
async fn an_export_is_a_tool_with_the_schema_of_its_signature() {
    let folder = Folder::new(
        "prototype Quote { function Price(int count, decimal each): decimal { return each / count; } }",
    );
    folder.export(json!([{
        "name": "price", "description": "Prices.", "prototype": "Quote", "method": "Price",
        "parameterDescriptions": { "count": "How many." },
    }]));
    let [tool] = &loaded(folder.load()).tools()[..] else {
        panic!("one export is one tool")
    };
    let schema = json!({
        "type": "object",
        "properties": { "count": { "type": "integer", "description": "How many." }, "each": { "type": "number" } },
        "required": ["count", "each"],
        "additionalProperties": false,
    });
    assert_eq!(tool.description(), "Prices.");
    assert_eq!(tool.input_schema(), &schema);
    let facts = json!({
        "source": "ProtoScript", "project_file": "Project.pts", "prototype": "Quote", "method": "Price",
        "return_type": "decimal",
    });
    assert_eq!(json!(tool.metadata()), facts);

    let tools = Tools::new();
    tools.publish(tool.clone()).unwrap();
    let toolbox = tools.bind("clerk");
    assert_eq!(
        toolbox
            .call("price", json!({ "count": "2", "each": 0.3 }))
            .await
            .unwrap(),
        0.15
    );
    let long = "0.1234567890123456789012";
    let rounded = toolbox
        .call("price", json!({ "count": 1, "each": long }))
        .await;
    assert_eq!(rounded.unwrap_err().code, ErrorCode::ValidationFailed);
    let error = toolbox
        .call("price", json!({ "count": 0, "each": 1 }))
        .await
        .unwrap_err();
    assert_eq!(error.code, ErrorCode::Failed);
    assert!(!error.retryable);
    assert_eq!(
        error.message,
        "DivideByZeroException: division by zero (Project.pts:1:77)"
    );
}

#[test]
fn a_rule_is_safe_to_repeat_unless_it_can_reach_the_host() {
    let effect =
        |loader: Loader, source: &str| load_with(&loader, source).tools()[0].effect_level();
    let reaching = "function Run(): int { Started(); return 1; }";
    assert_eq!(effect(signalling().0, &returning(1)), Effect::Idempotent);
    assert_eq!(effect(signalling().0, reaching), Effect::Write);
    assert_eq!(
        effect(signalling().0.effect(Effect::Pure), reaching),
        Effect::Pure
    );
    let external = signalling()
        .0
        .effect(Effect::Pure)
        .export_effect("run", Effect::External);
    assert_eq!(effect(external, reaching), Effect::External);
    let misspelt = Loader::new().export_effect("rum", Effect::External);
    refused_with(
        misspelt.load(Folder::new(&returning(1)).manifest()),
        "`rum`, which is not an export",
    );
}

#[test]
fn a_name_that_no_tool_can_have_fails_the_load() {
    refused_with(
        Folder::new(&returning(1))
            .export(json!([{ "name": "a b", "method": "Run" }]))
            .load(),
        "a tool's name",
    );
}

#[tokio::test]
async fn calls_run_one_at_a_time() {
    let source = "int n = 0; function Run(): int { int seen = n; for (int i = 0; i < 999; i++) { } n = seen + 1; return n; }";
    let project = load_with(&Loader::new(), source);
    let calls = (0..40)
        .map(|_| project.clone())
        .map(|project| async move { project.call("run", json!({})).await });
    let results = tokio::task::JoinSet::from_iter(calls).join_all().await;
    let mut counts: Vec<_> = results
        .into_iter()
        .map(|count| count.unwrap().as_i64().unwrap())
        .collect();
    counts.sort_unstable();
    assert_eq!(counts, Vec::from_iter(1..=40));
}

#[tokio::test]
async fn a_spinning_script_leaves_the_runtime_free_and_stops_when_its_call_is_dropped() {
    let (loader, mut started) = signalling();
    let loader = loader.limits(Limits {
        steps: u64::MAX,
        time: Duration::MAX,
        ..Limits::default()
    });
    let project = load_with(
        &loader,
        "function Run(bool spin): int { Started(); while (spin) { } return 1; }",
    );
    tokio::select! {
        result = project.call("run", json!({ "spin": true })) => panic!("it ended with {result:?}"),
        _ = started.recv() => {}
    }
    assert_eq!(
        project.call("run", json!({ "spin": false })).await,
        Ok(json!(1))
    );
}

#[tokio::test(start_paused = true)]
async fn the_time_limit_covers_a_stuck_call_and_the_wait_behind_it() {
    let (loader, mut started) = signalling();
    let (release, gate) = mpsc::channel::<()>();
    let gate = Mutex::new(gate);
    let loader = loader.function("Wait", move || {
        gate.lock().unwrap().recv().or(Ok::<_, String>(()))
    });
    let project = load_with(
        &loader,
        "int n = 0; function Run(): int { n++; Started(); Wait(); return n; }",
    );
    let pass_time = async {
        started.recv().await;
        tokio::time::advance(Limits::default().time).await;
    };
    let (stuck, waiting, ()) = tokio::join!(
        project.call("run", json!({})),
        project.call("run", json!({})),
        pass_time
    );
    assert_eq!(
        [stuck, waiting],
        [const { Err(CallError::Limit(Limit::Time)) }; 2]
    );
    drop(release);
    assert_eq!(
        project.call("run", json!({})).await,
        Ok(json!(2)),
        "the call that only waited never ran"
    );
}

#[tokio::test]
async fn a_running_turn_keeps_the_old_project() {
    let folder = Folder::new(&returning(1));
    let tools = Tools::new();
    let scripts = Loader::new()
        .publish(folder.manifest(), &tools, "rules")
        .await
        .unwrap();
    let toolbox = tools.bind("clerk");
    let turn = toolbox.catalog();
    folder.write("Project.pts", returning(2));
    scripts.reload().await.unwrap();
    assert_eq!(
        turn.prepare("run", &json!({}))
            .unwrap()
            .run(Default::default())
            .await
            .result
            .unwrap(),
        1
    );
    assert_eq!(toolbox.call("run", json!({})).await.unwrap(), 2);
}

#[tokio::test]
async fn a_failed_reload_keeps_the_old_tools_and_reports_why() {
    let folder = Folder::new(&returning(1));
    let tools = Tools::new();
    tools
        .publish(Tool::new("native", "", |(): ()| async {
            Ok::<_, ToolError>(0)
        }))
        .unwrap();
    let scripts = Loader::new()
        .publish(folder.manifest(), &tools, "rules")
        .await
        .unwrap();
    let edits = [
        ("run", "function Run(): int { return x; }", "unknown name"),
        ("native", &returning(2), "another tool"),
    ];
    for (name, source, expected) in edits {
        folder
            .write("Project.pts", source)
            .export(json!([{ "name": name, "method": "Run" }]));
        let error = scripts.reload().await.unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
        assert_eq!(tools.bind("clerk").call("run", json!({})).await.unwrap(), 1);
    }
    folder.export(json!([{ "name": "renamed", "method": "Run" }]));
    scripts.reload().await.unwrap();
    assert_eq!(
        tools.list().iter().map(Tool::name).collect::<Vec<_>>(),
        ["native", "renamed"]
    );
}

#[tokio::test]
async fn reloads_run_one_at_a_time() {
    let (sender, log) = mpsc::channel();
    let loader = Loader::new().function("Log", move |entry: i32| sender.send(entry));
    let folder = Folder::new(&format!(
        "Log(0); for (int i = 0; i < 99999; i++) {{ }} Log(1); {}",
        returning(1)
    ));
    let scripts = loader
        .publish(folder.manifest(), &Tools::new(), "rules")
        .await
        .unwrap();
    tokio::try_join!(scripts.reload(), scripts.reload()).unwrap();
    assert_eq!(log.try_iter().collect::<Vec<_>>(), [0, 1, 0, 1, 0, 1]);
}

#[test]
fn a_decimal_argument_that_may_have_been_rounded_is_refused() {
    let folder = Folder::new("function F(decimal d): string { return d.ToString(); }");
    let project = loaded(folder.export(json!([{"name": "f", "method": "F"}])).load());
    let call = |text| project.call_blocking("f", &serde_json::from_str(text).unwrap());
    assert_eq!(
        call(r#"{"d": 1234567890123.45}"#).unwrap(),
        "1234567890123.45"
    );
    assert!(
        call(r#"{"d": 1234567890123456.789}"#)
            .unwrap_err()
            .to_string()
            .contains("expected decimal")
    );
}
