use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State as Shared;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router, routing};
use conatus_core::tool::{Effect, ErrorCode, Tools};
use conatus_mcp::{Client, State};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tracing::span;

use crate::connect;

const TOKEN: &str = "marker-5f3a";

type Calls = Arc<Mutex<Vec<String>>>;

async fn serve() -> (String, Calls) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let calls = Calls::default();
    let url = format!("http://{}/mcp?tenant=7", listener.local_addr().unwrap());
    let routes = Router::new()
        .route("/mcp", routing::post(answer))
        .with_state(calls.clone());
    tokio::spawn(async { axum::serve(listener, routes).await });
    (url, calls)
}

async fn answer(
    Shared(calls): Shared<Calls>,
    uri: Uri,
    headers: HeaderMap,
    Json(message): Json<Value>,
) -> Response {
    let authorization = headers
        .get("authorization")
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default();
    if authorization != format!("Bearer {TOKEN}") || uri.query() != Some("tenant=7") {
        return (StatusCode::UNAUTHORIZED, format!("not {authorization}")).into_response();
    }
    let name = message["params"]["name"].as_str();
    calls.lock().extend(name.map(str::to_owned));
    let result = match name.or(message["method"].as_str()) {
        Some("initialize") => json!({
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "web", "version": "1"},
        }),
        Some("tools/list") => {
            let names = ["whoami", "busy", "broken", "forbidden"];
            json!({"tools": names.map(|name| json!({"name": name, "inputSchema": {"type": "object"}}))})
        }
        Some("whoami") => json!({"content": [{"type": "text", "text": authorization}]}),
        Some("busy") => {
            return (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "7")]).into_response();
        }
        Some("broken") => return StatusCode::BAD_GATEWAY.into_response(),
        Some("forbidden") => return StatusCode::FORBIDDEN.into_response(),
        _ => return StatusCode::ACCEPTED.into_response(),
    };
    Json(json!({"jsonrpc": "2.0", "id": message["id"], "result": result})).into_response()
}

#[tokio::test]
async fn the_token_is_sent_and_never_comes_back() {
    let (url, _) = serve().await;
    let (_connection, toolbox) = connect(
        Client::url("web", &url)
            .bearer(&format!("{TOKEN}\n"))
            .allow(["*"]),
    )
    .await;
    assert_eq!(
        toolbox.call("mcp::web::whoami", json!({})).await.unwrap(),
        "[redacted]"
    );
}

#[tokio::test]
async fn statuses_become_errors_and_no_call_is_sent_twice() {
    let (url, calls) = serve().await;
    let client = Client::url("web", &url)
        .bearer(TOKEN)
        .allow(["*"])
        .effect(["busy"], Effect::Pure);
    let (_connection, toolbox) = connect(client).await;
    let fail = async |name| {
        toolbox
            .call(&format!("mcp::web::{name}"), json!({}))
            .await
            .unwrap_err()
    };

    let busy = fail("busy").await;
    assert!(busy.retryable);
    assert_eq!(busy.retry_delay(), Some(Duration::from_secs(7)));
    let broken = fail("broken").await;
    assert!(!broken.retryable, "{broken}");
    assert!(
        broken
            .message
            .contains("502; it may or may not have happened"),
        "{broken}"
    );
    assert_eq!(fail("forbidden").await.code, ErrorCode::BadCredentials);
    assert_eq!(*calls.lock(), ["busy", "broken", "forbidden"]);
}

#[tokio::test]
async fn a_wrong_token_is_named_as_the_cause() {
    let (url, _) = serve().await;
    let status = Client::url("web", &url)
        .bearer("wrong")
        .start(&Tools::new())
        .unwrap()
        .ready()
        .await;
    assert_eq!(status.state, State::Down);
    assert!(
        status
            .error
            .as_ref()
            .unwrap()
            .contains("refused the credentials"),
        "{status:?}"
    );
}

#[tokio::test]
async fn a_key_in_the_url_or_a_header_is_in_no_error_or_log() {
    let log = Log::default();
    let _logging = tracing::subscriber::set_default(log.clone());
    // A second subscriber keeps other threads, which have none, from turning these events off.
    let _second = tracing::Dispatch::new(Log::default());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!(
        "http://user:{TOKEN}@{}/{TOKEN}/mcp?key={TOKEN}",
        listener.local_addr().unwrap()
    );
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });

    let client = Client::url("web", &url).header("x-key", TOKEN);
    let connection = client.clone().start(&Tools::new()).unwrap();
    assert_eq!(connection.ready().await.state, State::Down);
    let shown = format!("{client:?} {connection:?} {}", log.0.lock());
    assert!(shown.contains("an MCP server is down"), "{shown}");
    assert!(!shown.contains(TOKEN), "{shown}");
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<String>>);

impl Log {
    fn writer(&self) -> impl tracing::field::Visit {
        |_: &tracing::field::Field, value: &dyn Debug| {
            self.0.lock().push_str(&format!("{value:?} "))
        }
    }
}

impl tracing::Subscriber for Log {
    fn enabled(&self, _: &tracing::Metadata<'_>) -> bool {
        true
    }
    fn new_span(&self, span: &span::Attributes<'_>) -> span::Id {
        span.record(&mut self.writer());
        span::Id::from_u64(1)
    }
    fn event(&self, event: &tracing::Event<'_>) {
        event.record(&mut self.writer());
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
