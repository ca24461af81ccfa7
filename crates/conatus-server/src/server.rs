//! Setting a server up, and the router that it makes.

use std::fmt;
use std::sync::Arc;

use axum::Router;
use axum::middleware::{from_fn_with_state, map_response};
use conatus_core::Host;
use prometheus_client::registry::Registry;

use crate::api::Api;
use crate::error::ApiError;
use crate::people::caller;
use crate::routes::{self, Access};
use crate::settings::Settings;
use crate::{Limits, People, PeopleError, Token, Trigger, dashboard, guard, metrics};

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
    pub(crate) settings: Settings,
    /// Routes that check their own signatures. They need no token, and answer to any host name.
    pub(crate) signed: Router<Api>,
}

impl Server {
    /// A server that answers to whoever shows `token`.
    pub fn new(token: Token) -> Self {
        Self {
            settings: Settings {
                token,
                people: People::default(),
                hosts: Vec::new(),
                banner: None,
                limits: Limits::default(),
                reload: None,
                on_reload: None,
                triggers: Vec::new(),
                registries: Vec::new(),
            },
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
        self.settings.hosts.push(
            address
                .as_ref()
                .ok()
                .and_then(|address| address.host())
                .unwrap_or(name)
                .into(),
        );
        self
    }

    /// Answers to these people too, each within their role.
    ///
    /// A decision then bears the name of its token, whatever its request says. That of the server's
    /// own token is [`People::SERVER_NAME`].
    pub fn people(mut self, people: People) -> Result<Self, PeopleError> {
        people.check_against(&self.settings.token)?;
        self.settings.people = people;
        Ok(self)
    }

    /// Shows this text at the top of every page of the dashboard, such as to say that a host is not
    /// the real one.
    #[must_use]
    pub fn banner(mut self, text: &str) -> Self {
        self.settings.banner = Some(text.into());
        self
    }

    /// Sets the limits.
    #[must_use]
    pub fn limits(mut self, limits: Limits) -> Self {
        self.settings.limits = limits;
        self
    }

    /// Has `POST /api/tools/reload` call `reload`, one call at a time and always to its end.
    ///
    /// It should swap the new tools in, or else leave the old ones and give the problems, one to a
    /// string.
    #[must_use]
    pub fn reload<Fut>(mut self, reload: impl Fn() -> Fut + Send + Sync + 'static) -> Self
    where
        Fut: Future<Output = Result<(), Vec<String>>> + Send + 'static,
    {
        self.settings.reload = Some(Arc::new(move || Box::pin(reload())));
        self
    }

    /// Has `POST /api/reload` call `reload`, always to its end.
    ///
    /// It should [reload the host](Host::reload), [switch](crate::Switch) the listener and give any
    /// warnings, or else change nothing and say why.
    #[must_use]
    pub fn on_reload<Fut>(mut self, reload: impl Fn() -> Fut + Send + Sync + 'static) -> Self
    where
        Fut: Future<Output = Result<Vec<String>, String>> + Send + 'static,
    {
        self.settings.on_reload = Some(Arc::new(move || Box::pin(reload())));
        self
    }

    /// Lists a source of percepts that the server does not run itself, such as a schedule.
    #[must_use]
    pub fn trigger(mut self, trigger: Trigger) -> Self {
        self.settings.triggers.push(trigger);
        self
    }

    /// Adds the series of your own `registry` to `GET /metrics`. Names that begin with `conatus_`
    /// are taken.
    #[must_use]
    pub fn metrics(mut self, registry: impl Into<Arc<Registry>>) -> Self {
        self.settings.registries.push(registry.into());
        self
    }

    /// Makes your application's own `routes` need this server's own token. Routes that are added
    /// afterwards do not.
    pub fn protect<S: Clone + Send + Sync + 'static>(&self, routes: Router<S>) -> Router<S> {
        routes.layer(from_fn_with_state(
            self.settings.token.clone(),
            caller::only_server,
        ))
    }

    /// All routes, for `Router::nest_service` under any prefix. Its streams end when `host` begins
    /// to stop.
    pub fn router(self, host: &Host) -> Router {
        let api = Api::new(self.settings.clone(), host);
        self.routes(api)
    }

    pub(crate) fn routes(self, api: Api) -> Router {
        let private = routes::router(Access::Token)
            .fallback(async || ApiError::not_found("such route"))
            .layer(from_fn_with_state(api.clone(), caller::identify));
        // Pages hold no data, and a browser cannot send the token when it opens one.
        let pages = dashboard::router();
        let own_site = pages
            .merge(private)
            .layer(from_fn_with_state(api.clone(), guard::same_site));
        let open = routes::router(Access::Open).merge(self.signed);
        let all = open.merge(own_site).layer(map_response(guard::finish));
        all.layer(from_fn_with_state(api.metrics.clone(), metrics::count))
            .with_state(api)
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server")
            .field("hosts", &self.settings.hosts)
            .field("limits", &self.settings.limits)
            .finish_non_exhaustive()
    }
}
