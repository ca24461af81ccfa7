//! `init`, and what `check` says of a file.

use crate::support::*;

const MODEL: &str = "[models.default]\nname = \"scripted:replies.json\"\n";

#[test]
fn a_new_project_answers_at_once_and_is_never_overwritten() {
    let sandbox = Sandbox::empty();
    sandbox
        .run(&["chat"])
        .exits(2)
        .tells(&["no conatus.toml", "conatus init"]);
    sandbox.run(&["init", "hello"]).exits(0);
    assert_eq!(
        sandbox.json(&["check", "hello"])["warnings"],
        serde_json::json!([])
    );
    let ran = sandbox
        .run(&["chat", "hello", "-m", "What time is it?"])
        .exits(0);
    assert!(
        ran.tells(&["prepared replies", "--model", "→ clock"])
            .out
            .starts_with("It is ")
    );

    sandbox.write("hello/conatus.toml", "# mine");
    sandbox
        .run(&["init", "hello"])
        .exits(2)
        .tells(&["exists already"]);
    assert_eq!(sandbox.read("hello/conatus.toml"), "# mine");
}

#[test]
fn all_mistakes_are_reported_together_each_with_its_line_and_a_suggestion() {
    let sandbox = Sandbox::with(
        r#"[models.default]
name = "opnai:gpt"
[agents.ops]
instrutions = "Hi."
tools = ["restrat", "restart"]
delegates = ["dab"]
model = "defualt"
[agents.dba]
max_rounds = "8"
[tools.restart]
command = ["./absent.sh"]
timeout = "2 parsecs"
effect = "extrenal"
schema = "absent.json"
[tools.other]
parameters = { a = "strng" }
"#,
    );
    sandbox.run(&["check"]).exits(2).tells(&[
        "conatus.toml:2:",
        "did you mean `openai`?",
        "conatus.toml:4:1: unknown key `instrutions` in [agents.ops]",
        "did you mean `instructions`?",
        "conatus.toml:5:10: unknown tool `restrat`",
        "did you mean `restart`?",
        "conatus.toml:6:",
        "did you mean `dba`?",
        "conatus.toml:7:",
        "did you mean `default`?",
        "conatus.toml:9:",
        "a whole number",
        "conatus.toml:11:",
        "no program `./absent.sh`",
        "conatus.toml:12:",
        "such as 500ms",
        "conatus.toml:13:",
        "did you mean `external`?",
        "conatus.toml:14:",
        "absent.json",
        "conatus.toml:15:",
        "needs a `command`",
        "conatus.toml:16:",
        "did you mean `string`?",
    ]);
    has(
        text(&sandbox.run(&["check", "--json"]).exits(2).json()["error"]["message"]),
        &["conatus.toml:2:"],
    );
}

#[test]
fn each_kind_of_mistake_is_reported_once() {
    let cases = [
        ("[agents.a\n", "conatus.toml:3:"),
        ("[agents.a]\n[agents.a]\n", "conatus.toml:4:"),
        ("[agent.a]\n", "did you mean `agents`?"),
        ("[agents.\"a b\"]\n", "cannot be a name"),
        ("[agents.a]\ntools = \"x\"\n", "write a list"),
        (
            "[agents.a]\ntools = [\"mcp::files::*\"]\n",
            "unknown MCP server `files`",
        ),
        (
            "[agents.a]\ndeny = [\"nothing*\"]\n",
            "unknown tool `nothing*`",
        ),
        ("[agents.a]\ntools = [\"ask_a\"]\n", "delegates = [\"a\"]"),
        ("[agents.a]\non = [\"alerts*\"]\n", "not a topic pattern"),
        ("[agents.a]\nmax_rounds = 0\n", "above 0"),
        ("[agents.a]\nmax_depth = 99\n", "16"),
        (
            "[agents.a]\nbudget = { tokens_per_trun = 5 }\n",
            "did you mean `tokens_per_turn`?",
        ),
        ("[agents.a]\nmodel = \"openai:x\"\n", "[models.NAME]"),
        ("fallbacks = [\"spare\"]\n", "unknown model `spare`"),
        (
            "[models.b]\nname = \"openai:x\"\nbase_url = \"ftp://x\"\n",
            "conatus.toml:5:",
        ),
        (
            "[models.b]\nname = \"scripted:absent.json\"\n",
            "absent.json",
        ),
        ("[tools.t]\ncomand = [\"cat\"]\n", "did you mean `command`?"),
        ("[tools.t]\ncommand = [\"cat -n\"]\n", "no shell"),
        ("[tools.t]\ncommand = [\"./replies.json\"]\n", "chmod +x"),
        (
            "[tools.t]\ncommand = [\"cat\"]\napproval = { expires = \"soon\" }\n",
            "such as 500ms",
        ),
        (
            "[tools.t]\ncommand = [\"cat\"]\napproval = \"yes\"\n",
            "true, false",
        ),
        (
            "[tools.t]\ncommand = [\"cat\"]\npolicies.rate_limit.calls = 0\n",
            "conatus.toml:3:",
        ),
        (
            "[tools.t]\ncommand = [\"cat\"]\nschema = \"conatus.toml\"\n",
            "line 1",
        ),
        ("[mcp.m]\nallow = [\"*\"]\n", "a `command` or a `url`"),
        (
            "[scripts.s]\nmanifest = \"absent.json\"\n",
            "no absent.json",
        ),
        ("[schedules.s]\ncron = \"61 * * * *\"\n", "conatus.toml:4:"),
        (
            "[schedules.s]\ncron = \"@daily\"\ntimezone = \"Mars/Olympus\"\n",
            "conatus.toml:5:",
        ),
        (
            "[schedules.s]\nevery = \"1h\"\ntimezone = \"UTC\"\n",
            "conatus.toml:5:",
        ),
        (
            "[schedules.s]\nevery = \"1h\"\nmissed = \"skp\"\n",
            "did you mean `skip`?",
        ),
        (
            "[webhooks.w]\nkind = \"githb\"\nsecret_env = \"S\"\n",
            "did you mean `github`?",
        ),
        (
            "[webhooks.w]\nkind = \"standard\"\nsecret_env = \"S\"\nkey = \"id\"\n",
            "conatus.toml:6:",
        ),
        ("[webhooks.w]\nkind = \"github\"\n", "a `secret_env`"),
        (
            "[schedules.s]\ncron = \"@daily\"\nimmediately = true\n",
            "use a period",
        ),
        ("[slack]\nbot_token_env = \"S\"\n", "`app_token_env`"),
        (
            "[slack]\nbot_token_env = \"S\"\napp_token_env = \"A\"\napi_url = \"x\"\n",
            "conatus.toml:6:",
        ),
        ("[schedules.s]\nevery = \"0s\"\n", "above 0"),
        ("concurrency = 0\n", "above 0"),
        ("[agents.a]\nturns_per_hour = 0\n", "above 0"),
        (
            "[schedules.s]\nevery = \"1h\"\noverlap = \"yes\"\n",
            "true or false",
        ),
        (
            "[webhooks.w]\nkind = \"alertmanager\"\nbots = false\n",
            "conatus.toml:5:8: the webhook `w` is not GitHub's",
        ),
        (
            "[webhooks.w]\nkind = \"token\"\nmerge = true\n",
            "conatus.toml:5:9: the webhook `w` is not Alertmanager's",
        ),
    ];
    for (tables, told) in cases {
        let ran = Sandbox::with(&format!("{MODEL}{tables}"))
            .run(&["check"])
            .exits(2)
            .tells(&[told]);
        assert_eq!(
            ran.err.matches("error: conatus.toml").count(),
            1,
            "{}",
            ran.err
        );
    }
    Sandbox::with("[agents.a]")
        .run(&["check"])
        .exits(2)
        .tells(&["has no model", "[models.default]"]);
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let listed = |project: &str| Sandbox::with(project).json(&["tools", "list"]);
    assert_eq!(
        listed(&format!(
            "\u{feff}{}",
            OPS.replace('\n', " \r\n\r\n").replace("pure", "Pure")
        )),
        listed(OPS)
    );
}

#[test]
fn a_missing_variable_is_named_and_stops_only_what_needs_it() {
    let sandbox = Sandbox::with(
        "[models.default]\nname = \"openai:m\"\napi_key_env = \"MY_KEY\"\n[agents.a]\n",
    );
    sandbox
        .run(&["check"])
        .exits(0)
        .tells(&["warning: conatus.toml:3:", "MY_KEY"]);
    sandbox.run(&["tools", "list"]).exits(0);
    sandbox
        .run(&["chat", "-m", "Hi"])
        .exits(2)
        .tells(&["MY_KEY"]);
    sandbox
        .run(&["run", "--listen", "127.0.0.1:0"])
        .exits(2)
        .tells(&["MY_KEY"]);
    assert!(!sandbox.path(".conatus").exists());
}

#[test]
fn a_trigger_that_wakes_nobody_is_pointed_out() {
    let sandbox = Sandbox::with(&format!(
        "{MODEL}[agents.a]\non = [\"schedule/dialy\"]\n[schedules.daily]\nevery = \"1d\""
    ));
    sandbox
        .run(&["check"])
        .exits(0)
        .tells(&["wakes no agent", "schedule/daily"]);
}

#[test]
fn tools_whose_names_differ_only_in_case_are_refused() {
    let sandbox = Sandbox::with(&format!("{OPS}\n[tools.Echo]\ncommand = [\"cat\"]\n"));
    sandbox
        .run(&["check"])
        .exits(2)
        .tells(&["another tool is called"]);
}

#[test]
fn an_output_cap_that_fills_the_context_window_gets_a_warning() {
    for (cap, warnings) in [(4095, 0), (4096, 1), (8192, 1)] {
        let sandbox = Sandbox::with(&format!(
            "[models.default]\nname = \"ollama:qwen3:8b\"\ncontext_tokens = 4096\n\
             max_output_tokens = {cap}\n[agents.ops]\n"
        ));
        let found = sandbox.json(&["check"])["warnings"].take();
        assert_eq!(found.as_array().unwrap().len(), warnings, "{found}");
        if warnings > 0 {
            has(
                &found.to_string(),
                &[&format!("{cap} tokens"), "window of 4096"],
            );
        }
    }
}
