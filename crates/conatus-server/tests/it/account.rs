//! Every event that is acknowledged has an id, and the account says what has become of it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use conatus_core::engine::On;
use conatus_core::model::Scripted;
use conatus_core::{Host, Timestamp};
use conatus_server::Webhook;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::site::{Site, ops, server};
use crate::webhooks::{Desk, SECRET, deliver, github, hmac};

async fn look_up_encoded(site: &Site, id: &str) -> Value {
    site.get(&format!(
        "/api/percepts/{}",
        utf8_percent_encode(id, NON_ALPHANUMERIC)
    ))
    .await
    .ok()["items"][0]
        .take()
}

#[tokio::test]
async fn each_kind_of_webhook_gives_an_id_that_can_be_looked_up() {
    let mut server = server().webhook(github()).unwrap();
    for hook in [
        Webhook::standard("shop", &format!("whsec_{SECRET}")),
        Webhook::alertmanager("alerts", SECRET),
        Webhook::token("ci", SECRET),
    ] {
        server = server.webhook(hook.unwrap()).unwrap();
    }
    let site = Site::start(Desk::default().host("*"), server).await;
    let post = |name: &str| {
        site.anonymous("post", &format!("/hooks/{name}"))
            .bearer_auth(SECRET)
    };
    let time = Timestamp::now().as_second();
    let signature = STANDARD.encode(hmac(b"secret-for-tests", &format!("m1.{time}.{{}}")));
    let standard = post("shop")
        .header("webhook-id", "m1")
        .header("webhook-timestamp", time);
    let standard = standard
        .header("webhook-signature", format!("v1,{signature}"))
        .body("{}");
    let notice = json!({"status": "firing", "groupKey": "disk", "alerts": []});

    for (answer, start, topic) in [
        (
            deliver(&site, "push", "1", "{}").await,
            "hooks/github/",
            "github/push",
        ),
        (site.send(standard).await, "hooks/shop/m1", "shop/event"),
        (
            site.send(post("alerts").json(&notice)).await,
            "hooks/alerts/",
            "alerts/firing",
        ),
        (
            site.send(post("ci").header("idempotency-key", "run/7"))
                .await,
            "hooks/ci/run/7",
            "ci/event",
        ),
        (site.send(post("ci")).await, "hooks/ci/", "ci/event"),
    ] {
        let receipt = answer.ok();
        let id = receipt["id"].as_str().unwrap();
        assert!(id.starts_with(start), "{receipt}");
        let entry = site.entry(&receipt["id"], "answered").await;
        assert_eq!(entry["topic"], topic);
        assert_eq!(entry["agent"], "desk");
        assert_eq!(look_up_encoded(&site, id).await, entry);
    }
    assert_eq!(
        deliver(&site, "ping", "2", "{}").await.ok()["id"],
        Value::Null
    );
}

#[tokio::test]
async fn percepts_and_messages_give_an_id_that_can_be_looked_up() {
    let site = Site::of(ops(Scripted::new().says("Seen."))).await;
    let unnamed = site
        .post("/api/percepts", json!({"topic": "alerts/a"}))
        .await
        .ok();
    site.entry(&unnamed["id"], "answered").await;

    for duplicate in [false, true] {
        let named = site
            .post(
                "/api/percepts",
                json!({"topic": "alerts/a", "id": "runs/7"}),
            )
            .await
            .ok();
        assert_eq!(
            named,
            json!({"id": "runs/7", "agents": u8::from(!duplicate), "duplicate": duplicate})
        );
        site.entry(&named["id"], "answered").await;
    }
    let odd = "/50% of a?b#c/é/";
    site.post("/api/percepts", json!({"topic": "alerts/a", "id": odd}))
        .await
        .ok();
    assert_eq!(look_up_encoded(&site, odd).await["id"], odd);

    let stored = site
        .post(
            "/api/conversations/first/messages",
            json!({"agent": "ops", "message": "Hi"}),
        )
        .await
        .ok();
    assert_eq!(stored["id"], "first");
    assert_eq!(
        site.entry(&stored["event"], "answered").await["conversation"],
        "first"
    );
    assert_eq!(
        site.get("/api/percepts/runs").await.refusal(),
        (404, "not_found")
    );
}

#[tokio::test]
async fn an_event_that_nobody_wants_is_filtered() {
    let mut host = Host::builder();
    let opened = On::topic("github/issues")
        .when(|percept| Ok(percept.payload::<Value>()?["action"] == "opened"));
    host.assistant(ops(Scripted::new().says("Seen.")))
        .on(opened);
    let site = Site::start(host, server().webhook(github()).unwrap()).await;

    let unheard = site
        .entry(
            &deliver(&site, "star", "1", "{}").await.ok()["id"],
            "filtered",
        )
        .await;
    assert_eq!(unheard["agent"], Value::Null);
    assert_eq!(unheard["detail"], "no agent listens to its topic");

    let closed = json!({"action": "closed"});
    for answer in [
        deliver(&site, "issues", "2", &closed.to_string()).await,
        site.post(
            "/api/percepts",
            json!({"topic": "github/issues", "payload": closed}),
        )
        .await,
    ] {
        let declined = site.entry(&answer.ok()["id"], "filtered").await;
        assert_eq!(declined["agent"], "ops");
        assert_eq!(
            declined["detail"],
            "the `when` of `github/issues` does not hold"
        );
    }
    site.entry(
        &deliver(&site, "issues", "3", r#"{"action": "opened"}"#)
            .await
            .ok()["id"],
        "answered",
    )
    .await;
    let status = site.get("/api/status").await.ok();
    assert_eq!(status["ok"], true);
    assert_eq!(status["agents"][""]["filtered"], 1);
    assert_eq!(status["agents"]["ops"]["filtered"], 2);
}

fn sent_by(kind: &str) -> String {
    json!({"sender": {"type": kind}}).to_string()
}

#[tokio::test]
async fn a_comment_by_a_bot_wakes_nobody_and_its_pull_request_does() {
    let desk = Desk::default();
    let site = desk.open(github(), Timestamp::now()).await;
    for event in [
        "issue_comment",
        "pull_request_review",
        "pull_request_review_comment",
    ] {
        let receipt = deliver(&site, event, event, &sent_by("Bot")).await.ok();
        assert_eq!(receipt["agents"], 0, "{event}");
        assert_eq!(
            site.entry(&receipt["id"], "filtered").await["brakes"],
            json!(["bot"]),
            "{event}"
        );
    }
    deliver(&site, "pull_request", "1", &sent_by("Bot"))
        .await
        .ok();
    deliver(&site, "issue_comment", "2", &sent_by("User"))
        .await
        .ok();
    assert_eq!(
        site.get("/api/status").await.ok()["agents"]["desk"]["brakes"],
        json!({"bot": 3})
    );
    assert_eq!(
        desk.close(site).await,
        ["github/pull_request -", "github/issue_comment -"]
    );
}

#[tokio::test]
async fn a_webhook_can_take_comments_by_bots() {
    let desk = Desk::default();
    let site = desk
        .open(github().bots(true).unwrap(), Timestamp::now())
        .await;
    let receipt = deliver(&site, "issue_comment", "1", &sent_by("Bot"))
        .await
        .ok();
    assert_eq!(
        site.entry(&receipt["id"], "answered").await["brakes"],
        Value::Null
    );
    assert_eq!(desk.close(site).await, ["github/issue_comment -"]);
}
