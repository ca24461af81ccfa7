//! Data files that earlier releases wrote still open, whole. The files under `tests/formats` never change.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

/// A project whose data folder is a copy of the one kept for a format.
fn restored(format: u32) -> Sandbox {
    let sandbox = Sandbox::with(OPS);
    fs::create_dir(sandbox.path(".conatus")).unwrap();
    let kept = repository(&format!("crates/conatus-cli/tests/formats/{format}/conatus.db"));
    fs::copy(kept, sandbox.path(".conatus/conatus.db")).unwrap();
    sandbox
}

#[test]
fn format_1_keeps_its_record_and_goes_on_from_a_specialists_approval() {
    let sandbox = restored(1);
    let exported = fs::read_to_string(repository("crates/conatus-cli/tests/formats/1/waiting.json")).unwrap();
    assert_eq!(sandbox.run(&["export", "waiting"]).exits(0).json(), serde_json::from_str::<Value>(&exported).unwrap());
    has(&sandbox.run(&["log", "finished"]).exits(0).out, &["echo hello", "Echo: hello"]);
    assert_eq!(sandbox.json(&["dead-letters"])["items"][0]["percept"]["payload"], "break");

    has(&sandbox.run(&["log", "waiting"]).exits(0).out, &["awaiting_approval, 1 turn, 301 tokens in, 39 out"]);
    let approval = sandbox.pending();
    assert_eq!((&approval["agent"], &approval["arguments"]), (&json!("dba"), &json!({"service": "db"})));
    sandbox.run(&["approvals", "approve", text(&approval["id"])]).exits(0);
    assert_eq!(sandbox.read("restarts").trim(), r#"{"service":"db"}"#);
    let log = sandbox.run(&["log", "waiting"]).exits(0).out;
    has(&log, &["The DBA says: Result: restarted", "Heard: And then?"]);
}

#[test]
fn a_dead_letter_of_format_1_can_be_retried() {
    let sandbox = restored(1);
    let host = sandbox.host(&[]);
    let dead = sandbox.json(&["dead-letters"])["items"][0]["id"].clone();
    assert_eq!(host.post(&format!("/api/dead-letters/{}/retry", text(&dead)), &json!({})).0 / 100, 2);
    // It breaks in the same way, as a new dead letter.
    eventually(|| sandbox.json(&["dead-letters"])["items"].get(0).filter(|letter| letter["id"] != dead).map(drop));
}
