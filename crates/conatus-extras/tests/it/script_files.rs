//! Prepared replies in a file.

use conatus_core::model::{Chat, Message, ToolSpec};
use conatus_extras::ScriptFile;
use serde_json::{Value, json};

const OPS: &str = r#"{"scripts": [
  {"replies": [{"say": "You said: {{message}}"}]},
  {"instructions": "database", "replies": [{"say": "The database is fine."}]},
  {"when": "\"alerts\"", "replies": [
    {"calls": [
      {"call": "status", "arguments": {"service": "{{message.alerts.0.service}}", "p95": "{{ message.alerts.0.p95 }}"}},
      {"call": "owners"}
    ]},
    {"if": {"results.status.load": 1}, "say": "Wake {{results.owners}}.", "else": {"say": "Load {{results.status.load}}."}}
  ]},
  {"when": "restart (?<service>\\w+)", "replies": [
    {"say": "Restarting.", "call": "restart", "arguments": {"service": "{{match.service}}"}},
    {"if": {"result": {"contains": "DENIED"}}, "say": "Not allowed.",
     "else": {"if": {"failed": true}, "say": "It failed: {{result}}", "else": {"say": "It is {{result.state}}."}}}
  ]}
]}"#;

fn ops(text: &str) -> Chat {
    let mut chat = Chat::new(ScriptFile::parse("ops.json", text).unwrap());
    chat.tools = ["status", "owners", "restart"]
        .map(|name| ToolSpec::new(name, "", json!({})))
        .into();
    chat
}

/// Runs a turn in which the calls get `results`, and gives their arguments and the answer.
async fn turn(chat: &mut Chat, message: &str, results: &[Result<&str, &str>]) -> (Value, String) {
    let reply = chat.send(message).await.unwrap().message;
    chat.messages.extend(
        reply
            .tool_calls()
            .zip(results)
            .map(|(call, result)| match result {
                Ok(result) => Message::tool_result(call, *result),
                Err(error) => Message::tool_error(call, *error),
            }),
    );
    let answer = chat
        .prompt()
        .await
        .map_or_else(|error| error.to_string(), |reply| reply.message.text());
    chat.messages.push(Message::assistant(&answer));
    (
        reply
            .tool_calls()
            .map(|call| call.arguments.clone())
            .collect(),
        answer,
    )
}

#[tokio::test]
async fn a_file_builds_its_replies_from_the_message_and_the_results() {
    let mut chat = ops(&format!("\u{feff}{}", OPS.replace('\n', "\r\n")));
    let alert = r#"Event {alerts/x}: {"alerts": [{"service": "cart", "p95": 1850}]} (end)"#;
    let (arguments, answer) = turn(
        &mut chat,
        alert,
        &[Ok(r#"{"load": 1.0}"#), Ok(r#"["web", "data"]"#)],
    )
    .await;
    assert_eq!(arguments, json!([{"service": "cart", "p95": 1850}, {}]));
    assert_eq!(&*answer, "Wake web, data.");
    assert_eq!(
        turn(&mut chat, alert, &[Ok(r#"{"load": 0.2}"#), Ok("[]")])
            .await
            .1,
        "Load 0.2."
    );

    for (result, expected) in [
        (Ok(r#"{"state": "up"}"#), "It is up."),
        (Err("Tool denied: no"), "Not allowed."),
        (Err("{{message}}"), "It failed: {{message}}"),
        (
            Ok("done"),
            "scripted:ops.json: reply 2 of the script `restart (?<service>\\w+)`: there is nothing at `{{result.state}}` in this turn",
        ),
    ] {
        assert_eq!(
            turn(&mut chat, "Please RESTART cart", &[result]).await,
            (json!([{"service": "cart"}]), expected.into())
        );
    }
    let (_, misspelt) = turn(
        &mut chat,
        "restart cart",
        &[Ok(r#"{"status": "up", "since": 3}"#)],
    )
    .await;
    assert!(
        misspelt.ends_with("in this turn: `result` has status, since"),
        "{misspelt}"
    );
}

#[tokio::test]
async fn each_agent_can_have_its_own_default() {
    let mut chat = ops(OPS);
    assert_eq!(
        chat.send("Hi").await.unwrap().message.text(),
        "You said: Hi"
    );
    assert!(
        chat.prompt()
            .await
            .unwrap_err()
            .to_string()
            .ends_with("the default script has no reply 2")
    );
    chat.messages
        .insert(0, Message::system("You look after the database."));
    assert_eq!(
        chat.send("Hi").await.unwrap().message.text(),
        "The database is fine."
    );
}

#[test]
fn a_mistake_in_a_file_gives_its_line_and_cause() {
    for (script, cause) in [
        (
            r#"{"replies": [{"says": "Hi"}]}"#,
            "unknown field `says`, expected one of `say`",
        ),
        (
            r#"{"replies": ["Hi"]}"#,
            "expected a reply: an object with `say`",
        ),
        (r#"{"replies": [{}]}"#, "a reply needs"),
        (
            r#"{"replies": [{"say": "Hi", "arguments": {}}]}"#,
            "`arguments` needs a `call`",
        ),
        (
            r#"{"replies": [{"say": "{{mesage}}"}]}"#,
            "unknown placeholder `mesage`",
        ),
        (r#"{"replies": [{"say": "{{message"}]}"#, "no closing"),
        (
            r#"{"replies": [{"say": "Hi", "if": {"failed": true}}]}"#,
            "`if` and `else` go together",
        ),
        (r#"{"when": "(", "replies": []}"#, "unclosed group"),
        (r#"{"replies": [],}"#, "trailing comma"),
    ] {
        let error = ScriptFile::parse("r.json", &format!("{{\"scripts\": [\n{script}\n]}}"))
            .unwrap_err()
            .message;
        assert!(error.starts_with("r.json: "), "{error}");
        assert!(error.contains(cause), "{error}");
        assert!(error.contains("line 2"), "{error}");
    }
}

#[tokio::test]
async fn above_compares_numbers_also_in_text() {
    let file = OPS.replace(r#"load": 1}"#, r#"load": {"above": 5}}"#);
    let alert = r#"{"alerts": [{"service": "cart", "p95": 1}]}"#;
    let loads = ["5.5", "\"38\"", "5", "\"NaN\"", "\"high\""];
    let mut wakes = Vec::new();
    for load in loads {
        let status = format!(r#"{{"load": {load}}}"#);
        let (_, answer) = turn(&mut ops(&file), alert, &[Ok(&status), Ok("[]")]).await;
        wakes.push(answer.starts_with("Wake"));
    }
    assert_eq!(wakes, [true, true, false, false, false]);

    let mistaken = file.replace(r#""above": 5"#, r#""above": "five""#);
    let error = ScriptFile::parse("ops.json", &mistaken).unwrap_err();
    assert!(error.to_string().contains("`above` takes a number"));
}
