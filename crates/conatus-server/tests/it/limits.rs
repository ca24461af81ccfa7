use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use conatus_core::Percept;
use conatus_core::model::{Message, Scripted};
use conatus_core::policy::{Admission, Policies};
use conatus_server::Limits;
use serde_json::json;

use crate::site::{
    Disk, Site, eventually, head, hosting, ops, patient, puppet, server, until_closed,
};

fn limited(change: impl FnOnce(&mut Limits)) -> conatus_server::Server {
    let mut limits = patient();
    change(&mut limits);
    server().limits(limits)
}

async fn site(change: impl FnOnce(&mut Limits)) -> Site {
    Site::start(hosting(ops(Scripted::new().says("Seen."))), limited(change)).await
}

#[tokio::test]
async fn a_large_body_is_refused_whether_or_not_it_announces_its_size() {
    let site = site(|limits| limits.body_bytes = 1000).await;
    let announced = site
        .raw(&head(
            "POST",
            "/api/percepts",
            "Connection: close\r\nContent-Length: 9999999999",
        ))
        .await;
    assert!(until_closed(announced).await.starts_with("HTTP/1.1 413"));
    let chunks = format!("258\r\n{}\r\n", " ".repeat(600)).repeat(2);
    let chunked = site
        .raw(
            &(head(
                "POST",
                "/api/percepts",
                "Connection: close\r\nTransfer-Encoding: chunked",
            ) + &chunks),
        )
        .await;
    assert!(until_closed(chunked).await.contains("too_large"));
}

#[tokio::test]
async fn nesting_is_limited_and_brackets_in_text_do_not_count() {
    let site = site(|_| {}).await;
    let send = async |payload: String| {
        site.send(
            site.request("post", "/api/percepts")
                .body(format!(r#"{{"topic": "alerts/a", "payload": {payload}}}"#)),
        )
        .await
    };
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert_eq!(send(nested(63)).await.status, 202);
    assert_eq!(
        send(format!(r#""\"{}""#, "[".repeat(500))).await.status,
        202
    );
    for depth in [64, 100_000] {
        assert!(send(nested(depth)).await.text.contains("at most 64 levels"));
    }
    assert_eq!(
        site.send(site.request("post", "/api/import").body(nested(100_000)))
            .await
            .status,
        400
    );
}

#[tokio::test]
async fn slow_headers_and_slow_bodies_are_cut_off() {
    let site = site(|limits| {
        (limits.header_time, limits.body_time) = (Duration::from_secs(2), Duration::from_secs(2))
    })
    .await;
    let headers = site
        .raw("GET /health HTTP/1.1\r\nHost: localhost\r\n")
        .await;
    let body = site
        .raw(&(head("POST", "/api/percepts", "Content-Length: 100") + "{"))
        .await;
    assert!(!until_closed(headers).await.contains("200"));
    assert!(until_closed(body).await.starts_with("HTTP/1.1 408"));
}

#[tokio::test]
async fn streams_past_the_limit_are_refused_until_one_closes() {
    let site = site(|limits| limits.streams = 1).await;
    let first = site.follow("/api/events").await;
    assert_eq!(site.get("/api/events").await.refusal(), (429, "overloaded"));
    drop(first);
    eventually(async || {
        site.request("get", "/api/events")
            .send()
            .await
            .unwrap()
            .error_for_status()
            .ok()
    })
    .await;
}

#[tokio::test]
async fn connections_past_the_limit_are_told_to_come_back() {
    let site =
        site(|limits| (limits.connections, limits.header_time) = (2, Duration::from_secs(600)))
            .await;
    let health =
        async || until_closed(site.raw(&head("GET", "/health", "Connection: close")).await).await;
    // The site's own client keeps the other one.
    let held = site.raw("GET").await;
    let refused = health().await;
    assert!(refused.starts_with("HTTP/1.1 503"), "{refused}");
    assert!(refused.contains("retry-after"), "{refused}");
    drop(held);
    eventually(async || health().await.starts_with("HTTP/1.1 200").then_some(())).await;
}

#[tokio::test]
async fn a_full_mailbox_refuses_in_time_and_stores_nothing() {
    let (model, _tell) = puppet();
    let mut host = hosting(ops(model));
    host.policies(Policies::new().admission(|_, mailbox| {
        if mailbox.len < 1 {
            Admission::Accept
        } else {
            Admission::Full
        }
    }));
    let site = Site::start(
        host,
        limited(|limits| limits.room_time = Duration::from_millis(20)),
    )
    .await;
    let fill = || site.host.deliver(Percept::signal("alerts/a").with_key("k"));
    let percept = || site.post("/api/percepts", json!({"topic": "alerts/a", "key": "k"}));
    fill().await.unwrap();
    site.event("/api/conversations/ops.k", "model_request_started")
        .await;
    fill().await.unwrap();
    assert_eq!(percept().await.refusal(), (429, "overloaded"));
    assert_eq!(
        site.turn("/api/conversations/ops.k", "Hi").await.refusal(),
        (429, "overloaded")
    );
    assert_eq!(site.get("/api/snapshot").await.ok()["queued_items"], 1);
}

#[tokio::test]
async fn a_failed_write_acknowledges_nothing_and_its_retry_is_no_repeat() {
    let disk = Arc::<Disk>::default();
    let mut host = hosting(ops(Scripted::new().says("Seen.")));
    host.store(disk.clone());
    let site = Site::start(host, server()).await;
    let path = site.conversation().await;
    let percept = json!({"topic": "alerts/a", "id": "1"});
    disk.full.store(true, Ordering::SeqCst);
    assert_eq!(
        site.post("/api/percepts", percept.clone()).await.refusal(),
        (503, "store_failed")
    );
    assert_eq!(
        site.turn(&path, "Hi").await.refusal(),
        (503, "store_failed")
    );
    assert_eq!(
        site.post("/api/conversations", json!({})).await.refusal(),
        (503, "store_failed")
    );
    disk.full.store(false, Ordering::SeqCst);
    assert_eq!(
        site.post("/api/percepts", percept.clone()).await.ok(),
        json!({"id": "1", "agents": 1, "duplicate": false})
    );
    assert_eq!(
        site.post("/api/percepts", percept).await.ok(),
        json!({"id": "1", "agents": 0, "duplicate": true})
    );
    assert_eq!(
        site.post("/api/percepts", json!({"topic": "alrts/a"}))
            .await
            .refusal(),
        (422, "unrouted")
    );
}

#[tokio::test]
async fn a_client_that_stops_reading_loses_its_place() {
    let site =
        site(|limits| (limits.streams, limits.body_time) = (1, Duration::from_millis(200))).await;
    let conversation = site.host.assistant("ops").unwrap().open("long").unwrap();
    conversation
        .add(vec![Message::user("x".repeat(100_000)); 200])
        .await
        .unwrap();
    let stalled = site
        .raw(&head(
            "GET",
            "/api/conversations/long/events",
            "Accept: text/event-stream",
        ))
        .await;
    stalled.readable().await.unwrap();
    eventually(async || {
        site.request("get", "/api/events")
            .send()
            .await
            .unwrap()
            .error_for_status()
            .ok()
    })
    .await;
}
