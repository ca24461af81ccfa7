//! The way to the records object. What a process asks for while one request is under way goes
//! together in the next, so operations keep their order, and a busy worker pays for few
//! invocations.

use std::time::Duration;

use bytes::Bytes;
use conatus_core::store::StoreError;
use conatus_http::{Route, root_cause};
use reqwest::{StatusCode, Url};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

use crate::RestateError;
use crate::wire::{EXCHANGE, MAILBOX, Operation, Outcome, SERVE, WakeBody};

/// Restate takes messages of 32 MiB.
const LARGEST_OPERATION: usize = 24 << 20;
const GROUP_BYTES: usize = 4 << 20;
const GROUP_OPERATIONS: usize = 1024;

/// How long a request is tried for: longer than Restate takes to replace a lost node.
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub(crate) struct Client {
    queue: mpsc::UnboundedSender<Waiting>,
    ingress: Ingress,
}

struct Waiting {
    operation: Vec<u8>,
    outcome: oneshot::Sender<Result<Outcome, StoreError>>,
}

#[derive(Clone)]
struct Ingress {
    http: reqwest::Client,
    url: Url,
}

/// Why a request failed, and whether Restate may have taken it.
struct Failure {
    cause: String,
    is_in_doubt: bool,
}

impl Client {
    pub(crate) fn new(url: &str) -> Result<Self, RestateError> {
        let refuse = |cause: &dyn std::fmt::Display| {
            RestateError(format!("Restate cannot be used: {cause}"))
        };
        let url = Url::parse(url.trim())
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| refuse(&"its URL is not like `http://127.0.0.1:8080`"))?;
        // No proxy may see the records.
        let http = Route::to(&url)
            .without_proxy()
            .client()
            .map_err(|cause| refuse(&cause))?
            .connect_timeout(Duration::from_secs(3))
            .build()
            .map_err(|cause| refuse(&cause))?;
        let (queue, queued) = mpsc::unbounded_channel();
        let ingress = Ingress { http, url };
        tokio::runtime::Handle::try_current()
            .map_err(|cause| refuse(&cause))?
            .spawn(ingress.clone().run(queued));
        Ok(Self { queue, ingress })
    }

    /// Has Restate call a mailbox after `delay`. It goes through the ingress, so that no journal
    /// records it.
    pub(crate) async fn wake(
        &self,
        mailbox: &str,
        wake: WakeBody,
        delay: Duration,
    ) -> reqwest::Result<()> {
        let mut url = self.ingress.url(&[MAILBOX, mailbox, SERVE, "send"]);
        url.set_query(Some(&format!("delay={}ms", delay.as_millis())));
        let request = self.ingress.http.post(url).json(&wake).timeout(PATIENCE);
        let sent = request.send().await;
        match sent.and_then(reqwest::Response::error_for_status) {
            Ok(_) => Ok(()),
            // The URL may hold a password.
            Err(error) => Err(error.without_url()),
        }
    }

    /// The operation has its place in the order once this returns.
    pub(crate) fn submit(
        &self,
        operation: &Operation,
    ) -> impl Future<Output = Result<Outcome, StoreError>> + use<> {
        let (outcome, answered) = oneshot::channel();
        match postcard::to_stdvec(operation) {
            Ok(operation) if operation.len() <= LARGEST_OPERATION => {
                let _ = self.queue.send(Waiting { operation, outcome });
            }
            _ => {
                let _ = outcome.send(Err(StoreError::Invalid(
                    "in a cluster one write takes at most 24 MiB".into(),
                )));
            }
        }
        async {
            answered
                .await
                .map_err(|_| StoreError::Failed("its runtime has stopped".into()))?
        }
    }
}

impl Ingress {
    fn url(&self, path: &[&str]) -> Url {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        url
    }

    async fn run(self, mut queued: mpsc::UnboundedReceiver<Waiting>) {
        while let Some(first) = queued.recv().await {
            // What was started together with it then goes with it.
            tokio::task::yield_now().await;
            let mut body = first.operation;
            let mut group = vec![first.outcome];
            while body.len() < GROUP_BYTES
                && group.len() < GROUP_OPERATIONS
                && let Ok(next) = queued.try_recv()
            {
                body.extend(next.operation);
                group.push(next.outcome);
            }
            match self.exchange(body.into()).await {
                Ok(outcomes) => {
                    for (to, outcome) in group.into_iter().zip(outcomes) {
                        let _ = to.send(Ok(outcome));
                    }
                }
                Err(cause) => {
                    // Those behind it have waited as long, and would each wait again.
                    group.extend(std::iter::from_fn(|| Some(queued.try_recv().ok()?.outcome)));
                    for to in group {
                        let _ = to.send(Err(StoreError::Failed(cause.clone())));
                    }
                }
            }
        }
    }

    /// A request that Restate may have taken is made again under the same key, so that it takes
    /// effect once.
    async fn exchange(&self, body: Bytes) -> Result<Vec<Outcome>, String> {
        let key = uuid::Uuid::now_v7().simple().to_string();
        let end = Instant::now() + PATIENCE;
        let mut is_in_doubt = false;
        loop {
            let failure = match self.post(&key, body.clone(), end).await {
                Ok(answer) => {
                    return postcard::from_bytes(&answer)
                        .map_err(|_| "the URL is not Restate's ingress".into());
                }
                Err(failure) => failure,
            };
            is_in_doubt |= failure.is_in_doubt;
            if !is_in_doubt || Instant::now() >= end {
                return Err(failure.cause);
            }
            sleep(Duration::from_millis(50)).await;
        }
    }

    async fn post(&self, key: &str, body: Bytes, end: Instant) -> Result<Bytes, Failure> {
        let request = self
            .http
            .post(self.url(&EXCHANGE))
            .header("idempotency-key", key)
            .body(body);
        let request = request
            .header("content-type", "application/octet-stream")
            .timeout(end - Instant::now());
        let response = request.send().await?;
        let status = response.status();
        let answer = response.bytes().await?;
        let cause = match status {
            StatusCode::OK => return Ok(answer),
            StatusCode::NOT_FOUND => {
                "Restate knows no workers: register their address at its admin port".into()
            }
            _ => format!(
                "Restate answered {status}: {:.300}",
                String::from_utf8_lossy(&answer)
            ),
        };
        Err(Failure {
            cause,
            is_in_doubt: status.is_server_error(),
        })
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let is_in_doubt = !error.is_connect();
        let cause = if is_in_doubt && error.is_timeout() {
            "Restate did not answer in time, as when it can reach no worker".into()
        } else {
            format!("Restate cannot be reached: {}", root_cause(&error))
        };
        Self { cause, is_in_doubt }
    }
}
