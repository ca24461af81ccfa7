use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use conatus_core::model::Scripted;
use conatus_core::{Agent, Assistant, Context, Error, Host, Percept, Result};
use conatus_server::Trigger;
use serde_json::{Value, json};

use crate::site::{Site, eventually, hosting, ops, restart, server};

fn column(page: &Value, field: &str) -> Value {
    page["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| item[field].clone())
        .collect()
}

#[tokio::test]
async fn triggers_agents_and_delegations_can_be_drawn() {
    let mut host = hosting(ops(Scripted::new()).delegates(["dba"]));
    host.assistant(Assistant::new(Scripted::new()).named("dba"))
        .on("github/issues/opened")
        .on("schedule/#")
        .role("expert");
    let topics = [
        "alerts/#",
        "GitHub/#",
        "github/*",
        "schedule/daily",
        "alerts/a/b",
    ];
    let server = topics.iter().fold(server(), |server, topic| {
        server.trigger(Trigger::new("test", "t", *topic))
    });
    let site = Site::start(host, server).await;
    assert_eq!(
        column(&site.get("/api/triggers").await.ok(), "agents"),
        json!([["ops"], ["dba"], [], ["dba"], []])
    );
    let agents = site.get("/api/agents").await.ok();
    assert_eq!(
        [column(&agents, "delegates"), column(&agents, "roles")],
        [json!([["dba"], []]), json!([[], ["expert"]])]
    );
    assert_eq!(
        site.post("/api/conversations", json!({})).await.refusal(),
        (400, "invalid_request")
    );
}

#[tokio::test]
async fn a_failed_reload_keeps_the_tools_and_says_why() {
    let host = hosting(ops(Scripted::new()).allow(["*"]));
    let broken = Arc::new(AtomicBool::new(false));
    let tools = host.tools().clone();
    let is_broken = broken.clone();
    let reload = move || {
        std::future::ready(match is_broken.load(Ordering::SeqCst) {
            true => Err(vec!["line 3: no such name".to_owned()]),
            false => tools
                .replace_group("rules", [restart()])
                .map_err(|error| vec![error.to_string()]),
        })
    };
    let site = Site::start(host, server().reload(reload)).await;
    let reload = || site.send(site.request("post", "/api/tools/reload"));
    assert_eq!(site.get("/api/tools").await.ok()["items"], json!([]));
    let loaded = reload().await.ok();
    assert_eq!(
        [column(&loaded, "name"), column(&loaded, "agents")],
        [json!(["restart"]), json!([["ops"]])]
    );
    broken.store(true, Ordering::SeqCst);
    assert_eq!(reload().await.refusal(), (422, "reload_failed"));
    let failed = site.get("/api/tools").await.ok();
    assert_eq!(
        [&failed["status"], &failed["errors"][0]],
        ["failed", "line 3: no such name"]
    );
    assert_eq!(
        [&failed["items"], &failed["loaded_at"]],
        [&loaded["items"], &loaded["loaded_at"]]
    );
    broken.store(false, Ordering::SeqCst);
    assert_eq!(reload().await.ok()["status"], "loaded");
}

#[tokio::test]
async fn without_scripts_there_is_nothing_to_reload() {
    let site = Site::of(ops(Scripted::new()).tool(restart())).await;
    assert_eq!(
        site.send(site.request("post", "/api/tools/reload"))
            .await
            .refusal(),
        (409, "nothing_to_reload")
    );
    assert_eq!(
        column(&site.get("/api/tools").await.ok(), "effect"),
        json!(["external"])
    );
}

struct Fragile(Arc<AtomicBool>);

impl Agent for Fragile {
    async fn perceive(&mut self, _: &Percept, _: &mut Context) -> Result {
        if self.0.load(Ordering::SeqCst) {
            Ok(())
        } else {
            Err(Error::msg("not mended").permanent())
        }
    }
}

#[tokio::test]
async fn dead_letters_are_shown_retried_and_discarded() {
    let mut host = Host::builder();
    let mended = Arc::new(AtomicBool::new(false));
    let shared = mended.clone();
    host.agent("fragile", move || Fragile(shared.clone()))
        .on("jobs/*");
    let site = Site::start(host, server()).await;
    for _ in 0..2 {
        site.post(
            "/api/percepts",
            json!({"topic": "jobs/a", "payload": {"password": "hunter2"}}),
        )
        .await
        .ok();
    }
    let page = eventually(async || {
        Some(site.get("/api/dead-letters").await.ok()).filter(|page| page["items"][1].is_object())
    })
    .await;
    assert_eq!(
        page["items"][0]["percept"]["payload"]["password"],
        "[redacted]"
    );
    let [one, two] = [0, 1].map(|place| {
        format!(
            "/api/dead-letters/{}",
            page["items"][place]["id"].as_str().unwrap()
        )
    });
    assert_eq!(
        site.get(&format!("{one}?redact=false")).await.ok()["percept"]["payload"]["password"],
        "hunter2"
    );
    mended.store(true, Ordering::SeqCst);
    for expected in [[202, 200], [404, 404]] {
        let retried = site
            .send(site.request("post", &format!("{one}/retry")))
            .await;
        assert_eq!(
            [
                retried.status,
                site.send(site.request("delete", &two)).await.status
            ],
            expected
        );
    }
    eventually(async || {
        (site.get("/api/snapshot").await.ok()["total_handled_items"] == 1).then_some(())
    })
    .await;
    assert_eq!(site.get("/api/dead-letters").await.ok()["items"], json!([]));
}

#[tokio::test]
async fn the_blackboard_and_the_directory_are_listed() {
    let mut host = hosting(ops(Scripted::new()));
    host.society();
    let site = Site::start(host, server()).await;
    for (key, value) in [
        ("db/password", json!("hunter2")),
        ("db/size", json!(7)),
        ("web/size", json!(1)),
    ] {
        site.host.blackboard().post(key, value).await.unwrap();
    }
    assert_eq!(
        column(&site.get("/api/blackboard?prefix=db/").await.ok(), "value"),
        json!(["[redacted]", 7])
    );
    assert_eq!(
        column(
            &site.get("/api/blackboard?redact=false&limit=1").await.ok(),
            "value"
        ),
        json!(["hunter2"])
    );
    assert_eq!(
        column(&site.get("/api/directory").await.ok(), "address"),
        json!([{"agent": "ops"}])
    );
    let alone = Site::of(ops(Scripted::new())).await;
    assert_eq!(
        alone.get("/api/blackboard").await.refusal(),
        (409, "no_society")
    );
}
