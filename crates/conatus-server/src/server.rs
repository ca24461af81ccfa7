//! The settings of a server, and the router that they make.

use std::sync::Arc;
use std::{fmt, io};

use axum::Router;
use axum::middleware::{from_fn_with_state, map_response};
use conatus_core::{BoxFuture, Host};
use prometheus_client::registry::Registry;
use schemars::JsonSchema;
use serde::Serialize;

use crate::api::Api;
use crate::error::ApiError;
use crate::routes::{self, Access};
use crate::{Limits, Listener, Token, dashboard, guard, metrics};

pub(crate) type Reload = Arc<dyn Fn() -> BoxFuture<'static, Result<(), Vec<String>>> + Send + Sync>;

/// The HTTP API of a host. [`bind`](Self::bind) it, or mount its [`router`](Self::router) in your
/// own application.
///
/// ```
/// use conatus_core::{Assistant, Host, model::Scripted};
/// use conatus_server::{Server, Token};
///
/// # #[tokio::main] async fn main() -> conatus_core::Result {
/// let listener = Server::new(Token::generate()?).bind("127.0.0.1:0")?;
/// println!("{}", listener.sign_in_url());
/// let mut host = Host::builder();
/// host.assistant(Assistant::new(Scripted::new().says("Hello.")).named("greeter"));
/// host.service(listener);
/// host.start().await?.stop().await;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Server {
    pub(crate) token: Token,
    pub(crate) hosts: Vec<String>,
    pub(crate) limits: Limits,
    pub(crate) reload: Option<Reload>,
    pub(crate) triggers: Vec<Trigger>,
    /// The program's own metrics.
    pub(crate) registries: Vec<Arc<Registry>>,
    /// Routes that check their own signatures. They need no token, and answer to any host name.
    pub(crate) signed: Router<Api>,
}

/// A source of percepts, as `GET /api/triggers` lists it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Trigger {
    /// What sort of source it is, such as `webhook`, `slack` or `schedule`.
    pub kind: String,
    /// Its name.
    pub name: String,
    /// The topic of its percepts, or a pattern that covers them.
    pub topic: String,
    /// What else a reader should know, such as its route or when it fires.
    pub detail: String,
}

impl Trigger {
    /// A source of this kind and name, whose percepts match `topic`.
    pub fn new(kind: impl Into<String>, name: impl Into<String>, topic: impl Into<String>) -> Self {
        Self {
            kind: kind.into(),
            name: name.into(),
            topic: topic.into(),
            detail: String::new(),
        }
    }

    /// Sets the detail.
    #[must_use]
    pub fn detail(self, detail: impl Into<String>) -> Self {
        Self {
            detail: detail.into(),
            ..self
        }
    }
}

impl Server {
    /// A server that answers to whoever shows `token`.
    pub fn new(token: Token) -> Self {
        Self {
            token,
            hosts: Vec::new(),
            limits: Limits::default(),
            reload: None,
            triggers: Vec::new(),
            registries: Vec::new(),
            signed: Router::new(),
        }
    }

    /// Answers to this name too, such as a reverse proxy's, on any port. IP addresses and
    /// `localhost` always work.
    ///
    /// A scheme, port or path around the name is left out.
    #[must_use]
    pub fn allow_host(mut self, name: &str) -> Self {
        let address = name.trim().parse::<axum::http::Uri>();
        self.hosts.push(
            address
                .as_ref()
                .ok()
                .and_then(|address| address.host())
                .unwrap_or(name)
                .into(),
        );
        self
    }

    /// Sets the limits.
    #[must_use]
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Has `POST /api/tools/reload` call `reload`, one call at a time and always to its end.
    ///
    /// It should swap the new tools in, or else leave the old ones and give the problems, one to a
    /// string.
    #[must_use]
    pub fn reload<Fut>(self, reload: impl Fn() -> Fut + Send + Sync + 'static) -> Self
    where
        Fut: Future<Output = Result<(), Vec<String>>> + Send + 'static,
    {
        Self {
            reload: Some(Arc::new(move || Box::pin(reload()))),
            ..self
        }
    }

    /// Lists a source of percepts that the server does not run itself, such as a schedule.
    #[must_use]
    pub fn trigger(mut self, trigger: Trigger) -> Self {
        self.triggers.push(trigger);
        self
    }

    /// Adds the series of your own `registry` to `GET /metrics`. Names that begin with `conatus_`
    /// are taken.
    #[must_use]
    pub fn metrics(mut self, registry: impl Into<Arc<Registry>>) -> Self {
        self.registries.push(registry.into());
        self
    }

    /// Makes your application's own `routes` need this server's token. Routes that are added
    /// afterwards do not.
    pub fn protect<S: Clone + Send + Sync + 'static>(&self, routes: Router<S>) -> Router<S> {
        routes.layer(from_fn_with_state(self.token.clone(), guard::token))
    }

    /// Takes `address`, such as `127.0.0.1:6060`, at once. So a port in use is an error before any
    /// agent runs.
    pub fn bind(
        self,
        address: impl std::net::ToSocketAddrs + fmt::Display,
    ) -> io::Result<Listener> {
        Listener::bind(self, &address).map_err(|cause| {
            io::Error::new(cause.kind(), format!("cannot listen on {address}: {cause}"))
        })
    }

    /// All routes, for `Router::nest_service` under any prefix. Its streams end when `host` begins
    /// to stop.
    pub fn router(mut self, host: &Host) -> Router {
        let signed = std::mem::take(&mut self.signed);
        let api = Api::new(self, host);
        let private = routes::router(Access::Token)
            .fallback(async || ApiError::not_found("such route"))
            .layer(from_fn_with_state(api.clone(), guard::token));
        // Pages hold no data, and a browser cannot send the token when it opens one.
        let pages = dashboard::router();
        let own_site = pages
            .merge(private)
            .layer(from_fn_with_state(api.clone(), guard::same_site));
        let open = routes::router(Access::Open).merge(signed);
        let all = open.merge(own_site).layer(map_response(guard::finish));
        all.layer(from_fn_with_state(api.metrics.clone(), metrics::count))
            .with_state(api)
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server")
            .field("hosts", &self.hosts)
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}
