//! Reading Agent Kit's conversations.

use std::fs;

use conatus_core::model::{Message, Role, Scripted};
use conatus_core::{Assistant, Export};
use serde_json::{Value, json};

use super::support::*;

fn kit(id: &str, answer: &str) -> Value {
    let call = json!({"$type": "functionCall", "CallId": "c1", "Name": "add", "Arguments": {"a": 17, "b": 25}});
    let result = json!({"$type": "functionResult", "CallId": "c1", "Name": "add", "Result": "42", "IsError": false});
    let text =
        |role: u8, text: &str| json!({"Role": role, "Contents": [{"$type": "text", "Text": text}]});
    let call = json!({"Role": 2, "Contents": [call]});
    let result = json!({"Role": 3, "Contents": [result]});
    json!({"Id": id, "Messages": [text(0, "Be exact."), text(1, "17 + 25?"), call, result, text(2, answer)]})
}

fn answers(exports: &[Export]) -> Vec<String> {
    exports
        .iter()
        .map(|export| format!("{}: {}", export.id, export.messages().unwrap()[4].text()))
        .collect()
}

#[tokio::test]
async fn an_imported_conversation_goes_on() {
    let model = Scripted::new()
        .says("")
        .says("x")
        .says("y")
        .then(|seen| format!("Still {}.", Scripted::last_result(seen)));
    let export = Export::parse(&kit("sum", "42.").to_string()).unwrap();
    let chat = Assistant::new(model).import(export).await.unwrap();
    let roles: Vec<_> = chat
        .messages()
        .await
        .unwrap()
        .iter()
        .map(Message::role)
        .collect();
    assert_eq!(
        roles,
        [
            Role::System,
            Role::User,
            Role::Assistant,
            Role::Tool,
            Role::Assistant
        ]
    );
    assert_eq!(
        chat.send("Sure?").await.unwrap().text().unwrap(),
        "Still 42."
    );
    assert_eq!(results(&chat).await, ["42"]);
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = serde_json::to_string_pretty(&kit("sum", "42.")).unwrap();
    let named = clean
        .replace("\"Role\": 1", "\"role\": \"User\"")
        .replace("\"Messages\"", "\"messages\"");
    let messages = |json: &str| Export::parse(json).unwrap().messages().unwrap();
    for variant in [
        format!("\u{feff}{}\r\n\r\n", clean.replace('\n', "\r\n")),
        named,
    ] {
        assert_eq!(messages(&variant), messages(&clean));
    }
}

#[test]
fn a_faulty_export_is_refused_with_its_cause() {
    let edited = |edit: fn(&mut Vec<Value>)| {
        let mut export = kit("sum", "42.");
        edit(export["Messages"].as_array_mut().unwrap());
        export.to_string()
    };
    let cases = [
        (
            edited(|messages| drop(messages.remove(3))),
            "the call `c1` to `add` in message 3 has no result",
        ),
        (
            edited(|messages| drop(messages.remove(2))),
            "message 3 has a result for `c1`",
        ),
        (
            edited(|messages| messages[1]["Role"] = 7.into()),
            "message 2: its role is 7",
        ),
        (
            edited(|messages| messages[1]["Contents"][0]["$type"] = "sound".into()),
            "message 2: unknown variant `sound`",
        ),
        (r#"{"Id": "sum", "Mesages": []}"#.into(), "Mesages"),
        (r#"{"version": 3, "id": "sum"}"#.into(), "newer version"),
        (r#"{"name": "a package"}"#.into(), "neither an export"),
        (r#"{"Id": "sum", "Messa"#.into(), "line 1"),
    ];
    for (json, cause) in cases {
        let error = Export::parse(&json).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn in_a_folder_the_latest_export_wins_and_then_the_last_save() {
    let project = tempfile::tempdir().unwrap();
    let folder = project.path().join(".agentkit");
    fs::create_dir_all(folder.join("a")).unwrap();
    fs::create_dir_all(folder.join("_tools")).unwrap();
    assert!(
        Export::read(&folder)
            .unwrap_err()
            .to_string()
            .contains("conversation.json")
    );

    fs::write(
        folder.join("a/conversation.json"),
        kit("a", "latest").to_string(),
    )
    .unwrap();
    let save = |id, answer| {
        format!(
            "{}\r\n",
            json!({"Id": id, "State": kit(id, answer).to_string()})
        )
    };
    let saves = format!(
        "\u{feff}{}{}\r\n{}{}",
        save("a", "older"),
        save("b", "older"),
        save("b", "last"),
        &save("b", "torn")[..40]
    );
    let file = folder.join("conversations.jsonl");
    fs::write(&file, &saves).unwrap();
    for path in [project.path(), &folder] {
        assert_eq!(
            answers(&Export::read(path).unwrap()),
            ["a: latest", "b: last"]
        );
    }
    assert_eq!(
        answers(&Export::read(folder.join("a")).unwrap()),
        ["a: latest"]
    );
    assert_eq!(
        answers(&Export::read(&file).unwrap()),
        ["a: older", "b: last"]
    );

    fs::write(&file, format!("{saves}\n{}", save("b", "after"))).unwrap();
    assert!(
        Export::read(&folder)
            .unwrap_err()
            .to_string()
            .contains("line 5")
    );
}
