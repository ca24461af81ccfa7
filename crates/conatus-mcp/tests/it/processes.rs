#![cfg(unix)]

use std::process::Stdio;

use conatus_core::tool::{CallOptions, Tools};
use conatus_mcp::State;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::{FIXTURE, Faulty, connect, eventually};

/// A wrapper that records its own id and that of a child which pays no heed to the end of its
/// input.
const WRAPPER: &str = "echo $$ >> pids; sleep 600 & echo $! >> pids";

fn pids(faulty: &Faulty) -> Vec<String> {
    std::fs::read_to_string(faulty.path("pids"))
        .unwrap_or_default()
        .lines()
        .map(str::to_owned)
        .collect()
}

fn exists(pid: &str) -> bool {
    let mut probe = std::process::Command::new("sh");
    probe
        .args(["-c", r#"kill -0 "$0""#, pid])
        .stderr(Stdio::null())
        .status()
        .unwrap()
        .success()
}

/// An orphan is reaped by the first process of the machine, which in a container may never do so.
fn runs(pid: &str) -> bool {
    exists(pid)
        && !std::fs::read_to_string(format!("/proc/{pid}/stat"))
            .is_ok_and(|stat| stat.contains(") Z "))
}

async fn stop_leaves_nothing(script: &str, once_running: bool) {
    for _ in 0..2 {
        let faulty = Faulty::new();
        let tools = Tools::new();
        let connection = faulty.wrapped(script).start(&tools).unwrap();
        eventually(|| pids(&faulty).len() == 2).await;
        if once_running {
            assert_eq!(connection.ready().await.state, State::Up);
        }
        connection.stop().await;
        let pids = pids(&faulty);
        assert!(!exists(&pids[0]), "{pids:?}");
        assert!(!runs(&pids[1]), "{pids:?}");
        assert!(tools.list().is_empty());
        assert_eq!(connection.status().state, State::Stopped);
    }
}

#[tokio::test]
async fn stopping_during_start_up_ends_the_wrapper_and_its_child() {
    stop_leaves_nothing(&format!("{WRAPPER}; wait"), false).await;
}

#[tokio::test]
async fn stopping_when_running_ends_the_wrapper_and_its_child() {
    stop_leaves_nothing(&format!(r#"{WRAPPER}; "$0" faulty log"#), true).await;
}

#[tokio::test]
async fn a_server_that_ignores_every_request_to_stop_is_killed() {
    stop_leaves_nothing(
        &format!(r#"trap "" TERM; {WRAPPER}; "$0" faulty log; wait"#),
        true,
    )
    .await;
}

#[tokio::test]
async fn dropping_the_connection_stops_the_server_and_fails_its_calls() {
    let faulty = Faulty::new();
    let (connection, toolbox) =
        connect(faulty.wrapped(&format!(r#"{WRAPPER}; "$0" faulty log"#))).await;
    let hang = toolbox
        .catalog()
        .prepare("mcp::faulty::hang", &json!({}))
        .unwrap();
    let running = tokio::spawn(hang.clone().run(CallOptions::default()));
    eventually(|| !faulty.calls("hang").is_empty()).await;
    drop(connection);
    assert!(
        running
            .await
            .unwrap()
            .result
            .unwrap_err()
            .message
            .contains("may or may not have happened")
    );
    assert!(
        hang.run(CallOptions::default())
            .await
            .result
            .unwrap_err()
            .message
            .contains("was not sent")
    );
    eventually(|| !pids(&faulty).iter().any(|pid| runs(pid))).await;
}

#[tokio::test]
async fn a_killed_host_leaves_no_server_behind() {
    let faulty = Faulty::new();
    let mut host = tokio::process::Command::new(FIXTURE);
    let mut host = host
        .arg("host")
        .arg(faulty.path("log"))
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    assert_eq!(
        BufReader::new(host.stdout.take().unwrap())
            .lines()
            .next_line()
            .await
            .unwrap()
            .unwrap(),
        "Up"
    );
    let server = faulty.logged(|entry| entry["started"].is_u64())[0]["started"].to_string();
    assert!(runs(&server));
    host.kill().await.unwrap();
    eventually(|| !runs(&server)).await;
}
