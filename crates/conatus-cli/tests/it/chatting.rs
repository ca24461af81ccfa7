//! `chat` without a host.

use rustix::process::Signal;
use serde_json::json;

use crate::mock::*;
use crate::support::*;

#[test]
fn a_turn_shows_its_calls_and_prints_only_the_answer() {
    let sandbox = Sandbox::with(OPS);
    let ran = sandbox
        .run(&["chat", "-m", "echo one"])
        .exits(0)
        .tells(&[r#"→ echo {"text":"one"}"#, "← echo returns"]);
    assert_eq!(ran.out, "Echo: one\n");
    let result = sandbox.json(&["chat", "-m", "echo two"]);
    assert_eq!(
        json!([result["stop_reason"], result["answer"], result["rounds"]]),
        json!(["final_answer", "Echo: two", 2])
    );
}

#[test]
fn piped_lines_are_the_turns_of_one_conversation_which_can_be_continued() {
    let sandbox = Sandbox::with(OPS);
    assert_eq!(
        sandbox
            .pipe(&["chat"], "\u{feff}one\r\n\r\necho two")
            .exits(0)
            .out,
        "Heard: one\nEcho: two\n"
    );
    let id = &sandbox.json(&["log"])["items"][0]["id"];
    sandbox
        .run(&["chat", "--conversation", text(id), "-m", "three"])
        .exits(0);
    let listed = sandbox.json(&["log"]);
    assert_eq!(listed["items"].as_array().unwrap().len(), 1);
    assert_eq!(&listed["items"][0]["turns"], &json!(3));
    sandbox
        .pipe(&["chat"], "break\nfour\n")
        .exits(1)
        .tells(&["without an answer (failed)"]);
}

#[test]
fn the_agent_is_named_or_is_the_one_at_the_top() {
    let sandbox = Sandbox::with(OPS);
    sandbox
        .run(&["chat", "--agent", "dab", "-m", "Hi"])
        .exits(2)
        .tells(&["did you mean `dba`?"]);
    sandbox
        .run(&[
            "chat",
            "--agent",
            "dba",
            "--conversation",
            "mine",
            "-m",
            "Hi",
        ])
        .exits(0);
    sandbox
        .run(&["chat", "--conversation", "mine", "-m", "Hi"])
        .exits(0);
    assert_eq!(
        sandbox.json(&["log", "mine"])["conversation"]["agent"],
        "dba"
    );
    Sandbox::with(&format!("{OPS}[agents.third]"))
        .run(&["chat", "-m", "Hi"])
        .exits(2)
        .tells(&["--agent"]);
}

#[test]
fn several_chats_at_once_on_one_folder_all_succeed() {
    let sandbox = Sandbox::with(OPS);
    std::thread::scope(|scope| {
        for number in 0..6 {
            let sandbox = &sandbox;
            scope.spawn(move || {
                sandbox
                    .run(&[
                        "chat",
                        "--conversation",
                        "shared",
                        "-m",
                        &format!("echo {number}"),
                    ])
                    .exits(0)
            });
        }
    });
    assert_eq!(sandbox.json(&["log", "shared"])["conversation"]["turns"], 6);
}

#[test]
fn a_signal_cancels_the_turn_and_the_conversation_goes_on() {
    let mock = Mock::new(&[SILENCE, &says("Back.")]);
    let sandbox = Sandbox::with(&mock.project(""));
    let mut chat = sandbox.start(&["chat", "--conversation", "c", "-m", "Hi", "--json"]);
    eventually(|| mock.requests().pop());
    assert_eq!(chat.stop(Signal::INT), Some(130));
    has(&chat.line(), &["\"cancelled\""]);
    assert_eq!(
        sandbox
            .run(&["chat", "--conversation", "c", "-m", "Hi"])
            .exits(0)
            .out,
        "Back.\n"
    );
}

#[test]
fn text_from_models_and_tools_cannot_steer_a_terminal() {
    let steering = "a\u{1b}]0;title\u{7}\u{9b}2J\u{202e}\rb";
    let mock = Mock::new(&[&calls("t", &json!({"text": steering})), &says(steering)]);
    let tool = "tools = [\"t\"]\n[tools.t]\ncommand = [\"printf\", \"\\u001b[2J\"]\nparameters = { text = \"string\" }";
    let sandbox = Sandbox::with(&(mock.project("") + tool));
    let commands: [&[&str]; 5] = [
        &["chat", "--conversation", "c", "-m", steering],
        &["log"],
        &["log", "c"],
        &["export", "c"],
        &["tools", "call", "t", "{\"text\":\"\"}"],
    ];
    for arguments in commands {
        let ran = sandbox.run(arguments).exits(0);
        assert!(
            !(ran.out + &ran.err).contains(['\u{1b}', '\u{7}', '\u{9b}', '\u{202e}', '\r']),
            "{arguments:?}"
        );
    }
    assert_eq!(sandbox.json(&["chat", "-m", "Hi"])["answer"], steering);
}

#[test]
fn the_settings_of_a_model_reach_its_requests_and_its_fallback_takes_over() {
    let down = Mock::new(&[&response(500, &json!({}))]);
    let spare = Mock::new(&[&says("Spare.")]);
    let settings = "temperature = 0\nmax_output_tokens = 77\nreasoning = \"low\"\nretries = 0\nwindow = 1\n\
        fields = { seed = 4 }\nheaders = { x-team = \"blue\" }\nheaders_env = { x-key = \"SIDE\" }\nfallbacks = [\"spare\"]";
    let project = format!(
        "{}[models.spare]\nname = \"openai:s\"\nbase_url = \"{}\"",
        down.project(settings),
        spare.url
    );
    let sandbox = Sandbox::with(&project).variable("SIDE", "door");
    // Within one process, the second turn would go around the model that has just failed.
    for message in ["one", "two"] {
        assert_eq!(
            sandbox
                .run(&["chat", "--conversation", "c", "-m", message])
                .exits(0)
                .out,
            "Spare.\n"
        );
    }
    let [_, (head, body)] = &down.requests()[..] else {
        panic!("each turn should ask once")
    };
    has(head, &["x-team: blue", "x-key: door"]);
    assert_eq!(
        json!([body["temperature"], body["seed"], body["reasoning_effort"]]),
        json!([0.0, 4, "low"])
    );
    assert_eq!(body["messages"].as_array().unwrap().len(), 1);
    has(&body.to_string(), &["tokens\":77"]);
}

#[test]
fn budgets_limits_and_deny_lists_hold() {
    let mock = Mock::new(&[&calls("restart", &json!({}))]);
    let tools =
        "\n[tools.restart]\ncommand = [\"touch\", \"ran\"]\n[tools.look]\ncommand = [\"true\"]";
    let stop = |agent: &str| {
        let sandbox = Sandbox::with(&format!(
            "{}tools = [\"*\"]\ndeny = [\"restart\"]\n{agent}{tools}",
            mock.project("")
        ));
        let result = sandbox.run(&["chat", "-m", "Hi", "--json"]).exits(1).json();
        assert!(!sandbox.path("ran").exists());
        json!([result["stop_reason"], result["usage"]["input_tokens"]])
    };
    assert_eq!(stop("max_rounds = 3"), json!(["max_rounds", 21]));
    assert_eq!(
        stop("budget = { tokens_per_turn = 15 }"),
        json!(["budget", 14])
    );
    assert_eq!(mock.requests()[0].1["tools"].as_array().unwrap().len(), 1);
}
