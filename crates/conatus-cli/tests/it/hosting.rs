//! `run`, and the other commands beside it.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::calling_tools::write_rules;
use crate::mock::*;
use crate::support::*;

#[test]
fn a_schedule_wakes_its_agent_and_the_log_has_the_answer() {
    let schedule = "[schedules.often]\ncron = \"* * * * * *\"\nmessage = \"echo tick\"";
    let sandbox = Sandbox::with(&(OPS.replace("alerts/*", "schedule/often") + schedule));
    let mut host = sandbox.host(&["--log-format", "json"]);
    host.process.logs("ends with final_answer");
    assert_eq!(host.process.stop(Signal::INT), Some(0));
    let log = host.process.log();
    has(
        &log,
        &[
            "prepared replies",
            "on schedule/often: echo tick",
            "Echo: tick",
        ],
    );
    assert!(log.lines().all(|line| {
        serde_json::from_str::<Value>(line).is_ok_and(|entry| entry["level"].is_string())
    }));
    assert!(!log.contains(&host.token));
}

#[test]
fn a_signal_lets_the_running_turn_finish() {
    let waiting = r#"["sh", "-c", "touch began; until test -e go; do sleep 0.05; done; cat"]"#;
    let sandbox = Sandbox::with(&OPS.replace("[\"cat\"]", waiting));
    let mut host = sandbox.host(&[]);
    let _chat = sandbox.start(&["chat", "-m", "echo slowly"]);
    eventually(|| sandbox.path("began").exists().then_some(()));
    rustix::process::kill_process(
        rustix::process::Pid::from_child(&host.process.child),
        Signal::TERM,
    )
    .unwrap();
    host.process.logs("Stopping");
    sandbox.write("go", "");
    assert!(host.process.child.wait().unwrap().success());
    has(
        &host.process.log(),
        &["Stopping", "Echo: slowly", "Stopped"],
    );
}

#[test]
fn a_signal_right_after_the_start_is_a_clean_stop() {
    let sandbox = Sandbox::with(OPS);
    for signal in [Signal::INT, Signal::TERM] {
        assert_eq!(sandbox.host(&[]).process.stop(signal), Some(0));
        let mut starting = sandbox.start(&["run", "--listen", "127.0.0.1:0"]);
        while starting.log().is_empty() && starting.child.try_wait().unwrap().is_none() {
            std::thread::yield_now();
        }
        assert_eq!(starting.stop(signal), Some(0));
        assert!(!sandbox.path(".conatus/host.json").exists());
    }
}

#[test]
fn a_port_or_a_folder_in_use_is_refused() {
    let sandbox = Sandbox::with(OPS);
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    sandbox
        .run(&["run", "--listen", &address])
        .exits(1)
        .tells(&[&address, "--listen"]);
    let host = sandbox.host(&[]);
    sandbox
        .run(&["run", "--listen", "127.0.0.1:0"])
        .exits(1)
        .tells(&["in use", &host.url]);
    sandbox.run(&["chat", "-m", "Hi"]).exits(0);
}

#[test]
fn the_token_is_private_lasts_and_yields_to_the_variable() {
    let sandbox = Sandbox::with(OPS);
    let first = sandbox.host(&[]).token.clone();
    for name in [".conatus", ".conatus/token", ".conatus/host.json"] {
        assert_eq!(
            sandbox.path(name).metadata().unwrap().permissions().mode() & 0o077,
            0,
            "{name}"
        );
    }
    assert_eq!(sandbox.host(&[]).token, first);
    assert_eq!(
        sandbox.variable("CONATUS_TOKEN", "chosen").host(&[]).token,
        "chosen"
    );
}

#[test]
fn a_chat_beside_a_host_runs_there_and_is_shown_here() {
    let sandbox = Sandbox::with(OPS);
    let host = sandbox.host(&[]);
    let ran = sandbox
        .pipe(&["chat", "--conversation", "new"], "echo one\necho two\n")
        .exits(0);
    assert_eq!(
        ran.tells(&["→ echo", "← echo returns", "→ echo", "← echo returns"])
            .out,
        "Echo: one\nEcho: two\n"
    );
    host.process.logs("Echo: two");
    sandbox
        .run(&["chat", "-m", "Hi", "--model", "scripted:replies.json"])
        .exits(2)
        .tells(&["on its models"]);
}

#[test]
fn a_signal_cancels_a_turn_that_runs_in_the_host() {
    let mock = Mock::new(&[SILENCE]);
    let sandbox = Sandbox::with(&mock.project(""));
    let host = sandbox.host(&[]);
    let mut chat = sandbox.start(&["chat", "-m", "Hi"]);
    eventually(|| mock.requests().pop());
    assert_eq!(chat.stop(Signal::INT), Some(130));
    host.process.logs("ends with cancelled");
}

#[test]
fn the_address_of_a_dead_host_gets_no_token_even_while_the_folder_is_locked() {
    let model = Mock::new(&[SILENCE, &says("Hello.")]);
    let stranger = Mock::new(&[&response(200, &json!({}))]);
    let sandbox = Sandbox::with(&model.project(""));
    sandbox.write(
        ".conatus/host.json",
        &json!({"url": stranger.url, "token": "old"}).to_string(),
    );
    let mut first = sandbox.start(&["chat", "-m", "Hi"]);
    eventually(|| model.requests().pop());
    let mut second = sandbox.start(&["chat", "-m", "Hi"]);
    second.logs("Waiting for another command");
    first.stop(Signal::INT);
    assert_eq!(second.line(), "Hello.");
    assert_eq!(stranger.requests(), []);
}

#[test]
fn scripts_are_reloaded_and_a_failed_reload_keeps_the_old() {
    let sandbox = Sandbox::with(
        &(OPS.replace("\"echo\"]", "\"fee\"]")
            + "[scripts.rules]\nmanifest = \"rules/agentkit.json\""),
    );
    let replies = json!({"scripts": [{"replies": [{"call": "fee", "arguments": {"n": 10}}, {"say": "Fee: {{result}}"}]}]});
    sandbox.write("replies.json", &replies.to_string());
    write_rules(&sandbox, "return n * 2;");
    sandbox
        .run(&["tools", "reload"])
        .exits(1)
        .tells(&["no host"]);
    let host = sandbox.host(&[]);
    let fee = || {
        host.post(
            "/api/conversations/c/turns",
            &json!({"agent": "ops", "message": "Fee?"}),
        )
        .1["answer"]
            .take()
    };
    assert_eq!(fee(), "Fee: 20");
    write_rules(&sandbox, "return n * 3;");
    sandbox.run(&["tools", "reload"]).exits(0);
    write_rules(&sandbox, "return m;");
    sandbox
        .run(&["tools", "reload"])
        .exits(1)
        .tells(&["Project.pts:3:"]);
    assert_eq!(fee(), "Fee: 30");
}

#[test]
fn a_dead_letter_is_shown_retried_and_discarded() {
    let sandbox = Sandbox::with(OPS);
    let mut host = sandbox.host(&[]);
    let letters = |count| {
        eventually(|| {
            sandbox.json(&["dead-letters"])["items"]
                .as_array()
                .filter(|items| items.len() == count)
                .cloned()
        })
    };
    for _ in 0..3 {
        let percept =
            json!({"topic": "alerts/db", "payload": {"do": "break", "password": "hunter2"}});
        assert_eq!(host.post("/api/percepts", &percept).0, 202);
    }
    let ids: Vec<_> = letters(3)
        .iter()
        .map(|letter| text(&letter["id"]).to_owned())
        .collect();
    let shown = sandbox.run(&["dead-letters", "show", &ids[0]]).exits(0).out;
    assert!(shown.contains("alerts/db"));
    assert!(!(shown + &host.process.log()).contains("hunter2"));
    sandbox.run(&["dead-letters", "discard", &ids[0]]).exits(0);
    sandbox.run(&["dead-letters", "retry", &ids[0]]).exits(1);
    host.process.stop(Signal::TERM);

    sandbox.write(
        "replies.json",
        r#"{"scripts": [{"replies": [{"say": "Mended."}]}]}"#,
    );
    sandbox.run(&["dead-letters", "retry", &ids[1]]).exits(0);
    let host = sandbox.host(&[]);
    sandbox.run(&["dead-letters", "retry", &ids[2]]).exits(0);
    eventually(|| (host.process.log().matches("Mended.").count() == 2).then_some(()));
    letters(0);
}

#[test]
fn a_webhook_needs_its_secret_and_wakes_its_agent() {
    let hook = "[webhooks.alerts]\nkind = \"token\"\nsecret_env = \"HOOK\"\nkey = \"/service\"";
    let sandbox = Sandbox::with(&format!("{OPS}{hook}"));
    sandbox
        .run(&["run", "--listen", "127.0.0.1:0"])
        .exits(2)
        .tells(&["HOOK is not set"]);
    let sandbox = sandbox.variable("HOOK", "sesame");
    let host = sandbox.host(&[]);
    let send = |bearer| {
        host.post_with(
            "/hooks/alerts",
            &[("authorization", bearer)],
            r#"{"service": "web"}"#,
        )
        .0
    };
    assert_eq!([send("Bearer other"), send("Bearer sesame")], [401, 202]);
    host.process.logs("ends with final_answer");
    has(
        &sandbox.run(&["log", "ops.web"]).out,
        &["on alerts/event", "\"service\":\"web\""],
    );
}

#[test]
fn slack_is_reached_with_its_token_and_unsigned_events_are_refused() {
    let slack = Mock::new(&[&response(
        200,
        &json!({"ok": true, "user_id": "U1", "bot_id": "B1", "team_id": "T1"}),
    )]);
    let table = "[slack]\nbot_token_env = \"BOT\"\nsigning_secret_env = \"SIGNING\"\napp_token_env = \"APP\"";
    let sandbox = Sandbox::with(&format!("{OPS}{table}\napi_url = \"{}\"", slack.url));
    let sandbox = sandbox
        .variable("BOT", "xoxb-1")
        .variable("SIGNING", "s")
        .variable("APP", "xapp-1");
    let host = sandbox.host(&[]);
    assert_eq!(host.post_with("/slack/events", &[], "{}").0, 401);
    eventually(|| {
        slack
            .requests()
            .into_iter()
            .find(|(head, _)| head.contains("Bearer xapp-1"))
    });
}

#[test]
fn traces_go_where_the_standard_variable_says() {
    let collector = Mock::new(&[&response(200, &json!({}))]);
    let sandbox = Sandbox::with(OPS).variable(
        "OTEL_EXPORTER_OTLP_ENDPOINT",
        collector.url.trim_end_matches("/v1"),
    );
    let mut host = sandbox.host(&[]);
    sandbox.run(&["chat", "-m", "Hi"]).exits(0);
    assert_eq!(host.process.stop(Signal::TERM), Some(0));
    has(&collector.requests()[0].0, &["POST /v1/traces"]);
}

#[tokio::test]
async fn a_project_without_slack_drops_what_was_kept_for_it() {
    let sandbox = Sandbox::with(OPS);
    let store = conatus::sqlite::SqliteStore::open(sandbox.path(".conatus")).unwrap();
    let records = conatus::Records::new(store.clone());
    records.add_consumer("slack", &[]).await.unwrap();
    store.close();
    sandbox.run(&["chat", "-m", "echo hello"]).exits(0);
    for is_first in [true, false] {
        let mut host = sandbox.host(&[]);
        assert_eq!(host.process.stop(Signal::INT), Some(0));
        let log = host.process.log();
        assert_eq!(log.contains("unposted=1"), is_first, "{log}");
    }
}
