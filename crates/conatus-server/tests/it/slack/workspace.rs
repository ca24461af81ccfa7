//! A mock of Slack that holds calls to its documented rules, and a host that is installed in it.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use conatus_core::{Assistant, Host, HostBuilder, Timestamp};
use conatus_server::Slack;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::Role;

use crate::site::{Answer, Disk, Site, eventually, server};
use crate::webhooks::{SECRET, hmac};

pub(super) type Socket = WebSocketStream<TokioIo<hyper::upgrade::Upgraded>>;

/// What goes wrong with one call of `chat.postMessage`.
pub(super) enum Fault {
    RateLimit,
    Refuse(&'static str),
    /// The message is posted, and its sender is told of an error.
    LoseTheAnswer,
    /// The message is posted, and its sender hears nothing.
    Hang,
}

#[derive(Default)]
pub(super) struct Inside {
    pub(super) faults: VecDeque<Fault>,
    pub(super) messages: Vec<Value>,
    pub(super) ephemeral: Vec<Value>,
    pub(super) posts: Vec<Instant>,
    sockets: VecDeque<Socket>,
}

#[derive(Clone)]
pub(super) struct Workspace {
    pub(super) inside: Arc<Mutex<Inside>>,
    pub(super) disk: Arc<Disk>,
    address: std::net::SocketAddr,
}

impl Workspace {
    pub(super) async fn new() -> Self {
        let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let workspace = Self {
            inside: Arc::default(),
            disk: Arc::default(),
            address: socket.local_addr().unwrap(),
        };
        let router = axum::Router::new()
            .route("/api/{method}", post(call))
            .route("/link", get(link));
        tokio::spawn(axum::serve(socket, router.with_state(workspace.clone())).into_future());
        workspace
    }

    pub(super) fn app(&self) -> Slack {
        let slack = Slack::new("xoxb-test")
            .unwrap()
            .signing_secret(SECRET)
            .unwrap();
        slack
            .api_url(&format!("http://{}/api/", self.address))
            .unwrap()
    }

    pub(super) fn host(&self, assistant: Assistant) -> HostBuilder {
        let mut host = Host::builder();
        host.store(self.disk.clone())
            .assistant(assistant)
            .on("slack/#")
            .on("alerts/*");
        host
    }

    pub(super) async fn install(&self, assistant: Assistant) -> Site {
        start(self.host(assistant), self.app()).await
    }

    /// The messages, once there are this many.
    pub(super) async fn messages(&self, count: usize) -> Vec<Value> {
        eventually(async || {
            Some(self.inside.lock().messages.clone()).filter(|all| all.len() >= count)
        })
        .await
    }

    /// Stops a site, and gives the thread and text of each message so far.
    pub(super) async fn transcript(&self, site: Site) -> Vec<String> {
        site.host.stop().await;
        let line = |said: &Value| {
            format!(
                "{}: {}",
                said["thread_ts"].as_str().unwrap(),
                said["text"].as_str().unwrap()
            )
        };
        self.inside.lock().messages.iter().map(line).collect()
    }

    pub(super) async fn next_socket(&self) -> Socket {
        eventually(async || self.inside.lock().sockets.pop_front()).await
    }

    fn post_message(&self, mut message: Value) -> Option<Response> {
        let mut inside = self.inside.lock();
        inside.posts.push(Instant::now());
        let fault = inside.faults.pop_front();
        match fault {
            Some(Fault::RateLimit) => {
                return Some(
                    (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "2")]).into_response(),
                );
            }
            Some(Fault::Refuse(code)) => return Some(refuse(code)),
            _ if message["text"].as_str().is_none_or(str::is_empty) => {
                return Some(refuse("no_text"));
            }
            _ if message["text"].as_str()?.chars().count() > 4000 => {
                return Some(refuse("msg_too_long"));
            }
            _ => {}
        }
        message["ts"] = format!("900.{:06}", inside.messages.len()).into();
        inside.messages.push(message.clone());
        match fault {
            Some(Fault::Hang) => None,
            Some(_) => Some(refuse("internal_error")),
            None => Some(
                Json(json!({"ok": true, "channel": message["channel"], "ts": message["ts"]}))
                    .into_response(),
            ),
        }
    }

    /// One message a page, since a page may be shorter than was asked for.
    fn page(&self, form: &HashMap<String, String>) -> Value {
        let inside = self.inside.lock();
        let is_asked =
            |said: &&Value| said["thread_ts"].as_str() == form.get("ts").map(String::as_str);
        let index = form
            .get("cursor")
            .map_or(0, |cursor| cursor.parse().unwrap());
        let found = inside.messages.iter().filter(is_asked).nth(index);
        let whole = found.filter(|_| {
            form.get("include_all_metadata")
                .is_some_and(|asked| asked == "true")
        });
        let next = found.map_or(String::new(), |_| (index + 1).to_string());
        json!({"ok": true, "messages": Vec::from_iter(whole), "response_metadata": {"next_cursor": next}})
    }
}

fn refuse(code: &str) -> Response {
    Json(json!({"ok": false, "error": code})).into_response()
}

async fn call(
    State(slack): State<Workspace>,
    Path(method): Path<String>,
    headers: HeaderMap,
    body: String,
) -> Response {
    let token = if method == "apps.connections.open" {
        "Bearer xapp-test"
    } else {
        "Bearer xoxb-test"
    };
    if headers["authorization"] != token {
        return refuse("invalid_auth");
    }
    let json = body.parse::<Value>();
    let form = form_urlencoded::parse(body.as_bytes())
        .into_owned()
        .collect();
    let answer = match (method.as_str(), json) {
        ("chat.postMessage", Ok(message)) => match slack.post_message(message) {
            Some(response) => return response,
            None => std::future::pending().await,
        },
        ("chat.postEphemeral", Ok(message)) => {
            slack.inside.lock().ephemeral.push(message);
            json!({"ok": true})
        }
        ("chat.update", Ok(update)) => {
            let mut inside = slack.inside.lock();
            let is_it = |said: &&mut Value| {
                said["ts"] == update["ts"] && said["channel"] == update["channel"]
            };
            let Some(message) = inside.messages.iter_mut().find(is_it) else {
                return refuse("message_not_found");
            };
            message["text"] = update["text"].clone();
            message["blocks"] = update["blocks"].clone();
            json!({"ok": true})
        }
        ("conversations.replies" | "conversations.history", Err(_)) => slack.page(&form),
        ("auth.test", _) => json!({"ok": true, "user_id": "UBOT", "bot_id": "B1"}),
        ("apps.connections.open", _) => {
            json!({"ok": true, "url": format!("ws://{}/link?ticket=1", slack.address)})
        }
        _ => return refuse("unknown_method"),
    };
    Json(answer).into_response()
}

async fn link(State(slack): State<Workspace>, request: Request) -> Response {
    let accept = derive_accept_key(request.headers()["sec-websocket-key"].as_bytes());
    tokio::spawn(async move {
        let stream = TokioIo::new(hyper::upgrade::on(request).await.unwrap());
        let socket = WebSocketStream::from_raw_socket(stream, Role::Server, None).await;
        slack.inside.lock().sockets.push_back(socket);
    });
    let headers = [
        ("connection", "upgrade"),
        ("upgrade", "websocket"),
        ("sec-websocket-accept", &accept),
    ];
    (StatusCode::SWITCHING_PROTOCOLS, headers).into_response()
}

pub(super) async fn start(mut host: HostBuilder, slack: Slack) -> Site {
    slack.attach(&mut host).unwrap();
    Site::start(host, server().slack(&slack)).await
}

pub(super) async fn signed(site: &Site, secret: &str, age: Duration, body: String) -> Answer {
    let time = Timestamp::now().checked_sub(age).unwrap().as_second();
    let signature = format!(
        "v0={}",
        hex::encode(hmac(secret.as_bytes(), &format!("v0:{time}:{body}")))
    );
    let request = site
        .anonymous("post", "/slack/events")
        .header("x-slack-request-timestamp", time);
    site.send(request.header("x-slack-signature", signature).body(body))
        .await
}

/// An event of the person `U1` in the channel `C1`, unless it says otherwise, as Slack wraps it.
pub(super) fn callback(fields: Value) -> Value {
    let mut event =
        json!({"type": "message", "user": "U1", "channel": "C1", "channel_type": "channel"});
    event
        .as_object_mut()
        .unwrap()
        .extend(fields.as_object().unwrap().clone());
    json!({"type": "event_callback", "event": event, "authorizations": [{"user_id": "UBOT", "is_bot": true}]})
}

pub(super) fn mention(ts: &str, words: &str) -> Value {
    json!({"type": "app_mention", "ts": ts, "text": format!("<@UBOT> {words}")})
}

pub(super) async fn send(site: &Site, event: Value) {
    signed(site, SECRET, Duration::ZERO, callback(event).to_string())
        .await
        .ok();
}
