//! The keys that set the brakes each reach their brake.

use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};

use crate::mock::*;
use crate::support::*;

const NOTE: &str = r#"
tools = ["note"]
[tools.note]
command = ["sh", "-c", "echo ran >> notes"]
"#;

/// A model that calls `note` in every round, until it is asked for its report.
fn tireless() -> Mock {
    Mock::answering(|last| {
        match last["role"] == "user" && !last["content"].to_string().contains("Begin") {
            true => says(r#"{"found": "nothing", "password": "hunter2"}"#),
            false => calls("note", &json!({})),
        }
    })
}

#[test]
fn an_events_turn_gets_25_rounds_and_leaves_a_redacted_report() {
    let mock = tireless();
    let sandbox =
        Sandbox::with(&(mock.project("") + "on = [\"alerts/*\"]\nmax_repeats = 5" + NOTE));
    let host = sandbox.host(&[]);
    host.alert("endless", &json!("Begin."));
    let entry = sandbox.reaches("endless", "dead_letter");
    assert_eq!(mock.request_count(), 26);
    assert_eq!(sandbox.read("notes").lines().count(), 5);
    let letter = sandbox
        .run(&["dead-letters", "show", text(&entry["dead_letter"])])
        .exits(0)
        .json();
    has(text(&letter["report"]), &["nothing", "[redacted]"]);
    let story = sandbox
        .run(&["log", text(&entry["conversation"])])
        .exits(0)
        .out;
    has(
        &story,
        &[
            "asked to report what it found and did",
            "ends with max_rounds",
            "leaves a dead letter",
        ],
    );
    has(
        &sandbox.run(&["status", "endless"]).exits(0).out,
        &["repeated too often"],
    );
}

#[test]
fn max_requests_bounds_a_turn() {
    let mock = tireless();
    let sandbox = Sandbox::with(&(mock.project("") + "max_requests = 2" + NOTE));
    sandbox
        .run(&["chat", "-m", "Begin."])
        .exits(1)
        .tells(&["max_rounds"]);
    assert_eq!(mock.request_count(), 2);
}

#[test]
fn turns_per_hour_makes_further_events_wait() {
    let sandbox = Sandbox::with(&OPS.replace("[agents.ops]", "[agents.ops]\nturns_per_hour = 2"));
    let host = sandbox.host(&[]);
    for id in ["one", "two", "three"] {
        host.deliver(&json!({"topic": "alerts/firing", "id": id, "key": "same", "payload": id}));
    }
    let status = sandbox.status_once(|status| problems(status) == ["slowed"]);
    assert_eq!(status["agents"]["ops"]["answered"], 2);
    assert_eq!(sandbox.entry("three")["waiting_for"], "time");
}

#[test]
fn scheduled_runs_overlap_only_where_that_is_set() {
    let mock = Mock::new(&[SILENCE]);
    let schedules = r#"on = ["schedule/*"]
        [schedules.single]
        every = "200ms"
        message = "single run"
        [schedules.many]
        every = "200ms"
        message = "overlapping run"
        overlap = true"#;
    let sandbox = Sandbox::with(&(mock.project("") + schedules));
    let host = sandbox.host(&[]);
    let log = eventually(|| {
        Some(host.process.log()).filter(|log| log.matches("overlapping run").count() >= 4)
    });
    assert_eq!(log.matches("single run").count(), 1, "{log}");
}

#[test]
fn a_bots_comment_wakes_an_agent_only_where_that_is_set() {
    let hooks = r#"
        [webhooks.usual]
        kind = "github"
        secret_env = "HOOK"
        [webhooks.open]
        kind = "github"
        secret_env = "HOOK"
        bots = true"#;
    let sandbox = Sandbox::with(&(OPS.replace("alerts/*", "*") + hooks))
        .variable("HOOK", "a-secret-of-the-hook");
    let host = sandbox.host(&[]);
    let body = json!({"action": "created", "sender": {"type": "Bot"}}).to_string();
    let mac = Hmac::<sha2::Sha256>::new_from_slice(b"a-secret-of-the-hook")
        .unwrap()
        .chain_update(&body);
    let signature = format!("sha256={}", hex::encode(mac.finalize().into_bytes()));
    let headers = [
        ("x-github-event", "issue_comment"),
        ("x-github-delivery", "1"),
        ("x-hub-signature-256", &signature),
    ];
    for (hook, state) in [("/hooks/usual", "filtered"), ("/hooks/open", "answered")] {
        let (_, receipt) = host.post_with(hook, &headers, &body);
        sandbox.reaches(text(&receipt["id"]), state);
    }
}

#[test]
fn queued_notices_of_a_group_merge_unless_that_is_turned_off() {
    for (setting, turns) in [("", 2), ("merge = false", 4)] {
        let switch = Switch::default();
        let has_all = switch.clone();
        let mock = Mock::answering(move |_| {
            has_all.wait();
            says("Handled.")
        });
        let hook =
            format!("on = [\"alerts/*\"]\n[webhooks.alerts]\nkind = \"alertmanager\"\n{setting}");
        let sandbox = Sandbox::with(&(mock.project("") + &hook));
        let host = sandbox.host(&[]);
        for size in 1..=4 {
            let alerts: Vec<Value> = (0..size)
                .map(|number| json!({"fingerprint": number.to_string()}))
                .collect();
            let (code, body) = host.post(
                "/hooks/alerts",
                &json!({"status": "firing", "groupKey": "g", "alerts": alerts}),
            );
            assert_eq!(code, 202, "{body}");
            eventually(|| mock.requests().pop());
        }
        switch.turn_on();
        sandbox.status_once(|status| status["agents"]["a"]["waiting"] == json!({}));
        assert_eq!(mock.request_count(), turns, "with {setting:?}");
    }
}
