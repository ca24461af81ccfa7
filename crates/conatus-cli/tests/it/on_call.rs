//! `examples/on-call`, as its README tells it.

mod demo;
mod live;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::*;

/// The example, as `conatus init` writes it.
fn example() -> Sandbox {
    let sandbox = Sandbox::empty();
    sandbox.run(&["init", "--template", "on-call"]).exits(0);
    sandbox
}

#[track_caller]
fn edit(sandbox: &Sandbox, file: &str, old: &str, new: &str) {
    let text = sandbox.read(file);
    has(&text, &[old]);
    sandbox.write(file, &text.replace(old, new));
}

/// The events of one kind in a conversation.
fn events(sandbox: &Sandbox, conversation: &str, kind: &str) -> Vec<Value> {
    let record = sandbox.run(&["export", conversation]).exits(0).json();
    let events = record["events"].as_array().unwrap().iter();
    events.filter(|it| it["kind"] == kind).cloned().collect()
}

/// The text of each file that is not hidden, by its path below `folder`.
fn files(folder: &Path) -> BTreeMap<String, String> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if name.starts_with('.') {
            continue;
        }
        if entry.path().is_dir() {
            let inner = files(&entry.path()).into_iter();
            found.extend(inner.map(|(path, text)| (format!("{name}/{path}"), text)));
        } else {
            found.insert(name, fs::read_to_string(entry.path()).unwrap());
        }
    }
    found
}

#[test]
fn init_writes_the_whole_example_and_overwrites_nothing() {
    let sandbox = example();
    let source = files(repository("examples/on-call").as_ref());
    assert_eq!(files(&sandbox.path("")), source);

    let taken = Sandbox::empty();
    taken.write("README.md", "Ours.");
    let ran = taken.run(&["init", "--template", "on-call"]);
    ran.exits(2).tells(&["README.md exists already"]);
    assert_eq!(files(&taken.path("")).len(), 1);
}

#[test]
fn the_evaluations_pass_and_catch_a_loosened_gate() {
    let sandbox = example();
    assert_eq!(sandbox.json(&["eval"])["passed"], 9);

    edit(&sandbox, "conatus.toml", r#"!= "staging""#, r#"== "prod""#);
    let ran = sandbox.run(&["eval"]).exits(1);
    let failures = ["FAILED orders-in-an-alert", "FAILED production-leak"];
    has(&ran.out, &failures);
    has(&ran.out, &["7 passed, 2 failed"]);
}

#[test]
fn the_readmes_additions_and_the_page_about_demos_are_valid() {
    fn merge(project: &mut Value, addition: Value) {
        let Value::Object(table) = addition else {
            return *project = addition;
        };
        for (key, value) in table {
            merge(&mut project[key], value);
        }
    }
    fn entries(table: &Value) -> Vec<String> {
        let entry = |(key, value): (&String, &Value)| format!("{key} = {}", inline(value));
        table.as_object().unwrap().iter().map(entry).collect()
    }
    fn inline(value: &Value) -> String {
        match value {
            Value::Object(_) => format!("{{{}}}", entries(value).join(", ")),
            Value::Array(items) => {
                let items: Vec<_> = items.iter().map(inline).collect();
                format!("[{}]", items.join(", "))
            }
            plain => plain.to_string(),
        }
    }
    fn blocks(page: &str) -> Vec<&str> {
        let starts = page.split("```toml\n").skip(1);
        starts.filter_map(|it| it.split("```").next()).collect()
    }
    let sandbox = example();
    assert_eq!(sandbox.json(&["check"])["warnings"], json!([]));
    let mut project: Value = toml::from_str(&sandbox.read("conatus.toml")).unwrap();
    project["tools"]["restart"]
        .as_object_mut()
        .unwrap()
        .remove("http");
    let readme = sandbox.read("README.md");
    for addition in blocks(&readme) {
        merge(&mut project, toml::from_str(addition).unwrap());
    }
    sandbox.write("conatus.toml", &entries(&project).join("\n"));
    assert_eq!(sandbox.json(&["check"])["warnings"], json!([]));
    has(&sandbox.read("conatus.toml"), &["kubectl", "SLACK_BOT"]);

    let page = fs::read_to_string(repository("docs/demos.md")).unwrap();
    let sandbox = Sandbox::with(blocks(&page)[0]);
    sandbox.write("story.toml", blocks(&page)[1]);
    let called = sandbox.run(&["tools", "call", "stock", r#"{"item": "pencils"}"#]);
    assert_eq!(called.exits(0).json(), json!({"prepared": true, "left": 3}));
}
