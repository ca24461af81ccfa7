use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::site::{Site, ops, restart, restarting};

/// The metrics after one turn with an approved call, and that conversation's summary.
async fn after_some_work() -> (Site, String, Value) {
    let site = Site::of(ops(restarting()).tool(restart())).await;
    let path = site.conversation().await;
    let approval = site.turn(&path, "Go").await.ok()["approvals"][0]["id"].take();
    assert!(site.get("/metrics").await.text.contains("\nconatus_approvals_pending 1\n"));
    site.post(&format!("/api/approvals/{}", approval.as_str().unwrap()), json!({"decision": "approve"})).await.ok();
    site.turn(&path, "Once more").await.ok();
    let (text, summary) = (site.get("/metrics").await.text, site.get(&format!("{path}/summary")).await.ok());
    (site, text, summary)
}

#[tokio::test]
async fn metrics_count_turns_tokens_tools_and_responses() {
    let (_, text, summary) = after_some_work().await;
    let value = |name: &str, label: &str| {
        let line = text.lines().find(|line| line.starts_with(&format!("conatus_{name}")) && line.contains(label));
        line.unwrap_or_else(|| panic!("no {name} in {text}")).rsplit(' ').next().unwrap().parse::<u64>().unwrap()
    };
    assert_eq!(value("turns_total", r#"{agent="ops",stop_reason="final_answer"}"#), 2);
    assert_eq!(value("tokens_total", r#"type="input""#), summary["usage"]["input_tokens"]);
    assert_eq!(value("model_reply_duration_seconds_bucket", r#"le="+Inf""#), 3);
    assert_eq!(value("approvals_total", "approved"), 1);
    assert_eq!(value("tool_calls_total", "restart"), 1);
    assert_eq!(value("http_responses_total", r#"route="/api/conversations/{id}/turns",status="200""#), 2);
}

#[tokio::test]
async fn what_clients_send_never_becomes_a_label() {
    let (site, ..) = after_some_work().await;
    for path in ["/marker", "/api/conversations/marker", "/v1/models/marker"] {
        site.get(path).await;
    }
    site.send(site.request("marker", "/health")).await;
    site.post("/api/percepts", json!({"topic": "alerts/marker", "key": "marker"})).await.ok();
    site.event("/api/conversations/ops.marker", "approval_requested").await;
    assert!(!site.get("/metrics").await.text.to_lowercase().contains("marker"));
}

#[tokio::test]
#[ignore = "needs promtool: run scripts/test-api"]
async fn promtool_finds_nothing_wrong() {
    let (_, text, _) = after_some_work().await;
    let mut promtool = Command::new("promtool").args(["check", "metrics"]).stdin(Stdio::piped()).spawn().unwrap();
    promtool.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
    assert!(promtool.wait().unwrap().success(), "{text}");
}
