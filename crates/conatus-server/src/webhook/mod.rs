//! Webhooks: a request that proves who sent it becomes a stored percept, and only then is
//! acknowledged.

mod alertmanager;
mod credentials;
mod github;
mod notice;
mod receiving;
mod refusals;
pub(crate) mod standard;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::routing::post;

use self::notice::is_plain;
use self::refusals::Refusals;
use self::standard::Verifier;
use crate::api::Api;
use crate::error::ApiError;
use crate::signing::{self, Key, TOLERANCE, trimmed};
use crate::{Server, Token, Trigger, TriggerError};

const KIND: &str = "webhook";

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
    Standard(Verifier, Duration),
    Alertmanager(Token),
    Token(Token),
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

    /// Standard Webhooks, and those of Svix, with a secret of the form `whsec_<base64>` or a public
    /// key of the form `whpk_<base64>`. The event is the payload's `type`, or `event`.
    pub fn standard(name: &str, secret: &str) -> Result<Self, TriggerError> {
        Self::new(
            name,
            Sender::Standard(Verifier::new(trimmed(secret), &secret_of(name))?, TOLERANCE),
        )
    }

    /// The notices of Alertmanager or Grafana, with a [token](Self::token). The event is `firing`
    /// or `resolved`, and the key is the group.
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

    /// Any sender with a token. The event is the payload's `type`, or `event`. Repeats are known by
    /// their `Idempotency-Key` header.
    ///
    /// The token comes in `Authorization`, under any scheme or as the password of basic
    /// authentication. Grafana may instead sign the body with it.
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
            .settings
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
        let refusals = Arc::new(Refusals::default());
        let receive = async move |State(api): State<Api>, request: Request| {
            let received = webhook.receive(&api, request).await;
            match received.as_ref().map_err(ApiError::why_unauthorized) {
                Ok(_) => refusals.end(),
                Err(Some(cause)) => refusals.add(&webhook.name, cause, &api.host),
                Err(None) => {}
            }
            received.map_err(ApiError::inviting_retry)
        };
        // Grafana lets its users choose `PUT`.
        self.signed = self.signed.route(&path, post(receive.clone()).put(receive));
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
