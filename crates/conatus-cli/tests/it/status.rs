//! `status`, and work whose agent, host or caller has gone away.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::offering_mcp::{call, connect};
use crate::support::*;

#[test]
fn with_no_host_that_is_the_problem_and_nothing_is_made() {
    let sandbox = Sandbox::with(OPS);
    has(
        &sandbox.run(&["status"]).exits(1).out,
        &["Not ok", "No host is running", "conatus run"],
    );
    let status = sandbox.run(&["status", "--json"]).exits(1).json();
    assert_eq!(status["ok"], false);
    assert_eq!(problems(&status), ["host"]);
    sandbox
        .run(&["status", "absent"])
        .exits(1)
        .tells(&["there is no event absent"]);
    assert_eq!(
        sandbox.json(&["dead-letters", "retry", "--all"])["retried"],
        0
    );
    sandbox.run(&["dead-letters", "retry"]).exits(2);
    sandbox
        .run(&["dead-letters", "retry", "--all", "some-id"])
        .exits(2);
    assert!(!sandbox.path(".conatus").exists());
}

#[test]
fn the_account_is_told_by_agent_and_by_event() {
    let sandbox = Sandbox::with(OPS);
    let mut host = sandbox.host(&[]);
    host.alert("fine/1", &json!("hello"));
    sandbox.reaches("fine/1", "answered");
    assert_eq!(sandbox.json(&["status"])["agents"]["ops"]["answered"], 1);

    host.alert("bad", &json!("break"));
    let letter = sandbox.reaches("bad", "dead_letter")["dead_letter"].take();
    let told = sandbox.run(&["status"]).exits(1).out;
    has(
        &told,
        &[
            "1 problem",
            "Since",
            "is a dead letter",
            "AGENT",
            "DEAD LETTERS",
            "ANSWERED",
            "dba",
            "ops",
        ],
    );
    let told = sandbox.run(&["status", "bad"]).exits(0).out;
    has(
        &told,
        &[
            "bad on alerts/firing, for ops",
            "became a dead letter",
            "absent",
            text(&letter),
        ],
    );

    host.process.stop(Signal::TERM);
    has(
        &sandbox
            .run(&["dead-letters", "retry", "--all"])
            .exits(0)
            .out,
        &["1 dead letter", "the next `conatus run`"],
    );
    assert_eq!(
        sandbox.status()["agents"]["ops"]["waiting"],
        json!({"turn": 1})
    );
}

#[test]
fn a_call_of_a_renamed_agent_cannot_be_approved_and_never_runs_later() {
    let sandbox = Sandbox::with(OPS);
    for service in ["restart web", "restart db"] {
        sandbox.run(&["chat", "-m", service]).exits(0);
    }
    let approvals = sandbox.json(&["approvals"])["items"].take();
    let first = text(&approvals[0]["id"]);
    sandbox.write("conatus.toml", &OPS.replace("agents.ops", "agents.oncall"));
    sandbox
        .run(&["approvals", "approve", first])
        .exits(2)
        .tells(&["`ops`", "no longer has"]);
    sandbox
        .run(&["approvals", "deny", text(&approvals[1]["id"])])
        .exits(0)
        .tells(&["is gone"]);

    let mut host = sandbox.host(&[]);
    sandbox
        .run(&["approvals", "approve", first])
        .exits(2)
        .tells(&["`ops`", "no longer has"]);
    let (code, body) = host.post(
        &format!("/api/approvals/{first}"),
        &json!({"decision": "approve", "by": "oncall"}),
    );
    assert_eq!(code, 200, "{body}");
    sandbox.status_once(|status| status["agents"]["ops"]["dead_letters"] == 2);
    has(
        &sandbox.run(&["dead-letters"]).exits(0).out,
        &["there is no agent named `ops`"],
    );
    host.process.stop(Signal::TERM);

    sandbox.write("conatus.toml", OPS);
    sandbox.host(&[]).process.stop(Signal::TERM);
    assert_eq!(sandbox.read("restarts"), "");
}

#[test]
fn the_approvals_of_a_killed_mcp_command_expire() {
    let project = OPS.replace(
        "effect = \"external\"",
        "effect = \"external\"\napproval = { expires = \"3s\" }",
    );
    for has_host in [false, true] {
        let sandbox = Sandbox::with(&project);
        let _host = has_host.then(|| sandbox.host(&[]));
        let mut server = connect(&sandbox, &["--tool", "restart", "--agent", "ops"]);
        call(&mut server, 1, "restart", &json!({"service": "one"}));
        call(
            &mut server,
            2,
            "ask_ops",
            &json!({"request": "restart two"}),
        );
        let log = eventually(|| Some(server.log()).filter(|log| log.matches("`.\n").count() == 2));
        server.stop(Signal::KILL);
        eventually(|| (sandbox.json(&["approvals"])["items"] == json!([])).then_some(()));
        for rest in log.split("approvals approve ").skip(1) {
            let ran = sandbox.run(&["approvals", "approve", rest.split('`').next().unwrap()]);
            ran.exits(1).tells(&["expired"]);
        }
        assert_eq!(sandbox.read("restarts"), "", "with a host: {has_host}");
    }
}

#[test]
fn a_stopping_host_starts_no_unsafe_call_and_the_next_one_handles_what_was_queued() {
    let slow = "cat >> restarts; until test -e go; do sleep 0.05; done";
    let project = OPS
        .replace("cat >> restarts", slow)
        .replace("effect = \"external\"", "effect = \"write\"");
    let sandbox = Sandbox::with(&format!("max_programs = 1\n{project}"));
    sandbox.write(
        "replies.json",
        &sandbox.read("replies.json").replace("^restart", "restart"),
    );
    let mut host = sandbox.host(&[]);
    // Two wait behind the first in its conversation, and one waits for room to run its program.
    for (service, key) in [("one", "a"), ("two", "a"), ("three", "a"), ("four", "b")] {
        let payload = format!("restart {service}");
        host.deliver(
            &json!({"topic": "alerts/firing", "id": service, "key": key, "payload": payload}),
        );
        eventually(|| sandbox.read("restarts").contains("one").then_some(()));
    }
    host.process.logs("call restart {\"service\":\"four\"}");
    kill_process(Pid::from_child(&host.process.child), Signal::TERM).unwrap();
    host.process.logs("Stopping");
    // The log line comes just ahead of the stop itself, which shows in that the host takes no more.
    let probe = json!({"topic": "alerts/firing", "payload": "hello"});
    eventually(|| (host.post("/api/percepts", &probe).0 == 503).then_some(()));
    sandbox.write("go", "");
    assert!(
        host.process.child.wait().unwrap().success(),
        "{}",
        host.process.log()
    );
    assert_eq!(sandbox.read("restarts"), "{\"service\":\"one\"}\n");

    let _host = sandbox.host(&[]);
    for id in ["one", "two", "three", "four"] {
        sandbox.reaches(id, "answered");
    }
    assert_eq!(
        sandbox.read("restarts").lines().count(),
        4,
        "each call runs once"
    );
}
