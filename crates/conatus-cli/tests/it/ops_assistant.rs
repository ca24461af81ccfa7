//! `examples/ops-assistant`, as its README tells it.

use std::fs;
use std::path::Path;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

/// A copy of the example, without what running it has left there.
pub(crate) fn example() -> Sandbox {
    fn copy(from: &Path, to: &Path) {
        fs::create_dir_all(to).unwrap();
        for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
            match entry.file_name().to_str().unwrap() {
                ".conatus" | "restarts.log" => {}
                name if entry.path().is_dir() => copy(&entry.path(), &to.join(name)),
                name => {
                    fs::copy(entry.path(), to.join(name)).unwrap();
                }
            }
        }
    }
    let sandbox = Sandbox::empty();
    copy(
        repository("examples/ops-assistant").as_ref(),
        &sandbox.path(""),
    );
    sandbox
}

pub(crate) fn decide(host: &Host, approval: &Value, decision: &str) -> u16 {
    host.post(
        &format!("/api/approvals/{}", text(&approval["id"])),
        &json!({"decision": decision}),
    )
    .0
}

pub(crate) fn alert(host: &Host, token: &str, notice: &str) -> (u16, Value) {
    let headers = [("authorization", &*format!("Bearer {}", token.trim()))];
    host.post_with("/hooks/alerts", &headers, notice)
}

#[test]
fn a_restart_that_waited_through_a_kill_happens_once() {
    let sandbox = example();
    let mut host = sandbox.host(&[]);
    host.process.logs("plays prepared replies");
    let drill = sandbox.pending();
    assert_eq!(&drill["tool"], &json!("restart"));
    assert_eq!(&drill["arguments"], &json!({"service": "checkout"}));
    assert_eq!(host.process.stop(Signal::KILL), None);
    assert_eq!(sandbox.read("restarts.log"), "");

    let mut host = sandbox.host(&[]);
    assert_eq!(sandbox.pending(), drill);
    assert_eq!(
        [
            decide(&host, &drill, "approve"),
            decide(&host, &drill, "approve")
        ],
        [200, 409]
    );
    host.process.logs("Done: restarted checkout");
    assert_eq!(host.process.stop(Signal::KILL), None);

    let host = sandbox.host(&[]);
    let token = sandbox.read(".conatus/token");
    let notice = sandbox.read("alert.json");
    assert_eq!(alert(&host, "wrong", &notice).0, 401);
    let (status, receipt) = alert(&host, &token, &notice);
    assert_eq!(status, 202);
    assert_eq!(
        receipt,
        json!({"id": text(&receipt["id"]), "agents": 1, "duplicate": false})
    );
    assert_eq!(alert(&host, &token, &notice).1["duplicate"], true);
    let second = sandbox.pending();
    assert_eq!(second["arguments"], json!({"service": "payments"}));
    assert_eq!(decide(&host, &second, "deny"), 200);
    host.process.logs("I cannot report a restart of payments");
    assert_eq!(
        alert(&host, &token, &notice.replace("firing", "resolved")).0,
        202
    );
    host.process.logs("The alert has resolved");

    assert_eq!(sandbox.json(&["approvals"])["items"], json!([]));
    let restarts = sandbox.read("restarts.log");
    assert!(restarts.lines().count() == 1, "{restarts}");
    assert!(restarts.ends_with(" restarted checkout\n"), "{restarts}");
    let record = sandbox
        .run(&["export", text(&drill["conversation"])])
        .exits(0)
        .json();
    let completed = record["events"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|event| event["kind"] == "tool_call_completed");
    let calls: Vec<_> = completed.map(|event| text(&event["name"])).collect();
    assert_eq!(
        calls,
        ["service_metrics", "classify_alert", "ask_dba", "restart"]
    );
}

#[test]
fn the_answer_follows_the_data() {
    let sandbox = example();
    let check = |service: &str| {
        sandbox
            .run(&[
                "chat",
                "--agent",
                "ops",
                "-m",
                &format!("Check the service {service}."),
            ])
            .exits(0)
            .out
    };
    has(&check("catalog"), &["is normal: it has 0.1% errors"]);
    has(&check("billing"), &["there is no service called billing"]);
    sandbox.write(
        "data/checkout/connections.json",
        r#"{"held": 47, "idle_in_transaction": 3}"#,
    );
    has(
        &check("checkout"),
        &["did not restart", "leave it running, because 3 of its 47"],
    );
    sandbox.write(
        "data/checkout/metrics.json",
        r#"{"error_percent": 1.5, "p95_ms": 300, "pool_percent": 89}"#,
    );
    has(&check("checkout"), &["is elevated: it has 1.5% errors"]);
    sandbox
        .run(&[
            "tools",
            "call",
            "service_metrics",
            r#"{"service": "../data/catalog"}"#,
        ])
        .exits(1);
    assert_eq!(sandbox.read("restarts.log"), "");
}

#[test]
fn each_addition_in_the_readme_leaves_a_valid_project() {
    fn merge(project: &mut Value, addition: Value) {
        match addition {
            Value::Object(table) => table
                .into_iter()
                .for_each(|(key, value)| merge(&mut project[key], value)),
            value => *project = value,
        }
    }
    /// A value as TOML on one line.
    fn inline(value: &Value) -> String {
        value.as_object().map_or_else(
            || value.to_string(),
            |_| format!("{{{}}}", entries(value).join(", ")),
        )
    }
    fn entries(table: &Value) -> Vec<String> {
        table
            .as_object()
            .unwrap()
            .iter()
            .map(|(key, value)| format!("{key} = {}", inline(value)))
            .collect()
    }
    let sandbox = (example()
        .variable("OPENAI_API_KEY", "key")
        .variable("GITHUB_WEBHOOK_SECRET", "secret"))
    .variable("SLACK_BOT_TOKEN", "xoxb-1")
    .variable("SLACK_APP_TOKEN", "xapp-1");
    assert!(!sandbox.run(&["check"]).exits(0).err.contains("warning"));
    let mut project: Value = toml::from_str(&sandbox.read("conatus.toml")).unwrap();
    for addition in sandbox.read("README.md").split("```toml\n").skip(1) {
        merge(
            &mut project,
            toml::from_str(addition.split("```").next().unwrap()).unwrap(),
        );
        sandbox.write("conatus.toml", &entries(&project).join("\n"));
        sandbox.run(&["check"]).exits(0);
    }
    has(
        &sandbox.read("conatus.toml"),
        &[
            "openai:",
            "GITHUB_WEBHOOK_SECRET",
            "SLACK_BOT_TOKEN",
            "server-filesystem",
        ],
    );
}
