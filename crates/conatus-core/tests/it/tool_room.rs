//! The bound on programs that run at once. Real processes take real time, so the clock is not
//! paused.
#![cfg(unix)]

use std::num::NonZeroU16;
use std::time::Duration;

use conatus_core::tool::{CallOptions, ErrorCode, Prepared, Program, Tool, Toolbox};
use futures_util::FutureExt;
use futures_util::future::join_all;
use serde_json::json;
use tokio::time::{Instant, timeout};

use crate::tool_support::{echo, policies, registry};

fn program(name: &str, program: Program) -> Tool {
    Tool::program(name, "Run.", json!({}), program)
}

fn bounded(programs: u16, tools: impl IntoIterator<Item = Tool>) -> Toolbox {
    let tools = registry(tools);
    tools.set_max_programs(NonZeroU16::new(programs).unwrap());
    tools.bind("ops")
}

fn prepare(toolbox: &Toolbox, name: &str) -> Prepared {
    toolbox.catalog().prepare(name, &json!({})).unwrap()
}

fn has_room(call: &mut Prepared) -> bool {
    call.wait_for_room().now_or_never().is_some()
}

#[tokio::test]
async fn a_burst_runs_a_few_at_a_time_and_all_in_the_end() {
    let folder = tempfile::tempdir().unwrap();
    let script =
        Program::new(["sh", "-c", "echo + >> log; sleep 0.05; echo - >> log"]).dir(folder.path());
    let toolbox = bounded(3, [program("t", script)]);
    for result in join_all((0..20).map(|_| toolbox.call("t", json!({})))).await {
        result.unwrap();
    }
    let mut running = 0;
    for line in std::fs::read_to_string(folder.path().join("log"))
        .unwrap()
        .lines()
    {
        running += if line == "+" { 1 } else { -1 };
        assert!(running <= 3, "{running} programs ran at once");
    }
}

#[tokio::test]
async fn the_wait_uses_up_the_callers_deadline_and_not_the_tools_timeout() {
    let toolbox = bounded(
        1,
        [program("t", Program::new(["echo", "ran"])).timeout(Duration::from_secs(30))],
    );
    let mut holder = prepare(&toolbox, "t");
    holder.wait_for_room().await;
    tokio::time::pause();
    let hurried = CallOptions {
        deadline: Some(Instant::now() + Duration::from_secs(5)),
        ..CallOptions::default()
    };
    let error = prepare(&toolbox, "t")
        .run(hurried)
        .await
        .result
        .unwrap_err();
    assert_eq!(error.code, ErrorCode::Timeout);
    assert!(
        !error.is_uncertain(),
        "a call that never began is in no doubt: {error}"
    );

    let mut patient = prepare(&toolbox, "t").run(CallOptions::default());
    assert!(
        timeout(Duration::from_hours(1), &mut patient)
            .await
            .is_err(),
        "it should still wait"
    );
    tokio::time::resume();
    holder.run(CallOptions::default()).await.result.unwrap();
    assert_eq!(patient.await.result.unwrap(), "ran");
}

#[tokio::test]
async fn a_place_is_taken_once_and_given_up_with_the_call() {
    let toolbox = bounded(
        1,
        [
            program("t", Program::new(["true"])),
            echo("rust", json!({})),
        ],
    );
    let mut second = prepare(&toolbox, "t");
    {
        let mut first = prepare(&toolbox, "t");
        assert!(has_room(&mut first), "the room is empty");
        assert!(has_room(&mut first), "it has its place already");
        assert!(!has_room(&mut first.clone()), "a clone is another call");
        assert!(!has_room(&mut second), "the room is full");
        assert!(
            has_room(&mut prepare(&toolbox, "rust")),
            "only programs wait"
        );
    }
    assert!(
        has_room(&mut second),
        "neither a dropped call nor a dropped wait keeps a place"
    );
}

#[tokio::test]
async fn rounds_that_wait_together_never_block_each_other() {
    let toolbox = bounded(3, [program("t", Program::new(["true"]))]);
    let round = async |size: usize| {
        let mut calls: Vec<_> = (0..size).map(|_| prepare(&toolbox, "t")).collect();
        Prepared::wait_for_room_together(calls.iter_mut().collect()).await;
        for outcome in join_all(
            calls
                .into_iter()
                .map(|call| call.run(CallOptions::default())),
        )
        .await
        {
            outcome.result.unwrap();
        }
    };
    timeout(
        Duration::from_secs(60),
        join_all([2, 2, 5, 2, 3, 2].map(round)),
    )
    .await
    .unwrap();
}

#[tokio::test]
async fn the_queue_of_one_tool_leaves_the_room_to_the_others() {
    let serial = program("serial", Program::new(["sleep", "60"]))
        .policies(policies(json!({"concurrency": {}})));
    let toolbox = bounded(2, [serial, program("t", Program::new(["true"]))]);
    let mut waiting = Vec::new();
    for _ in 0..5 {
        let mut call = prepare(&toolbox, "serial");
        assert!(has_room(&mut call), "a queued call kept its place");
        let mut running = call.run(CallOptions::default());
        assert!((&mut running).now_or_never().is_none());
        waiting.push(running);
    }
    toolbox.call("t", json!({})).await.unwrap();
}
