//! A model with a provider's troubles: it can be down, serves only so many at once, takes its time
//! and bills.

use std::sync::Arc;
use std::time::Duration;

use conatus_core::BoxFuture;
use conatus_core::model::{
    AdmissionPoint, Finish, Model, ModelError, OnDelta, Reply, Request, Role, Usage,
};
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;

use super::support::{SECOND, reply};

type Mind = Arc<dyn Fn(Request<'_>) -> Result<Reply, ModelError> + Send + Sync>;

/// Clones share one provider.
#[derive(Clone)]
pub(crate) struct Provider {
    name: &'static str,
    mind: Mind,
    state: Arc<Mutex<State>>,
    admission: AdmissionPoint,
}

pub(crate) struct State {
    /// What every request fails with.
    pub(crate) failure: Option<ModelError>,
    pub(crate) capacity: usize,
    pub(crate) retry_after: Option<Duration>,
    pub(crate) latency: Duration,
    pub(crate) usage: Usage,
    pub(crate) requests: usize,
    pub(crate) served: usize,
    pub(crate) in_flight: usize,
    pub(crate) most_in_flight: usize,
}

impl Provider {
    pub(crate) fn new(
        mind: impl Fn(Request<'_>) -> Result<Reply, ModelError> + Send + Sync + 'static,
    ) -> Self {
        let state = State {
            failure: None,
            capacity: usize::MAX,
            retry_after: None,
            latency: SECOND,
            usage: Usage::new(900, 100),
            requests: 0,
            served: 0,
            in_flight: 0,
            most_in_flight: 0,
        };
        Self {
            name: "test:first",
            mind: Arc::new(mind),
            state: Arc::new(state.into()),
            admission: Default::default(),
        }
    }

    pub(crate) fn answering() -> Self {
        Self::new(|_| says("Done."))
    }

    pub(crate) fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    /// The same provider as a new process meets it.
    pub(crate) fn with_admission(&self, ceiling: Option<usize>) -> Self {
        Self {
            admission: AdmissionPoint::new(ceiling.and_then(|most| most.try_into().ok())),
            ..self.clone()
        }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub(crate) fn set_down(&self, is_down: bool) {
        self.state().failure = is_down.then(|| ModelError::retryable("status 503: overloaded"));
    }
}

pub(crate) fn says(text: &str) -> Result<Reply, ModelError> {
    Ok(reply(text, &[], Finish::Stop))
}

pub(crate) fn calls(tool: &str, arguments: Value) -> Result<Reply, ModelError> {
    Ok(reply("", &[(tool, arguments)], Finish::ToolCalls))
}

/// The message that began the open turn, and how many replies that has had.
pub(crate) fn turn_of(request: Request<'_>) -> (String, usize) {
    let start = request
        .messages
        .iter()
        .rposition(|message| message.role() == Role::User)
        .unwrap();
    let replies = request.messages[start..]
        .iter()
        .filter(|message| message.role() == Role::Assistant)
        .count();
    (request.messages[start].text(), replies)
}

struct InFlight<'a>(&'a Provider);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.state().in_flight -= 1;
    }
}

impl Model for Provider {
    fn name(&self) -> &str {
        self.name
    }

    fn admission(&self) -> Option<&AdmissionPoint> {
        Some(&self.admission)
    }

    fn reply<'a>(
        &'a self,
        request: Request<'a>,
        _: Option<OnDelta<'a>>,
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(async move {
            let admitted = {
                let mut state = self.state();
                state.requests += 1;
                if state.in_flight >= state.capacity {
                    Err(ModelError::rate_limited("status 429", state.retry_after))
                } else {
                    state.in_flight += 1;
                    state.most_in_flight = state.most_in_flight.max(state.in_flight);
                    Ok((state.failure.clone(), state.latency))
                }
            };
            let _in_flight = admitted.is_ok().then(|| InFlight(self));
            tokio::time::sleep(Duration::from_millis(20)).await;
            let (failure, latency) = admitted?;
            if let Some(failure) = failure {
                return Err(failure);
            }
            tokio::time::sleep(latency).await;
            let mut reply = (self.mind)(request)?;
            let mut state = self.state();
            state.served += 1;
            reply.usage = state.usage;
            Ok(reply)
        })
    }
}
