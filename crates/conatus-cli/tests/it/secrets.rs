//! Where a key must never appear.

use rustix::process::Signal;
use serde_json::json;

use crate::mock::*;
use crate::support::*;

const MARKER: &str = "MARKERmarkerMARKER";

#[test]
fn a_secret_in_the_file_is_refused_without_being_repeated() {
    let model = "[models.default]\nname = \"openai:m\"\n";
    let lines = [
        "api_key = \"@\"",
        "api_key = @",
        "api_key = \"@",
        "api_key_env = \"sk-@\"",
        "api_key_env = [\"@\"]",
        "headers_env = \"sk-@\"",
        "headers = { Authorization = \"Bearer @\" }",
        "retries = \"@0123456789\"",
        "base_url = \"htp://user:@\u{40}host\"",
        "[tools.t]\ncommand = [\"cat\"]\nenv = { GITHUB_TOKEN = \"@\" }",
        "[mcp.m]\nurl = \"http://127.0.0.1:1\"\ntoken = \"@\"",
        "[webhooks.w]\nsecret = \"@\"",
        "[slack]\nbot_token = \"@\"",
    ];
    for line in lines {
        let ran = Sandbox::with(&format!("{model}{}", line.replacen('@', MARKER, 1)))
            .run(&["check", "--json"])
            .exits(2);
        assert!(!(ran.out + &ran.err).contains(MARKER), "{}", ran.err);
    }
    let ran = Sandbox::with(&format!("{model}api_key = \"{MARKER}\"")).run(&["check"]);
    ran.tells(&["conatus.toml:3:", "never written", "api_key_env"]);
}

#[test]
fn a_key_reaches_no_error_log_event_or_stored_byte() {
    let refusal = response(
        401,
        &json!({"error": {"message": format!("bad key {MARKER}")}}),
    );
    let call =
        json!({"id": "c1", "type": "function", "function": {"name": "leak", "arguments": "{}"}});
    let choice = json!({"message": {"role": "assistant", "tool_calls": [call]}, "finish_reason": "tool_calls"});
    let mock = Mock::new(&[&response(200, &json!({"choices": [choice]})), &refusal]);
    let rest = "tools = [\"leak\"]\non = [\"*\"]\n[tools.leak]\ncommand = [\"env\"]\nsecret_env = [\"PASSED\"]\n\
        [models.gone]\nname = \"openai:m\"\nretries = 0\nbase_url = \"http://127.0.0.1:1/v1?api-key=";
    let sandbox = Sandbox::with(&format!(
        "{}{rest}{MARKER}\"",
        mock.project("api_key_env = \"KEY\"")
    ));
    let sandbox = sandbox
        .variable("KEY", MARKER)
        .variable("PASSED", MARKER)
        .variable("CONATUS_LOG", "trace");
    let mut host = sandbox.host(&[]);
    let mut seen = host
        .post(
            "/api/conversations/c/turns",
            &json!({"agent": "a", "message": "Hi"}),
        )
        .1
        .to_string();
    host.post("/api/percepts", &json!({"topic": "t", "payload": 1}));
    seen += &sandbox
        .status_once(|status| status["agents"]["a"]["waiting"]["model"] == 1)
        .to_string();
    host.process.stop(Signal::KILL);
    seen += &host.process.log();
    seen += &(sandbox.read(".conatus/conatus.db") + &sandbox.read(".conatus/conatus.db-wal"));
    let commands: [&[&str]; 8] = [
        &["check"],
        &["chat", "-m", "Hi"],
        &["chat", "-m", "Hi", "--model", "gone"],
        &[
            "ask",
            "--model",
            "openai:m",
            "--base-url",
            &mock.url,
            "--api-key-env",
            "KEY",
            "Hi",
        ],
        &["status"],
        &["log", "c"],
        &["export", "c"],
        &["dead-letters", "--json"],
    ];
    for arguments in commands {
        let ran = sandbox.run(arguments);
        seen += &(ran.out + &ran.err);
    }
    seen += &sandbox.read(".conatus/conatus.db");
    has(&mock.requests()[0].0, &[MARKER]);
    assert!(seen.contains("bad key [redacted]"));
    assert!(seen.contains("PASSED=[redacted]"));
    assert!(
        !seen.contains(MARKER),
        "{}",
        seen.lines().find(|line| line.contains(MARKER)).unwrap()
    );
}

#[test]
fn another_provider_gets_neither_the_configured_address_nor_its_key() {
    let configured = Mock::new(&[&says("Configured.")]);
    let other = Mock::new(&[&says("Other.")]);
    let sandbox = Sandbox::with(
        &configured.project("api_key_env = \"KEY\"\nheaders_env = { x-extra = \"KEY\" }"),
    );
    let sandbox = sandbox
        .variable("KEY", MARKER)
        .variable("OLLAMA_HOST", other.url.trim_end_matches("/v1"));
    sandbox.run(&["chat", "-m", "Hi", "--model", "ollama:m"]);
    assert!(!other.requests()[0].0.contains(MARKER));
    assert!(configured.requests().is_empty());

    assert_eq!(
        sandbox
            .run(&["chat", "-m", "Hi", "--model", "openai:larger"])
            .exits(0)
            .out,
        "Configured.\n"
    );
    assert_eq!(configured.requests()[0].1["model"], "larger");
}

#[test]
fn the_error_of_a_dead_letter_is_redacted_wherever_the_command_shows_it() {
    let message = format!("cannot take {}", json!({"password": MARKER}));
    let mock = Mock::new(&[&response(400, &json!({"error": {"message": message}}))]);
    let sandbox = Sandbox::with(&format!("{}on = [\"*\"]", mock.project("")));
    let mut host = sandbox.host(&[]);
    host.post("/api/percepts", &json!({"topic": "t", "payload": 1}));
    sandbox.status_once(|status| status["agents"]["a"]["dead_letters"] == 1);
    host.process.stop(Signal::TERM);

    let listed = sandbox.json(&["dead-letters"]);
    let id = listed["items"][0]["id"].as_str().unwrap();
    let places = [
        ("json", listed.to_string()),
        ("list", sandbox.run(&["dead-letters"]).exits(0).out),
        (
            "show",
            sandbox.run(&["dead-letters", "show", id]).exits(0).out,
        ),
        ("log", host.process.log()),
    ];
    let leaks: Vec<_> = places
        .iter()
        .filter(|(_, shown)| shown.contains(MARKER))
        .collect();
    assert!(leaks.is_empty(), "{leaks:#?}");
    for (place, shown) in places {
        assert!(shown.contains("cannot take"), "{place}: {shown}");
    }
}

#[test]
fn what_a_failing_model_quotes_reaches_no_log_line() {
    // A server may quote the request, which holds whatever the conversation does.
    let quoted = format!(r#"cannot serve {{"password":"hunter2"}} for {MARKER}"#);
    let failing = Mock::new(&[&response(500, &json!({"error": {"message": quoted}}))]);
    let answering = Mock::new(&[&says("Spare.")]);
    let spare = answering
        .project("")
        .replace("models.default", "models.spare");
    let spare = spare.split("[agents").next().unwrap();
    let project = failing.project("fallbacks = [\"spare\"]\nretries = 1");
    let sandbox = Sandbox::with(&format!("{spare}{project}")).variable("OTHER_API_KEY", MARKER);
    let ran = sandbox.run(&["chat", "-m", "Hi"]).exits(0);
    has(
        &ran.err,
        &["is tried again", "a model failed", "cannot serve"],
    );
    assert!(!ran.err.contains("hunter2"), "{}", ran.err);
    assert!(!ran.err.contains(MARKER), "{}", ran.err);
}
