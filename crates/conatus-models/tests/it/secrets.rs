//! Credentials stay out of errors, debug output and logs.

use std::fmt::{Debug, Write};
use std::sync::{Arc, Mutex};

use conatus_models::{Builder, Provider};
use serde_json::json;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use crate::server::{APIS, Answer, Server, closed_port, hello};

const KEY: &str = "sk-MARKER9f3b7c1d5e8aQZXW";

#[derive(Clone, Default)]
struct Log(Arc<Mutex<String>>);

impl Subscriber for Log {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn event(&self, event: &Event<'_>) {
        let mut log = self.0.lock().unwrap();
        event.record(&mut |name: &tracing::field::Field, value: &dyn Debug| {
            writeln!(log, "{name}={value:?}").unwrap()
        });
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

fn every_way_to_give_a_key(name: &str, address: &str) -> [Builder; 10] {
    let at = |url: String| Provider::builder(name).base_url(url).variables(|_| None);
    let plain = || at(format!("http://{address}"));
    [
        plain().api_key(KEY),
        plain().variables(|name| name.ends_with("_KEY").then(|| KEY.into())),
        plain().bearer_token(KEY),
        plain().header("x-token", format!("Token {KEY}")),
        at(format!("http://user:{KEY}@{address}")),
        at(format!("http://{KEY}@{address}")),
        at(format!("http://{address}/{KEY}/v1")),
        at(format!("http://{address}/{}", KEY.replace('M', "%4D"))),
        at(format!("http://{address}/?key={KEY}")),
        at(format!(
            "http://{address}/?a=b&token={}",
            KEY.replace('M', "%4D")
        )),
    ]
}

fn assert_clean(text: &str) {
    assert!(
        !["MARKER", "sk-MA", "9f3b7c1d", "QZXW"]
            .iter()
            .any(|part| text.contains(part)),
        "{text}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_key_shows_nowhere_when_a_request_fails() {
    let log = Log::default();
    tracing::subscriber::set_global_default(log.clone()).unwrap();
    let echo = format!(
        "Bad key {KEY}, or 'sk-MA***QZXW'. It has 9f3b7c1d5e, ends in QZXW. See sk-MA... or ...QZXW"
    );
    let refusing = Server::giving([Answer::error(503, &echo)]).await;
    let failing = Server::giving([Answer::json(json!({"error": echo}))]).await;
    let garbling = Server::giving([Answer::json(
        json!({"choices": KEY, "done": KEY, "output": KEY, "content": KEY, "candidates": KEY}),
    )])
    .await;
    let (_port, closed) = closed_port();
    for address in [&closed, &refusing.url, &failing.url, &garbling.url] {
        for name in APIS {
            for builder in every_way_to_give_a_key(name, address.trim_start_matches("http://")) {
                let shown = format!("{builder:?}");
                let model = builder.retries(1).build().unwrap();
                let error = hello(&model, false).await.unwrap_err();
                assert_clean(&format!("{shown} {model:?} {error} {error:?}"));
            }
        }
    }
    let log = log.0.lock().unwrap();
    assert!(log.contains("Bad key [redacted], or"), "{log}");
    assert_clean(&log);
}

#[test]
fn a_key_shows_nowhere_when_the_options_are_wrong() {
    let builder = || {
        Provider::builder("openai:m")
            .variables(|_| None)
            .base_url("http://127.0.0.1:1")
    };
    for builder in [
        builder().api_key(format!("{KEY}\nmore")),
        builder().header("x-token", format!("{KEY}\0")),
        builder().header(format!("x-token: {KEY}"), ""),
        builder().base_url(format!("htp://user:{KEY}@127.0.0.1")),
        builder().base_url(KEY),
        builder().api_key_env(KEY),
    ] {
        assert_clean(&format!("{:?}", builder.build().unwrap_err()));
    }
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let elsewhere = Server::giving([Answer::saying("Hi.")]).await;
    let server = Server::giving([Answer::raw(307, "").header(
        "location",
        &format!("{}/moved/{KEY}?key={KEY}", elsewhere.url),
    )])
    .await;
    for name in APIS {
        let error = hello(&server.builder(name).api_key(KEY).build().unwrap(), false)
            .await
            .unwrap_err();
        assert!(
            error
                .message
                .contains(&format!("redirected to an address at {}:", elsewhere.url)),
            "{error}"
        );
        assert_clean(&error.message);
    }
    assert!(elsewhere.received().is_empty());
}

#[tokio::test]
async fn a_path_that_a_server_quotes_keeps_only_the_words_of_the_api() {
    // Not `KEY`, which other tests have the whole process conceal.
    let path = "/gw-71c0e2d4b6a8/openai/v1/chat/completions";
    let server = Server::giving([Answer::error(404, &format!("Cannot POST {path}"))]).await;
    let builder = server.builder("openai:m");
    let model = builder.base_url(format!("{}{path}", server.url)).build();
    let error = hello(&model.unwrap(), false).await.unwrap_err();
    let expected = "Cannot POST /[redacted]/openai/v1/chat/completions";
    assert!(error.message.contains(expected), "{error}");
}

#[tokio::test]
async fn what_a_server_says_stays_one_bounded_line_of_text() {
    let server = Server::giving([Answer::error(
        400,
        &format!("\u{1b}[2Jbad\r\nnews {}", "é ".repeat(9_000)),
    )])
    .await;
    let message = hello(&server.model("openai:m"), false)
        .await
        .unwrap_err()
        .message;
    assert!(message.contains("bad  news"), "{message}");
    assert!(!message.contains(char::is_control), "{message}");
    assert!(message.len() < 2_200, "{message}");
}

#[tokio::test]
async fn a_providers_credentials_are_kept_from_tools_and_its_other_settings_are_not() {
    use conatus_core::tool::Secret;

    let server = Server::giving([Answer::saying("Hi.")]).await;
    let keyed = server
        .builder("openai:m")
        .api_key("sk-kept-from-tools-1")
        .header("x-auth", "Key in-a-header-2");
    let _keyed = keyed
        .header("HTTP-Referer", "https://shop.example")
        .build()
        .unwrap();
    let _fixed = server
        .builder("azure:m")
        .bearer_token("a-fixed-token-3")
        .build()
        .unwrap();
    let shown = Secret::conceal_all(
        "sk-kept-from-tools-1 in-a-header-2 a-fixed-token-3 https://shop.example",
    );
    assert_eq!(
        shown,
        "[redacted] [redacted] [redacted] https://shop.example"
    );

    let issued = std::sync::atomic::AtomicU32::new(0);
    let next = move || {
        format!(
            "rotating-{:02}",
            issued.fetch_add(1, std::sync::atomic::Ordering::Relaxed)
        )
    };
    let model = server
        .builder("azure:m")
        .bearer_token_from(move || std::future::ready(Ok(next())))
        .build()
        .unwrap();
    for _ in 0..17 {
        hello(&model, false).await.unwrap();
    }
    assert_eq!(
        Secret::conceal_all("rotating-00 rotating-01 rotating-16"),
        "rotating-00 [redacted] [redacted]"
    );
}
