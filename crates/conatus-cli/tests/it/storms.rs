//! Many alerts at once, against a provider's capacity, a ceiling and a budget.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::mock::*;
use crate::support::*;

const ON_ALERTS: &str = "on = [\"alerts/*\"]\n";

#[derive(Default)]
struct Load {
    now: usize,
    peak: usize,
    /// The last message of each request that was served, in order.
    served: Vec<String>,
}

/// A provider that serves `capacity` requests at once and refuses the rest. It finishes none until
/// the switch is on, so that the whole burst is there at once on a machine of any speed.
fn provider(capacity: usize) -> (Mock, Arc<Mutex<Load>>, Switch) {
    let load = Arc::new(Mutex::new(Load::default()));
    let switch = Switch::default();
    let shared = load.clone();
    let has_all = switch.clone();
    let mock = Mock::answering(move |last| {
        {
            let mut load = shared.lock().unwrap();
            if load.now == capacity {
                return response(
                    429,
                    &json!({"error": {"message": "Too many requests at once."}}),
                );
            }
            load.now += 1;
            load.peak = load.peak.max(load.now);
            load.served.push(last["content"].to_string());
        }
        has_all.wait();
        std::thread::sleep(Duration::from_millis(200));
        shared.lock().unwrap().now -= 1;
        says("Handled.")
    });
    (mock, load, switch)
}

#[test]
fn a_burst_is_all_handled_with_few_refusals_and_a_chat_goes_ahead_of_it() {
    let (mock, load, has_all) = provider(20);
    let sandbox = Sandbox::with(&(mock.project("") + ON_ALERTS));
    let host = sandbox.host(&[]);
    host.alerts(300, &json!("down"));
    has_all.turn_on();
    let (code, chat) = host.post(
        "/api/conversations/chat/turns",
        &json!({"agent": "a", "message": "A person asks."}),
    );
    assert_eq!(code, 200, "{chat}");
    assert_eq!(chat["answer"], "Handled.", "{chat}");

    let status = sandbox.status_once(|status| {
        status["agents"]["a"]["answered"].as_u64() >= Some(300) && is_idle(status)
    });
    assert_eq!(status["agents"]["a"]["dead_letters"], 0);
    let load = load.lock().unwrap();
    let place = load
        .served
        .iter()
        .position(|message| message.contains("A person asks."))
        .unwrap();
    let requests = mock.request_count();
    eprintln!(
        "{requests} requests for {} served, the chat at place {place}",
        load.served.len()
    );
    assert_eq!(load.served.len(), 301, "each is served once");
    assert!(requests * 10 <= 301 * 13, "{requests} requests");
    assert!(place < 250, "the chat was served after {place} alerts");
}

fn is_idle(status: &Value) -> bool {
    status["agents"]["a"]["waiting"] == json!({})
}

#[test]
fn concurrency_is_one_ceiling_for_all_who_use_a_model() {
    let (mock, load, has_all) = provider(usize::MAX);
    let (down, _) = Mock::failing(503);
    let rest = format!(
        r#"{ON_ALERTS}
        [agents.b]
        {ON_ALERTS}
        model = "down"
        [models.down]
        name = "openai:down"
        base_url = "{}"
        retries = 0
        fallbacks = ["default"]"#,
        down.url
    );
    let sandbox = Sandbox::with(&(mock.project("concurrency = 3") + &rest));
    let host = sandbox.host(&[]);
    host.alerts(9, &json!("down"));
    eventually(|| (load.lock().unwrap().now >= 3).then_some(()));
    has_all.turn_on();
    sandbox.status_once(|status| {
        status["agents"]["a"]["answered"] == 9 && status["agents"]["b"]["answered"] == 9
    });
    assert_eq!(load.lock().unwrap().peak, 3);
}

#[test]
fn concurrency_stays_when_the_command_line_names_another_provider() {
    let (mock, load, has_all) = provider(usize::MAX);
    let sandbox = Sandbox::with(
        &(mock
            .project("concurrency = 2")
            .replace("openai:m", "groq:m")
            + ON_ALERTS),
    );
    let sandbox = sandbox
        .variable("OPENAI_BASE_URL", &mock.url)
        .variable("OPENAI_API_KEY", "unused");
    let host = sandbox.host(&["--model", "openai:other"]);
    host.alerts(6, &json!("down"));
    eventually(|| (load.lock().unwrap().now >= 2).then_some(()));
    has_all.turn_on();
    sandbox.status_once(|status| status["agents"]["a"]["answered"] == 6);
    assert_eq!(load.lock().unwrap().peak, 2);
}

/// Sends 200 alerts of about 1,000 tokens against a budget of 10,000, to a server that reports
/// `usage`.
fn overspend(usage: Value) -> (Sandbox, Host, usize) {
    let mock = Mock::answering(move |_| {
        std::thread::sleep(Duration::from_millis(100));
        says_costing("Handled.", &usage)
    });
    let sandbox =
        Sandbox::with(&(mock.project("") + ON_ALERTS + "budget = { tokens_per_day = 10_000 }"));
    let host = sandbox.host(&[]);
    host.alerts(200, &json!("disk full ".repeat(360)));
    let status = sandbox.status_once(is_idle);
    let served = mock.request_count();
    eprintln!("{served} requests were served");
    assert!((7..=12).contains(&served), "{served} requests were served");
    assert_eq!(status["agents"]["a"]["answered"], served);
    assert_eq!(status["agents"]["a"]["dead_letters"], 200 - served);
    assert!(problems(&status).contains(&"budget"), "{status}");
    has(
        text(&sandbox.json(&["dead-letters"])["items"][0]["error"]),
        &["budget"],
    );
    (sandbox, host, served)
}

#[test]
fn a_budget_holds_in_a_burst_and_its_dead_letters_are_all_handed_back() {
    let (sandbox, mut host, served) =
        overspend(json!({"prompt_tokens": 990, "completion_tokens": 10}));
    host.process.stop(Signal::TERM);
    sandbox.write(
        "conatus.toml",
        &sandbox.read("conatus.toml").replace("10_000", "1_000_000"),
    );
    let _host = sandbox.host(&[]);
    let left = 200 - served;
    has(
        &sandbox
            .run(&["dead-letters", "retry", "--all"])
            .exits(0)
            .out,
        &[&format!("{left} dead letters"), "the host"],
    );
    let status = sandbox.status_once(|status| status["agents"]["a"]["answered"] == left);
    assert_eq!(status["ok"], true, "{status}");
}

#[test]
fn a_budget_holds_where_the_server_reports_no_usage() {
    overspend(Value::Null);
}
