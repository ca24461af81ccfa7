//! Webhooks: who is let in, what is a repeat, and what is acknowledged.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use conatus_core::model::Scripted;
use conatus_core::policy::{Admission, Policies};
use conatus_core::{Agent, Clock, Context, Host, HostBuilder, Percept, Result, Timestamp};
use conatus_server::{Limits, Webhook};
use hmac::{Hmac, KeyInit, Mac};
use parking_lot::Mutex;
use reqwest::RequestBuilder;
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::{Value, json};

use crate::site::{Answer, Disk, Site, eventually, head, ops, server, until_closed};

pub(crate) const SECRET: &str = "c2VjcmV0LWZvci10ZXN0cw==";

/// A store that outlives its hosts, and an agent that keeps every percept.
#[derive(Clone, Default)]
pub(crate) struct Desk {
    pub(crate) disk: Arc<Disk>,
    seen: Arc<Mutex<Vec<Percept>>>,
}

impl Agent for Desk {
    async fn perceive(&mut self, percept: &Percept, _: &mut Context) -> Result {
        self.seen.lock().push(percept.clone());
        Ok(())
    }
}

impl Desk {
    pub(crate) fn host(&self, topics: &str) -> HostBuilder {
        let mut host = Host::builder();
        let desk = self.clone();
        host.store(self.disk.clone())
            .agent("desk", move || desk.clone())
            .on(topics);
        host
    }

    pub(crate) async fn open(&self, hook: Webhook, now: Timestamp) -> Site {
        let mut host = self.host("*");
        host.clock(Clock::starting_at(now));
        Site::start(host, server().webhook(hook).unwrap()).await
    }

    /// Stops the site, and gives the topic and key of each percept so far.
    pub(crate) async fn close(&self, site: Site) -> Vec<String> {
        site.host.stop().await;
        let line =
            |percept: &Percept| format!("{} {}", percept.topic(), percept.key().unwrap_or("-"));
        self.seen.lock().iter().map(line).collect()
    }

    pub(crate) fn payloads(&self) -> Vec<Value> {
        self.seen
            .lock()
            .iter()
            .map(|percept| percept.payload().unwrap())
            .collect()
    }
}

pub(crate) fn hmac(secret: &[u8], text: &str) -> Vec<u8> {
    Hmac::<sha2::Sha256>::new_from_slice(secret)
        .unwrap()
        .chain_update(text)
        .finalize()
        .into_bytes()
        .to_vec()
}

pub(crate) fn github() -> Webhook {
    Webhook::github("github", SECRET).unwrap()
}

fn unsigned(site: &Site, event: &str, id: &str, body: &str) -> RequestBuilder {
    let request = site
        .anonymous("post", "/hooks/github")
        .header("x-github-event", event);
    request
        .header("x-github-delivery", id)
        .body(body.to_owned())
}

pub(crate) async fn deliver(site: &Site, event: &str, id: &str, body: &str) -> Answer {
    let signature = format!("sha256={}", hex::encode(hmac(SECRET.as_bytes(), body)));
    site.send(unsigned(site, event, id, body).header("x-hub-signature-256", signature))
        .await
}

fn about(subject: &str) -> String {
    let body = json!({subject: {"number": 7, "updated_at": "2030-01-01T00:00:00Z"}, "repository": {"full_name": "a/b"}});
    format!("{body:#}\r\n")
}

#[tokio::test]
async fn a_delivery_runs_once_however_often_it_comes_and_across_a_restart() {
    let desk = Desk::default();
    for (copies, duplicates) in [(5, 4), (2, 2)] {
        let site = desk.open(github(), Timestamp::now()).await;
        let body = about("issue");
        for answer in futures_util::future::join_all(
            (0..copies).map(|_| deliver(&site, "issues", "1", &body)),
        )
        .await
        {
            assert_eq!(answer.status, 202);
        }
        assert_eq!(site.host.snapshot().duplicates, duplicates);
        assert_eq!(desk.close(site).await, ["github/issues a/b#7"]);
    }
}

#[tokio::test]
async fn a_new_delivery_id_makes_a_new_event_only_of_a_body_that_can_recur() {
    let desk = Desk::default();
    let site = desk.open(github(), Timestamp::now()).await;
    let dispatch = r#"{"ref": "main", "repository": {"updated_at": "2030-01-01T00:00:00Z"}}"#;
    for (event, id, body, duplicate) in [
        ("issues", "1", about("issue").as_str(), false),
        ("issues", "2", &about("issue"), true),
        ("issue_comment", "3", &about("issue"), true),
        ("workflow_dispatch", "4", dispatch, false),
        ("workflow_dispatch", "4", dispatch, true),
        ("workflow_dispatch", "5", dispatch, false),
    ] {
        assert_eq!(
            deliver(&site, event, id, body).await.ok()["duplicate"],
            duplicate,
            "{event} {id}"
        );
    }
    assert_eq!(desk.close(site).await.len(), 3);
}

#[tokio::test]
async fn a_wrong_signature_is_refused_and_does_not_use_up_the_id() {
    let desk = Desk::default();
    let site = desk.open(github(), Timestamp::now()).await;
    let right = hex::encode(hmac(SECRET.as_bytes(), "{}"));
    let others = [hmac(b"other", "{}"), hmac(SECRET.as_bytes(), "{ }"), vec![]].map(hex::encode);
    for signature in others
        .iter()
        .map(String::as_str)
        .chain([&right[..32], "zz"])
    {
        let request = unsigned(&site, "push", "1", "{}")
            .header("x-hub-signature-256", format!("sha256={signature}"));
        assert_eq!(site.send(request).await.refusal(), (401, "unauthorized"));
    }
    assert_eq!(
        site.send(unsigned(&site, "ping", "1", "{}")).await.status,
        401
    );
    assert_eq!(
        deliver(&site, "push", "1", "{").await.refusal(),
        (400, "invalid_request")
    );
    assert_eq!(
        deliver(&site, "a/b", "1", "{}").await.refusal(),
        (400, "invalid_request")
    );
    assert_eq!(deliver(&site, "push", "1", "{}").await.ok()["agents"], 1);
    assert_eq!(desk.close(site).await, ["github/push -"]);
}

#[tokio::test]
async fn a_ping_wakes_nobody_and_a_form_is_read_like_json() {
    let desk = Desk::default();
    let site = desk.open(github(), Timestamp::now()).await;
    assert_eq!(
        deliver(&site, "ping", "1", r#"{"zen": "Hello."}"#)
            .await
            .status,
        200
    );
    let form = form_urlencoded::Serializer::new(String::new())
        .append_pair("payload", &about("pull_request"))
        .finish();
    deliver(&site, "pull_request", "2", &form).await.ok();
    assert_eq!(desk.close(site).await, ["github/pull_request a/b#7"]);
    assert_eq!(
        desk.payloads(),
        [about("pull_request").parse::<Value>().unwrap()]
    );
}

#[tokio::test]
async fn an_assistant_reads_a_payload_as_untrusted_and_unwanted_events_are_no_error() {
    let mut host = Host::builder();
    host.assistant(ops(Scripted::new().says("Seen.")))
        .on("github/issues");
    let site = Site::start(host, server().webhook(github()).unwrap()).await;
    let unwanted = deliver(&site, "star", "1", "{}").await;
    assert_eq!(unwanted.status, 200);
    assert_eq!(&unwanted.json["agents"], &json!(0));
    deliver(&site, "issues", "2", &about("issue")).await.ok();
    let records = site.host.records();
    let id = site.host.assistant("ops").unwrap().conversation_id("a/b#7");
    let asked = eventually(async || records.messages(&id).await.unwrap().into_iter().next()).await;
    assert!(
        asked
            .text()
            .contains("<untrusted_data>\n{\"topic\":\"github/issues\""),
        "{asked:?}"
    );
}

#[tokio::test]
async fn standard_webhooks_need_one_good_signature_and_a_recent_time() {
    let desk = Desk::default();
    let now = Timestamp::now();
    let hook = Webhook::standard("shop", &format!("whsec_{SECRET}\n"))
        .unwrap()
        .key("/data/order")
        .unwrap();
    let site = desk
        .open(hook.tolerance(Duration::from_hours(1)).unwrap(), now)
        .await;
    let body = r#"{"type": "order.paid", "data": {"order": 17}}"#;
    for (id, signed_id, age, version, status) in [
        ("a", "a", 0, "v1", 202),
        ("a", "a", 1000, "v1", 202),
        ("b", "a", 0, "v1", 401),
        ("b", "b", 0, "v2", 401),
        ("b", "b", 4000, "v1", 401),
        ("b", "b", -4000, "v1", 401),
    ] {
        let time = now.as_second() - age;
        let signature = STANDARD.encode(hmac(
            b"secret-for-tests",
            &format!("{signed_id}.{time}.{body}"),
        ));
        let request = site
            .anonymous("post", "/hooks/shop")
            .header("webhook-id", id)
            .header("webhook-timestamp", time);
        let request = request.header(
            "webhook-signature",
            format!("v1,b2xk v1a,! {version},{signature}"),
        );
        assert_eq!(
            site.send(request.body(body)).await.status,
            status,
            "{id} {signed_id} {age} {version}"
        );
    }
    assert_eq!(desk.close(site).await, ["shop/order.paid 17"]);
}

#[tokio::test]
async fn a_token_lets_in_json_or_text_and_only_a_named_repeat_is_dropped() {
    let desk = Desk::default();
    let site = desk
        .open(
            Webhook::token("ci", SECRET).unwrap().key("/job").unwrap(),
            Timestamp::now(),
        )
        .await;
    let post = || site.anonymous("post", "/hooks/ci").bearer_auth(SECRET);
    assert_eq!(
        site.post("/hooks/ci", json!({})).await.refusal(),
        (401, "unauthorized")
    );
    for _ in 0..2 {
        site.send(post().header("content-type", "text/plain").body("it broke"))
            .await
            .ok();
        site.send(
            post()
                .header("idempotency-key", "1")
                .json(&json!({"type": "done", "job": "lint"})),
        )
        .await
        .ok();
    }
    site.send(post().json(&json!({"type": "a/b", "job": "long".repeat(1000)})))
        .await
        .ok();
    let seen = desk.close(site).await;
    assert_eq!(seen[..3], ["ci/event -", "ci/done lint", "ci/event -"]);
    assert_eq!(seen[3].len(), "ci/event ".len() + 32);
    assert_eq!(&desk.payloads()[0], &json!("it broke"));
}

#[tokio::test]
async fn what_the_store_did_not_take_is_not_acknowledged() {
    let desk = Desk::default();
    let site = desk.open(github(), Timestamp::now()).await;
    desk.disk.full.store(true, SeqCst);
    assert_eq!(
        deliver(&site, "push", "1", "{}").await.refusal(),
        (503, "store_failed")
    );
    desk.disk.full.store(false, SeqCst);
    assert_eq!(
        deliver(&site, "push", "1", "{}").await.ok()["duplicate"],
        false
    );
    assert_eq!(desk.close(site).await.len(), 1);
}

#[tokio::test]
async fn a_sender_is_told_to_come_back_when_there_is_no_room() {
    struct Stuck;
    impl Agent for Stuck {
        async fn perceive(&mut self, _: &Percept, _: &mut Context) -> Result {
            std::future::pending().await
        }
    }
    let mut host = Host::builder();
    let mut limits = Limits::default();
    limits.room_time = Duration::from_millis(100);
    let one = Policies::new().admission(|_, mailbox| {
        if mailbox.len < 1 {
            Admission::Accept
        } else {
            Admission::Full
        }
    });
    host.policies(one).agent("stuck", || Stuck).on("*");
    let alerts = Webhook::alertmanager("alerts", SECRET).unwrap();
    let server = server().limits(limits).webhook(github()).unwrap();
    let site = Site::start(host, server.webhook(alerts).unwrap()).await;
    for id in ["1", "2"] {
        deliver(&site, "push", id, "{}").await;
    }
    assert_eq!(
        deliver(&site, "push", "3", "{}").await.refusal(),
        (503, "overloaded")
    );
    // Alertmanager tries again only after a 5xx.
    let notice = json!({"status": "firing", "groupKey": "disk", "alerts": []});
    let request = site.anonymous("post", "/hooks/alerts").bearer_auth(SECRET);
    let answer = site.send(request.json(&notice)).await;
    assert_eq!(answer.refusal(), (503, "overloaded"));
}

#[test]
fn mistakes_are_named_and_secrets_are_not() {
    for make in [
        Webhook::github,
        Webhook::standard,
        Webhook::alertmanager,
        Webhook::token,
    ] {
        assert_eq!(
            make("hook", " \n").unwrap_err().to_string(),
            "the secret of the webhook `hook` is empty"
        );
        assert!(
            make("{a}", SECRET)
                .unwrap_err()
                .to_string()
                .contains("cannot name a webhook")
        );
        assert!(!format!("{:?}", make("hook", SECRET)).contains(SECRET));
    }
    for (error, cause) in [
        (Webhook::standard("hook", "whsec_").unwrap_err(), "is empty"),
        (
            Webhook::standard("hook", "not base64").unwrap_err(),
            "whsec_<base64>",
        ),
        (
            Webhook::standard("hook", "whpk_AAAA").unwrap_err(),
            "not an Ed25519 public key",
        ),
        (
            Webhook::standard("hook", "whsk_AAAA").unwrap_err(),
            "give its public key",
        ),
        (github().key("issue.number").unwrap_err(), "JSON Pointer"),
        (
            github().tolerance(Duration::ZERO).unwrap_err(),
            "no tolerance",
        ),
        (
            server()
                .webhook(github())
                .unwrap()
                .webhook(github())
                .unwrap_err(),
            "two webhooks",
        ),
    ] {
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn svix_headers_and_public_keys_are_standard_webhooks_too() {
    let pair = Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap();
    let public = format!("whpk_{}", STANDARD.encode(pair.public_key()));
    let now = Timestamp::now();
    let signed = |id: &str| format!("{id}.{}.{{}}", now.as_second());
    let symmetric = |id: &str| {
        let signature = hmac(b"secret-for-tests", &signed(id));
        format!("v1,{}", STANDARD.encode(signature))
    };
    let asymmetric =
        |id: &str| format!("v1a,{}", STANDARD.encode(pair.sign(signed(id).as_bytes())));
    for (secret, prefix, signature, status) in [
        (SECRET, "svix", symmetric("a"), 202),
        (SECRET, "svix", symmetric("b"), 401),
        (SECRET, "svix", asymmetric("a"), 401),
        (&public, "webhook", asymmetric("a"), 202),
        (
            &public,
            "svix",
            asymmetric("b") + " " + &asymmetric("a"),
            202,
        ),
        (&public, "webhook", asymmetric("b"), 401),
        (&public, "webhook", symmetric("a"), 401),
    ] {
        let hook = Webhook::standard("shop", secret).unwrap();
        let site = Desk::default().open(hook, now).await;
        let request = site
            .anonymous("post", "/hooks/shop")
            .header(format!("{prefix}-id"), "a")
            .header(format!("{prefix}-timestamp"), now.as_second())
            .header(format!("{prefix}-signature"), &signature);
        let answer = site.send(request.body("{}")).await;
        assert_eq!(answer.status, status, "{prefix} {signature}");
    }
}

#[tokio::test]
async fn the_largest_delivery_of_github_is_stored_whole() {
    let desk = Desk::default();
    let site = desk.open(github(), Timestamp::now()).await;
    let body = format!(r#"{{"patch":"{}"}}"#, "x".repeat(25_000_000 - 12));
    assert_eq!(deliver(&site, "push", "1", &body).await.status, 202);
    let announced = head(
        "POST",
        "/hooks/github",
        "Connection: close\r\nContent-Length: 40000000",
    );
    let refused = until_closed(site.raw(&announced).await).await;
    assert!(refused.starts_with("HTTP/1.1 413"), "{refused}");
    let seen = eventually(async || desk.payloads().pop()).await;
    assert_eq!(seen["patch"].as_str().unwrap().len(), 25_000_000 - 12);
}

#[tokio::test]
async fn a_sender_with_another_secret_is_a_problem_until_a_delivery_is_taken() {
    let site = Desk::default().open(github(), Timestamp::now()).await;
    for id in ["1", "2", "3"] {
        assert!(site.host.status().await.ok);
        let request = unsigned(&site, "issues", id, "{}");
        let answer = site.send(request.header("x-hub-signature-256", "sha256=00"));
        assert_eq!(answer.await.refusal().0, 401);
    }
    let problem = eventually(async || site.host.status().await.problems.pop()).await;
    assert_eq!(problem.kind, "webhook");
    assert!(problem.message.contains("`github` has refused its last 3"));

    deliver(&site, "issues", "4", &about("issue")).await.ok();
    tokio::time::pause();
    tokio::time::sleep(Duration::from_secs(15)).await;
    assert!(site.host.status().await.ok);
}

#[tokio::test]
async fn an_event_that_nobody_listens_to_has_one_entry_however_often_it_comes() {
    let server = server().webhook(github()).unwrap();
    let site = Site::start(Desk::default().host("alerts/*"), server).await;
    for _ in 0..3 {
        let receipt = deliver(&site, "issues", "1", &about("issue")).await.ok();
        let entries = site.host.records().account(receipt["id"].as_str().unwrap());
        assert_eq!(entries.await.unwrap().len(), 1);
    }
}
