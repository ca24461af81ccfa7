//! Approvals, with and without a host.

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

#[test]
fn a_call_waits_and_approving_continues_the_turn_once() {
    let sandbox = Sandbox::with(OPS);
    let ran = sandbox.run(&["chat", "-m", "restart web"]).exits(0);
    let approval = sandbox.pending();
    let id = text(&approval["id"]);
    ran.tells(&[
        "awaiting_approval",
        "\"service\": \"web\"",
        &format!("conatus approvals approve {id}\n"),
    ]);
    has(
        &sandbox.run(&["approvals"]).out,
        &[id, "restart", "\"service\": \"web\""],
    );
    assert_eq!(sandbox.read("restarts"), "");

    assert_eq!(
        sandbox.run(&["approvals", "approve", id]).exits(0).out,
        "Result: restarted\n"
    );
    sandbox
        .run(&["approvals", "approve", id])
        .exits(1)
        .tells(&["already been approved"]);
    sandbox
        .run(&["approvals", "approve", "other"])
        .exits(1)
        .tells(&["no approval"]);
    assert_eq!(sandbox.read("restarts"), "{\"service\":\"web\"}\n");
    has(
        &sandbox.run(&["log", text(&approval["conversation"])]).out,
        &["approved by oncall"],
    );
}

#[test]
fn a_specialists_call_is_denied_with_a_reason_that_the_model_reads() {
    let sandbox = Sandbox::with(OPS);
    assert_eq!(
        sandbox.json(&["chat", "-m", "delegate restart db"])["stop_reason"],
        "awaiting_approval"
    );
    let approval = sandbox.pending();
    assert_eq!(approval["agent"], "dba");
    let result = sandbox.json(&[
        "approvals",
        "deny",
        text(&approval["id"]),
        "--reason",
        "not on a Friday",
    ]);
    has(
        text(&result["answer"]),
        &["The DBA says", "not on a Friday"],
    );
    assert_eq!(sandbox.read("restarts"), "");
}

#[test]
fn only_a_named_approver_decides() {
    let sandbox = Sandbox::with(&OPS.replace(
        "effect = \"external\"",
        "approval = { approvers = [\"grace\"] }",
    ));
    sandbox
        .run(&["chat", "-m", "restart web"])
        .exits(0)
        .tells(&["for grace to decide"]);
    let id = &sandbox.pending()["id"];
    sandbox
        .run(&["approvals", "approve", text(id)])
        .exits(1)
        .tells(&["`oncall` is not among the approvers"]);
    assert_eq!(
        sandbox.json(&["approvals", "approve", text(id), "--by", "grace"])["answer"],
        "Result: restarted"
    );
}

#[test]
fn an_approval_outlives_a_killed_host_and_is_decided_through_the_next() {
    let sandbox = Sandbox::with(OPS).variable("HTTP_PROXY", "http://127.0.0.1:1");
    let mut host = sandbox.host(&[]);
    assert_eq!(
        sandbox.json(&["chat", "-m", "restart web"])["stop_reason"],
        "awaiting_approval"
    );
    host.process.stop(Signal::KILL);

    let host = sandbox.host(&[]);
    let decided = sandbox.json(&["approvals", "approve", text(&sandbox.pending()["id"])]);
    assert_eq!(
        decided["decision"],
        json!({"verdict": "approved", "by": "oncall", "reason": null})
    );
    host.process.logs("Result: restarted");
    assert_eq!(sandbox.read("restarts").lines().count(), 1);
}
