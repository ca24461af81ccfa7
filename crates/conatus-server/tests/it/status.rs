//! The status in each kind of trouble, and who waits out a model's outage.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use conatus_core::engine::On;
use conatus_core::model::{ModelError, Scripted};
use conatus_core::tool::Effect;
use conatus_core::{Error, Host, Problem, Timestamp};
use serde_json::{Value, json};

use crate::site::{Disk, Frames, Outage, Site, eventually, hosting, ops, restart, server};

async fn alert(site: &Site) -> Value {
    site.post("/api/percepts", json!({"topic": "alerts/disk"}))
        .await
        .ok()["id"]
        .take()
}

/// The problem of this kind and agent, which the status must have while `/health` is ok.
async fn problem(site: &Site, kind: &str, agent: Option<&str>) -> Value {
    assert_eq!(site.get("/health").await.ok(), json!({"status": "ok"}));
    let status = site.get("/api/status").await.ok();
    assert_eq!(status["ok"], false, "{status}");
    let mut problems = status["problems"].as_array().unwrap().iter();
    let found =
        problems.find(|problem| problem["kind"] == kind && problem["agent"].as_str() == agent);
    found
        .unwrap_or_else(|| panic!("no {kind} in {status}"))
        .clone()
}

async fn until_ok(site: &Site) -> Value {
    eventually(async || {
        Some(site.get("/api/status").await.ok()).filter(|status| status["ok"] == true)
    })
    .await
}

#[tokio::test]
async fn an_outage_is_a_problem_until_its_events_are_answered() {
    let outage = Outage::new();
    let site = Site::of(ops(outage.clone())).await;
    assert_eq!(site.get("/api/status").await.ok()["ok"], true);
    let ids = [alert(&site).await, alert(&site).await];
    let mut began = Vec::new();
    for id in &ids {
        let entry = site.entry_with(id, "waiting_for", "model").await;
        began.push(
            entry["since"]
                .as_str()
                .unwrap()
                .parse::<Timestamp>()
                .unwrap(),
        );
    }
    let waiting = problem(&site, "model", Some("ops")).await;
    assert_eq!(
        waiting["message"],
        "2 events of `ops` are waiting for a model that is failing: connection refused"
    );
    assert_eq!(waiting["since"], json!(began.iter().min()));
    assert_eq!(
        problem(&site, "model", None).await["message"],
        "The model test:unsteady is failing: connection refused"
    );

    outage.end();
    for id in &ids {
        site.entry(id, "answered").await;
    }
    let status = until_ok(&site).await;
    assert_eq!(status["agents"]["ops"]["answered"], 2);
    assert_eq!(status["agents"]["ops"]["waiting"], json!({}));
}

#[tokio::test]
async fn dead_letters_are_a_problem_until_all_are_retried() {
    let fault = Outage::of(ModelError::new("bad request"));
    let site = Site::of(ops(fault.clone())).await;
    let ids = [alert(&site).await, alert(&site).await, alert(&site).await];
    for id in &ids {
        site.entry(id, "dead_letter").await;
    }
    let letters = problem(&site, "dead_letters", Some("ops")).await;
    assert_eq!(
        letters["message"],
        "3 events of `ops` are dead letters. The latest: bad request"
    );

    fault.end();
    for count in [3, 0] {
        let answer = site
            .send(site.request("post", "/api/dead-letters/retry"))
            .await;
        assert_eq!(answer.status, 202);
        assert_eq!(answer.json, json!({"retried": count}));
    }
    for id in &ids {
        site.entry(id, "answered").await;
    }
    assert_eq!(until_ok(&site).await["agents"]["ops"]["dead_letters"], 0);
}

#[tokio::test]
async fn a_turn_out_of_rounds_is_a_dead_letter_with_its_report() {
    let model = Scripted::new()
        .calls("restart", json!({}))
        .says(r#"I found {"password": "hunter2"}."#);
    let site = Site::of(
        ops(model)
            .tool(restart().effect(Effect::Pure))
            .max_rounds(1),
    )
    .await;
    let entry = site.entry(&alert(&site).await, "dead_letter").await;
    let letter = site
        .get(&format!(
            "/api/dead-letters/{}",
            entry["dead_letter"].as_str().unwrap()
        ))
        .await
        .ok();
    assert_eq!(letter["report"], r#"I found {"password": "[redacted]"}."#);
    let path = format!(
        "/api/conversations/{}",
        entry["conversation"].as_str().unwrap()
    );
    site.event(&path, "report_requested").await;
    let end = site.event(&path, "turn_ended").await;
    assert_eq!(end["stop_reason"], "max_rounds");
    assert_eq!(end["dead_letter"], true);
}

#[tokio::test]
async fn a_failing_store_is_a_problem_before_any_event_meets_it() {
    let disk = Arc::<Disk>::default();
    let mut host = hosting(ops(Scripted::new()));
    host.store(disk.clone());
    let site = Site::start(host, server()).await;
    disk.full.store(true, SeqCst);
    let expected = "The store is failing, so events are refused and work waits: the disk is full";
    assert_eq!(problem(&site, "store", None).await["message"], expected);
    assert_eq!(
        site.post("/api/percepts", json!({"topic": "alerts/disk"}))
            .await
            .refusal(),
        (503, "store_failed")
    );
    assert!(site.get("/metrics").await.text.contains("\nconatus_ok 0\n"));
}

const LEAK: &str = r#"refused {"api_key": "hunter2"}"#;

/// The paths that tell of an entry: the status, the entry itself, and its dead letter if it has
/// one.
fn paths_of(entry: &Value) -> Vec<String> {
    let mut paths = vec![
        "/api/status".to_owned(),
        format!("/api/percepts/{}", entry["id"].as_str().unwrap()),
    ];
    paths.extend(
        entry["dead_letter"]
            .as_str()
            .map(|letter| format!("/api/dead-letters/{letter}")),
    );
    paths
}

async fn assert_redacted(site: &Site, paths: &[String]) {
    for path in paths {
        let shown = site.get(path).await.text;
        assert!(shown.contains("[redacted]"), "{path}: {shown}");
        assert!(!shown.contains("hunter2"), "{path}: {shown}");
    }
}

#[tokio::test]
async fn the_error_of_a_model_is_redacted_wherever_it_is_told() {
    for (error, field, value) in [
        (ModelError::unavailable(LEAK), "waiting_for", "model"),
        (ModelError::new(LEAK), "state", "dead_letter"),
    ] {
        let site = Site::of(ops(Outage::of(error))).await;
        let entry = site.entry_with(&alert(&site).await, field, value).await;
        let mut paths = paths_of(&entry);
        paths.push(format!(
            "/api/conversations/{}/events",
            entry["conversation"].as_str().unwrap()
        ));
        assert_redacted(&site, &paths).await;
    }
}

#[tokio::test]
async fn the_errors_of_conditions_and_checks_are_redacted() {
    let mut host = Host::builder();
    let alerts = On::topic("alerts/*").when(|_| Err(Error::msg(LEAK)));
    host.assistant(ops(Outage::of(ModelError::new("bad request"))))
        .on(alerts);
    host.check(|| Some(Problem::new("vault", LEAK, Timestamp::UNIX_EPOCH)));
    let site = Site::start(host, server()).await;
    let entry = site.entry(&alert(&site).await, "dead_letter").await;
    assert_redacted(&site, &paths_of(&entry)).await;
    assert_redacted(
        &site,
        &[format!(
            "/api/conversations/{}/events",
            entry["conversation"].as_str().unwrap()
        )],
    )
    .await;
}

#[tokio::test]
async fn a_stored_message_waits_out_an_outage_and_a_caller_is_told_at_once() {
    let outage = Outage::new();
    let site = Site::of(ops(outage.clone())).await;
    let path = site.conversation().await;
    let stored = site
        .post(&format!("{path}/messages"), json!({"message": "Hello"}))
        .await
        .ok();
    site.entry_with(&stored["event"], "waiting_for", "model")
        .await;
    assert_eq!(
        site.event(&path, "model_awaited").await["error"],
        "connection refused"
    );
    assert_eq!(
        site.get(&format!("{path}/summary")).await.ok()["state"],
        "waiting"
    );

    for (conversation, cause) in [
        (site.conversation().await, "connection refused"),
        (path.clone(), "was not taken"),
    ] {
        let result = site.turn(&conversation, "And you?").await.ok();
        assert_eq!(result["stop_reason"], "failed", "{result}");
        assert!(
            result["error"].as_str().unwrap().contains(cause),
            "{result}"
        );
    }
    let mut chat = json!({"model": "ops", "messages": [{"role": "user", "content": "Hello"}]});
    assert_eq!(
        site.post("/v1/chat/completions", chat.clone())
            .await
            .refusal(),
        (502, "failed")
    );
    chat["stream"] = true.into();
    let frames = Frames::open(site.request("post", "/v1/chat/completions").json(&chat))
        .await
        .until("the end")
        .await;
    assert_eq!(
        frames.last().unwrap().data["error"]["code"],
        "failed",
        "{frames:?}"
    );

    outage.end();
    site.entry(&stored["event"], "answered").await;
    assert_eq!(
        site.event(&path, "model_response_received").await["model"],
        "test:unsteady"
    );
    // A failure that its caller was told of leaves nothing behind.
    assert_eq!(until_ok(&site).await["agents"]["ops"]["waiting"], json!({}));
}
