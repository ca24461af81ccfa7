//! `tools`, over programs, scripts and MCP servers.

use serde_json::{Value, json};

use crate::support::*;

pub(crate) fn write_rules(sandbox: &Sandbox, body: &str) {
    let export =
        json!({"name": "fee", "description": "The fee.", "prototype": "Fee", "method": "Execute"});
    let manifest = json!({"schemaVersion": 1, "projectFile": "Project.pts", "exports": [export]});
    sandbox.write("rules/agentkit.json", &manifest.to_string());
    sandbox.write(
        "rules/Project.pts",
        &format!("prototype Fee {{\n function Execute(int n): int {{\n {body}\n }}\n}}"),
    );
}

#[test]
fn tools_are_listed_with_their_schemas_and_effects() {
    let sandbox = Sandbox::with(OPS);
    has(
        &sandbox.run(&["tools", "list"]).out,
        &[
            "echo(text: string, times?: integer)",
            "pure",
            "restart",
            "external, asks",
        ],
    );
    let echo = &sandbox.json(&["tools", "list", "--project", "conatus.toml"])["items"][0];
    assert_eq!(
        json!([echo["name"], echo["effect"], echo["schema"]["required"]]),
        json!(["echo", "pure", ["text"]])
    );
}

#[test]
fn a_call_takes_the_whole_pipeline() {
    let sandbox = Sandbox::with(OPS);
    let call = |name, arguments| sandbox.run(&["tools", "call", name, arguments]);
    assert_eq!(
        call("echo", r#"{"text": "a", "times": "17"}"#)
            .exits(0)
            .json(),
        json!({"text": "a", "times": 17})
    );
    assert_eq!(
        call("echo", r#"{"txet": "a"}"#).exits(1).json()["error"]["code"],
        "validation_failed"
    );
    call("echo", "{text}").exits(2).tells(&["not JSON"]);
    call("restart", r#"{"service": "web"}"#)
        .exits(1)
        .tells(&["--approve"]);
    assert_eq!(sandbox.read("restarts"), "");
    assert_eq!(
        sandbox.json(&[
            "tools",
            "call",
            "restart",
            r#"{"service": "web"}"#,
            "--approve"
        ]),
        "restarted"
    );
}

#[test]
fn each_line_of_input_gets_one_answer_and_policies_hold_across_them() {
    let sandbox = Sandbox::with(&format!(
        "{OPS}policies.rate_limit = {{ calls = 1, per = \"1h\" }}"
    ));
    let line = json!({"tool": "echo", "arguments": {"text": "a"}});
    let out = sandbox
        .pipe(
            &["tools", "call", "-"],
            &format!("{line}\r\n\nnonsense\n{line}"),
        )
        .exits(0)
        .out;
    let answers: Vec<Value> = out
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let gist: Vec<_> = answers
        .iter()
        .map(|answer| answer.get("result").unwrap_or(&answer["error"]["code"]))
        .collect();
    assert_eq!(
        json!(gist),
        json!([{"text": "a"}, "validation_failed", "rate_limited"])
    );
}

#[test]
fn a_program_runs_in_the_projects_folder_within_its_time_and_schemas() {
    let sandbox = Sandbox::empty();
    sandbox.write(
        "p/in.json",
        "\u{feff}{\"type\": \"object\", \"properties\": {\"n\": {\"type\": \"integer\", \"minimum\": 1}}}\r\n",
    );
    sandbox.write("p/out.json", r#"{"type": "integer"}"#);
    sandbox.write(
        "p/conatus.toml",
        "[tools.read]\ncommand = [\"cat\", \"out.json\"]\nschema = \"in.json\"\noutput_schema = \"out.json\"\n\
         [tools.slow]\ncommand = [\"sleep\", \"600\"]\ntimeout = \"50MS\"",
    );
    let code = |name, arguments| {
        sandbox
            .run(&["tools", "call", "--project", "p", name, arguments])
            .exits(1)
            .json()["error"]["code"]
            .take()
    };
    assert_eq!(code("read", r#"{"n": 0}"#), "validation_failed");
    assert_eq!(code("read", r#"{"n": 1}"#), "output_invalid");
    assert_eq!(code("slow", "{}"), "timeout");
}

#[test]
fn scripts_are_tools_with_or_without_a_project_and_their_mistakes_are_shown() {
    let sandbox = Sandbox::with(&format!(
        "{OPS}[scripts.rules]\nmanifest = \"rules/agentkit.json\""
    ));
    write_rules(&sandbox, "return n * 2;");
    for project in [".", "rules/agentkit.json", "rules"] {
        assert_eq!(
            sandbox.json(&["tools", "call", "--project", project, "fee", r#"{"n": 21}"#]),
            42
        );
    }
    write_rules(&sandbox, "return m * 2;");
    sandbox
        .run(&["check"])
        .exits(2)
        .tells(&["Project.pts:3:", "return m * 2;", "^"]);
    sandbox
        .run(&["tools", "list", "--project", "rules/agentkit.json"])
        .exits(2)
        .tells(&["Project.pts:3:"]);
}

#[test]
fn only_the_allowed_tools_of_an_mcp_server_exist_and_one_that_is_down_stops_nothing() {
    let inner = Sandbox::with(OPS);
    let binary = env!("CARGO_BIN_EXE_conatus");
    let command = json!([binary, "mcp", inner.path(""), "--tool", "*"]);
    let sandbox = Sandbox::with(&format!(
        "[mcp.inner]\ncommand = {command}\nallow = [\"echo\"]\n[mcp.down]\ncommand = [\"false\"]\nallow = [\"*\"]"
    ));
    let listed = sandbox.json(&["tools", "list"]);
    assert_eq!(&listed["items"][0]["name"], &json!("mcp::inner::echo"));
    assert_eq!(listed["items"].get(1), None);
    assert_eq!(
        sandbox.json(&["tools", "call", "mcp::inner::echo", r#"{"text": "a"}"#]),
        json!({"text": "a"})
    );
}
