//! Programs as tools.
#![cfg(unix)]

use std::path::Path;
use std::time::Duration;

use conatus_core::tool::{CallOptions, Effect, ErrorCode, Program, Tool, ToolError};
use serde_json::{Value, json};

use crate::tool_support::{policies, run, toolbox};

fn sh(script: &str) -> Program {
    Program::new(["sh", "-c", script])
}

fn tool(program: Program) -> Tool {
    Tool::program("t", "Run.", json!({"additionalProperties": true}), program)
}

async fn call(program: Program, arguments: Value) -> Result<Value, ToolError> {
    toolbox(tool(program)).call("t", arguments).await
}

fn runs(pid: &str) -> bool {
    let answers = std::process::Command::new("sh")
        .args(["-c", "kill -0 $0", pid])
        .output()
        .unwrap()
        .status
        .success();
    answers
        && !std::fs::read_to_string(format!("/proc/{pid}/stat"))
            .is_ok_and(|stat| stat.contains(") Z "))
}

async fn until(mut holds: impl FnMut() -> bool) {
    let polling = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), polling)
        .await
        .unwrap();
}

#[tokio::test]
async fn arguments_go_in_as_json_and_no_shell_reads_anything() {
    let arguments = json!({"text": "$(echo no); `x` 'é'\n"});
    assert_eq!(
        call(Program::new(["cat"]), arguments.clone())
            .await
            .unwrap(),
        arguments
    );
    assert_eq!(
        call(Program::new(["echo", "$HOME", "*"]), json!({}))
            .await
            .unwrap(),
        "$HOME *"
    );
}

#[tokio::test]
async fn output_is_json_where_it_is_and_text_otherwise() {
    for (printed, expected) in [
        (r#"\357\273\277{"a": 1}\r\n"#, json!({"a": 1})),
        (r"42\n", json!(42)),
        (r"1.10\n", json!("1.10")),
        (
            r"123456789012345678901234567890",
            json!("123456789012345678901234567890"),
        ),
        (r"  two\nlines\n", json!("  two\nlines")),
        (r"caf\351", json!("caf\u{fffd}")),
        ("", json!("")),
    ] {
        assert_eq!(
            call(Program::new(["printf", printed]), json!({}))
                .await
                .unwrap(),
            expected
        );
    }
}

#[tokio::test]
async fn a_failure_gives_the_status_and_the_last_words() {
    let error = call(
        sh("yes | head -c 1000000 >&2; echo 'no such service' >&2; exit 3"),
        json!({}),
    )
    .await
    .unwrap_err();
    assert!(
        error
            .message
            .starts_with("the program failed (exit status: 3): ")
    );
    assert!(error.message.len() < 9000);
    assert!(error.message.ends_with("no such service"));
    assert!(
        call(sh("echo only here; exit 1"), json!({}))
            .await
            .unwrap_err()
            .message
            .ends_with("only here")
    );
    assert!(
        call(sh("kill -9 $$"), json!({}))
            .await
            .unwrap_err()
            .message
            .contains("may or may not have happened")
    );
    assert!(
        call(Program::new(["./missing"]), json!({}))
            .await
            .unwrap_err()
            .message
            .contains("cannot start `./missing`")
    );
    assert_eq!(
        call(Program::new([""; 0]), json!({}))
            .await
            .unwrap_err()
            .message,
        "the command is empty"
    );
}

#[tokio::test]
async fn only_a_temporary_failure_is_retried() {
    for (script, attempts) in [("exit 75", 2), ("exit 1", 1)] {
        let tool = tool(sh(script))
            .effect(Effect::Pure)
            .policies(policies(json!({"retry": {"retries": 1, "delay": "0s"}})));
        assert_eq!(
            run(&toolbox(tool), json!({}), CallOptions::default())
                .await
                .attempts,
            attempts
        );
    }
}

#[tokio::test]
async fn the_environment_is_minimal_and_secrets_do_not_come_back() {
    let program = Program::new(["env"])
        .env("REGION", "eu")
        .secret("KEY", "hunter2");
    let options = CallOptions {
        idempotency_key: Some("k-1".into()),
        ..Default::default()
    };
    let printed = run(&toolbox(tool(program.clone())), json!({}), options)
        .await
        .result
        .unwrap()
        .to_string();
    for wanted in [
        "REGION=eu",
        "KEY=[redacted]",
        "CONATUS_IDEMPOTENCY_KEY=k-1",
        "CONATUS_AGENT=ops",
        "PATH=",
    ] {
        assert!(printed.contains(wanted), "{printed}");
    }
    assert!(!printed.contains("CARGO"));
    assert!(!format!("{program:?}").contains("hunter2"));
    let error = call(
        sh("echo $KEY >&2; exit 1").secret("KEY", "hunter2"),
        json!({}),
    )
    .await
    .unwrap_err();
    assert!(error.message.ends_with(": [redacted]"));
}

#[tokio::test]
async fn a_secret_that_is_json_or_has_several_lines_does_not_come_back_either() {
    let account = r#"{"type": "account", "private_key": "hunter2"}"#;
    for (secret, script) in [
        (account, r#"printf %s "$KEY""#),
        (account, r#"printf '{"said": "hunter2"}'"#),
        (
            "BEGIN\nhunter2\nEND",
            r#"printf %s 'as JSON: BEGIN\nhunter2\nEND'"#,
        ),
    ] {
        let printed = call(sh(script).secret("KEY", secret), json!({}))
            .await
            .unwrap()
            .to_string();
        assert!(printed.contains("[redacted]"), "{printed}");
        assert!(!printed.contains("hunter2"), "{printed}");
    }
}

#[tokio::test]
async fn output_with_a_number_that_would_be_rounded_stays_text() {
    let output = r#"{"id":12345678901234567890123}"#;
    assert_eq!(
        call(sh(&format!("echo '{output}'")), json!({}))
            .await
            .unwrap(),
        output
    );
}

#[tokio::test]
async fn a_relative_program_is_found_in_its_folder() {
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink("/bin/sh", folder.path().join("sh")).unwrap();
    std::fs::write(folder.path().join("note"), "here").unwrap();
    assert_eq!(
        call(
            Program::new(["./sh", "-c", "cat note"]).dir(folder.path()),
            json!({})
        )
        .await
        .unwrap(),
        "here"
    );
}

#[tokio::test]
async fn big_input_deadlocks_neither_a_program_that_echoes_nor_one_that_ignores_it() {
    let arguments = json!({"text": "x".repeat(4 << 20)});
    assert_eq!(
        call(Program::new(["cat"]), arguments.clone())
            .await
            .unwrap(),
        arguments
    );
    assert_eq!(
        call(sh("echo ignored"), arguments).await.unwrap(),
        "ignored"
    );
}

#[tokio::test]
async fn endless_output_is_stopped_at_the_limit() {
    let error = call(Program::new(["yes"]).max_output(100_000), json!({}))
        .await
        .unwrap_err();
    assert!(
        error
            .message
            .starts_with("the program printed more than 100000 bytes"),
        "{error}"
    );
    assert_eq!(
        call(Program::new(["printf", "abc"]).max_output(3), json!({}))
            .await
            .unwrap(),
        "abc"
    );
}

#[tokio::test]
async fn a_process_left_running_keeps_the_pipes_and_does_not_hold_up_the_result() {
    let pid = call(sh("sleep 300 & echo $!"), json!({}))
        .await
        .unwrap()
        .to_string();
    assert!(runs(&pid));
    call(Program::new(["sh", "-c", "kill $0", &pid]), json!({}))
        .await
        .unwrap();
}

#[tokio::test]
async fn a_timeout_or_a_drop_kills_the_program_and_its_children() {
    for times_out in [true, false] {
        let folder = tempfile::tempdir().unwrap();
        let pids = |folder: &Path| std::fs::read_to_string(folder.join("pids")).unwrap_or_default();
        let program = sh("trap '' TERM; sleep 300 & echo $$ $! > pids; wait").dir(folder.path());
        let running = tokio::spawn(call(program, json!({})));
        until(|| pids(folder.path()).ends_with('\n')).await;
        if times_out {
            tokio::time::pause();
            assert_eq!(running.await.unwrap().unwrap_err().code, ErrorCode::Timeout);
            tokio::time::resume();
        } else {
            running.abort();
        }
        until(|| !pids(folder.path()).split_whitespace().any(runs)).await;
    }
}
