//! Webhooks: a request that proves who sent it becomes a stored percept, and only then is acknowledged.

mod alertmanager;
mod github;
mod standard;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{FromRequest, Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use conatus_core::{Delivery, Percept};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::api::Api;
use crate::body::{RawBody, parse_json};
use crate::error::{ApiError, ApiResult};
use crate::signing::{self, Key, TOLERANCE, header, trimmed};
use crate::{Server, Token, Trigger, TriggerError};

const KIND: &str = "webhook";
/// A longer key or id is replaced by its digest.
const LONGEST_LABEL: usize = 512;

/// A route, `POST /hooks/<name>`, whose requests become percepts on `<name>/<event>`.
///
/// ```
/// use conatus_server::{Server, Token, Webhook};
///
/// # fn main() -> conatus_core::Result {
/// let server = Server::new(Token::generate()?)
///     .webhook(Webhook::github("github", "the secret that GitHub has")?)?
///     .webhook(Webhook::token("deploys", "a-bearer-token")?.key("/service")?)?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Webhook {
    name: String,
    sender: Sender,
    pointer: Option<String>,
    window: Duration,
}

#[derive(Clone)]
enum Sender {
    GitHub(Key),
    Standard(Key, Duration),
    Alertmanager(Token),
    Token(Token),
}

/// What a request says has happened.
struct Notice {
    event: String,
    id: Option<String>,
    key: Option<String>,
    payload: Value,
}

impl Webhook {
    /// GitHub's deliveries, as JSON or as a form. The key is the issue, pull request or discussion: `owner/repo#7`.
    pub fn github(name: &str, secret: &str) -> Result<Self, TriggerError> {
        Self::new(name, Sender::GitHub(Key::new(trimmed(secret).as_bytes(), &secret_of(name))?))
    }

    /// Standard Webhooks, with a secret of the form `whsec_<base64>`. The event is the payload's `type`, or `event`.
    pub fn standard(name: &str, secret: &str) -> Result<Self, TriggerError> {
        Self::new(name, Sender::Standard(standard::key(trimmed(secret), &secret_of(name))?, TOLERANCE))
    }

    /// Alertmanager's notices, with a bearer token. The event is `firing` or `resolved`, and the key is the group.
    pub fn alertmanager(name: &str, token: &str) -> Result<Self, TriggerError> {
        Ok(Self::new(name, Sender::Alertmanager(signing::token(token, &secret_of(name))?))?
            .repeat_window(Duration::from_hours(24)))
    }

    /// Any sender with a bearer token. The event is the payload's `type`, or `event`. Repeats are known by their
    /// `Idempotency-Key` header.
    pub fn token(name: &str, token: &str) -> Result<Self, TriggerError> {
        Self::new(name, Sender::Token(signing::token(token, &secret_of(name))?))
    }

    fn new(name: &str, sender: Sender) -> Result<Self, TriggerError> {
        if !is_plain(name, b"-_") {
            let advice = "use 1 to 64 letters, digits, `_` and `-`";
            return Err(TriggerError(format!("{name:?} cannot name a webhook: {advice}")));
        }
        Ok(Self { name: name.into(), sender, pointer: None, window: Duration::from_hours(7 * 24) })
    }

    /// Takes the key from the payload, at a JSON Pointer such as `/order/id`, wherever a string or a number is there.
    pub fn key(self, pointer: &str) -> Result<Self, TriggerError> {
        if !pointer.starts_with('/') || pointer.split('~').skip(1).any(|rest| !rest.starts_with(['0', '1'])) {
            return Err(TriggerError(format!("{pointer:?} is not a JSON Pointer such as `/order/id`")));
        }
        Ok(Self { pointer: Some(pointer.into()), ..self })
    }

    /// Sets how long a repeat is dropped: by default 7 days, and for Alertmanager 24 hours.
    #[must_use]
    pub fn repeat_window(self, window: Duration) -> Self {
        Self { window, ..self }
    }

    /// Sets how far a signed time may be from the host's clock: by default 5 minutes. Only Standard Webhooks have one.
    pub fn tolerance(self, tolerance: Duration) -> Result<Self, TriggerError> {
        match self.sender {
            Sender::Standard(key, _) => Ok(Self { sender: Sender::Standard(key, tolerance), ..self }),
            _ => Err(TriggerError(format!("the webhook `{}` signs no time, so it has no tolerance", self.name))),
        }
    }

    async fn receive(&self, api: &Api, mut request: Request) -> ApiResult<(StatusCode, Json<Value>)> {
        let headers = std::mem::take(request.headers_mut());
        if let Sender::Alertmanager(token) | Sender::Token(token) = &self.sender
            && !headers.get("authorization").is_some_and(|given| token.authorizes(given.as_bytes()))
        {
            return Err(ApiError::unauthorized("send this webhook's token as `Authorization: Bearer <token>`"));
        }
        // It is held to the end, so that the bodies which wait for room take bounded memory too.
        let body = RawBody::from_request(request, api).await?;
        let delivery = match self.read(api, &headers, &body.bytes)? {
            Some(notice) => api.admit(self.store(api, notice)).await?,
            None => Delivery::Stored(0),
        };
        let (status, agents, duplicate) = match delivery {
            // A sender cannot know which events are wanted, and would try again or give up on us after an error.
            Delivery::Stored(0) => (StatusCode::OK, 0, false),
            Delivery::Stored(agents) => (StatusCode::ACCEPTED, agents, false),
            Delivery::Duplicate => (StatusCode::ACCEPTED, 0, true),
        };
        Ok((status, Json(json!({"agents": agents, "duplicate": duplicate}))))
    }

    /// Checks the signature, and only then looks into the body.
    fn read(&self, api: &Api, headers: &HeaderMap, body: &[u8]) -> ApiResult<Option<Notice>> {
        let nesting = api.limits().nesting;
        let id = match &self.sender {
            Sender::GitHub(key) => return github::read(key, headers, body, nesting),
            Sender::Alertmanager(_) => return alertmanager::read(parse_json(body, nesting)?).map(Some),
            Sender::Standard(key, tolerance) => {
                Some(standard::verify(key, headers, body, api.host.records().clock().now(), *tolerance)?)
            }
            Sender::Token(_) => header(headers, "idempotency-key"),
        };
        let payload = match header(headers, "content-type") {
            _ if body.is_empty() => Value::Null,
            Some(media_type) if media_type.to_ascii_lowercase().starts_with("text/") => {
                String::from_utf8_lossy(body).into()
            }
            _ => parse_json(body, nesting)?,
        };
        let event = payload["type"].as_str().filter(|event| is_event(event)).unwrap_or("event").into();
        Ok(Some(Notice { event, id: id.map(Into::into), key: None, payload }))
    }

    async fn store(&self, api: &Api, Notice { event, mut id, key, payload }: Notice) -> ApiResult<Delivery> {
        if let (Sender::Alertmanager(_), Some(content), Some(group)) = (&self.sender, &id, &key) {
            let group = digest(format!("{}/{group}", self.name));
            id = Some(alertmanager::identify(api.host.records(), &group, content, self.window).await?);
        }
        let chosen = self.pointer.as_ref().and_then(|pointer| match payload.pointer(pointer)? {
            Value::String(text) if !text.trim().is_empty() => Some(text.clone()),
            Value::Number(number) => Some(number.to_string()),
            _ => None,
        });
        let mut percept = Percept::new(format!("{}/{event}", self.name), payload);
        if let Some(key) = chosen.or(key) {
            percept = percept.with_key(label(key));
        }
        if let Some(id) = id {
            percept = percept.with_id(format!("hooks/{}/{}", self.name, label(id)));
        }
        Ok(api.host.topics().deliver_once_in(self.window, percept).await?)
    }

    fn kind(&self) -> &'static str {
        match self.sender {
            Sender::GitHub(_) => "github",
            Sender::Standard(..) => "standard",
            Sender::Alertmanager(_) => "alertmanager",
            Sender::Token(_) => "token",
        }
    }
}

impl Server {
    /// Adds a webhook, unless there is one of its name.
    pub fn webhook(mut self, webhook: Webhook) -> Result<Self, TriggerError> {
        let (name, path) = (&webhook.name, format!("/hooks/{}", webhook.name));
        if self.triggers.iter().any(|other| other.kind == KIND && other.name.eq_ignore_ascii_case(name)) {
            return Err(TriggerError(format!("there are two webhooks named `{name}`")));
        }
        let trigger = Trigger::new(KIND, name, format!("{name}/*")).detail(format!("POST {path} ({})", webhook.kind()));
        let webhook = Arc::new(webhook);
        let receive = async move |State(api): State<Api>, request: Request| webhook.receive(&api, request).await;
        self.signed = self.signed.route(&path, post(receive));
        Ok(self.trigger(trigger))
    }
}

impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Webhook").field("name", &self.name).field("kind", &self.kind()).finish_non_exhaustive()
    }
}

fn secret_of(name: &str) -> String {
    format!("the secret of the webhook `{name}`")
}

fn is_plain(text: &str, marks: &[u8]) -> bool {
    (1..=64).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || marks.contains(&byte))
}

/// Whether it can be one segment of a topic.
fn is_event(text: &str) -> bool {
    is_plain(text, b"-_.:")
}

fn label(text: String) -> String {
    if text.len() > LONGEST_LABEL { digest(text) } else { text }
}

fn digest(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(&Sha256::digest(bytes)[..16])
}
