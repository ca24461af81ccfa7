//! `log`, `export`, `import`, `replay` and `backup`.

use serde_json::json;

use crate::support::*;

/// A project with the conversation `c`, in which a specialist's call was approved.
fn recorded() -> Sandbox {
    let sandbox = Sandbox::with(OPS);
    sandbox
        .run(&["chat", "--conversation", "c", "-m", "delegate restart db"])
        .exits(0);
    sandbox
        .run(&["approvals", "approve", text(&sandbox.pending()["id"])])
        .exits(0);
    sandbox
}

#[test]
fn the_log_tells_a_conversation_from_its_trigger_to_its_tokens() {
    let sandbox = recorded();
    let story = [
        "turn 1 of ops starts: delegate restart db",
        "asks scripted:",
        "call ask_dba",
        "│ turn 1 of dba starts",
        "│ restart {\"service\":\"db\"} waits",
        "approved by oncall",
        "│ restart returns: restarted",
        "ask_dba returns",
        "turn 1 ends with final_answer",
        "c with ops: idle, 1 turn",
        "tokens in",
    ];
    has(&sandbox.run(&["log", "c"]).exits(0).out, &story);
    assert_eq!(sandbox.run(&["log"]).out.lines().count(), 2);
    sandbox
        .run(&["log", "d"])
        .exits(1)
        .tells(&["no conversation d"]);
}

#[test]
fn following_shows_what_happens_next() {
    let sandbox = recorded();
    let mut follower = sandbox.start(&["log", "--follow"]);
    follower.line();
    sandbox
        .run(&["chat", "--conversation", "c", "-m", "later"])
        .exits(0);
    while !follower.line().contains("Heard: later") {}
}

#[test]
fn an_export_is_imported_whole_and_once_with_or_without_a_host() {
    let source = recorded();
    source.run(&["export", "c", "-o", "c.json"]).exits(0);
    let file = source.path("c.json").display().to_string();
    for has_host in [false, true] {
        let sandbox = Sandbox::with(OPS);
        let _host = has_host.then(|| sandbox.host(&[]));
        assert_eq!(sandbox.run(&["import", &file]).exits(0).out, "c\n");
        assert_eq!(
            sandbox.run(&["export", "c"]).json(),
            source.run(&["export", "c"]).json()
        );
        sandbox
            .run(&["import", &file])
            .exits(1)
            .tells(&["exists already"]);
        assert_eq!(
            sandbox.json(&["chat", "--conversation", "c", "-m", "more"])["answer"],
            "Heard: more"
        );
    }
}

#[test]
fn an_agent_kit_folder_goes_to_the_main_agent_whole_or_not_at_all() {
    let sandbox = Sandbox::with(OPS);
    let said =
        |role: u8, text: &str| json!({"Role": role, "Contents": [{"$type": "text", "Text": text}]});
    let kit = |id: &str, role| {
        json!({"Id": id, "Messages": [said(1, "Hi"), said(role, "Hello")]}).to_string()
    };
    sandbox.write("kit/a/conversation.json", &kit("a", 2));
    sandbox.write("kit/b/conversation.json", &kit("b", 7));
    sandbox
        .run(&["import", "kit"])
        .exits(1)
        .tells(&["conversation.json"]);
    assert_eq!(sandbox.json(&["log"])["items"], json!([]));
    sandbox.write("kit/b/conversation.json", &kit("b", 2));
    assert_eq!(sandbox.json(&["import", "kit"])["ids"], json!(["a", "b"]));
    assert_eq!(sandbox.json(&["log", "b"])["conversation"]["agent"], "ops");
}

#[test]
fn a_replay_needs_no_key_runs_nothing_and_shows_the_first_divergence() {
    let sandbox = recorded();
    sandbox.write("c.json", &sandbox.run(&["export", "c"]).out);
    sandbox.write(
        "conatus.toml",
        &OPS.replace("scripted:replies.json", "openai:needs-a-key"),
    );
    for conversation in ["c", "c.json"] {
        has(
            &sandbox.run(&["replay", conversation]).exits(0).out,
            &["No divergence"],
        );
    }
    sandbox.write(
        "conatus.toml",
        &OPS.replace("You know the database.", "You guess."),
    );
    has(
        &sandbox.run(&["replay", "c"]).exits(1).out,
        &["first divergence", "recorded:", "today:", "instructions"],
    );
    assert_eq!(sandbox.read("restarts").lines().count(), 1);
}

#[test]
fn a_backup_of_a_running_host_is_a_data_folder() {
    let sandbox = recorded();
    let _host = sandbox.host(&[]);
    sandbox.run(&["backup", "copy"]).exits(0);
    assert_eq!(
        sandbox.json(&["log", "c", "--data", "copy"]),
        sandbox.json(&["log", "c"])
    );
    sandbox.run(&["backup", "copy"]).exits(1);
}

#[test]
fn damaged_data_is_refused_and_left_alone() {
    let sandbox = Sandbox::with(OPS);
    let rubbish = "rubbish ".repeat(1000);
    sandbox.write(".conatus/conatus.db", &rubbish);
    for arguments in [
        &["log"][..],
        &["chat", "-m", "Hi"],
        &["run", "--listen", "127.0.0.1:0"],
    ] {
        sandbox.run(arguments).exits(1).tells(&["conatus.db"]);
    }
    assert_eq!(sandbox.read(".conatus/conatus.db"), rubbish);
}

#[test]
fn the_log_tells_what_was_added_to_the_view_and_what_was_left_out() {
    let says = |text| json!({"role": "user", "parts": [{"type": "text", "text": text}]});
    let mut events = [
        json!({"kind": "message_added", "message": says("Long ago")}),
        json!({"kind": "turn_started", "agent": "ops", "message": says("Hi")}),
        json!({"kind": "view_extended", "source": "notes", "text": "{\"password\": \"hunter2\"}"}),
        json!({"kind": "view_trimmed", "model": "test:small", "kept": 1, "left_out": 1}),
    ];
    for (event, sequence) in events.iter_mut().zip(1..) {
        event["version"] = 2.into();
        event["conversation"] = "viewed".into();
        event["sequence"] = sequence.into();
        event["turn"] = u32::from(sequence > 1).into();
        event["round"] = 0.into();
        event["at"] = "2030-01-01T12:00:00Z".into();
    }
    let export = json!({"version": 2, "id": "viewed", "agent": "ops", "events": events});
    let sandbox = Sandbox::with(OPS);
    sandbox.write("viewed.json", &export.to_string());
    sandbox.run(&["import", "viewed.json"]).exits(0);

    let log = sandbox.run(&["log", "viewed"]).exits(0).out;
    has(
        &log,
        &[
            "notes adds to the message",
            "test:small is not sent the oldest message",
        ],
    );
    assert!(!log.contains("hunter2"), "{log}");
}
