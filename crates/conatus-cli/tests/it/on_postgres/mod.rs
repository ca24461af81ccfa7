//! The command with its records in PostgreSQL. The ignored tests need a real server:
//! `scripts/test-postgres` runs them.

mod features;

use rustix::process::Signal;
use serde_json::json;

use crate::ops_assistant::example;
use crate::support::*;

const VARIABLE: &str = "CONATUS_DATABASE_URL";

/// The URL of a new schema. `way` is `DATABASE`, with a password, or `SOCKET`, with none.
pub(crate) fn database(way: &str) -> String {
    let server = std::env::var(format!("CONATUS_TEST_{way}")).unwrap();
    format!("{server}?schema=test_{}", uuid::Uuid::new_v4().simple())
}

#[test]
fn a_database_that_cannot_be_used_is_refused_without_its_password() {
    let sandbox = Sandbox::with(OPS);
    let url = "postgres://ann:hunter2@127.0.0.1/shop?sslmode=maybe";
    let flag = sandbox.run(&["run", "--database", url]);
    let variable = sandbox.variable(VARIABLE, url).run(&["approvals"]);
    for refused in [flag, variable] {
        assert!(
            !refused
                .exits(2)
                .tells(&["`sslmode`"])
                .err
                .contains("hunter2")
        );
    }
}

#[test]
#[ignore = "it needs a PostgreSQL server"]
fn an_approval_that_waits_through_a_kill_is_decided_with_no_worker_and_runs_once() {
    let url = database("DATABASE");
    let sandbox = example();
    sandbox.write(".env", &format!("{VARIABLE}='{url}'\n"));
    let mut first = sandbox.host(&[]);
    let approval = sandbox.pending();
    assert_eq!(first.process.stop(Signal::KILL), None);
    sandbox.status_once(|status| problems(status).contains(&"host"));
    sandbox
        .run(&["approvals", "approve", text(&approval["id"])])
        .exits(0);
    assert_eq!(sandbox.read("restarts.log"), "");

    let others = ["one", "two"].map(|folder| sandbox.host(&["--data", folder]));
    eventually(|| (sandbox.read("restarts.log").lines().count() == 1).then_some(()));
    sandbox.status_once(|status| status["ok"] == true);
    for mut worker in others {
        assert_eq!(worker.process.stop(Signal::TERM), Some(0));
    }
    assert_eq!(sandbox.read("restarts.log").lines().count(), 1);

    let password = url.split([':', '@']).nth(2).unwrap();
    let written = first.process.log() + &sandbox.read(".conatus/database");
    has(&written, &["PostgreSQL (127.0.0.1:", "schema test_"]);
    assert!(!written.contains(password), "{written}");
    assert!(!sandbox.path(".conatus/conatus.db").exists());
    sandbox.write(".env", "");
    sandbox
        .run(&["log"])
        .exits(2)
        .tells(&["in PostgreSQL", VARIABLE]);
}

#[test]
#[ignore = "it needs a PostgreSQL server"]
fn commands_that_only_read_make_no_schema_of_a_mistyped_name() {
    let url = database("SOCKET");
    let sandbox = Sandbox::with(OPS).variable(VARIABLE, &url);
    let migrate = sandbox.run(&["migrate", "--from", &url, "--to", "new"]);
    migrate.exits(1).tells(&["it has no records"]);
    // Each is told so only if none before it has made the tables.
    let commands = "status log approvals dead-letters notes follow-ups usage backtest log";
    for command in commands.split(' ') {
        let told = ["Nothing has been stored", "schema test_"];
        sandbox.run(&[command]).tells(&told);
    }
}

#[test]
#[ignore = "it needs a PostgreSQL server"]
fn commands_reach_the_database_through_a_workers_folder_or_with_only_its_url() {
    let url = database("SOCKET");
    let sandbox = Sandbox::with(OPS);
    let worker = sandbox.host(&["--database", &url]);
    let said = sandbox
        .pipe(&["chat", "--agent", "ops"], "echo pelican\n")
        .exits(0);
    has(&said.out, &["Echo: pelican"]);
    worker.alert("a1", &json!("disk full"));
    sandbox.reaches("a1", "answered");
    sandbox
        .run(&["backup", "copy"])
        .exits(1)
        .tells(&["pg_dump"]);

    let elsewhere = Sandbox::empty().variable(VARIABLE, &url);
    assert_eq!(elsewhere.json(&["log", "--search", "pelican"])["total"], 1);
    assert_eq!(elsewhere.entry("a1")["state"], "answered");
    assert_eq!(elsewhere.status()["ok"], true);
    assert!(!elsewhere.path(".conatus").exists());
    let no_worker = Sandbox::with(OPS).variable(VARIABLE, &url);
    let refused = no_worker.pipe(&["chat", "--agent", "ops"], "hello\n");
    refused.exits(1).tells(&["turns run in a worker"]);
}
