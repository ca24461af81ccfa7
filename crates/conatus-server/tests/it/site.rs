//! A host behind a listener, and a client that holds every JSON response to the OpenAPI document.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use conatus_core::event::Event;
use conatus_core::model::{
    Delta, Finish, Message, Model, ModelError, OnDelta, Reply, Request, Scripted, Usage,
};
use conatus_core::store::{Batch, MemoryStore, Scan, Store, StoreError, Table};
use conatus_core::tool::{Effect, Tool, ToolError};
use conatus_core::{Assistant, BoxFuture, Host, HostBuilder};
use conatus_server::{Limits, Server, Token};
use reqwest::header::HeaderMap;
use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::{Mutex, mpsc};

pub(crate) const TOKEN: &str = "a-token-for-tests";
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(crate) struct Site {
    pub(crate) host: Host,
    pub(crate) address: SocketAddr,
    pub(crate) openapi: Arc<Value>,
    client: Client,
}

#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) text: String,
    pub(crate) json: Value,
}

impl Answer {
    #[track_caller]
    pub(crate) fn ok(self) -> Value {
        assert!((200..300).contains(&self.status), "{self:?}");
        self.json
    }

    /// The status and the code of an error.
    pub(crate) fn refusal(&self) -> (u16, &str) {
        assert!(
            self.json["error"]["message"]
                .as_str()
                .is_some_and(|message| !message.is_empty()),
            "{self:?}"
        );
        assert_eq!(
            self.headers.contains_key("retry-after"),
            matches!(self.status, 429 | 503),
            "{self:?}"
        );
        (self.status, self.json["error"]["code"].as_str().unwrap())
    }
}

pub(crate) fn server() -> Server {
    Server::new(Token::new(TOKEN).unwrap()).limits(patient())
}

/// Limits that a busy machine does not reach.
pub(crate) fn patient() -> Limits {
    let mut limits = Limits::default();
    limits.room_time = PATIENCE;
    limits.header_time = PATIENCE;
    limits
}

pub(crate) fn client() -> Client {
    let loopback = "http://127.0.0.1".parse().unwrap();
    conatus_http::Route::to(&loopback)
        .client()
        .unwrap()
        .timeout(PATIENCE)
        .build()
        .unwrap()
}

pub(crate) fn ops(model: impl Model) -> Assistant {
    Assistant::new(model).named("ops")
}

pub(crate) fn hosting(assistant: Assistant) -> HostBuilder {
    let mut host = Host::builder();
    host.assistant(assistant).on("alerts/*");
    host.drain(Duration::from_millis(50));
    host
}

/// An external tool that gives its arguments back.
pub(crate) fn restart() -> Tool {
    let schema = json!({"type": "object", "properties": {"service": {"type": "string"}, "password": {"type": "string"}}});
    let echo =
        |call: conatus_core::tool::Invocation| async move { Ok::<_, ToolError>(call.arguments) };
    Tool::dynamic("restart", "Restart a service.", schema, echo).effect(Effect::External)
}

pub(crate) fn restarting() -> Scripted {
    Scripted::new()
        .calls("restart", json!({"service": "db", "password": "hunter2"}))
        .says("Restarted.")
        .says("Again.")
}

/// The fault of a model, which lasts until a test mends it.
#[derive(Clone)]
pub(crate) struct Outage(Arc<parking_lot::Mutex<Option<ModelError>>>);

impl Outage {
    /// One that stored work waits out.
    pub(crate) fn new() -> Self {
        Self::of(ModelError::retryable("connection refused"))
    }

    pub(crate) fn of(error: ModelError) -> Self {
        Self(Arc::new(Some(error).into()))
    }

    pub(crate) fn end(&self) {
        *self.0.lock() = None;
    }
}

impl Model for Outage {
    fn name(&self) -> &str {
        "test:unsteady"
    }

    fn reply<'a>(
        &'a self,
        _: Request<'a>,
        _: Option<OnDelta<'a>>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        let reply = match self.0.lock().clone() {
            Some(error) => Err(error),
            None => Ok(Reply::new(
                Message::assistant("Back."),
                Finish::Stop,
                Usage::new(10, 1),
            )),
        };
        Box::pin(std::future::ready(reply))
    }
}

/// Asks until there is an answer.
pub(crate) async fn eventually<T>(mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let looking = async {
        loop {
            match look().await {
                Some(found) => return found,
                None => tokio::time::sleep(Duration::from_millis(5)).await,
            }
        }
    };
    tokio::time::timeout(PATIENCE, looking)
        .await
        .expect("it never happened")
}

impl Site {
    pub(crate) async fn of(assistant: Assistant) -> Self {
        Self::start(hosting(assistant), server()).await
    }

    pub(crate) async fn start(mut host: HostBuilder, server: Server) -> Self {
        let listener = server.bind("127.0.0.1:0").unwrap();
        let address = listener.address();
        host.service(listener);
        let mut site = Self {
            host: host.start().await.unwrap(),
            address,
            openapi: Arc::default(),
            client: client(),
        };
        site.openapi = Arc::new(site.get("/api/openapi.json").await.ok());
        site
    }

    pub(crate) fn anonymous(&self, method: &str, path: &str) -> RequestBuilder {
        self.client.request(
            method.to_uppercase().parse().unwrap(),
            format!("http://{}{path}", self.address),
        )
    }

    pub(crate) fn request(&self, method: &str, path: &str) -> RequestBuilder {
        self.anonymous(method, path).bearer_auth(TOKEN)
    }

    pub(crate) async fn get(&self, path: &str) -> Answer {
        self.send(self.request("get", path)).await
    }

    pub(crate) async fn post(&self, path: &str, body: Value) -> Answer {
        self.send(self.request("post", path).json(&body)).await
    }

    pub(crate) async fn send(&self, request: RequestBuilder) -> Answer {
        let request = request.build().unwrap();
        let method = request.method().as_str().to_lowercase();
        let path = request.url().path().to_owned();
        let sent = request
            .body()
            .and_then(|body| serde_json::from_slice::<Value>(body.as_bytes()?).ok());
        let response = self.client.execute(request).await.unwrap();
        let status = response.status().as_u16();
        let headers = response.headers().clone();
        let text = response.text().await.unwrap();
        let answer = Answer {
            status,
            headers,
            json: serde_json::from_str(&text).unwrap_or_default(),
            text,
        };
        match self.operation(&method, &path) {
            _ if status >= 400 => {
                self.conforms(&answer.json, &json!({"$ref": "#/components/schemas/Error"}))
            }
            Some(operation) => {
                let media_type = answer.headers["content-type"]
                    .to_str()
                    .unwrap()
                    .split(';')
                    .next()
                    .unwrap();
                let body = if answer.json.is_null() {
                    &json!(answer.text)
                } else {
                    &answer.json
                };
                self.conforms(
                    body,
                    &operation["responses"][status.to_string()]["content"][media_type]["schema"],
                );
                if let (Some(sent), Some(taken)) = (sent, operation.get("requestBody")) {
                    self.conforms(&sent, &taken["content"]["application/json"]["schema"]);
                }
            }
            None => assert!(
                self.openapi.is_null() || !path.starts_with("/api"),
                "{method} {path} is not described"
            ),
        }
        answer
    }

    fn operation(&self, method: &str, path: &str) -> Option<&Value> {
        // An event's id may hold slashes.
        let path = if path.starts_with("/api/percepts/") {
            "/api/percepts/id"
        } else {
            path
        };
        let fits = |pattern: &str| {
            pattern.split('/').count() == path.split('/').count()
                && pattern
                    .split('/')
                    .zip(path.split('/'))
                    .all(|(wanted, given)| wanted == given || wanted.starts_with('{'))
        };
        self.openapi["paths"]
            .as_object()?
            .iter()
            .filter(|(pattern, _)| fits(pattern))
            .find_map(|(_, item)| item.get(method))
    }

    pub(crate) fn conforms(&self, value: &Value, schema: &Value) {
        assert!(
            schema.is_object(),
            "the document has no such response: {value}"
        );
        let schemas = &self.openapi["components"]["schemas"];
        let whole = json!({"allOf": [schema], "components": {"schemas": schemas}});
        if let Err(error) = jsonschema::validate(&whole, value) {
            panic!("{value} is not as documented: {error}");
        }
    }

    /// The path of a new conversation with `ops`.
    pub(crate) async fn conversation(&self) -> String {
        let created = self
            .post("/api/conversations", json!({"agent": "ops"}))
            .await
            .ok();
        format!("/api/conversations/{}", created["id"].as_str().unwrap())
    }

    pub(crate) async fn turn(&self, conversation: &str, message: &str) -> Answer {
        self.post(
            &format!("{conversation}/turns"),
            json!({"message": message}),
        )
        .await
    }

    pub(crate) fn turn_in_background(&self, conversation: &str) -> tokio::task::JoinHandle<Answer> {
        let site = self.clone();
        let conversation = conversation.to_owned();
        tokio::spawn(async move { site.turn(&conversation, "Go").await })
    }

    /// The first event of this kind, once there is one.
    pub(crate) async fn event(&self, conversation: &str, kind: &str) -> Value {
        eventually(async || {
            let page = self.get(&format!("{conversation}/events")).await.json;
            page["items"]
                .as_array()?
                .iter()
                .find(|event| event["kind"] == kind)
                .cloned()
        })
        .await
    }

    /// The one entry that the account has for an event, once it is in this state.
    pub(crate) async fn entry(&self, id: &Value, state: &str) -> Value {
        self.entry_with(id, "state", state).await
    }

    pub(crate) async fn entry_with(&self, id: &Value, field: &str, value: &str) -> Value {
        let path = format!(
            "/api/percepts/{}",
            id.as_str().expect("the answer has an id")
        );
        eventually(async || {
            let mut page = self.get(&path).await.ok();
            assert_eq!(page["items"].as_array().unwrap().len(), 1, "{page}");
            Some(page["items"][0].take()).filter(|entry| entry[field] == value)
        })
        .await
    }

    pub(crate) async fn follow(&self, path: &str) -> Frames {
        Frames::open(self.request("get", path)).await
    }

    /// Sends bytes as they are, and leaves the connection open.
    pub(crate) async fn raw(&self, request: &str) -> TcpStream {
        let mut connection = TcpStream::connect(self.address).await.unwrap();
        connection.write_all(request.as_bytes()).await.unwrap();
        connection
    }
}

pub(crate) fn head(method: &str, path: &str, more: &str) -> String {
    format!(
        "{method} {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n{more}\r\n\r\n"
    )
}

pub(crate) async fn until_closed(mut connection: TcpStream) -> String {
    let mut text = String::new();
    tokio::time::timeout(PATIENCE, connection.read_to_string(&mut text))
        .await
        .unwrap()
        .ok();
    text
}

/// A stream of server-sent events.
pub(crate) struct Frames {
    response: reqwest::Response,
    unread: Vec<u8>,
}

#[derive(Debug, Default)]
pub(crate) struct Frame {
    pub(crate) id: Option<u64>,
    pub(crate) name: String,
    pub(crate) data: Value,
}

impl Frames {
    pub(crate) async fn open(request: RequestBuilder) -> Self {
        let response = request
            .header("accept", "text/event-stream")
            .send()
            .await
            .unwrap();
        assert_eq!(
            response.headers()["content-type"],
            "text/event-stream",
            "{response:?}"
        );
        Self {
            response,
            unread: Vec::new(),
        }
    }

    pub(crate) async fn next(&mut self) -> Option<Frame> {
        loop {
            let Some(end) = self.unread.windows(2).position(|pair| pair == b"\n\n") else {
                self.unread.extend(self.response.chunk().await.unwrap()?);
                continue;
            };
            let mut frame = Frame::default();
            for line in String::from_utf8(self.unread.drain(..end + 2).collect())
                .unwrap()
                .lines()
            {
                match line.split_once(": ") {
                    Some(("id", id)) => frame.id = id.parse().ok(),
                    Some(("event", name)) => frame.name = name.into(),
                    Some(("data", data)) => {
                        frame.data = serde_json::from_str(data).unwrap_or_else(|_| data.into())
                    }
                    _ => {}
                }
            }
            if !frame.data.is_null() {
                return Some(frame);
            }
        }
    }

    /// The frames up to and including an event of this kind, or else to the end.
    pub(crate) async fn until(&mut self, kind: &str) -> Vec<Frame> {
        let mut frames: Vec<Frame> = Vec::new();
        while frames.last().is_none_or(|last| last.data["kind"] != kind) {
            let Some(frame) = self.next().await else {
                break;
            };
            frames.push(frame);
        }
        frames
    }
}

/// A model that does only what a test tells it, when it is told.
pub(crate) struct Puppet(Mutex<mpsc::UnboundedReceiver<Move>>);

pub(crate) enum Move {
    Write(&'static str),
    Restart,
    Finish(Finish),
}

pub(crate) fn puppet() -> (Puppet, impl Fn(Move)) {
    let (strings, moves) = mpsc::unbounded_channel();
    (Puppet(Mutex::new(moves)), move |next| {
        strings.send(next).unwrap()
    })
}

impl Model for Puppet {
    fn name(&self) -> &str {
        "test:puppet"
    }

    fn reply<'a>(
        &'a self,
        _: Request<'a>,
        mut on_delta: Option<OnDelta<'a>>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(async move {
            let mut moves = self.0.lock().await;
            let mut text = String::new();
            loop {
                let delta = match moves
                    .recv()
                    .await
                    .ok_or(ModelError::new("the test is over"))?
                {
                    Move::Write(piece) => {
                        text.push_str(piece);
                        Delta::Text(piece)
                    }
                    Move::Restart => {
                        text.clear();
                        Delta::Discard
                    }
                    Move::Finish(finish) => {
                        return Ok(Reply::new(
                            Message::assistant(text),
                            finish,
                            Usage::default(),
                        ));
                    }
                };
                if let Some(on_delta) = &mut on_delta {
                    on_delta(delta);
                }
            }
        })
    }
}

/// A store whose writes fail while it is full, and whose logs can be damaged.
#[derive(Default)]
pub(crate) struct Disk {
    store: MemoryStore,
    pub(crate) full: AtomicBool,
    /// What reading the events of each of these conversations fails with.
    pub(crate) unreadable: parking_lot::Mutex<HashMap<String, StoreError>>,
}

impl Store for Disk {
    fn commit(&self, batch: Batch) -> BoxFuture<'static, Result<(), StoreError>> {
        match self.full.load(Ordering::SeqCst) {
            true => Box::pin(async { Err(StoreError::Failed("the disk is full".into())) }),
            false => self.store.commit(batch),
        }
    }

    fn get<'a>(
        &'a self,
        table: Table,
        key: &'a str,
    ) -> BoxFuture<'a, Result<Option<String>, StoreError>> {
        self.store.get(table, key)
    }

    fn scan<'a>(
        &'a self,
        table: Table,
        scan: Scan<'a>,
    ) -> BoxFuture<'a, Result<Vec<(String, String)>, StoreError>> {
        self.store.scan(table, scan)
    }

    fn events<'a>(
        &'a self,
        id: &'a str,
        after: u64,
        limit: usize,
    ) -> BoxFuture<'a, Result<Vec<Event>, StoreError>> {
        match self.unreadable.lock().get(id).cloned() {
            Some(error) => Box::pin(async { Err(error) }),
            None => self.store.events(id, after, limit),
        }
    }
}
