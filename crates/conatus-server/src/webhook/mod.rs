//! Webhooks: a request that proves who sent it becomes a stored percept, and only then is
//! acknowledged.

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
use conatus_core::{Brake, Delivery};
use serde_json::Number;
use sha2::{Digest, Sha256};

use crate::api::Api;
use crate::body::RawBody;
use crate::error::{ApiError, ApiResult};
use crate::payload::Payload;
use crate::routes::percepts::{Receipt, fresh_id};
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
    takes_bots: bool,
    merges: bool,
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
    payload: Payload,
}

impl Webhook {
    /// GitHub's deliveries, as JSON or as a form. The key is the issue, pull request or discussion:
    /// `owner/repo#7`.
    ///
    /// Comments and reviews by bots wake nobody, unless [`bots`](Self::bots) says so.
    pub fn github(name: &str, secret: &str) -> Result<Self, TriggerError> {
        Self::new(
            name,
            Sender::GitHub(Key::new(trimmed(secret).as_bytes(), &secret_of(name))?),
        )
    }

    /// Standard Webhooks, with a secret of the form `whsec_<base64>`. The event is the payload's
    /// `type`, or `event`.
    pub fn standard(name: &str, secret: &str) -> Result<Self, TriggerError> {
        Self::new(
            name,
            Sender::Standard(standard::key(trimmed(secret), &secret_of(name))?, TOLERANCE),
        )
    }

    /// Alertmanager's notices, with a bearer token. The event is `firing` or `resolved`, and the
    /// key is the group.
    ///
    /// Firing notices of one group that wait behind a turn share the next, unless
    /// [`merge`](Self::merge) says otherwise.
    pub fn alertmanager(name: &str, token: &str) -> Result<Self, TriggerError> {
        Ok(Self::new(
            name,
            Sender::Alertmanager(signing::token(token, &secret_of(name))?),
        )?
        .repeat_window(Duration::from_hours(24)))
    }

    /// Any sender with a bearer token. The event is the payload's `type`, or `event`. Repeats are
    /// known by their `Idempotency-Key` header.
    pub fn token(name: &str, token: &str) -> Result<Self, TriggerError> {
        Self::new(
            name,
            Sender::Token(signing::token(token, &secret_of(name))?),
        )
    }

    fn new(name: &str, sender: Sender) -> Result<Self, TriggerError> {
        if !is_plain(name, b"-_") {
            let advice = "use 1 to 64 letters, digits, `_` and `-`";
            return Err(TriggerError(format!(
                "{name:?} cannot name a webhook: {advice}"
            )));
        }
        Ok(Self {
            name: name.into(),
            sender,
            pointer: None,
            window: Duration::from_hours(7 * 24),
            takes_bots: false,
            merges: true,
        })
    }

    /// Takes the key from the payload, at a JSON Pointer such as `/order/id`, wherever a string or
    /// a number is there.
    pub fn key(self, pointer: &str) -> Result<Self, TriggerError> {
        if !pointer.starts_with('/')
            || pointer
                .split('~')
                .skip(1)
                .any(|rest| !rest.starts_with(['0', '1']))
        {
            return Err(TriggerError(format!(
                "{pointer:?} is not a JSON Pointer such as `/order/id`"
            )));
        }
        Ok(Self {
            pointer: Some(pointer.into()),
            ..self
        })
    }

    /// Sets how long a repeat is dropped: by default 7 days, and for Alertmanager 24 hours.
    #[must_use]
    pub fn repeat_window(self, window: Duration) -> Self {
        Self { window, ..self }
    }

    /// Sets how far a signed time may be from the host's clock: by default 5 minutes. Only Standard
    /// Webhooks have one.
    pub fn tolerance(self, tolerance: Duration) -> Result<Self, TriggerError> {
        match self.sender {
            Sender::Standard(key, _) => Ok(Self {
                sender: Sender::Standard(key, tolerance),
                ..self
            }),
            _ => Err(TriggerError(format!(
                "the webhook `{}` signs no time, so it has no tolerance",
                self.name
            ))),
        }
    }

    /// Sets whether comments by bots wake agents. Only GitHub says who is one.
    pub fn bots(self, takes_bots: bool) -> Result<Self, TriggerError> {
        match self.sender {
            Sender::GitHub(_) => Ok(Self { takes_bots, ..self }),
            _ => Err(TriggerError(format!(
                "the webhook `{}` is not GitHub's, so it cannot tell bots",
                self.name
            ))),
        }
    }

    /// Sets whether the queued firing notices of a group share a turn. Only Alertmanager has
    /// groups.
    pub fn merge(self, merges: bool) -> Result<Self, TriggerError> {
        match self.sender {
            Sender::Alertmanager(_) => Ok(Self { merges, ..self }),
            _ => Err(TriggerError(format!(
                "the webhook `{}` is not Alertmanager's, so it has no groups",
                self.name
            ))),
        }
    }

    async fn receive(
        &self,
        api: &Api,
        mut request: Request,
    ) -> ApiResult<(StatusCode, Json<Receipt>)> {
        let headers = std::mem::take(request.headers_mut());
        if let Sender::Alertmanager(token) | Sender::Token(token) = &self.sender
            && !headers
                .get("authorization")
                .is_some_and(|given| token.authorizes(given.as_bytes()))
        {
            return Err(ApiError::unauthorized(
                "send this webhook's token as `Authorization: Bearer <token>`",
            ));
        }
        // It is held to the end, so that the bodies which wait for room take bounded memory too.
        let body = RawBody::from_request(request, api).await?;
        let _room = api.room_to_parse(body.bytes.len()).await;
        let Some(notice) = self.read(api, &headers, &body.bytes)? else {
            return Ok((
                StatusCode::OK,
                Json(Receipt::new(Delivery::Stored(0), None)),
            ));
        };
        let (delivery, id) = api.admit(self.store(api, notice)).await?;
        // A sender cannot know which events are wanted, and would try again or give up on us after
        // an error.
        let status = if delivery == Delivery::Stored(0) {
            StatusCode::OK
        } else {
            StatusCode::ACCEPTED
        };
        Ok((status, Json(Receipt::new(delivery, Some(id)))))
    }

    /// Checks the signature, and only then looks into the body.
    fn read(&self, api: &Api, headers: &HeaderMap, body: &[u8]) -> ApiResult<Option<Notice>> {
        let nesting = api.limits().nesting;
        let id = match &self.sender {
            Sender::GitHub(key) => return github::read(key, headers, body, nesting),
            Sender::Alertmanager(_) => {
                return alertmanager::read(Payload::parse(body, nesting)?).map(Some);
            }
            Sender::Standard(key, tolerance) => Some(standard::verify(
                key,
                headers,
                body,
                api.host.records().clock().now(),
                *tolerance,
            )?),
            Sender::Token(_) => header(headers, "idempotency-key"),
        };
        let payload = match header(headers, "content-type") {
            _ if body.is_empty() => Payload::of(&())?,
            Some(media_type) if media_type.to_ascii_lowercase().starts_with("text/") => {
                Payload::of(&String::from_utf8_lossy(body))?
            }
            _ => Payload::parse(body, nesting)?,
        };
        let event = payload
            .at::<String>("/type")
            .filter(|event| is_event(event))
            .unwrap_or_else(|| "event".into());
        Ok(Some(Notice {
            event,
            id: id.map(Into::into),
            key: None,
            payload,
        }))
    }

    /// Stores an event, or enters it into the account as filtered, and gives its id too.
    async fn store(&self, api: &Api, notice: Notice) -> ApiResult<(Delivery, String)> {
        let is_unwanted = matches!(self.sender, Sender::GitHub(_))
            && !self.takes_bots
            && github::is_comment_by_bot(&notice);
        let Notice {
            event,
            mut id,
            key,
            payload,
        } = notice;
        let chosen = self.pointer.as_ref().and_then(|pointer| {
            let text = payload
                .at::<String>(pointer)
                .filter(|text| !text.trim().is_empty());
            text.or_else(|| Some(payload.at::<Number>(pointer)?.to_string()))
        });
        let mut percept = payload.into_percept(format!("{}/{event}", self.name));
        if let (Sender::Alertmanager(_), Some(content), Some(group)) = (&self.sender, &id, &key) {
            let group = digest(format!("{}/{group}", self.name));
            id = Some(
                alertmanager::identify(api.host.records(), &group, content, self.window).await?,
            );
            if self.merges && event == "firing" {
                percept = percept.merging(group);
            }
        }
        if let Some(key) = chosen.or(key) {
            percept = percept.with_key(label(key));
        }
        // An id that the sender does not know will not come again.
        let window = if id.is_some() {
            self.window
        } else {
            Duration::ZERO
        };
        let id = format!("hooks/{}/{}", self.name, id.map_or_else(fresh_id, label));
        let percept = percept.with_id(&id);
        let topics = api.host.topics();
        if is_unwanted {
            return Ok((
                topics
                    .dismiss(percept, "it is a comment by a bot", Some(Brake::Bot))
                    .await?,
                id,
            ));
        }
        let delivery = topics.deliver_once_in(window, percept.clone()).await?;
        if delivery == Delivery::Stored(0) {
            topics
                .dismiss(percept, "no agent listens to its topic", None)
                .await?;
        }
        Ok((delivery, id))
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
        let name = &webhook.name;
        let path = format!("/hooks/{}", webhook.name);
        if self
            .triggers
            .iter()
            .any(|other| other.kind == KIND && other.name.eq_ignore_ascii_case(name))
        {
            return Err(TriggerError(format!(
                "there are two webhooks named `{name}`"
            )));
        }
        let trigger = Trigger::new(KIND, name, format!("{name}/*"))
            .detail(format!("POST {path} ({})", webhook.kind()));
        let webhook = Arc::new(webhook);
        let receive = async move |State(api): State<Api>, request: Request| {
            webhook.receive(&api, request).await
        };
        self.signed = self.signed.route(&path, post(receive));
        Ok(self.trigger(trigger))
    }
}

impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Webhook")
            .field("name", &self.name)
            .field("kind", &self.kind())
            .finish_non_exhaustive()
    }
}

fn secret_of(name: &str) -> String {
    format!("the secret of the webhook `{name}`")
}

fn is_plain(text: &str, marks: &[u8]) -> bool {
    (1..=64).contains(&text.len())
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || marks.contains(&byte))
}

/// Whether it can be one segment of a topic.
fn is_event(text: &str) -> bool {
    is_plain(text, b"-_.:")
}

fn label(text: String) -> String {
    if text.len() > LONGEST_LABEL {
        digest(text)
    } else {
        text
    }
}

fn digest(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(&Sha256::digest(bytes)[..16])
}
