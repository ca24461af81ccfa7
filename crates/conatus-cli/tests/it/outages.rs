//! A model that is down: stored work waits for it, and whoever is waiting is told.

use rustix::process::Signal;
use serde_json::json;

use crate::mock::*;
use crate::offering_mcp::{answer, call, connect};
use crate::support::*;

const ON_ALERTS: &str = "on = [\"alerts/*\"]\n";

#[test]
fn alerts_wait_out_an_outage_and_a_restart_and_a_caller_does_not() {
    let (mock, is_back) = Mock::failing(503);
    let sandbox = Sandbox::with(&(mock.project("retries = 0") + ON_ALERTS));
    let mut host = sandbox.host(&[]);
    host.alerts(10, &json!("early"));
    sandbox.status_once(|status| status["agents"]["a"]["waiting"]["model"] == 10);
    host.process.stop(Signal::KILL);
    let told = sandbox.run(&["status"]).exits(1).out;
    has(
        &told,
        &[
            "No host is running",
            "Since",
            "waiting for a model that is failing",
            "10 for the model",
        ],
    );

    let host = sandbox.host(&[]);
    for number in 10..19 {
        host.alert(&format!("alert-{number}"), &json!("late"));
    }
    let status = sandbox.status_once(|status| status["agents"]["a"]["waiting"]["model"] == 19);
    assert_eq!(status["ok"], false);
    assert!(
        problems(&status).iter().all(|kind| *kind == "model"),
        "{status}"
    );
    has(
        &sandbox.run(&["status", "alert-0"]).exits(0).out,
        &["waiting for the model since", "Not today."],
    );
    let conversation = sandbox.entry("alert-0")["conversation"].take();
    let story = sandbox.run(&["log", text(&conversation)]).exits(0).out;
    has(
        &story,
        &[
            "waits for the model, which is failing",
            "Not today.",
            "waiting for its model",
        ],
    );
    let ask = [
        "ask",
        "Hi",
        "--model",
        "openai:m",
        "--base-url",
        &mock.url,
        "--retries",
        "0",
    ];
    sandbox.run(&ask).exits(1).tells(&["Not today."]);
    sandbox
        .run(&["chat", "-m", "Hi"])
        .exits(1)
        .tells(&["without an answer", "Not today."]);

    is_back.turn_on();
    let status = sandbox
        .status_once(|status| status["agents"]["a"]["answered"] == 19 && status["ok"] == true);
    assert_eq!(status["agents"]["a"]["dead_letters"], 0);
    has(&sandbox.run(&["status"]).exits(0).out, &["All is well."]);
}

#[test]
fn alerts_wait_for_a_key_that_works() {
    let (mock, is_mended) = Mock::failing(401);
    let sandbox = Sandbox::with(&(mock.project("") + ON_ALERTS));
    let host = sandbox.host(&[]);
    host.alerts(3, &json!("down"));
    let status = sandbox.status_once(|status| status["agents"]["a"]["waiting"]["model"] == 3);
    has(text(&status["problems"][0]["message"]), &["401"]);
    is_mended.turn_on();
    sandbox.status_once(|status| status["agents"]["a"]["answered"] == 3);
}

/// A model that asks for `restart`, and then is down until the switch is on.
fn failing_after_a_call() -> (Sandbox, Switch) {
    let switch = Switch::default();
    let is_back = switch.clone();
    let mock = Mock::answering(move |last| match last["role"].as_str() {
        Some("tool") if is_back.is_on() => says("Restarted."),
        Some("tool") => response(503, &json!({"error": {"message": "Not today."}})),
        _ => calls("restart", &json!({})),
    });
    let tool = r#"tools = ["restart"]
        [tools.restart]
        command = ["sh", "-c", "echo ran >> restarts"]
        effect = "external""#;
    (
        Sandbox::with(&(mock.project("retries = 0") + ON_ALERTS + tool)),
        switch,
    )
}

#[test]
fn a_command_that_follows_a_turn_says_that_it_waits_for_its_model_and_ends() {
    let (sandbox, is_back) = failing_after_a_call();
    let host = sandbox.host(&[]);
    let mut server = connect(&sandbox, &["--agent", "a"]);
    call(&mut server, 1, "ask_a", &json!({"request": "Restart it."}));
    sandbox
        .run(&["approvals", "approve", text(&sandbox.pending()["id"])])
        .exits(0);
    has(
        &answer(&mut server).to_string(),
        &["waits for its model", "Not today.", "conatus log"],
    );
    is_back.turn_on();
    host.process.logs("Restarted.");
}

#[test]
fn an_alert_that_is_approved_in_an_outage_with_no_host_waits_for_the_next_one() {
    let (sandbox, is_back) = failing_after_a_call();
    let mut host = sandbox.host(&[]);
    host.alert("down", &json!("down"));
    let approval = sandbox.pending();
    host.process.stop(Signal::TERM);
    let ran = sandbox.run(&["approvals", "approve", text(&approval["id"])]);
    ran.exits(1).tells(&[
        "decision is recorded",
        "waits for its model",
        "Not today.",
        "conatus run",
    ]);
    assert_eq!(sandbox.entry("down")["waiting_for"], "model");
    is_back.turn_on();
    let _host = sandbox.host(&[]);
    sandbox.reaches("down", "answered");
    assert_eq!(sandbox.read("restarts"), "ran\n");
}

#[test]
fn the_fallback_that_answered_and_its_cached_tokens_are_recorded() {
    let (down, _) = Mock::failing(503);
    let usage = json!({"prompt_tokens": 100, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 80}});
    let spare = Mock::new(&[&says_costing("Hello.", &usage)]);
    let table = format!(
        "[models.spare]\nname = \"openai:spare\"\nbase_url = \"{}\"",
        spare.url
    );
    let sandbox = Sandbox::with(&(down.project("retries = 0\nfallbacks = [\"spare\"]") + &table));
    let ran = sandbox
        .run(&["chat", "-m", "Hi", "--conversation", "c", "--json"])
        .exits(0);
    assert_eq!(ran.json()["usage"]["cached_input_tokens"], 80);
    ran.tells(&["openai:spare answers in place of openai:m"]);
    has(
        &sandbox.run(&["log", "c"]).exits(0).out,
        &["100 tokens in, 80 of them cached, 5 out, from openai:spare"],
    );
    has(
        &sandbox.run(&["export", "c"]).exits(0).out,
        &["model_response_received", "\"model\": \"openai:spare\""],
    );
}
