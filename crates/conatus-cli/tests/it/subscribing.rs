//! `when`, `key` and `batch`: what they do to events, and what `check` says of them.

use rustix::process::Signal;
use serde_json::json;

use crate::mock::*;
use crate::support::*;

/// A project whose `on` begins on line 4.
fn listening(on: &str) -> Sandbox {
    Sandbox::with(&format!(
        "[models.default]\nname = \"scripted:replies.json\"\n[agents.a]\non = [{on}]\n"
    ))
}

#[test]
fn related_alerts_get_one_turn_across_a_kill() {
    let mock = Mock::answering(|_| says("Handled."));
    let on = r#"[[agents.a.on]]
        topic = "alerts/*"
        when = 'payload.severity != "info"'
        key = 'payload.service'
        batch = { quiet = "5s", max = "5m" }"#;
    let sandbox = Sandbox::with(&(mock.project("") + on));
    let mut host = sandbox.host(&[]);
    host.alert("dull", &json!({"severity": "info", "service": "checkout"}));
    host.alerts(50, &json!({"severity": "page", "service": "checkout"}));
    host.process.stop(Signal::KILL);

    let _host = sandbox.host(&[]);
    let status = sandbox.status_once(|status| status["agents"]["a"]["answered"] == 1);
    assert_eq!(status["agents"]["a"]["merged"], 49);
    assert_eq!(mock.request_count(), 1);
    has(
        &sandbox.run(&["log", "a.checkout"]).exits(0).out,
        &["starts for 50 events", "idle, 1 turn"],
    );
    has(
        &sandbox.run(&["status", "dull"]).exits(0).out,
        &["filtered out", "does not hold"],
    );
}

#[test]
fn conditions_read_json_as_its_sender_means_it() {
    let payload = json!({
        "count": 7, "ratio": 0.5, "whole": 7.0, "below": -1, "huge": u64::MAX, "none": null,
        "name": "Web-1", "labels": {"team-name": "db"}, "alerts": [{"n": 1}, {"n": 2}],
    });
    let cases = [
        ("payload.count > 5", true),
        ("payload.count > 7", false),
        (
            "payload.count > 6.5 && payload.count == 7.0 && payload.whole == 7",
            true,
        ),
        (
            "payload.ratio < 1 && payload.below < 0 && payload.huge > 5",
            true,
        ),
        ("payload.count + 1 == 8 && payload.count % 2 == 1", true),
        ("payload.count in [6, 7] && payload.whole in [7]", true),
        ("payload.none == null && !has(payload.absent)", true),
        (r#"payload.?absent.orValue("") == "x""#, false),
        (
            r#"payload.labels["team-name"] == "db" && topic.startsWith("case/")"#,
            true,
        ),
        (
            r#"payload.name.lowerAscii().matches("(?i)^web-\\d$")"#,
            true,
        ),
        ("payload.alerts.exists(alert, alert.n == 3)", false),
        (
            "type(payload.name) == string && size(payload.alerts.filter(a, a.n > 1)) == 1",
            true,
        ),
    ];
    let on = cases
        .iter()
        .enumerate()
        .map(|(number, (when, _))| format!("{{ topic = 'case/{number}', when = '{when}' }},"));
    let sandbox = listening(&on.collect::<String>());
    let host = sandbox.host(&[]);
    for (number, (when, holds)) in cases.into_iter().enumerate() {
        host.post(
            "/api/percepts",
            &json!({"topic": format!("case/{number}"), "id": when, "payload": payload}),
        );
        let entry = sandbox.reaches(when, if holds { "answered" } else { "filtered" });
        assert_eq!(entry.get("note"), None, "{when}");
    }
}

#[test]
fn a_key_is_text_or_a_number_and_a_failure_delivers_the_event_with_a_note() {
    let sandbox =
        listening("{ topic = 'alerts/*', when = 'payload.count > 5', key = 'payload.order' }");
    let host = sandbox.host(&[]);
    for (id, order) in [
        ("text", json!("42")),
        ("whole", json!(42)),
        ("decimal", json!(42.0)),
    ] {
        host.alert(id, &json!({"count": 6, "order": order}));
        assert_eq!(
            sandbox.reaches(id, "answered")["conversation"],
            "a.42",
            "{id}"
        );
    }
    host.alert("odd", &json!({"order": ["hunter2"]}));
    sandbox.reaches("odd", "answered");
    let told = sandbox.run(&["status", "odd"]).exits(0).out;
    has(
        &told,
        &[
            "the `when` of `alerts/*` failed: there is no field `count`",
            "`key`",
            "it gave a list",
        ],
    );
    host.alert("mistyped", &json!({"count": "hunter2", "order": 1}));
    let entry = sandbox.reaches("mistyped", "answered");
    has(text(&entry["note"]), &["the `when` of `alerts/*` failed"]);
    assert!(!entry.to_string().contains("hunter2"), "{entry}");
}

#[test]
fn a_batch_needs_only_one_of_its_times() {
    let sandbox = listening(
        "{ topic = 'a', batch = { quiet = '100ms' } }, { topic = 'b', batch = { max = '1s' } }, \
         { topic = 'c', batch = { quiet = '7000000d' } }, { topic = 'd', batch = {} }",
    );
    let host = sandbox.host(&[]);
    for topic in ["c", "d", "a", "b"] {
        host.deliver(&json!({"topic": topic, "id": topic}));
    }
    sandbox.reaches("a", "answered");
    sandbox.reaches("b", "answered");
    assert_eq!(sandbox.entry("c")["waiting_for"], "batch");
}

#[test]
fn each_mistake_in_a_subscription_is_reported_once_at_its_place() {
    let cases: &[(&str, &[&str])] = &[
        (
            "{ topic = 'a', when = 'payload.n = 5' }",
            &[
                ":4:40: `when`, at character 11: it has a syntax error",
                "`==`",
            ],
        ),
        (
            "{ topic = 'a', when = '\"é\" == topic and true' }",
            &[":4:43: `when`, at character 14", "`&&`"],
        ),
        (
            "{ topic = 'a', when = '\"é\" == topc' }",
            &[":4:37: `when`, at character 8", "did you mean `topic`?"],
        ),
        ("{ topic = 'a', when = 'payload.n >' }", &["ends too soon"]),
        (
            "{ topic = 'a', when = 'topic == \"a' }",
            &["character 10", "close the quote"],
        ),
        (
            "{ topic = 'a', when = '''\ntrue &&\n  paylod.n > 1''' }",
            &[":6:3:", "unknown variable `paylod`", "`payload`"],
        ),
        (
            r#"{ topic = 'a', when = "topic == \"a\" || x" }"#,
            &[":4:29: `when`, at character 17", "\"a\" || x"],
        ),
        (
            "{ topic = 'a', when = 'payload.level == info' }",
            &["unknown variable `info`", "text goes in quotes"],
        ),
        (
            "{ topic = 'a', when = 'topic.startswith(\"a\")' }",
            &["character 7: unknown function", "`startsWith`"],
        ),
        (
            "{ topic = 'a', when = 'startsWith(topic, \"a\")' }",
            &["string.startsWith(string)"],
        ),
        (
            "{ topic = 'a', when = 'payload.exists(true)' }",
            &["list.exists(item, expression)"],
        ),
        (
            "{ topic = 'a', when = 'payload.all(x, true) && x' }",
            &["unknown variable `x`"],
        ),
        (
            "{ topic = 'a', when = 'topic.matches(\"(\")' }",
            &["character 15: this is not a regular expression"],
        ),
        (
            "{ topic = 'a', when = 'topic' }",
            &["it gives text, and so is no condition"],
        ),
        (
            "{ topic = 'a', when = 'payload.n + payload.m' }",
            &["no condition"],
        ),
        (
            "{ topic = 'a', when = 'payload.filter(x, x > 1)' }",
            &["it gives a list"],
        ),
        (
            "{ topic = 'a', when = 'topic == \"a\" || \"b\"' }",
            &["character 17: text stands where a condition"],
        ),
        ("{ topic = 'a', when = ' ' }", &["it is empty"]),
        (
            "{ topic = 'a', when = true }",
            &["`when`", "text in quotes"],
        ),
        (
            "{ topic = 'a', key = 'payload.n > 1' }",
            &["`key`", "text or a number"],
        ),
        (
            "{ topic = 'a', key = '/order/id' }",
            &["`key`, at character 1"],
        ),
        (
            "'a', { topic = 'b', wen = 'true' }",
            &[":4:27: unknown key `wen` in [agents.a.on]", "`when`"],
        ),
        ("{ topc = 'a' }", &["did you mean `topic`?"]),
        (
            "'a', { when = 'true' }",
            &[":4:12: a subscription needs a `topic`"],
        ),
        (
            "'a', { topic = 'b*' }",
            &[":4:22: `b*` is not a topic pattern"],
        ),
        ("5", &["a topic pattern in quotes, or a table"]),
        (
            "{ topic = 'a', batch = { quiet = '1h', max = '5m' } }",
            &[":4:40: `quiet` is longer than `max`"],
        ),
        (
            "{ topic = 'a', batch = { quite = '1s' } }",
            &["did you mean `quiet`?"],
        ),
        ("{ topic = 'a', batch = '30s' }", &["quiet = \"30s\""]),
        (
            "{ topic = 'a', batch = ['1s', '2s', '3s'] }",
            &["quiet = \"30s\""],
        ),
    ];
    for (on, told) in cases {
        let ran = listening(on).run(&["check"]).exits(2).tells(told);
        assert_eq!(
            ran.err.matches("error: conatus.toml").count(),
            1,
            "{}",
            ran.err
        );
    }
    listening("'a/#', { topic = 'a/*', when = 'false' }")
        .run(&["check"])
        .exits(0)
        .tells(&["gets no event"]);
    let reached = listening("'a/*', { topic = 'a/#', key = 'topic' }");
    assert_eq!(reached.json(&["check"])["warnings"], json!([]));
}

#[test]
fn check_warns_of_a_topic_that_its_webhook_never_sends() {
    let with = |topic: &str| {
        let agent = format!("[agents.a]\non = ['{topic}']\n[webhooks.shop]\nkind = 'token'\n");
        Sandbox::with(&format!(
            "[models.default]\nname = 'scripted:replies.json'\n{agent}"
        ))
    };
    let ran = with("shop/orders/placed").run(&["check"]).exits(0);
    ran.tells(&[
        "sends no event on `shop/orders/placed`",
        "write `shop/orders`",
    ]);
    for topic in ["shop/orders", "shop/#"] {
        assert_eq!(with(topic).json(&["check"])["warnings"], json!([]));
    }
}

#[test]
fn a_context_ties_a_tool_to_the_event_that_woke_the_agent() {
    let sandbox = Sandbox::with(
        r#"[models.default]
        name = "scripted:replies.json"
        [agents.a]
        tools = ["label"]
        on = [{ topic = "alerts/*", key = 'payload.name', context = { issue = 'payload.number' } }]
        [tools.label]
        command = ["sh", "-c", "echo labelled $CONATUS_CONTEXT"]
        parameters = { number = "integer" }
        deny_when = 'args.number != context.issue'"#,
    );
    let replies = json!([{"call": "label", "arguments": {"number": 7}}, {"say": "{{result}}"}]);
    let scripts = json!({"scripts": [{"replies": replies}]});
    sandbox.write("replies.json", &scripts.to_string());
    let host = sandbox.host(&[]);
    host.alert("own", &json!({"name": "own", "number": 7}));
    host.alert("other", &json!({"name": "other", "number": 8}));
    host.alert("none", &json!({"name": "none"}));
    sandbox.status_once(|status| status["agents"]["a"]["answered"] == 3);
    for (command, said) in [
        (["log", "a.own"], r#"labelled {"issue":7}"#),
        (["log", "a.other"], "denied by the rule"),
        (["log", "a.none"], "could not be evaluated"),
        (["status", "none"], "the `context` of `alerts/*` failed"),
    ] {
        has(&sandbox.run(&command).exits(0).out, &[said]);
    }
}

#[test]
fn no_expression_overflows_the_stack() {
    let shapes = [
        ("(", ")"),
        ("(", ""),
        ("[", "][0]"),
        ("true&&(", ")"),
        ("dyn(", ")"),
        ("{1:", "}[1]"),
        ("false?true:", ""),
        ("", "==true"),
        ("[1].all(x,", ")"),
        ("[1].map(x,", ")[0]"),
    ];
    let mut accepted = String::new();
    for (before, after) in shapes {
        let nested = |levels| {
            format!(
                "{{ topic = '*', when = '{}true{}==false' }},",
                before.repeat(levels),
                after.repeat(levels)
            )
        };
        let longest = 1980 / (before.len() + after.len());
        listening(&nested(longest))
            .run(&["check"])
            .exits(2)
            .tells(&["nests too deeply"]);
        listening(&nested(100_000))
            .run(&["check"])
            .exits(2)
            .tells(&["longer than 2000 characters"]);
        // Each of these is reported on its own line, so the deepest that passes is the one before
        // the first mistake.
        let ladder: String = (0..40).map(|levels| nested(levels) + "\n").collect();
        let told = listening(&ladder).run(&["check"]).exits(2).err;
        let line: usize = told.split(':').nth(2).unwrap().parse().unwrap();
        accepted += &nested(line - 5);
    }
    let sandbox = listening(&accepted);
    let host = sandbox.host(&[]);
    host.post("/api/percepts", &json!({"topic": "a", "id": "deep"}));
    sandbox.reaches("deep", "filtered");
}

#[test]
fn loops_within_loops_are_given_up() {
    let sandbox =
        listening("{ topic = '*', when = 'payload.all(a, payload.all(b, payload.all(c, true)))' }");
    let host = sandbox.host(&[]);
    host.alert("long", &json!(vec![0; 5000]));
    has(
        text(&sandbox.reaches("long", "answered")["note"]),
        &["`when`", "iteration"],
    );
}
