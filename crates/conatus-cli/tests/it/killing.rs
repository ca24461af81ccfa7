//! Real SIGKILLs, at random moments, to a host that is hard at work. `scripts/test-crash` runs
//! this.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::thread::{scope, sleep};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Host, Sandbox, eventually, text};

const KILLS: usize = 200;
const KEYS: u64 = 24;

/// Each tool leaves a line in its file for each time that it runs.
const PROJECT: &str = r#"
[models.default]
name = "scripted:replies.json"

[agents.shop]
instructions = "You take orders."
tools = ["reserve", "charge", "ship"]
delegates = ["books"]
on = ["orders/*"]

[agents.books]
instructions = "You keep the books."
tools = ["enter"]

[tools.reserve]
command = ["sh", "-c", 'read -r call && echo "$call $CONATUS_IDEMPOTENCY_KEY" >> reserve']
parameters = { order = "integer" }
effect = "idempotent"

[tools.charge]
command = ["sh", "-c", 'read -r call && echo "$call" >> charge']
parameters = { order = "integer" }

[tools.enter]
command = ["sh", "-c", 'read -r call && echo "$call" >> enter']
parameters = { order = "integer" }

[tools.ship]
command = ["sh", "-c", 'read -r call && echo "$call" >> ship']
parameters = { order = "integer" }
effect = "external"
"#;

fn shop() -> Sandbox {
    let sandbox = Sandbox::with(PROJECT);
    let order = json!({"order": "{{message.payload.order}}"});
    let replies = json!({"scripts": [
        {"instructions": "books", "when": r"(?<order>\d+)", "replies": [
            {"call": "enter", "arguments": {"order": "{{match.order}}"}}, {"say": "Entered."}]},
        {"replies": [
            {"call": "reserve", "arguments": order},
            {"call": "charge", "arguments": order},
            {"call": "ask_books", "arguments": {"request": "Enter {{message.payload.order}}."}},
            {"call": "ship", "arguments": order},
            {"say": "Done."}]},
    ]});
    sandbox.write("replies.json", &replies.to_string());
    sandbox
}

/// A client of a host that may die at any moment.
struct Client {
    http: reqwest::blocking::Client,
    url: String,
    token: String,
}

impl Client {
    fn of(host: &Host) -> Self {
        let route = conatus_http::Route::to(&host.url.parse().unwrap()).client();
        let http = reqwest::blocking::ClientBuilder::from(route.unwrap())
            .build()
            .unwrap();
        Self {
            http,
            url: host.url.clone(),
            token: host.token.clone(),
        }
    }

    /// Posts `body`, or without one gets. Nothing comes back unless the answer is a success.
    fn call(&self, path: &str, body: Option<Value>) -> Option<Value> {
        let url = format!("{}{path}", self.url);
        let request = body.map_or_else(
            || self.http.get(&url),
            |body| self.http.post(&url).json(&body),
        );
        request
            .bearer_auth(&self.token)
            .send()
            .ok()?
            .error_for_status()
            .ok()?
            .json()
            .ok()
    }

    fn list(&self, path: &str) -> Vec<Value> {
        let mut all = Vec::new();
        let mut after = String::new();
        loop {
            let page = self
                .call(&format!("{path}?limit=1000{after}"), None)
                .unwrap();
            all.extend(page["items"].as_array().unwrap().iter().cloned());
            let Some(next) = page["next"].as_str() else {
                return all;
            };
            after = format!("&after={next}");
        }
    }

    /// Approves what is asked in the ordinary way. It cannot know what became of a call of unknown
    /// outcome, so it notes that one and denies it. Returns how many waited.
    fn decide(&self, unknown: &Mutex<BTreeSet<(String, u64)>>) -> Option<usize> {
        let pending = self.call("/api/approvals", None)?["items"]
            .as_array()?
            .clone();
        for approval in &pending {
            let is_unknown = approval["outcome_unknown"] == true;
            let call = (
                text(&approval["tool"]).to_owned(),
                approval["arguments"]["order"].as_u64().unwrap(),
            );
            unknown.lock().unwrap().extend(is_unknown.then_some(call));
            let decision = json!({"decision": if is_unknown { "deny" } else { "approve" }});
            self.call(
                &format!("/api/approvals/{}", text(&approval["id"])),
                Some(decision),
            )?;
        }
        Some(pending.len())
    }

    /// Sends the next order. Until it is acknowledged, it stays the next.
    fn order(&self, next: &mut u64) -> Option<()> {
        let key = format!("customer{}", *next % KEYS);
        let percept = json!({"topic": "orders/new", "payload": {"order": next}, "key": key, "id": next.to_string()});
        self.call("/api/percepts", Some(percept))
            .map(|_| *next += 1)
    }
}

#[test]
#[ignore = "takes a minute: scripts/test-crash"]
fn two_hundred_kills_lose_nothing_and_repeat_no_unsafe_effect() {
    let sandbox = shop();
    let unknown = Mutex::default();
    let mut orders = 0;
    let mut random = fastrand::Rng::with_seed(9);
    for kill in 0..KILLS {
        if kill % 10 == 0 {
            let mut starting = sandbox.start(&["run", "--listen", "127.0.0.1:0"]);
            sleep(Duration::from_millis(random.u64(..80)));
            assert_eq!(starting.stop(Signal::KILL), None, "{}", starting.log());
        }
        let mut host = sandbox.host(&[]);
        let client = Client::of(&host);
        scope(|load| {
            load.spawn(|| {
                (0..4).try_for_each(|_| {
                    client
                        .order(&mut orders)
                        .map(|()| sleep(Duration::from_millis(30)))
                })
            });
            load.spawn(|| {
                while client
                    .decide(&unknown)
                    .map(|_| sleep(Duration::from_millis(10)))
                    .is_some()
                {}
            });
            sleep(Duration::from_millis(random.u64(..250)));
            assert_eq!(
                host.process.stop(Signal::KILL),
                None,
                "{}",
                host.process.log()
            );
        });
    }

    let host = sandbox.host(&[]);
    let client = Client::of(&host);
    client.order(&mut orders).unwrap();
    let finished = || {
        client
            .list("/api/conversations")
            .iter()
            .all(|summary| summary["state"] == "idle")
    };
    let queued = || {
        client
            .call("/api/snapshot", None)
            .map(|now| now["queued_items"] != 0 || now["running_agents"] != 0)
    };
    // Each wait is for some progress, however long the whole backlog takes.
    while eventually(|| match client.decide(&unknown)? {
        0 => (!queued()? && finished()).then_some(false),
        _ => Some(true),
    }) {}

    assert_eq!(client.list("/api/dead-letters"), [] as [Value; 0]);
    for key in 0..KEYS {
        let events = client.list(&format!("/api/conversations/shop.customer{key}/events"));
        let of = |kind: &'static str| events.iter().filter(move |event| event["kind"] == kind);
        let taken: Vec<u64> = of("turn_started")
            .map(|event| text(&event["trigger"]["id"]).parse().unwrap())
            .collect();
        assert_eq!(
            taken,
            (key..orders).step_by(KEYS as usize).collect::<Vec<_>>(),
            "each order once, in order"
        );
        assert_eq!(
            of("turn_ended")
                .filter(|event| event["stop_reason"] == "final_answer")
                .count(),
            taken.len()
        );
        assert_eq!(
            of("model_response_received").count(),
            5 * taken.len(),
            "no reply is asked for twice"
        );
    }
    let unknown = unknown.into_inner().unwrap();
    let mut reruns = 0;
    for tool in ["reserve", "charge", "enter", "ship"] {
        let mut runs: BTreeMap<u64, Vec<String>> = BTreeMap::new();
        for line in sandbox.read(tool).lines() {
            let call: Value = serde_json::from_str(line.split(' ').next().unwrap()).unwrap();
            runs.entry(call["order"].as_u64().unwrap())
                .or_default()
                .push(line.into());
        }
        for order in 0..orders {
            let runs = runs.remove(&order).unwrap_or_default();
            assert!(
                !runs.is_empty() || unknown.contains(&(tool.into(), order)),
                "{tool} never ran for {order}"
            );
            assert!(
                runs.len() <= 1 || tool == "reserve",
                "{tool} ran {} times for {order}",
                runs.len()
            );
            assert!(
                runs.iter().all(|run| *run == runs[0]),
                "a rerun had another idempotency key: {runs:?}"
            );
            reruns += runs.len().saturating_sub(1);
        }
    }
    println!(
        "{KILLS} kills at work, {orders} orders, {} calls of unknown outcome, {reruns} safe reruns",
        unknown.len()
    );
    assert!(
        unknown.len() >= 10,
        "the kills must strike while there is work"
    );
    assert!(orders >= 100, "the kills must strike while there is work");
}
