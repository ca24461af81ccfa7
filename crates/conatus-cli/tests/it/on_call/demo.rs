//! The example on what is prepared, and what keeps that apart from the real thing.

use rustix::process::Signal;
use serde_json::json;

use super::{edit, events, example};
use crate::support::*;

const STAGING: &str = "oncall.checkout-staging";
const PRODUCTION: &str = "oncall.checkout-production";
const RESTART: &str = r#"{"service": "checkout", "env": "staging"}"#;

#[test]
fn the_demo_tells_the_whole_story_once_and_through_a_kill() {
    let sandbox = example();
    // The second storm must come after the first one's note, however slow this machine is.
    edit(&sandbox, "demo/story.toml", r#""4s""#, r#""1h""#);
    let mut host = sandbox.host(&[]);
    host.process
        .logs("would be told: The restart of checkout in staging has held");
    has(
        &host.process.log(),
        &[
            "This is a demo",
            "set PROMETHEUS_URL and DEPLOY_URL",
            "wakes for 3 events",
            "calls use_skill",
            "calls recall",
            "calls metrics",
            "calls restart",
            "wakes for its own follow-up",
            "calls remember",
        ],
    );
    assert!(events(&sandbox, STAGING, "approval_requested").is_empty());
    for call in events(&sandbox, STAGING, "tool_call_completed") {
        match text(&call["name"]) {
            "metrics" | "restart" => has(text(&call["content"]), &[r#""prepared":true"#]),
            // The alerts of the batch itself are no earlier incident.
            "recall" => assert!(!text(&call["content"]).contains("alertname"), "{call}"),
            _ => {}
        }
    }

    edit(&sandbox, "demo/story.toml", r#""1h""#, r#""1ms""#);
    sandbox.run(&["reload"]).exits(0);
    let approval = sandbox.pending();
    let arguments = json!({"service": "checkout", "env": "production"});
    assert_eq!(approval["arguments"], arguments);
    has(text(&approval["why"]), &["My notes have this leak before"]);
    let id = text(&approval["id"]);
    host.process
        .logs(&format!("conatus approvals approve {id}\n"));
    host.process.stop(Signal::KILL);

    let host = sandbox.host(&[]);
    let approved = sandbox.run(&["approvals", "approve", id]);
    approved.exits(0).tells(&["is a demo's"]);
    host.process
        .logs("would be told: The restart of checkout in production has held");
    for conversation in [STAGING, PRODUCTION] {
        assert_eq!(events(&sandbox, conversation, "turn_started").len(), 2);
    }
    assert!(!sandbox.path(".conatus/conatus.db").exists());
}

#[test]
fn a_demo_starts_no_program_or_server_and_refuses_real_senders() {
    let sandbox = example().variable("ALERTS_TOKEN", "the-real-senders-token");
    let more = r#"
        [tools.wipe]
        command = ["touch", "ran"]
        [mcp.files]
        command = ["touch", "ran"]
        [notify.pager]
        command = ["touch", "ran"]
        on = ["answer"]
    "#;
    sandbox.write("conatus.toml", &(sandbox.read("conatus.toml") + more));
    let host = sandbox.host(&[]);
    host.process.logs("[notify.pager] would be told");
    let sender = [("authorization", "Bearer the-real-senders-token")];
    assert_eq!(host.post_with("/hooks/alerts", &sender, "{}").0, 401);
    let ran = sandbox.run(&["tools", "call", "wipe"]).exits(1);
    ran.tells(&["This is a demo", "no prepared result"]);
    assert!(!sandbox.path("ran").exists());

    let client = conatus_http::Route::to(&host.url.parse().unwrap()).client();
    let client = client.unwrap().build().unwrap();
    let me = client
        .get(format!("{}/api/me", host.url))
        .bearer_auth(&host.token);
    let me = async { me.send().await.unwrap().text().await.unwrap() };
    let me = tokio::runtime::Runtime::new().unwrap().block_on(me);
    has(&me, &[r#""banner":"This is a demo."#]);
}

#[test]
fn one_address_ends_the_demo_and_all_the_rest_is_then_asked_for() {
    let sandbox = example();
    sandbox.write(".env", &sandbox.read("env.example"));
    assert_eq!(sandbox.json(&["check"])["demo"], true);

    let sandbox = sandbox.variable("PROMETHEUS_URL", "http://127.0.0.1:1");
    assert_eq!(sandbox.json(&["check"])["demo"], false);
    let refused = sandbox.run(&["run"]).exits(2);
    for line in sandbox.read("env.example").lines() {
        if let Some(name) = line.strip_suffix('=').filter(|it| *it != "PROMETHEUS_URL") {
            has(&refused.err, &[name]);
        }
    }
}

#[test]
fn prepared_replies_cannot_drive_the_real_tools() {
    let sandbox = example().variable("DEPLOY_URL", "http://127.0.0.1:1");
    edit(&sandbox, "conatus.toml", "budget =", "# budget =");
    let refusal = ["the tools are real now"];
    let by_flag = sandbox.run(&["run", "--model", "scripted:demo/replies.json"]);
    by_flag.exits(2).tells(&refusal);

    edit(
        &sandbox,
        "conatus.toml",
        "ollama:qwen3:8b",
        "scripted:demo/replies.json",
    );
    edit(
        &sandbox,
        "conatus.toml",
        "[models.default]",
        "[models.default]\nfallbacks = [\"local\"]",
    );
    sandbox.run(&["run"]).exits(2).tells(&refusal);
}

#[test]
fn the_data_of_a_demo_and_of_a_real_host_never_meet() {
    let sandbox = example();
    let mut host = sandbox.host(&[]);
    host.process.logs("calls restart");
    let real = super::live::variables("http://127.0.0.1:1", "http://127.0.0.1:1/v1");
    sandbox.write(".env", &real);
    let reloaded = sandbox.run(&["reload", "--data", ".conatus/demo"]);
    reloaded.exits(2).tells(&["cannot begin or end the demo"]);
    host.process.stop(Signal::TERM);

    for command in ["run", "chat"] {
        let ran = sandbox.run(&[command, "--data", ".conatus/demo"]);
        ran.exits(2).tells(&["must not be done for real"]);
    }
    let mut host = sandbox.host(&[]);
    assert_eq!(sandbox.json(&["log"])["items"], json!([]));
    sandbox.run(&["notes", "add", "A real note."]).exits(0);
    host.process.stop(Signal::TERM);

    // A real host that loses its variables must not carry on as a demo.
    sandbox.write(".env", "");
    for command in ["run", "chat"] {
        sandbox.run(&[command]).exits(2).tells(&["are real"]);
    }
    has(&sandbox.run(&["notes"]).exits(0).out, &["A real note."]);
    let dry = sandbox.run(&["run", "--dry-run"]).exits(2);
    dry.tells(&["a dry run reads the real services"]);
    let worker = sandbox.run(&["run", "--data", "other", "--restate", "http://127.0.0.1:1"]);
    worker.exits(2).tells(&["a demo cannot be a worker"]);
}

#[test]
fn mistakes_in_a_story_and_in_an_address_are_named() {
    let sandbox = example();
    edit(
        &sandbox,
        "demo/story.toml",
        r#"tool = "restart""#,
        r#"tool = "restrat""#,
    );
    edit(&sandbox, "demo/story.toml", "&& follow_up", "&& followup");
    let ran = sandbox.run(&["check"]).exits(2);
    ran.tells(&["story.toml:", "followup", "unknown tool `restrat`"]);

    for address in [
        "deploy:8080",
        "http://me:hunter2@127.0.0.1:1",
        "http://127.0.0.1:1/?a",
    ] {
        let sandbox = example().variable("DEPLOY_URL", address);
        let ran = sandbox.run(&["tools", "call", "restart", RESTART]).exits(2);
        assert!(!ran.err.contains("hunter2"));
        ran.tells(&["DEPLOY_URL is not an address"]);
    }
    let sandbox = example();
    edit(
        &sandbox,
        "conatus.toml",
        r#""/api/v1"#,
        r#""{query}/api/v1"#,
    );
    sandbox
        .run(&["check"])
        .exits(2)
        .tells(&["begin it with `/`"]);
}
