//! What the command and the server add to a host, across two workers.

use std::io::{BufRead, BufReader};

use hmac::{Hmac, KeyInit, Mac};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{VARIABLE, database};
use crate::mock::{Mock, response};
use crate::ops_assistant::decide;
use crate::support::*;

fn on_new_database(project: &str) -> Sandbox {
    Sandbox::with(project).variable(VARIABLE, &database("SOCKET"))
}

/// Neither has the project's own data folder, so commands go to the database.
fn two_workers(sandbox: &Sandbox) -> [Host; 2] {
    let start = |data| sandbox.start(&["run", "--listen", "127.0.0.1:0", "--data", data]);
    ["one", "two"].map(start).map(Running::serving)
}

fn stop(workers: [Host; 2]) {
    for mut worker in workers {
        assert_eq!(worker.process.stop(Signal::TERM), Some(0));
    }
}

fn say(sandbox: &Sandbox, conversation: &str, message: &str) {
    let chat = ["chat", "--data", "one", "--conversation", conversation];
    sandbox.json(&[&chat[..], &["-m", message]].concat());
}

fn send_as_slack(worker: &Host, body: &str) {
    let time = jiff::Timestamp::now().as_second().to_string();
    let mac = Hmac::<sha2::Sha256>::new_from_slice(b"the-signing-secret").unwrap();
    let mac = mac.chain_update(format!("v0:{time}:{body}")).finalize();
    let signature = format!("v0={}", hex::encode(mac.into_bytes()));
    let headers = [
        ("x-slack-request-timestamp", &*time),
        ("x-slack-signature", &signature),
    ];
    assert_eq!(worker.post_with("/slack/events", &headers, body).0, 200);
}

#[test]
#[ignore = "it needs a PostgreSQL server"]
fn slack_gets_one_card_and_one_answer_when_both_workers_hear_everything() {
    let answer = json!({"ok": true, "user_id": "UBOT", "bot_id": "B1", "channel": "C1", "ts": "9.0", "messages": []});
    let slack = Mock::answering(move |_| response(200, &answer));
    let tables = format!(
        "[slack]\nbot_token_env = 'BOT'\nsigning_secret_env = 'SIGNING'\napi_url = '{}'\n\
         [people.ada]\nrole = 'approver'\nslack = 'U0123456789'",
        slack.url
    );
    let project = OPS.replace("alerts/*", "slack/#") + &tables;
    let sandbox = on_new_database(&project)
        .variable("BOT", "xoxb-1")
        .variable("SIGNING", "the-signing-secret");
    let call = json!({"call": "restart", "arguments": {"service": "db"}});
    let replies = json!({"scripts": [{"replies": [call, {"say": "Restarted."}]}]});
    sandbox.write("replies.json", &replies.to_string());
    let workers = two_workers(&sandbox);
    let sent = |method: &str| -> Vec<Value> {
        let requests = slack.requests().into_iter();
        let calls = requests.filter(|(head, _)| head.contains(method));
        calls.map(|(_, body)| body).collect()
    };
    let send_to_both = |body: &str| {
        std::thread::scope(|scope| {
            for worker in &workers {
                scope.spawn(move || send_as_slack(worker, body));
            }
        });
    };

    let mention = json!({
        "type": "app_mention", "user": "U0123456789", "channel": "C1", "channel_type": "channel",
        "ts": "1.0", "text": "<@UBOT> restart db",
    });
    let app = json!({"user_id": "UBOT", "is_bot": true});
    let event = json!({"type": "event_callback", "event": mention, "authorizations": [app]});
    send_to_both(&event.to_string());
    let card = eventually(|| sent("chat.postMessage").pop());
    let approve =
        json!({"type": "button", "action_id": "approve", "value": sandbox.pending()["id"]});
    has(&card.to_string(), &[text(&approve["value"])]);
    let press = json!({
        "type": "block_actions", "user": {"id": "U0123456789"}, "channel": {"id": "C1"}, "actions": [approve],
    });
    // This JSON has no character that a form must escape.
    send_to_both(&format!("payload={press}"));
    eventually(|| sent("chat.postMessage").get(1).cloned());
    let updated = eventually(|| sent("chat.update").pop());
    has(&updated.to_string(), &["Approved by"]);
    stop(workers);

    let [_card, answer] = &sent("chat.postMessage")[..] else {
        panic!("{:#?}", sent("chat.postMessage"));
    };
    assert_eq!(answer["text"], "Restarted.");
    assert_eq!(answer["thread_ts"], "1.0");
    assert_eq!(sandbox.read("restarts").lines().count(), 1);
}

#[test]
#[ignore = "it needs a PostgreSQL server"]
fn each_notice_is_sent_once_whichever_worker_has_the_turn() {
    let table = "[notify.team]\ncommand = ['sh', '-c', 'cat >> notices']\n\
                 on = ['waiting', 'answer', 'failure']\nburst = 100";
    let sandbox = on_new_database(&format!("{OPS}{table}"));
    let call = json!({"call": "restart", "arguments": {"service": "db"}});
    let replies = json!({"scripts": [
        {"when": "restart", "replies": [call, {"say": "Restarted."}]},
        {"when": "break", "replies": [{"call": "absent"}]},
        {"replies": [{"say": "Heard."}]},
    ]});
    sandbox.write("replies.json", &replies.to_string());
    let workers = two_workers(&sandbox);
    let kinds = || {
        let notices = sandbox.read("notices");
        let kind = |line: &str| Some(line.parse::<Value>().ok()?["kind"].as_str()?.to_owned());
        let mut kinds: Vec<_> = notices.lines().filter_map(kind).collect();
        kinds.sort();
        kinds
    };
    for (number, payload) in ["restart", "break", "calm", "calm"].iter().enumerate() {
        workers[number % 2].alert(&number.to_string(), &json!(payload));
    }
    eventually(|| (kinds().len() >= 4).then_some(()));
    assert_eq!(decide(&workers[1], &sandbox.pending(), "approve"), 200);
    eventually(|| sandbox.read("notices").find("Restarted."));
    stop(workers);
    let expected = ["answer", "answer", "answer", "failure", "waiting"];
    assert_eq!(kinds(), expected, "{}", sandbox.read("notices"));
}

/// Follows a conversation as the dashboard does, and gives its events.
fn follow(worker: &Host, conversation: &str) -> impl Iterator<Item = Value> + use<> {
    let route = conatus_http::Route::to(&worker.url.parse().unwrap()).client();
    let path = format!("api/conversations/{conversation}/events?delegated=true&turns=true");
    let client = reqwest::blocking::ClientBuilder::from(route.unwrap()).build();
    let request = client.unwrap().get(format!("{}/{path}", worker.url));
    let request = request.header("accept", "text/event-stream");
    let stream = request.bearer_auth(&worker.token).send().unwrap();
    let lines = BufReader::new(stream).lines().map(Result::unwrap);
    let frames = lines.filter_map(|line| line.strip_prefix("data: ")?.parse::<Value>().ok());
    frames.filter(|frame| frame["update"] == "event")
}

#[test]
#[ignore = "it needs a PostgreSQL server"]
fn a_stream_has_each_event_once_whichever_worker_stores_it() {
    let sandbox = on_new_database(OPS);
    let workers = two_workers(&sandbox);
    say(&sandbox, "watched", "hello");
    // Each turn runs on one of the workers, and so is foreign to the other's stream.
    let mut streams = workers.each_ref().map(|worker| follow(worker, "watched"));
    let mut sequences = [Vec::new(), Vec::new()];
    for word in ["pelican", "heron"] {
        say(&sandbox, "watched", &format!("echo {word}"));
        for (stream, sequences) in streams.iter_mut().zip(&mut sequences) {
            let mut heard = stream.inspect(|event| sequences.push(event["sequence"].clone()));
            let answer = format!("Echo: {word}");
            assert!(heard.any(|event| event.to_string().contains(&answer)));
        }
    }
    for sequences in sequences {
        assert_eq!(sequences, Vec::from_iter(1..=sequences.len()));
    }
}

#[test]
#[ignore = "it needs a PostgreSQL server"]
fn backtests_and_cases_are_made_from_the_workers_past() {
    let sandbox = on_new_database(OPS);
    let workers = two_workers(&sandbox);
    say(&sandbox, "past", "delegate restart web");
    assert_eq!(decide(&workers[1], &sandbox.pending(), "approve"), 200);
    workers[1].alert("calm", &json!({"level": 1}));
    sandbox.reaches("calm", "answered");
    sandbox.status_once(|status| status["agents"] == json!({}));

    let next = OPS
        .replace("\"external\"", "\"external\"\napproval = false")
        .replace(
            "\"alerts/*\"",
            "{ topic = 'alerts/*', when = 'payload.level > 1' }",
        );
    sandbox.write("next.toml", &next);
    let found = sandbox.json(&["backtest", "next.toml"]);
    let row = |it: &Value| json!([it["kind"], it["was"], it["now"]]);
    let rows: Vec<_> = found["items"].as_array().unwrap().iter().map(row).collect();
    let expected = json!([["call", "ask", "run"], ["event", "run", "filter"]]);
    assert_eq!(json!(rows), expected);

    let before = sandbox.json(&["log"]);
    sandbox.run(&["eval", "--from", "past"]).exits(0);
    let report = sandbox.json(&["eval"]);
    assert_eq!(report["passed"], 1);
    let outcome = &report["items"][0]["runs"][0]["outcome"];
    assert_eq!(outcome["calls"][1]["source"], "recorded");
    assert_eq!(sandbox.read("restarts").lines().count(), 1);
    assert_eq!(sandbox.json(&["log"]), before);
}

#[test]
#[ignore = "it needs a PostgreSQL server"]
fn erasing_stops_a_workers_turn_and_leaves_none_of_its_words_in_any_table() {
    let project = OPS.replace("[\"cat\"]", "['sh', '-c', 'echo >> began; sleep 60']");
    let sandbox = on_new_database(&project);
    let call = json!({"call": "echo", "arguments": {"text": "pelican"}});
    let replies = json!({"scripts": [
        {"when": "pelican", "replies": [call, {"say": "Done."}]},
        {"replies": [{"say": "Heard."}]},
    ]});
    sandbox.write("replies.json", &replies.to_string());
    let workers = two_workers(&sandbox);
    let deliver = |id: &str, key: &str, payload: &str| {
        workers[0].deliver(&json!({"topic": "alerts/x", "id": id, "key": key, "payload": payload}));
    };
    deliver("other", "kept", "heron");
    deliver("running", "gone", "pelican");
    eventually(|| sandbox.read("began").find('\n'));
    deliver("waiting", "gone", "pelican");
    sandbox.reaches("other", "answered");

    sandbox.run(&["erase", "ops.gone"]).exits(0);
    for id in ["running", "waiting"] {
        sandbox.reaches(id, "cancelled");
    }
    stop(workers);
    assert_eq!(sandbox.read("began").lines().count(), 1);
    assert_eq!(sandbox.json(&["log", "--search", "pelican"])["total"], 0);
    assert_eq!(sandbox.json(&["log", "--search", "heron"])["total"], 1);
    let url = sandbox.read("one/database").parse::<Value>().unwrap()["url"].take();
    let copy = ["migrate", "--from", text(&url), "--to", "copy"];
    sandbox.run(&copy).exits(0);
    let everything = sandbox.read("copy/conatus.db") + &sandbox.read("copy/conatus.db-wal");
    assert!(everything.contains("heron") && !everything.contains("pelican"));
}
