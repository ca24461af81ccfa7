//! Keeps one server connected: starts it, follows its list of tools, and starts it again when it is
//! lost.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use conatus_core::tool::{ErrorCode, ToolError, Tools};
use serde::Serialize;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::session::{Link, Session};
use super::{Client, Endpoint, listing};

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

/// A server that stays up this long has recovered, and its next restart is quick again.
const STEADY: Duration = Duration::from_secs(30);

/// Nothing else shows that an idle HTTP server has gone or forgotten its session.
const HTTP_REFRESH: Duration = Duration::from_secs(30);

/// How long a call waits for a server that is being restarted.
const PATIENCE: Duration = Duration::from_secs(10);

/// A running [`Client`]. Dropping it stops the server in the background; [`stop`](Self::stop) also
/// waits for that.
#[must_use = "dropping a connection stops the server"]
pub struct Connection {
    shared: Arc<Shared>,
    stop: CancellationToken,
    _stop_on_drop: DropGuard,
}

/// How things stand with a server.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// Whether calls reach it.
    pub state: State,
    /// Why it was last lost or could not be reached. It is cleared when the server is up.
    pub error: Option<String>,
    /// The version that it reports.
    pub version: Option<String>,
    /// The full names of the tools that are published.
    pub tools: Vec<String>,
    /// The server's names for its tools that neither `allow` nor `ask` matches.
    pub hidden: Vec<String>,
    /// Allowed tools that could not be published, each with the cause.
    pub refused: BTreeMap<String, String>,
    /// How often a working connection was lost.
    pub restarts: u64,
    /// How many attempts to connect have failed.
    pub failures: u64,
}

/// Whether calls reach a server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// It is being started, or started again after it was lost. Calls wait a little.
    #[default]
    Connecting,
    /// Calls reach it.
    Up,
    /// The last attempt failed, and another will follow. Calls fail at once.
    Down,
    /// It was stopped, and its tools are gone.
    Stopped,
}

/// What the published tools share with the task that keeps the connection.
pub(super) struct Shared {
    pub(super) client: Client,
    latest: watch::Sender<Latest>,
}

#[derive(Default)]
struct Latest {
    status: Status,
    link: Option<Link>,
    code: Option<ErrorCode>,
}

impl Connection {
    pub(super) fn open(client: Client, tools: Tools) -> Self {
        let shared = Arc::new(Shared {
            client,
            latest: watch::Sender::default(),
        });
        let stop = CancellationToken::new();
        let keeper = Keeper {
            shared: shared.clone(),
            tools,
            listed: None,
        };
        tokio::spawn(keeper.run(stop.clone()));
        Self {
            shared,
            _stop_on_drop: stop.clone().drop_guard(),
            stop,
        }
    }

    /// The server's name.
    pub fn name(&self) -> &str {
        &self.shared.client.name
    }

    /// How things stand now.
    pub fn status(&self) -> Status {
        self.shared.latest.borrow().status.clone()
    }

    /// Waits until the server is up with its tools published, or the attempt to connect has failed.
    pub async fn ready(&self) -> Status {
        self.until(|state| state != State::Connecting).await
    }

    /// Removes the tools and ends the server with every process that it started. It is first asked
    /// by the end of its input, then by `SIGTERM`, and then killed.
    pub async fn stop(&self) {
        self.stop.cancel();
        self.until(|state| state == State::Stopped).await;
    }

    async fn until(&self, reached: impl Fn(State) -> bool) -> Status {
        let _ = self
            .shared
            .latest
            .subscribe()
            .wait_for(|latest| reached(latest.status.state))
            .await;
        self.status()
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Connection")
            .field("name", &self.name())
            .field("status", &self.status())
            .finish()
    }
}

impl Shared {
    /// The way to the server, once it is up.
    pub(super) async fn link(&self) -> Result<Link, ToolError> {
        let working = |latest: &Latest| latest.link.clone().filter(Link::is_open);
        let settled = |latest: &Latest| {
            working(latest).is_some() || matches!(latest.status.state, State::Down | State::Stopped)
        };
        let _ = timeout(PATIENCE, self.latest.subscribe().wait_for(settled)).await;
        let latest = self.latest.borrow();
        working(&latest).ok_or_else(|| {
            let name = &self.client.name;
            let code = latest.code.unwrap_or(ErrorCode::Failed);
            let cause = latest
                .status
                .error
                .as_deref()
                .unwrap_or("it is not running");
            let error = ToolError::new(
                code,
                format!("the call was not sent, because the server `{name}` is down: {cause}"),
            );
            ToolError {
                retryable: code == ErrorCode::Failed && latest.status.state != State::Stopped,
                ..error
            }
        })
    }
}

struct Keeper {
    shared: Arc<Shared>,
    tools: Tools,
    listed: Option<(Option<String>, Vec<rmcp::model::Tool>)>,
}

impl Keeper {
    async fn run(mut self, stop: CancellationToken) {
        let shared = self.shared.clone();
        let mut backoff = FIRST_BACKOFF;
        loop {
            let mut session = Session::default();
            let began = Instant::now();
            let Some(Err(fault)) = stop.run_until_cancelled(self.serve(&mut session)).await else {
                let _ = self.tools.replace_group(&shared.client.group(), []);
                shared.latest.send_modify(|latest| latest.link = None);
                session.close().await;
                return;
            };
            shared.latest.send_modify(|latest| latest.link = None);
            let last_words = session.close().await;
            let error = shared.client.printable(&format!("{fault}{last_words}"));
            tracing::warn!(server = shared.client.name, error, "an MCP server is down");
            shared.latest.send_modify(|Latest { status, code, .. }| {
                let was_up = status.state == State::Up;
                if was_up && began.elapsed() >= STEADY {
                    backoff = FIRST_BACKOFF;
                }
                status.restarts += u64::from(was_up);
                status.failures += u64::from(!was_up);
                status.state = if was_up {
                    State::Connecting
                } else {
                    State::Down
                };
                status.error = Some(error);
                *code = Some(fault.code);
            });
            if stop
                .run_until_cancelled(sleep(backoff.mul_f64(1.0 + 0.2 * fastrand::f64())))
                .await
                .is_none()
            {
                return;
            }
            backoff = LONGEST_BACKOFF.min(backoff * 2);
        }
    }

    /// Connects, and follows the server until it is lost.
    async fn serve(&mut self, session: &mut Session) -> Result<Infallible, ToolError> {
        let shared = self.shared.clone();
        let client = &shared.client;
        let late = |what| {
            ToolError::failed(format!(
                "it did not {what} within {:?}",
                client.startup_timeout
            ))
        };
        let link = timeout(client.startup_timeout, session.open(client))
            .await
            .map_err(|_| late("start"))??;
        let is_http = matches!(client.endpoint, Some(Endpoint::Http(..)));
        let follow = async {
            loop {
                match timeout(client.startup_timeout, listing::fetch(&link)).await {
                    Ok(Ok(listed)) => self.publish(&link, listed)?,
                    Ok(Err(fault)) => return Err(fault),
                    // Starting a busy server again would cut its calls short.
                    Err(_) if self.shared.latest.borrow().link.is_some() => {
                        tracing::warn!(
                            server = client.name,
                            "an MCP server did not list its tools in time"
                        );
                    }
                    Err(_) => return Err(late("list its tools")),
                }
                tokio::select! {
                    () = link.refresh.notified() => {}
                    () = sleep(HTTP_REFRESH), if is_http => {}
                }
            }
        };
        tokio::select! {
            fault = follow => fault,
            () = session.lost() => Err(ToolError::failed("the connection was closed")),
        }
    }

    fn publish(&mut self, link: &Link, listed: Vec<rmcp::model::Tool>) -> Result<(), ToolError> {
        let listed = (link.version(), listed);
        let mut changed = None;
        if self.listed.as_ref() != Some(&listed) {
            let offer = listing::choose(&self.shared, listed.0.as_deref(), &listed.1);
            (self
                .tools
                .replace_group(&self.shared.client.group(), offer.tools.iter().cloned()))
            .map_err(|error| {
                ToolError::failed(format!("its tools cannot be published: {error}"))
            })?;
            changed = Some(offer);
            self.listed = Some(listed);
        }
        self.shared.latest.send_modify(|latest| {
            let status = &mut latest.status;
            if let Some(offer) = changed {
                status.tools = offer
                    .tools
                    .iter()
                    .map(|tool| tool.name().to_owned())
                    .collect();
                status.hidden = offer.hidden;
                status.refused = offer.refused;
                status.version = link.version();
            }
            status.state = State::Up;
            status.error = None;
            latest.code = None;
            latest.link = Some(link.clone());
        });
        Ok(())
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.tools.remove_group(&self.shared.client.group());
        self.shared.latest.send_modify(|latest| {
            latest.link = None;
            latest.status.state = State::Stopped;
            latest.status.tools.clear();
        });
    }
}
