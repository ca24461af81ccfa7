//! `ask`.

use serde_json::json;

use crate::mock::*;
use crate::support::*;

fn ask(mock: &Mock, options: &[&str]) -> Ran {
    Sandbox::empty().run(
        &[
            &["ask", "--model", "openai:m", "--base-url", &mock.url, "Hi"],
            options,
        ]
        .concat(),
    )
}

#[test]
fn a_step_is_printed_as_json_streamed_or_plain() {
    let mock = Mock::new(&[&calls("add", &json!({"a": 1}))]);
    let expected = json!({"text": "", "tool_calls": [{"id": "c1", "name": "add", "arguments": {"a": 1}}],
        "finish": "tool_calls", "usage": {"input_tokens": 7, "output_tokens": 3, "cached_input_tokens": 0},
        "model": "openai:m"});
    assert_eq!(ask(&mock, &["--json"]).exits(0).json(), expected);
    assert_eq!(mock.requests()[0].1["stream"], true);

    let whole = json!({"choices": [{"message": {"role": "assistant", "content": "Hello."}, "finish_reason": "stop"}]});
    let mock = Mock::new(&[&response(200, &whole)]);
    assert_eq!(ask(&mock, &["--no-stream"]).exits(0).out, "Hello.\n");
    assert_ne!(mock.requests()[0].1["stream"], true);
}

#[test]
fn an_error_says_whether_trying_again_may_help() {
    let mock = Mock::new(&[&response(503, &json!({"error": {"message": "busy"}}))]);
    let error = &ask(&mock, &["--json", "--retries", "0"]).exits(1).json()["error"];
    assert_eq!(&error["retryable"], &json!(true));
    assert!(text(&error["message"]).contains("busy"));
    assert_eq!(mock.requests().len(), 1);
    Sandbox::empty()
        .run(&["ask", "--model", "anthropic:m", "Hi"])
        .exits(2)
        .tells(&["ANTHROPIC_API_KEY"]);
}

#[test]
fn a_cut_reply_is_not_passed_off_as_whole() {
    let mock = Mock::new(&[&stream(&json!({"content": "The first of"}), Some("length"))]);
    ask(&mock, &[]).exits(1).tells(&["cut off"]);
    assert_eq!(ask(&mock, &["--json"]).exits(0).json()["finish"], "length");
}

#[test]
fn piped_output_never_holds_a_discarded_reply() {
    let responses =
        [&stream(&json!({"content": "Wrong"}), None), &says("Right.")].map(String::clone);
    let mock = || Mock::new(&[&responses[0], &responses[1]]);
    assert_eq!(
        ask(&mock(), &[]).exits(0).tells(&["discarded"]).out,
        "Right.\n"
    );
    let chat = Sandbox::with(&mock().project("")).run(&["chat", "-m", "Hi"]);
    assert_eq!(chat.exits(0).tells(&["discarded"]).out, "Right.\n");
}

#[test]
fn settings_and_images_reach_the_request() {
    let mock = Mock::new(&[&says("A cat.")]);
    let sandbox = Sandbox::empty();
    sandbox.write("cat.PNG", "meow");
    let options = [
        "--image",
        "cat.PNG",
        "--temperature",
        "0.5",
        "--instructions",
        "Be brief.",
        "-",
    ];
    sandbox
        .pipe(
            &[
                &["ask", "--model", "openai:m", "--base-url", &mock.url],
                &options[..],
            ]
            .concat(),
            "What?",
        )
        .exits(0);
    let body = &mock.requests()[0].1;
    assert_eq!(body["temperature"], 0.5);
    has(
        &body["messages"].to_string(),
        &["Be brief.", "data:image/png;base64,bWVvdw==", "What?"],
    );
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    let sandbox = Sandbox::with(OPS);
    let commands: [&[&str]; 4] = [
        &["ask", "--model", "scripted:replies.json", "Hi"],
        &["chat", "-m", "Hi"],
        &["log"],
        &["completions", "bash"],
    ];
    for arguments in commands {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = sandbox
            .command(arguments)
            .stdout(writer.try_clone().unwrap())
            .stderr(writer)
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(0), "{arguments:?}");
    }
}
